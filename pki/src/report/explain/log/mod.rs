//! The causes in a whole log, counted as it streams by.

mod hosts;
mod lines;
mod quote;
mod record;
mod render;

use std::collections::BTreeMap;
use std::io::Read;

use serde::Serialize;

use super::matching;
use super::registry::Line;
use crate::base::error::Error;
use crate::report::Code;
use lines::Lines;
use record::Record;

/// What a log shows. It displays as text for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LogSummary {
    /// How many lines were read.
    pub lines: u64,
    /// The lines that name a cause before those that are only symptoms, and the commonest first.
    pub causes: Vec<LogCause>,
    /// What was not read, and why.
    pub notes: Vec<String>,
}

/// The lines of a log that mean the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LogCause {
    /// What they mean.
    pub meaning: String,
    /// The findings that may be behind them, the likeliest first. None if it is no fault of TLS.
    pub codes: Vec<Code>,
    /// True if many faults give such a line, so that it says little by itself.
    pub is_symptom: bool,
    /// How many there are.
    pub count: u64,
    /// The hosts or pods that logged them, where the log says so, each with its count.
    pub logged_by: BTreeMap<String, u64>,
    /// The hosts at the other end of those connections, each with its count.
    pub other_side: BTreeMap<String, u64>,
    /// The number of the first, counted from 1.
    pub first_line: u64,
    /// The number of the last.
    pub last_line: u64,
    /// The first, shortened, safe to print, and without what looks like a token or a password.
    pub quote: String,
    /// The command that tells the findings apart.
    pub command: Option<String>,
}

/// Reads a log or a journal to its end, in constant memory. `name` is for errors.
///
/// It reads the first MiB of each line and the first 4 GiB of the log, and counts up to 1,000 hosts
/// for each cause. [`LogSummary::notes`] says where it met a limit.
///
/// ```
/// let log = "Mar 02 10:00:00 cp1 etcd[70]: tls: private key does not match public key\n";
/// let summary = certspan::explain::explain_log("journal", log.as_bytes())?;
/// assert_eq!(summary.causes[0].codes[0], certspan::Code::KeyMismatch);
/// assert_eq!(summary.causes[0].logged_by["cp1"], 1);
/// # Ok::<(), certspan::Error>(())
/// ```
pub fn explain_log(name: &str, log: impl Read) -> Result<LogSummary, Error> {
    summarise(Lines::open(name, log, lines::MAX_BYTES)?)
}

fn summarise(mut lines: Lines) -> Result<LogSummary, Error> {
    let mut causes = BTreeMap::new();
    let mut has_more_hosts = false;
    while let Some((number, text)) = lines.read()? {
        let mut record = Record::parse(&text);
        let found = matching::find(&matching::normalise(&record.message));
        // A line counts once, for the most specific thing that it says.
        let Some((entry, line)) = found.into_iter().find(|(_, line)| !line.lone) else {
            continue;
        };
        record.strip_prefixes();
        let cause = (causes.entry(entry)).or_insert_with(|| LogCause::new(line, number, &record));
        cause.count += 1;
        cause.last_line = number;
        for (counts, host) in [
            (&mut cause.logged_by, record.host.as_deref()),
            (&mut cause.other_side, hosts::other_side(&record.message)),
        ] {
            has_more_hosts |= host.is_some_and(|host| !hosts::count(counts, host));
        }
    }
    let (lines, mut notes) = lines.finish()?;
    if has_more_hosts {
        notes.push("only the first 1,000 hosts of a cause are listed".into());
    }
    let mut causes = Vec::from_iter(causes.into_values());
    causes.sort_by_key(|cause| (cause.is_symptom, std::cmp::Reverse(cause.count)));
    Ok(LogSummary {
        lines,
        causes,
        notes,
    })
}

impl LogCause {
    fn new(line: &Line, number: u64, record: &Record) -> Self {
        Self {
            meaning: line.means.clone(),
            codes: line.codes.clone(),
            is_symptom: line.vague,
            count: 0,
            logged_by: BTreeMap::new(),
            other_side: BTreeMap::new(),
            first_line: number,
            last_line: number,
            quote: quote::of(&record.message, line),
            command: line.run.map(|run| run.command().to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_endless_log_ends_at_the_limit_with_what_it_had() {
        let log = b"tls: bad certificate\n".chain(std::io::repeat(b'\n'));
        let summary = summarise(Lines::open("log", log, 20_000).unwrap()).unwrap();
        assert_eq!(summary.causes[0].count, 1);
        assert!(summary.notes[0].contains("4 GiB"), "{summary}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_is_counted_and_stays_text(before in "[^\n]{0,40}", after in "[^\n]{0,400}") {
            let log = format!("{}\n{before} tls: bad certificate {after}", "start ".repeat(900));
            let summary = explain_log("log", log.as_bytes()).unwrap();
            prop_assert_eq!(summary.causes.len(), 1);
            prop_assert!(!summary.to_string().contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}
