//! `weak-signature`: Go will not check this kind of signature.

use super::advice::{names, resign_ca_fix};
use super::files::IN_STAGES;
use super::{Explained, Judge, Refusal, ids, presenters, reissue_fix};
use crate::report::{Code, Finding, Fix};
use crate::x509::NewRule;
use crate::x509::verify::{Fault, FaultKind};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups = judge.by_offender(|kind| *kind == FaultKind::WeakSignature);
    (groups.into_iter())
        .map(|(certificate, refusals)| {
            let origin = judge.origin_of(certificate, &refusals[0]);
            let presenters = presenters(&refusals);
            let finding = Finding::error(
                Code::WeakSignature,
                format!("{origin} has a signature that Go does not accept"),
            )
            .detail(format!(
                "the CA is right, but it signed {} with {}",
                certificate.subject(),
                certificate.signature_algorithm()
            ))
            .about(names(&presenters))
            .logged_as(&refusals[0].fault.logged_as)
            .fix(fix(&refusals));
            let finding = match has_short_key(refusals[0].fault) {
                true => finding.detail(
                    "the CA's key is under 1024 bits, so its signature was not checked here",
                ),
                false => finding,
            };
            (judge.cite_versions(finding, &refusals), ids(&refusals))
        })
        .collect()
}

fn fix(refusals: &[Refusal]) -> Fix {
    let Refusal {
        identity, fault, ..
    } = &refusals[0];
    if has_short_key(fault) {
        format!("the CA's key is too short, so replace the CA {IN_STAGES}").into()
    } else if fault.certificate == *identity.leaf() {
        let otherwise = "have the same CA sign it again, with SHA-256 and ECDSA or RSA";
        reissue_fix(&presenters(refusals), otherwise)
    } else {
        resign_ca_fix("with SHA-256", identity.origin.folder.is_some())
    }
}

fn has_short_key(fault: &Fault) -> bool {
    fault.new_rules.contains(&NewRule::ShortRsaKey)
}
