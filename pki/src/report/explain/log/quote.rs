//! One line of someone's log, made fit to print and to paste into a ticket.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::text::printable;
use crate::report::explain::matching::keyword;
use crate::report::explain::registry::Line;

/// A long `message` is cut to the part around what `line` matched.
pub(super) fn of(message: &str, line: &Line) -> String {
    // Secrets go first, since a cut could take away what marks one.
    let text = without_secrets(message.trim()).unwrap_or_default();
    let lower = text.to_ascii_lowercase();
    let found = (line.texts.iter()).find_map(|pattern| lower.find(keyword(pattern)));
    let (before, length) = (
        text[..found.unwrap_or(0)].chars().count(),
        text.chars().count(),
    );
    let start = (before.saturating_sub(LENGTH / 2)).min(length.saturating_sub(LENGTH));
    let shown: String = text.chars().skip(start).take(LENGTH).collect();
    let dots = |is_cut| if is_cut { "..." } else { "" };
    let (head, tail) = (dots(start > 0), dots(start + LENGTH < length));
    format!("{head}{}{tail}", printable(&shown))
}

fn without_secrets(text: &str) -> Option<String> {
    let (marked, encoded) = PATTERNS.as_ref()?;
    let text = (marked.iter()).fold(text.to_owned(), |text, secret| {
        (secret.replace_all(&text, "${before}[hidden]${after}")).into_owned()
    });
    // A path has the same letters as base64, but seldom all three kinds.
    let hide = |found: &Captures| {
        let kinds = [
            u8::is_ascii_digit,
            u8::is_ascii_lowercase,
            u8::is_ascii_uppercase,
        ];
        match kinds
            .iter()
            .all(|kind| found[0].as_bytes().iter().any(kind))
        {
            true => "[hidden]".to_owned(),
            false => found[0].to_owned(),
        }
    };
    Some(encoded.replace_all(&text, hide).into_owned())
}

const LENGTH: usize = 400;

/// Secrets that their name or their shape gives away, and long runs of base64.
static PATTERNS: LazyLock<Option<(Vec<Regex>, Regex)>> = LazyLock::new(|| {
    const NAME: &str = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|authorization|cookie|key-data|(?:api|access|secret|private|certificate)[-_]?key|(?:(?-u:\b)|_)pin(?:-value)?)";
    const QUOTED: &str = r#"\\+"[^"]*"|"(?:[^"\\]|\\.)*"|'[^']*'"#;
    const BARE: &str = r#"(?:(?:bearer|basic) +)?[^\s"]+"#;
    let marked = [
        r"(?<before>-----BEGIN [A-Z0-9 ]*KEY-----)[^-]*".to_owned(),
        r#"(?<before>://)[^\s"]*(?<after>@)"#.to_owned(),
        format!(r#"(?i)(?<before>{NAME}\\*["']?\s*[:=]\s*\[?)(?:{QUOTED}|{BARE})"#),
        format!(
            r"(?i)(?<before>(?:--[a-z-]*{NAME}|--user|password(?: is)?)[= ]+)(?:{QUOTED}|{BARE})"
        ),
        format!(r"(?i)(?<before>token )(?:{QUOTED})"),
        r#"(?i)(?<before>bearer +)[^\s",]{8,}"#.to_owned(),
        // The tokens of service accounts, OpenShift, Vault and k3s.
        r#"(?:eyJ[A-Za-z0-9_-]{8}|sha256~|hv[sbr]\.|K10[0-9a-f]{16})[^\s",]+"#.to_owned(),
        // Bootstrap tokens, and keys in hex.
        r"(?-u:\b)(?:[a-z0-9]{6}\.[a-z0-9]{16}|[0-9A-Fa-f]{32,})(?-u:\b)".to_owned(),
    ];
    let marked = marked.iter().map(|text| Regex::new(text).ok());
    let encoded = Regex::new("[A-Za-z0-9+/]{32,}=*").ok()?;
    Some((marked.collect::<Option<_>>()?, encoded))
});
