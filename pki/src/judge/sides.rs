//! Which CA the cluster runs on, where its members, their files and the store disagree.
//!
//! Neither age nor being the store's makes a CA the right one: a store can be made anew on one
//! member. The right one is the one that most members run on.

use super::{Identity, IdentityId, Judge};
use crate::base::groups::distinct;
use crate::base::text::list;
use crate::report::{Code, Finding, Severity};
#[cfg(feature = "net")]
use crate::x509::Certificate;

/// What one dial showed of the CA that a server runs on.
pub(crate) struct ObservedCa {
    pub(crate) server: String,
    /// False for a worker or a shared address.
    pub(crate) is_member: bool,
    /// The origin of the CA that ought to have signed its certificate.
    pub(crate) ca: Option<String>,
    /// A certificate whose CA it seems to have loaded.
    pub(crate) trusts: Option<IdentityId>,
}

/// What the dials say of the store's CAs.
pub(super) enum StoreStatus<'j> {
    /// They are the cluster's, or nothing speaks against it.
    Unchallenged,
    /// These members run on another CA, and neither side has a majority.
    Disputed(Vec<&'j str>),
    /// These members, a majority, run on another CA.
    Foreign(Vec<&'j str>),
    /// These nodes have certificates that the store's CA signed after the store's own.
    Behind(Vec<&'j str>),
}

impl Judge<'_> {
    pub(super) fn has_dialled(&self) -> bool {
        !self.observed_cas.is_empty()
    }

    /// The members that trust a certificate which `fits`.
    pub(super) fn members_trusting(
        &self,
        fits: impl Fn(&ObservedCa, &Identity) -> bool,
    ) -> Vec<&str> {
        let backs = |seen: &&ObservedCa| {
            seen.is_member && seen.trusts.is_some_and(|id| fits(seen, self.identity(id)))
        };
        let backing = self.observed_cas.iter().filter(backs);
        distinct(backing.map(|seen| seen.server.as_str()))
    }

    /// An external etcd and the control plane run on different CAs, so each is counted alone.
    /// With no cluster file, a lone URL may itself be the odd one out.
    pub(crate) fn is_majority(&self, members: &[&str]) -> bool {
        let all = match self.cluster {
            Some(cluster) => {
                let servers = cluster.nodes.iter().filter(|node| !node.is_worker());
                let named = (servers.clone()).filter(|node| members.contains(&node.name.as_str()));
                let sides = distinct(named.map(|node| cluster.runs_etcd(node)));
                let votes = |side| sides.is_empty() || sides.contains(&side);
                servers
                    .filter(|node| votes(cluster.runs_etcd(node)))
                    .count()
            }
            None => (distinct(self.observed_cas.iter().map(|seen| &seen.server)).len()).max(2),
        };
        members.len() > all / 2
    }

    pub(super) fn is_member(&self, name: &str) -> bool {
        let mut nodes = self.cluster.iter().flat_map(|cluster| &cluster.nodes);
        nodes.any(|node| !node.is_worker() && node.name.as_str() == name)
    }

    /// Notes that `node` is ahead of the store, if the certificate that it `uses` is the later.
    #[cfg(feature = "net")]
    pub(crate) fn compare_age(&mut self, node: &str, uses: &Certificate, stored: &Certificate) {
        let is_ours = |ca: &super::KnownCa| ca.is_current && uses.is_signed_by(&ca.certificate);
        if uses.not_before() > stored.not_before() && self.known.iter().any(is_ours) {
            self.ahead.push(node.to_owned());
        }
    }

    pub(super) fn store_status(&self) -> StoreStatus<'_> {
        let mut status = match distinct(self.ahead.iter().map(String::as_str)) {
            nodes if nodes.is_empty() => StoreStatus::Unchallenged,
            nodes => StoreStatus::Behind(nodes),
        };
        for ca in distinct(self.observed_cas.iter().filter_map(|seen| seen.ca.as_ref())) {
            let folder = ca.trim_end_matches("ca.crt");
            let stores = self.known.iter().filter(|k| k.origin.starts_with(folder));
            if stores.clone().next().is_none() {
                continue;
            }
            let is_stores = |identity: &Identity| {
                let mut chain = identity.chain().iter();
                chain.any(|one| stores.clone().any(|ca| one.is_signed_by(&ca.certificate)))
            };
            let side = |wanted| {
                self.members_trusting(|seen, who| {
                    seen.ca.as_ref() == Some(ca) && is_stores(who) == wanted
                })
            };
            let others = side(false);
            if others.is_empty() || self.is_majority(&side(true)) {
                continue;
            }
            if self.is_majority(&others) {
                return StoreStatus::Foreign(others);
            }
            status = StoreStatus::Disputed(others);
        }
        status
    }
}

impl StoreStatus<'_> {
    /// Every folder holds the store's CAs, so copying one replaces them, whatever it was to mend.
    pub(super) fn guard(&self, finding: &mut Finding) {
        let is_against_store = finding.code == Code::ServedDiffers
            || (finding.code, finding.severity) == (Code::TrustNotLoaded, Severity::Warning);
        if !std::mem::take(&mut finding.fix_uses_store) && !is_against_store {
            return;
        }
        match self {
            Self::Unchallenged => {}
            Self::Disputed(members) => {
                finding.fix = format!(
                    "copy nothing until you know which CA the cluster's clients trust, since \
                     another than this store's is in use on {}. If it is the store's, {}",
                    list(members),
                    finding.fix
                );
            }
            Self::Behind(nodes) => {
                finding.fix = format!(
                    "the certificates on {} are newer than the store's. If the store is from a \
                     backup, copy nothing from it, which could undo a revocation: put each node's \
                     files back into its folder, and issue again. Otherwise, {}",
                    list(nodes),
                    finding.fix
                );
            }
            Self::Foreign(members) => {
                finding.fix = wrong_store(members);
                if is_against_store {
                    finding.severity = Severity::Note;
                }
            }
        }
    }
}

pub(super) fn wrong_store(members: &[&str]) -> String {
    format!(
        "leave {} alone, and copy nothing from this store: the cluster does not run on its CA. \
         Validate again with the cluster's own store, named with --dir. If that is lost, \
         import the CA in use into a new one",
        list(members)
    )
}

/// For sides of which neither is known to be the cluster's.
pub(super) const FIND_THE_CA: &str =
    "change nothing until you know which CA the other members and the clients trust";
