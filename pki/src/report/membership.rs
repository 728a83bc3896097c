//! The state of etcd's quorum.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::membership::Quorum;

/// The members that most of etcd agrees on, and how many of them answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Membership {
    /// In hex, as etcdctl prints it.
    pub cluster_id: String,
    /// Each member's name, id and peer URLs.
    pub members: Vec<String>,
    /// The members that vote, which learners do not.
    pub voters: usize,
    /// The voters that answered.
    pub up: usize,
    /// The voters that were not dialled, or would not talk to us.
    pub unknown: usize,
    /// How many more voters may fail; none unless a quorum is known to be up.
    pub margin: Option<usize>,
}

#[cfg(feature = "net")]
impl Membership {
    pub(crate) fn of(survey: &crate::membership::Survey) -> Option<Self> {
        let view = survey.main_view()?;
        let quorum = survey.quorum(view);
        Some(Self {
            cluster_id: view.cluster_id.to_string(),
            members: view.members.iter().map(ToString::to_string).collect(),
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
        write!(
            f,
            "etcd cluster {}: {}",
            self.cluster_id,
            Quorum {
                voters,
                up,
                unknown
            }
        )
    }
}
