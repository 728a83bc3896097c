//! What a finding's code means, and what may lie behind a line in a log, or a whole log.
//!
//! ```
//! let text = certspan::explain::explain("x509: certificate signed by unknown authority")?;
//! assert!(text.contains("ca-key-differs"));
//! # Ok::<(), certspan::Error>(())
//! ```

mod log;
mod matching;
mod page;
mod registry;

use std::fmt::Write;

pub use log::{LogCause, LogSummary, explain_log};
pub use page::manual_page;
use registry::{CODES, Entry, Line};

use crate::base::error::Error;
use crate::base::text;
use crate::report::Code;

/// The code that a line of a log most likely stands for.
#[cfg(feature = "net")]
pub(crate) fn likeliest_code(line: &str) -> Option<super::Code> {
    let found = matching::find(&matching::normalise(line));
    found
        .iter()
        .find_map(|(_, entry)| entry.codes.first().copied())
}

/// Explains a finding's code, or text from the log of Go, etcd, Kubernetes, OpenSSL or rustls.
pub fn explain(text: &str) -> Result<String, Error> {
    let text = matching::normalise(text);
    // As a report prints it, too: `error[expired]: ...`.
    let bracketed = (text
        .split_once("]:")
        .or_else(|| Some((text.strip_suffix(']')?, ""))))
    .and_then(|(start, _)| Some(start.rsplit_once('[')?.1));
    let named = [Some(text.replace(['_', ' '], "-").as_str()), bracketed]
        .into_iter()
        .flatten()
        .find_map(registry::entry);
    if let Some(entry) = named {
        return Ok(describe_code(entry));
    }
    let lines = matching::find(&text);
    if !lines.is_empty() {
        let described = lines.into_iter().map(|(_, line)| describe_line(line));
        return Ok(text::join(described, "\n"));
    }
    let help = match text::nearest(&text, CODES.iter().map(|entry| entry.code.name())) {
        Some(code) => format!("did you mean `{code}`?"),
        None => {
            "`certspan explain` lists the codes; `certspan audit FOLDER` looks for the cause itself"
                .into()
        }
    };
    Err(Error::argument(
        "that is no finding code, and no log line that certspan knows",
        help,
    ))
}

/// Every code, with one line on each.
pub fn list() -> String {
    let mut text = String::new();
    for group in CODES.chunk_by(|one, next| one.group == next.group) {
        let _ = writeln!(text, "{}", group[0].group);
        text.extend(group.iter().map(|entry| row(entry.code)));
    }
    text
}

fn describe_code(entry: &Entry) -> String {
    let Entry {
        code, detail, fix, ..
    } = entry;
    let summary = code.summary();
    let mut text = format!(
        "{code}: {summary}\n\n{}\n{}",
        wrap(detail),
        wrap(&format!("Fix: {fix}"))
    );
    for (index, pattern) in entry.log_texts().enumerate() {
        let _ = writeln!(
            text,
            "{}  {pattern}",
            if index == 0 { "\nIn a log:\n" } else { "" }
        );
    }
    text
}

fn describe_line(line: &Line) -> String {
    let mut text = wrap(&line.means);
    if !line.codes.is_empty() {
        text.push_str("\nPossible causes:\n");
        text.extend(line.codes.iter().copied().map(row));
    }
    if let Some(run) = line.run {
        let _ = writeln!(text, "\nTo find out, run:\n  {}", run.command());
    }
    text
}

fn row(code: Code) -> String {
    format!("  {code:<22} {}\n", code.summary())
}

fn wrap(paragraph: &str) -> String {
    let (mut text, mut width) = (String::new(), 0);
    for word in paragraph.split(' ') {
        if width > 0 {
            let fits = width + word.len() <= 80;
            text.push(if fits { ' ' } else { '\n' });
            width *= usize::from(fits);
        }
        text.push_str(word);
        width += word.len() + 1;
    }
    text + "\n"
}
