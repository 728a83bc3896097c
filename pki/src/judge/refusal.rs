//! The faults in chains, as the checks that word them see them.

use super::{Cause, CauseId, Identity, Judge, Origin, Trust};
use crate::base::groups::{Groups, distinct};
use crate::x509::Certificate;
use crate::x509::verify::{Fault, FaultKind};

/// One fault of one identity, as one bundle sees it.
pub(super) struct Refusal<'j> {
    pub(super) id: CauseId,
    pub(super) identity: &'j Identity,
    pub(super) trust: &'j Trust,
    pub(super) fault: &'j Fault,
}

impl Judge<'_> {
    pub(super) fn refusals(&self) -> impl Iterator<Item = Refusal<'_>> {
        self.causes().filter_map(|(id, cause)| match cause {
            Cause::Chain(who, trust, fault) => Some(Refusal {
                id,
                identity: self.identity(*who),
                trust: self.trust(*trust),
                fault,
            }),
            _ => None,
        })
    }

    pub(super) fn by_offender(
        &self,
        keep: fn(&FaultKind) -> bool,
    ) -> Groups<&Certificate, Refusal<'_>> {
        let refusals = self.refusals().filter(|refusal| keep(&refusal.fault.kind));
        refusals
            .map(|refusal| (&refusal.fault.certificate, refusal))
            .collect()
    }

    /// Where a certificate of a chain can be found: the best name that a person could act on.
    pub(super) fn origin_of<'j>(
        &'j self,
        certificate: &Certificate,
        refusal: &Refusal<'j>,
    ) -> &'j str {
        match self.known.iter().find(|ca| ca.certificate == *certificate) {
            Some(ca) => &ca.origin,
            None if refusal.identity.chain().contains(certificate) => &refusal.identity.origin.name,
            None => &refusal.trust.origin.name,
        }
    }
}

pub(super) fn ids(refusals: &[Refusal]) -> Vec<CauseId> {
    refusals.iter().map(|refusal| refusal.id).collect()
}

pub(super) fn presenters<'j>(refusals: &[Refusal<'j>]) -> Vec<&'j Origin> {
    distinct(refusals.iter().map(|refusal| &refusal.identity.origin))
}

pub(super) fn verifiers<'j>(refusals: &[Refusal<'j>]) -> Vec<&'j Origin> {
    distinct(refusals.iter().map(|refusal| &refusal.trust.origin))
}
