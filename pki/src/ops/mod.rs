//! What a user asks for, put together from the layers above.

#[cfg(feature = "net")]
pub(crate) mod adopt;
#[cfg(feature = "net")]
pub(crate) mod agent;
#[cfg(feature = "net")]
pub(crate) mod apply;
pub mod audit;
#[cfg(feature = "net")]
pub(crate) mod doctor;
#[cfg(feature = "net")]
mod kubernetes;
pub mod operator;
#[cfg(feature = "net")]
pub(crate) mod rotate;
#[cfg(feature = "net")]
pub(crate) mod validate;
#[cfg(feature = "net")]
pub(crate) mod watch;
