//! Finding values in another tool's file, where a key that is absent is no mistake.

use super::{Kind, Value, syntax};
use crate::base::text::join;

/// Every document of a YAML or JSON file, or the line of a mistake. The parser's own message may
/// quote a secret.
pub(crate) fn parse_each(text: &str) -> Result<Vec<Value>, usize> {
    const MOST: usize = 64;
    let (mut documents, mut offset) = (Vec::new(), 0);
    for part in text.split("\n---").take(MOST) {
        // What follows the dashes on their own line stays there.
        let padded = "\n".repeat(offset) + part;
        documents.push(syntax::yaml(&padded).map_err(|refusal| match refusal {
            syntax::Refusal::Syntax(_, mistakes) => mistakes.first().map_or(1, |first| first.line),
            _ => offset + 1,
        })?);
        offset += 1 + part.matches('\n').count();
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

impl Value {
    /// The value at a path of keys like `spec.containers`; null if there is none.
    pub(crate) fn at(&self, path: &str) -> &Self {
        static NULL: Value = Value {
            line: 0,
            kind: Kind::Null,
        };
        path.split('.').fold(self, |table, key| {
            let found = table.entries().find(|(name, _, _)| *name == key);
            found.map_or(&NULL, |(_, _, value)| value)
        })
    }

    /// Each key with its line and value.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, usize, &Self)> {
        let entries = match &self.kind {
            Kind::Table(entries) => entries.as_slice(),
            _ => &[],
        };
        (entries.iter()).map(|(key, value)| (key.value.as_str(), key.line, value))
    }

    pub(crate) fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            _ => &[],
        }
    }

    /// A scalar as text, or a list's joined by commas.
    pub(crate) fn text(&self) -> String {
        match &self.kind {
            Kind::Text(text) => text.clone(),
            Kind::Flag(flag) => flag.to_string(),
            Kind::Integer(number) => number.to_string(),
            Kind::List(items) => join(items.iter().map(Self::text), ","),
            _ => String::new(),
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Null)
    }

    pub(crate) fn line(&self) -> usize {
        self.line
    }
}
