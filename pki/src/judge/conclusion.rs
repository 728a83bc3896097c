//! Turning all that the judge was asked into a report.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::{
    Cause, CauseId, Explained, IdentityId, Judge, ca_constraint, ca_key_differs, cert_malformed,
    crl_encoding, dates, name_illegal, other_nodes_cert, outlives_ca, peer_source, revoked,
    san_missing, unknown_issuer, usage_missing, verifiers_differ, weak_signature,
};
use crate::base::groups::distinct;
use crate::report::{CertificateSummary, Code, Finding, Report, Severity, Signers, Verdict};
use crate::x509::Certificate;
use crate::x509::verify::verify_host;

/// Each check turns the causes of its kind into findings.
const CHECKS: [fn(&Judge) -> Vec<Explained>; 15] = [
    ca_key_differs::explain,
    unknown_issuer::explain,
    ca_constraint::explain,
    weak_signature::explain,
    cert_malformed::explain,
    usage_missing::explain,
    dates::explain,
    revoked::explain,
    crl_encoding::explain,
    other_nodes_cert::explain,
    san_missing::explain,
    peer_source::explain,
    name_illegal::explain,
    outlives_ca::explain,
    verifiers_differ::explain,
];

/// Ends advice to copy a folder of an encrypted store, whose keys no server could load.
pub(crate) const EXPORT_FIRST: &str =
    ". The store is encrypted, so copy what `certspan export node NAME DIR` writes";

impl Judge<'_> {
    pub(crate) fn finish(self, command: &str) -> Report {
        let certificates = self.summaries();
        let mut report = self.conclude(command);
        report.certificates = certificates;
        report
    }

    /// Like [`Self::finish`], for a caller that lists the certificates itself.
    pub(crate) fn conclude(mut self, command: &str) -> Report {
        let mut report = Report::new(command, self.at);
        report.cluster = self.cluster.map(|cluster| cluster.name.to_string());
        let stated = self.causes().filter_map(|(id, cause)| match cause {
            Cause::Stated(finding) => Some((Finding::clone(finding), vec![id])),
            _ => None,
        });
        let mut finding_of = vec![None; self.causes.len()];
        let status = self.store_status();
        let is_encrypted = self.cluster.is_some_and(|cluster| cluster.is_encrypted());
        for (mut finding, causes) in CHECKS.iter().flat_map(|check| check(&self)).chain(stated) {
            let is_copy = finding.fix_uses_store || finding.code == Code::ServedDiffers;
            let copies_keys = is_encrypted && is_copy;
            status.guard(&mut finding);
            finding.fix.extend(copies_keys.then_some(EXPORT_FIRST));
            for cause in causes {
                finding_of[cause.0] = Some(report.findings.len());
            }
            report.findings.push(finding);
        }
        report.skipped = std::mem::take(&mut self.skipped);
        for (mut link, causes) in std::mem::take(&mut self.links) {
            link.findings = distinct(causes.iter().filter_map(|cause| finding_of[cause.0]));
            if link.verdict == Verdict::Refused {
                link.reason =
                    (causes.iter().find_map(|cause| self.error_of(*cause))).or(link.reason);
                // Whatever it is called elsewhere, what refuses a link is an error.
                let gravest = link.findings.iter().copied();
                if let Some(index) = gravest.max_by_key(|i| report.findings[*i].severity) {
                    report.findings[index].severity = Severity::Error;
                }
            }
            report.links.push(link);
        }
        report.settle();
        // A fleet's take long to free.
        let judged = (self.identities, self.trusts, self.verdicts, self.paths);
        rayon::spawn(|| drop(judged));
        report
    }

    /// What this cause alone has Go say, where that differs from link to link.
    fn error_of(&self, cause: CauseId) -> Option<String> {
        match &self.causes[cause.0] {
            Cause::Chain(_, _, fault) => Some(fault.logged_as.clone()),
            Cause::Name(who, host) => {
                verify_host(self.identity(*who).leaf(), &host.to_string()).err()
            }
            Cause::Source(who, source, _) => {
                peer_source::logged_as(self.identity(*who).leaf(), *source)
            }
            _ => None,
        }
    }

    /// A probe's certificate is ours, and ends within minutes.
    fn summaries(&self) -> Vec<CertificateSummary> {
        let signers = Signers::of(self.known.iter().map(|ca| &ca.certificate));
        let mut trusting = HashMap::<_, Vec<_>>::new();
        for (trust, _) in &self.trusts {
            for root in distinct(&trust.roots) {
                trusting
                    .entry(root)
                    .or_default()
                    .push(trust.origin.name.clone());
            }
        }
        let mut seen = HashSet::new();
        let known = (self.known.iter()).filter(|ca| seen.insert(&ca.certificate));
        let cas = known.map(|ca| CertificateSummary {
            trusted_by: trusting.remove(&ca.certificate).unwrap_or_default(),
            ..signers.summary(&ca.origin, &ca.certificate, &[])
        });
        let leaves = (self.identities.par_iter().enumerate())
            .filter(|(_, identity)| !identity.is_probe)
            .map(|(index, identity)| {
                let path = self.paths.get(&IdentityId(index)).into_iter().flatten();
                let mut summary = signers.summary(&identity.origin.name, identity.leaf(), &[]);
                summary.chain_not_after = path
                    .map(Certificate::not_after)
                    .fold(summary.not_after, Ord::min);
                summary
            });
        let mut summaries: Vec<_> = cas.collect();
        summaries.par_extend(leaves);
        summaries
    }
}
