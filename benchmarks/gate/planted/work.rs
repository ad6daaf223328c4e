//! One benchmark whose time is spread over a dozen functions. changes.toml plants regressions in it.
use std::collections::HashMap;

fn mix(value: u32) -> u32 {
    let value = (value ^ (value >> 16)).wrapping_mul(0x45d9f3b);
    value ^ (value >> 13)
}

fn split_words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    for (at, letter) in text.bytes().enumerate() {
        if letter == b' ' {
            words.push(&text[start..at]);
            start = at + 1;
        }
    }
    words
}

fn parse_numbers(words: &[&str]) -> Vec<u32> {
    let mut values = Vec::new();
    for word in words {
        values.push(word.bytes().fold(0, |value, digit| 10 * value + (digit - b'0') as u32));
    }
    values
}

fn checksum(text: &str) -> u32 {
    let mut sum = 1u32;
    for letter in text.bytes() {
        sum = (sum ^ letter as u32).wrapping_mul(16777619);
    }
    sum
}

fn count_distinct(values: &[u32]) -> usize {
    let mut counts = HashMap::new();
    for value in &values[..2000] {
        *counts.entry(value % 509).or_insert(0) += 1;
    }
    counts.len()
}

fn sort_sample(values: &[u32]) -> Vec<u32> {
    let mut sample = values[..1024].to_vec();
    sample.sort_unstable();
    sample
}

fn rank_values(sorted: &[u32], values: &[u32]) -> usize {
    let mut sum = 0;
    for value in &values[..1000] {
        sum += sorted.partition_point(|other| other < value);
    }
    sum
}

fn window_peak(values: &[u32]) -> u32 {
    let mut peak = 0;
    for window in values.windows(8) {
        peak = peak.max(window.iter().map(|value| value % 1000).sum());
    }
    peak
}

fn join_words(words: &[&str]) -> usize {
    let mut joined = String::new();
    for word in words {
        joined.push_str(word);
        if joined.len() > 4000 {
            joined.clear();
        }
    }
    joined.len() + joined.bytes().last().unwrap_or(0) as usize
}

fn edit_distances(words: &[&str]) -> usize {
    let mut sum = 0;
    let mut row = Vec::new();
    for pair in words[..600].windows(2) {
        row.clear();
        row.extend(0..16);
        for letter in pair[0].bytes() {
            let mut corner = row[0];
            row[0] += 1;
            for (column, other) in pair[1].bytes().enumerate() {
                let best = (row[column].min(row[column + 1]) + 1).min(corner + (letter != other) as usize);
                corner = std::mem::replace(&mut row[column + 1], best);
            }
        }
        sum += row[pair[1].len()];
    }
    sum
}

fn fill_buckets(values: &[u32]) -> u32 {
    let mut buckets = [0; 256];
    for &value in values {
        let mut key = value;
        for _ in 0..2 {
            key = mix(key);
        }
        buckets[key as usize % 256] += 1;
    }
    buckets.into_iter().max().unwrap()
}

fn fingerprint(values: &[u32]) -> u32 {
    values.iter().fold(0, |state, value| mix(mix(state.wrapping_add(*value))))
}

fn spread(values: &[u32]) -> f64 {
    values.iter().fold(0.0, |sum, &value| sum + (value as f64 + sum).sqrt())
}

fn pipeline(text: &str) -> usize {
    let words = split_words(text);
    let values = parse_numbers(&words);
    let sizes = count_distinct(&values) + rank_values(&sort_sample(&values), &values) + join_words(&words);
    let sums = checksum(text) ^ window_peak(&values) ^ fill_buckets(&values) ^ fingerprint(&values);
    sizes + edit_distances(&words) + sums as usize + spread(&values) as usize
}

fn numbers() -> String {
    (0..4000).map(|index| format!("{} ", mix(index) % 1000000)).collect()
}

#[cfg(feature = "criterion")]
fn main() {
    let text = numbers();
    criterion::Criterion::default()
        .configure_from_args()
        .bench_function("pipeline", |bencher| bencher.iter(|| pipeline(criterion::black_box(&text))));
}

#[cfg(not(feature = "criterion"))]
fn main() {
    let text = numbers();
    for _ in 0..100 {
        let start = std::time::Instant::now();
        // A volatile read keeps the compiler from doing the work only once.
        let result = pipeline(unsafe { std::ptr::read_volatile(&text.as_str()) });
        println!("tftune-time-ns: {}\n{}", start.elapsed().as_nanos(), result);
    }
}
