//! Which URLs the proxy variables send through a proxy.
//!
//! There is no standard, so each kind of client gets its own answer. Go's is the one that etcd
//! and Kubernetes act on.

mod advice;
mod rules;

use std::collections::BTreeMap;
use std::fmt;

pub(crate) use advice::{corrected_no_proxy, fatal_to_httpx, flawed_entries, without_fatal};
use rules::Exemptions;

use crate::base::url::{Url, without_credentials};

/// The proxy variables of one process. They may hold a password, so `Debug` shows only names.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ProxyVariables(BTreeMap<String, String>);

impl ProxyVariables {
    /// Keeps those of `variables` that concern proxies. The last value of a name wins.
    pub(crate) fn new(
        variables: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Self {
        let kept = (variables.into_iter())
            .filter(|(name, _)| Self::reads(name.as_ref()))
            .map(|(name, value)| (name.as_ref().to_owned(), value.into()));
        Self(kept.collect())
    }

    pub(crate) fn in_both_cases(https: &str, http: &str, no_proxy: &str) -> Self {
        let values = [(HTTPS, https), (HTTP, http), (NO, no_proxy)];
        Self::new(
            values
                .into_iter()
                .flat_map(|(names, value)| names.map(|name| (name, value))),
        )
    }

    /// The proxies for HTTPS and for HTTP, with any password; empty where there is none.
    pub(crate) fn secret_urls(&self) -> [&str; 2] {
        [HTTPS, HTTP].map(|names| self.first(&names).unwrap_or_default())
    }

    pub(crate) fn reads(name: &str) -> bool {
        [HTTPS, HTTP, ALL, NO].as_flattened().contains(&name)
    }

    pub(crate) fn names_a_proxy(&self) -> bool {
        self.first([HTTPS, HTTP, ALL].as_flattened()).is_some()
    }

    /// These variables as one client reads them.
    pub(crate) fn read_by(&self, client: Client) -> Routing<'_> {
        let pick = |[upper, lower]: [&str; 2]| match client {
            Client::Go | Client::OldGo => self.first(&[upper, lower]),
            // curl distrusts HTTP_PROXY, which a CGI request can set.
            Client::Curl if [upper, lower] == HTTP => self.first(&[lower]),
            Client::Python if self.0.contains_key(lower) => self.first(&[lower]),
            Client::Curl | Client::Python => self.first(&[lower, upper]),
        };
        let fallback = pick(ALL).filter(|_| client == Client::Curl);
        Routing {
            https: pick(HTTPS).or(fallback),
            http: pick(HTTP).or(fallback),
            exemptions: Exemptions::parse(client, pick(NO).unwrap_or_default()),
        }
    }

    /// The distinct values of `NO_PROXY` and `no_proxy`, the one that Go reads first.
    fn no_proxy_values(&self) -> Vec<&str> {
        let mut values: Vec<&str> = NO.iter().filter_map(|name| self.first(&[name])).collect();
        values.dedup();
        values
    }

    /// Whether `NO_PROXY` and `no_proxy` are both set, and differently.
    pub(crate) fn cases_differ(&self) -> bool {
        matches!(NO.map(|name| self.0.get(name)), [Some(upper), Some(lower)] if upper != lower)
    }

    fn first(&self, names: &[&str]) -> Option<&str> {
        (names.iter().filter_map(|name| self.0.get(*name)))
            .map(String::as_str)
            .find(|value| !value.is_empty())
    }
}

impl fmt::Debug for ProxyVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// Where one client sends its requests.
pub(crate) struct Routing<'a> {
    https: Option<&'a str>,
    http: Option<&'a str>,
    exemptions: Exemptions,
}

impl Routing<'_> {
    /// The proxy, without its credentials, that would carry a request for `url`.
    pub(crate) fn proxy_for(&self, url: &Url) -> Option<String> {
        let proxy = if url.is_tls { self.https } else { self.http }?;
        (!self.exemptions.cover(url)).then(|| without_credentials(proxy))
    }
}

