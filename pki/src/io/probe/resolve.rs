//! Every address behind a name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::base::groups::distinct;
use crate::judge::{Lookups, accepts_source, covers_pointer};
use crate::x509::Certificate;

#[derive(Clone, Debug, Default)]
pub(crate) enum Resolver {
    /// The hosts file and DNS.
    #[default]
    System,
    /// These names and no others.
    Fixed(HashMap<String, Vec<IpAddr>>),
}

impl Resolver {
    /// The answers that etcd's source rule needs, if the addresses in `leaf` do not settle it.
    pub(crate) async fn for_source(
        &self,
        leaf: &Certificate,
        source: IpAddr,
        timeout: Duration,
    ) -> Lookups {
        let mut lookups = Lookups::default();
        if leaf.dns_names().is_empty() || accepts_source(leaf, source, &lookups) {
            return lookups;
        }
        let names = leaf
            .dns_names()
            .iter()
            .filter(|name| !name.starts_with("*."));
        let forward = self.resolve(
            names.map(|name| name.to_ascii_lowercase()).collect(),
            timeout,
        );
        let (forward, mut pointers) = tokio::join!(forward, self.pointers(source, timeout));
        lookups.forward = forward;
        if accepts_source(leaf, source, &lookups) {
            return lookups;
        }
        // Go's own resolver also takes the aliases in the hosts file, and the C library's does not.
        if matches!(self, Self::System) && !pointers.iter().all(|name| covers_pointer(leaf, name)) {
            let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
            pointers.extend(names_in(&hosts, source));
        }
        pointers.sort();
        pointers.dedup();
        lookups.reverse.insert(source, pointers);
        lookups
    }

    /// The system gives one name at a time, and DNS servers take turns with theirs.
    async fn pointers(&self, address: IpAddr, timeout: Duration) -> Vec<String> {
        const SAMPLES: usize = 16;
        if let Self::Fixed(hosts) = self {
            let names = hosts.iter().filter(|(_, known)| known.contains(&address));
            return names.map(|(name, _)| name.clone()).collect();
        }
        let deadline = tokio::time::Instant::now() + timeout;
        let mut names = Vec::new();
        while names.len() < SAMPLES {
            let lookup = tokio::task::spawn_blocking(move || dns_lookup::lookup_addr(&address));
            match tokio::time::timeout_at(deadline, lookup).await {
                Ok(Ok(Ok(name))) if name.parse::<IpAddr>().is_err() => {
                    names.push(name.trim_end_matches('.').to_owned());
                }
                _ => break,
            }
        }
        names
    }

    /// Leaves out the names that do not resolve within `timeout`.
    pub(crate) async fn resolve(
        &self,
        names: Vec<String>,
        timeout: Duration,
    ) -> HashMap<String, Vec<IpAddr>> {
        const AT_ONCE: usize = 32;
        if let Self::Fixed(hosts) = self {
            return hosts.clone();
        }
        let mut answers = HashMap::new();
        let (mut waiting, mut running) = (distinct(names).into_iter(), JoinSet::new());
        loop {
            for name in waiting.by_ref().take(AT_ONCE - running.len()) {
                running.spawn(async move {
                    let found = tokio::net::lookup_host((name.as_str(), 0)).await.ok()?;
                    let addresses = distinct(found.map(|found| found.ip().to_canonical()));
                    Some((name, addresses))
                });
            }
            // A silent DNS server costs one timeout, not one for each name.
            match tokio::time::timeout(timeout, running.join_next()).await {
                Ok(Some(answer)) => answers.extend(answer.ok().flatten()),
                Ok(None) | Err(_) => return answers,
            }
        }
    }
}

/// Every name that a hosts file gives `address`.
fn names_in(hosts: &str, address: IpAddr) -> impl Iterator<Item = String> {
    let lines = hosts.lines().filter_map(move |line| {
        let mut words = line.split('#').next()?.split_whitespace();
        (words.next()?.parse() == Ok(address)).then_some(words)
    });
    (lines.flatten()).map(|name| name.trim_end_matches('.').to_owned())
}
