//! `other-nodes-cert` with no cluster file: certificates that must be one node's own, and are not.

use std::collections::{BTreeSet, HashSet};

use super::survey::Survey;
use crate::base::groups::Groups;
use crate::base::text::list;
use crate::judge::Judge;
use crate::judge::files::Review;
use crate::model::files::paths;
use crate::report::{Code, Finding};
use crate::x509::Certificate;

pub(super) fn check(judge: &mut Judge, survey: &Survey, review: &Review) {
    let own = (survey.leaves.iter().zip(&review.leaves)).filter_map(|(leaf, presented)| {
        let (site, rule) = (&survey.sites[leaf.site?], leaf.rule?);
        (rule.own && !site.is_backup()).then_some((site, leaf, presented.chain.first()?))
    });
    let mut reported = HashSet::new();
    let places = own.clone().map(|(site, leaf, certificate)| {
        let scope = (!site.layout.compare).then_some(&site.folder);
        (
            (scope, leaf.rule.map(|rule| &rule.file), certificate),
            leaf.item.path.as_str(),
        )
    });
    for ((_, _, certificate), holders) in Groups::from_iter(places) {
        if holders.len() > 1 {
            let finding = Finding::error(
                Code::OtherNodesCert,
                format!("{} are one node's certificate", list(&holders)),
            )
            .detail(format!("it is {}", certificate.subject()))
            .detail(format!("it is for {}", list(names(certificate))));
            judge.state(finding.about(&holders).logged_as(BORROWED).fix(OWN));
            reported.extend(holders);
        }
    }

    let by_folder = (own.filter(|(_, leaf, _)| !reported.contains(leaf.item.path.as_str())))
        .map(|(_, leaf, certificate)| (paths::parent(&leaf.item.path), (leaf, certificate)));
    for (_, neighbours) in Groups::from_iter(by_folder) {
        let [(one, first), (other, second)] = neighbours[..] else {
            continue;
        };
        let is_named = |leaf: &Certificate| {
            leaf.subject()
                .common_name()
                .is_some_and(|name| names(leaf).contains(name))
        };
        let is_one_node = one.variable == other.variable;
        if is_one_node
            && is_named(first)
            && is_named(second)
            && names(first).is_disjoint(&names(second))
        {
            let finding = Finding::error(
                Code::OtherNodesCert,
                format!(
                    "{} and {} belong to different nodes",
                    &one.item.path, &other.item.path
                ),
            )
            .detail(format!("the first is for {}", list(names(first))))
            .detail(format!("the second is for {}", list(names(second))));
            judge.state(
                finding
                    .about([&one.item.path, &other.item.path])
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

const OWN: &str =
    "issue each node a certificate and key of its own, for its own addresses, from the same CA";
const BORROWED: &str = "x509: certificate is valid for";
