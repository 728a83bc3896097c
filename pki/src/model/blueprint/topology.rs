//! The topology that a cluster file gives, for those of its folders that are at hand.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::{Blueprint, Folder, LeafSpec, Slot};
use crate::base::name::Host;
use crate::model::files::{Expected, Files, NESTED, paths};
use crate::model::inventory::Inventory;
use crate::model::profile::{Packaging, SanSource};
use crate::model::state::{State, key_digest, key_pair_path};
use crate::model::topology::{
    Bundle, Expectation, FileRef, KeyPair, NamedBy, Origin, Pair, Topology, Wanted,
};

/// Where one of the blueprint's folders was found.
#[derive(Clone, Copy)]
pub(crate) enum Location<'a> {
    Store,
    /// On its node, in this folder. It was read under the store's paths.
    Installed(&'a str),
    /// In this folder of an audit, perhaps without its keys.
    Copy(&'a str),
}

impl Blueprint<'_> {
    /// Reads what these folders' rules name, and the store's copies of shared keys.
    pub(crate) fn read(
        &self,
        inventory: &Inventory,
        folders: &[usize],
        expected: &HashMap<Slot, Expected>,
    ) -> Files {
        let rules = self.cluster.profile.key_pairs.iter();
        let mut extra: Vec<_> = rules.map(|rule| key_pair_path(&rule.name)).collect();
        let (mut own, mut shared) = (Vec::new(), Vec::new());
        for &folder in folders {
            let contents = &self.folders[folder];
            for (index, spec) in contents.leaves.iter().enumerate() {
                let expected = expected.get(&Slot { folder, index });
                own.push((spec.path(), expected));
                match &spec.packaging {
                    Packaging::Pair { key, .. } => own.push((key, expected)),
                    kubeconfig => extra.push(kubeconfig.own_key_path()),
                }
            }
            for spec in &contents.bundles {
                shared.extend(
                    [&spec.path]
                        .into_iter()
                        .chain(&spec.crl)
                        .map(String::as_str),
                );
                extra.extend(spec.no_crl_note());
                own.extend(spec.ca_key.as_deref().map(|key| (key, None)));
            }
            let halves = contents
                .key_pairs
                .iter()
                .flat_map(|p| [&p.key, &p.public_key]);
            own.extend(halves.map(|path| (path.as_str(), None)));
        }
        own.extend(extra.iter().map(|path| (path.as_str(), None)));
        Files::of_inventory(inventory, &own, &shared)
    }

    pub(crate) fn topology<'t>(
        &'t self,
        files: &Files,
        state: &State,
        folders: &[(usize, Location)],
    ) -> Topology<'t> {
        let node_made = state.keys_elsewhere();
        let parts = folders.par_iter().map(|(index, location)| {
            let folder = &self.folders[*index];
            let placed = Placed {
                blueprint: self,
                files,
                state,
                node_made: &node_made,
                index: *index,
                folder,
                location: *location,
            };
            placed.topology()
        });
        let mut whole = Topology::new(&self.routes);
        for part in parts.collect::<Vec<_>>() {
            whole.pairs.extend(part.pairs);
            whole.bundles.extend(part.bundles);
            whole.key_pairs.extend(part.key_pairs);
            whole.kubeconfigs.extend(part.kubeconfigs);
        }
        whole
    }

    pub(crate) fn expectation(&self, slot: Slot) -> Expectation {
        let spec = self.leaf(slot);
        let wanted = spec.sans.iter().map(|san| Wanted {
            host: san.host.clone(),
            is_needed: !matches!(san.source, Some(SanSource::Loopback | SanSource::Subnet)),
        });
        let ca = &self.cluster.profile.cas[spec.ca].name;
        Expectation {
            node: self.folders[slot.folder].node.map(|_| slot.folder),
            ca: Some(format!("ca/{ca}/ca.crt")),
            wanted: wanted.collect(),
        }
    }
}

impl LeafSpec<'_> {
    /// All that it is to hold: the cluster file's SANs, then the adopted ones.
    pub(crate) fn sans_with(&self, state: &State) -> impl Iterator<Item = Host> {
        let listed = self.sans.iter().map(|san| san.host.clone());
        listed.chain(state.adopted(self.path()))
    }
}

struct Placed<'t, 'p> {
    blueprint: &'t Blueprint<'t>,
    files: &'p Files,
    state: &'p State,
    node_made: &'p HashSet<String>,
    index: usize,
    folder: &'t Folder<'t>,
    location: Location<'p>,
}

