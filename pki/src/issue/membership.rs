//! The etcd steps for members that start, leave, move or join.

use super::plan::Plan;
use super::steps::copy;
use crate::profile::Protocol;
use crate::report::{Step, StepKind};
use crate::state::Member;
use crate::text::{list, shell_word};

#[derive(Default)]
pub(super) struct Turns {
    /// Before the staying members get their new files, which revoke the leaving ones.
    pub(super) first: Vec<Step>,
    pub(super) arrivals: Vec<Step>,
    /// The nodes whose copying and starting these steps include.
    pub(super) handled: Vec<String>,
}

pub(super) fn turns(plan: &Plan, is_first: bool) -> Turns {
    let cluster = plan.inputs.blueprint.cluster;
    let (before, leaving, after) = (
        &plan.roster.before,
        &plan.roster.leaving,
        &plan.inputs.record.state.members,
    );
    let has_etcd = (cluster.profile.services.iter()).any(|s| s.protocol == Protocol::EtcdPeer);
    let running: Vec<&Member> = match is_first {
        true => after
            .iter()
            .filter(|member| !member.joined || !has_etcd)
            .collect(),
        false => before.iter().filter(|old| !leaving.contains(old)).collect(),
    };
    let mut turns = Turns::default();
    if is_first && !running.is_empty() {
        let names: Vec<_> = running.iter().map(|member| &member.name).collect();
        let text = format!(
            "Start {}{}.",
            list(&names),
            if names.len() > 1 { " together" } else { "" }
        );
        turns.arrivals.push(Step::new(StepKind::Start, names, text));
    }
    let Some(anchor) = running
        .iter()
        .find(|m| !m.bootstrap)
        .or(running.first())
        .filter(|_| has_etcd)
    else {
        if has_etcd && !leaving.is_empty() {
            let text = "No member would be left to carry etcd's data. Add the new members first, and retire the old ones in a later run.";
            turns.first.push(Step::new(
                StepKind::Caution,
                leaving.iter().map(|m| &m.name),
                text,
            ));
        }
        return turns;
    };
    let mut writer = Writer {
        turns,
        anchor,
        running: &running,
        install_dir: cluster.install_dir(),
        has_settings: cluster.profile.writes("etcdctl.env"),
    };
    for (gone, member) in leaving.iter().enumerate() {
        writer.leave(member, before.len() - gone);
    }
    let old_self = |member: &Member| running.iter().find(|old| old.name == member.name);
    for (member, old) in after
        .iter()
        .filter_map(|member| Some((member, old_self(member)?)))
    {
        if old.peer_url != member.peer_url {
            writer.relocate(member, old);
        }
    }
    for member in after.iter().filter(|member| old_self(member).is_none()) {
        writer.join(member, is_first);
    }
    writer.turns
}

struct Writer<'a> {
    turns: Turns,
    /// The member that commands are run on: one that is there before and after.
    anchor: &'a Member,
    running: &'a [&'a Member],
    install_dir: &'a str,
    /// Whether etcd's settings are ours. If not, the installer's own join adds the member.
    has_settings: bool,
}

impl<'a> Writer<'a> {
    fn leave(&mut self, member: &Member, size: usize) {
        let (name, staying) = (&member.name, self.running.len());
        // Those that leave may be dead already, and cannot be counted on to vote.
        if staying <= size / 2 {
            self.turns.first.push(Step::new(StepKind::Caution, [name], format!(
                "Removing {name} takes {} of {size} members, and only {staying} will stay. Keep it running until it is removed; if it is dead, quorum is already lost.",
                size / 2 + 1
            )));
        }
        let remove = format!("member remove {}", id_of(member));
        self.turns.first.extend([
            self.etcdctl(
                self.anchor,
                &format!("remove the old {name} from etcd"),
                &remove,
            ),
            Step::new(
                StepKind::Stop,
                [name],
                format!("Once it is removed, stop the old {name}, and delete its etcd data and its keys."),
            ),
        ]);
    }

