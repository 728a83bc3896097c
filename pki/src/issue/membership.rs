//! The etcd steps for members that start, join, move or leave.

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
        &plan.inputs.state.members,
    );
    let mut turns = Turns::default();
    let has_etcd = cluster
        .profile
        .services
        .iter()
        .any(|s| s.protocol == Protocol::EtcdPeer);
    if is_first || !has_etcd {
        let founders: Vec<_> = after
            .iter()
            .filter(|m| !m.joined || !has_etcd)
            .map(|m| &m.name)
            .collect();
        if is_first && !founders.is_empty() {
            let text = format!(
                "Start {}{}.",
                list(&founders),
                if founders.len() > 1 { " together" } else { "" }
            );
            turns
                .arrivals
                .push(Step::new(StepKind::Start, &founders, text));
        }
        if !has_etcd {
            return turns;
        }
    } else if before.is_empty() {
        // With no record of the members, nothing can be said of how they changed.
        return turns;
    }

    let was_member = |member: &Member| {
        before.iter().any(|old| old.name == member.name)
            && !leaving.iter().any(|old| old.name == member.name)
    };
    let mut running: Vec<&Member> = match is_first {
        true => after.iter().filter(|member| !member.joined).collect(),
        false => before.iter().filter(|old| !leaving.contains(old)).collect(),
    };
    let etcdctl = Etcdctl {
        install_dir: cluster.install_dir(),
        has_env: cluster.profile.writes("etcdctl.env"),
    };
    let Some(anchor) = running
        .iter()
        .find(|m| !m.bootstrap)
        .or(running.first())
        .copied()
    else {
        let text = "No member would be left to carry etcd's data. Add the new members first, and retire the old ones in a later run.";
        turns.first.extend(
            (!is_first)
                .then(|| Step::new(StepKind::Caution, leaving.iter().map(|m| &m.name), text)),
        );
        return turns;
    };

    for (gone, member) in leaving.iter().enumerate() {
        let size = before.len() - gone;
        // Those still to leave may be dead already, and cannot be counted on to vote.
        if running.len() <= size / 2 {
            turns.first.push(Step::new(StepKind::Caution, [&member.name], format!(
                "Removing {} needs {} of {size} members, and only {} will stay. Keep {0} running until it is removed; if it is dead, quorum is already lost.",
                member.name, size / 2 + 1, running.len()
            )));
        }
        let text = format!(
            "On {}, remove the old {} from etcd:",
            anchor.name, member.name
        );
        turns.first.push(etcdctl.on(
            anchor,
            text,
            &format!("member remove {}", id_of(&member.peer_url)),
        ));
        turns.first.push(Step::new(
            StepKind::Stop,
            [&member.name],
            format!(
                "Stop the old {}, and delete its etcd data and its copy of the keys.",
                member.name
            ),
        ));
    }

    for member in after.iter().filter(|member| was_member(member)) {
        let Some(old) = before
            .iter()
            .find(|old| old.name == member.name && old.peer_url != member.peer_url)
        else {
            continue;
        };
        let name = member.name.as_str();
        if running.len() <= 2 {
            let text = format!(
                "With {} members, etcd has no quorum while {name} moves.",
                running.len()
            );
            turns
                .arrivals
                .push(Step::new(StepKind::Caution, [name], text));
        }
        let host = running
            .iter()
            .find(|other| other.name != name)
            .unwrap_or(&anchor);
        let update = format!(
            "member update {} --peer-urls={}",
            id_of(&old.peer_url),
            shell_word(&member.peer_url)
        );
        turns.arrivals.extend([
            etcdctl.on(
                host,
                format!("On {}, tell etcd where {name} moves to:", host.name),
                &update,
            ),
            copy(cluster.install_dir(), &[name]),
            Step::new(
                StepKind::Restart,
                [name],
                format!("Restart {name} at its new address, and wait until it is healthy."),
            ),
        ]);
        turns.handled.push(name.to_owned());
    }

    for member in after
        .iter()
        .filter(|member| !was_member(member) && (member.joined || !is_first))
    {
        let name = member.name.as_str();
        if !member.joined {
            turns.arrivals.push(Step::new(StepKind::Caution, [name], format!(
                "{name} is set up to found the cluster with the others. If etcd is already running, set `join = true` on {name} and issue again; otherwise it starts a second cluster."
            )));
            continue;
        }
        // A learner has no vote, so the cluster keeps its quorum even if this one never starts.
        let add = format!(
            "member add {name} --learner --peer-urls={}",
            shell_word(&member.peer_url)
        );
        turns
            .arrivals
            .extend((!is_first).then(|| copy(cluster.install_dir(), &[name])));
        turns.arrivals.extend([
            etcdctl.on(
                anchor,
                format!("On {}, add {name} as a learner:", anchor.name),
                &add,
            ),
            Step::new(
                StepKind::Start,
                [name],
                format!("Start {name}, with no etcd data."),
            ),
            etcdctl.on(
                anchor,
                format!(
                    "On {}, give {name} its vote; repeat this until it has caught up:",
                    anchor.name
                ),
                &format!("member promote {}", id_of(&member.peer_url)),
            ),
        ]);
        turns.handled.push(name.to_owned());
        running.push(member);
    }
    turns
}

struct Etcdctl<'a> {
    install_dir: &'a str,
    has_env: bool,
}

impl Etcdctl<'_> {
    fn on(&self, member: &Member, text: String, arguments: &str) -> Step {
        let step = Step::new(StepKind::Run, [&member.name], text);
        if !self.has_env {
            return step.running(format!("etcdctl {arguments}"));
        }
        let file = shell_word(&format!(
            "{}/etcdctl.env",
            self.install_dir.trim_end_matches('/')
        ));
        let file = if self.install_dir.starts_with('/') {
            file
        } else {
            format!("./{file}")
        };
        // The file lists members that may not have joined yet, or have left.
        let endpoint = shell_word(&member.client_url);
        step.running(format!(
            "(set -a; . {file}; ETCDCTL_ENDPOINTS={endpoint}; etcdctl {arguments})"
        ))
    }
}

/// By URL, since a member has no name until it has started.
fn id_of(peer_url: &str) -> String {
    format!(
        "\"$(etcdctl member list | grep -F {} | cut -d, -f1)\"",
        shell_word(&format!(" {peer_url},"))
    )
}
