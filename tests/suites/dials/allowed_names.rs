//! An etcd that allows only certain names refuses a plain probe certificate from any CA.

use certspan_tests::{Etcd, lab};

use super::{install, restart, start, wait_until_serving, with_outsider};
use crate::preflight::site::Site;

/// Each stage is blocked until the members have loaded the last, and then passes.
fn rotate(site: &Site, members: &mut [Etcd], lines: &str) {
    let outsider = members.len() + 1;
    members.iter().for_each(wait_until_serving);
    let report = site.validate(outsider).report();
    report.assert_clean().assert_links(&[], "accepted");
    assert_eq!(report.json["membership"]["voters"], members.len());

    let words = ["ca", "rotate", "etcd-peer", "--timeout", "30s"];
    let rotate = site.cp(outsider).certspan(words);
    for complaint in [
        "refuses a certificate from the new CA",
        "not from the new CA",
        "still accepts a certificate from the old CA",
    ] {
        rotate.report().assert_clean();
        let blocked = rotate.report();
        blocked.assert_findings(&vec!["rotation-blocked"; members.len()], &[]);
        blocked.findings("rotation-blocked")[0].says(complaint);
        (1..outsider).for_each(|n| install(site, n, lines));
        restart(members);
    }
    rotate.report().assert_clean();
    site.etcdctl(1, "put a b").until_success();
    site.validate(outsider).report().assert_clean();
}

#[test]
fn lists_that_fit_raise_no_alarm_and_block_no_rotation() {
    for lines in [
        "ETCD_PEER_CERT_ALLOWED_CN=cp1,cp2",
        "ETCD_PEER_CERT_ALLOWED_HOSTNAME=cp1,cp2",
    ] {
        let site = with_outsider(lab!(), 2);
        let mut members = [1, 2].map(|n| start(&site, n, lines));
        rotate(&site, &mut members, lines);
        members[0].wait_for_log("client certificate authentication failed");
    }
}

/// Its Go sends one alert for an unknown CA and for a name that is not allowed.
#[test]
fn the_same_on_etcd_3_4() {
    let site = with_outsider(lab!("etcd-3.4"), 1);
    let lines = "ETCD_PEER_CERT_ALLOWED_CN=cp1";
    install(&site, 1, lines);
    let member = Etcd::start_3_4(site.cp(1), site.cp(1).dir());
    member.wait_for_log("etcd Version: 3.4.");
    rotate(&site, &mut [member], lines);
}

#[test]
fn a_member_that_is_left_off_a_list_is_named() {
    let site = with_outsider(lab!(), 3);
    let all = "ETCD_PEER_CERT_ALLOWED_CN=cp1,cp2,cp3";
    let lists = ["ETCD_PEER_CERT_ALLOWED_CN=cp1,cp2", all, all];
    let mut members = [1, 2, 3].map(|n| start(&site, n, lists[n - 1]));
    members.iter().for_each(wait_until_serving);
    members[0].wait_for_log("client certificate authentication failed");

    let report = site.validate(4).report();
    report.assert_findings(&["name-not-allowed"], &[]);
    (report.finding("name-not-allowed"))
        .says("cp3/peer.crt are not allowed on cp1\n")
        .has("fix", "add \"cp3\" to --peer-cert-allowed-cn");
    let peers = |from, to| [("from", from), ("to", to), ("service", "etcd-peer")];
    report.assert_links(&peers("cp3", "cp1"), "refused");
    report.assert_links(&peers("cp2", "cp1"), "accepted");

    install(&site, 1, all);
    restart(&mut members[..1]);
    site.becomes_clean(&site.validate(4));
}

#[test]
fn a_list_that_takes_no_name_of_ours_gives_a_gate_no_evidence() {
    let site = with_outsider(lab!(), 1);
    let rotate = site.cp(2).certspan(["ca", "rotate", "etcd-peer"]);
    rotate.run().success();
    let member = start(&site, 1, "ETCD_PEER_CERT_ALLOWED_CN=another");
    wait_until_serving(&member);
    rotate.report().assert_findings(&["rotation-blocked"], &[]);
    site.validate(2).run().exits(1).says("allowed-cn");
}
