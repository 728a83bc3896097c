//! Reading typed values out of the tree, collecting every mistake instead of stopping at one.

use std::cell::RefCell;
use std::time::Duration;

use super::{Kind, Value};
use crate::base::error::{Diagnostic, Error};
use crate::base::name::{Hostname, NameError};
use crate::base::text;
use crate::base::timestamp::parse_duration;

const MOST_LISTED: usize = 1_000;

#[derive(Clone, Debug)]
pub(crate) struct Located<T> {
    pub(crate) line: usize,
    pub(crate) value: T,
}

/// The mistakes found so far in one file.
pub(crate) struct Mistakes {
    file: String,
    /// For data from no file: the path of the value that each "line" stands for.
    paths: Vec<String>,
    found: RefCell<Vec<Diagnostic>>,
}

impl Mistakes {
    pub(crate) fn new(file: &str) -> Self {
        Self::at_paths(file, Vec::new())
    }

    pub(super) fn at_paths(root: &str, paths: Vec<String>) -> Self {
        Self {
            file: root.to_owned(),
            paths,
            found: RefCell::default(),
        }
    }

    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    /// How a message points at another value: `line 7`, or its path.
    pub(crate) fn place(&self, line: usize) -> String {
        (self.paths.get(line).cloned()).unwrap_or_else(|| format!("line {line}"))
    }

    pub(crate) fn root<'a>(&'a self, value: &'a Value) -> Field<'a> {
        Field {
            key: "the file",
            value,
            mistakes: self,
        }
    }

    pub(crate) fn add(&self, line: usize, cause: impl Into<String>, help: impl Into<String>) {
        self.found.borrow_mut().push(Diagnostic {
            file: self.file.clone(),
            line,
            cause: cause.into(),
            help: help.into(),
        });
    }

    pub(crate) fn count(&self) -> usize {
        self.found.borrow().len()
    }

    /// `read`, if it came with no mistake.
    pub(crate) fn finish<T>(&self, read: Option<T>) -> Result<T, Error> {
        let mut found = self.found.take();
        found.sort_by_key(|mistake| mistake.line);
        let more = found.len().saturating_sub(MOST_LISTED);
        found.truncate(MOST_LISTED + 1);
        if let Some(next) = found.get_mut(MOST_LISTED).filter(|_| more > 1) {
            next.cause = format!("{more} more mistakes follow from here");
            next.help = "mend those above, and run this again".into();
        }
        for mistake in &mut found {
            if let Some(path) = self.paths.get(mistake.line) {
                (mistake.file, mistake.line) = (path.clone(), 0);
            }
        }
        read.filter(|_| found.is_empty()).ok_or(Error::Input(found))
    }
}

/// One value. Each reader returns `None` after recording why.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    key: &'a str,
    value: &'a Value,
    mistakes: &'a Mistakes,
}

