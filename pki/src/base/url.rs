//! The URL of a server, compared by what it means.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use fluent_uri::UriRef;

use crate::base::name::Host;

/// `https://host:port`. Two spellings of one URL are equal, but each prints its own host, since
/// proxy rules depend on the spelling.
#[derive(Clone, Debug)]
pub(crate) struct Url {
    pub(crate) is_tls: bool,
    pub(crate) host: Host,
    pub(crate) port: u16,
    /// The host as it was written, with the brackets of an IPv6 address.
    written_host: String,
}

impl Url {
    pub(crate) fn https(host: Host, port: u16) -> Self {
        let written_host = match host.ip() {
            Some(address) if address.is_ipv6() => format!("[{address}]"),
            _ => host.to_string(),
        };
        Self {
            is_tls: true,
            host,
            port,
            written_host,
        }
    }

    /// Reads a URL, or `host:port` as etcdctl takes it. A user and a path are dropped.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        // Without the slashes, `host:port` would be a scheme and a path.
        let slashes = if text.contains("://") { "" } else { "//" };
        let text = format!("{slashes}{text}");
        // RFC 3986, like Go's `net/url`. A WHATWG parser would respell the host.
        let url = UriRef::parse(text.as_str()).ok()?;
        let scheme = url.scheme().map(|name| name.as_str().to_ascii_lowercase());
        let (is_tls, default_port) = match scheme.as_deref() {
            Some("https") => (true, Some(443)),
            Some("http") => (false, Some(80)),
            None => (true, None),
            _ => return None,
        };
        let authority = url.authority()?;
        let (host, port) = (
            authority.host(),
            authority.port_to_u16().ok()?.or(default_port)?,
        );
        Some(Self {
            is_tls,
            host: Host::parse(host).ok()?,
            port,
            written_host: host.to_owned(),
        })
    }

    /// The same scheme and port, on another host.
    pub(crate) fn on(&self, host: Host) -> Self {
        Self {
            is_tls: self.is_tls,
            ..Self::https(host, self.port)
        }
    }

    pub(crate) fn written_host(&self) -> &str {
        &self.written_host
    }

    fn meaning(&self) -> (&Host, u16, bool) {
        (&self.host, self.port, self.is_tls)
    }
}

/// The two halves of `host:port` or `[address]:port`. A bare IPv6 address has no port.
///
/// By hand, since `NO_PROXY` entries must split as Go's `net.SplitHostPort` splits them.
pub(crate) fn split_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = text.rsplit_once(':')?;
    let is_bracketed = host.starts_with('[') && host.ends_with(']');
    (is_bracketed || !host.contains([':', '[', ']'])).then_some((host, port))
}

/// `host` without the brackets of an IPv6 address.
pub(crate) fn unbracketed(host: &str) -> &str {
    let inner = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
    inner.unwrap_or(host)
}

/// Something like a URL, without its user and password, however badly they are escaped.
/// No parser serves here: the texts that it refuses are the ones that get printed.
pub(crate) fn without_credentials(text: &str) -> String {
    let Some((credentials, rest)) = text.rsplit_once('@') else {
        return text.to_owned();
    };
    let is_scheme = |scheme| matches!(scheme, "http" | "https" | "socks5" | "socks5h");
    match credentials.split_once("://") {
        Some((scheme, _)) if is_scheme(scheme) => format!("{scheme}://{rest}"),
        _ => rest.to_owned(),
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}", self.written_host, self.port)
    }
}

impl PartialEq for Url {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Eq for Url {}

impl PartialOrd for Url {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Url {
    fn cmp(&self, other: &Self) -> Ordering {
        self.meaning().cmp(&other.meaning())
    }
}

impl Hash for Url {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meaning().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_of_one_url_are_equal() {
        for (a, b) in [
            ("https://cp1.lab:2379", " HTTPS://CP1.lab.:02379/ "),
            ("https://[fd00::1]:2379", "[FD00:0::0001]:2379"),
            ("https://10.1.0.1:443", "https://u:p@[::ffff:10.1.0.1]/v3"),
        ] {
            assert_eq!(Url::parse(a).unwrap(), Url::parse(b).unwrap());
        }
        assert_ne!(Url::parse("http://a:1"), Url::parse("https://a:1"));
    }

    #[test]
    fn what_cannot_be_dialled_is_no_url() {
        for text in [
            "cp1",
            "unix://etcd.sock:0",
            "https://fd00::1:2379",
            "https://cp1:65536",
            "https://cp1:+1",
            "https://010.1.0.1:2379",
            "https://[cp1]:2379",
            "https://cp1 :2379",
            "https://${HOST}:2379",
        ] {
            assert_eq!(Url::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_url_survives_printing(text in r"(https?://)?[\[\]a-cF0-2:./@ é]{0,12}(:[0-9]{1,5})?") {
            if let Some(url) = Url::parse(&text) {
                prop_assert_eq!(Url::parse(&url.to_string()), Some(url));
            }
        }

        #[test]
        fn no_password_survives(scheme in "(http://)?", noise in "[a-z:/@#?% ]{0,9}") {
            let shown = without_credentials(&format!("{scheme}me:{noise}SECRET{noise}@proxy:3128"));
            prop_assert_eq!(shown, format!("{scheme}proxy:3128"));
        }
    }
}
