//! Every address behind a name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::base::groups::distinct;
use crate::judge::{Lookups, accepts_source};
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
        let (forward, pointer) = tokio::join!(forward, self.pointer(source, timeout));
        lookups.forward = forward;
        lookups.reverse.insert(source, Vec::from_iter(pointer));
        lookups
    }

    async fn pointer(&self, address: IpAddr, timeout: Duration) -> Option<String> {
        if let Self::Fixed(hosts) = self {
            return hosts
                .iter()
                .filter(|(_, known)| known.contains(&address))
                .map(|(name, _)| name.clone())
                .min();
        }
        let lookup = tokio::task::spawn_blocking(move || dns_lookup::lookup_addr(&address));
        let name = tokio::time::timeout(timeout, lookup)
            .await
            .ok()?
            .ok()?
            .ok()?;
        Some(name.trim_end_matches('.').to_owned()).filter(|name| name.parse::<IpAddr>().is_err())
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
