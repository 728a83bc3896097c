//! A link's verdict from the certificates and bundles on its two sides.

use super::cluster_files::Loaded;
use super::{CauseId, ClusterFiles, IdentityId, Judge, SourceUse, TrustId, accepts_source};
use crate::blueprint::{Blueprint, PlannedLink, Server, Slot};
use crate::profile::Protocol;
use crate::progress::Stage;
use crate::report::Verdict;
use crate::x509::Purpose;

/// What is known of one link so far.
#[derive(Debug, Default)]
pub(crate) struct Prediction {
    pub(crate) causes: Vec<CauseId>,
    /// Whether something that it depends on was not at hand.
    pub(crate) is_partial: bool,
    /// Where a name was found to lead.
    pub(crate) address: Option<std::net::IpAddr>,
}

impl Prediction {
    pub(crate) fn verdict(&self) -> Verdict {
        match (self.causes.is_empty(), self.is_partial) {
            (false, _) => Verdict::Refused,
            (true, true) => Verdict::Unknown,
            (true, false) => Verdict::Accepted,
        }
    }

    /// What a file gave, noting its flaws, or that it is not at hand.
    pub(crate) fn using<T: Copy>(&mut self, loaded: Option<&Loaded<T>>) -> Option<T> {
        self.is_partial |= loaded.is_none();
        self.causes.extend(&loaded?.flaws);
        loaded?.id
    }

    pub(crate) fn verify(
        &mut self,
        judge: &mut Judge,
        who: Option<IdentityId>,
        trust: Option<TrustId>,
        purpose: Purpose,
    ) {
        if let Some((who, trust)) = who.zip(trust) {
            self.causes.extend(judge.chain(who, trust, Some(purpose)));
        }
    }

    /// Adds what happens when `link` reaches `server`, which presents `served`.
    pub(crate) fn call(
        &mut self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        files: &ClusterFiles,
        link: &PlannedLink,
        (server, served): (Server, Option<IdentityId>),
    ) {
        let endpoint = link.endpoint;
        let caller_trust = self.using(files.trust_of(link.caller));
        self.verify(judge, served, caller_trust, Purpose::Server);
        self.causes
            .extend(served.and_then(|served| judge.name(served, &endpoint.host)));

        let caller = self.using(files.leaves.get(&link.caller.leaf));
        let server_trust = self.using(files.bundles.get(&server.trust));
        self.verify(judge, caller, server_trust, Purpose::Client);

        let protocol = blueprint.cluster.profile.services[link.service].protocol;
        let Some(caller) = caller.filter(|_| protocol == Protocol::EtcdPeer) else {
            return;
        };
        for source in &link.sources {
            if !accepts_source(judge.identity(caller).leaf(), *source, &judge.lookups) {
                let usage = SourceUse {
                    to: endpoint.to.clone(),
                    target: endpoint.host.with_port(endpoint.port),
                    matters: endpoint.advertised,
                };
                self.causes.push(judge.source(caller, *source, usage));
            }
        }
    }

    pub(crate) fn record(self, judge: &mut Judge, blueprint: &Blueprint, link: &PlannedLink) {
        let from = blueprint.folders[link.caller.leaf.folder].name;
        let mut entry = blueprint.entry(from, link.service, link.endpoint);
        entry.source = link.endpoint.host.ip().and(link.sources.first().copied());
        if let Some(network) = self.address.and_then(|a| blueprint.cluster.network_of(a)) {
            entry.network = Some(network.name.to_string());
        }
        entry.verdict = self.verdict();
        judge.link(entry, self.causes);
    }
}

/// Judges every link of the blueprint, and every leaf, from files alone.
pub(crate) fn predict(judge: &mut Judge, blueprint: &Blueprint, files: &ClusterFiles) {
    Stage::begin("proving links", 0);
    for link in blueprint.links() {
        let mut prediction = Prediction::default();
        for server in &link.endpoint.servers {
            let served = prediction.using(files.leaves.get(&server.leaf));
            prediction.call(judge, blueprint, files, &link, (*server, served));
        }
        prediction.record(judge, blueprint, &link);
    }
    for (folder, contents) in blueprint.folders.iter().enumerate() {
        for index in 0..contents.leaves.len() {
            let slot = Slot { folder, index };
            if let Some(who) = files.leaves.get(&slot).and_then(|loaded| loaded.id) {
                files.check_leaf(judge, blueprint, slot, who);
            }
        }
    }
    for (service, why) in blueprint.absent_services() {
        judge.skip(format!("links to {service}"), why);
    }
}

impl ClusterFiles {
    /// Holds `who` to all that the blueprint asks of `slot`, whether or not a link uses it.
    pub(crate) fn check_leaf(
        &self,
        judge: &mut Judge,
        blueprint: &Blueprint,
        slot: Slot,
        who: IdentityId,
    ) {
        judge.coverage(who);
        let spec = blueprint.leaf(slot);
        let own = blueprint.folders[slot.folder]
            .bundles
            .iter()
            .position(|b| b.cas.contains(&spec.ca));
        let trust = own.and_then(|index| self.bundles.get(&Slot { index, ..slot })?.id);
        for purpose in spec.purposes {
            Prediction::default().verify(judge, Some(who), trust, *purpose);
        }
    }
}
