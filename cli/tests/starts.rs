//! Having a test here also makes `cargo test --workspace` build the binary that `tests/` runs.

use std::process::Command;

#[test]
fn help_is_not_an_error() {
    let mut certspan = Command::new(env!("CARGO_BIN_EXE_certspan"));
    assert!(certspan.arg("--help").output().unwrap().status.success());
}
