//! kubeadm's etcd binds one address, however many its node has.

use certspan_tests::{ApiServer, Etcd, lab};

use crate::preflight::site::{Site, node};

const KUBEADMS_FLAGS: &str = "
    --name=cp1 --initial-cluster=cp1=https://10.1.0.1:2380
    --listen-client-urls=https://127.0.0.1:2379,https://10.1.0.1:2379
    --advertise-client-urls=https://10.1.0.1:2379
    --listen-peer-urls=https://10.1.0.1:2380 --initial-advertise-peer-urls=https://10.1.0.1:2380
    --cert-file=server.crt --key-file=server.key --trusted-ca-file=ca.crt --client-cert-auth
    --peer-cert-file=peer.crt --peer-key-file=peer.key --peer-trusted-ca-file=ca.crt
    --peer-client-cert-auth";

#[test]
fn an_address_that_nothing_dials_need_not_answer() {
    let site = Site::bare(lab!("kube-apiserver", "kubectl"), 2);
    site.describe(&node(1, ""));
    site.edit("cluster.toml", "\"etcd\"", "\"kubeadm\"");
    site.issue();
    let pki = site.folder(1).join("pki/etcd");
    let etcd = site.cp(1).command("etcd").dir(&pki);
    let mut etcd = Etcd::run(site.cp(1), etcd.args(KUBEADMS_FLAGS.split_whitespace()));
    etcd.wait_until_ready();
    let api = ApiServer::start(site.cp(1), site.folder(1), "10.1.0.1");
    api.wait_until_ready();
    for host in 1..=2 {
        let report = site.validate(host).report();
        report.assert_clean().assert_links(&[], "accepted");
        assert!(report.json["skipped"].to_string().contains("10.2.0.1:2379"));
        report.assert_links(&[("host", "10.2.0.1"), ("basis", "dialled")], "accepted");
    }

    site.write("client.env", "ETCDCTL_ENDPOINTS=https://10.2.0.1:2379\n");
    let listed = site.validate(1).args(["--config", "client.env"]).report();
    (listed.finding("unreachable").is("error")).says("10.2.0.1:2379");
    let move_it = "set -- etcdctl --endpoints=https://10.1.0.1:2379 --cacert=ca.crt --cert=peer.crt --key=peer.key
        \"$@\" member update \"$(\"$@\" member list | cut -d, -f1)\" --peer-urls=https://10.2.0.1:2380";
    site.cp(1).sh(move_it).dir(&pki).until_success();
    let stored = site.validate(1).report();
    (stored.finding("unreachable").is("error")).says("10.2.0.1:2380");

    etcd.process().kill();
    let down = site.validate(1).report();
    (down.finding("unreachable").is("error")).says("10.1.0.1:2379");
}
