//! Dialling each listener for a stage's evidence.

use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::ca::authority::{CURRENT, Issuer};
use crate::ca::rotation::Change;
use crate::ca::rotation::evidence::{Answer, Kind, Requirement};
use crate::io::probe::{Credential, Dial, Resolver, Vantage};
use crate::model::observation::{Ending, Observation};
use crate::ops::validate::look_alike::{self, Retry, may_be_for_its_name};
use crate::ops::validate::probe_credential;
use crate::x509::read_certificates;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

pub(super) async fn ask<'m>(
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
