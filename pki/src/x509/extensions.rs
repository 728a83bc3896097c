//! The extensions that Go understands, and what makes it refuse each.

use std::collections::HashSet;
use std::net::IpAddr;

use super::name_constraints::{
    DNS, EMAIL, IP, NameConstraints, URI, read_address, read_name_constraints,
};
use super::parse::{NewRule, Refusal};
use super::{Policies, syntax};
use crate::x509::crypto::der::{self, OCTET_STRING, Reader};

#[derive(Default)]
pub(crate) struct Extensions {
    /// The subjectAltName extension's digest, if it has one.
    pub(crate) san_digest: Option<[u8; 32]>,
    pub(crate) dns_names: Vec<String>,
    pub(crate) ip_addresses: Vec<IpAddr>,
    pub(crate) emails: Vec<String>,
    pub(crate) uris: Vec<String>,
    /// `None` without basic constraints.
    pub(crate) is_ca: Option<bool>,
    pub(crate) path_length: Option<usize>,
    /// The first nine bits, the first of them highest. To Go, zero restricts nothing.
    pub(crate) key_usage: Option<u16>,
    pub(crate) usages: Option<Usages>,
    pub(crate) subject_key_id: Option<Box<[u8]>>,
    pub(crate) authority_key_id: Option<Box<[u8]>>,
    pub(crate) name_constraints: Option<Box<NameConstraints>>,
    pub(crate) policies: Option<Box<Policies>>,
    /// The critical extensions that Go cannot honour, as dotted OIDs.
    pub(crate) unhandled_critical: Vec<String>,
    /// The critical extensions that Go does honour, by the last arc of their OIDs.
    pub(crate) critical: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(crate) struct Usages {
    /// By anyExtendedKeyUsage, or by an empty list.
    pub(crate) any: bool,
    pub(crate) server: bool,
    pub(crate) client: bool,
}

impl Extensions {
    pub(crate) fn allows_cert_sign(&self) -> bool {
        self.key_usage
            .is_none_or(|bits| bits == 0 || bits & 0x0400 != 0)
    }

    pub(super) fn parse(wrapper: Option<Reader<'_>>, refusal: &mut Refusal) -> Self {
        let mut extensions = Self::default();
        let Some(mut list) = wrapper.and_then(|mut wrapper| wrapper.sequence()) else {
            refusal.note(Some("x509: malformed extensions"));
            return extensions;
        };
        let mut seen = HashSet::new();
        while !list.is_empty() {
            let extension = read_extension(&mut list);
            refusal.note(extension.err());
            let Ok((oid, is_critical, value)) = extension else {
                break;
            };
            if !seen.insert(oid) {
                refusal.note(Some(format!(
                    "x509: certificate contains duplicate extension with OID {:?}",
                    der::oid_text(oid)
                )));
            }
            let is_handled = extensions.take(oid, is_critical, value, refusal);
            match (is_critical, is_handled) {
                (true, true) => extensions.critical.extend(oid.last()),
                (true, false) => extensions.unhandled_critical.push(der::oid_text(oid)),
                (false, _) => {}
            }
        }
        extensions
    }

    /// Reads one extension, and says whether Go can honour it.
    fn take(&mut self, oid: &[u8], is_critical: bool, bytes: &[u8], refusal: &mut Refusal) -> bool {
        let mut value = Reader::new(bytes);
        let mut is_handled = true;
        let (name, outcome) = match oid {
            [0x55, 0x1d, 14] => {
                self.subject_key_id = value.read(OCTET_STRING).map(Box::from);
                (
                    "subject key identifier",
                    self.subject_key_id.as_ref().map(drop),
                )
            }
            [0x55, 0x1d, 15] => ("key usage", self.take_key_usage(value)),
            [0x55, 0x1d, 17] => {
                self.san_digest = Some(crate::x509::crypto::sha256(bytes));
                let names = self.take_names(value, refusal);
                is_handled = names != Some(0);
                ("subject alternative names", names.map(drop))
            }
            [0x55, 0x1d, 19] => ("basic constraints", self.take_basic_constraints(value)),
            [0x55, 0x1d, 30] => {
                let constraints = read_name_constraints(value, refusal);
                is_handled = (constraints.as_ref())
                    .is_none_or(|read| !read.permitted.has_others && !read.excluded.has_others);
                self.name_constraints = constraints.map(Box::new);
                (
                    "NameConstraints extension",
                    self.name_constraints.as_ref().map(drop),
                )
            }
            [0x55, 0x1d, 31] => ("CRL distribution points", check_distribution_points(value)),
            [0x55, 0x1d, 32] => ("certificate policies", self.policies().take_asserted(value)),
            [0x55, 0x1d, 33] => (
                "policy mappings extension",
                self.policies().take_mappings(value),
            ),
            [0x55, 0x1d, 35] => (
                "authority key identifier",
                self.take_authority_key_id(value),
            ),
            [0x55, 0x1d, 36] => (
                "policy constraints extension",
                self.policies().take_limits(value),
            ),
            [0x55, 0x1d, 37] => ("extended key usages", self.take_usages(value)),
            [0x55, 0x1d, 54] => {
                let count = value.small_integer();
                self.policies().inhibit_any = count.and_then(|count| count.try_into().ok());
                ("inhibit any policy extension", count.map(drop))
            }
            AUTHORITY_INFO => ("authority info access", check_access_descriptions(value)),
            _ => return false,
        };
        if is_critical && matches!(oid, [0x55, 0x1d, 14 | 35] | AUTHORITY_INFO) {
            let error = format!("x509: {name} incorrectly marked critical");
            refusal.note_new(NewRule::CriticalExtension, error);
        }
        refusal.note(outcome.is_none().then(|| format!("x509: invalid {name}")));
        is_handled
    }

