//! Comparing each folder with its blueprint.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;

use super::cas::{self, Ca, Missing};
use super::key::{self, KeyOwners, LeafKey};
use super::leaf::{self, LeafPlan};
use super::roster::{self, Roster};
use super::settings::Renderer;
use super::shared::{self, Shared};
use super::{IssueOptions, adopted, answers, files, requests};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::progress::Stage;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::ca::record::{Record, never_known};
use crate::judge::{Expected, Judge, Traffic, bootstrap_network, renewal_time};
use crate::model::blueprint::{Blueprint, Slot};
use crate::model::inventory::{File, Inventory, folder_of};
use crate::report::{Action, ActionKind, Code, Finding, Report};
use crate::x509::Certificate;
use crate::x509::crypto::PrivateKey;

/// What every decision is made from.
pub(super) struct Inputs<'a> {
    pub(super) blueprint: &'a Blueprint<'a>,
    pub(super) inventory: &'a Inventory,
    pub(super) options: &'a IssueOptions,
    pub(super) record: Record,
    pub(super) cas: Vec<Ca<'a>>,
}

impl Inputs<'_> {
    /// Whether every server that trusts this CA gets a CRL for it, and reads it.
    pub(super) fn enforces_revocation(&self, ca: &str) -> bool {
        let has_list = |own: &Ca| own.name == ca && own.list_signer.is_some();
        self.blueprint.cluster.profile.enforces_revocation(ca) && self.cas.iter().any(has_list)
    }
}

pub(super) struct Plan<'a> {
    pub(super) inputs: Inputs<'a>,
    pub(super) roster: Roster,
    pub(super) shared: Shared,
    /// By folder; none for one that was left out.
    pub(super) leaves: Vec<Option<Vec<LeafPlan>>>,
    /// Every change but the signing of leaves.
    pub(super) changes: Vec<Change>,
    /// The files among the given answers that are for no request.
    unasked: Vec<String>,
}

pub(super) struct Change {
    pub(super) action: Action,
    pub(super) work: Work,
}

pub(super) enum Work {
    Write(File),
    /// A file, or a whole folder.
    Remove,
    /// The revocation list of this CA.
    List(usize),
    PrivateKey(usize),
    PublicKey(usize),
    /// Written along with a CA or a leaf.
    Implied,
}

impl<'a> Plan<'a> {
    pub(super) fn make(
        blueprint: &'a Blueprint<'a>,
        inventory: &'a Inventory,
        mut record: Record,
        options: &'a IssueOptions,
        missing: Missing,
        waiting: &[usize],
    ) -> Result<Self, Error> {
        let mut chosen = match options.only.as_slice() {
            [] => blueprint.choose(&[])?,
            only => blueprint.choose(&[only, &options.replace].concat())?,
        };
        waiting.iter().for_each(|folder| chosen[*folder] = false);
        let roster = roster::update(blueprint, inventory, &mut record, options)?;
        if options.drop_sans {
            adopted::drop_sans(blueprint, &chosen, &mut record);
        }
        adopted::refuse_workers_that_hold_one(blueprint, &record.state)?;
        Stage::begin("preparing the CAs", 0);
        let cas = cas::load(blueprint, inventory, &record, options, missing)?;
        let mut inputs = Inputs {
            blueprint,
            inventory,
            options,
            record,
            cas,
        };

        key::refuse_stray_requests(&inputs)?;
        let owners = KeyOwners::of(&inputs.record.state);
        let issued = inputs.record.state.issued.iter();
        let verified = HashSet::from_iter(issued.filter_map(|one| one.verified.as_deref()));
        let stage = Stage::begin("comparing folders", chosen.len());
        let leaves = chosen
            .par_iter()
            .with_max_len(32)
            .enumerate()
            .map(|(folder, is_chosen)| {
                let plans = (0..blueprint.folders[folder].leaves.len())
                    .map(|index| leaf::plan(&inputs, &owners, &verified, Slot { folder, index }));
                stage.step(is_chosen.then(|| plans.collect()).transpose())
            });
        let mut leaves: Vec<Option<Vec<LeafPlan>>> = leaves.collect::<Result<_, _>>()?;
        separate_keys(blueprint, &mut leaves)?;
        let unasked = answers::hand_out(&inputs, &mut leaves)?;
        if let Some(recovered) = &mut inputs.record.recovered {
            recovered.keys.retain(|(slot, _)| {
                let plan = leaves[slot.folder].as_ref().map(|plans| &plans[slot.index]);
                plan.is_none_or(|p| matches!(p.key, LeafKey::Elsewhere(_)) && !p.is_requested)
            });
        }

        // Lists shrink only when every node's files travel anyway.
        let may_shrink = !chosen.contains(&false) && is_signing(&leaves);
        let shared = shared::survey(&inputs, may_shrink)?;
        let renderer = Renderer::new(blueprint);
        let changes = chosen
            .par_iter()
            .enumerate()
            .map(|(folder, is_chosen)| match is_chosen {
                true => files::changes(&inputs, &shared, &renderer, &leaves, folder),
                false => files::revocations(&inputs, &shared, folder),
            });
        let changes = changes
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten();
        let changes = files::outside_folders(&inputs, &roster)
            .into_iter()
            .chain(changes)
            .chain(requests::leftovers(&inputs, &leaves))
            .collect();
        Ok(Self {
            inputs,
            roster,
            shared,
            leaves,
            changes,
            unasked,
        })
    }

