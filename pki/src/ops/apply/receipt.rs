//! The end of a run: its validation, what is left to do, and the receipt.

use super::Stop;
use super::fleet::PROMPT;
use super::run::Run;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::progress::Stage;
use crate::base::text::list;
use crate::model::inventory::folder_of;
use crate::ops::agent::requests::Validate;
use crate::report::{ActionKind, Finding, Report, Step, Task};
use std::time::Duration;

impl Run<'_> {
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
}
