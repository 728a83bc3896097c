//! `file-missing`, `setting-wrong`, `wrong-ca` and `key-mismatch`, where a setting is the cause.

use std::collections::{HashMap, HashSet};

use super::correction::{Correction, absent, given_or_absent};
use super::needs::{Leaf, Need, What};
use super::repairs::{Repair, Search};
use super::{Flag, Servers};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list};
use crate::judge::Judge;
use crate::model::files::{Content, Item, paths};
use crate::model::servers::program::ListenerRule;
use crate::model::servers::{Kind, Syntax};
use crate::model::topology::{FileKind, is_authority};
use crate::report::{Code, Finding, Severity};
use crate::x509::verify::verify;

impl<'a> Servers<'a> {
    pub(super) fn check_named_files(&mut self, judge: &mut Judge) {
        let (needs, at) = (self.needs(judge.at), judge.at);
        let mut by_flag = HashMap::<_, Vec<_>>::new();
        for (place, need) in needs.iter().enumerate() {
            for flag in need.what.flags() {
                by_flag.entry(flag).or_default().push(place);
            }
        }
        let (mut tried, mut unmet) = (HashSet::new(), Vec::new());
        for need in &needs {
            let is_unmet = self.is_met(&need.what, &[], at) == Some(false)
                && !matches!(need.what, What::Covers(..));
            // A search depends on the settings alone, so one is enough for all their needs.
            if !is_unmet || !tried.insert((need.what.flags(), std::mem::discriminant(&need.what))) {
                continue;
            }
            let search = Search {
                servers: self,
                needs: &needs,
                by_flag: &by_flag,
                at,
            };
            match search.repair(need) {
                Some(repair) => {
                    let flags = Vec::from_iter(repair.changes.iter().map(|(flag, _)| *flag));
                    let finding = self.misnamed(need, &repair, &needs, judge);
                    self.blame(judge, finding, &flags);
                    for (flag, item) in &repair.changes {
                        self.point(*flag, Some(&item.path));
                    }
                }
                None => unmet.push(need),
            }
        }
        let (mut missing, mut unset) = (Groups::default(), Groups::default());
        // A later repair may have met some of them.
        unmet.retain(|need| self.is_met(&need.what, &[], at) == Some(false));
        for need in unmet {
            match need.what {
                What::Kind(flag) if self.item(flag).is_none() => {
                    missing.add(self.shown(flag), flag)
                }
                What::Kind(flag) => {
                    let finding = self.wrong_kind(flag);
                    self.blame(judge, finding, &[flag]);
                    self.point(flag, None);
                }
                What::Set(flag, why) if need.is_certain => unset.add((flag.0, why), flag),
                _ => {}
            }
        }
        for (path, flags) in missing {
            let finding = self.missing(&path, &flags);
            self.blame(judge, finding, &flags);
            flags.into_iter().for_each(|flag| self.point(flag, None));
        }
        for ((index, why), flags) in unset {
            let server = self.server(index);
            let corrections = Vec::from_iter(
                flags
                    .iter()
                    .map(|(_, flag)| Correction::to_value(server, &absent(server, flag), "FILE")),
            );
            let names = list(flags.iter().map(|(_, flag)| absent(server, flag).name));
            let finding = Finding::error(
                Code::SettingWrong,
                format!("{} lacks {names}", self.name(index)),
            )
            .detail(why);
            let finding = self
                .logged_if_unset(finding, flags[0])
                .correcting(&corrections);
            self.blame(judge, finding, &flags);
        }
    }

    /// Makes our copy of a setting name `path`, so that later checks do not report it again.
    fn point(&mut self, (index, flag): Flag, path: Option<&str>) {
        let server = &mut self.all[index].1;
        if server.get(flag).is_none() {
            server.settings.push(absent(server, flag));
        }
        if let Some(setting) = server
            .settings
            .iter_mut()
            .find(|setting| setting.flag == flag)
        {
            (setting.path, setting.barrier, setting.is_newer) =
                (path.map(str::to_owned), None, false);
            setting.is_reported = true;
        }
    }

    fn shown(&self, flag: Flag) -> String {
        let setting = self.setting(flag);
        setting
            .map(|own| own.path.as_ref().unwrap_or(&own.value).clone())
            .unwrap_or_default()
    }

