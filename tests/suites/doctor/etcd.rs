//! etcd under systemd: the real symptom, then the finding, then its fix and a healthy member.

use certspan_tests::{CfsslCluster, Report};

use super::{cfssl, follow, settled};

const SSL: &str = CfsslCluster::FOLDER;

/// Restarts a member, which must log `symptom`, and returns its report of one `error`.
#[track_caller]
fn broken(cluster: &CfsslCluster, index: usize, symptom: &str, error: &str) -> Report {
    cluster.restart(index);
    cluster.members[index].wait_for_log("etcd", symptom);
    settled(&cluster.members[index], Some(error))
}

#[track_caller]
fn mend(cluster: &CfsslCluster, index: usize, report: &Report) {
    follow(
        &cluster.members[index],
        report.finding(report.codes("error")[0]),
    );
    cluster.wait_until_healthy();
    settled(&cluster.members[index], None);
}

#[track_caller]
fn assert_sound(cluster: &CfsslCluster, index: usize) {
    cluster.restart(index);
    cluster.wait_until_healthy();
    settled(&cluster.members[index], None);
}

#[test]
fn a_misnamed_file_is_named_as_it_was_written_with_the_neighbour_that_fits() {
    let Some(cluster) = cfssl() else { return };
    let names = [
        "--peer-trusted-ca-file=",
        "ETCD_PEER_TRUSTED_CA_FILE=",
        "trusted-ca-file: ",
    ];
    for (index, name) in names.into_iter().enumerate() {
        cluster.configure(index, &[("peer-trusted-ca-file", &format!("{SSL}/ca.pem"))]);
        let report = broken(
            &cluster,
            index,
            "certificate signed by unknown authority",
            "wrong-ca",
        );
        let finding = report
            .finding("wrong-ca")
            .says(CfsslCluster::SETTINGS[index]);
        finding
            .says(&format!("{name}{SSL}/ca.pem"))
            .has("fix", &format!("`{name}{SSL}/peer-ca.pem`"));
        let together = cluster.site.doctor(&cluster.members).report();
        together.assert_findings(&["wrong-ca"], &[]);
        mend(&cluster, index, &together);
    }

    let [certificate, key] = ["server.pem", "server-key.pem"].map(|name| format!("{SSL}/{name}"));
    cluster.configure(0, &[("cert-file", &key), ("key-file", &certificate)]);
    let report = broken(
        &cluster,
        0,
        "PEM inputs may have been switched",
        "setting-wrong",
    );
    report
        .finding("setting-wrong")
        .says("holds the private key of server.pem")
        .says("holds the certificate CN=server");
    report.outcome.clone().never_says("backup");
    mend(&cluster, 0, &report);

    cluster.configure(1, &[("peer-key-file", "/etc/etcd/sl/peer-key.pem")]);
    let report = broken(&cluster, 1, "no such file or directory", "file-missing");
    report
        .outcome
        .clone()
        .never_says("backup")
        .never_says("ETCD_PEER_CERT_FILE");
    mend(&cluster, 1, &report);
}

#[test]
fn what_etcd_or_systemd_passes_over_is_named() {
    let Some(cluster) = cfssl() else { return };
    let [_, e2, e3] = &cluster.members;
    for key in ["cert-file", "key-file", "trusted-ca-file"] {
        e3.edit(
            "/etc/etcd/etcd.yml",
            &format!("  {key}: {SSL}/peer"),
            &format!("  peer-{key}: {SSL}/peer"),
        );
    }
    let report = broken(
        &cluster,
        2,
        "KeyFile and CertFile are not presented",
        "setting-wrong",
    );
    report
        .finding("setting-wrong")
        .says("ignores it")
        .says("https://10.1.0.33:2380 has no certificate");
    mend(&cluster, 2, &report);

    let file = CfsslCluster::SETTINGS[1];
    e2.edit(file, "ETCD_KEY_FILE", "export ETCD_KEY_FILE");
    mend(
        &cluster,
        1,
        &broken(
            &cluster,
            1,
            "KeyFile and CertFile must both be present",
            "setting-wrong",
        ),
    );
    e2.edit(file, "peer-ca.pem\n", "peer-ca.pem # the peers' CA\n");
    mend(
        &cluster,
        1,
        &broken(&cluster, 1, "no such file or directory", "file-missing"),
    );

    let sound = e2.read(file);
    for line in [
        "export NO_PROXY=10.1.0.0/24",
        "NO_PROXY=10.1.0.0/24 # the members",
    ] {
        e2.write(
            file,
            format!("{sound}HTTPS_PROXY=http://me:SECRET@127.0.0.1:9\n{line}\n"),
        );
        let report = broken(&cluster, 1, "proxyconnect", "proxy-gap");
        report.outcome.clone().never_says("SECRET");
        mend(&cluster, 1, &report);
    }

    e2.write(
        file,
        format!("{sound}DAEMON_ARGS=\"--cert-file {SSL}/server.pem\"\n"),
    );
    mend(
        &cluster,
        1,
        &broken(
            &cluster,
            1,
            "conflicting environment variable",
            "setting-wrong",
        ),
    );
}

