//! Validating a cluster: dial what this host can, and predict the rest from what was served.

use std::collections::{HashMap, HashSet};

use super::calls::{Call, Judged};
use super::session::Session;
use super::targets::{self, Target};
use super::vantage::Vantage;
use super::{Validation, members};
use crate::blueprint::Blueprint;
use crate::checks::{CauseId, ClusterFiles, Judge, Loaded, Prediction, check_settings};
use crate::cluster::Description;
use crate::error::Error;
use crate::groups::distinct;
use crate::membership::Roster;
use crate::observation::Ending;
use crate::probe::dial_all;
use crate::report::{Report, Verdict};
use crate::text::list;
use crate::url::Url;

pub(super) async fn run(
    options: &Validation,
    cluster: &Description,
    urls: &[Url],
) -> Result<Report, Error> {
    let (blueprint, settings) = (Blueprint::expand(cluster)?, options.settings()?);
    let mut judge = Judge::new(Some(cluster), options.time());
    let mut session = Session::open(options, &blueprint, &mut judge)?;
    if session.vantage.node.is_none()
        && session
            .diallers
            .iter()
            .all(|dialler| dialler.trust.is_none())
    {
        let why = "this host is no node, and has no CA to judge by; name the store with --dir, the node with --node, or give --cacert";
        return Err(Error::NothingToCheck { why: why.into() });
    }
    let targets = targets::choose(options, &blueprint, &session.vantage, urls, &mut judge).await?;
    let dials = session.dials(&targets);
    if dials.is_empty() && !judge.has_error() {
        return Err(Error::NothingToCheck {
            why: "no endpoint is left to dial".into(),
        });
    }
    let observations = dial_all(dials, options.timeout).await;
    session
        .look_up_sources(
            &mut judge,
            observations
                .iter()
                .filter_map(|seen| seen.source)
                .collect::<Vec<_>>(),
        )
        .await;
    let calls = session.calls(&mut judge, &targets, observations);

    let mut survey = members::survey(&mut judge, &calls, options.timeout).await;
    let is_narrowed = !(urls.is_empty() && options.only.is_empty() && options.networks.is_empty());
    if let Some(roster) = Roster::of(cluster).filter(|_| !is_narrowed) {
        members::find_strays(&mut survey, roster, &calls, options.timeout).await;
    }
    check_settings(&mut judge, Some(&blueprint), &settings, &survey);
    let judged = session.conclude(&mut judge, &calls);

    let Session {
        mut vantage,
        diallers,
        ..
    } = session;
    let mut each = calls.iter().zip(&judged);
    let results: Vec<Vec<_>> = targets
        .iter()
        .map(|target| each.by_ref().take(target.addresses.len()).collect())
        .collect();
    if urls.is_empty() {
        assume_trust(&mut vantage.files, &targets, &results);
        predict_the_rest(&mut judge, &blueprint, &vantage, &targets, &results);
    }
    for (route, dialler) in blueprint.routes.iter().zip(&diallers) {
        let name = &cluster.profile.services[route.service].name;
        if !targets
            .iter()
            .any(|target| target.service == route.service && !target.addresses.is_empty())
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
    members::record(&mut report, &survey);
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
    let has_stalled = (results.iter().flatten())
        .any(|(call, _)| call.observation.ending == Ending::HandshakeStalled);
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
        // Members that share this host's loopback call from the address that we did.
        let shared_source = (results.iter().find_map(|(call, _)| call.observation.source))
            .filter(|source| source.is_loopback() && has_stalled);
        for caller in &blueprint.routes[target.service].callers {
            let from = &blueprint.folders[caller.leaf.folder];
            let was_dialled = dialled_as.get(&target.service) == Some(&caller.leaf)
                && results.iter().any(|(call, _)| call.link.from == from.name);
            let Some(mut link) = blueprint
                .link(target.service, *caller, &target.endpoint)
                .filter(|_| !was_dialled)
            else {
                continue;
            };
            if !files.leaves.contains_key(&caller.leaf) {
                unseen.insert(blueprint.leaf(caller.leaf).path());
                continue;
            }
            if let Some(source) = shared_source.filter(|_| !link.sources.is_empty()) {
                link.sources = vec![source];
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
                address: target.addresses.first().copied(),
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
