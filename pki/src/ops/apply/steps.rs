//! Carrying one step out: do it, prove it, and roll it back if the proof fails.

use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::fleet::PROMPT;
use super::plan::has_url;
use super::run::Run;
use super::turn::{Move, Turn, Work};
use super::{Stop, stop_at};
use crate::base::text::list;
use crate::io::probe::Method;
use crate::ops::agent::daemons::{ETCD, KUBELET};
use crate::ops::agent::requests::{
    self, Commit, Install, IsBlank, Prove, Rehearse, Restart, RollBack,
};
use crate::ops::doctor::{Examine, errors_in};
use crate::ops::kubernetes;
use crate::report::{Code, Finding, Report, Step};

/// Why a step is not proved.
pub(super) enum Failure {
    /// The hosts still answer, so it can be rolled back.
    Unproved(String),
    Lost(Stop),
}

impl Run<'_> {
    /// Returns what it leaves for a person to do.
    pub(super) async fn take(&mut self, turn: &Turn) -> Result<Vec<Step>, Stop> {
        match turn {
            Turn::Copy(works) => {
                let nodes = Vec::from_iter(works.iter().map(|work| work.node));
                self.fleet
                    .ask_each(&nodes, &Install { only_leaves: false }, PROMPT)
                    .await?;
                self.fleet.ask_each(&nodes, &Commit, PROMPT).await?;
            }
            Turn::Rehearse(nodes) => {
                let wait = self.options.wait.min(Duration::from_secs(30));
                let reports = self
                    .fleet
                    .ask_each(nodes, &Rehearse { wait }, PROMPT + wait)
                    .await?;
                self.heed(Report::merge(reports)?.findings)?;
            }
            Turn::Revive(works) => self.revive(works).await?,
            Turn::Refresh(work) => {
                self.fleet
                    .ask(work.node, &Install { only_leaves: true })
                    .await?
            }
            Turn::Update(work, moving) => self.update(work, moving.as_ref()).await?,
            Turn::Remove(member, retired) => return self.remove(member, *retired).await,
            Turn::Join(work, joining) => self.join(work, joining).await?,
            Turn::Publish => self
                .publish()
                .await
                .map_err(|failure| failure.stop("the API", "did not take the CAs"))?,
        }
        Ok(Vec::new())
    }

    async fn update(&self, work: &Work, moving: Option<&Move>) -> Result<(), Stop> {
        let (node, mut restarted) = (work.node, Vec::new());
        if work.restarts_etcd() {
            self.spare(node).await?;
        }
        let attempt = async {
            self.fleet
                .ask(node, &Install { only_leaves: false })
                .await?;
            if let Some(Move { id, to, .. }) = moving {
                self.move_member(*id, to).await?;
            }
            for (place, restart) in work.restarts.iter().enumerate() {
                restarted.push(restart);
                self.restart(node, &restart.daemon).await?;
                // A kubelet that was stopped may be waiting for the API server that it starts.
                if place + 1 < work.restarts.len() && restart.daemon != KUBELET {
                    self.prove(node, std::slice::from_ref(&restart.daemon))
                        .await?;
                }
            }
            self.prove(node, &work.daemons).await
        };
        let Err(failure) = attempt.await else {
            return Ok(self.fleet.ask(node, &Commit).await?);
        };
        let mut findings = self.diagnose(node, failure, "failed its proof").await?;
        let undo = async {
            self.fleet.ask(node, &RollBack).await?;
            if let Some(Move { id, from, .. }) = moving {
                self.move_member(*id, from).await?;
            }
            let was_stopped = |restart: &&&super::turn::Restarting| {
                restart.outdated.is_empty() && !work.is_unproved
            };
            if let Some(restart) = restarted.iter().find(was_stopped) {
                self.fleet
                    .ask(node, &requests::Stop(restart.daemon.clone()))
                    .await?;
                return Ok(format!(
                    "it has the files that it had, and {} is stopped as it was",
                    restart.daemon
                ));
            }
            let now = self
                .fleet
                .ask(node, &requests::Look { dials: false })
                .await?;
            for restart in &restarted {
                // One that never went down still has the old files.
                let [before, after] = [&self.sights[&node], &now]
                    .map(|sight| sight.daemon(&restart.daemon)?.process());
                if before.is_none() || before != after || work.is_unproved {
                    self.restart(node, &restart.daemon).await?;
                }
            }
            self.prove(node, &work.daemons).await?;
            Ok::<_, Failure>("it has the files that it had, and works with them".to_owned())
        };
        findings[0] = findings[0].clone().detail(match undo.await {
            Ok(state) => format!("it was rolled back: {state}"),
            Err(failure) => {
                format!("its files were rolled back, and it still does not work: {failure}")
            }
        });
        Err(Stop::Found(findings))
    }

    async fn move_member(
        &self,
        id: crate::model::membership::Id,
        url: &str,
    ) -> Result<(), Failure> {
        let is_elsewhere = |member: &requests::Member| {
            member.id == id && !has_url(member, url.split(',').next().unwrap_or(url))
        };
        self.change_members(|list| {
            list.iter()
                .any(is_elsewhere)
                .then(|| Method::Update(id, url.to_owned()))
        })
        .await
    }

    /// Members with no data wait, unless the others' data is blank. They could outvote it with an
    /// empty log, or pass for members that have it.
    async fn revive(&self, works: &[Work]) -> Result<(), Stop> {
        let is_empty = |work: &&Work| work.has_etcd() && work.is_empty;
        let with_data = (self.sights.iter()).filter(|(_, sight)| sight.has_data == Some(true));
        let with_data = Vec::from_iter(with_data.map(|(node, _)| *node));
        let must_wait = works.iter().any(|work| is_empty(&work))
            && (self.fleet.ask_each(&with_data, &IsBlank, PROMPT).await?).contains(&false);
        let (waiting, started): (Vec<_>, Vec<_>) =
            works.iter().partition(|work| must_wait && is_empty(work));
        let start = async |work: &&Work| {
            self.fleet
                .ask(work.node, &Install { only_leaves: false })
                .await?;
            let restarts = join_all(
                work.restarts
                    .iter()
                    .map(|own| self.restart(work.node, &own.daemon)),
            );
            restarts.await.into_iter().collect::<Result<(), Failure>>()
        };
        let begun = join_all(started.iter().map(start)).await;
        let proofs = started.iter().zip(begun).map(|(work, begun)| async move {
            begun?;
            self.prove(work.node, &work.daemons).await
        });
        let mut findings = Vec::new();
        for (work, proof) in started.iter().zip(join_all(proofs).await) {
            // With a quorum, etcd has yet to take its turn, and finds its files unproved.
            let is_whole = work.daemons.len() == self.sights[&work.node].daemons.len();
            match proof {
                Ok(()) if is_whole => self.fleet.ask(work.node, &Commit).await?,
                Ok(()) => {}
                Err(failure) => {
                    let mut own = self.diagnose(work.node, failure, "did not come up").await?;
                    own[0] = own[0].clone().detail(
                        "it keeps the new files, since it did not work with the old either",
                    );
                    if must_wait {
                        own[0] = own[0].clone().detail(format!(
                            "etcd was not started on {}: with no data, a member could outvote those that have it. \
                             Put their data folders back, or restore one backup on every member",
                            list(waiting.iter().map(|work| self.fleet.name(work.node)))
                        ));
                    }
                    findings.extend(own);
                }
            }
        }
        stop_at(findings)
    }

    pub(super) async fn restart(&self, node: usize, daemon: &str) -> Result<(), Failure> {
        let (daemon, limit) = (daemon.to_owned(), self.options.wait);
        Ok(self
            .fleet
            .ask_within(node, &Restart { daemon, limit }, PROMPT + limit)
            .await?)
    }

    /// Each of these servers has loaded its files, is healthy, and can call and be called anew.
    pub(super) async fn prove(&self, node: usize, daemons: &[String]) -> Result<(), Failure> {
        let has = |name: &str| daemons.iter().any(|own| own == name);
        let mut renewed = None;
        until(self.options.wait, async || {
            let mut request = Prove {
                daemons: daemons.to_vec(),
                peers: Vec::new(),
            };
            let ask = async |node, request: &Prove| {
                self.fleet
                    .ask(node, request)
                    .await?
                    .map_or(Ok(()), |why| Err(Failure::from(why)))
            };
            ask(node, &request).await?;
            if has(ETCD) {
                let own = self.health_of(node).await?;
                own.flaw.map_or(Ok(()), |why| {
                    Err(format!("etcd is not part of a quorum: {why}"))
                })?;
                let health = self.health().await.map_err(Failure::Lost)?;
                let urls = |health: &requests::Health| {
                    let mut all = own.members.iter().flatten();
                    all.find(|member| Some(member.id) == health.ids.map(|ids| ids.0))
                        .map(|member| member.peer_urls.clone())
                        .unwrap_or_default()
                };
                // One whose turn is yet to come may have what this run is to mend.
                let others = health.iter().filter(|(other, health)| {
                    **other != node && health.flaw.is_none() && self.sights[other].is_sound
                });
                request = Prove {
                    daemons: Vec::new(),
                    peers: others
                        .clone()
                        .flat_map(|(_, health)| urls(health))
                        .collect(),
                };
                ask(node, &request).await?;
                request.peers = health.get(&node).map(urls).unwrap_or_default();
                for (other, _) in others {
                    ask(*other, &request)
                        .await
                        .map_err(|failure| failure.on(self.fleet.name(*other)))?;
                }
            }
            if let Some(api) = self.api_for(node).filter(|_| has(KUBELET)) {
                let lease = kubernetes::lease(&self.fleet.api(api), self.fleet.name(node)).await?;
                let is_renewed = lease.is_some() && *renewed.get_or_insert(lease.clone()) != lease;
                is_renewed
                    .then_some(())
                    .ok_or("the kubelet has not renewed its lease")?;
            }
            Ok(())
        })
        .await
    }

    /// None if the kubelet was not restarted, so that its lease would prove nothing new.
    fn api_for(&self, node: usize) -> Option<usize> {
        let sight = &self.sights[&node];
        let kubelet = sight
            .daemon(KUBELET)
            .filter(|own| own.is_stopped() || !own.outdated.is_empty() || sight.is_unproved);
        kubelet.and(
            sight
                .daemon(crate::ops::agent::daemons::API_SERVER)
                .map(|_| node)
                .or(self.api_node()),
        )
    }

    async fn publish(&self) -> Result<(), Failure> {
        let api = self
            .fleet
            .api(self.api_node().ok_or("no node has an API server")?);
        let (trust, dropped) = (self.kubernetes_trust(), self.dropped_cas());
        until(self.options.wait, async || {
            let edits = kubernetes::edits(&api, &trust, &dropped).await?;
            for edit in &edits {
                edit.make(&api).await?;
            }
            if !edits.is_empty() {
                return Err(format!(
                    "{} keeps another CA",
                    list(edits.iter().map(|edit| edit.name))
                )
                .into());
            }
            Ok(kubernetes::is_published(&api, &trust)
                .await?
                .then_some(())
                .ok_or("no controller manager has written kube-root-ca.crt")?)
        })
        .await
    }

    /// The failure, and then what `doctor` sees on that node while it is still as it failed.
    pub(super) async fn diagnose(
        &self,
        node: usize,
        failure: Failure,
        what: &str,
    ) -> Result<Vec<Finding>, Stop> {
        let name = self.fleet.name(node);
        let mut findings = match failure {
            Failure::Unproved(why) => vec![failed(name, what, &why)],
            Failure::Lost(stop) => return Err(stop),
        };
        if let Ok(mut snapshot) = self
            .fleet
            .ask(
                node,
                &Examine {
                    timeout: Duration::from_secs(2),
                },
            )
            .await
        {
            snapshot.label(name);
            findings.extend(errors_in(snapshot));
        }
        Ok(findings)
    }
}

