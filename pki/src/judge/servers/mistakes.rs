//! `setting-wrong`: what is wrong with a setting by itself.

use super::correction::Correction;
use super::misnamed::NO_PAIR;
use super::{Flag, Servers};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list, nearest};
use crate::judge::{EtcdVersion, Judge};
use crate::model::files::paths;
use crate::model::servers::program::SuitesRule;
use crate::model::servers::{Kind, Runner, Server, Setting};
use crate::report::{Code, Finding, Severity};

impl Servers<'_> {
    pub(super) fn check_mistakes(&mut self, judge: &mut Judge) {
        let mut found = Vec::new();
        for (index, server) in self.each() {
            found.extend(self.ignored(index, server));
            found.extend(
                server
                    .settings
                    .iter()
                    .filter_map(|setting| self.refused(index, server, setting)),
            );
            found.extend(self.second_manifest(index, server));
            self.skip_the_unseen(judge, index, server);
        }
        for (finding, flags) in found {
            self.blame(judge, finding, &flags);
        }
    }

    /// One finding for all the settings that one habit spoils.
    fn ignored(&self, index: usize, server: &Server) -> Vec<(Finding, Vec<Flag>)> {
        let all = server.settings.iter().chain(&server.mistakes);
        let by_cause = Groups::from_iter(all.filter_map(|setting| {
            let ignored = setting.ignored.as_ref()?;
            Some((
                (&ignored.why, &ignored.fatal),
                (setting, &ignored.corrected),
            ))
        }));
        let explain =
            |((why, fatal), settings): ((_, &Option<String>), Vec<(&Setting, &String)>)| {
                let names = list(settings.iter().map(|(setting, _)| &setting.name));
                let mut flags = Vec::from_iter(settings.iter().filter_map(|(setting, _)| {
                    let is_vital = setting.kind.is_file() || setting.kind == Kind::Urls;
                    let (flag, _) = server.program.settings.get_key_value(&setting.flag)?;
                    is_vital.then_some((index, flag.as_str()))
                }));
                flags.extend(fatal.is_some().then_some((index, "")));
                let severity = if flags.is_empty() {
                    Severity::Warning
                } else {
                    Severity::Error
                };
                let mut finding = Finding::new(
                    Code::SettingWrong,
                    severity,
                    format!("{names}: {} {why}", self.name(index)),
                );
                finding.logged_as = fatal.clone().filter(|line| !line.is_empty());
                finding = settings.iter().fold(finding, |finding, (setting, _)| {
                    finding.detail(setting.cited())
                });
                for rule in server.program.listeners.iter().filter(|rule| {
                    [&rule.certificate, &rule.key]
                        .iter()
                        .all(|flag| flags.contains(&(index, flag)))
                }) {
                    if let Some(url) = server
                        .bound(rule)
                        .iter()
                        .find(|url| url.is_tls && fatal.is_none())
                    {
                        finding = (finding.detail(format!(
                            "so its {} URL {url} has no certificate",
                            rule.service.name()
                        )))
                        .logged_as(NO_PAIR);
                    }
                }
                let corrections = settings
                    .iter()
                    .map(|(setting, corrected)| Correction::to_line(server, setting, corrected));
                (finding.correcting(&Vec::from_iter(corrections)), flags)
            };
        by_cause.into_iter().map(explain).collect()
    }

    /// A value, or a combination, with which the program does not start.
    fn refused(
        &self,
        index: usize,
        server: &Server,
        setting: &Setting,
    ) -> Option<(Finding, Vec<Flag>)> {
        let rule = server
            .program
            .settings
            .get(&setting.flag)
            .filter(|_| setting.is_known() && setting.ignored.is_none())?;
        let version = server
            .version
            .as_ref()
            .filter(|_| setting.name.starts_with('-'));
        let version = version.and_then(|text| text.parse::<EtcdVersion>().ok());
        let first = || {
            rule.since
                .iter()
                .filter_map(|text| text.parse::<EtcdVersion>().ok())
        };
        let is_too_old = |own: EtcdVersion| {
            first().next_back().is_some_and(|last| own < last)
                && !first().any(|one| own.is_later_patch_of(one))
        };
        let signs = server
            .program
            .signs
            .as_ref()
            .is_some_and(|own| own.certificate == setting.flag);
        let count = self
            .files
            .items
            .get(setting.path.as_deref().unwrap_or_default())
            .map_or(0, |item| item.certificates().len());
        let (why, value, logged) =
            if !rule.values.is_empty() && !rule.values.contains(&setting.value) {
                let values = || rule.values.iter().map(String::as_str);
                let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
                let near = values()
                    .find(|own| digits(own) == digits(&setting.value))
                    .or(nearest(&setting.value, values()));
                (
                    format!("it takes only {}", join(values(), ", ")),
                    near.map(str::to_owned),
                    None,
                )
            } else if let Some(version) = version.filter(|own| is_too_old(*own)) {
                (
                    format!("etcd {version} has no such flag"),
                    None,
                    Some(format!("flag provided but not defined: -{}", setting.flag)),
                )
            } else if let Some(other) = rule.excludes.as_ref().and_then(|flag| server.get(flag)) {
                (
                    format!("it cannot go with {}", other.cited()),
                    None,
                    Some("AllowedCN and AllowedHostname are mutually exclusive".into()),
                )
            } else if signs && count > 1 {
                let why = format!(
                    "that file holds {count} certificates: it needs one with only the CA that signs"
                );
                (
                    why,
                    Some("FILE".into()),
                    Some(format!("expected 1 certificate, found {count}")),
                )
            } else {
                server.refuses_suites(setting, rule.suites.as_ref()?)?
            };
        let mut finding = Finding::error(
            Code::SettingWrong,
            format!(
                "{} does not start with this {}",
                self.name(index),
                setting.name
            ),
        );
        finding.logged_as = logged;
        let correction = Correction::to_line(
            server,
            setting,
            &value.map(|value| setting.with(&value)).unwrap_or_default(),
        );
        Some((
            finding
                .detail(setting.cited())
                .detail(why)
                .correcting(&[correction]),
            vec![(index, "")],
        ))
    }

    /// As after `cp etcd.yaml etcd.yaml.bak`.
    fn second_manifest(&self, index: usize, server: &Server) -> Option<(Finding, Vec<Flag>)> {
        let is_twin = |other: &&Server| {
            other.runner == Runner::StaticPod
                && std::ptr::eq(other.program, server.program)
                && paths::parent(&other.source) == paths::parent(&server.source)
        };
        let files = distinct(
            self.node(index)
                .servers
                .iter()
                .filter(is_twin)
                .map(|other| &other.source),
        );
        (server.runner == Runner::StaticPod && files.len() > 1).then(|| {
            let finding = Finding::warning(
                Code::SettingWrong,
                format!("{} each start {}", list(&files), server.program.name),
            )
            .detail("the kubelet reads every file in that folder, and runs only one of them")
            .about(&files)
            .fix("move the one that is not meant out of the folder");
            (finding, Vec::new())
        })
    }
}

