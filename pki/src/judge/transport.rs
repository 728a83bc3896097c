//! `unreachable`, `not-tls`, `tls-mismatch` and `handshake-stalled`: dials that ended before
//! either side's verdict.

use std::io::ErrorKind;
use std::net::IpAddr;

use super::advice::{IN_TURN, addresses_first};
use crate::base::text::list;
use crate::model::observation::{Alert, Ending, Observation};
use crate::report::{Code, Finding};

/// The code for a dial that ended this way; none if the server got as far as judging us.
pub(crate) fn code(observation: &Observation) -> Option<Code> {
    Some(match observation.ending {
        Ending::NoConnection(_)
        | Ending::NoRoute
        | Ending::NotDialled(_)
        | Ending::Blocked(_)
        | Ending::NeverCame(_) => Code::Unreachable,
        Ending::HandshakeStalled
        | Ending::LargePacketsLost
        | Ending::ReplyStalled
        | Ending::ReplyEndless => Code::HandshakeStalled,
        Ending::BadSignature => Code::KeyMismatch,
        Ending::Unparsable | Ending::ChainTooLarge => Code::CertMalformed,
        Ending::NotTls | Ending::Failed(_) => Code::NotTls,
        Ending::Foreign(Some(502..=504)) => Code::Unreachable,
        Ending::Foreign(_) => Code::NotTls,
        Ending::Alert(Alert::PROTOCOL_VERSION) => Code::TlsMismatch,
        Ending::Alert(Alert::INTERNAL_ERROR) if observation.chain.is_empty() => Code::KeyMismatch,
        Ending::Alert(_) | Ending::ClosedInHandshake if observation.asked_for.is_none() => {
            Code::NotTls
        }
        Ending::Alert(_)
        | Ending::ClosedInHandshake
        | Ending::ClosedAfterHandshake
        | Ending::Answered(_) => return None,
    })
}

