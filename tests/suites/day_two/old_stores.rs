//! A store that an earlier release wrote opens whole.

use certspan::{Cluster, Inventory, IssueOptions, Store, Timestamp};
use certspan_tests::{Scratch, copy_folder, repository};

use super::contents::listed;

#[test]
fn a_format_1_store_opens_with_all_that_it_remembers() {
    let scratch = Scratch::new();
    copy_folder(repository().join("testdata/store-format-1"), scratch.dir());
    let (cluster, store) = (
        Cluster::load(scratch.path("cluster.toml")).unwrap(),
        Store::new(scratch.path("certs")),
    );
    let before = store.read().unwrap();
    let options = IssueOptions::at(Timestamp::parse("2030-01-01", Timestamp::now()).unwrap());

    let report = store
        .update(|files| certspan::issue(&cluster, files, &options))
        .unwrap();
    // git does not keep a key's mode.
    assert!(
        report.ok
            && report
                .changes()
                .all(|change| change.reason.contains("could read")),
        "{report}"
    );
    assert!(before.iter().eq(store.read().unwrap().iter()));
    let status = certspan::ca_status(&cluster, &before, options.now).unwrap();
    assert_eq!(
        status.cas.iter().map(|ca| ca.stage).collect::<Vec<_>>(),
        [0, 1]
    );
    let again = certspan::revoke(&cluster, &before, "boot", &options)
        .unwrap()
        .report;
    assert!(
        again.findings[0].message.contains("already revoked"),
        "{again}"
    );

    scratch.edit("certs/state.json", "\"format\": 1", "\"format\": 3");
    for command in ["plan", "issue", "audit", "ca status", "revoke cp1"] {
        scratch
            .certspan(command.split(' '))
            .run()
            .exits(2)
            .says("format 3")
            .says("upgrade certspan");
    }
}

/// One of the stores that commit 4583f8d wrote. git keeps no key's mode, so `issue` sets those.
fn released(name: &str) -> (Scratch, Inventory) {
    let scratch = Scratch::new();
    copy_folder(
        repository().join("testdata/stores-0.1.0").join(name),
        scratch.dir(),
    );
    let before = Store::new(scratch.path("certs")).read().unwrap();
    scratch.certspan(["issue"]).report().assert_clean();
    (scratch, before)
}

#[test]
fn the_first_releases_adopted_sans_node_keys_and_rotation_are_all_there() {
    let (scratch, before) = released("kubeadm");
    assert!(
        before
            .iter()
            .eq(Store::new(scratch.path("certs")).read().unwrap().iter())
    );
    let renewed = scratch.certspan(["issue", "--renew"]).report();
    renewed.assert_clean();
    assert!(renewed.outcome.holds("api.old.example"));
    assert!(!scratch.path("certs/nodes/cp2/pki/apiserver.key").exists());
    scratch
        .certspan(["ca", "rotate", "--force"])
        .run()
        .success()
        .says("stage 3 of 4");
}

#[test]
fn a_serial_that_the_first_release_forgot_stays_listed_and_raises_no_alarm() {
    let (scratch, _) = released("forgetful");
    let list = || listed(scratch.path("certs/nodes/cp1/ca.crl"));
    let before = list();
    assert_eq!(before.len(), 1);
    scratch
        .certspan(["revoke", "admin"])
        .report()
        .assert_clean();
    assert!(list().is_superset(&before) && list().len() > 1);
}
