//! Certificates inside other tools' documents and containers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan_tests::{Command, Etcd, lab, require};
use serde_json::{Value, json};

use super::bench::{Bench, cp1, inventory, skipped};
use super::forge::{CLIENT, Draft, Key};

fn encoded(text: impl AsRef<[u8]>) -> String {
    STANDARD.encode(text)
}

/// As Talos writes a CA, in YAML's flow style.
fn talos_pair(certificate: &str, key: &Key) -> String {
    format!(
        "{{crt: {}, key: {}}}",
        encoded(certificate),
        encoded(key.pem())
    )
}

#[test]
fn talos_secrets_and_configurations_are_read() {
    let bench = Bench::empty();
    let [os, etcd] = [Draft::ca("talos").key(Key::ed25519()), Draft::ca("etcd")];
    let (os_crt, etcd_crt) = (os.self_signed(), etcd.self_signed());
    let os_key = encoded(os.key.pem().replace("PRIVATE", "ED25519 PRIVATE"));
    let os_pair = format!("{{crt: {}, key: {os_key}}}", encoded(&os_crt));
    let secrets = |etcd_key| {
        let (etcd, account) = (talos_pair(&etcd_crt, etcd_key), encoded(Key::p256().pem()));
        format!(
            "secrets:\n  bootstraptoken: abcdef.0123456789abcdef\ncerts:\n  etcd: {etcd}\n  k8sserviceaccount: {{key: {account}}}\n  os: {os_pair}\n"
        )
    };
    bench.write("secrets.yaml", secrets(&etcd.key));
    bench.write(
        "controlplane.yaml",
        format!(
            "version: v1alpha1\nmachine:\n  ca: {os_pair}\ncluster:\n  secretboxEncryptionSecret: hunter2\n  \
             apiServer:\n    admissionControl:\n    - configuration: {{apiVersion: v1, kind: PodSecurityConfiguration}}\n  \
             etcd:\n    ca: {}\n---\napiVersion: v1alpha1\nkind: HostnameConfig\nauto: stable\n",
            talos_pair(&etcd_crt, &etcd.key)
        ),
    );
    bench.write(
        "worker.yaml",
        format!("machine:\n  ca: {{crt: {}, key: \"\"}}\n", encoded(&os_crt)),
    );
    let admin = Draft::leaf("admin", &[]).usages(&[CLIENT]);
    let client = |issuer| {
        let (ca, crt, key) = (
            encoded(&os_crt),
            encoded(admin.signed_by(issuer)),
            encoded(admin.key.pem()),
        );
        format!("context: lab\ncontexts:\n  lab:\n    ca: {ca}\n    crt: {crt}\n    key: {key}\n")
    };
    bench.write("talosconfig", client(&os));
    let report = bench.audit(".");
    assert_eq!(
        inventory(report.assert_clean(), "origin"),
        [
            "controlplane.yaml#/cluster/etcd/ca/crt",
            "controlplane.yaml#/machine/ca/crt",
            "secrets.yaml#/certs/etcd/crt",
            "secrets.yaml#/certs/os/crt",
            "talosconfig#/contexts/lab/ca",
            "talosconfig#/contexts/lab/crt",
            "worker.yaml#/machine/ca/crt",
        ]
    );
    assert_eq!(skipped(&report), "");
    report.outcome.never_says(&os_key).never_says("hunter2");

    bench.write("talosconfig", client(&Draft::ca("talos")));
    bench
        .audit("talosconfig")
        .assert_findings(&["ca-key-differs"], &[]);
    bench.write("secrets.yaml", secrets(&admin.key));
    let report = bench.audit("secrets.yaml");
    (report
        .assert_findings(&["key-mismatch"], &[])
        .finding("key-mismatch"))
    .says("secrets.yaml#/certs/etcd/key");
}

fn gzip(bytes: impl Into<Vec<u8>>) -> String {
    let packed = Command::new("sh")
        .args(["-c", "gzip | base64 -w0"])
        .stdin(bytes);
    format!("data:;base64,{}", packed.run().success().stdout)
}

