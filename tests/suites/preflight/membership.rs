//! Red Hat 2003775 and its kin: etcd's stored membership against the cluster file.

use certspan_tests::{Process, lab};
use serde_json::json;

use super::site::{Site, node};

#[test]
fn a_replacement_that_leaves_the_old_member_behind() {
    let site = Site::bare(lab!(), 4);
    site.describe(&(1..=3).map(|n| node(n, "")).collect::<String>());
    site.issue();
    let mut members = site.boot(1..=3);
    let add = "member add cp4 --peer-urls=https://10.1.0.4:2380";
    site.etcdctl(1, add).until_success();
    let kept = node(1, "") + &node(2, "");
    site.describe(&format!("{kept}{}{}", node(3, ""), node(4, "join = true")));
    site.issue();
    members.extend(site.boot([4]));
    members[2].stop();
    site.describe(&format!(
        "{kept}{}{}",
        node(3, "retired = true"),
        node(4, "join = true")
    ));
    site.issue();

    // Three machines should survive the loss of one. These do not.
    members[1].stop();
    let put = site
        .cp(1)
        .etcdctl_at(site.folder(1), "https://10.1.0.1:2379");
    put.args(["put", "a", "b", "--command-timeout=2s"])
        .run()
        .failure();
    members[1].restart();
    members[1].wait_until_ready();

    let report = site.validate(1).report();
    report.assert_findings(&["member-drift"], &[]);
    let finding = report.finding("member-drift").says("cp3").says("retired");
    finding
        .says("3 of 4 voting members")
        .says("the margin is 0");
    site.follow(1, finding.has("fix", "etcdctl member remove "));
    site.becomes_clean(&site.validate(1));
    members[1].stop();
    site.etcdctl(1, "put a b").until_success();
}

#[test]
fn an_address_reused_under_a_new_name_by_a_member_that_started_anew() {
    let site = Site::new(lab!(), 3);
    let mut members = site.boot(1..=3);
    members.pop();
    let successor = node(3, "join = true").replace("cp3", "cp3b");
    site.describe(&(node(1, "") + &node(2, "") + &node(3, "retired = true") + &successor));
    site.issue();
    let folder = site.path("certs/nodes/cp3b");
    let right = site.read(folder.join("etcd.env"));
    site.edit(folder.join("etcd.env"), "existing", "new");
    site.edit(folder.join("etcd.env"), "TOKEN=lab", "TOKEN=anew");
    let mut successor = certspan_tests::Etcd::start(site.cp(3), &folder);
    members[0].wait_for_log("cluster ID mismatch");

    let report = site
        .cp(1)
        .certspan(["validate", "--timeout", "3s"])
        .report();
    report
        .finding("cluster-id-differs")
        .is("error")
        .says("cp3b belongs to");
    let drift = report.finding("member-drift").says("cp3 (").says("cp3b");
    successor.process().kill();
    site.follow(
        1,
        drift
            .has("fix", "member remove")
            .has("fix", "member add cp3b"),
    );
    site.write(folder.join("etcd.env"), right);
    let successor = certspan_tests::Etcd::start(site.cp(3), &folder);
    successor.wait_until_ready();
    let learner = site.validate(1).report();
    site.follow(
        1,
        learner.finding("member-drift").has("fix", "member promote"),
    );
    site.becomes_clean(&site.validate(1));
}

#[test]
fn a_stored_peer_url_with_an_old_address_or_without_tls() {
    let site = Site::new(lab!(), 3);
    let _members = site.boot(1..=3);
    let list = site.etcdctl(1, "member list").until_success();
    let line = list
        .stdout
        .lines()
        .find(|line| line.contains("cp3"))
        .unwrap();
    let id = line.split(',').next().unwrap();
    // The last is outside the declared networks, and must not be dialled.
    for url in ["http://10.1.0.3:2380", "https://192.168.7.3:2380"] {
        site.etcdctl(1, &format!("member update {id} --peer-urls={url}"))
            .until_success();
        let report = certspan_tests::eventually("the members agree", || {
            let report = site.validate(1).report();
            if report.outcome.holds("member update") {
                Ok(report)
            } else {
                Err(report.outcome)
            }
        });
        let finding = report.finding("member-drift").is("error").says(url);
        let repair = format!("etcdctl member update {id} --peer-urls=https://10.1.0.3:2380");
        assert_eq!(finding.quoted_in_fix(), [repair]);
        assert!(
            report
                .links(&[("host", "192.168.7.3"), ("basis", "dialled")])
                .is_empty()
        );
        site.follow(1, finding);
        site.becomes_clean(&site.validate(1));
    }
}

