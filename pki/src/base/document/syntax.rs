//! Turning each parser's output into the one tree.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error as YamlError, ExternalMessageSource, Spanned};
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::{Kind, Located, MAX_DEPTH, MAX_ENTRIES, Value};

pub(super) enum Refusal {
    TooDeep,
    TooMany,
    Syntax(&'static str, Vec<Located<String>>),
}

pub(super) fn toml(text: &str) -> Result<Value, Refusal> {
    measure_toml(text)?;
    let lines = Lines::of(text);
    let (table, errors) = DeTable::parse_recoverable(text);
    if errors.is_empty() {
        return from_toml(&DeValue::Table(table.into_inner()), 1, &lines, 1);
    }
    let mut mistakes: Vec<_> = (errors.iter())
        .map(|error| Located {
            line: lines.at(error.span().unwrap_or_default().start),
            value: error.message().to_owned(),
        })
        .collect();
    // Further errors on a line only echo its first.
    mistakes.sort_by_key(|mistake| mistake.line);
    mistakes.dedup_by_key(|mistake| mistake.line);
    Err(Refusal::Syntax("TOML", mistakes))
}

/// The parser holds every token before it looks at any, so the limits are checked ahead of it.
/// Its own limit on nesting is higher, and so never reached.
fn measure_toml(text: &str) -> Result<(), Refusal> {
    let (mut entries, mut lines, mut depth, mut dots) = (0, 0, 0usize, 0);
    for (tokens, token) in toml_parser::Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1);
            }
            TokenKind::Dot => dots += 1,
            TokenKind::Newline => (lines, dots) = (lines + 1, 0),
            TokenKind::Comma | TokenKind::Equals => dots = 0,
            TokenKind::Whitespace | TokenKind::Comment | TokenKind::Eof => {}
            _ => entries += 1,
        }
        if depth.max(dots) > MAX_DEPTH {
            return Err(Refusal::TooDeep);
        }
        if entries.max(lines).max(tokens / 8) > MAX_ENTRIES {
            return Err(Refusal::TooMany);
        }
    }
    Ok(())
}

fn from_toml(value: &DeValue, line: usize, lines: &Lines, depth: usize) -> Result<Value, Refusal> {
    if depth > MAX_DEPTH && (value.is_array() || value.is_table()) {
        return Err(Refusal::TooDeep);
    }
    let child = |child: &toml::Spanned<DeValue>| {
        from_toml(
            child.get_ref(),
            lines.at(child.span().start),
            lines,
            depth + 1,
        )
    };
    let kind = match value {
        DeValue::String(text) => Kind::Text(text.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or(Kind::Other("a huge number"), Kind::Integer),
        DeValue::Float(_) => Kind::Other("a fraction"),
        DeValue::Boolean(flag) => Kind::Flag(*flag),
        DeValue::Datetime(_) => Kind::Other("a date"),
        DeValue::Array(items) => Kind::List(items.iter().map(child).collect::<Result<_, _>>()?),
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_by_key(|(key, _)| key.span().start);
            let entries = entries.into_iter().map(|(key, value)| {
                let key = Located {
                    line: lines.at(key.span().start),
                    value: key.get_ref().to_string(),
                };
                Ok((key, child(value)?))
            });
            Kind::Table(entries.collect::<Result<_, _>>()?)
        }
    };
    Ok(Value { line, kind })
}

/// JSON is YAML, whose parser knows lines; serde_json words the mistakes in JSON's terms.
pub(super) fn json(text: &str) -> Result<Value, Refusal> {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Ok(_) => yaml(text),
        Err(error) => Err(one_mistake("JSON", error.line(), error.to_string())),
    }
}

/// On a stack of its own: unoptimised, the parser needs more than a thread's usual 2 MiB to reach
/// the depth limit.
pub(super) fn yaml(text: &str) -> Result<Value, Refusal> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(32 << 20);
        match thread
            .spawn_scoped(scope, || parse_yaml(text))
            .map(|parser| parser.join())
        {
            Ok(Ok(parsed)) => parsed,
            _ => parse_yaml(text),
        }
    })
}

fn parse_yaml(text: &str) -> Result<Value, Refusal> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_ENTRIES,
            max_events: 4 * MAX_ENTRIES,
        },
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        yaml_limit(&error).unwrap_or_else(|| {
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let line = error.location().map_or(1, |at| at.line() as usize);
            one_mistake("YAML", line, cause)
        })
    })
}

fn yaml_limit(error: &YamlError) -> Option<Refusal> {
    match error {
        YamlError::Budget { breach, .. } => match breach {
            BudgetBreach::Depth { .. } => Some(Refusal::TooDeep),
            BudgetBreach::Nodes { .. } => Some(Refusal::TooMany),
            _ => None,
        },
        YamlError::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(error) => {
                matches!(error.kind(), ErrorKind::RecursionLimitExceeded)
                    .then_some(Refusal::TooDeep)
            }
            _ => None,
        },
        YamlError::AliasError { error, .. } => yaml_limit(error),
        _ => None,
    }
}

fn one_mistake(language: &'static str, line: usize, value: String) -> Refusal {
    let line = line.max(1);
    Refusal::Syntax(language, vec![Located { line, value }])
}

/// The offset at which each line starts.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at + 1).collect())
    }

    fn at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|start| *start <= offset)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Located { line, value: kind } = Spanned::deserialize(deserializer)?.into();
        Ok(Self { line, kind })
    }
}

impl<T> From<Spanned<T>> for Located<T> {
    fn from(spanned: Spanned<T>) -> Self {
        Self {
            line: (spanned.referenced.line() as usize).max(1),
            value: spanned.value,
        }
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KindVisitor)
    }
}

struct KindVisitor;

impl<'de> Visitor<'de> for KindVisitor {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(Kind::Null)
    }

    fn visit_none<E>(self) -> Result<Kind, E> {
        Ok(Kind::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Kind, E> {
        Ok(Kind::Flag(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Kind, E> {
        Ok(Kind::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Kind, E> {
        Ok(i64::try_from(number).map_or(Kind::Other("a huge number"), Kind::Integer))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Kind, E> {
        Ok(Kind::Other("a fraction"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Kind, E> {
        Ok(Kind::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Kind, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Kind::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Kind, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Value>()? {
            entries.push((key.into(), value));
        }
        Ok(Kind::Table(entries))
    }
}
