//! `proxy-gap`: a URL of the cluster would go through the proxy.

use std::collections::BTreeMap;

use crate::blueprint::Blueprint;
use crate::groups::distinct;
use crate::proxy::{Client, ProxyVariables, corrected_no_proxy, flawed_entries};
use crate::report::{Code, Finding, Severity};
use crate::settings::{Entry, Settings};
use crate::text::{join, list, shell_word};
use crate::url::Url;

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
        alike
            .iter()
            .filter_map(|group| self.check_alike(group))
            .collect()
    }

    fn check_alike(&self, group: &[&Settings]) -> Option<Finding> {
        let variables = &group[0].proxy;
        let entries = group
            .iter()
            .flat_map(|s| &s.lists)
            .flat_map(|list| &list.entries);
        let listed: Vec<Url> = entries.filter_map(Entry::url).cloned().collect();

        let gaps: Vec<Gap> = (Client::ALL.into_iter())
            .filter_map(|client| Gap::find(variables, client, self.dialled.iter().chain(&listed)))
            .collect();
        let worst = gaps.first()?;
        let origins: Vec<&str> = group
            .iter()
            .map(|settings| settings.origin.as_str())
            .collect();
        let fails_now = worst.client == Client::Go;
        let (severity, who) = match fails_now {
            true => (Severity::Error, "etcd and Kubernetes".to_owned()),
            false => (
                Severity::Warning,
                join(gaps.iter().map(|gap| gap.client.name()), " and "),
            ),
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
        let proxied: BTreeMap<_, _> = gaps
            .iter()
            .map(|gap| (gap.client.name(), gap.shown()))
            .collect();
        let fix = match origins == [Settings::CLUSTER_FILE] {
            true => format!(
                "set `no-proxy = {}` under [proxy], and give the nodes that value; `certspan issue` \
                 writes it to proxy.env",
                serde_json::Value::from(corrected.as_str())
            ),
            false => format!(
                "set `NO_PROXY={}`, and no_proxy to the same; then restart whatever reads them",
                shell_word(&corrected)
            ),
        };
        Some(
            finding
                .evidence("proxied", proxied)
                .evidence("corrected", &corrected)
                .fix(fix),
        )
    }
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
