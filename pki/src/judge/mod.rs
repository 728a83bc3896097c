//! The one judge of links, whether it is fed files or what a dial saw.
//!
//! Callers put questions to a [`Judge`] and get back causes. At the end each check takes the
//! causes of its kind and groups them, so that one cause is one finding however many links it
//! breaks.

mod advice;
#[cfg(feature = "net")]
pub(crate) mod api_bundles;
#[cfg(feature = "net")]
pub(crate) mod api_trust;
pub(crate) mod bootstrap_network;
mod ca_constraint;
mod ca_key_differs;
mod cert_malformed;
#[cfg(feature = "net")]
pub(crate) mod client_cert;
#[cfg(feature = "net")]
pub(crate) mod clock_skew;
mod cluster_id;
mod conclusion;
mod crl_encoding;
mod dates;
pub(crate) mod files;
#[cfg(feature = "net")]
pub(crate) mod host_addresses;
mod kubelet;
mod loaded;
#[cfg(feature = "net")]
mod loaded_trust;
mod material;
mod member_drift;
mod name_encoding;
mod name_illegal;
mod new_rules;
#[cfg(feature = "net")]
pub(crate) mod node_not_ready;
mod other_nodes_cert;
mod outlives_ca;
mod peer_source;
#[cfg(feature = "net")]
pub(crate) mod port_in_use;
mod predict;
mod proxy_gap;
mod refusal;
#[cfg(feature = "net")]
pub(crate) mod replacement;
mod revoked;
mod san_missing;
mod san_surplus;
#[cfg(feature = "net")]
pub(crate) mod served_differs;
pub(crate) mod servers;
mod settings;
mod sides;
mod stale_endpoint;
#[cfg(feature = "net")]
pub(crate) mod stored_url;
#[cfg(feature = "net")]
pub(crate) mod transport;
mod unknown_issuer;
mod usage_missing;
mod verifiers_differ;
mod versions;
mod weak_signature;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use indexmap::IndexSet;
#[cfg(feature = "net")]
use rayon::prelude::*;

pub(crate) use crate::model::files::Expected;
pub(crate) use crate::model::topology::Origin;
#[cfg(feature = "net")]
pub(crate) use advice::addresses_first;
pub(crate) use advice::reissue_fix;
#[cfg(feature = "net")]
pub(crate) use conclusion::EXPORT_FIRST;
pub(crate) use dates::renewal_time;
pub(crate) use kubelet::kubelet_renewal;
pub(crate) use loaded::ClusterFiles;
#[cfg(feature = "net")]
pub(crate) use loaded::Loaded;
pub(crate) use material::{Identity, KnownCa, Trust};
#[cfg(feature = "net")]
pub(crate) use peer_source::covers_pointer;
pub(crate) use peer_source::{Lookups, SourceUse, accepts_source};
#[cfg(feature = "net")]
pub(crate) use predict::Prediction;
pub(crate) use predict::predict;
pub(crate) use proxy_gap::Traffic;
use refusal::{Refusal, ids, presenters, verifiers};
pub(crate) use settings::check_settings;
pub(crate) use sides::ObservedCa;
pub use versions::EtcdVersion;
use versions::Support;

use crate::base::name::Host;
use crate::base::timestamp::Timestamp;
use crate::model::cluster::Description;
use crate::report::{Finding, Link, Severity, Skipped};
use crate::x509::verify::{self, Fault, Objection};
use crate::x509::{Certificate, Purpose};

pub(crate) struct Judge<'a> {
    pub(crate) at: Timestamp,
    pub(crate) cluster: Option<&'a Description>,
    pub(crate) known: Vec<KnownCa>,
    /// Where the source rule's DNS steps get their answers.
    pub(crate) lookups: Lookups,
    pub(crate) observed_cas: Vec<ObservedCa>,
    /// The addresses at which a dial found a listener.
    pub(crate) listening: HashSet<IpAddr>,
    pub(crate) etcd: versions::Etcd,
    /// The nodes whose certificates are newer than the store's.
    ahead: Vec<String>,
    identities: Vec<Identity>,
    trusts: Vec<(Trust, usize)>,
    /// The distinct sets of roots, so that each chain is verified once against each.
    pools: IndexSet<Vec<Certificate>>,
    verdicts: HashMap<(IdentityId, usize, Option<Purpose>), Vec<Fault>>,
    /// The longest-lived accepted path of each identity.
    paths: HashMap<IdentityId, Vec<Certificate>>,
    /// What other verifiers would hold against what Go accepts.
    objections: IndexSet<(IdentityId, Objection)>,
    causes: Vec<Cause>,
    numbered: HashMap<CauseKey, CauseId>,
    links: Vec<(Link, Vec<CauseId>)>,
    skipped: Vec<Skipped>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IdentityId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TrustId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CauseId(usize);

