//! A record that was lost or restored, and a clock that was wrong. Real etcd says who gets in.

use std::fs;
use std::time::Duration;

use certspan::{Cluster, IssueOptions, Store, Timestamp};
use certspan_tests::{Report, Scratch, copy_folder, lab};

use super::contents::{listed, serial_of};
use super::crashes::{CLUSTER, snapshot};
use super::follower::Follower;

const RECORD: &str = "certs/state.json";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn keep_copy(site: &Follower, folder: &str, name: &str) {
    copy_folder(site.lab.path("certs").join(folder), site.lab.path(name));
}

fn gets_in(site: &Follower, folder: &str) -> bool {
    let put = site.etcdctl(folder, "https://10.1.0.11:2379");
    put.args(["put", "k", "v"]).run().code == Some(0)
}

fn run_stale(site: &mut Follower, arguments: &[&str]) -> Report {
    let report = site.admin.certspan(arguments).report();
    report.assert_findings(&[], &["state-stale"]);
    site.follow(&report, "");
    report
}

fn run(scratch: &Scratch, words: &str) -> Report {
    scratch.certspan(words.split(' ')).report()
}

fn changes(report: &Report) -> Vec<&str> {
    let changed = report
        .list("actions")
        .iter()
        .filter(|a| a["action"] != "keep");
    changed
        .map(|action| action["path"].as_str().unwrap())
        .collect()
}

#[test]
fn an_older_record_hides_no_certificate_and_admits_what_it_cannot_know() {
    let mut site = Follower::running(lab!());
    let older = site.lab.read(RECORD);
    for copy in ["between", "latest"] {
        site.run(&["issue", "--renew", "--only", "backup"]);
        keep_copy(&site, "clients/backup", copy);
    }
    site.lab.write(RECORD, older);
    site.admin.certspan(["plan", "--check"]).run().exits(1);
    assert!(gets_in(&site, "latest"));

    let report = run_stale(&mut site, &["revoke", "backup"]);
    report.finding("revoked").says("revoked 2 certificates");
    let stale = report.finding("state-stale");
    stale.says("cannot be known whether clients/backup had other certificates");
    assert!(!gets_in(&site, "latest") && gets_in(&site, "certs/clients/backup"));

    // The one in between is in no file of the store, as the finding said. Its fix reaches it.
    assert!(gets_in(&site, "between"));
    let fix = stale.quoted_in_fix()[0].replace("FILE", "between/client.crt");
    let report = run_stale(&mut site, &fix.split(' ').skip(1).collect::<Vec<_>>());
    report.finding("state-stale").says("was once recovered");
    assert!(!gets_in(&site, "between") && gets_in(&site, "certs/clients/backup"));
    site.admin
        .certspan(["plan", "--check"])
        .report()
        .assert_clean();
}

#[test]
fn with_no_record_a_retired_client_and_member_are_listed_before_their_folders_go() {
    let mut site = Follower::running(lab!("curl"));
    site.add_node("cp4", 14, "join = true");
    site.run(&["issue"]);
    keep_copy(&site, "clients/backup", "backup");
    assert!(gets_in(&site, "backup"));
    let words = "-fsS --http1.1 --cacert peer-ca.crt --cert peer.crt --key peer.key https://10.1.0.11:2380/members";
    let as_cp3 = site.hosts["cp3"].command("curl").args(words.split(' '));
    let as_cp3 = as_cp3.dir(site.hosts["cp3"].dir());
    as_cp3.until_success();

    fs::remove_file(site.lab.path(RECORD)).unwrap();
    site.retire("cp3");
    site.lab
        .edit("cluster.toml", "'backup' }", "'backup', retired = true }");
    run_stale(&mut site, &["issue"])
        .finding("state-stale")
        .says("was missing");
    assert!(!site.lab.path("certs/clients/backup").exists() && !gets_in(&site, "backup"));
    as_cp3.run().failure();
    // The steps took it out of etcd too, and `validate` found the other three sound.
    assert!(!site.members.contains_key("cp3") && gets_in(&site, "certs/clients/admin"));
}

#[test]
fn a_run_with_the_clock_ahead_forgets_no_certificate() {
    let mut site = Follower::running(lab!());
    keep_copy(&site, "clients/backup", "in-use");
    let cluster = Cluster::load(site.lab.path("cluster.toml")).unwrap();
    let ahead = IssueOptions::at(Timestamp::now().plus(DAY * 730));
    let store = Store::new(site.lab.path("certs"));
    let report = store.update(|files| certspan::issue(&cluster, files, &ahead));
    assert!(
        report.unwrap().steps[0]
            .text
            .contains("If the clock is wrong, copy nothing")
    );
    site.admin.certspan(["issue"]).report().assert_clean();

    let serial = serial_of(site.lab.path("in-use/client.crt"));
    site.run(&["revoke", &serial]);
    assert!(!gets_in(&site, "in-use"));

    // Nor does the wrong clock take it off the list.
    let revoke = |files: &_| certspan::revoke(&cluster, files, "admin", &ahead);
    assert!(store.update(revoke).unwrap().ok);
    site.install("cp1");
    assert!(listed(site.hosts["cp1"].dir().join("ca.crl")).contains(&serial));
    site.run(&["issue"]);
    assert!(!gets_in(&site, "in-use") && gets_in(&site, "certs/clients/backup"));
}

