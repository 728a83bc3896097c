//! Telling when a fault starts and when it ends.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Code, Finding, Severity};
use crate::base::text::printable;

/// Remembers one round's findings, so that a loop reports each fault once and not on every round.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    open: IndexMap<(Code, Severity, Vec<String>, usize), Finding>,
}

impl Tracker {
    /// A tracker that knows of no fault.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes all of a round's findings, and returns what ended and what started since the last.
    ///
    /// A fault is known by its code, severity and subjects, since its words may change by the day.
    /// Ignored findings are left out.
    pub fn update<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Change> {
        let mut before = std::mem::take(&mut self.open);
        let mut started = Vec::new();
        for finding in findings.into_iter().filter(|finding| !finding.ignored) {
            let mut key = (finding.code, finding.severity, finding.subjects.clone(), 0);
            key.2.sort_unstable();
            while self.open.contains_key(&key) {
                key.3 += 1;
            }
            if before.swap_remove(&key).is_none() {
                started.push(Change::Started(finding.clone()));
            }
            self.open.insert(key, finding.clone());
        }
        let ended = before.into_values().map(Change::Ended);
        ended.chain(started).collect()
    }
}

/// What a [`Tracker`] noticed. It prints as one line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Change {
    /// A finding that the round before did not have.
    Started(Finding),
    /// A finding that is gone, as it was last seen.
    Ended(Finding),
}

impl Change {
    /// The finding that started or ended.
    pub fn finding(&self) -> &Finding {
        match self {
            Self::Started(finding) | Self::Ended(finding) => finding,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.finding().title();
        f.write_str(&printable(&match self {
            Self::Started(finding) if finding.fix.is_empty() => format!("started: {title}"),
            Self::Started(finding) => format!("started: {title}; fix: {}", finding.fix),
            Self::Ended(_) => format!("ended: {title}"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_told_once_however_its_words_change() {
        let due = |words| Finding::warning(Code::ExpiresSoon, words).about(["a.crt"]);
        let mut tracker = Tracker::new();
        let (first, later) = (due("9 days"), due("8 days"));
        assert_eq!(tracker.update([&first]), [Change::Started(first)]);
        assert_eq!(tracker.update([&later]), []);

        let other = due("its CA too");
        assert_eq!(tracker.update([&later, &other]), [Change::Started(other)]);
        assert_eq!(tracker.update([]).len(), 2);
        assert_eq!(tracker.update([]), []);
    }
}
