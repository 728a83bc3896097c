//! Giving the judge a topology's identities and bundles, and holding each pair to its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::files::{Flaws, Presented, Review};
use super::{CauseId, Identity, IdentityId, Judge, KnownCa, Trust, TrustId};
use crate::base::groups::Groups;
use crate::base::text::list;
use crate::model::blueprint::{Blueprint, Location};
use crate::model::files::Expected;
use crate::model::inventory::{Inventory, RETIRED};
use crate::model::state::State;
use crate::model::topology::{Bundle, Caller, FileRef, NamedBy, Origin, Slot, is_authority};
use crate::x509::crypto::PrivateKey;
use crate::x509::{Purpose, read_certificates};

/// The identities and bundles of the listeners and callers that are at hand.
#[derive(Default)]
pub(crate) struct ClusterFiles {
    pub(crate) leaves: HashMap<Slot, Loaded<IdentityId>>,
    pub(crate) bundles: HashMap<Slot, Loaded<TrustId>>,
    /// Only those that [`Self::load_keys`] was asked for.
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only a dial reads it")
    )]
    pub(crate) keys: HashMap<Slot, PrivateKey>,
    /// By leaf: the bundle inside a kubeconfig.
    embedded: HashMap<Slot, Loaded<TrustId>>,
    pub(crate) pairs: Vec<LoadedPair>,
}

/// What a file gave, and why its reader would fail on it.
#[derive(Clone, Debug)]
pub(crate) struct Loaded<T> {
    pub(crate) id: Option<T>,
    pub(crate) flaws: Vec<CauseId>,
}

/// An identity, and what it is held to whether or not a link uses it.
pub(crate) struct LoadedPair {
    pub(crate) who: IdentityId,
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only a dial reads it")
    )]
    pub(crate) slot: Option<Slot>,
    purposes: Vec<Option<Purpose>>,
    trust: Option<TrustId>,
    hosts: Vec<String>,
    /// A server's setting names it, so its links say what is known of its trust.
    is_set: bool,
}

impl LoadedPair {
    pub(crate) fn check(&self, judge: &mut Judge) {
        judge.coverage(self.who);
        for host in &self.hosts {
            judge.name_as_typed(self.who, host);
        }
        for purpose in &self.purposes {
            match self.trust {
                Some(trust) => drop(judge.chain(self.who, trust, *purpose)),
                None => judge.chain_alone(self.who, *purpose),
            }
        }
        let identity = judge.identity(self.who);
        // Where a profile names the CA, a bundle that gives none is a finding.
        if let (None, None, false, Some(top)) = (
            self.trust,
            &identity.ca,
            self.is_set,
            identity.chain().last(),
        ) {
            let what = format!("the trust in {}", identity.origin.name);
            let why = format!(
                "no bundle with its CA, {}, was read; name one with --cacert",
                top.issuer()
            );
            judge.skip(what, why);
        }
    }
}

impl ClusterFiles {
    /// Loads the store's CAs, and these of its folders.
    pub(crate) fn load_store(
        judge: &mut Judge,
        blueprint: &Blueprint,
        inventory: &Inventory,
        folders: &[usize],
    ) -> Self {
        Self::load_expecting(HashMap::new(), judge, blueprint, inventory, folders)
    }

    pub(crate) fn load_expecting(
        expected: HashMap<Slot, Expected>,
        judge: &mut Judge,
        blueprint: &Blueprint,
        inventory: &Inventory,
        folders: &[usize],
    ) -> Self {
        let cas = inventory
            .below("ca")
            .filter(|(path, _)| path.ends_with(".crt"));
        for (path, file) in cas {
            let certificates = read_certificates(file.bytes()).certificates.into_iter();
            judge.known.extend(certificates.map(|certificate| KnownCa {
                origin: path.to_owned(),
                certificate,
                is_current: !path.contains(&format!("/{RETIRED}-")),
            }));
        }
        let (files, state) = rayon::join(
            || blueprint.read(inventory, folders, &expected),
            || State::peek(inventory),
        );
        let folders: Vec<_> = folders.iter().map(|f| (*f, Location::Store)).collect();
        let mut loaded = Self::default();
        let topology = blueprint.topology(&files, &state, &folders);
        loaded.load(judge, &Review::new(&topology, &files, false, judge.at));
        drop(topology);
        files.free();
        loaded
    }

    /// Loads a node's own files in `dir`, which `inventory` has under the store's paths.
    pub(crate) fn load_installed(
        &mut self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        (inventory, state): (&Inventory, &State),
        (node, dir): (usize, &str),
    ) {
        let files = blueprint.read(inventory, &[node], &HashMap::new());
        let topology = blueprint.topology(&files, state, &[(node, Location::Installed(dir))]);
        self.load(judge, &Review::new(&topology, &files, false, judge.at));
    }

