//! Listening in the servers' place, and dialling each peer once it has come.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::super::session::Session;
use super::super::targets::Target;
use crate::base::error::Error;
use crate::base::groups::Groups;
use crate::base::timestamp::Timestamp;
use crate::io::probe::{Dial, Rendezvous, Role, Service, StandIn, dial_all, dials_at_once};
use crate::judge::{Judge, clock_skew};
use crate::model::observation::{Ending, Observation};
use crate::model::profile::Targets;

pub(super) struct Stage {
    pub(super) node: usize,
    /// By service.
    pub(super) sockets: Vec<(usize, TcpListener)>,
    /// How far ahead of this host's clock certificates are judged, in seconds.
    pub(super) clock_offset: i64,
}

/// One observation for each address of each target, in order. The ports are free on return.
pub(super) async fn run(
    session: &Session<'_>,
    judge: &mut Judge<'_>,
    Stage {
        node,
        sockets,
        clock_offset,
    }: Stage,
    targets: &mut [Target],
    on_listening: impl FnOnce(&[&str]),
) -> Result<Vec<Observation>, Error> {
    let (blueprint, options) = (session.blueprint, session.options);
    let name = |index: usize| blueprint.folders[index].name;
    let peers = peers(session, node, targets);
    let rendezvous = Arc::new(Rendezvous::new(
        name(node),
        peers.iter().map(|peer| name(*peer)),
    ));
    let role = Role {
        rendezvous: Some(rendezvous.clone()),
        resolver: options.resolver.clone(),
        clock_offset,
    };

    let (mut stand_in, mut listening) = (StandIn::idle(), Vec::new());
    for (service, socket) in sockets {
        let address = socket.local_addr().map(|address| address.ip());
        if let Some(loaded) = Service::load(
            blueprint,
            judge,
            &session.local_host.files,
            (node, service),
            &role,
        )? {
            stand_in.serve(socket, loaded);
            listening.extend(address.map(|address| (service, address)));
        }
    }
    for target in targets
        .iter_mut()
        .filter(|target| target.endpoint.node == Some(node))
    {
        let service = target.service;
        let listens = |address: &_| {
            listening
                .iter()
                .any(|(own, at)| *own == service && (at == address || at.is_unspecified()))
        };
        let caller = session
            .local_host
            .caller(blueprint, &blueprint.routes[service]);
        let calls_itself = caller.is_some_and(|caller| caller.to != Targets::Others);
        target
            .addresses
            .retain(|address| calls_itself && listens(address));
    }
    on_listening(&peers.iter().map(|peer| name(*peer)).collect::<Vec<_>>());

    let dials = session.dials(targets);
    let mut observations = vec![Observation::default(); dials.len()];
    let servers = targets
        .iter()
        .flat_map(|target| target.addresses.iter().map(|_| target.endpoint.node));
    let mut by_server: Groups<_, _> = peers.iter().map(|peer| (Some(*peer), None)).collect();
    servers
        .zip(dials.into_iter().enumerate())
        .for_each(|(server, dial)| by_server.add(server, Some(dial)));

    let caller = Caller {
        rendezvous,
        permits: Arc::new(Semaphore::new(dials_at_once().div_ceil(2))),
        timeout: options.timeout,
        deadline: Instant::now() + options.wait,
        clock_offset,
    };
    let mut visits = JoinSet::new();
    for (server, dials) in by_server {
        let (places, dials): (Vec<_>, Vec<_>) = dials.into_iter().flatten().unzip();
        let (caller, peer) = (caller.clone(), name(server.unwrap_or(node)).to_owned());
        visits.spawn(async move { (caller.visit(&peer, dials).await, peer, places) });
    }
    let mut visits = visits.join_all().await;
    stand_in.stop().await;

    visits.sort_by(|a, b| a.1.cmp(&b.1));
    for (visit, peer, places) in visits {
        clock_skew::check(name(node), &peer, &visit.clocks).map(|finding| judge.state(finding));
        if let Some(why) = visit.why_not_called_back {
            judge.skip(format!("calls from {peer}"), why);
        }
        places
            .into_iter()
            .zip(visit.observations)
            .for_each(|(place, seen)| observations[place] = seen);
    }
    Ok(observations)
}

/// The nodes that this one calls, and those that call it.
fn peers(session: &Session, node: usize, targets: &[Target]) -> Vec<usize> {
    let called = targets.iter().filter(|target| !target.addresses.is_empty());
    let is_chosen = |peer: &usize| {
        let (only, name) = (&session.options.only, session.blueprint.folders[*peer].name);
        only.is_empty()
            || only
                .iter()
                .any(|chosen| chosen.trim().eq_ignore_ascii_case(name))
    };
    let calling = (session.blueprint.routes.links())
        .filter(|link| link.endpoint.node == Some(node))
        .map(|link| link.caller.leaf.folder)
        .filter(|folder| session.blueprint.folders[*folder].node.is_some() && is_chosen(folder));
    let all = called
        .filter_map(|target| target.endpoint.node)
        .chain(calling);
    crate::base::groups::distinct(all.filter(|peer| *peer != node))
}

