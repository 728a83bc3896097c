//! Between the files on disk and those in use: keys are decrypted on reading, and encrypted again
//! before anything is staged.
//!
//! age gives other bytes each time, so a key that stays keeps its ciphertext, also under a new name
//! or inside a kubeconfig that changes around it.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rayon::prelude::*;
use zeroize::Zeroizing;

use super::read;
use crate::base::error::Error;
use crate::base::progress::Stage;
use crate::base::text;
use crate::model::inventory::{File, Inventory};
use crate::model::state::{self, State};
use crate::x509::crypto::age::{Identities, Recipients, Undecrypted};
use crate::x509::crypto::sha256;

type Secret = Zeroizing<Vec<u8>>;

/// A store as it was read.
pub(super) struct Disk {
    pub(super) files: Inventory,
    identity_file: Option<PathBuf>,
    /// By the digest of what each holds.
    ciphertexts: HashMap<[u8; 32], Vec<u8>>,
}

/// Decrypts what it can. A file's mode on disk does not matter once it is encrypted, and git does
/// not keep it, so each counts as closed to others.
pub(super) fn open(files: Inventory, identity_file: Option<&Path>) -> (Disk, Inventory) {
    let mut inventory = files.clone();
    let mut disk = Disk {
        identity_file: identity_file.map(Path::to_owned).or_else(named_by_variable),
        ciphertexts: HashMap::new(),
        files,
    };
    let sealed = disk.files.sealed();
    let sealed = Vec::from_iter(sealed.filter_map(|path| Some((path, disk.files.file(path)?))));
    if sealed.is_empty() {
        return (disk, inventory);
    }
    for (path, file) in &sealed {
        inventory.put(*path, file.made_secret());
        inventory.access.encrypted.insert((*path).to_owned());
    }
    let identities = match disk.identities() {
        Ok(identities) => identities,
        Err(why) => {
            inventory.access.why_locked = Some(why);
            return (disk, inventory);
        }
    };
    let stage = Stage::begin("decrypting keys", sealed.len());
    let opened = (sealed.par_iter()).map(|(_, file)| stage.step(decrypt(file, &identities)));
    let opened: Vec<_> = opened.collect();
    let is_stranger = !opened.iter().any(Result::is_ok);
    for ((path, _), opened) in sealed.iter().zip(opened) {
        let why = match opened {
            Ok((plain, ciphertexts)) => {
                inventory.put(*path, File::secret(plain));
                disk.ciphertexts.extend(ciphertexts);
                continue;
            }
            Err(Undecrypted::NotARecipient) if is_stranger => {
                let why = format!("no identity in {} is a recipient's", disk.identity_name());
                inventory.access.why_locked = Some(why);
                continue;
            }
            Err(Undecrypted::NotARecipient) => {
                "it is encrypted to others than the rest of the store"
            }
            Err(Undecrypted::Damaged) => "its encrypted text is damaged",
        };
        inventory.access.damaged.insert((*path).to_owned(), why);
    }
    (disk, inventory)
}

fn named_by_variable() -> Option<PathBuf> {
    let values = ["CERTSPAN_AGE_KEY_FILE", "SOPS_AGE_KEY_FILE"].map(std::env::var_os);
    (values.into_iter().flatten().find(|value| !value.is_empty())).map(PathBuf::from)
}