/// One finding for the `targets` of one server that all ended the same way.
pub(crate) fn finding(code: Code, server: &str, targets: &[String], ending: &Ending) -> Finding {
    let (headline, fix): (String, &str) = match ending {
        Ending::NoConnection(why @ ErrorKind::ConnectionRefused) => (
            format!("nothing listens on {server}: {why}"),
            "have these addresses up on its host, then start its server, or have it listen on them",
        ),
        Ending::NoConnection(why) => (format!("{server} cannot be reached: {why}"), CHECK_THE_WAY),
        Ending::NoRoute => (
            format!("{server} cannot be reached: this host has no route to it"),
            CHECK_THE_WAY,
        ),
        Ending::Blocked(why) => (
            format!("{server} is rehearsing, but cannot be reached from here: {why}"),
            "check each firewall and route on the way, and whether its own report says that it could listen there",
        ),
        Ending::NeverCame(why) => (
            format!("{server} never came to the rehearsal: {why}"),
            "run `certspan preflight --wait 2m` on every node at once; if it was running there, check the firewalls in both directions",
        ),
        Ending::ReplyEndless => (
            format!("{server} answers without end, past the limit of 1 MiB"),
            "check what listens there",
        ),
        Ending::NotDialled(why) => (
            format!("{server} was not dialled: {why}"),
            "raise this process's limits, and run again",
        ),
        Ending::HandshakeStalled => (
            format!("{server} accepts TCP but does not finish the handshake"),
            "etcd's client port hangs until the member has had a quorum, which expired or refused peer certificates prevent: validate the peer ports too, and mend what they show; otherwise check the MTU along the path",
        ),
        Ending::LargePacketsLost => (
            format!(
                "large packets to or from {server} are lost, so the MTU is probably too high for the path"
            ),
            "lower the MTU of the interfaces at both ends to what the path carries, or raise it on each switch and tunnel between them; `ping -M do -s SIZE` finds the limit",
        ),
        Ending::Foreign(Some(status @ 502..=504)) => (
            format!("{server} cannot be reached: a proxy in its place answers HTTP {status}"),
            "check the proxy's backends. One that ends TLS also hides the caller's certificate from them",
        ),
        Ending::Foreign(status) => (
            match status {
                Some(status) => {
                    format!("{server} answers HTTP {status}, but not as this service does")
                }
                None => format!("{server} finishes the handshake, but its answer is not HTTP"),
            },
            "check the port, and what listens there",
        ),
        Ending::Alert(Alert::PROTOCOL_VERSION) => (
            format!("{server} shares no TLS version with its caller"),
            "let both take TLS 1.2 or 1.3, and restart the one that changes; in etcd and Kubernetes, see --tls-min-version and --tls-max-version",
        ),
        Ending::ReplyStalled => (
            format!("{server} finishes the handshake but does not answer"),
            "check the server's load and log; etcd's peer port waits for DNS when the caller's address is not in its certificate",
        ),
        Ending::BadSignature => (
            format!("{server} does not hold the key of its certificate"),
            "give it a matching pair",
        ),
        Ending::Alert(Alert::INTERNAL_ERROR) if code == Code::KeyMismatch => (
            format!("{server} cannot load its certificate and key"),
            "this is what a mismatched, missing or half-copied pair looks like: audit its files",
        ),
        Ending::Unparsable => (
            format!("{server} presents a certificate that cannot be parsed"),
            "reissue it",
        ),
        Ending::ChainTooLarge => (
            format!("{server} presents a chain of over 64 KiB, which Go 1.19 and rustls refuse"),
            "reissue it with fewer SANs",
        ),
        Ending::NotTls => (
            format!("{server} does not speak TLS"),
            "check the port, and that its listen URL starts with https. Move a running etcd to https one member at a time, each with its stored peer URL",
        ),
        Ending::Failed(why) => (
            format!("{server} does not speak TLS 1.2 or 1.3 properly: {why}"),
            "check what listens there",
        ),
        _ => (
            format!("{server} broke off the handshake"),
            "check its log, that its listen URL starts with https, that it speaks TLS 1.2 or 1.3, and any load balancer in front of it",
        ),
    };
    let mut finding = Finding::error(code, headline)
        .about([server])
        .evidence("endpoints", targets)
        .fix(fix);
    finding.logged_as = match ending {
        Ending::Alert(alert) => Some(alert.logged_as()),
        Ending::NotTls => Some("tls: first record does not look like a TLS handshake".into()),
        Ending::HandshakeStalled | Ending::LargePacketsLost => {
            Some("net/http: TLS handshake timeout".into())
        }
        _ => None,
    };
    if *ending == Ending::LargePacketsLost {
        finding = finding.detail(
            "a hello as long as Go's post-quantum one gets no answer, except in small packets",
        );
    }
    finding.detail(format!("dialled {}", list(targets)))
}

/// For `addresses` that cannot be reached, of a server that answers on the same ports elsewhere.
pub(crate) fn running_elsewhere(
    finding: Finding,
    server: &str,
    addresses: &[IpAddr],
    ending: &Ending,
) -> Finding {
    let Ending::NoConnection(why) = ending else {
        return finding;
    };
    let restart = format!("see that {server} has its current settings, and restart {server}");
    let fix = match *why == ErrorKind::ConnectionRefused {
        true => format!("{restart}; {IN_TURN}. If it listens there already, check the firewalls"),
        false => format!(
            "check the routes and firewalls. If it does not listen there yet, {restart}; {IN_TURN}. \
             If this host is not meant to reach that network, name the others with --network"
        ),
    };
    (finding.detail("it answers on other addresses, and takes up a new one only when it starts"))
        .fix(format!("{}; {fix}", addresses_first(addresses)))
}

const CHECK_THE_WAY: &str = "check that it is up, and the routes and firewalls; if this host is not meant to reach that network, name the others with --network";
