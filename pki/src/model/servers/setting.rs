//! One setting, as the user wrote it and where.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub(crate) flag: String,
    pub(crate) kind: Kind,
    /// The flag, variable or key.
    pub(crate) name: String,
    pub(crate) syntax: Syntax,
    /// With variables filled in. A list is joined by commas.
    pub(crate) value: String,
    pub(crate) place: Place,
    pub(crate) ignored: Option<Ignored>,
    /// The key of its file among those that were read, if it is known where that is or should be.
    pub(crate) path: Option<String>,
    pub(crate) barrier: Option<Barrier>,
    /// The file has changed since the process read it.
    pub(crate) is_newer: bool,
    /// A finding says that it names the wrong file.
    #[serde(skip)]
    pub(crate) is_reported: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Syntax {
    /// `NAME=value`: a flag or a variable.
    Equals,
    /// `NAME: value`.
    Key,
    /// `value: value`, below the `name:` of a container's variable.
    Value,
    /// The `-data` of this entry of a kubeconfig.
    Embedded(String),
    /// Nobody wrote it.
    Default,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// A file, or a process.
    pub(crate) file: String,
    /// Counted from 1; 0 where there are no lines.
    pub(crate) line: usize,
}

/// Why the program does not take a setting as it was meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ignored {
    /// Reads on from the program's name.
    pub(crate) why: String,
    /// What to write instead; empty if it must go.
    pub(crate) corrected: String,
    /// What the program logs as it exits, if it does.
    pub(crate) fatal: Option<String>,
}

/// The file, or the folder above it, that keeps a server's user out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Barrier {
    pub(crate) path: String,
    pub(crate) is_folder: bool,
    pub(crate) mode: u32,
    pub(crate) owner: String,
    pub(crate) user: String,
}

impl Setting {
    pub(crate) fn new(flag: &str, kind: Kind, name: &str, value: &str, place: Place) -> Self {
        Self {
            flag: flag.to_owned(),
            kind,
            name: name.to_owned(),
            syntax: Syntax::Equals,
            value: value.to_owned(),
            place,
            ignored: None,
            path: None,
            barrier: None,
            is_newer: false,
            is_reported: false,
        }
    }

    pub(crate) fn written_as(self, syntax: Syntax) -> Self {
        Self { syntax, ..self }
    }

    /// False if it depends on a variable or a command that we cannot see.
    pub(crate) fn is_known(&self) -> bool {
        !self.value.contains(['$', '`'])
    }

    /// Its line, with another value.
    pub(crate) fn with(&self, value: &str) -> String {
        match self.syntax {
            Syntax::Equals | Syntax::Default => format!("{}={value}", self.name),
            Syntax::Key => format!("{}: {value}", self.name),
            Syntax::Value => format!("value: {value}"),
            Syntax::Embedded(_) => self.name.clone(),
        }
    }

    pub(crate) fn written(&self) -> String {
        self.with(&self.value)
    }

    /// Its place, and what is written there.
    pub(crate) fn cited(&self) -> String {
        match self.syntax {
            Syntax::Value => format!("{}: {}, {}", self.place, self.name, self.written()),
            _ => format!("{}: {}", self.place, self.written()),
        }
    }
}

impl Place {
    pub(crate) fn new(file: &str, line: usize) -> Self {
        let file = file.to_owned();
        Self { file, line }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}
