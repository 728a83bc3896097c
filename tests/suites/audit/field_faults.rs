//! Failures that people have reported, each reduced to a few files.

use certspan_tests::require;

use super::bench::{Bench, cp1, skipped};
use super::forge::der::{self, tagged};
use super::forge::{CLIENT, DAY, Draft, Hash, Key, SERVER};

#[test]
fn a_missing_name_is_explained_by_what_is_there() {
    let bench = Bench::new();
    for (sans, host, says, logged) in [
        (
            &["IP:10.1.0.11"][..],
            "10.2.0.11",
            "10.1.0.11",
            "is valid for 10.1.0.11, not 10.2.0.11",
        ),
        (
            &["DNS:cp1.example.test"],
            "cp1",
            "near miss",
            "is valid for cp1.example.test, not cp1",
        ),
        (
            &["DNS:cp1"],
            "10.1.0.11",
            "do not resolve",
            "doesn't contain any IP SANs",
        ),
        (&[], "cp1", "ignores the CN", "legacy Common Name"),
    ] {
        let report = bench.judge(&Draft::leaf("cp1", sans), &format!("--host {host}"));
        report.assert_findings(&["san-missing"], &[]);
        report
            .finding("san-missing")
            .says(host)
            .says(says)
            .has("logged_as", logged);
    }
}

#[test]
fn a_host_is_asked_only_of_what_can_be_dialled() {
    let bench = Bench::new();
    bench.pair("server", &cp1(), &bench.ca);
    bench.pair(
        "admin",
        &Draft::leaf("admin", &[]).usages(&[CLIENT]),
        &bench.ca,
    );
    bench.audit(". --host cp1").assert_clean();
    bench.audit("ca.crt server.crt --host cp1").assert_clean();
    bench
        .audit("admin.crt --host cp1")
        .assert_findings(&["san-missing"], &[]);
    bench
        .audit(". --host cp2")
        .assert_findings(&["san-missing"], &[]);
}

#[test]
fn an_address_as_a_dns_name_matters_only_without_the_address() {
    let bench = Bench::new();
    let alone = Draft::leaf("cp1", &["DNS:127.0.0.1"]);
    bench
        .judge(&alone, "")
        .assert_findings(&[], &["san-wrong-type"]);
    let report = bench.judge(&alone, "--host 127.0.0.1");
    report
        .assert_findings(&["san-wrong-type"], &[])
        .finding("san-wrong-type")
        .says("127.0.0.1");
    let both = Draft::leaf(
        "cp1",
        &["DNS:127.0.0.1", "IP:127.0.0.1", "DNS:::1", "IP:::1"],
    );
    assert!(
        bench
            .judge(&both, "--host 127.0.0.1")
            .list("findings")
            .is_empty()
    );
    for pasted in ["DNS:10.1.0.0/24", "DNS:10.1.0.1:2379"] {
        bench
            .judge(&Draft::leaf("cp1", &[pasted]), "")
            .assert_findings(&[], &["san-wrong-type"]);
    }
}

#[test]
fn names_that_cannot_work_are_warned_of() {
    let bench = Bench::new();
    for (leaf, says) in [
        (Draft::leaf("cp1", &["DNS:cp1.lab."]), "ends in a dot"),
        (Draft::leaf("cp1", &["DNS:"]), "empty"),
        (Draft::leaf("system:node:CP1", &[]), "system:node:cp1"),
    ] {
        let report = bench.judge(&leaf, "");
        report
            .assert_findings(&[], &["name-illegal"])
            .finding("name-illegal")
            .says(says);
    }
}

#[test]
fn a_regenerated_ca_is_told_from_an_unknown_one() {
    let bench = Bench::new();
    bench.pair("bootstrap", &cp1().days(-20, 300), &Draft::ca("root"));
    let report = bench.audit(".");
    report.assert_findings(&["ca-key-differs"], &[]);
    report
        .finding("ca-key-differs")
        .says("bootstrap.crt")
        .has("logged_as", "ECDSA verification failure");

    bench.pair("bootstrap", &cp1(), &Draft::ca("stranger"));
    let report = bench.audit(".");
    report
        .assert_findings(&["unknown-authority"], &[])
        .finding("unknown-authority")
        .says("CN=stranger");
}

