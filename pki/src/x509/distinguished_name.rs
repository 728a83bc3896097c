//! Subjects and issuers. Go compares them byte for byte, so the bytes are kept.

use std::fmt;
use std::sync::Arc;

use crate::base::text;
use crate::x509::crypto::der::{self, Reader, SEQUENCE, SET, wrap};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DistinguishedName(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    der: Box<[u8]>,
    common_name: Option<Box<str>>,
    organizations: Box<[Box<str>]>,
}

impl DistinguishedName {
    /// An empty `common_name` is left out.
    pub(crate) fn new(common_name: &str, organizations: &[String]) -> Self {
        let attribute = |oid: &[u8], value: &str| {
            let parts = [wrap(der::OID, &[oid]), wrap(UTF8, &[value.as_bytes()])];
            wrap(SET, &[&wrap(SEQUENCE, &[&parts.concat()])])
        };
        let mut attributes: Vec<_> = (organizations.iter())
            .map(|organization| attribute(ORGANIZATION, organization))
            .collect();
        if !common_name.is_empty() {
            attributes.push(attribute(COMMON_NAME, common_name));
        }
        Self::from_der(&wrap(SEQUENCE, &[&attributes.concat()]))
    }

    /// Keeps whatever can be read.
    pub(crate) fn from_der(der: &[u8]) -> Self {
        Self::parse(der).0
    }

    /// Also gives Go's refusal to parse it.
    pub(super) fn parse(der: &[u8]) -> (Self, Option<&'static str>) {
        let (mut common_name, mut organizations) = (None, Vec::new());
        let refusal = visit(der, |Attribute { oid, value, .. }| match oid {
            COMMON_NAME => common_name = Some(value.into()),
            ORGANIZATION => organizations.push(value.into()),
            _ => {}
        });
        let parts = Parts {
            der: der.into(),
            common_name,
            organizations: organizations.into(),
        };
        (Self(Arc::new(parts)), refusal.err())
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.0.der
    }

    /// The last one, as in Go.
    pub(crate) fn common_name(&self) -> Option<&str> {
        self.0.common_name.as_deref()
    }

    pub(crate) fn organizations(&self) -> Vec<&str> {
        self.0.organizations.iter().map(AsRef::as_ref).collect()
    }

    /// What is left when case, spacing, order and encoding are set aside.
    pub(crate) fn words(&self) -> Vec<String> {
        let mut words =
            self.parts(|part| text::join(part.to_string().to_lowercase().split_whitespace(), ""));
        words.sort_unstable();
        words
    }

    /// As it displays, with each value's ASN.1 type, and `+` between the parts of one RDN.
    pub(crate) fn with_encoding(&self) -> String {
        let parts = self.parts(|part| {
            let kind = TYPES.iter().find(|(tag, _)| *tag == part.tag);
            let separator = if part.starts_set { ", " } else { " + " };
            format!(
                "{part} ({}){separator}",
                kind.map_or("other", |(_, name)| name)
            )
        });
        (text::join(parts.iter().rev(), "").trim_end_matches(", ")).to_owned()
    }

    fn parts(&self, show: impl Fn(&Attribute) -> String) -> Vec<String> {
        let mut parts = Vec::new();
        // What is left of a broken name is still worth showing.
        let _ = visit(self.der(), |part| parts.push(show(&part)));
        parts
    }
}

/// Most specific part first, as Go and RFC 4514 write it, and safe to print.
impl fmt::Display for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts(|part| part.to_string());
        match parts.is_empty() {
            true => f.pad("(empty name)"),
            false => f.pad(&text::join(parts.iter().rev(), ",")),
        }
    }
}

struct Attribute<'a> {
    oid: &'a [u8],
    value: String,
    tag: u8,
    starts_set: bool,
}

impl fmt::Display for Attribute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = LABELS.iter().find(|(known, _)| *known == self.oid);
        let label = label.map_or_else(|| der::oid_text(self.oid), |(_, label)| (*label).into());
        write!(f, "{label}={}", text::printable(&self.value))
    }
}

fn visit(der: &[u8], mut each: impl FnMut(Attribute)) -> Result<(), &'static str> {
    const BROKEN: &str = "x509: invalid RDNSequence";
    let mut outcome = Ok(());
    let mut sets = Reader::new(der).sequence().ok_or(BROKEN)?;
    while !sets.is_empty() {
        let mut set = sets.enter(SET).ok_or(BROKEN)?;
        let mut starts_set = true;
        while !set.is_empty() {
            let mut attribute = set.sequence().ok_or(BROKEN)?;
            let oid = attribute.oid().ok_or(BROKEN)?;
            let value = attribute.any().ok_or(BROKEN)?;
            let decoded = decode(value.tag, value.content).unwrap_or_else(|| {
                outcome = Err("x509: invalid RDNSequence: invalid attribute value");
                String::from_utf8_lossy(value.content).into()
            });
            each(Attribute {
                oid,
                value: decoded,
                tag: value.tag,
                starts_set: std::mem::take(&mut starts_set),
            });
        }
    }
    outcome
}

fn decode(tag: u8, bytes: &[u8]) -> Option<String> {
    let latin1 = || bytes.iter().copied().map(char::from).collect();
    let only = |is_legal: fn(&u8) -> bool| bytes.iter().all(is_legal).then(latin1);
    match tag {
        UTF8 => String::from_utf8(bytes.to_vec()).ok(),
        NUMERIC => only(|byte| byte.is_ascii_digit() || *byte == b' '),
        // Go tolerates `*` and `&` here.
        PRINTABLE => only(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte)),
        T61 => Some(latin1()),
        IA5 => only(u8::is_ascii),
        BMP => {
            let (pairs, []) = bytes.strip_suffix(&[0, 0]).unwrap_or(bytes).as_chunks() else {
                return None;
            };
            let decode = |pair: &[u8; 2]| match u16::from_be_bytes(*pair) {
                0xfdd0..=0xfdef | 0xfffe.. => None,
                unit => char::from_u32(unit.into()),
            };
            pairs.iter().map(decode).collect()
        }
        _ => None,
    }
}

const UTF8: u8 = 0x0c;
const NUMERIC: u8 = 0x12;
const PRINTABLE: u8 = 0x13;
const T61: u8 = 0x14;
const IA5: u8 = 0x16;
const BMP: u8 = 0x1e;
const TYPES: [(u8, &str); 6] = [
    (UTF8, "UTF8String"),
    (NUMERIC, "NumericString"),
    (PRINTABLE, "PrintableString"),
    (T61, "T61String"),
    (IA5, "IA5String"),
    (BMP, "BMPString"),
];

const COMMON_NAME: &[u8] = b"\x55\x04\x03";
const ORGANIZATION: &[u8] = b"\x55\x04\x0a";
const LABELS: [(&[u8], &str); 9] = [
    (COMMON_NAME, "CN"),
    (ORGANIZATION, "O"),
    (b"\x55\x04\x0b", "OU"),
    (b"\x55\x04\x05", "SERIALNUMBER"),
    (b"\x55\x04\x06", "C"),
    (b"\x55\x04\x07", "L"),
    (b"\x55\x04\x08", "ST"),
    (b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19", "DC"),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01", "emailAddress"),
];
