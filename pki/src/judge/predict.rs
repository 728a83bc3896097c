//! A link's verdict from the certificates and bundles on its two sides.

use super::loaded::Loaded;
use super::{CauseId, ClusterFiles, IdentityId, Judge, SourceUse, TrustId, accepts_source};
use crate::base::progress::Stage;
use crate::model::profile::Protocol;
use crate::model::topology::{Endpoint, Listener, PlannedLink, Routes};
use crate::report::Link;
use crate::x509::Purpose;

/// Judges every link, and every pair, from files alone.
pub(crate) fn predict(judge: &mut Judge, routes: &Routes, files: &ClusterFiles) {
    Stage::begin("proving links", 0);
    for link in routes.links() {
        Prediction::of(judge, routes, files, &link, &[]).record(judge, routes, &link);
    }
    files.pairs.iter().for_each(|pair| pair.check(judge));
}

/// What is known of one link.
#[derive(Debug, Default)]
pub(crate) struct Prediction {
    pub(super) causes: Vec<CauseId>,
    /// The first thing that it depends on and that was not at hand.
    pub(crate) doubt: Option<&'static str>,
    /// Where a name was found to lead.
    pub(crate) address: Option<std::net::IpAddr>,
}

impl Prediction {
    /// `served` is what dials were shown at the link's endpoint, if anything.
    pub(crate) fn of(
        judge: &mut Judge,
        routes: &Routes,
        files: &ClusterFiles,
        link: &PlannedLink,
        served: &[IdentityId],
    ) -> Self {
        let mut prediction = Self::default();
        for listener in &link.endpoint.servers {
            let on_disk = files.leaves.get(&listener.leaf);
            // Behind a shared address, the next call may reach another listener than ours did.
            let unseen = match (served, link.endpoint.node) {
                ([], _) if !link.terms.verifies_server => Some(None),
                ([], _) => Some(prediction.using(on_disk, "the server's certificate was not seen")),
                (_, None) => on_disk.and_then(|loaded| loaded.id).map(Some),
                _ => None,
            };
            for identity in served.iter().copied().map(Some).chain(unseen) {
                prediction.call(judge, routes, files, link, (*listener, identity));
            }
        }
        prediction
    }

    pub(crate) fn record(self, judge: &mut Judge, routes: &Routes, link: &PlannedLink) {
        let from = routes.parties[link.caller.leaf.folder].name;
        let mut entry = routes.entry(from, link.service, link.endpoint, self.address);
        entry.source = link.endpoint.host.ip().and(link.sources.first().copied());
        entry.predict(!self.causes.is_empty(), self.doubt);
        judge.link(entry, self.causes);
    }

    /// Adds what happens when `link` reaches `listener`, which presents `served`.
    fn call(
        &mut self,
        judge: &mut Judge,
        routes: &Routes,
        files: &ClusterFiles,
        link: &PlannedLink,
        (listener, served): (Listener, Option<IdentityId>),
    ) {
        let endpoint = link.endpoint;
        if link.terms.verifies_server {
            let caller_trust = self.using(
                files.trust_of(link.caller),
                "the CAs that the caller trusts were not seen",
            );
            self.verify(judge, served, caller_trust, Purpose::Server);
            (self.causes).extend(served.and_then(|served| judge.name(served, &endpoint.host)));
        }
        if !link.terms.verifies_caller {
            return;
        }

        let caller = self.using(
            files.leaves.get(&link.caller.leaf),
            "the caller's certificate was not seen",
        );
        let server_trust = self.using(
            files.bundles.get(&listener.trust),
            "the CAs that the server trusts were not seen",
        );
        self.verify(judge, caller, server_trust, Purpose::Client);

        let Some(caller) = caller.filter(|_| routes[link.service].protocol == Protocol::EtcdPeer)
        else {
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

    /// What a file gave, noting its flaws, or that it is not at hand.
    fn using<T: Copy>(&mut self, loaded: Option<&Loaded<T>>, doubt: &'static str) -> Option<T> {
        let id = loaded.and_then(|loaded| loaded.id);
        self.doubt = self.doubt.or(id.is_none().then_some(doubt));
        self.causes.extend(&loaded?.flaws);
        id
    }

    fn verify(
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
}

impl Routes<'_> {
    /// The report's entry for a call to `endpoint`, as yet unjudged. A name led to `address`.
    pub(crate) fn entry(
        &self,
        from: &str,
        service: usize,
        endpoint: &Endpoint,
        address: Option<std::net::IpAddr>,
    ) -> Link {
        let network = (self.cluster.zip(address.or(endpoint.host.ip())))
            .and_then(|(cluster, address)| cluster.network_of(address));
        Link {
            network: network.map(|network| network.name.to_string()),
            ..Link::between(
                from,
                &endpoint.to,
                self[service].name,
                &endpoint.host,
                endpoint.port,
            )
        }
    }
}

impl Judge<'_> {
    /// Says which of the profile's services no node runs.
    pub(crate) fn skip_absent_services(&mut self, blueprint: &crate::model::blueprint::Blueprint) {
        for (service, why) in blueprint.absent_services() {
            self.skip(format!("links to {service}"), why);
        }
    }
}
