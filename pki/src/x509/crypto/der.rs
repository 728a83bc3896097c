//! A cursor over DER that is exactly as strict as Go's, and the PEM armour around it.
//!
//! General ASN.1 crates are stricter than Go in some places and laxer in others, and either
//! difference would be a wrong verdict.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use crate::base::text;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(&'a [u8]);

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    pub(crate) tag: u8,
    pub(crate) content: &'a [u8],
    /// With its tag and length.
    pub(crate) whole: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn at(&self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    pub(crate) fn any(&mut self) -> Option<Element<'a>> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, header) = match first {
            ..=0x7f => (usize::from(first), 2),
            0x81..=0x84 => {
                let digits = rest.get(..usize::from(first & 0x7f))?;
                let length = (digits.iter()).fold(0, |sum, digit| sum << 8 | usize::from(*digit));
                let is_minimal = length >= 0x80 && digits[0] != 0;
                is_minimal.then_some((length, 2 + digits.len()))?
            }
            _ => return None,
        };
        if tag & 0x1f == 0x1f {
            return None;
        }
        let (whole, rest) = self.0.split_at_checked(length.checked_add(header)?)?;
        self.0 = rest;
        Some(Element {
            tag,
            content: &whole[header..],
            whole,
        })
    }

    pub(crate) fn element(&mut self, tag: u8) -> Option<Element<'a>> {
        self.any().filter(|element| element.tag == tag)
    }

    pub(crate) fn read(&mut self, tag: u8) -> Option<&'a [u8]> {
        Some(self.element(tag)?.content)
    }

    pub(crate) fn enter(&mut self, tag: u8) -> Option<Self> {
        self.read(tag).map(Self)
    }

    pub(crate) fn sequence(&mut self) -> Option<Self> {
        self.enter(SEQUENCE)
    }

    /// `None` if the element is broken; `Some(None)` if another one comes next.
    pub(crate) fn optional(&mut self, tag: u8) -> Option<Option<&'a [u8]>> {
        match self.at(tag) {
            true => self.read(tag).map(Some),
            false => Some(None),
        }
    }

    /// Reads elements with `read` until none is left.
    pub(crate) fn all<T>(mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_empty() {
            items.push(read(&mut self)?);
        }
        Some(items)
    }

    /// A BOOLEAN that defaults to false.
    pub(crate) fn flag(&mut self) -> Option<bool> {
        match self.optional(BOOLEAN)? {
            None | Some([0]) => Some(false),
            Some([0xff]) => Some(true),
            Some(_) => None,
        }
    }

    /// An INTEGER of any size, in two's complement.
    pub(crate) fn integer(&mut self) -> Option<&'a [u8]> {
        self.read(INTEGER).filter(|bytes| is_minimal(bytes))
    }

    pub(crate) fn small_integer(&mut self) -> Option<i64> {
        small_integer(self.read(INTEGER)?)
    }

    /// An OID whose arcs fit in 31 bits.
    pub(crate) fn oid(&mut self) -> Option<&'a [u8]> {
        let fits = |arc: &[u8]| arc.len() < 5 || (arc.len() == 5 && arc[0] < 0x88);
        self.read(OID)
            .filter(|oid| is_oid(oid) && arcs(oid).all(fits))
    }

    /// A BIT STRING's bytes, and how many bits of the last are unused.
    pub(crate) fn bits(&mut self) -> Option<(&'a [u8], u8)> {
        let (&unused, bytes) = self.read(BIT_STRING)?.split_first()?;
        let spare = bytes.last().map_or(0, |last| last.trailing_zeros().min(7));
        (u32::from(unused) <= spare).then_some((bytes, unused))
    }

    /// A BIT STRING as a big-endian number, which is how Go reads keys and signatures.
    pub(crate) fn aligned_bits(&mut self) -> Option<Vec<u8>> {
        let (bytes, unused) = self.bits()?;
        if unused == 0 {
            return Some(bytes.to_vec());
        }
        let pairs = [0].iter().chain(bytes).zip(bytes);
        let shift = |(high, low): (&u8, &u8)| (u16::from_be_bytes([*high, *low]) >> unused) as u8;
        Some(pairs.map(shift).collect())
    }

    /// An AlgorithmIdentifier's OID, and its parameters with their tag (empty if it has none).
    pub(crate) fn algorithm(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let mut fields = self.sequence()?;
        let oid = fields.oid()?;
        match fields.is_empty() {
            true => Some((oid, &[])),
            false => Some((oid, fields.any()?.whole)),
        }
    }
}

