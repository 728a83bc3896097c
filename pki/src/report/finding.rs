//! One cause of trouble, with its evidence and its fix.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Code;
use crate::base::groups::distinct;
use crate::base::text::printable;

/// How much a finding matters. An error is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing.
    Note,
    /// It works now, but will fail later or with another verifier.
    Warning,
    /// A connection fails now, or a secret is exposed.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One cause of trouble, however many links it breaks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
#[non_exhaustive]
pub struct Finding {
    /// The cause.
    pub code: Code,
    /// How much it matters.
    pub severity: Severity,
    /// The files, nodes or URLs concerned.
    pub subjects: Vec<String>,
    /// A headline, then any details on further lines.
    pub message: String,
    /// What to do. Commands are in backquotes.
    pub fix: String,
    /// The line that a Go program logs for it.
    pub logged_as: Option<String>,
    /// The facts behind the message. The keys vary by code.
    pub evidence: BTreeMap<String, serde_json::Value>,
    /// Whether the [`Policy`](super::Policy) keeps it from failing the report.
    pub ignored: bool,
    /// [`Fix::uses_store`], until the judge has concluded.
    pub(crate) fix_uses_store: bool,
    /// The name of [`Code::Other`].
    other_code: Option<String>,
}

/// A finding in JSON, where its code is any text.
#[derive(Serialize, Deserialize)]
struct Saved {
    code: String,
    severity: Severity,
    subjects: Vec<String>,
    message: String,
    fix: String,
    logged_as: Option<String>,
    evidence: BTreeMap<String, serde_json::Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ignored: bool,
}

impl From<Saved> for Finding {
    fn from(saved: Saved) -> Self {
        let code = Code::ALL.iter().find(|code| code.name() == saved.code);
        Self {
            code: code.copied().unwrap_or(Code::Other),
            other_code: code.is_none().then_some(saved.code),
            severity: saved.severity,
            subjects: saved.subjects,
            message: saved.message,
            fix: saved.fix,
            logged_as: saved.logged_as,
            evidence: saved.evidence,
            ignored: saved.ignored,
            fix_uses_store: false,
        }
    }
}

impl From<Finding> for Saved {
    fn from(finding: Finding) -> Self {
        Self {
            code: finding.code_name().to_owned(),
            severity: finding.severity,
            subjects: finding.subjects,
            message: finding.message,
            fix: finding.fix,
            logged_as: finding.logged_as,
            evidence: finding.evidence,
            ignored: finding.ignored,
        }
    }
}

/// The advice of a finding.
pub(crate) struct Fix {
    pub(crate) text: String,
    /// Following it puts the store's files on a node, which does harm if it is the wrong store.
    pub(crate) uses_store: bool,
}

impl Fix {
    pub(crate) fn new(text: impl Into<String>, uses_store: bool) -> Self {
        let text = text.into();
        Self { text, uses_store }
    }

    pub(crate) fn from_store(text: impl Into<String>) -> Self {
        Self::new(text, true)
    }

    /// The same advice, led by `words`.
    pub(crate) fn after(self, words: impl fmt::Display) -> Self {
        Self::new(format!("{words} {}", self.text), self.uses_store)
    }
}

impl<T: Into<String>> From<T> for Fix {
    fn from(text: T) -> Self {
        Self::new(text, false)
    }
}

impl Finding {
    pub(crate) fn new(code: Code, severity: Severity, headline: impl AsRef<str>) -> Self {
        Self {
            code,
            severity,
            subjects: Vec::new(),
            message: printable(headline.as_ref()).into_owned(),
            fix: String::new(),
            logged_as: None,
            evidence: BTreeMap::new(),
            ignored: false,
            fix_uses_store: false,
            other_code: None,
        }
    }

    pub(crate) fn error(code: Code, headline: impl AsRef<str>) -> Self {
        Self::new(code, Severity::Error, headline)
    }

    pub(crate) fn warning(code: Code, headline: impl AsRef<str>) -> Self {
        Self::new(code, Severity::Warning, headline)
    }

    pub(crate) fn note(code: Code, headline: impl AsRef<str>) -> Self {
        Self::new(code, Severity::Note, headline)
    }

    /// Adds one line to the message. Nothing in `line` can start another.
    pub(crate) fn detail(mut self, line: impl AsRef<str>) -> Self {
        self.message.push('\n');
        self.message.push_str(&printable(line.as_ref()));
        self
    }

    pub(crate) fn about(mut self, subjects: impl IntoIterator<Item = impl ToString>) -> Self {
        let subjects = subjects.into_iter().map(|subject| subject.to_string());
        self.subjects = distinct(self.subjects.into_iter().chain(subjects));
        self
    }

    pub(crate) fn fix(mut self, fix: impl Into<Fix>) -> Self {
        let fix = fix.into();
        (self.fix, self.fix_uses_store) = (fix.text, fix.uses_store);
        self
    }

    pub(crate) fn logged_as(mut self, line: impl Into<String>) -> Self {
        self.logged_as = Some(line.into());
        self
    }

    pub(crate) fn evidence(mut self, key: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.evidence.insert(key.to_owned(), value);
        self
    }

    /// Like `error[expired]: the headline`.
    pub(super) fn title(&self) -> String {
        format!(
            "{}[{}]: {}",
            self.severity,
            self.code_name(),
            self.headline()
        )
    }

    /// The name of its code, even if only a later release knows that.
    pub fn code_name(&self) -> &str {
        let other = self
            .other_code
            .as_deref()
            .filter(|_| self.code == Code::Other);
        other.unwrap_or(self.code.name())
    }

    /// The first line of the message.
    pub fn headline(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }
}
