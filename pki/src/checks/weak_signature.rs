//! `weak-signature`: Go will not check this kind of signature.

use super::advice::names;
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
                "the CA is right, but it signed {} with SHA-1, MD5 or an unknown algorithm",
                certificate.subject()
            ))
            .about(names(&presenters))
            .logged_as(&refusals[0].fault.logged_as)
            .fix(reissue_fix(
                &presenters,
                "have the same CA sign it again with SHA-256",
            ));
            (finding, ids(&refusals))
        })
        .collect()
}
