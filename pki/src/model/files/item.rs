//! What one file, or one value inside a file, holds.

use std::io::{self, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::dump::{self, KubeconfigPaths};
use super::known::Known;
use super::{paths, stream};
use crate::base::document;
use crate::base::error::Error;
use crate::model::inventory::MAX_FILE_BYTES;
use crate::model::kubeconfig::Kubeconfig;
use crate::model::settings::Settings;
use crate::x509::crypto::der::{self, Reader};
use crate::x509::crypto::{KeyError, PublicKey};
use crate::x509::{self, Certificate, CertificateFile, Damage, RevocationList};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) path: String,
    /// The user named this very file.
    pub(crate) is_named: bool,
    /// `None` unless it is a file on disk.
    pub(crate) exposure: Option<Exposure>,
    pub(crate) content: Content,
    /// Set if the system would not let us read it.
    pub(crate) why_unread: Option<String>,
    pub(crate) file: CertificateFile,
    /// Only the public half is kept.
    pub(crate) key: Result<PublicKey, KeyError>,
    pub(crate) key_damage: Vec<Damage>,
    pub(crate) is_sec1: bool,
    pub(crate) public_keys: Vec<PublicKey>,
    pub(crate) revocations: Option<Arc<RevocationList>>,
    /// Its text, if that may hold endpoint lists or proxy variables.
    #[serde(skip)]
    pub(crate) settings: Option<Zeroizing<String>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Exposure {
    pub(crate) mode: u32,
    pub(crate) is_mounted_secret: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    /// Whatever the item's fields say, which may be nothing.
    Plain,
    Empty,
    /// A kubeconfig or a dump, whose values are items of their own.
    Document,
    /// A document or a value that cannot be decoded.
    Broken(Damage),
    /// It is there, but was skipped.
    Unread,
}

impl Content {
    /// Whether it was read, and is no document.
    pub(crate) fn is_bare(&self) -> bool {
        matches!(self, Self::Plain | Self::Empty)
    }
}

/// All that one file gave.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) items: Vec<Item>,
    pub(crate) kubeconfigs: Vec<KubeconfigPaths>,
    pub(crate) skipped: Vec<(String, String)>,
}

impl Item {
    pub(crate) fn at(path: String, exposure: Option<Exposure>) -> Self {
        Self {
            path,
            is_named: false,
            exposure,
            content: Content::Plain,
            why_unread: None,
            file: CertificateFile::default(),
            key: Err(KeyError::Absent),
            key_damage: Vec::new(),
            is_sec1: false,
            public_keys: Vec::new(),
            revocations: None,
            settings: None,
        }
    }

    pub(crate) fn certificates(&self) -> &[Certificate] {
        &self.file.certificates
    }

    pub(crate) fn has_key(&self) -> bool {
        self.key != Err(KeyError::Absent)
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.certificates().is_empty()
            && !self.has_key()
            && self.public_keys.is_empty()
            && self.revocations.is_none()
    }

    fn fill(&mut self, bytes: &[u8]) {
        let held = x509::read_all(bytes);
        self.file = held.certificates;
        self.is_sec1 = held.is_sec1;
        self.public_keys = held.public_keys;
        self.revocations = held.revocations.map(Arc::new);
        self.key = held.key.map(|file| {
            self.key_damage = file.damage;
            file.key.public_key().clone()
        });
        if bytes.trim_ascii().is_empty() {
            self.content = Content::Empty;
        }
    }
}

impl Found {
    /// Reads a file of any size up to its limit, from its `start` and the `rest`. The start is all
    /// of it, or else over [`WHOLE`] bytes.
    pub(crate) fn read_any(
        mut item: Item,
        start: &[u8],
        rest: impl Read,
        known: Known,
    ) -> io::Result<Self> {
        if is_past_limit(start.len() as u64, start) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if start.len() <= WHOLE {
            return Ok(Self::read(item, start, known));
        }
        let (mut whole, mut found) = (start.chain(rest).take(MAX_DUMP_BYTES + 1), Self::default());
        item.content = stream::read(&item, &mut whole, &mut found, known)?;
        if whole.limit() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        found.items.push(item);
        Ok(found)
    }

