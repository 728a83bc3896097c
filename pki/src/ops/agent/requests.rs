//! What an agent can be asked, and what it replies.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use crate::base::timestamp::Timestamp;
use crate::io::probe::{Credential, Dial, Method};
use crate::io::remote::requests;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::membership::Id;
use crate::model::observation::Observation;
use crate::model::servers::Server;
use crate::report::{Finding, Report};
use crate::x509::Certificate;
use crate::x509::crypto::PublicKey;

requests! {
    Describe = "describe" -> Description;
    Fetch = "fetch" -> Parcel;
    ListNodes = "list-nodes" -> Vec<ListedNode>;
    DialAll = "dial" -> Vec<Observation>;
    Begin = "begin" -> bool;
    MakeRequests = "make-requests" -> Parcel;
    Offer = "offer" -> ();
    Look = "look" -> Sight;
    IsBlank = "is-blank" -> bool;
    Stage = "stage" -> ();
    Install = "install" -> ();
    Commit = "commit" -> ();
    RollBack = "roll-back" -> ();
    Restart = "restart" -> ();
    Stop = "stop" -> bool;
    Prove = "prove" -> Option<String>;
    AskEtcd = "ask-etcd" -> Health;
    ChangeMember = "change-member" -> Option<Refusal>;
    AskApi = "ask-api" -> (u16, String);
    Rehearse = "rehearse" -> Report;
    Validate = "validate" -> Report;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Describe;

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    /// Each with its interface.
    pub(crate) addresses: Vec<(String, IpNet)>,
    pub(crate) clock: Timestamp,
    pub(crate) is_root: bool,
}

/// The files at these paths, keys too. Only `adopt` asks it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch(pub(crate) Vec<String>);

/// Of the API, with the kubeconfig at this path.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListNodes(pub(crate) String);

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedNode {
    pub(crate) name: String,
    pub(crate) addresses: Vec<std::net::IpAddr>,
    pub(crate) is_control_plane: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DialAll {
    pub(crate) dials: Vec<Dial>,
    pub(crate) timeout: Duration,
}

/// Locks the host for as long as the agent runs. The reply is false if another has it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Begin {
    pub(crate) cluster: Cluster,
    /// None on a retired node.
    pub(crate) node: Option<usize>,
}

/// A CSR for each of the node's keys. A new key stays in memory until its certificate is staged.
#[derive(Serialize, Deserialize)]
pub(crate) struct MakeRequests {
    pub(crate) rekey: bool,
}

/// What the node should have. Nothing is written yet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Offer {
    /// Its folder of the store, by the paths within that.
    pub(crate) files: Parcel,
    /// Every CA that the store has, or has set aside.
    pub(crate) known_cas: Vec<Certificate>,
    pub(crate) revoked_serials: HashSet<String>,
    pub(crate) kubelet: Option<KubeletOffer>,
}

/// For a kubelet that keeps its own files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KubeletOffer {
    pub(crate) trust: Vec<Certificate>,
    pub(crate) signer: Certificate,
    pub(crate) renew: bool,
    /// For [`Sight::kubelet_key`].
    pub(crate) chain: Vec<Certificate>,
}

/// How the node differs from the offer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Look {
    /// Also ask each server what it serves and trusts.
    pub(crate) dials: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sight {
    /// The files that would be written.
    pub(crate) differing: Vec<String>,
    /// A certificate or its key is among them.
    pub(crate) has_new_leaves: bool,
    /// An earlier run installed files, and did not prove them.
    pub(crate) is_unproved: bool,
    /// The offered revocation lists name a certificate that it uses.
    pub(crate) is_revoked: bool,
    /// Its certificates are valid, and under the CAs that it trusts.
    pub(crate) is_sound: bool,
    /// In the order in which they depend on each other.
    pub(crate) daemons: Vec<Daemon>,
    /// Whether etcd has data here, if its folder is known.
    pub(crate) has_data: Option<bool>,
    /// That data came from a backup.
    pub(crate) is_restored: bool,
    /// Settings that go against the cluster file.
    pub(crate) contradictions: Vec<Finding>,
    /// Why the offer could not work beside what it has. None if it has no CA that is still valid.
    pub(crate) conflicts: Option<Vec<Finding>>,
    /// It knows of revocations that the store does not.
    pub(crate) lost_revocations: Option<Finding>,
    /// Its API server is ready, and takes its own administrator.
    pub(crate) api_works: bool,
    /// Its kubelet needs a certificate, for this key.
    pub(crate) kubelet_key: Option<PublicKey>,
    /// A certificate of its kubelet that we cannot replace, and that the signing CA did not sign.
    pub(crate) left_behind: Option<Finding>,
    /// The bundles beside which it has kept the key of one of the store's CAs.
    pub(crate) ca_keys: Vec<usize>,
}

