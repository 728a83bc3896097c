//! The steps for a control plane whose etcd runs on other hosts, where no installer ties the two.

use super::membership::MemberSteps;
use super::plan::Plan;
use crate::base::text::{join, list, shell_word};
use crate::model::cluster::Node;
use crate::model::profile::Role;
use crate::model::state::Member;
use crate::report::{Step, Task};

/// Stops a change between stacked and external etcd, whose members share no data.
pub(super) fn change_of_topology(plan: &Plan) -> Option<Step> {
    let (cluster, before) = (plan.inputs.blueprint.cluster, &plan.roster.before);
    let other = match cluster.kubernetes.external_etcd {
        true => Role::ControlPlane,
        false => Role::Etcd,
    };
    let had_other_role = |member: &Member| {
        let mut nodes = cluster.nodes.iter().chain(&cluster.retired);
        nodes.any(|node| node.name.as_str() == member.name && node.role == other)
    };
    let old = before.iter().map(|member| &member.name);
    (!before.is_empty() && before.iter().all(had_other_role)).then(|| {
        let text = format!(
            "etcd moves from {} to {}, and none of these steps moves its data. If the cluster is running, first restore a snapshot on the new members, and point each API server at them; delete nothing before that.",
            list(old.clone()),
            list(cluster.etcd_members().map(|node| &node.name))
        );
        Step::halt(old, text)
    })
}

/// Adds to etcd's own steps those of the API servers that come, go, or must learn of its members.
pub(super) fn add_control_plane(plan: &Plan, is_first: bool, steps: &mut MemberSteps) {
    let (blueprint, roster) = (plan.inputs.blueprint, &plan.roster);
    let is_api_server = |node: &&Node| node.role == Role::ControlPlane;
    let new = Vec::from_iter(blueprint.new_api_servers(plan.inputs.inventory));
    let all = blueprint.cluster.nodes.iter().filter(is_api_server);
    let running = Vec::from_iter(all.map(|n| n.name.as_str()).filter(|n| !new.contains(n)));
    let repoint = |when: &str, urls: &str| {
        let text = format!(
            "{when}, give the API server of {} {}, one node at a time, and put the same URLs in `etcd.external.endpoints` of kubeadm's configuration.",
            list(&running),
            shell_word(&format!("--etcd-servers={urls}"))
        );
        (!running.is_empty() && !urls.is_empty()).then(|| Step::caution_for(&running, text))
    };

    let staying = (roster.before.iter()).filter(|old| !roster.leaving.contains(old));
    let (staying, all) = (urls(staying), urls(&plan.inputs.record.state.members));
    if !roster.leaving.is_empty() {
        (steps.first).splice(..0, repoint("Before a member is removed", &staying));
    }
    if !staying.is_empty() && staying != all {
        (steps.arrivals).extend(repoint("Once etcd's members are healthy", &all));
    }
    for node in blueprint.cluster.retired.iter().filter(is_api_server) {
        let name = &node.name;
        if roster.retired_folders.contains(&format!("nodes/{name}")) {
            let text = format!("Take the old {name} out with your installer, and delete its keys.");
            steps.first.push(Step::caution_for([name], text));
        }
    }
    for (index, name) in new.iter().enumerate() {
        let node = (*name).to_owned();
        let task = match is_first && index == 0 {
            true => Task::StartCluster { nodes: vec![node] },
            false => Task::Join { node },
        };
        steps.arrivals.push(task.into());
    }
}

/// A member that starts with a founder's settings would form a cluster of its own.
pub(super) fn join_settings(name: &str) -> Task {
    Task::Caution {
        nodes: vec![name.to_owned()],
        text: format!(
            "Give {name}'s etcd the `initial-cluster` that the last command printed, and `initial-cluster-state: existing`. In kubeadm's configuration they go in `etcd.local.extraArgs`."
        ),
        halts: true,
    }
}

fn urls<'m>(members: impl IntoIterator<Item = &'m Member>) -> String {
    join(members.into_iter().map(|member| &member.client_url), ",")
}
