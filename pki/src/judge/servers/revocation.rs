//! A port that lets revoked callers in: it names another CA's list, or none where its fellows do.
//!
//! etcd compares serials alone, so it never complains of either.

use super::Servers;
use super::correction::Correction;
use crate::judge::Judge;
use crate::model::files::{Item, paths};
use crate::model::servers::program::ListenerRule;
use crate::report::{Code, Finding};

impl Servers<'_> {
    pub(super) fn check_revocation(&mut self, judge: &mut Judge) {
        let ports = Vec::from_iter(
            self.each()
                .filter(|(_, server)| server.is_daemon())
                .flat_map(|(index, server)| {
                    let rules = server.program.listeners.iter();
                    rules
                        .filter(|rule| !rule.crl.is_empty())
                        .map(move |rule| (index, rule))
                }),
        );
        let listing = Vec::from_iter(ports.iter().copied().filter(|(index, rule)| {
            let list = self
                .item((*index, &rule.crl))
                .and_then(|item| item.revocations.as_ref());
            list.is_some_and(|list| list.serials().next().is_some())
        }));
        for (index, rule) in ports {
            let found = match self.setting((index, &rule.crl)) {
                Some(_) => self.foreign_list(index, rule),
                None => self.missing_list(index, rule, &listing),
            };
            if let Some(finding) = found {
                self.blame(judge, finding, &[]);
            }
        }
    }

    /// Whether `item` is a list of a CA that the port trusts, or of one in the port's own chain.
    fn is_list_for(&self, item: &Item, index: usize, rule: &'static ListenerRule) -> bool {
        let files = [&rule.trust, &rule.certificate].map(|flag| self.item((index, flag)));
        let mut cas = files.into_iter().flatten().flat_map(Item::certificates);
        (item.revocations.as_ref()).is_some_and(|list| cas.any(|ca| list.is_signed_by(ca)))
    }

    fn foreign_list(&self, index: usize, rule: &'static ListenerRule) -> Option<Finding> {
        let setting = self.setting((index, &rule.crl))?;
        let item = self.item((index, &rule.crl))?;
        self.leaf((index, &rule.trust))?;
        if item.revocations.is_none() || self.is_list_for(item, index, rule) {
            return None;
        }
        let headline = format!(
            "{}: {} names the list of a CA that this port does not trust",
            setting.name,
            self.name(index)
        );
        let [own, trust] = [item, self.item((index, &rule.trust))?]
            .map(|file| paths::file_name(&file.path).split('.').next());
        let (is_namesake, folder) = (own == trust, paths::parent(&item.path));
        let mut near = self.files.starting_with(format!("{folder}/"));
        let finding = match near.find(|own| paths::parent(&own.path) == folder && self.is_list_for(own, index, rule)) {
            // The setting pairs the names rightly, and a crossed one would outlast the mix-up.
            Some(right) if is_namesake => Finding::error(Code::SettingWrong, headline).fix(format!(
                "keep the setting, and mend the file: its CA's list is in {}, so swap the two, or copy \
                 both from a node that shares them; no restart is needed",
                right.path
            )),
            Some(right) => {
                let value = paths::join(paths::parent(&setting.value), paths::file_name(&right.path));
                let correction = Correction::to_value(self.server(index), setting, &value);
                Finding::error(Code::SettingWrong, headline).correcting(&[correction])
            }
            None => Finding::warning(Code::SettingWrong, headline)
                .fix("name the list of the CA that signs its callers, unless this is that of an intermediate below it"),
        };
        Some(
            finding
                .detail(setting.cited())
                .detail("so it accepts the certificates that its own CA has revoked"),
        )
    }

    fn missing_list(
        &self,
        index: usize,
        rule: &'static ListenerRule,
        listing: &[(usize, &'static ListenerRule)],
    ) -> Option<Finding> {
        if !self.server(index).unread.is_empty() || self.is_only_planned(index) {
            return None;
        }
        let fellow = listing.iter().find_map(|(other, theirs)| {
            let flag = (*other, theirs.crl.as_str());
            (theirs.service == rule.service && self.is_list_for(self.item(flag)?, index, rule))
                .then_some(flag)
        })?;
        let (name, other) = (self.name(index), self.name(fellow.0));
        let finding = Finding::error(
            Code::SettingWrong,
            format!(
                "{name} has no {}, so it accepts certificates that {other} refuses as revoked",
                rule.crl
            ),
        );
        Some(
            finding
                .detail(self.setting(fellow)?.cited())
                .about([&self.server(index).source])
                .fix(format!(
                    "copy that list to the host of {name}, set {} to it, and {}",
                    rule.crl,
                    self.server(index).restart(true)
                )),
        )
    }
}
