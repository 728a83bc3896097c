//! A cluster as data: it serialises as its cluster file, and is checked again when it is read.

use std::fmt;
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{Cluster, Members, read};
use crate::base::document;
use crate::base::error::Error;
use crate::model::profile::Profile;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Source {
    #[serde(flatten)]
    pub(super) file: Map<String, Value>,
    /// A profile that is not built in travels with the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) profile_file: Option<Profile>,
}

impl Source {
    /// Makes every check that a file gets.
    pub(super) fn check(self) -> Result<Cluster, Error> {
        let (document, mistakes) = document::from_data("cluster", &self.file.clone().into());
        let find_profile = |_: &str| Ok(self.profile_file.clone());
        let description = read::read(&document, &mistakes, Members::Listed, find_profile)?;
        Ok(Cluster(Arc::new(description), Arc::new(self)))
    }
}

impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cluster {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (Source::deserialize(deserializer)?.check()).map_err(D::Error::custom)
    }
}

/// A proxy's URL may hold a password.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Cluster").field("name", &self.name())).finish_non_exhaustive()
    }
}
