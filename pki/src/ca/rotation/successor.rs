//! Which CA takes over, and what a person must know about it.

use super::Move;
use crate::base::error::Error;
use crate::ca::authority::{Issuer, common_name, is_requested};
use crate::ca::import::SuppliedCa;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::report::Step;
use crate::x509::{BACKDATE, DistinguishedName};

#[derive(Clone, Copy)]
pub(crate) enum Successor<'a> {
    Supplied(&'a SuppliedCa),
    /// A new root: on the key at `uri`, or else on one that is made in the store.
    Root {
        uri: Option<&'a str>,
        /// Whatever the old CA was, even under another's root or with its key held elsewhere.
        is_meant: bool,
    },
}

/// A new root in the store would put a key there that someone took care to keep out.
pub(super) fn refuse_key_in_store(name: &str, current: &Issuer) -> Result<(), Error> {
    current.held.as_ref().map_or(Ok(()), |_| {
        Err(Error::argument(
            format!("the key of CA \"{name}\" is not in the store, and its successor's would be"),
            format!(
                "run `certspan ca rotate {name} --key URI`, or bring a CA with --cert; for a key in \
                 the store, add --self-signed"
            ),
        ))
    })
}

/// Someone put this CA under a root, or is about to, and a new root would undo that unasked.
pub(super) fn refuse_new_root(
    inventory: &Inventory,
    name: &str,
    current: &Issuer,
) -> Result<(), Error> {
    let cause = match root_above(current) {
        Some(root) => format!(
            "CA \"{name}\" is an intermediate under {root}, and its successor would be self-signed"
        ),
        None if is_requested(inventory, name) => {
            format!("a request for the successor of CA \"{name}\" awaits its answer")
        }
        None => return Ok(()),
    };
    let help = format!(
        "have the request from `certspan ca csr {name}` signed, then run `certspan ca rotate {name} \
         --cert FILE`; to leave that root on purpose, add --self-signed"
    );
    Err(Error::argument(cause, help))
}

/// What must be read before the first stage is copied.
pub(super) fn cautions(blueprint: &Blueprint, step: &Move) -> Vec<Step> {
    let mut texts = Vec::new();
    if step.from == 0 {
        texts.extend(change_of_root(blueprint, step));
        texts.extend(step.new.is_keyless().then(|| format!(
            "The new CA \"{}\" only answers requests. From stage 3 there is no CRL, and nothing can be revoked. It signs no probe certificate either, so the later stages need --force.",
            step.name
        )));
    }
    texts.into_iter().map(Step::caution).collect()
}

fn change_of_root(blueprint: &Blueprint, step: &Move) -> Option<String> {
    let (old, name) = (&step.old.certificate, &step.name);
    let root = match root_above(&step.old) {
        Some(root) if root_above(&step.new) == Some(root) => return None,
        Some(root) => root,
        None if is_named_by_profile(blueprint, step) => return None,
        None => old.subject(),
    };
    Some(format!(
        "The new CA \"{name}\" is not under {root}. From stage 2, whatever trusts only that root refuses this cluster. To stay, run `certspan ca rotate {name} --back` before you copy."
    ))
}

/// An imported root keeps its own name, and may be trusted far beyond the cluster.
fn is_named_by_profile(blueprint: &Blueprint, step: &Move) -> bool {
    let (cluster, old) = (blueprint.cluster, &step.old.certificate);
    let made = old.not_before().plus(BACKDATE);
    let ours = common_name(cluster, step.ca, made);
    (ours.ok().zip(old.subject().common_name())).is_some_and(|(ours, name)| name.starts_with(&ours))
}

fn root_above(issuer: &Issuer) -> Option<&DistinguishedName> {
    let top = issuer.top();
    (!issuer.above.is_empty() || !top.is_self_issued()).then(|| top.issuer())
}
