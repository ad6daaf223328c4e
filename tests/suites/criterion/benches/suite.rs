//! A Criterion suite for testing the gate. With CHANGED in its environment it is the candidate. Its times are made up.
use criterion::{criterion_group, criterion_main, Criterion};
use std::time::Duration;

fn suite(criterion: &mut Criterion) {
    let changed = std::env::var("CHANGED").is_ok();
    let mut group = criterion.benchmark_group("g");
    group.warm_up_time(Duration::from_millis(2)).measurement_time(Duration::from_millis(10));
    let mut add = |name: &str, micros: u64| {
        group.bench_function(name, |bencher| {
            assert!(micros > 0, "bad sum");
            bencher.iter_custom(|iterations| {
                std::thread::sleep(Duration::from_micros(100 * iterations));
                Duration::from_micros(micros * iterations)
            })
        });
    };
    add("sum (a+b)", 200);
    add(&"sum (a+b) of a name that is too long for the list ".repeat(3), if changed { 370 } else { 200 });
    add("panics", if changed { 0 } else { 200 });
    add(if changed { "young" } else { "old" }, 200);
}

criterion_group!(benches, suite);
criterion_main!(benches);
