//! The extensions that Go understands, and what makes it refuse each.

use std::collections::HashSet;
use std::net::IpAddr;

use super::parse::Refusal;
use super::syntax;
use crate::crypto::der::{self, OCTET_STRING, OID, Reader};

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

#[derive(Default)]
pub(crate) struct NameConstraints {
    pub(crate) permitted: Subtrees,
    pub(crate) excluded: Subtrees,
}

#[derive(Default)]
pub(crate) struct Subtrees {
    pub(crate) dns_names: Vec<String>,
    pub(crate) subnets: Vec<Subnet>,
    pub(crate) emails: Vec<String>,
    pub(crate) uris: Vec<String>,
    /// Whether it also constrains a kind of name that Go ignores.
    pub(crate) has_others: bool,
    pub(crate) has_directory_names: bool,
}

/// An address as written, host bits included, and a prefix length.
pub(crate) type Subnet = ipnet::IpNet;

/// Policies are OIDs, kept as DER contents. A negative count is none.
#[derive(Default)]
pub(crate) struct Policies {
    pub(crate) asserted: Vec<Vec<u8>>,
    pub(crate) mappings: Vec<(Vec<u8>, Vec<u8>)>,
    pub(crate) require_explicit: Option<usize>,
    pub(crate) inhibit_mapping: Option<usize>,
    pub(crate) inhibit_any: Option<usize>,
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
                self.san_digest = Some(crate::crypto::sha256(bytes));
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
            refusal.note(Some(format!("x509: {name} incorrectly marked critical")));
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

impl Policies {
    fn take_asserted(&mut self, mut value: Reader<'_>) -> Option<()> {
        let mut seen = HashSet::new();
        self.asserted = value.sequence()?.all(|policies| {
            let oid = policies.sequence()?.read(OID)?;
            (der::is_oid(oid) && seen.insert(oid)).then(|| oid.to_vec())
        })?;
        Some(())
    }

    fn take_mappings(&mut self, mut value: Reader<'_>) -> Option<()> {
        self.mappings = value.sequence()?.all(|mappings| {
            let mut pair = mappings.sequence()?;
            Some((pair.read(OID)?.to_vec(), pair.read(OID)?.to_vec()))
        })?;
        Some(())
    }

    fn take_limits(&mut self, mut value: Reader<'_>) -> Option<()> {
        let mut fields = value.sequence()?;
        for (tag, limit) in [
            (0x80, &mut self.require_explicit),
            (0x81, &mut self.inhibit_mapping),
        ] {
            if let Some(count) = fields.optional(tag)? {
                *limit = der::small_integer(count)?.try_into().ok();
            }
        }
        Some(())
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

fn read_name_constraints(mut value: Reader<'_>, refusal: &mut Refusal) -> Option<NameConstraints> {
    let mut fields = value.sequence()?;
    let permitted = fields.optional(0xa0)?.unwrap_or_default();
    let excluded = fields.optional(0xa1)?.unwrap_or_default();
    if !value.is_empty() || !fields.is_empty() {
        return None;
    }
    let is_empty = permitted.is_empty() && excluded.is_empty();
    refusal.unless(!is_empty, "x509: empty name constraints extension");
    Some(NameConstraints {
        permitted: read_subtrees(Reader::new(permitted), refusal)?,
        excluded: read_subtrees(Reader::new(excluded), refusal)?,
    })
}

fn read_subtrees(mut list: Reader<'_>, refusal: &mut Refusal) -> Option<Subtrees> {
    let mut subtrees = Subtrees::default();
    while !list.is_empty() {
        let base = list.sequence()?.any()?;
        let text = String::from_utf8_lossy(base.content).into_owned();
        let is_domain = text != "." && syntax::is_domain(text.strip_prefix('.').unwrap_or(&text));
        let (list, kind, is_legal) = match base.tag {
            DNS => (&mut subtrees.dns_names, "dnsName", is_domain),
            EMAIL if text.contains('@') => {
                let is_legal = text.is_ascii() && syntax::mailbox(&text).is_some();
                (&mut subtrees.emails, "rfc822Name", is_legal)
            }
            EMAIL => (&mut subtrees.emails, "rfc822Name", is_domain),
            URI => (
                &mut subtrees.uris,
                "URI",
                is_domain && text.parse::<IpAddr>().is_err(),
            ),
            IP => {
                let subnet = read_subnet(base.content);
                subtrees.subnets.extend(subnet.as_ref().ok());
                refusal.note(subnet.err());
                continue;
            }
            _ => {
                subtrees.has_others = true;
                subtrees.has_directory_names |= base.tag == DIRECTORY;
                continue;
            }
        };
        refusal
            .note((!is_legal).then(|| format!("x509: failed to parse {kind} constraint {text:?}")));
        list.push(text);
    }
    Some(subtrees)
}

fn read_subnet(bytes: &[u8]) -> Result<Subnet, String> {
    let (address, mask) = bytes.split_at(bytes.len() / 2);
    let Some((address, netmask)) = read_address(address).zip(read_address(mask)) else {
        return Err(format!(
            "x509: IP constraint contained value of length {}",
            bytes.len()
        ));
    };
    Subnet::with_netmask(address, netmask).map_err(|_| {
        format!(
            "x509: IP constraint contained invalid mask {}",
            crate::text::hex(mask)
        )
    })
}

fn read_address(bytes: &[u8]) -> Option<IpAddr> {
    (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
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

const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const DIRECTORY: u8 = 0xa4;
const IP: u8 = 0x87;

const AUTHORITY_INFO: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x01\x01";
const ANY_USAGE: &[u8] = b"\x55\x1d\x25\x00";
const SERVER_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x01";
const CLIENT_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x02";