    fn policies(&mut self) -> &mut Policies {
        self.policies.get_or_insert_default()
    }

    fn take_key_usage(&mut self, mut value: Reader<'_>) -> Option<()> {
        let (bits, _) = value.bits()?;
        let byte = |index| bits.get(index).copied().unwrap_or(0);
        self.key_usage = Some(u16::from_be_bytes([byte(0), byte(1) & 0x80]));
        Some(())
    }

    fn take_basic_constraints(&mut self, mut value: Reader<'_>) -> Option<()> {
        let mut fields = value.sequence()?;
        self.is_ca = Some(fields.flag()?);
        if fields.at(der::INTEGER) {
            self.path_length = Some(fields.small_integer()?.try_into().ok()?);
        }
        Some(())
    }

    fn take_authority_key_id(&mut self, mut value: Reader<'_>) -> Option<()> {
        self.authority_key_id = value.sequence()?.optional(0x80)?.map(Box::from);
        Some(())
    }

    fn take_usages(&mut self, mut value: Reader<'_>) -> Option<()> {
        let oids = value.sequence()?.all(Reader::oid)?;
        self.usages = Some(Usages {
            any: oids.is_empty() || oids.contains(&ANY_USAGE),
            server: oids.contains(&SERVER_AUTH),
            client: oids.contains(&CLIENT_AUTH),
        });
        Some(())
    }

    /// Gives the number of names of a kind that Go knows.
    fn take_names(&mut self, mut value: Reader<'_>, refusal: &mut Refusal) -> Option<usize> {
        let mut names = value.sequence()?;
        while !names.is_empty() {
            let name = names.any()?;
            let (list, kind) = match name.tag {
                EMAIL => (&mut self.emails, "rfc822Name"),
                DNS => (&mut self.dns_names, "dNSName"),
                URI => (&mut self.uris, "uniformResourceIdentifier"),
                IP => {
                    let address = read_address(name.content);
                    refusal.note(address.is_none().then(|| {
                        format!(
                            "x509: cannot parse IP address of length {}",
                            name.content.len()
                        )
                    }));
                    self.ip_addresses.extend(address);
                    continue;
                }
                _ => continue,
            };
            let text = String::from_utf8_lossy(name.content).into_owned();
            if !text.is_ascii() {
                refusal.note(Some(format!("x509: SAN {kind} is malformed")));
            }
            if name.tag == URI && !syntax::uri_host(&text).is_some_and(|h| syntax::is_domain(&h)) {
                refusal.note(Some(format!("x509: cannot parse URI {text:?}")));
            }
            list.push(text);
        }
        self.dns_names.shrink_to_fit();
        self.ip_addresses.shrink_to_fit();
        Some(self.dns_names.len() + self.ip_addresses.len() + self.emails.len() + self.uris.len())
    }
}

fn read_extension<'a>(list: &mut Reader<'a>) -> Result<(&'a [u8], bool, &'a [u8]), &'static str> {
    let mut fields = list.sequence().ok_or("x509: malformed extension")?;
    Ok((
        fields.oid().ok_or("x509: malformed extension OID field")?,
        fields
            .flag()
            .ok_or("x509: malformed extension critical field")?,
        (fields.read(OCTET_STRING)).ok_or("x509: malformed extension value field")?,
    ))
}

fn check_distribution_points(mut value: Reader<'_>) -> Option<()> {
    let check = |points: &mut Reader<'_>| {
        if let Some(name) = points.sequence()?.optional(0xa0)? {
            let mut names = Reader::new(name).enter(0xa0)?;
            while names.optional(URI)?.is_some() {}
        }
        Some(())
    };
    value.sequence()?.all(check).map(drop)
}

fn check_access_descriptions(mut value: Reader<'_>) -> Option<()> {
    let check = |descriptions: &mut Reader<'_>| {
        let mut fields = descriptions.sequence()?;
        fields.oid()?;
        fields.optional(URI).map(drop)
    };
    value.sequence()?.all(check).map(drop)
}

const AUTHORITY_INFO: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x01";
const ANY_USAGE: &[u8] = b"\x55\x1d\x25\x00";
const SERVER_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x01";
const CLIENT_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x02";
