//! Files of no known layout: what their names suggest, and what could not be judged.

use std::collections::HashSet;

use super::{Findings, Presented, Review};
use crate::checks::files::is_authority;
use crate::report::{Code, Finding};
use crate::sources::{NESTED, paths};
use crate::text::{join, list};
use crate::x509::{Certificate, Purpose};

pub(super) fn check(review: &Review<'_>, findings: &mut Findings) {
    for (copy, original) in &review.survey.left_out {
        let why = format!("it looks like a backup of {original}; name it to have it judged");
        findings.skip(copy, &why);
    }
    for presented in &review.leaves {
        further_leaves(presented, findings);
        if presented.leaf.usage.is_none() {
            usage_by_name(presented, findings);
        }
    }
    stray_keys(review, findings);
}

/// As after `cat *.crt`.
fn further_leaves(presented: &Presented<'_>, findings: &mut Findings) {
    let Some((leaf, rest)) = presented.chain.split_first() else {
        return;
    };
    let further: Vec<_> = (rest.iter())
        .filter(|one| !is_authority(one) && *one != leaf && !presented.verified.contains(one))
        .map(Certificate::subject)
        .collect();
    if !further.is_empty() {
        findings.skip(
            &format!("{} in {}", list(further), presented.path()),
            "a file presents one leaf only; put each in a file of its own to have it judged",
        );
    }
}

/// A name is no proof of use, so this only warns.
fn usage_by_name(presented: &Presented<'_>, findings: &mut Findings) {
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
        findings.add(finding.fix(format!(
            "if it is used so, reissue it with {usages} added to its extended key usage"
        )));
    }
}

/// One of these may be the wrong key for a certificate that has none by name.
fn stray_keys(review: &Review<'_>, findings: &mut Findings) {
    let survey = review.survey;
    let items = || survey.sources.items.values();
    let wanted: HashSet<_> = items()
        .flat_map(|item| {
            (item.certificates().iter().map(Certificate::public_key)).chain(&item.public_keys)
        })
        .collect();
    let paired: HashSet<_> = (review.leaves.iter().map(|presented| presented.key))
        .chain(survey.bundles.values().map(|bundle| bundle.key))
        .filter_map(|key| Some(&key?.path))
        .collect();
    let sites: HashSet<_> = survey.sites.iter().map(|site| &*site.folder).collect();
    for item in items().filter(|item| item.key.as_ref().is_ok_and(|key| !wanted.contains(key))) {
        let is_accounted_for = paired.contains(&item.path)
            || item.path.contains(NESTED)
            || survey.is_left_out(&item.path)
            || paths::above(&item.path).any(|folder| sites.contains(folder));
        if !is_accounted_for {
            let why =
                "it is the key of no certificate that was read; pair it with --cert and --key";
            findings.skip(&item.path, why);
        }
    }
}
