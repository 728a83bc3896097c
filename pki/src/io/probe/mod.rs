//! Dialling and listening. rustls carries the bytes; nothing here gives a verdict on a server.

mod client_verifier;
mod connection;
mod dial;
mod grpc;
mod http;
mod rendezvous;
mod resolve;
mod stand_in;
mod tls;

pub(crate) use dial::{Dial, Here, Vantage, dial_all, dials_at_once};
pub(crate) use grpc::Method;
#[cfg(any(test, fuzzing))]
pub(crate) use http::read as read_reply;
pub(crate) use rendezvous::Rendezvous;
pub(crate) use resolve::Resolver;
pub use stand_in::StandIn;
pub(crate) use stand_in::{Role, Service};
pub(crate) use tls::Credential;
#[cfg(feature = "vault")]
pub(crate) use tls::Recorder;
