//! Turning all that the judge was asked into a report.

use rayon::prelude::*;

use super::{
    Cause, Explained, IdentityId, Judge, ca_constraint, ca_key_differs, cert_malformed,
    crl_encoding, dates, name_illegal, other_nodes_cert, outlives_ca, peer_source, revoked,
    san_missing, unknown_issuer, usage_missing, verifiers_differ, weak_signature,
};
use crate::base::groups::distinct;
use crate::report::{CertificateSummary, Code, Finding, Report, Severity, Verdict};
use crate::x509::Certificate;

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
    pub(crate) fn conclude(self, command: &str) -> Report {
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
        report.skipped = self.skipped;
        for (mut link, causes) in self.links {
            link.findings = distinct(causes.iter().filter_map(|cause| finding_of[cause.0]));
            if link.verdict == Verdict::Refused {
                // Whatever it is called elsewhere, what refuses a link is an error.
                let gravest = link.findings.iter().copied();
                if let Some(index) = gravest.max_by_key(|i| report.findings[*i].severity) {
                    report.findings[index].severity = Severity::Error;
                }
            }
            report.links.push(link);
        }
        report.settle();
        report
    }

    fn summaries(&self) -> Vec<CertificateSummary> {
        let signers = distinct(self.known.iter().map(|ca| &ca.certificate));
        let mut seen = std::collections::HashSet::new();
        let known = (self.known.iter()).filter(|ca| seen.insert(&ca.certificate));
        let cas = known.map(|ca| {
            let trusts = self.trusts.iter().map(|(trust, _)| trust);
            let trusting = trusts.filter(|trust| trust.roots.contains(&ca.certificate));
            CertificateSummary {
                trusted_by: trusting.map(|trust| trust.origin.name.clone()).collect(),
                ..CertificateSummary::among(&signers, &ca.origin, &ca.certificate)
            }
        });
        let leaves = self
            .identities
            .par_iter()
            .enumerate()
            .map(|(index, identity)| {
                let path = self.paths.get(&IdentityId(index)).into_iter().flatten();
                let mut summary =
                    CertificateSummary::among(&signers, &identity.origin.name, identity.leaf());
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
