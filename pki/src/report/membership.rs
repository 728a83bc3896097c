//! The state of etcd's quorum.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::membership::Quorum;

/// The members that most of etcd agrees on, and how many of them answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Membership {
    /// In hex, as etcdctl prints it.
    pub cluster_id: String,
    /// In order of id.
    pub members: Vec<Member>,
    /// The members that vote, which learners do not.
    pub voters: usize,
    /// The voters that answered.
    pub up: usize,
    /// The voters that were not dialled, would not talk to us, or are refused by their peers.
    pub unknown: usize,
    /// How many more voters may fail; none unless a quorum is known to be up.
    pub margin: Option<usize>,
}

/// One entry of etcd's member list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// In hex, as etcdctl prints it.
    pub id: String,
    /// Empty for a member that was added and has never started.
    pub name: String,
    /// Where the other members dial it.
    pub peer_urls: Vec<String>,
    /// Whether it has no vote yet.
    pub learner: bool,
}

#[cfg(feature = "net")]
impl Membership {
    pub(crate) fn of(survey: &crate::model::membership::Survey) -> Option<Self> {
        let view = survey.main_view()?;
        let quorum = survey.quorum(view);
        let members = view.members.iter().map(|member| Member {
            id: member.id.to_string(),
            name: member.name.clone(),
            peer_urls: member.peer_urls.iter().map(ToString::to_string).collect(),
            learner: member.is_learner,
        });
        Some(Self {
            cluster_id: view.cluster_id.to_string(),
            members: members.collect(),
            voters: quorum.voters,
            up: quorum.up,
            unknown: quorum.unknown,
            margin: quorum.margin(),
        })
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (voters, up, unknown) = (self.voters, self.up, self.unknown);
        let quorum = Quorum {
            voters,
            up,
            unknown,
        };
        write!(f, "etcd cluster {}: {quorum}", self.cluster_id)
    }
}