#[test]
fn a_leaf_alone_is_not_passed_off_as_trusted() {
    let bench = Bench::empty();
    bench.pair("server", &cp1(), &bench.ca);
    assert!(skipped(bench.audit("server.crt").assert_clean()).contains("--cacert"));
    bench.pair("server", &cp1().days(-9, -1), &bench.ca);
    bench.audit("server.crt").assert_findings(&["expired"], &[]);
}

#[test]
fn a_missing_intermediate_is_named_and_the_fix_works() {
    let (bench, sub) = (Bench::new(), Draft::ca("sub"));
    bench.write("issuing.crt", sub.signed_by(&bench.ca));
    bench.pair("server", &cp1(), &sub);
    for arguments in [".", ". --cacert ca.crt --purpose server"] {
        let report = bench.audit(arguments);
        report.assert_findings(&["intermediate-missing"], &[]);
        report
            .finding("intermediate-missing")
            .has("fix", "issuing.crt");
    }
    bench.shell("cat issuing.crt >> server.crt");
    bench.audit(".").assert_clean();
}

#[test]
fn certificates_in_the_wrong_order_do_not_blame_the_key() {
    let (bench, sub, leaf) = (Bench::new(), Draft::ca("sub"), cp1());
    bench.pair("server", &leaf, &sub);
    bench.write(
        "server.crt",
        sub.signed_by(&bench.ca) + &leaf.signed_by(&sub),
    );
    let report = bench.audit(".");
    report
        .assert_findings(&["chain-order"], &[])
        .finding("chain-order")
        .says("certificate 2");

    let bench = Bench::new();
    bench.write(
        "ca.crt",
        leaf.signed_by(&bench.ca) + &bench.ca.self_signed(),
    );
    bench.secret("ca.key", bench.ca.key.pem());
    bench.audit(".").assert_findings(&["chain-order"], &[]);
}

#[test]
fn sha1_is_not_an_unknown_authority() {
    let report = Bench::new().judge(&cp1().hash(Hash::Sha1), "");
    report.assert_findings(&["weak-signature"], &[]);
    report
        .finding("weak-signature")
        .says("SHA1")
        .has("logged_as", "insecure algorithm ECDSA-SHA1");
}

#[test]
fn what_only_rustls_refuses_is_a_warning() {
    let bench = Bench::new();
    let reports = [
        bench.judge(&cp1().basic_constraints(true, None), "--purpose server"),
        bench.judge(&cp1().version(1), "--purpose client"),
        {
            bench.pair("pinned", &cp1(), &bench.ca);
            bench.audit("pinned.crt --cacert pinned.crt --purpose server")
        },
    ];
    for report in reports {
        report
            .assert_findings(&[], &["verifiers-differ"])
            .finding("verifiers-differ")
            .says("rustls");
    }
}

#[test]
fn unusual_cas_verify() {
    let domain = |label| ("0.9.2342.19200300.100.1.25", tagged(0x16, label));
    let mut directory = Draft::ca("ca");
    directory.subject = der::name(&[
        domain("test"),
        domain("example"),
        ("2.5.4.3", tagged(0x13, "ca")),
    ]);
    for ca in [
        Draft::ca("p256"),
        Draft::ca("p521").key(Key::p521()),
        directory,
    ] {
        let mut bench = Bench::empty();
        bench.write("ca.crt", ca.self_signed());
        bench.ca = ca;
        let report = bench.judge(&cp1().hash(Hash::Sha512), "--purpose peer");
        report
            .assert_findings(&[], &["verifiers-differ"])
            .finding("verifiers-differ")
            .says("rustls on ring");
    }
}

#[test]
fn a_peer_needs_both_usages() {
    let (bench, leaf) = (Bench::new(), cp1().usages(&[SERVER]));
    bench.judge(&leaf, "--purpose server").assert_clean();
    let report = bench.judge(&leaf, "--purpose peer");
    report
        .assert_findings(&["usage-missing"], &[])
        .finding("usage-missing")
        .says("clientAuth");
}