    pub(crate) fn read(mut item: Item, bytes: &[u8], known: Known) -> Self {
        let mut found = Self::default();
        // Most files are one item, and a push would make room for four.
        found.items.reserve_exact(1);
        if known.fill(&mut item, bytes).is_some() {
            found.items.push(item);
            return found;
        }
        if let Some(config) = Kubeconfig::as_rendered(bytes) {
            dump::Reader {
                file: &item,
                found: &mut found,
                known,
            }
            .kubeconfig(&config);
            item.content = Content::Document;
            found.items.push(item);
            return found;
        }
        if let Some(advice) = key_store(&item.path, bytes) {
            item.content = Content::Unread;
            return Self::skipped(item, advice.into());
        }
        if bytes.len() as u64 <= MAX_FILE_BYTES && !bytes.starts_with(b"-----") {
            item.settings = Some(document::decode(bytes).into())
                .filter(|text: &Zeroizing<String>| Settings::may_be_in(text));
        }
        if let Some(content) = dump::read(&item, bytes, &mut found, known) {
            item.content = content;
        } else {
            item.fill(bytes);
            if item.holds_nothing() && paths::has_extension(&item.path, &PKCS7_FILES) {
                let mut item = Item::at(item.path, item.exposure);
                item.content = Content::Unread;
                return Self::skipped(item, PKCS7_ADVICE.into());
            }
            let is_quoted = !item.file.damage.is_empty()
                || !item.file.unparsable.is_empty()
                || !item.key_damage.is_empty()
                || matches!(item.key, Err(KeyError::Damaged(_)));
            if is_quoted && !item.is_named && paths::has_extension(&item.path, &OTHER_FORMATS) {
                let why = "it quotes PEM inside another format; name the file to have it read";
                return Self::skipped(Item::at(item.path, None), why.into());
            }
            known.remember(&item, bytes);
        }
        found.items.push(item);
        found
    }

    pub(crate) fn unread(mut item: Item, why: String) -> Self {
        (item.content, item.why_unread) = (Content::Unread, Some(why.clone()));
        Self::skipped(item, why)
    }

    pub(super) fn skipped(item: Item, why: String) -> Self {
        Self {
            skipped: vec![(item.path.clone(), why)],
            items: vec![item],
            kubeconfigs: Vec::new(),
        }
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.items.extend(other.items);
        self.kubeconfigs.extend(other.kubeconfigs);
        self.skipped.extend(other.skipped);
    }
}

/// The most bytes that a file which starts like this may have.
pub(crate) fn limit(start: &[u8]) -> u64 {
    match dump::starts_like_a_dump(&start[..start.len().min(HEAD)]) {
        true => MAX_DUMP_BYTES,
        false => MAX_FILE_BYTES,
    }
}

pub(crate) fn is_past_limit(size: u64, start: &[u8]) -> bool {
    size > MAX_FILE_BYTES && size > limit(start)
}

pub(crate) fn past_limit(what: String, start: &[u8]) -> Error {
    let limit = match limit(start) {
        MAX_FILE_BYTES => "16 MiB for a certificate or key file",
        _ => "512 MiB for a Kubernetes dump",
    };
    Error::Limit { what, limit }
}

fn key_store(path: &str, bytes: &[u8]) -> Option<&'static str> {
    // PKCS#12 is version 3 and then a PKCS#7 type, in DER or with indefinite lengths.
    const PKCS12: &[u8] = b"\x02\x01\x03\x30";
    let is_der_pkcs12 =
        (Reader::new(bytes).read(der::SEQUENCE)).is_some_and(|fields| fields.starts_with(PKCS12));
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => Some(JAVA),
        [0x30, 0x80, rest @ ..] if rest.starts_with(PKCS12) => Some(PKCS12_ADVICE),
        _ if is_der_pkcs12 => Some(PKCS12_ADVICE),
        [b'-', ..] => None,
        _ if paths::has_extension(path, &["tar", "tgz", "zip"])
            || paths::file_name(path).contains(".tar.") =>
        {
            Some("it is an archive; unpack it")
        }
        _ if paths::has_extension(path, &["p12", "pfx"]) => Some(PKCS12_ADVICE),
        _ if paths::has_extension(path, &["jks", "jceks", "keystore"]) => Some(JAVA),
        _ => None,
    }
}

pub(crate) const MAX_DUMP_BYTES: u64 = 512 << 20;

/// A dump of up to this size is in memory all at once. A larger one is read an object at a time.
pub(crate) const WHOLE: usize = 64 << 20;

/// Enough to tell what a file is, and to hold a key file in one allocation that can be wiped.
pub(crate) const HEAD: usize = 64 << 10;

const PKCS12_ADVICE: &str = "it is a PKCS#12 key store; unpack it with `openssl pkcs12 -nokeys`";
const PKCS7_ADVICE: &str = "it is PKCS#7; unpack it with `openssl pkcs7 -print_certs`, adding `-inform der` if it is not text";
/// Under any other name, something may be meant to load it, and so it is a finding.
const PKCS7_FILES: [&str; 4] = ["p7b", "p7c", "p7s", "spc"];
const JAVA: &str = "it is a Java key store; unpack it with `keytool -list -rfc`";

/// PEM inside these is a quotation, which nothing will load as it stands.
const OTHER_FORMATS: [&str; 18] = [
    "yaml", "yml", "json", "toml", "conf", "cfg", "ini", "env", "xml", "html", "md", "log", "sh",
    "py", "go", "tf", "ign", "db",
];
