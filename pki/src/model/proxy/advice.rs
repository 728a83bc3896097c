//! What is wrong with a `NO_PROXY`, and a value that works in every client.

use std::net::IpAddr;

use ipnet::IpNet;

use super::rules::Exemptions;
use super::{Client, ProxyVariables};
use crate::base::groups::distinct;
use crate::base::name::{Host, parse_network};
use crate::base::text;
use crate::base::url::{Url, split_port, without_credentials};

/// The user's entries, followed by whatever any client still needs to dial `urls` directly.
///
/// `networks` come first, so that Go also exempts the nodes that are added later. Nothing that is
/// [`fatal_to_httpx`] is added, but for an IPv6 network whose addresses would not fit.
pub(crate) fn corrected_no_proxy(
    variables: &ProxyVariables,
    networks: &[IpNet],
    urls: &[Url],
) -> String {
    let values = variables.no_proxy_values();
    let mut entries = entries(&values);
    if entries.iter().any(|entry| entry == "*") {
        // Only Go takes it from within a list.
        return "*".to_owned();
    }
    let kept = entries.join(",");
    let mut clients = Client::ALL.map(|client| Exemptions::parse(client, &kept));
    let mut length = kept.len();
    let loopback = ["localhost", "127.0.0.1"].map(|host| Url::parse(&format!("{host}:443")));
    for url in loopback.iter().flatten().chain(urls) {
        let address = url.host.ip();
        let network = (networks.iter()).find(|net| address.is_some_and(|ip| net.contains(&ip)));
        let is_long = length > COMFORTABLE_LENGTH;
        let network = network.filter(|network| network.addr().is_ipv4() || is_long);
        let written = url.written_host().to_ascii_lowercase();
        let host = match written.ends_with(".svc") {
            // Services come and go.
            true => ".svc".to_owned(),
            false => written.trim_matches(['[', ']']).to_owned(),
        };
        for entry in network.map(IpNet::to_string).into_iter().chain([host]) {
            let is_optional = entry.contains('/') || length > COMFORTABLE_LENGTH;
            // Go comes first, and an optional entry is added only for Go.
            let served = if is_optional { 1 } else { clients.len() };
            let mut judges = Client::ALL.iter().zip(&clients).take(served);
            if !judges.all(|(client, its)| its.cover(url) || client.needs_brackets(url)) {
                clients.iter_mut().for_each(|client| client.add(&entry));
                length += entry.len() + 1;
                entries.push(entry);
            }
        }
    }
    distinct(entries).join(",")
}

/// The entries with which Python's httpx, since 0.24, raises `InvalidURL` for every request.
///
/// Its `get_environment_proxies` makes a URL of each entry, and knows only a bare IPv6 address.
pub(crate) fn fatal_to_httpx(no_proxy: &str) -> Vec<String> {
    let mut entries = entries(&[no_proxy]);
    let is_off = entries.iter().any(|entry| entry == "*");
    entries.retain(|entry| !is_off && is_fatal_to_httpx(entry));
    entries
}

/// `no_proxy` without what is [`fatal_to_httpx`].
pub(crate) fn without_fatal(no_proxy: &str) -> String {
    let entries = entries(&[no_proxy]).into_iter();
    text::join(entries.filter(|entry| !is_fatal_to_httpx(entry)), ",")
}

fn is_fatal_to_httpx(entry: &str) -> bool {
    let address = entry.split_once('%').map_or(entry, |(address, _)| address);
    if entry.contains("://") || address.parse::<IpAddr>().is_ok() {
        return false;
    }
    let authority = entry.split(['/', '?', '#']).next().unwrap_or(entry);
    let (host, port) = authority.split_once(':').unwrap_or((authority, ""));
    !host.is_ascii() || !port.bytes().all(|byte| byte.is_ascii_digit())
}

/// A sentence on each entry that cannot match, or that just misses one of the `proxied` URLs.
///
/// An entry that merely concerns other hosts than the cluster's is not a flaw.
pub(crate) fn flawed_entries(variables: &ProxyVariables, proxied: &[&Url]) -> Vec<String> {
    let describe = |entry: String| {
        let flaw = (never_matches(&entry).map(|why| format!("matches nothing in Go: {why}")))
            .or_else(|| (proxied.iter().take(EXAMINED)).find_map(|url| near_miss(&entry, url)))?;
        Some(format!("\"{}\" {flaw}", text::printable(&entry)))
    };
    let entries = entries(&variables.no_proxy_values()).into_iter();
    entries.filter_map(describe).collect()
}

fn entries(values: &[&str]) -> Vec<String> {
    let entries = (values.iter().flat_map(|value| value.split(',')))
        .map(|entry| without_credentials(entry.trim()));
    distinct(entries.filter(|entry| !entry.is_empty()))
}

fn never_matches(entry: &str) -> Option<&'static str> {
    let is_numeric = entry.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    Some(match entry {
        "*" => return None,
        _ if entry.contains([' ', '\t', '\n', ';']) => "only commas separate entries",
        _ if entry.contains("://") => "an entry has no scheme",
        _ if entry.contains(['"', '\'']) => "its quotes are part of the value",
        _ if entry.strip_prefix("*.").unwrap_or(entry).contains('*') => {
            "a * may only stand alone, or before the first dot; for addresses, write a CIDR"
        }
        _ if entry.contains('/') && parse_network(entry).is_err() => "it is not a valid CIDR",
        _ if entry.starts_with('[') && entry.ends_with(']') => {
            // urllib needs this form, so it is no flaw to have it.
            return None;
        }
        _ if is_numeric && entry.parse::<IpAddr>().is_err() => {
            "part of an address is not a pattern; write a CIDR"
        }
        _ => return None,
    })
}

