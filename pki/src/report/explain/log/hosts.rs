//! The hosts that a log's lines are about.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::base::text::printable;

/// The first host that `message` names as the caller, or as the one that was dialled.
pub(super) fn other_side(message: &str) -> Option<&str> {
    let found = OTHER_SIDE.as_ref()?.captures_iter(message);
    let mut hosts = found.filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
    hosts.find(|host| !MANUALS.contains(host))
}

/// False if there is no room for another host.
pub(super) fn count(counts: &mut BTreeMap<String, u64>, host: &str) -> bool {
    let host = printable(&host.chars().take(253).collect::<String>()).into_owned();
    let has_room = counts.len() < MAX_HOSTS || counts.contains_key(&host);
    if has_room {
        *counts.entry(host).or_default() += 1;
    }
    has_room
}

const MAX_HOSTS: usize = 1000;

/// Error messages link to these.
const MANUALS: [&str; 4] = ["go.dev", "github.com", "kubernetes.io", "curl.se"];

static OTHER_SIDE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    const BEFORE: [&str; 6] = [
        r#"remote-addr\\*": ?\\*""#,
        r#"(?:connection|handshake error) from \\*"?"#,
        r#"Addr: ?\\*""#,
        // A URL's user and password are no host.
        r#"https?://(?:[^\s"]*@)?"#,
        r"dial (?:tcp|udp)[46]?(?:: lookup)? ",
        r"(?:->|-\\u003e)",
    ];
    const HOST: &str = r"\[([0-9A-Fa-f:.]+)(?:%[^\]]*)?\]|([A-Za-z0-9_][A-Za-z0-9._-]*)";
    Regex::new(&format!("(?:{})(?:{HOST})", BEFORE.join("|"))).ok()
});
