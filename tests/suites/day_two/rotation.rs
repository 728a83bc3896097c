//! A rotation moves only on evidence.

use certspan_tests::{Report, lab};

use super::crashes::snapshot;
use super::follower::{Follower, stages};

/// `ca rotate` names just this member, and changes nothing.
fn assert_blocked(site: &Follower, arguments: &[&str], member: &str, complaint: &str) -> Report {
    let before = snapshot(&site.lab.path("certs"));
    let report = site
        .admin
        .certspan(["ca", "rotate"])
        .args(arguments)
        .report();
    report
        .assert_findings(&["rotation-blocked"], &[])
        .finding("rotation-blocked")
        .says(member)
        .says(complaint);
    assert!(before == snapshot(&site.lab.path("certs")));
    report
}

#[test]
fn a_member_that_missed_a_stage_blocks_the_next() {
    let mut site = Follower::running(lab!());
    let report = site.admin.certspan(["ca", "rotate"]).report();
    assert!(
        report
            .list("skipped")
            .iter()
            .any(|skipped| skipped["why"].as_str().unwrap().contains("clients/backup"))
    );
    site.follow(&report, "cp3");
    let unloaded = site.admin.certspan(["validate"]).report();
    unloaded
        .assert_findings(&[], &["trust-not-loaded"])
        .finding("trust-not-loaded")
        .says("cp3 has not loaded")
        .says("does not yet trust");
    let blocked = assert_blocked(
        &site,
        &[],
        "cp3",
        "etcd-peer refuses a certificate from the new CA",
    );
    blocked
        .finding("rotation-blocked")
        .has("fix", "restart cp3");
    site.members.get_mut("cp3").unwrap().stop();
    assert_blocked(&site, &[], "cp3", "cannot be reached");
    site.restart("cp3");

    // One address is enough.
    site.admin.remove_address("10.2.0.99/24");
    site.admin.certspan(["ca", "rotate"]).run().success();
    site.admin.add_address("10.2.0.99/24");
    site.install("cp1");
    site.install("cp3");
    assert_blocked(
        &site,
        &[],
        "cp2",
        "serves a certificate that is not from the new CA",
    );
    site.install("cp2");
    std::fs::remove_file(site.lab.path("certs/state.json")).unwrap();
    let recovered = site.admin.certspan(["issue"]).report();
    recovered.assert_findings(&[], &["state-stale"]);
    let changes = recovered
        .list("actions")
        .iter()
        .filter(|a| a["action"] != "keep");
    assert_eq!(Vec::from_iter(changes.map(|a| &a["path"])), ["state.json"]);
    assert_eq!(stages(&site.admin), [2, 2]);

    let report = site.admin.certspan(["ca", "rotate"]).report();
    site.follow(&report, "cp1");
    let unloaded = site.admin.certspan(["validate"]).report();
    unloaded
        .finding("trust-not-loaded")
        .says("cp1 has not loaded")
        .says("still trusts");
    assert_blocked(
        &site,
        &[],
        "cp1",
        "still accepts a certificate from the old CA",
    );
    site.admin
        .certspan(["ca", "rotate", "--force"])
        .run()
        .success()
        .says("No evidence was gathered");
    assert_eq!(stages(&site.admin), [0, 0]);
}

#[test]
fn a_rotation_to_an_imported_ca_is_undone_stage_by_stage() {
    let mut site = Follower::running(lab!("openssl"));
    let original = site.lab.read("certs/nodes/cp1/peer-ca.crt");
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj /CN=mine -days 3000 \
                -addext keyUsage=keyCertSign,cRLSign -keyout mine.key -out mine.crt";
    site.admin.sh(make).run().success();
    site.admin
        .certspan(["ca", "rotate", "--back"])
        .run()
        .exits(2)
        .says("not being rotated");
    site.run(&[
        "ca",
        "rotate",
        "etcd-peer",
        "--cert",
        "mine.crt",
        "--key",
        "mine.key",
    ]);

    // `issue` keeps to the stage: the old CA signs, and both are trusted.
    let renewed = site.run(&["issue", "--renew", "--only", "cp1"]);
    let peer = renewed
        .list("certificates")
        .iter()
        .find(|c| c["origin"] == "nodes/cp1/peer.crt")
        .unwrap();
    assert_eq!(peer["issuer"], "CN=lab etcd peer CA");
    assert_eq!(
        site.lab.read("certs/nodes/cp1/peer-ca.crt"),
        original.clone() + &site.lab.read("mine.crt")
    );

    site.run(&["ca", "rotate"]);
    site.run(&["ca", "rotate"]);
    assert_eq!(stages(&site.admin), [0, 3]);
    assert_eq!(
        site.lab.read("certs/nodes/cp1/peer-ca.crt"),
        site.lab.read("mine.crt")
    );

    let report = site.admin.certspan(["ca", "rotate", "--back"]).report();
    site.follow(&report, "cp2");
    assert_blocked(
        &site,
        &["--back"],
        "cp2",
        "refuses a certificate from the old CA",
    );
    site.restart("cp2");
    site.run(&["ca", "rotate", "--back"]);
    site.run(&["ca", "rotate", "--back"]);
    assert_eq!(
        (
            stages(&site.admin),
            site.lab.read("certs/nodes/cp1/peer-ca.crt")
        ),
        (vec![0, 0], original)
    );

    site.add_node("cp4", 14, "join = true");
    assert_blocked(&site, &[], "members", "joins while the CA changes");
}
