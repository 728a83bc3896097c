//! `preflight` without `--wait`: this host against the cluster file.

use std::fs;

use certspan_tests::{Report, lab};

use super::site::{Site, node};

fn check(site: &Site, flags: &[&str]) -> Report {
    site.cp(1).certspan(["preflight"]).args(flags).report()
}

#[test]
fn a_ready_host_passes_and_says_that_nothing_was_dialled() {
    let site = Site::new(lab!(), 2);
    let report = check(&site, &[]);
    report.assert_clean();
    assert_eq!(report.json["node"], "cp1");
    assert!(report.links(&[("basis", "dialled")]).is_empty(), "{report}");
    report.assert_links(&[("source", "10.2.0.1")], "accepted");
    report.outcome.says("--wait");

    let stranger = site.host("stranger", &["10.1.0.9/24"]);
    stranger
        .certspan(["preflight"])
        .run()
        .exits(2)
        .says("--node");
}

#[test]
fn addresses_must_be_the_declared_ones() {
    let site = Site::new(lab!(), 2);
    site.cp(1).add_address("192.168.7.1/24");
    check(&site, &[]).assert_clean();

    site.cp(1).add_address("10.1.0.77/24");
    let report = check(&site, &[]);
    report.assert_findings(&[], &["address-undeclared"]);
    report.finding("address-undeclared").says("10.1.0.77");

    site.cp(1).remove_address("10.1.0.77/24");
    check(&site, &[]).assert_clean();
    site.cp(1).remove_address("10.2.0.1/24");
    let report = check(&site, &[]);
    report.assert_findings(&["address-absent"], &[]);
    report
        .finding("address-absent")
        .says("10.2.0.1")
        .says("storage")
        .has("fix", "bring the address up");
    site.cp(1).add_address("10.2.0.1/24");
    check(&site, &[]).assert_clean();
}

#[test]
fn files_must_be_present_matched_and_valid_by_this_clock() {
    let site = Site::new(lab!(), 2);
    let early = check(&site, &["--at", "2001-01-01"]);
    assert!(early.codes("error").contains(&"not-yet-valid"), "{early}");

    fs::copy(
        site.folder(1).join("client.key"),
        site.folder(1).join("peer.key"),
    )
    .unwrap();
    fs::remove_file(site.folder(1).join("server.crt")).unwrap();
    check(&site, &[]).assert_findings(&["file-missing", "key-mismatch"], &[]);
}

#[test]
fn ports_must_be_free() {
    let site = Site::new(lab!("go"), 2);
    let squatter = site.scripted(1, "stall :2380");
    let report = check(&site, &[]);
    report.assert_findings(&["port-in-use"], &[]);
    let finding = report.finding("port-in-use").says("10.1.0.1:2380");
    let shown = site.cp(1).sh(finding.quoted_in_fix()[0]).run();
    shown.success().says(&format!("pid={}", squatter.id()));
    drop(squatter);
    check(&site, &[]).assert_clean();
}

#[test]
fn names_must_lead_to_their_nodes() {
    let site = Site::bare(lab!(), 2);
    let named = "hostnames = [\"two.lab.test\"]\nadvertise = \"two.lab.test\"";
    site.describe(&(node(1, "") + &node(2, named)));
    site.issue();
    let report = check(&site, &[]);
    report.assert_findings(&["name-unresolved"], &[]);

    site.set_hosts_file("10.1.0.99 two.lab.test");
    let report = check(&site, &[]);
    report.assert_findings(&["name-unresolved"], &[]);
    report.outcome.says("two.lab.test resolves to 10.1.0.99");

    // Debian maps a host's own name to 127.0.1.1.
    site.set_hosts_file("10.1.0.2 two.lab.test\n127.0.1.1 cp1");
    check(&site, &[]).assert_clean();
}

#[test]
fn the_source_address_is_judged_by_etcds_whole_rule() {
    let site = Site::new(lab!("go"), 2);
    site.alter(
        "cp1/peer.crt",
        &["-sans", "10.1.0.1,10.2.0.1,cp1,*.out.test"],
    );
    site.cp(1).add_address("192.168.7.1/24");
    site.cp(1).ip("route add 10.1.0.2 dev eth0 src 192.168.7.1");
    let verdict = |hosts| {
        site.set_hosts_file(hosts);
        check(&site, &[]).codes("error").join(" ")
    };
    assert_eq!(verdict(""), "peer-source-uncovered");
    assert_eq!(verdict("192.168.7.1 a.b.out.test"), "");
    assert_eq!(verdict("192.168.7.1 other.test cp1"), "");

    site.set_hosts_file("192.168.7.1 a.elsewhere.test");
    let report = check(&site, &[]);
    let finding = report.finding("peer-source-uncovered");
    finding.says("192.168.7.1").says("a.elsewhere.test");
}
