//! What the API shows of a real cluster: its Nodes, and the CAs that it gives out. These are parts
//! of one test in `kubeadm`, so that they boot no cluster of their own.

use certspan_tests::{Command, KubeadmCluster, Report, eventually};
use serde_json::json;

use super::kubeadm::PKI;

/// From the desk, with the adopted store.
pub(super) fn validate(cluster: &KubeadmCluster) -> Command {
    cluster.site.desk.certspan(["validate"])
}

/// Each way to ask the API that looks at no worker.
fn reports(cluster: &KubeadmCluster) -> [Report; 5] {
    let (cp1, site) = (&cluster.cp1, &cluster.site);
    [
        validate(cluster).report(),
        cp1.certspan("validate -d absent"),
        cp1.certspan("doctor"),
        site.doctor([cp1]).report(),
        site.desk
            .certspan(["doctor", "--kubeconfig", "laptop.conf"])
            .report(),
    ]
}

fn skipped(report: &Report) -> String {
    report.json["skipped"].to_string()
}

pub(super) fn every_node_is_accounted_for(cluster: &KubeadmCluster) {
    let (cp1, w1, site) = (&cluster.cp1, &cluster.w1, &cluster.site);
    cp1.run("install -m 600 /etc/kubernetes/admin.conf laptop.conf
             kubectl --kubeconfig laptop.conf get nodes -o json | certspan init --from - --worker w2=10.1.0.22
             certspan ca import --from /etc/kubernetes; certspan issue
             cp certs/nodes/cp1/pki/apiserver.crt /etc/kubernetes/pki");
    (validate(cluster).args(["--fail-on", "warning"])).until_success();
    // So that a break shows in seconds.
    w1.run("echo 'nodeLeaseDurationSeconds: 12' >> /var/lib/kubelet/config.yaml; systemctl restart kubelet");
    cluster
        .kubectl("-n kube-node-lease get lease cp1 w1")
        .until_success();
    super::settled(w1, None);

    // With no pod network, no Node here is Ready.
    for report in reports(cluster) {
        let note = report.assert_clean().finding("node-not-ready");
        note.is("note")
            .says("cp1, w1")
            .says("NetworkPluginNotReady");
        let skipped = skipped(&report);
        assert!(
            skipped.contains("own files on") && skipped.contains("w1"),
            "{report}"
        );
        assert!(
            !skipped.contains("lease") && !skipped.contains("cluster-info"),
            "{report}"
        );
    }
    assert!(skipped(&validate(cluster).report()).contains("kubelets of w2"));
    assert!(!skipped(&site.doctor([cp1, w1]).report()).contains("own files"));
    cp1.run("cp -a certs keyless; rm keyless/ca/*/ca.key");
    let keyless = validate(cluster).args(["-d", "keyless"]).report();
    keyless.finding("node-not-ready").says("cp1, w1");
    assert!(skipped(&w1.certspan("doctor")).contains("no admin.conf"));

    // More than a page of Nodes, and more than a reply may hold, of which the last never reported.
    let node = |n| {
        let metadata = json!({"name": format!("x{n}"), "annotations": {"a": "a".repeat(200_000)}});
        let conditions =
            json!([{"type": "Ready", "status": if n < 7 { "True" } else { "Unknown" }}]);
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"conditions": conditions}})
    };
    let nodes =
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((1..=7).map(node))});
    site.lab.write("nodes.json", nodes.to_string());
    cp1.run("kubectl --kubeconfig laptop.conf create --validate=false -f nodes.json");
    let report = validate(cluster).report();
    assert_eq!(silent(&report), json!(["x7"]));
    assert!(skipped(&report).contains("the certificates of x1, x2, x3, x4, x5, x6, x7"));
    cp1.run("kubectl --kubeconfig laptop.conf taint node x7 node.kubernetes.io/out-of-service=:NoExecute");
    (validate(cluster)
        .report()
        .assert_clean()
        .finding("node-not-ready"))
    .says("x7: a taint");
    cp1.run("kubectl --kubeconfig laptop.conf delete --wait=false -f nodes.json");
}

#[track_caller]
fn silent(report: &Report) -> serde_json::Value {
    report.assert_findings(&["node-not-ready"], &[]);
    report.list("findings")[0]["subjects"].clone()
}

/// w1's kubelet has just stopped trusting the API server, so its lease has yet to lapse.
pub(super) fn a_worker_that_is_cut_off_fails_every_check(cluster: &KubeadmCluster) {
    let (cp1, w1, site) = (&cluster.cp1, &cluster.w1, &cluster.site);
    let shorten =
        r#"-n kube-node-lease patch lease w1 -p '{"spec": {"leaseDurationSeconds": 12}}'"#;
    cluster.kubectl(shorten).run().success();
    assert_eq!(
        silent(&validate(cluster).args(["--wait", "15s"]).report()),
        json!(["w1"])
    );
    for report in reports(cluster) {
        assert_eq!(silent(&report), json!(["w1"]));
        let fix = report.findings("node-not-ready")[0].quoted_in_fix();
        assert_eq!(
            fix[1..],
            ["certspan doctor --ssh w1", "--ignore node-not-ready:w1"]
        );
    }
    validate(cluster)
        .args(["--ignore", "node-not-ready:w1"])
        .run()
        .success();
    validate(cluster)
        .args(["--only", "cp1"])
        .report()
        .assert_clean();
    site.doctor([cp1, w1])
        .report()
        .assert_findings(&["wrong-ca"], &[]);
}

/// `cluster-info` has another CA by now.
pub(super) fn what_the_api_gives_out_is_judged(cluster: &KubeadmCluster) {
    let cp1 = &cluster.cp1;
    cluster
        .kubectl("delete apiservice v1.lab.example")
        .run()
        .success();
    // It would put kube-root-ca.crt right again.
    cp1.run("pkill -STOP -f '^kube-controller-manager '
             kubectl -n kube-system create configmap kube-root-ca.crt --from-file=ca.crt=other.crt --dry-run=client -o yaml |
             kubectl --kubeconfig laptop.conf replace -f -");
    for report in reports(cluster) {
        report.assert_findings(&["unknown-authority"; 2], &[]);
        (report.outcome.says("no node can join")).says("no pod can reach the API");
    }
    cp1.run("pkill -CONT -f '^kube-controller-manager '");

    // The API server publishes a new front-proxy CA, and its own certificate is from the old one.
    cp1.run(&format!("cp other.crt {PKI}/front-proxy-ca.crt"));
    let name = "extension-apiserver-authentication";
    let report = eventually("the old CA is no longer published", || {
        cluster
            .kubectl(&format!("-n kube-system delete configmap {name}"))
            .run();
        cluster
            .kubectl(&format!("-n kube-system get configmap {name}"))
            .until_success();
        let report = validate(cluster).report();
        let is_it = report.outcome.holds("does not trust the front proxy")
            && !report.outcome.holds("no pod can");
        if is_it {
            Ok(report)
        } else {
            Err(report.outcome)
        }
    });
    report.assert_findings(&["unknown-authority"; 2], &["trust-not-loaded"]);
    cp1.sh(super::kubeadm::AS_FRONT_PROXY).run().failure();
    // On the node, its files show the cause.
    cp1.certspan("doctor")
        .outcome
        .exits(1)
        .never_says("does not trust the front proxy");
}
