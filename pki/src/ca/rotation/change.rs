//! What one call of `ca rotate` does to a store.

use super::successor::{self, Successor};
use super::{onward, stage_of, statuses};
use crate::base::error::{CaProblem, Error};
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, Issuer, NEXT, PREVIOUS, path};
use crate::ca::held;
use crate::ca::import::{forget_request, require_fit};
use crate::ca::issue::{Issuance, IssueOptions, Outcome, converge};
use crate::ca::record::Record;
use crate::model::blueprint::Blueprint;
use crate::model::inventory::Inventory;
use crate::model::state::SIGNER;
use crate::report::{Action, ActionKind, Finding, Report, Skipped, Step};

/// One CA going from one stage to its neighbour.
pub(crate) struct Move {
    pub(crate) ca: usize,
    pub(crate) name: String,
    pub(crate) from: u8,
    pub(crate) to: u8,
    pub(crate) old: Issuer,
    pub(crate) new: Issuer,
}

pub(crate) struct Change<'a> {
    pub(crate) blueprint: &'a Blueprint<'a>,
    pub(crate) inventory: &'a Inventory,
    pub(crate) moves: Vec<Move>,
    record: Record,
    now: Timestamp,
}

impl<'a> Change<'a> {
    /// With no `name`, it continues the rotations under way, or else begins one for every CA.
    pub(crate) fn choose(
        blueprint: &'a Blueprint<'a>,
        inventory: &'a Inventory,
        name: Option<&str>,
        is_back: bool,
        successor: Successor,
        now: Timestamp,
    ) -> Result<Self, Error> {
        inventory.require_open()?;
        let record = Record::load(blueprint, inventory, now)?;
        let (profile, state) = (&blueprint.cluster.profile, &record.state);
        let is_meant = |ca: &usize| {
            state.rotation.is_empty() || state.rotation.contains_key(&profile.cas[*ca].name)
        };
        let chosen: Vec<usize> = match name {
            Some(name) => vec![profile.ca_index(name)?],
            None if matches!(successor, Successor::Supplied(_)) => {
                return Err(Error::argument("--cert is for one CA", "name that CA"));
            }
            None if matches!(successor, Successor::Root { uri: Some(_), .. }) => {
                return Err(Error::argument("--key is for one CA", "name that CA"));
            }
            None => (0..profile.cas.len()).filter(is_meant).collect(),
        };
        let mut change = Self {
            blueprint,
            inventory,
            moves: Vec::new(),
            record,
            now,
        };
        let moves = chosen
            .into_iter()
            .map(|ca| change.next_move(ca, is_back, successor));
        change.moves = moves.collect::<Result<_, _>>()?;
        Ok(change)
    }

    fn next_move(&self, ca: usize, is_back: bool, successor: Successor) -> Result<Move, Error> {
        let name = self.blueprint.cluster.profile.cas[ca].name.clone();
        let from = stage_of(&self.record.state, &name);
        let load = |base| {
            let missing = || Error::Ca {
                name: name.clone(),
                problem: CaProblem::Missing,
            };
            Issuer::load(self.inventory, &name, base, None)?.ok_or_else(missing)
        };
        let current = load(CURRENT)?;
        let (old, new) = match (from, successor) {
            (0, _) if is_back => {
                let cause = format!("CA \"{name}\" is not being rotated");
                return Err(Error::argument(
                    cause,
                    "`certspan ca status` shows each CA's stage",
                ));
            }
            (0, Successor::Supplied(supplied)) => {
                let state = &self.record.state;
                let new = supplied.vet(self.blueprint, ca, self.inventory, state, self.now)?;
                (current, new)
            }
            (0, Successor::Root { uri, is_meant }) => {
                if !is_meant {
                    successor::refuse_new_root(self.inventory, &name, &current)?;
                }
                if !is_meant && uri.is_none() {
                    successor::refuse_key_in_store(&name, &current)?;
                }
                (current, self.new_root(ca, uri)?)
            }
            (_, Successor::Supplied(_) | Successor::Root { uri: Some(_), .. }) => {
                let cause = format!("CA \"{name}\" already has a successor");
                return Err(Error::argument(
                    cause,
                    "go on without --cert and --key, or undo the rotation with --back",
                ));
            }
            (1, _) => (current, load(NEXT)?),
            _ => (load(PREVIOUS)?, current),
        };
        if old.certificate.public_key() == new.certificate.public_key() {
            let help = match successor {
                Successor::Root { .. } => {
                    "make a new key, or a new version of it, first".to_owned()
                }
                Successor::Supplied(_) => format!(
                    "a renewed certificate needs no rotation: `certspan ca import {name} --cert FILE`"
                ),
            };
            return Err(Error::argument("the new CA has the old one's key", help));
        }
        let to = if is_back { from - 1 } else { from + 1 };
        Ok(Move {
            ca,
            name,
            from,
            to,
            old,
            new,
        })
    }

