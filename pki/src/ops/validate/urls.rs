//! Validating bare URLs, with nothing known but the credentials given.

use std::collections::{HashMap, HashSet};

use super::calls::{Call, judge_all};
use super::credentials::Dialler;
use super::targets::unresolved;
use super::{Validation, members};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::url::Url;
use crate::io::probe::{Dial, dial_all};
use crate::judge::{Identity, Judge, Origin, SourceUse, Trust, check_settings};
use crate::model::membership::Survey;
use crate::model::observation::Ending;
use crate::report::{Basis, Link, Report, Severity, Verdict};

pub(super) async fn run(options: &Validation, urls: &[Url]) -> Result<Report, Error> {
    if urls.is_empty() {
        return Err(Error::NothingToCheck {
            why: "no URL was given".into(),
        });
    }
    if !options.only.is_empty()
        || !options.networks.is_empty()
        || matches!(options.place, super::Place::Node(_))
    {
        return Err(Error::argument(
            "--node, --only and --network need a cluster file",
            "name it with --file",
        ));
    }
    let settings = options.settings()?;
    let mut judge = Judge::new(None, options.time());
    let mut dialler = Dialler {
        name: "this host".into(),
        ..Dialler::default()
    };
    options.given.apply(&mut judge, &mut dialler)?;
    dialler.trust.get_or_insert_with(|| {
        judge.add_trust(Trust {
            origin: Origin::foreign("--cacert (not given)"),
            roots: Vec::new(),
            revoked: None,
        })
    });

    let names = urls
        .iter()
        .filter(|url| url.host.ip().is_none())
        .map(|url| url.host.to_string());
    let answers = options
        .resolver
        .resolve(names.collect(), options.timeout)
        .await;
    let (mut targets, mut nameless) = (Vec::new(), Vec::new());
    for url in distinct(urls) {
        match &url.host {
            Host::Ip(address) => targets.push((url, *address)),
            Host::Name(name) => match answers.get(name.as_str()) {
                Some(addresses) => targets.extend(addresses.iter().map(|address| (url, *address))),
                None => nameless.push(url),
            },
        }
    }
    let credential = dialler.credential.as_ref();
    let dials = targets.iter().map(|(url, address)| {
        Dial::new(
            url.host.clone(),
            (*address, url.port).into(),
            None,
            credential.cloned(),
        )
    });
    let observations = dial_all(dials.collect(), options.timeout).await;

    let mut served = HashMap::new();
    let mut calls = Vec::new();
    for ((url, address), observation) in targets.into_iter().zip(observations) {
        let identity = Identity::new(Origin::foreign(url.to_string()), observation.chain.clone());
        calls.push(Call {
            link: entry(url),
            host: &url.host,
            address: (address, url.port).into(),
            protocol: None,
            dialler: dialler.clone(),
            served: identity.map(|identity| {
                *served
                    .entry((url, observation.chain.clone()))
                    .or_insert_with(|| judge.add_identity(identity.only_served()))
            }),
            observation,
            server_trust: None,
            is_incidental: false,
        });
    }
    let mut survey = members::survey(&mut judge, &calls, options.timeout).await;
    survey
        .is_up
        .extend(nameless.iter().map(|url| (Url::clone(url), false)));
    // A dead endpoint that is no member is stale, and no sign of an unhealthy cluster.
    let stale = check_settings(&mut judge, None, &settings, &survey);
    for url in nameless {
        let cause = stale.get(url).copied();
        let cause = cause
            .unwrap_or_else(|| judge.state(unresolved(Severity::Error, &[url.host.to_string()])));
        judge.link(entry(url), vec![cause]);
    }
    for call in calls.extract_if(.., |call| stale.contains_key(&call.url())) {
        let causes = Vec::from_iter(stale.get(&call.url()).copied());
        judge.link(call.link, causes);
    }
    look_up_sources(options, &mut judge, &calls, &survey).await;
    judge_all(&mut judge, &calls);
    let mut report = judge.finish("validate");
    members::record(&mut report, survey);
    Ok(report)
}

/// Gives the judge the DNS answers for etcd's source rule, for each call that may have met it.
async fn look_up_sources(
    options: &Validation,
    judge: &mut Judge<'_>,
    calls: &[Call<'_>],
    survey: &Survey,
) {
    let mut asked = HashSet::new();
    for call in calls {
        // A port that refuses us now and then may have done so when it was asked for its members.
        let answer = (survey.answers.iter()).find(|answer| answer.who == call.link.to);
        let is_peer_port = answer.map_or(call.address.port() == USUAL_PEER_PORT, |answer| {
            answer.view.answered_by.is_none()
        });
        let Some((ours, source)) = (call.dialler.identity.zip(call.observation.source))
            .filter(|_| is_peer_port || call.observation.ending == Ending::ClosedAfterHandshake)
        else {
            continue;
        };
        if asked.insert(source) {
            let leaf = judge.identity(ours).leaf().clone();
            let found = options.resolver.for_source(&leaf, source, options.timeout);
            let found = found.await;
            judge.lookups.forward.extend(found.forward);
            judge.lookups.reverse.extend(found.reverse);
        }
        if is_peer_port {
            judge.source_if_unsteady(ours, source, || SourceUse {
                to: call.link.to.clone(),
                target: call.host.with_port(call.address.port()),
                matters: true,
            });
        }
    }
}

fn entry(url: &Url) -> Link {
    Link {
        basis: Basis::Dialled,
        verdict: Verdict::Unreachable,
        ..Link::between("this host", &url.to_string(), "https", &url.host, url.port)
    }
}

const USUAL_PEER_PORT: u16 = 2380;
