//! Asking a CA that only answers requests. No folder changes until every answer is there, so the
//! run that takes the last one prints the same steps as any other change would.

use std::collections::HashSet;

use super::answers::Answer;
use super::key::LeafKey;
use super::leaf::LeafPlan;
use super::plan::{Change, Inputs, Plan, Work};
use super::{Outcome, sign, steps};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::text::{count, list};
use crate::ca::authority::{self, CURRENT, NEXT, is_keyless};
use crate::ca::record::Record;
use crate::judge::Judge;
use crate::model::blueprint::{Blueprint, Folder, LeafSpec, Slot};
use crate::model::inventory::{File, Inventory};
use crate::report::{Action, ActionKind, Code, Finding, Report, Step};
use crate::x509::crypto::PrivateKey;
use crate::x509::{is_same_request, mint_request, read_key};

/// It holds no secret, so that it can be handed over whole.
pub(super) const REQUESTS: &str = "requests";
/// The keys of those requests.
const KEYS: &str = "keys/requested";

pub(super) fn are_out(inventory: &Inventory) -> bool {
    inventory
        .below(REQUESTS)
        .any(|(path, _)| path.ends_with(".csr"))
}

/// Where the store keeps one leaf's request, and what goes with it.
pub(super) struct Places {
    request: String,
    answer: String,
    key: String,
    /// Stands for the key, if that stays on its node.
    node_request: String,
}

impl Places {
    /// None unless the leaf's CA only answers requests.
    pub(super) fn of(inputs: &Inputs, folder: &Folder, spec: &LeafSpec) -> Option<Self> {
        let ca = Some(&inputs.cas[spec.ca]).filter(|ca| ca.issuer.is_keyless())?;
        // No name holds a `+`.
        let stem = match folder.node {
            Some(_) => format!("{}/{}+{}", ca.name, folder.name, spec.name),
            None => format!("{}/{}", ca.name, folder.name),
        };
        Some(Self {
            request: format!("{REQUESTS}/{stem}.csr"),
            answer: format!("{REQUESTS}/{stem}.crt"),
            key: format!("{KEYS}/{stem}.key"),
            node_request: format!("{KEYS}/{stem}.csr"),
        })
    }

    /// Whether a request is out, and whether a new key waits.
    pub(super) fn pending(&self, inputs: &Inputs) -> Result<(bool, bool), Error> {
        let has = |path| Ok::<_, Error>(inputs.inventory.read(path)?.is_some());
        Ok((has(&self.request)?, has(&self.key)?))
    }

    pub(super) fn key(&self, inputs: &Inputs) -> Option<PrivateKey> {
        Some(read_key(inputs.inventory.get(&self.key)?).ok()?.key)
    }

    pub(super) fn node_request<'i>(&self, inputs: &Inputs<'i>) -> Option<&'i File> {
        inputs.inventory.file(&self.request)?;
        inputs.inventory.file(&self.node_request)
    }
}

/// What a run writes in place of the folders.
pub(crate) struct Waiting {
    /// The folders that lack an answer.
    pub(crate) folders: Vec<usize>,
    /// Whether the change that waits also changes etcd's members.
    pub(crate) changes_members: bool,
    files: Inventory,
    removed: Vec<String>,
    replaced: Vec<String>,
    command: String,
    report: Report,
}

impl Waiting {
    /// None if no answer is lacking.
    pub(super) fn of(command: &str, plan: &Plan) -> Result<Option<Self>, Error> {
        let (inputs, awaited) = (&plan.inputs, awaited(plan));
        if awaited.is_empty() {
            return Ok(None);
        }
        let mut files = Inventory::new();
        for (slot, leaf) in plan.each_leaf().filter(|(_, leaf)| leaf.answer.is_some()) {
            write(inputs, slot, leaf, &mut files)?;
        }
        // Later, a new CA would stand for a lost one, which the run that uses it must warn of.
        for ca in (inputs.cas.iter()).filter(|ca| ca.is_new && steps::is_first(plan)) {
            ca.issuer.save(&mut files, ca.name, CURRENT);
        }
        let mut removed = unneeded(inputs, &plan.leaves);
        removed.retain(|path| files.file(path).is_none() && !path.ends_with(".crt"));

        let mut judge = Judge::new(Some(inputs.blueprint.cluster), inputs.options.now);
        judge.state(finding(inputs, &awaited, Finding::error));
        plan.remark_on_answers(&mut judge);
        Ok(Some(Self {
            folders: distinct(awaited.iter().map(|slot| slot.folder)),
            changes_members: plan.roster.before != inputs.record.state.members,
            replaced: plan.roster.replaced.clone(),
            command: steps::command(plan),
            report: judge.finish(command),
            files,
            removed,
        }))
    }

