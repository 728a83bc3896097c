//! Making a store's files match a cluster: `plan` says what that takes, and `issue` does it.

mod adopted;
mod answers;
mod cas;
mod cautions;
mod external_etcd;
mod files;
mod key;
mod kubeadm;
mod leaf;
mod lists;
mod membership;
mod package;
mod plan;
mod requests;
mod roster;
mod settings;
mod shared;
mod sign;
mod steps;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::record::{Encryption, Record};
use crate::judge::{ClusterFiles, Expected, Judge, predict};
use crate::model::blueprint::{Blueprint, Slot};
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::report::{ActionKind, Report, Step};
use crate::x509::crypto::Signer;
use plan::Plan;
pub(crate) use requests::Waiting;

/// What [`plan`] and [`issue`] may do. Start from [`Self::at`], and set fields.
///
/// It serialises without [`Self::signers`], [`Self::requests`] and [`Self::signed`].
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IssueOptions {
    /// The present time.
    pub now: Timestamp,
    /// Create a CA that is missing. Off by default, since a mistyped path would mint a second root.
    #[serde(default)]
    pub create_ca: bool,
    /// Reissue certificates whether they are due or not.
    #[serde(default)]
    pub renew: bool,
    /// Reissue certificates with new keys. By default a reissue keeps the key, so that a running
    /// server never reads half of a pair.
    #[serde(default)]
    pub rekey: bool,
    /// Let go of SANs that came with an adopted folder.
    #[serde(default)]
    pub drop_sans: bool,
    /// Touch only these nodes' and clients' folders; all if it is empty.
    #[serde(default)]
    pub only: Vec<String>,
    /// Nodes that were rebuilt: their certificates are revoked, and they get new keys.
    #[serde(default)]
    pub replace: Vec<String>,
    /// By CA name: the holder of a CA key that is not in the inventory.
    #[serde(skip)]
    pub signers: BTreeMap<String, Arc<dyn Signer>>,
    /// Certificate requests made on the nodes, as `NODE/NAME.csr`. Only their keys are used.
    #[serde(skip)]
    pub requests: Inventory,
    /// The answers of a CA that only answers requests: certificates, in files of any name.
    ///
    /// While one is lacking, [`issue`] changes no node's or client's files. It puts the requests
    /// below `requests/`, and its report fails with [`Code::RequestPending`](crate::Code).
    #[serde(skip)]
    pub signed: Inventory,
}

impl IssueOptions {
    /// The defaults, with `now` as the present time.
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            create_ca: false,
            renew: false,
            rekey: false,
            drop_sans: false,
            only: Vec::new(),
            replace: Vec::new(),
            signers: BTreeMap::new(),
            requests: Inventory::new(),
            signed: Inventory::new(),
        }
    }

    /// Sets [`Self::create_ca`].
    #[must_use]
    pub fn creating_ca(mut self) -> Self {
        self.create_ca = true;
        self
    }
}

impl fmt::Debug for IssueOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("IssueOptions").field("now", &self.now)).finish_non_exhaustive()
    }
}

/// The files that a store should now hold, and the receipt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Every file, changed or not. If it [is refused](Self::is_refused), these are the files given.
    pub inventory: Inventory,
    /// What changed and why, the proof of each link, and the steps that follow.
    pub report: Report,
}

impl Outcome {
    /// Whether nothing was changed because a link could not be proved, or a rotation is blocked.
    /// The report's findings say why.
    pub fn is_refused(&self) -> bool {
        self.report.refused
    }

    /// `inventory` is the store as it was given.
    pub(crate) fn refusal(inventory: &Inventory, mut report: Report) -> Self {
        report.refused = true;
        let inventory = inventory.clone();
        Self { inventory, report }
    }
}

/// How [`converge`] ended.
pub(crate) enum Issuance {
    Proved(Outcome),
    /// A link would not work, so the new files are dropped.
    Refused(Report),
    /// A CA that only answers requests has yet to sign.
    Waiting(Box<Waiting>),
}