#[test]
fn a_start_in_the_future_blames_the_right_clock() {
    let bench = Bench::new();
    let report = bench.judge(&cp1().seconds(3600, 90_000_000), "");
    report
        .assert_findings(&["not-yet-valid"], &[])
        .finding("not-yet-valid")
        .has("fix", "time zone");

    let report = bench.judge(&cp1(), "--at 2001-01-01");
    report
        .assert_findings(&["not-yet-valid"], &[])
        .finding("not-yet-valid")
        .has("fix", "do not reissue");
}

#[test]
fn at_shows_what_will_break() {
    let (bench, sub) = (
        Bench::new(),
        Draft::ca("sub").seconds(-3000 * DAY, 80 * DAY - 60),
    );
    bench.write(
        "server.crt",
        cp1().signed_by(&sub) + &sub.signed_by(&bench.ca),
    );
    assert!(bench.audit(".").codes("error").is_empty());
    bench.command(".").run().says("79 days");
    let report = bench.audit(". --at +90d");
    report
        .assert_findings(&["expired"], &[])
        .finding("expired")
        .says("CN=sub");
}

#[test]
fn a_key_that_fits_is_found_nearby() {
    let (bench, renewed) = (Bench::new(), cp1());
    bench.pair("server", &cp1(), &bench.ca);
    bench.write("server.crt", renewed.signed_by(&bench.ca));
    bench.secret("server.key.new", renewed.key.pem());
    let report = bench.audit(".");
    report
        .assert_findings(&["key-mismatch"], &[])
        .finding("key-mismatch")
        .has("fix", "server.key.new");
}

#[test]
fn keys_in_every_form_are_paired_or_known_to_be_encrypted() {
    require!("openssl");
    for (key, warnings) in [
        (Key::p256(), &[][..]),
        (Key::p521(), &["verifiers-differ"]),
        (Key::rsa(2048), &[]),
    ] {
        let (bench, leaf) = (Bench::new(), cp1().key(key));
        bench.pair("server", &leaf, &bench.ca);
        bench.secret("plain", leaf.key.pem());
        let convert = |options| {
            bench.shell(&format!("openssl pkey -in plain -out server.key {options}"));
            bench.audit("ca.crt server.crt server.key")
        };
        assert_eq!(
            skipped(convert("-traditional").assert_findings(&[], warnings)),
            ""
        );
        for options in [
            "-aes256 -passout pass:secret",
            "-traditional -aes256 -passout pass:secret",
        ] {
            convert(options).assert_findings(&["key-encrypted"], warnings);
        }
        bench.write("server.crt", cp1().signed_by(&bench.ca));
        convert("-traditional").assert_findings(&["key-mismatch"], &[]);
    }
}

#[test]
fn keys_pair_under_each_common_naming() {
    for (certificate, key) in [
        ("etcd.pem", "etcd-key.pem"),
        ("cert.pem", "key.pem"),
        ("fullchain.pem", "privkey.pem"),
        ("a.cert.pem", "a.key.pem"),
        ("both.pem", "both.pem"),
    ] {
        let bench = Bench::new();
        let pem = cp1().signed_by(&bench.ca);
        bench.write(certificate, &pem);
        bench.secret(
            key,
            if key == certificate {
                pem
            } else {
                String::new()
            } + &Key::p256().pem(),
        );
        bench.audit(".").assert_findings(&["key-mismatch"], &[]);
    }
}

#[test]
fn a_bad_certificate_in_a_bare_bundle_is_dropped_with_a_warning() {
    let (bench, mut negative) = (Bench::new(), Draft::ca("old"));
    negative.serial = vec![0x80];
    bench.write("ca.crt", negative.self_signed() + &bench.ca.self_signed());
    let report = bench.judge(&cp1(), "--purpose server");
    report
        .assert_findings(&[], &["cert-malformed"])
        .finding("cert-malformed")
        .says("negative serial");
}

