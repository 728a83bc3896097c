//! `san-missing` and `member-drift` with no cluster file: a peer URL that etcd has stored, against
//! what the member's peer port serves. Peers dial that URL, whatever any flag says now.

use super::advice::{IN_TURN, sans};
use crate::base::text::{list, shell_word};
use crate::base::url::Url;
use crate::model::membership::{Answer, Member};
use crate::report::{Code, Finding};
use crate::x509::Certificate;
use crate::x509::verify::{covers, verify_host};

/// `answer` came from the peer port at `dialled`, which serves `leaf`.
pub(crate) fn check(answer: &Answer, dialled: &Url, leaf: &Certificate) -> Option<Finding> {
    let is_covered = |url: &Url| covers(leaf, &url.host);
    let Some(member) = answer.member().or_else(|| named(answer, dialled, leaf)) else {
        // Whichever member this is, its own URL is among them.
        let members = answer.view.members.iter();
        let stored = Vec::from_iter(members.flat_map(|member| &member.peer_urls));
        let is_hopeless = stored.iter().all(|url| url.is_tls && !is_covered(url));
        return is_hopeless.then(|| uncovered(None, &stored, dialled, leaf))?;
    };
    let stored = member.peer_urls.iter();
    if let Some(plain) = (stored.clone()).find(|url| !url.is_tls && answer.is_on_port_of(url)) {
        return Some(not_tls(member, plain, dialled));
    }
    // A gap that our own dial met is a finding already.
    let gaps = stored.filter(|url| url.is_tls && url.host != dialled.host && !is_covered(url));
    uncovered(Some(member), &Vec::from_iter(gaps), dialled, leaf)
}

/// The one member that is called what the server is, by its URL or its certificate.
fn named<'a>(answer: &'a Answer, dialled: &Url, leaf: &Certificate) -> Option<&'a Member> {
    let host = dialled.host.to_string();
    let names = [
        Some(host.as_str()),
        host.split('.').next(),
        leaf.subject().common_name(),
    ];
    let members = &answer.view.members;
    names.into_iter().flatten().find_map(|name| {
        let mut fitting = members.iter().filter(|member| member.name == name);
        // A certificate may be shared, and so bear another member's name.
        let one = fitting.next().filter(|_| fitting.next().is_none())?;
        let is_anothers = members.iter().any(|other| {
            other.id != one.id && other.peer_urls.iter().any(|url| covers(leaf, &url.host))
        });
        (!is_anothers || host.starts_with(name)).then_some(one)
    })
}

fn uncovered(
    member: Option<&Member>,
    stored: &[&Url],
    dialled: &Url,
    leaf: &Certificate,
) -> Option<Finding> {
    let first = stored.first()?;
    let hosts = Vec::from_iter(stored.iter().map(|url| url.host.to_string()));
    let (headline, missing) = match member {
        Some(_) => (
            format!("peers that dial {} will refuse {dialled}", list(stored)),
            list(&hosts),
        ),
        None => (
            format!("peers will refuse {dialled}, whichever member it is"),
            format!("its own among {}", list(&hosts)),
        ),
    };
    let stored_as = match member {
        Some(member) => member.to_string(),
        None => format!("its members at {}", list(stored)),
    };
    let mut finding = Finding::error(Code::SanMissing, headline)
        .detail(format!(
            "etcd has stored {stored_as}, and peers dial that, whatever the flags say now"
        ))
        .detail(format!("{dialled} holds only {}", list(sans(leaf))))
        .about([dialled])
        .evidence("missing", &hosts)
        .evidence("sans", sans(leaf))
        .fix(format!(
            "reissue its peer certificate with {missing} added to its SANs; no restart is needed. \
             Once the cluster is healthy, {}, and only then drop the old SAN",
            update(member, dialled)
        ));
    finding.logged_as = verify_host(leaf, &first.host.to_string()).err();
    Some(finding)
}

fn not_tls(member: &Member, stored: &Url, dialled: &Url) -> Finding {
    let headline = format!("peers dial {stored}, but that port speaks TLS");
    Finding::error(Code::MemberDrift, headline)
        .detail(format!(
            "etcd has stored {member}, and peers dial that, whatever the flags say now"
        ))
        .about([dialled])
        .evidence("member_id", member.id.to_string())
        .logged_as("tls: first record does not look like a TLS handshake")
        .fix(format!(
            "{}. That needs a quorum: without one, first put the members back on http, and then \
             move each with its stored URL; {IN_TURN}",
            update(Some(member), dialled)
        ))
}

fn update(member: Option<&Member>, to: &Url) -> String {
    let urls = shell_word(&format!("--peer-urls={to}"));
    match member {
        // Most releases get a learner's update wrong.
        Some(member) if member.is_learner => {
            format!("remove this learner and add it again at {to}")
        }
        Some(member) => format!("run `etcdctl member update {} {urls}`", member.id),
        None => format!("move it to {to} with etcdctl's member update"),
    }
}
