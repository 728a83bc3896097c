//! What a user asks for, put together from the layers above.

pub mod audit;
#[cfg(feature = "net")]
pub(crate) mod doctor;
pub mod operator;
#[cfg(feature = "net")]
pub(crate) mod rotate;
#[cfg(feature = "net")]
pub(crate) mod validate;
#[cfg(feature = "net")]
pub(crate) mod watch;
