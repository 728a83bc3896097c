//! Hostnames and addresses, parsed into their one canonical spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

/// Why a text is not the name or address that was wanted, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct NameError {
    pub(crate) cause: String,
    pub(crate) help: String,
}

impl NameError {
    fn new(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            help: help.into(),
        }
    }
}

/// A legal DNS name in lower case, without a trailing dot.
///
/// Its alphabet makes it safe as a path component, a shell word and an env file value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Hostname(Arc<str>);

impl Hostname {
    pub(crate) fn parse(text: &str) -> Result<Self, NameError> {
        let text = text.trim();
        if parse_ip(text).is_some() {
            return Err(NameError::new(
                format!("{text:?} is an address, not a name"),
                "list it under `addresses`",
            ));
        }
        refuse_compound(text)?;
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        match hostname_flaw(&name) {
            None => Ok(Self(name.into())),
            Some((flaw, help)) => Err(NameError::new(
                format!("{text:?} is not a legal hostname: {flaw}"),
                help,
            )),
        }
    }

    /// A node's name. Kubernetes also takes an IPv4 address, which is then no DNS name.
    pub(crate) fn parse_node(text: &str) -> Result<Self, NameError> {
        match text.trim().parse::<Ipv4Addr>() {
            Ok(address) => Ok(Self(address.to_string().into())),
            Err(_) => Self::parse(text),
        }
    }

    pub(crate) fn is_address(&self) -> bool {
        self.0.parse::<Ipv4Addr>().is_ok()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Hostname {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What a client dials, and what a certificate must therefore cover.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(Hostname),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, NameError> {
        let text = text.trim();
        match parse_ip(text) {
            Some(_) => parse_address(text).map(Self::Ip),
            None => Hostname::parse(text).map(Self::Name),
        }
    }

    /// A SAN of someone else's certificate, to be issued again. Unlike a host that is dialled, it
    /// may be a wildcard or an address like 0.0.0.0.
    pub(crate) fn from_san(san: &str) -> Option<Self> {
        if let Some(address) = parse_ip(san) {
            return Some(Self::Ip(address));
        }
        Some(Self::Name(match san.strip_prefix("*.") {
            Some(parent) => Hostname(format!("*.{}", Hostname::parse(parent).ok()?).into()),
            None => Hostname::parse(san).ok()?,
        }))
    }

    pub(crate) fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            Self::Name(_) => None,
        }
    }

    /// A loopback address, or `localhost`.
    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Self::Ip(address) => address.is_loopback(),
            Self::Name(name) => name.as_str() == "localhost",
        }
    }

    /// `host:port`, with brackets around an IPv6 address.
    pub(crate) fn with_port(&self, port: u16) -> String {
        match self {
            Self::Ip(address) => SocketAddr::new(*address, port).to_string(),
            Self::Name(name) => format!("{name}:{port}"),
        }
    }

    pub(crate) fn https_url(&self, port: u16) -> String {
        format!("https://{}", self.with_port(port))
    }
}

