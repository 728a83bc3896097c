//! Validating a cluster: dial what this host can, and predict the rest from what was served.

use std::collections::{HashMap, HashSet};

use super::Validation;
use super::calls::{Call, Judged, judge_all};
use super::served::Served;
use super::targets::{self, Target};
use super::vantage::Vantage;
use crate::blueprint::Blueprint;
use crate::checks::{CauseId, ClusterFiles, Judge, Loaded, Prediction};
use crate::cluster::Description;
use crate::error::Error;
use crate::groups::distinct;
use crate::name::Host;
use crate::probe::{Dial, dial_all};
use crate::report::{Report, Verdict};
use crate::text::list;
use crate::url::Url;

pub(super) async fn run(
    options: &Validation,
    cluster: &Description,
    urls: &[Url],
) -> Result<Report, Error> {
    let blueprint = Blueprint::expand(cluster)?;
    let mut judge = Judge::new(Some(cluster), options.time());
    let mut vantage = Vantage::find(options, &blueprint, &mut judge)?;
    let diallers = (blueprint.routes.iter())
        .map(|route| vantage.dialler(options, &blueprint, route, &mut judge));
    let diallers = diallers.collect::<Result<Vec<_>, _>>()?;
    if vantage.node.is_none() && diallers.iter().all(|dialler| dialler.trust.is_none()) {
        let why = "this host is no node, and has no CA to judge by; name the store with --dir, the node with --node, or give --cacert";
        return Err(Error::NothingToCheck { why: why.into() });
    }
    let targets = targets::choose(options, &blueprint, &vantage, urls, &mut judge).await?;
    let dialled: Vec<_> = (targets.iter().enumerate())
        .flat_map(|(index, target)| {
            target
                .addresses
                .iter()
                .map(move |address| (index, target, *address))
        })
        .collect();
    if dialled.is_empty() && !judge.has_error() {
        return Err(Error::NothingToCheck {
            why: "no endpoint is left to dial".into(),
        });
    }
    let dials = dialled.iter().map(
        |(
            _,
            Target {
                service, endpoint, ..
            },
            address,
        )| {
            let credential = diallers[*service]
                .identity
                .as_ref()
                .map(|(_, credential)| credential.clone());
            Dial::new(
                endpoint.host.clone(),
                (*address, endpoint.port).into(),
                Some(&cluster.profile.services[*service]),
                credential,
            )
        },
    );
    let observations = dial_all(dials.collect(), options.timeout).await;

    let mut served = Served::default();
    let mut calls = Vec::new();
    for (
        (
            _,
            Target {
                service, endpoint, ..
            },
            address,
        ),
        observation,
    ) in dialled.iter().zip(observations)
    {
        let dialler = &diallers[*service];
        let mut link = blueprint.entry(&dialler.name, *service, endpoint);
        link.network = cluster
            .network_of(*address)
            .map(|network| network.name.to_string());
        let is_declared = |node: usize| cluster.owner_of(&Host::Ip(*address)) == Some(node);
        calls.push(Call {
            link,
            host: &endpoint.host,
            address: (*address, endpoint.port).into(),
            protocol: Some(cluster.profile.services[*service].protocol),
            dialler,
            served: served.identify(
                &mut judge,
                &blueprint,
                &vantage.files,
                endpoint,
                &observation.chain,
            ),
            server_trust: endpoint
                .servers
                .first()
                .and_then(|server| vantage.files.trust(server.trust)),
            observation,
            is_incidental: !endpoint.advertised
                && endpoint.node.is_some_and(|node| !is_declared(node)),
        });
    }
    let judged = judge_all(&mut judge, &calls);
    let faulty = calls
        .iter()
        .zip(&judged)
        .filter(|(_, judged)| !judged.objections.is_empty());
    served.conclude(
        &mut judge,
        &blueprint,
        &mut vantage.files,
        &faulty.filter_map(|(call, _)| call.served).collect(),
    );

    let mut results: Vec<Vec<(&Call, &Judged)>> = vec![Vec::new(); targets.len()];
    for ((index, ..), result) in dialled.iter().zip(calls.iter().zip(&judged)) {
        results[*index].push(result);
    }
    if urls.is_empty() {
        assume_trust(&mut vantage.files, &targets, &results);
        predict_the_rest(&mut judge, &blueprint, &vantage, &targets, &results);
    }
    for (route, dialler) in blueprint.routes.iter().zip(&diallers) {
        let name = &cluster.profile.services[route.service].name;
        if !dialled
            .iter()
            .any(|(_, target, _)| target.service == route.service)
        {
            continue;
        }
        if dialler.identity.is_none() {
            judge.skip(
                format!("whether {name} accepts callers"),
                "no certificate for it, and no CA key, is at hand",
            );
        }
        if dialler.trust.is_none() {
            judge.skip(
                format!("who signed {name}'s certificates"),
                "its CA is not at hand",
            );
        }
    }
    for (service, why) in blueprint.absent_services() {
        judge.skip(format!("links to {service}"), why);
    }
    let mut report = judge.finish("validate");
    report.node = vantage
        .node
        .map(|node| cluster.nodes[node].name.to_string());
    Ok(report)
}

