//! Files, sockets and facts about this host.

pub(crate) mod file;
pub(crate) mod folder;
#[cfg(feature = "net")]
pub(crate) mod host;
#[cfg(feature = "net")]
pub(crate) mod install;
#[cfg(feature = "net")]
pub(crate) mod installed;
#[cfg(feature = "net")]
pub(crate) mod kubernetes;
#[cfg(feature = "net")]
pub(crate) mod probe;
#[cfg(feature = "net")]
pub(crate) mod remote;
pub(crate) mod servers;
pub(crate) mod signers;
pub(crate) mod sources;
pub(crate) mod store;
