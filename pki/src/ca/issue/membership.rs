//! The etcd steps for members that start, leave, move or join.

use super::external_etcd;
use super::plan::Plan;
use crate::base::text::{lines, shell_word};
use crate::model::profile::{Content, Protocol};
use crate::model::state::Member;
use crate::report::{MemberChange, Step, Task};

#[derive(Default)]
pub(super) struct MemberSteps {
    /// Before the staying members get their new files, which revoke the leaving ones.
    pub(super) first: Vec<Step>,
    pub(super) arrivals: Vec<Step>,
    /// The nodes whose copying and starting these steps include.
    pub(super) handled: Vec<String>,
}

pub(super) fn steps(plan: &Plan, is_first: bool) -> MemberSteps {
    if let Some(halt) = external_etcd::change_of_topology(plan) {
        return MemberSteps {
            first: vec![halt],
            ..MemberSteps::default()
        };
    }
    let mut steps = of_etcd(plan, is_first);
    if plan.inputs.blueprint.cluster.kubernetes.external_etcd {
        external_etcd::add_control_plane(plan, is_first, &mut steps);
    }
    steps
}

fn of_etcd(plan: &Plan, is_first: bool) -> MemberSteps {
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
    let mut steps = MemberSteps::default();
    if is_first && !running.is_empty() {
        let nodes = running.iter().map(|member| member.name.clone()).collect();
        steps.arrivals.push(Task::StartCluster { nodes }.into());
    }
    let Some(stayer) = running
        .iter()
        .find(|m| !m.bootstrap)
        .or(running.first())
        .filter(|_| has_etcd)
    else {
        if has_etcd && !leaving.is_empty() {
            let text = "No member would be left to carry etcd's data. Add the new members first, and retire the old ones in a later run.";
            steps
                .first
                .push(Step::halt(leaving.iter().map(|m| &m.name), text));
        }
        return steps;
    };
    let mut writer = Writer {
        steps,
        stayer,
        running: &running,
        plan,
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
    writer.steps
}

struct Writer<'a> {
    steps: MemberSteps,
    /// The member that commands are run on: one that is there before and after.
    stayer: &'a Member,
    running: &'a [&'a Member],
    plan: &'a Plan<'a>,
}

impl<'a> Writer<'a> {
    fn leave(&mut self, member: &Member, size: usize) {
        let (name, staying) = (&member.name, self.running.len());
        // Those that leave may be dead already, and cannot be counted on to vote.
        if staying <= size / 2 {
            self.steps.first.push(Step::caution_for([name], format!(
                "Removing {name} takes {} of {size} members, and only {staying} will stay. Keep it running until it is removed; if it is dead, quorum is already lost.",
                size / 2 + 1
            )));
        }
        let remove = Task::RemoveMember(self.change(member, self.stayer));
        let stop = Task::Stop { node: name.clone() };
        self.steps.first.extend([remove, stop].map(Step::from));
    }

    fn relocate(&mut self, member: &'a Member, old: &Member) {
        let name = member.name.as_str();
        let is_in_the_way = |other: &&&Member| {
            other.peer_url == member.peer_url && !self.steps.handled.contains(&other.name)
        };
        if let Some(other) = self.running.iter().find(is_in_the_way) {
            self.steps.arrivals.push(Step::halt([name], format!(
                "{name} takes the address that {} still has, which a running etcd refuses. If it is running, undo this edit and issue again; then move one member a run, through a spare address.",
                other.name
            )));
            return;
        }
        if self.running.len() <= 2 {
            let text =
                format!("With fewer than three members, etcd has no quorum while {name} moves.");
            self.steps.arrivals.push(Step::caution_for([name], text));
        }
        // It answers at its old address until its own turn, and at its new one after.
        let has_moved = |other: &Member| self.steps.handled.contains(&other.name);
        let mut hosts = self
            .running
            .iter()
            .copied()
            .filter(|other| !has_moved(other));
        let host = hosts.find(|other| other.name != name).unwrap_or(old);
        let update = Task::UpdateMember {
            change: self.change(old, host),
            new_peer_url: member.peer_url.clone(),
        };
        if member.joined {
            self.steps.arrivals.push(Step::caution_for([name], format!(
                "If `etcdctl member list` shows {name} as a learner, the next command fails on purpose, since an update would corrupt its entry. Then `member remove` it, `member add {name} --learner --peer-urls={}`, start it with no etcd data, and `member promote` it.",
                shell_word(&member.peer_url)
            )));
        }
        let restart = Task::RestartMoved { node: name.into() };
        let tasks = [update, self.copy(name), restart];
        self.steps.arrivals.extend(tasks.map(Step::from));
        self.steps.handled.push(name.to_owned());
        if self.stayer.name == name {
            self.stayer = member;
        }
    }

    fn join(&mut self, member: &Member, is_copied: bool) {
        let name = member.name.as_str();
        let change = self.change(member, self.stayer);
        // Without our settings, the installer's own join adds the member.
        let has_settings = change.env_file.is_some();
        let is_external = self.plan.inputs.blueprint.cluster.kubernetes.external_etcd;
        if !member.joined && has_settings && !is_external {
            self.steps.arrivals.push(Step::halt([name], format!(
                "{name} is set up to found the cluster with the others. If etcd is already running, set `join = true` on {name} and issue again; otherwise it starts a second cluster."
            )));
            return;
        }
        self.steps.handled.push(name.to_owned());
        let mut tasks = Vec::from_iter((!is_copied).then(|| self.copy(name)));
        let node = name.to_owned();
        if has_settings || is_external {
            // A learner has no vote, so the cluster keeps its quorum even if this one never starts.
            tasks.push(Task::AddLearner(change.clone()));
            tasks.extend(is_external.then(|| external_etcd::join_settings(name)));
            tasks.extend([Task::StartMember { node }, Task::PromoteMember(change)]);
        } else {
            tasks.push(Task::Join { node });
        }
        self.steps
            .arrivals
            .extend(tasks.into_iter().map(Step::from));
    }

    fn copy(&self, node: &str) -> Task {
        Task::CopyFolders {
            nodes: vec![node.to_owned()],
            dir: self.plan.inputs.blueprint.cluster.install_dir().to_owned(),
            reloads: false,
            new_cas: false,
            node_keys: false,
        }
    }

    fn change(&self, member: &Member, host: &Member) -> MemberChange {
        MemberChange {
            member: member.name.clone(),
            peer_url: member.peer_url.clone(),
            on: host.name.clone(),
            endpoint: host.client_url.clone(),
            env_file: self.etcdctl_env(&host.name),
        }
    }

    /// The installed settings file that gives etcdctl a certificate, whatever the profile calls it.
    fn etcdctl_env(&self, node: &str) -> Option<String> {
        let blueprint = self.plan.inputs.blueprint;
        let sets_it = |line: &[u8]| {
            (line.strip_prefix(b"export ").unwrap_or(line)).starts_with(b"ETCDCTL_CERT=")
        };
        let folder = blueprint
            .folders
            .iter()
            .find(|folder| folder.name == node)?;
        let (path, _) = folder
            .settings
            .iter()
            .find(|(path, rule)| match &rule.content {
                Content::Env(variables) => variables.iter().any(|(name, _)| name == "ETCDCTL_CERT"),
                Content::Text(_) => self
                    .plan
                    .contents(path)
                    .is_some_and(|text| lines(text).any(sets_it)),
            })?;
        let dir = blueprint.cluster.install_dir().trim_end_matches('/');
        Some(format!("{dir}/{}", folder.relative(path)))
    }
}
