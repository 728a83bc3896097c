//! Words that several checks share.

use std::fmt::Display;

use super::files::sign_ca_again;
use super::{Identity, Judge, Origin};
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::{hex, list};
use crate::report::Fix;
use crate::x509::Certificate;
use crate::x509::verify::covers;

/// Goes with every restart, since a report may ask for one in each of several findings.
pub(super) const IN_TURN: &str = "etcd members go one at a time, each healthy before the next";

/// How to replace these files: through `issue` if they are the store's, and `otherwise` if not.
pub(crate) fn reissue_fix(origins: &[&Origin], otherwise: &str) -> Fix {
    let Some(copy) = issue_and_copy(origins) else {
        return otherwise.into();
    };
    let loaded_once = origins.iter().filter(|origin| !origin.reloads);
    let has_node = (loaded_once.clone().filter_map(|o| o.folder.as_ref()))
        .any(|folder| folder.starts_with("nodes/"));
    let restart = match distinct(loaded_once.map(|origin| origin.who())).as_slice() {
        [] => "no restart is needed".to_owned(),
        [holder] => format!("restart {holder}, since it reads this only at start"),
        several => format!(
            "restart {}, since they read this only at start",
            list(several)
        ),
    };
    Fix::from_store(match has_node {
        true => format!("{copy}; {restart}; {IN_TURN}"),
        false => format!("{copy}; {restart}"),
    })
}

/// How to mend a CA's certificate. `how` says what must differ.
pub(super) fn resign_ca_fix(how: &str, is_stores: bool) -> Fix {
    Fix::new(sign_ca_again(how, is_stores), is_stores)
}

/// None unless they are all the store's.
pub(super) fn issue_and_copy(origins: &[&Origin]) -> Option<String> {
    let folders = origins
        .iter()
        .map(|o| Some((o.folder.as_deref()?, o.who())));
    let copy = match distinct(folders.collect::<Option<Vec<_>>>()?).as_slice() {
        [] => return None,
        [(folder, _)] if folder.starts_with("clients/") => format!("{folder} to where it is used"),
        [(folder, holder)] => format!("{folder} to {holder}"),
        several => format!(
            "{} to their hosts",
            list(several.iter().map(|(folder, _)| folder))
        ),
    };
    Some(format!("run `certspan issue`, then copy {copy}"))
}

impl Judge<'_> {
    /// [`reissue_fix`] for certificates that may be from before their node gained an address. The
    /// folder's settings then change too, and a server binds only at start.
    pub(super) fn readdress_fix(&self, identities: &[&Identity], otherwise: &str) -> Fix {
        let origins = distinct(identities.iter().map(|identity| &identity.origin));
        // A covered subnet can leave thousands of gaps in one certificate.
        let mut identities = identities.to_vec();
        identities.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let gained = identities.iter().flat_map(|identity| {
            let node = self.cluster.zip(identity.node).map(|(c, n)| &c.nodes[n]);
            let addresses = node.into_iter().flat_map(|node| &node.addresses);
            addresses
                .filter(|address| !self.listening.contains(address))
                .filter(|address| !covers(identity.leaf(), &Host::Ip(**address)))
                .filter(|address| {
                    identity
                        .wanted
                        .iter()
                        .any(|w| w.host.ip() == Some(**address))
                })
        });
        let gained = distinct(gained);
        let Some(copy) = issue_and_copy(&origins).filter(|_| !gained.is_empty()) else {
            return reissue_fix(&origins, otherwise);
        };
        let unless = match origins.iter().all(|origin| origin.reloads) {
            true => ", unless it listens there already",
            false => "",
        };
        Fix::from_store(format!(
            "{}; {copy}; restart {}{unless}; {IN_TURN}",
            addresses_first(gained),
            holders(&origins)
        ))
    }
}

pub(crate) fn addresses_first(addresses: impl IntoIterator<Item = impl Display>) -> String {
    format!(
        "first have {} up, since etcd exits on an address that it cannot bind",
        list(addresses)
    )
}

pub(super) fn names<'o>(origins: &[&'o Origin]) -> Vec<&'o str> {
    distinct(origins.iter().map(|origin| origin.name.as_str()))
}

pub(super) fn holders(origins: &[&Origin]) -> String {
    list(distinct(origins.iter().map(|origin| origin.who())))
}

/// Enough to tell two CAs of one name apart.
pub(super) fn fingerprint(certificate: &Certificate) -> String {
    format!(
        "SHA-256 {}, made {}",
        hex(&certificate.sha256()[..8]),
        certificate.not_before()
    )
}

pub(super) fn sans(certificate: &Certificate) -> Vec<String> {
    let addresses = certificate
        .ip_addresses()
        .iter()
        .map(|a| a.to_canonical().to_string());
    addresses
        .chain(certificate.dns_names().iter().cloned())
        .collect()
}
