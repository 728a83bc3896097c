//! Members whose versions of TLS are limited.

use certspan_tests::{eventually, lab};

use super::{install, start, wait_until_serving, with_outsider};

/// Under either as leader, the other would never serve, and its dials would wait.
const FOLLOWER: &str = "ETCD_ELECTION_TIMEOUT=5000\nETCD_INITIAL_ELECTION_TICK_ADVANCE=false";

#[test]
fn members_that_share_no_version_are_named_and_one_may_restart() {
    let site = with_outsider(lab!(), 3);
    let mut members = [
        start(&site, 1, ""),
        start(
            &site,
            2,
            &format!("{FOLLOWER}\nETCD_TLS_MIN_VERSION=TLS1.3"),
        ),
        start(
            &site,
            3,
            &format!("{FOLLOWER}\nETCD_TLS_MAX_VERSION=TLS1.2"),
        ),
    ];
    members[1].wait_for_log("tls: client offered only unsupported versions");
    wait_until_serving(&members[0]);
    let named = || {
        eventually("the mismatch is named", || {
            let report = site.validate(4).report();
            match report.codes("error").contains(&"tls-mismatch") {
                true => Ok(report),
                false => Err(report.outcome),
            }
        })
    };
    (named().finding("tls-mismatch")).says("only TLS 1.2: cp3; only TLS 1.3: cp2");

    members[0].process().kill();
    site.etcdctl(2, "--command-timeout=2s put a b")
        .run()
        .failure();
    let report = named();
    assert!(!report.outcome.holds("restart none"), "{report}");

    members[1].process().kill();
    install(&site, 2, "");
    members[1].restart();
    site.etcdctl(2, "put a b").until_success();
    let report = site.validate(4).report();
    assert!(!report.codes("error").contains(&"tls-mismatch"), "{report}");
}
