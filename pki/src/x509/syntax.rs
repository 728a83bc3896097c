//! What Go takes for a domain, a mailbox and a URI inside a certificate.

use std::net::Ipv6Addr;

/// Empty, or dotted labels of any visible ASCII.
pub(crate) fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_graphic());
    name.is_empty() || name.split('.').all(is_label)
}

/// An address's local part, unquoted, and its domain in lower case.
pub(crate) fn mailbox(address: &str) -> Option<(String, String)> {
    let quoted = address.strip_prefix('"');
    let mut rest = quoted.unwrap_or(address).chars();
    let is_quotable = |c: &char| c.is_ascii() && !"\0\r\n".contains(*c);
    let mut local = String::new();
    loop {
        local.push(match (rest.next()?, quoted.is_some()) {
            ('"', true) => break rest.next().filter(|next| *next == '@').map(drop)?,
            ('\\', true) => rest.next().filter(is_quotable)?,
            (c, true) if is_quotable(&c) && c != '\t' => c,
            ('@', false) => break,
            ('\\', false) => rest.next()?,
            (c, false) if c.is_ascii_graphic() && !"\"(),:;<>[]".contains(c) => c,
            _ => return None,
        });
    }
    let is_local = quoted.is_some() || !local.split('.').any(str::is_empty);
    (is_local && is_domain(rest.as_str())).then(|| (local, rest.as_str().to_ascii_lowercase()))
}

/// A URI's host with its port (empty if it has none), or `None` if Go cannot parse the URI.
pub(crate) fn uri_host(uri: &str) -> Option<String> {
    let (uri, fragment) = uri.split_once('#').unwrap_or((uri, ""));
    unescape(fragment)?;
    if uri.contains(|c: char| c.is_ascii_control()) {
        return None;
    }
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && (scheme.chars()).all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) =
        (uri.split_once(':').filter(|(scheme, _)| is_scheme(scheme))).unwrap_or(("", uri));
    let rest = rest.split('?').next().unwrap_or(rest);
    if !scheme.is_empty() && !rest.starts_with('/') {
        return Some(String::new());
    }
    let has_authority = |after: &&str| !scheme.is_empty() || !after.starts_with('/');
    let Some(rest) = rest.strip_prefix("//").filter(has_authority) else {
        let first_segment = rest.split('/').next().unwrap_or(rest);
        return unescape(rest).and((!first_segment.contains(':')).then(String::new));
    };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let is_user = |c: char| c.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(c);
    unescape(path)
        .and(unescape(user))
        .filter(|_| user.chars().all(is_user))?;
    host_and_port(host, scheme)
}

fn host_and_port(host: &str, scheme: &str) -> Option<String> {
    let is_port = |port: &str| port.bytes().all(|b| b.is_ascii_digit());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:[]<>\"%".contains(c);
    if !host.chars().all(is_plain) || host.rfind('[').is_some_and(|at| at > 0) {
        return None;
    }
    if let Some(literal) = host.strip_prefix('[') {
        let (address, after) = literal.rsplit_once(']')?;
        let (address, zone) = address.split_once("%25").unwrap_or((address, "none"));
        address.parse::<Ipv6Addr>().ok()?;
        let has_legal_end = after.is_empty() || after.strip_prefix(':').is_some_and(is_port);
        return unescape(host).filter(|_| has_legal_end && !zone.is_empty());
    }
    let is_web = ["http", "https"]
        .iter()
        .any(|web| web.eq_ignore_ascii_case(scheme));
    let port = if is_web {
        host.split_once(':')
    } else {
        host.rsplit_once(':')
    };
    // A host may escape only `%` itself and what is not ASCII.
    let is_legal_escape = |after: &str| after.starts_with("25") || after >= "8";
    let is_legal =
        port.is_none_or(|(_, port)| is_port(port)) && host.split('%').skip(1).all(is_legal_escape);
    unescape(host).filter(|_| is_legal)
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut plain = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        let byte = u8::from_str_radix(digits, 16)
            .ok()
            .filter(|_| !digits.starts_with('+'))?;
        plain.push(byte.into());
        plain.push_str(rest);
    }
    Some(plain)
}
