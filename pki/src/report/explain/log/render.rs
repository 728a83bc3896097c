//! A log's summary, for people.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use super::{LogCause, LogSummary};
use crate::base::text::{count, list};
use crate::report::explain::wrap;

impl fmt::Display for LogSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for cause in &self.causes {
            write_cause(f, cause)?;
        }
        for note in &self.notes {
            writeln!(f, "note: {note}")?;
        }
        let symptoms = self.causes.iter().filter(|cause| cause.is_symptom).count();
        let found = match (self.causes.len() - symptoms, symptoms) {
            (0, 0) => "nothing that certspan knows".to_owned(),
            (causes, 0) => count(causes, "cause"),
            (0, symptoms) => count(symptoms, "symptom"),
            (causes, symptoms) => {
                format!(
                    "{} and {}",
                    count(causes, "cause"),
                    count(symptoms, "symptom")
                )
            }
        };
        writeln!(f, "{found} in {}", lines(self.lines))
    }
}

fn write_cause(f: &mut fmt::Formatter<'_>, cause: &LogCause) -> fmt::Result {
    let kind = if cause.is_symptom { "symptom" } else { "cause" };
    let headline = format!("{kind}, {}: {}", lines(cause.count), cause.meaning);
    f.write_str(&wrap(&headline))?;
    let mut field = |label: &str, value: &str| match value.is_empty() {
        true => Ok(()),
        false => writeln!(f, "  {label:<11} {value}"),
    };
    field("logged by:", &hosts(&cause.logged_by))?;
    field("other side:", &hosts(&cause.other_side))?;
    field(&format!("line {}:", cause.first_line), &cause.quote)?;
    if cause.count > 1 {
        field("last seen:", &format!("line {}", cause.last_line))?;
    }
    for (index, code) in cause.codes.iter().enumerate() {
        let label = if index == 0 { "may be:" } else { "" };
        field(label, &format!("{code:<22} {}", code.summary()))?;
    }
    field("run:", cause.command.as_deref().unwrap_or_default())?;
    writeln!(f)
}

fn hosts(counts: &BTreeMap<String, u64>) -> String {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(**count));
    list(
        counts
            .iter()
            .map(|(host, count)| format!("{host} ({count})")),
    )
}

fn lines(number: u64) -> String {
    count(number.try_into().unwrap_or(usize::MAX), "line")
}
