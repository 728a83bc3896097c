//! The name constraints extension, and the kinds of name that it shares with SANs.

use std::net::IpAddr;

use super::parse::Refusal;
use super::syntax;
use crate::x509::crypto::der::Reader;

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

pub(super) fn read_name_constraints(
    mut value: Reader<'_>,
    refusal: &mut Refusal,
) -> Option<NameConstraints> {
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
            crate::base::text::hex(mask)
        )
    })
}

pub(super) fn read_address(bytes: &[u8]) -> Option<IpAddr> {
    (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

pub(super) const EMAIL: u8 = 0x81;
pub(super) const DNS: u8 = 0x82;
pub(super) const URI: u8 = 0x86;
const DIRECTORY: u8 = 0xa4;
pub(super) const IP: u8 = 0x87;
