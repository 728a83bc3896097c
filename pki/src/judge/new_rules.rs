//! Chains that only a later Go refuses, where the program that judges them is etcd.

use super::versions::{Difference, Support};
use super::{Cause, CauseId, IdentityId, Judge, Refusal};
use crate::base::text::list;
use crate::model::profile::Protocol;
use crate::report::{Finding, Severity};
use crate::x509::verify::Fault;

impl Judge<'_> {
    /// Whether etcd's version decides on `who`: it is marked so, or is of a cluster of etcd alone.
    pub(crate) fn is_etcd_only(&self, who: IdentityId) -> bool {
        let identity = self.identity(who);
        let is_clusters = identity.origin.folder.is_some() || identity.is_only_served;
        self.etcd.identities.contains(&who)
            || (self.cluster.filter(|_| is_clusters)).is_some_and(|cluster| {
                let mut protocols = cluster.profile.services.iter().map(|s| s.protocol);
                protocols.all(Protocol::is_etcd)
            })
    }

    /// Whether this cause breaks a link. Any but a later Go's rule on etcd's own chain does.
    pub(super) fn support(&self, cause: CauseId) -> Support {
        match &self.causes[cause.0] {
            Cause::Chain(who, _, fault) if self.is_etcd_only(*who) => {
                let versions = self.etcd.versions();
                let each = rows(fault).map(|row| row.support(versions.iter().copied()));
                each.max().unwrap_or(Support::Fails)
            }
            _ => Support::Fails,
        }
    }

    /// Says which releases refuse, and makes it a warning unless one that is in use does.
    pub(super) fn cite_versions(&self, mut finding: Finding, refusals: &[Refusal]) -> Finding {
        let strictest = refusals
            .first()
            .and_then(|r| rows(r.fault).min_by_key(|row| row.go));
        let Some(Difference {
            go: Some(go),
            fails_in,
            ..
        }) = strictest
        else {
            return finding;
        };
        let versions = self.etcd.versions();
        let support = refusals
            .iter()
            .map(|refusal| self.support(refusal.id))
            .max();
        let here = match support {
            Some(Support::Works) => format!("etcd {} accepts it", list(&versions)),
            Some(Support::Unknown) if versions.is_empty() => "etcd's version is not known".into(),
            Some(Support::Unknown) => {
                format!("for etcd {} it depends on the build", list(&versions))
            }
            _ => "Go 1.19 accepts it, so it may have worked until an upgrade".into(),
        };
        if support < Some(Support::Fails) {
            finding.severity = Severity::Warning;
        }
        (finding.detail(here))
            .detail(format!("Go refuses it from {go} on: in etcd {fails_in}"))
            .detail(
                "so does any client that is built with such a Go, like a current kube-apiserver",
            )
            .evidence("refused_from_go", go)
    }
}

fn rows(fault: &Fault) -> impl Iterator<Item = &'static Difference> {
    fault.new_rules.iter().map(|rule| Difference::of(*rule))
}
