//! The topology of the files that a survey has placed.

use std::collections::{HashMap, HashSet};

use super::coverage;
use super::layout::Site;
use super::routes::Slots;
use super::survey::{Leaf, Survey};
use crate::base::groups::{Groups, distinct};
use crate::model::files::{Content, Item, paths};
use crate::model::topology::{
    Bundle, FileKind, FileRef, KeyPair, NamedBy, Pair, Routes, Topology, is_authority,
};

/// Its pairs are the survey's leaves, in the same order.
pub(super) fn of<'a>(survey: &'a Survey, routes: &'a Routes, slots: &Slots) -> Topology<'a> {
    let mut topology = Topology::new(routes);
    let nodes = survey.node_folders();
    // Among several nodes, a finding is easier to read by their folders than by every file.
    let folder_of = |item: &'a Item| {
        let folder = paths::above(&item.path).filter(|folder| nodes.contains(folder));
        let root = paths::above(&item.path).find(|folder| survey.roots.contains(folder));
        root.or(folder.last())
    };
    // A node's folder goes by the node's name, or the node would count twice.
    let owners = (survey.leaves.iter()).filter_map(|leaf| {
        Some((
            folder_of(leaf.item)?,
            survey.cluster?.nodes[leaf.node?].name.as_str(),
        ))
    });
    let owners = Groups::from_iter(distinct(owners)).into_iter();
    let owners: HashMap<_, _> = owners.filter(|(_, names)| names.len() == 1).collect();
    let file = |item: &'a Item, is_loaded| {
        let mut file = FileRef::foreign(&item.path, NamedBy::Nothing, is_loaded);
        let name = |folder| owners.get(folder).map_or(folder, |names| names[0]);
        file.origin.holder = folder_of(item).map(name).map(str::to_owned);
        file
    };
    for (index, leaf) in survey.leaves.iter().enumerate() {
        let mut pair = pair(survey, leaf, file(leaf.item, leaf.site.is_some()));
        if leaf.is_set {
            pair.certificate.named_by = NamedBy::Server;
        }
        pair.slot = slots.leaves.get(&index).copied();
        topology.pairs.push(pair);
    }
    for (path, bundle) in &survey.bundles {
        let is_loaded = bundle.role.is_some();
        topology.bundles.push(Bundle {
            key: (bundle.key).map(|key| FileRef::foreign(&key.path, NamedBy::Nothing, is_loaded)),
            crl: bundle.crl.clone(),
            role: bundle.role,
            is_etcds: bundle.role.is_some_and(|role| role.starts_with("etcd")),
            slot: slots.bundles.get(path).copied(),
            ..Bundle::new(file(bundle.item, is_loaded))
        });
    }
    for site in &survey.sites {
        add_site(&mut topology, site);
    }
    add_references(&mut topology, survey);
    add_idle_keys(&mut topology, survey);
    topology
}

fn pair<'a>(survey: &'a Survey, leaf: &'a Leaf, certificate: FileRef<'a>) -> Pair<'a> {
    let (path, site) = (
        leaf.item.path.as_str(),
        leaf.site.map(|site| &survey.sites[site]),
    );
    let named_by = match leaf.kubeconfig {
        Some(file) => NamedBy::Setting {
            file,
            name: "client-key",
        },
        None => NamedBy::Certificate(path),
    };
    let key = match (&leaf.key, leaf.kubeconfig) {
        (Some(key), _) => Some(FileRef::foreign(key, named_by, site.is_some())),
        (None, Some(config)) if !leaf.item.certificates().is_empty() => Some(FileRef::foreign(
            &format!("the key of {path}"),
            NamedBy::Omission(config),
            true,
        )),
        (None, _) => None,
    };
    let shared_ca = |site: &'a Site| {
        let ca = leaf.rule?.ca.as_deref().filter(|_| site.is_node())?;
        Some((site.layout.name.as_str(), ca))
    };
    let mut pair = Pair {
        key,
        purposes: leaf.usage.map_or(&[], |usage| usage.purposes()),
        trust: leaf.trust.map(|bundle| bundle.path.clone()),
        revoked_by: survey
            .index
            .revocation_of(leaf.item)
            .map(|list| list.path.as_str()),
        hosts: leaf.hosts.clone(),
        shared_ca: site.and_then(shared_ca),
        is_etcds: site.is_some_and(|site| site.layout.etcd_only),
        ..Pair::new(certificate)
    };
    if let Some((cluster, node)) = survey.cluster.zip(leaf.node) {
        pair.certificate.origin.holder = Some(cluster.nodes[node].name.to_string());
        pair.expectation = coverage::expectation(cluster, node, leaf);
    }
    pair
}

