//! `preflight --wait`, and `report` on what it prints.

use certspan_tests::{copy_folder, eventually, lab};

use super::site::{Site, finish, node};

const CP1_TO_CP2: [(&str, &str); 4] = [
    ("from", "cp1"),
    ("to", "cp2"),
    ("service", "etcd-peer"),
    ("host", "10.1.0.2"),
];

#[test]
fn nodes_started_in_any_order_end_by_themselves_and_free_their_ports() {
    let site = Site::new(lab!(), 3);
    let mut started = Vec::new();
    for n in [3, 1, 2] {
        started.push(site.preflight(n).spawn());
        started.last().unwrap().wait_for_log("listening");
    }
    let reports = finish(started);
    for report in &reports {
        report.assert_clean();
    }
    let merged = site.merge(&reports);
    merged.assert_clean();
    let dialled = [
        ("service", "etcd-peer"),
        ("basis", "dialled"),
        ("verdict", "accepted"),
    ];
    assert_eq!(merged.links(&dialled).len(), 3 * 2 * 2, "{merged}");
    site.boot(1..=3);
}

#[test]
fn a_peer_that_never_came_is_named() {
    let site = Site::new(lab!(), 2);
    let alone = site.cp(1).certspan(["preflight", "--wait", "1s"]).report();
    alone.assert_findings(&["unreachable"], &[]);
    alone.finding("unreachable").says("cp2 never came");
}

#[test]
fn report_prefers_dialled_verdicts_and_names_who_did_not_report() {
    let site = Site::new(lab!(), 3);
    let mut reports = site.rehearse();
    reports.pop();
    reports.insert(0, site.cp(1).certspan(["preflight"]).report());
    reports.push(site.cp(2).certspan(["preflight"]).report());
    let merged = site.merge(&reports);
    let links = merged.links(&CP1_TO_CP2);
    assert!(
        links.len() == 1 && links[0]["basis"] == "dialled",
        "{merged}"
    );
    merged.outcome.exits(1).says("cp3 did not report");

    site.write("cut.json", &reports[0].outcome.stdout[..40]);
    site.certspan(["report", "cut.json"])
        .run()
        .exits(2)
        .says("cut.json");
    site.write(
        "other.json",
        reports[0].outcome.stdout.replace("\"lab\"", "\"prod\""),
    );
    let mixed = site.certspan(["report", "reports/0.json", "other.json"]);
    mixed.run().exits(2).says("prod");
}

#[test]
fn nat_shows_as_a_source_that_belongs_to_no_node() {
    let site = Site::new(lab!("nft"), 2);
    // The address is cp1's only to the network: the host checks cannot see the translation.
    site.cp(1).add_address("192.168.7.1/24");
    site.cp(2).ip("route add 192.168.7.1 via 10.1.0.1");
    site.firewall(
        1,
        "nat hook postrouting",
        "ip daddr 10.1.0.2 snat to 192.168.7.1",
    );
    site.cp(1).certspan(["preflight"]).report().assert_clean();

    let merged = site.merge(&site.rehearse());
    merged.assert_findings(&["peer-source-uncovered"], &[]);
    merged.assert_links(&CP1_TO_CP2, "refused");
    merged.assert_links(&[("from", "cp2"), ("basis", "dialled")], "accepted");
    let finding = merged.finding("peer-source-uncovered");
    finding
        .says("192.168.7.1")
        .says("no node")
        .has("fix", "extra-sans");

    site.describe(&(node(1, "extra-sans = [\"192.168.7.1\"]") + &node(2, "")));
    site.issue();
    site.merge(&site.rehearse()).assert_clean();
}

#[test]
fn a_vip_as_the_source_is_called_a_vip() {
    let site = Site::bare(lab!(), 2);
    let vip = "[[shared]]\nname = \"vip\"\nservice = \"etcd-client\"\naddresses = [\"10.1.0.50\"]";
    site.describe(&(node(1, "") + &node(2, "") + vip));
    site.issue();
    site.cp(1).add_address("10.1.0.50/24");
    site.cp(1).ip("route add 10.1.0.2 dev eth0 src 10.1.0.50");
    let reports = site.rehearse();
    reports[0].assert_findings(&["peer-source-uncovered"], &[]);
    let finding = reports[0].finding("peer-source-uncovered");
    finding
        .says("10.1.0.50")
        .says("shared address")
        .says("DNS is not");
}

#[test]
fn a_one_way_firewall_shows_and_holds_nobody_up() {
    let site = Site::new(lab!("nft"), 2);
    site.firewall(
        2,
        "filter hook input",
        "iifname != lo tcp dport { 2379, 2380 } reject",
    );
    let reports = site.rehearse();
    reports[0].assert_links(&CP1_TO_CP2, "unreachable");
    reports[0].assert_findings(&["unreachable"], &[]);
    reports[0].finding("unreachable").has("fix", "firewall");
    reports[1].assert_clean();
}

#[test]
fn clock_skew_shows_on_both_sides() {
    let site = Site::new(lab!(), 2);
    let ahead = site.preflight(2).args(["--at", "+1h"]);
    let reports = finish(vec![site.preflight(1).spawn(), ahead.spawn()]);
    for (report, direction) in reports.iter().zip(["ahead of", "behind"]) {
        report.assert_findings(&[], &["clock-skew"]);
        report.finding("clock-skew").says(direction);
    }
    site.merge(&site.rehearse()).assert_clean();
}

