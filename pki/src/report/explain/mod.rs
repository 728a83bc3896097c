//! What a finding's code means, and what may lie behind a line in a log.
//!
//! ```
//! let text = certspan::explain::explain("x509: certificate signed by unknown authority")?;
//! assert!(text.contains("ca-key-differs"));
//! # Ok::<(), certspan::Error>(())
//! ```

mod page;
mod registry;

use std::fmt::Write;

pub use page::manual_page;
use registry::{CODES, Entry, LINES, Line};

use crate::base::error::Error;
use crate::base::text;
use crate::report::Code;

/// Explains a finding's code, or text from the log of Go, etcd, Kubernetes, OpenSSL or rustls.
pub fn explain(text: &str) -> Result<String, Error> {
    let text = normalise(text);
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
    let lines = matching_lines(&text);
    if !lines.is_empty() {
        return Ok(text::join(lines.into_iter().map(describe_line), "\n"));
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

/// In lower case and on one line, since logs get wrapped and retyped.
fn normalise(text: &str) -> String {
    text::join(text.split_whitespace(), " ")
        .replace('\u{2019}', "'")
        .to_lowercase()
}

fn matching_lines(text: &str) -> Vec<&'static Line> {
    let holds = |pattern: &String| {
        (pattern
            .split('*')
            .try_fold(text, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
    };
    let found: Vec<_> = LINES
        .iter()
        .filter(|line| line.texts.iter().any(holds))
        .collect();
    let is_outdone = |line: &Line| {
        (found.iter())
            .any(|other| (line.vague && !other.vague) || other.hides.as_ref() == line.codes.first())
    };
    found
        .iter()
        .copied()
        .filter(|line| !is_outdone(line))
        .collect()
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
    let mut text = format!("{}\nPossible causes:\n", wrap(&line.means));
    text.extend(line.codes.iter().copied().map(row));
    let _ = writeln!(text, "\nTo find out, run:\n  {}", line.run.command());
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
