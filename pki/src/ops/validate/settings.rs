//! The endpoint lists and proxy variables that a validation is asked to check.

use std::path::PathBuf;

use super::Validation;
use crate::base::error::Error;
use crate::io::sources::{self, Input};
use crate::model::proxy::ProxyVariables;
use crate::model::settings::Settings;

impl Validation {
    /// Also checks these client URLs for stale ones. `name` is `--endpoints`, or else they are
    /// taken to come from `ETCDCTL_ENDPOINTS`. This does not add them to what is dialled.
    pub fn endpoints(
        mut self,
        name: &str,
        urls: impl IntoIterator<Item = impl std::fmt::Display>,
    ) -> Self {
        let (origin, key) = match name {
            "--endpoints" => ("the command line", name),
            _ => (ENVIRONMENT, "ETCDCTL_ENDPOINTS"),
        };
        let mut settings = Settings::empty(origin);
        settings.add(key, &crate::base::text::join(urls, ","));
        self.stated.push(settings);
        self
    }

    /// Also checks whether these variables would send the cluster's URLs to a proxy. Our own
    /// dials always go direct.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Self {
        self.stated.push(Settings {
            proxy: ProxyVariables::new(variables),
            ..Settings::empty(ENVIRONMENT)
        });
        self
    }

    /// Also checks the endpoint lists and proxy variables in this file or folder.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.configs.push(path.into());
        self
    }

    pub(super) fn settings(&self) -> Result<Vec<Settings>, Error> {
        let mut all = self.stated.clone();
        for path in &self.configs {
            let found = sources::read([&Input::Path(path.clone())])?.settings(|_| true);
            let name = path.display().to_string();
            if found.is_empty() {
                all.push(Settings {
                    is_blank: true,
                    ..Settings::empty(&name)
                });
            }
            all.extend(found);
        }
        Ok(all)
    }
}

const ENVIRONMENT: &str = "the environment";