enum Cause {
    Chain(IdentityId, TrustId, Fault),
    Revoked(IdentityId, TrustId),
    /// The verifier cannot read its CRL.
    Crl,
    Name(IdentityId, Host),
    Source(IdentityId, IpAddr, SourceUse),
    /// The identity belongs to the node with this index.
    Borrowed(IdentityId, usize),
    Stated(Box<Finding>),
}

#[derive(PartialEq, Eq, Hash)]
enum CauseKey {
    Chain(IdentityId, TrustId, Option<Purpose>, usize),
    Revoked(IdentityId, TrustId),
    Crl(TrustId),
    Name(IdentityId, Host),
    Source(IdentityId, IpAddr, bool),
    Borrowed(IdentityId),
    Stated(crate::report::Code, String),
}

/// A finding, and the causes that it accounts for.
type Explained = (Finding, Vec<CauseId>);

impl<'a> Judge<'a> {
    pub(crate) fn new(cluster: Option<&'a Description>, at: Timestamp) -> Self {
        Self {
            at,
            cluster,
            known: Vec::new(),
            lookups: Lookups::default(),
            observed_cas: Vec::new(),
            listening: HashSet::new(),
            etcd: versions::Etcd::default(),
            ahead: Vec::new(),
            identities: Vec::new(),
            trusts: Vec::new(),
            pools: IndexSet::new(),
            verdicts: HashMap::new(),
            paths: HashMap::new(),
            objections: IndexSet::new(),
            causes: Vec::new(),
            numbered: HashMap::new(),
            links: Vec::new(),
            skipped: Vec::new(),
        }
    }

    pub(crate) fn add_identity(&mut self, identity: Identity) -> IdentityId {
        self.identities.push(identity);
        IdentityId(self.identities.len() - 1)
    }

    pub(crate) fn add_trust(&mut self, trust: Trust) -> TrustId {
        let (pool, _) = self.pools.insert_full(trust.roots.clone());
        self.trusts.push((trust, pool));
        TrustId(self.trusts.len() - 1)
    }

    pub(crate) fn identity(&self, id: IdentityId) -> &Identity {
        &self.identities[id.0]
    }

    pub(crate) fn trust(&self, id: TrustId) -> &Trust {
        &self.trusts[id.0].0
    }

    /// Checks on every core who signed these leaves. Certificates remember the answers.
    #[cfg(feature = "net")]
    pub(crate) fn check_signatures(&self, leaves: &[(IdentityId, TrustId)]) {
        leaves.par_iter().for_each(|(who, trust)| {
            let (chain, roots) = (self.identity(*who).chain(), &self.trust(*trust).roots);
            let mut issuers = chain.iter().skip(1).take(1).chain(roots.iter().take(2));
            let _ = issuers.any(|issuer| self.identity(*who).leaf().is_signed_by(issuer));
        });
    }

    /// The faults that [`Self::chain`] would record.
    pub(crate) fn faults(
        &mut self,
        who: IdentityId,
        trust: TrustId,
        purpose: Option<Purpose>,
    ) -> &[Fault] {
        let (trust, pool) = &self.trusts[trust.0];
        self.verdicts
            .entry((who, *pool, purpose))
            .or_insert_with(|| {
                let chain = self.identities[who.0].chain();
                let verdict = verify::verify(chain, &trust.roots, purpose, self.at);
                if verdict.faults.is_empty() {
                    let objections = verify::objections(&verdict, purpose);
                    self.objections
                        .extend(objections.into_iter().map(|objection| (who, objection)));
                    self.paths.entry(who).or_insert(verdict.path);
                }
                verdict.faults
            })
    }

    /// Whether a CA in `trust` signed `who`, directly or through its chain, whatever else is wrong.
    #[cfg(feature = "net")]
    pub(crate) fn reaches_root(
        &mut self,
        who: IdentityId,
        trust: TrustId,
        purpose: Purpose,
    ) -> bool {
        let faults = self.faults(who, trust, Some(purpose));
        !faults.iter().any(|fault| fault.kind.is_untrusted())
    }

    /// Why the holder of `trust` would refuse `who` for this purpose; nothing if it would not.
    pub(crate) fn chain(
        &mut self,
        who: IdentityId,
        trust: TrustId,
        purpose: Option<Purpose>,
    ) -> Vec<CauseId> {
        self.chain_causes(who, trust, purpose, Support::Fails)
    }

