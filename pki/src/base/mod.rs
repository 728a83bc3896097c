//! Names, times, text and errors. Nothing here knows of certificates.

pub(crate) mod clock;
pub(crate) mod document;
pub(crate) mod error;
pub(crate) mod groups;
pub(crate) mod name;
pub(crate) mod progress;
pub(crate) mod text;
pub(crate) mod timestamp;
pub(crate) mod url;
pub(crate) mod wiped;
