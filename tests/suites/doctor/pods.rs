//! The manifests that we ship, as real pods on a cluster that kubeadm made.

use std::fs;

use certspan_tests::{KubeadmCluster, OPERATOR, Outcome, eventually, repository, require};

use super::kubeadm;

#[test]
#[ignore = "slow"]
fn the_daemon_set_the_job_and_the_operator_run_from_their_manifests() {
    require!("nft", OPERATOR);
    let Some(cluster) = kubeadm() else { return };
    cluster.load_certspans_image();
    apply(&cluster, "deploy/kubernetes/namespace.yaml", &[]);
    the_daemon_set_watches_the_cluster(&cluster);
    the_operator_issues_for_the_control_plane(&cluster);
    the_job_rehearses_on_two_nodes(&cluster);
}

/// With only the edits that the manifest's own comments ask for.
#[track_caller]
fn apply(cluster: &KubeadmCluster, path: &str, edits: &[(&str, &str)]) {
    let mut text = fs::read_to_string(repository().join(path)).unwrap();
    for (old, new) in edits {
        assert!(text.contains(old), "no {old:?} in {path}");
        text = text.replace(old, new);
    }
    cluster.kubectl("apply -f -").stdin(text).until_success();
}

#[track_caller]
fn configure(cluster: &KubeadmCluster, namespace: &str, file: &str) {
    let words =
        format!("-n {namespace} create configmap certspan-cluster --from-file=cluster.toml={file}");
    cluster.kubectl(&words).run().success();
}

/// Runs `script` on cp1 until it prints `text`.
#[track_caller]
fn shown(cluster: &KubeadmCluster, script: &str, text: &str) -> Outcome {
    let script = format!("export KUBECONFIG=/etc/kubernetes/admin.conf; {script}");
    eventually(&format!("{script} prints {text:?}"), || {
        match cluster.cp1.sh(&script).run() {
            run if run.holds(text) => Ok(run),
            run => Err(format!(
                "{run}\n{}",
                cluster
                    .kubectl("get events -A --field-selector type=Warning")
                    .run()
            )),
        }
    })
}

fn the_daemon_set_watches_the_cluster(cluster: &KubeadmCluster) {
    (cluster.cp1).run("kubectl --kubeconfig /etc/kubernetes/admin.conf get nodes -o json | certspan init --from -");
    configure(cluster, "certspan", "cluster.toml");
    apply(cluster, "deploy/kubernetes/watch.yaml", &[]);
    shown(
        cluster,
        "kubectl -n certspan get daemonset certspan-watch -o jsonpath='ready={.status.numberReady}'",
        "ready=1",
    );
    let ok = "certspan_ok{cluster=\"cluster\"} 1";
    let metrics = shown(cluster, "curl -sS http://10.1.0.11:9793/metrics", ok);
    for service in ["kube-apiserver", "etcd-client"] {
        let labels = [
            &format!("service=\"{service}\""),
            "\"dialled\"",
            "\"accepted\"",
        ];
        let is_it = |line: &str| labels.iter().all(|label| line.contains(label));
        assert!(metrics.stdout.lines().any(is_it), "{metrics}");
    }
    // It has read the Nodes, which have no pod network yet.
    metrics.says("code=\"node-not-ready\"");
    cluster
        .kubectl(
            "-n certspan delete daemonset/certspan-watch configmap/certspan-cluster --wait=false",
        )
        .run()
        .success();
}

fn the_operator_issues_for_the_control_plane(cluster: &KubeadmCluster) {
    cluster.cp1.start_pod_network();
    cluster.site.lab.write("operator.toml", ETCD);
    apply(cluster, "pki/examples/operator/rbac.yaml", &[]);
    configure(cluster, "certspan-etcd", "operator.toml");
    let edit = (
        "/etc/certspan/cluster.toml]",
        "/etc/certspan/cluster.toml, --create-ca]",
    );
    apply(cluster, "pki/examples/operator/deployment.yaml", &[edit]);
    shown(
        cluster,
        "kubectl -n certspan-etcd logs deployment/certspan-operator",
        "round ended",
    )
    .never_says("forbidden");
    let peer = r"kubectl -n certspan-etcd get secret lab-cp1-peer -o jsonpath='{.data.tls\.crt}' | base64 -d |
                 openssl x509 -noout -ext subjectAltName";
    shown(cluster, peer, "IP Address:10.1.0.11");
}

/// For a second etcd, which has not started.
fn the_job_rehearses_on_two_nodes(cluster: &KubeadmCluster) {
    let nodes = "nodes = [{ name = 'cp1', addresses = ['10.1.0.11', '10.2.0.11'] }, { name = 'w1', addresses = ['10.1.0.21', '10.2.0.21'] }]";
    cluster.site.lab.write("job.toml", format!("{ETCD}{nodes}"));
    cluster.cp1.run("certspan issue --create-ca -f job.toml");
    for machine in [&cluster.cp1, &cluster.w1] {
        machine.run(&format!(
            "cp -a certs/nodes/{} /etc/kubernetes/second",
            machine.name()
        ));
    }
    cluster
        .kubectl("label node w1 node-role.kubernetes.io/control-plane=")
        .run()
        .success();
    configure(cluster, "certspan", "job.toml");
    let edits = [
        ("completions: 3", "completions: 2"),
        ("parallelism: 3", "parallelism: 2"),
    ];
    apply(cluster, "deploy/kubernetes/preflight.yaml", &edits);
    shown(
        cluster,
        "kubectl -n certspan get job certspan-preflight -o jsonpath='done={.status.succeeded}'",
        "done=2",
    );

    let manual = fs::read_to_string(repository().join("docs/monitoring.md")).unwrap();
    let merge = manual
        .split("```sh\n")
        .find(|block| block.starts_with("for pod in"));
    let merge = merge.unwrap().split("\n```").next().unwrap();
    let script = format!("export KUBECONFIG=/etc/kubernetes/admin.conf; {merge} --format json");
    let report = cluster.cp1.sh(&script).run().report();
    for [from, to] in [["cp1", "w1"], ["w1", "cp1"]] {
        let link = [("from", from), ("to", to), ("basis", "dialled")];
        report.assert_clean().assert_links(&link, "accepted");
    }
}

const ETCD: &str = "version = 1
name = 'lab'
profile = 'etcd'
install-dir = '/etc/kubernetes/second'
ports = { etcd-client = 2479, etcd-peer = 2480 }
networks = [{ name = 'machine', cidr = '10.1.0.0/24' }, { name = 'storage', cidr = '10.2.0.0/24' }]
";
