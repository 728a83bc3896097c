//! What only the settings can add to a finding about a file: how to renew it, and which URL is at fault.

use super::correction::Correction;
use super::{Flag, Servers, urls};
use crate::base::groups::distinct;
use crate::base::text::{join, shell_word};
use crate::model::files::paths;
use crate::model::servers::Syntax;
use crate::model::servers::calls::Call;
use crate::model::servers::program::{self, To};
use crate::report::{Code, Finding};
use crate::x509::verify::covers;

impl Servers<'_> {
    /// Adds to a finding about a file what only the settings know.
    pub(crate) fn advise(&self, finding: &mut Finding) {
        let about = |flag: &Flag| {
            self.item(*flag).is_some_and(|item| {
                finding
                    .subjects
                    .iter()
                    .any(|own| *own == item.path || paths::file_of(own) == item.path)
            })
        };
        let flags = Vec::from_iter(self.file_flags().filter(about));
        match finding.code {
            _ if finding.evidence.contains_key("corrections") => {}
            Code::Expired | Code::ExpiresSoon if !finding.fix.contains("kubeadm certs renew") => {
                self.advise_renewal(finding, &flags)
            }
            Code::SanMissing => self.name_the_url(finding, &flags),
            _ => {}
        }
    }

    fn advise_renewal(&self, finding: &mut Finding, flags: &[Flag]) {
        let renewable = flags.iter().filter_map(|(index, flag)| {
            let server = self.server(*index);
            let rule = server
                .program
                .settings
                .get(*flag)
                .filter(|_| server.is_usual(flag, server.value(flag).unwrap_or_default()))?;
            Some((
                shell_word(rule.renew.as_ref()?),
                (!rule.reloads).then(|| server.restart(false)),
            ))
        });
        let (names, restarts): (Vec<_>, Vec<_>) = distinct(renewable).into_iter().unzip();
        let commands = join(
            distinct(names)
                .iter()
                .map(|name| format!("kubeadm certs renew {name}")),
            " && ",
        );
        if !commands.is_empty() && finding.fix.ends_with("renew it") {
            let then = distinct(restarts.into_iter().flatten())
                .into_iter()
                .map(|how| format!("; then {how}"));
            finding.fix += &format!(", with `{commands}` on that node{}", join(then, ""));
        }
    }

    /// Where one setting alone has a name that is not certified, that setting may be the mistake.
    fn name_the_url(&self, finding: &mut Finding, flags: &[Flag]) {
        let missing = finding
            .evidence
            .get("missing")
            .and_then(|all| all.as_array().filter(|all| all.len() == 1)?[0].as_str());
        let Some(host) = missing.map(str::to_owned) else {
            return;
        };
        let has_it = |value: &str| {
            value.split([',', '/', '=', '[', ']']).any(|part| {
                part == host || part.rsplit_once(':').is_some_and(|(own, _)| own == host)
            })
        };
        let dials = |call: &&Call| {
            call.url.host.to_string() == host
                && call
                    .to
                    .iter()
                    .any(|(index, rule)| flags.contains(&(*index, &rule.certificate)))
        };
        let mut dialling = self
            .calls
            .iter()
            .filter(dials)
            .filter(|call| matches!(call.rule.to, To::Urls | To::Kubeconfig));
        let handing_out = flags.iter().flat_map(|(index, flag)| {
            let rules = self
                .server(*index)
                .program
                .listeners
                .iter()
                .filter(move |rule| rule.certificate == *flag);
            rules
                .flat_map(|rule| [&rule.advertise, &rule.sans])
                .map(|flag| (*index, flag.as_str()))
        });
        let named = dialling
            .clone()
            .map(|call| (call.from, self.server(call.from).urls_flag(call.rule)))
            .chain(handing_out);
        let named = distinct(named.filter(|flag| {
            self.setting(*flag)
                .is_some_and(|own| own.syntax != Syntax::Default && has_it(&own.value))
        }));
        let only = named.first().filter(|_| named.len() == 1);
        let Some(setting) = only.and_then(|flag| self.setting(*flag)) else {
            return;
        };
        *finding = finding
            .clone()
            .detail(format!("{host} comes from {}", setting.cited()));
        let better = dialling.find_map(|call| {
            let (index, rule) = call.to.first()?;
            let (server, leaf) = (self.server(*index), self.leaf((*index, &rule.certificate))?);
            let url = server
                .advertised(rule)
                .into_iter()
                .find(|url| covers(leaf, &url.host) && server.binds(rule, url))?;
            (call.to.len() == 1 && setting.flag != program::SERVER_NAME)
                .then(|| urls::replaced(call, &setting.value, &url))
        });
        if let Some(value) = better {
            let otherwise = std::mem::take(&mut finding.fix);
            let correction = Correction::to_value(self.server(named[0].0), setting, &value);
            *finding = finding.clone().correcting(&[correction]);
            finding.fix += &format!(
                ". Or, to keep that URL, {}",
                otherwise.split(", or dial").next().unwrap_or_default()
            );
        }
    }
}
