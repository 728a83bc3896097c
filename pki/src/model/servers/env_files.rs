//! Settings in files that may be a unit's `EnvironmentFile`.

use std::collections::HashSet;

use super::launch::expander;
use super::systemd::environment_file;
use crate::model::files::{Files, paths};
use crate::model::settings::Settings;

impl Files {
    /// The endpoint lists and proxy variables in the wanted files of up to 16 MiB. A file
    /// that a unit among them names is read as systemd reads it.
    pub(crate) fn settings(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Settings> {
        let texts = (self.items.values().filter(|item| is_wanted(&item.path)))
            .filter_map(|item| Some((item.path.as_str(), item.settings.as_ref()?.as_str())));
        let lines = texts.clone().flat_map(|(_, text)| text.lines());
        let systemds: HashSet<_> = lines
            .filter_map(|line| {
                Some(paths::file_name(
                    line.trim().strip_prefix("EnvironmentFile=")?,
                ))
            })
            .collect();
        let read = |(path, text)| match systemds.contains(paths::file_name(path)) {
            true => {
                let variables = expander(&environment_file(path, text));
                vec![Settings::of_process(path, &variables, &[])]
            }
            false => Settings::read(path, text),
        };
        texts.flat_map(read).collect()
    }
}
