//! Further dials with the CA's key, for settings of etcd that no file of ours shows.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use super::calls::Call;
use super::credentials::{PROBE_NAME, probe_named};
use super::look_alike::{self, Retry, may_be_for_its_name};
use super::session::Session;
use super::targets::Target;
use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::io::probe::{Dial, dial_all};
use crate::judge::client_cert::{Admission, admission, name_not_allowed};
use crate::judge::{CauseId, Identity, IdentityId, Judge, Origin, accepts_source};
use crate::model::membership::Roster;
use crate::model::observation::Ending;
use crate::model::profile::Protocol;
use crate::model::topology::{Caller, Slot};

/// What servers were seen to do beyond what their certificates and bundles say.
#[derive(Default)]
pub(super) struct Habits {
    /// By service, server and the caller's certificate.
    pub(super) names_refused: HashMap<(usize, String, Slot), CauseId>,
    /// The members that took a peer from an address that is not in its certificate.
    pub(super) take_any_source: HashSet<String>,
}

impl Session<'_> {
    /// Where etcd refused our probe, asks again with each real caller's names. If one is taken,
    /// the probe's name was at fault, and that dial takes the place of the first.
    pub(super) async fn try_callers_names(
        &mut self,
        judge: &mut Judge<'_>,
        targets: &[Target],
        calls: &mut [Call<'_>],
    ) -> Result<(), Error> {
        let (routes, dials) = (&self.blueprint.routes, self.dials(targets));
        let issuers = Vec::from_iter(routes.iter().map(|route| {
            let is_probe = (self.diallers[route.service].identity)
                .is_some_and(|ours| judge.identity(ours).is_probe);
            is_probe.then(|| self.local_host.probe_issuer(self.blueprint, route.service))?
        }));
        let each = Vec::from_iter(
            targets
                .iter()
                .flat_map(|t| t.addresses.iter().map(move |_| t)),
        );
        let (mut retries, mut about) = (Vec::new(), Vec::new());
        for (index, (target, call)) in each.iter().zip(&*calls).enumerate() {
            let route = &routes[target.service];
            let Some(issuer) = (issuers[target.service].as_ref())
                .filter(|_| may_be_for_its_name(route.protocol, &call.observation))
            else {
                continue;
            };
            for caller in &route.callers {
                let is_real = routes
                    .link(route.service, *caller, &target.endpoint)
                    .is_some();
                // A lone member has no caller but would allow its own names.
                let Some(who) = (self.presented_by(caller, &each, calls))
                    .filter(|_| is_real || route.protocol == Protocol::EtcdPeer)
                else {
                    continue;
                };
                about.push((index, is_real.then_some((caller.leaf, who))));
                retries.push(Retry {
                    dial: dials[index].clone(),
                    protocol: route.protocol,
                    refused: &call.observation,
                    issuer,
                    model: judge.identity(who).leaf(),
                });
            }
        }
        let attempts =
            look_alike::dial(&crate::io::probe::Here, &retries, self.options.timeout).await?;
        let by_call: Groups<_, _> = (about.into_iter().zip(attempts))
            .map(|((index, caller), attempt)| (index, (caller, attempt)))
            .collect();

        let (mut refused, mut probes) = (Groups::default(), HashMap::new());
        for (index, tried) in by_call {
            let (call, service) = (&mut calls[index], each[index].service);
            let turned_away = tried.iter().filter(|(_, attempt)| attempt.is_none());
            let turned_away = Vec::from_iter(turned_away.filter_map(|(caller, _)| *caller));
            let passed = tried.into_iter().filter_map(|(_, attempt)| attempt);
            let Some(best) = passed.min_by_key(|attempt| {
                admission(&attempt.observation, call.protocol) != Admission::Accepted
            }) else {
                continue;
            };
            if matches!(best.observation.ending, Ending::Answered(_)) {
                (turned_away.into_iter())
                    .for_each(|caller| refused.add((service, caller), call.link.to.clone()));
            }
            let has_sans = best.chain.iter().take(1).any(|c| c.sans().next().is_some());
            if has_sans && best.observation.ending == Ending::ClosedAfterHandshake {
                let why = "it allows only certain hostnames, and sees our probe come from another address than this host's";
                judge.skip(format!("whether {} accepts callers", call.link.to), why);
                call.dialler.identity = None;
            } else {
                call.dialler.identity = *probes.entry(service).or_insert_with(|| {
                    let origin = Origin::foreign("a probe certificate with a caller's names");
                    let mut identity = Identity::new(origin, best.chain)?;
                    identity.is_probe = true;
                    Some(judge.add_identity(identity))
                });
            }
            (call.dialler.credential, call.observation) = (Some(best.credential), best.observation);
        }
        for ((service, (slot, who)), servers) in refused {
            let servers = distinct(servers.iter().map(String::as_str));
            let finding = name_not_allowed(&servers, routes[service].protocol, judge.identity(who));
            let cause = judge.state(finding);
            let links = servers
                .iter()
                .map(|to| ((service, (*to).to_owned(), slot), cause));
            self.habits.names_refused.extend(links);
        }
        Ok(())
    }

    /// A member calls out with what it serves, whatever the store has.
    fn presented_by(
        &self,
        caller: &Caller,
        each: &[&Target],
        calls: &[Call],
    ) -> Option<IdentityId> {
        let served = each.iter().zip(calls).find_map(|(target, call)| {
            let is_its = matches!(target.endpoint.servers[..], [one] if one.leaf == caller.leaf);
            call.served.filter(|_| is_its)
        });
        served.or_else(|| self.local_host.files.identity(caller.leaf))
    }

    /// Learns which members skip the check of a peer's address, where a real caller would fail it.
    pub(super) async fn try_uncovered_sources(
        &mut self,
        judge: &Judge<'_>,
        targets: &[Target],
        calls: &[Call<'_>],
    ) -> Result<(), Error> {
        let Some(service) = Roster::of(self.blueprint.cluster).map(|roster| roster.peer_service)
        else {
            return Ok(());
        };
        let (routes, dials) = (&self.blueprint.routes, self.dials(targets));
        let each = Vec::from_iter(
            targets
                .iter()
                .flat_map(|t| t.addresses.iter().map(move |_| t)),
        );
        // Only on demand, since that may call a signer.
        let issuer = || self.local_host.probe_issuer(self.blueprint, service);
        let covers =
            |who, source| accepts_source(judge.identity(who).leaf(), source, &judge.lookups);
        let (mut asked, mut decoys): (Vec<&String>, Vec<Dial>) = Default::default();
        for ((target, call), mut dial) in each.iter().zip(calls).zip(dials) {
            let server = &call.link.to;
            let Some((ours, source)) = (call.dialler.identity.zip(call.observation.source))
                .filter(|_| target.service == service && !asked.contains(&server))
                .filter(|_| admission(&call.observation, call.protocol) == Admission::Accepted)
            else {
                continue;
            };
            // A name may have covered us by the server's DNS, which says nothing of other callers.
            let leaf = judge.identity(ours).leaf();
            if !covers(ours, source) && (leaf.dns_names().is_empty() || issuer().is_none()) {
                self.habits.take_any_source.insert(server.clone());
                continue;
            }
            let stranger = routes[service].callers.iter().find_map(|caller| {
                let link = routes.link(service, *caller, &target.endpoint)?;
                let who = self.presented_by(caller, &each, calls)?;
                (!link.sources.iter().all(|source| covers(who, *source))).then_some(who)
            });
            if let Some((issuer, who)) = stranger.and_then(|who| Some((issuer()?, who))) {
                let name = judge.identity(who).leaf().subject().common_name();
                let sans = vec![Host::Ip(NOWHERE.into())];
                dial.credential = Some(probe_named(&issuer, name.unwrap_or(PROBE_NAME), sans)?.1);
                asked.push(server);
                decoys.push(dial);
            }
        }
        if !decoys.is_empty() {
            let seen = asked
                .into_iter()
                .zip(dial_all(decoys, self.options.timeout).await);
            let taken = seen.filter(|(_, seen)| {
                admission(seen, Some(Protocol::EtcdPeer)) == Admission::Accepted
            });
            (self.habits.take_any_source).extend(taken.map(|(server, _)| server.clone()));
        }
        Ok(())
    }
}

/// An address for documentation, which no call comes from. It is only written in a certificate.
const NOWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);
