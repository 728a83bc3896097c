//! A cluster that kubeadm made: the real symptom, then the finding, then its fix.

use certspan_tests::{KubeadmCluster, Report, eventually};

use super::remote::{files_of, pieces_of_keys};
use super::{follow, kubeadm, settled};

pub(super) const PKI: &str = "/etc/kubernetes/pki";
const API_SERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// Has the kubelet start a pod anew at once, with an empty log.
pub(super) fn restart_pod(cluster: &KubeadmCluster, name: &str) {
    let path = format!("/etc/kubernetes/manifests/{name}.yaml");
    let text = cluster
        .cp1
        .read(&path)
        .replace("terminationGracePeriodSeconds: 0\n  ", "");
    let mark = format!("    start: \"{}\"\n    tier:", fastrand::u32(..));
    let kept = Vec::from_iter(text.lines().filter(|line| !line.starts_with("    start: ")))
        .join("\n")
        + "\n";
    cluster
        .cp1
        .run(&format!("rm -rf /var/log/pods/*_{name}-*/*/*.log"));
    cluster.cp1.write(
        &path,
        kept.replace("    tier:", &mark).replace(
            "hostNetwork:",
            "terminationGracePeriodSeconds: 0\n  hostNetwork:",
        ),
    );
    cluster
        .cp1
        .run(&format!("pkill -KILL -f '^{name} ' || true"));
}

fn wait_until_ready(cluster: &KubeadmCluster) {
    eventually("the API server is ready", || {
        cluster.kubectl("get --raw /readyz").run().ok()
    });
}

#[track_caller]
fn broken(
    cluster: &KubeadmCluster,
    [old, new]: [&str; 2],
    probe: &str,
    symptom: &str,
    error: &str,
) -> Report {
    cluster.cp1.edit(API_SERVER, old, new);
    restart_pod(cluster, "kube-apiserver");
    eventually(&format!("the symptom is {symptom:?}"), || {
        let log = cluster
            .cp1
            .sh(&format!(
                "({probe}) 2>&1 || true; cat /var/log/pods/*_kube-apiserver-*/*/*.log || true"
            ))
            .run();
        log.holds(symptom).then_some(()).ok_or("it has not shown")
    });
    settled(&cluster.cp1, Some(error))
}

#[track_caller]
fn mend(cluster: &KubeadmCluster, report: &Report) {
    follow(&cluster.cp1, report.finding(report.codes("error")[0]));
    // The fix is whole without this, which only spares the wait for a graceful stop.
    cluster.cp1.run("pkill -KILL -f '^kube-apiserver ' || true");
    wait_until_ready(cluster);
    // A wrong CA that was once published stays so.
    if report.codes("error") == ["wrong-ca"] && report.outcome.holds("--client-ca-file") {
        let left = eventually("the wrong CA is named", || {
            let report = cluster.cp1.certspan("doctor");
            let is_it =
                report.codes("error").is_empty() && report.codes("warning") == ["trust-not-loaded"];
            if is_it {
                Ok(report)
            } else {
                Err(report.outcome)
            }
        });
        let fix = left
            .finding("trust-not-loaded")
            .says("CN=etcd-ca")
            .quoted_in_fix()[0];
        cluster
            .kubectl(fix.trim_start_matches("kubectl"))
            .run()
            .success();
    }
    settled(&cluster.cp1, None);
}

pub(super) const AS_FRONT_PROXY: &str = "cd /etc/kubernetes/pki; curl -sSf -m 2 --cacert ca.crt --cert front-proxy-client.crt --key front-proxy-client.key \
    -H 'X-Remote-User: me' -H 'X-Remote-Group: system:masters' https://10.1.0.11:6443/api/v1/namespaces/default";

