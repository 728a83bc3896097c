//! What shows only when files are held against each other: within a node, and between nodes.

use std::collections::{BTreeSet, HashSet};

use super::Presented;
use super::{Findings, Review};
use crate::audit::layout::Site;
use crate::groups::Groups;
use crate::report::{Code, Finding};
use crate::sources::{Item, paths};
use crate::text::{hex, list};

use crate::x509::Certificate;

pub(super) fn check(review: &Review<'_>, findings: &mut Findings) {
    let sites = &review.survey.sites;

    let placed = || {
        (review.leaves.iter())
            .filter_map(|presented| Some((&sites[presented.leaf.site?], presented)))
    };

    // With a cluster file, it is known whose each certificate should be.
    if review.audit.cluster.is_none() {
        let own = placed().filter(|(site, presented)| {
            presented.leaf.rule.is_some_and(|rule| rule.own)
                && !presented.chain.is_empty()
                && !site.is_backup()
        });
        borrowed(&own.collect::<Vec<_>>(), findings);
    }
    let key_pairs = sites.iter().filter(|site| site.is_node()).flat_map(|site| {
        let rules = site.layout.key_pairs.iter();
        rules.filter_map(|rule| Some(((&site.layout.name, &rule.key), site.item(&rule.key)?)))
    });
    for (_, keys) in Groups::from_iter(key_pairs) {
        split_key(&keys)
            .into_iter()
            .for_each(|finding| findings.add(finding));
    }
}

/// `own` are the certificates of which each node must have its own.
fn borrowed(own: &[(&Site<'_>, &Presented<'_>)], findings: &mut Findings) {
    let mut reported = HashSet::new();
    let places = own.iter().filter_map(|(site, presented)| {
        let scope = (!site.layout.compare).then_some(&site.folder);
        Some((
            (scope, &presented.leaf.rule?.file, &presented.chain[0]),
            presented.path(),
        ))
    });
    for ((_, _, certificate), holders) in Groups::from_iter(places) {
        if holders.len() > 1 {
            let finding = Finding::error(
                Code::OtherNodesCert,
                format!("{} are one node's certificate", list(&holders)),
            )
            .detail(format!("it is {}", certificate.subject()))
            .detail(format!("it is for {}", list(names(certificate))));
            findings.add(finding.about(&holders).logged_as(BORROWED).fix(OWN));
            reported.extend(holders);
        }
    }

    let by_folder = own
        .iter()
        .filter(|(_, presented)| !reported.contains(presented.path()));
    for (_, neighbours) in Groups::from_iter(
        by_folder.map(|(_, presented)| (paths::parent(presented.path()), *presented)),
    ) {
        let [one, other] = neighbours[..] else {
            continue;
        };
        let [first, second] = [one, other].map(|presented| &presented.chain[0]);
        let is_named = |leaf: &Certificate| {
            leaf.subject()
                .common_name()
                .is_some_and(|name| names(leaf).contains(name))
        };
        let is_one_node = one.leaf.variable == other.leaf.variable;
        if is_one_node
            && is_named(first)
            && is_named(second)
            && names(first).is_disjoint(&names(second))
        {
            let finding = Finding::error(
                Code::OtherNodesCert,
                format!(
                    "{} and {} belong to different nodes",
                    one.path(),
                    other.path()
                ),
            )
            .detail(format!("the first is for {}", list(names(first))))
            .detail(format!("the second is for {}", list(names(second))));
            findings.add(
                finding
                    .about([one.path(), other.path()])
                    .logged_as(BORROWED)
                    .fix(OWN),
            );
        }
    }
}

/// Its SANs, but for those that every host has.
fn names(certificate: &Certificate) -> BTreeSet<String> {
    let addresses = certificate
        .ip_addresses()
        .iter()
        .filter(|address| !address.is_loopback());
    let names = certificate
        .dns_names()
        .iter()
        .filter(|name| *name != "localhost")
        .cloned();
    names.chain(addresses.map(ToString::to_string)).collect()
}

fn split_key(files: &[&Item]) -> Option<Finding> {
    let holders = Groups::from_iter(
        files
            .iter()
            .filter_map(|item| Some((item.key.as_ref().ok()?, &item.path))),
    );
    if holders.len() < 2 {
        return None;
    }
    let mut holders = Vec::from_iter(holders);
    holders.sort_by_key(|(_, paths)| std::cmp::Reverse(paths.len()));
    let then = match &holders[..] {
        [(_, most), rest @ ..] if rest.iter().all(|(_, paths)| paths.len() < most.len()) => {
            format!(
                "copy {} over {}",
                most[0],
                list(rest.iter().flat_map(|(_, paths)| paths))
            )
        }
        _ => "give them all one of these keys".into(),
    };
    let mut finding = Finding::error(
        Code::KeyMismatch,
        "the nodes sign service-account tokens with different keys",
    )
    .logged_as("invalid bearer token")
    .fix(format!(
        "list every public key in each API server's --service-account-key-file; then {then}. \
             Restart one API server at a time after each step, and keep the public keys while \
             their tokens are in use"
    ));
    for (key, paths) in holders {
        finding = finding
            .detail(format!("{}: key {}", list(&paths), hex(&key.sha256()[..8])))
            .about(paths);
    }
    Some(finding)
}

const OWN: &str =
    "issue each node a certificate and key of its own, for its own addresses, from the same CA";
const BORROWED: &str = "x509: certificate is valid for";
