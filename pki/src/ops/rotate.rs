//! `ca rotate`: gather evidence from the running servers, then move one stage.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::shell_word;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, Issuer};
use crate::ca::import::SuppliedCa;
use crate::ca::issue::Outcome;
use crate::ca::rotation::evidence::{self, Answer, Kind, Requirement};
use crate::ca::rotation::{Change, Move, Successor};
use crate::io::probe::{Credential, Dial, Here, Resolver, Vantage};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::model::observation::{Ending, Observation};
use crate::ops::kubernetes::{self, Api, Direct};
use crate::ops::validate::look_alike::{self, Retry, may_be_for_its_name};
use crate::ops::validate::probe_credential;
use crate::report::{Code, Finding, Skipped, Step};
use crate::x509::read_certificates;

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

async fn ask<'m>(
    from: &impl Vantage,
    change: &Change<'_>,
    requirements: &[Requirement<'m>],
    timeout: Duration,
) -> Result<Vec<Answer<'m>>, Error> {
    let (blueprint, cluster) = (change.blueprint, change.blueprint.cluster);
    let advertised = cluster
        .nodes
        .iter()
        .filter(|node| node.advertised.ip().is_none() && !requirements.is_empty());
    let names = Resolver::System
        .resolve(
            advertised.map(|node| node.advertised.to_string()).collect(),
            timeout,
        )
        .await;
    let (mut dials, mut asked) = (Vec::new(), Vec::new());
    for (index, requirement) in requirements.iter().enumerate() {
        let (service, credential) = (
            &cluster.profile.services[requirement.service],
            credential(change, requirement)?,
        );
        let endpoints = blueprint.routes[requirement.service].endpoints.iter();
        for (node, endpoint) in endpoints.filter_map(|endpoint| Some((endpoint.node?, endpoint))) {
            for address in addresses(&endpoint.host, &names) {
                dials.push(Dial::new(
                    endpoint.host.clone(),
                    (address, endpoint.port).into(),
                    Some(service),
                    credential.clone(),
                ));
                asked.push((index, node));
            }
        }
    }
    let mut observations = from.dial_all(dials.clone(), timeout).await;
    let put = Vec::from_iter(
        asked
            .iter()
            .map(|(index, _)| requirements[*index])
            .zip(dials),
    );
    try_callers_names(from, change, &put, &mut observations, timeout).await?;
    let mut seen: HashMap<_, _> = (asked.into_iter().zip(observations))
        .collect::<Groups<_, _>>()
        .into_iter()
        .collect();
    let mut answers = Vec::new();
    for (index, requirement) in requirements.iter().enumerate() {
        // A node with nothing to dial still owes an answer.
        for node in distinct(
            blueprint.routes[requirement.service]
                .endpoints
                .iter()
                .filter_map(|endpoint| endpoint.node),
        ) {
            answers.push(Answer {
                requirement: *requirement,
                node,
                seen: seen.remove(&(index, node)).unwrap_or_default(),
            });
        }
    }
    Ok(answers)
}

/// An etcd that allows only certain names refuses a plain probe from any CA, which shows nothing
/// of its trust. Such a dial gives way to one with a real caller's names that got further.
async fn try_callers_names(
    from: &impl Vantage,
    change: &Change<'_>,
    dials: &[(Requirement<'_>, Dial)],
    observations: &mut [Observation],
    timeout: Duration,
) -> Result<(), Error> {
    let (routes, mut models) = (&change.blueprint.routes, HashMap::new());
    let is_in_doubt = |requirement: &Requirement, seen| {
        !matches!(requirement.kind, Kind::Serves(_))
            && may_be_for_its_name(routes[requirement.service].protocol, seen)
    };
    let all = dials.iter().zip(&*observations);
    let doubtful = all.clone().enumerate();
    let doubtful =
        Vec::from_iter(doubtful.filter(|(_, ((asked, _), seen))| is_in_doubt(asked, seen)));
    for service in distinct(doubtful.iter().map(|(_, ((asked, _), _))| asked.service)) {
        let served = all
            .clone()
            .filter(|((asked, _), _)| asked.service == service);
        let served = served.filter_map(|(_, seen)| seen.chain.first().cloned());
        let stored = routes[service].callers.iter().filter_map(|caller| {
            let spec = change.blueprint.leaf(caller.leaf);
            let file = (spec.packaging).certificates_in(change.inventory.file(spec.path())?);
            read_certificates(file.bytes())
                .certificates
                .into_iter()
                .next()
        });
        models.insert(service, distinct(stored.chain(served)));
    }
    let (mut places, mut retries) = (Vec::new(), Vec::new());
    for (place, ((asked, dial), refused)) in doubtful {
        for model in models.get(&asked.service).into_iter().flatten() {
            places.push(place);
            retries.push(Retry {
                dial: dial.clone(),
                protocol: routes[asked.service].protocol,
                refused,
                issuer: asked.issuer(),
                model,
            });
        }
    }
    let attempts = look_alike::dial(from, &retries, timeout).await?;
    for (place, attempt) in places.into_iter().zip(attempts) {
        let is_settled = matches!(observations[place].ending, Ending::Answered(_));
        if let Some(mut attempt) = attempt.filter(|_| !is_settled) {
            // A close may be for the address that we came from, so it is no verdict on the CA.
            if attempt.observation.ending == Ending::ClosedAfterHandshake {
                attempt.observation.ending = Ending::ReplyStalled;
            }
            observations[place] = attempt.observation;
        }
    }
    Ok(())
}

fn addresses(host: &Host, names: &HashMap<String, Vec<IpAddr>>) -> Vec<IpAddr> {
    match host {
        Host::Ip(address) => vec![*address],
        Host::Name(name) => names.get(name.as_str()).cloned().unwrap_or_default(),
    }
}

/// To see what is served, we come as a welcome client, so that the server logs no refusal.
fn credential(change: &Change, requirement: &Requirement) -> Result<Option<Credential>, Error> {
    let profile = &change.blueprint.cluster.profile;
    let welcome =
        &profile.cas[profile.bundles[profile.services[requirement.service].trust].cas[0]].name;
    let issuer = match requirement.kind {
        Kind::Serves(_) => Issuer::load(change.inventory, welcome, CURRENT, None)?,
        _ => Some(requirement.issuer().clone()),
    };
    (issuer.filter(|issuer| !issuer.is_keyless()))
        .map(|issuer| Ok(probe_credential(&issuer)?.1))
        .transpose()
}
