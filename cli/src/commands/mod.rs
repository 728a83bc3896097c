//! One module a command: its arguments, and the library call that they make.

pub(crate) mod adopt;
pub(crate) mod apply;
pub(crate) mod audit;
pub(crate) mod ca;
pub(crate) mod completions;
pub(crate) mod csr;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod export;
pub(crate) mod init;
pub(crate) mod issue;
pub(crate) mod plan;
pub(crate) mod preflight;
pub(crate) mod profile;
pub(crate) mod report;
pub(crate) mod revoke;
pub(crate) mod validate;
pub(crate) mod watch;