#[test]
fn seven_years_of_revocations_leave_a_short_list() {
    let scratch = Scratch::new();
    let cluster = Cluster::parse("cluster.toml", CLUSTER).unwrap();
    let (store, start) = (Store::new(scratch.dir()), Timestamp::now());
    let at = |days: u32| IssueOptions::at(start.plus(DAY * days)).creating_ca();
    let issue = |days| store.update(|files| certspan::issue(&cluster, files, &at(days)));
    issue(0).unwrap();
    let mut revoked = Vec::new();
    for quarter in 1..=28 {
        issue(quarter * 91).unwrap();
        revoked.push(serial_of(scratch.path("clients/admin/client.crt")));
        let revoke = |files: &_| certspan::revoke(&cluster, files, "admin", &at(quarter * 91));
        store.update(revoke).unwrap();
    }
    // Four have not expired, and two more had not by the clock's reading before last.
    let list = || listed(scratch.path("nodes/cp1/ca.crl"));
    assert_eq!(list(), revoked[22..].iter().cloned().collect());

    // If those years were the clock's mistake after all, every one comes back.
    issue(1).unwrap();
    assert_eq!(list(), revoked.into_iter().collect());
}

#[test]
fn a_lost_record_costs_no_key_of_a_node_and_no_san_without_the_flag() {
    let scratch = Scratch::new();
    let file = format!("install-dir = '.'\n{CLUSTER}");
    scratch.write(
        "cluster.toml",
        format!("{file}extra-sans = ['old.example']"),
    );
    let request = "csr --node cp1 -d on-node".split(' ');
    scratch.certspan(request).run().success();
    run(&scratch, "issue --create-ca --csr csr").assert_clean();
    scratch.write("cluster.toml", file);
    fs::remove_file(scratch.path(RECORD)).unwrap();

    let report = run(&scratch, "issue");
    assert_eq!(changes(&report), ["state.json"]);
    let stale = report
        .assert_findings(&[], &["state-stale"])
        .finding("state-stale");
    stale
        .says("does not ask for old.example")
        .says("no key for nodes/cp1/server.crt");
    let renewed = run(&scratch, "issue --renew");
    let has_san = |report: &Report| {
        report.json["certificates"]
            .to_string()
            .contains("old.example")
    };
    let has_key = || scratch.path("certs/nodes/cp1/peer.key").exists();
    assert!(has_san(renewed.assert_clean()) && !has_key());
    let install = "csr --node cp1 -d on-node --install certs/nodes/cp1".split(' ');
    scratch.certspan(install).run().success();

    let [.., drop_sans, rekey] = stale.quoted_in_fix()[..] else {
        panic!()
    };
    let follow = |fix: &str| run(&scratch, &fix["certspan ".len()..].replace("NODE", "cp1"));
    assert!(!has_san(follow(drop_sans).assert_clean()) && !has_key());
    follow(rekey).assert_clean();
    assert!(has_key());
}

/// Each history is run, and then the record from each earlier point is put back.
#[test]
fn no_earlier_record_brings_back_a_step_a_stage_or_a_revoked_certificate() {
    let node = |name: &str, last: u8, more: &str| {
        format!("[[nodes]]\nname = '{name}'\naddresses = ['127.0.9.{last}']\n{more}\n")
    };
    let (cp2, gone) = (node("cp2", 12, ""), node("cp2", 12, "retired = true"));
    let boot = node("boot", 9, "role = 'bootstrap'");
    let left = node("boot", 9, "role = 'bootstrap'\nretired = true");
    let same = |command| (cp2.clone(), command);
    let histories = [
        vec![
            (boot.clone(), "issue"),
            (boot + &cp2, "issue"),
            (left + &cp2, "issue"),
        ],
        vec![
            same("issue"),
            (gone.clone() + &node("cp2", 22, "join = true"), "issue"),
        ],
        vec![
            same("issue"),
            (gone.clone() + &node("cp2", 12, "join = true"), "issue"),
        ],
        vec![
            same("issue"),
            (gone + &node("cp3", 12, "join = true"), "issue"),
        ],
        vec![
            same("issue"),
            (node("cp2", 22, ""), "issue"),
            (node("cp2", 22, ""), "revoke cp2"),
        ],
        vec![
            same("issue"),
            same("issue --replace cp2"),
            same("revoke admin"),
        ],
        [vec![same("issue")], vec![same("ca rotate --force"); 4]].concat(),
    ];
    for history in histories {
        let scratch = Scratch::new();
        let mut records = vec![None];
        for (nodes, command) in &history {
            scratch.write("cluster.toml", format!("{CLUSTER}{nodes}"));
            let first = if records.len() == 1 {
                " --create-ca"
            } else {
                ""
            };
            run(&scratch, &format!("{command}{first}")).assert_clean();
            let latest = scratch.read(RECORD);
            let folders = || {
                let mut folders = snapshot(&scratch.path("certs"));
                folders.remove("state.json");
                folders
            };
            let (before, stages) = (folders(), run(&scratch, "ca status").json["cas"].clone());
            for record in &records {
                match record {
                    Some(record) => drop(scratch.write(RECORD, record)),
                    None => fs::remove_file(scratch.path(RECORD)).unwrap(),
                }
                let report = run(&scratch, "issue");
                assert!(
                    report.list("steps").is_empty() && folders() == before,
                    "{report}"
                );
                assert_eq!(
                    run(&scratch, "ca status").assert_clean().json["cas"],
                    stages
                );
            }
            scratch.write(RECORD, &latest);
            records.push(Some(latest));
        }
    }
}

