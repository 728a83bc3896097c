//! Findings about files, gathered so that a file met in several roles is reported once.

use std::collections::HashMap;

use crate::checks::Judge;
use crate::report::{Code, Finding};

#[derive(Default)]
pub(super) struct Findings {
    findings: Vec<Finding>,
    places: HashMap<(Code, String), usize>,
    skipped: Vec<(String, String)>,
}

impl Findings {
    /// Of findings with one code and headline, the gravest stays.
    pub(super) fn add(&mut self, finding: Finding) {
        let key = (finding.code, finding.headline().to_owned());
        let place = *self.places.entry(key).or_insert(self.findings.len());
        match self.findings.get_mut(place) {
            Some(first) if first.severity < finding.severity => *first = finding,
            Some(_) => {}
            None => self.findings.push(finding),
        }
    }

    pub(super) fn skip(&mut self, what: &str, why: &str) {
        self.skipped.push((what.to_owned(), why.to_owned()));
    }

    pub(super) fn hand_to(self, judge: &mut Judge<'_>) {
        for finding in self.findings {
            judge.state(finding);
        }
        for (what, why) in self.skipped {
            judge.skip(what, why);
        }
    }
}
