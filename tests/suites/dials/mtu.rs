//! A path that silently drops large packets, which Go's post-quantum hello needs.

use certspan_tests::{Etcd, go_program, lab};

use super::{as_peer, start};
use crate::preflight::site::{Site, finish};

/// Upstream's builds have this by default, and Debian's do not.
const POST_QUANTUM: &str = "GODEBUG=tlsmlkem=1";

#[test]
fn the_rehearsal_fails_as_etcd_does() {
    let site = Site::new(lab!("nft", "go"), 2);
    for n in 1..=2 {
        // Virtual links would carry several packets as one.
        site.cp(n).ip("link set eth0 gso_max_segs 1");
        site.firewall(n, "filter hook input", "iifname eth0 ip length > 1400 drop");
    }
    let members = [1, 2].map(|n| start(&site, n, POST_QUANTUM));
    members[0].wait_for_log("rejected connection");
    members[0].wait_for_log("i/o timeout");
    assert!(!members[0].log().contains("ready to serve client"));
    let short_hello = site.cp(1).command(go_program("dial")).dir(site.folder(1));
    let words = "peer-ca.crt peer.crt peer.key https://10.1.0.2:2380".split(' ');
    let short_hello = short_hello.env("GODEBUG", "tlsmlkem=0").args(words);
    short_hello.run().says("accepted");
    // After five seconds it is etcd that gives up.
    for timeout in ["3s", "20s"] {
        let words = [
            "validate",
            "https://10.1.0.2:2380",
            "--cacert",
            "peer-ca.crt",
        ];
        let running = site.cp(1).certspan(words).args(["--timeout", timeout]);
        (running
            .dir(site.folder(1))
            .report()
            .finding("handshake-stalled"))
        .says("MTU");
    }
    drop(members);

    let words = "preflight --wait 100s --timeout 5s --format json";
    let rehearse = |n| site.cp(n).certspan(words.split(' ')).spawn();
    let reports = finish(vec![rehearse(1), rehearse(2)]);
    for (report, other) in reports.iter().zip(["10.1.0.2", "10.1.0.1"]) {
        report.assert_findings(&["handshake-stalled"], &[]);
        (report.finding("handshake-stalled").says("MTU").says(other)).has("fix", "lower the MTU");
        let dialled = |field, value| [(field, value), ("basis", "dialled")];
        report.assert_links(&dialled("host", other), "unreachable");
        report.assert_links(&dialled("network", "storage"), "accepted");
    }

    (1..=2).for_each(|n| site.cp(n).ip("link set eth0 mtu 1400"));
    site.merge(&site.rehearse()).assert_clean();
    let members = [1, 2].map(|n| start(&site, n, POST_QUANTUM));
    members.iter().for_each(Etcd::wait_until_ready);
    let peer = as_peer(&site, 1, "https://10.1.0.2:2380");
    peer.report().assert_clean();
}
