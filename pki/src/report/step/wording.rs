//! The instruction and the shell command of each task.

use super::{MemberChange, Task};
use crate::base::groups::distinct;
use crate::base::text::{join, list, shell_word};

impl Task {
    pub(super) fn text(&self) -> String {
        use Task::*;
        match self {
            CopyFolders {
                nodes,
                dir,
                reloads,
                new_cas,
                node_keys,
            } => {
                let mut text = match nodes.as_slice() {
                    [node] => format!("Copy the contents of nodes/{node} to {dir} on {node}."),
                    _ => format!(
                        "Copy the contents of nodes/NODE to {dir} on each of {}.",
                        list(nodes)
                    ),
                };
                text.extend(reloads.then_some(" They need no restart."));
                text.extend(new_cas.then_some(ADOPT_INSTEAD));
                text.extend(node_keys.then_some(INSTALL_BESIDE_KEYS));
                text
            }
            CopyRecovered { .. } => {
                "Copy each node's folder to that node, and put each client's wherever it is used."
                    .into()
            }
            HandOut { folders } => format!("Put the new {} wherever it is used.", list(folders)),
            DeleteFiles { files, .. } => format!(
                "On {}, delete what has left the store once nothing uses it: {}.",
                list(self.nodes()),
                list(distinct(files.iter().map(|file| &file.path)))
            ),
            BringUp { addresses } => format!(
                "First bring up {}: a server that is told to listen on an absent address does not start. On each node, `certspan preflight` names one that is still absent.",
                list(
                    addresses
                        .iter()
                        .map(|new| format!("{} on {}", new.address, new.node))
                )
            ),
            StartCluster { nodes } if nodes.len() > 1 => format!("Start {} together.", list(nodes)),
            StartCluster { nodes } => format!("Start {}.", list(nodes)),
            StartMember { node } => format!("Start {node}, with no etcd data."),
            Join { node } => {
                format!("Join {node} with your installer, and wait until it is healthy.")
            }
            Stop { node } => format!(
                "Once it is removed, stop the old {node}, and delete its etcd data and its keys."
            ),
            Restart {
                nodes,
                files,
                revoked,
            } => restart_text(nodes, files, *revoked),
            RestartPods {
                nodes,
                files,
                servers,
                ..
            } => format!(
                "Restart {servers} on {}, one node at a time, waiting until each is healthy: what changed in {} is read only at start.",
                list(nodes),
                list(files)
            ),
            CopyFile { nodes, from, to } => format!("Copy {from} to {to} on {}.", list(nodes)),
            RestartMoved { node } => {
                format!("Restart {node} at its new address, and wait until it is healthy.")
            }
            AddLearner(change) => change.text("add", "as a learner"),
            PromoteMember(change) => change.text("give", "its vote"),
            UpdateMember { change, .. } => change.text("tell etcd where", "moves to"),
            RemoveMember(change) => change.text("remove the old", "from etcd"),
            RequestKeys { node } => format!(
                "{node} keeps its own keys, and is cut off until it has new ones. On {node}:"
            ),
            SignRequests { node } => format!(
                "Bring those requests here, sign them, and follow the steps that this prints. Restart no other member until {node} is back:"
            ),
            RotateCa { stage } => format!(
                "Once every node has this stage's files and has loaded them, {}:",
                match stage {
                    1 => "sign every leaf with the new CA",
                    2 => "trust only the new CA",
                    _ => "confirm that the old CA is refused, and finish",
                }
            ),
            KeepSans { sans } => format!(
                "`kubeadm certs renew` and `kubeadm upgrade` keep a certificate's SANs, but `kubeadm join` makes new ones. For those, add {} to `apiServer.certSANs`:",
                list(sans)
            ),
            Validate => "Confirm that every link works:".into(),
            Suggest { text, .. }
            | Caution { text, .. }
            | RunOn { text, .. }
            | Apply { text, .. } => text.clone(),
        }
    }

    pub(super) fn command(&self) -> Option<String> {
        use Task::*;
        Some(match self {
            AddLearner(change) => change.etcdctl(format!(
                "add {} --learner --peer-urls={}",
                change.member,
                shell_word(&change.peer_url)
            )),
            PromoteMember(change) => change.etcdctl(format!("promote {}", change.id(""))),
            // The list's last column says whether it is a learner.
            UpdateMember {
                change,
                new_peer_url,
            } => change.etcdctl(format!(
                "update {} --peer-urls={}",
                change.id(" | grep -v 'true$'"),
                shell_word(new_peer_url)
            )),
            RemoveMember(change) => change.etcdctl(format!("remove {}", change.id(""))),
            RequestKeys { node } => format!("certspan csr --rekey --node {node}"),
            SignRequests { .. } => "certspan issue --csr DIR".into(),
            RotateCa { .. } => "certspan ca rotate".into(),
            KeepSans { .. } => "kubectl -n kube-system edit configmap kubeadm-config".into(),
            Validate => "certspan validate --wait 2m".into(),
            Suggest { command, .. } | RunOn { command, .. } | RestartPods { command, .. } => {
                command.clone()
            }
            _ => return None,
        })
    }
}

fn restart_text(nodes: &[String], files: &[String], revoked: bool) -> String {
    let changed = (!files.is_empty())
        .then(|| format!("what changed in {} is read only at start", list(files)));
    let open = "a connection that is already open outlives its certificate's revocation";
    let why = join(
        changed
            .as_deref()
            .into_iter()
            .chain(revoked.then_some(open)),
        ", and ",
    );
    match nodes {
        _ if why.is_empty() => {
            "Restart the nodes one at a time, waiting until each is healthy.".into()
        }
        [node] => format!("Restart {node}: {why}."),
        _ => format!(
            "Restart {}, one at a time, waiting until each is healthy: {why}.",
            list(nodes)
        ),
    }
}

impl MemberChange {
    /// etcd refuses a change while a member is new, or a learner is behind.
    fn text(&self, before: &str, after: &str) -> String {
        let Self { on, member, .. } = self;
        format!("On {on}, {before} {member} {after}; if etcd is not ready for it, try again:")
    }

    fn etcdctl(&self, arguments: String) -> String {
        let Some(file) = &self.env_file else {
            return format!("etcdctl member {arguments}");
        };
        // The shell's `.` would search PATH for a bare name.
        let here = if file.starts_with('/') { "" } else { "./" };
        let file = shell_word(&format!("{here}{file}"));
        // The file lists members that may not have joined yet, or have left.
        let endpoint = shell_word(&self.endpoint);
        format!("(set -a; . {file}; ETCDCTL_ENDPOINTS={endpoint}; etcdctl member {arguments})")
    }

    /// Shell for the member's id, from its row of the list after `filter`.
    fn id(&self, filter: &str) -> String {
        let column = shell_word(&format!(" {},", self.peer_url));
        format!("\"$(etcdctl member list | grep -F {column}{filter} | cut -d, -f1)\"")
    }
}

const ADOPT_INSTEAD: &str = " This is for a new cluster: one that runs would be cut off, so adopt it instead, with `certspan ca import`.";
const INSTALL_BESIDE_KEYS: &str =
    " On a node that sent requests, let `certspan csr --node NODE --install FOLDER` do it.";