#[test]
#[ignore = "slow"]
fn a_broken_setting_of_the_control_plane_is_named_and_its_fix_works() {
    let Some(cluster) = kubeadm() else { return };
    let cp1 = &cluster.cp1;
    settled(cp1, None);
    let report = broken(
        &cluster,
        [
            "--etcd-cafile=/etc/kubernetes/pki/etcd/",
            "--etcd-cafile=/etc/kubernetes/pki/",
        ],
        "true",
        "unknown authority",
        "wrong-ca",
    );
    report
        .finding("wrong-ca")
        .says("kube-apiserver.yaml:")
        .has("fix", &format!("`--etcd-cafile={PKI}/etcd/ca.crt`"));
    cp1.run("cp -a /etc/kubernetes copy");
    for audit in [
        cp1.certspan("audit /etc/kubernetes"),
        cluster.site.lab.certspan(["audit", "copy"]).report(),
    ] {
        audit
            .finding("wrong-ca")
            .has("fix", &format!("`--etcd-cafile={PKI}/etcd/ca.crt`"));
        assert_eq!(audit.codes("error"), ["wrong-ca"], "{audit}");
    }
    mend(&cluster, &report);

    let kubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 2s get nodes";
    let flag = [
        "--client-ca-file=/etc/kubernetes/pki/",
        "--client-ca-file=/etc/kubernetes/pki/etcd/",
    ];
    mend(
        &cluster,
        &broken(&cluster, flag, kubectl, "You must be logged in", "wrong-ca"),
    );

    let names = [
        "allowed-names=front-proxy-client",
        "allowed-names=aggregator",
    ];
    mend(
        &cluster,
        &broken(
            &cluster,
            names,
            AS_FRONT_PROXY,
            "is not in the allowed list",
            "name-not-allowed",
        ),
    );
    cp1.sh(AS_FRONT_PROXY).until_success();

    let curl = format!("curl -sS -m 2 --cacert {PKI}/ca.crt https://10.2.0.11:6443/version");
    let report = broken(
        &cluster,
        ["--advertise-address=10.1", "--advertise-address=10.2"],
        &curl,
        "no alternative certificate subject name",
        "san-missing",
    );
    report
        .finding("san-missing")
        .says("--advertise-address=10.2.0.11")
        .says("apiserver.crt");
    cp1.run(&format!("rm {PKI}/apiserver.crt {PKI}/apiserver.key; kubeadm init phase certs apiserver --kubernetes-version $(kubeadm version -o short) \
                      --apiserver-advertise-address 10.1.0.11 --apiserver-cert-extra-sans 10.2.0.11"));
    cp1.sh(&curl).until_success();
    settled(cp1, None);

    let hook = r#"{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "h"},
        "webhooks": [{"name": "h.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 1,
        "clientConfig": {"service": {"name": "hook", "namespace": "default"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}]}]}"#;
    cluster
        .kubectl("create service clusterip hook --tcp=443")
        .until_success();
    cluster.kubectl("create -f -").stdin(hook).run().success();
    let call =
        "kubectl --kubeconfig /etc/kubernetes/admin.conf create secret generic s --dry-run=server";
    let proxied = "    env:\n    - {name: HTTPS_PROXY, value: \"http://127.0.0.1:9\"}\n    - name: NO_PROXY\n      \
                   value: localhost,127.0.0.1,10.1.0.0/24,10.96.0.0/12,.svc.cluster.local\n    image: ";
    let report = broken(
        &cluster,
        ["    image: ", proxied],
        call,
        "proxyconnect",
        "proxy-gap",
    );
    report.finding("proxy-gap").says("NAME.NAMESPACE.svc");
    mend(&cluster, &report);
    cp1.sh(call)
        .run()
        .says("failed calling webhook")
        .never_says("proxyconnect");
}

