//! `proxy-gap`: a server's own variables send its calls to a proxy.

use super::Servers;
use super::correction::{Correction, absent};
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::url::Url;
use crate::judge::Judge;
use crate::model::proxy::{Client, ProxyVariables, corrected_no_proxy};
use crate::model::servers::Syntax;
use crate::report::{Code, Finding};

impl Servers<'_> {
    pub(super) fn check_proxies(&mut self, judge: &mut Judge) {
        for index in 0..self.all.len() {
            let Some((finding, proxied)) = self.gap(index) else {
                continue;
            };
            let is_proxied = |number: &usize| {
                let call = &self.calls[*number];
                call.from == index && call.rule.name.is_none() && proxied.contains(&call.url)
            };
            let calls = (0..self.calls.len()).filter(is_proxied).collect();
            self.refuse_calls(judge, finding, calls);
        }
    }

    fn gap(&self, index: usize) -> Option<(Finding, Vec<Url>)> {
        let server = Some(self.server(index)).filter(|server| server.proxy.names_a_proxy())?;
        let calls = self.calls.iter().filter(|call| {
            call.from == index
                && call.rule.name.is_none()
                && !call.rule.is_optional
                && !call.is_presumed
        });
        let services = server
            .program
            .listeners
            .iter()
            .filter_map(|rule| server.service_address(rule));
        let outward = calls.filter(|call| call.to.iter().all(|(to, _)| *to != index));
        let direct = server.program.direct.iter();
        let urls = (outward.map(|call| call.url.clone()))
            .chain(services.map(|address| Url::https(Host::Ip(address), 443)))
            .chain(direct.filter_map(|url| Url::parse(url)));
        let routing = server.proxy.read_by(Client::Go);
        let proxied = distinct(urls.filter(|url| routing.proxy_for(url).is_some()));
        let proxy = routing.proxy_for(proxied.first()?)?;

        let mut setting = server
            .no_proxy
            .clone()
            .unwrap_or_else(|| absent(server, ""));
        let mut finding = Finding::error(
            Code::ProxyGap,
            format!(
                "{} sends cluster traffic to the proxy {proxy}",
                self.name(index)
            ),
        );
        if setting.value.is_empty() {
            (setting.name, setting.syntax) = ("NO_PROXY".into(), Syntax::Equals);
        } else {
            finding = finding.detail(setting.cited());
        }
        let (meant, comment) = setting
            .value
            .split_once(" #")
            .or(setting.value.split_once('#'))
            .map_or((&*setting.value, false), |(meant, _)| (meant, true));
        finding = finding.detail(match &setting.ignored {
            Some(ignored) => format!("  {} {}", server.program.name, ignored.why),
            None if comment => "  systemd keeps a comment that follows a value".into(),
            None => format!("NO_PROXY does not cover {}", list(&proxied)),
        });
        if proxied
            .iter()
            .any(|url| url.host.to_string().ends_with(".svc"))
        {
            finding = finding.detail("webhooks and aggregated APIs are called as NAME.NAMESPACE.svc, which .svc.cluster.local does not match");
        }
        let ranges = server
            .program
            .listeners
            .iter()
            .flat_map(|rule| server.list(&rule.service_range));
        let ranges = Vec::from_iter(ranges.filter_map(|range| range.parse().ok()));
        let corrected = corrected_no_proxy(
            &ProxyVariables::new([("NO_PROXY", meant)]),
            &ranges,
            &proxied,
        );
        let line = setting.with(&corrected);
        let line = line.trim_start_matches("export ");
        let finding = finding
            .logged_as("Forbidden")
            .evidence("corrected", &corrected);
        Some((
            finding.correcting(&[Correction::to_line(server, &setting, line)]),
            proxied,
        ))
    }
}
