//! Loading a blueprint's files into the judge.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::files::FileKind;
use super::{
    CauseId, Identity, IdentityId, Judge, KnownCa, Origin, Trust, TrustId, Wanted, files,
    shared_keys,
};
use crate::authority::{RETIRED, to_pem};
use crate::blueprint::{Blueprint, Caller, Folder, LeafSpec, Slot};
use crate::crypto::PrivateKey;
use crate::inventory::{File, Inventory};
use crate::kubeconfig;
use crate::profile::{Packaging, SanSource};
use crate::progress::Stage;
use crate::report::{Code, Finding};
use crate::state::{State, key_digest};
use crate::text::shell_word;
use crate::x509::{Certificate, RevocationList, read_certificates};

/// The identities and bundles of the folders that are at hand.
#[derive(Default)]
pub(crate) struct ClusterFiles {
    pub(crate) leaves: HashMap<Slot, Loaded<IdentityId>>,
    pub(crate) keys: HashMap<Slot, PrivateKey>,
    pub(crate) bundles: HashMap<Slot, Loaded<TrustId>>,
    /// By leaf: the bundle inside a kubeconfig.
    embedded: HashMap<Slot, Loaded<TrustId>>,
    expected: HashMap<Slot, Expected>,
    /// The digests of the keys that nodes made, of which the store has no copy.
    node_made: HashSet<String>,
}

/// What a leaf's files should hold. Where they are exactly its PEM, it stands in for them, and the
/// signature and the key that were checked once are not checked again.
pub(crate) struct Expected {
    pub(crate) chain: Vec<Certificate>,
    pub(crate) key: Option<PrivateKey>,
}

/// What a file gave, and why its reader would fail on it.
#[derive(Clone, Debug)]
pub(crate) struct Loaded<T> {
    pub(crate) id: Option<T>,
    pub(crate) flaws: Vec<CauseId>,
}

