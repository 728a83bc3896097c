//! A TOML, YAML or JSON file as one tree that remembers its lines.

mod reader;
mod syntax;
mod walk;

use std::path::Path;

use serde::de::DeserializeOwned;

pub(crate) use reader::{Field, Located, Mistakes, Table};
pub(crate) use walk::parse_each;

use crate::base::error::{Diagnostic, Error};
use crate::base::text;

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

    /// Data that came from no file. Each value's `line` is the index of its path in `paths`.
    fn from_json(json: &serde_json::Value, path: String, paths: &mut Vec<String>) -> Self {
        use serde_json::Value as Json;
        let line = paths.len();
        paths.push(path.clone());
        let kind = match json {
            Json::Null => Kind::Null,
            Json::Bool(flag) => Kind::Flag(*flag),
            Json::Number(number) if number.is_f64() => Kind::Other("a fraction"),
            Json::Number(number) => {
                (number.as_i64()).map_or(Kind::Other("a huge number"), Kind::Integer)
            }
            Json::String(text) => Kind::Text(text.clone()),
            Json::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| {
                    let path = match item["name"].as_str() {
                        Some(name) => format!("{path}[{name:?}]"),
                        None => format!("{path}[{index}]"),
                    };
                    Self::from_json(item, path, paths)
                });
                Kind::List(items.collect())
            }
            Json::Object(fields) => {
                let entries = fields.iter().map(|(key, value)| {
                    let value = Self::from_json(value, format!("{path}.{key}"), paths);
                    (
                        Located {
                            line: value.line,
                            value: key.clone(),
                        },
                        value,
                    )
                });
                Kind::Table(entries.collect())
            }
        };
        Self { line, kind }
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

/// The tree of `data`, and a collector that names each mistake by its path from `root`.
pub(crate) fn from_data(root: &str, data: &serde_json::Value) -> (Value, Mistakes) {
    let mut paths = Vec::new();
    let value = Value::from_json(data, root.to_owned(), &mut paths);
    (value, Mistakes::at_paths(root, paths))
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
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Error::Input(vec![Diagnostic {
            file: file.to_owned(),
            line: 1 + before.matches('\n').count(),
            cause: "it holds a zero byte, as UTF-16 without a byte-order mark does".into(),
            help: "save the file as UTF-8".into(),
        }]));
    }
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
///
/// As in Kubernetes' `YAMLOrJSONDecoder`, the first character tells JSON, which is far quicker.
pub(crate) fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, (usize, &'static str)> {
    if text.trim_start().starts_with(['{', '[']) {
        let objects = serde_json::Deserializer::from_str(text).into_iter();
        return objects
            .collect::<Result<_, _>>()
            .map_err(|error| (error.line(), "JSON"));
    }
    serde_saphyr::from_multiple_with_options(text, unbounded_yaml())
        .map_err(|error| (error.location().map_or(1, |at| at.line() as usize), "YAML"))
}

/// For a file whose size is limited already. The defaults for aliases and depth stay.
pub(crate) fn unbounded_yaml() -> serde_saphyr::Options {
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_total_scalar_bytes: 1 << 30,
            max_reader_input_bytes: None,
        },
    }
}

/// The text, with `\n` for every line ending. Stray bytes are harmless in a comment, and
/// [`Field::text`] refuses a value that held any.
pub(crate) fn decode(bytes: &[u8]) -> String {
    match text::decode(bytes) {
        text if text.contains('\r') => text.replace("\r\n", "\n").replace('\r', "\n"),
        text => text.into_owned(),
    }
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