impl<'t> Placed<'t, '_> {
    fn topology(&self) -> Topology<'t> {
        let mut topology = Topology::new(&self.blueprint.routes);
        // People copy certificates without their keys to have them looked at.
        let is_at_hand = |key: &FileRef| self.files.items.contains_key(&key.path);
        let is_copy = matches!(self.location, Location::Copy(_));
        for (index, spec) in self.folder.bundles.iter().enumerate() {
            let file = |path, reloads| self.file(path, spec.name, reloads);
            topology.bundles.push(Bundle {
                key: spec.ca_key.as_deref().map(|key| file(key, false)),
                crl: (spec.crl_among(|path| self.files.items.contains_key(&self.path(path))))
                    .map(|crl| file(crl, true)),
                role: Some(spec.name),
                is_etcds: self.is_etcds(spec.name),
                slot: Some(self.slot(index)),
                ..Bundle::new(file(&spec.path, spec.reloads))
            });
        }
        for (index, spec) in self.folder.leaves.iter().enumerate() {
            let pair = self.pair(self.slot(index), spec, &mut topology);
            topology.pairs.push(pair);
        }
        for spec in &self.folder.key_pairs {
            let name = &self.blueprint.cluster.profile.key_pairs[spec.rule].name;
            topology.key_pairs.push(KeyPair {
                key: self.file(&spec.key, name, false),
                public_key: self.file(&spec.public_key, name, false),
                group: Some(("", name)),
                stored: (!is_copy).then(|| key_pair_path(name)),
            });
        }
        let bare_keys = topology.pairs.iter().filter_map(|pair| pair.key.as_ref());
        if is_copy
            && !bare_keys
                .filter(|key| !key.path.contains(NESTED))
                .any(is_at_hand)
        {
            for key in topology.pairs.iter_mut().map(|pair| &mut pair.key) {
                key.take_if(|key| !is_at_hand(key));
            }
            for key in topology.bundles.iter_mut().map(|bundle| &mut bundle.key) {
                key.take_if(|key| !is_at_hand(key));
            }
            topology.key_pairs.retain(|pair| is_at_hand(&pair.key));
        }
        topology
    }

    fn pair(&self, slot: Slot, spec: &'t LeafSpec, topology: &mut Topology<'t>) -> Pair<'t> {
        let file = |path: &str| self.file(path, spec.name, spec.reloads);
        let mut pair = Pair::new(file(spec.path()));
        let own_key = || file(&spec.packaging.own_key_path());
        pair.key = Some(match &spec.packaging {
            Packaging::Pair { .. } => own_key(),
            Packaging::Kubeconfig { .. } => {
                let whole = pair.certificate.clone();
                let config = self.files.kubeconfigs.get(&whole.path);
                let user = config.and_then(|config| config.users.first());
                // What is not inside it gets a path there all the same, and is found to be absent.
                let inside = |path: Option<&String>, name: &str| FileRef {
                    path: (path.filter(|path| path.contains(NESTED)).cloned())
                        .unwrap_or_else(|| format!("{}{NESTED}{name}", whole.path)),
                    ..whole.clone()
                };
                let cas = config.and_then(|config| config.clusters.first());
                let cas = inside(cas.map(|(path, _)| path), "ca.crt");
                pair.certificate = inside(user.map(|(path, _)| path), "client.crt");
                pair.own_trust = Some(cas.path.clone());
                let key = match user.and_then(|(_, key)| key.as_ref()) {
                    Some(named) if !named.contains(NESTED) => own_key(),
                    embedded => inside(embedded, "client.key"),
                };
                topology.bundles.push(Bundle::new(cas));
                topology.kubeconfigs.push(whole);
                key
            }
        });
        let leaf =
            (self.files.items.get(&pair.certificate.path)).and_then(|i| i.certificates().first());
        pair.is_key_node_made = !self.node_made.is_empty()
            && leaf.is_some_and(|leaf| self.node_made.contains(&key_digest(leaf.public_key())));
        if pair.is_key_node_made && matches!(self.location, Location::Store) {
            pair.key
                .take_if(|key| !self.files.items.contains_key(&key.path));
        }
        let trust = self
            .folder
            .bundles
            .iter()
            .find(|b| b.cas.contains(&spec.ca));
        pair.trust = trust.map(|bundle| self.path(&bundle.path));
        pair.purposes = spec.purposes;
        pair.slot = Some(slot);
        // A worker's certificates all have links.
        let cluster = self.blueprint.cluster;
        let is_server = (self.folder.node).is_some() && !cluster.nodes[self.index].is_worker();
        pair.shared_ca = is_server.then(|| (spec.name, cluster.profile.cas[spec.ca].name.as_str()));
        pair.expectation = self.blueprint.expectation(slot);
        let is_needed = false;
        let adopted = (self.state.adopted(spec.path())).map(|host| Wanted { host, is_needed });
        pair.expectation.wanted.extend(adopted);
        pair
    }

    fn file(&self, in_store: &str, rule: &'t str, reloads: bool) -> FileRef<'t> {
        let name = match self.location {
            Location::Store => in_store.to_owned(),
            Location::Installed(dir) | Location::Copy(dir) => {
                paths::join(dir, self.folder.relative(in_store))
            }
        };
        FileRef {
            path: self.path(in_store),
            origin: Origin {
                name,
                holder: Some(self.folder.name.to_owned()),
                folder: Some(self.folder.path.clone()),
                reloads,
            },
            named_by: NamedBy::Rule(rule),
            is_loaded: true,
        }
    }

    fn path(&self, in_store: &str) -> String {
        match self.location {
            Location::Copy(dir) => paths::join(dir, self.folder.relative(in_store)),
            Location::Store | Location::Installed(_) => in_store.to_owned(),
        }
    }

    fn is_etcds(&self, bundle: &str) -> bool {
        let profile = &self.blueprint.cluster.profile;
        let mut services = profile
            .services
            .iter()
            .filter(|service| service.protocol.is_etcd());
        self.folder
            .node
            .is_some_and(|node| self.blueprint.cluster.runs_etcd(node))
            && services.any(|service| profile.bundles[service.trust].name == bundle)
    }

    fn slot(&self, index: usize) -> Slot {
        let folder = self.index;
        Slot { folder, index }
    }
}
