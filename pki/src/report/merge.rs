//! Several nodes' reports as one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{
    Basis, Code, Finding, ITS_PEERS, Link, Policy, Report, Severity, Skipped, StepKind, Verdict,
};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::text::list;

impl Report {
    /// One matrix from the reports of several nodes. A dialled verdict replaces a predicted one,
    /// and each node that did not report is named. If one failed on a warning, warnings fail it.
    ///
    /// It keeps one copy of a link that many reports have, so they are best read one at a time.
    pub fn merge(reports: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let mut given = reports.into_iter().peekable();
        let mut first = given.next();
        if let Some(only) = first.take_if(|first| first.node.is_none() && given.peek().is_none()) {
            return Ok(only);
        }
        let (mut reports, mut rivals) = (Vec::new(), Rivals::default());
        for mut report in first.into_iter().chain(given) {
            let host = report.node.clone().filter(|_| report.command == "doctor");
            for mut link in std::mem::take(&mut report.links) {
                // Every host's `doctor` has the same names for its own servers.
                if let Some(host) = &host {
                    link.from = format!("{host}/{}", link.from);
                    if !link.to.contains(':') && link.to != ITS_PEERS {
                        link.to = format!("{host}/{}", link.to);
                    }
                }
                rivals.add(link, reports.len());
            }
            reports.push(report);
        }
        let clusters = distinct(reports.iter().filter_map(|report| report.cluster.clone()));
        if clusters.len() > 1 {
            let cause = format!(
                "the reports are about different clusters: {}",
                list(clusters)
            );
            return Err(Error::argument(
                cause,
                "merge one cluster's reports at a time",
            ));
        }

        let time = reports.iter().map(|report| report.time).max();
        let why = "no report was given".to_owned();
        let mut merged = Self::new("report", time.ok_or(Error::NothingToCheck { why })?);
        merged.cluster = clusters.into_iter().next();
        merged.expected = distinct(reports.iter().flat_map(|report| report.expected.clone()));
        let membership = reports
            .iter()
            .filter_map(|report| report.membership.clone());
        merged.membership = membership.max_by_key(|membership| membership.up);

        let steps = reports.iter().flat_map(|report| &report.steps);
        for caution in steps.filter(|step| step.kind == StepKind::Caution) {
            if !merged.steps.iter().any(|known| known.text == caution.text) {
                merged.steps.push(caution.clone());
            }
        }
        for (command, what, together) in [
            ("doctor", "which host is the odd one out", "--ssh"),
            ("audit", "whether the nodes accept each other", "DIR DIR"),
        ] {
            if reports.iter().filter(|one| one.command == command).count() > 1 {
                merged.skipped.push(Skipped {
                    what: what.into(),
                    why: format!(
                        "each was judged alone; `certspan {command} {together}` judges them together"
                    ),
                });
            }
        }

        let (mut places, mut alike, mut seen) = (Vec::new(), Alike::new(), HashSet::new());
        for report in &reports {
            let names = common_names(report, &reports);
            let findings = report.findings.iter();
            let findings = findings.map(|finding| attributed(finding, report, &names));
            places.push(merged.absorb(findings, &mut alike));
            let certificates = report.certificates.iter();
            let new = certificates.filter(|one| seen.insert((&one.origin, &one.sha256)));
            merged.certificates.extend(new.cloned());
            merged
                .skipped
                .extend(report.skipped.iter().map(|skipped| Skipped {
                    what: match &report.node {
                        Some(node) => format!("on {node}, {}", skipped.what),
                        None => skipped.what.clone(),
                    },
                    why: skipped.why.clone(),
                }));
        }
        for versions in rivals.0.into_values() {
            let each = versions
                .iter()
                .flat_map(|(link, holders)| holders.iter().map(move |holder| (*holder, link)));
            merged.links.extend(best(each.collect(), &reports, &places));
        }
        merged.name_absentees(&reports);
        merged.settle();
        if reports.iter().any(Self::failed_on_warnings) {
            merged.apply(&Policy::fail_on(Severity::Warning));
        }
        Ok(merged)
    }

    /// Adds one report's findings, and returns their new places. What another node has seen of
    /// the same cause is one finding.
    fn absorb(&mut self, findings: impl Iterator<Item = Finding>, alike: &mut Alike) -> Vec<usize> {
        let earlier = self.findings.len();
        let mut taken = HashSet::new();
        let place = |finding: Finding| {
            let key = (
                finding.code_name().to_owned(),
                finding.severity,
                finding.subjects.clone(),
            );
            let alike = alike.entry(key).or_default();
            let is_same = |at: &usize| {
                let known = &self.findings[*at];
                (known.fix == finding.fix || known.headline() == finding.headline())
                    && !taken.contains(at)
            };
            let mut others = alike.iter().copied().take_while(|at| *at < earlier);
            let Some(at) = others.find(is_same) else {
                alike.push(self.findings.len());
                self.findings.push(finding);
                return self.findings.len() - 1;
            };
            let known = &mut self.findings[at];
            known.message =
                distinct(known.message.lines().chain(finding.message.lines())).join("\n");
            taken.insert(at);
            at
        };
        findings.map(place).collect()
    }

