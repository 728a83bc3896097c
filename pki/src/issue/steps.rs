//! What is left to do once the store has changed, in an order that keeps the cluster up.

use std::collections::HashSet;

use super::key::LeafKey;
use super::membership::{self, Turns};
use super::plan::Plan;
use crate::groups::distinct;
use crate::inventory::folder_of;
use crate::profile::Protocol;
use crate::report::{Action, ActionKind, Step, StepKind};
use crate::state::State;
use crate::text::{list, shell_word};

const NOWHERE: [&str; 0] = [];

pub(super) fn after_plan(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let mut steps = after_issue(plan, actions);
    if steps.is_empty() {
        return steps;
    }
    let options = plan.inputs.options;
    let mut command = String::from("certspan issue");
    for (is_set, flag) in [
        (plan.inputs.cas.iter().any(|ca| ca.is_new), "create-ca"),
        (options.renew, "renew"),
        (options.rekey, "rekey"),
        (options.drop_sans, "drop-sans"),
        (options.requests.iter().next().is_some(), "csr DIR"),
    ] {
        command.extend(is_set.then(|| format!(" --{flag}")));
    }
    for (flag, names) in [("only", &options.only), ("replace", &options.replace)] {
        command.extend(
            names
                .iter()
                .map(|name| format!(" --{flag} {}", shell_word(name))),
        );
    }
    steps.insert(
        0,
        Step::new(StepKind::Run, NOWHERE, "Write these changes:").running(command),
    );
    steps
}

pub(super) fn after_refusal() -> Vec<Step> {
    vec![caution(
        "Nothing was written, because these certificates would not work.",
    )]
}

pub(super) fn after_issue(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let changes: Vec<&Action> = actions
        .iter()
        .filter(|action| action.action != ActionKind::Keep)
        .collect();
    if changes.is_empty() {
        return Vec::new();
    }
    let inputs = &plan.inputs;
    let is_first =
        plan.roster.before.is_empty() && inputs.inventory.below("nodes").next().is_none();
    let new_cas = inputs.cas.iter().filter(|ca| ca.is_new && !is_first);
    let mut steps: Vec<Step> = new_cas
        .map(|ca| caution(format!(
            "CA \"{}\" was missing, so this is a new one that nothing trusts yet. If the cluster is running, restore the old CA instead.",
            ca.name
        )))
        .collect();

    let Turns {
        first,
        arrivals,
        handled,
    } = membership::turns(plan, is_first);
    let is_ours = |node: &&str| !handled.iter().any(|other| other == node);
    let mut staying: Vec<_> = changes
        .into_iter()
        .filter(|c| !plan.roster.retired_folders.contains(&c.path))
        .collect();
    // A node gets its new certificate before the others get the list that revokes its old one.
    staying.sort_by_key(|change| change.action != ActionKind::Reissue);
    let copies = distinct(
        staying
            .iter()
            .filter_map(|change| change.node.as_deref())
            .filter(|node| is_first || is_ours(node)),
    );
    let clients = distinct(
        staying
            .iter()
            .map(|change| folder_of(&change.path))
            .filter(|f| f.starts_with("clients/")),
    );
    let restarts = if is_first {
        Vec::new()
    } else {
        restarts(plan, &staying, &is_ours)
    };

    steps.extend(first);
    if !clients.is_empty() && !is_first {
        let text = format!("Put the new {} wherever it is used.", list(clients));
        steps.push(Step::new(StepKind::Copy, NOWHERE, text));
    }
    if !copies.is_empty() {
        let mut step = copy(inputs.blueprint.cluster.install_dir(), &copies);
        if !is_first && restarts.is_empty() {
            step.text.push_str(" They need no restart.");
        }
        if plan
            .each_leaf()
            .any(|(_, leaf)| matches!(leaf.key, LeafKey::Elsewhere(_)))
        {
            step.text.push_str(" On a node that sent requests, let `certspan csr --node NODE --install FOLDER` do it.");
        }
        steps.push(step);
    }
    steps.extend(leftovers(plan, &staying));
    steps.extend(arrivals);
    steps.extend(restarts);
    steps.push(
        Step::new(StepKind::Run, NOWHERE, "Confirm that every link works:")
            .running("certspan validate --wait 2m"),
    );
    steps
}

