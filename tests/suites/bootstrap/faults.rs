//! Failures from the field: each is real etcd's symptom, then our finding, then the fix followed.

use certspan_tests::{copy_folder, lab};

use super::{Site, report_with};

#[test]
fn a_certificate_for_the_first_network_fails_on_the_second() {
    let mut site = Site::issued(lab!("openssl"));
    site.narrow(1, "server", "IP:10.1.0.12");
    site.start();
    site.wait_until_ready();
    site.etcdctl(0, "https://10.1.0.12:2379")
        .args(["put", "k", "v"])
        .until_success();
    let logged = "x509: certificate is valid for 10.1.0.12, not 10.2.0.12";
    let second = site.etcdctl(0, "https://10.2.0.12:2379");
    let refused = site.etcdctl(0, "https://10.2.0.12:2379").args([
        "--debug",
        "--command-timeout=3s",
        "get",
        "k",
    ]);
    certspan_tests::eventually("etcdctl's refusal", || {
        Some(refused.run().failure())
            .filter(|o| o.holds(logged))
            .ok_or("not yet")
    });

    let report = report_with(&site.outsider, "san-missing");
    report.assert_findings(&["san-missing"], &[]);
    let finding = report
        .finding("san-missing")
        .says("10.2.0.12 is cp2's address on network \"storage\"");
    finding
        .has("logged_as", logged)
        .has("fix", "no restart is needed");
    report.assert_links(
        &[("host", "10.2.0.12"), ("service", "etcd-client")],
        "refused",
    );
    report.assert_links(&[("host", "10.1.0.12")], "accepted");
    // Only the covered network is dialled, and the gap still shows.
    let narrowed = site
        .outsider
        .certspan(["validate", "--network", "machine"])
        .report();
    narrowed.assert_findings(&["san-missing"], &[]);

    site.follow_fixes(&report);
    second.args(["get", "k"]).until_success();
    site.assert_healthy();
}

#[test]
fn a_node_that_gains_an_address_is_the_only_one_reissued() {
    let mut site = Site::issued(lab!());
    site.nodes[1].add_address("10.4.0.12/24");
    site.outsider.add_address("10.4.0.99/24");
    site.nodes[0].interface("10.4.0.0/24");
    site.nodes[0].add_address("10.4.0.200/24");
    site.lab.edit(
        "cluster.toml",
        "\"10.2.0.12\"",
        "\"10.2.0.12\", \"10.4.0.12\"",
    );
    site.lab.edit(
        "cluster.toml",
        "networks = [",
        "networks = [{ name = \"new\", cidr = \"10.4.0.0/24\" },",
    );
    // As if it listened on every address.
    let settings = site.nodes[1].dir().join("etcd.env");
    site.lab.edit(
        &settings,
        "CLIENT_URLS=https://10.1.0.12:2379,",
        "CLIENT_URLS=https://10.4.0.12:2379,https://10.1.0.12:2379,",
    );
    site.lab.edit(
        &settings,
        "PEER_URLS=https://10.1.0.12:2380,",
        "PEER_URLS=https://10.4.0.12:2380,https://10.1.0.12:2380,",
    );
    site.start();
    site.wait_until_ready();
    let read = site
        .etcdctl(0, "https://10.4.0.12:2379")
        .args(["--command-timeout=2s", "get", "k"]);
    read.run().failure();
    site.members[1].wait_for_log("remote error: tls: bad certificate");

    let plan = site.outsider.certspan(["plan"]).report();
    let reissued = plan
        .list("actions")
        .iter()
        .filter(|action| action["action"] == "reissue");
    let reissued: Vec<_> = reissued
        .map(|a| (a["path"].as_str().unwrap(), a["reason"].as_str().unwrap()))
        .collect();
    assert_eq!(
        reissued,
        [
            ("nodes/cp2/server.crt", "add 10.4.0.12"),
            ("nodes/cp2/peer.crt", "add 10.4.0.12")
        ]
    );
    site.outsider
        .certspan(["audit"])
        .report()
        .assert_findings(&["san-missing"], &[]);
    let report = report_with(&site.outsider, "san-missing");
    report
        .assert_findings(&["san-missing"], &[])
        .finding("san-missing")
        .says("10.4.0.12");

    site.follow_fixes(&report);
    read.until_success();
    site.assert_healthy();
}

