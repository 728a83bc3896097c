//! `command:PATH`: a program of the user's.
//!
//! `PATH public-key` prints the public key. `PATH sign HASH` reads a message, and prints its
//! signature. docs/own-ca.md is the protocol's definition.

use std::io::{self, Read, Write};
use std::path::{self, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::timeout::limited;
use crate::x509::crypto::{
    Hash, KeyUriError, Opened, PublicKey, SignError, SignatureScheme, Signer,
};
use crate::x509::read_public_key;

pub(super) fn open(rest: &str) -> Result<Opened, KeyUriError> {
    let program = Program::parse(rest)?;
    let printed = program.run(&["public-key"], Vec::new())?;
    let public = read_public_key(&printed).ok_or_else(|| {
        let help = "have it print a SubjectPublicKeyInfo, as `openssl pkey -pubout` does";
        KeyUriError::new("`public-key` printed no public key", help).at(&program.uri)
    })?;
    Ok(Opened {
        uri: program.uri.clone(),
        signer: Arc::new(Key { program, public }),
    })
}

struct Key {
    program: Program,
    public: PublicKey,
}

impl Signer for Key {
    fn public_key_der(&self) -> &[u8] {
        self.public.spki_der()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        let scheme = self
            .public
            .signing_scheme()
            .unwrap_or(SignatureScheme::Ed25519);
        let hash = match scheme {
            SignatureScheme::Ed25519 => "none",
            SignatureScheme::Ecdsa(Hash::Sha384) => "sha384",
            SignatureScheme::Ecdsa(Hash::Sha512) => "sha512",
            _ => "sha256",
        };
        let signature = self.program.run(&["sign", hash], message.to_vec())?;
        // Checked here as well, to say what such a program usually gets wrong.
        if self.public.verify(scheme, message, &signature).is_err() {
            let cause = format!("`sign {hash}` printed a signature that does not verify");
            let help = "sign with the key that `public-key` prints. Print bytes, not base64: ASN.1 \
                        for ECDSA, and PKCS#1 v1.5 for RSA";
            return Err(KeyUriError::new(cause, help).at(&self.program.uri).into());
        }
        Ok(signature)
    }
}

pub(super) struct Program {
    pub(super) uri: String,
    path: PathBuf,
    key: String,
}

impl Program {
    pub(super) fn parse(rest: &str) -> Result<Self, KeyUriError> {
        let (path, key) = rest.split_once("?key=").unwrap_or((rest, ""));
        if path.is_empty() || path.contains('?') {
            let help = "write command:PATH, or command:PATH?key=NAME; it takes no arguments";
            return Err(KeyUriError::new("the command URI is malformed", help));
        }
        // The store keeps it, and the next run may start elsewhere. A bare name is for PATH.
        let path = match path.contains('/') {
            true => path::absolute(path).unwrap_or_else(|_| path.into()),
            false => path.into(),
        };
        let query = if key.is_empty() { "" } else { "?key=" };
        Ok(Self {
            uri: format!("command:{}{query}{key}", path.display()),
            key: key.to_owned(),
            path,
        })
    }

    /// What it prints, if it succeeds.
    fn run(&self, arguments: &[&str], input: Vec<u8>) -> Result<Vec<u8>, KeyUriError> {
        let mut command = Command::new(&self.path);
        command.args(arguments).env("CERTSPAN_KEY", &self.key);
        let [stdin, stdout, stderr] = [(); 3].map(|()| Stdio::piped());
        let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let child = Arc::new(Mutex::new(child.map_err(|error| {
            let help = "name a program that is executable; the URI takes no arguments";
            KeyUriError::new(format!("it cannot be run: {error}"), help).at(&self.uri)
        })?));
        let (verb, shared) = (arguments[0].to_owned(), Arc::clone(&child));
        let outcome = limited(move || {
            let broken = |error| KeyUriError::new(format!("`{verb}` failed: {error}"), BY_HAND);
            let (status, output, complaint) = converse(&shared, &input).map_err(broken)?;
            let complaint = String::from_utf8_lossy(&complaint);
            let complaint: String = complaint.trim().chars().take(500).collect();
            let error = KeyUriError::new(
                format!("`{verb}` ended with {status}: {complaint}"),
                BY_HAND,
            );
            match status.code() {
                Some(0) => Ok(output),
                Some(EX_TEMPFAIL) => Err(error.temporary()),
                _ => Err(error),
            }
        });
        let mut child = child.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = child.kill().and_then(|()| child.wait());
        outcome.map_err(|error| error.at(&self.uri))
    }
}

/// The lock is never held for long, so that whoever stops waiting can kill the child.
fn converse(child: &Mutex<Child>, input: &[u8]) -> io::Result<(ExitStatus, Vec<u8>, Vec<u8>)> {
    let lock = || child.lock().unwrap_or_else(PoisonError::into_inner);
    let (stdin, stdout, stderr) = {
        let mut child = lock();
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    };
    let (output, complaint) = thread::scope(|scope| {
        // A program that fails need not have read it.
        thread::Builder::new()
            .spawn_scoped(scope, || stdin.map(|mut pipe| pipe.write_all(input)))?;
        let complaint = thread::Builder::new().spawn_scoped(scope, || {
            let mut pipe = stderr?;
            let start = start_of(&mut pipe).ok();
            io::copy(&mut pipe, &mut io::sink()).ok().and(start)
        })?;
        let output = stdout.map_or(Ok(Vec::new()), start_of)?;
        if output.len() as u64 == MAX_OUTPUT {
            lock().kill()?;
            return Err(io::Error::other(
                "what it printed is past the limit of 64 KiB",
            ));
        }
        Ok((output, complaint.join().ok().flatten().unwrap_or_default()))
    })?;
    loop {
        if let Some(status) = lock().try_wait()? {
            return Ok((status, output, complaint));
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn start_of(pipe: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).map(|_| bytes)
}

const MAX_OUTPUT: u64 = 64 << 10;
/// From sysexits.h.
const EX_TEMPFAIL: i32 = 75;
const BY_HAND: &str = "run it by hand, as `PROGRAM public-key` and `PROGRAM sign sha256 <FILE`";
