//! The `openshift-etcd` profile under real etcd, and `export secrets`.

use certspan_tests::{Etcd, Scratch, lab};

use super::{append, assert_has, cluster_file, files, hosts, in_store, run};

const CERTS: &str = "secrets/etcd-all-certs";
const BUNDLES: &str = "configmaps/etcd-all-bundles";

#[test]
fn etcd_runs_on_openshifts_files() {
    let lab = lab!("openssl");
    let nodes = hosts::<3>(&lab);
    let members = [
        ("cp1", "10.1.0.11"),
        ("cp2", "10.1.0.12"),
        ("cp3", "10.2.0.13"),
    ];
    lab.write("cluster.toml", cluster_file("openshift-etcd", 3));
    append(&lab, "advertise = 'storage'\n");
    lab.certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();

    let running = nodes.each_ref().map(|node| {
        let pair = |kind: &str| format!("{CERTS}/etcd-{kind}-{}", node.name());
        let (peer, metrics) = (pair("peer"), pair("serving-metrics"));
        let ca = format!("{BUNDLES}/server-ca-bundle.crt");
        let folder = in_store(&lab, node);
        let etcd = Etcd::start_on_files(node, &folder, &members, [&pair("serving"), &peer, &ca]);
        // OpenShift serves metrics with its own build of etcd's proxy. Debian's refuses a client
        // certificate that has a common name, so a second etcd stands in.
        let flags = format!(
            "--listen-client-urls=https://0.0.0.0:9979 --advertise-client-urls=https://127.0.0.1:9979 \
             --listen-peer-urls=http://127.0.0.1:9980 --data-dir={} --client-cert-auth \
             --cert-file={metrics}.crt --key-file={metrics}.key --trusted-ca-file={BUNDLES}/metrics-ca-bundle.crt",
            node.dir().display()
        );
        (etcd, node.command("etcd").args(flags.split_whitespace()).dir(folder).spawn())
    });
    running.iter().for_each(|(etcd, _)| etcd.wait_until_ready());

    let etcdctl = |client: &str| {
        let words = format!(
            "--endpoints=https://10.2.0.12:2379 --cacert=etcd-client/ca.crt \
             --cert={client}/client.crt --key={client}/client.key put key value"
        );
        nodes[0]
            .command("etcdctl")
            .args(words.split_whitespace())
            .dir(lab.path("certs/clients"))
    };
    etcdctl("etcd-client").until_success();
    etcdctl("etcd-metric-client")
        .arg("--command-timeout=1s")
        .run()
        .failure();
    let report = nodes[0].certspan(["validate", "--wait", "90s"]).report();
    for service in ["etcd-peer", "etcd-client", "etcd-metrics"] {
        report
            .assert_clean()
            .assert_links(&[("service", service), ("basis", "dialled")], "accepted");
    }
    assert!(running.iter().all(|(etcd, _)| {
        etcd.rejections()
            .iter()
            .all(|l| !l.contains("is valid for"))
    }));

    let peer = lab.path(format!("certs/nodes/cp1/{CERTS}/etcd-peer-cp2.crt"));
    assert_has(
        peer,
        &[
            "CN=10.1.0.12",
            "DNS:etcd.openshift-etcd.svc",
            "IP Address:10.2.0.12",
        ],
    );
    let client = lab.path("certs/clients/etcd-metric-client/client.crt");
    assert_has(
        client,
        &["CN=etcd-metric", "O=etcd-metric", "O=system:etcd"],
    );
}

fn with_bootstrap() -> Scratch {
    let scratch = Scratch::new();
    let bootstrap = "[[nodes]]\nname = 'boot'\nrole = 'bootstrap'\naddresses = ['10.1.0.10']\n";
    let keys = "[keys]\nalgorithm = 'ecdsa-p256'\n";
    scratch.write(
        "cluster.toml",
        cluster_file("openshift-etcd", 2) + bootstrap + keys,
    );
    scratch
}

#[test]
fn every_node_holds_every_pair_until_one_retires() {
    let scratch = with_bootstrap();
    scratch
        .certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();
    let of = |node: &str| files(scratch.path("certs/nodes").join(node));
    assert!(of("boot").len() == 20 && of("boot") == of("cp1") && of("cp1") == of("cp2"));
    scratch
        .certspan(["audit", "certs/nodes/cp1"])
        .report()
        .assert_clean();

    scratch.edit(
        "cluster.toml",
        "role = 'bootstrap'",
        "role = 'bootstrap'\nretired = true",
    );
    scratch.edit("cluster.toml", "10.2.0.12", "10.2.0.22");
    run(&scratch, "issue").success();
    assert!(of("cp1").len() == 14 && of("cp1") == of("cp2") && of("boot").is_empty());

    // A key that stays on its node is taken back from the others.
    run(&scratch, "csr --node cp2 -d node").success();
    run(&scratch, "issue --csr csr").success();
    assert!(of("cp1").len() == 11 && of("cp1") == of("cp2"));
    run(&scratch, "plan --check").success();
    run(&scratch, "export secrets")
        .success()
        .never_says("etcd-peer-cp2.key");
}

#[test]
fn exports_have_openshifts_names_and_annotations() {
    let scratch = with_bootstrap();
    run(&scratch, "export secrets")
        .exits(2)
        .says("certspan issue");
    run(&scratch, "issue --create-ca").success();
    let yaml = run(&scratch, "export secrets --only boot --only etcd-client").success();
    let names = yaml
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("  name: "));
    let names: Vec<_> = names.map(|name| name.trim_matches('"')).collect();
    let expected = "etcd-peer-boot etcd-serving-boot etcd-serving-metrics-boot etcd-all-certs \
                    etcd-all-bundles etcd-ca-bundle etcd-metrics-ca-bundle etcd-client";
    assert_eq!(names.join(" "), expected);
    (yaml.says("namespace: \"openshift-etcd\""))
        .says("certificate-issuer: \"openshift-etcd_etcd-signer@1")
        .says("certificate-hostnames: \"10.1.0.10,127.0.0.1,::1,boot,etcd.kube-system.svc,");
    run(&scratch, "export secrets -n Not_Legal")
        .exits(2)
        .says("refuses the namespace");
}

#[test]
fn no_export_holds_a_ca_key_or_puts_a_key_in_a_config_map() {
    use base64::Engine;
    let scratch = Scratch::new();
    let by_folder = "[[export.objects]]\nname = 'pki-{{ node.name }}'\nfolder = 'pki'\n";
    scratch.write(
        "mine.toml",
        run(&scratch, "profile kubeadm").stdout + by_folder,
    );
    scratch.write("cluster.toml", cluster_file("kubeadm", 1));
    scratch.write("by-folder.toml", cluster_file("mine.toml", 1));
    run(&scratch, "issue --create-ca").success();
    // Modes say nothing of what a file holds.
    super::sh(&scratch, "chmod -R a+r certs");
    let encoded = |name: &str| {
        base64::engine::general_purpose::STANDARD
            .encode(scratch.read(format!("certs/nodes/cp1/{name}")))
    };
    for file in ["cluster.toml", "by-folder.toml"] {
        (run(&scratch, &format!("export secrets -f {file}")).success())
            .says(&encoded("pki/apiserver.key"))
            .never_says(&encoded("pki/ca.key"))
            .never_says("PRIVATE KEY")
            .never_says("client-key-data");
    }
}