impl Disk {
    /// What to write for `after`. `before` is what [`open`] gave.
    pub(super) fn after(&self, before: &Inventory, after: Inventory) -> Result<Inventory, Error> {
        before.require_open()?;
        let wanted = State::recipients(&after);
        if wanted.is_empty() {
            return match (before.access.encrypted.first()).filter(|_| !after.access.may_decrypt) {
                Some(path) => Err(Error::argument(
                    format!("{path} is encrypted, and the new files have no record of to whom"),
                    "keep state.json among them; only `encrypt-to = []` decrypts a store",
                )),
                None => Ok(after),
            };
        }
        let recipients = Recipients::parse(&wanted).ok_or_else(|| Error::Unusable {
            path: state::PATH.into(),
            cause: "its `encrypted_to` holds what is no age recipient".into(),
            help: "list the recipients as `encrypt-to` under [store] in the cluster file".into(),
        })?;
        after.require_keys_readable()?;
        let are_same = wanted == State::recipients(before);
        if !are_same
            && before
                .files()
                .any(|(path, file)| before.is_secret(path, file))
        {
            self.refuse_to_lock_out(&recipients)?;
        }

        let was_encrypted = |path: &str| before.access.encrypted.contains(path);
        let secrets = after
            .files()
            .filter(|(p, file)| was_encrypted(p) || after.is_secret(p, file));
        let secrets = Vec::from_iter(secrets);
        let stage = Stage::begin("encrypting keys", secrets.len());
        let encrypt_one = |plain: &[u8]| match self.ciphertexts.get(&sha256(plain)) {
            Some(known) if are_same => Ok(known.clone()),
            _ => recipients.encrypt(plain),
        };
        let sealed = secrets.par_iter().map(|(path, file)| {
            let stays = are_same && was_encrypted(path) && before.get(path) == Some(file.bytes());
            let file = match self.files.file(path).filter(|_| stays) {
                Some(on_disk) => on_disk.clone(),
                None => File::secret(encrypt(file, encrypt_one).map_err(Error::crypto(path))?),
            };
            stage.step(Ok((*path, file)))
        });
        let mut files = after.clone();
        for (path, file) in sealed.collect::<Result<Vec<_>, Error>>()? {
            files.put(path, file);
        }
        Ok(files)
    }

    /// Keys that exist are encrypted anew only by someone who shows that they can be read again.
    fn refuse_to_lock_out(&self, recipients: &Recipients) -> Result<(), Error> {
        let trial = recipients.encrypt(b"").map_err(Error::crypto("a trial"))?;
        let why = match self
            .identities()
            .map(|identities| identities.decrypt(&trial))
        {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(_)) => format!("no identity in {} is among them", self.identity_name()),
            Err(why) => why,
        };
        Err(Error::argument(
            format!(
                "the store's keys would be lost if nobody had an identity for `encrypt-to`, and {why}"
            ),
            "set CERTSPAN_AGE_KEY_FILE to a file with the identity of a recipient that stays",
        ))
    }

    fn identities(&self) -> Result<Identities, String> {
        let path = (self.identity_file.as_ref())
            .ok_or("neither CERTSPAN_AGE_KEY_FILE nor SOPS_AGE_KEY_FILE names an identity file")?;
        if is_identity(path) {
            return Err(
                "the variable for the identity file holds an identity, and not a path".into(),
            );
        }
        let bytes = read::named(path).map_err(|error| format!("certspan {error}"))?;
        let text = Zeroizing::new(text::decode(&bytes).into_owned());
        Identities::parse(&text).ok_or_else(|| {
            format!(
                "{} holds no AGE-SECRET-KEY line; plugins, SSH keys and passphrases are not supported",
                self.identity_name()
            )
        })
    }

    fn identity_name(&self) -> String {
        let path = self.identity_file.as_deref().unwrap_or(Path::new(""));
        text::printable(&path.to_string_lossy()).into_owned()
    }
}

/// Such a value must not be quoted in an error.
fn is_identity(path: &Path) -> bool {
    path.to_string_lossy().contains("AGE-SECRET-KEY")
}

type Opened = (Secret, Vec<([u8; 32], Vec<u8>)>);

fn decrypt(file: &File, identities: &Identities) -> Result<Opened, Undecrypted> {
    let mut ciphertexts = Vec::new();
    let mut decrypt_one = |sealed: &[u8]| {
        let plain = identities.decrypt(sealed)?;
        ciphertexts.push((sha256(&plain), sealed.to_vec()));
        Ok(plain)
    };
    let plain = match file.is_sealed() {
        true => decrypt_one(file.bytes())?,
        false => replace_keys(file.bytes(), decrypt_one).ok_or(Undecrypted::Damaged)??,
    };
    Ok((plain, ciphertexts))
}

