//! Which node of a cluster file another tool's certificate is for, and so what it must hold.

use std::collections::HashSet;

use super::layout::omits_node_names;
use super::survey::{Leaf, Survey};
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::list;
use crate::judge::Judge;
use crate::model::cluster::Description;
use crate::model::profile::{Protocol, SanSource};
use crate::model::topology::{Expectation, Wanted};
use crate::x509::Certificate;
use crate::x509::verify::covers;

/// None for a client's certificate, and for one that points to no one node.
pub(super) fn node_of(cluster: &Description, leaf: &Leaf) -> Option<usize> {
    let certificate = leaf.certificate().filter(|_| serves(leaf))?;
    holder(cluster, leaf).or_else(|| owner(cluster, certificate))
}

/// `seen` are the nodes that some certificate was held to.
pub(super) fn skip_the_unplaced(judge: &mut Judge, survey: &Survey, seen: &[usize]) {
    let Some(cluster) = survey.cluster else {
        return;
    };
    for leaf in survey
        .leaves
        .iter()
        .filter(|leaf| leaf.node.is_none() && serves(leaf))
    {
        let why = "neither its names nor its path point to one node of the cluster file";
        judge.skip(format!("the SANs of {}", leaf.item.path), why);
    }
    let seen: HashSet<_> = seen.iter().collect();
    let unseen = (cluster.nodes.iter().enumerate())
        .filter(|(index, node)| !node.is_worker() && !seen.contains(index));
    let unseen = list(unseen.map(|(_, node)| &node.name));
    if !unseen.is_empty() {
        let why = "no serving certificate of theirs was among the files";
        judge.skip(format!("the SANs of {unseen}"), why);
    }
}

fn serves(leaf: &Leaf) -> bool {
    leaf.certificate()
        .is_some_and(|certificate| match (leaf.rule, leaf.usage) {
            (Some(rule), _) => rule.service.is_some(),
            (None, Some(_)) => leaf.may_serve(),
            (None, None) => leaf.may_serve() && certificate.extensions().san_digest.is_some(),
        })
}

/// The node that the file's name or folder says it is on.
fn holder(cluster: &Description, leaf: &Leaf) -> Option<usize> {
    let mut words = [leaf.variable]
        .into_iter()
        .chain(leaf.item.path.rsplit('/').skip(1));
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

/// The profile's service that a layout calls `name`. A user's profile may call it something else.
pub(super) fn service_in(cluster: &Description, name: &str) -> Option<usize> {
    let profile = &cluster.profile;
    let speaking = |protocol| (profile.services.iter()).position(|s| s.protocol == protocol);
    (profile.services.iter().position(|known| known.name == name)).or_else(|| match name {
        "etcd-client" => speaking(Protocol::EtcdClient),
        "etcd-peer" => speaking(Protocol::EtcdPeer),
        "kube-apiserver" => profile.api_server(),
        _ => None,
    })
}

/// What is dialled to reach this leaf's service on its node.
pub(super) fn expectation(cluster: &Description, owner: usize, leaf: &Leaf) -> Expectation {
    let (profile, node) = (&cluster.profile, &cluster.nodes[owner]);
    let index = leaf
        .rule
        .and_then(|rule| service_in(cluster, rule.service.as_deref()?));
    // Some installers certify no names, and their profiles say so.
    let has_names = index.is_none_or(|index| {
        profile.certificates[profile.services[index].certificate]
            .sans
            .contains(&SanSource::Names)
    });
    // One that has some of its node's names was not made by such an installer, and needs them all.
    let is_nameless = leaf.certificate().is_some_and(|certificate| {
        omits_node_names(leaf.layout, certificate)
            && !(node.hosts()).any(|host| host.ip().is_none() && covers(certificate, &host))
    });
    let has_names = has_names && !is_nameless;
    let own = node.hosts().filter(|host| has_names || host.ip().is_some());
    let shared = (cluster
        .shared
        .iter()
        .filter(|shared| Some(shared.service) == index))
    .flat_map(|shared| shared.hosts());
    let extra = node.extra_sans.iter().cloned();
    let hosts = distinct(
        own.chain([node.advertised.clone()])
            .chain(extra)
            .chain(shared),
    );
    let is_needed = true;
    Expectation {
        node: Some(owner),
        ca: None,
        wanted: hosts
            .into_iter()
            .map(|host| Wanted { host, is_needed })
            .collect(),
    }
}
