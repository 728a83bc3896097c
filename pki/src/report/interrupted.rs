//! Reporting a change whose command was interrupted before it printed its own report.

use std::collections::HashSet;

use super::{ActionKind, Report, Step};

impl Report {
    /// This report, led by the changes and steps of the interrupted command that it finished.
    pub(crate) fn after_finishing(mut self, mut earlier: Self) -> Self {
        let changed: HashSet<_> = earlier.actions.iter().map(|a| a.path.clone()).collect();
        (self.actions).retain(|a| a.action != ActionKind::Keep || !changed.contains(&a.path));
        // The same command, run again, may do the same again.
        let again: HashSet<_> = self.actions.iter().map(|a| &a.path).collect();
        earlier.actions.retain(|a| !again.contains(&a.path));
        if self.steps.ends_with(&earlier.steps) {
            earlier.steps.clear();
        }
        let text = format!(
            "{} is finished now. Its steps come first.",
            earlier.describe_cut()
        );
        self.actions.splice(..0, earlier.actions);
        let steps = [Step::caution(text)].into_iter().chain(earlier.steps);
        self.steps.splice(..0, steps);
        self.skipped.splice(..0, earlier.skipped);
        for finding in earlier.findings {
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        if self.cas.is_empty() {
            self.cas = earlier.cas;
        }
        self.cluster = self.cluster.or(earlier.cluster);
        self.interrupted = Some(earlier.command);
        self.settle();
        self
    }

    /// This receipt as the plan of a store that has yet to finish it.
    pub(crate) fn into_unfinished(mut self) -> Self {
        let text = format!(
            "{} is not finished. Copy nothing until this has run:",
            self.describe_cut()
        );
        self.steps.insert(0, Step::suggest(text, "certspan issue"));
        // It says what was revoked, and the lists may not be in place yet.
        self.findings.clear();
        self.interrupted = Some(std::mem::replace(&mut self.command, "plan".into()));
        self
    }

    /// This receipt, for someone who may have followed part of it.
    pub(crate) fn into_repeat(mut self) -> Self {
        let text = format!(
            "These are the steps of {}. Leave out those that were done: a member's step, done twice, may hit the member that has come since.",
            self.describe()
        );
        self.steps.insert(0, Step::halt([""; 0], text));
        self
    }

    fn describe_cut(&self) -> String {
        format!("A change was interrupted: {}. It", self.describe())
    }

    fn describe(&self) -> String {
        match self.command.as_str() {
            "" => "a command that left no receipt".into(),
            command => format!("`{command}` at {}", self.time),
        }
    }
}
