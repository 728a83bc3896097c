//! The texts behind `explain` and the manual's page on findings.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::report::Code;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    pub(super) code: Code,
    pub(super) group: String,

    pub(super) detail: String,
    pub(super) fix: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    pub(super) texts: Vec<String>,
    /// Texts that rule it out.
    #[serde(default)]
    pub(super) unless: Vec<String>,
    pub(super) means: String,
    /// The likeliest first. None for a line that only looks like a fault of TLS.
    pub(super) codes: Vec<Code>,
    pub(super) run: Option<Run>,
    /// The first codes of later, more general lines that the same text also matches.
    #[serde(default)]
    pub(super) hides: Vec<Code>,
    #[serde(default)]
    pub(super) vague: bool,
    /// It means this when someone asks about it, but is too common to count in a whole log.
    #[serde(default)]
    pub(super) lone: bool,
}

/// The command that tells a line's causes apart.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Run {
    Audit,
    Compare,
    Doctor,
    Validate,
    Node,
    Preflight,
    Webhooks,
}

impl Run {
    pub(super) fn command(self) -> &'static str {
        match self {
            Self::Audit => {
                "certspan audit CERT --cacert CA --host HOST --purpose server|client|peer"
            }
            Self::Compare => {
                "certspan doctor --ssh HOST...    # the nodes concerned; or `audit` copies of their folders"
            }
            Self::Doctor => "certspan doctor    # as root, on the nodes concerned",
            Self::Validate => {
                "certspan doctor    # on the caller; or `validate https://HOST:PORT --cacert CA --cert CERT --key KEY`"
            }
            Self::Node => {
                "certspan doctor    # on one of the nodes; or `validate`, with a cluster file"
            }
            Self::Preflight => "certspan preflight -f CLUSTER-FILE    # on that node",
            Self::Webhooks => "certspan doctor --kubeconfig FILE",
        }
    }
}

impl Entry {
    /// A sample of each log line that it may be behind.
    pub(super) fn log_texts(&self) -> impl Iterator<Item = String> {
        (LINES.iter().filter(|line| line.codes.contains(&self.code)))
            .filter_map(|line| line.texts.first())
            .map(|text| text.trim_matches(['^', '$']).replace('*', " ... "))
    }
}

pub(super) fn entry(code: &str) -> Option<&'static Entry> {
    CODES.iter().find(|entry| entry.code.name() == code)
}

pub(super) static CODES: LazyLock<Vec<Entry>> = LazyLock::new(|| load(include_str!("codes.toml")));
pub(super) static LINES: LazyLock<Vec<Line>> = LazyLock::new(|| load(include_str!("logs.toml")));

/// The one list in a built-in file. The tests would notice if it were unreadable.
fn load<T: serde::de::DeserializeOwned>(text: &str) -> Vec<T> {
    let lists: std::collections::BTreeMap<String, Vec<T>> =
        toml::from_str(text).unwrap_or_default();
    lists.into_values().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_explained_once() {
        let mut explained: Vec<_> = CODES.iter().map(|entry| entry.code).collect();
        explained.sort_unstable();
        assert_eq!(
            explained,
            Code::ALL,
            "pki/src/report/explain/codes.toml needs one entry a code"
        );
    }

    #[test]
    fn every_log_line_is_recognised() {
        assert!(!LINES.is_empty());
        for line in LINES.iter() {
            for text in &line.texts {
                let sample = match text.strip_prefix('^') {
                    Some(start) => start.to_owned(),
                    None => format!("failed: {text}"),
                };
                let explanation =
                    crate::report::explain::explain(sample.trim_end_matches('$')).unwrap();
                let first = line.codes.first().map_or("", |code| code.name());
                assert!(explanation.contains(first), "{text}");
            }
        }
    }
}
