//! Who comes, goes or moves, and what that revokes.

use crate::base::error::Error;
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Node;
use crate::model::inventory::{Inventory, folder_of};
use crate::model::state::{Member, State};

use super::IssueOptions;

/// How the members differ from what the store last saw.
#[derive(Default)]
pub(super) struct Roster {
    /// Empty for a new store.
    pub(super) before: Vec<Member>,
    /// Retired or replaced.
    pub(super) leaving: Vec<Member>,
    /// The nodes that keep their names, and get new identities.
    pub(super) replaced: Vec<String>,
    /// The folders that leave the store.
    pub(super) retired_folders: Vec<String>,
    /// Clients in the store that the cluster file no longer mentions.
    pub(super) unlisted_clients: Vec<String>,
    /// Newly retired holders of which nothing is known, and so nothing can be revoked.
    pub(super) never_known: Vec<String>,
}

/// Brings `record` up to the cluster file.
pub(super) fn update(
    blueprint: &Blueprint,
    inventory: &Inventory,
    record: &mut Record,
    options: &IssueOptions,
) -> Result<Roster, Error> {
    let cluster = blueprint.cluster;
    let active: std::collections::HashSet<_> =
        cluster.nodes.iter().map(|n| n.name.as_str()).collect();
    let mut roster = Roster {
        before: record.state.members.clone(),
        ..Roster::default()
    };

    let mut unlisted = Vec::new();
    for name in inventory
        .subfolders("nodes")
        .into_iter()
        .filter(|name| !active.contains(name))
    {
        match cluster
            .retired
            .iter()
            .any(|node| node.name.as_str() == name)
        {
            true => roster.retired_folders.push(format!("nodes/{name}")),
            false => unlisted.push(name.to_owned()),
        }
    }
    if !unlisted.is_empty() {
        return Err(Error::NodesUnlisted { names: unlisted });
    }
    for name in inventory.subfolders("clients") {
        match cluster
            .clients
            .iter()
            .find(|client| client.name.value.as_str() == name)
        {
            Some(client) if client.retired => {
                roster.retired_folders.push(format!("clients/{name}"))
            }
            Some(_) => {}
            None => roster.unlisted_clients.push(name.to_owned()),
        }
    }

    let is_leaving = |path: &&String| roster.retired_folders.iter().any(|f| f == folder_of(path));
    if let Some(path) = record.unidentified.iter().find(is_leaving) {
        return Err(Error::Unusable {
            path: path.clone(),
            cause: "its serial cannot be read, so it would outlast its folder unrevoked".into(),
            help: "make it readable, or copy it back from where it is used; if it is lost, delete it, and rotate its CA".into(),
        });
    }

    // A retired entry that the state has not seen ends that name's identity, even where a new
    // node has taken the name.
    let mut ended = Vec::new();
    let mut seen = std::mem::take(&mut record.state.retired);
    for name in cluster.retired.iter().map(|node| node.name.to_string()) {
        match seen.iter().position(|known| *known == name) {
            Some(index) => drop(seen.swap_remove(index)),
            None => ended.push(name.clone()),
        }
        record.state.retired.push(name);
    }
    let mut gone = Vec::from_iter(ended.iter().map(|name| format!("nodes/{name}")));
    // A record with no clock is new, or forgot each certificate as it expired.
    if !record.state.clock.is_empty() {
        for client in cluster.clients.iter().filter(|client| client.retired) {
            let holder = format!("clients/{}", client.name.value);
            gone.extend((!seen.contains(&holder)).then(|| holder.clone()));
            record.state.retired.push(holder);
        }
        gone.retain(|holder| record.state.issued.iter().all(|i| i.holder != *holder));
        roster.never_known = gone;
    }
    for name in &options.replace {
        ended.push(cluster.nodes[cluster.node_index(name)?].name.to_string());
    }
    // Deleting the requests gives that change up.
    let replacing = std::mem::take(&mut record.state.replacing).into_iter();
    let is_pending = super::requests::are_out(inventory);
    ended.extend(replacing.filter(|name| is_pending && active.contains(name.as_str())));
    roster.replaced = (ended.iter().filter(|name| active.contains(name.as_str())))
        .cloned()
        .collect();
    let leaves: std::collections::HashMap<_, _> = blueprint
        .folders
        .iter()
        .map(|f| (f.path.as_str(), f))
        .collect();
    let revoked_before = record.state.revoked_keys.len();
    record.revoke(options.now, |issued| {
        let has_lost_rule = leaves
            .get(issued.holder.as_str())
            .is_some_and(|f| f.leaf_named(&issued.certificate).is_none());
        issued.revoked.is_none()
            && (has_lost_rule
                || roster.retired_folders.contains(&issued.holder)
                || issued
                    .holder
                    .strip_prefix("nodes/")
                    .is_some_and(|name| ended.iter().any(|e| e == name)))
    });

    let state = &mut record.state;
    if state.revoked_keys.len() > revoked_before && !options.only.is_empty() {
        return Err(Error::argument(
            "this change revokes certificates, and every node needs the new revocation list",
            "run it without --only",
        ));
    }

    let members: Vec<&Node> = cluster.etcd_members().collect();
    let node_of = |member: &Member| {
        members
            .iter()
            .find(|node| node.name.as_str() == member.name)
    };
    // A late founder that now says `join` never got in, and arrives afresh.
    (roster.before)
        .retain(|member| !(member.is_late && node_of(member).is_some_and(|node| node.join)));
    let (staying, leaving): (Vec<_>, Vec<_>) = (roster.before.iter().cloned())
        .partition(|member| node_of(member).is_some() && !ended.contains(&member.name));
    let replaces =
        |node: &Node| !staying.is_empty() && leaving.iter().any(|m| m.name == node.name.as_str());
    let mut arriving: Vec<Member> = (members.iter())
        .filter(|node| {
            staying
                .iter()
                .all(|member| member.name != node.name.as_str())
        })
        .map(|node| Member::of(cluster, node, replaces(node), !staying.is_empty()))
        .collect();
    arriving.sort_by_key(|member| (member.joined, !member.bootstrap));
    let staying = staying.iter().filter_map(|old| {
        Some(Member::of(
            cluster,
            node_of(old)?,
            old.must_join,
            old.is_late,
        ))
    });
    state.members = staying.chain(arriving).collect();
    roster.leaving = leaving;
    Ok(roster)
}

/// The members that `name` must list when it first starts, and whether it joins them.
pub(super) fn initial_members<'s>(state: &'s State, name: &str) -> (Vec<&'s Member>, bool) {
    let members = &state.members;
    match members.iter().position(|member| member.name == name) {
        Some(place) if members[place].bootstrap => (vec![&members[place]], false),
        Some(place) if members[place].joined => {
            let before = members
                .iter()
                .enumerate()
                .filter(|(index, m)| *index <= place || !m.joined);
            (before.map(|(_, member)| member).collect(), true)
        }
        _ => (
            members.iter().filter(|member| !member.joined).collect(),
            false,
        ),
    }
}
