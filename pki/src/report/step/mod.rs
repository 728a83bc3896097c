//! What is left to do after a command, as data.

mod wording;

use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::base::groups::distinct;

/// One thing for a person or an installer to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What kind of thing it is.
    pub kind: StepKind,
    /// The nodes to do it on or for, one after another.
    pub nodes: Vec<String>,
    /// The instruction.
    pub text: String,
    /// A shell command that does it.
    pub command: Option<String>,
    /// None if it was read from another release's JSON, with no task that this one knows.
    #[serde(default, deserialize_with = "known_task")]
    pub(crate) task: Option<Task>,
}

/// What a [`Step`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StepKind {
    /// Copy each node's folder to its `install-dir`.
    Copy,
    /// Start each node's servers, with no data from before.
    Start,
    /// Restart each node's servers, and wait until they are healthy before the next node.
    Restart,
    /// Stop each node's servers.
    Stop,
    /// Run the command: on the node if one is named, else where the store is.
    Run,
    /// Read this before going on.
    Caution,
}

/// All that it takes to carry a step out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub(crate) enum Task {
    /// The store's `nodes/NODE` goes to `dir` on each node.
    CopyFolders {
        nodes: Vec<String>,
        dir: String,
        /// The running servers take the files without a restart.
        reloads: bool,
        /// The CAs or shared keys are new, and would cut off a cluster that runs.
        new_cas: bool,
        /// Some node has keys of its own in `dir`, which must stay.
        node_keys: bool,
    },
    /// The same, for a change of which only the folders' names are known.
    CopyRecovered {
        nodes: Vec<String>,
    },
    /// Clients' folders, whose users only a person knows.
    HandOut {
        folders: Vec<String>,
    },
    DeleteFiles {
        dir: String,
        files: Vec<NodeFile>,
    },
    BringUp {
        addresses: Vec<NodeAddress>,
    },
    /// The founding members, which wait for each other.
    StartCluster {
        nodes: Vec<String>,
    },
    /// A member that has just been added.
    StartMember {
        node: String,
    },
    /// The installer adds and starts the member, since etcd's settings are not ours.
    Join {
        node: String,
    },
    /// A member that has just been removed.
    Stop {
        node: String,
    },
    /// One node at a time, each healthy before the next.
    Restart {
        nodes: Vec<String>,
        /// The changed files that are read only at start.
        files: Vec<String>,
        /// Open connections may have been made with a certificate that is now revoked.
        revoked: bool,
    },
    /// The same, of kubeadm's static pods and its kubelet.
    RestartPods {
        nodes: Vec<String>,
        files: Vec<String>,
        servers: String,
        command: String,
    },
    /// One file of the store, for nodes that have no folder there.
    CopyFile {
        nodes: Vec<String>,
        from: String,
        to: String,
    },
    /// A member whose peer URL has just been updated.
    RestartMoved {
        node: String,
    },
    AddLearner(MemberChange),
    PromoteMember(MemberChange),
    /// Must fail on a learner, which most releases of etcd corrupt: see the table in `judge/versions`.
    UpdateMember {
        #[serde(flatten)]
        change: MemberChange,
        new_peer_url: String,
    },
    RemoveMember(MemberChange),
    /// The node makes new keys, and a CSR for each.
    RequestKeys {
        node: String,
    },
    SignRequests {
        node: String,
    },
    /// Goes on from this stage of a rotation.
    RotateCa {
        stage: u8,
    },
    Validate,
    /// kubeadm makes a certificate that it has lost from its own configuration.
    KeepSans {
        sans: Vec<String>,
    },
    /// A command for each of these nodes in turn.
    RunOn {
        nodes: Vec<String>,
        text: String,
        command: String,
    },
    /// One that `apply` plans from what it finds on the hosts, and carries out itself.
    Apply {
        kind: StepKind,
        nodes: Vec<String>,
        text: String,
    },
    /// A `certspan` command that a person may choose to run, where the store is.
    Suggest {
        text: String,
        command: String,
    },
    Caution {
        nodes: Vec<String>,
        text: String,
        /// The later steps may do harm, so a person must decide before they run.
        halts: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeFile {
    pub(crate) node: String,
    /// Below the node's directory.
    pub(crate) path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeAddress {
    pub(crate) node: String,
    pub(crate) address: IpAddr,
}

/// A call to etcd's membership API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberChange {
    pub(crate) member: String,
    /// Identifies the member, which has no name in etcd until it has started.
    pub(crate) peer_url: String,
    /// The node that makes the call, and its client URL at that moment.
    pub(crate) on: String,
    pub(crate) endpoint: String,
    /// The file on that node that gives etcdctl its credentials, if the profile writes one.
    pub(crate) env_file: Option<String>,
}

impl Step {
    pub(crate) fn caution(text: impl Into<String>) -> Self {
        Self::caution_for([""; 0], text)
    }

    pub(crate) fn caution_for(
        nodes: impl IntoIterator<Item = impl ToString>,
        text: impl Into<String>,
    ) -> Self {
        let (nodes, text, halts) = (strings(nodes), text.into(), false);
        Task::Caution { nodes, text, halts }.into()
    }

    /// A caution past which nothing may go on unattended.
    pub(crate) fn halt(
        nodes: impl IntoIterator<Item = impl ToString>,
        text: impl Into<String>,
    ) -> Self {
        let (nodes, text, halts) = (strings(nodes), text.into(), true);
        Task::Caution { nodes, text, halts }.into()
    }

    pub(crate) fn suggest(text: impl Into<String>, command: impl Into<String>) -> Self {
        let (text, command) = (text.into(), command.into());
        Task::Suggest { text, command }.into()
    }
}

impl From<Task> for Step {
    fn from(task: Task) -> Self {
        Self {
            kind: task.kind(),
            nodes: task.nodes(),
            text: task.text(),
            command: task.command(),
            task: Some(task),
        }
    }
}

impl Task {
    fn kind(&self) -> StepKind {
        use Task::*;
        match self {
            CopyFolders { .. } | CopyRecovered { .. } | HandOut { .. } => StepKind::Copy,
            StartCluster { .. } | StartMember { .. } | Join { .. } => StepKind::Start,
            Restart { .. } | RestartPods { .. } | RestartMoved { .. } => StepKind::Restart,
            Stop { .. } => StepKind::Stop,
            DeleteFiles { .. } | CopyFile { .. } | BringUp { .. } | Caution { .. } => {
                StepKind::Caution
            }
            AddLearner(_) | PromoteMember(_) | UpdateMember { .. } | RemoveMember(_) => {
                StepKind::Run
            }
            RequestKeys { .. } | SignRequests { .. } | RotateCa { .. } => StepKind::Run,
            Validate | Suggest { .. } | RunOn { .. } | KeepSans { .. } => StepKind::Run,
            Apply { kind, .. } => *kind,
        }
    }

    fn nodes(&self) -> Vec<String> {
        use Task::*;
        match self {
            CopyFolders { nodes, .. }
            | CopyRecovered { nodes }
            | StartCluster { nodes }
            | Restart { nodes, .. }
            | RestartPods { nodes, .. }
            | CopyFile { nodes, .. }
            | RunOn { nodes, .. }
            | Apply { nodes, .. }
            | Caution { nodes, .. } => nodes.clone(),
            StartMember { node }
            | Join { node }
            | Stop { node }
            | RestartMoved { node }
            | RequestKeys { node } => vec![node.clone()],
            AddLearner(change)
            | PromoteMember(change)
            | RemoveMember(change)
            | UpdateMember { change, .. } => vec![change.on.clone()],
            DeleteFiles { files, .. } => distinct(files.iter().map(|file| file.node.clone())),
            BringUp { addresses } => distinct(addresses.iter().map(|new| new.node.clone())),
            KeepSans { .. }
            | HandOut { .. }
            | SignRequests { .. }
            | RotateCa { .. }
            | Validate
            | Suggest { .. } => Vec::new(),
        }
    }
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// A later release may add tasks, and the rest of its report must still be read.
fn known_task<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Task>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(from)?).ok())
}
