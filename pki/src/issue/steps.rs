//! What is left to do once the store has changed, in an order that keeps the cluster up.

use super::membership::{self, Turns};
use super::plan::Plan;
use crate::groups::distinct;
use crate::inventory::folder_of;
use crate::report::{Action, ActionKind, Step, StepKind};
use crate::text::list;

const NOWHERE: [&str; 0] = [];

pub(super) fn after_plan(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let mut steps = after_issue(plan, actions);
    if !steps.is_empty() {
        let options = plan.inputs.options;
        let mut command = String::from("certspan issue");
        let needs_ca = plan.inputs.cas.iter().any(|ca| ca.is_new);
        for (is_set, flag) in [
            (needs_ca, "create-ca"),
            (options.renew, "renew"),
            (options.rekey, "rekey"),
            (options.drop_sans, "drop-sans"),
        ] {
            command.extend(is_set.then(|| format!(" --{flag}")));
        }
        for (flag, names) in [("only", &options.only), ("replace", &options.replace)] {
            command.extend(
                names
                    .iter()
                    .map(|name| format!(" --{flag} {}", crate::text::shell_word(name))),
            );
        }
        steps.insert(
            0,
            Step::new(StepKind::Run, NOWHERE, "Write these changes:").running(command),
        );
    }
    steps
}

pub(super) fn after_refusal() -> Vec<Step> {
    let text = "Nothing was written, because these certificates would not work.";
    vec![Step::new(StepKind::Caution, NOWHERE, text)]
}

pub(super) fn after_issue(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let changes = actions
        .iter()
        .filter(|action| action.action != ActionKind::Keep);
    if changes.clone().next().is_none() {
        return Vec::new();
    }
    let (inputs, cluster) = (&plan.inputs, plan.inputs.blueprint.cluster);
    let is_first =
        plan.roster.before.is_empty() && inputs.inventory.below("nodes").next().is_none();
    let mut steps = Vec::new();
    for ca in inputs.cas.iter().filter(|ca| ca.is_new && !is_first) {
        let text = format!(
            "CA \"{}\" was missing, so this is a new one that nothing trusts yet. If the cluster is running, restore the old CA instead.",
            ca.name
        );
        steps.push(Step::new(StepKind::Caution, NOWHERE, text));
    }

    let Turns {
        first,
        arrivals,
        handled,
    } = membership::turns(plan, is_first);
    steps.extend(first);
    let retired = |action: &&Action| plan.roster.retired_folders.contains(&action.path);
    let nodes = changes
        .clone()
        .filter(|action| !retired(action))
        .filter_map(|action| action.node.as_deref());
    let nodes: Vec<_> = distinct(nodes)
        .into_iter()
        .filter(|node| is_first || !handled.iter().any(|h| h == node))
        .collect();
    if !nodes.is_empty() {
        steps.push(copy(cluster.install_dir(), &nodes));
    }
    steps.extend(arrivals);

    let restarts = distinct(
        changes
            .clone()
            .filter(|action| action.restart)
            .filter_map(|action| action.node.as_deref()),
    );
    let restarts: Vec<_> = restarts
        .into_iter()
        .filter(|node| !handled.iter().any(|h| h == node))
        .collect();
    if !restarts.is_empty() {
        let files = distinct(
            changes
                .clone()
                .filter(|a| a.restart)
                .filter_map(|a| a.path.rsplit('/').next()),
        );
        steps.push(restart(
            &restarts,
            &format!("{} is read only at start", list(files)),
        ));
    } else if !is_first && !nodes.is_empty() && handled.is_empty() {
        if let Some(step) = steps.last_mut() {
            step.text.push_str(" No restart is needed.");
        }
    }
    let clients = distinct(
        changes
            .filter(|a| !retired(a))
            .map(|a| folder_of(&a.path))
            .filter(|f| f.starts_with("clients/")),
    );
    if !clients.is_empty() && !is_first {
        steps.push(Step::new(
            StepKind::Copy,
            NOWHERE,
            format!("Hand {} to where it is used.", list(clients)),
        ));
    }
    steps.push(
        Step::new(StepKind::Run, NOWHERE, "Confirm that every link works:")
            .running("certspan validate --wait 2m"),
    );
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

pub(crate) fn restart(nodes: &[&str], why: &str) -> Step {
    let text = match nodes {
        [node] => format!("Restart {node}: {why}."),
        _ => format!(
            "Restart {}, one at a time, waiting until each is healthy: {why}.",
            list(nodes)
        ),
    };
    Step::new(StepKind::Restart, nodes, text)
}
