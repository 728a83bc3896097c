//! `proxy-gap`: a URL of the cluster would go through the proxy.

use std::collections::BTreeMap;

use crate::base::groups::distinct;
use crate::base::text::{join, list, quoted, shell_word};
use crate::base::url::Url;
use crate::model::blueprint::Blueprint;
use crate::model::proxy::{
    Client, ProxyVariables, corrected_no_proxy, fatal_to_httpx, flawed_entries, without_fatal,
};
use crate::model::settings::{Entry, Settings};
use crate::report::{Code, Finding, Fix, Severity};

/// The URLs that must not be proxied.
#[derive(Default)]
pub(crate) struct Traffic {
    /// What the cluster really dials: advertised, shared and stored URLs.
    pub(crate) dialled: Vec<Url>,
    /// The nodes' other addresses and names. They are no fault, but go into a correction.
    others: Vec<Url>,
    networks: Vec<ipnet::IpNet>,
}

impl Traffic {
    pub(crate) fn of(blueprint: &Blueprint) -> Self {
        let mut traffic = Self::default();
        for endpoint in blueprint.routes.iter().flat_map(|route| &route.endpoints) {
            let urls = if endpoint.advertised {
                &mut traffic.dialled
            } else {
                &mut traffic.others
            };
            urls.push(Url::https(endpoint.host.clone(), endpoint.port));
        }
        traffic.networks = blueprint.cluster.networks.iter().map(|n| n.cidr).collect();
        traffic
    }

    pub(crate) fn corrected_no_proxy(&self, variables: &ProxyVariables, more: &[Url]) -> String {
        corrected_no_proxy(
            variables,
            &self.networks,
            &[&self.dialled, more, &self.others].concat(),
        )
    }

    /// One finding for each distinct set of variables that lets a URL through.
    pub(crate) fn check<'s>(&self, all: impl IntoIterator<Item = &'s Settings>) -> Vec<Finding> {
        let mut alike: Vec<Vec<&Settings>> = Vec::new();
        for settings in all
            .into_iter()
            .filter(|settings| settings.proxy.names_a_proxy())
        {
            match alike
                .iter_mut()
                .find(|group| group[0].proxy == settings.proxy)
            {
                Some(group) => group.push(settings),
                None => alike.push(vec![settings]),
            }
        }
        let ours = (alike.iter().flatten()).find(|s| s.origin == Settings::CLUSTER_FILE);
        (alike.iter().filter_map(|group| self.check_alike(group)))
            .chain(ours.and_then(|settings| self.check_written(&settings.proxy)))
            .collect()
    }

    /// Whether the value that `issue` writes for the cluster file's `variables` stops httpx.
    pub(crate) fn check_written(&self, variables: &ProxyVariables) -> Option<Finding> {
        let written = self.corrected_no_proxy(variables, &[]);
        let fatal = fatal_to_httpx(&written);
        let headline = format!(
            "Python's httpx does not start with {} in NO_PROXY",
            list(&fatal)
        );
        (!fatal.is_empty() && variables.names_a_proxy()).then(|| {
            Finding::warning(Code::ProxyGap, headline)
                .detail("[proxy] puts that in proxy.env; etcd and Kubernetes are not affected")
                .about(&fatal)
                .evidence("fatal_to_httpx", &fatal)
                .fix(format!(
                    "start Python programs with `no_proxy={}`, which they prefer, and pass \
                     `{}`. Take a range out of `no-proxy` only if the cluster file lists every \
                     host in it",
                    shell_word(&without_fatal(&written)),
                    join(fatal.iter().map(|entry| ignoring(entry)), " ")
                ))
        })
    }

    fn check_alike(&self, group: &[&Settings]) -> Option<Finding> {
        let variables = &group[0].proxy;
        let entries = group
            .iter()
            .flat_map(|s| &s.lists)
            .flat_map(|list| &list.entries);
        let listed: Vec<Url> = entries.filter_map(Entry::url).cloned().collect();

        let gaps_where = |needs_brackets: bool| -> Vec<Gap> {
            let find = |client: Client| {
                let urls = self.dialled.iter().chain(&listed);
                let urls = urls.filter(|url| client.needs_brackets(url) == needs_brackets);
                Gap::find(variables, client, urls)
            };
            Client::ALL.into_iter().filter_map(find).collect()
        };
        let (gaps, lasting) = (gaps_where(false), gaps_where(true));
        let origins: Vec<&str> = group
            .iter()
            .map(|settings| settings.origin.as_str())
            .collect();
        let Some(worst) = gaps.first() else {
            return lasting_gap(&lasting).map(|finding| finding.about(&origins));
        };
        let fails_now = worst.client == Client::Go;
        let (severity, who) = match fails_now {
            true => (Severity::Error, "etcd and Kubernetes".to_owned()),
            false => (Severity::Warning, clients(&gaps)),
        };
        let headline = format!(
            "{who} would send cluster traffic to the proxy {}",
            worst.proxy
        );
        let mut finding = Finding::new(Code::ProxyGap, severity, headline)
            .detail(format!(
                "NO_PROXY in {} does not cover {}",
                list(&origins),
                list(worst.shown())
            ))
            .about(&origins);
        if fails_now {
            finding = finding
                .detail("a proxy refuses it, hides the peer's source address, or shows up as \"unknown authority\"")
                .logged_as("Forbidden");
        }
        for hint in hints(variables, worst) {
            finding = finding.detail(hint);
        }
        let corrected = self.corrected_no_proxy(variables, &listed);
        let fatal = list(fatal_to_httpx(&corrected));
        if !fatal.is_empty() {
            finding = finding.detail(format!("Python's httpx does not start with {fatal} in it"));
        }
        if !lasting.is_empty() {
            finding = finding.detail(
                "the correction adds IPv6 hosts as bare addresses, since a range or brackets stop \
                 Python's httpx; urllib and Go before 1.11 cannot match those",
            );
        }
        let is_ours = origins == [Settings::CLUSTER_FILE];
        let fix = match is_ours {
            true => format!(
                "set `no-proxy = {}` under [proxy], and give the nodes that value; `certspan issue` \
                 writes it to proxy.env",
                quoted(&corrected)
            ),
            false if fatal.is_empty() => format!(
                "set `NO_PROXY={}`, and no_proxy to the same; {RESTART}",
                shell_word(&corrected)
            ),
            false => format!(
                "set `NO_PROXY={}`, which Go prefers, and `no_proxy={}`, which Python does; {RESTART}",
                shell_word(&corrected),
                shell_word(&without_fatal(&corrected))
            ),
        };
        Some(
            finding
                .evidence("proxied", proxied(&gaps))
                .evidence("corrected", &corrected)
                .fix(Fix::new(fix, is_ours)),
        )
    }
}

