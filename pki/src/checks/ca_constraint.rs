//! `ca-constraint`: an issuer may not sign this.

use super::advice::names;
use super::{Explained, Judge, Refusal, ids, presenters};
use crate::groups::Groups;
use crate::report::{Code, Finding};
use crate::text::list;
use crate::verify::FaultKind;

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.refusals())
        .filter_map(|refusal| {
            let rule = match &refusal.fault.kind {
                FaultKind::IssuerConstraint(rule) => rule.to_string(),
                FaultKind::BudgetSpent => {
                    "has more possible paths than Go tries (100 signature checks)".into()
                }
                _ => return None,
            };
            Some(((&refusal.fault.certificate, rule), refusal))
        })
        .collect();
    let explain = |(ca, rule): (&crate::x509::Certificate, String), refusals: &[Refusal]| {
        let origin = judge.origin_of(ca, &refusals[0]);
        let leaves = names(&presenters(refusals));
        Finding::error(Code::CaConstraint, format!("{} {rule}", ca.subject()))
            .detail(format!(
                "it is in {origin}; so Go refuses {}",
                list(&leaves)
            ))
            .about(leaves)
            .logged_as(&refusals[0].fault.logged_as)
            .evidence("ca", origin)
            .fix("use a CA without this restriction, or reissue within it")
    };
    (groups.into_iter())
        .map(|(key, refusals)| (explain(key, &refusals), ids(&refusals)))
        .collect()
}