pub(crate) fn is_minimal(integer: &[u8]) -> bool {
    !matches!(integer, [] | [0, 0..0x80, ..] | [0xff, 0x80..=0xff, ..])
}

pub(crate) fn is_negative(integer: &[u8]) -> bool {
    matches!(integer, [0x80..=0xff, ..])
}

pub(crate) fn is_positive(integer: &[u8]) -> bool {
    !is_negative(integer) && integer != [0]
}

pub(crate) fn small_integer(bytes: &[u8]) -> Option<i64> {
    let sign = -i64::from(is_negative(bytes));
    (is_minimal(bytes) && bytes.len() <= 8)
        .then(|| (bytes.iter()).fold(sign, |sum, byte| sum << 8 | i64::from(*byte)))
}

/// A big-endian number without its leading zeros. Zero keeps one.
pub(crate) fn magnitude(mut number: &[u8]) -> &[u8] {
    while let [0, _, ..] = number {
        number = &number[1..];
    }
    number
}

pub(crate) fn is_oid(oid: &[u8]) -> bool {
    matches!(oid, [.., 0..0x80]) && arcs(oid).all(|arc| arc[0] != 0x80)
}

/// An OID in dotted form.
pub(crate) fn oid_text(oid: &[u8]) -> String {
    let value = |arc: &[u8]| (arc.iter()).fold(0, |sum, byte| sum << 7 | u128::from(byte & 0x7f));
    let mut values = arcs(oid).map(value);
    let first = values.next().unwrap_or(0);
    let root = (first / 40).min(2);
    text::join([root, first - 40 * root].into_iter().chain(values), ".")
}

fn arcs(oid: &[u8]) -> impl Iterator<Item = &[u8]> {
    oid.split_inclusive(|byte| *byte < 0x80)
}

/// One element holding `parts` end to end. It is sized once, so no stray copy of a key is left.
pub(crate) fn wrap(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let digits = length.to_be_bytes();
    let digits = magnitude(&digits);
    let mut element = Vec::with_capacity(length + 2 + digits.len());
    element.push(tag);
    if length >= 0x80 {
        element.push(0x80 | digits.len() as u8);
    }
    element.extend(digits);
    parts.iter().for_each(|part| element.extend(*part));
    element
}

/// An AlgorithmIdentifier. `parameters` have their tag, or are empty.
pub(crate) fn wrap_algorithm(oid: &[u8], parameters: &[u8]) -> Vec<u8> {
    wrap(SEQUENCE, &[&wrap(OID, &[oid]), parameters])
}

/// A PEM block. It is sized once, so no stray copy of a key is left.
pub(crate) fn armour(label: &str, der: &[u8]) -> String {
    let mut pem = String::with_capacity(der.len() * 3 / 2 + 2 * label.len() + 48);
    pem.extend(["-----BEGIN ", label, "-----\n"]);
    let text = Zeroizing::new(STANDARD.encode(der));
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (line, after) = rest.split_at(rest.len().min(64));
        pem.extend([line, "\n"]);
        rest = after;
    }
    pem.extend(["-----END ", label, "-----\n"]);
    pem
}

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;
/// A whole NULL element.
pub(crate) const NULL: &[u8] = &[0x05, 0];
