//! Other installers' folders and dumps, built from their documented layouts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::bench::{Bench, cp1, inventory, skipped};
use super::forge::{CLIENT, Draft, Key, SERVER};

#[test]
fn k3s_knows_which_of_its_cas_signs_what() {
    let (bench, tls) = (Bench::empty(), "rke2/server/tls");
    let [server, client, peer] = ["server-ca", "client-ca", "etcd/peer-ca"].map(|name| {
        let ca = Draft::ca(name);
        bench.pair(&format!("{tls}/{name}"), &ca, &ca);
        ca
    });
    let chained = |stem: &str, leaf: Draft, ca: &Draft| {
        bench.pair(stem, &leaf, ca);
        bench.write(
            format!("{stem}.crt"),
            leaf.signed_by(ca) + &ca.self_signed(),
        );
    };
    chained(
        &format!("{tls}/serving-kube-apiserver"),
        cp1().usages(&[SERVER]),
        &server,
    );
    chained(
        &format!("{tls}/client-admin"),
        cp1().usages(&[CLIENT]),
        &client,
    );
    chained(&format!("{tls}/etcd/peer-server-client"), cp1(), &peer);
    chained(
        "rke2/agent/serving-kubelet",
        cp1().usages(&[SERVER]),
        &server,
    );
    bench.secret(&format!("{tls}/service.key"), Key::p256().pem());
    bench.audit("rke2").assert_clean();

    chained(
        "rke2/agent/serving-kubelet",
        cp1().usages(&[SERVER]),
        &client,
    );
    chained(
        &format!("{tls}/etcd/peer-server-client"),
        cp1().usages(&[SERVER]),
        &peer,
    );
    bench
        .audit("rke2")
        .assert_findings(&["wrong-ca", "usage-missing"], &[]);
}

#[test]
fn kubespray_shares_files_between_members_without_alarm() {
    let bench = Bench::empty();
    let files = ["member-a", "member-b", "admin-a", "node-a"].map(|name| {
        let leaf = cp1();
        (name, leaf.signed_by(&bench.ca), leaf.key.pem())
    });
    for host in ["a", "b"] {
        bench.write(format!("{host}/ca.pem"), bench.ca.self_signed());
        for (name, certificate, key) in &files {
            bench.write(format!("{host}/{name}.pem"), certificate);
            bench.secret(&format!("{host}/{name}-key.pem"), key);
            bench.chmod(&format!("{host}/{name}-key.pem"), 0o640);
        }
    }
    bench.audit("a b").assert_clean();
    let leaf = cp1().usages(&[SERVER]);
    bench.write("b/member-b.pem", leaf.signed_by(&bench.ca));
    bench
        .audit("a b")
        .assert_findings(&["key-mismatch", "usage-missing"], &[]);
}

#[test]
fn talos_serves_with_both_usages_and_needs_every_certificate_of_its_bundle() {
    let bench = Bench::new();
    for name in ["server", "peer", "admin"] {
        bench.pair(name, &cp1(), &bench.ca);
    }
    bench.audit(".").assert_clean();
    bench.pair("server", &cp1().usages(&[SERVER]), &bench.ca);
    let report = bench.audit(".");
    report
        .assert_findings(&["usage-missing"], &[])
        .finding("usage-missing")
        .says("gateway");

    let mut negative = Draft::ca("old");
    negative.serial = vec![0x80];
    bench.write("ca.crt", bench.ca.self_signed() + &negative.self_signed());
    bench.remove("peer.key");
    bench
        .audit(".")
        .assert_findings(&["cert-malformed", "file-missing", "usage-missing"], &[]);
}

pub(super) fn object(kind: &str, name: &str, values: &[(&str, String)]) -> Value {
    let encode = |text: &String| {
        if kind == "Secret" {
            STANDARD.encode(text)
        } else {
            text.clone()
        }
    };
    let data: Value = values
        .iter()
        .map(|(key, text)| (*key, encode(text)))
        .collect();
    json!({"apiVersion": "v1", "kind": kind, "data": data, "metadata": {"name": name, "namespace": "openshift-etcd"}})
}

pub(super) fn tls_secret(name: &str, leaf: &Draft, ca: &Draft) -> Value {
    object(
        "Secret",
        name,
        &[("tls.crt", leaf.signed_by(ca)), ("tls.key", leaf.key.pem())],
    )
}

fn as_yaml(items: &[Value]) -> String {
    let item = |item: &Value| {
        let value = |(key, value): (&String, &Value)| {
            format!(
                "    {key}: |\n      {}\n",
                value.as_str().unwrap().trim_end().replace('\n', "\n      ")
            )
        };
        let data: String = item["data"]
            .as_object()
            .unwrap()
            .iter()
            .map(value)
            .collect();
        format!(
            "- apiVersion: v1\n  data:\n{data}  kind: {}\n  metadata: {}\n",
            item["kind"], item["metadata"]
        )
    };
    format!(
        "apiVersion: v1\nitems:\n{}kind: List\n",
        String::from_iter(items.iter().map(item))
    )
}

