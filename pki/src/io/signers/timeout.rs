//! Giving up on a program or a module that does not answer.

use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use crate::base::timestamp::parse_duration;
use crate::x509::crypto::KeyUriError;

const VARIABLE: &str = "CERTSPAN_SIGNER_TIMEOUT";

/// Runs `call` on a thread of its own, which is left behind if it takes too long.
pub(super) fn limited<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, KeyUriError> + Send + 'static,
) -> Result<T, KeyUriError> {
    let written = env::var(VARIABLE).ok().filter(|text| !text.is_empty());
    let written = written.unwrap_or_else(|| "60s".into());
    let limit: Duration = parse_duration(&written)
        .map_err(|error| KeyUriError::new(format!("{VARIABLE}: {error}"), "write it like 90s"))?;
    let (sender, receiver) = mpsc::channel();
    (thread::Builder::new().spawn(move || sender.send(call()).ok())).map_err(|error| {
        KeyUriError::new(format!("no thread starts: {error}"), "try again").temporary()
    })?;
    receiver.recv_timeout(limit).unwrap_or_else(|_| {
        let help = format!("see what it waits for; {VARIABLE} sets how long one call may take");
        Err(KeyUriError::new(format!("it gave no answer within {written}"), help).temporary())
    })
}
