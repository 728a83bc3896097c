//! What is left to do once the store has changed, in an order that keeps the cluster up.

use std::collections::HashSet;

use super::key::LeafKey;
use super::membership::{self, MemberSteps};
use super::plan::Plan;
use super::{answers, cautions, kubeadm, requests};
use crate::base::groups::distinct;
use crate::base::text::{list, shell_word};
use crate::model::inventory::folder_of;
use crate::model::profile::Protocol;
use crate::report::{Action, ActionKind, NodeFile, Step, StepKind, Task};

pub(super) fn after_plan(plan: &Plan, actions: &[Action]) -> Vec<Step> {
    let mut steps = after_issue(plan, actions);
    if steps.is_empty() && plan.inputs.record.actions().is_empty() {
        return steps;
    }
    let mut lost = cautions::lost_roots(plan);
    if !lost.is_empty() && !is_first(plan) {
        // No command here: one that was followed unread would replace what the cluster runs on.
        lost.push(Step::caution("Only for a cluster that starts over: `certspan issue --create-ca` makes what is missing."));
        return lost;
    }
    let mut command = command(plan);
    let options = plan.inputs.options;
    for (given, flag) in [
        (&options.requests, " --csr DIR"),
        (&options.signed, " --signed DIR"),
    ] {
        command.extend(given.iter().next().map(|_| flag));
    }
    if requests::foreseen(plan).is_some() {
        return vec![Step::suggest(
            "Write the requests, and see what waits:",
            command,
        )];
    }
    steps.insert(0, Step::suggest("Write these changes:", command));
    steps
}

/// The call of `issue` with this plan's flags, but for the folders that it was given.
pub(super) fn command(plan: &Plan) -> String {
    let options = plan.inputs.options;
    let mut command = String::from("certspan issue");
    for (is_set, flag) in [
        (plan.inputs.cas.iter().any(|ca| ca.is_new), "create-ca"),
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
                .map(|name| format!(" --{flag} {}", shell_word(name))),
        );
    }
    command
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

    let MemberSteps {
        first,
        arrivals,
        handled,
    } = membership::steps(plan, is_first);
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

    steps.extend(answers::caution(plan));
    steps.extend(first);
    if !clients.is_empty() && !is_first {
        let folders = clients.into_iter().map(str::to_owned).collect();
        steps.push(Task::HandOut { folders }.into());
    }
    if !copies.is_empty() {
        let copy = Task::CopyFolders {
            nodes: copies.into_iter().map(str::to_owned).collect(),
            dir: inputs.blueprint.cluster.install_dir().to_owned(),
            reloads: !is_first && restarts.is_empty(),
            new_cas: is_first && !cautions::lost_roots(plan).is_empty(),
            node_keys: (plan.each_leaf())
                .any(|(_, leaf)| matches!(leaf.key, LeafKey::Elsewhere(_))),
        };
        steps.push(copy.into());
    }
    steps.extend(leftovers(plan, &staying));
    steps.extend(arrivals);
    steps.extend(restarts);
    steps
        .extend(kubeadm::new_sans(plan).filter(|_| inputs.blueprint.cluster.profile.is_kubeadms()));
    steps.push(Task::Validate.into());
    if !inputs.record.state.encrypted_to.is_empty() {
        let copies = steps.iter_mut().filter(|step| step.kind == StepKind::Copy);
        copies.for_each(|step| step.text.insert_str(0, EXPORT));
    }
    steps
}

pub(super) fn is_first(plan: &Plan) -> bool {
    plan.roster.before.is_empty() && plan.inputs.inventory.below("nodes").next().is_none()
}

/// A copy removes nothing, and what the store has taken back may be a CA's key.
fn leftovers(plan: &Plan, changes: &[&Action]) -> Option<Step> {
    let leaves = plan.inputs.blueprint.folders.iter().flat_map(|f| &f.leaves);
    // Such a key has left the store because the node has its own under that name.
    let own_keys: HashSet<_> = leaves.map(|leaf| leaf.packaging.key_path()).collect();
    let gone =
        (changes.iter()).filter(|c| c.action == ActionKind::Retire && !own_keys.contains(&c.path));
    let files = Vec::from_iter(gone.filter_map(|change| {
        Some(NodeFile {
            node: change.node.clone()?,
            path: change.path.splitn(3, '/').nth(2)?.to_owned(),
        })
    }));
    let dir = plan.inputs.blueprint.cluster.install_dir().to_owned();
    (!files.is_empty()).then(|| Task::DeleteFiles { dir, files }.into())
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
    let files = distinct(
        loaded_once
            .clone()
            .filter_map(|change| change.path.rsplit('/').next()),
    );
    let mut steps = Vec::new();

    let revoked = distinct(inputs.record.newly_revoked().map(|issued| &*issued.ca));
    let cas = (0..inputs.cas.len()).filter(|ca| revoked.contains(&inputs.cas[*ca].name));
    let listed: Vec<_> = cas
        .clone()
        .filter(|ca| {
            cluster.profile.has_revocation_list(*ca) && inputs.cas[*ca].list_signer.is_some()
        })
        .collect();
    let unlisted: Vec<_> = cas
        .filter(|ca| !inputs.enforces_revocation(inputs.cas[*ca].name))
        .collect();
    if !listed.is_empty() {
        let readers = inputs.blueprint.folders.iter().filter(|folder| {
            (folder.bundles.iter())
                .any(|bundle| bundle.crl.is_some() && listed.contains(&bundle.cas[0]))
        });
        nodes.extend(readers.map(|folder| folder.name).filter(is_ours));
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
    if cluster.profile.is_kubeadms() && listed.is_empty() {
        steps.extend(kubeadm::restarts(plan, loaded_once.copied()));
        return steps;
    }
    let restart = Task::Restart {
        nodes: nodes.into_iter().map(str::to_owned).collect(),
        files: files.into_iter().map(str::to_owned).collect(),
        revoked: !listed.is_empty(),
    };
    steps.push(restart.into());
    steps
}

/// A server that reloads an encrypted key stops answering.
const EXPORT: &str = "The store is encrypted, so in place of each folder take what `certspan export node NAME DIR` writes. ";
