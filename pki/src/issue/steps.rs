//! What is left to do once the store has changed, in an order that keeps the cluster up.

use std::collections::HashSet;

use super::cautions;
use super::key::LeafKey;
use super::membership::{self, Turns};
use super::plan::Plan;
use crate::groups::distinct;
use crate::inventory::folder_of;
use crate::profile::Protocol;
use crate::report::{Action, ActionKind, Step, StepKind};
use crate::text::{list, shell_word};

const NOWHERE: [&str; 0] = [];

pub(super) fn after_plan(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let mut steps = after_issue(plan, actions);
    if steps.is_empty() && plan.inputs.record.recovered.is_none() {
        return steps;
    }
    let mut lost = cautions::lost_roots(plan);
    if !lost.is_empty() && !is_first(plan) {
        // No command here: one that was followed unread would replace what the cluster runs on.
        lost.push(Step::caution("Only for a cluster that starts over: `certspan issue --create-ca` makes what is missing."));
        return lost;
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
    steps.insert(0, Step::here("Write these changes:", command));
    steps
}

pub(super) fn after_refusal() -> Vec<Step> {
    vec![Step::caution(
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
    let is_first = is_first(plan);
    let mut steps = match is_first {
        true => Vec::new(),
        false => cautions::before_copying(plan),
    };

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
        if is_first && !cautions::lost_roots(plan).is_empty() {
            step.text.push_str(" This is for a new cluster: one that runs would be cut off, so adopt it instead, with `certspan ca import`.");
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
    steps.push(Step::here(
        "Confirm that every link works:",
        "certspan validate --wait 2m",
    ));
    steps
}

fn is_first(plan: &Plan) -> bool {
    plan.roster.before.is_empty() && plan.inputs.inventory.below("nodes").next().is_none()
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

    let revoked = distinct(inputs.record.newly_revoked().map(|issued| &*issued.ca));
    let cas = (0..inputs.cas.len()).filter(|ca| revoked.contains(&inputs.cas[*ca].name));
    let listed: Vec<_> = cas
        .clone()
        .filter(|ca| cluster.profile.has_revocation_list(*ca))
        .collect();
    let unlisted: Vec<_> = cas
        .filter(|ca| !cluster.profile.enforces_revocation(inputs.cas[*ca].name))
        .collect();
    if !listed.is_empty() {
        let readers = inputs.blueprint.folders.iter().filter(|folder| {
            (folder.bundles.iter())
                .any(|bundle| bundle.crl.is_some() && listed.contains(&bundle.cas[0]))
        });
        nodes.extend(readers.map(|folder| folder.name).filter(is_ours));
        reasons
            .push("a connection that is already open outlives its certificate's revocation".into());
    }
    if !unlisted.is_empty() {
        steps.push(Step::caution(format!(
            "Not every server reads a revocation list for CA {}, so the old certificates work until they expire. If their keys are not destroyed, rotate the CA.",
            list(unlisted.iter().map(|ca| format!("\"{}\"", inputs.cas[*ca].name)))
        )));
    }

    let nodes = distinct(nodes);
    if nodes.is_empty() {
        return steps;
    }
    let members = &inputs.record.state.members;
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
        steps.push(Step::caution(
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
