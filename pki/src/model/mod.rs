//! What a cluster is meant to be, what its files hold, and what was seen of it.

pub(crate) mod blueprint;
pub(crate) mod cluster;
pub(crate) mod draft;
pub(crate) mod files;
pub(crate) mod inventory;
pub(crate) mod kubeconfig;
#[cfg(feature = "net")]
pub(crate) mod kubernetes;
pub(crate) mod membership;
#[cfg(feature = "net")]
pub(crate) mod observation;
pub(crate) mod profile;
pub(crate) mod proxy;
pub(crate) mod servers;
pub(crate) mod settings;
pub(crate) mod state;
pub(crate) mod topology;
