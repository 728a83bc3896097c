//! Why an operation could not run. What is wrong with a cluster is a finding, not an error.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::base::text::{self, printable};
use crate::base::timestamp::Timestamp;

/// Why an operation could not run. Nothing was written, unless the variant says so.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Every mistake in a cluster file or a profile.
    #[error("{}", text::join(.0, "\n"))]
    Input(Vec<Diagnostic>),

    /// An input is larger than certspan handles.
    #[error("{} is past the limit of {limit}", printable(what))]
    #[non_exhaustive]
    Limit {
        /// The input.
        what: String,
        /// The limit, with its unit.
        limit: &'static str,
    },

    /// An option's value cannot be used.
    #[error("{}\n  help: {}", printable(cause), printable(help))]
    #[non_exhaustive]
    Argument {
        /// What is wrong with it.
        cause: String,
        /// What to give instead.
        help: String,
    },

    /// There was nothing to judge, which must not look like a pass.
    #[error("nothing found to check: {}", printable(why))]
    #[non_exhaustive]
    NothingToCheck {
        /// What was looked for.
        why: String,
    },

    /// A CA cannot be used.
    #[error("CA \"{name}\" {problem}\n  help: {}", problem.help(name))]
    #[non_exhaustive]
    Ca {
        /// Its name in the profile.
        name: String,
        /// What is wrong with it.
        problem: CaProblem,
    },

    /// A cluster cannot be adopted without the key of one of its CAs, which no host has.
    #[error(
        "no host has the key of the CA {}\n  help: give it with --ca-key FILE. Without it nothing \
         can be signed that the members trust",
        printable(subject)
    )]
    #[non_exhaustive]
    CaKeyNeeded {
        /// That CA's subject.
        subject: String,
    },

    /// The store has nodes that the cluster file does not mention.
    #[error(
        "the store has {}, which the cluster file does not list\n  help: correct the name; if \
         the node is gone for good, list it with `retired = true`",
        printable(&text::list(names))
    )]
    #[non_exhaustive]
    NodesUnlisted {
        /// Their names.
        names: Vec<String>,
    },

    /// The store was written for another cluster or profile.
    #[error(
        "the store belongs to {what} {stored:?}, not {wanted:?}\n  help: name this cluster's own \
         directory with --dir; if only the name has changed, edit \"{what}\" in state.json"
    )]
    #[non_exhaustive]
    OtherStore {
        /// `cluster` or `profile`.
        what: &'static str,
        /// The store's name for it.
        stored: String,
        /// The cluster file's name for it.
        wanted: String,
    },

    /// The store was written by a later release.
    #[error(
        "the store has format {found}, and this release reads formats up to {known}\n  help: \
         upgrade certspan"
    )]
    #[non_exhaustive]
    NewerStore {
        /// The store's format.
        found: u64,
        /// The latest format that this release reads.
        known: u64,
    },

    /// A file is not what it has to be.
    #[error(
        "{}: {}\n  help: {}",
        printable(path),
        printable(cause),
        printable(help)
    )]
    #[non_exhaustive]
    Unusable {
        /// The file.
        path: String,
        /// What is wrong with it.
        cause: String,
        /// What to do about it.
        help: String,
    },

    /// Another process is writing to the store, or applying to one of the hosts.
    #[error(
        "{} is locked by another certspan\n  help: wait for it to end, then run this again",
        shown(path)
    )]
    #[non_exhaustive]
    Locked {
        /// The store, or the host.
        path: PathBuf,
    },

    /// The operating system refused. If a store was being written, each of its folders is whole
    /// and the next run finishes the job.
    #[error("cannot {action} {}: {source}", shown(path))]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file, folder or socket address.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },

    /// A key or a signature could not be made.
    #[error("cannot make {}: {source}", printable(what))]
    #[non_exhaustive]
    Crypto {
        /// What was being made.
        what: String,
        /// The failure. [`Error::signer_error`] finds a [`Signer`](crate::Signer)'s own in it.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    /// The error of type `E` that a [`Signer`](crate::Signer) failed with, or that caused its
    /// failure. Use it to tell an outage, which is worth a retry, from a refusal.
    pub fn signer_error<E: std::error::Error + 'static>(&self) -> Option<&E> {
        let Self::Crypto { source, .. } = self else {
            return None;
        };
        let first: &(dyn std::error::Error + 'static) = &**source;
        std::iter::successors(Some(first), |error| error.source())
            .find_map(|error| error.downcast_ref())
    }

    /// Makes an [`Error::Io`] that reads "cannot `action` `path`", as an argument to `map_err`.
    /// With it a callback, such as [`Store::update`](crate::Store::update)'s, can fail.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            action,
            path: path.to_owned(),
            source,
        }
    }

    pub(crate) fn crypto<E>(what: &str) -> impl FnOnce(E) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        move |source| Self::Crypto {
            what: what.to_owned(),
            source: Box::new(source),
        }
    }

    /// Makes an [`Error::Argument`]: what is wrong with a value, and what to give instead.
    pub fn argument(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Argument {
            cause: cause.into(),
            help: help.into(),
        }
    }

    /// `name` is none of the `known` things of this kind.
    pub(crate) fn unknown<'a>(
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
    ) -> Self {
        Self::argument(
            format!("there is no {kind} {name:?}"),
            text::suggest(name, known),
        )
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// What keeps a CA from signing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CaProblem {
    /// The store has no such CA.
    #[error("is not in the store")]
    Missing,
    /// A request for its certificate was made, and the answer has not been imported.
    #[error("is waiting for the answer to its request")]
    Requested,
    /// Its key is there, without a certificate.
    #[error("has a key but no certificate")]
    CertificateMissing,
    /// Its certificate is there, without a key.
    #[error("has a certificate but no key")]
    KeyMissing,
    /// The key is not the certificate's.
    #[error("has a key that does not match its certificate")]
    KeyMismatch,
    /// One of its files cannot be read; the text says which and why.
    #[error("cannot be read: {}", printable(.0))]
    Unreadable(String),
    /// It expired at this time.
    #[error("expired at {0}")]
    Expired(Timestamp),
    /// It is not valid until this time.
    #[error("is not valid until {0}")]
    NotYetValid(Timestamp),
    /// Go would refuse what it signs; the text says why.
    #[error("cannot sign what the cluster needs: {}", printable(.0))]
    Unfit(String),
}