#[test]
fn allowed_names_versions_and_ciphers() {
    let Some(cluster) = cfssl() else { return };
    cluster.configure(0, &[("peer-cert-allowed-cn", "member")]);
    let report = broken(
        &cluster,
        0,
        "client certificate authentication failed",
        "name-not-allowed",
    );
    report
        .finding("name-not-allowed")
        .has("fix", "`--peer-cert-allowed-cn=peer`");
    (cluster.site.doctor(&cluster.members).report()).assert_findings(&["name-not-allowed"], &[]);
    mend(&cluster, 0, &report);

    for index in [0, 2] {
        cluster.configure(index, &[("tls-min-version", "TLS1.3")]);
        assert_sound(&cluster, index);
    }
    cluster.configure(1, &[("tls-max-version", "TLS1.2")]);
    let report = broken(
        &cluster,
        1,
        "protocol version not supported",
        "tls-mismatch",
    );
    let together = cluster.site.doctor(&cluster.members).report();
    for report in [&report, together.assert_findings(&["tls-mismatch"], &[])] {
        report
            .finding("tls-mismatch")
            .has("fix", "`ETCD_TLS_MAX_VERSION=TLS1.3`");
        report.outcome.clone().never_says("tls-min-version");
    }
    mend(&cluster, 1, &report);

    for index in [0, 2] {
        cluster.configure(index, &[]);
        cluster.restart(index);
    }
    cluster.configure(
        1,
        &[
            ("tls-max-version", "TLS1.2"),
            ("cipher-suites", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
        ],
    );
    mend(
        &cluster,
        1,
        &broken(
            &cluster,
            1,
            "no cipher suite supported by both",
            "tls-mismatch",
        ),
    );

    let hardened = ("cipher-suites", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384");
    for (settings, symptom) in [
        (&[hardened][..], "missing an HTTP/2-required"),
        (
            &[hardened, ("tls-min-version", "TLS1.3")],
            "only TLS1.3 is enabled",
        ),
    ] {
        cluster.configure(1, settings);
        mend(&cluster, 1, &broken(&cluster, 1, symptom, "setting-wrong"));
    }
}

#[test]
fn files_are_judged_as_the_server_reads_them() {
    let Some(cluster) = cfssl() else { return };
    let e1 = &cluster.members[0];
    e1.run(&format!("chown root {SSL}/peer-key.pem"));
    let report = broken(&cluster, 0, "permission denied", "file-unreadable");
    report
        .finding("file-unreadable")
        .says("runs as etcd")
        .says("belongs to root, with mode 0600");
    e1.run("certspan init --node e1=10.1.0.31 -f /run/c.toml; certspan issue --create-ca -f /run/c.toml -d /run/certs");
    (e1.certspan("preflight -f /run/c.toml -d /run/certs")
        .finding("file-unreadable"))
    .is("error");
    mend(&cluster, 0, &report);

    let sound = e1.read(&format!("{SSL}/ca.pem"));
    let parameters =
        "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    let crl = e1.run("cd cfssl; : > index; echo 01 > number; printf '[c]\\ndatabase=index\\ndefault_md=sha256\\ncrlnumber=number\\n' > ca.cnf
                      openssl ca -config ca.cnf -name c -gencrl -crldays 9 -cert ca.pem -keyfile ca-key.pem");
    for block in [&crl, parameters, &e1.read(&format!("{SSL}/client-key.pem"))] {
        e1.write(&format!("{SSL}/ca.pem"), sound.clone() + block);
        let report = broken(&cluster, 0, "x509: malformed", "file-damaged");
        let finding = report
            .finding("file-damaged")
            .has("fix", &format!("line {}", sound.lines().count() + 1));
        e1.wait_for_log("etcd", finding.text("logged_as"));
    }
    e1.write(&format!("{SSL}/ca.pem"), &sound);

    // This etcd reads a CRL in PEM, and 3.6 does not.
    e1.write(&format!("{SSL}/ca.crl"), crl);
    cluster.configure(0, &[("client-crl-file", &format!("{SSL}/ca.crl"))]);
    cluster.restart(0);
    cluster.wait_until_healthy();
    (e1.certspan("doctor")
        .assert_findings(&[], &["file-damaged"])
        .finding("file-damaged"))
    .says("etcd 3.5");
    e1.certspan("audit /etc/systemd/system /etc/etcd --etcd-version 3.6.6")
        .assert_findings(&["file-damaged"], &[]);

    cluster.configure(0, &[]);
    assert_sound(&cluster, 0);
    e1.run(&format!("cat cfssl/other-ca.pem >> {SSL}/ca.pem"));
    let report = e1.certspan("doctor");
    follow(
        e1,
        report
            .assert_findings(&[], &["restart-needed"])
            .finding("restart-needed")
            .says("ca.pem"),
    );
    settled(e1, None);
}

#[test]
fn a_member_may_dial_with_another_pair_or_from_an_address_that_is_not_checked() {
    let Some(cluster) = cfssl() else { return };
    let (e1, hosts) = (
        &cluster.members[0],
        CfsslCluster::hosts(&cluster.members[0]),
    );
    let [certificate, key] = ["dial.pem", "dial-key.pem"].map(|name| format!("{SSL}/{name}"));
    let own_pair = [
        ("peer-client-cert-file", &*certificate),
        ("peer-client-key-file", &key),
    ];
    cluster.configure(0, &own_pair);
    cluster.issue(e1, "peer", ["peer-ca", "server", &hosts, "peer"]);
    cluster.issue(e1, "dial", ["peer-ca", "expired", &hosts, "peer"]);
    let report = broken(&cluster, 0, "tls: expired certificate", "expired");
    report.finding("expired").says("dial.pem");
    cluster.issue(e1, "dial", ["peer-ca", "client", &hosts, "peer"]);
    assert_sound(&cluster, 0);
    e1.certspan("audit /etc/systemd/system /etc/etcd")
        .assert_clean();

    cluster.issue(e1, "dial", ["peer-ca", "client", "10.9.9.9", "peer"]);
    cluster.restart(0);
    cluster.members[1].wait_for_log("etcd", "valid for 10.9.9.9, not 10.1.0.31");
    settled(e1, Some("peer-source-uncovered"));
    for index in [1, 2] {
        cluster.configure(
            index,
            &[("experimental-peer-skip-client-san-verification", "true")],
        );
        // It has no key in etcd's YAML.
        if index == 2 {
            let flags = cluster.members[0]
                .read(CfsslCluster::UNIT)
                .replace("10.1.0.31:2379", "10.1.0.33:2379")
                .replace("urls=https://10.1.0.31", "urls=https://10.1.0.33");
            let flags = flags
                .replace(
                    "name=e1",
                    "name=e3 --experimental-peer-skip-client-san-verification",
                )
                .replace("/dial", "/peer");
            cluster.members[2].write(CfsslCluster::UNIT, flags);
        }
        cluster.restart(index);
    }
    assert_sound(&cluster, 0);
    cluster
        .site
        .doctor(&cluster.members)
        .report()
        .assert_clean();
}

/// The gate is etcd 3.6's, so e1 stays stopped. The members that it would call are the judges.
#[test]
fn with_set_member_local_addr_a_member_calls_from_the_address_that_it_advertises() {
    let Some(cluster) = cfssl() else { return };
    let e1 = &cluster.members[0];
    e1.run(
        "systemctl stop etcd; ip address add 10.1.0.131/24 dev eth0
         for n in 32 33; do ip route add 10.1.0.$n dev eth0 src 10.1.0.131; done",
    );
    let link = [("host", "10.1.0.32"), ("service", "etcd-peer")];
    let report = e1.certspan("doctor");
    report.finding("peer-source-uncovered").says("10.1.0.131");
    report.assert_links(&link, "refused");

    cluster.configure(0, &[("feature-gates", "SetMemberLocalAddr=true")]);
    let report = e1.certspan("doctor");
    assert!(!report.codes("error").contains(&"peer-source-uncovered"));
    report.assert_links(&link, "accepted");
}

#[test]
fn the_urls_that_count_are_those_that_etcd_has_stored() {
    let Some(cluster) = cfssl() else { return };
    let e1 = &cluster.members[0];
    cluster.issue(e1, "peer", ["peer-ca", "both", "e1", "peer"]);
    let by_name = "e1=https://e1:2380,e2=https://e2:2380,e3=https://e3:2380";
    cluster.configure(
        0,
        &[
            ("initial-advertise-peer-urls", "https://e1:2380"),
            ("initial-cluster", by_name),
        ],
    );
    let report = broken(&cluster, 0, "bad certificate", "san-missing");
    report.finding("san-missing").says("10.1.0.31");
    cluster.issue(e1, "peer", ["peer-ca", "both", "e1,10.1.0.31", "peer"]);
    assert_sound(&cluster, 0);

    e1.run("systemctl stop etcd");
    settled(e1, Some("unreachable"))
        .finding("unreachable")
        .says("etcd is not running");
    cluster
        .site
        .doctor(&cluster.members)
        .report()
        .assert_findings(&["unreachable"], &[]);
}

#[test]
fn a_member_that_lets_a_revoked_client_in() {
    let Some(cluster) = cfssl() else { return };
    let [e1, e2, _] = &cluster.members;
    e1.run("cd cfssl; printf '[c]\\ndatabase=index\\ndefault_md=sha256\\n' > ca.cnf; : > index
            list() { openssl ca -config ca.cnf -name c -gencrl -crldays 9 -cert $1.pem -keyfile $1-key.pem | openssl crl -outform der > $1.crl; }
            list peer-ca; list ca; mv ca.crl early.der; sleep 1; openssl ca -config ca.cnf -name c -revoke client.pem -cert ca.pem -keyfile ca-key.pem; list ca");
    e1.run(&format!("install -m 644 cfssl/*.crl {SSL}"));
    cluster.configure(0, &[("client-crl-file", &format!("{SSL}/peer-ca.crl"))]);
    cluster.restart(0);
    cluster.put(0).until_success();

    let report = e1.certspan("doctor");
    let finding = report
        .assert_findings(&["setting-wrong"], &[])
        .finding("setting-wrong");
    super::follow(
        e1,
        finding.has("fix", &format!("--client-crl-file={SSL}/ca.crl")),
    );
    e1.sh("certspan doctor").until_success();
    cluster.put(0).run().failure();

    (cluster
        .site
        .doctor([e1, e2])
        .report()
        .finding("setting-wrong"))
    .says("e2/etcd has no client-crl-file, so it accepts certificates that e1/etcd refuses");

    // A list from before the revocation.
    e2.run(&format!("install -m 644 cfssl/early.der {SSL}/ca.crl"));
    cluster.configure(1, &[("client-crl-file", &format!("{SSL}/ca.crl"))]);
    cluster.restart(1);
    cluster.put(1).until_success();
    let report = cluster.site.doctor([e1, e2]).report();
    (report
        .finding("revoked")
        .is("error")
        .says(&format!("still pass e2:{SSL}/ca.crl")))
    .has("fix", &format!("copy of e1:{SSL}/ca.crl"));
    e2.write(
        &format!("{SSL}/ca.crl"),
        std::fs::read(e1.path(&format!("{SSL}/ca.crl"))).unwrap(),
    );
    cluster.put(1).run().failure();
    cluster.site.doctor([e1, e2]).until_success();

    let swap = format!("cd {SSL}; mv ca.crl was; mv peer-ca.crl ca.crl; mv was peer-ca.crl");
    e1.run(&swap);
    cluster.put(0).until_success();
    (e1.certspan("doctor").finding("setting-wrong")).has("fix", "keep the setting");
    e1.run(&swap);
    cluster.put(0).run().failure();
}

#[test]
fn members_on_one_host_call_each_other() {
    let Some(cluster) = cfssl() else { return };
    let host = cluster.site.machine("one", 40);
    host.run(
        r#"cd /run; certspan init --node m1=127.0.1.11 --node m2=127.0.1.12 --node m3=127.0.1.13
           sed -i '/extra-sans/d; s/^addresses = .*/&\nextra-sans = ["127.0.0.1"]/' cluster.toml
           certspan issue --create-ca
           for n in 1 2 3; do
               settings=$(sed "/^#/d; s|/etc/etcd/pki|/run/certs/nodes/m$n|" certs/nodes/m$n/etcd.env)
               setsid env $settings ETCD_LISTEN_CLIENT_URLS=https://127.0.1.1$n:2379 etcd >m$n.log 2>&1 </dev/null &
               echo $! > m$n.pid
           done"#,
    );
    let peers = |report: &Report, verdict: &str| {
        let links = report.list("links").iter();
        links
            .filter(|link| link["service"] == "etcd-peer" && link["verdict"] == verdict)
            .count()
    };
    let report = settled(&host, None);
    assert_eq!(peers(&report, "accepted"), 6, "{report}");

    host.run("kill -KILL $(cat /run/m2.pid)");
    let report = settled(&host, Some("unreachable"));
    assert_eq!(peers(&report, "unreachable"), 2, "{report}");
}

#[test]
fn a_stray_etcd_does_not_hide_the_unit_that_cannot_start() {
    let Some(cluster) = cfssl() else { return };
    let e2 = &cluster.members[1];
    e2.run(&format!("chown root {SSL}/peer-key.pem"));
    broken(&cluster, 1, "permission denied", "file-unreadable");
    e2.run(
        "cd /run; setsid etcd --listen-client-urls http://127.0.0.1:12379 --advertise-client-urls http://127.0.0.1:12379 \
         --listen-peer-urls http://127.0.0.1:12380 >/var/log/stray.log 2>&1 </dev/null &",
    );
    e2.wait_for_log("stray", "ready to serve client requests");
    e2.certspan("doctor").finding("file-unreadable").is("error");
}