/// Of a kubeconfig only the keys, so that the rest stays readable; of any other file, all.
fn encrypt(file: &File, encrypt_one: impl Fn(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<Secret> {
    let holds = |mark: &&str| memchr::memmem::find(file.bytes(), mark.as_bytes()).is_some();
    let has_other_secrets = ["PRIVATE KEY", "token:", "password:", "secret:", "exec:"]
        .iter()
        .any(holds);
    let encrypt_one = |plain: &[u8]| encrypt_one(plain).map(Secret::new);
    let in_place = (!has_other_secrets).then(|| replace_keys(file.bytes(), encrypt_one));
    in_place
        .flatten()
        .unwrap_or_else(|| encrypt_one(file.bytes()))
}

/// A kubeconfig with `change` made to each embedded key. None unless there is one, and each is a
/// single line of base64, which can be put back to the byte.
fn replace_keys<E>(
    text: &[u8],
    mut change: impl FnMut(&[u8]) -> Result<Secret, E>,
) -> Option<Result<Secret, E>> {
    let mut values = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        let Some(at) = memchr::memmem::find(line, b"client-key-data") else {
            values.push((line, None));
            continue;
        };
        let value = line[at..].strip_prefix(FIELD)?.trim_ascii_end();
        let key = Secret::new(STANDARD.decode(value).ok()?);
        if !line[..at].trim_ascii().is_empty()
            || !key.starts_with(b"-----")
            || !key.trim_ascii_end().ends_with(b"-----")
        {
            return None;
        }
        let (start, end) = (at + FIELD.len(), at + FIELD.len() + value.len());
        values.extend([(&line[..start], Some(key)), (&line[end..], None)]);
    }
    values.iter().find(|(_, key)| key.is_some())?;
    let mut parts = Vec::new();
    for (text, key) in values {
        parts.push(Secret::new(text.to_vec()));
        match key.map(|key| change(&key)) {
            Some(Ok(new)) => parts.push(Secret::new(STANDARD.encode(&new).into_bytes())),
            Some(Err(error)) => return Some(Err(error)),
            None => {}
        }
    }
    Some(Ok(Secret::new(
        Vec::from_iter(parts.iter().map(|part| &part[..])).concat(),
    )))
}

const FIELD: &[u8] = b"client-key-data: ";

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        #[allow(deprecated)]
        fn any_kubeconfig_comes_back_to_the_byte_and_shows_no_key(
            lines in prop::collection::vec(0..8_usize, 1..5),
            end in prop::sample::select(vec!["\n", "\r\n"]),
        ) {
            let data = STANDARD.encode(KEY);
            let forms = [
                format!("    client-key-data: {data}"),
                format!("client-key-data: {data}  "),
                format!("    client-key-data: \"{data}\""),
                format!("  \"client-key-data\": \"{data}\","),
                format!("    client-key-data: {}{end}      {}", &data[..40], &data[40..]),
                format!("  user: {{client-key-data: {data}}}"),
                "    token: hunter2".to_owned(),
                "    server: https://cp1".to_owned(),
            ];
            let text: String = lines.iter().map(|line| forms[*line].clone() + end).collect();
            let identity = age::x25519::Identity::generate();
            let recipients = Recipients::parse(&[identity.to_public().to_string()]).unwrap();
            let identities = Identities::parse(identity.to_string().expose_secret()).unwrap();

            let sealed = encrypt(&File::public(text.clone()), |key| recipients.encrypt(key)).unwrap();
            let shown = String::from_utf8(sealed.to_vec()).unwrap();
            prop_assert!(!shown.contains(&data[40..60]) && !shown.contains("hunter2"));
            let is_simple = lines.iter().all(|line| [0, 1, 7].contains(line));
            let is_readable = is_simple && lines.contains(&7) && lines.iter().any(|line| *line < 2);
            prop_assert_eq!(shown.contains("https://cp1"), is_readable);
            let (plain, _) = decrypt(&File::secret(sealed), &identities).unwrap();
            prop_assert_eq!(&plain[..], text.as_bytes());
        }
    }
}
