//! Logging in to a token. It locks after a few wrong PINs, so none is ever offered twice.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Mutex};

use cryptoki::error::{Error, RvError};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::TokenInfo;
use cryptoki::types::RawAuthPin;
use zeroize::Zeroizing;

use super::uri::Uri;
use super::{failed, lock};
use crate::io::file;
use crate::io::signers::timeout::limited;
use crate::x509::crypto::{KeyUriError, PinPrompt};

type Pin = Zeroizing<Vec<u8>>;

/// A PIN that this process has offered to a token, which is known by its label and serial.
struct Attempt {
    token: [String; 2],
    pin: Pin,
    is_accepted: bool,
}

/// Those that were refused, and those that a person typed and should not have to type again.
static ATTEMPTS: Mutex<Vec<Attempt>> = Mutex::new(Vec::new());

pub(super) fn log_in(
    session: &Arc<Mutex<Session>>,
    info: &TokenInfo,
    uri: &Uri,
    prompt: Option<PinPrompt>,
) -> Result<(), KeyUriError> {
    if !info.login_required() {
        return Ok(());
    }
    let mut attempts = lock(&ATTEMPTS);
    let token = [info.label(), info.serial_number()].map(str::to_owned);
    let earlier = |is_accepted| {
        let same = attempts.iter().filter(|attempt| attempt.token == token);
        same.filter(move |attempt| attempt.is_accepted == is_accepted)
    };
    let given = given(uri)?.or_else(|| earlier(true).next_back().map(|one| one.pin.clone()));
    let is_typed = given.is_none();
    let pin = match (given, prompt) {
        (Some(pin), _) => Some(pin),
        // The token has a keypad of its own.
        (None, _) if info.protected_authentication_path() => None,
        (None, _) if earlier(false).next().is_some() => return Err(wrong_pin()),
        (None, Some(prompt)) => Some(Pin::new(prompt(info.label()).map_err(no_pin)?.into_bytes())),
        (None, None) => return Err(no_pin("nobody can be asked")),
    };
    if earlier(false).any(|attempt| Some(&attempt.pin) == pin.as_ref()) {
        return Err(wrong_pin());
    }
    let (session, offered) = (Arc::clone(session), pin.as_ref().map(|pin| pin.to_vec()));
    let offered = offered.map(|pin| RawAuthPin::new(Box::new(pin)));
    let is_accepted = limited(move || {
        let outcome = match &offered {
            Some(pin) => lock(&session).login_with_raw(UserType::User, pin),
            None => lock(&session).login(UserType::User, None),
        };
        match outcome {
            Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(true),
            Err(Error::Pkcs11(
                RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                _,
            )) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    })?;
    if let Some(pin) = pin.filter(|_| is_typed || !is_accepted) {
        attempts.push(Attempt {
            token,
            pin,
            is_accepted,
        });
    }
    is_accepted.then_some(()).ok_or_else(wrong_pin)
}

/// The first line of `pin-source`, or else the variable.
fn given(uri: &Uri) -> Result<Option<Pin>, KeyUriError> {
    let Some(path) = &uri.pin_file else {
        let value = env::var_os(VARIABLE).filter(|value| !value.is_empty());
        return Ok(value.map(|value| Pin::new(value.into_vec())));
    };
    let refuse = |cause| KeyUriError::new(cause, "put the PIN on the first line of that file");
    let mut pin = file::named(path).map_err(|error| refuse(format!("pin-source: {error}")))?;
    let end = pin.iter().position(|byte| b"\r\n".contains(byte));
    pin.truncate(end.unwrap_or(usize::MAX));
    match pin.is_empty() {
        true => Err(refuse(format!(
            "pin-source: {} holds no PIN",
            path.display()
        ))),
        false => Ok(Some(pin)),
    }
}

fn no_pin(why: impl std::fmt::Display) -> KeyUriError {
    KeyUriError::new(
        format!("the token needs a PIN, and {why}"),
        format!("set {VARIABLE}, or add pin-source=file:PATH to the URI"),
    )
}

fn wrong_pin() -> KeyUriError {
    KeyUriError::new(
        "the token refused the PIN",
        "check it before you run this again: a few wrong ones lock a token",
    )
}

const VARIABLE: &str = "CERTSPAN_PIN";