impl serde::Serialize for Host {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Host {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// One host's unicast address, in any spelling. An IPv4-mapped address is its IPv4 address.
pub(crate) fn parse_address(text: &str) -> Result<IpAddr, NameError> {
    let text = text.trim();
    let Some(address) = parse_ip(text) else {
        refuse_compound(text)?;
        let help = if has_leading_zeros(text) {
            "drop the leading zeros: some programs read them as octal"
        } else if Hostname::parse(text).is_ok() {
            "list names under `hostnames`"
        } else {
            "write it like 10.1.0.11 or fd00:1::11"
        };
        return Err(NameError::new(
            format!("{text:?} is not an IP address"),
            help,
        ));
    };
    let is_broadcast = matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
    if address.is_unspecified() || address.is_multicast() || is_broadcast {
        return Err(NameError::new(
            format!("{address} is not the address of one host"),
            "list each address that is dialled; a certificate has no wildcard address",
        ));
    }
    Ok(address)
}

/// A network in CIDR form. Host bits are cleared, so `ip addr` output can be pasted.
pub(crate) fn parse_network(text: &str) -> Result<IpNet, NameError> {
    let text = text.trim();
    let parsed = text.split_once('/').and_then(|(written, length)| {
        let address = parse_ip(written.trim())?;
        let length: u8 = length.trim().parse().ok()?;
        let is_mapped = address.is_ipv4() && written.contains(':');
        let length = length.checked_sub(if is_mapped { 96 } else { 0 })?;
        IpNet::new(address, length).ok()
    });
    parsed.map(|network| network.trunc()).ok_or_else(|| {
        NameError::new(
            format!("{text:?} is not a network in CIDR form"),
            "write an address and a prefix length, like 10.1.0.0/24 or fd00:1::/64",
        )
    })
}

fn parse_ip(text: &str) -> Option<IpAddr> {
    let address: IpAddr = match text.strip_prefix('[') {
        Some(rest) => IpAddr::V6(rest.strip_suffix(']')?.parse().ok()?),
        None => text.parse().ok()?,
    };
    Some(address.to_canonical())
}

/// Names the things that people paste where a bare host belongs.
fn refuse_compound(text: &str) -> Result<(), NameError> {
    let refuse = |kind: &str, help: String| Err(NameError::new(format!("{text:?} {kind}"), help));
    if text.contains("://") {
        return refuse("is a URL", "write only its host".into());
    }
    if let Some((address, _)) = text.split_once('/')
        && parse_ip(address).is_some()
    {
        return refuse(
            "is a CIDR, and a certificate cannot hold one",
            format!(
                "write one address, like {address:?}; to cover a whole network, set \
                 `cover = \"subnet\"` on it"
            ),
        );
    }
    if let Some((address, _)) = text.split_once('%')
        && parse_ip(address.trim_start_matches('[')).is_some()
    {
        return refuse(
            "has a zone, which Go never matches against a certificate",
            "use a global or unique-local address".into(),
        );
    }
    if let Some((host, port)) = text.rsplit_once(':')
        && port.parse::<u16>().is_ok()
        && (!host.contains(':') || host.ends_with(']'))
    {
        return refuse(
            "has a port",
            format!("write {host:?}, and set the port under [ports]"),
        );
    }
    Ok(())
}

/// What Kubernetes calls a DNS subdomain, which the names of nodes and Secrets must be.
pub(crate) fn is_kubernetes_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(is_legal) && label.trim_matches('-') == label
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn hostname_flaw(name: &str) -> Option<(String, &'static str)> {
    const ALPHABET: &str = "use letters, digits and hyphens, with dots between labels";
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let flaw = |flaw: &str, help| Some((flaw.to_owned(), help));
    if name.is_empty() {
        return flaw("it is empty", "give a name, or remove the entry");
    }
    if let Some(illegal) = name.chars().find(|c| !is_legal(*c)) {
        let help = match illegal {
            '*' => "list each name; a wildcard cannot be dialled",
            c if c.is_alphabetic() => "write an international name in its xn-- form",
            _ => ALPHABET,
        };
        return flaw(&format!("it holds {illegal:?}"), help);
    }
    if name.len() > 253 || name.split('.').any(|label| label.len() > 63) {
        return flaw(
            "it is too long",
            "keep to 63 characters a label, 253 in all",
        );
    }
    if name.split('.').any(str::is_empty) {
        return flaw("it has an empty label", ALPHABET);
    }
    if name
        .split('.')
        .any(|label| label.starts_with('-') || label.ends_with('-'))
    {
        return flaw("a label starts or ends with a hyphen", ALPHABET);
    }
    let last = name.rsplit('.').next().unwrap_or(name);
    if last.bytes().all(|b| b.is_ascii_digit()) {
        return flaw(
            "it ends in a number, like a mistyped address",
            "correct the address, or end the name with a label that has a letter",
        );
    }
    None
}

fn has_leading_zeros(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_digit() || b == b'.')
        && text
            .split('.')
            .any(|part| part.len() > 1 && part.starts_with('0'))
}

/// A destination as `ssh` takes it. One that it would take for an option is refused.
pub(crate) fn check_ssh_host(text: &str) -> Result<String, NameError> {
    if text.is_empty()
        || text.starts_with('-')
        || text.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        return Err(NameError {
            cause: format!("{text:?} is no host"),
            help: "write it as you would for ssh, like admin@10.1.0.11; options go in ssh's own configuration".into(),
        });
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_one_host() {
        for (clean, spellings) in [
            ("cp1.lab", vec![" CP1.Lab ", "cp1.lab."]),
            ("fd00::1", vec!["FD00:0:0::0001", "[fd00::1]"]),
            ("10.1.0.1", vec!["::ffff:10.1.0.1", "::FFFF:a01:1"]),
        ] {
            for spelling in spellings {
                assert_eq!(Host::parse(spelling).unwrap().to_string(), clean);
            }
        }
        for spelling in ["10.1.0.77/24", "::ffff:10.1.0.0/120"] {
            assert_eq!(parse_network(spelling).unwrap().to_string(), "10.1.0.0/24");
        }
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, cause) in [
            ("10.1.0.0/24", "is a CIDR"),
            ("10.1.0.1:2379", "has a port"),
            ("[fd00::1]:2379", "has a port"),
            ("https://cp1", "is a URL"),
            ("fe80::1%eth0", "has a zone"),
            ("0.0.0.0", "not the address of one host"),
            ("10.1.0.256", "mistyped address"),
            ("", "empty"),
            ("..", "empty label"),
            ("../etc", "holds '/'"),
            ("a$(id)", "holds '$'"),
            ("-rf", "hyphen"),
        ] {
            let error = Host::parse(text).unwrap_err();
            assert!(error.cause.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn length_limits_hold_on_both_sides() {
        assert!(Hostname::parse(&"a".repeat(63)).is_ok());
        assert!(Hostname::parse(&"a".repeat(64)).is_err());
        assert!(Hostname::parse(&format!("{}a", "a.".repeat(126))).is_ok());
        assert!(Hostname::parse(&format!("{}aa", "a.".repeat(126))).is_err());
    }
}
