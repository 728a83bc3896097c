//! `state.json`: what the store remembers beyond its current files. It holds no secret.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::blueprint::LeafSpec;
use crate::cluster::Description;
use crate::crypto::PublicKey;
use crate::error::Error;
use crate::inventory::{File, Inventory};
use crate::name::Host;
use crate::text::hex;
use crate::timestamp::Timestamp;

pub(crate) const PATH: &str = "state.json";
const FORMAT: u64 = 1;

/// The base names of a CA's two neighbours in a rotation.
pub(crate) const NEXT: &str = "next";
pub(crate) const PREVIOUS: &str = "previous";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    format: u64,
    pub(crate) cluster: String,
    pub(crate) profile: String,
    /// By CA: the stage of a rotation under way.
    pub(crate) rotation: BTreeMap<String, u8>,
    /// In the order in which they joined.
    pub(crate) members: Vec<Member>,
    /// One name for each retired entry of the cluster file that has been acted on.
    pub(crate) retired: Vec<String>,
    /// Every unexpired certificate, so that an identity can be revoked whole.
    pub(crate) issued: Vec<Issued>,
    /// Digests of keys that may never be certified again.
    pub(crate) revoked_keys: BTreeSet<String>,
    /// By certificate: SANs that came with an adopted folder.
    pub(crate) adopted_sans: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    /// What etcd has stored for it, if the steps were followed.
    pub(crate) peer_url: String,
    pub(crate) client_url: String,
    pub(crate) bootstrap: bool,
    /// It entered a running cluster.
    pub(crate) joined: bool,
    /// It followed a bootstrap node or replaced a member, whatever the cluster file says later.
    pub(crate) must_join: bool,
    /// It was added as a founder after the others, so it may never have become a member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_late: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issued {
    pub(crate) serial: String,
    pub(crate) ca: String,
    /// `nodes/NAME` or `clients/NAME`.
    pub(crate) holder: String,
    /// The name of its rule.
    pub(crate) certificate: String,
    pub(crate) key: String,
    /// The key stays on the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) key_elsewhere: bool,
    pub(crate) not_after: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) revoked: Option<Timestamp>,
}

impl State {
    /// The state of `cluster`'s store; an empty one if there is none yet.
    pub(crate) fn load(cluster: &Description, inventory: &Inventory) -> Result<Self, Error> {
        let (name, profile) = (cluster.name.to_string(), cluster.profile.name.clone());
        let mut state = match inventory.read(PATH)? {
            Some(file) => Self::parse(file.bytes())?,
            None => Self {
                format: FORMAT,
                cluster: name.clone(),
                profile: profile.clone(),
                ..Self::default()
            },
        };
        state.recall_rotations(inventory);
        for (what, stored, wanted) in [
            ("cluster", &state.cluster, name),
            ("profile", &state.profile, profile),
        ] {
            if *stored != wanted {
                return Err(Error::OtherStore {
                    what,
                    stored: stored.clone(),
                    wanted,
                });
            }
        }
        Ok(state)
    }

    /// What `inventory` remembers, for a reader that can do without.
    pub(crate) fn peek(inventory: &Inventory) -> Self {
        let state = inventory
            .get(PATH)
            .and_then(|bytes| Self::parse(bytes).ok());
        state.unwrap_or_default()
    }

    /// The digests of the keys that the store is not meant to hold.
    pub(crate) fn keys_elsewhere(&self) -> HashSet<String> {
        let elsewhere = self.issued.iter().filter(|issued| issued.key_elsewhere);
        elsewhere.map(|issued| issued.key.clone()).collect()
    }

    /// The SANs that the certificate at `path` keeps from an adopted folder.
    pub(crate) fn adopted(&self, path: &str) -> impl Iterator<Item = Host> {
        (self.adopted_sans.get(path).into_iter().flatten()).filter_map(|san| Host::from_san(san))
    }

    /// All that a leaf is to hold: the cluster file's SANs, then the adopted ones.
    pub(crate) fn sans_of(&self, spec: &LeafSpec) -> impl Iterator<Item = Host> {
        let listed = spec.sans.iter().map(|san| san.host.clone());
        listed.chain(self.adopted(spec.path()))
    }

    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let damaged = |error: serde_json::Error| Error::Unusable {
            path: PATH.into(),
            cause: format!("it is damaged: {error}"),
            help: "restore it from a backup; if you delete it, `issue` starts a new one that \
                   knows only the current certificates and revocation lists"
                .into(),
        };
        let state = serde_json::from_slice::<Self>(bytes);
        let format = match &state {
            Ok(state) => state.format,
            Err(_) => {
                serde_json::from_slice::<Version>(bytes)
                    .map_err(damaged)?
                    .format
            }
        };
        if format > FORMAT {
            return Err(Error::NewerStore {
                found: format,
                known: FORMAT,
            });
        }
        state.map_err(damaged)
    }

    /// Refuses another cluster's store, or a newer one. A reader can do without a state that it
    /// may not read.
    pub(crate) fn check(cluster: &Description, inventory: &Inventory) -> Result<(), Error> {
        match inventory.why_unreadable(PATH) {
            Some(_) => Ok(()),
            None => Self::load(cluster, inventory).map(drop),
        }
    }

    /// The CAs' files outrank a state that was lost, or restored from before. Stage 2 trusts both
    /// CAs, so it is the safe reading of either later stage.
    fn recall_rotations(&mut self, inventory: &Inventory) {
        for name in inventory.subfolders("ca") {
            let has = |base: &str| {
                inventory
                    .below(&format!("ca/{name}"))
                    .any(|(path, _)| path.contains(&format!("/{base}.")))
            };
            if has(PREVIOUS) {
                let stage = self.rotation.entry(name.to_owned()).or_default();
                *stage = (*stage).clamp(2, 3);
            } else if has(NEXT) {
                self.rotation.insert(name.to_owned(), 1);
            }
        }
    }

    #[cfg(feature = "net")]
    pub(crate) fn has_revocations(&self, now: Timestamp) -> bool {
        (self.issued.iter()).any(|issued| issued.revoked.is_some() && issued.not_after >= now)
    }

    pub(crate) fn to_file(&self) -> File {
        let mut bytes = serde_json::to_vec_pretty(self).unwrap_or_default();
        bytes.push(b'\n');
        File::public(bytes)
    }

    pub(crate) fn revoked_serials(&self) -> HashSet<String> {
        let revoked = self.issued.iter().filter(|issued| issued.revoked.is_some());
        revoked.map(|issued| issued.serial.clone()).collect()
    }

    /// Revokes each certificate that `chosen` picks, and every other one for the same key.
    pub(crate) fn revoke(&mut self, now: Timestamp, chosen: impl Fn(&Issued) -> bool) {
        let keys = self.issued.iter().filter(|issued| chosen(issued));
        self.revoked_keys
            .extend(keys.map(|issued| issued.key.clone()));
        for issued in &mut self.issued {
            if self.revoked_keys.contains(&issued.key) {
                issued.revoked.get_or_insert(now);
            }
        }
    }
}

/// The store's own copy of a shared key, which outlasts any node.
pub(crate) fn key_pair_path(name: &str) -> String {
    format!("keys/{name}/private.key")
}

pub(crate) fn key_digest(key: &PublicKey) -> String {
    hex(&key.sha256())
}