    pub(super) fn is_signing(&self) -> bool {
        is_signing(&self.leaves)
    }

    /// What a settings file holds once the plan is carried out.
    pub(super) fn contents(&self, path: &str) -> Option<&[u8]> {
        let written = self.changes.iter().find_map(|change| match &change.work {
            Work::Write(file) if change.action.path == path => Some(file.bytes()),
            _ => None,
        });
        written.or_else(|| self.inputs.inventory.get(path))
    }

    pub(super) fn chosen_folders(&self) -> Vec<usize> {
        (0..self.leaves.len())
            .filter(|folder| self.leaves[*folder].is_some())
            .collect()
    }

    /// The leaves of the chosen folders.
    pub(super) fn each_leaf(&self) -> impl Iterator<Item = (Slot, &LeafPlan)> {
        self.leaves.iter().enumerate().flat_map(|(folder, plans)| {
            let plans = plans.iter().flatten().enumerate();
            plans.map(move |(index, plan)| (Slot { folder, index }, plan))
        })
    }

    /// What the files of the leaves that stay were found to hold.
    pub(super) fn kept(&self) -> HashMap<Slot, Expected> {
        let kept = self.each_leaf().filter(|(_, plan)| plan.reason.is_none());
        kept.filter_map(|(slot, plan)| {
            let key = plan.key.private().cloned();
            Some((slot, self.expect(slot, plan.current.clone()?, key)))
        })
        .collect()
    }

    pub(super) fn expect(
        &self,
        slot: Slot,
        leaf: Certificate,
        key: Option<PrivateKey>,
    ) -> Expected {
        let issuer = &self.inputs.cas[self.inputs.blueprint.leaf(slot).ca].issuer;
        let chain = [leaf].into_iter().chain(issuer.intermediates().cloned());
        let chain = chain.collect();
        Expected { chain, key }
    }

    /// The CAs' changes, then each folder's.
    pub(super) fn actions(&self) -> Vec<Action> {
        let folders = self.inputs.blueprint.folders.iter().zip(&self.leaves);
        let leaves = folders.flat_map(|(folder, plans)| {
            folder
                .leaves
                .iter()
                .zip(plans.iter().flatten())
                .map(|(spec, plan)| {
                    let action = match plan.reason {
                        None => ActionKind::Keep,
                        Some(_) if self.inputs.inventory.file(spec.path()).is_none() => {
                            ActionKind::Create
                        }
                        Some(_) => ActionKind::Reissue,
                    };
                    Action {
                        node: folder.node.map(|_| folder.name.to_owned()),
                        path: spec.path().to_owned(),
                        action,
                        reason: plan
                            .reason
                            .clone()
                            .unwrap_or_else(|| "it is up to date".into()),
                        restart: action == ActionKind::Reissue && !spec.reloads,
                    }
                })
        });
        let mut actions: Vec<_> = leaves
            .chain(self.changes.iter().map(|c| c.action.clone()))
            .collect();
        let order: HashMap<_, _> = (self
            .inputs
            .blueprint
            .folders
            .iter()
            .map(|f| f.path.as_str()))
        .zip(1..)
        .collect();
        actions
            .sort_by_cached_key(|action| order.get(folder_of(&action.path)).copied().unwrap_or(0));
        actions
    }

    /// The earliest time at which a leaf in `report` falls due and would gain by renewal.
    pub(super) fn next_renewal(&self, report: &Report) -> Option<Timestamp> {
        let ca_ends: HashSet<_> = (self.inputs.cas.iter().flat_map(|ca| ca.issuer.chain()))
            .map(|ca| ca.not_after())
            .collect();
        let leaves = report
            .certificates
            .iter()
            .filter(|c| !c.ca && !ca_ends.contains(&c.not_after));
        let renew_before = self.inputs.blueprint.cluster.keys.renew_before;
        leaves
            .map(|leaf| renewal_time(leaf.not_before, leaf.not_after, renew_before))
            .min()
    }