#[test]
fn certificates_with_only_the_advertised_address_isolate_a_member() {
    let mut site = Site::issued(lab!("openssl"));
    for (node, address) in ["10.1.0.11", "10.1.0.12", "10.2.0.13"].iter().enumerate() {
        site.narrow(node, "peer", &format!("IP:{address}"));
    }
    site.start();
    site.members[0].wait_until_ready();

    // From a member its own calls are dialled; from outside all are predicted.
    for (host, basis) in [(&site.nodes[2], "dialled"), (&site.outsider, "predicted")] {
        let report = report_with(host, "peer-source-uncovered");
        let findings = report.findings("peer-source-uncovered");
        for (from, source, to) in [
            ("cp3", "10.1.0.13", 0),
            ("cp1", "10.2.0.11", 2),
            ("cp2", "10.2.0.12", 2),
        ] {
            let finding = findings
                .iter()
                .find(|f| f.json["evidence"]["source"] == source)
                .expect(source);
            finding
                .is("error")
                .says(&format!("will refuse {from} as a peer"));
            site.members[to].wait_for_log(finding.text("logged_as"));
        }
        report.assert_links(
            &[
                ("from", "cp3"),
                ("host", "10.1.0.11"),
                ("service", "etcd-peer"),
                ("basis", basis),
            ],
            "refused",
        );
        report.assert_links(
            &[
                ("from", "cp1"),
                ("host", "10.1.0.12"),
                ("service", "etcd-peer"),
            ],
            "accepted",
        );
    }
    let report = report_with(&site.outsider, "peer-source-uncovered");
    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn one_broken_direction_is_found_while_etcd_says_healthy() {
    let mut site = Site::issued(lab!("openssl"));
    site.narrow(0, "peer", "IP:10.1.0.11,IP:fd00:3::11,DNS:cp1");
    site.start();
    site.wait_until_ready();
    site.nodes[1]
        .etcdctl(site.nodes[1].dir())
        .args(["endpoint", "health"])
        .until_success();

    for host in [&site.nodes[0], &site.outsider] {
        let report = report_with(host, "peer-source-uncovered");
        assert_eq!(
            report.codes("error"),
            ["peer-source-uncovered"],
            "{}",
            report.outcome
        );
        let finding = report
            .finding("peer-source-uncovered")
            .says("from 10.2.0.11 (network \"storage\")");
        // etcd's log escapes the quotes.
        let logged = finding.text("logged_as").replace('"', "\\\"");
        site.members[2].wait_for_log(&logged);
        report.assert_links(
            &[
                ("from", "cp1"),
                ("host", "10.2.0.13"),
                ("service", "etcd-peer"),
            ],
            "refused",
        );
        report.assert_links(&[("from", "cp3"), ("host", "10.1.0.11")], "accepted");
    }
    let report = report_with(&site.outsider, "peer-source-uncovered");
    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn one_members_pair_on_the_others_is_one_finding() {
    let mut site = Site::issued(lab!());
    for (node, file) in [
        (1, "peer.crt"),
        (1, "peer.key"),
        (2, "peer.crt"),
        (2, "peer.key"),
    ] {
        std::fs::copy(
            site.nodes[0].dir().join(file),
            site.nodes[node].dir().join(file),
        )
        .unwrap();
    }
    site.start();
    let report = report_with(&site.outsider, "other-nodes-cert");
    let finding = report
        .finding("other-nodes-cert")
        .is("error")
        .says("cp1's certificate is on cp2, cp3");
    site.members[0].wait_for_log(finding.text("logged_as"));
    site.members[0].wait_for_log("does not match any of DNSNames");
    // No member has had a quorum, so each client port hangs.
    assert!(
        report
            .codes("error")
            .iter()
            .all(|code| ["other-nodes-cert", "handshake-stalled"].contains(code))
    );
    report.assert_links(&[("from", "cp2"), ("service", "etcd-peer")], "refused");

    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn a_member_from_an_earlier_ca_of_the_same_name_is_the_stale_side() {
    let mut site = Site::issued(lab!());
    std::fs::rename(site.lab.path("certs"), site.lab.path("earlier")).unwrap();
    site.outsider
        .certspan(["issue", "--create-ca"])
        .run()
        .success();
    site.install(1);
    site.install(2);
    site.start();
    site.members[1].wait_until_ready();

    let fingerprint = |store: &str| {
        let report = site.outsider.certspan(["plan", "-d", store]).report();
        let ca = report
            .list("certificates")
            .iter()
            .find(|c| c["origin"] == "ca/etcd-peer/ca.crt")
            .unwrap();
        (
            ca["sha256"].as_str().unwrap()[..16].to_owned(),
            ca["not_before"].as_str().unwrap().to_owned(),
        )
    };
    for host in [&site.nodes[0], &site.nodes[1], &site.outsider] {
        let report = report_with(host, "ca-key-differs");
        let findings = report.findings("ca-key-differs");
        let finding = *findings
            .iter()
            .find(|f| f.text("message").contains("peer CA"))
            .unwrap();
        let (current, made) = fingerprint("certs");
        finding
            .says("stale: cp1\n")
            .says(&current)
            .says(&made)
            .has("fix", "restart cp1");
        site.members[1].wait_for_log(&finding.text("logged_as").replace('"', "\\\""));
        if host.name() == "cp1" {
            finding.says(&fingerprint("earlier").0);
        }
        assert!(
            report
                .codes("error")
                .iter()
                .all(|code| ["ca-key-differs", "handshake-stalled"].contains(code)),
            "{}",
            report.outcome
        );
        report.assert_links(&[("from", "cp2"), ("to", "cp3")], "accepted");
    }
    let report = report_with(&site.outsider, "ca-key-differs");
    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn a_new_ca_on_disk_is_not_loaded_until_a_restart() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    site.outsider
        .certspan(["issue", "--renew", "--only", "cp2"])
        .run()
        .success();
    let report = site.outsider.certspan(["validate"]).report();
    report.assert_findings(&[], &["served-differs", "served-differs"]);
    site.outsider
        .certspan(["validate", "--fail-on", "warning"])
        .run()
        .exits(1);
    site.outsider
        .certspan([
            "validate",
            "--fail-on",
            "warning",
            "--ignore",
            "served-differs:cp2",
        ])
        .run()
        .success();

    site.outsider
        .certspan(["issue", "--create-ca", "-d", "later"])
        .run()
        .success();
    copy_folder(site.lab.path("later"), site.lab.path("certs"));
    (0..3).for_each(|node| site.install(node));
    site.etcdctl(0, "https://10.1.0.11:2379")
        .args(["--command-timeout=2s", "get", "k"])
        .run()
        .failure();
    let report = report_with(&site.outsider, "trust-not-loaded");
    report.assert_findings(&["trust-not-loaded"; 3], &[]);
    report.findings("trust-not-loaded")[0].has("fix", "the quorum would be lost");
    site.follow_fixes(&report);
    site.assert_healthy();
}
