//! `file-missing`, `file-damaged` and the key codes: what keeps Go from loading a pair or a bundle.
//!
//! These findings are worded here, for the store's files and for other tools' alike.

mod kind;

use std::mem::discriminant;

pub(crate) use kind::{FileKind, IN_STAGES, is_authority, sign_ca_again};

use super::{Origin, reissue_fix};
use crate::crypto::{KeyError, PrivateKey, PublicKey};
use crate::inventory::File;
use crate::report::{Code, Finding, Severity};
use crate::text::{hex, shell_word};
use crate::x509::{Certificate, Damage, read_certificates, read_key};

/// The certificates in a file, and why Go would not read them as saved.
pub(crate) fn certificates(origin: &Origin, bytes: &[u8]) -> (Vec<Certificate>, Option<Finding>) {
    let file = read_certificates(bytes);
    let finding = match file.damage.iter().chain(&file.unparsable).next() {
        Some(damage) => {
            Some(damaged(origin, Severity::Error, damage).logged_as(no_pem("certificate")))
        }
        None if file.certificates.is_empty() => {
            let is_empty = bytes.trim_ascii().is_empty();
            Some(blank(origin, FileKind::Unknown, "certificate", is_empty))
        }
        None => None,
    };
    (file.certificates, finding)
}

/// The key in a file if it is the key of the leaf in `holder`, and what is wrong with it.
pub(crate) fn key(
    origin: &Origin,
    bytes: &[u8],
    holder: &Origin,
    chain: &[Certificate],
) -> (Option<PrivateKey>, Option<Finding>) {
    let kind = FileKind::holding(chain).key();
    let file = match read_key(bytes) {
        Ok(file) => file,
        Err(error) => {
            let is_alone =
                origin.name != holder.name && read_certificates(bytes).certificates.is_empty();
            return (
                None,
                Some(unloadable(origin, kind, is_alone, Severity::Error, &error)),
            );
        }
    };
    let held = file.key.public_key();
    match chain.iter().position(|one| one.public_key() == held) {
        Some(0) => {
            let word = |damage| damaged(origin, Severity::Error, damage).logged_as(no_pem("key"));
            let finding = file.damage.first().map(word);
            (Some(file.key), finding)
        }
        Some(position) => (
            None,
            Some(out_of_order(holder, chain, position, LEAF_FIRST)),
        ),
        None => {
            let word = |leaf: &Certificate| mismatch(holder, leaf.public_key(), origin, held, kind);
            (None, chain.first().map(word))
        }
    }
}

pub(crate) fn missing(origin: &Origin, kind: FileKind) -> Finding {
    let name = &origin.name;
    Finding::error(Code::FileMissing, format!("{name} is missing"))
        .about([name])
        .logged_as(format!("open {name}: no such file or directory"))
        .fix(reissue_fix(&[origin], kind.restore()))
}

pub(crate) fn blank(origin: &Origin, kind: FileKind, wanted: &str, is_empty: bool) -> Finding {
    let headline = match is_empty {
        true => format!("{} is empty", origin.name),
        false => format!("{} holds no {wanted}", origin.name),
    };
    Finding::error(Code::FileDamaged, headline)
        .about([&origin.name])
        .logged_as(no_pem(if wanted == "key" {
            wanted
        } else {
            "certificate"
        }))
        .fix(reissue_fix(&[origin], kind.restore()))
}

pub(crate) fn damaged(origin: &Origin, severity: Severity, damage: &Damage) -> Finding {
    let headline = format!("Go would not read {} as it is saved", origin.name);
    Finding::new(Code::FileDamaged, severity, headline)
        .detail(format!("line {}: {}", damage.line, damage.cause))
        .about([&origin.name])
        .evidence("line", damage.line)
        .fix(reissue_fix(&[origin], &damage.repair))
}

pub(crate) fn unusable(origin: &Origin, cause: &str) -> Finding {
    let headline = format!("{} cannot be used: {cause}", origin.name);
    Finding::error(Code::FileDamaged, headline)
        .about([&origin.name])
        .fix(reissue_fix(&[origin], FileKind::Unknown.restore()))
}

/// A key file that gives no key. `is_alone`: it is a file of its own, with nothing but the key.
pub(crate) fn unloadable(
    origin: &Origin,
    kind: FileKind,
    is_alone: bool,
    severity: Severity,
    error: &KeyError,
) -> Finding {
    let (name, word) = (&origin.name, shell_word(&origin.name));
    // Writing into the file keeps its owner, its mode and any link to it.
    let decrypt = match is_alone {
        true => format!(
            "if a server needs it, see that no other user can read it, then run \
             `(key=$(openssl pkey -in {word}) && printf '%s\\n' \"$key\" > {word})`"
        ),
        false => "if a server needs it, decrypt the key with openssl pkey, and put the result in \
                  the place of that key alone"
            .into(),
    };
    let finding = match error {
        KeyError::Encrypted => Finding::new(
            Code::KeyEncrypted,
            severity,
            format!("{name} has a passphrase"),
        )
        .detail("neither etcd nor Kubernetes can ask for one")
        .fix(reissue_fix(&[origin], &decrypt)),
        _ => Finding::new(
            Code::FileDamaged,
            severity,
            format!("Go cannot load {name}"),
        )
        .detail(error.to_string())
        .fix(reissue_fix(&[origin], kind.restore())),
    };
    finding.about([name]).logged_as(match error {
        KeyError::Absent => no_pem("key"),
        _ => "tls: failed to parse private key".into(),
    })
}