    fn new_root(&self, ca: usize, uri: Option<&str>) -> Result<Issuer, Error> {
        let (blueprint, state, now) = (self.blueprint, &self.record.state, self.now);
        // Under a name of its own, no log line or bundle leaves a doubt about which is meant.
        let suffix = format!("@{}", now.unix());
        let Some(uri) = uri else {
            let algorithm = blueprint.cluster.keys.algorithm;
            return Issuer::create(blueprint, state, ca, algorithm, &suffix, now);
        };
        let key = held::open(self.inventory, uri, &[])?;
        let root = Issuer::create_on(key, blueprint, state, (ca, &suffix), now)?;
        require_fit(&root, blueprint, state, ca, now).map(|()| root)
    }

    /// Whether the cluster file has members that the store has not, or the reverse.
    pub(crate) fn is_membership_changing(&self) -> bool {
        let members = self.blueprint.cluster.etcd_members();
        let mut wanted: Vec<_> = members.map(|node| node.name.as_str()).collect();
        let known = self.record.state.members.iter();
        let mut known: Vec<_> = known.map(|member| member.name.as_str()).collect();
        wanted.sort_unstable();
        known.sort_unstable();
        let mut new_servers = self.blueprint.new_api_servers(self.inventory);
        wanted != known || new_servers.next().is_some()
    }

    /// Changes nothing, and says why.
    pub(crate) fn refuse(self, findings: Vec<Finding>) -> Outcome {
        let mut report = Report::new(COMMAND, self.now);
        report.cluster = Some(self.blueprint.cluster.name.to_string());
        report.cas = statuses(self.blueprint.cluster, self.inventory, &self.record.state);
        report.findings = findings;
        report.findings.extend(self.record.finding(self.now));
        report.steps.push(Step::caution("Nothing was changed."));
        report.settle();
        Outcome::refusal(self.inventory, report)
    }

    /// `unobserved` is what no evidence was had of, and `signed` a CA's answers. `again` is the
    /// command that repeats this call, should one be lacking.
    pub(crate) fn apply(
        mut self,
        unobserved: Vec<Skipped>,
        signed: &Inventory,
        again: String,
    ) -> Result<Outcome, Error> {
        let mut inventory = self.inventory.clone();
        let mut actions = Vec::new();
        for step in &self.moves {
            let reason = step.rearrange(&mut inventory);
            match step.to {
                0 | 4 => self.record.state.rotation.remove(&step.name),
                stage => self.record.state.rotation.insert(step.name.clone(), stage),
            };
            let (path, reason) = (format!("ca/{}", step.name), reason.to_owned());
            actions.push(Action {
                node: None,
                path,
                action: ActionKind::Update,
                reason,
                restart: false,
            });
        }
        let mut options = IssueOptions::at(self.now);
        options.signed = signed.clone();
        let issuance = converge(
            COMMAND,
            self.blueprint,
            &inventory,
            self.record.clone(),
            &options,
            &[],
        )?;
        let mut outcome = match issuance {
            Issuance::Proved(outcome) => outcome,
            Issuance::Refused(report) => return Ok(Outcome::refusal(self.inventory, report)),
            Issuance::Waiting(waiting) => {
                return waiting.outcome(self.blueprint, self.inventory, Some(again));
            }
        };
        let report = &mut outcome.report;
        report.actions.splice(..0, actions);
        report.skipped.extend(unobserved);
        let cautions = self
            .moves
            .iter()
            .flat_map(|step| successor::cautions(self.blueprint, step));
        report.steps.splice(..0, cautions);
        super::kubeadm::add_steps(self.blueprint, &self.moves, &mut report.steps);
        report.cas = statuses(
            self.blueprint.cluster,
            &outcome.inventory,
            &self.record.state,
        );
        if self.moves.iter().all(|step| step.to > step.from) {
            report.steps.extend(onward(&self.record.state));
        }
        Ok(outcome)
    }
}

impl Move {
    /// Moves the CA's files, and says what the stage now is. No key is ever deleted.
    fn rearrange(&self, inventory: &mut Inventory) -> &'static str {
        let mut rename = |from: &str, to: &str| {
            for extension in ["crt", "key", SIGNER] {
                inventory.rename(
                    &path(&self.name, from, extension),
                    path(&self.name, to, extension),
                );
            }
        };
        match (self.from, self.to) {
            (0, _) => {
                self.new.save(inventory, &self.name, NEXT);
                forget_request(inventory, &self.name, &self.new);
            }
            (1, 0) => rename(NEXT, &self.new.retired_base()),
            (1, _) => {
                rename(CURRENT, PREVIOUS);
                rename(NEXT, CURRENT);
            }
            (2, 1) => {
                rename(CURRENT, NEXT);
                rename(PREVIOUS, CURRENT);
            }
            (3, 4) => rename(PREVIOUS, &self.old.retired_base()),
            _ => {}
        }
        match self.to {
            0 => "the rotation is undone; the new CA is set aside",
            1 => "stage 1 of 4: both CAs are trusted, and the old one signs",
            2 => "stage 2 of 4: both CAs are trusted, and the new one signs",
            3 => "stage 3 of 4: only the new CA is trusted",
            _ => "stage 4 of 4: the rotation is finished; the old CA is set aside",
        }
    }
}

const COMMAND: &str = "ca rotate";
