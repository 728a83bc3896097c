//! A store that an earlier release wrote opens whole.

use certspan::{Cluster, IssueOptions, Store, Timestamp};
use certspan_tests::{Scratch, copy_folder, repository};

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

    scratch.edit("certs/state.json", "\"format\": 1", "\"format\": 2");
    for command in ["plan", "issue", "audit", "ca status", "revoke cp1"] {
        scratch
            .certspan(command.split(' '))
            .run()
            .exits(2)
            .says("format 2")
            .says("upgrade certspan");
    }
}