    fn misnamed(&self, need: &Need, repair: &Repair, needs: &[Need], judge: &Judge) -> Finding {
        let (first, server) = (repair.changes[0].0, self.server(repair.changes[0].0.0));
        let flags = repair.changes.iter().map(|((_, flag), _)| flag);
        let settings = Vec::from_iter(flags.map(|flag| given_or_absent(server, flag)));
        let who = self.name(first.0);
        let names = join(settings.iter().map(|setting| &setting.name), " and ");
        let is_swapped = repair
            .changes
            .iter()
            .rev()
            .zip(&settings)
            .all(|((_, new), old)| old.path.as_ref() == Some(&new.path));
        let (code, headline, logged) = match &need.what {
            What::Set(..) => (Code::SettingWrong, format!("{who} lacks {names}"), None),
            What::Kind(_) if is_swapped => (
                Code::SettingWrong,
                format!("{who} has {names} the wrong way round"),
                Some(SWITCHED.into()),
            ),
            What::Kind(flag) if self.item(*flag).is_none() => {
                let value = self.setting(*flag).map_or("", |setting| &setting.value);
                (
                    Code::FileMissing,
                    format!("{} is missing", self.shown(*flag)),
                    Some(format!("open {value}: no such file or directory")),
                )
            }
            What::Kind(_) => (
                Code::SettingWrong,
                format!("{who} has a file of the wrong kind in {names}"),
                None,
            ),
            What::Pair(certificate, _) => {
                let is_tokens = self
                    .setting(*certificate)
                    .is_some_and(|own| own.kind == Kind::TokenKeys);
                let logged = if is_tokens {
                    "invalid bearer token"
                } else {
                    "tls: private key does not match public key"
                };
                (
                    Code::KeyMismatch,
                    format!("{who} has half of another pair in {names}"),
                    Some(logged.into()),
                )
            }
            What::Chain {
                leaf,
                trust,
                purpose,
            } => {
                let chain = self.chain(leaf, &[]).unwrap_or_default();
                let roots = self
                    .item(*trust)
                    .map(Item::certificates)
                    .unwrap_or_default();
                let faults = verify(chain, roots, *purpose, judge.at).faults;
                let untrusted = faults.iter().find(|fault| fault.kind.is_untrusted());
                let what = if first == *trust {
                    "the wrong CA"
                } else {
                    "the wrong certificate"
                };
                let code = if untrusted.is_some() {
                    Code::WrongCa
                } else {
                    Code::UsageMissing
                };
                (
                    code,
                    format!("{who} has {what} in {names}"),
                    untrusted
                        .or(faults.last())
                        .map(|fault| fault.logged_as.clone()),
                )
            }
            What::Covers(..) => (
                Code::SanMissing,
                format!("{who} has the wrong certificate in {names}"),
                None,
            ),
        };
        let is_certain = repair.met.iter().any(|place| needs[*place].is_certain);
        let severity = match is_certain {
            true => Severity::Error,
            false => Severity::Warning,
        };
        let mut finding = Finding::new(code, severity, headline);
        finding.logged_as = logged;
        if let What::Set(flag, why) = need.what {
            finding = self.logged_if_unset(finding.detail(why), flag);
        }
        let mut corrections = Vec::new();
        for ((flag, new), setting) in repair.changes.iter().zip(&settings) {
            if !setting.value.is_empty() {
                finding = finding
                    .detail(setting.cited())
                    .detail(format!("  {}", self.why_unfit(*flag)));
            }
            let inside = server.neighbours.iter().find(|(path, _)| *path == new.path);
            let is_embedded = matches!(setting.syntax, Syntax::Embedded(_));
            let value = inside
                .filter(|_| !is_embedded)
                .map_or(&new.path, |(_, inside)| inside);
            corrections.push(Correction::to_value(server, setting, value));
        }
        if let What::Chain { leaf, .. } = &need.what
            && let Some(top) = self.chain(leaf, &[]).and_then(<[_]>::last)
            && settings[0].kind == Kind::Bundle
        {
            let leaves = repair
                .met
                .iter()
                .filter_map(|place| match &needs[*place].what {
                    What::Chain {
                        leaf: Leaf::Named(flag),
                        ..
                    } => Some(self.shown(*flag)),
                    What::Chain { .. } => Some("the certificates that it is shown".into()),
                    _ => None,
                });
            finding = finding.detail(format!(
                "{} signed {}",
                top.issuer(),
                list(distinct(leaves))
            ));
        }
        for (_, new) in repair.changes.iter().filter(|_| !is_swapped) {
            finding = finding.detail(format!(
                "{} fits: it holds {}",
                new.path,
                self.describe(new)
            ));
        }
        finding.correcting(&corrections)
    }

    fn logged_if_unset(&self, finding: Finding, (index, flag): Flag) -> Finding {
        let server = self.server(index);
        let is_bare = |rule: &&ListenerRule| {
            server.get(&rule.certificate).is_none() && server.get(&rule.key).is_none()
        };
        let mut rules = server.program.listeners.iter().filter(is_bare);
        match rules.any(|rule| {
            !rule.self_signs.is_empty() && (rule.certificate == flag || rule.key == flag)
        }) {
            true => finding.logged_as(NO_PAIR),
            false => finding,
        }
    }

    fn why_unfit(&self, flag: Flag) -> String {
        let setting = self.setting(flag);
        match self.item(flag) {
            Some(item) => format!("that holds {}", self.describe(item)),
            None if setting.is_some_and(|own| self.server(flag.0).lacks_volume(own)) => {
                "no volume of its container has that path".into()
            }
            None if setting.is_some_and(|own| own.value.contains(" #")) => {
                "systemd keeps a comment that follows a value".into()
            }
            None => "there is no such file".into(),
        }
    }

