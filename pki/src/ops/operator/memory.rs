//! What the operator remembers from one round to the next.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::model::inventory::Inventory;

/// In the store, beside `state.json`.
pub(super) const MEMORY: &str = "operator.json";

/// A node as the cluster file writes it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) name: String,
    #[serde(default)]
    pub(super) addresses: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) advertise: Option<IpAddr>,
    #[serde(default)]
    pub(super) retired: bool,
}

/// What the last round admitted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Memory {
    pub(super) nodes: Vec<Entry>,
    pub(super) retired: Vec<Entry>,
    /// The bootstrap node that etcd has let go of.
    pub(super) departed: Option<String>,
    /// The file's own nodes.
    pub(super) declared: Vec<Entry>,
}

impl Entry {
    pub(super) fn holdings(&self) -> impl Iterator<Item = (IpAddr, Option<String>)> + Clone {
        (self.addresses.iter()).map(|address| (*address, Some(self.name.clone())))
    }
}

impl Memory {
    pub(super) fn load(store: &Inventory) -> Result<Self, Error> {
        let parsed = store.get(MEMORY).map(serde_json::from_slice).transpose();
        Ok(parsed.map_err(super::objects::damaged)?.unwrap_or_default())
    }

    pub(super) fn node(&self, name: &str) -> Option<&Entry> {
        self.nodes.iter().find(|entry| entry.name == name)
    }
}
