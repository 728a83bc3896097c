//! Revoking an identity or a certificate.

use crate::blueprint::Blueprint;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::groups::distinct;
use crate::inventory::Inventory;
use crate::issue::{IssueOptions, Outcome, converge};
use crate::report::{Action, ActionKind, Code, Finding, Step, StepKind};
use crate::state::{Issued, State};
use crate::text::{count, list};

/// Revokes every unexpired certificate that a node or client ever had, or one serial (in hex) with
/// every other certificate for its key. Those keys are never certified again.
///
/// It then does what [`issue`](crate::issue) does, so a holder that is still in the cluster gets a
/// new key and certificate, and every revocation list is signed again.
pub fn revoke(
    cluster: &Cluster,
    inventory: &Inventory,
    target: &str,
    options: &IssueOptions,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let mut state = State::load(&cluster.0, inventory)?;
    let chosen = choose(&state, target)?;
    let revoked_before = state.revoked_serials();
    state.revoke(options.now, |issued| {
        chosen.iter().any(|c| c.serial == issued.serial)
    });
    let revoked: Vec<Issued> = (state.issued.iter())
        .filter(|issued| issued.revoked.is_some() && !revoked_before.contains(&issued.serial))
        .cloned()
        .collect();

    // A client that the cluster file has dropped would never be issued for again.
    let mut remaining = inventory.clone();
    let holders = distinct(revoked.iter().map(|issued| issued.holder.as_str()));
    let is_listed = |holder: &str| blueprint.folders.iter().any(|folder| folder.path == holder);
    let dropped: Vec<_> = holders
        .iter()
        .filter(|holder| holder.starts_with("clients/") && !is_listed(holder))
        .collect();
    for (path, _) in dropped.iter().flat_map(|holder| inventory.below(holder)) {
        remaining.remove(path);
    }
    // A revocation cannot wait for a node to send a request for a new key.
    let waiting = distinct(
        revoked
            .iter()
            .filter(|i| i.key_elsewhere)
            .filter_map(|i| i.holder.strip_prefix("nodes/")),
    );
    let mut options = options.clone();
    options.only = match waiting.is_empty() {
        true => Vec::new(),
        false => (blueprint.folders.iter().map(|f| f.name.to_owned()))
            .filter(|name| !waiting.contains(&name.as_str()))
            .collect(),
    };

    let mut outcome = converge("revoke", &blueprint, &remaining, state, &options)?;
    let report = &mut outcome.report;
    if report.actions.is_empty() {
        // A link could not be proved.
        outcome.inventory = inventory.clone();
        return Ok(outcome);
    }
    report
        .actions
        .extend(dropped.into_iter().map(|holder| Action {
            node: None,
            path: (*holder).to_owned(),
            action: ActionKind::Retire,
            reason: "revoked, and not in the cluster file".into(),
            restart: false,
        }));
    for node in waiting {
        let text = format!(
            "{node} keeps its own keys, and is cut off until new requests are signed with `certspan issue --csr DIR`. On {node}:"
        );
        report.steps.push(
            Step::new(StepKind::Run, [node], text)
                .running(format!("certspan csr --rekey --node {node}")),
        );
    }
    report.findings.push(receipt(target, &revoked));
    report.findings.extend(unenforced(&blueprint, &chosen));
    report.settle();
    Ok(outcome)
}

fn choose(state: &State, target: &str) -> Result<Vec<Issued>, Error> {
    let wanted = target.trim().to_ascii_lowercase();
    let digits = |serial: &str| {
        serial
            .trim_start_matches("0x")
            .replace([':', ' '], "")
            .trim_start_matches('0')
            .to_owned()
    };
    let name_of = |issued: &'_ Issued| {
        issued
            .holder
            .split_once('/')
            .map_or("", |(_, name)| name)
            .to_owned()
    };
    let chosen: Vec<Issued> = (state.issued.iter())
        .filter(|issued| {
            issued.holder == wanted
                || name_of(issued) == wanted
                || digits(&issued.serial) == digits(&wanted)
        })
        .cloned()
        .collect();
    match distinct(chosen.iter().map(|issued| &issued.holder)).as_slice() {
        [_] => Ok(chosen),
        [] => {
            let names = distinct(state.issued.iter().map(name_of));
            Err(Error::unknown(
                "node, client or serial with an unexpired certificate:",
                target,
                names.iter().map(String::as_str),
            ))
        }
        several => Err(Error::argument(
            format!("{target:?} names more than one holder"),
            format!("write one of: {}", list(several)),
        )),
    }
}

fn receipt(target: &str, revoked: &[Issued]) -> Finding {
    let serials: Vec<_> = revoked.iter().map(|issued| &issued.serial).collect();
    let finding = match revoked {
        [] => Finding::note(Code::Revoked, format!("{target} was already revoked")),
        _ => Finding::note(
            Code::Revoked,
            format!("revoked {}", count(revoked.len(), "certificate")),
        )
        .detail(list(&serials)),
    };
    finding
        .about(revoked.iter().map(|issued| &issued.holder))
        .evidence("serials", serials)
}

/// A revocation that no server will hear of must not pass for one that took effect.
fn unenforced(blueprint: &Blueprint, chosen: &[Issued]) -> Vec<Finding> {
    let profile = &blueprint.cluster.profile;
    let cas = profile
        .cas
        .iter()
        .enumerate()
        .filter(|(ca, _)| !profile.has_revocation_list(*ca));
    cas.filter_map(|(_, ca)| {
        let theirs = chosen.iter().filter(|issued| issued.ca == ca.name);
        let end = theirs.clone().map(|issued| issued.not_after).max()?;
        let finding = Finding::warning(
            Code::Revoked,
            format!("what CA \"{}\" signed still works, until {end}", ca.name),
        )
        .detail("this profile's servers read no revocation list for it; Kubernetes ignores them")
        .about(theirs.map(|issued| &issued.holder))
        .fix(format!(
            "remove that identity's permissions, or run `certspan ca rotate {}`",
            ca.name
        ));
        Some(finding)
    })
    .collect()
}
