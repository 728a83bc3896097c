//! `--listen-client-http-urls`, as in OpenShift and k3s, leaves the client port to gRPC.

use certspan_tests::{copy_folder, lab};

use super::{install, restart, start, wait_until_serving, with_outsider};

const SPLIT: &str = "ETCD_LISTEN_CLIENT_HTTP_URLS=https://127.0.0.1:2382";

#[test]
fn a_healthy_one_passes_and_rotates() {
    let site = with_outsider(lab!("curl"), 1);
    let mut members = [start(&site, 1, SPLIT)];
    site.etcdctl(1, "put a b").until_success();
    let pair = "--cacert ca.crt --cert client.crt --key client.key";
    let curl = format!("curl -sS --no-alpn {pair} https://10.1.0.1:2379/version");
    site.cp(1).sh(&curl).dir(site.folder(1)).run().failure();

    for host in 1..=2 {
        let report = site.validate(host).report();
        report.assert_clean().assert_links(&[], "accepted");
    }
    let bare = site.validate(2).arg("https://10.1.0.1:2379");
    let bare = bare.dir(site.folder(1));
    let report = bare.clone().args(pair.split(' ')).report();
    assert_eq!(report.assert_clean().json["membership"]["voters"], 1);
    let stranger = "--cacert ca.crt --cert peer.crt --key peer.key";
    let report = bare.args(stranger.split(' ')).report();
    report.assert_findings(&["client-cert-refused"], &[]);

    let rotate = site.cp(2).certspan(["ca", "rotate", "--timeout", "30s"]);
    for stage in 1..=3 {
        rotate.report().assert_clean();
        let blocked = rotate.report();
        blocked.assert_findings(&["rotation-blocked"], &[]);
        assert!(blocked.outcome.holds("etcd-client"), "{stage}: {blocked}");
        install(&site, 1, SPLIT);
        restart(&mut members);
    }
    rotate.report().assert_clean();
    site.etcdctl(1, "put a c").until_success();
    site.validate(2).report().assert_clean();
}

#[test]
fn a_revoked_client_that_it_still_accepts_is_named() {
    let site = with_outsider(lab!(), 1);
    copy_folder(site.path("certs/clients/admin"), site.path("old"));
    site.certspan(["revoke", "admin"]).run().success();
    let mut members = [start(&site, 1, SPLIT)];
    let thief = site.cp(2).command("etcdctl").dir(site.path("old"));
    let words = "--endpoints=https://10.1.0.1:2379 --cacert=ca.crt --cert=client.crt \
                 --key=client.key --command-timeout=3s put a b";
    let thief = thief.args(words.split(' '));
    wait_until_serving(&members[0]);
    thief.until_success();

    let old = ["--cert", "old/client.crt", "--key", "old/client.key"];
    let report = site.validate(2).args(old).report();
    (report.assert_findings(&["revoked"], &[]).finding("revoked"))
        .says("cp1 still accepts it")
        .says("only gRPC")
        .has("fix", "remove its --listen-client-http-urls");
    let report = site.validate(2).report();
    (report.assert_findings(&[], &["revoked"]).finding("revoked")).says("accepts revoked clients");

    install(&site, 1, "");
    restart(&mut members);
    thief.run().failure();
    site.validate(2).report().assert_clean();
    let report = site.validate(2).args(old).report();
    report.assert_links(
        &[("from", "this host"), ("service", "etcd-client")],
        "refused",
    );
}
