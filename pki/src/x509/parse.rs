//! Reads a certificate's fields, going on past what Go refuses and noting its first refusal.

use super::validity::{is_usual, read_time};
use super::{DistinguishedName, Extensions, SignatureAlgorithm};
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::PublicKey;
use crate::x509::crypto::der::{self, Reader, SEQUENCE};

/// Why some bytes are not what they should be. For a certificate, in Go's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ParseError(pub(crate) &'static str);

pub(super) struct Fields {
    pub(super) version: u8,
    pub(super) serial: Box<[u8]>,
    pub(super) signature_algorithm: SignatureAlgorithm,
    pub(super) issuer: DistinguishedName,
    pub(super) not_before: Timestamp,
    pub(super) not_after: Timestamp,
    pub(super) has_unusual_dates: bool,
    pub(super) subject: DistinguishedName,
    pub(super) public_key: PublicKey,
    pub(super) extensions: Extensions,
    pub(super) refusal: Refusal,
}

/// A reason to refuse a certificate that Go 1.19 did not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NewRule {
    NegativeSerial,
    /// A key identifier or the AIA extension is marked critical.
    CriticalExtension,
    /// Its issuer's key has under 1024 bits.
    ShortRsaKey,
}

/// What Go would not parse.
#[derive(Default)]
pub(super) struct Refusal {
    /// Go stops at the first.
    pub(super) error: Option<String>,
    new_rules: Vec<NewRule>,
    breaks_old_rule: bool,
}

impl Refusal {
    pub(super) fn note(&mut self, error: Option<impl Into<String>>) {
        if let Some(error) = error {
            self.error.get_or_insert_with(|| error.into());
            self.breaks_old_rule = true;
        }
    }

    pub(super) fn note_new(&mut self, rule: NewRule, error: impl Into<String>) {
        self.error.get_or_insert_with(|| error.into());
        self.new_rules.push(rule);
    }

    pub(super) fn only_new_rules(&self) -> &[NewRule] {
        match self.breaks_old_rule {
            true => &[],
            false => &self.new_rules,
        }
    }

    pub(super) fn unless(&mut self, is_fine: bool, error: &str) {
        self.note((!is_fine).then_some(error));
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Fields, ParseError> {
    let mut refusal = Refusal::default();
    let mut input = Reader::new(bytes);
    let mut outer = (input.sequence()).ok_or(ParseError("x509: malformed certificate"))?;
    let mut body = (outer.sequence()).ok_or(ParseError("x509: malformed tbs certificate"))?;

    let version = read_version(&mut body, &mut refusal)?;
    let serial = (body.read(der::INTEGER)).ok_or(ParseError("x509: malformed serial number"))?;
    refusal.unless(der::is_minimal(serial), "x509: malformed serial number");
    if der::is_negative(serial) {
        refusal.note_new(NewRule::NegativeSerial, "x509: negative serial number");
    }
    let signature_algorithm = read_algorithm(&mut body, &mut outer, &mut refusal)?;
    let issuer = read_name(&mut body, &mut refusal)?;
    let mut validity = (body.sequence()).ok_or(ParseError("x509: malformed validity"))?;
    let has_unusual_dates = validity
        .all(Reader::any)
        .is_some_and(|dates| !dates.iter().all(is_usual));
    // A date that cannot be read is a fault of its own, and must not also look like an expiry.
    let [not_before, not_after] = [i64::MIN, i64::MAX].map(|unbounded| {
        let time = read_time(&mut validity);
        refusal.note(time.err());
        time.unwrap_or(Timestamp::from_unix(unbounded))
    });
    let subject = read_name(&mut body, &mut refusal)?;
    let spki = (body.element(SEQUENCE)).ok_or(ParseError("x509: malformed spki"))?;
    let public_key = PublicKey::from_spki(spki.whole);
    refusal.note(public_key.go_parse_error());

    if version > 1 {
        refusal.unless(
            body.optional(0x81).is_some(),
            "x509: malformed issuerUniqueID",
        );
        refusal.unless(
            body.optional(0x82).is_some(),
            "x509: malformed subjectUniqueID",
        );
    }
    let extensions = match version >= 3 && body.at(0xa3) {
        true => Extensions::parse(body.enter(0xa3), &mut refusal),
        false => Extensions::default(),
    };
    refusal.unless(outer.bits().is_some(), "x509: malformed signature");
    refusal.unless(input.is_empty(), "x509: trailing data");

    Ok(Fields {
        version,
        serial: der::magnitude(serial).into(),
        signature_algorithm,
        issuer,
        not_before,
        not_after,
        has_unusual_dates,
        subject,
        public_key,
        extensions,
        refusal,
    })
}

fn read_version(body: &mut Reader<'_>, refusal: &mut Refusal) -> Result<u8, ParseError> {
    const MALFORMED: &str = "x509: malformed version";
    let Some(written) = body.optional(0xa0).ok_or(ParseError(MALFORMED))? else {
        return Ok(1);
    };
    let error = match Reader::new(written).small_integer() {
        Some(number @ 0..=2) => return Ok(number as u8 + 1),
        Some(3..) => "x509: invalid version",
        _ => MALFORMED,
    };
    refusal.note(Some(error));
    Ok(3)
}

fn read_algorithm(
    body: &mut Reader<'_>,
    outer: &mut Reader<'_>,
    refusal: &mut Refusal,
) -> Result<SignatureAlgorithm, ParseError> {
    let inner = (body.element(SEQUENCE))
        .ok_or(ParseError("x509: malformed signature algorithm identifier"))?;
    let outer =
        (outer.element(SEQUENCE)).ok_or(ParseError("x509: malformed algorithm identifier"))?;
    refusal.unless(
        inner.whole == outer.whole,
        "x509: inner and outer signature algorithm identifiers don't match",
    );
    let algorithm = Reader::new(outer.whole).algorithm();
    refusal.unless(algorithm.is_some(), "x509: malformed OID");
    Ok(
        algorithm.map_or(SignatureAlgorithm::Unknown, |(oid, parameters)| {
            SignatureAlgorithm::new(oid, parameters)
        }),
    )
}

fn read_name(
    body: &mut Reader<'_>,
    refusal: &mut Refusal,
) -> Result<DistinguishedName, ParseError> {
    let name = (body.element(SEQUENCE)).ok_or(ParseError("x509: malformed issuer"))?;
    let (name, error) = DistinguishedName::parse(name.whole);
    refusal.note(error);
    Ok(name)
}
