//! The words for each flaw of a file.

use std::mem::discriminant;

use crate::base::text::{hex, shell_word};
use crate::judge::reissue_fix;
use crate::model::files::{Content, Exposure, Item, paths};
use crate::model::topology::{FileKind, FileRef, Origin};
use crate::report::{Code, Finding, Severity};
use crate::x509::Damage;
use crate::x509::crypto::{KeyError, PublicKey};

pub(super) fn missing(origin: &Origin, kind: FileKind) -> Finding {
    let name = &origin.name;
    Finding::error(Code::FileMissing, format!("{name} is missing"))
        .about([name])
        .logged_as(format!("open {name}: no such file or directory"))
        .fix(reissue_fix(&[origin], kind.restore()))
}

pub(super) fn blank(file: &FileRef, item: Option<&Item>, kind: FileKind, wanted: &str) -> Finding {
    let name = &file.origin.name;
    let headline = match item.is_some_and(|item| item.content == Content::Empty) {
        true => format!("{name} is empty"),
        false => format!("{name} holds no {wanted}"),
    };
    let (input, other, holds_other) = match wanted {
        "key" => (
            wanted,
            "certificate",
            item.is_some_and(|item| !item.certificates().is_empty()),
        ),
        _ => (
            "certificate",
            "key",
            item.is_some_and(|item| item.key.is_ok()),
        ),
    };
    let finding = Finding::error(Code::FileDamaged, headline)
        .about([name])
        .logged_as(no_pem(input));
    let fix = reissue_fix(&[&file.origin], kind.restore());
    match holds_other {
        true => (finding.detail(format!("it holds a {other}")))
            .fix(fix.after("if the pair's two files were swapped, swap them back; if not,")),
        false => finding.fix(fix),
    }
}

pub(crate) fn damaged(
    origin: &Origin,
    item: &Item,
    severity: Severity,
    damage: &Damage,
) -> Finding {
    let headline = format!("Go would not read {} as it is saved", origin.name);
    let finding = Finding::new(Code::FileDamaged, severity, headline)
        .detail(format!("line {}: {}", damage.line, damage.cause))
        .about([&origin.name])
        .evidence("line", damage.line)
        .fix(reissue_fix(&[origin], &damage.repair));
    match item.content {
        Content::Broken(_) => finding,
        _ if item.key_damage.contains(damage) => finding.logged_as(no_pem("key")),
        _ => finding.logged_as(no_pem("certificate")),
    }
}

/// `tlsutil.NewCertPool` parses each block as a certificate, whatever its label.
pub(super) fn stray_block(origin: &Origin, line: usize, label: &str) -> Finding {
    let logged = match label {
        "X509 CRL" => "validity",
        _ if label.ends_with("KEY") => "tbs certificate",
        _ => "certificate",
    };
    let repair = format!(
        "move the {label} block at line {line} out of it, into a file of its own if it is needed"
    );
    Finding::error(
        Code::FileDamaged,
        format!("etcd does not start with {}", origin.name),
    )
    .detail(format!(
        "line {line}: a block labelled {label}, which etcd takes for a certificate"
    ))
    .about([&origin.name])
    .evidence("line", line)
    .logged_as(format!("x509: malformed {logged}"))
    .fix(reissue_fix(&[origin], &repair))
}

pub(super) fn unusable(origin: &Origin, cause: &str) -> Finding {
    let headline = format!("{} cannot be used: {cause}", origin.name);
    Finding::error(Code::FileDamaged, headline)
        .about([&origin.name])
        .fix(reissue_fix(&[origin], FileKind::Unknown.restore()))
}

/// A key file that gives no key. `is_alone`: it is a file of its own, with nothing but the key.
pub(super) fn unloadable(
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

/// A key that was copied from an encrypted store as it is.
pub(super) fn sealed(origin: &Origin) -> Finding {
    let name = &origin.name;
    Finding::error(Code::KeyEncrypted, format!("{name} is encrypted with age"))
        .detail("it was copied from an encrypted store as it is, and no server can load it")
        .about([name])
        .fix(
            "where the store is, run `certspan export node NAME DIR`, and copy DIR's contents here",
        )
}

/// `file` is for the key `wanted`, and `key_file` holds `held`.
pub(super) fn mismatch(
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
pub(super) fn out_of_order(file: &FileRef, item: &Item, position: usize, why: &str) -> Finding {
    let (origin, certificates) = (&file.origin, item.certificates());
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

/// A key file that others can read. A store's may be open to its group, which may be its server's.
pub(super) fn exposed(file: &FileRef, kind: FileKind, exposure: Exposure) -> Option<Finding> {
    let (origin, name) = (&file.origin, paths::file_of(&file.origin.name));
    let (severity, who) = match exposure.mode {
        mode if mode & 0o044 == 0 => return None,
        _ if exposure.is_mounted_secret => (Severity::Note, "other users in the pod"),
        mode if mode & 0o004 != 0 => (Severity::Error, "every user"),
        _ if origin.folder.is_some() => return None,
        _ => (Severity::Note, "its group"),
    };
    let chmod = format!("run `chmod 600 {}`", shell_word(name));
    let replace = match (&origin.folder, kind) {
        (Some(_), FileKind::Leaf) => format!(
            "run `certspan revoke {}`, which also makes new keys, and follow its steps",
            shell_word(origin.who())
        ),
        (Some(_), FileKind::CaKey) => {
            "replace the CA in stages, with `certspan ca rotate NAME`".into()
        }
        _ => kind.replace(),
    };
    let fix = match (severity, &origin.folder) {
        _ if exposure.is_mounted_secret => {
            "set the volume's defaultMode to 0400 if the pod runs as root, or else to 0440 with an \
             fsGroup"
                .into()
        }
        (Severity::Note, _) => format!("unless a server reads it through that group, {chmod}"),
        // A path in the store starts at the store, so it would not work in a command.
        (_, Some(home)) if name.starts_with(home) => {
            format!("run `certspan issue`, which closes it. If anyone may have read it, {replace}")
        }
        _ => format!("{OWNER_FIRST} {chmod}. If anyone may have read it, {replace}"),
    };
    let headline = format!("{who} can read the private key in {name}");
    let mode = format!("{:04o}", exposure.mode & 0o777);
    let finding = Finding::new(Code::KeyExposed, severity, headline)
        .detail(format!("its mode is {mode}"))
        .about([name]);
    Some(finding.fix(fix).evidence("mode", mode))
}

/// Go's words for a `certificate` or `key` file in which it sees nothing.
fn no_pem(input: &str) -> String {
    format!("tls: failed to find any PEM data in {input} input")
}

pub(super) const LEAF_FIRST: &str = "Go takes the first for the leaf";
const MISMATCH: &str = "tls: private key does not match public key";
/// A server that does not own its key is locked out by `chmod 600`.
const OWNER_FIRST: &str = "see that the user who runs its server owns it, then";