/// Tries again while it is only unproved.
pub(super) async fn until<T>(
    limit: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (deadline, mut pause) = (Instant::now() + limit, Duration::from_millis(20));
    loop {
        match attempt().await {
            Err(Failure::Unproved(_)) if Instant::now() < deadline => sleep(pause).await,
            settled => return settled,
        }
        pause = (2 * pause).min(Duration::from_millis(500));
    }
}

fn failed(name: &str, what: &str, why: &str) -> Finding {
    let finding = Finding::error(Code::StepFailed, format!("{name} {what}")).about([name]);
    why.lines().fold(finding, Finding::detail).fix(
        "mend the cause, and run this again. If it only needs more time, give it that with --wait",
    )
}

impl Failure {
    pub(super) fn stop(self, name: &str, what: &str) -> Stop {
        match self {
            Self::Unproved(why) => failed(name, what, &why).into(),
            Self::Lost(stop) => stop,
        }
    }

    fn on(self, name: &str) -> Self {
        match self {
            Self::Unproved(why) => Self::Unproved(format!("on {name}, {why}")),
            lost => lost,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unproved(why) => f.write_str(why.lines().next().unwrap_or_default()),
            Self::Lost(Stop::Found(findings)) => {
                f.write_str(&list(findings.iter().map(Finding::headline)))
            }
            Self::Lost(_) => f.write_str("the run was stopped"),
        }
    }
}

/// An agent that says no still answers.
impl From<Box<Finding>> for Failure {
    fn from(finding: Box<Finding>) -> Self {
        match finding.code {
            Code::StepFailed => Self::Unproved(finding.message),
            _ => Self::Lost(finding.into()),
        }
    }
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Unproved(why)
    }
}

impl From<&str> for Failure {
    fn from(why: &str) -> Self {
        Self::Unproved(why.to_owned())
    }
}
