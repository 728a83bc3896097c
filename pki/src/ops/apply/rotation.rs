//! `ca rotate --apply`: each stage is applied and proved before the next.

use super::run::Run;
use super::{Stop, stop_at};
use crate::base::error::Error;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, NEXT, held_at, path};
use crate::ca::rotation::{Change, Successor};
use crate::model::state::State;
use crate::ops::rotate::{RotateOptions, move_one_stage};
use crate::report::{Step, StepKind, Task};

/// One CA, and the stage that it is at.
type Standing = (String, u8);

impl Run<'_> {
    pub(super) async fn rotate(
        &mut self,
        options: &RotateOptions,
        until: Option<u8>,
    ) -> Result<(), Stop> {
        if self.is_chosen.contains(&false) || self.options.files_only {
            return Err(Error::argument(
                "a rotation is proved on every node",
                "leave out --only and --files-only",
            )
            .into());
        }
        self.begin().await?;
        let issued = self.issue().await?;
        self.files = issued.inventory.clone();
        let (name, now) = (options.name.as_deref(), Timestamp::now());
        let change = Change::choose(
            &self.blueprint,
            &self.files,
            name,
            options.back,
            self.successor(options),
            now,
        )?;
        let cas = Vec::from_iter(
            change
                .moves
                .iter()
                .map(|step| (step.name.clone(), step.from)),
        );
        let later = self.outline(&cas, options.back, until);
        if options.back {
            // The present stage may be the very thing that cannot be applied.
            let outcome = self.stage(options).await?;
            self.converge(outcome, later).await?;
        } else {
            self.converge(issued, later).await?;
        }
        let mut has_begun = options.back || cas.iter().all(|(_, stage)| *stage > 0);
        loop {
            let stage = cas
                .iter()
                .filter_map(|(ca, _)| State::peek(&self.files).rotation.get(ca).copied())
                .min();
            if (has_begun && stage.is_none())
                || (stage >= until && until.is_some() && !options.back)
            {
                self.receipt.steps.extend(stage.map(|_| {
                    Step::suggest(
                        "Once every client has this stage's files, go on:",
                        "certspan ca rotate --apply",
                    )
                }));
                return self.validate().await;
            }
            // A kill after the last stage is written would begin another rotation, so little follows it.
            let is_last = stage == Some(3) && !options.back;
            if is_last {
                self.validate().await?;
                let errors = self.receipt.findings.iter().any(|own| {
                    own.severity == crate::report::Severity::Error
                        && !self.options.policy.ignores(own)
                });
                if errors {
                    return Err(Stop::Found(Vec::new()));
                }
            }
            let outcome = self.stage(options).await?;
            let is_idle = outcome.report.changes().all(|action| action.node.is_none());
            if is_last && is_idle && !outcome.is_refused() {
                self.files = outcome.inventory.clone();
                self.write(outcome)?;
                if cas
                    .iter()
                    .all(|(ca, _)| !State::peek(&self.files).rotation.contains_key(ca))
                {
                    return Ok(());
                }
            } else {
                self.converge(outcome, Vec::new()).await?;
            }
            has_begun = true;
        }
    }

    /// The store's next stage, if the nodes and the API show that it is safe.
    async fn stage(&mut self, options: &RotateOptions) -> Result<crate::ca::issue::Outcome, Stop> {
        let stage = self
            .kubernetes_ca()
            .and_then(|ca| State::peek(&self.files).rotation.get(ca).copied());
        if stage == Some(2) && !options.back && !options.force {
            stop_at(
                self.sights
                    .values()
                    .flat_map(|sight| sight.left_behind.clone())
                    .collect(),
            )?;
        }
        let (cluster, api) = (
            &self.options.cluster,
            self.api_node().map(|node| self.fleet.api(node)),
        );
        let outcome = move_one_stage(
            &self.fleet,
            api.as_ref(),
            cluster,
            &self.files,
            options,
            self.successor(options),
        )
        .await?;
        let stages = outcome
            .report
            .actions
            .iter()
            .filter(|own| own.path.starts_with("ca/") && own.node.is_none());
        if let Some(first) = stages.clone().next().filter(|_| !outcome.is_refused()) {
            let names = list(
                stages
                    .filter(|own| own.reason == first.reason)
                    .map(|own| own.path.trim_start_matches("ca/")),
            );
            let step = step(format!("For {names}, {}.", first.reason));
            (self.options.on_step)(&step);
            self.receipt.applied.push(step);
        }
        Ok(outcome)
    }

    /// The same command continues a rotation, so a CA that it has already taken is no new one.
    fn successor<'o>(&self, options: &'o RotateOptions) -> Successor<'o> {
        let (state, name) = (
            State::peek(&self.files),
            options.name.as_deref().unwrap_or_default(),
        );
        let Some((name, stage)) = state
            .rotation
            .iter()
            .find(|(ca, _)| ca.eq_ignore_ascii_case(name))
        else {
            return options.successor();
        };
        let base = if *stage == 1 { NEXT } else { CURRENT };
        let is_taken = match options.successor() {
            Successor::Supplied(supplied) => self
                .certificates(&path(name, base, "crt"))
                .first()
                .is_some_and(|ca| supplied.holds(ca)),
            // The store has added the key's version.
            Successor::Root { uri, .. } => uri
                .zip(held_at(&self.files, name, base))
                .is_some_and(|(given, held)| held.starts_with(given)),
        };
        match is_taken {
            true => Successor::Root {
                uri: None,
                is_meant: false,
            },
            false => options.successor(),
        }
    }

    /// The stages to come, and whom they would cut off.
    fn outline(&self, cas: &[Standing], is_back: bool, until: Option<u8>) -> Vec<Step> {
        let names = list(cas.iter().map(|(name, _)| name));
        if is_back {
            return vec![step(format!(
                "Undo the rotation of {names}, a stage at a time."
            ))];
        }
        let (from, last) = (
            cas.iter().map(|(_, stage)| *stage).min().unwrap_or(0),
            until.unwrap_or(4),
        );
        let stages = [
            "trust the new CA beside the old. Restart what reads it, a node at a time",
            "sign every certificate with the new CA",
            "trust only the new CA. Restart what reads it, a node at a time",
            "prove that the old CA is refused, and set it aside",
        ];
        let stages = (1..)
            .zip(stages)
            .filter(|(stage, _)| *stage > from && *stage <= last);
        let mut steps = Vec::from_iter(
            stages.map(|(stage, text)| step(format!("Stage {stage} for {names}: {text}."))),
        );
        let profile = &self.blueprint.cluster.profile;
        let is_rotated = |ca: &usize| cas.iter().any(|(name, _)| *name == profile.cas[*ca].name);
        let clients = self
            .blueprint
            .folders
            .iter()
            .filter(|folder| folder.node.is_none());
        let clients = clients.filter(|folder| {
            folder
                .leaves
                .iter()
                .map(|leaf| &leaf.ca)
                .chain(folder.bundles.iter().flat_map(|own| own.cas))
                .any(is_rotated)
        });
        let copies = self
            .kubernetes_ca()
            .filter(|ca| cas.iter().any(|(name, _)| name == ca))
            .map(|_| "any copy of admin.conf");
        let outside = list(
            clients
                .map(|folder| folder.path.as_str())
                .chain(copies)
                .chain(["any client that the cluster file lacks"]),
        );
        if from < 3 && last > 1 {
            steps.push(Step::caution(format!(
                "certspan cannot reach these, and from stage 2 they need new files: {outside}. To hand those out in time, add --until 1, and then --until 2."
            )));
        }
        if steps.is_empty() {
            steps.push(step(format!("Prove stage {from} for {names}.")));
        }
        steps
    }
}

fn step(text: String) -> Step {
    Task::Apply {
        kind: StepKind::Run,
        nodes: Vec::new(),
        text,
    }
    .into()
}
