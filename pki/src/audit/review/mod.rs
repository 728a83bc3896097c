//! Puts a survey's questions to the judge, and adds what only files can show.

mod chains;
mod coverage;
mod files;
mod findings;
mod inventory;
mod keys;
mod kinds;
mod loose;
mod nodes;
mod presented;

use std::sync::OnceLock;

use rayon::prelude::*;

use super::Audit;
use super::survey::Survey;
use crate::blueprint::Blueprint;
use crate::checks::files::FileKind;
use crate::checks::{Judge, check_settings};
use crate::error::Error;
use crate::progress::Stage;
use crate::report::{Code, Finding, Report};
use crate::settings::Settings;
use crate::{Timestamp, membership, text};
use findings::Findings;
use kinds::Kinds;
use presented::Presented;

/// All that the checks on files may look at.
struct Review<'a> {
    audit: &'a Audit,
    survey: &'a Survey<'a>,
    /// In order of path.
    leaves: Vec<Presented<'a>>,
    /// Worked out only when there is advice to give.
    kinds: OnceLock<Kinds>,
}

pub(super) fn review(audit: &Audit, survey: &Survey<'_>, at: Timestamp) -> Result<Report, Error> {
    // This checks the signatures on every core. Certificates remember the answers for the judge.
    let stage = Stage::begin("checking certificates", survey.leaves.len());
    let present = |leaf| stage.step(Presented::new(leaf, survey, audit.purpose.is_some(), at));
    let leaves = survey.leaves.par_iter().map(present).collect();
    let review = Review {
        audit,
        survey,
        leaves,
        kinds: OnceLock::new(),
    };

    let mut findings = Findings::default();
    for (what, why) in &survey.sources.skipped {
        findings.skip(what, why);
    }
    files::check(&review, &mut findings);
    keys::check(&review, &mut findings);
    loose::check(&review, &mut findings);
    nodes::check(&review, &mut findings);
    let mut judge = Judge::new(audit.cluster.as_ref().map(|cluster| &*cluster.0), at);
    findings.hand_to(&mut judge);
    chains::ask(&review, &mut judge);
    let mut has_settings = false;
    if let Some(cluster) = &audit.cluster {
        let blueprint = Blueprint::expand(&cluster.0)?;
        let settings = survey.sources.settings_in(|path| !survey.is_left_out(path));
        check_settings(
            &mut judge,
            Some(&blueprint),
            &settings,
            &membership::Survey::default(),
        );
        has_settings = settings.iter().any(Settings::can_be_judged);
    }

    let (mut report, certificates) =
        rayon::join(|| judge.conclude("audit"), || inventory::list(&review));
    report
        .findings
        .iter_mut()
        .for_each(|finding| review.advise_renewal(finding));
    report.certificates = certificates;
    let has_no_leaf = review
        .leaves
        .iter()
        .all(|presented| presented.chain.is_empty());
    if report.ok
        && ((report.certificates.is_empty() && !has_settings)
            || (has_no_leaf && audit.is_about_leaves()))
    {
        let unread = report
            .skipped
            .iter()
            .map(|one| format!("{}: {}", one.what, one.why));
        let why = match text::list(unread) {
            none if none.is_empty() => "there is no certificate to judge in what was given".into(),
            unread => unread,
        };
        return Err(Error::NothingToCheck { why });
    }
    Ok(report)
}

impl Review<'_> {
    fn leaf_at(&self, path: &str) -> Option<usize> {
        self.leaves
            .binary_search_by_key(&path, Presented::path)
            .ok()
    }

    fn kind_of(&self, path: &str) -> FileKind {
        let kinds = || Kinds::new(self.survey, &self.leaves);
        self.kinds.get_or_init(kinds).of(path)
    }

    /// Adds the installer's own way to renew a leaf.
    fn advise_renewal(&self, finding: &mut Finding) {
        let leaf = finding.subjects.first().and_then(|path| self.leaf_at(path));
        let site = leaf.and_then(|index| self.leaves[index].leaf.site);
        let advice = site.and_then(|site| self.survey.sites[site].layout.renew.as_ref());
        if let (Code::Expired | Code::ExpiresSoon, Some(advice)) = (finding.code, advice) {
            finding.fix = format!("{}; {advice}", finding.fix);
        }
    }

    /// Whether the user asked for Go's verdict, so that only what Go refuses is an error.
    fn is_strict(&self) -> bool {
        self.audit.purpose.is_some()
    }
}
