//! `kubeadm join` on nodes that have our files, as far as it goes without a kubelet.

use certspan_tests::{ApiServer, Etcd, Host, copy_folder, lab, repository};

use super::{append, cluster_file, files, hosts, in_store, run};

#[test]
fn nodes_with_our_files_pass_kubeadms_join_checks_as_the_manual_says() {
    let lab = lab!("kube-apiserver", "kubeadm", "kubectl");
    let ([cp1, cp2], w1) = (hosts(&lab), lab.host("w1", &["10.1.0.21/24"]));
    let worker = "[[nodes]]\nname = 'w1'\nrole = 'worker'\naddresses = ['10.1.0.21']\n";
    lab.write(
        "cluster.toml",
        cluster_file("kubeadm", 2) + worker + "[kubernetes]\nexternal-ca = true",
    );
    append(
        &lab,
        "\n[[shared]]\nname = 'api'\naddresses = ['10.1.0.5']\n",
    );
    cp1.add_address("10.1.0.5/24");
    run(&lab, "issue --create-ca").success();
    for node in ["cp1", "cp2", "w1"] {
        copy_folder(
            lab.path("certs/nodes").join(node),
            lab.path(node).join("etc/kubernetes"),
        );
    }
    let _etcd = Etcd::start_stacked(&cp1, in_store(&lab, &cp1), &[("cp1", "10.1.0.11")]);
    let server = ApiServer::start(&cp1, in_store(&lab, &cp1), "10.1.0.11");
    server.wait_until_ready();
    let kubeadm = |host: &Host, words: &str| {
        let kubeadm = host
            .command("kubeadm")
            .arg("--rootfs")
            .arg(lab.path(host.name()));
        kubeadm.args(words.split_whitespace()).run()
    };
    super::kubeadm::kubeadm(&lab, &cp1, "cp1", "controlPlaneEndpoint: 10.1.0.5");
    for phase in ["upload-config all", "bootstrap-token"] {
        kubeadm(&cp1, &format!("init phase {phase} --config /config.yaml")).success();
    }

    let manual = std::fs::read_to_string(repository().join("docs/kubernetes.md")).unwrap();
    let flags = manual
        .split("\nkubeadm join ")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let join = format!(
        "join phase preflight --cri-socket unix:///none {}",
        flags.replace('\\', "")
    );
    kubeadm(&w1, &join)
        .says("WARNING FileAvailable")
        .never_says("ERROR FileAvailable");
    // This host has no kubelet or container runtime.
    let (join, _) = join.split_once("--ignore-preflight-errors").unwrap();
    kubeadm(&w1, &format!("{join} --ignore-preflight-errors=all"))
        .success()
        .says("Reading configuration");

    let member = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n\
        controlPlane: {localAPIEndpoint: {advertiseAddress: 10.1.0.12}}\n\
        discovery: {file: {kubeConfigPath: /etc/kubernetes/admin.conf}}\n\
        nodeRegistration: {criSocket: 'unix:///none', ignorePreflightErrors: [all]}";
    lab.write("cp2/config.yaml", member);
    let before = files(lab.path("cp2"));
    // Pulling images comes after the check of the shared certificates, and needs a runtime.
    kubeadm(&cp2, "join phase preflight --config /config.yaml").says("Pulling images");
    for part in ["certs", "kubeconfig"] {
        kubeadm(
            &cp2,
            &format!("join phase control-plane-prepare {part} --config /config.yaml"),
        )
        .success();
    }
    assert!(files(lab.path("cp2")) == before, "kubeadm changed a file");
}