/// `file` is for the key `wanted`, and `key_file` holds `held`.
pub(crate) fn mismatch(
    file: &Origin,
    wanted: &PublicKey,
    key_file: &Origin,
    held: &PublicKey,
    kind: FileKind,
) -> Finding {
    let describe = |key: &PublicKey| format!("{key} key {}", hex(&key.sha256()[..8]));
    let (name, key_name) = (&file.name, &key_file.name);
    let headline = match name == key_name {
        true => format!("the key in {name} does not fit the certificate in it"),
        false => format!("{key_name} is not the key of {name}"),
    };
    let restore = match kind {
        FileKind::Leaf => {
            "restore the key that it was issued for, or issue a new key and certificate from the \
             same CA"
        }
        _ => {
            "keep a copy of both, see which of them differs from the other nodes' or a backup's, \
             and restore that one; a new one would cut off all that the old one signed"
        }
    };
    Finding::error(Code::KeyMismatch, headline)
        .detail(format!("{name} is for {}", describe(wanted)))
        .detail(format!("{key_name} holds {}", describe(held)))
        .about([name, key_name])
        .evidence("wanted_key_sha256", hex(&wanted.sha256()))
        .evidence("held_key_sha256", hex(&held.sha256()))
        .logged_as(
            match discriminant(&held.kind()) == discriminant(&wanted.kind()) {
                true => MISMATCH,
                false => "tls: private key type does not match public key type",
            },
        )
        .fix(reissue_fix(&[key_file], restore))
}

/// The certificate at `position` belongs first, for the reason `why`.
pub(crate) fn out_of_order(
    origin: &Origin,
    certificates: &[Certificate],
    position: usize,
    why: &str,
) -> Finding {
    let (name, number) = (&origin.name, position + 1);
    let (first, meant) = (certificates[0].subject(), certificates[position].subject());
    let headline = format!("{name} has its certificates in the wrong order");
    let repair = format!("move certificate {number} to the top of the file; do not make a new key");
    Finding::error(Code::ChainOrder, headline)
        .detail(format!("{why}, and that is {first}"))
        .detail(format!(
            "the one that is meant is certificate {number}, {meant}"
        ))
        .about([name])
        .logged_as(MISMATCH)
        .evidence("position", number)
        .fix(reissue_fix(&[origin], &repair))
}

/// A key file with this mode, if others can read it.
pub(crate) fn exposed(
    name: &str,
    kind: FileKind,
    mode: u32,
    is_mounted_secret: bool,
) -> Option<Finding> {
    let (severity, who) = match mode {
        mode if mode & 0o044 == 0 => return None,
        _ if is_mounted_secret => (Severity::Note, "other users in the pod"),
        mode if mode & 0o004 == 0 => (Severity::Note, "its group"),
        _ => (Severity::Error, "every user"),
    };
    let chmod = format!("run `chmod 600 {}`", shell_word(name));
    let fix = match severity {
        _ if is_mounted_secret => {
            "set the volume's defaultMode to 0400 if the pod runs as root, or else to 0440 with an \
             fsGroup"
                .into()
        }
        Severity::Error => format!(
            "{OWNER_FIRST} {chmod}. If anyone may have read it, {}",
            kind.replace()
        ),
        _ => format!("unless a server reads it through that group, {chmod}"),
    };
    let headline = format!("{who} can read the private key in {name}");
    let mode = format!("{:04o}", mode & 0o777);
    let finding = Finding::new(Code::KeyExposed, severity, headline)
        .detail(format!("its mode is {mode}"))
        .about([name]);
    Some(finding.fix(fix).evidence("mode", mode))
}

/// Like [`exposed`], for the key of one of the store's CAs.
pub(crate) fn open_to_all(origin: &Origin, file: &File) -> Option<Finding> {
    open_in_folder(origin, FileKind::CaKey, file)
}

/// Like [`exposed`], for a store's or a node's key, which its group may read.
pub(super) fn open_in_folder(origin: &Origin, kind: FileKind, file: &File) -> Option<Finding> {
    let finding = exposed(&origin.name, kind, file.mode, false);
    let finding = finding.filter(|_| file.is_world_readable())?;
    let replace = match kind {
        FileKind::Leaf => format!(
            "run `certspan revoke {}`, which also makes new keys, and follow its steps",
            shell_word(origin.who())
        ),
        FileKind::CaKey => "replace the CA in stages, with `certspan ca rotate NAME`".into(),
        _ => kind.replace(),
    };
    // A path in the store starts at the store, so it would not work in a command.
    let close = match (origin.folder.as_ref()).is_none_or(|home| origin.name.starts_with(home)) {
        true => "run `certspan issue`, which closes it".into(),
        false => format!("{OWNER_FIRST} run `chmod 600 {}`", shell_word(&origin.name)),
    };
    Some(finding.fix(format!("{close}. If anyone may have read it, {replace}")))
}

/// Go's words for a `certificate` or `key` file in which it sees nothing.
pub(crate) fn no_pem(input: &str) -> String {
    format!("tls: failed to find any PEM data in {input} input")
}

pub(crate) const LEAF_FIRST: &str = "Go takes the first for the leaf";
const MISMATCH: &str = "tls: private key does not match public key";
/// A server that does not own its key is locked out by `chmod 600`.
const OWNER_FIRST: &str = "see that the user who runs its server owns it, then";
