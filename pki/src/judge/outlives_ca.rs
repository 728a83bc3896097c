//! `outlives-ca`: a leaf's own date promises more than its chain can keep.

use super::advice::names;
use super::files::{IN_STAGES, sign_ca_again};
use super::{Explained, Judge};
use crate::base::groups::Groups;
use crate::base::text::list;
use crate::base::timestamp::DAY;
use crate::report::{Code, Finding, Fix, Severity};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.accepted())
        .filter_map(|(identity, path)| {
            let ca = path.iter().min_by_key(|one| one.not_after())?;
            // Installers that give both the same lifetime overshoot by moments.
            let excess = identity.leaf().not_after().since(ca.not_after());
            (excess.as_secs() >= DAY).then_some((ca, &identity.origin))
        })
        .collect();
    (groups.into_iter())
        .map(|(ca, origins)| {
            let (end, leaves) = (ca.not_after(), names(&origins));
            let is_near = end.since(judge.at).as_secs() < 2 * 365 * DAY;
            let severity = if is_near {
                Severity::Warning
            } else {
                Severity::Note
            };
            let is_stores = origins.iter().all(|origin| origin.folder.is_some());
            let finding = Finding::new(
                Code::OutlivesCa,
                severity,
                format!("{} ends before {}", ca.subject(), list(&leaves)),
            )
            .detail(format!(
                "the chain stops working at {end}, whatever the leaf says"
            ))
            .about(leaves)
            .logged_as("x509: certificate has expired or is not yet valid")
            .evidence("not_after", end)
            .fix(Fix::new(
                format!(
                    "before then, {}. Or replace the CA {IN_STAGES}",
                    sign_ca_again("for longer", is_stores)
                ),
                is_stores,
            ));
            (finding, Vec::new())
        })
        .collect()
}
