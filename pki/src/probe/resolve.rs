//! Every address behind a name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::groups::distinct;

#[derive(Clone, Debug, Default)]
pub(crate) enum Resolver {
    /// The hosts file and DNS.
    #[default]
    System,
    /// These names and no others.
    Fixed(HashMap<String, Vec<IpAddr>>),
}

impl Resolver {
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