impl<'a> Field<'a> {
    pub(crate) fn key(self) -> &'a str {
        self.key
    }

    pub(crate) fn line(self) -> usize {
        self.value.line
    }

    pub(crate) fn refuse<T>(self, cause: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.mistakes.add(self.line(), cause, help);
        None
    }

    /// The text as written, for templates, whose white space counts.
    pub(crate) fn verbatim(self) -> Option<&'a str> {
        match &self.value.kind {
            Kind::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => self.refuse(
                format!("`{}` is not valid UTF-8", self.key),
                "save the file as UTF-8",
            ),
            Kind::Text(text) => Some(text),
            _ => self.mistyped("text", "put it in quotes"),
        }
    }

    /// One line of text, trimmed and not empty.
    pub(crate) fn text(self) -> Option<&'a str> {
        match self.verbatim()?.trim() {
            "" => self.refuse(
                format!("`{}` is empty", self.key),
                "give a value, or remove it",
            ),
            text if text::printable(text) != text => self.refuse(
                format!("`{}` holds a control character", self.key),
                "keep it to one line of ordinary text",
            ),
            text => Some(text),
        }
    }

    pub(crate) fn parsed<T>(self, parse: fn(&str) -> Result<T, NameError>) -> Option<Located<T>> {
        match parse(self.verbatim()?) {
            Ok(value) => Some(self.locate(value)),
            Err(error) => self.refuse(error.cause, error.help),
        }
    }

    pub(crate) fn locate<T>(self, value: T) -> Located<T> {
        let line = self.line();
        Located { line, value }
    }

    /// The index of this text among `names`, whatever its case.
    pub(crate) fn position<'n>(
        self,
        kind: &str,
        names: impl IntoIterator<Item = &'n str> + Clone,
    ) -> Option<usize> {
        let word = self.text()?;
        let found = (names.clone().into_iter()).position(|name| name.eq_ignore_ascii_case(word));
        found.or_else(|| {
            self.refuse(
                format!("unknown {kind} {word:?}"),
                text::suggest(word, names),
            )
        })
    }

    pub(crate) fn choice<T: Copy>(self, kind: &str, choices: &[(&str, T)]) -> Option<T> {
        let index = self.position(kind, choices.iter().map(|(name, _)| *name))?;
        Some(choices[index].1)
    }

    pub(crate) fn flag(self) -> Option<bool> {
        match &self.value.kind {
            Kind::Flag(flag) => Some(*flag),
            _ => self.mistyped("true or false", "write true or false, without quotes"),
        }
    }

    pub(crate) fn integer(self) -> Option<i64> {
        match &self.value.kind {
            Kind::Integer(number) => Some(*number),
            _ => self.mistyped("a whole number", "write digits, without quotes"),
        }
    }

    pub(crate) fn port(self) -> Option<u16> {
        let number = self.integer()?;
        (u16::try_from(number).ok().filter(|port| *port != 0))
            .or_else(|| self.refuse(format!("{number} is not a port"), "use 1 to 65535"))
    }

    pub(crate) fn span(self) -> Option<Duration> {
        const HELP: &str = "write a number and a unit in quotes, like \"365d\"";
        if !matches!(self.value.kind, Kind::Text(_)) {
            return self.mistyped("a span of time", HELP);
        }
        match parse_duration(self.text()?) {
            Ok(span) if span.as_secs() > 0 => Some(span),
            Ok(_) => self.refuse(format!("`{}` is under a second", self.key), HELP),
            Err(error) => self.refuse(error.to_string(), HELP),
        }
    }

    /// The items of a list. A lone value is a list of one.
    pub(crate) fn items(self) -> impl Iterator<Item = Field<'a>> {
        let items = match &self.value.kind {
            Kind::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self.value),
        };
        items.iter().map(move |value| Field { value, ..self })
    }

    /// The entries of a table whose keys are the writer's own.
    pub(crate) fn entries(self) -> Vec<Field<'a>> {
        let entries = self.table_entries().unwrap_or_default();
        entries.iter().map(|entry| self.child(entry)).collect()
    }

    /// A table that may hold only `keys`. `what` names it in messages.
    pub(crate) fn table(self, what: &'static str, keys: &[&'static str]) -> Option<Table<'a>> {
        let entries = self.table_entries()?;
        let mut misspelt = Vec::new();
        for (key, _) in entries {
            if keys.contains(&key.value.as_str()) {
                continue;
            }
            let near = text::nearest(&key.value, keys.iter().copied());
            misspelt.extend(near);
            self.mistakes.add(
                key.line,
                format!("unknown key {:?} in {what}", key.value),
                match near {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("its keys are: {}", keys.join(", ")),
                },
            );
        }
        Some(Table {
            field: self,
            what,
            misspelt,
        })
    }

    /// Checks `version` before any other key, since another version's keys mean nothing here.
    pub(crate) fn require_version(self, known: i64) -> Option<()> {
        let Some(field) = self.peek("version") else {
            return Some(());
        };
        match field.integer() {
            Some(found) if found != known => field.refuse(
                format!("unknown version {found}"),
                format!(
                    "this release reads `version = {known}`; a later one needs a later certspan"
                ),
            ),
            _ => Some(()),
        }
    }

    /// A table's entry, with no complaint if there is none.
    pub(crate) fn peek(self, key: &str) -> Option<Self> {
        let Kind::Table(entries) = &self.value.kind else {
            return None;
        };
        (entries.iter())
            .find(|(name, value)| name.value == key && !matches!(value.kind, Kind::Null))
            .map(|entry| self.child(entry))
    }

    /// The trimmed text, with no complaint if it is something else.
    pub(crate) fn peek_text(self) -> Option<&'a str> {
        match &self.value.kind {
            Kind::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    fn table_entries(self) -> Option<&'a [(Located<String>, Value)]> {
        match &self.value.kind {
            Kind::Table(entries) => Some(entries),
            _ => self.mistyped("a table", "write it as keys with values"),
        }
    }

    fn child(self, (key, value): &'a (Located<String>, Value)) -> Self {
        let key = key.value.as_str();
        Self { key, value, ..self }
    }

    fn mistyped<T>(self, wanted: &str, help: &str) -> Option<T> {
        let found = match &self.value.kind {
            Kind::Null => "nothing",
            Kind::Flag(_) => "true or false",
            Kind::Integer(_) => "a number",
            Kind::Text(_) => "text",
            Kind::Other(description) => description,
            Kind::List(_) => "a list",
            Kind::Table(_) => "a table",
        };
        self.refuse(format!("{} must be {wanted}, not {found}", self.key), help)
    }
}

pub(crate) struct Table<'a> {
    field: Field<'a>,
    what: &'static str,
    /// Keys that an unknown key was probably meant to be.
    misspelt: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub(crate) fn line(&self) -> usize {
        self.field.line()
    }

    pub(crate) fn refuse<T>(&self, cause: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.field.refuse(cause, help)
    }

    pub(crate) fn get(&self, key: &str) -> Option<Field<'a>> {
        self.field.peek(key)
    }

    pub(crate) fn require(&self, key: &str) -> Option<Field<'a>> {
        let field = self.get(key);
        if field.is_none() && !self.misspelt.contains(&key) {
            return self.refuse(
                format!("{} has no `{key}`", self.what),
                format!("add `{key}`"),
            );
        }
        field
    }

    /// The required `name`.
    pub(crate) fn name(&self) -> Option<Located<Hostname>> {
        self.require("name")?.parsed(Hostname::parse)
    }

    pub(crate) fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.text()
    }

    pub(crate) fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(Field::flag).unwrap_or(false)
    }

    /// The items of a list that `read` takes; none if the key is absent.
    pub(crate) fn list<T>(&self, key: &str, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        let items = self.get(key).into_iter().flat_map(Field::items);
        items.filter_map(read).collect()
    }

    /// Like [`Self::list`], for a list that may not be empty.
    pub(crate) fn require_list<T>(
        &self,
        key: &str,
        read: impl FnMut(Field<'a>) -> Option<T>,
    ) -> Vec<T> {
        if let Some(field) = self.require(key)
            && field.items().next().is_none()
        {
            field.refuse::<()>(format!("`{key}` is empty"), "list at least one");
        }
        self.list(key, read)
    }
}