    /// `before`, with nothing new but the requests. `again` is the command that takes the answers,
    /// if that is not `issue`.
    pub(crate) fn outcome(
        self,
        blueprint: &Blueprint,
        before: &Inventory,
        again: Option<String>,
    ) -> Result<Outcome, Error> {
        let (mut inventory, mut report) = (before.clone(), self.report);
        for (path, file) in self.files.files() {
            let action = match before.get(path) {
                Some(old) if old == file.bytes() => continue,
                Some(_) => ActionKind::Update,
                None => ActionKind::Create,
            };
            let reason = match path.split('/').next() {
                Some(REQUESTS) if path.ends_with(".crt") => "an answer, kept until all are there",
                Some(REQUESTS) => "to be signed",
                Some("ca") => "a new CA",
                _ => "kept until its answer comes",
            };
            report.actions.push(action_on(path, action, reason));
            inventory.put(path, file.clone());
        }
        for path in &self.removed {
            report
                .actions
                .push(action_on(path, ActionKind::Retire, DONE));
            inventory.remove(path);
        }
        // The plan's record has the whole change in it, which is not made yet.
        let record = Record::load(blueprint, before, report.time)?;
        report.actions.extend(record.actions());
        report.findings.extend(record.finding(report.time));
        report.findings.extend(record.exposures());
        report.settle();
        let mut state = record.state.clone();
        state.replacing = self.replaced;
        record.save(state, &mut inventory);
        let command = format!("{} --signed DIR", again.unwrap_or(self.command));
        report.steps = vec![
            Step::halt(
                [""; 0],
                "Have the CA sign each request that waits, and put the answers in one folder.",
            ),
            Step::suggest(
                "Take them in. Only then do the nodes' and clients' folders change:",
                command,
            ),
        ];
        Ok(Outcome { inventory, report })
    }
}

fn awaited(plan: &Plan) -> Vec<Slot> {
    let is_awaited = |leaf: &LeafPlan| matches!(leaf.answer.as_deref(), Some(Answer::Awaited));
    (plan
        .each_leaf()
        .filter(|(_, leaf)| is_awaited(leaf))
        .map(|(slot, _)| slot))
    .collect()
}

/// What `plan` says of the answers that `issue` would lack.
pub(super) fn foreseen(plan: &Plan) -> Option<Finding> {
    let awaited = awaited(plan);
    (!awaited.is_empty()).then(|| finding(&plan.inputs, &awaited, Finding::note))
}

fn finding(inputs: &Inputs, awaited: &[Slot], make: fn(Code, String) -> Finding) -> Finding {
    let blueprint = inputs.blueprint;
    let places = |slot: &Slot| {
        Places::of(
            inputs,
            &blueprint.folders[slot.folder],
            blueprint.leaf(*slot),
        )
    };
    let requests = Vec::from_iter(
        awaited
            .iter()
            .filter_map(places)
            .map(|places| places.request),
    );
    let cas = distinct(
        awaited
            .iter()
            .map(|slot| inputs.cas[blueprint.leaf(*slot).ca].name),
    );
    let headline = format!(
        "CA {} has yet to sign {}",
        list(cas.iter().map(|name| format!("\"{name}\""))),
        count(awaited.len(), "request")
    );
    make(Code::RequestPending, headline)
        .detail(list(&requests))
        .detail("no node's or client's folder changes until all are answered")
        .about(awaited.iter().map(|slot| blueprint.leaf(*slot).path()))
        .evidence("requests", &requests)
        .fix("have each signed, and give the answers with --signed DIR")
}