    pub(super) fn remark_on_answers(&self, judge: &mut Judge) {
        if !self.unasked.is_empty() {
            judge.skip(list(&self.unasked), "it answers no request that is out");
        }
    }

    /// Adds what is worth saying but does not block writing.
    pub(super) fn remark(&self, judge: &mut Judge) {
        let blueprint = self.inputs.blueprint;
        if let Some(finding) = bootstrap_network::check(blueprint.cluster) {
            judge.state(finding);
        }
        let stale = self.inputs.record.finding(self.inputs.options.now);
        for finding in stale
            .into_iter()
            .chain(never_known(&self.roster.never_known))
        {
            judge.state(finding);
        }
        let is_written = |change: &Change| match &change.work {
            Work::Write(file) => memchr::memmem::find(file.bytes(), b"NO_PROXY=").is_some(),
            _ => false,
        };
        // Only when it is written: `audit` and `validate` say so every time.
        if blueprint.cluster.proxy.names_a_proxy() && self.changes.iter().any(is_written) {
            let finding = Traffic::of(blueprint).check_written(&blueprint.cluster.proxy);
            finding.map(|finding| judge.state(finding));
        }
        let left_out = blueprint
            .folders
            .iter()
            .zip(&self.leaves)
            .filter(|(_, plans)| plans.is_none());
        if left_out.clone().next().is_some() {
            judge.skip(
                list(left_out.map(|(folder, _)| &folder.path)),
                match self.inputs.options.only.is_empty() {
                    true => "it awaits requests for new keys",
                    false => "left out by --only",
                },
            );
        }
        let keys = &blueprint.cluster.keys;
        let is_of_another_kind = |plan: &LeafPlan| matches!(&plan.key, LeafKey::Elsewhere(key) if key.algorithm() != Some(keys.algorithm));
        let behind = (self.each_leaf())
            .filter(|(_, plan)| keys.is_algorithm_given && is_of_another_kind(plan))
            .map(|(slot, _)| blueprint.folders[slot.folder].name);
        let behind = list(distinct(behind));
        if !behind.is_empty() {
            judge.skip(
                format!("changing the keys of {behind} to {}", keys.algorithm),
                "they stay on their nodes; run `certspan csr --rekey` there",
            );
        }
        self.remark_on_answers(judge);
        for name in &self.roster.unlisted_clients {
            let why = "not in the cluster file, so it is not renewed; to revoke and remove it, list it with `retired = true`";
            judge.skip(format!("clients/{name}"), why);
        }
        let members = blueprint.cluster.etcd_members();
        let localhost = crate::base::name::Host::Ip(std::net::Ipv4Addr::LOCALHOST.into());
        let at_risk = members.clone().filter(|node| {
            node.advertised
                .ip()
                .is_some_and(|address| address.is_ipv4() && address.is_loopback())
                && !node
                    .hosts()
                    .chain(node.extra_sans.iter().cloned())
                    .any(|host| host == localhost)
        });
        if members.count() > 1 && at_risk.clone().next().is_some() {
            let finding = Finding::note(
                Code::PeerSourceUncovered,
                "members on loopback usually dial each other from 127.0.0.1",
            )
            .about(at_risk.map(|node| &node.name))
            .fix("to run them on one host, give each `extra-sans = [\"127.0.0.1\"]`");
            judge.state(finding);
        }
    }
}

fn is_signing(leaves: &[Option<Vec<LeafPlan>>]) -> bool {
    (leaves.iter().flatten().flatten()).any(|leaf| leaf.reason.is_some())
}

/// Gives a key that two leaves share to the one that it fits, even with no state to tell by.
fn separate_keys(blueprint: &Blueprint, leaves: &mut [Option<Vec<LeafPlan>>]) -> Result<(), Error> {
    let specs = blueprint.folders.iter().map(|folder| &folder.leaves);
    let mut all: Vec<_> = (leaves.iter_mut().zip(specs))
        .flat_map(|(plans, specs)| plans.iter_mut().flatten().zip(specs))
        .collect();
    all.sort_by_key(|(plan, _)| plan.reason.is_some());
    let mut holders = HashMap::new();
    for (plan, spec) in all {
        let Some(key) = plan.key.public().cloned() else {
            continue;
        };
        let first = *holders.entry(key).or_insert(spec.path());
        if first == spec.path() {
            continue;
        }
        if matches!(plan.key, LeafKey::Elsewhere(_)) {
            return Err(Error::Unusable {
                path: spec.path().to_owned(),
                cause: format!("its request has the key of {first}"),
                help: "make each node's requests on that node, with `certspan csr`".into(),
            });
        }
        plan.key = LeafKey::New;
        plan.reason = Some(format!("its key is that of {first}"));
    }
    Ok(())
}
