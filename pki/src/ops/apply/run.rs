//! One run, from the first look to the receipt.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use super::fleet::{Fleet, PROMPT};
use super::plan::Seen;
use super::turn::Turn;
use super::{Apply, Stop, refusals, stop_at};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::progress::Stage;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::ca::issue::Outcome;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::{Inventory, folder_of};
use crate::model::profile::Protocol;
use crate::model::state::State;
use crate::ops::agent::daemons::API_SERVER;
use crate::ops::agent::requests::{self, Look, Sight, Validate};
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
        State::check(self.blueprint.cluster, &self.options.store.read()?)?;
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

    /// Each node that runs a server validates from where it stands.
    pub(super) async fn validate(&mut self) -> Result<(), Stop> {
        let folders = &self.blueprint.folders;
        let has_leaves = |node: &usize| !folders[*node].leaves.is_empty();
        let (running, idle): (Vec<_>, Vec<_>) =
            (self.chosen().filter(has_leaves)).partition(|node| {
                !self.options.files_only
                    && (!self.sights[node].daemons.is_empty() || self.kubernetes_ca().is_none())
            });
        let names = |nodes: &[usize]| {
            Vec::from_iter(nodes.iter().map(|node| folders[*node].name.to_owned()))
        };
        let left = self.left_to_do(&idle);
        self.receipt.steps.extend(left);
        if !idle.is_empty() {
            let (what, why) = (
                format!("the servers of {}", list(names(&idle))),
                "this run left them alone".into(),
            );
            self.receipt
                .skipped
                .push(crate::report::Skipped { what, why });
        }
        let callers = Vec::from_iter(
            running
                .iter()
                .copied()
                .filter(|node| folders[*node].node.is_some_and(|own| !own.is_worker())),
        );
        if callers.is_empty() {
            return Ok(());
        }
        let is_whole = idle.is_empty() && !self.is_chosen.contains(&false);
        // A member that has just joined is in the others' lists a moment later.
        let wait = if self.receipt.applied.is_empty() {
            Duration::ZERO
        } else {
            self.options.wait.min(Duration::from_secs(15))
        };
        let request = Validate {
            only: if is_whole {
                Vec::new()
            } else {
                names(&running)
            },
            wait,
        };
        Stage::begin("validating", 0);
        let merged = Report::merge(
            self.fleet
                .ask_each(&callers, &request, PROMPT + wait)
                .await?,
        )?;
        // Its links count on its findings coming first.
        let earlier = std::mem::replace(&mut self.receipt.findings, merged.findings);
        let is_new = |own: &Finding| {
            self.receipt
                .findings
                .iter()
                .all(|other| other.headline() != own.headline())
        };
        let earlier = Vec::from_iter(earlier.into_iter().filter(is_new));
        self.receipt.findings.extend(earlier);
        (
            self.receipt.links,
            self.receipt.certificates,
            self.receipt.membership,
        ) = (merged.links, merged.certificates, merged.membership);
        // Each node lacks the others' files, and they have spoken for themselves.
        self.receipt.skipped.extend(
            merged
                .skipped
                .into_iter()
                .filter(|own| !own.what.contains("calls made with")),
        );
        Ok(())
    }

    fn left_to_do(&self, idle: &[usize]) -> Vec<Step> {
        let mut steps = Vec::new();
        let name = |node: &usize| self.blueprint.folders[*node].name.to_owned();
        let outdated = |node: &usize| {
            Vec::from_iter(
                self.sights[node]
                    .daemons
                    .iter()
                    .flat_map(|own| own.outdated.clone()),
            )
        };
        let (stale, rest): (Vec<_>, Vec<_>) = idle.iter().partition(|node| {
            self.sights[node]
                .daemons
                .iter()
                .any(|own| own.age().is_some() && !own.outdated.is_empty())
        });
        if !stale.is_empty() {
            let files = distinct(stale.iter().flat_map(outdated));
            steps.push(
                Task::Restart {
                    nodes: stale.iter().map(name).collect(),
                    files,
                    revoked: false,
                }
                .into(),
            );
        }
        let stopped = Vec::from_iter(
            rest.iter()
                .filter(|node| {
                    self.sights[node]
                        .daemons
                        .iter()
                        .all(|own| own.age().is_none())
                })
                .map(name),
        );
        if !stopped.is_empty() && !self.receipt.applied.is_empty() {
            let how = match self.kubernetes_ca() {
                Some(_) => "Run `kubeadm init` or `kubeadm join`",
                None => "Start the servers that are not running",
            };
            steps.push(Step::caution_for(
                &stopped,
                format!("{how} on {}, and then this again.", list(&stopped)),
            ));
        }
        steps
    }

    pub(super) async fn end(self, outcome: Result<(), Stop>) -> Result<Report, Error> {
        self.fleet.close().await;
        let mut receipt = self.receipt;
        let changed = receipt.changes().map(|action| folder_of(&action.path));
        let folders = distinct(
            changed
                .filter(|folder| folder.starts_with("clients/"))
                .map(str::to_owned),
        );
        let is_first = receipt
            .changes()
            .any(|own| own.action == ActionKind::Create && own.path.starts_with("ca/"));
        receipt
            .steps
            .extend((!folders.is_empty() && !is_first).then(|| Task::HandOut { folders }.into()));
        match outcome {
            Ok(()) => {}
            Err(Stop::Error(error)) => return Err(error),
            Err(Stop::Declined(plan)) if receipt.applied.is_empty() => return Ok(*plan),
            Err(Stop::Declined(plan)) => receipt.planned = plan.planned,
            Err(Stop::Found(findings)) => {
                if receipt.applied.is_empty()
                    && receipt.changes().next().is_none()
                    && findings
                        .iter()
                        .all(|own| own.code != crate::report::Code::StepFailed)
                {
                    receipt
                        .steps
                        .insert(0, Step::caution("Nothing was changed."));
                }
                receipt.findings.extend(findings);
                receipt.stopped = true;
            }
        }
        receipt.settle();
        receipt.apply(&self.options.policy);
        Ok(receipt)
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