/// Puts one leaf's request into `files`, with its new key and any answer.
fn write(inputs: &Inputs, slot: Slot, plan: &LeafPlan, files: &mut Inventory) -> Result<(), Error> {
    let (folder, spec) = (
        &inputs.blueprint.folders[slot.folder],
        inputs.blueprint.leaf(slot),
    );
    let Some(places) = Places::of(inputs, folder, spec) else {
        return Ok(());
    };
    if let Some(Answer::Taken(answer)) = plan.answer.as_deref() {
        files.put(&places.answer, File::public(answer.to_pem()));
    }
    let key =
        match &plan.key {
            LeafKey::Kept(key, _) => key.clone(),
            LeafKey::New => {
                let key = sign::new_key(inputs, spec, plan)?;
                files.put(&places.key, File::secret(key.to_pem()));
                key
            }
            LeafKey::Elsewhere(_) | LeafKey::Sealed(..) => {
                let given = inputs.options.requests.file(&folder.request_path(spec));
                let request = given.or(places.node_request(inputs)).ok_or_else(|| Error::Unusable {
                path: spec.path().to_owned(),
                cause: "its CA needs a request, and only its node has the key to make one".into(),
                help: format!(
                    "run `certspan csr --node {}` on the node, then `certspan issue --csr DIR`",
                    folder.name
                ),
            })?;
                files.put(places.node_request, File::public(request.bytes()));
                files.put(places.request, File::public(request.bytes()));
                return Ok(());
            }
        };
    let request = mint_request(&sign::template(inputs, spec, plan), &key);
    let request = File::public(request.map_err(Error::crypto(&places.request))?);
    let old = inputs.inventory.file(&places.request);
    let same = old.filter(|old| is_same_request(old.bytes(), request.bytes()));
    files.put(places.request, same.cloned().unwrap_or(request));
    Ok(())
}

/// The requests and their keys that go once the plan is carried out.
pub(super) fn leftovers(inputs: &Inputs, leaves: &[Option<Vec<LeafPlan>>]) -> Vec<Change> {
    let change = |path: String| Change {
        action: action_on(&path, ActionKind::Retire, DONE),
        work: Work::Remove,
    };
    unneeded(inputs, leaves).into_iter().map(change).collect()
}

/// All of those files, but for the folders that are left out.
fn unneeded(inputs: &Inputs, leaves: &[Option<Vec<LeafPlan>>]) -> Vec<String> {
    let inventory = inputs.inventory;
    let folders = inputs.blueprint.folders.iter().zip(leaves);
    let kept: HashSet<_> = (folders.filter(|(_, plans)| plans.is_none()))
        .flat_map(|(f, _)| {
            f.leaves
                .iter()
                .filter_map(move |spec| Places::of(inputs, f, spec))
        })
        .flat_map(|places| {
            [
                places.request,
                places.answer,
                places.key,
                places.node_request,
            ]
        })
        .collect();
    let is_ours = |name: &str| {
        let mut signers = inventory.folder(&format!("ca/{name}"));
        // Requests to the next CA of a rotation are that rotation's to take.
        (is_keyless(inventory, name, CURRENT) || !is_keyless(inventory, name, NEXT))
            && signers.any(|(_, text)| text.trim_ascii() == authority::REQUESTS.as_bytes())
    };
    let cas = inputs.cas.iter().filter(|ca| is_ours(ca.name));
    let tops = cas.flat_map(|ca| [REQUESTS, KEYS].map(|top| format!("{top}/{}", ca.name)));
    let paths = tops
        .flat_map(|top| inventory.below(&top))
        .map(|(path, _)| path);
    paths
        .filter(|path| {
            [".csr", ".crt", ".key"]
                .iter()
                .any(|end| path.ends_with(end))
        })
        .filter(|path| !kept.contains(*path))
        .map(str::to_owned)
        .collect()
}

fn action_on(path: &str, action: ActionKind, reason: &str) -> Action {
    Action {
        node: None,
        path: path.to_owned(),
        action,
        reason: reason.to_owned(),
        restart: false,
    }
}

const DONE: &str = "it waits for no answer any more";
