//! Dialling and listening. rustls carries the bytes; nothing here gives a verdict on a server.

mod dial;
mod resolve;
mod stand_in;
mod tls;

pub(crate) use dial::{Dial, dial_all};
pub(crate) use resolve::Resolver;
pub use stand_in::StandIn;
pub(crate) use tls::Credential;
