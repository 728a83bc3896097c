//! Feeds libFuzzer's inputs to the target that `TARGET` names.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("TARGET").unwrap_or_default();
    let mut targets = certspan::fuzzing::TARGETS.iter();
    let found = targets.find(|(name, _)| *name == wanted);
    found.expect("TARGET names a folder of fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
