//! Which findings fail a report.

use serde::{Deserialize, Serialize};

use super::{Code, Finding, Severity};

/// Which findings fail a report. By default, every error does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    fail_on: Severity,
    ignored: Vec<(Code, Option<String>)>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::fail_on(Severity::Error)
    }
}

impl Policy {
    /// Findings of this severity and above fail the report.
    pub fn fail_on(severity: Severity) -> Self {
        Self {
            fail_on: severity,
            ignored: Vec::new(),
        }
    }

    /// Findings with this code do not fail the report. With a `subject` (a whole subject, or a
    /// part of its path such as a node's name), only those that are about nothing else.
    #[must_use]
    pub fn ignore(mut self, code: Code, subject: Option<&str>) -> Self {
        self.ignored.push((code, subject.map(str::to_owned)));
        self
    }

    pub(crate) fn ignores(&self, finding: &Finding) -> bool {
        let rules = (self.ignored.iter()).filter(|(code, _)| *code == finding.code);
        let names = |subject: &String| {
            let mut parts = rules.clone().filter_map(|(_, part)| part.as_deref());
            parts.any(|part| {
                format!("/{subject}/").contains(&format!("/{}/", part.trim_matches('/')))
            })
        };
        // Excusing one node must not hide the same fault on another.
        rules.clone().any(|(_, subject)| subject.is_none())
            || (!finding.subjects.is_empty() && finding.subjects.iter().all(names))
    }

    pub(super) fn fails(&self, finding: &Finding) -> bool {
        finding.severity >= self.fail_on && !finding.ignored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_excuses_only_findings_about_it_alone() {
        let about = |subjects: &[&str]| Finding::error(Code::Expired, "").about(subjects);
        let policy = Policy::default().ignore(Code::Expired, Some("cp1"));
        assert!(policy.ignores(&about(&["nodes/cp1/peer.crt", "nodes/cp1/server.crt"])));
        assert!(!policy.ignores(&about(&["nodes/cp1/peer.crt", "nodes/cp2/peer.crt"])));
        assert!(!policy.ignores(&about(&["nodes/cp10/peer.crt"])));
        assert!(!policy.ignores(&Finding::error(Code::Revoked, "").about(["cp1"])));
    }
}
