//! Mints certificates with any fault. It shares no code with the product.

pub mod der;
mod key;

use std::sync::LazyLock;

use certspan::Timestamp;
use der::{flag, general_name, integer, oid, sequence, tagged};
pub use key::{Hash, Key};

pub const DAY: i64 = 86_400;
pub static NOW: LazyLock<i64> = LazyLock::new(|| Timestamp::now().unix());

pub const KEY_ID: &str = "2.5.29.14";
pub const KEY_USAGE: &str = "2.5.29.15";
pub const SANS: &str = "2.5.29.17";
pub const BASIC_CONSTRAINTS: &str = "2.5.29.19";
pub const AUTHORITY_KEY_ID: &str = "2.5.29.35";
pub const USAGES: &str = "2.5.29.37";

pub const SERVER: &str = "1.3.6.1.5.5.7.3.1";
pub const CLIENT: &str = "1.3.6.1.5.5.7.3.2";

/// A certificate before it is signed. Fields in DER may hold anything.
#[derive(Clone)]
pub struct Draft {
    pub version: i64,
    pub serial: Vec<u8>,
    pub subject: Vec<u8>,
    pub validity: [Vec<u8>; 2],
    pub key: Key,
    pub extensions: Vec<(&'static str, bool, Vec<u8>)>,
    /// What its issuer signs it with.
    pub hash: Hash,
    /// Whether it names its issuer's key, unless it has such an extension already.
    pub names_issuer_key: bool,
    /// A byte of the body to change before signing: its position in 65,536ths, and the bits to flip.
    pub flip: Option<(u16, u8)>,
}

impl Draft {
    pub fn ca(name: &str) -> Self {
        (Self::new(name).basic_constraints(true, None))
            .with(KEY_USAGE, true, tagged(0x03, [1, 0x86]))
            .days(-10, 3650)
    }

    pub fn leaf(name: &str, sans: &[&str]) -> Self {
        (Self::new(name).sans(sans).usages(&[SERVER, CLIENT])).with(
            KEY_USAGE,
            true,
            tagged(0x03, [7, 0x80]),
        )
    }

    fn new(name: &str) -> Self {
        let key = Key::p256();
        let draft = Self {
            version: 3,
            serial: [&[1], &key.id()[..8]].concat(),
            subject: der::common_name(name),
            validity: Default::default(),
            key: key.clone(),
            extensions: Vec::new(),
            hash: Hash::Sha256,
            names_issuer_key: true,
            flip: None,
        };
        draft.key(key).days(-1, 364)
    }

    pub fn key(mut self, key: Key) -> Self {
        let id = tagged(0x04, key.id());
        self.key = key;
        self.with(KEY_ID, false, id)
    }

    pub fn hash(mut self, hash: Hash) -> Self {
        self.hash = hash;
        self
    }

    pub fn version(mut self, version: i64) -> Self {
        self.version = version;
        self
    }

    pub fn days(self, from: i64, to: i64) -> Self {
        self.seconds(from * DAY, to * DAY)
    }

    pub fn seconds(mut self, from: i64, to: i64) -> Self {
        self.validity = [from, to].map(|offset| der::time(*NOW + offset));
        self
    }

    pub fn with(self, id: &'static str, is_critical: bool, value: Vec<u8>) -> Self {
        let mut draft = self.without(id);
        draft.extensions.push((id, is_critical, value));
        draft
    }

    pub fn without(mut self, id: &str) -> Self {
        self.extensions.retain(|(held, ..)| *held != id);
        self
    }

    pub fn sans(self, names: &[&str]) -> Self {
        match names {
            [] => self.without(SANS),
            _ => self.with(
                SANS,
                false,
                sequence(names.iter().copied().map(general_name)),
            ),
        }
    }

    pub fn usages(self, usages: &[&str]) -> Self {
        self.with(USAGES, false, sequence(usages.iter().copied().map(oid)))
    }

    pub fn basic_constraints(self, is_ca: bool, length: Option<i64>) -> Self {
        let value = sequence([flag(is_ca), length.map(integer).unwrap_or_default()]);
        self.with(BASIC_CONSTRAINTS, true, value)
    }

    pub fn name_constraints(
        self,
        is_critical: bool,
        permitted: &[&str],
        excluded: &[&str],
    ) -> Self {
        let subtrees = |tag, names: &[&str]| {
            let each = names.iter().flat_map(|name| sequence([general_name(name)]));
            if names.is_empty() {
                vec![]
            } else {
                tagged(tag, Vec::from_iter(each))
            }
        };
        let value = sequence([subtrees(0xa0, permitted), subtrees(0xa1, excluded)]);
        self.with("2.5.29.30", is_critical, value)
    }

    pub fn self_signed(&self) -> String {
        self.signed_by(self)
    }

    /// In PEM.
    pub fn signed_by(&self, issuer: &Self) -> String {
        let algorithm = issuer.key.algorithm(self.hash);
        let mut fields = vec![
            tagged(0x02, &self.serial),
            algorithm.clone(),
            issuer.subject.clone(),
            sequence(self.validity.clone()),
            self.subject.clone(),
            self.key.spki.clone(),
        ];
        if self.version != 1 {
            fields.insert(0, tagged(0xa0, integer(self.version - 1)));
            fields.push(tagged(0xa3, self.encode_extensions(issuer)));
        }
        let mut fields = fields.concat();
        if let Some((position, bits)) = self.flip {
            let index = (fields.len() * usize::from(position)) >> 16;
            fields[index] ^= bits;
        }
        let body = tagged(0x30, fields);
        let signature = der::bits(&issuer.key.sign(self.hash, &body));
        der::armour("CERTIFICATE", &sequence([body, algorithm, signature]))
    }

    fn encode_extensions(&self, issuer: &Self) -> Vec<u8> {
        let mut extensions = self.extensions.clone();
        if self.names_issuer_key && extensions.iter().all(|(id, ..)| *id != AUTHORITY_KEY_ID) {
            extensions.push((
                AUTHORITY_KEY_ID,
                false,
                sequence([tagged(0x80, issuer.key.id())]),
            ));
        }
        sequence(extensions.into_iter().map(|(id, is_critical, value)| {
            sequence([oid(id), flag(is_critical), tagged(0x04, value)])
        }))
    }
}