    /// Checks the files, and gives the judge what they hold.
    pub(crate) fn load(&mut self, judge: &mut Judge, review: &Review) {
        let flaws = review.check_files(judge);
        add_known_cas(judge, review);
        let bundles = review.topology.bundles.iter();
        let mut trusts = Trusts {
            review,
            flaws: &flaws,
            bundles: bundles.clone().map(|b| (b.file.path.as_str(), b)).collect(),
            added: HashMap::new(),
        };
        for (bundle, slot) in bundles.filter_map(|bundle| Some((bundle, bundle.slot?))) {
            (self.bundles).insert(slot, trusts.loaded(judge, Some(bundle), &bundle.file.path));
        }
        let mut nodes = Groups::default();
        for presented in &review.leaves {
            let pair = presented.pair;
            let identity = Identity::new(pair.certificate.origin.clone(), presented.chain.clone());
            let id =
                identity.map(|new| judge.add_identity(new.expecting(pair.expectation.clone())));
            if let Some(slot) = pair.slot {
                let flaws = flaws_of(&flaws, &pair.certificate, &pair.key);
                self.leaves.insert(slot, Loaded { id, flaws });
                let own = pair.own_trust.as_ref().filter(|_| id.is_some());
                (self.embedded).extend(own.map(|path| {
                    (
                        slot,
                        trusts.loaded(judge, trusts.bundles.get(path.as_str()).copied(), path),
                    )
                }));
            }
            let Some(who) = id else { continue };
            (judge.etcd.identities).extend(pair.is_etcds.then_some(who));
            let trust =
                (pair.trust.as_ref()).and_then(|path| trusts.get(judge, path, pair.revoked_by));
            self.pairs.push(LoadedPair {
                who,
                trust,
                slot: pair.slot,
                is_set: pair.certificate.named_by == NamedBy::Server,
                purposes: presented.purposes.clone(),
                hosts: pair.hosts.iter().map(|host| (*host).to_owned()).collect(),
            });
            if let Some(ca) = pair.shared_ca.filter(|_| presented.is_trusted) {
                nodes.add(ca, (presented, who));
            }
        }
        for (_, members) in nodes {
            between_nodes(judge, &mut trusts, &members);
        }
        // Someone who may not read a key can still judge the rest.
        let keys = (review
            .topology
            .pairs
            .iter()
            .filter_map(|pair| pair.key.as_ref()))
        .chain(
            review
                .topology
                .bundles
                .iter()
                .filter_map(|b| b.key.as_ref()),
        )
        .chain(review.topology.key_pairs.iter().map(|pair| &pair.key));
        let unread = keys.filter(|key| {
            key.origin.folder.is_some()
                && review
                    .item(key)
                    .is_some_and(|item| item.why_unread.is_some())
        });
        let unread = list(unread.map(|key| &key.origin.name));
        if !unread.is_empty() {
            judge.skip(unread, "this user may not read such a key");
        }
    }

    /// Reads the keys of a folder that is to dial or to listen.
    #[cfg(feature = "net")]
    pub(crate) fn load_keys(
        &mut self,
        judge: &Judge,
        blueprint: &Blueprint,
        inventory: &Inventory,
        folder: usize,
    ) {
        for (index, spec) in blueprint.folders[folder].leaves.iter().enumerate() {
            let slot = Slot { folder, index };
            let certified = self
                .identity(slot)
                .map(|id| judge.identity(id).leaf().public_key());
            let key = spec.packaging.private_key(inventory);
            let key = key.filter(|key| Some(key.public_key()) == certified);
            self.keys.extend(key.map(|key| (slot, key)));
        }
    }

    #[cfg(feature = "net")]
    pub(crate) fn identity(&self, leaf: Slot) -> Option<IdentityId> {
        self.leaves.get(&leaf)?.id
    }

    #[cfg(feature = "net")]
    pub(crate) fn trust(&self, bundle: Slot) -> Option<TrustId> {
        self.bundles.get(&bundle)?.id
    }

    /// What `caller` checks servers against.
    pub(crate) fn trust_of(&self, caller: Caller) -> Option<&Loaded<TrustId>> {
        (self.embedded.get(&caller.leaf)).or_else(|| self.bundles.get(&caller.trust))
    }

    /// Holds `who`, which a dial was shown, to all that is asked of the file in `slot`.
    #[cfg(feature = "net")]
    pub(crate) fn check_served(
        &self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        slot: Slot,
        who: IdentityId,
    ) {
        let (spec, bundles) = (
            blueprint.leaf(slot),
            &blueprint.folders[slot.folder].bundles,
        );
        let own = bundles.iter().position(|b| b.cas.contains(&spec.ca));
        let trust = own.and_then(|index| self.trust(Slot { index, ..slot }));
        let purposes = spec.purposes.iter().filter(|_| trust.is_some());
        let pair = LoadedPair {
            who,
            trust,
            slot: Some(slot),
            purposes: purposes.copied().map(Some).collect(),
            hosts: Vec::new(),
            is_set: false,
        };
        pair.check(judge);
    }
}

