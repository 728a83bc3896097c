//! Validating bare URLs, with nothing known but the credentials given.

use std::collections::HashMap;

use super::calls::{Call, judge_all};
use super::credentials::Dialler;
use super::targets::unresolved;
use super::{Validation, members};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::url::Url;
use crate::io::probe::{Dial, dial_all};
use crate::judge::{Identity, Judge, Origin, Trust, check_settings};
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
    judge_all(&mut judge, &calls);
    let mut report = judge.finish("validate");
    members::record(&mut report, &survey);
    Ok(report)
}

fn entry(url: &Url) -> Link {
    Link {
        from: "this host".into(),
        source: None,
        to: url.to_string(),
        service: "https".into(),
        network: None,
        host: url.host.to_string(),
        address: None,
        port: url.port,
        basis: Basis::Dialled,
        verdict: Verdict::Unreachable,
        tls: None,
        findings: Vec::new(),
    }
}
