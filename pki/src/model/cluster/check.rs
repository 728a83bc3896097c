//! Mistakes that show only when entries of the cluster file are compared.

use std::collections::{HashMap, HashSet};

use super::read::{NodeEntry, SharedEntry};
use super::{Description, Members, Network, network_of};
use crate::base::document::{Located, Mistakes, Table};
use crate::base::name::{Host, is_kubernetes_name};
use crate::base::text;
use crate::model::profile::Role;

/// As many as leave room for a file name built from one, like `etcd-serving-metrics-NAME.crt`.
const MAX_NODE_NAME: usize = 220;

pub(super) fn networks_differ(networks: &[Located<Network>], mistakes: &Mistakes) {
    let mut lines = HashMap::new();
    for Located { line, value } in networks {
        for key in [value.name.to_string(), value.cidr.to_string()] {
            if let Some(first) = lines.insert(key.clone(), *line) {
                let cause = format!(
                    "network {key} is already declared on {}",
                    mistakes.place(first)
                );
                mistakes.add(*line, cause, "rename or remove one");
            }
        }
    }
}

/// Returns the node that each address and name belongs to.
pub(super) fn hosts_are_unique(
    nodes: &[NodeEntry],
    shared: &[SharedEntry],
    mistakes: &Mistakes,
) -> HashMap<Host, usize> {
    let mut owners: HashMap<Host, (usize, usize)> = HashMap::new();
    let refuse = |host: &Located<Host>, (owner, line): (usize, usize), help: &str| {
        let owner = &nodes[owner].name.value;
        let cause = format!(
            "duplicate: {} already belongs to node {owner} ({})",
            host.value,
            mistakes.place(line)
        );
        mistakes.add(host.line, cause, help);
    };
    for (index, node) in nodes.iter().enumerate() {
        let mut reported_name = false;
        let label = (node.name.value.is_address()).then(|| Located {
            line: node.name.line,
            value: Host::Name(node.name.value.clone()),
        });
        for host in node.hosts().chain(label) {
            let is_implied = host.value.ip().is_none() && host.line == node.name.line;
            match owners.get(&host.value) {
                None => drop(owners.insert(host.value, (index, host.line))),
                // A duplicate NAME makes NAME.DOMAIN one too, and one mistake is enough.
                Some(_) if is_implied && reported_name => {}
                Some(first) => {
                    reported_name |= is_implied;
                    refuse(
                        &host,
                        *first,
                        "give each node its own; if the old node is gone for good, mark it `retired = true`",
                    );
                }
            }
        }
    }
    for (index, node) in nodes.iter().enumerate() {
        for host in &node.extra_sans {
            if let Some(first) = owners.get(&host.value).filter(|(owner, _)| *owner != index) {
                refuse(host, *first, "remove it: this node could pass for that one");
            }
        }
    }
    let mut seen = HashSet::new();
    for entry in shared {
        if !seen.insert((None, Host::Name(entry.shared.name.clone()))) {
            let cause = format!(
                "duplicate: shared address {} is listed twice",
                entry.shared.name
            );
            mistakes.add(entry.line, cause, "rename or remove one");
        }
        for host in &entry.hosts {
            if let Some(first) = owners.get(&host.value) {
                refuse(
                    host,
                    *first,
                    "a shared address belongs to no one node; remove it there",
                );
            } else if !seen.insert((Some(entry.shared.service), host.value.clone())) {
                let cause = format!("duplicate: {} is listed twice for this service", host.value);
                mistakes.add(host.line, cause, "remove one");
            }
        }
    }
    (owners.into_iter())
        .map(|(host, (owner, _))| (host, owner))
        .collect()
}

pub(super) fn addresses_are_declared(
    nodes: &[NodeEntry],
    networks: &[Network],
    mistakes: &Mistakes,
) {
    let declared = text::list(networks.iter().map(|network| network.cidr));
    for address in nodes.iter().flat_map(|node| &node.addresses) {
        if network_of(networks, address.value).is_none() {
            mistakes.add(
                address.line,
                format!("{} is in no declared network ({declared})", address.value),
                "correct it or declare its network; an address that is never dialled, as with \
                 NAT, goes in `extra-sans`",
            );
        }
    }
}

