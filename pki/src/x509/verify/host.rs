//! Whether a certificate is valid for the host that was dialled.

use std::net::IpAddr;

use crate::base::name::Host;
use crate::base::text;
use crate::base::url::unbracketed;
use crate::x509::Certificate;

pub(crate) fn covers(certificate: &Certificate, host: &Host) -> bool {
    match host {
        Host::Ip(address) => covers_address(certificate, *address),
        Host::Name(name) => covers_name(certificate, name.as_str()),
    }
}

/// Takes `host` as it was typed, legal or not, and fails with Go's words.
pub(crate) fn verify_host(certificate: &Certificate, host: &str) -> Result<(), String> {
    let bare = unbracketed(host);
    match bare.parse::<IpAddr>() {
        Ok(address) if covers_address(certificate, address) => Ok(()),
        Ok(_) => Err(refusal(certificate, bare, true)),
        Err(_) if covers_name(certificate, host) => Ok(()),
        Err(_) => Err(refusal(certificate, host, false)),
    }
}

fn covers_address(certificate: &Certificate, address: IpAddr) -> bool {
    let address = address.to_canonical();
    (certificate.ip_addresses().iter()).any(|san| san.to_canonical() == address)
}

/// Wildcards and a trailing dot count only between legal names. Others must match to the letter.
fn covers_name(certificate: &Certificate, host: &str) -> bool {
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_legal_host = is_legal(name);
    certificate.dns_names().iter().any(|san| {
        (is_legal_host && matches(san, name) && san != "*")
            || (!name.is_empty() && san.eq_ignore_ascii_case(host))
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(parent), Some((_, rest))) => parent.eq_ignore_ascii_case(rest),
        _ => pattern == "*" && !name.contains('.') || pattern.eq_ignore_ascii_case(name),
    }
}

fn is_legal(name: &str) -> bool {
    name.split('.').all(|label| {
        !label.is_empty()
            && !label.starts_with('-')
            && (label.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    })
}

fn refusal(certificate: &Certificate, host: &str, is_address: bool) -> String {
    let name = host.strip_suffix('.').unwrap_or(host);
    let common_name = certificate.subject().common_name().unwrap_or_default();
    if certificate.extensions().san_digest.is_none()
        && !name.is_empty()
        && matches(common_name, name)
    {
        return "x509: certificate relies on legacy Common Name field, use SANs instead".into();
    }
    let (addresses, names) = (certificate.ip_addresses(), certificate.dns_names());
    let (count, noun) = match is_address {
        true => (addresses.len(), "IP SANs"),
        false => (names.len(), "names"),
    };
    if count >= LISTED {
        return format!("x509: certificate is valid for {count} {noun}, but none matched {host}");
    }
    let valid = match is_address {
        true => text::join(addresses.iter().map(IpAddr::to_canonical), ", "),
        false => names.join(", "),
    };
    match (valid.is_empty(), is_address) {
        (true, true) => format!(
            "x509: cannot validate certificate for {host} because it doesn't contain any IP SANs"
        ),
        (true, false) => {
            format!("x509: certificate is not valid for any names, but wanted to match {host}")
        }
        (false, _) => format!("x509: certificate is valid for {valid}, not {host}"),
    }
}

/// From this many on, Go counts the names instead of listing them.
const LISTED: usize = 100;
