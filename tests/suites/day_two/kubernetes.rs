//! The `kubeadm` profile's CAs rotate under a real kube-apiserver.

use certspan_tests::{ApiServer, Etcd, copy_folder, lab};

use super::follower::stages;

#[test]
fn kubectl_works_at_every_stage() {
    let lab = lab!("kube-apiserver", "kubectl");
    let (cp1, admin) = (
        lab.host("cp1", &["10.1.0.11/24"]),
        lab.host("admin", &["10.1.0.99/24"]),
    );
    lab.write(
        "cluster.toml",
        "version = 1\nname = 'lab'\nprofile = 'kubeadm'\nnetworks = [{ name = 'a', cidr = '10.1.0.0/24' }]\n\
         nodes = [{ name = 'cp1', addresses = ['10.1.0.11'] }]\n",
    );
    admin.certspan(["issue", "--create-ca"]).run().success();
    let install = || copy_folder(lab.path("certs/nodes/cp1"), cp1.dir());
    install();
    let mut etcd = Etcd::start_stacked(&cp1, cp1.dir(), &[("cp1", "10.1.0.11")]);
    let mut api = ApiServer::start(&cp1, cp1.dir(), "10.1.0.11");
    api.wait_until_ready();
    let first = lab.write("first.conf", lab.read("certs/nodes/cp1/super-admin.conf"));
    admin
        .kubectl(&first)
        .args(["create", "namespace", "kept"])
        .until_success();

    for stage in [1, 2, 3, 0] {
        let earlier = lab.write("earlier.conf", lab.read("certs/nodes/cp1/super-admin.conf"));
        let report = admin.certspan(["ca", "rotate"]).report();
        report.assert_clean();
        assert_eq!(stages(&admin), [stage; 3]);
        let unobserved = serde_json::to_string(report.list("skipped")).unwrap();
        assert!(
            unobserved.contains("pki/etcd/ca.crt with pki/apiserver-etcd-client.crt")
                && unobserved.contains("admin.conf")
        );
        if stage == 1 {
            let blocked = admin.certspan(["ca", "rotate"]).report();
            blocked
                .finding("rotation-blocked")
                .says("kube-apiserver refuses a certificate from the new CA");
        }
        install();
        if report
            .list("steps")
            .iter()
            .any(|step| step["kind"] == "restart")
        {
            etcd.process().kill();
            etcd.restart();
            api.restart();
        }
        api.wait_until_ready();
        // A kubeconfig that is one stage behind still works, so there is time to hand them out.
        for kubeconfig in [earlier, lab.path("certs/nodes/cp1/super-admin.conf")] {
            admin
                .kubectl(kubeconfig)
                .args(["get", "namespace", "kept"])
                .until_success();
        }
    }
    admin
        .kubectl(&first)
        .args(["get", "namespace", "kept"])
        .run()
        .failure()
        .says("unknown authority");
    let validate = admin.certspan(["validate", "--wait", "30s"]);
    let report = validate.report();
    let left = report
        .assert_findings(&[], &["trust-not-loaded"])
        .finding("trust-not-loaded");
    left.says("\nclient-ca-file: CN=kubernetes,")
        .says("header-client-ca-file: CN=front-proxy-ca,");
    let root = admin.kubectl(lab.path("certs/nodes/cp1/super-admin.conf"));
    (root
        .clone()
        .args(left.quoted_in_fix()[0].split(' ').skip(1)))
    .run()
    .success();
    (root.args([
        "-n",
        "kube-system",
        "get",
        "configmap",
        "extension-apiserver-authentication",
    ]))
    .until_success();
    validate.report().assert_clean();
    let revoked = admin.certspan(["revoke", "cp1"]).report();
    revoked.findings("revoked")[0]
        .is("warning")
        .says("Kubernetes ignores them");
}
