//! A cluster that cfssl and systemd made is taken over.

use certspan_tests::CfsslCluster;

use super::{Writes, applied, certspan, edit, files, process};

#[test]
fn it_is_adopted_gains_a_san_and_has_its_cas_rotated() {
    let Some(cluster) = crate::doctor::cfssl() else {
        return;
    };
    let (site, [e1, _, e3]) = (&cluster.site, &cluster.members);
    let state = || {
        cluster.members.each_ref().map(|machine| {
            (
                process(machine),
                files(machine, "/etc/etcd /etc/default /etc/systemd"),
            )
        })
    };
    e3.run(&format!(
        "install -m 600 cfssl/peer-ca-key.pem {}",
        CfsslCluster::FOLDER
    ));
    let before = state();

    certspan(site, "adopt --ssh e1 --ssh e2")
        .run()
        .exits(2)
        .says("further members, at https://10.1.0.33:2380");
    let adopt = "adopt --name lab --ssh e1 --ssh root@e2 --ssh e3";
    certspan(site, adopt)
        .run()
        .exits(2)
        .says("no host has the key of the CA CN=ca")
        .says("--ca-key");
    certspan(site, adopt)
        .args([
            "--ca-key",
            "cfssl/ca-key.pem",
            "--ca-key",
            "cfssl/other-ca-key.pem",
        ])
        .run()
        .exits(2)
        .says("other-ca-key.pem is the key of none");
    assert!(!site.lab.path("cluster.toml").exists() && !site.lab.path("certs").exists());
    let asking = format!("{} {adopt}", certspan_tests::certspan_binary().display());
    (site
        .desk
        .command("script")
        .args(["-qec", &asking, "/dev/null"])
        .stdin("cfssl/ca-key.pem\n")
        .run()
        .success())
    .says("Fetched the key of CN=peer-ca from e3:/etc/etcd/ssl/peer-ca-key.pem")
    .says("Took the key of CN=ca from cfssl/ca-key.pem")
    .never_says("will replace");
    certspan(site, adopt)
        .run()
        .exits(2)
        .says("cluster.toml already exists");

    let report = certspan(site, "apply --yes").report();
    assert!(applied(report.assert_clean()).is_empty(), "{report}");
    assert_eq!(before, state());
    let writes = Writes::to_etcd(site, "certs/clients/admin");

    edit(
        site,
        "name = \"e1\"",
        "name = \"e1\"\nextra-sans = [\"etcd.lab.example\"]",
    );
    certspan(site, "apply --yes").report().assert_clean();
    let served = "openssl s_client -connect 10.1.0.31:2379 </dev/null 2>/dev/null | openssl x509 -noout -ext subjectAltName";
    e1.sh(served)
        .run()
        .says("etcd.lab.example")
        .says("127.0.0.1");
    assert_eq!(
        before.each_ref().map(|(process, _)| process),
        state().each_ref().map(|(process, _)| process)
    );

    // Its settings are the user's, so a move is shown as corrected lines, and done once they are there.
    edit(
        site,
        "cidr = \"10.1.0.0/24\"",
        "cidr = \"10.1.0.0/24\"\n[[networks]]\nname = \"storage\"\ncidr = \"10.2.0.0/24\"",
    );
    (1..=3).for_each(|n| {
        edit(
            site,
            &format!("[\"10.1.0.3{n}\"]"),
            &format!("[\"10.1.0.3{n}\", \"10.2.0.3{n}\"]"),
        )
    });
    edit(
        site,
        "name = \"e3\"",
        "name = \"e3\"\nadvertise = \"storage\"",
    );
    let report = certspan(site, "apply --yes").report();
    assert_eq!(
        report.codes("error"),
        ["setting-wrong", "setting-wrong"],
        "{report}"
    );
    for finding in &report.findings("setting-wrong")[..2] {
        crate::doctor::follow(e3, finding.says("on e3"));
    }
    certspan(site, "apply --yes")
        .report()
        .outcome
        .success()
        .says("move its peer URL");

    certspan(site, "ca rotate --apply --yes")
        .report()
        .assert_findings(&[], &[]);
    cluster.put(0).run().failure();
    e1.run("cd /etc/etcd/ssl; etcdctl --endpoints=https://127.0.0.1:2379 --cacert=ca.pem --cert=client.pem --key=client-key.pem endpoint health");
    site.doctor(&cluster.members)
        .report()
        .assert_findings(&[], &[]);
    let list = "cd certs/clients/admin; etcdctl --endpoints=https://10.1.0.31:2379 --cacert=ca.crt --cert=client.crt --key=client.key get --prefix write- --keys-only";
    writes.assert_none_lost(site.desk.sh(list));
}

#[test]
fn this_host_needs_no_ssh() {
    let Some(hosts) = super::Hosts::bare(1, 1) else {
        return;
    };
    let e1 = &hosts.machines[0];
    e1.run("systemctl stop sshd");
    e1.certspan("apply --create-ca --yes").assert_clean();
    e1.run("certspan adopt -f again.toml -d again --ca-key certs/ca/etcd/ca.key --ca-key certs/ca/etcd-peer/ca.key");
    assert!(
        applied(
            e1.certspan("apply --yes -f again.toml -d again")
                .assert_clean()
        )
        .is_empty()
    );

    e1.edit("/etc/etcd/pki/etcd.env", "/ca.crl", "/peer-ca.crl");
    e1.sh("certspan adopt -f third.toml -d third --ca-key certs/ca/etcd/ca.key --ca-key certs/ca/etcd-peer/ca.key")
        .run()
        .exits(2)
        .says("--peer-crl-file names the same file as --client-crl-file");
}
