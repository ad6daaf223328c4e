//! A second target. The candidate adds a benchmark to it under a name that the first has too.
use criterion::{criterion_group, criterion_main, Criterion};
use std::time::Duration;

fn twin(criterion: &mut Criterion) {
    let changed = std::env::var("CHANGED").is_ok();
    let mut add = |name: &str, micros: u64| {
        let mut group = criterion.benchmark_group("g");
        group.warm_up_time(Duration::from_millis(2)).measurement_time(Duration::from_millis(10));
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|iterations| {
                std::thread::sleep(Duration::from_micros(100 * iterations));
                Duration::from_micros(micros * iterations)
            })
        });
    };
    add("panics", 300);
    add("twice", 300);
    add("twice", if changed { 600 } else { 300 });
    if changed {
        add("sum (a+b)", 900);
    }
}

criterion_group!(benches, twin);
criterion_main!(benches);
