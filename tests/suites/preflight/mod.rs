//! Host checks, the rehearsal, membership, endpoint lists and proxies.

mod agreement;
mod bootstrap_address;
mod endpoints;
mod host;
mod membership;
mod proxies;
mod rehearsal;
mod removal;
pub mod site;
mod sources;
mod transport;