#[test]
fn ignitions_data_urls_are_read_in_each_encoding() {
    require!("gzip");
    let (bench, leaf) = (Bench::empty(), cp1());
    let root = bench.ca.self_signed();
    let escaped = |text: String| String::from_iter(text.bytes().map(|byte| format!("%{byte:02X}")));
    let ca = format!("data:text/plain;charset=utf-8;base64,{}", encoded(&root));
    let config = |issuer: &Draft| {
        json!({
            "ignition": {"version": "3.2.0", "security": {"tls": {"certificateAuthorities": [{"source": ca}]}}},
            "storage": {"files": [
                {"path": "/etc/motd", "contents": {"source": "data:,hello"}},
                {"path": "/etc/remote", "contents": {"source": "https://files.test/remote"}},
                {"path": "/opt/tls/etcd.crt", "contents": {"source": format!("data:,{}", escaped(leaf.signed_by(issuer)))}},
                {"path": "/opt/tls/etcd.key", "contents": {"source": gzip(leaf.key.pem()), "compression": "gzip"}},
                {"path": "/opt/tls/ca.crt", "contents": {"source": gzip(root.clone()), "compression": "gzip"}},
            ]},
        })
    };
    bench.write("bootstrap.ign", config(&bench.ca).to_string());
    assert_eq!(
        inventory(bench.audit(".").assert_clean(), "origin"),
        [
            "bootstrap.ign#/ignition/security/tls/certificateAuthorities/0",
            "bootstrap.ign#/opt/tls/ca.crt",
            "bootstrap.ign#/opt/tls/etcd.crt",
        ]
    );
    bench.pair("server", &cp1(), &Draft::ca("root"));
    let report = bench.audit("server.crt --cacert bootstrap.ign");
    report.assert_findings(&["ca-key-differs"], &[]);

    let broken = config(&Draft::ca("root"));
    let machine = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": {"name": "tls"}, "spec": {"config": broken}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "user-data"}, "data": {"userData": encoded(broken.to_string())}});
    for document in [broken, machine, secret] {
        let report = bench.command("-").stdin(document.to_string()).report();
        assert_eq!(report.codes("error"), ["ca-key-differs"], "{report}");
    }

    let whole = config(&bench.ca).to_string();
    bench.write("cut.ign", &whole[..whole.len() - 9]);
    bench.command("cut.ign").run().exits(2).says("is cut short");
    let mut garbled = config(&bench.ca);
    garbled["storage"]["files"][0]["contents"] =
        json!({"source": gzip(vec![0; 17 << 20]), "compression": "gzip"});
    garbled["storage"]["files"][1]["contents"] =
        json!({"source": "data:,plain", "compression": "gzip"});
    garbled["storage"]["files"][3]["contents"] = json!({"source": "data:;base64,!"});
    let unread = skipped(&bench.command("-").stdin(garbled.to_string()).report());
    for why in [
        "past the limit of 16 MiB",
        "said to be gzip",
        "is not base64",
    ] {
        assert!(unread.contains(why), "{unread}");
    }
}

#[test]
fn a_ca_bundle_is_read_in_any_object() {
    let bench = Bench::empty();
    let object = |kind: &str, key: &str, body: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "policy"}, key: body});
    let objects = |bundle: String| {
        let client = json!({"caBundle": bundle});
        [
            object(
                "ValidatingWebhookConfiguration",
                "webhooks",
                json!([{"name": "check.test", "clientConfig": client}]),
            ),
            object("APIService", "spec", client.clone()),
            object(
                "CustomResourceDefinition",
                "spec",
                json!({"conversion": {"webhook": {"clientConfig": client}}}),
            ),
        ]
    };
    let expired = Draft::ca("webhook").days(-400, -35).self_signed();
    for one in objects(encoded(&expired)) {
        let password = object("Secret", "stringData", json!({"password": "hunter2"}));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [password, one]});
        for text in [one.to_string(), format!("---\n{one}"), list.to_string()] {
            let report = bench.command("-").stdin(text).report();
            report
                .assert_findings(&["expired"], &[])
                .finding("expired")
                .says("/caBundle");
        }
    }
    let [webhook, ..] = objects(encoded(bench.ca.self_signed()));
    bench.write("webhook.json", webhook.to_string());
    assert_eq!(
        inventory(bench.audit(".").assert_clean(), "origin"),
        [
            "webhook.json#/validatingwebhookconfiguration/policy/webhooks/check.test/clientConfig/caBundle"
        ]
    );
    bench.pair("tls", &cp1(), &Draft::ca("root"));
    bench
        .audit("tls.crt --cacert webhook.json")
        .assert_findings(&["ca-key-differs"], &[]);

    let [unfilled, ..] = objects("${CA_BUNDLE}".into());
    bench
        .command("-")
        .stdin(unfilled.to_string())
        .run()
        .exits(2)
        .says("not base64");
}

#[test]
fn pem_in_a_named_yaml_file_is_no_damage() {
    let bench = Bench::empty();
    let pem = bench.ca.self_signed().replace('\n', "\n  ");
    bench.write(
        "install-config.yaml",
        format!("baseDomain: lab.test\nadditionalTrustBundle: |\n  {pem}"),
    );
    assert_eq!(
        inventory(bench.audit("install-config.yaml").assert_clean(), "origin"),
        ["install-config.yaml#/additionalTrustBundle"]
    );
}

fn kubeconfig(ca: &str, user: &str) -> String {
    let ca = encoded(ca);
    format!(
        "apiVersion: v1\nkind: Config\nclusters:\n- name: lab\n  cluster: {{server: \"https://cp1:6443\", certificate-authority-data: {ca}}}\n\
         users:\n- name: admin\n  user: {{{user}}}\n"
    )
}

fn embedding(certificate: &str, key: &str) -> String {
    format!(
        "client-certificate-data: {}, client-key-data: {}",
        encoded(certificate),
        encoded(key)
    )
}