    fn relocate(&mut self, member: &'a Member, old: &Member) {
        let name = member.name.as_str();
        let is_in_the_way = |other: &&&Member| {
            other.peer_url == member.peer_url && !self.turns.handled.contains(&other.name)
        };
        if let Some(other) = self.running.iter().find(is_in_the_way) {
            self.turns.arrivals.push(Step::new(StepKind::Caution, [name], format!(
                "{name} takes the address that {} still has, which a running etcd refuses. If it is running, undo this edit and issue again; then move one member a run, through a spare address.",
                other.name
            )));
            return;
        }
        if self.running.len() <= 2 {
            let text =
                format!("With fewer than three members, etcd has no quorum while {name} moves.");
            self.turns
                .arrivals
                .push(Step::new(StepKind::Caution, [name], text));
        }
        // It answers at its old address until its own turn, and at its new one after.
        let has_moved = |other: &Member| self.turns.handled.contains(&other.name);
        let mut hosts = self
            .running
            .iter()
            .copied()
            .filter(|other| !has_moved(other));
        let host = hosts.find(|other| other.name != name).unwrap_or(old);
        let update = format!(
            "member update {} --peer-urls={}",
            voter_id_of(old),
            shell_word(&member.peer_url)
        );
        if member.joined {
            self.turns.arrivals.push(Step::new(StepKind::Caution, [name], format!(
                "If `etcdctl member list` shows {name} as a learner, the next command fails on purpose, since an update would corrupt its entry. Then `member remove` it, `member add {name} --learner --peer-urls={}`, start it with no etcd data, and `member promote` it.",
                shell_word(&member.peer_url)
            )));
        }
        self.turns.arrivals.extend([
            self.etcdctl(host, &format!("tell etcd where {name} moves to"), &update),
            copy(self.install_dir, &[name]),
            Step::new(
                StepKind::Restart,
                [name],
                format!("Restart {name} at its new address, and wait until it is healthy."),
            ),
        ]);
        self.turns.handled.push(name.to_owned());
        if self.anchor.name == name {
            self.anchor = member;
        }
    }

    fn join(&mut self, member: &Member, is_copied: bool) {
        let name = member.name.as_str();
        if !member.joined && self.has_settings {
            self.turns.arrivals.push(Step::new(StepKind::Caution, [name], format!(
                "{name} is set up to found the cluster with the others. If etcd is already running, set `join = true` on {name} and issue again; otherwise it starts a second cluster."
            )));
            return;
        }
        self.turns.handled.push(name.to_owned());
        self.turns
            .arrivals
            .extend((!is_copied).then(|| copy(self.install_dir, &[name])));
        if !self.has_settings {
            let text = format!("Join {name} with your installer, and wait until it is healthy.");
            return self
                .turns
                .arrivals
                .push(Step::new(StepKind::Start, [name], text));
        }
        // A learner has no vote, so the cluster keeps its quorum even if this one never starts.
        let add = format!(
            "member add {name} --learner --peer-urls={}",
            shell_word(&member.peer_url)
        );
        self.turns.arrivals.extend([
            self.etcdctl(self.anchor, &format!("add {name} as a learner"), &add),
            Step::new(
                StepKind::Start,
                [name],
                format!("Start {name}, with no etcd data."),
            ),
            self.etcdctl(
                self.anchor,
                &format!("give {name} its vote"),
                &format!("member promote {}", id_of(member)),
            ),
        ]);
    }

    fn etcdctl(&self, host: &Member, purpose: &str, arguments: &str) -> Step {
        // etcd refuses a change while a member is new, or a learner is behind.
        let text = format!(
            "On {}, {purpose}; if etcd is not ready for it, try again:",
            host.name
        );
        let step = Step::new(StepKind::Run, [&host.name], text);
        if !self.has_settings {
            return step.running(format!("etcdctl {arguments}"));
        }
        let here = if self.install_dir.starts_with('/') {
            ""
        } else {
            "./"
        };
        let file = shell_word(&format!(
            "{here}{}/etcdctl.env",
            self.install_dir.trim_end_matches('/')
        ));
        // The file lists members that may not have joined yet, or have left.
        let endpoint = shell_word(&host.client_url);
        step.running(format!(
            "(set -a; . {file}; ETCDCTL_ENDPOINTS={endpoint}; etcdctl {arguments})"
        ))
    }
}

/// By URL, since a member has no name until it has started.
fn id_of(member: &Member) -> String {
    format!("\"$({} | cut -d, -f1)\"", row_of(member))
}

/// Nothing for a learner: before 3.5.31 and 3.6.12, etcd lists an updated learner as a voter that
/// raft still holds a learner.
fn voter_id_of(member: &Member) -> String {
    format!("\"$({} | grep -v 'true$' | cut -d, -f1)\"", row_of(member))
}

fn row_of(member: &Member) -> String {
    let column = shell_word(&format!(" {},", member.peer_url));
    format!("etcdctl member list | grep -F {column}")
}
