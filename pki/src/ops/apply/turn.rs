//! One step of a plan: its data, and the words for it.

use crate::base::text::{count, join, list};
use crate::model::cluster::Description;
use crate::model::membership::Id;
use crate::ops::agent::daemons::ETCD;
use crate::ops::agent::requests::{Member, Sight};
use crate::report::{Step, StepKind, Task};

pub(super) enum Turn {
    /// Files for nodes on which nothing is to be proved.
    Copy(Vec<Work>),
    /// The nodes of a new cluster call each other, with its certificates.
    Rehearse(Vec<usize>),
    /// All at once, since there is no quorum to keep.
    Revive(Vec<Work>),
    /// A node's new certificates alone: before another revokes its old ones, or has it call from a
    /// new address.
    Refresh(Work),
    Update(Work, Option<Move>),
    /// With its place among the retired nodes.
    Remove(Member, usize),
    Join(Work, Joining),
    /// The ConfigMaps that hold the cluster's CAs.
    Publish,
}

/// What one node needs.
#[derive(Clone)]
pub(super) struct Work {
    pub(super) node: usize,
    pub(super) files: Vec<String>,
    /// Every server that uses them, in the order in which they depend on each other.
    pub(super) daemons: Vec<String>,
    pub(super) restarts: Vec<Restarting>,
    /// An earlier run began it.
    pub(super) is_unproved: bool,
    /// Its etcd has no data, so it could only found a cluster or join one.
    pub(super) is_empty: bool,
}

#[derive(Clone)]
pub(super) struct Restarting {
    pub(super) daemon: String,
    /// Empty for one that is stopped.
    pub(super) outdated: Vec<String>,
}

pub(super) struct Move {
    pub(super) id: Id,
    pub(super) from: String,
    pub(super) to: String,
}

pub(super) struct Joining {
    pub(super) peer_url: String,
    /// The member that it was before it lost its data.
    pub(super) replaces: Option<Id>,
}

impl Work {
    /// `is_down` tells of a server whose process cannot be seen.
    pub(super) fn of(node: usize, sight: &Sight, is_down: bool) -> Self {
        let needy = sight.daemons.iter().filter(|daemon| {
            daemon.is_stopped()
                || !daemon.outdated.is_empty()
                || (daemon.server.is_none() && daemon.name == ETCD && is_down)
        });
        let mut restarts = Vec::from_iter(needy.map(|daemon| Restarting {
            daemon: daemon.name.clone(),
            outdated: daemon.outdated.clone(),
        }));
        // It is the kubelet that starts a static pod.
        restarts.sort_by_key(|own| {
            own.daemon != crate::ops::agent::daemons::KUBELET || !own.outdated.is_empty()
        });
        Self {
            node,
            files: sight.differing.clone(),
            daemons: sight
                .daemons
                .iter()
                .map(|daemon| daemon.name.clone())
                .collect(),
            restarts,
            is_unproved: sight.is_unproved,
            is_empty: sight.has_data == Some(false),
        }
    }

    pub(super) fn is_needed(&self) -> bool {
        !self.files.is_empty() || !self.restarts.is_empty() || self.is_unproved
    }

    pub(super) fn restarts_etcd(&self) -> bool {
        self.restarts.iter().any(|own| own.daemon == ETCD)
    }

    pub(super) fn has_etcd(&self) -> bool {
        self.daemons.iter().any(|name| name == ETCD)
    }

    fn text(&self) -> String {
        let files = match self.files.as_slice() {
            [] if self.is_unproved => Some("prove the files of an earlier run".to_owned()),
            [] => None,
            [_, _, _, _, _, ..] => Some(format!("install {}", count(self.files.len(), "file"))),
            files => Some(format!("install {}", list(files))),
        };
        let restarts = self
            .restarts
            .iter()
            .map(|own| match own.outdated.as_slice() {
                [] => format!("start {}", own.daemon),
                outdated => format!("restart {} for {}", own.daemon, list(outdated)),
            });
        join(files.into_iter().chain(restarts), "; ")
    }
}

impl Turn {
    pub(super) fn works(&self) -> &[Work] {
        match self {
            Self::Copy(all) | Self::Revive(all) => all,
            Self::Refresh(one) | Self::Update(one, _) | Self::Join(one, _) => {
                std::slice::from_ref(one)
            }
            Self::Rehearse(_) | Self::Remove(..) | Self::Publish => &[],
        }
    }

    pub(super) fn step(&self, cluster: &Description) -> Step {
        let name = |node: &usize| cluster.nodes[*node].name.to_string();
        let nodes = match self {
            Self::Rehearse(nodes) => nodes.iter().map(name).collect(),
            Self::Remove(_, retired) => vec![cluster.retired[*retired].name.to_string()],
            _ => Vec::from_iter(self.works().iter().map(|work| name(&work.node))),
        };
        let (who, dir) = (list(&nodes), cluster.install_dir());
        let (kind, text) = match self {
            Self::Copy(_) => (
                StepKind::Copy,
                format!("Install the files of {who} in {dir}."),
            ),
            Self::Rehearse(_) => (
                StepKind::Run,
                format!("Rehearse: {who} listen on their ports, and call each other."),
            ),
            Self::Revive(all) => {
                let texts = crate::base::groups::Groups::from_iter(
                    all.iter()
                        .zip(&nodes)
                        .map(|(work, name)| (work.text(), name)),
                );
                let texts = texts
                    .into_iter()
                    .filter(|(text, _)| !text.is_empty())
                    .map(|(text, names)| format!("On {}: {text}.", list(names)));
                (
                    StepKind::Start,
                    format!(
                        "{} All at once, since the cluster is not running.",
                        join(texts, " ")
                    ),
                )
            }
            Self::Refresh(_) => (
                StepKind::Copy,
                format!("On {who}: install its new certificates first. No restart is needed."),
            ),
            Self::Update(work, moving) => {
                let kind = if work.restarts.is_empty() {
                    StepKind::Copy
                } else {
                    StepKind::Restart
                };
                let moving = moving
                    .iter()
                    .map(|own| format!("move its peer URL from {} to {}", own.from, own.to));
                let parts = moving.chain([work.text()]).filter(|part| !part.is_empty());
                let hot = if work.restarts.is_empty() {
                    " No restart is needed."
                } else {
                    ""
                };
                (kind, format!("On {who}: {}.{hot}", join(parts, "; ")))
            }
            Self::Remove(..) => (
                StepKind::Stop,
                format!("Remove the member {who}, and stop its etcd. Its data stays."),
            ),
            Self::Join(_, Joining { replaces, .. }) => {
                let first = if replaces.is_some() {
                    "remove the member that has lost its data; "
                } else {
                    ""
                };
                (
                    StepKind::Start,
                    format!(
                        "On {who}: {first}install its files; join as a learner; get a vote once caught up."
                    ),
                )
            }
            Self::Publish => (
                StepKind::Run,
                "Bring the CAs in the API's ConfigMaps, such as cluster-info, up to date.".into(),
            ),
        };
        Task::Apply { kind, nodes, text }.into()
    }
}
