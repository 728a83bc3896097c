//! Members that each take our dial, and share no version of TLS with each other.

use std::time::Duration;

use super::calls::Call;
use crate::base::groups::{Groups, distinct};
use crate::base::text::list;
use crate::io::probe::{Dial, dial_all};
use crate::judge::Judge;
use crate::model::observation::{Alert, Ending};
use crate::model::profile::Protocol;
use crate::report::{Code, Finding};

/// A member calls with the versions that it serves. We offer both, so one that chose 1.2 has no other.
pub(super) async fn check(judge: &mut Judge<'_>, calls: &[Call<'_>], timeout: Duration) {
    let chose = |version| {
        calls.iter().filter(move |call| {
            call.protocol == Some(Protocol::EtcdPeer)
                && call.observation.tls.as_deref() == Some(version)
        })
    };
    let old = distinct(chose("1.2").map(|call| &call.link.to));
    if old.is_empty() {
        return;
    }
    let others = Groups::from_iter(chose("1.3").map(|call| (&call.link.to, call)));
    let others = Vec::from_iter(others.into_iter().map(|(_, calls)| calls[0]));
    let dials = others.iter().map(|call| {
        let credential = call.dialler.credential.clone();
        let mut dial = Dial::new(call.host.clone(), call.address, None, credential);
        dial.versions = (true, false);
        dial
    });
    let seen = dial_all(dials.collect(), timeout).await;
    let refusing = (others.iter().zip(seen))
        .filter(|(_, seen)| seen.ending == Ending::Alert(Alert::PROTOCOL_VERSION));
    let new = Vec::from_iter(refusing.map(|(call, _)| &call.link.to));
    if new.is_empty() {
        return;
    }
    let (olds, news) = (list(&old), list(&new));
    let headline = format!("{olds} and {news} share no version of TLS, and cannot call each other");
    judge.state(
        Finding::error(Code::TlsMismatch, headline)
            .detail(format!("only TLS 1.2: {olds}; only TLS 1.3: {news}"))
            .about(old.into_iter().chain(new))
            .logged_as("tls: client offered only unsupported versions")
            .fix(format!(
                "remove tls-max-version on {olds}, or tls-min-version on {news}, and restart one \
                 member at a time; `certspan doctor` there names the line"
            )),
    );
}
