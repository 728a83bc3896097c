//! Issue and prove the certificates of clusters whose nodes sit on several networks.

// Values.
mod crypto;
mod name;
mod text;
mod timestamp;
mod x509;

// Descriptions.
mod membership;
mod proxy;
mod settings;
mod verify;

// Decisions.
pub mod explain;

// The edge.
pub mod audit;
#[cfg(feature = "net")]
pub mod preflight;
mod sources;

pub use timestamp::{TimeError, Timestamp, parse_duration};
