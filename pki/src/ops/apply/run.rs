//! One run, from the first look to the last step.

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::fleet::{Fleet, PROMPT};
use super::plan::Seen;
use super::turn::Turn;
use super::{Apply, Stop, refusals, stop_at};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::progress::Stage;
use crate::base::timestamp::Timestamp;
use crate::ca::issue::Outcome;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::profile::Protocol;
use crate::model::state::State;
use crate::ops::agent::daemons::API_SERVER;
use crate::ops::agent::requests::{self, Look, Sight};
use crate::ops::kubernetes;
use crate::report::{ActionKind, Finding, Policy, Report, Severity, Step, StepKind, Task};

type Confirm<'a> = &'a mut (dyn FnMut(&Report) -> Result<bool, Error> + Send);

pub(super) struct Run<'a> {
    pub(super) options: &'a Apply,
    pub(super) blueprint: Blueprint<'a>,
    pub(super) fleet: Fleet,
    /// By node.
    pub(super) is_chosen: Vec<bool>,
    /// The store as it is, and as the nodes are to have it.
    pub(super) stored: Inventory,
    pub(super) files: Inventory,
    pub(super) sights: BTreeMap<usize, Sight>,
    pub(super) receipt: Report,
    /// The steps that were confirmed; none once all that follow are.
    pub(super) confirmed: Option<HashSet<(StepKind, Vec<String>)>>,
    pub(super) admin: std::sync::Mutex<Option<(Timestamp, crate::io::probe::Credential)>>,
    confirm: std::sync::Mutex<Confirm<'a>>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        options: &'a Apply,
        command: &str,
        confirm: Confirm<'a>,
    ) -> Result<Self, Error> {
        let (cluster, blueprint) = (&options.cluster.0, Blueprint::expand(&options.cluster.0)?);
        if !cluster.install_dir().starts_with('/') {
            let cause = format!("the install-dir {:?} is relative", cluster.install_dir());
            return Err(Error::argument(
                cause,
                "give the whole path that a node's folder has on its host",
            ));
        }
        let mut is_chosen = blueprint.choose(&options.issue.only)?;
        is_chosen.truncate(cluster.nodes.len());
        let mut receipt = Report::new(command, Timestamp::now());
        receipt.cluster = Some(cluster.name.to_string());
        Ok(Self {
            options,
            blueprint,
            fleet: Fleet::new(&options.cluster),
            is_chosen,
            stored: Inventory::new(),
            files: Inventory::new(),
            sights: BTreeMap::new(),
            receipt,
            confirmed: Some(HashSet::new()),
            admin: None.into(),
            confirm: confirm.into(),
        })
    }

    pub(super) async fn apply(&mut self) -> Result<(), Stop> {
        self.begin().await?;
        let outcome = self.issue().await?;
        self.converge(outcome, Vec::new()).await?;
        self.validate().await
    }

    /// The store is read under the hosts' locks, so that another run's changes are in it.
    pub(super) async fn begin(&mut self) -> Result<(), Stop> {
        let stored = self.options.store.read()?;
        stored.require_open()?;
        State::check(self.blueprint.cluster, &stored)?;
        let findings = self.fleet.open(self.options, &self.is_chosen).await?;
        self.heed(findings)?;
        self.fleet.lock().await?;
        if self.options.store.interrupted().is_some() {
            self.options.store.finish_interrupted()?;
        }
        self.stored = self.options.store.read()?;
        Ok(())
    }

    /// Brings the store and then the hosts to `outcome`. `later` are steps to confirm with these.
    pub(super) async fn converge(
        &mut self,
        outcome: Outcome,
        later: Vec<Step>,
    ) -> Result<(), Stop> {
        if outcome.is_refused() {
            return Err(Stop::Found(outcome.report.findings));
        }
        let is_pending = |finding: &Finding| finding.code == crate::report::Code::RequestPending;
        if outcome.report.findings.iter().any(is_pending) {
            // The nodes' files stay as they are until the CA has answered.
            let (findings, steps) = (
                outcome.report.findings.clone(),
                outcome.report.steps.clone(),
            );
            self.ask(&outcome.report, &[], Vec::new())?;
            self.write(outcome)?;
            self.receipt.steps.extend(steps);
            return Err(Stop::Found(findings));
        }
        self.files = outcome.inventory.clone();
        let renews = self.options.issue.renew || self.options.issue.rekey;
        self.sights = self
            .offer(renews && self.receipt.actions.is_empty())
            .await?
            .into_iter()
            .collect();
        let chosen = self
            .sights
            .iter()
            .filter(|(node, _)| self.is_chosen[**node]);
        let mut contradictions =
            Vec::from_iter(chosen.flat_map(|(_, sight)| sight.contradictions.clone()));
        for finding in contradictions
            .iter_mut()
            .filter(|_| self.options.files_only)
        {
            finding.severity = finding.severity.min(Severity::Warning);
        }
        self.heed(contradictions)?;
        stop_at(Vec::from_iter(
            self.sights
                .values()
                .find_map(|sight| sight.lost_revocations.clone()),
        ))?;

        let mut turns = self.plan().await?;
        self.ask(&outcome.report, &turns, later)?;
        self.write(outcome)?;
        while self.carry_out(turns).await? {
            let nodes = Vec::from_iter(self.fleet.nodes());
            let sights = self
                .fleet
                .ask_each(&nodes, &Look { dials: true }, PROMPT)
                .await?;
            self.sights = nodes.into_iter().zip(sights).collect();
            turns = self.plan().await?;
            if turns.iter().any(|turn| matches!(turn, Turn::Revive(_))) {
                return Ok(());
            }
            self.ask(&Report::new("plan", Timestamp::now()), &turns, Vec::new())?;
        }
        Ok(())
    }

    async fn plan(&mut self) -> Result<Vec<Turn>, Stop> {
        let health = match self.options.files_only {
            true => BTreeMap::new(),
            false => self.settled_health().await?,
        };
        let (cluster, state) = (self.blueprint.cluster, State::peek(&self.files));
        let peers = self
            .blueprint
            .routes
            .iter()
            .find(|route| route.protocol == Protocol::EtcdPeer);
        let wanted = state
            .members
            .into_iter()
            .filter_map(|member| Some((cluster.node_index(&member.name).ok()?, member)));
        let seen = Seen {
            blueprint: &self.blueprint,
            is_chosen: &self.is_chosen,
            wanted: wanted
                .filter(|(node, _)| peers.is_some_and(|route| route.server(*node).is_some()))
                .collect(),
            sights: &self.sights,
            health: &health,
        };
        if !self.options.replaces_installed {
            stop_at(refusals::other_store(&seen))?;
        }
        if self.options.files_only {
            return Ok(seen.files_only());
        }
        let mut turns = seen.plan().map_err(Stop::Found)?;
        if let Some(node) = self.api_node().filter(|_| !self.is_chosen.contains(&false)) {
            let (trust, dropped) = (self.kubernetes_trust(), self.dropped_cas());
            let api = self.fleet.api(node);
            let is_stale = kubernetes::edits(&api, &trust, &dropped)
                .await
                .is_ok_and(|edits| !edits.is_empty());
            let is_unwritten = kubernetes::is_published(&api, &trust).await == Ok(false);
            turns.extend((is_stale || is_unwritten).then_some(Turn::Publish));
        }
        Ok(turns)
    }

    /// Asks for whatever has not been confirmed yet.
    fn ask(&mut self, issued: &Report, turns: &[Turn], later: Vec<Step>) -> Result<(), Stop> {
        let has_later = !later.is_empty();
        let (cautions, later): (Vec<_>, Vec<_>) = later
            .into_iter()
            .partition(|step| step.kind == StepKind::Caution);
        let planned = Vec::from_iter(
            turns
                .iter()
                .map(|turn| turn.step(self.blueprint.cluster))
                .chain(later),
        );
        let Some(confirmed) = &mut self.confirmed else {
            return Ok(());
        };
        let is_new = |step: &Step| {
            step.kind != StepKind::Copy && !confirmed.contains(&(step.kind, step.nodes.clone()))
        };
        let is_first = confirmed.is_empty() && self.receipt.applied.is_empty();
        if issued.changes().next().is_none()
            && !(planned.iter().any(is_new) || is_first && !planned.is_empty())
        {
            return Ok(());
        }
        confirmed.extend(planned.iter().map(|step| (step.kind, step.nodes.clone())));
        let mut plan = Report::new("plan", Timestamp::now());
        (plan.cluster, plan.actions, plan.planned) = (
            self.receipt.cluster.clone(),
            issued.actions.clone(),
            planned,
        );
        (plan.findings, plan.steps) = (
            [&self.receipt.findings[..], &issued.findings].concat(),
            cautions,
        );
        plan.settle();
        plan.apply(&self.options.policy);
        let confirm = self
            .confirm
            .get_mut()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        if !confirm(&plan)? {
            return Err(Stop::Declined(plan.into()));
        }
        self.confirmed.take_if(|_| has_later);
        Ok(())
    }

    /// Every certificate is on record before it lies on a node.
    pub(super) fn write(&mut self, outcome: Outcome) -> Result<(), Stop> {
        let store = &self.options.store;
        let report = store.update(|now| match now.changes_from(&self.stored).next() {
            None => Ok(outcome),
            Some(_) => Err(Error::Locked {
                path: store.dir().to_owned(),
            }),
        })?;
        self.stored = store.read()?;
        let is_known = |path: &String| {
            self.receipt
                .actions
                .iter()
                .any(|own| own.path == *path && own.action != ActionKind::Keep)
        };
        let actions = Vec::from_iter(
            report
                .actions
                .iter()
                .filter(|own| !is_known(&own.path))
                .cloned(),
        );
        let paths = HashSet::<&String>::from_iter(actions.iter().map(|own| &own.path));
        self.receipt
            .actions
            .retain(|own| !paths.contains(&own.path));
        self.receipt.actions.extend(actions.iter().cloned());
        let is_for_people = |step: &&Step| {
            matches!(
                step.task,
                Some(Task::DeleteFiles { .. } | Task::KeepSans { .. })
            )
        };
        let is_rotating = self.receipt.command != "apply";
        self.receipt.steps.extend(
            report
                .steps
                .iter()
                .filter(is_for_people)
                .filter(|_| !is_rotating)
                .cloned(),
        );
        (self.receipt.cas, self.receipt.next_renewal) = (report.cas, report.next_renewal);
        self.receipt.findings.extend(
            report
                .findings
                .into_iter()
                .filter(|own| own.code == crate::report::Code::StateStale),
        );
        Ok(())
    }

    /// Returns true if it has only brought a cluster up, whose members can now be seen.
    async fn carry_out(&mut self, turns: Vec<Turn>) -> Result<bool, Stop> {
        let nodes = distinct(turns.iter().flat_map(Turn::works).map(|work| work.node));
        let (mut turns, mut is_staged) = (VecDeque::from(turns), false);
        while let Some(turn) = self.next_turn(&mut turns).await? {
            // A full disk or a lost host then stops the run before any server has a new file.
            if !matches!(turn, Turn::Rehearse(_)) && !std::mem::replace(&mut is_staged, true) {
                self.fleet
                    .ask_each(&nodes, &requests::Stage, PROMPT)
                    .await?;
            }
            let step = turn.step(self.blueprint.cluster);
            (self.options.on_step)(&step);
            Stage::begin("proving the step", 0);
            let left = self.take(&turn).await?;
            self.receipt.applied.push(step);
            self.receipt.steps.extend(left);
            if matches!(turn, Turn::Revive(_)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stops at the errors that the policy does not ignore, and keeps the rest for the receipt.
    pub(super) fn heed(&mut self, findings: Vec<Finding>) -> Result<(), Stop> {
        let policy: &Policy = &self.options.policy;
        let (errors, rest): (Vec<_>, Vec<_>) = findings
            .into_iter()
            .partition(|own| own.severity == Severity::Error && !policy.ignores(own));
        let new = Vec::from_iter(
            rest.into_iter()
                .filter(|own| !self.receipt.findings.contains(own)),
        );
        self.receipt.findings.extend(new);
        stop_at(errors)
    }

    pub(super) fn chosen(&self) -> impl Iterator<Item = usize> + '_ {
        self.fleet.nodes().filter(|node| self.is_chosen[*node])
    }

    /// A node whose API server works, or else has one.
    pub(super) fn api_node(&self) -> Option<usize> {
        let nodes = self
            .sights
            .iter()
            .filter(|(_, sight)| sight.daemon(API_SERVER).is_some());
        nodes
            .min_by_key(|(_, sight)| !sight.api_works)
            .map(|(node, _)| *node)
    }

    /// The store's CAs that no node trusts any more.
    pub(super) fn dropped_cas(&self) -> Vec<crate::x509::Certificate> {
        let bundles = self
            .blueprint
            .folders
            .iter()
            .filter(|folder| folder.node.is_some_and(|own| !own.is_worker()))
            .flat_map(|folder| &folder.bundles);
        let trusted = distinct(bundles.flat_map(|bundle| self.certificates(&bundle.path)));
        self.known_cas()
            .into_iter()
            .filter(|ca| !trusted.contains(ca))
            .collect()
    }
}
