//! `cert-malformed`: Go does not parse a certificate, or does not understand a critical part.

use super::advice::{names, resign_ca_fix};
use super::{Explained, Judge, ids, presenters, reissue_fix};
use crate::base::text::list;
use crate::report::{Code, Finding};
use crate::x509::verify::FaultKind;

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups = judge.by_offender(|kind| {
        matches!(
            kind,
            FaultKind::Malformed | FaultKind::UnhandledCritical { .. }
        )
    });
    (groups.into_iter())
        .map(|(certificate, refusals)| {
            let origin = judge.origin_of(certificate, &refusals[0]);
            let fault = refusals[0].fault;
            let flaw = match &fault.kind {
                FaultKind::UnhandledCritical { oids } => format!(
                    "has a critical extension that Go does not know: {}",
                    list(oids)
                ),
                _ => format!(
                    "does not parse: {}",
                    certificate.go_parse_error().unwrap_or(&fault.logged_as)
                ),
            };
            let (presenters, identity) = (presenters(&refusals), refusals[0].identity);
            let finding = Finding::error(
                Code::CertMalformed,
                format!("Go refuses a certificate in {origin}"),
            )
            .detail(format!("{} {flaw}", certificate.subject()))
            .about(names(&presenters))
            .logged_as(&fault.logged_as)
            .fix(
                match certificate == identity.leaf() && !certificate.is_ca() {
                    true => {
                        reissue_fix(&presenters, "reissue it from the same CA, without the flaw")
                    }
                    false => resign_ca_fix("without the flaw", identity.origin.folder.is_some()),
                },
            );
            (judge.cite_versions(finding, &refusals), ids(&refusals))
        })
        .collect()
}
