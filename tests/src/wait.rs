//! Waiting for something to become true.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it suits a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Retries `attempt` until it succeeds. After [`PATIENCE`], panics with its last error.
#[track_caller]
pub fn eventually<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > PATIENCE => {
                panic!("gave up waiting until {what}:\n{error}")
            }
            // An attempt may cost a tenth of a second of processor, which the servers need more.
            Err(_) => sleep((started.elapsed() / 10).min(Duration::from_secs(1))),
        }
    }
}

/// Sleeps for a tenth of the wait so far: quick things stay quick, and slow ones cost little.
pub(crate) fn pause(started: Instant) {
    sleep((started.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(250)));
}
