//! `validate URL`, with no cluster file.

use certspan_tests::{eventually, lab};

use super::Site;

const CLIENT: [&str; 4] = [
    "--cert",
    "certs/clients/admin/client.crt",
    "--key",
    "certs/clients/admin/client.key",
];
const TRUST: [&str; 2] = ["--cacert", "certs/clients/admin/ca.crt"];

#[test]
fn a_finished_handshake_is_not_taken_for_acceptance() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    let validate = |url: &str| site.outsider.certspan(["validate", url]);
    let url = "https://[fd00:3::11]:2379";
    validate(url)
        .args(TRUST)
        .args(CLIENT)
        .report()
        .assert_clean()
        .assert_links(&[("tls", "1.3")], "accepted");
    let from_environment = site
        .outsider
        .certspan(["validate"])
        .dir(site.lab.path("certs/clients/admin"));
    let variables = [
        ("ETCDCTL_ENDPOINTS", url),
        ("ETCDCTL_CACERT", "ca.crt"),
        ("ETCDCTL_CERT", "client.crt"),
        ("ETCDCTL_KEY", "client.key"),
    ];
    from_environment.envs(variables).report().assert_clean();

    let anonymous = validate(url).args(TRUST).report();
    anonymous.assert_findings(&["client-cert-required"], &[]);
    anonymous
        .finding("client-cert-required")
        .says("CN=lab etcd CA");
    let peer = [
        "--cert",
        "certs/nodes/cp2/peer.crt",
        "--key",
        "certs/nodes/cp2/peer.key",
    ];
    validate(url)
        .args(TRUST)
        .args(peer)
        .report()
        .assert_findings(&["client-cert-refused"], &[]);

    // etcd finishes this handshake, and closes without an alert.
    let borrowed = validate("https://10.1.0.11:2380")
        .args(["--cacert", "certs/ca/etcd-peer/ca.crt"])
        .args(peer)
        .report();
    borrowed
        .assert_findings(&["peer-source-uncovered"], &[])
        .finding("peer-source-uncovered")
        .says("from 10.1.0.99");

    let untrusted = validate(url)
        .args(["--cacert", "certs/ca/etcd-peer/ca.crt"])
        .args(CLIENT)
        .report();
    untrusted.assert_findings(&["unknown-authority"], &[]);
    assert!(
        untrusted
            .list("certificates")
            .iter()
            .any(|served| served["subject"] == "CN=cp1")
    );
    validate(url)
        .args(CLIENT)
        .report()
        .assert_findings(&["unknown-authority"], &[]);
    // The server's certificate, and our own.
    validate(url)
        .args(TRUST)
        .args(CLIENT)
        .args(["--at", "+400d"])
        .report()
        .assert_findings(&["expired"; 2], &[]);
    validate("https://nowhere.test:2379")
        .args(TRUST)
        .report()
        .assert_findings(&["name-unresolved"], &[]);
    validate("http://10.1.0.11:2379")
        .run()
        .exits(2)
        .says("not an https URL");
}

/// etcd 3.5.0 to 3.5.7 stop at TLS 1.2.
#[test]
fn each_tls_version_shows_acceptance_and_refusal() {
    let site = Site::issued(lab!("openssl"));
    for (flag, version, port) in [("-tls1_2", "1.2", "4432"), ("-tls1_3", "1.3", "4433")] {
        let server = site.nodes[0].command("openssl").dir(site.nodes[0].dir());
        let server = server.args([
            "s_server",
            flag,
            "-accept",
            port,
            "-www",
            "-cert",
            "server.crt",
            "-key",
            "server.key",
        ]);
        let _server = server
            .args(["-CAfile", "ca.crt", "-Verify", "2", "-verify_return_error"])
            .spawn();
        let validate = || {
            site.outsider
                .certspan(["validate", &format!("https://10.2.0.11:{port}")])
                .args(TRUST)
        };
        eventually("the server", || validate().args(CLIENT).run().ok());
        validate()
            .args(CLIENT)
            .report()
            .assert_links(&[("tls", version)], "accepted");
        validate()
            .report()
            .assert_findings(&["client-cert-required"], &[]);
        let stranger = [
            "--cert",
            "certs/nodes/cp2/peer.crt",
            "--key",
            "certs/nodes/cp2/peer.key",
        ];
        validate()
            .args(stranger)
            .report()
            .assert_findings(&["client-cert-refused"], &[]);
    }
}
