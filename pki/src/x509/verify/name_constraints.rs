//! Name constraints. Go applies them to every SAN below the CA, dialled or not.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::x509::{Certificate, Subnet, Subtrees, syntax};

/// The first breach of `issuer`'s constraints by each certificate below it, in Go's words.
pub(super) fn breaches(issuer: &Certificate, below: &[&Certificate]) -> Vec<String> {
    let Some(constraints) = &issuer.extensions().name_constraints else {
        return Vec::new();
    };
    let rules = [&constraints.permitted, &constraints.excluded].map(Rules::new);
    (below.iter())
        .filter_map(|certificate| check(certificate, &rules).err())
        .collect()
}

fn check(certificate: &Certificate, rules: &[Rules<'_>; 2]) -> Result<(), String> {
    let [permitted, excluded] = rules;
    let names = certificate.extensions();
    for address in &names.ip_addresses {
        let is_permitted = permitted.subnets.is_empty() || permitted.subnet_of(*address).is_some();
        let exclusion = excluded
            .subnet_of(*address)
            .map(|subnet| subnet.to_string());
        judge(
            "IP address",
            &address.to_canonical().to_string(),
            is_permitted,
            exclusion.as_deref(),
        )?;
    }
    for name in &names.dns_names {
        if !syntax::is_domain(name) {
            return Err(format!("x509: cannot parse dnsName {name:?}"));
        }
        judge(
            "DNS name",
            name,
            permitted.dns.permits(name),
            excluded.dns.excludes(name),
        )?;
    }
    for uri in &names.uris {
        let host = uri_domain(uri)?;
        judge(
            "URI",
            uri,
            permitted.uris.permits(&host),
            excluded.uris.excludes(&host),
        )?;
    }
    for email in &names.emails {
        let mailbox =
            (syntax::mailbox(email)).ok_or_else(|| format!("cannot parse rfc822Name {email:?}"))?;
        let (_, domain) = &mailbox;
        let is_permitted = match permitted.mail_domains.0.is_empty() {
            true => permitted.mailboxes.is_empty(),
            false => permitted.mail_domains.permits(domain),
        } || permitted.mailboxes.contains(&mailbox);
        let exclusion = (excluded
            .mailboxes
            .contains(&mailbox)
            .then_some(email.as_str()))
        .or_else(|| excluded.mail_domains.excludes(domain));
        judge("email address", email, is_permitted, exclusion)?;
    }
    Ok(())
}

fn judge(
    kind: &str,
    name: &str,
    is_permitted: bool,
    exclusion: Option<&str>,
) -> Result<(), String> {
    match (is_permitted, exclusion) {
        (false, _) => Err(format!(
            "{kind} {name:?} is not permitted by any constraint"
        )),
        (true, Some(rule)) => Err(format!(
            "{kind} {name:?} is excluded by constraint {rule:?}"
        )),
        (true, None) => Ok(()),
    }
}

fn uri_domain(uri: &str) -> Result<String, String> {
    let unmatchable =
        |what| format!("URI with {what} ({uri:?}) cannot be matched against constraints");
    let authority = syntax::uri_host(uri).unwrap_or_default();
    let host = authority
        .rsplit_once(':')
        .map_or(&authority[..], |(host, _)| host);
    if authority.is_empty() {
        Err(unmatchable("empty host"))
    } else if authority.starts_with('[') || host.parse::<IpAddr>().is_ok() {
        Err(unmatchable("IP"))
    } else if host.contains(':')
        || (host != authority && host.contains(']'))
        || !syntax::is_domain(host)
    {
        Err(format!("cannot parse URI host {authority:?}"))
    } else {
        Ok(host.to_owned())
    }
}

/// One side of the constraints, indexed so that many names against many rules stay cheap.
struct Rules<'a> {
    /// Sorted, IPv4 first, without those that the one before covers.
    subnets: Vec<Subnet>,
    dns: Domains<'a>,
    uris: Domains<'a>,
    mail_domains: Domains<'a>,
    mailboxes: HashSet<(String, String)>,
}

impl<'a> Rules<'a> {
    fn new(subtrees: &'a Subtrees) -> Self {
        let mut subnets = subtrees.subnets.clone();
        subnets.sort_by_key(|subnet| (subnet.addr(), subnet.prefix_len()));
        subnets.dedup_by(|next, kept| {
            next.addr().is_ipv4() == kept.addr().is_ipv4()
                && holds(kept, next.addr())
                && holds(kept, next.broadcast())
        });
        let (mailboxes, domains): (Vec<_>, Vec<_>) =
            subtrees.emails.iter().partition(|rule| rule.contains('@'));
        Self {
            subnets,
            dns: Domains::new(&subtrees.dns_names),
            uris: Domains::new(&subtrees.uris),
            mail_domains: Domains::new(domains),
            mailboxes: mailboxes
                .iter()
                .filter_map(|rule| syntax::mailbox(rule))
                .collect(),
        }
    }

    /// Go tries only the rule that sorts just before the address. With host bits set in the rules
    /// that can miss one that holds it, and so must we.
    fn subnet_of(&self, address: IpAddr) -> Option<Subnet> {
        let (ipv4, ipv6) =
            (self.subnets).split_at(self.subnets.partition_point(|s| s.addr().is_ipv4()));
        let family = if address.is_ipv4() { ipv4 } else { ipv6 };
        let next = family.partition_point(|subnet| subnet.addr() < address);
        (family.get(next).filter(|subnet| subnet.addr() == address))
            .or_else(|| {
                family
                    .get(next.saturating_sub(1))
                    .filter(|subnet| holds(subnet, address))
            })
            .copied()
    }
}

/// To Go an IPv4-mapped address is not IPv6, so `::/0` does not hold it.
fn holds(subnet: &Subnet, address: IpAddr) -> bool {
    subnet.addr().to_canonical().is_ipv4() == address.to_canonical().is_ipv4()
        && subnet.contains(&address)
}

/// Rules by their lower-case text, and by what follows their first label.
struct Domains<'a>(HashMap<String, &'a str>, HashMap<String, &'a str>);

impl<'a> Domains<'a> {
    fn new(rules: impl IntoIterator<Item = &'a String>) -> Self {
        let mut domains = Self(HashMap::new(), HashMap::new());
        for rule in rules {
            let lower = rule.to_ascii_lowercase();
            if let Some((_, parent)) = lower.split_once('.') {
                domains.1.insert(parent.to_owned(), rule);
            }
            domains.0.insert(lower, rule);
        }
        domains
    }

    fn permits(&self, name: &str) -> bool {
        self.0.is_empty() || self.covering(&name.to_ascii_lowercase()).is_some()
    }

    /// A wildcard is also excluded if it could stand for an excluded name.
    fn excludes(&self, name: &str) -> Option<&'a str> {
        let name = name.to_ascii_lowercase();
        let wildcard_parent = || name.strip_prefix('*')?.split_once('.');
        (self.covering(&name)).or_else(|| self.1.get(wildcard_parent()?.1).copied())
    }

    /// `a.test` covers itself and all below; `.a.test` only what is below; the empty rule, all.
    fn covering(&self, name: &str) -> Option<&'a str> {
        let parents =
            (name.match_indices('.')).flat_map(|(dot, _)| [&name[dot..], &name[dot + 1..]]);
        (["", name].into_iter().chain(parents)).find_map(|rule| self.0.get(rule).copied())
    }
}