fn flaws_of(flaws: &Flaws, file: &FileRef, other: &Option<FileRef>) -> Vec<CauseId> {
    let files = [file]
        .into_iter()
        .chain(other)
        .filter(|_| !flaws.is_empty());
    (files
        .filter_map(|file| flaws.get(&file.origin.name))
        .flatten()
        .copied())
    .collect()
}

/// Each bundle is given to the judge once for each revocation list that goes with it.
struct Trusts<'a> {
    review: &'a Review<'a>,
    flaws: &'a Flaws,
    bundles: HashMap<&'a str, &'a Bundle<'a>>,
    added: HashMap<(&'a str, Option<&'a str>), TrustId>,
}

impl<'a> Trusts<'a> {
    /// None for a bundle with nothing in it, which is a finding of its own.
    fn get(&mut self, judge: &mut Judge, path: &'a str, list: Option<&'a str>) -> Option<TrustId> {
        self.get_as(judge, self.bundles.get(path).copied(), path, list)
    }

    /// Two settings may name one file, each with its own list.
    fn get_as(
        &mut self,
        judge: &mut Judge,
        bundle: Option<&'a Bundle<'a>>,
        path: &'a str,
        list: Option<&'a str>,
    ) -> Option<TrustId> {
        let items = &self.review.files.items;
        let list = list.or(bundle.and_then(|bundle| Some(bundle.crl.as_ref()?.path.as_str())));
        if let Some(id) = self.added.get(&(path, list)) {
            return Some(*id);
        }
        let roots = Some(items.get(path)?.certificates()).filter(|roots| !roots.is_empty())?;
        let id = judge.add_trust(Trust {
            origin: bundle.map_or_else(|| Origin::foreign(path), |b| b.file.origin.clone()),
            roots: roots.to_vec(),
            revoked: list.and_then(|list| items.get(list)?.revocations.as_ref().map(Arc::clone)),
        });
        judge
            .etcd
            .trusts
            .extend(bundle.filter(|bundle| bundle.is_etcds).map(|_| id));
        self.added.insert((path, list), id);
        Some(id)
    }

    fn loaded(
        &mut self,
        judge: &mut Judge,
        bundle: Option<&'a Bundle<'a>>,
        path: &'a str,
    ) -> Loaded<TrustId> {
        Loaded {
            flaws: bundle.map_or_else(Vec::new, |b| flaws_of(self.flaws, &b.file, &b.crl)),
            id: self.get_as(judge, bundle, path, None),
        }
    }
}

/// Each node has its own copy of a CA, and must accept what the others sign with theirs, also where
/// no link between them is known.
fn between_nodes<'a>(
    judge: &mut Judge,
    trusts: &mut Trusts<'a>,
    members: &[(&'a Presented<'a>, IdentityId)],
) {
    /// More disagreement than this is no longer one cluster.
    const CAMPS: usize = 16;
    let camps = members
        .iter()
        .filter_map(|(one, _)| Some((one.roots, one.pair.trust.as_deref()?)));
    for (roots, bundles) in Groups::from_iter(camps).into_iter().take(CAMPS) {
        let outsiders = members.iter().filter(|(one, _)| one.roots != roots);
        let outsiders: Vec<_> = outsiders.map(|(_, who)| *who).collect();
        // Each stranger is put to one bundle and each bundle gets one stranger, not all to all.
        let pairs = bundles.iter().cycle().zip(outsiders.iter().cycle());
        for (bundle, who) in pairs.take(bundles.len().max(outsiders.len())) {
            if let Some(trust) = trusts.get(judge, bundle, None) {
                judge.chain(*who, trust, None);
            }
        }
    }
}

/// The CAs of every bundle, and the intermediates in leaves' files.
fn add_known_cas(judge: &mut Judge, review: &Review) {
    let mut bundles = Vec::from_iter(&review.topology.bundles);
    bundles.sort_by_key(|bundle| bundle.role.is_none());
    let in_bundles = (bundles
        .iter()
        .filter_map(|b| Some((&b.file, review.item(&b.file)?))))
    .flat_map(|(file, item)| item.certificates().iter().map(move |ca| (file, ca)));
    let in_chains = review.leaves.iter().flat_map(|presented| {
        let above = presented
            .chain
            .iter()
            .skip(1)
            .filter(|ca| !ca.is_self_issued());
        above.map(|ca| (&presented.pair.certificate, ca))
    });
    let mut seen: HashSet<_> = judge
        .known
        .iter()
        .map(|ca| *ca.certificate.sha256())
        .collect();
    let new = (in_bundles.chain(in_chains))
        .filter(|(_, ca)| is_authority(ca) && seen.insert(*ca.sha256()));
    judge.known.extend(new.map(|(file, ca)| KnownCa {
        origin: file.origin.name.clone(),
        certificate: ca.clone(),
        is_current: false,
    }));
}