#[test]
fn an_openshift_dump_is_read_as_json_or_yaml() {
    let bench = Bench::empty();
    let [signer, metrics] = ["etcd-signer", "etcd-metric-signer"].map(Draft::ca);
    let node = || {
        Draft::leaf(
            "10.1.0.11",
            &["DNS:10.1.0.11", "IP:10.1.0.11", "DNS:::1", "IP:::1"],
        )
    };
    let mut items = vec![
        object(
            "ConfigMap",
            "etcd-ca-bundle",
            &[("ca-bundle.crt", signer.self_signed())],
        ),
        object(
            "ConfigMap",
            "etcd-metrics-ca-bundle",
            &[("ca-bundle.crt", metrics.self_signed())],
        ),
        object("Secret", "password", &[("token", "hunter2".into())]),
        tls_secret("ingress", &cp1(), &Draft::ca("a public CA")),
        tls_secret("etcd-signer", &signer, &signer),
        tls_secret("etcd-serving-metrics-cp1", &node(), &metrics),
        tls_secret("etcd-serving-cp1", &node(), &signer),
        tls_secret("etcd-peer-cp1", &node(), &signer),
    ];
    for errors in [&[][..], &["wrong-ca"]] {
        let json = json!({"apiVersion": "v1", "items": items, "kind": "List"});
        for dump in [format!("{json:#}"), as_yaml(&items)] {
            let report = bench.command("-").stdin(dump).report();
            assert_eq!(
                inventory(report.assert_findings(errors, &[]), "origin").len(),
                7
            );
            assert!(
                skipped(&report).contains("secrets/ingress/tls.crt"),
                "{report}"
            );
        }
        items[7] = tls_secret("etcd-peer-cp1", &node(), &metrics);
    }
}

#[test]
fn a_dump_that_is_cut_short_is_never_a_pass() {
    let bench = Bench::new();
    let dump = format!(
        "{:#}",
        json!({"apiVersion": "v1", "items": [tls_secret("a", &cp1(), &bench.ca)]})
    );
    bench.write("dump.json", &dump[..dump.len() - 9]);
    let report = bench.audit("ca.crt dump.json");
    report
        .assert_findings(&["file-damaged"], &[])
        .finding("file-damaged")
        .says("JSON");
    for length in (0..dump.len()).step_by(7) {
        let audit = certspan::audit::Audit::new().bytes("dump", &dump.as_bytes()[..length]);
        assert!(
            audit
                .run(certspan::Timestamp::now())
                .ok()
                .is_none_or(|report| !report.ok),
            "{length}"
        );
    }
}

#[test]
fn a_kubeconfig_is_followed_to_the_files_that_it_names() {
    let (bench, clients) = (Bench::new(), Draft::ca("clients"));
    bench.pair("pki/admin", &cp1(), &clients);
    bench.write(
        "kube/config",
        "clusters:\n- name: lab\n  cluster: {server: \"https://cp1:6443\", certificate-authority: ../ca.crt}\n\
         users:\n- name: admin\n  user: {client-certificate: ../pki/admin.crt, client-key: ../pki/admin.key}\n",
    );
    // The CA in a kubeconfig is the server's, and need not have signed the client.
    let report = bench.audit("kube/config");
    assert_eq!(
        inventory(report.assert_clean(), "origin"),
        ["ca.crt", "pki/admin.crt"]
    );

    bench.secret("pki/admin.key", Key::p256().pem());
    bench
        .audit("kube/config")
        .assert_findings(&["key-mismatch"], &[]);
    bench.remove("pki/admin.key");
    bench
        .audit("kube/config")
        .assert_findings(&["file-missing"], &[]);
}

#[test]
fn our_own_store_is_clean_with_and_without_its_cluster_file() {
    let bench = Bench::empty();
    let cluster = |second: &str| {
        let nodes = format!(
            "{{name = 'a', addresses = ['10.1.0.11']}}, {{name = 'b', addresses = ['10.1.0.12'{second}]}}"
        );
        let networks = "{name = 'one', cidr = '10.1.0.0/24'}, {name = 'two', cidr = '10.2.0.0/24'}";
        bench.write("cluster.toml", format!("version = 1\nname = 'lab'\nprofile = 'etcd'\nnetworks = [{networks}]\nnodes = [{nodes}]"));
    };
    cluster("");
    bench.command("").run().exits(2);
    bench.certspan(["issue", "--create-ca"]).run().success();
    for arguments in ["", "certs", "certs -f cluster.toml"] {
        let report = bench.audit(arguments);
        assert!(
            report.list("findings").is_empty() && skipped(&report).is_empty(),
            "{report}"
        );
    }
    cluster(", '10.2.0.12'");
    bench.chmod("certs/ca/etcd/ca.key", 0o644);
    for arguments in ["", "certs -f cluster.toml"] {
        bench
            .audit(arguments)
            .assert_findings(&["san-missing", "key-exposed"], &[]);
    }
}