impl ClusterFiles {
    /// Loads these folders from `inventory`. `name` says what to call each path in findings.
    pub(crate) fn load(
        &mut self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        inventory: &Inventory,
        folders: &[usize],
        name: &(dyn Fn(&Folder, &str) -> String + Sync),
    ) {
        let reader_of = |folder: usize| Reader {
            folder: &blueprint.folders[folder],
            inventory,
            name,
        };
        let mut parsed = HashMap::new();
        let load_bundles = || {
            for &folder in folders {
                let reader = reader_of(folder);
                for (index, spec) in reader.folder.bundles.iter().enumerate() {
                    let origin = reader.origin(&spec.path, spec.reloads);
                    let mut flaws = Vec::new();
                    let list = spec
                        .crl
                        .as_ref()
                        .and_then(|path| reader.revocation_list(path, &mut flaws));
                    let file = reader
                        .file(&spec.path, &origin, &mut flaws)
                        .map(File::bytes);
                    let trust = load_trust(judge, &mut parsed, origin, file, list, flaws);
                    self.bundles.insert(Slot { folder, index }, trust);
                }
            }
        };
        let ((), state) = rayon::join(load_bundles, || State::peek(inventory));
        shared_keys::check(
            judge,
            &blueprint.cluster.profile,
            folders.iter().copied().map(reader_of),
        );

        let slots: Vec<Slot> = (folders.iter())
            .flat_map(|&folder| {
                (0..blueprint.folders[folder].leaves.len()).map(move |index| Slot { folder, index })
            })
            .collect();
        let known = &judge.known;
        let on_nodes = state.keys_elsewhere();
        self.node_made.extend(on_nodes.iter().cloned());
        let stage = Stage::begin("checking certificates", slots.len());
        let pairs = slots.par_iter().map(|slot| {
            let reader = reader_of(slot.folder);
            let (spec, expected) = (blueprint.leaf(*slot), self.expected.get(slot));
            let pair = reader.pair(spec, expected, &on_nodes, &self.node_made);
            // The costly step, done here on every core; certificates remember the answer.
            if let Some(leaf) = pair.chain.first() {
                let _ = known.iter().any(|ca| leaf.is_signed_by(&ca.certificate));
            }
            stage.step(pair)
        });
        for (pair, slot) in pairs.collect::<Vec<_>>().into_iter().zip(slots) {
            let spec = blueprint.leaf(slot);
            if let (Packaging::Kubeconfig { path, .. }, false) =
                (&spec.packaging, pair.chain.is_empty())
            {
                let bytes = inventory
                    .get(path)
                    .and_then(|file| kubeconfig::embedded(file, kubeconfig::TRUST));
                let bytes = bytes.as_ref().map_or(&[][..], |bytes| bytes.as_slice());
                let trust = load_trust(
                    judge,
                    &mut parsed,
                    pair.origin.clone(),
                    Some(bytes),
                    None,
                    Vec::new(),
                );
                self.embedded.insert(slot, trust);
            }
            let flaws = pair
                .flaws
                .into_iter()
                .map(|flaw| judge.state(flaw))
                .collect();
            pair.exposure.map(|finding| judge.state(finding));
            let identity = identity(blueprint, slot, pair.origin, pair.chain);
            let id = identity.map(|mut identity| {
                let is_needed = false;
                identity.wanted.extend(
                    state
                        .adopted(spec.path())
                        .map(|host| Wanted { host, is_needed }),
                );
                judge.add_identity(identity)
            });
            self.leaves.insert(slot, Loaded { id, flaws });
            self.keys.extend(pair.key.map(|key| (slot, key)));
        }
    }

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
        Self::load_cas(judge, inventory);
        let mut files = Self {
            expected,
            ..Self::default()
        };
        files.load(judge, blueprint, inventory, folders, &|_, path| {
            path.to_owned()
        });
        files
    }

    pub(crate) fn load_cas(judge: &mut Judge, inventory: &Inventory) {
        for (path, file) in inventory
            .below("ca")
            .filter(|(path, _)| path.ends_with(".crt"))
        {
            let certificates = read_certificates(file.bytes()).certificates.into_iter();
            judge.known.extend(certificates.map(|certificate| KnownCa {
                origin: path.to_owned(),
                certificate,
                is_current: !path.contains(&format!("/{RETIRED}-")),
            }));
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
}

/// `chain` in the place of one of the blueprint's leaves.
pub(crate) fn identity(
    blueprint: &Blueprint,
    slot: Slot,
    origin: Origin,
    chain: Vec<Certificate>,
) -> Option<Identity> {
    let spec = blueprint.leaf(slot);
    let mut identity = Identity::new(origin, chain)?;
    identity.node = blueprint.folders[slot.folder].node.map(|_| slot.folder);
    identity.ca = Some(format!(
        "ca/{}/ca.crt",
        blueprint.cluster.profile.cas[spec.ca].name
    ));
    identity.wanted = (spec.sans.iter())
        .map(|san| Wanted {
            host: san.host.clone(),
            is_needed: !matches!(san.source, Some(SanSource::Loopback | SanSource::Subnet)),
        })
        .collect();
    Some(identity)
}

/// `parsed` holds the sound bundles by content, since every node has the same few.
fn load_trust(
    judge: &mut Judge,
    parsed: &mut HashMap<Vec<u8>, Vec<Certificate>>,
    origin: Origin,
    bytes: Option<&[u8]>,
    revoked: Option<Arc<RevocationList>>,
    mut flaws: Vec<Finding>,
) -> Loaded<TrustId> {
    let roots = bytes.map(|bytes| {
        parsed.get(bytes).cloned().unwrap_or_else(|| {
            let (roots, flaw) = files::certificates(&origin, bytes);
            match flaw {
                Some(flaw) => flaws.push(flaw),
                None => drop(parsed.insert(bytes.to_vec(), roots.clone())),
            }
            for root in &roots {
                if judge.known.iter().all(|known| known.certificate != *root) {
                    let (origin, certificate) = (origin.name.clone(), root.clone());
                    judge.known.push(KnownCa {
                        origin,
                        certificate,
                        is_current: false,
                    });
                }
            }
            roots
        })
    });
    let roots = roots.filter(|roots| !roots.is_empty());
    Loaded {
        id: roots.map(|roots| {
            judge.add_trust(Trust {
                origin,
                roots,
                revoked,
            })
        }),
        flaws: flaws.into_iter().map(|flaw| judge.state(flaw)).collect(),
    }
}

pub(super) struct Reader<'a> {
    pub(super) folder: &'a Folder<'a>,
    pub(super) inventory: &'a Inventory,
    name: &'a (dyn Fn(&Folder, &str) -> String + Sync),
}

struct Pair {
    origin: Origin,
    chain: Vec<Certificate>,
    key: Option<PrivateKey>,
    flaws: Vec<Finding>,
    /// A fault, but not one that breaks a link.
    exposure: Option<Finding>,
}

