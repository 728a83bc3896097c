//! Which node of a cluster file another tool's certificate is for, and so what it must hold.

use std::collections::HashSet;

use super::Presented;
use crate::checks::{Identity, IdentityId, Judge, Wanted};
use crate::cluster::{Description, Node};
use crate::groups::{Groups, distinct};
use crate::name::Host;
use crate::profile::{Protocol, SanSource};
use crate::text::list;
use crate::x509::Certificate;

/// Fills in the node and what is wanted, and says whether that could be done.
pub(super) fn place(
    judge: &mut Judge<'_>,
    presented: &Presented<'_>,
    identity: &mut Identity,
) -> bool {
    let Some(cluster) = judge.cluster.filter(|_| serves(presented, identity.leaf())) else {
        return false;
    };
    let Some(index) = holder(cluster, presented).or_else(|| owner(cluster, identity.leaf())) else {
        let what = format!("the SANs of {}", presented.path());
        judge.skip(
            what,
            "neither its names nor its path point to one node of the cluster file",
        );
        return false;
    };
    let node = &cluster.nodes[index];
    let service = presented.leaf.rule.and_then(|rule| rule.service.as_deref());
    let wanted = dialled(cluster, node, service).into_iter();
    identity.node = Some(index);
    identity.origin.holder = Some(node.name.to_string());
    identity.wanted = wanted
        .map(|host| Wanted {
            host,
            is_needed: true,
        })
        .collect();
    true
}

pub(super) fn skip_unseen_nodes(
    identities: impl Iterator<Item = IdentityId>,
    judge: &mut Judge<'_>,
) {
    let seen: HashSet<_> = identities
        .filter_map(|who| judge.identity(who).node)
        .collect();
    let nodes = judge
        .cluster
        .iter()
        .flat_map(|cluster| cluster.nodes.iter().enumerate());
    let unseen = list(
        nodes
            .filter(|(index, node)| node.is_member() && !seen.contains(index))
            .map(|(_, node)| &node.name),
    );
    if !unseen.is_empty() {
        judge.skip(
            format!("the SANs of {unseen}"),
            "no serving certificate of theirs was among the files",
        );
    }
}

fn serves(presented: &Presented<'_>, leaf: &Certificate) -> bool {
    match (presented.leaf.rule, presented.leaf.usage) {
        (Some(rule), _) => rule.service.is_some(),
        (None, Some(_)) => presented.leaf.may_serve(),
        (None, None) => presented.leaf.may_serve() && leaf.extensions().san_digest.is_some(),
    }
}

/// The node that the file's name or folder says it is on.
fn holder(cluster: &Description, presented: &Presented<'_>) -> Option<usize> {
    let mut words = [presented.leaf.variable]
        .into_iter()
        .chain(presented.path().rsplit('/').skip(1));
    words.find_map(|word| cluster.owner_of(&Host::parse(word).ok()?))
}

/// The one node that the certificate names most.
fn owner(cluster: &Description, leaf: &Certificate) -> Option<usize> {
    let names = leaf
        .dns_names()
        .iter()
        .map(String::as_str)
        .chain(leaf.subject().common_name());
    let addresses = leaf
        .ip_addresses()
        .iter()
        .map(|address| Host::Ip(address.to_canonical()));
    let hosts = names
        .filter_map(|name| Host::parse(name).ok())
        .chain(addresses);
    let votes = Groups::from_iter(hosts.filter_map(|host| Some((cluster.owner_of(&host)?, ()))));
    let mut votes: Vec<_> = votes
        .into_iter()
        .map(|(node, votes)| (votes.len(), node))
        .collect();
    votes.sort_unstable();
    match votes[..] {
        [.., (second, _), (most, _)] if second == most => None,
        _ => votes.last().map(|(_, node)| *node),
    }
}

/// What is dialled to reach `service` on `node`.
fn dialled(cluster: &Description, node: &Node, service: Option<&str>) -> Vec<Host> {
    let profile = &cluster.profile;
    let index = profile
        .services
        .iter()
        .position(|known| Some(known.name.as_str()) == service);
    // A user's profile may call it something else.
    let speaking = |protocol| (profile.services.iter()).position(|s| s.protocol == protocol);
    let index = index.or_else(|| match service? {
        "etcd-client" => speaking(Protocol::EtcdClient),
        "etcd-peer" => speaking(Protocol::EtcdPeer),
        "kube-apiserver" => profile.api_server(),
        _ => None,
    });
    // Some installers certify no names, and their profiles say so.
    let has_names = index.is_none_or(|index| {
        profile.certificates[profile.services[index].certificate]
            .sans
            .contains(&SanSource::Names)
    });
    let own = node.hosts().filter(|host| has_names || host.ip().is_some());
    let shared = (cluster
        .shared
        .iter()
        .filter(|shared| Some(shared.service) == index))
    .flat_map(|shared| shared.hosts());
    distinct(
        own.chain([node.advertised.clone()])
            .chain(node.extra_sans.iter().cloned())
            .chain(shared),
    )
}
