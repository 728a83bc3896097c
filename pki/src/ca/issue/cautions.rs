//! What a person must know or do before any of a change's files is copied.

use super::plan::Plan;
use crate::base::name::Host;
use crate::model::blueprint::Folder;
use crate::model::state::key_pair_path;
use crate::report::{NodeAddress, Step, Task};
use crate::x509::verify::covers;
use crate::x509::{read_certificates, read_key};

/// For a store that has been issued before, and so may have a running cluster.
pub(super) fn before_copying(plan: &Plan) -> Vec<Step> {
    let mut steps = lost_roots(plan);
    steps.extend(unknown_ca(plan));
    steps.extend(replaced_key_pair(plan));
    steps.extend(clock(plan));
    steps.extend(new_addresses(plan));
    steps
}

/// CAs and shared keys that are made although folders were issued under earlier ones.
pub(super) fn lost_roots(plan: &Plan) -> Vec<Step> {
    let inputs = &plan.inputs;
    let cas = inputs.cas.iter().filter(|ca| ca.is_new).map(|ca| {
        let name = ca.name;
        format!("CA \"{name}\" is missing from the store, and nothing trusts a new one. If the cluster is running, copy nothing: restore ca/{name}, and issue again.")
    });
    let rules = inputs.blueprint.cluster.profile.key_pairs.iter();
    let keys = (rules.zip(&plan.shared.key_pairs)).filter(|(_, found)| found.is_none());
    let keys = keys.map(|(rule, _)| {
        let name = &rule.name;
        format!("The key \"{name}\" is missing from the store, and a new one voids all that the old one signed. If the cluster is running, copy nothing: restore keys/{name}, and issue again.")
    });
    cas.chain(keys)
        .map(|text| Step::halt([""; 0], text))
        .collect()
}

/// A folder that runs on a CA which the store lacks may be from a rotation after its backup.
fn unknown_ca(plan: &Plan) -> Option<Step> {
    let inputs = &plan.inputs;
    if !plan.is_signing() || inputs.cas.iter().any(|ca| ca.is_new) {
        return None;
    }
    let read = |bytes| read_certificates(bytes).certificates;
    let stored = inputs.inventory.folder("ca");
    let stored = stored.filter(|(path, _)| path.ends_with(".crt"));
    let stored: Vec<_> = stored.flat_map(|(_, bytes)| read(bytes)).collect();
    let mut replaced = plan.each_leaf().filter(|(_, leaf)| leaf.reason.is_some());
    let (path, ca) = replaced.find_map(|(slot, _)| {
        let leaf = inputs.record.files.get(&slot)?.certificates.first()?;
        if stored.iter().any(|ca| leaf.is_signed_by(ca)) {
            return None;
        }
        let bundles = &inputs.blueprint.folders[slot.folder].bundles;
        bundles.iter().find_map(|bundle| {
            let mut cas = read(inputs.inventory.get(&bundle.path)?).into_iter();
            Some((&bundle.path, cas.find(|ca| leaf.is_signed_by(ca))?))
        })
    })?;
    Some(Step::halt(
        [""; 0],
        format!(
            "{path} trusted {}, which is not among the store's CAs. If the cluster runs on that CA, copy nothing: restore ca/ from a later backup, and issue again.",
            ca.subject()
        ),
    ))
}

/// The store's copy of a shared key outranks the folders', and may be a stray.
fn replaced_key_pair(plan: &Plan) -> Option<Step> {
    let inputs = &plan.inputs;
    let specs = inputs.blueprint.folders.iter().flat_map(|f| &f.key_pairs);
    let spec = specs.into_iter().find(|spec| {
        let old = inputs
            .inventory
            .get(&spec.key)
            .and_then(|bytes| read_key(bytes).ok());
        (old.zip(plan.shared.key_pairs[spec.rule].as_ref())).is_some_and(|(old, new)| {
            (new.public.as_ref()).is_some_and(|new| old.key.public_key() != new)
        })
    })?;
    let stored = key_pair_path(&inputs.blueprint.cluster.profile.key_pairs[spec.rule].name);
    Some(Step::halt(
        [""; 0],
        format!(
            "{} held another key than {stored}, and what that key signed will be refused. If the nodes' key is the right one, copy nothing: put it in {stored}, and issue again.",
            spec.key
        ),
    ))
}

/// A wrong clock makes sound certificates look out of date, and signs ones that no node accepts.
fn clock(plan: &Plan) -> Option<Step> {
    let now = plan.inputs.options.now;
    let (slot, leaf) = plan.each_leaf().find_map(|(slot, leaf)| {
        let current = leaf.current.as_ref().filter(|_| leaf.reason.is_some())?;
        (now < current.not_before() || now > current.not_after()).then_some((slot, current))
    })?;
    Some(Step::halt(
        [""; 0],
        format!(
            "This host's clock reads {now}, by which {} {}. If the clock is wrong, copy nothing: correct it, and issue again.",
            plan.inputs.blueprint.leaf(slot).path(),
            if now > leaf.not_after() {
                "had expired"
            } else {
                "was not valid yet"
            },
        ),
    ))
}

/// A server that is told to listen on an address that its host lacks does not start.
fn new_addresses(plan: &Plan) -> Option<Step> {
    let folders = &plan.inputs.blueprint.folders;
    let mut addresses = Vec::new();
    for (folder, leaves) in folders.iter().zip(&plan.leaves) {
        let (Some(node), Some(leaves)) = (folder.node.filter(|n| !n.is_worker()), leaves) else {
            continue;
        };
        let is_uncertified = |host: &Host| {
            let holding = leaves.iter().filter(|leaf| leaf.sans.contains(host));
            (holding.filter_map(|leaf| leaf.current.as_ref())).any(|old| !covers(old, host))
        };
        let is_new = |host: Host| is_uncertified(&host) || is_newly_set(plan, folder, &host);
        let new = node.addresses.iter().filter(|ip| is_new(Host::Ip(**ip)));
        addresses.extend(new.map(|address| NodeAddress {
            node: node.name.to_string(),
            address: *address,
        }));
    }
    (!addresses.is_empty()).then(|| Task::BringUp { addresses }.into())
}

/// Whether the folder's settings come to name `host` in a URL. A certificate that covers a whole
/// subnet does not change with an address.
fn is_newly_set(plan: &Plan, folder: &Folder, host: &Host) -> bool {
    let url = host.https_url(0);
    let url = url.trim_end_matches('0').as_bytes();
    let names_it = |text: &[u8]| memchr::memmem::find(text, url).is_some();
    folder.settings.iter().any(|(path, _)| {
        let old = plan.inputs.inventory.get(path);
        old.is_some_and(|old| !names_it(old)) && plan.contents(path).is_some_and(names_it)
    })
}
