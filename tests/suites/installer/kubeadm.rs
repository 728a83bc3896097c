//! The `kubeadm` profile's files, judged by kubeadm itself.

use certspan_tests::{Host, Lab, Outcome, Scratch, copy_folder, lab, require};

use super::{append, assert_has, cluster_file, facts, files, run, secrets};

const API: &str =
    "[[shared]]\nname = 'api'\naddresses = ['10.1.0.5']\nhostnames = ['api.lab.example']\n";
const WORKER: &str = "[[nodes]]\nname = 'w1'\nrole = 'worker'\naddresses = ['10.1.0.21']\n";

/// Runs kubeadm's certificate and kubeconfig phases for cp1, with `root` as its file system.
pub(super) fn kubeadm(lab: &Lab, host: &Host, root: &str, settings: &str) -> [Outcome; 2] {
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: 10.1.0.11}}\n\
         nodeRegistration: {{name: cp1, criSocket: 'unix:///none'}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\n{settings}\n"
    );
    lab.write(format!("{root}/config.yaml"), config);
    ["certs", "kubeconfig"].map(|phase| {
        let kubeadm = host.command("kubeadm").arg("--rootfs").arg(lab.path(root));
        kubeadm
            .args(["init", "phase", phase, "all", "--config", "/config.yaml"])
            .run()
            .success()
    })
}

#[test]
fn kubeadm_uses_every_file_as_it_is() {
    let lab = lab!("kubeadm");
    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    for (root, settings, kubeconfigs) in [
        ("plain", "", 4),
        ("kubelets", "kubelet-certs = true", 5),
        ("external", "external-ca = true", 5),
    ] {
        let file = format!(
            "{}{API}[kubernetes]\n{settings}",
            cluster_file("kubeadm", 2)
        );
        lab.write("cluster.toml", file);
        run(&lab, &format!("issue --create-ca -d {root}/store")).success();
        let folder = lab.path(format!("{root}/etc/kubernetes"));
        copy_folder(lab.path(format!("{root}/store/nodes/cp1")), &folder);
        let before = files(&folder);

        let [certs, configs] = kubeadm(&lab, &cp1, root, "controlPlaneEndpoint: api.lab.example");
        let reused = |outcome: &Outcome| {
            let marks = [
                "Using existing",
                "Using the existing",
                "Using user provided",
            ];
            (outcome
                .stdout
                .lines()
                .filter(|line| marks.iter().any(|m| line.contains(m))))
            .count()
        };
        assert_eq!(reused(&certs), 11, "{certs}");
        assert_eq!(reused(&configs), kubeconfigs, "{configs}");
        certs.never_says("Generating").never_says("WARNING");
        configs.never_says("API Server");

        let mut after = files(&folder);
        // Without `kubelet-certs`, that one is kubeadm's to make.
        after.retain(|name, _| name != "kubelet.conf" || kubeconfigs == 5);
        assert!(after == before, "kubeadm changed a file in {root}");
    }
}

#[test]
fn ours_cover_all_that_kubeadm_makes() {
    let lab = lab!("kubeadm", "openssl");
    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    let settings = "controlPlaneEndpoint: api.lab.example:8443\n\
        networking: {dnsDomain: lab.internal, serviceSubnet: '10.100.0.0/16,fd00:100::/112'}\n\
        apiServer: {certSANs: [192.0.2.9, old.lab.example]}\n\
        etcd: {local: {serverCertSANs: [etcd.lab.example], peerCertSANs: [192.0.2.10]}}\n\
        encryptionAlgorithm: RSA-2048";
    kubeadm(&lab, &cp1, "theirs", settings);
    run(&lab, "init --from theirs/config.yaml").success();
    lab.edit(
        "cluster.toml",
        "[kubernetes]\n",
        "[kubernetes]\nkubelet-certs = true\n",
    );
    run(&lab, "issue --create-ca").success();

    let (theirs, ours) = (
        lab.path("theirs/etc/kubernetes"),
        lab.path("certs/nodes/cp1"),
    );
    let mut compared = 0;
    for name in files(&theirs).keys() {
        let is_kept_back = ["pki/etcd/ca.key", "pki/front-proxy-ca.key"].contains(&&**name);
        assert_eq!(ours.join(name).exists(), !is_kept_back, "{name}");
        if !name.ends_with(".crt") && !name.ends_with(".conf") {
            continue;
        }
        let (mut wanted, mut found) = (facts(theirs.join(name)), facts(ours.join(name)));
        // A CA's key never takes part in a handshake.
        wanted.retain(|fact| !name.ends_with("ca.crt") || fact != "Key Encipherment");
        assert_has(
            ours.join(name),
            &wanted.iter().map(|f| &**f).collect::<Vec<_>>(),
        );
        // More names are the point, but more groups or usages would be more power.
        found.retain(|fact| !wanted.contains(fact) && fact != "CRL Sign");
        assert!(
            found
                .iter()
                .all(|f| f.starts_with("DNS:") || f.starts_with("IP ")),
            "{name}: {found:?}"
        );
        compared += 1;
    }
    assert_eq!(compared, 15);
    assert_has(
        ours.join("pki/apiserver.crt"),
        &["IP Address:FD00:100:0:0:0:0:0:1"],
    );
    assert!(
        lab.read("certs/nodes/cp1/admin.conf")
            .contains("https://api.lab.example:8443")
    );
}

