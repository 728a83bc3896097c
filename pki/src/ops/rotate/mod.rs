//! `ca rotate`: gather evidence from the running servers, then move one stage.

mod dials;

use dials::ask;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::text::shell_word;
use crate::base::timestamp::Timestamp;
use crate::ca::import::SuppliedCa;
use crate::ca::issue::Outcome;
use crate::ca::rotation::evidence::{self, Kind, Requirement};
use crate::ca::rotation::{Change, Move, Successor};
use crate::io::probe::{Here, Vantage};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::ops::kubernetes::{self, Api, Direct};
use crate::report::{Code, Finding, Skipped, Step};

/// What [`rotate_ca`] should do. Start from the default, and set fields.
#[derive(Debug)]
#[non_exhaustive]
pub struct RotateOptions {
    /// The CA. With none: those that are being rotated or, if none is, all.
    pub name: Option<String>,
    /// Undo the last stage instead.
    pub back: bool,
    /// Go on without evidence from the running servers.
    pub force: bool,
    /// For the first stage: the new CA, in place of one that is made.
    pub successor: Option<SuppliedCa>,
    /// For the first stage: make a self-signed CA even in place of an intermediate, and so leave
    /// the root above it; or in place of one whose key is not in the store.
    pub self_signed: bool,
    /// Go on although pods started before Kubernetes' new CA was trusted.
    pub ignore_pods: bool,
    /// For the first stage: make the new CA self-signed on the key that is held at this URI.
    pub key_uri: Option<String>,
    /// Like [`IssueOptions::signed`](crate::IssueOptions::signed).
    pub signed: Inventory,
    /// How long one dial may take.
    pub timeout: Duration,
}

impl Default for RotateOptions {
    fn default() -> Self {
        Self {
            name: None,
            back: false,
            force: false,
            successor: None,
            self_signed: false,
            ignore_pods: false,
            key_uri: None,
            signed: Inventory::new(),
            timeout: Duration::from_secs(5),
        }
    }
}

/// Moves a CA's rotation one stage, if every listener shows that the present stage is live.
/// Otherwise the outcome has the same files, and a `rotation-blocked` finding for each node.
///
/// It dials on the caller's tokio runtime, and blocks while it signs.
pub async fn rotate_ca(
    cluster: &Cluster,
    inventory: &Inventory,
    options: &RotateOptions,
) -> Result<Outcome, Error> {
    move_one_stage::<Direct>(
        &Here,
        None,
        cluster,
        inventory,
        options,
        options.successor(),
    )
    .await
}

impl RotateOptions {
    pub(crate) fn successor(&self) -> Successor<'_> {
        match &self.successor {
            Some(supplied) => Successor::Supplied(supplied),
            None => Successor::Root {
                uri: self.key_uri.as_deref(),
                is_meant: self.self_signed,
            },
        }
    }
}

/// With an `api`, that must answer. Without, the store's kubeconfigs are tried.
pub(crate) async fn move_one_stage<A: Api>(
    from: &impl Vantage,
    api: Option<&A>,
    cluster: &Cluster,
    inventory: &Inventory,
    options: &RotateOptions,
    successor: Successor<'_>,
) -> Result<Outcome, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let change = Change::choose(
        &blueprint,
        inventory,
        options.name.as_deref(),
        options.back,
        successor,
        Timestamp::now(),
    )?;
    if change.is_membership_changing() {
        return Ok(change.refuse(vec![evidence::membership_blocker()]));
    }
    let requirements: Vec<_> = change
        .moves
        .iter()
        .flat_map(|step| evidence::requirements(&blueprint, step))
        .collect();
    let is_forced = options.force && !requirements.is_empty();
    if !options.force {
        refuse_without_probes(&requirements)?;
        let answers = ask(
            from,
            &change,
            &requirements,
            options.timeout.min(Duration::from_secs(3600)),
        )
        .await?;
        let blockers = evidence::blockers(&blueprint, &answers, Timestamp::now());
        if !blockers.is_empty() {
            return Ok(change.refuse(blockers));
        }
    }
    let mut unasked = None;
    if let Some(step) = kubernetes_move(&change).filter(|_| !options.force) {
        let holds = match api {
            Some(api) => holds(api, &change, step, options)
                .await
                .map_err(|why| {
                    let finding = Finding::error(
                        Code::RotationBlocked,
                        "the API does not tell which Nodes and pods there are",
                    );
                    finding
                        .detail(why)
                        .fix("run `certspan doctor` on a control-plane node, and then this again")
                })
                .unwrap_or_else(|finding| vec![finding]),
            // The first stage dials nothing, and cuts nothing off.
            None if step.from == 0 => Vec::new(),
            None => holds_from_here(&change, step, options)
                .await
                .unwrap_or_else(|why| {
                    let what = "which Nodes and pods there are, and what cluster-info holds".into();
                    unasked = Some(Skipped { what, why });
                    Vec::new()
                }),
        };
        if !holds.is_empty() {
            return Ok(change.refuse(holds));
        }
    }
    let mut unobserved: Vec<Skipped> = change
        .moves
        .iter()
        .flat_map(|step| evidence::unobservable(&blueprint, step))
        .collect();
    unobserved.dedup();
    unobserved.extend(unasked);
    if is_forced {
        unobserved.insert(
            0,
            Skipped {
                what: "what the running servers trust and serve".into(),
                why: "--force was given".into(),
            },
        );
    }
    let mut outcome = change.apply(unobserved, &options.signed, command(options))?;
    // A report that waits for a CA's answers has no stage to show.
    if is_forced && !outcome.is_refused() && !outcome.report.cas.is_empty() {
        let text = "No evidence was gathered, because of --force. A node that missed the last stage will be cut off by this one.";
        outcome.report.steps.insert(0, Step::caution(text));
    }
    Ok(outcome)
}

