//! etcd's own view of its members.

mod roster;
mod survey;

use std::fmt;

use serde::Deserialize;

pub(crate) use roster::Roster;
pub(crate) use survey::{Answer, Survey};

use crate::base::text;
use crate::base::url::Url;

/// What one member says that the cluster is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) cluster_id: Id,
    /// Only the gateway tells.
    pub(crate) answered_by: Option<Id>,
    /// Sorted by id.
    pub(crate) members: Vec<Member>,
}

#[cfg(any(test, feature = "net"))]
impl View {
    /// Reads the peer port's `/members`, with its `X-Etcd-Cluster-Id` header.
    pub(crate) fn from_peer_port(cluster_id: &str, body: &[u8]) -> Option<Self> {
        let cluster_id = Id(u64::from_str_radix(cluster_id.trim(), 16).ok()?);
        Self::new(cluster_id, None, serde_json::from_slice(body).ok()?)
    }

    /// Reads the JSON gateway's `/v3/cluster/member/list`.
    pub(crate) fn from_gateway(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Reply {
            header: Header,
            members: Vec<Member>,
        }
        #[derive(Deserialize)]
        struct Header {
            #[serde(alias = "clusterId")]
            cluster_id: Id,
            #[serde(alias = "memberId")]
            member_id: Option<Id>,
        }
        let reply: Reply = serde_json::from_slice(body).ok()?;
        Self::new(
            reply.header.cluster_id,
            reply.header.member_id,
            reply.members,
        )
    }

    fn new(cluster_id: Id, answered_by: Option<Id>, mut members: Vec<Member>) -> Option<Self> {
        members.sort_by_key(|member| member.id);
        for member in &mut members {
            member.peer_urls.sort();
            member.client_urls.sort();
        }
        (1..=MOST_MEMBERS).contains(&members.len()).then_some(Self {
            cluster_id,
            answered_by,
            members,
        })
    }
}

