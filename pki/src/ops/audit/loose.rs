//! Files of no known layout: what their names suggest, and what could not be judged.

use std::collections::HashSet;

use super::survey::Survey;
use crate::base::text::{join, list};
use crate::judge::files::{Presented, Review, damaged};
use crate::judge::{Identity, Judge};
use crate::model::files::{Content, NESTED, paths};
use crate::model::topology::{Origin, is_authority};
use crate::report::{Code, Finding, Severity};
use crate::x509::{Certificate, Purpose};

/// The first review is of the survey's own topology.
pub(super) fn check(judge: &mut Judge, survey: &Survey, reviews: &[Review]) {
    for (copy, original) in &survey.left_out {
        let why = format!(
            "it looks like a backup or an earlier version of {original}; name it to have it judged"
        );
        judge.skip(*copy, why);
    }
    let Some(review) = reviews.first() else {
        return;
    };
    for presented in &review.leaves {
        further_leaves(presented, judge);
        if presented.pair.purposes.is_empty() {
            usage_by_name(presented, judge);
        }
    }
    unplaced_files(survey, review, judge);
    stray_keys(survey, review, judge);
    if !review.is_strict {
        unused_bundles(survey, reviews, judge);
    }
}

/// Files that look meant for us, and gave nothing to judge.
fn unplaced_files(survey: &Survey, review: &Review, judge: &mut Judge) {
    let topology = review.topology;
    let placed: HashSet<_> = (topology
        .pairs
        .iter()
        .flat_map(|p| [&p.certificate].into_iter().chain(&p.key)))
    .chain(topology.bundles.iter().map(|bundle| &bundle.file))
    .chain(&topology.kubeconfigs)
    .map(|file| &file.path)
    .collect();
    for (path, item) in &survey.files.items {
        if placed.contains(path) || survey.is_left_out(path) || survey.is_claimed(path) {
            continue;
        }
        let is_meant = item.is_named || paths::has_extension(path, &["crt", "key", "pem"]);
        match (&item.content, &item.settings) {
            (Content::Broken(damage), _) if is_meant => {
                judge.state(damaged(
                    &Origin::foreign(path),
                    item,
                    Severity::Error,
                    damage,
                ));
            }
            (Content::Broken(damage), _) => judge.skip(path, &damage.cause),
            (content, _) if !content.is_bare() || !is_meant || !item.holds_nothing() => {}
            (_, Some(_)) if survey.cluster.is_some() => {}
            (_, Some(_)) => judge.skip(path, "give -f to have its settings checked"),
            (_, None) => judge.skip(path, "it holds no certificate or key"),
        }
    }
}

/// A bundle that no leaf leads to is as good as its longest-lived CA.
fn unused_bundles(survey: &Survey, reviews: &[Review], judge: &mut Judge) {
    let leaves = reviews.iter().flat_map(|review| &review.leaves);
    let mut seen: HashSet<_> = leaves.flat_map(|presented| &presented.verified).collect();
    for bundle in survey.bundles.values() {
        let parsable =
            (bundle.item.certificates().iter()).filter(|one| one.go_parse_error().is_none());
        let best = parsable.max_by_key(|one| (seen.contains(one), one.not_after()));
        // Each copy of an expired one must be replaced, and so named.
        let best = best.filter(|best| seen.insert(best) || best.not_after() < judge.at);
        let chain = Vec::from_iter(best.cloned());
        if let Some(identity) = Identity::new(Origin::foreign(&bundle.item.path), chain) {
            let who = judge.add_identity(identity);
            judge.chain_alone(who, None);
        }
    }
}

/// As after `cat *.crt`.
fn further_leaves(presented: &Presented<'_>, judge: &mut Judge) {
    let Some((leaf, rest)) = presented.chain.split_first() else {
        return;
    };
    let further: Vec<_> = (rest.iter())
        .filter(|one| !is_authority(one) && *one != leaf && !presented.verified.contains(one))
        .map(Certificate::subject)
        .collect();
    if !further.is_empty() {
        judge.skip(
            format!("{} in {}", list(further), presented.path()),
            "a file presents one leaf only; put each in a file of its own to have it judged",
        );
    }
}

/// A name is no proof of use, so this only warns.
fn usage_by_name(presented: &Presented<'_>, judge: &mut Judge) {
    let path = presented.path();
    let name = paths::file_name(path).to_ascii_lowercase();
    let suggested = name.rsplit(['.', '-', '_']).find_map(|word| match word {
        "peer" => Some(("peer", &[Purpose::Server, Purpose::Client][..])),
        "server" | "serving" => Some(("server", &[Purpose::Server][..])),
        "client" => Some(("client", &[Purpose::Client][..])),
        _ => None,
    });
    let Some(((role, needed), leaf)) = suggested.zip(presented.chain.first()) else {
        return;
    };
    let lacking = needed.iter().filter(|purpose| !leaf.allows(**purpose));
    let usages = join(lacking, " and ");
    if !usages.is_empty() {
        let headline = format!("{path} is named like a {role}'s certificate, but lacks {usages}");
        let finding = Finding::warning(Code::UsageMissing, headline)
            .detail(format!("`--purpose {role}` judges it for that use"))
            .about([path])
            .logged_as("x509: certificate specifies an incompatible key usage");
        judge.state(finding.fix(format!(
            "if it is used so, reissue it with {usages} added to its extended key usage"
        )));
    }
}

/// One of these may be the wrong key for a certificate that has none by name.
fn stray_keys(survey: &Survey, review: &Review, judge: &mut Judge) {
    let items = || survey.files.items.values();
    if items().all(|item| item.key.is_err()) {
        return;
    }
    let wanted: HashSet<_> = items()
        .flat_map(|item| {
            (item.certificates().iter().map(Certificate::public_key)).chain(&item.public_keys)
        })
        .collect();
    let paired: HashSet<_> = (review.topology.pairs.iter().map(|pair| &pair.key))
        .chain(review.topology.bundles.iter().map(|bundle| &bundle.key))
        .filter_map(|key| Some(&key.as_ref()?.path))
        .collect();
    let sites: HashSet<_> = survey.sites.iter().map(|site| &*site.folder).collect();
    for item in items().filter(|item| item.key.as_ref().is_ok_and(|key| !wanted.contains(key))) {
        let is_accounted_for = paired.contains(&item.path)
            || item.path.contains(NESTED)
            || survey.is_left_out(&item.path)
            || survey.is_claimed(&item.path)
            || paths::above(&item.path).any(|folder| sites.contains(folder));
        if !is_accounted_for {
            let why =
                "it is the key of no certificate that was read; pair it with --cert and --key";
            judge.skip(&item.path, why);
        }
    }
}
