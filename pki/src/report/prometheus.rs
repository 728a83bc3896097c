//! Prometheus' text format.

use std::collections::HashSet;

use super::{CertificateSummary, Report, Verdict};
use crate::base::groups::Groups;
use crate::base::text::{join, printable};

pub(super) fn render(report: &Report) -> String {
    let mut metrics = Metrics::new(report.cluster.as_deref());
    metrics.add_report(report);
    metrics.finish()
}

/// Where there are links, a trusted CA that signed none of their certificates is no concern of
/// theirs, as with most of the system's roots.
fn in_use(report: &Report) -> impl Iterator<Item = &CertificateSummary> {
    let signers: HashSet<_> = (report.certificates.iter())
        .filter_map(|one| {
            one.issuer_sha256
                .as_ref()
                .filter(|signer| **signer != one.sha256)
        })
        .collect();
    report.certificates.iter().filter(move |one| {
        report.links.is_empty() || one.trusted_by.is_empty() || signers.contains(&one.sha256)
    })
}

/// An exposition in the making. Each series has the cluster's name, where there is one.
pub(crate) struct Metrics {
    text: String,
    cluster: String,
}

type Labels = Vec<(&'static str, String)>;

impl Metrics {
    pub(crate) fn new(cluster: Option<&str>) -> Self {
        Self {
            text: String::new(),
            cluster: cluster.unwrap_or_default().to_owned(),
        }
    }

    pub(crate) fn add_report(&mut self, report: &Report) {
        self.gauge(
            "ok",
            "Whether no finding fails the run.",
            Some(report.ok.into()),
        );
        self.gauge(
            "last_run_timestamp_seconds",
            "When everything was last judged.",
            Some(report.time.unix()),
        );
        self.add_links(report);
        self.add_findings(report);
        let expiries = in_use(report).map(|certificate| {
            let kind = if certificate.ca { "ca" } else { "leaf" };
            let labels = vec![
                ("origin", certificate.origin.clone()),
                ("subject", certificate.subject.clone()),
                ("kind", kind.into()),
            ];
            (labels, certificate.chain_not_after.unix())
        });
        self.family(
            "chain_expiry_timestamp_seconds",
            "When the first certificate of a chain expires.",
            expiries,
            i64::min,
        );
        self.gauge(
            "skipped_checks",
            "Things that were not checked.",
            report.skipped.len().try_into().ok(),
        );
        self.gauge(
            "changed_files",
            "Files that were, or in a plan would be, changed.",
            (report.changes().count().try_into().ok()).filter(|_| !report.actions.is_empty()),
        );
        self.gauge(
            "next_renewal_timestamp_seconds",
            "When issue will next have work.",
            report.next_renewal.map(|time| time.unix()),
        );
        let margin = (report.membership.as_ref()).and_then(|membership| membership.margin);
        self.gauge(
            "etcd_quorum_margin",
            "How many more of etcd's voters may fail.",
            margin.and_then(|margin| margin.try_into().ok()),
        );
    }

    fn add_links(&mut self, report: &Report) {
        let links = report.links.iter().map(|link| {
            let labels = vec![
                ("from", link.from.clone()),
                ("to", link.to.clone()),
                ("service", link.service.clone()),
                ("network", link.network.clone().unwrap_or_default()),
                ("endpoint", link.endpoint()),
                ("basis", link.basis.to_string()),
                ("verdict", link.verdict.to_string()),
            ];
            (labels, 1)
        });
        self.family(
            "link_verdict",
            "1 for each link, with its verdict as a label.",
            links,
            i64::max,
        );
        let zeros = Verdict::ALL.map(|verdict| (verdict, 0));
        let totals = (zeros.into_iter())
            .chain(report.links.iter().map(|link| (link.verdict, 1)))
            .map(|(verdict, count)| (vec![("verdict", verdict.to_string())], count));
        self.family("links", "Links by verdict.", totals, i64::saturating_add);
    }

    fn add_findings(&mut self, report: &Report) {
        let findings = report.findings.iter().map(|finding| {
            let labels = vec![
                ("code", finding.code_name().to_owned()),
                ("severity", finding.severity.to_string()),
                ("ignored", finding.ignored.to_string()),
            ];
            (labels, 1)
        });
        self.family(
            "findings",
            "Findings by code and severity.",
            findings,
            i64::saturating_add,
        );
    }

    /// A metric with one series, or none.
    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: Option<i64>) {
        self.family(name, help, value.map(|v| (Vec::new(), v)), i64::max);
    }

    /// Prometheus drops a series that is given twice, so such samples are `combine`d.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, i64)>,
        combine: fn(i64, i64) -> i64,
    ) {
        let series: Groups<String, i64> = (samples.into_iter())
            .map(|(labels, value)| (self.selector(&labels), value))
            .collect();
        if series.len() == 0 {
            return;
        }
        let kind = match name.ends_with("_total") {
            true => "counter",
            false => "gauge",
        };
        self.text += &format!("# HELP certspan_{name} {help}\n# TYPE certspan_{name} {kind}\n");
        for (selector, values) in series {
            let value = values.into_iter().reduce(combine).unwrap_or_default();
            self.text += &format!("certspan_{name}{selector} {value}\n");
        }
    }

    fn selector(&self, labels: &Labels) -> String {
        let cluster = [("cluster", self.cluster.clone())];
        let pairs = (cluster.iter().chain(labels))
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| {
                let value = printable(value).replace('\\', r"\\").replace('"', "\\\"");
                format!("{name}=\"{value}\"")
            });
        match join(pairs, ",") {
            none if none.is_empty() => none,
            pairs => format!("{{{pairs}}}"),
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}
