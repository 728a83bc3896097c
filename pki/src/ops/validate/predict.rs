//! Predicting the links that this host could not dial, from the files and from what was served.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::calls::{Call, Judged};
use super::session::Session;
use super::targets::Target;
use crate::base::groups::distinct;
use crate::judge::{Judge, Prediction, SourceUse};
use crate::model::profile::Protocol;
use crate::model::topology::PlannedLink;
use crate::report::Verdict;

/// One call for each address of each target, in order; or none, if nothing was dialled.
#[derive(Clone, Copy)]
pub(super) struct Dials<'a> {
    pub(super) targets: &'a [Target],
    pub(super) calls: &'a [Call<'a>],
    pub(super) judged: &'a [Judged],
}

impl<'a> Dials<'a> {
    pub(super) fn by_target(
        self,
    ) -> impl Iterator<Item = (&'a Target, &'a [Call<'a>], &'a [Judged])> {
        self.targets.iter().scan(0, move |start, target| {
            let range = *start..*start + target.addresses.len();
            *start = range.end;
            let calls = self.calls.get(range.clone()).unwrap_or_default();
            Some((target, calls, self.judged.get(range).unwrap_or_default()))
        })
    }
}

impl<'s> Session<'s> {
    /// With `is_running`, a server that did not answer leaves its links unknown. `sources` may know
    /// better than the cluster file where a call comes from. Returns the callers' certificates
    /// that are not at hand.
    pub(super) fn predict_the_rest(
        &self,
        judge: &mut Judge,
        dials: Dials,
        is_running: bool,
        sources: impl Fn(&PlannedLink, &[Call]) -> Option<Vec<IpAddr>>,
    ) -> BTreeSet<&'s str> {
        let (blueprint, routes, files) = (
            self.blueprint,
            &self.blueprint.routes,
            &self.local_host.files,
        );
        let dialled_as = |route| Some(self.local_host.caller(blueprint, route)?.leaf);
        let dialled_as: Vec<_> = routes.iter().map(dialled_as).collect();
        let mut unseen = BTreeSet::new();
        for (target, calls, judged) in dials.by_target() {
            let served = distinct(calls.iter().filter_map(|call| call.served));
            let is_silent =
                served.is_empty() || judged.iter().any(|j| j.verdict == Verdict::Unreachable);
            // A server that turned us away may do the same to others, for all that its files say.
            let mut refusals = judged.iter().flat_map(|judged| &judged.refusals);
            let is_in_doubt = (is_running && is_silent)
                || refusals.any(|cause| judge.is_about_the_server(*cause));
            for caller in &routes[target.service].callers {
                let Some(mut link) = routes.link(target.service, *caller, &target.endpoint) else {
                    continue;
                };
                let from = routes.parties[caller.leaf.folder].name;
                let was_dialled = dialled_as[target.service] == Some(caller.leaf)
                    && calls.iter().any(|call| call.link.from == from);
                if was_dialled && (is_running || !served.is_empty()) {
                    continue;
                }
                if !files.leaves.contains_key(&caller.leaf) {
                    unseen.insert(blueprint.leaf(caller.leaf).path());
                    continue;
                }
                link.sources = sources(&link, calls).unwrap_or(link.sources);
                let server = &target.endpoint.to;
                let key = (target.service, server.clone(), caller.leaf);
                if let Some(cause) = self.habits.names_refused.get(&key) {
                    let address = target.addresses.first().copied();
                    let mut entry = routes.entry(from, target.service, link.endpoint, address);
                    entry.verdict = Verdict::Refused;
                    judge.link(entry, vec![*cause]);
                    continue;
                }
                if routes[target.service].protocol == Protocol::EtcdPeer {
                    if self.habits.take_any_source.contains(server) {
                        link.sources.clear();
                    }
                    let who = files.identity(caller.leaf);
                    for (who, source) in link.sources.iter().filter_map(|s| Some((who?, *s))) {
                        judge.source_if_unsteady(who, source, || SourceUse {
                            to: server.clone(),
                            target: link.endpoint.host.with_port(link.endpoint.port),
                            matters: true,
                        });
                    }
                }
                let mut prediction = Prediction::of(judge, routes, files, &link, &served);
                let doubt = is_in_doubt.then_some("what the running server trusts is not known");
                prediction.doubt = prediction.doubt.or(doubt);
                prediction.address = target.addresses.first().copied();
                // A call that got nowhere has its link already, but its certificates' faults count.
                if !was_dialled {
                    prediction.record(judge, routes, &link);
                }
            }
        }
        unseen
    }
}