fn add_site<'a>(topology: &mut Topology<'a>, site: &'a Site) {
    let layout = site.layout;
    let file = |path: &str| FileRef::foreign(path, NamedBy::Layout(&layout.name), true);
    let absent = site.expected().filter(|(path, _)| !site.has(path));
    topology
        .others
        .extend(absent.map(|(path, kind)| (file(&path), kind)));
    for rule in &layout.key_pairs {
        // People copy certificates without their keys to have them looked at.
        let half = |name: &str| match site.has_keys() {
            true => file(&site.path(name)),
            false => FileRef::foreign(&site.path(name), NamedBy::Nothing, true),
        };
        topology.key_pairs.push(KeyPair {
            key: half(&rule.key),
            public_key: half(&rule.public_key),
            group: site.is_node().then_some((&layout.name, &rule.key)),
            stored: None,
        });
    }
    let configs = layout.kubeconfigs.iter().flat_map(|rule| &rule.files);
    let configs = configs.filter_map(|name| site.item(name));
    topology
        .kubeconfigs
        .extend(configs.map(|item| file(&item.path)));
}

/// The certificates and CAs that kubeconfigs point to in vain.
fn add_references<'a>(topology: &mut Topology<'a>, survey: &'a Survey) {
    for config in survey.kubeconfigs() {
        let users =
            (config.users.iter()).map(|(path, _)| (path, "client-certificate", FileKind::Leaf));
        let cas = (config.clusters.iter())
            .map(|(path, _)| (path, "certificate-authority", FileKind::Bundle));
        let keys = (config.users.iter())
            .filter_map(|(_, key)| Some((key.as_ref()?, "client-key", FileKind::Leaf)));
        for (path, name, kind) in users.chain(cas).chain(keys) {
            if !survey.files.items.contains_key(path) {
                let named_by = NamedBy::Setting {
                    file: &config.path,
                    name,
                };
                topology
                    .others
                    .push((FileRef::foreign(path, named_by, true), kind));
            }
        }
    }
}

fn add_idle_keys(topology: &mut Topology, survey: &Survey) {
    let in_use: HashSet<_> = (topology.pairs.iter().filter_map(|pair| pair.key.as_ref()))
        .chain(
            topology
                .bundles
                .iter()
                .filter_map(|bundle| bundle.key.as_ref()),
        )
        .chain(topology.key_pairs.iter().map(|pair| &pair.key))
        .map(|key| key.path.as_str())
        .collect();
    let cas = survey
        .bundles
        .values()
        .flat_map(|bundle| bundle.item.certificates());
    let cas: HashSet<_> = cas
        .filter(|ca| is_authority(ca))
        .map(|ca| ca.public_key())
        .collect();
    let idle = (survey.files.items.values())
        .filter(|item| item.has_key() && item.content == Content::Plain)
        .filter(|item| !in_use.contains(item.path.as_str()) && !survey.is_claimed(&item.path))
        .map(|item| {
            let named_by = match survey.is_left_out(&item.path) {
                true => NamedBy::Backup,
                false => NamedBy::Nothing,
            };
            let kind = match item.key.as_ref().is_ok_and(|key| cas.contains(key)) {
                true => FileKind::CaKey,
                false => FileKind::Unknown,
            };
            (FileRef::foreign(&item.path, named_by, false), kind)
        });
    let idle: Vec<_> = idle.collect();
    topology.others.extend(idle);
}