impl CaProblem {
    fn help(&self, name: &str) -> String {
        match self {
            Self::Missing => {
                "for a cluster that runs, check --dir, restore the store, or take the cluster's own \
                 CAs with `certspan adopt` or `certspan ca import`; only for a new cluster, add --create-ca".into()
            }
            Self::Requested => format!(
                "run `certspan ca import {name} --cert FILE`; to give the request up, delete \
                 ca/{name}/requested.key or requested.signer"
            ),
            Self::CertificateMissing => {
                format!("restore ca/{name}/ca.crt; every node that trusts this CA has a copy")
            }
            Self::KeyMissing | Self::KeyMismatch | Self::Unreadable(_) => {
                format!("restore that file of ca/{name} from a backup, and keep the others; certspan never replaces a CA by itself")
            }
            Self::Expired(_) => {
                format!(
                    "check this host's clock. If it is right, nothing that this CA signed works. A renewed certificate for the same key cures that: `certspan ca import {name} --cert FILE`. Otherwise move ca/{name} out of the store, bring its successor with `certspan ca import {name}` or make a self-signed one with `certspan issue --create-ca`, then copy to and restart every node"
                )
            }
            Self::NotYetValid(_) => "check this host's clock and time zone".into(),
            Self::Unfit(_) => {
                "use another CA, or have this one signed again without that fault".into()
            }
        }
    }
}

/// One mistake in a cluster or a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The file's name or, for a cluster that came from no file, the path of the value, like
    /// `cluster.nodes["cp1"].addresses[0]`.
    pub file: String,
    /// The line, counted from 1; 0 if there is no file.
    pub line: usize,
    /// What is wrong.
    pub cause: String,
    /// What to write instead.
    pub help: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        if self.line > 0 {
            write!(f, ":{}", self.line)?;
        }
        let (cause, help) = (printable(&self.cause), printable(&self.help));
        write!(f, ": {cause}\n  help: {help}")
    }
}