/// A copy removes nothing, and what the store has taken back may be a CA's key.
fn leftovers(plan: &Plan, changes: &[&Action]) -> Option<Step> {
    let leaves = plan.inputs.blueprint.folders.iter().flat_map(|f| &f.leaves);
    // Such a key has left the store because the node has its own under that name.
    let own_keys: HashSet<_> = leaves.map(|leaf| leaf.packaging.key_path()).collect();
    let gone =
        (changes.iter()).filter(|c| c.action == ActionKind::Retire && !own_keys.contains(&c.path));
    let nodes = distinct(gone.clone().filter_map(|change| change.node.as_deref()));
    let files = distinct(gone.filter_map(|change| change.path.splitn(3, '/').nth(2)));
    let text = format!(
        "On {}, delete what has left the store once nothing uses it: {}.",
        list(&nodes),
        list(files)
    );
    (!nodes.is_empty()).then(|| Step::new(StepKind::Caution, nodes, text))
}

fn restarts(plan: &Plan, changes: &[&Action], is_ours: &dyn Fn(&&str) -> bool) -> Vec<Step> {
    let (inputs, cluster) = (&plan.inputs, plan.inputs.blueprint.cluster);
    let loaded_once = changes
        .iter()
        .filter(|change| change.restart && change.node.as_deref().is_some_and(|n| is_ours(&n)));
    let mut nodes: Vec<_> = loaded_once
        .clone()
        .filter_map(|change| change.node.as_deref())
        .collect();
    let files = distinct(loaded_once.filter_map(|change| change.path.rsplit('/').next()));
    let mut reasons: Vec<_> = (!files.is_empty())
        .then(|| format!("what changed in {} is read only at start", list(files)))
        .into_iter()
        .collect();
    let mut steps = Vec::new();

    let before = State::load(cluster, inputs.inventory)
        .unwrap_or_default()
        .revoked_serials();
    let revoked = inputs
        .state
        .issued
        .iter()
        .filter(|issued| issued.revoked.is_some() && !before.contains(&issued.serial));
    let (listed, unlisted): (Vec<usize>, Vec<usize>) = (0..inputs.cas.len())
        .filter(|ca| {
            revoked
                .clone()
                .any(|issued| issued.ca == inputs.cas[*ca].name)
        })
        .partition(|ca| cluster.profile.has_revocation_list(*ca));
    if !listed.is_empty() {
        let readers = inputs.blueprint.folders.iter().filter(|folder| {
            (folder.bundles.iter())
                .any(|bundle| bundle.crl.is_some() && listed.contains(&bundle.cas[0]))
        });
        nodes.extend(readers.map(|folder| folder.name).filter(is_ours));
        reasons
            .push("a connection that is already open outlives its certificate's revocation".into());
    }
    if !listed.is_empty() && plan.leaves.iter().any(Option::is_none) {
        steps.push(caution("The folders that were left out do not have this revocation until `certspan issue` runs for all."));
    }
    if !unlisted.is_empty() {
        steps.push(caution(format!(
            "No server reads a revocation list for CA {}, so the old certificates work until they expire. If their keys are not destroyed, rotate the CA.",
            list(unlisted.iter().map(|ca| format!("\"{}\"", inputs.cas[*ca].name)))
        )));
    }

    let nodes = distinct(nodes);
    if nodes.is_empty() {
        return steps;
    }
    let members = &inputs.state.members;
    let has_etcd = cluster
        .profile
        .services
        .iter()
        .any(|s| s.protocol == Protocol::EtcdPeer);
    if has_etcd
        && members.len() <= 2
        && members
            .iter()
            .any(|member| nodes.contains(&member.name.as_str()))
    {
        steps.push(caution(
            "With fewer than three members, etcd has no quorum during each restart.",
        ));
    }
    let why = reasons.join(", and ");
    let text = match nodes.as_slice() {
        [node] => format!("Restart {node}: {why}."),
        _ => format!(
            "Restart {}, one at a time, waiting until each is healthy: {why}.",
            list(&nodes)
        ),
    };
    steps.push(Step::new(StepKind::Restart, nodes, text));
    steps
}

pub(super) fn copy(install_dir: &str, nodes: &[&str]) -> Step {
    let text = match nodes {
        [node] => format!("Copy the contents of nodes/{node} to {install_dir} on {node}."),
        _ => format!(
            "Copy the contents of nodes/NODE to {install_dir} on each of {}.",
            list(nodes)
        ),
    };
    Step::new(StepKind::Copy, nodes, text)
}

fn caution(text: impl Into<String>) -> Step {
    Step::new(StepKind::Caution, NOWHERE, text)
}
