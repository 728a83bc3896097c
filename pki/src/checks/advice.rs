//! Words that several checks share.

use super::Origin;
use crate::groups::distinct;
use crate::report::Finding;
use crate::text::{hex, list};
use crate::verify::{Fault, older_go_accepts};
use crate::x509::Certificate;

/// How to replace these files: through `issue` if they are the store's, and `otherwise` if not.
pub(crate) fn reissue_fix(origins: &[&Origin], otherwise: &str) -> String {
    if origins.is_empty() || origins.iter().any(|origin| origin.folder.is_none()) {
        return otherwise.to_owned();
    }
    let folders = origins
        .iter()
        .filter_map(|o| Some((o.folder.as_deref()?, o.who())));
    let copy = match distinct(folders).as_slice() {
        [(folder, _)] if folder.starts_with("clients/") => format!("{folder} to where it is used"),
        [(folder, holder)] => format!("{folder} to {holder}"),
        several => format!(
            "{} to their hosts",
            list(several.iter().map(|(folder, _)| folder))
        ),
    };
    let restart = match distinct(origins.iter().filter(|o| !o.reloads).map(|o| o.who())).as_slice()
    {
        [] => "no restart is needed".to_owned(),
        [holder] => format!("restart {holder}, since it reads this only at start"),
        several => format!(
            "restart {} one at a time, since they read this only at start",
            list(several)
        ),
    };
    format!("run `certspan issue`, then copy {copy}; {restart}")
}

pub(super) fn names<'o>(origins: &[&'o Origin]) -> Vec<&'o str> {
    distinct(origins.iter().map(|origin| origin.name.as_str()))
}

pub(super) fn holders(origins: &[&Origin]) -> String {
    list(distinct(origins.iter().map(|origin| origin.who())))
}

/// Enough to tell two CAs of one name apart.
pub(super) fn fingerprint(certificate: &Certificate) -> String {
    format!(
        "SHA-256 {}, made {}",
        hex(&certificate.sha256()[..8]),
        certificate.not_before()
    )
}

pub(super) fn sans(certificate: &Certificate) -> Vec<String> {
    let addresses = certificate
        .ip_addresses()
        .iter()
        .map(|a| a.to_canonical().to_string());
    addresses
        .chain(certificate.dns_names().iter().cloned())
        .collect()
}

pub(super) fn with_older_go(finding: Finding, fault: &Fault) -> Finding {
    match older_go_accepts(fault) {
        true => finding.detail("Go 1.19 accepts it, so it may have worked until an upgrade"),
        false => finding,
    }
}