    /// Records every fault, and returns the causes that etcd supports this badly, or worse.
    fn chain_causes(
        &mut self,
        who: IdentityId,
        trust: TrustId,
        purpose: Option<Purpose>,
        at_least: Support,
    ) -> Vec<CauseId> {
        let faults = self.faults(who, trust, purpose).to_vec();
        let mut causes: Vec<_> = (faults.into_iter().enumerate())
            .map(|(index, fault)| {
                let key = CauseKey::Chain(who, trust, purpose, index);
                self.cause(key, || Cause::Chain(who, trust, fault))
            })
            .collect();
        let has_faults = !causes.is_empty();
        causes.retain(|cause| self.support(*cause) >= at_least);
        if has_faults && causes.is_empty() && !self.paths.contains_key(&who) {
            // It is in use, so its expiry and its names still matter.
            let (chain, roots) = (self.identity(who).chain(), &self.trust(trust).roots);
            let verdict = verify::verify(chain, roots, purpose, self.at);
            self.paths.insert(who, verdict.path);
        }
        if purpose == Some(Purpose::Client) {
            causes.extend(self.unreadable_crl(trust, Support::Fails));
        }
        let list = self.trust(trust).revoked.as_deref();
        if list.is_some_and(|list| list.contains(self.identity(who).leaf())) {
            causes.push(self.cause(CauseKey::Revoked(who, trust), || Cause::Revoked(who, trust)));
        }
        causes
    }

    /// Judges only the dates in the chain of `who`, for which no server's verdict is needed.
    #[cfg(feature = "net")]
    pub(crate) fn dates(&mut self, who: IdentityId, trust: TrustId) {
        use verify::FaultKind::{Expired, NotYetValid};
        let faults = self.faults(who, trust, None).to_vec();
        for (index, fault) in faults.into_iter().enumerate() {
            if matches!(fault.kind, Expired | NotYetValid) {
                let key = CauseKey::Chain(who, trust, None, index);
                self.cause(key, || Cause::Chain(who, trust, fault));
            }
        }
    }

    /// Judges all but the trust in `who`, for want of a bundle to hold it to.
    pub(crate) fn chain_alone(&mut self, who: IdentityId, purpose: Option<Purpose>) {
        let identity = self.identity(who);
        let mut verdict = verify::verify(identity.chain(), &[], purpose, self.at);
        verdict.faults.retain(|fault| !fault.kind.is_untrusted());
        if verdict.faults.is_empty() {
            self.paths.entry(who).or_insert(verdict.path);
            return;
        }
        let origin = identity.origin.clone();
        let nothing = self.add_trust(Trust {
            origin,
            roots: Vec::new(),
            revoked: None,
        });
        let causes = verdict
            .faults
            .into_iter()
            .map(|fault| Cause::Chain(who, nothing, fault));
        self.causes.extend(causes);
    }

    /// Like [`Self::name`], for a host as someone wrote it. Go does not tidy it up first.
    pub(crate) fn name_as_typed(&mut self, who: IdentityId, host: &str) {
        let identity = self.identity(who);
        let verdict = verify::verify_host(identity.leaf(), host);
        let agrees = |parsed: &Host| verify::covers(identity.leaf(), parsed) == verdict.is_ok();
        match (Host::parse(host).ok().filter(agrees), verdict) {
            (Some(parsed), _) => drop(self.name(who, &parsed)),
            (None, Err(error)) => drop(self.state(san_missing::as_typed(identity, host, error))),
            (None, Ok(())) => {}
        }
    }

    /// Notes the names in `who` that the cluster file does not account for.
    pub(crate) fn surplus(&mut self, who: IdentityId) {
        let found = self
            .cluster
            .and_then(|cluster| san_surplus::find(cluster, self.identity(who)));
        found.map(|finding| self.state(finding));
    }

    /// Why a client that dials `host` would refuse `who`.
    pub(crate) fn name(&mut self, who: IdentityId, host: &Host) -> Option<CauseId> {
        let leaf = self.identity(who).leaf();
        if verify::covers(leaf, host) {
            let objection = verify::host_objection(leaf, host);
            self.objections
                .extend(objection.map(|objection| (who, objection)));
            return None;
        }
        let key = CauseKey::Name(who, host.clone());
        (self.borrowed(who)).or_else(|| Some(self.cause(key, || Cause::Name(who, host.clone()))))
    }

    /// Holds `who` against all that the cluster file wants in it, dialled or not.
    pub(crate) fn coverage(&mut self, who: IdentityId) {
        self.borrowed(who);
        for host in san_missing::lacking(self.identity(who)) {
            self.name(who, &host);
        }
    }