/// A family of programs that read the variables alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    Go,
    OldGo,
    /// curl 7.88, as in Debian 12.
    Curl,
    /// urllib.
    Python,
}

impl Client {
    pub(crate) const ALL: [Self; 4] = [Self::Go, Self::Curl, Self::Python, Self::OldGo];

    /// Whether it matches `url` only by an entry in brackets, with which httpx does not start.
    pub(crate) fn needs_brackets(self, url: &Url) -> bool {
        matches!(self, Self::OldGo | Self::Python) && url.written_host().starts_with('[')
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Go => "Go",
            Self::OldGo => "Go before 1.11",
            Self::Curl => "curl",
            Self::Python => "Python",
        }
    }
}

const HTTPS: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const HTTP: [&str; 2] = ["HTTP_PROXY", "http_proxy"];
const ALL: [&str; 2] = ["ALL_PROXY", "all_proxy"];
const NO: [&str; 2] = ["NO_PROXY", "no_proxy"];

#[cfg(test)]
mod tests {
    use super::*;

    /// `D`irect or `P`roxied, for Go, curl, Python and Go before 1.11.
    fn routes(variables: &[(&str, &str)], url: &str) -> String {
        let (variables, url) = (ProxyVariables::new(variables.to_vec()), Url::parse(url));
        let route = |client| match variables.read_by(client).proxy_for(url.as_ref().unwrap()) {
            Some(_) => 'P',
            None => 'D',
        };
        Client::ALL.into_iter().map(route).collect()
    }

    #[test]
    fn each_client_reads_entries_its_own_way() {
        for (no_proxy, host, expected) in [
            ("10.1.0.77/24", "10.1.0.5", "DDPP"),
            ("0.0.0.0/0", "10.1.0.5", "DPPP"),
            ("10.1.0.0/24", "e.corp.test", "PPPP"),
            ("10.1.*", "10.1.0.5", "PPPP"),
            (".0.5", "10.1.0.5", "PPDD"),
            ("corp.test", "E.Corp.test", "DDDD"),
            ("corp.test", "xcorp.test", "PPPP"),
            (".corp.test", "corp.test", "PDDD"),
            ("*.corp.test", "e.corp.test", "DPPP"),
            ("a.test:2379", "a.test", "DPDD"),
            ("a.test:2380", "a.test", "PPPD"),
            ("[fd00::5]:2379", "[fd00::5]", "DPDD"),
            ("a.test.", "a.test", "PDPP"),
            ("a.test", "a.test.", "PDPP"),
            ("fd00::5", "[fd00::5]", "DDPP"),
            ("[fd00::5]", "[fd00::5]", "PPDD"),
            ("fd00::/64", "[fd00::5]", "DPPP"),
            ("10.1.0.0/24", "[::ffff:10.1.0.5]", "DPPP"),
            ("*", "a.test", "DDDD"),
            ("b.test,*", "a.test", "DPPP"),
            ("b.test, a.test", "a.test", "DDDD"),
            ("b.test a.test", "a.test", "PDPP"),
            ("b.test;a.test", "a.test", "PPPP"),
            ("https://a.test", "a.test", "PPPP"),
            ("", "127.0.0.9", "DPPD"),
            ("", "LOCALHOST", "PPPP"),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("NO_PROXY", no_proxy)];
            let found = routes(&variables, &format!("https://{host}:2379"));
            assert_eq!(found, expected, "{no_proxy:?} for {host}");
        }
    }

    #[test]
    fn each_client_prefers_its_own_variables() {
        let (proxy, upper) = (("https_proxy", "p"), ("NO_PROXY", "a"));
        assert_eq!(routes(&[proxy, upper, ("no_proxy", "b")], "a:1"), "DPPD");
        assert_eq!(routes(&[proxy, upper, ("no_proxy", "")], "a:1"), "DDPD");
        assert_eq!(routes(&[("HTTP_PROXY", "p")], "https://a"), "DDDD");
        assert_eq!(routes(&[("HTTP_PROXY", "p")], "http://a"), "PDPP");
        assert_eq!(routes(&[("ALL_PROXY", "p")], "https://a"), "DPDD");
    }
}
