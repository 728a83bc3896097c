//! The checks that read settings and etcd's membership, rather than certificates.

use std::collections::HashMap;

use super::stale_endpoint::Members;
use super::{CauseId, Judge, Traffic, bootstrap_network, cluster_id, member_drift};
use crate::base::url::Url;
use crate::model::blueprint::Blueprint;
use crate::model::membership::{Member, Roster, Survey};
use crate::model::settings::Settings;

/// Judges the cluster file's own settings, `given`, and what the members have said.
/// Returns the stale URLs.
pub(crate) fn check_settings(
    judge: &mut Judge,
    blueprint: Option<&Blueprint>,
    given: &[Settings],
    survey: &Survey,
) -> HashMap<Url, CauseId> {
    let cluster = blueprint.map(|blueprint| blueprint.cluster);
    let roster = cluster.and_then(Roster::of);
    let mut findings = cluster_id::check(survey);
    findings.extend(member_drift::check(survey, roster));

    let mut traffic = blueprint.map(Traffic::of).unwrap_or_default();
    match survey.main_view() {
        Some(view) => traffic
            .dialled
            .extend(view.members.iter().flat_map(Member::urls).cloned()),
        // Once etcd runs, where the bootstrap node advertises has either worked or shown.
        None => findings.extend(cluster.and_then(bootstrap_network::check)),
    }
    if cluster.is_none() {
        traffic.dialled.extend(survey.is_up.keys().cloned());
    }
    let in_file = cluster.map(|cluster| Settings {
        proxy: cluster.proxy.clone(),
        ..Settings::empty(Settings::CLUSTER_FILE)
    });
    findings.extend(traffic.check(in_file.iter().chain(given)));

    let mut stale = HashMap::new();
    for settings in given {
        for (finding, urls) in (Members { roster, survey }).check(settings) {
            let cause = judge.state(finding);
            stale.extend(urls.into_iter().map(|url| (url, cause)));
        }
        if settings.is_blank {
            judge.skip(
                &settings.origin,
                "no endpoint list or proxy variable was found in it",
            );
        }
        for name in &settings.unknown {
            let why = "its value depends on a variable that is set elsewhere";
            judge.skip(format!("{name} in {}", settings.origin), why);
        }
        for list in &settings.lists {
            let what = format!("{} in {}", list.key, settings.origin);
            for entry in list.entries.iter().filter(|entry| entry.host().is_none()) {
                judge.skip(
                    format!("{} of {what}", entry.written),
                    "it is not a URL like https://host:2379",
                );
            }
        }
    }
    for finding in findings {
        judge.state(finding);
    }
    stale
}
