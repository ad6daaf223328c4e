//! A target that does not use Criterion.
fn main() {}
