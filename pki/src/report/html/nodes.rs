//! Every node and client, with its verdict and its first expiry.

use std::cmp::Reverse;
use std::collections::HashMap;

use minijinja::{Value, context};

use super::{MOST, timeline};
use crate::report::{Basis, CertificateSummary, ITS_PEERS, Link, Report, Severity};

#[derive(Default)]
struct Node<'r> {
    /// The gravest finding about it, by index.
    finding: Option<usize>,
    links: Vec<&'r Link>,
    first_to_end: Option<&'r CertificateSummary>,
}

/// The faulty ones first.
pub(super) fn view(report: &Report) -> Value {
    let mut nodes = Nodes::of(report);
    for certificate in report.certificates.iter().filter(|one| !one.ca) {
        if let Some(node) = nodes.holder(&certificate.origin) {
            let known = node.first_to_end.into_iter();
            node.first_to_end = known
                .chain([certificate])
                .min_by_key(|one| one.chain_not_after);
        }
    }
    let mut is_placed = vec![false; report.findings.len()];
    for (index, finding) in report.findings.iter().enumerate() {
        for subject in finding
            .subjects
            .iter()
            .filter(|_| finding.severity > Severity::Note)
        {
            if let Some(node) = nodes.holder(subject) {
                node.finding.get_or_insert(index);
                is_placed[index] = true;
            }
        }
    }
    // A finding that names no node is shown on the nodes whose incoming links it breaks.
    for link in report.links.iter().filter(|link| !link.is_accepted()) {
        let adrift = link
            .findings
            .iter()
            .find(|index| is_placed.get(**index) == Some(&false));
        if let Some((node, index)) = nodes.holder(callee(link)).zip(adrift) {
            node.finding = Some(node.finding.map_or(*index, |own| own.min(*index)));
        }
    }
    let mut nodes = Vec::from_iter(nodes.0);
    // Shorter first, so that cp10 follows cp9.
    nodes.sort_by_key(|(name, node)| {
        let severity = node.finding.map(|index| report.findings[index].severity);
        (Reverse(severity), name.len(), *name)
    });
    Value::from_iter(nodes.iter().map(|(name, node)| node.row(name, report)))
}

/// A member's own port stands in for peers that are not known.
fn callee(link: &Link) -> &String {
    if link.to == ITS_PEERS {
        &link.from
    } else {
        &link.to
    }
}

struct Nodes<'r>(HashMap<&'r str, Node<'r>>);

impl<'r> Nodes<'r> {
    fn of(report: &'r Report) -> Self {
        let origins = report.certificates.iter().map(|one| one.origin.as_str());
        let names = origins
            .filter_map(named_in)
            .chain(report.expected.iter().map(String::as_str));
        let mut nodes = Self(names.map(|name| (name, Node::default())).collect());
        for link in &report.links {
            let [from, to] = [&link.from, callee(link)].map(|party| nodes.name_of(party));
            for name in [from].into_iter().chain((to != from).then_some(to)) {
                nodes.0.entry(name).or_default().links.push(link);
            }
        }
        nodes
    }

    /// A server on one of several hosts is `HOST/PROGRAM`.
    fn name_of(&self, party: &'r str) -> &'r str {
        let host = party.rsplit_once('/').map(|(host, _)| host);
        host.filter(|host| self.0.contains_key(host))
            .unwrap_or(party)
    }

    /// The one that `subject` is, or whose file it is.
    fn holder(&mut self, subject: &str) -> Option<&mut Node<'r>> {
        let folders = subject
            .rmatch_indices(['/', '#'])
            .map(|(at, _)| &subject[..at]);
        let name = ([subject]
            .into_iter()
            .chain(named_in(subject))
            .chain(folders))
        .find(|name| self.0.contains_key(name))?;
        self.0.get_mut(name)
    }
}

/// The `NAME` of `nodes/NAME/FILE` and its like, or of `NAME:/PATH`.
fn named_in(origin: &str) -> Option<&str> {
    let in_store = ["nodes/", "clients/", "served/"]
        .iter()
        .find_map(|top| Some(origin.strip_prefix(top)?.split_once('/')?.0));
    let on_host = origin
        .split_once(":/")
        .filter(|(_, path)| !path.starts_with('/'));
    in_store.or(on_host.map(|(host, _)| host))
}

impl Node<'_> {
    fn row(&self, name: &str, report: &Report) -> Value {
        let worst = self.links.iter().max_by_key(|link| link.severity_rank());
        let alike = self
            .links
            .iter()
            .filter(|link| Some(link.verdict) == worst.map(|w| w.verdict));
        let finding = self.finding.map(|index| (index, &report.findings[index]));
        context! {
            name,
            finding => finding.map(|(index, finding)| context! {
                index,
                is_listed => index < MOST,
                severity => finding.severity,
                code => finding.code_name(),
            }),
            verdict => worst.map(|link| link.verdict),
            is_predicted => worst.is_some_and(|link| link.basis == Basis::Predicted),
            alike => alike.count(),
            total => self.links.len(),
            expiry => self.first_to_end.map(|first| context! {
                date => timeline::date(first),
                state => timeline::state(first, report.time),
                file => first.origin.rsplit('/').next(),
            }),
        }
    }
}
