//! Asking etcd's members how they are, and changing who they are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::PoisonError;
use std::time::Duration;

use futures_util::future::join_all;

use super::Stop;
use super::fleet::{PROMPT, all, reach};
use super::plan::has_url;
use super::refusals::at_risk;
use super::run::Run;
use super::steps::{Failure, until};
use super::turn::{Joining, Turn, Work};
use crate::base::timestamp::Timestamp;
use crate::io::probe::{Credential, Method};
use crate::model::profile::Protocol;
use crate::ops::agent::daemons::ETCD;
use crate::ops::agent::requests::{
    self, AskEtcd, Begin, ChangeMember, Commit, Health, Install, Look, Member,
};
use crate::ops::validate::probe_named;
use crate::report::{Finding, Step};

/// How long a member may take to find its feet, after an election or a start that was not ours.
const SETTLING: Duration = Duration::from_secs(10);

impl Run<'_> {
    pub(super) async fn health_of(&self, node: usize) -> Result<Health, Box<Finding>> {
        let health = self.fleet.ask(node, &AskEtcd { admin: None }).await?;
        match health.is_denied.then(|| self.admin()).flatten() {
            Some(admin) => self.fleet.ask(node, &AskEtcd { admin: Some(admin) }).await,
            None => Ok(health),
        }
    }

    pub(super) async fn health(&self) -> Result<BTreeMap<usize, Health>, Stop> {
        let nodes = Vec::from_iter(
            self.sights
                .iter()
                .filter(|(_, sight)| sight.daemon(ETCD).is_some())
                .map(|(node, _)| *node),
        );
        let healths = all(join_all(nodes.iter().map(|node| self.health_of(*node))).await)?;
        Ok(nodes.into_iter().zip(healths).collect())
    }

    /// The same, once a member that has only just started has had its time.
    pub(super) async fn settled_health(&self) -> Result<BTreeMap<usize, Health>, Stop> {
        let deadline = tokio::time::Instant::now() + SETTLING.min(self.options.wait);
        loop {
            let health = self.health().await?;
            let is_early = |(node, own): (&usize, &Health)| {
                let is_learner =
                    own.members.iter().flatten().any(|member| {
                        member.is_learner && Some(member.id) == own.ids.map(|ids| ids.0)
                    });
                let is_young = self.sights[node]
                    .daemon(ETCD)
                    .and_then(|etcd| etcd.age())
                    .is_some_and(|age| age < 30);
                own.flaw.is_some()
                    && !own.is_denied
                    && !is_learner
                    && (is_young || own.ids.is_some())
            };
            if !health.iter().any(is_early) || tokio::time::Instant::now() > deadline {
                return Ok(health);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// With etcd's RBAC on, only root may change the members. This lasts five minutes.
    fn admin(&self) -> Option<Credential> {
        let (mut held, now) = (
            self.admin.lock().unwrap_or_else(PoisonError::into_inner),
            Timestamp::now(),
        );
        if held
            .as_ref()
            .is_none_or(|(made, _)| now.since(*made) > Duration::from_secs(2))
        {
            let cluster = self.blueprint.cluster;
            let service = cluster
                .profile
                .services
                .iter()
                .position(|own| own.protocol == Protocol::EtcdClient)?;
            let ca = &cluster.profile.cas
                [cluster.profile.bundles[cluster.profile.services[service].trust].cas[0]];
            let admin = cluster
                .clients
                .iter()
                .find(|own| own.name.value.as_str() == "admin" && own.service == service);
            let name = admin.map_or("root", |own| &own.common_name);
            *held = Some((
                now,
                probe_named(&self.issuer(&ca.name).ok()?, name, Vec::new())
                    .ok()?
                    .1,
            ));
        }
        held.as_ref().map(|(_, credential)| credential.clone())
    }

    /// The leader restarts last, whoever that is by now.
    pub(super) async fn next_turn(&self, turns: &mut VecDeque<Turn>) -> Result<Option<Turn>, Stop> {
        let restarting = |turn: &Turn| match turn {
            Turn::Update(work, None) if work.restarts_etcd() && !work.is_unproved => {
                Some(work.node)
            }
            _ => None,
        };
        if let (Some(first), Some(_)) = (
            turns.front().and_then(restarting),
            turns.get(1).and_then(restarting),
        ) && self.health_of(first).await?.is_leader
        {
            turns.swap(0, 1);
        }
        Ok(turns.pop_front())
    }

    /// Waits until the others can do without this member.
    pub(super) async fn spare(&self, node: usize) -> Result<(), Stop> {
        let deadline = tokio::time::Instant::now() + (3 * SETTLING).min(self.options.wait);
        loop {
            let health = self.health().await?;
            let up = Vec::from_iter(
                health
                    .values()
                    .filter(|own| own.flaw.is_none())
                    .filter_map(|own| Some(own.ids?.0)),
            );
            let own = health
                .get(&node)
                .and_then(|own| own.ids)
                .map(|(own, _)| own);
            let list = health
                .values()
                .filter(|own| own.flaw.is_none())
                .find_map(|own| own.members.clone());
            let voters = Vec::from_iter(
                list.into_iter()
                    .flatten()
                    .filter(|member| !member.is_learner),
            );
            let down = voters
                .iter()
                .filter(|member| !up.contains(&member.id) && Some(member.id) != own);
            let down = Vec::from_iter(down.map(|member| member.name.clone()));
            // One that is no part of the quorum costs it nothing.
            let risk = own
                .filter(|own| up.contains(own))
                .and_then(|_| at_risk(self.fleet.name(node), voters.len(), &down));
            let is_electing = up.is_empty() && own.is_some();
            match risk {
                None if !is_electing => return Ok(()),
                risk if tokio::time::Instant::now() > deadline => {
                    return risk.map_or(Ok(()), |risk| Err(risk.into()));
                }
                _ => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    /// Has a healthy member make `change` until the list `is_done`. etcd refuses a change while a
    /// member is new or behind, and one that timed out may have been made all the same.
    pub(super) async fn change_members(
        &self,
        change: impl Fn(&[Member]) -> Option<Method> + Sync,
    ) -> Result<(), Failure> {
        until(self.options.wait, async || {
            let health = self.health().await.map_err(Failure::Lost)?;
            // A follower passes a promotion on to the leader without its caller's identity.
            let mut healthy = Vec::from_iter(health.iter().filter(|(_, own)| own.flaw.is_none()));
            healthy.sort_by_key(|(_, own)| !own.is_leader);
            let (node, list) = healthy
                .into_iter()
                .find_map(|(node, own)| Some((*node, own.members.as_ref()?)))
                .ok_or("no member has a quorum")?;
            let Some(change) = change(list) else {
                return Ok(());
            };
            let mut refusal = self
                .fleet
                .ask(
                    node,
                    &ChangeMember {
                        change: change.clone(),
                        admin: None,
                    },
                )
                .await?;
            if refusal.as_ref().is_some_and(|own| own.is_denied) {
                refusal = self
                    .fleet
                    .ask(
                        node,
                        &ChangeMember {
                            change,
                            admin: self.admin(),
                        },
                    )
                    .await?;
            }
            Err(refusal
                .map_or("etcd's list does not show the change".into(), |own| {
                    format!("etcd refuses: {}", own.why)
                })
                .into())
        })
        .await
    }

    pub(super) async fn remove(&self, member: &Member, retired: usize) -> Result<Vec<Step>, Stop> {
        let node = &self.blueprint.cluster.retired[retired];
        // Its name may be another host's by now, so only the member itself is stopped.
        let host = reach(self.options, node, false)
            .await
            .ok()
            .map(|(session, held, _)| (session, held));
        let host = host.filter(|(_, held)| node.addresses.iter().any(|own| held.contains(own)));
        let mut host = host.map(|(session, _)| session);
        if let Some(session) = &host {
            let begin = Begin {
                cluster: self.options.cluster.clone(),
                node: None,
            };
            let is_ours = session.ask(&begin, PROMPT).await.unwrap_or(false);
            host.take_if(|_| !is_ours);
        }
        let removal = self.change_members(|list| {
            list.iter()
                .any(|own| own.id == member.id)
                .then_some(Method::Remove(member.id))
        });
        removal
            .await
            .map_err(|failure| failure.stop(node.name.as_str(), "was not removed"))?;
        let mut is_stopped = false;
        if let Some(session) = host {
            is_stopped = session
                .ask(&requests::Stop(ETCD.into()), PROMPT)
                .await
                .unwrap_or(false);
            session.close().await;
        }
        let first = if is_stopped {
            "disable etcd"
        } else {
            "stop etcd if the host still runs"
        };
        Ok(vec![Step::caution_for(
            [&node.name],
            format!(
                "On the old {}, {first}, and delete its data and its keys.",
                node.name
            ),
        )])
    }

    /// A learner has no vote, so the cluster keeps its quorum even if this one never starts.
    pub(super) async fn join(&self, work: &Work, joining: &Joining) -> Result<(), Stop> {
        let (node, url) = (work.node, &joining.peer_url);
        let own = |list: &[Member]| list.iter().find(|member| has_url(member, url)).cloned();
        let attempt = async {
            self.fleet
                .ask(node, &Install { only_leaves: false })
                .await?;
            self.change_members(|list| match own(list) {
                _ if list
                    .iter()
                    .any(|member| Some(member.id) == joining.replaces) =>
                {
                    joining.replaces.map(Method::Remove)
                }
                Some(_) => None,
                None => Some(Method::AddLearner(url.clone())),
            })
            .await?;
            // It asks any member for the list, so each must have the learner first.
            until(SETTLING, async || {
                let health = self.health().await.map_err(Failure::Lost)?;
                let mut lists = health
                    .values()
                    .filter(|own| own.flaw.is_none())
                    .filter_map(|own| own.members.as_ref());
                Ok(lists
                    .all(|list| own(list).is_some())
                    .then_some(())
                    .ok_or("a member has not heard of it")?)
            })
            .await?;
            let sight = self.fleet.ask(node, &Look { dials: false }).await?;
            for restart in
                Work::of(node, &sight, work.is_empty || sight.has_data.is_none()).restarts
            {
                self.restart(node, &restart.daemon).await?;
            }
            self.change_members(|list| {
                own(list)
                    .filter(|member| member.is_learner)
                    .map(|member| Method::Promote(member.id))
            })
            .await?;
            self.prove(node, &work.daemons).await
        };
        let Err(failure) = attempt.await else {
            return Ok(self.fleet.ask(node, &Commit).await?);
        };
        let mut findings = self.diagnose(node, failure, "did not join").await?;
        let has_data = self.fleet.ask(node, &Look { dials: false }).await?.has_data;
        let mut undone =
            "it has data by now, so it stays as it is; a learner costs no quorum".to_owned();
        if has_data == Some(false) {
            let undo = async {
                self.fleet.ask(node, &requests::Stop(ETCD.into())).await?;
                self.change_members(|list| {
                    own(list)
                        .filter(|member| member.is_learner)
                        .map(|member| Method::Remove(member.id))
                })
                .await?;
                Ok::<_, Failure>(self.fleet.ask(node, &requests::RollBack).await?)
            };
            undone = undo.await.map_or_else(
                |failure| format!("the rollback failed too: {failure}"),
                |()| "it was rolled back: it is no member, and has the files that it had".into(),
            );
        }
        findings[0] = findings[0].clone().detail(undone);
        Err(Stop::Found(findings))
    }
}