#[test]
fn each_node_gets_only_the_secrets_that_it_needs() {
    require!("openssl");
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 2) + WORKER + API);
    scratch.edit(
        "cluster.toml",
        "cidr = '10.1.0.0/24'",
        "cidr = '10.1.0.0/24', cover = 'subnet'",
    );
    let report = scratch.certspan(["issue", "--create-ca"]).report();
    assert_eq!(
        report.assert_clean().list("skipped")[0]["what"],
        "links to kubelet"
    );
    assert!(!scratch.path("certs/nodes/w1").exists());

    let of = |node: &str| secrets(scratch.path("certs/nodes").join(node));
    let ca_keys = |node| {
        of(node)
            .into_iter()
            .filter(|n| n.ends_with("ca.key"))
            .collect::<Vec<_>>()
    };
    assert_eq!(ca_keys("cp2"), ["pki/ca.key"]);
    assert!(of("cp1").contains(&"super-admin.conf".into()));
    assert!(!of("cp2").contains(&"super-admin.conf".into()));
    for name in ["sa.key", "sa.pub"] {
        let read = |node| scratch.read(format!("certs/nodes/{node}/pki/{name}"));
        assert_eq!(read("cp1"), read("cp2"));
    }

    append(&scratch, "[kubernetes]\nexternal-ca = true\n");
    let report = scratch.certspan(["issue"]).report();
    assert!(report.assert_clean().list("skipped").is_empty());
    report.assert_links(
        &[("from", "cp1"), ("to", "w1"), ("service", "kubelet")],
        "accepted",
    );
    report.assert_links(&[("from", "w1"), ("to", "api")], "accepted");
    assert!(
        report.json["steps"]
            .to_string()
            .contains("uses it: pki/ca.key")
    );
    assert!(ca_keys("cp1").is_empty() && ca_keys("cp2").is_empty());
    assert_eq!(of("w1"), ["kubelet.conf", "pki/kubelet.key"]);
    let mut sans = facts(scratch.path("certs/nodes/w1/pki/kubelet.crt"));
    sans.retain(|fact| fact.starts_with("DNS:") || fact.starts_with("IP "));
    assert_eq!(sans, ["IP Address:10.1.0.21", "DNS:w1"]);
    run(&scratch, "plan --check").success();
}

#[test]
fn what_kubernetes_cannot_use_is_refused() {
    let worker = |name: &str, address: &str| {
        format!("[[nodes]]\nname = '{name}'\nrole = 'worker'\naddresses = ['{address}']")
    };
    for (addition, cause) in [
        (
            "[keys]\nalgorithm = 'ed25519'".into(),
            "cannot use ed25519 keys",
        ),
        (
            worker("w_1", "10.1.0.21"),
            "Kubernetes refuses the node name",
        ),
        (
            worker("kubernetes.default", "10.1.0.21"),
            "belongs to a service",
        ),
        (worker("localhost", "10.1.0.21"), "belongs to a service"),
        (
            worker("api.lab.example", "10.1.0.21") + "\n" + API,
            "already belongs",
        ),
        (
            worker("w1", "10.2.0.1") + "\n[kubernetes]\nservice-cidrs = ['10.2.0.0/28']",
            "belongs to a service",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.write("cluster.toml", cluster_file("kubeadm", 1) + &addition);
        run(&scratch, "issue --create-ca").exits(2).says(cause);
        assert!(files(scratch.path("certs")).is_empty());
    }
}

#[test]
fn a_node_name_in_capitals_is_lowered() {
    require!("openssl");
    let scratch = Scratch::new();
    let file = cluster_file("kubeadm", 1).replace("cp1", "CP1");
    scratch.write("cluster.toml", file + "[kubernetes]\nkubelet-certs = true");
    run(&scratch, "issue --create-ca").success();
    let path = scratch.path("certs/nodes/cp1/kubelet.conf");
    assert_has(path, &["CN=system:node:cp1", "O=system:nodes"]);
}