    fn describe(&self, item: &Item) -> String {
        match item.certificates() {
            [first, ..] if is_authority(first) => format!(
                "the CA {}",
                list(item.certificates().iter().map(|ca| ca.subject()))
            ),
            [leaf, ..] => format!("the certificate {}, from {}", leaf.subject(), leaf.issuer()),
            [] if item.has_key() => {
                let beside = self
                    .files
                    .starting_with(paths::join(paths::parent(&item.path), ""));
                let mut owners = beside.take(1_000).filter(|other| {
                    other
                        .certificates()
                        .first()
                        .is_some_and(|one| item.key.as_ref() == Ok(one.public_key()))
                });
                owners.next().map_or("a private key".into(), |owner| {
                    format!("the private key of {}", paths::file_name(&owner.path))
                })
            }
            [] if item.revocations.is_some() => "a revocation list".into(),
            [] if item.content == Content::Document => "a kubeconfig".into(),
            [] => "a public key".into(),
        }
    }

    fn file_kind(&self, flag: Flag) -> FileKind {
        let program = self.server(flag.0).program;
        let signs = program
            .signs
            .as_ref()
            .is_some_and(|rule| rule.certificate == flag.1 || rule.key == flag.1);
        match self.setting(flag).map(|setting| setting.kind) {
            Some(Kind::Key) if signs => FileKind::CaKey,
            Some(Kind::Key) if flag.1.starts_with("service-account") => FileKind::SharedKey,
            Some(Kind::TokenKeys) => FileKind::SharedPublicKey,
            Some(Kind::Bundle | Kind::Crl) => FileKind::Bundle,
            _ if signs => FileKind::Bundle,
            _ => FileKind::Leaf,
        }
    }

    /// kubeadm's own name for a file is no typo, so that setting is sound.
    fn is_as_kubeadm(&self, flag: Flag) -> bool {
        let (server, setting) = (self.server(flag.0), self.setting(flag));
        setting.is_some_and(|own| server.is_usual(flag.1, &own.value) && !server.lacks_volume(own))
    }

    fn missing(&self, path: &str, flags: &[Flag]) -> Finding {
        let readers = list(distinct(flags.iter().map(|(index, _)| self.name(*index))));
        let mut finding =
            Finding::error(Code::FileMissing, format!("{path} is missing")).about([path]);
        finding = finding.detail(format!("it is read by {readers}"));
        let restore = self.file_kind(flags[0]).restore();
        let Some(doubtful) = flags.iter().find(|flag| !self.is_as_kubeadm(**flag)) else {
            return finding
                .logged_as(format!("open {path}: no such file or directory"))
                .fix(restore);
        };
        let unusual = flags.iter().filter(|flag| !self.is_as_kubeadm(**flag));
        for setting in unusual.filter_map(|flag| self.setting(*flag)) {
            finding = finding.detail(setting.cited());
        }
        let (server, setting) = (self.server(doubtful.0), self.setting(*doubtful));
        let fix = match setting.is_some_and(|own| server.lacks_volume(own)) {
            true => format!(
                "mount its folder in {}, or correct the path; then {}",
                server.source,
                server.restart(true)
            ),
            false => format!(
                "no file beside it fits. Correct the path, or put the file there. If it is lost, {restore}"
            ),
        };
        let value = setting.map_or(path, |own| &own.value);
        (finding.detail(format!("  {}", self.why_unfit(*doubtful))))
            .logged_as(format!("open {value}: no such file or directory"))
            .fix(fix)
    }

    fn wrong_kind(&self, flag: Flag) -> Finding {
        let (path, restore) = (self.shown(flag), self.file_kind(flag).restore());
        let wanted = match self.setting(flag).map(|setting| setting.kind) {
            Some(Kind::Key | Kind::TokenKeys) => "key",
            Some(Kind::Crl) => "revocation list",
            Some(Kind::Kubeconfig) => "kubeconfig",
            _ => "certificate",
        };
        let (code, cited) = match self.is_as_kubeadm(flag) {
            true => (Code::FileDamaged, None),
            false => (
                Code::SettingWrong,
                self.setting(flag).map(|own| own.cited()),
            ),
        };
        let finding = Finding::error(code, format!("{path} holds no {wanted}")).about([&path]);
        (cited.iter().fold(finding, Finding::detail))
            .detail(self.why_unfit(flag))
            .fix(match cited {
                Some(_) => format!("no file beside it fits. Name the right {wanted}. If this one was overwritten, {restore}"),
                None => restore.into(),
            })
    }
}

pub(super) const NO_PAIR: &str = "cannot listen on TLS: KeyFile and CertFile are not presented";
const SWITCHED: &str = "tls: failed to find certificate PEM data in certificate input, but did find a private key; PEM inputs may have been switched";