    /// The cause to cite when etcd refuses `who` because it calls from `source`.
    pub(crate) fn source(&mut self, who: IdentityId, source: IpAddr, usage: SourceUse) -> CauseId {
        let key = CauseKey::Source(who, source, usage.matters);
        let id = (self.borrowed(who))
            .unwrap_or_else(|| self.cause(key, || Cause::Source(who, source, usage.clone())));
        // A node also dials itself, but a call to another is the one worth describing.
        if let Cause::Source(_, _, known) = &mut self.causes[id.0]
            && known.to == self.identities[who.0].origin.who()
        {
            *known = usage;
        }
        id
    }

    fn borrowed(&mut self, who: IdentityId) -> Option<CauseId> {
        let owner = other_nodes_cert::true_owner(self.cluster?, self.identity(who))?;
        Some(self.cause(CauseKey::Borrowed(who), || Cause::Borrowed(who, owner)))
    }

    /// Records a finding that needs no grouping.
    pub(crate) fn state(&mut self, finding: Finding) -> CauseId {
        self.causes.push(Cause::Stated(Box::new(finding)));
        CauseId(self.causes.len() - 1)
    }

    /// Like [`Self::state`], but the first finding of its code about `subject` serves for all.
    pub(crate) fn state_once(&mut self, subject: &str, finding: Finding) -> CauseId {
        let key = CauseKey::Stated(finding.code, subject.to_owned());
        self.cause(key, || Cause::Stated(Box::new(finding)))
    }

    /// Whether a server's refusal is not explained by the certificate that it refused.
    #[cfg(feature = "net")]
    pub(crate) fn is_about_the_server(&self, refusal: CauseId) -> bool {
        matches!(self.causes[refusal.0], Cause::Stated(_))
    }

    /// An error that was stated about one of these files.
    #[cfg(feature = "net")]
    fn error_about(&self, paths: &[&str]) -> Option<CauseId> {
        self.causes().find_map(|(id, cause)| match cause {
            Cause::Stated(finding)
                if finding.severity == Severity::Error
                    && finding.code != crate::report::Code::KeyExposed =>
            {
                (finding.subjects.iter())
                    .any(|own| paths.contains(&own.as_str()))
                    .then_some(id)
            }
            _ => None,
        })
    }

    /// Why a call of `server`, or a peer's call to it, has failed.
    #[cfg(feature = "net")]
    pub(crate) fn broken_link_of(&self, server: &str) -> Option<CauseId> {
        let is_its =
            |link: &Link| link.from == server || (link.to == server && link.service == "etcd-peer");
        self.links
            .iter()
            .filter(|(link, _)| is_its(link))
            .find_map(|(_, causes)| causes.first().copied())
    }

    /// Whether a link that `fits` fails for a cause that has been found.
    #[cfg(feature = "net")]
    pub(crate) fn has_refused(&self, fits: impl Fn(&Link) -> bool) -> bool {
        let mut refused =
            (self.links.iter()).filter(|(link, _)| link.verdict == crate::report::Verdict::Refused);
        refused.any(|(link, causes)| fits(link) && !causes.is_empty())
    }

    pub(crate) fn has_proxy_gap(&self) -> bool {
        self.causes.iter().any(|cause| matches!(cause, Cause::Stated(finding) if finding.code == crate::report::Code::ProxyGap))
    }

    pub(crate) fn has_error(&self) -> bool {
        self.causes().any(|(id, cause)| match cause {
            Cause::Stated(finding) => finding.severity == Severity::Error,
            _ => self.support(id) == Support::Fails,
        })
    }

    #[cfg(feature = "net")]
    pub(crate) fn cause_count(&self) -> usize {
        self.causes.len()
    }

    pub(crate) fn link(&mut self, link: Link, causes: Vec<CauseId>) {
        self.links.push((link, causes));
    }

    pub(crate) fn skip(&mut self, what: impl Into<String>, why: impl Into<String>) {
        let (what, why) = (what.into(), why.into());
        self.skipped.push(Skipped { what, why });
    }

    fn cause(&mut self, key: CauseKey, make: impl FnOnce() -> Cause) -> CauseId {
        *self.numbered.entry(key).or_insert_with(|| {
            self.causes.push(make());
            CauseId(self.causes.len() - 1)
        })
    }

    fn causes(&self) -> impl Iterator<Item = (CauseId, &Cause)> {
        (self.causes.iter().enumerate()).map(|(index, cause)| (CauseId(index), cause))
    }

    /// Each identity that some bundle accepted, with its path.
    fn accepted(&self) -> impl Iterator<Item = (&Identity, &[Certificate])> {
        (self.identities.iter().enumerate())
            .filter_map(|(index, who)| Some((who, self.paths.get(&IdentityId(index))?.as_slice())))
    }

    fn renew_before(&self) -> Option<Duration> {
        self.cluster?.keys.renew_before
    }
}