fn near_miss(entry: &str, url: &Url) -> Option<String> {
    if Exemptions::parse(Client::Go, entry).list(url) {
        return None;
    }
    let would_match = |mended: &str| Exemptions::parse(Client::Go, mended).list(url);
    let bare = entry.trim_start_matches(['*', '.']);
    let why = match &url.host {
        _ if split_port(entry)
            .is_some_and(|(host, _)| would_match(host.trim_matches(['[', ']']))) =>
        {
            "it is for another port"
        }
        Host::Ip(_) if would_match(entry.trim_matches(['[', ']'])) => "Go wants no brackets",
        Host::Ip(_) => return None,
        _ if would_match(bare) => "a leading dot matches only the names below it",
        _ if would_match(entry.trim_end_matches('.')) || would_match(&format!("{entry}.")) => {
            "a trailing dot must be on both or on neither"
        }
        Host::Name(name) if bare.starts_with(&format!("{name}.")) => "the URL has the short name",
        Host::Name(name) if name.as_str().starts_with(&format!("{entry}.")) => {
            "the URL has the full name"
        }
        Host::Name(name) => {
            let name = name.as_str();
            let mut ends = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
            // Sibling hosts differ by one character too, so look only at the domains above.
            let is_typo = |end: &str| end.len() > 5 && strsim::damerau_levenshtein(end, bare) == 1;
            ends.find(|end| is_typo(end))?;
            "it looks misspelt"
        }
    };
    Some(format!("just misses {url}: {why}"))
}

/// Linux refuses to start a program with a variable of 128 KiB. Past this length, only Go is served.
const COMFORTABLE_LENGTH: usize = 32 * 1024;

/// How many proxied URLs each entry is held against.
const EXAMINED: usize = 64;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn variables(no_proxy: &str) -> ProxyVariables {
        ProxyVariables::new([("HTTPS_PROXY", "proxy:3128"), ("NO_PROXY", no_proxy)])
    }

    fn urls(hosts: &[&str]) -> Vec<Url> {
        let url = |host| Url::parse(&format!("{host}:2379")).unwrap();
        hosts.iter().map(url).collect()
    }

    #[test]
    fn the_correction_adds_only_what_is_needed() {
        let urls = urls(&["cp1.lab.test", "cp1", "10.1.0.1", "[fd00::1]"]);
        let networks = ["10.1.0.0/24", "fd00::/64"].map(|cidr| cidr.parse().unwrap());
        assert_eq!(
            corrected_no_proxy(&variables(" .lab.test, localhost,"), &networks, &urls),
            ".lab.test,localhost,127.0.0.1,cp1,10.1.0.0/24,10.1.0.1,fd00::1"
        );
    }

    #[test]
    fn the_correction_for_a_huge_cluster_still_fits_in_a_variable() {
        for (cidr, fatal) in [("10.0.0.0/17", &[][..]), ("fd00::/113", &["fd00::/113"])] {
            let network: IpNet = cidr.parse().unwrap();
            let url = |address| Url::https(Host::Ip(address), 10250);
            let urls: Vec<Url> = network.hosts().map(url).collect();
            let corrected = corrected_no_proxy(&variables(""), &[network], &urls);
            assert!(corrected.len() < 40_000 && corrected.contains(cidr));
            assert_eq!(fatal_to_httpx(&corrected), fatal);
        }
    }

    #[test]
    fn flaws_are_named() {
        for (entry, host, flaw) in [
            ("10.1.*", "10.1.0.1", "write a CIDR"),
            ("10.1.0.", "10.1.0.1", "write a CIDR"),
            ("10.1.0.0/33", "10.1.0.1", "not a valid CIDR"),
            ("a;b", "a", "only commas"),
            ("https://me:secret@a", "a", "\"https://a\" matches nothing"),
            ("a:2380", "a", "another port"),
            ("[fd00::1]", "[fd00::1]", "no brackets"),
            (".lab.test", "lab.test", "leading dot"),
            ("a.test.", "a.test", "trailing dot"),
            ("cp1.lab.test", "cp1", "short name"),
            ("cp1", "cp1.lab.test", "full name"),
            (".lab.tset", "cp1.lab.test", "misspelt"),
        ] {
            let flaws = flawed_entries(&variables(entry), &[&urls(&[host])[0]]);
            assert!(flaws.concat().contains(flaw), "{entry}: {flaws:?}");
        }
        let unrelated = variables("registry.corp.test,cp2.lab.test,192.168.0.0/16,*.svc");
        assert!(flawed_entries(&unrelated, &[&urls(&["cp1.lab.test"])[0]]).is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_correction_works_in_every_client_and_is_stable(
            no_proxy in r"(([*.\[\]:/ ;é]|a|test|10\.1\.0\.1|fd00::1|24|2379){0,5},){0,4}",
        ) {
            let urls = urls(&["a.test", "A.test.", "10.1.0.1", "[FD00:0::1]", "[::ffff:10.1.0.2]"]);
            flawed_entries(&variables(&no_proxy), &urls.iter().collect::<Vec<_>>());
            let corrected = corrected_no_proxy(&variables(&no_proxy), &[], &urls);
            let mended = variables(&corrected);
            for client in Client::ALL {
                let routing = mended.read_by(client);
                let mut urls = urls.iter().filter(|url| !client.needs_brackets(url));
                prop_assert!(urls.all(|url| routing.proxy_for(url).is_none()));
            }
            prop_assert_eq!(fatal_to_httpx(&corrected), fatal_to_httpx(&no_proxy));
            prop_assert_eq!(corrected_no_proxy(&mended, &[], &urls), corrected);
        }
    }
}
