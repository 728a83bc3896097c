//! How a program is started: its words, its variables, and what surrounds it.

use std::cell::Cell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Place, Runner, Setting, Syntax};
use crate::model::files::paths;
use crate::model::settings::Variables;

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) source: String,
    pub(crate) runner: Runner,
    /// The whole command, with any wrapper.
    pub(crate) words: Vec<Word>,
    /// Of two with one name, the later counts.
    pub(crate) variables: Vec<Variable>,
    /// Settings that are neither words nor variables. They count before both.
    pub(crate) given: Vec<Setting>,
    pub(crate) mounts: Option<Vec<Mount>>,
    pub(crate) is_bridged: bool,
    pub(crate) account: Option<Account>,
    pub(crate) dir: Option<String>,
    pub(crate) image: Option<String>,
    pub(crate) unread: Vec<(String, String)>,
    /// How many more statements may be read, in all the scripts that lead from one file.
    pub(crate) budget: Rc<Cell<usize>>,
}

#[derive(Clone)]
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) place: Place,
    pub(crate) syntax: Syntax,
    /// It is a line of an `EnvironmentFile` that starts with `export`, which systemd passes over.
    pub(crate) is_exported: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub(crate) inside: String,
    /// None for a volume that is no folder of the host.
    pub(crate) outside: Option<String>,
}

/// Names or numbers.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) user: String,
    pub(crate) groups: Vec<String>,
}

/// The files that settings refer to.
pub(crate) trait Texts {
    /// The file at `path` on the host that `from` is from.
    fn read(&self, from: &str, path: &str) -> Text;

    /// The paths in that folder, in order.
    fn list(&self, from: &str, folder: &str) -> Vec<String>;
}

pub(crate) enum Text {
    /// What findings call it, and what it holds.
    Read(String, String),
    Missing,
    /// Why it is not known.
    Unread(String),
}

impl Launch {
    pub(crate) fn new(source: &str, runner: Runner) -> Self {
        Self {
            source: source.to_owned(),
            runner,
            words: Vec::new(),
            variables: Vec::new(),
            given: Vec::new(),
            mounts: None,
            is_bridged: false,
            account: None,
            dir: None,
            image: None,
            unread: Vec::new(),
            budget: Rc::new(Cell::new(20_000)),
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&Variable> {
        (self.variables.iter().rev()).find(|one| one.name == name && !one.is_exported)
    }

    /// False if the budget has run out.
    pub(super) fn spend(&self, statements: usize) -> bool {
        self.budget
            .replace(self.budget.get().saturating_sub(statements))
            > 0
    }
}

impl Mount {
    /// From `SOURCE:TARGET[:MODE]`. A relative source starts at `dir`.
    pub(super) fn parse(text: &str, dir: Option<&str>) -> Option<Self> {
        let mut parts = text.split(':');
        let (source, target) = (parts.next()?, parts.next()?);
        let is_folder = source.starts_with(['/', '.']) && !source.contains('$');
        Some(Self {
            inside: paths::of(target.as_ref()),
            outside: is_folder
                .then(|| paths::of(paths::join(dir.unwrap_or_default(), source).as_ref())),
        })
    }
}

impl Account {
    /// From `USER[:GROUP]`.
    pub(super) fn parse(text: &str) -> Self {
        let mut parts = text.split(':').map(str::to_owned);
        let user = parts.next().unwrap_or_default();
        let groups = parts.collect();
        Self { user, groups }
    }
}

impl Word {
    pub(crate) fn new(text: impl Into<String>, place: &Place) -> Self {
        let (text, place) = (text.into(), place.clone());
        Self { text, place }
    }
}

impl Variable {
    pub(crate) fn new(name: &str, value: &str, place: &Place) -> Self {
        Self {
            name: name.to_owned(),
            value: value.to_owned(),
            place: place.clone(),
            syntax: Syntax::Equals,
            is_exported: false,
        }
    }

    pub(crate) fn written_as(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    /// From `NAME=value`.
    pub(crate) fn parse(text: &str, place: &Place) -> Option<Self> {
        let (name, value) = text.split_once('=')?;
        is_variable_name(name).then(|| Self::new(name, value, place))
    }
}

/// The values that a program started with `variables` would see.
pub(super) fn expander(variables: &[Variable]) -> Variables {
    let mut known = Variables::default();
    for variable in variables.iter().filter(|one| !one.is_exported) {
        known.set(&variable.name, &variable.value);
    }
    known
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Places the words of a command that starts on `first` of a file's `lines`, and may go on below.
/// `offset` is the number of lines before those.
pub(super) fn place_words(
    words: Vec<String>,
    (file, offset): (&str, usize),
    lines: &[&str],
    first: usize,
) -> Vec<Word> {
    /// No command is longer, and a file of many is not searched for each word.
    const REACH: usize = 300;
    let mut at = first;
    let place = |text: String| {
        let name = text.split('=').next().unwrap_or_default();
        let holds = |index: &usize| {
            let mut parts = lines[*index].split([' ', '\t', '=', '"', '\'', '\\', '(']);
            !lines[*index].trim_start().starts_with('#') && parts.any(|part| part == name)
        };
        let below = (at..lines.len().min(first + REACH)).find(holds);
        // A flag that is not in the command came from a variable above it.
        let above = || (first.saturating_sub(REACH)..first).rev().find(holds);
        let line = match name.starts_with('-') {
            true => below
                .inspect(|found| at = *found)
                .or_else(above)
                .unwrap_or(at),
            false => at,
        };
        Word::new(text, &Place::new(file, offset + line + 1))
    };
    words.into_iter().take(4 * REACH).map(place).collect()
}

/// Paths with their texts.
#[cfg(any(test, fuzzing))]
pub(crate) struct Held<'a>(pub(crate) &'a [(&'a str, &'a str)]);

#[cfg(any(test, fuzzing))]
impl Texts for Held<'_> {
    fn read(&self, _: &str, path: &str) -> Text {
        let found = self.0.iter().find(|(name, _)| *name == path);
        found.map_or(Text::Missing, |(name, text)| {
            Text::Read((*name).into(), (*text).into())
        })
    }

    fn list(&self, _: &str, folder: &str) -> Vec<String> {
        let names = self.0.iter().map(|(name, _)| (*name).to_owned());
        names.filter(|name| paths::parent(name) == folder).collect()
    }
}
