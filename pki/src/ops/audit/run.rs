//! One audit: find what the files are, put their topologies to the judge, and list them.

use std::collections::HashSet;

use super::backups::Backups;
use super::survey::Survey;
use super::{Audit, borrowed, copies, coverage, inventory, loose, routes, topology};
use crate::base::error::Error;
use crate::base::text;
use crate::base::timestamp::Timestamp;
use crate::io::servers;
use crate::judge::files::Review;
use crate::judge::servers::{Servers, garbled};
use crate::judge::{ClusterFiles, Judge, check_settings, kubelet_renewal, predict};
use crate::model::blueprint::{Blueprint, Location};
use crate::model::files::Files;
use crate::model::settings::Settings;
use crate::model::state::State;
use crate::report::{Code, Finding, Report, Verdict};

pub(super) fn run(audit: &Audit, files: &mut Files, at: Timestamp) -> Result<Report, Error> {
    let (found_servers, named) = find_servers(audit, files);
    let files = &*files;
    let cluster = audit.cluster.as_ref().map(|cluster| &*cluster.0);
    let blueprint = cluster.map(Blueprint::expand).transpose()?;
    let own = blueprint.as_ref().filter(|_| !audit.is_about_leaves());
    let found = own.map_or_else(Vec::new, |blueprint| copies::find(blueprint, files));
    let own = own.filter(|_| !found.is_empty());
    let mut claimed = own.map_or_else(HashSet::new, |blueprint| copies::claimed(blueprint, &found));
    let folders = Vec::from_iter(
        found
            .iter()
            .map(|(index, dir)| (*index, Location::Copy(dir))),
    );
    let planned = own.map(|blueprint| blueprint.topology(files, &State::default(), &folders));

    let mut judge = Judge::new(cluster, at);
    judge.etcd.stated = audit.etcd_version;
    let servers = Servers::check(&mut judge, &found_servers.nodes, files, |_| None);
    servers.predict(&mut judge);
    for place in &found_servers.garbled {
        judge.state(garbled(place));
    }

    claimed.extend(named);
    let mut survey = Survey::new(audit, files, claimed);
    survey.defer_to(&servers, &found_servers.nodes);
    let (mut routes, slots) = routes::of(&survey);
    // Where settings say who calls whom, a layout need not guess.
    routes.all.retain(|route| {
        servers
            .calls
            .iter()
            .all(|call| call.rule.service.name() != route.name)
    });
    (routes.all.iter_mut().enumerate()).for_each(|(place, route)| route.service = place);
    let recognised = topology::of(&survey, &routes, &slots);

    for (what, why) in files.skipped.iter().chain(&found_servers.skipped) {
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
        if judge.has_proxy_gap() {
            // Those are the same variables, judged as their servers read them.
            let is_servers = |origin: &str| {
                found_servers
                    .nodes
                    .iter()
                    .flat_map(|node| &node.servers)
                    .any(|server| {
                        origin.starts_with(&server.source)
                            || server
                                .no_proxy
                                .as_ref()
                                .is_some_and(|own| own.place.file == origin)
                    })
            };
            settings
                .iter_mut()
                .filter(|own| is_servers(&own.origin))
                .for_each(|own| own.proxy = Default::default());
        }
        check_settings(&mut judge, Some(blueprint), &settings, &Default::default());
    }

    let (mut report, certificates) = rayon::join(
        || judge.conclude("audit"),
        || inventory::list(&survey, &reviews),
    );
    for finding in &mut report.findings {
        advise_renewal(&survey, finding);
        servers.advise(finding);
    }
    report.certificates = certificates;
    let has_no_leaf =
        (reviews.iter().flat_map(|review| &review.leaves)).all(|one| one.chain.is_empty());
    let is_empty = report.certificates.is_empty()
        && report
            .links
            .iter()
            .all(|link| link.verdict == Verdict::Unknown)
        && !settings.iter().any(Settings::can_be_judged);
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

/// The servers whose settings are among the files, and the further files that were read for them.
fn find_servers(audit: &Audit, files: &mut Files) -> (servers::Found, Vec<String>) {
    if audit.is_about_leaves() || files.items.values().all(|item| item.settings.is_none()) {
        return Default::default();
    }
    let backups = Backups::find(files);
    // OpenShift and kubeadm keep earlier revisions of their manifests.
    let is_past = |path: &str| {
        backups.holding(path).is_some()
            || ["static-pod-resources/", "kubeadm-backup"]
                .iter()
                .any(|word| path.contains(word))
    };
    let items = files
        .items
        .values()
        .filter(|item| item.settings.is_some() && (item.is_named || !is_past(&item.path)));
    let wanted: HashSet<_> = items.map(|item| item.path.clone()).collect();
    servers::among(files, |path| wanted.contains(path))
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