/// Whether etcd's data here is surely that of a first start, with no quorum yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct IsBlank;

/// A server that uses our files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Daemon {
    pub(crate) name: String,
    /// With the settings that it will have. None if only `[deploy]` tells of it.
    pub(crate) server: Option<Server>,
    pub(crate) can_restart: bool,
    /// What it will not take up without a restart.
    pub(crate) outdated: Vec<String>,
}

impl Sight {
    pub(crate) fn daemon(&self, name: &str) -> Option<&Daemon> {
        self.daemons.iter().find(|daemon| daemon.name == name)
    }
}

impl Daemon {
    /// For how many seconds it has run, if it is seen to.
    pub(crate) fn age(&self) -> Option<u64> {
        Some(self.server.as_ref()?.process.as_ref()?.age)
    }

    pub(crate) fn process(&self) -> Option<u32> {
        Some(self.server.as_ref()?.process.as_ref()?.id)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.server.is_some() && self.age().is_none()
    }
}

/// Writes each file that differs, beside its place.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stage;

#[derive(Serialize, Deserialize)]
pub(crate) struct Install {
    pub(crate) only_leaves: bool,
}

/// Drops the files that were replaced.
#[derive(Serialize, Deserialize)]
pub(crate) struct Commit;

/// Puts them back.
#[derive(Serialize, Deserialize)]
pub(crate) struct RollBack;

/// Starts one that is stopped. The reply does not wait until it works.
#[derive(Serialize, Deserialize)]
pub(crate) struct Restart {
    pub(crate) daemon: String,
    /// For a command of the user's.
    pub(crate) limit: Duration,
}

/// The reply is false if no way to stop it is known.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stop(pub(crate) String);

/// The reply says what does not work yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct Prove {
    pub(crate) daemons: Vec<String>,
    /// Peer URLs that its etcd must be able to call anew.
    pub(crate) peers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskEtcd {
    /// For where the node's own certificates may not ask.
    pub(crate) admin: Option<Credential>,
}

/// What one member says of itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Health {
    /// Its own id, and its cluster's.
    pub(crate) ids: Option<(Id, Id)>,
    pub(crate) is_leader: bool,
    /// None if it is part of a quorum, and has caught up.
    pub(crate) flaw: Option<String>,
    pub(crate) members: Option<Vec<Member>>,
    /// It runs, and would not tell this caller.
    pub(crate) is_denied: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) peer_urls: Vec<String>,
    pub(crate) is_learner: bool,
    pub(crate) has_served: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeMember {
    pub(crate) change: Method,
    pub(crate) admin: Option<Credential>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) why: String,
    pub(crate) is_denied: bool,
}

/// Of the node's own API server, as its administrator. The reply is a status and a body.
#[derive(Serialize, Deserialize)]
pub(crate) struct AskApi {
    pub(crate) path: String,
    pub(crate) patch: Option<String>,
}

/// `preflight`, with the offered files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rehearse {
    pub(crate) wait: Duration,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Validate {
    pub(crate) only: Vec<String>,
    pub(crate) wait: Duration,
}

/// Files on their way to or from a host.
#[derive(Clone, Default)]
pub(crate) struct Parcel(pub(crate) Inventory);

impl Serialize for Parcel {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let files = self.0.iter().map(|(path, bytes)| {
            let mode = self.0.file(path).map_or(0o600, |file| file.mode);
            (path, (STANDARD.encode(bytes), mode))
        });
        to.collect_map(files)
    }
}

impl<'de> Deserialize<'de> for Parcel {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut files = Inventory::new();
        for (path, (text, mode)) in BTreeMap::<String, (String, u32)>::deserialize(from)? {
            let bytes = STANDARD
                .decode(&*Zeroizing::new(text))
                .map_err(D::Error::custom)?;
            files.put(path, File::new(bytes, mode & 0o777));
        }
        Ok(Self(files))
    }
}
