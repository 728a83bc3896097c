//! Deciding what to sign, revoke and rotate, on files in memory.

pub(crate) mod authority;
pub(crate) mod export;
pub(crate) mod held;
pub(crate) mod import;
pub(crate) mod issue;
pub(crate) mod node_keys;
pub(crate) mod record;
pub(crate) mod revoke;
pub(crate) mod rotation;
