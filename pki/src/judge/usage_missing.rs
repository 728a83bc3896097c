//! `usage-missing`: a leaf lacks serverAuth or clientAuth where it needs it.

use super::advice::names;
use super::{Explained, Judge, ids, presenters, reissue_fix};
use crate::base::groups::distinct;
use crate::base::text::{join, list};
use crate::report::{Code, Finding};
use crate::x509::Purpose;
use crate::x509::verify::FaultKind;

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups = judge.by_offender(|kind| matches!(kind, FaultKind::UsageMissing(_)));
    (groups.into_iter())
        .map(|(leaf, refusals)| {
            let lacking = distinct(refusals.iter().filter_map(
                |refusal| match refusal.fault.kind {
                    FaultKind::UsageMissing(purpose) => Some(purpose),
                    _ => None,
                },
            ));
            let (presenters, usages) = (presenters(&refusals), join(&lacking, " and "));
            let mut finding = Finding::error(
                Code::UsageMissing,
                format!("{} lacks {usages}", list(names(&presenters))),
            );
            if lacking == [Purpose::Client] && leaf.allows(Purpose::Server) {
                finding = finding.detail(
                    "it is used to dial too: etcd's JSON gateway dials with the serving \
                     certificate, and a member with its peer certificate",
                );
            }
            let finding = (finding.about(names(&presenters)))
                .logged_as(&refusals[0].fault.logged_as)
                .evidence(
                    "missing",
                    lacking.iter().map(Purpose::to_string).collect::<Vec<_>>(),
                )
                .fix(reissue_fix(
                    &presenters,
                    &format!(
                        "reissue it from the same CA, with {usages} added to its extended key usage"
                    ),
                ));
            (finding, ids(&refusals))
        })
        .collect()
}