/// A server that we accept and that accepts us is taken to trust what we trust, where its own
/// bundle is not at hand.
fn assume_trust(files: &mut ClusterFiles, targets: &[Target], results: &[Vec<(&Call, &Judged)>]) {
    for (target, results) in targets.iter().zip(results) {
        let accepted = results
            .iter()
            .find(|(_, judged)| judged.verdict == Verdict::Accepted);
        if let (Some((call, _)), [server]) = (accepted, target.endpoint.servers.as_slice()) {
            (files.bundles.entry(server.trust)).or_insert(Loaded {
                id: call.dialler.trust,
                flaws: Vec::new(),
            });
        }
    }
}

fn predict_the_rest(
    judge: &mut Judge,
    blueprint: &Blueprint,
    vantage: &Vantage,
    targets: &[Target],
    results: &[Vec<(&Call, &Judged)>],
) {
    let files = &vantage.files;
    let mut unseen = HashSet::new();
    let dialled_as: HashMap<usize, _> = (blueprint.routes.iter())
        .filter_map(|route| Some((route.service, vantage.caller(blueprint, route)?.leaf)))
        .collect();
    for (target, results) in targets.iter().zip(results) {
        let served = distinct(results.iter().filter_map(|(call, _)| call.served));
        let refusals: Vec<CauseId> = results
            .iter()
            .flat_map(|(_, judged)| &judged.refusals)
            .copied()
            .collect();
        for caller in &blueprint.routes[target.service].callers {
            let from = &blueprint.folders[caller.leaf.folder];
            let was_dialled = dialled_as.get(&target.service) == Some(&caller.leaf)
                && results.iter().any(|(call, _)| call.link.from == from.name);
            let Some(link) = blueprint
                .link(target.service, *caller, &target.endpoint)
                .filter(|_| !was_dialled)
            else {
                continue;
            };
            if !files.leaves.contains_key(&caller.leaf) {
                unseen.insert(blueprint.leaf(caller.leaf).path());
                continue;
            }
            // A server that turned us away may do the same to others, for all that its files say.
            let causes = refusals
                .iter()
                .copied()
                .filter(|cause| judge.is_about_the_server(*cause));
            let is_silent = served.is_empty()
                || results
                    .iter()
                    .any(|(_, judged)| judged.verdict == Verdict::Unreachable);
            let mut prediction = Prediction {
                is_partial: is_silent || causes.clone().next().is_some(),
                causes: Vec::new(),
            };
            for server in &target.endpoint.servers {
                let known = files
                    .identity(server.leaf)
                    .filter(|_| served.is_empty() || target.endpoint.node.is_none());
                for identity in served.iter().copied().chain(known) {
                    prediction.call(judge, blueprint, files, &link, (*server, Some(identity)));
                }
            }
            prediction.record(judge, blueprint, &link);
        }
    }
    if !unseen.is_empty() {
        let mut unseen = Vec::from_iter(unseen);
        unseen.sort_unstable();
        judge.skip(
            format!("calls made with {}", list(unseen)),
            "those files are not on this host",
        );
    }
}