#[test]
fn learners_and_unstarted_members() {
    let site = Site::bare(lab!(), 2);
    site.describe(&(node(1, "") + &node(2, "join = true")));
    site.issue();
    let _first = site.boot([1]);
    let report = site.validate(1).report();
    report
        .finding("member-drift")
        .is("warning")
        .has("fix", "member add cp2");

    let add = "member add cp2 --learner --peer-urls=https://10.1.0.2:2380";
    site.etcdctl(1, add).until_success();
    let report = site.validate(1).report();
    report
        .finding("member-drift")
        .says("never started")
        .says("1 of 1 voting");

    let _learner = site.boot([2]);
    let report = site.validate(1).report();
    report.assert_findings(&[], &["member-drift"]);
    site.follow(
        1,
        report.finding("member-drift").has("fix", "member promote"),
    );
    site.becomes_clean(&site.validate(1));
}

#[test]
fn with_rbac_on_the_peer_port_answers_and_the_gateway_is_listed_as_skipped() {
    let site = Site::new(lab!(), 1);
    let _member = site.boot([1]);
    let bare = "https://10.1.0.1:2379 --cacert ca.crt --cert client.crt --key client.key";
    let bare = site.validate(1).args(bare.split(' ')).dir(site.folder(1));
    assert_eq!(bare.report().assert_clean().json["membership"]["voters"], 1);

    for words in [
        "user add root:x",
        "user grant-role root root",
        "auth enable",
    ] {
        site.etcdctl(1, words).run().success();
    }
    assert_eq!(
        site.validate(1).report().assert_clean().json["membership"]["voters"],
        1
    );
    let report = bare.report();
    assert!(
        report.assert_clean().json["membership"].is_null(),
        "{report}"
    );
    assert!(
        report.json["skipped"].to_string().contains("membership"),
        "{report}"
    );
}

#[test]
fn a_stored_client_url_must_be_in_the_certificate_even_without_a_cluster_file() {
    let site = Site::new(lab!("go"), 1);
    site.alter("cp1/server.crt", &["-sans", "10.2.0.1"]);
    let _member = site.boot([1]);
    let bare = "https://10.2.0.1:2379 --cacert ca.crt --cert client.crt --key client.key";
    let report = site
        .validate(1)
        .args(bare.split(' '))
        .dir(site.folder(1))
        .report();
    report.assert_findings(&["san-missing"], &[]);
    report.finding("san-missing").says("dial 10.1.0.1");
    assert!(
        report
            .links(&[("host", "10.1.0.1"), ("basis", "dialled")])
            .is_empty()
    );
}

/// Has node `n` claim these members, whose ids do not fit a signed or a floating-point number.
fn claim(site: &Site, n: usize, version: &str, members: &[(usize, bool)]) -> [Process; 2] {
    let member = |&(m, has_started): &(usize, bool)| {
        json!({
            "id": u64::MAX - m as u64,
            "name": if has_started { format!("cp{m}") } else { String::new() },
            "peerURLs": [format!("https://10.1.0.{m}:2380")],
        })
    };
    let list = json!(members.iter().map(member).collect::<Vec<_>>());
    site.write(site.folder(n).join("members.json"), list.to_string());
    let peer = format!("-cert peer.crt -key peer.key -members members.json -version {version}");
    [
        site.scripted(n, &format!("{peer} member :2380")),
        site.scripted(n, "-cert server.crt -key server.key member :2379"),
    ]
}

#[test]
fn members_that_disagree_are_shown_with_each_view() {
    let site = Site::new(lab!("go"), 3);
    let agreed = [(1, true), (2, true), (3, true)];
    let _first = [1, 2].map(|n| claim(&site, n, "3.5.21", &agreed));
    let _odd = claim(&site, 3, "3.5.21", &[&agreed[..], &[(7, true)]].concat());
    let report = site.validate(1).report();
    report.assert_findings(&["member-drift"], &[]);
    let finding = report.finding("member-drift");
    finding
        .says("cp1, cp2 list")
        .says("cp3 lists")
        .says("cp7 (fffffffffffffff8")
        .has("fix", "peer link of cp3");

    let tie = site.validate(1).args(["--only", "cp1", "--only", "cp3"]);
    tie.report()
        .finding("member-drift")
        .has("fix", "Remove none");
}

#[test]
fn a_pending_replacement_on_etcd_3_5_0_is_a_warning_to_upgrade_first() {
    let site = Site::new(lab!("go"), 2);
    let warns = |version, members: &[(usize, bool)]| {
        let _servers = [1, 2].map(|n| claim(&site, n, version, members));
        let report = site.validate(1).report();
        let findings = report.findings("member-drift");
        let upgrade = findings
            .iter()
            .find(|finding| finding.text("fix").contains("upgrade"));
        upgrade.map(|finding| finding.is("warning")).is_some()
    };
    let pending = [(1, true), (2, true), (7, true)];
    assert!(warns("3.5.0", &pending));
    assert!(!warns("3.5.1", &pending));
    assert!(!warns("3.5.0", &pending[..2]));
}