/// What is left when the value is as good as it can be.
fn lasting_gap(gaps: &[Gap]) -> Option<Finding> {
    let first = gaps.first()?;
    let headline = format!(
        "{} would send the cluster's IPv6 traffic to the proxy {}",
        clients(gaps),
        first.proxy
    );
    let hosts = distinct(first.urls.iter().map(|url| url.written_host()));
    let finding = Finding::note(Code::ProxyGap, headline)
        .detail("urllib matches an IPv6 address only in brackets, with which httpx does not start")
        .evidence("proxied", proxied(gaps));
    Some(finding.fix(format!(
        "if such a program dials the cluster, add {} to the no_proxy of that program alone",
        list(hosts)
    )))
}

fn clients(gaps: &[Gap]) -> String {
    join(gaps.iter().map(|gap| gap.client.name()), " and ")
}

fn proxied(gaps: &[Gap]) -> BTreeMap<&'static str, Vec<String>> {
    (gaps.iter().map(|gap| (gap.client.name(), gap.shown()))).collect()
}

fn ignoring(entry: &str) -> String {
    let rule = format!("{}:{entry}", Code::ProxyGap);
    format!("--ignore {}", shell_word(&rule))
}

struct Gap<'a> {
    client: Client,
    proxy: String,
    urls: Vec<&'a Url>,
}

impl<'a> Gap<'a> {
    fn find(
        variables: &ProxyVariables,
        client: Client,
        urls: impl Iterator<Item = &'a Url>,
    ) -> Option<Self> {
        let routing = variables.read_by(client);
        let urls: Vec<_> = urls
            .filter(|url| routing.proxy_for(url).is_some())
            .collect();
        let proxy = routing.proxy_for(urls.first()?)?;
        Some(Self {
            client,
            proxy,
            urls,
        })
    }

    fn shown(&self) -> Vec<String> {
        distinct(self.urls.iter().map(|url| url.to_string()))
    }
}

fn hints(variables: &ProxyVariables, gap: &Gap) -> Vec<String> {
    let is_any = |is_address| {
        gap.urls
            .iter()
            .any(|url| url.host.ip().is_some() == is_address)
    };
    let general = [
        (
            gap.client == Client::Go && is_any(true),
            "only an address or a CIDR in it can match an address",
        ),
        (
            gap.client == Client::Go && is_any(false),
            "an address or a CIDR in it never matches a name",
        ),
        (
            gap.client != Client::Go,
            "current Go goes direct, but these clients ignore CIDRs, wildcards, ports or loopback",
        ),
        (
            variables.cases_differ(),
            "NO_PROXY and no_proxy differ: Go prefers the first, curl and Python the second",
        ),
    ];
    let general = general.into_iter().filter(|(applies, _)| *applies);
    let mut hints: Vec<String> = general.map(|(_, hint)| hint.to_owned()).collect();
    hints.extend(flawed_entries(variables, &gap.urls).into_iter().take(8));
    hints
}

const RESTART: &str = "then restart whatever reads them, etcd's members one at a time";
