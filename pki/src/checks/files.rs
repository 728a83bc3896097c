//! `file-missing`, `file-damaged` and the key codes: what keeps Go from loading a pair or a bundle.

use super::{Origin, reissue_fix};
use crate::crypto::{KeyError, PrivateKey};
use crate::report::{Code, Finding};
use crate::text::shell_word;
use crate::x509::{Certificate, Damage, read_certificates, read_key};

pub(crate) fn missing(origin: &Origin) -> Finding {
    Finding::error(Code::FileMissing, format!("{} is missing", origin.name))
        .about([&origin.name])
        .fix(reissue_fix(&[origin], "restore it"))
}

/// The certificates in a file, and why Go would not read them as saved.
pub(crate) fn certificates(origin: &Origin, bytes: &[u8]) -> (Vec<Certificate>, Option<Finding>) {
    let file = read_certificates(bytes);
    let finding = match file.damage.iter().chain(&file.unparsable).next() {
        Some(damage) => Some(damaged(origin, damage)),
        None if file.certificates.is_empty() => Some(unusable(origin, "it holds no certificate")),
        None => None,
    };
    (file.certificates, finding)
}

/// The key in a file if it is the key of `chain`'s leaf, and what is wrong with it.
pub(crate) fn key(
    origin: &Origin,
    bytes: &[u8],
    chain: &[Certificate],
) -> (Option<PrivateKey>, Option<Finding>) {
    let name = &origin.name;
    let file = match read_key(bytes) {
        Ok(file) => file,
        Err(KeyError::Encrypted) => {
            let finding = Finding::error(Code::KeyEncrypted, format!("{name} needs a passphrase"))
                .about([name])
                .logged_as("tls: failed to parse private key")
                .fix(format!(
                    "decrypt it with `openssl pkey -in {}`",
                    shell_word(name)
                ));
            return (None, Some(finding));
        }
        Err(error) => return (None, Some(unusable(origin, &error.to_string()))),
    };
    let fits = chain
        .iter()
        .position(|c| c.public_key() == file.key.public_key());
    let finding = match fits {
        Some(0) => {
            return (
                Some(file.key),
                file.damage.first().map(|d| damaged(origin, d)),
            );
        }
        None if chain.is_empty() => return (None, None),
        Some(place) => Finding::error(
            Code::ChainOrder,
            format!(
                "{name} fits certificate {} of its file, not the first",
                place + 1
            ),
        )
        .fix(reissue_fix(
            &[origin],
            "put that certificate first; do not rekey",
        )),
        None => Finding::error(
            Code::KeyMismatch,
            format!("{name} is not its certificate's key"),
        )
        .fix(reissue_fix(
            &[origin],
            "restore the key that fits, or reissue for this one",
        )),
    };
    (
        None,
        Some(
            finding
                .about([name])
                .logged_as("tls: private key does not match public key"),
        ),
    )
}

pub(crate) fn exposed(origin: &Origin) -> Finding {
    Finding::error(
        Code::KeyExposed,
        format!("every user of this host can read {}", origin.name),
    )
    .about([&origin.name])
    .fix(format!(
        "run `chmod 600 {}`; if someone may have read it, replace it",
        shell_word(&origin.name)
    ))
}

pub(crate) fn unusable(origin: &Origin, cause: &str) -> Finding {
    Finding::error(
        Code::FileDamaged,
        format!("{} cannot be used: {cause}", origin.name),
    )
    .about([&origin.name])
    .fix(reissue_fix(&[origin], "restore it"))
}

fn damaged(origin: &Origin, damage: &Damage) -> Finding {
    Finding::error(
        Code::FileDamaged,
        format!("Go cannot read {} as it is saved", origin.name),
    )
    .detail(format!("line {}: {}", damage.line, damage.cause))
    .about([&origin.name])
    .evidence("line", damage.line)
    .fix(reissue_fix(&[origin], &damage.repair))
}