#[test]
fn with_a_purpose_every_refusal_is_a_finding() {
    let bench = Bench::new();
    bench
        .judge(&cp1(), "--purpose server --host a/b")
        .assert_findings(&["san-missing"], &[]);
    bench.write("empty.crt", "");
    bench
        .command("leaf.crt --cacert empty.crt --purpose server")
        .run()
        .exits(1);
    bench
        .command("empty.crt --cacert ca.crt --purpose server")
        .run()
        .exits(1);
    bench.write("junk.crt", der::armour("CERTIFICATE", b"junk"));
    bench
        .audit("junk.crt --cacert ca.crt --purpose server")
        .assert_findings(&["cert-malformed"], &[]);
    for nothing_judged in ["leaf.crt --cacert .", "empty.crt --cacert ca.crt"] {
        bench.command(nothing_judged).run().exits(2);
    }
    bench
        .command("empty.crt")
        .run()
        .exits(2)
        .says("nothing found to check");
    bench
        .command("absent.crt")
        .run()
        .exits(2)
        .says("absent.crt");
}

#[test]
fn a_revoked_leaf_is_found_by_a_list_among_the_files() {
    require!("openssl");
    let bench = Bench::empty();
    bench.pair("ca", &bench.ca, &bench.ca);
    bench.pair("gone", &cp1(), &bench.ca);
    bench.pair("kept", &cp1(), &bench.ca);
    bench.write(
        "config",
        "[ca]\ndefault_ca = it\n[it]\ndatabase = index\ndefault_md = sha256\n",
    );
    bench.shell(
        "ca='openssl ca -config config -cert ca.crt -keyfile ca.key'; touch index
         $ca -revoke gone.crt; $ca -gencrl -crldays 9 -out ca.crl",
    );
    bench
        .audit(".")
        .assert_findings(&["revoked"], &[])
        .finding("revoked")
        .says("gone.crt");
}

#[test]
fn a_leaf_that_outlives_its_ca_is_warned_of() {
    let mut bench = Bench::empty();
    bench.ca = Draft::ca("root").days(-10, 200);
    bench.write("ca.crt", bench.ca.self_signed());
    bench
        .judge(&cp1(), "")
        .assert_findings(&[], &["outlives-ca"]);
    bench.judge(&cp1().days(-1, 200), "").assert_clean();
}

#[test]
fn a_cas_limits_are_named() {
    let mut bench = Bench::empty();
    bench.ca = Draft::ca("root").name_constraints(true, &["IP:10.2.0.0/24"], &[]);
    bench.write("ca.crt", bench.ca.self_signed());
    let report = bench.judge(&cp1(), "--host cp1");
    report
        .assert_findings(&["ca-constraint"], &[])
        .finding("ca-constraint")
        .says("10.1.0.11");
}

#[test]
fn a_cluster_file_shows_a_missing_vip_and_a_retired_address() {
    let bench = Bench::empty();
    bench.write(
        "cluster.toml",
        r#"version = 1
        name = "lab"
        profile = "etcd"
        networks = [{ name = "machine", cidr = "10.1.0.0/24" }]
        shared = [{ name = "vip", service = "etcd-client", addresses = ["10.1.0.5"] }]
        nodes = [
          { name = "cp1", addresses = ["10.1.0.11"] },
          { name = "cp2", addresses = ["10.1.0.12"] },
          { name = "boot", addresses = ["10.1.0.9"], retired = true },
        ]"#,
    );
    for (node, sans) in [
        ("x", &["DNS:cp1", "IP:10.1.0.11"][..]),
        ("y", &["DNS:cp2", "IP:10.1.0.12", "IP:10.1.0.9"]),
    ] {
        bench.write(format!("{node}/ca.crt"), bench.ca.self_signed());
        bench.pair(
            &format!("{node}/server"),
            &Draft::leaf(node, sans),
            &bench.ca,
        );
        bench.pair(
            &format!("{node}/peer"),
            &Draft::leaf(node, &sans[..2]),
            &bench.ca,
        );
    }
    let report = bench.audit("x y -f cluster.toml");
    report.assert_findings(&["san-missing"], &["san-surplus"]);
    report
        .finding("san-missing")
        .says("10.1.0.5")
        .says("cp1, cp2");
    report.finding("san-surplus").says("boot is retired");
}
