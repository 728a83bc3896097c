//! Reading a saved report.

use super::{Policy, Report, Severity};
use crate::base::error::Error;
use crate::base::text::{is_utf32, utf16};

impl Report {
    /// Reads what `--format json` printed. `file` is its name, for errors.
    pub fn from_json(file: &str, json: impl AsRef<[u8]>) -> Result<Self, Error> {
        let unusable = |cause: String| Error::Unusable {
            path: file.to_owned(),
            cause,
            help: "give the standard output of a certspan command run with --format json".into(),
        };
        let json = json.as_ref();
        if is_utf32(json) {
            return Err(unusable("it is saved as UTF-32, not UTF-8".into()));
        }
        let (text, ..) = utf16(json).unwrap_or(encoding_rs::UTF_8).decode(json);
        let mut report: Self = serde_json::from_str(&text)
            .map_err(|error| unusable(format!("it is not a report: {error}")))?;
        if report.schema != 1 {
            return Err(unusable(format!(
                "it has schema {}, and this release reads 1",
                report.schema
            )));
        }
        let mut references = report.links.iter().flat_map(|link| &link.findings);
        if references.any(|index| *index >= report.findings.len()) {
            return Err(unusable(
                "a link refers to a finding that is not there".into(),
            ));
        }
        if report.failed_on_warnings() {
            report.policy = Policy::fail_on(Severity::Warning);
        }
        Ok(report)
    }
}
