//! Where each CA stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::timestamp::Timestamp;

/// One CA of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CaStatus {
    /// Its name in the profile.
    pub name: String,
    /// The stage of its rotation, 1 to 3; 0 if none is under way.
    pub stage: u8,
    /// The subject of the certificate that signs now.
    pub subject: String,
    /// That certificate's digest, in lower-case hex.
    pub sha256: String,
    /// That certificate's expiry.
    pub not_after: Timestamp,
    /// The subject of the new CA in stage 1, and of the old one in stages 2 and 3.
    pub other: Option<String>,
    /// The URI of the key that signs now, or `requests` for a CA that only answers those. None if
    /// the key is in the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signer: Option<String>,
}

impl fmt::Display for CaStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, other) = (
            &self.name,
            self.other
                .as_deref()
                .unwrap_or("a CA whose file is missing"),
        );
        let how = (self.signer.as_ref()).map_or(String::new(), |by| format!(" through {by}"));
        write!(
            f,
            "{name}: {} signs{how}, and expires at {}; ",
            self.subject, self.not_after
        )?;
        match self.stage {
            0 => f.write_str("no rotation is under way"),
            1 => write!(f, "stage 1 of 4, with the new {other} trusted too"),
            2 => write!(f, "stage 2 of 4, with the old {other} trusted too"),
            stage => write!(
                f,
                "stage {stage} of 4, with the old {other} no longer trusted"
            ),
        }
    }
}
