//! `restart-needed`: a process has not taken up its settings or its files as they are now.

use std::time::Duration;

use super::Servers;
use crate::base::groups::distinct;
use crate::base::text::list;
use crate::base::timestamp::describe_span;
use crate::judge::Judge;
use crate::model::servers::program::CLIENT_CERTIFICATE;
use crate::model::servers::{Kind, Server};
use crate::report::{Code, Finding, Severity};

impl Servers<'_> {
    pub(super) fn check_staleness(&mut self, judge: &mut Judge) {
        for index in 0..self.all.len() {
            // A restart is part of those findings' fix, and would do harm before it.
            let is_flawed = self.flaws.keys().any(|(flawed, _)| *flawed == index);
            if let Some(finding) = self
                .outdated(index, self.server(index))
                .filter(|_| !is_flawed)
            {
                self.stale.insert(index, judge.state(finding));
            }
        }
    }

    fn outdated(&self, index: usize, server: &Server) -> Option<Finding> {
        let process = server.process.as_ref()?;
        let newer = Vec::from_iter(server.settings.iter().filter(|setting| setting.is_newer));
        let files = distinct(newer.iter().filter_map(|setting| setting.path.as_deref()));
        let settings = process
            .outdated
            .iter()
            .map(|flag| server.get(flag).map_or(flag.as_str(), |own| &own.name));
        let changed = Some(list(distinct(files.iter().copied().chain(settings))))
            .filter(|changed| !changed.is_empty())?;
        let age = Duration::from_secs(process.age);
        let mut finding = Finding::warning(
            Code::RestartNeeded,
            format!(
                "{} has not taken up the change to {changed}",
                self.name(index)
            ),
        )
        .detail(format!(
            "process {} has run for {}, and reads that only at start",
            process.id,
            describe_span(age)
        ));
        let renewed = self
            .leaf((index, CLIENT_CERTIFICATE))
            .filter(|_| newer.iter().any(|setting| setting.kind == Kind::Kubeconfig));
        if renewed.is_some_and(|leaf| age > leaf.not_after().since(leaf.not_before())) {
            finding.severity = Severity::Error;
            finding = finding.detail("that is longer than such a certificate lasts, so the one in its memory has expired");
        }
        let subjects = if files.is_empty() {
            vec![server.source.as_str()]
        } else {
            files
        };
        Some(finding.about(subjects).fix(format!(
            "once no finding is about its files, {}",
            server.restart(false)
        )))
    }
}
