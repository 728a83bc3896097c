//! A TOML, YAML or JSON file as one tree that remembers its lines.

mod reader;
mod syntax;

use std::path::Path;

use serde::de::DeserializeOwned;

pub(crate) use reader::{Field, Located, Mistakes, Table};

use crate::error::{Diagnostic, Error};

pub(crate) const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;
/// Each costs a parser time and memory, and 16 MiB have room for millions.
const MAX_ENTRIES: usize = 500_000;

#[derive(Clone, Debug)]
pub(crate) struct Value {
    line: usize,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Null,
    Flag(bool),
    Integer(i64),
    Text(String),
    /// A scalar that no key takes, by its description.
    Other(&'static str),
    List(Vec<Value>),
    /// In file order.
    Table(Vec<(Located<String>, Value)>),
}

impl Value {
    /// Its keys and values as JSON, if it is a table.
    pub(crate) fn fields(&self) -> serde_json::Map<String, serde_json::Value> {
        let Kind::Table(entries) = &self.kind else {
            return serde_json::Map::new();
        };
        (entries.iter())
            .map(|(key, value)| (key.value.clone(), value.to_json()))
            .collect()
    }

    fn to_json(&self) -> serde_json::Value {
        match &self.kind {
            Kind::Null | Kind::Other(_) => serde_json::Value::Null,
            Kind::Flag(flag) => (*flag).into(),
            Kind::Integer(number) => (*number).into(),
            Kind::Text(text) => text.as_str().into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Table(_) => self.fields().into(),
        }
    }
}

/// Parses by `file`'s extension or, without a known one, by the look of the text.
pub(crate) fn parse(file: &str, bytes: &[u8]) -> Result<Value, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::Limit {
            what: file.to_owned(),
            limit: "16 MiB",
        });
    }
    let text = decode(bytes);
    let extension = Path::new(file).extension().unwrap_or_default();
    let parse = match extension.to_ascii_lowercase().to_str() {
        Some("toml") => syntax::toml,
        Some("yaml" | "yml") => syntax::yaml,
        Some("json") => syntax::json,
        _ => guess_syntax(&text),
    };
    parse(&text).map_err(|refusal| match refusal {
        syntax::Refusal::TooDeep => Error::Limit {
            what: format!("the nesting in {file}"),
            limit: "64 levels",
        },
        syntax::Refusal::TooMany => Error::Limit {
            what: file.to_owned(),
            limit: "500,000 keys and values, or 500,000 lines",
        },
        syntax::Refusal::Syntax(language, mistakes) => Error::Input(
            (mistakes.into_iter())
                .map(|Located { line, value }| Diagnostic {
                    file: file.to_owned(),
                    line,
                    cause: value,
                    help: format!("the file is read as {language}; check the syntax on this line"),
                })
                .collect(),
        ),
    })
}

/// Every document in another tool's YAML or JSON, or the line and the syntax of a mistake.
pub(crate) fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, (usize, &'static str)> {
    if text.trim_start().starts_with(['{', '[']) {
        let objects = serde_json::Deserializer::from_str(text).into_iter();
        return objects
            .collect::<Result<_, _>>()
            .map_err(|error| (error.line(), "JSON"));
    }
    // The file's size is limited already. The defaults for aliases and depth stay.
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: 1 << 30,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| (error.location().map_or(1, |at| at.line() as usize), "YAML"))
}

/// UTF-8, or UTF-16 as Windows tools save it. Stray bytes are harmless in a comment, and
/// [`Field::text`] refuses a value that held any.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    (text.trim_start_matches('\u{feff}').replace("\r\n", "\n")).replace('\r', "\n")
}

fn guess_syntax(text: &str) -> fn(&str) -> Result<Value, syntax::Refusal> {
    let first = (text.lines().map(str::trim))
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .unwrap_or_default();
    match first.chars().find(|c| "{[=:".contains(*c)) {
        Some('{') => syntax::json,
        Some('[' | '=') => syntax::toml,
        _ => syntax::yaml,
    }
}
