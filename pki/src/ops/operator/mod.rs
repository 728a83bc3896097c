//! One round of a Kubernetes operator, as a function from what the API server holds to the writes
//! that it needs. `examples/operator` is the loop around it.

mod claims;
mod memory;
mod nodes;
mod objects;
mod published;
mod takeover;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use objects::{Verb, Write};

use crate::base::error::Error;
use crate::ca::issue::{IssueOptions, issue};
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::report::{Code, Report};
use nodes::Template;
use objects::Objects;

/// Keeps Secrets and ConfigMaps in step with a cluster's Nodes.
#[derive(Clone, Debug)]
pub struct Reconciler {
    template: Template,
}

/// What the API server holds, as the JSON that it serves. Start from the default, and set fields.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Observed {
    /// Every control-plane Node.
    pub nodes: Vec<Value>,
    /// Every other Node, of which only `status.addresses` is read.
    pub other_nodes: Vec<Value>,
    /// The ConfigMaps and Secrets that match [`Reconciler::selector`], each with its `kind`. List
    /// the ConfigMaps first: then a write that rests on an outdated store is always a conflict.
    pub objects: Vec<Value>,
    /// The last [`Validation`](crate::Validation)'s report. A bootstrap node is forgotten once this
    /// shows a quorum of which every control-plane Node is a member, and it is not.
    pub live: Option<Report>,
    /// An installer's store, to go on from if the API server has none yet.
    pub seed: Option<Inventory>,
}

impl std::fmt::Debug for Observed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Observed").finish_non_exhaustive()
    }
}

/// What one round decided.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Round {
    /// The cluster file with the admitted Nodes in it.
    pub cluster: Cluster,
    /// The store, as it is after the writes.
    pub inventory: Inventory,
    /// The receipt, with a finding for each Node or address that was not certified.
    pub report: Report,
    /// Make these in order. If one fails, drop the rest and start a new round. The store comes
    /// first, so no certificate is ever published whose CA could still be lost.
    pub writes: Vec<Write>,
}

impl Reconciler {
    /// Reads a cluster file whose `nodes` are only those that are no Kubernetes Nodes, like the
    /// bootstrap node. It may have none.
    pub fn parse(file: &str, text: impl AsRef<[u8]>) -> Result<Self, Error> {
        let template = Template::parse(file, text.as_ref())?;
        Ok(Self { template })
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.template.name
    }

    /// The label selector of the objects that it keeps. It deletes those that it does not need.
    pub fn selector(&self) -> String {
        objects::selector(&self.template.name)
    }

    /// Decides the writes. With nothing changed and no renewal due, there are none.
    ///
    /// Even with [`IssueOptions::create_ca`], it makes a CA only if none of its objects exists
    /// and there is no seed. Like [`issue`], it blocks while it signs, which it does through any
    /// key URI that the store has.
    pub fn reconcile(&self, observed: &Observed, options: &IssueOptions) -> Result<Round, Error> {
        let objects = Objects::new(&self.template.name, &observed.objects);
        let mut before = objects.store(observed.seed.as_ref(), options.now)?;
        before.allow_key_uris();
        let admitted = self.template.admit(observed, &before)?;
        let mut options = options.clone();
        options.create_ca &= observed.seed.is_none() && before.iter().next().is_none();
        let mut outcome = issue(&admitted.cluster, &before, &options)?;

        if (outcome.report.findings.iter()).any(|finding| finding.code == Code::RequestPending) {
            return Err(Error::argument(
                "a certificate is due from a CA that only answers requests, which an operator cannot wait for",
                "give that CA a key URI, or a signer in `IssueOptions::signers`",
            ));
        }
        let writes = match outcome.is_refused() {
            true => Vec::new(),
            false => {
                if admitted.is_first {
                    takeover::refuse_lost_sans(&before, &outcome.inventory)?;
                }
                admitted.remember(&mut outcome.inventory);
                objects.writes(&admitted.cluster, &outcome.inventory)?
            }
        };
        outcome.report.findings.extend(admitted.findings);
        outcome.report.settle();
        Ok(Round {
            cluster: admitted.cluster,
            inventory: outcome.inventory,
            report: outcome.report,
            writes,
        })
    }
}