/// Says what [`issue`] would create, reissue, keep or retire, and why. It signs nothing.
pub fn plan(
    cluster: &Cluster,
    inventory: &Inventory,
    options: &IssueOptions,
) -> Result<Report, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    inventory.require_intact()?;
    let record = Record::load(&blueprint, inventory, options.now)?;
    let plan = Plan::make(
        &blueprint,
        inventory,
        record,
        options,
        cas::Missing::Pretend,
        &[],
    )?;
    let mut judge = Judge::new(Some(&cluster.0), options.now);
    let actions = plan.actions();
    let is_settled = actions
        .iter()
        .all(|action| action.action == ActionKind::Keep);
    if is_settled {
        prove(&mut judge, &plan, inventory, plan.kept());
    }
    plan.remark(&mut judge);
    for finding in (answers::refusals(&plan).chain(requests::foreseen(&plan)))
        .chain(plan.inputs.record.exposures())
    {
        judge.state(finding);
    }
    let mut report = judge.finish("plan");
    report.skipped.extend(Encryption::skipped(inventory));
    report.next_renewal = if is_settled {
        plan.next_renewal(&report)
    } else {
        Some(options.now)
    };
    report.steps = steps::after_plan(&plan, &actions);
    report.actions = actions;
    report.actions.extend(plan.inputs.record.actions());
    Ok(report)
}

/// Makes `inventory` match `cluster`, changing as little as it can, and proves every link.
///
/// It blocks while it makes keys and signs; on an async runtime, call it from a blocking thread.
pub fn issue(
    cluster: &Cluster,
    inventory: &Inventory,
    options: &IssueOptions,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let record = Record::load(&blueprint, inventory, options.now)?;
    Ok(
        match converge("issue", &blueprint, inventory, record, options, &[])? {
            Issuance::Proved(outcome) => outcome,
            Issuance::Refused(report) => Outcome::refusal(inventory, report),
            Issuance::Waiting(waiting) => waiting.outcome(&blueprint, inventory, None)?,
        },
    )
}

/// `issue`, for callers that have already changed the record. The `waiting` folders get nothing
/// but new revocation lists.
pub(crate) fn converge(
    command: &str,
    blueprint: &Blueprint,
    inventory: &Inventory,
    record: Record,
    options: &IssueOptions,
    waiting: &[usize],
) -> Result<Issuance, Error> {
    inventory.require_open()?;
    let missing = if options.create_ca {
        cas::Missing::Create
    } else {
        cas::Missing::Refuse
    };
    let plan = Plan::make(blueprint, inventory, record, options, missing, waiting)?;
    if let Some(report) = answers::refuse(command, &plan) {
        return Ok(Issuance::Refused(report));
    }
    if let Some(waiting) = Waiting::of(command, &plan)? {
        return Ok(Issuance::Waiting(Box::new(waiting)));
    }
    let (issued, expected) = sign::carry_out(&plan)?;

    let mut judge = Judge::new(Some(blueprint.cluster), options.now);
    prove(&mut judge, &plan, &issued, expected);
    let is_proved = !judge.has_error();
    plan.remark(&mut judge);
    for finding in (plan.inputs.record.exposures().into_iter()).filter(|_| is_proved) {
        judge.state(finding);
    }
    let (mut report, actions) = rayon::join(|| judge.finish(command), || plan.actions());
    tracing::debug!(
        command,
        is_proved,
        links = report.links.len(),
        "proved the links"
    );
    if !is_proved {
        let text = "Nothing was written, because these certificates would not work.";
        report.steps = vec![Step::caution(text)];
        return Ok(Issuance::Refused(report));
    }
    report.actions = actions;
    report.next_renewal = plan.next_renewal(&report);
    report.steps = steps::after_issue(&plan, &report.actions);
    report.actions.extend(plan.inputs.record.actions());
    plan.leaves.into_par_iter().for_each(drop);
    Ok(Issuance::Proved(Outcome {
        inventory: issued,
        report,
    }))
}

fn prove(judge: &mut Judge, plan: &Plan, inventory: &Inventory, expected: HashMap<Slot, Expected>) {
    let (blueprint, folders) = (plan.inputs.blueprint, plan.chosen_folders());
    let files = ClusterFiles::load_expecting(expected, judge, blueprint, inventory, &folders);
    for known in &mut judge.known {
        // The plan's copy remembers that its signature was checked.
        let mut ours = plan.inputs.cas.iter().map(|ca| &ca.issuer.certificate);
        if let Some(same) = ours.find(|own| **own == known.certificate) {
            known.certificate = same.clone();
        }
    }
    predict(judge, &blueprint.routes, &files);
    judge.skip_absent_services(blueprint);
}

#[cfg(test)]
mod tests;