#[test]
fn neither_junk_nor_a_failed_host_check_stops_it() {
    let site = Site::new(lab!("python3"), 2);
    site.cp(1).add_address("10.1.0.77/24");
    let first = site.preflight(1).spawn();
    first.wait_for_log("listening");
    let junk = site.cp(2).command("python3").args(["-c", JUNK]).spawn();
    junk.wait_for_log("sent");

    let reports = finish(vec![first, site.preflight(2).spawn()]);
    reports[0].assert_findings(&[], &["address-undeclared"]);
    reports[0].assert_links(&CP1_TO_CP2, "accepted");
    reports[1].assert_clean();
}

#[test]
fn a_caller_whose_chain_does_not_verify_is_told_nothing() {
    let site = Site::new(lab!("curl"), 2);
    let listener = site.preflight(1).spawn();
    listener.wait_for_log("listening");
    let ask = |pair: &str| {
        let curl = format!("curl -sS --cacert peer-ca.crt --cert {pair}.crt --key {pair}.key");
        let curl = site
            .cp(2)
            .sh(&format!("{curl} https://10.1.0.1:2380/version"));
        curl.dir(site.folder(2)).run()
    };
    ask("peer").success().says("10.1.0.2");
    ask("client").failure().never_says("10.1.0.2");
}

#[test]
fn a_joining_node_dials_the_real_members_and_does_them_no_harm() {
    let site = Site::bare(lab!("go"), 3);
    site.describe(&(node(1, "") + &node(2, "") + &node(3, "join = true")));
    site.issue();
    let mut members = site.boot(1..=2);
    // From now on they dial cp3. A member that is answered 403 or 410 takes itself for removed.
    let add = "member add cp3 --peer-urls=https://10.1.0.3:2380";
    site.etcdctl(1, add).until_success();

    let report = finish(vec![site.preflight(3).spawn()]).remove(0);
    report.assert_clean();
    report.assert_links(&[("to", "cp1"), ("basis", "dialled")], "accepted");

    site.alter("cp3/peer.crt", &["-sans", "10.1.0.3,cp3"]);
    let report = finish(vec![site.preflight(3).spawn()]).remove(0);
    report.finding("peer-source-uncovered").says("10.2.0.3");
    eventually("etcd logs the same", || {
        let rejections = members[0].rejections().concat();
        rejections
            .contains("10.2.0.3")
            .then_some(())
            .ok_or(rejections)
    });
    assert!(members.iter_mut().all(|etcd| etcd.process().is_running()));
}

#[test]
fn nodes_that_hold_only_their_own_folder() {
    let site = Site::bare(lab!("go"), 2);
    site.describe(&(node(1, "") + &node(2, "")));
    site.edit("cluster.toml", "\".\"", &format!("{:?}", site.local_dir()));
    site.issue();
    let deploy_and_rehearse = || {
        (1..=2).for_each(|n| copy_folder(site.folder(n), site.cp(n).dir()));
        let start = |n| site.preflight(n).args(["--dir", "nowhere"]).spawn();
        site.merge(&finish((1..=2).map(start).collect()))
    };
    let merged = deploy_and_rehearse();
    merged
        .assert_clean()
        .assert_links(&[("basis", "dialled")], "accepted");

    // One path on two hosts is two files.
    for n in 1..=2 {
        site.alter(&format!("cp{n}/client.crt"), &["-expired"]);
    }
    let merged = deploy_and_rehearse();
    merged.assert_findings(&["expired", "expired"], &[]);
    site.issue();
    site.alter("cp1/peer.crt", &["-sans", "10.2.0.1,cp1"]);
    let merged = deploy_and_rehearse();
    merged.assert_links(&CP1_TO_CP2, "refused");
    // cp1 saw its file, and cp2 what it served.
    merged.assert_findings(&["peer-source-uncovered", "san-missing"], &[]);
}

#[test]
fn any_profile_rehearses() {
    for profile in ["kubeadm", "openshift-etcd"] {
        let site = Site::bare(lab!(), 3);
        let proxy = "[proxy]\nhttps = \"http://proxy.test:3128\"\nno-proxy = \"*\"";
        site.describe(&(node(1, "") + &node(2, "") + &node(3, "") + proxy));
        site.edit("cluster.toml", "\"etcd\"", &format!("{profile:?}"));
        site.issue();
        assert!(
            site.read(site.folder(1).join("proxy.env"))
                .contains("NO_PROXY=")
        );
        let merged = site.merge(&site.rehearse());
        merged
            .assert_clean()
            .assert_links(&[("basis", "dialled")], "accepted");
    }
}

#[test]
fn a_firewall_that_drops_costs_timeouts_and_not_the_whole_wait() {
    let site = Site::new(lab!("nft"), 2);
    site.firewall(
        2,
        "filter hook input",
        "ip saddr 10.2.0.1 tcp dport 2380 drop",
    );
    let start = |n| {
        site.cp(n)
            .certspan("preflight --wait 100s --timeout 4s --format json".split(' '))
    };
    let reports = finish(vec![start(1).spawn(), start(2).spawn()]);
    let finding = reports[0].finding("unreachable");
    finding.says("timed out").says("10.2.0.2:2380");
}

/// Noise, plain HTTP, a record that never ends, and connections that stay idle.
const JUNK: &str = r#"
import random, socket, time
random.seed(1)
held = []
for payload in [random.randbytes(5000), b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\xff\xff", b"\x16", b""] * 20:
    held.append(socket.create_connection(("10.1.0.1", 2380)))
    held[-1].send(payload)
print("sent", flush=True)
time.sleep(100)
"#;