#[test]
#[ignore = "slow"]
fn a_healthy_cluster_is_clean_from_a_node_over_ssh_and_through_the_api() {
    let Some(cluster) = kubeadm() else { return };
    let (cp1, w1, site) = (&cluster.cp1, &cluster.w1, &cluster.site);
    for machine in [cp1, w1] {
        settled(machine, None).assert_links(&[], "accepted");
    }
    super::nodes::every_node_is_accounted_for(&cluster);
    let before = [cp1, w1].map(files_of);
    let path = site.wrap_ssh(r#"$ssh "$@" 2>&1 | tee -a crossed.$$"#);
    let report = site.doctor([cp1, w1]).env("PATH", path).report();
    report
        .assert_clean()
        .assert_links(&[], "accepted")
        .assert_links(&[("from", "w1/kubelet"), ("basis", "dialled")], "accepted");
    assert_eq!(before, [cp1, w1].map(files_of));
    let crossed = site.desk.sh("cat crossed.*").run().success().stdout + &report.outcome.stdout;
    for piece in pieces_of_keys(cp1, "/etc/kubernetes /var/lib/kubelet/pki") {
        assert!(!crossed.contains(&piece), "{piece}");
    }
    cp1.certspan("audit /etc/kubernetes")
        .assert_clean()
        .assert_links(&[], "accepted");
    (cp1.sh("setpriv --reuid=nobody --regid=nogroup --clear-groups certspan doctor")
        .run())
    .says("not root on cp1");

    cp1.run("kubeadm certs renew scheduler.conf");
    let report = cp1.certspan("doctor");
    follow(
        cp1,
        report
            .assert_findings(&[], &["restart-needed"])
            .finding("restart-needed")
            .says("scheduler.conf"),
    );
    settled(cp1, None);

    // A kubelet whose renewed certificate has expired, which its kubeconfig does not show.
    (w1.sh("certspan doctor --at +400d").run().exits(1))
        .says("error[expired]: /var/lib/kubelet/pki/kubelet-client-current.pem");

    // No other identity is offered in place of a kubelet's own.
    cp1.run("mv /var/lib/kubelet/pki/kubelet-client-current.pem /run");
    let lost = cp1.certspan("doctor");
    lost.finding("file-missing")
        .says("kubelet-client-current.pem");
    lost.outcome.never_says("apiserver-kubelet-client.crt fits");
    cp1.run("mv /run/kubelet-client-current.pem /var/lib/kubelet/pki");

    w1.run("cp /etc/kubernetes/kubelet.conf /run/kubelet.conf; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout other.key -out other.crt
            kubectl config set-cluster default-cluster --certificate-authority=other.crt --embed-certs --kubeconfig /etc/kubernetes/kubelet.conf
            systemctl restart kubelet");
    w1.wait_for_log("kubelet", "unknown authority");
    super::nodes::a_worker_that_is_cut_off_fails_every_check(&cluster);
    follow(
        w1,
        settled(w1, Some("wrong-ca"))
            .finding("wrong-ca")
            .says("certificate-authority-data"),
    );
    settled(w1, None);
    super::nodes::validate(&cluster)
        .args(["--wait", "60s"])
        .report()
        .assert_clean();

    through_the_api(&cluster);
    super::nodes::what_the_api_gives_out_is_judged(&cluster);
}

fn through_the_api(cluster: &KubeadmCluster) {
    let (cp1, site) = (&cluster.cp1, &cluster.site);
    let doctor = |file| site.desk.certspan(["doctor", "--kubeconfig", file]);
    doctor("laptop.conf")
        .report()
        .assert_clean()
        .assert_links(&[], "accepted");

    // Through a second address, as through a load balancer, the API server behind it is dialled too.
    let script = "cp laptop.conf token.conf; export KUBECONFIG=token.conf; kubectl create sa me; kubectl create clusterrolebinding me --clusterrole=cluster-admin --serviceaccount=default:me
                  token=$(kubectl create token me); kubectl config set-credentials me --token=$token; kubectl config set-context --current --user=me
                  kubectl config set-cluster kubernetes --server=https://10.2.0.11:6443 --tls-server-name=kubernetes; echo $token";
    let token = cp1.run(script).lines().last().unwrap().to_owned();
    site.desk.add_address("10.2.0.99/24");
    let report = doctor("token.conf").report();
    assert_eq!(
        report
            .assert_clean()
            .links(&[("to", "10.1.0.11:6443")])
            .len(),
        1,
        "{report}"
    );
    report.outcome.never_says(&token);

    let bundle = cp1.run("base64 -w0 other.crt");
    let hook = format!(
        r#"{{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {{"name": "h"}},
        "webhooks": [{{"name": "h.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {{"url": "https://10.1.0.11:6443/hook", "caBundle": "{bundle}"}},
        "rules": [{{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}}]}}]}}"#
    );
    cluster.kubectl("create -f -").stdin(hook).run().success();
    eventually("the webhook fails", || {
        Some(
            cluster
                .kubectl("create secret generic s --dry-run=server")
                .run(),
        )
        .filter(|run| run.holds("unknown authority"))
        .ok_or("")
    });
    let report = doctor("laptop.conf").report();
    report
        .assert_findings(&["unknown-authority"], &[])
        .finding("unknown-authority")
        .says("mutatingwebhookconfigurations/h");
    cluster
        .kubectl("delete mutatingwebhookconfiguration h")
        .run()
        .success();

    let service = r#"{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.lab.example"}, "spec": {"group": "lab.example",
        "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"name": "a", "namespace": "default"}, "caBundle": "anVuaw=="}}"#;
    cluster
        .kubectl("create -f -")
        .stdin(service)
        .run()
        .success();
    cp1.run(&format!("export KUBECONFIG=laptop.conf; kubectl -n kube-public get cm cluster-info -o yaml | sed 's#-authority-data: .*#-authority-data: {bundle}#' | kubectl replace -f -"));
    let report = doctor("laptop.conf").report();
    report.assert_findings(&["file-damaged", "unknown-authority"], &[]);
    report
        .finding("unknown-authority")
        .says("cluster-info")
        .says("no node can join");
    report
        .finding("file-damaged")
        .says("apiservices/v1.lab.example");

    doctor("laptop.conf")
        .args(["--at", "+400d"])
        .run()
        .exits(1)
        .says("error[expired]");
    doctor("other.crt").run().exits(2).says("no kubeconfig");
}
