//! The members that a store's folders were written for. With an older list, the steps would add a
//! member that is running, or remove the one that took a retired member's place.

use std::collections::{HashMap, HashSet};

use super::Recovered;
use super::leaves::Found;
use crate::base::name::Host;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::{Description, Node};
use crate::model::inventory::Inventory;
use crate::model::profile::Protocol;
use crate::model::state::{Member, State};
use crate::x509::verify::covers;

pub(super) fn recover(
    blueprint: &Blueprint,
    inventory: &Inventory,
    found: &[Found],
    state: &mut State,
    recovered: &mut Recovered,
) {
    let cluster = blueprint.cluster;
    let yet_to_go = settle_replacements(cluster, found, state, recovered);
    let peer = (cluster.profile.services.iter()).find(|s| s.protocol == Protocol::EtcdPeer);
    let peer = peer.map(|service| &*cluster.profile.certificates[service.certificate].name);
    let peers: HashSet<_> = (found.iter())
        .filter(|found| Some(found.place.rule) == peer)
        .map(|found| found.place.holder.as_str())
        .collect();
    let remembered = std::mem::take(&mut state.members);

    let (mut seen, mut members) = (HashSet::new(), Vec::new());
    let active = cluster.nodes.iter().map(|node| (node, true));
    let retired = cluster.retired.iter().rev().map(|node| (node, false));
    let yet_to_go = yet_to_go.into_iter().map(|node| (node, false));
    for (node, is_active) in yet_to_go.chain(active).chain(retired) {
        if !seen.insert(&node.name) {
            continue;
        }
        let folder = format!("nodes/{}", node.name);
        let place = remembered.iter().position(|m| m.name == node.name.as_str());
        let has_folder = inventory.below(&folder).next().is_some();
        let is_member = match (has_folder, place) {
            (false, _) => place.is_some() && is_active,
            (true, Some(_)) => true,
            (true, None) => {
                peer.map_or(cluster.runs_etcd(node), |_| peers.contains(folder.as_str()))
            }
        };
        if !is_member {
            continue;
        }
        let old = place.map(|place| &remembered[place]);
        let mut member = match old.filter(|_| !recovered.holders.contains(&folder)) {
            Some(old) => old.clone(),
            None => {
                let (must_join, is_late) = old.map_or((false, false), |m| (m.must_join, m.is_late));
                Member::of(cluster, node, must_join, is_late)
            }
        };
        let turn = follow_settings(&mut member, node, &settings(inventory, &folder));
        members.push((turn.or(place).unwrap_or(usize::MAX), member));
    }
    members.sort_by_key(|(turn, member)| (!member.bootstrap, *turn));
    state.members = members.into_iter().map(|(_, member)| member).collect();
}

/// The variables in the folder's env files, which were written as plain `NAME=value` lines.
fn settings<'i>(inventory: &'i Inventory, folder: &str) -> HashMap<&'i str, &'i str> {
    (inventory.folder(folder))
        .filter(|(path, _)| path.ends_with(".env"))
        .filter_map(|(_, bytes)| str::from_utf8(bytes).ok())
        .flat_map(str::lines)
        .filter_map(|line| line.split_once('='))
        .collect()
}

/// Returns the member's place in the order of joining, if its settings show it.
fn follow_settings(member: &mut Member, node: &Node, env: &HashMap<&str, &str>) -> Option<usize> {
    for (name, url) in [
        ("ETCD_INITIAL_ADVERTISE_PEER_URLS", &mut member.peer_url),
        ("ETCD_ADVERTISE_CLIENT_URLS", &mut member.client_url),
    ] {
        if let Some(value) = env.get(name) {
            (*value).clone_into(url);
        }
    }
    member.joined = *env.get("ETCD_INITIAL_CLUSTER_STATE")? == "existing";
    member.must_join = member.joined && (member.must_join || !node.join);
    member.is_late &= !member.joined;
    let mut entries = env.get("ETCD_INITIAL_CLUSTER")?.split(',');
    entries.position(|entry| entry.split('=').next() == Some(&member.name))
}

/// A retired entry ends its name's identity once. Where a node has taken the name since, doing it
/// again would revoke that node. Returns the entries whose node still has the folder.
fn settle_replacements<'c>(
    cluster: &'c Description,
    found: &[Found],
    state: &mut State,
    recovered: &mut Recovered,
) -> Vec<&'c Node> {
    let (mut seen, mut yet_to_go) = (state.retired.clone(), Vec::new());
    for old in &cluster.retired {
        if let Some(index) = seen.iter().position(|name| name == old.name.as_str()) {
            seen.swap_remove(index);
            continue;
        }
        let Some(new) = cluster.nodes.iter().find(|node| node.name == old.name) else {
            continue;
        };
        let holder = format!("nodes/{}", old.name);
        let holds_only = |one: &Node, other: &Node| {
            let leaves = found.iter().filter(|found| found.place.holder == holder);
            leaves.filter_map(Found::leaf).any(|leaf| {
                let mut own = (one.addresses.iter()).filter(|a| !other.addresses.contains(a));
                own.any(|address| covers(leaf, &Host::Ip(*address)))
            })
        };
        let is_done = match (holds_only(old, new), holds_only(new, old)) {
            _ if !recovered.holders.contains(&holder) => false,
            (of_old, of_new) if of_old != of_new => of_new,
            _ if has_earlier_live_certificate(cluster, state, &holder) => false,
            _ => {
                recovered.replaced.push(old.name.to_string());
                true
            }
        };
        match is_done {
            true => state.retired.push(old.name.to_string()),
            false => yet_to_go.push(old),
        }
    }
    yet_to_go
}

/// A replacement would have put it on a revocation list.
fn has_earlier_live_certificate(cluster: &Description, state: &State, holder: &str) -> bool {
    (state.issued.iter())
        .filter(|issued| issued.holder == holder && issued.recovered.is_none())
        .any(|issued| issued.revoked.is_none() && cluster.profile.enforces_revocation(&issued.ca))
}
