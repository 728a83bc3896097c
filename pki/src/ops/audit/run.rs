//! One audit: find what the files are, put their topologies to the judge, and list them.

use std::collections::HashSet;

use super::survey::Survey;
use super::{Audit, borrowed, copies, coverage, inventory, loose, routes, topology};
use crate::base::error::Error;
use crate::base::text;
use crate::base::timestamp::Timestamp;
use crate::judge::files::Review;
use crate::judge::{ClusterFiles, Judge, check_settings, kubelet_renewal, predict};
use crate::model::blueprint::{Blueprint, Location};
use crate::model::files::Files;
use crate::model::settings::Settings;
use crate::model::state::State;
use crate::report::{Code, Finding, Report};

pub(super) fn run(audit: &Audit, files: &Files, at: Timestamp) -> Result<Report, Error> {
    let cluster = audit.cluster.as_ref().map(|cluster| &*cluster.0);
    let blueprint = cluster.map(Blueprint::expand).transpose()?;
    let own = blueprint.as_ref().filter(|_| !audit.is_about_leaves());
    let found = own.map_or_else(Vec::new, |blueprint| copies::find(blueprint, files));
    let own = own.filter(|_| !found.is_empty());
    let claimed = own.map_or_else(HashSet::new, |blueprint| copies::claimed(blueprint, &found));
    let folders = Vec::from_iter(
        found
            .iter()
            .map(|(index, dir)| (*index, Location::Copy(dir))),
    );
    let planned = own.map(|blueprint| blueprint.topology(files, &State::default(), &folders));

    let survey = Survey::new(audit, files, claimed);
    let (routes, slots) = routes::of(&survey);
    let recognised = topology::of(&survey, &routes, &slots);

    let mut judge = Judge::new(cluster, at);
    judge.etcd.stated = audit.etcd_version;
    for (what, why) in &files.skipped {
        judge.skip(what, why);
    }
    let reviews: Vec<_> = ([&recognised].into_iter().chain(&planned))
        .map(|topology| Review::new(topology, files, audit.purpose.is_some(), at))
        .collect();
    let mut seen = Vec::new();
    for review in &reviews {
        seen.extend(judge_whole(&mut judge, review));
    }
    loose::check(&mut judge, &survey, &reviews);
    if cluster.is_none() {
        borrowed::check(&mut judge, &survey, &reviews[0]);
    }
    coverage::skip_the_unplaced(&mut judge, &survey, &seen);
    let mut settings = Vec::new();
    if let Some(blueprint) = &blueprint {
        settings = files.settings(|path| !survey.is_left_out(path));
        check_settings(&mut judge, Some(blueprint), &settings, &Default::default());
    }

    let (mut report, certificates) = rayon::join(
        || judge.conclude("audit"),
        || inventory::list(&survey, &reviews),
    );
    (report.findings.iter_mut()).for_each(|finding| advise_renewal(&survey, finding));
    report.certificates = certificates;
    let has_no_leaf =
        (reviews.iter().flat_map(|review| &review.leaves)).all(|one| one.chain.is_empty());
    let is_empty = report.certificates.is_empty() && !settings.iter().any(Settings::can_be_judged);
    if report.ok && (is_empty || (has_no_leaf && audit.is_about_leaves())) {
        let unread = (report.skipped.iter()).map(|one| format!("{}: {}", one.what, one.why));
        let why = match text::list(unread) {
            none if none.is_empty() => "there is no certificate to judge in what was given".into(),
            unread => unread,
        };
        return Err(Error::NothingToCheck { why });
    }
    Ok(report)
}

/// Returns the nodes of the cluster file whose certificates were among the files.
fn judge_whole(judge: &mut Judge, review: &Review) -> Vec<usize> {
    let mut loaded = ClusterFiles::default();
    loaded.load(judge, review);
    predict(judge, review.topology.routes, &loaded);
    note_surplus(judge, &loaded);
    (loaded
        .pairs
        .iter()
        .filter_map(|pair| judge.identity(pair.who).node))
    .collect()
}

/// Notes the names that the cluster file does not account for, in what it has a say about.
pub(super) fn note_surplus(judge: &mut Judge, loaded: &ClusterFiles) {
    for pair in &loaded.pairs {
        let identity = judge.identity(pair.who);
        if identity.node.is_some() || identity.ca.is_some() {
            judge.surplus(pair.who);
        }
    }
}

/// Adds the installer's own way to renew a leaf.
fn advise_renewal(survey: &Survey, finding: &mut Finding) {
    let by_path = |path: &String| {
        (survey.leaves)
            .binary_search_by_key(&path, |leaf| &leaf.item.path)
            .ok()
    };
    let leaf = finding.subjects.first().and_then(by_path);
    let leaf = leaf.map(|index| &survey.leaves[index]).filter(|leaf| {
        (leaf.certificate()).is_none_or(|own| kubelet_renewal(&leaf.item.path, own).is_none())
    });
    let site = leaf.and_then(|leaf| leaf.site);
    let advice = site.and_then(|site| survey.sites[site].layout.renew.as_ref());
    if let (Code::Expired | Code::ExpiresSoon, Some(advice)) = (finding.code, advice) {
        finding.fix = format!("{}; {advice}", finding.fix);
    }
}
