//! Asserting on a JSON report, as a user's script would read it.

use std::fmt;

use serde_json::Value;

use crate::Outcome;

/// A command's JSON report. A failed assertion prints all of it.
pub struct Report {
    pub json: Value,
    pub outcome: Outcome,
}

impl Report {
    #[track_caller]
    pub(crate) fn new(outcome: Outcome) -> Self {
        let json = outcome.json();
        assert!(json["findings"].is_array(), "not a report\n{outcome}");
        for json in json["findings"].as_array().into_iter().flatten() {
            let finding = Finding { json };
            assert_explains_to(finding.text("logged_as"), finding.text("code"));
        }
        Self { json, outcome }
    }

    /// Exit 0, with no error and no warning. Notes are allowed.
    #[track_caller]
    pub fn assert_clean(&self) -> &Self {
        self.assert_findings(&[], &[])
    }

    /// Exactly these codes at each severity, in any order, and the exit status that goes with
    /// them. A code is listed once for each finding.
    #[track_caller]
    pub fn assert_findings(&self, errors: &[&str], warnings: &[&str]) -> &Self {
        for (severity, expected) in [("error", errors), ("warning", warnings)] {
            let mut expected = expected.to_vec();
            expected.sort_unstable();
            let found = self.codes(severity);
            assert!(
                found == expected,
                "{self}\nexpected {severity}s {expected:?}, found {found:?}"
            );
        }
        let code = i32::from(!errors.is_empty());
        assert!(self.outcome.code == Some(code), "{self}\nexpected {code}");
        self
    }

    /// The sorted codes of the findings of one severity.
    pub fn codes(&self, severity: &str) -> Vec<&str> {
        let mut codes: Vec<&str> = (self.list("findings").iter())
            .filter(|finding| finding["severity"] == severity)
            .filter_map(|finding| finding["code"].as_str())
            .collect();
        codes.sort_unstable();
        codes
    }

    /// The one finding with this code.
    #[track_caller]
    pub fn finding(&self, code: &str) -> Finding<'_> {
        let found = self.findings(code);
        let count = found.len();
        assert!(count == 1, "{self}\nexpected one {code}, found {count}");
        found[0]
    }

    pub fn findings(&self, code: &str) -> Vec<Finding<'_>> {
        (self.list("findings").iter())
            .filter(|json| json["code"] == code)
            .map(|json| Finding { json })
            .collect()
    }

    /// The links whose fields have these values, as in `[("from", "cp1"), ("basis", "dialled")]`.
    pub fn links(&self, fields: &[(&str, &str)]) -> Vec<&Value> {
        (self.list("links").iter())
            .filter(|link| fields.iter().all(|(name, value)| link[name] == *value))
            .collect()
    }

    /// At least one link has these fields, and all that do have this verdict.
    #[track_caller]
    pub fn assert_links(&self, fields: &[(&str, &str)], verdict: &str) -> &Self {
        let links = self.links(fields);
        assert!(
            !links.is_empty() && links.iter().all(|link| link["verdict"] == verdict),
            "{self}\nexpected links with {fields:?} to be {verdict}"
        );
        self
    }

    /// One of the report's arrays, such as `actions` or `skipped`.
    pub fn list(&self, name: &str) -> &[Value] {
        self.json[name].as_array().map_or(&[], Vec::as_slice)
    }
}

/// Whoever finds a "logged as" line in a log must be led back to the code that printed it. Every
/// report that a test reads is held to this.
#[track_caller]
pub fn assert_explains_to(line: &str, code: &str) {
    let explanation = certspan::explain::explain(line).unwrap_or_default();
    assert!(
        line.is_empty() || explanation.contains(&format!("\n  {code} ")),
        "{line:?} does not explain to {code}: see pki/src/report/explain/logs.toml"
    );
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outcome.fmt(f)
    }
}

/// One finding of a [`Report`].
#[derive(Clone, Copy)]
pub struct Finding<'a> {
    pub json: &'a Value,
}

impl<'a> Finding<'a> {
    #[track_caller]
    pub fn is(self, severity: &str) -> Self {
        let json = self.json;
        assert!(json["severity"] == severity, "no {severity}: {json:#}");
        self
    }

    /// Asserts that the message holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        self.has("message", text)
    }

    /// Asserts that a text field, such as `fix` or `logged_as`, holds `text`.
    #[track_caller]
    pub fn has(self, field: &str, text: &str) -> Self {
        let (json, holds) = (self.json, self.text(field).contains(text));
        assert!(holds, "expected {text:?} in the {field} of {json:#}");
        self
    }

    pub fn text(self, field: &str) -> &'a str {
        self.json[field].as_str().unwrap_or_default()
    }

    /// The commands and values that the fix puts in backquotes, for a test to follow.
    pub fn quoted_in_fix(self) -> Vec<&'a str> {
        self.text("fix").split('`').skip(1).step_by(2).collect()
    }
}