#[test]
fn audit_takes_a_kubeconfig_for_a_certificate_a_key_or_a_ca() {
    let (bench, admin) = (Bench::empty(), cp1());
    let user = embedding(&admin.signed_by(&bench.ca), &admin.key.pem());
    bench.secret("admin.conf", kubeconfig(&bench.ca.self_signed(), &user));
    for flags in [
        "",
        "--key admin.conf",
        "--cacert admin.conf --purpose client",
    ] {
        let report = bench.audit(&format!("--cert admin.conf {flags}"));
        assert!(inventory(report.assert_clean(), "origin").contains(&"admin.conf#/client.crt"));
    }
    bench.pair("other", &cp1(), &Draft::ca("root"));
    bench
        .audit("--cert admin.conf --key other.key")
        .assert_findings(&["key-mismatch"], &[]);
    bench
        .audit("other.crt --cacert admin.conf")
        .assert_findings(&["ca-key-differs"], &[]);
    bench
        .audit("--cert other.crt")
        .assert_findings(&["file-damaged"], &[]);
}

#[test]
fn validate_dials_with_a_kubeconfigs_credentials() {
    let lab = lab!();
    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    let init = "init --network machine=10.1.0.0/24 --node cp1=10.1.0.11";
    cp1.certspan(init.split(' ')).run().success();
    lab.edit(
        "cluster.toml",
        "version = 1\n",
        "version = 1\ninstall-dir = '.'\n",
    );
    cp1.certspan(["issue", "--create-ca"]).run().success();
    let etcd = Etcd::start(&cp1, lab.path("certs/nodes/cp1"));
    etcd.wait_until_ready();
    let [ca, certificate, key] = ["ca.crt", "client.crt", "client.key"]
        .map(|name| lab.read(format!("certs/nodes/cp1/{name}")));
    let validate =
        "validate https://10.1.0.11:2379 --cacert kube/admin.conf --cert kube/admin.conf";
    let validate = cp1.certspan(validate.split(' '));
    for user in [
        &embedding(&certificate, &key),
        "client-certificate: ../certs/nodes/cp1/client.crt, client-key: ../certs/nodes/cp1/client.key",
    ] {
        lab.write("kube/admin.conf", kubeconfig(&ca, user));
        for command in [
            validate.clone(),
            validate.clone().args(["--key", "kube/admin.conf"]),
        ] {
            command
                .report()
                .assert_clean()
                .assert_links(&[("basis", "dialled")], "accepted");
        }
    }
    lab.write("kube/admin.conf", kubeconfig(&ca, "token: hunter2"));
    validate
        .run()
        .exits(2)
        .says("has no client.crt")
        .never_says("hunter2");
}

#[test]
fn pkcs7_is_named_in_every_form_and_its_fix_works() {
    require!("openssl");
    let bench = Bench::new();
    bench.pair("pki/etcd", &cp1(), &bench.ca);
    bench.write("cluster.toml", "version = 1\nname = 'lab'\nprofile = 'etcd'\nnetworks = [{name = 'one', cidr = '10.1.0.0/24'}]\nnodes = [{name = 'a', addresses = ['10.1.0.11']}]");
    for (form, options) in [
        ("", ""),
        ("| sed s/PKCS7/CERTIFICATE/", ""),
        ("-outform der", "-inform der"),
    ] {
        bench.shell(&format!(
            "openssl crl2pkcs7 -nocrl -certfile ca.crt {form} > chain.p7b; cp chain.p7b pki/ca.crt"
        ));
        for command in [
            "audit chain.p7b",
            "audit pki/etcd.crt --cacert chain.p7b",
            "ca import etcd --cert chain.p7b",
        ] {
            bench
                .certspan(command.split(' '))
                .run()
                .exits(2)
                .says("it is PKCS#7")
                .says("openssl pkcs7");
        }
        assert!(skipped(bench.audit("ca.crt chain.p7b").assert_clean()).contains("PKCS#7"));
        let report = bench.audit("pki");
        let damaged = report
            .assert_findings(&["file-damaged"], &[])
            .finding("file-damaged");
        let unpack = damaged.says("it is PKCS#7").quoted_in_fix()[0];
        bench.shell(&format!("{unpack} {options} < chain.p7b > pki/ca.crt"));
        bench.audit("pki").assert_clean();
    }
}

#[test]
fn a_report_is_read_in_utf_16_and_utf_32_is_named() {
    let bench = Bench::new();
    let report = bench.judge(&cp1().days(-400, -35), "").outcome.stdout;
    for text in [format!("\u{feff}{report}"), report] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            bench.write(
                "report.json",
                Vec::from_iter(text.encode_utf16().flat_map(order)),
            );
            bench
                .certspan(["report", "report.json"])
                .report()
                .assert_findings(&["expired"], &[]);
        }
        for order in [u32::to_le_bytes, u32::to_be_bytes] {
            bench.write(
                "report.json",
                Vec::from_iter(text.chars().map(u32::from).flat_map(order)),
            );
            bench
                .certspan(["report", "report.json"])
                .run()
                .exits(2)
                .says("UTF-32");
        }
    }
}
