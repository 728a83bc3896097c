//! What OpenShift's etcd operator issues, as people save it.

use serde_json::{Value, json};

use super::bench::{Bench, skipped};
use super::forge::{CLIENT, Draft};
use super::layouts::{object, tls_secret};

/// It has no node's name, and each address also as a DNS name.
fn issued_for(address: &str) -> Draft {
    let (as_name, as_address) = (format!("DNS:{address}"), format!("IP:{address}"));
    let sans = [
        "DNS:localhost",
        "DNS:etcd.openshift-etcd.svc",
        "IP:127.0.0.1",
        &as_name,
        &as_address,
    ];
    Draft::leaf(address, &sans)
}

fn namespace(signer: &Draft, trusted: &Draft) -> Vec<Value> {
    let bundle = |name, key| object("ConfigMap", name, &[(key, trusted.self_signed())]);
    let mut objects = vec![
        bundle("etcd-ca-bundle", "ca-bundle.crt"),
        bundle("etcd-all-bundles", "server-ca-bundle.crt"),
        tls_secret("etcd-signer", signer, signer),
        tls_secret(
            "etcd-client",
            &Draft::leaf("etcd-client", &[]).usages(&[CLIENT]),
            signer,
        ),
    ];
    for (node, kind) in ["1", "2"]
        .into_iter()
        .flat_map(|node| [(node, "peer"), (node, "serving")])
    {
        let leaf = issued_for(&format!("10.1.0.1{node}"));
        objects.push(tls_secret(&format!("etcd-{kind}-cp{node}"), &leaf, signer));
    }
    objects
}

/// `place` is a path with `KIND` and `NAME` in it.
fn scatter(bench: &Bench, place: &str, objects: &[Value]) {
    for object in objects {
        let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
        let path =
            (place.replace("KIND", kind.as_str().unwrap())).replace("NAME", name.as_str().unwrap());
        bench.write(path, format!("---\n{object}"));
    }
}

#[test]
fn objects_get_one_verdict_in_one_file_or_in_many() {
    let signer = Draft::ca("etcd-signer@1");
    for (trusted, errors) in [
        (signer.clone(), &[][..]),
        (Draft::ca("etcd-signer@2"), &["wrong-ca"]),
        (Draft::ca("etcd-signer@1"), &["ca-key-differs"]),
    ] {
        let (bench, objects) = (Bench::empty(), namespace(&signer, &trusted));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        bench.write("whole/all.json", list.to_string());
        let whole = bench.audit("whole");
        assert!(!whole.assert_findings(errors, &[]).list("links").is_empty());
        scatter(&bench, "flat/NAME.yaml", &objects);
        scatter(&bench, "nested/core/KIND/NAME.yaml", &objects);
        for folder in ["flat", "nested"] {
            let report = bench.audit(folder);
            assert_eq!(skipped(report.assert_findings(errors, &[])), "");
            assert_eq!(report.list("links").len(), whole.list("links").len());
        }
    }
}

#[test]
fn two_clusters_or_two_times_are_not_mixed() {
    let bench = Bench::empty();
    let [one, other] = ["etcd-signer@1", "etcd-signer@2"].map(Draft::ca);
    let objects = namespace(&one, &one);
    scatter(&bench, "prod/NAME.yaml", &objects);
    scatter(&bench, "prod/again/NAME.yaml", &objects);
    scatter(&bench, "prod/NAME.yaml.old", &namespace(&other, &other));
    scatter(&bench, "stage/NAME.yaml", &namespace(&other, &other));
    bench.audit(".").assert_clean();
    scatter(&bench, "stage/NAME.yaml", &namespace(&other, &one));
    let report = bench.audit(".");
    let subjects = &report
        .assert_findings(&["wrong-ca"], &[])
        .finding("wrong-ca")
        .json["subjects"];
    assert!(!subjects.to_string().contains("prod/"), "{report}");
}

#[test]
fn the_operators_certificates_need_every_address_and_no_node_name() {
    let bench = Bench::empty();
    let objects = namespace(&bench.ca, &bench.ca);
    bench.write(
        "all.json",
        json!({"apiVersion": "v1", "items": objects}).to_string(),
    );
    scatter(&bench, "objects/NAME.yaml", &objects);
    bench.write("loose/ca.crt", bench.ca.self_signed());
    bench.pair("loose/tls", &issued_for("10.1.0.12"), &bench.ca);
    for (second, errors) in [("", &[][..]), (", '10.2.0.12'", &["san-missing"])] {
        bench.write(
            "cluster.toml",
            format!(
                "version = 1\nname = 'lab'\nprofile = 'openshift-etcd'\n\
                 networks = [{{name = 'one', cidr = '10.1.0.0/24'}}, {{name = 'two', cidr = '10.2.0.0/24'}}]\n\
                 nodes = [{{name = 'cp1', addresses = ['10.1.0.11']}}, {{name = 'cp2', addresses = ['10.1.0.12'{second}]}}]"
            ),
        );
        for input in ["all.json", "objects", "loose"] {
            let report = bench.audit(&format!("{input} -f cluster.toml"));
            for finding in report.assert_findings(errors, &[]).findings("san-missing") {
                assert_eq!(finding.json["evidence"]["missing"], json!(["10.2.0.12"]));
            }
        }
    }
}
