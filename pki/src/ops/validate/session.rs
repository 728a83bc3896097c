//! One round of calls to a cluster, whether its real servers answer or their stand-ins.

use std::net::IpAddr;

use super::Validation;
use super::calls::{Call, Judged, judge_all};
use super::credentials::Dialler;
use super::local_host::LocalHost;
use super::probing::Habits;
use super::served::Served;
use super::targets::Target;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::io::probe::Dial;
use crate::judge::Judge;
use crate::model::blueprint::Blueprint;
use crate::model::membership::Roster;
use crate::model::observation::Observation;

pub(super) struct Session<'a> {
    pub(super) options: &'a Validation,
    pub(super) blueprint: &'a Blueprint<'a>,
    pub(super) local_host: LocalHost,
    /// By service.
    pub(super) diallers: Vec<Dialler>,
    pub(super) habits: Habits,
    served: Served,
}

impl<'a> Session<'a> {
    pub(super) fn open(
        options: &'a Validation,
        blueprint: &'a Blueprint<'a>,
        judge: &mut Judge,
    ) -> Result<Self, Error> {
        let local_host = LocalHost::find(options, blueprint, judge)?;
        let diallers = blueprint
            .routes
            .iter()
            .map(|route| local_host.dialler(options, blueprint, route, judge));
        let diallers = diallers.collect::<Result<_, _>>()?;
        Ok(Self {
            options,
            blueprint,
            local_host,
            diallers,
            habits: Habits::default(),
            served: Served::default(),
        })
    }

    /// One for each address of each target, in order.
    pub(super) fn dials(&self, targets: &[Target]) -> Vec<Dial> {
        let services = &self.blueprint.cluster.profile.services;
        let dial = |(
            Target {
                service, endpoint, ..
            },
            address,
        ): (&Target, IpAddr)| {
            let credential = self.diallers[*service].credential.clone();
            Dial::new(
                endpoint.host.clone(),
                (address, endpoint.port).into(),
                Some(&services[*service]),
                credential,
            )
        };
        each_address(targets).map(dial).collect()
    }

    /// Gives the judge the DNS answers that etcd's rule needs for our calls from `sources`.
    pub(super) async fn look_up_sources(&self, judge: &mut Judge<'_>, sources: Vec<IpAddr>) {
        let dialler =
            Roster::of(self.blueprint.cluster).map(|roster| &self.diallers[roster.peer_service]);
        let Some(ours) = dialler.and_then(|dialler| dialler.identity) else {
            return;
        };
        let leaf = judge.identity(ours).leaf().clone();
        for source in distinct(sources) {
            let found = self
                .options
                .resolver
                .for_source(&leaf, source, self.options.timeout)
                .await;
            judge.lookups.forward.extend(found.forward);
            judge.lookups.reverse.extend(found.reverse);
        }
    }

    /// Pairs what [`Self::dials`] saw with all that is known of each far end.
    pub(super) fn calls<'t>(
        &mut self,
        judge: &mut Judge,
        targets: &'t [Target],
        observations: Vec<Observation>,
    ) -> Vec<Call<'t>> {
        let (blueprint, cluster, files) = (
            self.blueprint,
            self.blueprint.cluster,
            &self.local_host.files,
        );
        let mut calls = Vec::new();
        for (
            (
                Target {
                    service, endpoint, ..
                },
                address,
            ),
            observation,
        ) in each_address(targets).zip(observations)
        {
            let dialler = self.diallers[*service].clone();
            let link = (blueprint.routes).entry(&dialler.name, *service, endpoint, Some(address));
            let is_declared = |node: usize| cluster.owner_of(&Host::Ip(address)) == Some(node);
            calls.push(Call {
                link,
                host: &endpoint.host,
                address: (address, endpoint.port).into(),
                protocol: Some(cluster.profile.services[*service].protocol),
                dialler,
                served: self
                    .served
                    .identify(judge, blueprint, files, endpoint, &observation.chain),
                server_trust: endpoint
                    .servers
                    .first()
                    .and_then(|server| files.trust(server.trust)),
                observation,
                is_incidental: !endpoint.advertised
                    && endpoint.node.is_some_and(|node| !is_declared(node)),
            });
        }
        calls
    }

    /// Records each call's link, and checks each served certificate in full.
    pub(super) fn conclude(&mut self, judge: &mut Judge, calls: &[Call]) -> Vec<Judged> {
        let judged = judge_all(judge, calls);
        let faulty = calls
            .iter()
            .zip(&judged)
            .filter(|(_, judged)| !judged.objections.is_empty());
        let faulty = faulty.filter_map(|(call, _)| call.served).collect();
        std::mem::take(&mut self.served).conclude(
            judge,
            self.blueprint,
            &mut self.local_host.files,
            &faulty,
        );
        judged
    }
}

fn each_address(targets: &[Target]) -> impl Iterator<Item = (&Target, IpAddr)> {
    targets.iter().flat_map(|target| {
        target
            .addresses
            .iter()
            .map(move |address| (target, *address))
    })
}
