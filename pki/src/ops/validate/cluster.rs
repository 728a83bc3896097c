//! Validating a cluster: dial what this host can, and predict the rest from what was served.

use tokio::time::Instant;

use super::calls::{Call, Judged};
use super::predict::Dials;
use super::session::Session;
use super::targets::{self, Target};
use super::unbound::Unbound;
use super::{Validation, members};
use crate::base::error::Error;
use crate::base::text::list;
use crate::base::url::Url;
use crate::io::probe::dial_all;
use crate::judge::{ClusterFiles, Judge, Loaded, check_settings};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Description;
use crate::model::membership::Roster;
use crate::model::observation::Ending;
use crate::model::topology::PlannedLink;
use crate::report::{Report, Verdict};

pub(super) async fn run(
    options: &Validation,
    cluster: &Description,
    urls: &[Url],
    deadline: Instant,
) -> Result<Report, Error> {
    let (blueprint, settings) = (Blueprint::expand(cluster)?, options.settings()?);
    let mut judge = Judge::new(Some(cluster), options.time());
    let mut session = Session::open(options, &blueprint, &mut judge)?;
    if session.local_host.node.is_none()
        && session
            .diallers
            .iter()
            .all(|dialler| dialler.trust.is_none())
    {
        let why = "this host is no node, and has no CA to judge by; name the store with --dir, the node with --node, or give --cacert";
        return Err(Error::NothingToCheck { why: why.into() });
    }
    let mut targets =
        targets::choose(options, &blueprint, &session.local_host, urls, &mut judge).await?;
    let dials = session.dials(&targets);
    if dials.is_empty() && !judge.has_error() {
        return Err(Error::NothingToCheck {
            why: "no endpoint is left to dial".into(),
        });
    }
    let mut observations = dial_all(dials, options.timeout).await;
    let unbound = Unbound::take(cluster, &mut targets, &mut observations);
    session
        .look_up_sources(
            &mut judge,
            observations
                .iter()
                .filter_map(|seen| seen.source)
                .collect::<Vec<_>>(),
        )
        .await;
    let mut calls = session.calls(&mut judge, &targets, observations);
    (session.try_callers_names(&mut judge, &targets, &mut calls)).await?;
    (session.try_uncovered_sources(&judge, &targets, &calls)).await?;

    let mut survey = members::survey(&mut judge, &calls, options.timeout).await;
    let is_narrowed = !(urls.is_empty() && options.only.is_empty() && options.networks.is_empty());
    if let Some(roster) = Roster::of(cluster).filter(|_| !is_narrowed) {
        members::find_strays(&mut survey, roster, &calls, options.timeout).await;
    }
    check_settings(&mut judge, Some(&blueprint), &settings, &survey);
    unbound.judge(&mut judge, &survey, &settings);
    let judged = session.conclude(&mut judge, &calls);

    if urls.is_empty() {
        assume_trust(&mut session.local_host.files, &targets, &calls, &judged);
        let has_stalled =
            (calls.iter()).any(|call| call.observation.ending == Ending::HandshakeStalled);
        // Members that share this host's loopback call from the address that we did.
        let shared_source = |link: &PlannedLink, calls: &[Call]| {
            let source = calls.iter().find_map(|call| call.observation.source)?;
            (source.is_loopback() && has_stalled && !link.sources.is_empty()).then(|| vec![source])
        };
        let dials = Dials {
            targets: &targets,
            calls: &calls,
            judged: &judged,
        };
        let unseen = session.predict_the_rest(&mut judge, dials, true, shared_source);
        if !unseen.is_empty() {
            judge.skip(
                format!("calls made with {}", list(unseen)),
                "those files are not on this host",
            );
        }
    }
    if urls.is_empty() {
        (session.ask_the_api(&mut judge, &calls, &judged, deadline)).await;
    }
    for (route, dialler) in blueprint.routes.iter().zip(&session.diallers) {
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
    judge.skip_absent_services(&blueprint);
    let mut report = judge.finish("validate");
    members::record(&mut report, survey);
    report.node = session
        .local_host
        .node
        .map(|node| cluster.nodes[node].name.to_string());
    Ok(report)
}

/// A server that we accept and that accepts us is taken to trust what we trust, where its own
/// bundle is not at hand.
fn assume_trust(files: &mut ClusterFiles, targets: &[Target], calls: &[Call], judged: &[Judged]) {
    for (target, calls, judged) in (Dials {
        targets,
        calls,
        judged,
    })
    .by_target()
    {
        let mut results = calls.iter().zip(judged);
        let accepted = results.find(|(_, judged)| judged.verdict == Verdict::Accepted);
        if let (Some((call, _)), [server]) = (accepted, target.endpoint.servers.as_slice()) {
            (files.bundles.entry(server.trust)).or_insert(Loaded {
                id: call.dialler.trust,
                flaws: Vec::new(),
            });
        }
    }
}