impl View {
    /// Whether both name the same members in the same roles. Names and client URLs are left out:
    /// each member publishes its own, some time after it has joined.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let same = |(a, b): (&Member, &Member)| {
            (a.id, a.is_learner, &a.peer_urls) == (b.id, b.is_learner, &b.peer_urls)
        };
        self.cluster_id == other.cluster_id
            && self.members.len() == other.members.len()
            && self.members.iter().zip(&other.members).all(same)
    }

    /// Whether this cluster has ever had a quorum, and so may hold data.
    pub(crate) fn has_served(&self) -> bool {
        self.members.iter().any(Member::has_served)
    }

    fn quorum(&self, is_up: impl Fn(&Member) -> Option<bool>) -> Quorum {
        let voters = self.members.iter().filter(|member| !member.is_learner);
        let states: Vec<_> = voters.map(is_up).collect();
        let count = |wanted| states.iter().filter(|state| **state == wanted).count();
        Quorum {
            voters: states.len(),
            up: count(Some(true)),
            unknown: count(None),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Member {
    #[serde(alias = "ID")]
    pub(crate) id: Id,
    /// Empty for a member that was added and has never started.
    #[serde(default)]
    pub(crate) name: String,
    #[serde(rename = "peerURLs", default, deserialize_with = "urls")]
    pub(crate) peer_urls: Vec<Url>,
    #[serde(rename = "clientURLs", default, deserialize_with = "urls")]
    pub(crate) client_urls: Vec<Url>,
    #[serde(rename = "isLearner", default)]
    pub(crate) is_learner: bool,
}

impl Member {
    /// A member publishes its client URLs through raft, once it is part of a quorum.
    pub(crate) fn has_served(&self) -> bool {
        !self.client_urls.is_empty()
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> + Clone {
        self.peer_urls.iter().chain(&self.client_urls)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.name.is_empty() {
            "unstarted"
        } else {
            &self.name
        };
        let learner = if self.is_learner { ", learner" } else { "" };
        let (id, urls) = (self.id, text::list(&self.peer_urls));
        write!(f, "{} ({id}, {urls}{learner})", text::printable(name))
    }
}

/// Unix sockets are dropped, since no other host can dial them.
fn urls<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Url>, D::Error> {
    let texts = Option::<Vec<String>>::deserialize(deserializer)?.unwrap_or_default();
    Ok((texts.iter().filter_map(|text| Url::parse(text))).collect())
}

/// The id of a member or a cluster. It prints in hex, as etcdctl takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub(crate) struct Id(pub(crate) u64);

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(u64),
            Decimal(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(id) => Ok(Self(id)),
            Written::Decimal(id) => id.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quorum {
    pub(crate) voters: usize,
    pub(crate) up: usize,
    /// Not dialled, or unwilling to talk to us.
    pub(crate) unknown: usize,
}

impl Quorum {
    fn needed(self) -> usize {
        self.voters / 2 + 1
    }

    /// How many more members may surely fail; none unless a quorum is known to be up.
    pub(crate) fn margin(self) -> Option<usize> {
        self.up.checked_sub(self.needed())
    }

    pub(crate) fn is_lost(self) -> bool {
        self.up.saturating_add(self.unknown) < self.needed()
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} voting members answer", self.up, self.voters)?;
        if self.unknown > 0 {
            write!(f, " ({} in doubt)", self.unknown)?;
        }
        write!(f, " and quorum needs {}: ", self.needed())?;
        match self.margin() {
            Some(margin) if self.unknown > 0 => write!(f, "the margin is at least {margin}"),
            Some(margin) => write!(f, "the margin is {margin}"),
            None if self.is_lost() => write!(f, "there is no quorum"),
            None => write!(f, "the margin is not known"),
        }
    }
}

/// Far more than any real cluster has. It bounds what a server can make us compare and dial.
#[cfg(any(test, feature = "net"))]
const MOST_MEMBERS: usize = 1024;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn learners_do_not_vote_and_unstarted_members_do() {
        let body = br#"[
            {"id": 1, "name": "a", "peerURLs": ["https://a:2380"], "clientURLs": null},
            {"id": 2, "peerURLs": ["https://b:2380"]},
            {"id": 3, "name": "c", "peerURLs": ["https://c:2380"], "isLearner": true}
        ]"#;
        let view = View::from_peer_port("a874c87fd42044f", body).unwrap();
        assert_eq!(view.cluster_id.to_string(), "a874c87fd42044f");
        assert_eq!(view.members[1].to_string(), "unstarted (2, https://b:2380)");
        let quorum = view.quorum(|member| Some(!member.name.is_empty()));
        assert_eq!((quorum.voters, quorum.up, quorum.margin()), (2, 1, None));
    }

    #[test]
    fn an_error_is_not_an_empty_cluster() {
        assert_eq!(View::from_gateway(br#"{"error": "no", "code": 14}"#), None);
        assert_eq!(View::from_peer_port("1", b"[]"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_ports_give_one_view_for_any_id(cluster: u64, id: u64) {
            let peer = json!([{"id": id, "peerURLs": ["https://A.:2380/"]}]).to_string();
            let gateway = json!({
                "header": {"cluster_id": cluster.to_string()},
                "members": [{"ID": id.to_string(), "peerURLs": ["https://a:2380"]}],
            });
            let view = View::from_peer_port(&format!("{cluster:x}"), peer.as_bytes()).unwrap();
            prop_assert_eq!(view.members[0].id.to_string(), format!("{id:x}"));
            prop_assert_eq!(View::from_gateway(gateway.to_string().as_bytes()), Some(view));
        }

        #[test]
        fn a_cut_reply_is_no_view(length in 0..40_usize) {
            let body = br#"[{"id": 1, "peerURLs": ["https://a:2380"]}]"#;
            prop_assert_eq!(View::from_peer_port("1", &body[..length]), None);
        }
    }
}
