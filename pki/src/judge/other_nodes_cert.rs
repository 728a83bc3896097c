//! `other-nodes-cert`: one node's pair was copied to another.

use super::advice::{holders, names, sans};
use super::{Cause, Explained, Identity, Judge, reissue_fix};
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::base::text::list;
use crate::model::cluster::Description;
use crate::report::{Code, Finding};
use crate::x509::verify::{covers, verify_host};

/// The node that `identity` was made for, if it has nothing of the node that presents it.
pub(super) fn true_owner(cluster: &Description, identity: &Identity) -> Option<usize> {
    let (holder, leaf) = (identity.node?, identity.leaf());
    // Every node's certificate has the addresses of a covered subnet.
    let is_telling = |host: &Host| {
        let network = host.ip().and_then(|address| cluster.network_of(address));
        !network.is_some_and(|network| network.covers_subnet)
    };
    if (cluster.nodes[holder].hosts()).any(|host| is_telling(&host) && covers(leaf, &host)) {
        return None;
    }
    let hosts = sans(leaf)
        .into_iter()
        .filter_map(|san| Host::parse(&san).ok());
    (hosts.filter(is_telling)).find_map(|host| cluster.owner_of(&host))
}

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let Some(cluster) = judge.cluster else {
        return Vec::new();
    };
    let groups: Groups<_, _> = (judge.causes())
        .filter_map(|(id, cause)| match cause {
            Cause::Borrowed(who, owner) => Some((*owner, (id, judge.identity(*who)))),
            _ => None,
        })
        .collect();
    (groups.into_iter())
        .map(|(owner, causes)| {
            let (ids, identities): (Vec<_>, Vec<&Identity>) = causes.into_iter().unzip();
            let origins: Vec<_> = identities.iter().map(|identity| &identity.origin).collect();
            let (owner, first) = (&cluster.nodes[owner].name, identities[0]);
            let mut finding = Finding::error(
                Code::OtherNodesCert,
                format!("{owner}'s certificate is on {}", holders(&origins)),
            )
            .detail(format!(
                "{}: made for {}",
                list(names(&origins)),
                list(sans(first.leaf()))
            ))
            .detail("each node needs a certificate and a key of its own")
            .about(names(&origins))
            .evidence("owner", owner.as_str())
            .fix(reissue_fix(
                &origins,
                "give each node a certificate of its own, with a new key",
            ));
            let advertised = first
                .node
                .map(|node| cluster.nodes[node].advertised.to_string());
            finding.logged_as = advertised.and_then(|host| verify_host(first.leaf(), &host).err());
            (finding, ids)
        })
        .collect()
}
