//! Real etcd enforces what `revoke` and retirement write.

use certspan_tests::{copy_folder, lab};

use super::follower::Follower;

const ENDPOINT: &str = "https://10.1.0.11:2379";

#[test]
fn a_revoked_client_and_a_retired_member_are_refused() {
    let mut site = Follower::running(lab!("curl"));
    copy_folder(
        site.lab.path("certs/clients/backup"),
        site.lab.path("first"),
    );
    site.run(&["issue", "--rekey", "--only", "backup"]);
    copy_folder(
        site.lab.path("certs/clients/backup"),
        site.lab.path("second"),
    );
    let read = |site: &Follower, folder: &str| site.etcdctl(folder, ENDPOINT).args(["get", "k"]);
    for folder in ["first", "second"] {
        read(&site, folder).until_success();
    }

    let report = site.admin.certspan(["revoke", "backup"]).report();
    report
        .assert_clean()
        .finding("revoked")
        .says("revoked 2 certificates");
    assert!(
        report
            .list("steps")
            .iter()
            .any(|step| step["kind"] == "restart" && step["nodes"].as_array().unwrap().len() == 3)
    );
    let old_pair = [
        "validate",
        "--cert",
        "first/client.crt",
        "--key",
        "first/client.key",
    ];
    let unenforced = site.admin.certspan(old_pair).report();
    unenforced
        .assert_findings(&["revoked"; 3], &[])
        .findings("revoked")[0]
        .says("still accepts it");
    site.admin
        .certspan(["validate"])
        .run()
        .says("whether the servers have the latest revocation lists");
    site.follow(&report, "");
    read(&site, "certs/clients/backup").until_success();
    assert_ne!(
        site.lab.read("second/client.key"),
        site.lab.read("certs/clients/backup/client.key")
    );
    for folder in ["first", "second"] {
        read(&site, folder).run().failure();
        let (certificate, key) = (
            format!("{folder}/client.crt"),
            format!("{folder}/client.key"),
        );
        let report = site
            .admin
            .certspan(["validate", "--cert", &certificate, "--key", &key])
            .report();
        let finding = report.assert_findings(&["revoked"], &[]).finding("revoked");
        site.members["cp1"].wait_for_log(finding.text("logged_as"));
    }

    // A revoked pair that finds its way back is reported, and never certified again.
    copy_folder(
        site.lab.path("second"),
        site.lab.path("certs/clients/backup"),
    );
    site.admin
        .certspan(["audit"])
        .report()
        .assert_findings(&["revoked"], &[]);
    site.admin
        .certspan(["issue"])
        .run()
        .success()
        .says("its key is revoked");

    let as_cp3 = site.hosts["cp3"]
        .command("curl")
        .dir(site.hosts["cp3"].dir());
    let as_cp3 = as_cp3.args([
        "-fsS",
        "--http1.1",
        "--cacert",
        "peer-ca.crt",
        "--cert",
        "peer.crt",
        "--key",
        "peer.key",
        "https://10.1.0.11:2380/members",
    ]);
    as_cp3.until_success().says("cp3");
    site.retire("cp3");
    site.admin
        .certspan(["issue", "--only", "cp1"])
        .run()
        .exits(2)
        .says("without --only");
    let report = site.admin.certspan(["issue"]).report();
    // Two members cannot restart without a pause, and the list works without one.
    let copies_only = report
        .list("steps")
        .iter()
        .filter(|step| step["kind"] == "copy");
    assert_eq!(copies_only.count(), 1);
    site.install("cp1");
    as_cp3.run().failure();
}

#[test]
fn a_serial_takes_every_certificate_for_its_key_with_it() {
    let mut site = Follower::new(lab!());
    site.add_node("cp1", 11, "");
    let certspan = |arguments: &[&str]| site.admin.certspan(arguments);
    certspan(&["issue", "--create-ca"]).run().success();
    let report = certspan(&["issue", "--renew"]).report();
    let peer = report
        .list("certificates")
        .iter()
        .find(|c| c["origin"] == "nodes/cp1/peer.crt")
        .unwrap();
    let serial = peer["serial"].as_str().unwrap().to_uppercase();

    let report = certspan(&["revoke", &serial]).report();
    report.finding("revoked").says("revoked 2 certificates");
    let changed = report
        .list("actions")
        .iter()
        .filter(|action| action["action"] != "keep");
    assert_eq!(
        changed
            .map(|a| a["path"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["nodes/cp1/peer.crt", "nodes/cp1/peer-ca.crl"]
    );
    certspan(&["revoke", &serial])
        .run()
        .success()
        .says("already revoked");
    certspan(&["revoke", "bakup"])
        .run()
        .exits(2)
        .says("did you mean `backup`?");

    site.lab.edit("cluster.toml", "{ name = 'backup' }", "");
    certspan(&["issue"])
        .run()
        .success()
        .says("clients/backup: not in the cluster file");
    certspan(&["revoke", "backup"]).run().success();
    assert!(!site.lab.path("certs/clients/backup").exists());
}

#[test]
fn audit_names_a_list_that_is_out_of_date_or_another_cas() {
    let scratch = certspan_tests::Scratch::new();
    let sh = |script: &str| {
        let certspan = certspan_tests::certspan_binary();
        let script = script.replace("certspan ", &format!("{} ", certspan.display()));
        let command = certspan_tests::Command::new("sh").args(["-ec", &script]);
        command.dir(scratch.dir()).run().success().stdout
    };
    let open = sh(
        "certspan init --node a=127.0.1.1 --node b=127.0.1.2 --node c=127.0.1.3 >/dev/null; umask 000
         certspan issue --create-ca >/dev/null; cp certs/nodes/b/ca.crl early
         certspan revoke admin >/dev/null; find certs -perm -002",
    );
    assert_eq!(open, "");
    for (damage, said) in [
        ("cp early certs/nodes/b/ca.crl", "still pass"),
        (
            "cp certs/nodes/b/peer-ca.crl certs/nodes/b/ca.crl",
            "is the revocation list of peer-ca.crt",
        ),
    ] {
        sh(&format!(
            "{damage}; rm -rf copy; cp -a certs/nodes copy; mv cluster.toml away.toml"
        ));
        for words in [&["audit", "-f", "away.toml"][..], &["audit", "copy"]] {
            let report = scratch.certspan(words).report();
            (report.assert_findings(&["revoked"], &[]).finding("revoked"))
                .says(said)
                .says("b/ca.crl");
        }
        sh("mv away.toml cluster.toml; certspan issue");
        scratch.certspan(["audit"]).report().assert_clean();
    }
}
