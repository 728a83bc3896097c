//! Replacing a CA in four stages, each of which leaves every link working.
//!
//! | Stage | Signs | Trusted |
//! |---|---|---|
//! | 1 | old | old and new |
//! | 2 | new | old and new |
//! | 3 | new | new |
//! | 4 | finished, which is stage 0 again | |

#[cfg(feature = "net")]
mod change;
#[cfg(feature = "net")]
pub(crate) mod evidence;
#[cfg(feature = "net")]
mod kubeadm;
#[cfg(feature = "net")]
mod successor;

#[cfg(feature = "net")]
pub(crate) use change::{Change, Move};
#[cfg(feature = "net")]
pub(crate) use successor::Successor;

use crate::base::error::Error;
use crate::base::text::{hex, list};
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{
    CURRENT, NEXT, PREVIOUS, REQUESTS, first_certificate, held_at, path, shown,
};
use crate::ca::issue::{IssueOptions, plan};
use crate::ca::record::{Encryption, Record};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::{Cluster, Description};
use crate::model::inventory::Inventory;
use crate::model::state::State;
use crate::report::{CaStatus, Report, Skipped, Step, Task};
use crate::x509::Certificate;

/// Each CA of a store, with its expiry and the stage of any rotation. It dials nothing.
pub fn ca_status(
    cluster: &Cluster,
    inventory: &Inventory,
    now: Timestamp,
) -> Result<Report, Error> {
    let state = Record::load(&Blueprint::expand(&cluster.0)?, inventory, now)?.state;
    let cas = statuses(&cluster.0, inventory, &state);
    if cas.is_empty() {
        let why = "the store has no CA; check --dir".into();
        return Err(Error::NothingToCheck { why });
    }
    let planned = plan(cluster, inventory, &IssueOptions::at(now))?;
    let mut report = Report::new("ca status", now);
    report.cluster.clone_from(&planned.cluster);
    if planned.changes().next().is_some() {
        let text = "The store differs from the cluster file. See how with:";
        report.steps.push(Step::suggest(text, "certspan plan"));
    }
    report.steps.extend(onward(&state));
    report.findings = planned.findings;
    report.certificates = planned.certificates.into_iter().filter(|c| c.ca).collect();
    report.skipped.extend(Encryption::skipped(inventory));
    let held = cas.iter().filter_map(|ca| ca.signer.as_ref());
    let held = list(held.filter(|held| *held != REQUESTS));
    report.skipped.extend((!held.is_empty()).then(|| Skipped {
        what: format!("whether {held} can sign"),
        why: "a signer is called only when there is something to sign".into(),
    }));
    report.cas = cas;
    report.settle();
    Ok(report)
}

fn statuses(cluster: &Description, inventory: &Inventory, state: &State) -> Vec<CaStatus> {
    let status = |name: &String| {
        let signer = certificate(inventory, name, CURRENT)?;
        let stage = stage_of(state, name);
        let other = match stage {
            0 => None,
            1 => certificate(inventory, name, NEXT),
            _ => certificate(inventory, name, PREVIOUS),
        };
        Some(CaStatus {
            name: name.clone(),
            stage,
            subject: signer.subject().to_string(),
            sha256: hex(signer.sha256()),
            not_after: signer.not_after(),
            other: other.map(|other| other.subject().to_string()),
            signer: held_at(inventory, name, CURRENT).map(|held| shown(&held)),
        })
    };
    let cas = cluster.profile.cas.iter();
    cas.filter_map(|ca| status(&ca.name)).collect()
}

fn stage_of(state: &State, name: &str) -> u8 {
    state.rotation.get(name).copied().unwrap_or(0)
}

fn certificate(inventory: &Inventory, name: &str, base: &str) -> Option<Certificate> {
    first_certificate(inventory.get(&path(name, base, "crt"))?)
}

/// The call that continues the rotations under way.
fn onward(state: &State) -> Option<Step> {
    let stage = *state.rotation.values().min()?;
    Some(Task::RotateCa { stage }.into())
}
