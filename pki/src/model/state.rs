//! `state.json`: what the store remembers beyond its current files. It holds no secret.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::base::clock::Readings;
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::text::hex;
use crate::base::timestamp::Timestamp;
use crate::model::cluster::{Description, Node};
use crate::model::inventory::{File, Inventory};
use crate::model::profile::{Protocol, Role};
use crate::x509::Certificate;
use crate::x509::crypto::PublicKey;

pub(crate) const PATH: &str = "state.json";
/// That of a store which is encrypted, or has a CA whose key is not in it. Any other keeps format
/// 1, which every release reads.
const FORMAT: u64 = 2;

/// The extension of the file that stands for a CA's key, and says who signs in its place.
pub(crate) const SIGNER: &str = "signer";

/// The holder of a certificate that is known by its serial or its file alone.
pub(crate) const NOBODY: &str = "unknown";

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
    /// Every certificate that is revoked or may still be valid, so that an identity can be revoked
    /// whole.
    pub(crate) issued: Vec<Issued>,
    /// Digests of keys that may never be certified again.
    pub(crate) revoked_keys: BTreeSet<String>,
    /// By certificate: SANs that came with an adopted folder.
    pub(crate) adopted_sans: BTreeMap<String, Vec<String>>,
    /// Digests of keys that a recovery found absent, and took to be on their nodes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) presumed_elsewhere: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub(crate) clock: Readings,
    /// The age recipients of the keys on disk, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) encrypted_to: Vec<String>,
    /// Nodes whose `--replace` waits for the answers to their requests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) replacing: Vec<String>,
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

impl Member {
    pub(crate) fn of(cluster: &Description, node: &Node, must_join: bool, is_late: bool) -> Self {
        let bootstrap = node.role == Role::Bootstrap;
        let must_join = !bootstrap && (must_join || cluster.bootstrap().is_some());
        let url = |protocol| {
            let service = (cluster.profile.services.iter()).position(|s| s.protocol == protocol);
            node.advertised
                .https_url(cluster.ports[service.unwrap_or(0)])
        };
        Self {
            name: node.name.to_string(),
            peer_url: url(Protocol::EtcdPeer),
            client_url: url(Protocol::EtcdClient),
            bootstrap,
            joined: must_join || node.join,
            must_join,
            is_late: is_late && !must_join && !node.join,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issued {
    pub(crate) serial: String,
    pub(crate) ca: String,
    /// `nodes/NAME`, `clients/NAME` or [`NOBODY`].
    pub(crate) holder: String,
    /// The name of its rule.
    pub(crate) certificate: String,
    /// Empty if only a revocation list told of it.
    pub(crate) key: String,
    /// The key stays on the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) key_elsewhere: bool,
    pub(crate) not_after: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) revoked: Option<Timestamp>,
    /// The digest of its CA's key, if it was found in a file and not in the record. Its holder may
    /// then have had others that nothing remembers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) recovered: Option<String>,
    /// Its [`signature_digest`], if we signed it and verified that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) verified: Option<String>,
}

impl Issued {
    pub(crate) fn of(leaf: &Certificate, ca: &str, holder: &str, rule: &str) -> Self {
        Self {
            holder: holder.to_owned(),
            certificate: rule.to_owned(),
            key: key_digest(leaf.public_key()),
            revoked: None,
            ..Self::listed(hex(leaf.serial()), ca, leaf.not_after(), leaf.not_after())
        }
    }

    /// One of which a revocation list gives nothing but the serial.
    pub(crate) fn listed(serial: String, ca: &str, end: Timestamp, revoked: Timestamp) -> Self {
        Self {
            serial,
            ca: ca.to_owned(),
            holder: NOBODY.to_owned(),
            certificate: String::new(),
            key: String::new(),
            key_elsewhere: false,
            not_after: end,
            revoked: Some(revoked),
            recovered: None,
            verified: None,
        }
    }

    /// Fills in what a revocation list could not tell.
    pub(crate) fn complete(&mut self, whole: Self) {
        if self.key.is_empty() {
            let revoked = self.revoked;
            *self = Self { revoked, ..whole };
        }
    }

    /// A key is its first holder's, and so is each certificate for it.
    pub(crate) fn belong_with(&mut self, first: &Self) {
        self.holder.clone_from(&first.holder);
        self.certificate.clone_from(&first.certificate);
        self.key_elsewhere = first.key_elsewhere;
    }
}

impl State {
    /// The state of `cluster`'s store; an empty one if there is none yet. A writer starts from
    /// a `Record` instead.
    pub(crate) fn load(cluster: &Description, inventory: &Inventory) -> Result<Self, Error> {
        let (name, profile) = (cluster.name.to_string(), cluster.profile.name.clone());
        let state = match inventory.read(PATH)? {
            Some(file) => Self::parse(file.bytes())?,
            None => Self {
                format: 1,
                cluster: name.clone(),
                profile: profile.clone(),
                ..Self::default()
            },
        };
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

    /// [`Self::encrypted_to`] alone, without building the rest.
    pub(crate) fn recipients(inventory: &Inventory) -> Vec<String> {
        #[derive(Deserialize)]
        struct Recipients {
            encrypted_to: Vec<String>,
        }
        let text = inventory.get(PATH).unwrap_or_default();
        let found = memchr::memmem::find(text, b"\"encrypted_to\"");
        let found = found.and_then(|_| serde_json::from_slice::<Recipients>(text).ok());
        found.map(|found| found.encrypted_to).unwrap_or_default()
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

    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let damaged = |error: serde_json::Error| Error::Unusable {
            path: PATH.into(),
            cause: format!("it is damaged: {error}"),
            help: "restore it from a backup, even an older one, or else delete it; `issue` then \
                   recovers what the certificates and revocation lists show"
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

    #[cfg(feature = "net")]
    pub(crate) fn has_revocations(&self, now: Timestamp) -> bool {
        (self.issued.iter()).any(|issued| issued.revoked.is_some() && issued.not_after >= now)
    }

    /// Puts it into `inventory`, in the oldest format that can say what is there.
    pub(crate) fn save(mut self, inventory: &mut Inventory) {
        let has_signer = (inventory.below("ca"))
            .any(|(path, _)| path.rsplit_once('.').is_some_and(|(_, end)| end == SIGNER));
        let is_plain = !has_signer && self.encrypted_to.is_empty();
        self.format = if is_plain { 1 } else { FORMAT };
        let file = self.to_file();
        if inventory.get(PATH) != Some(file.bytes()) {
            inventory.put(PATH, file);
        }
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
        let keys = (self.issued.iter()).filter(|issued| chosen(issued) && !issued.key.is_empty());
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

/// Stands for every byte of a leaf and of its issuer, so that their signature is verified only once.
pub(crate) fn signature_digest(leaf: &Certificate, issuer: &Certificate) -> String {
    hex(&crate::x509::crypto::sha256([*leaf.sha256(), *issuer.sha256()].as_flattened())[..16])
}