    fn name_absentees(&mut self, reports: &[Self]) {
        let reported: HashSet<_> = reports.iter().filter_map(|r| r.node.as_ref()).collect();
        let absent: Vec<_> = self
            .expected
            .iter()
            .filter(|node| !reported.contains(node))
            .collect();
        self.skipped.extend(absent.iter().map(|node| Skipped {
            what: format!("the host and the calls of {node}"),
            why: "it did not report".into(),
        }));
        let is_preflight = reports.iter().any(|report| report.command == "preflight");
        if is_preflight && !absent.is_empty() {
            let finding = Finding::error(Code::Unreachable, format!("{} did not report", list(&absent)))
                .about(&absent)
                .fix("run `certspan preflight --wait 2m --format json` on every node at once, and merge all the reports");
            self.findings.push(finding);
        }
    }
}

/// The places of the findings that have one code, severity and subjects.
type Alike = HashMap<(String, Severity, Vec<String>), Vec<usize>>;

/// By caller, service, host and port: each version of that link, and the reports that have it.
#[derive(Default)]
struct Rivals(IndexMap<(String, String, String, u16), Vec<Version>>);

type Version = (Link, Vec<usize>);

impl Rivals {
    fn add(&mut self, link: Link, report: usize) {
        let key = (
            link.from.clone(),
            link.service.clone(),
            link.host.clone(),
            link.port,
        );
        let versions = self.0.entry(key).or_default();
        match versions.iter_mut().find(|(known, _)| *known == link) {
            Some((_, holders)) => holders.push(report),
            None => versions.push((link, vec![report])),
        }
    }
}

/// One name for each certificate file. Every node has the same absolute paths, so those gain the
/// node's name; and what a node was seen to serve goes by the name of its own file.
fn common_names<'r>(report: &'r Report, all: &[Report]) -> HashMap<&'r str, String> {
    let qualified =
        |node: &str, path: &str| path.starts_with('/').then(|| format!("{node}:{path}"));
    let name = |subject: &'r String| {
        let Some((holder, _)) = subject
            .strip_prefix("served/")
            .and_then(|rest| rest.split_once('/'))
        else {
            return qualified(report.node.as_ref()?, subject);
        };
        let served = report
            .certificates
            .iter()
            .find(|seen| seen.origin == *subject)?;
        let own = all
            .iter()
            .filter(|other| other.node.as_deref() == Some(holder));
        let file = own
            .flat_map(|other| &other.certificates)
            .find(|file| file.sha256 == served.sha256)?;
        qualified(holder, &file.origin).or_else(|| Some(file.origin.clone()))
    };
    let subjects = distinct(report.findings.iter().flat_map(|finding| &finding.subjects));
    subjects
        .into_iter()
        .filter_map(|subject| Some((subject.as_str(), name(subject)?)))
        .collect()
}

fn attributed(finding: &Finding, report: &Report, names: &HashMap<&str, String>) -> Finding {
    let mut finding = finding.clone();
    for subject in &mut finding.subjects {
        if let Some((old, new)) = names.get_key_value(subject.as_str()) {
            finding.message = finding.message.replace(old, new);
            subject.clone_from(new);
        }
    }
    match &report.node {
        Some(node) => finding.detail(format!("seen on {node}")),
        None => finding,
    }
}

/// The best evidence for one link: dialled, decided, and from the caller's own host. Equal
/// evidence from different hosts is all kept, so that one's success cannot hide another's failure.
fn best(mut rivals: Vec<(usize, &Link)>, reports: &[Report], places: &[Vec<usize>]) -> Vec<Link> {
    let rank = |(holder, link): &(usize, &Link)| {
        let is_own = reports[*holder].node.as_ref() == Some(&link.from);
        (
            link.basis == Basis::Dialled,
            link.verdict != Verdict::Unknown,
            is_own,
        )
    };
    let top = rivals.iter().map(rank).max();
    rivals.retain(|rival| Some(rank(rival)) == top);
    rivals.sort_by_key(|(holder, _)| (Reverse(reports[*holder].time), *holder));
    let mut kept: Vec<(&Report, Link)> = Vec::new();
    for (holder, link) in rivals {
        let (report, mut link) = (&reports[holder], link.clone());
        link.renumber(&places[holder]);
        let is_superseded = |(later, known): &(&Report, Link)| {
            *known == link
                || (report.node.is_some() && later.node == report.node && later.time > report.time)
        };
        if !kept.iter().any(is_superseded) {
            kept.push((report, link));
        }
    }
    kept.into_iter().map(|(_, link)| link).collect()
}
