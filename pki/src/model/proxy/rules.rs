//! What each client makes of the entries of `NO_PROXY`.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Client;
use crate::base::url::{Url, split_port, unbracketed};

/// The hosts that one client dials directly, indexed so that a long list stays cheap.
pub(super) struct Exemptions {
    client: Client,
    everything: bool,
    networks: Vec<IpNet>,
    /// Hosts, and suffixes that start with a dot, each with the ports that it is limited to.
    patterns: HashMap<String, Vec<Option<String>>>,
}

impl Exemptions {
    pub(super) fn parse(client: Client, no_proxy: &str) -> Self {
        let mut exemptions = Self {
            client,
            everything: no_proxy == "*",
            networks: Vec::new(),
            patterns: HashMap::new(),
        };
        let is_separator = |c| c == ',' || (client == Client::Curl && matches!(c, ' ' | '\t'));
        for entry in no_proxy.split(is_separator) {
            exemptions.add(entry);
        }
        exemptions
    }

    pub(super) fn add(&mut self, entry: &str) {
        let entry = entry.trim().to_ascii_lowercase();
        if entry.is_empty() {
            return;
        }
        match self.client {
            Client::Go => self.add_as_go(&entry),
            Client::OldGo => {
                let (host, _) = split_last_colon(&entry);
                self.add_domain(host.strip_prefix('.').unwrap_or(host), None);
            }
            Client::Curl => self.add_as_curl(&entry),
            Client::Python => {
                let (host, port) = split_last_colon(entry.trim_start_matches('.'));
                self.add_domain(host, port);
            }
        }
    }

    fn add_as_go(&mut self, entry: &str) {
        self.everything |= entry == "*";
        if let Some(network) = parse_cidr(entry) {
            return self.networks.push(network);
        }
        let (host, port) = match split_port(entry) {
            Some((host, port)) => (unbracketed(host), Some(port).filter(|p| !p.is_empty())),
            None => (entry, None),
        };
        if let Ok(address) = host.parse::<IpAddr>() {
            self.add_pattern(address.to_canonical().to_string(), port);
        } else if host.starts_with('.') || host.starts_with("*.") {
            self.add_pattern(host.trim_start_matches('*').to_owned(), port);
        } else if !host.is_empty() {
            self.add_domain(host, port);
        }
    }

    fn add_as_curl(&mut self, entry: &str) {
        let (address, length) = entry.split_once('/').unwrap_or((entry, ""));
        if let Ok(address) = address.parse() {
            // It reads as many digits as there are, and takes none or 0 for one address.
            let digits = length.split(|c: char| !c.is_ascii_digit()).next();
            let length = digits
                .and_then(|digits| digits.parse().ok())
                .filter(|n| *n > 0);
            return self
                .networks
                .extend(IpNet::new(IpAddr::V4(address), length.unwrap_or(32)));
        }
        let name = entry.strip_suffix('.').unwrap_or(entry);
        self.add_domain(name.strip_prefix('.').unwrap_or(name), None);
    }

    /// A name, and everything below it.
    fn add_domain(&mut self, name: &str, port: Option<&str>) {
        if !name.starts_with('.') {
            self.add_pattern(name.to_owned(), port);
        }
        self.add_pattern(format!(".{name}"), port);
    }

    fn add_pattern(&mut self, pattern: String, port: Option<&str>) {
        let ports = self.patterns.entry(pattern).or_default();
        ports.push(port.map(str::to_owned));
    }

    /// Whether the client dials `url` directly.
    pub(super) fn cover(&self, url: &Url) -> bool {
        let is_local = url.written_host() == "localhost"
            || url.host.ip().is_some_and(|address| address.is_loopback());
        (is_local && matches!(self.client, Client::Go | Client::OldGo)) || self.list(url)
    }

    /// Whether an entry matches `url`.
    pub(super) fn list(&self, url: &Url) -> bool {
        let written = url.written_host().to_ascii_lowercase();
        // Only these compare an address as an address. The rest compare text.
        let address = url.host.ip().filter(|_| match self.client {
            Client::Go => true,
            Client::Curl => !written.contains(':'),
            Client::OldGo | Client::Python => false,
        });
        if let Some(address) = address {
            return self.everything
                || (self.client == Client::Go && self.has(&address.to_string(), url.port))
                || (self.networks.iter()).any(|network| network.contains(&address));
        }
        let name = match self.client {
            Client::Curl => unbracketed(written.trim_end_matches('.')),
            _ => &written,
        };
        let mut suffixes = name.match_indices('.').map(|(dot, _)| &name[dot..]);
        self.everything || self.has(name, url.port) || suffixes.any(|end| self.has(end, url.port))
    }

    fn has(&self, pattern: &str, port: u16) -> bool {
        let allows = |only: &Option<String>| only.as_ref().is_none_or(|p| *p == port.to_string());
        (self.patterns.get(pattern)).is_some_and(|ports| ports.iter().any(allows))
    }
}

/// Stricter than the cluster file's reader: no spaces and no brackets.
fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let length: u8 = length.parse().ok().filter(|_| !length.starts_with('+'))?;
    let network = IpNet::new(address.parse().ok()?, length).ok()?;
    match network.addr().to_canonical() {
        mapped if mapped != network.addr() && length >= 96 => IpNet::new(mapped, length - 96).ok(),
        _ => Some(network),
    }
}

/// How the clients that know nothing of bare IPv6 addresses find a port.
fn split_last_colon(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (entry, None),
    }
}
