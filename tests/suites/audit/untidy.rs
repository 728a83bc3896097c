//! Folders as people leave them: odd names, backups, and files run together.

use super::bench::{Bench, cp1, skipped};
use super::forge::{CLIENT, Draft, Key, SERVER};

fn other_key() -> String {
    Key::p256().pem()
}

#[test]
fn a_backup_of_the_ca_does_not_vouch_for_a_leaf() {
    for copy in ["ca.crt.old", "ca-old.crt", "ca.crt.20240131"] {
        let bench = Bench::empty();
        bench.pair("etcd", &cp1(), &bench.ca);
        bench.write(copy, bench.ca.self_signed());
        bench.write("ca.crt", Draft::ca("root").key(Key::p256()).self_signed());
        bench.audit(".").assert_findings(&["ca-key-differs"], &[]);
    }
}

#[test]
fn an_expired_backup_is_no_alarm_unless_it_is_named() {
    let (bench, expired) = (Bench::empty(), cp1().days(-400, -30));
    for folder in ["pki", "pki-2024-01-31"] {
        bench.write(format!("{folder}/ca.crt"), bench.ca.self_signed());
    }
    bench.pair("pki/etcd", &cp1(), &bench.ca);
    bench.pair("pki-2024-01-31/etcd", &expired, &bench.ca);
    bench.write("pki/etcd.crt.bak", expired.signed_by(&bench.ca));
    let unchecked = skipped(bench.audit(".").assert_clean());
    assert!(unchecked.contains("pki/etcd.crt.bak: "), "{unchecked}");
    assert!(unchecked.contains("pki-2024-01-31: "), "{unchecked}");
    for named in ["pki pki-2024-01-31", "pki pki/etcd.crt.bak"] {
        bench.audit(named).assert_findings(&["expired"], &[]);
    }

    bench.chmod("pki-2024-01-31/etcd.key", 0o644);
    bench.audit(".").assert_findings(&["key-exposed"], &[]);
    bench.remove("pki-2024-01-31/etcd.key");
    bench.pair("pki/etcd-backup", &expired, &bench.ca);
    bench.audit(".").assert_findings(&["expired"], &[]);
}

#[test]
fn a_wrong_key_is_never_passed_over_in_silence() {
    let bench = Bench::new();
    bench.write("certs/etcd.crt", cp1().signed_by(&bench.ca));
    bench.secret("stray.pem", other_key());
    assert!(skipped(bench.audit(".").assert_clean()).contains("stray.pem"));
    let named = bench.audit("certs/etcd.crt stray.pem ca.crt");
    named.assert_findings(&["key-mismatch"], &[]);

    bench.secret("signer.pem", bench.ca.key.pem());
    bench
        .audit("certs/etcd.crt signer.pem ca.crt")
        .assert_clean();
    bench.secret("private/etcd.key", other_key());
    bench.audit(".").assert_findings(&["key-mismatch"], &[]);
}

#[test]
fn the_only_ca_of_a_folder_is_known_by_other_names() {
    let stranger = Draft::ca("stranger");
    for (name, errors) in [
        ("etcd-ca.pem", &["unknown-authority"][..]),
        ("rootCA.crt", &["unknown-authority"]),
        ("ca.cert.pem", &["unknown-authority"]),
        ("front-proxy-ca.crt", &[]),
    ] {
        let bench = Bench::empty();
        bench.write(name, bench.ca.self_signed());
        bench.pair("etcd-server", &cp1(), &stranger);
        bench.audit(".").assert_findings(errors, &[]);
    }
}

#[test]
fn a_name_that_the_usages_contradict_is_a_warning() {
    for (stem, usage, warnings) in [
        ("etcd-peer", SERVER, &["usage-missing"][..]),
        ("server", CLIENT, &["usage-missing"]),
        ("etcd_client", SERVER, &["usage-missing"]),
        ("peer-client", CLIENT, &[]),
        ("apiserver-etcd-client", CLIENT, &[]),
    ] {
        let bench = Bench::new();
        bench.pair(stem, &cp1().usages(&[usage]), &bench.ca);
        bench.audit(".").assert_findings(&[], warnings);
    }
}

#[test]
fn leaves_that_were_run_together_do_not_look_checked() {
    let bench = Bench::new();
    let second = Draft::leaf("cp2", &["DNS:cp2"]).days(-400, -30);
    bench.write(
        "all.pem",
        cp1().signed_by(&bench.ca) + &second.signed_by(&bench.ca),
    );
    assert!(skipped(&bench.audit(".")).contains("CN=cp2 in all.pem"));
}

#[test]
fn an_archive_is_named_as_one() {
    let bench = Bench::new();
    bench.shell("tar czf pki.tar.gz ca.crt");
    bench.command("pki.tar.gz").run().exits(2).says("unpack it");
}

#[test]
fn the_variables_of_etcdctl_do_not_change_an_audit() {
    let bench = Bench::new();
    bench.pair("etcd", &cp1(), &bench.ca);
    let elsewhere = Bench::empty();
    let ca = elsewhere.write("ca.crt", Draft::ca("other").self_signed());
    let names = ["ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_KEY"];
    let audit = bench.command(".").envs(names.map(|name| (name, &ca)));
    audit.report().assert_clean();
}

#[test]
fn a_certificate_and_key_under_each_others_names_are_an_error() {
    let (bench, ca) = (Bench::empty(), Draft::ca("ca"));
    bench.write("ca.crt", ca.self_signed());
    bench.pair("own/tls", &cp1(), &ca);
    for (from, to) in [("crt", "key"), ("key", "crt")] {
        let swapped = bench.read(format!("own/tls.{from}"));
        bench.write(format!("swapped/tls.{to}"), swapped);
    }
    for arguments in [
        "swapped ca.crt",
        "--cert own/tls.key --key own/tls.crt --cacert ca.crt --purpose server",
    ] {
        let report = bench.audit(arguments);
        assert!(report.codes("error").contains(&"file-damaged"), "{report}");
        report.outcome.says("were swapped, swap them back");
    }
}
