//! `weak-signature`: Go will not check this kind of signature.

use super::advice::{names, with_older_go};
use super::files::{IN_STAGES, sign_ca_again};
use super::{Explained, Judge, Refusal, ids, presenters, reissue_fix};
use crate::report::{Code, Finding};
use crate::verify::{FaultKind, older_go_accepts};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups = judge.by_offender(|kind| *kind == FaultKind::WeakSignature);
    (groups.into_iter())
        .map(|(certificate, refusals)| {
            let (origin, presenters) = (
                judge.origin_of(certificate, &refusals[0]),
                presenters(&refusals),
            );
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
            (with_older_go(finding, refusals[0].fault), ids(&refusals))
        })
        .collect()
}

fn fix(refusals: &[Refusal]) -> String {
    let Refusal {
        identity, fault, ..
    } = &refusals[0];
    if older_go_accepts(fault) {
        format!("the CA's key is too short, so replace the CA {IN_STAGES}")
    } else if fault.certificate == *identity.leaf() {
        let otherwise = "have the same CA sign it again, with SHA-256 and ECDSA or RSA";
        reissue_fix(&presenters(refusals), otherwise)
    } else {
        sign_ca_again("with SHA-256", identity.origin.folder.is_some())
    }
}
