//! `weak-signature`: Go will not check this kind of signature.

use super::advice::{names, with_older_go};
use super::{Explained, Judge, ids, presenters, reissue_fix};
use crate::report::{Code, Finding};
use crate::verify::FaultKind;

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
                "the CA is right, but it signed {} with {}", certificate.subject(), certificate.signature_algorithm()))
            .about(names(&presenters))
            .logged_as(&refusals[0].fault.logged_as)
            .fix(reissue_fix(
                &presenters,
                "have it signed again with SHA-256, by an ECDSA key or an RSA key of 2048 bits or more",
            ));
            (with_older_go(finding, refusals[0].fault), ids(&refusals))
        })
        .collect()
}