pub(super) fn roles(nodes: &[NodeEntry], members: Members, root: &Table, mistakes: &Mistakes) {
    let is_control_plane = |node: &NodeEntry| !matches!(node.role, Role::Worker | Role::Etcd);
    if members == Members::Listed && !nodes.iter().any(is_control_plane) {
        mistakes.add(
            root.get("nodes").map_or(root.line(), |nodes| nodes.line()),
            "no active node is a control-plane or bootstrap node",
            "add one",
        );
    }
    let bootstraps = nodes.iter().filter(|node| node.role == Role::Bootstrap);
    for (index, node) in bootstraps.enumerate() {
        let (line, name) = (node.name.line, &node.name.value);
        if index > 0 {
            let cause = format!("{name} is a second bootstrap node");
            mistakes.add(
                line,
                cause,
                "remove the `role` of one, or retire it if it is gone for good",
            );
        } else if node.join {
            let cause = format!("bootstrap node {name} starts alone, so it cannot join");
            mistakes.add(line, cause, "remove `join`");
        }
    }
}

/// `etcd = "external"`, the role `etcd` and a profile that knows it go together.
pub(super) fn etcd_topology(
    nodes: &[NodeEntry],
    cluster: &Description,
    root: &Table,
    mistakes: &Mistakes,
) {
    let line = root.get("kubernetes").map_or(root.line(), |f| f.line());
    let with = |role| nodes.iter().filter(move |node| node.role == role);
    let refuse = |role, why: &str, help: &str| {
        for NodeEntry { name, .. } in with(role) {
            let cause = format!("{} has the role {}, but {why}", name.value, role.name());
            mistakes.add(name.line, cause, help);
        }
    };
    let profile = &cluster.profile;
    let unknown = format!("the profile {} has no external etcd", profile.name);
    match (
        cluster.kubernetes.external_etcd,
        profile.takes_external_etcd(),
    ) {
        (false, true) => refuse(
            Role::Etcd,
            "etcd is stacked on the control plane",
            "set `etcd = \"external\"` under [kubernetes]",
        ),
        (false, false) => refuse(
            Role::Etcd,
            &unknown,
            "remove `role`: its members are the control-plane nodes",
        ),
        (true, false) => mistakes.add(line, unknown, "remove `etcd`, or use the profile kubeadm"),
        (true, true) if with(Role::Etcd).next().is_none() => mistakes.add(
            line,
            "etcd is external, but no active node has `role = \"etcd\"`",
            "list each of its members as a node with that role",
        ),
        (true, true) => refuse(
            Role::Bootstrap,
            "an external etcd starts with no such node",
            "remove `role`",
        ),
    }
}

pub(super) fn nodes_suit_the_profile(
    nodes: &[NodeEntry],
    cluster: &Description,
    mistakes: &Mistakes,
) {
    let reserved: HashSet<&Host> = cluster.service_sans.iter().flatten().collect();
    for node in nodes {
        let (line, name) = (node.name.line, node.name.value.as_str());
        let is_kubernetes_node = cluster.profile.strict_node_names && node.role != Role::Etcd;
        if is_kubernetes_node && !is_kubernetes_name(name) {
            let cause = format!("Kubernetes refuses the node name {name:?}");
            mistakes.add(line, cause, "use letters, digits, hyphens and dots");
        }
        if name.len() > MAX_NODE_NAME {
            let cause = format!("a node's name is past the limit of {MAX_NODE_NAME} characters");
            mistakes.add(
                line,
                cause,
                "shorten it, and list the long name under `hostnames`",
            );
        }
        for host in node.hosts() {
            // Every server's certificate holds these, so a worker's could pass for one.
            let is_loopback = ["localhost", "127.0.0.1", "::1"].contains(&&*host.value.to_string());
            if reserved.contains(&host.value) || (is_loopback && node.role == Role::Worker) {
                mistakes.add(
                    host.line,
                    format!(
                        "{} belongs to a service, so node {name} may not take it",
                        host.value
                    ),
                    "use another; this node's certificate could pass for the service's",
                );
            }
        }
    }
}
