//! Empty. Cargo would run its harness too, which knows none of Criterion's options.
