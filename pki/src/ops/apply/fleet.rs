//! The hosts of one run: reaching them, locking them, and checking that each is what it should be.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::{Apply, Stop, stop_at};
use crate::base::error::Error;
use crate::base::groups::Groups;
use crate::base::name::Host;
use crate::base::progress::Stage;
use crate::base::timestamp::Timestamp;
use crate::io::host;
use crate::io::probe::{Dial, Vantage};
use crate::io::remote::{Request, Session, Ssh};
use crate::judge::clock_skew::{self, Reading};
use crate::judge::host_addresses;
use crate::model::cluster::{Cluster, Node};
use crate::model::observation::Observation;
use crate::ops::agent::requests::{AskApi, Begin, Describe, DialAll};
use crate::ops::kubernetes::Api;
use crate::report::{Code, Finding, Severity};

/// For a request that does not wait for a server.
pub(super) const PROMPT: Duration = Duration::from_secs(90);
const CONNECTING_AT_ONCE: usize = 64;

pub(super) struct Fleet {
    cluster: Cluster,
    /// By node.
    sessions: BTreeMap<usize, Session>,
}

impl Fleet {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            sessions: BTreeMap::new(),
        }
    }

    /// Reaches the `chosen` nodes, and as many of the other members as it can. Returns what the
    /// host checks found.
    pub(super) async fn open(
        &mut self,
        options: &Apply,
        chosen: &[bool],
    ) -> Result<Vec<Finding>, Stop> {
        let cluster = &*options.cluster.0;
        let wanted = Vec::from_iter(
            (0..cluster.nodes.len())
                .filter(|node| chosen[*node] || !cluster.nodes[*node].is_worker()),
        );
        let here = host::own_node(cluster)?.filter(|_| rustix::process::geteuid().is_root());
        let (stage, turns) = (
            Stage::begin("reaching the hosts", wanted.len()),
            Semaphore::new(CONNECTING_AT_ONCE),
        );
        let opened = join_all(wanted.iter().map(|node| async {
            let _turn = turns.acquire().await;
            stage.step(reach(options, &cluster.nodes[*node], here == Some(*node)).await)
        }));
        let (mut lost, mut findings) = (Vec::new(), Vec::new());
        for (node, opened) in wanted.iter().zip(opened.await) {
            match opened {
                Ok((session, held, reading)) => {
                    self.sessions.insert(*node, session);
                    findings.extend(
                        check(options, *node, &held, reading)
                            .into_iter()
                            .filter(|_| chosen[*node]),
                    );
                }
                Err(finding) if chosen[*node] => lost.push(with_way_round(*finding)),
                Err(_) => {}
            }
        }
        stop_at(lost)?;
        Ok(findings)
    }

    /// The members go in turn, so that of two runs one gets them all.
    pub(super) async fn lock(&self) -> Result<(), Stop> {
        let lock = async |node: usize| {
            let begin = Begin {
                cluster: self.cluster.clone(),
                node: Some(node),
            };
            match self.ask(node, &begin).await? {
                true => Ok(()),
                false => Err(Stop::from(Error::Locked {
                    path: format!("the host {}", self.name(node)).into(),
                })),
            }
        };
        let (members, workers): (Vec<_>, Vec<_>) = self
            .nodes()
            .partition(|node| !self.cluster.0.nodes[*node].is_worker());
        for node in members {
            lock(node).await?;
        }
        join_all(workers.into_iter().map(lock))
            .await
            .into_iter()
            .collect()
    }

    pub(super) async fn close(self) {
        join_all(self.sessions.into_values().map(Session::close)).await;
    }

    /// Those that were reached.
    pub(super) fn nodes(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.sessions.keys().copied()
    }

    pub(super) fn name(&self, node: usize) -> &str {
        self.cluster.0.nodes[node].name.as_str()
    }

    pub(super) async fn ask<R: Request>(
        &self,
        node: usize,
        request: &R,
    ) -> Result<R::Reply, Box<Finding>> {
        self.ask_within(node, request, PROMPT).await
    }

    pub(super) async fn ask_within<R: Request>(
        &self,
        node: usize,
        request: &R,
        limit: Duration,
    ) -> Result<R::Reply, Box<Finding>> {
        let absent = || {
            Finding::error(
                Code::Unreachable,
                format!("{} was not reached", self.name(node)),
            )
        };
        self.sessions
            .get(&node)
            .ok_or_else(absent)?
            .ask(request, limit)
            .await
    }

    /// All at once. Every host that fails is named.
    pub(super) async fn ask_each<R: Request>(
        &self,
        nodes: &[usize],
        request: &R,
        limit: Duration,
    ) -> Result<Vec<R::Reply>, Stop> {
        all(join_all(
            nodes
                .iter()
                .map(|node| self.ask_within(*node, request, limit)),
        )
        .await)
    }

    /// The API, through this node's own server.
    pub(super) fn api(&self, node: usize) -> ApiOn<'_> {
        ApiOn(self, node)
    }
}

