//! What keeps Go from loading a topology's files: `file-missing`, `file-damaged` and the key codes.

mod advice;
mod certificates;
mod findings;
mod keys;
mod presented;
mod revocation_lists;
mod shared_keys;

use std::collections::HashMap;

use rayon::prelude::*;

pub(crate) use advice::{IN_STAGES, sign_ca_again};
pub(crate) use findings::damaged;
pub(crate) use presented::Presented;

use super::{CauseId, Judge};
use crate::base::groups::distinct;
use crate::base::progress::Stage;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::model::files::{Files, Item};
use crate::model::topology::{FileRef, Topology};
use crate::report::{Code, Finding, Severity};

/// A topology, with what its files hold.
pub(crate) struct Review<'a> {
    pub(crate) topology: &'a Topology<'a>,
    pub(crate) files: &'a Files,
    /// One for each of the topology's pairs.
    pub(crate) leaves: Vec<Presented<'a>>,
    /// The user asked for Go's verdict, so only what Go refuses is an error.
    pub(crate) is_strict: bool,
}

/// By the name of a file: why its reader would fail on it.
pub(super) type Flaws = HashMap<String, Vec<CauseId>>;

impl<'a> Review<'a> {
    /// This checks the signatures on every core. Certificates remember the answers for the judge.
    pub(crate) fn new(
        topology: &'a Topology,
        files: &'a Files,
        is_strict: bool,
        at: Timestamp,
    ) -> Self {
        let stage = Stage::begin("checking certificates", topology.pairs.len());
        let present = |pair| stage.step(Presented::new(pair, files, is_strict, at));
        Self {
            leaves: topology
                .pairs
                .par_iter()
                .with_max_len(64)
                .map(present)
                .collect(),
            topology,
            files,
            is_strict,
        }
    }

    pub(super) fn check_files(&self, judge: &mut Judge) -> Flaws {
        let mut findings = Findings::default();
        certificates::check(self, &mut findings);
        keys::check(self, &mut findings);
        shared_keys::check(self, &mut findings);
        revocation_lists::check(self, &mut findings);
        let mut flaws = Flaws::new();
        for (finding, breaks_links) in findings.all {
            let is_fatal = breaks_links && finding.severity == Severity::Error;
            let subjects = finding.subjects.clone();
            // A layout and a setting may both name the file.
            let headline = finding.headline().to_owned();
            let cause = judge.state_once(&headline, finding);
            for name in subjects.into_iter().filter(|_| is_fatal) {
                flaws.entry(name).or_default().push(cause);
            }
        }
        if !findings.sealed.is_empty() {
            let why = "encrypted with age, and so not compared with any certificate";
            judge.skip(list(distinct(&findings.sealed)), why);
        }
        for (what, why) in findings.skipped {
            judge.skip(what, why);
        }
        flaws
    }

    pub(crate) fn item(&self, file: &FileRef) -> Option<&'a Item> {
        self.files.items.get(&file.path)
    }
}

/// Gathered so that a file that is met in several roles is reported once.
#[derive(Default)]
struct Findings {
    all: Vec<(Finding, bool)>,
    places: HashMap<(Code, String), usize>,
    skipped: Vec<(String, String)>,
    /// Files of an encrypted store that were not opened.
    sealed: Vec<String>,
}

impl Findings {
    /// For a flaw that, if it is an error, stops every handshake that uses the file.
    fn add(&mut self, finding: Finding) {
        self.insert(finding, true);
    }

    /// For one that no handshake notices.
    fn add_harmless(&mut self, finding: Finding) {
        self.insert(finding, false);
    }

    /// Of findings with one code and headline, the gravest stays.
    fn insert(&mut self, finding: Finding, breaks_links: bool) {
        let key = (finding.code, finding.headline().to_owned());
        let place = *self.places.entry(key).or_insert(self.all.len());
        match self.all.get_mut(place) {
            Some((first, _)) if first.severity < finding.severity => *first = finding,
            Some(_) => {}
            None => self.all.push((finding, breaks_links)),
        }
    }

    fn skip(&mut self, what: &str, why: impl Into<String>) {
        self.skipped.push((what.to_owned(), why.into()));
    }
}