#[test]
fn a_revocation_since_the_backup_comes_back_from_any_nodes_list() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", CLUSTER);
    run(&scratch, "issue --create-ca").assert_clean();
    copy_folder(scratch.path("certs"), scratch.path("backup"));
    let stolen = serial_of(scratch.path("certs/clients/admin/client.crt"));
    run(&scratch, "revoke admin").assert_clean();

    let on_node = fs::read(scratch.path("certs/nodes/cp1/ca.crl")).unwrap();
    scratch.write("backup/nodes/cp1/ca.crl", on_node);
    let report = run(&scratch, "issue -d backup");
    report.finding("state-stale").says("1 revocation");
    assert!(listed(scratch.path("backup/nodes/cp1/ca.crl")).contains(&stolen));
    assert_ne!(
        serial_of(scratch.path("backup/clients/admin/client.crt")),
        stolen
    );
}

#[test]
fn a_folder_stays_while_it_holds_a_certificate_that_is_not_listed() {
    let scratch = Scratch::new();
    let with =
        |clients: &str| scratch.write("cluster.toml", format!("clients = [{clients}]\n{CLUSTER}"));
    with("{ name = 'bob' }");
    run(&scratch, "issue --create-ca").assert_clean();
    let first = serial_of(scratch.path("certs/clients/bob/client.crt"));
    run(&scratch, "issue --rekey").assert_clean();
    with("");
    run(&scratch, &format!("revoke {first}")).assert_clean();
    assert!(scratch.path("certs/clients/bob/client.key").exists());

    with("{ name = 'bob', retired = true }");
    fs::remove_file(scratch.path(RECORD)).unwrap();
    scratch.write("certs/clients/bob/client.crt", "cut short");
    let refused = scratch.certspan(["issue"]).run().exits(2);
    refused.says("clients/bob/client.crt: its serial cannot be read");
    assert!(scratch.path("certs/clients/bob/client.key").exists());
}

fn restore(site: &Follower, backup: &str, folder: &str) {
    fs::remove_dir_all(site.lab.path(folder)).unwrap();
    copy_folder(site.lab.path(backup), site.lab.path(folder));
}

#[test]
fn a_restored_store_is_not_copied_over_newer_nodes_and_admits_whom_it_never_knew() {
    let mut site = Follower::running(lab!());
    keep_copy(&site, "", "backup");
    site.lab.edit(
        "cluster.toml",
        "clients = [",
        "clients = [{ name = 'late' }, ",
    );
    // Dates are in whole seconds.
    let made = Timestamp::now();
    certspan_tests::eventually("a second has passed", || {
        (Timestamp::now() > made).then_some(()).ok_or("")
    });
    site.run(&["issue", "--renew"]);
    site.run(&["revoke", "backup"]);
    keep_copy(&site, "nodes/cp1", "running");
    restore(&site, "backup", "certs");

    let report = site.admin.certspan(["validate"]).report();
    let differs = report.findings("served-differs");
    assert!(!differs.is_empty(), "{report}");
    for finding in differs {
        finding.has("fix", "newer than the store's");
    }

    site.lab
        .edit("cluster.toml", "'late'", "'late', retired = true");
    copy_folder(site.lab.path("running"), site.lab.path("certs/nodes/cp1"));
    let issued = site.admin.certspan(["issue"]).run().success();
    issued.says("nothing was revoked for clients/late");
    site.admin.certspan(["issue"]).report().assert_clean();
    let report = site.admin.certspan(["revoke", "backup"]).report();
    report
        .finding("state-stale")
        .says("clients/backup had other certificates");
}

#[test]
fn cas_from_an_earlier_stage_of_a_rotation_are_refused() {
    let mut site = Follower::running(lab!());
    keep_copy(&site, "ca", "before");
    site.run(&["ca", "rotate"]);
    keep_copy(&site, "ca", "first");
    site.run(&["ca", "rotate"]);
    let issue = site.admin.certspan(["issue"]);

    copy_folder(site.lab.path("first"), site.lab.path("certs/ca"));
    issue.run().exits(2).says("both the old and the new one");
    restore(&site, "first", "certs/ca");
    issue.run().exits(2).says("certspan ca rotate etcd");
    site.admin.certspan(["ca", "rotate"]).run().success();
    site.admin
        .certspan(["validate"])
        .report()
        .assert_findings(&[], &[]);

    restore(&site, "before", "certs/ca");
    fs::remove_file(site.lab.path(RECORD)).unwrap();
    issue.run().says("is not among the store's CAs");
}