pub(super) fn all<T>(replies: Vec<Result<T, Box<Finding>>>) -> Result<Vec<T>, Stop> {
    let (mut sound, mut failed) = (Vec::new(), Vec::new());
    for reply in replies {
        match reply {
            Ok(reply) => sound.push(reply),
            Err(finding) => failed.push(*finding),
        }
    }
    stop_at(failed).map(|()| sound)
}

/// A root's agent on `node`, its addresses and its clock.
pub(super) async fn reach(
    options: &Apply,
    node: &Node,
    is_here: bool,
) -> Result<(Session, Vec<IpAddr>, Reading), Box<Finding>> {
    let name = node.name.as_str();
    let connection = match (&node.ssh, &options.transport) {
        (None, None) if is_here => Ssh::new().here(),
        (host, _) => options.way().connect(host.as_deref().unwrap_or(name)).await,
    };
    let session = Session::open(name, connection).await?;
    let before = Timestamp::now();
    let host = session.ask(&Describe, PROMPT).await?;
    let (theirs, after) = (host.clock, Timestamp::now());
    if !host.is_root {
        session.close().await;
        let finding = Finding::error(
            Code::Unreachable,
            format!("{name} refused `sudo -n`, and certspan must be root there"),
        );
        return Err(finding.about([name]).fix("log in as root, or as a user who may run sudo with no password; the node's `ssh` key says as whom").into());
    }
    let held = host.addresses.iter().map(|(_, network)| network.addr());
    Ok((
        session,
        held.collect(),
        Reading {
            before,
            theirs,
            after,
        },
    ))
}

fn check(options: &Apply, node: usize, held: &[IpAddr], reading: Reading) -> Vec<Finding> {
    let (cluster, node) = (&*options.cluster.0, &options.cluster.0.nodes[node]);
    let absent = node
        .addresses
        .iter()
        .filter(|address| !held.contains(address) && !address.is_loopback());
    let absent = absent.map(|address| {
        host_addresses::absent(cluster, node, *address, held).fix("bring the address up, or correct the node's `addresses` or its `ssh` in the cluster file")
    });
    // Either clock may be the wrong one, and this host's dates every certificate.
    let skew = clock_skew::check("this host", node.name.as_str(), &[reading]).map(|mut finding| {
        finding.severity = Severity::Error;
        finding
    });
    absent
        .chain(host_addresses::undeclared(cluster, node, held))
        .chain(skew)
        .collect()
}

fn with_way_round(mut finding: Finding) -> Finding {
    finding.fix += ". To go on without it, name the others with --only; if it is gone for good, set `retired = true`";
    finding
}

/// Each node dials its own addresses, so that this host need reach none of them.
impl Vantage for Fleet {
    async fn dial_all(&self, dials: Vec<Dial>, timeout: Duration) -> Vec<Observation> {
        let mut observations = vec![Observation::default(); dials.len()];
        let owner = |dial: &Dial| {
            self.cluster
                .0
                .owner_of(&dial.host)
                .or(self.cluster.0.owner_of(&Host::Ip(dial.address.ip())))
        };
        let by_node = Groups::from_iter(
            dials
                .into_iter()
                .enumerate()
                .filter_map(|(place, dial)| Some((owner(&dial)?, (place, dial)))),
        );
        let asked = by_node.into_iter().map(|(node, own)| async move {
            let (places, dials): (Vec<_>, Vec<_>) = own.into_iter().unzip();
            let seen = self
                .ask_within(node, &DialAll { dials, timeout }, PROMPT + 4 * timeout)
                .await;
            places.into_iter().zip(seen.unwrap_or_default())
        });
        for (place, seen) in join_all(asked).await.into_iter().flatten() {
            observations[place] = seen;
        }
        observations
    }
}

pub(super) struct ApiOn<'f>(&'f Fleet, usize);

impl Api for ApiOn<'_> {
    async fn ask(&self, path: &str, patch: Option<String>) -> Result<(u16, String), String> {
        let request = AskApi {
            path: path.to_owned(),
            patch,
        };
        (self.0.ask(self.1, &request).await).map_err(|finding| finding.headline().to_owned())
    }
}