impl Server {
    /// Why it does not start with this list of suites, the list that would do, and what it logs.
    fn refuses_suites(
        &self,
        setting: &Setting,
        rule: &SuitesRule,
    ) -> Option<(String, Option<String>, Option<String>)> {
        const REQUIRED: [&str; 2] = [
            "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
            "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        ];
        self.list(&setting.flag).next()?;
        if let Some(min) = self.get(&rule.min).filter(|min| min.value.ends_with('3')) {
            return rule.is_refused_with_tls13.then(|| {
                (
                    format!("suites cannot be chosen with {}", min.cited()),
                    None,
                    Some("cipher suites cannot be configured when only TLS1.3 is enabled".into()),
                )
            });
        }
        let serves_http2 = match rule.urls.iter().find(|flag| self.get(flag).is_some()) {
            Some(flag) => self.list(flag).any(|url| url.starts_with("https://")),
            None => rule.urls.is_empty() && !self.is_on(&rule.unless),
        };
        let has_one = (self.settings.iter().filter(|own| own.flag == setting.flag)).any(|own| {
            own.value
                .split(',')
                .any(|suite| REQUIRED.contains(&suite.trim()))
        });
        (serves_http2 && !has_one).then(|| {
            (
                format!("HTTP/2 requires {}", join(REQUIRED, " or ")),
                Some(format!("{},{}", setting.value, join(REQUIRED, ","))),
                Some("TLSConfig.CipherSuites is missing an HTTP/2-required AES_128_GCM_SHA256 cipher".into()),
            )
        })
    }
}