#[derive(Clone)]
struct Caller {
    rendezvous: Arc<Rendezvous>,
    /// Half of the files that may be open; the rest is for those who call us.
    permits: Arc<Semaphore>,
    timeout: Duration,
    deadline: Instant,
    clock_offset: i64,
}

#[derive(Default)]
struct Visit {
    observations: Vec<Observation>,
    clocks: Vec<clock_skew::Reading>,
    why_not_called_back: Option<&'static str>,
}

impl Caller {
    async fn visit(&self, peer: &str, dials: Vec<Dial>) -> Visit {
        let mut visit = Visit {
            observations: vec![Observation::default(); dials.len()],
            ..Visit::default()
        };
        let Some(progress) = self.rendezvous.progress(peer) else {
            // This node itself.
            visit.observations = dial_all(dials, self.timeout).await;
            return visit;
        };
        let mut changes = progress.subscribe();
        let mut open: Vec<usize> = (0..dials.len()).collect();
        while !open.is_empty() {
            // Only a dial that began after the peer had come shows that the way is blocked.
            let had_come = progress.borrow().has_come;
            let before = self.now();
            let round = self
                .call(
                    peer,
                    open.iter().map(|index| dials[*index].clone()).collect(),
                )
                .await;
            for (index, observation) in open.iter().zip(round) {
                let theirs = observation.peer_report().map(|report| report.clock);
                visit
                    .clocks
                    .extend(theirs.map(|theirs| clock_skew::Reading {
                        before,
                        theirs,
                        after: self.now(),
                    }));
                visit.observations[*index] = observation;
            }
            open.retain(|index| visit.observations[*index].source.is_none());
            if had_come || (Instant::now() >= self.deadline && !progress.borrow().has_come) {
                break;
            }
            let _ = timeout_at(
                self.next_try(),
                changes.wait_for(|progress| progress.has_come),
            )
            .await;
        }
        progress.send_modify(|progress| progress.we_finished = true);

        // Say so, and stay until it has finished too. Its own calls may be blocked, so keep asking.
        let way = visit
            .observations
            .iter()
            .position(|observation| observation.protocol.is_some());
        let way = way.map(|index| {
            let mut dial = dials[index].clone();
            dial.in_small_packets = visit.observations[index].ending == Ending::LargePacketsLost;
            dial
        });
        while !progress.borrow().is_over() && Instant::now() < self.deadline {
            let asked = self.call(peer, Vec::from_iter(way.clone())).await;
            if asked
                .iter()
                .any(|seen| seen.ending == Ending::NoConnection(ErrorKind::ConnectionRefused))
            {
                break;
            }
            let _ = timeout_at(
                self.next_try(),
                changes.wait_for(|progress| progress.is_over()),
            )
            .await;
        }

        let progress = *progress.borrow();
        for observation in &mut visit.observations {
            match &observation.ending {
                Ending::NoConnection(why) if !progress.has_come => {
                    observation.ending = Ending::NeverCame(*why)
                }
                Ending::NoConnection(why) if progress.rehearses => {
                    observation.ending = Ending::Blocked(*why)
                }
                _ => {}
            }
        }
        visit.why_not_called_back = match (progress.has_come, progress.rehearses) {
            (false, _) => Some("it never came"),
            (true, false) => Some("its real servers answered, and do not take part in a rehearsal"),
            (true, true) => {
                (!progress.is_over()).then_some("it had not finished when the rehearsal ended")
            }
        };
        visit
    }

    async fn call(&self, peer: &str, mut dials: Vec<Dial>) -> Vec<Observation> {
        let needed = dials.len().min(dials_at_once().div_ceil(2));
        let _permits = self.permits.acquire_many(needed as u32).await;
        let Some((exchange, offer)) = self.rendezvous.call(peer) else {
            return Vec::new();
        };
        dials
            .iter_mut()
            .for_each(|dial| dial.protocols.clone_from(&offer));
        let observations = dial_all(dials, self.timeout).await;
        for observation in observations
            .iter()
            .filter(|observation| observation.source.is_some())
        {
            exchange.record(observation.protocol.as_deref());
        }
        observations
    }

    fn next_try(&self) -> Instant {
        self.deadline
            .min(Instant::now() + Duration::from_millis(250))
    }

    fn now(&self) -> Timestamp {
        Timestamp::now().shifted(self.clock_offset)
    }
}
