//! `ca-constraint`: an issuer may not sign this.

use super::advice::{names, resign_ca_fix};
use super::{Explained, Judge, Refusal, ids, presenters};
use crate::base::groups::Groups;
use crate::base::text::list;
use crate::report::{Code, Finding, Fix};
use crate::x509::verify::{Constraint, FaultKind};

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
            .fix(fix(&refusals[0]))
    };
    (groups.into_iter())
        .map(|(key, refusals)| (explain(key, &refusals), ids(&refusals)))
        .collect()
}

fn fix(refusal: &Refusal) -> Fix {
    let is_stores = refusal.identity.origin.folder.is_some();
    match &refusal.fault.kind {
        FaultKind::BudgetSpent => {
            "leave in the certificate file only the intermediates that lead to a trusted CA".into()
        }
        FaultKind::IssuerConstraint(Constraint::Name(_)) => resign_ca_fix("with room for it", is_stores).after(match is_stores {
            true => "leave that name out of the cluster file. To make room for it in a CA that certspan \
                     made, list it under `also-permit`, run `certspan ca rotate` to its end, and only then \
                     add it. For an imported CA,",
            false => "reissue the leaf without that name, if nothing dials it; or",
        }),
        // Making a leaf a CA would let its holder sign for anyone.
        FaultKind::IssuerConstraint(Constraint::NotCa) => resign_ca_fix("with CA:TRUE", is_stores)
            .after("reissue the leaf from the cluster's CA; or, only if the issuer was meant to be a CA,"),
        _ => resign_ca_fix("without this restriction", is_stores),
    }
}