/// The API servers' CA, if it is going forward.
fn kubernetes_move<'c>(change: &'c Change) -> Option<&'c Move> {
    let profile = &change.blueprint.cluster.profile;
    let ca = profile.certificates[profile.services[profile.api_server()?].certificate].ca;
    change
        .moves
        .iter()
        .find(|step| step.ca == ca && step.to > step.from && step.to < 4)
}

async fn holds(
    api: &impl Api,
    change: &Change<'_>,
    step: &Move,
    options: &RotateOptions,
) -> Result<Vec<Finding>, String> {
    let mut holds =
        Vec::from_iter(kubernetes::unlisted_nodes(api, change.blueprint.cluster).await?);
    if step.to == 2 {
        holds.extend(
            kubernetes::unready_for(api, &step.new.certificate, !options.ignore_pods).await?,
        );
    }
    Ok(holds)
}

async fn holds_from_here(
    change: &Change<'_>,
    step: &Move,
    options: &RotateOptions,
) -> Result<Vec<Finding>, String> {
    let leaves = change
        .blueprint
        .folders
        .iter()
        .flat_map(|folder| &folder.leaves);
    let files = leaves
        .filter(|leaf| leaf.is_administrator())
        .filter_map(|leaf| change.inventory.get(leaf.path()));
    let mut answer = Err("the store has no administrator's kubeconfig with its key".to_owned());
    for file in files.take(8).collect::<Vec<_>>() {
        if let Some(api) = Direct::of(file).await.filter(|_| answer.is_err()) {
            answer = holds(&api, change, step, options).await;
        }
    }
    answer
}

/// The same call again. One that begins a rotation must name its successor once more.
fn command(options: &RotateOptions) -> String {
    let mut words = vec!["certspan ca rotate".to_owned()];
    words.extend(options.name.as_deref().map(shell_word));
    let flags = [
        (options.back, "--back"),
        (options.force, "--force"),
        (options.self_signed, "--self-signed"),
        (options.successor.is_some(), "--cert FILE"),
    ];
    words.extend((flags.iter().filter(|(is_set, _)| *is_set)).map(|(_, flag)| (*flag).to_owned()));
    words.extend((options.key_uri.as_deref()).map(|uri| format!("--key {}", shell_word(uri))));
    words.join(" ")
}

/// Only a certificate from a CA shows whether a server trusts it.
fn refuse_without_probes(requirements: &[Requirement]) -> Result<(), Error> {
    let mut probed = (requirements.iter()).filter(|asked| !matches!(asked.kind, Kind::Serves(_)));
    probed.find(|asked| asked.issuer().is_keyless()).map_or(Ok(()), |asked| {
        Err(Error::argument(
            format!(
                "{} only answers requests, so no probe certificate can show whether the servers trust it",
                asked.issuer().certificate.subject()
            ),
            "see that every node has this stage's files and has been restarted since, and that \
             `certspan validate --fail-on warning` passes; then add --force",
        ))
    })
}