impl<'a> Reader<'a> {
    fn pair(
        &self,
        spec: &LeafSpec,
        expected: Option<&Expected>,
        on_nodes: &HashSet<String>,
        node_made: &HashSet<String>,
    ) -> Pair {
        let (path, key_path) = (spec.path(), &spec.packaging.key_path_in(self.inventory));
        let (origin, key_origin) = (
            self.origin(path, spec.reloads),
            self.origin(key_path, spec.reloads),
        );
        let mut flaws = Vec::new();
        let chain = self.file(path, &origin, &mut flaws).map(|file| {
            let file = spec.packaging.certificates_in(file);
            let (chain, flaw) = match expected.map(|expected| &expected.chain) {
                Some(chain) if to_pem(chain).as_bytes() == file.bytes() => (chain.clone(), None),
                _ => files::certificates(&origin, file.bytes()),
            };
            flaws.extend(flaw);
            chain
        });
        let chain = chain.unwrap_or_default();
        // Someone who may not read a key can still judge its certificate.
        let stays_on_node = |leaf: &Certificate| on_nodes.contains(&key_digest(leaf.public_key()));
        let is_off_limits = self.inventory.why_unreadable(key_path).is_some()
            || (self.inventory.file(key_path).is_none()
                && chain.first().is_some_and(stays_on_node));
        let before_key = flaws.len();
        let key_file = match is_off_limits || (path == key_path && chain.is_empty()) {
            true => None,
            false => self.file(key_path, &key_origin, &mut flaws),
        };
        let key = key_file.and_then(|file| {
            let embedded = (path == key_path)
                .then(|| spec.packaging.key_in(file))
                .flatten();
            let bytes = embedded.as_ref().unwrap_or(file).bytes();
            let certified = chain.first().map(Certificate::public_key);
            let (key, flaw) = match expected.and_then(|expected| expected.key.as_ref()) {
                Some(key) if certified == Some(key.public_key()) && *key.to_pem() == bytes => {
                    (Some(key.clone()), None)
                }
                _ => files::key(&key_origin, bytes, &origin, &chain),
            };
            flaws.extend(flaw);
            key
        });
        // `issue` cannot bring back a key that the store never had.
        let is_node_made = |leaf: &Certificate| node_made.contains(&key_digest(leaf.public_key()));
        if key.is_none() && chain.first().is_some_and(is_node_made) {
            let node = shell_word(self.folder.name);
            for flaw in flaws[before_key..].iter_mut() {
                if flaw.code != Code::ChainOrder {
                    flaw.fix = format!(
                        "this key was made on its node. Restore it; or run `certspan csr --rekey \
                         --node {node}` there, `certspan issue --csr DIR` with those requests, and \
                         `certspan csr --node {node} --install FOLDER` with a copy of {}",
                        self.folder.path
                    );
                }
            }
        }
        let exposure =
            key_file.and_then(|file| files::open_in_folder(&key_origin, FileKind::Leaf, file));
        Pair {
            origin,
            chain,
            key,
            flaws,
            exposure,
        }
    }

    /// etcd refuses every client when its list is missing or damaged.
    fn revocation_list(&self, path: &str, flaws: &mut Vec<Finding>) -> Option<Arc<RevocationList>> {
        let origin = self.origin(path, true);
        let parsed = RevocationList::parse(self.file(path, &origin, flaws)?.bytes());
        let parsed =
            parsed.map_err(|error| flaws.push(files::unusable(&origin, &error.to_string())));
        parsed.ok().map(Arc::new)
    }

    pub(super) fn file(
        &self,
        path: &str,
        origin: &Origin,
        flaws: &mut Vec<Finding>,
    ) -> Option<&'a File> {
        let file = self.inventory.file(path);
        if file.is_none() {
            flaws.push(match self.inventory.why_unreadable(path) {
                Some(why) => files::unusable(origin, why).fix("run this as a user who may read it"),
                None => files::missing(origin, FileKind::Unknown),
            });
        }
        file
    }

    pub(super) fn origin(&self, path: &str, reloads: bool) -> Origin {
        Origin {
            name: (self.name)(self.folder, path),
            holder: Some(self.folder.name.to_owned()),
            folder: Some(self.folder.path.clone()),
            reloads,
        }
    }
}
