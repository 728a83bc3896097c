//! `init --from` on what other installers, and less usual kubeadm configurations, have.

use certspan_tests::{Scratch, copy_folder, lab, require};
use serde_json::json;

use super::init::draft;
use super::{assert_has, run, sh};

const AGENT_CONFIG: &str = "kind: AgentConfig
metadata: {name: agents}
rendezvousIP: 10.1.0.11
hosts:
- hostname: a
  networkConfig: {interfaces: [{ipv4: {address: [{ip: 10.1.0.11, prefix-length: 23}]}}]}
- hostname: b
  role: master
  networkConfig: {interfaces: [{ipv4: {address: [{ip: 10.1.1.12, prefix-length: 23}]}}]}
- hostname: c
  role: worker
  networkConfig: {interfaces: [{ipv4: {address: [{ip: 10.1.0.21, prefix-length: 23}]}}]}
";

#[test]
fn an_agent_config_gives_its_hosts() {
    let scratch = Scratch::new();
    scratch.write("agent.yaml", AGENT_CONFIG);
    scratch.write(
        "install.yaml",
        "baseDomain: example.test\nmetadata: {name: ocp}",
    );
    let nodes = json!([
        {"name": "a", "addresses": ["10.1.0.11"]},
        {"name": "b", "addresses": ["10.1.1.12"]},
        {"name": "c", "addresses": ["10.1.0.21"], "role": "worker"},
    ]);
    for (arguments, name) in [
        ("--from agent.yaml", "agents"),
        ("--from agent.yaml --from install.yaml", "ocp"),
        ("--from install.yaml --from agent.yaml", "ocp"),
    ] {
        let (file, text) = draft(&scratch, arguments);
        assert_eq!((&file["nodes"], &file["name"]), (&nodes, &json!(name)));
        assert_eq!(file["profile"], "openshift-etcd");
        assert_eq!(file["networks"][0]["cidr"], "10.1.0.0/23");
        assert!(!text.contains("Assumed the role"), "{text}");
    }
}

#[test]
fn rke2s_configurations_give_a_file_to_audit_by() {
    let scratch = Scratch::new();
    let first = "token: made-up-token\ntls-san: [rke.example]\nnode-ip: 10.2.0.1\nnode-external-ip: 192.0.2.1";
    scratch.write("a/config.yaml", first);
    let agent = "server: https://lb.example:9345\ntoken: made-up-token\nnode-ip: 10.2.0.2";
    scratch.write("b/config.yaml", agent);
    let unclear = run(&scratch, "init --from a/config.yaml --from b/config.yaml");
    unclear.exits(2).says("nothing gives the role of config-2");

    let sources = "--from s1=a/config.yaml --from w1=b/config.yaml --worker w1";
    let (file, text) = draft(&scratch, sources);
    let nodes = json!([
        {"name": "s1", "addresses": ["10.2.0.1"], "extra-sans": ["rke.example", "192.0.2.1"]},
        {"name": "w1", "addresses": ["10.2.0.2"], "role": "worker"},
    ]);
    assert_eq!(file["nodes"], nodes);
    assert_eq!(file["shared"][0]["hostnames"], json!(["lb.example"]));
    assert_eq!(file["kubernetes"]["service-cidrs"], json!(["10.43.0.0/16"]));
    assert!(!text.contains("made-up-token"));

    let printed = run(&scratch, &format!("init {sources}")).success();
    printed
        .says("certspan audit /var/lib/rancher/")
        .never_says("--create-ca");
    run(&scratch, "issue --create-ca").success();
    sh(
        &scratch,
        "mkdir tls; cd certs/nodes/s1/pki; cp apiserver.crt $OLDPWD/tls/serving-kube-apiserver.crt
        for name in server client; do cp ca.crt $OLDPWD/tls/$name-ca.crt; done",
    );
    let audit = scratch.certspan(["audit", "tls", "-f", "cluster.toml"]);
    assert!(
        audit.report().codes("error").is_empty(),
        "{}",
        audit.report()
    );
    scratch.edit("cluster.toml", "192.0.2.1\"]\n", "192.0.2.7\"]\n");
    audit.report().finding("san-missing").says("192.0.2.7");
}

const INVENTORY_YAML: &str = "all:
  vars:
    loadbalancer_apiserver: {address: 10.2.0.5, port: 8443}
    supplementary_addresses_in_ssl_keys: [192.0.2.9]
  hosts:
    n1: {ansible_host: 10.1.0.11, ip: 10.2.0.11, access_ip: 10.2.0.11, ansible_password: made-up}
    n2: {ansible_host: 10.2.0.12}
    n3: {ansible_host: n3.example, ip: 10.2.0.13}
    bastion: {ansible_host: 192.0.2.1}
  children:
    k8s_cluster:
      children:
        kube_control_plane: {hosts: {n1: }}
        kube_node: {hosts: {n1: , n2: , n3: }}
    etcd:
      children: {kube_control_plane: }
";

const INVENTORY_INI: &str = "# An inventory's comment.
[all]
n1 ansible_host=10.1.0.11 ip=10.2.0.11 access_ip=10.2.0.11 ansible_password='made-up one'
n2 ansible_host=10.2.0.12  # ip=10.3.0.2
n3 ansible_host=n3.example ip=\"10.2.0.13\"
bastion ansible_host=192.0.2.1

[all:vars]
loadbalancer_apiserver={'address': '10.2.0.5', 'port': 8443}
supplementary_addresses_in_ssl_keys=['192.0.2.9']

[kube-master]
n1

[etcd:children]
kube-master

[kube-node]
; n4
n2
n3
";

#[test]
fn a_kubespray_inventory_reads_alike_in_yaml_and_ini() {
    let scratch = Scratch::new();
    let n1 =
        json!({"name": "n1", "addresses": ["10.2.0.11"], "extra-sans": ["10.1.0.11", "192.0.2.9"]});
    let n2 = json!({"name": "n2", "addresses": ["10.2.0.12"], "role": "worker"});
    let n3 = |role| json!({"name": "n3", "addresses": ["10.2.0.13"], "extra-sans": ["n3.example"], "role": role});
    for inventory in [INVENTORY_YAML.into(), INVENTORY_INI.replace('\n', "\r\n")] {
        scratch.write("hosts", inventory);
        let (file, text) = draft(&scratch, "--from hosts");
        assert_eq!(file["nodes"], json!([n1, n2, n3("worker")]), "{text}");
        assert_eq!(file["shared"][0]["port"], 8443);
        assert_eq!(
            file["kubernetes"],
            json!({"service-cidrs": ["10.233.0.0/18"]})
        );
        assert!(file["profile"] == "kubeadm" && !text.contains("made-up"));
    }

    let with_etcd_on = |hosts: &str| {
        let inventory = INVENTORY_INI.replace("[etcd:children]\nkube-master", hosts);
        scratch.write("hosts", inventory);
    };
    with_etcd_on("[etcd]\nn3");
    let (file, _) = draft(&scratch, "--from hosts");
    assert_eq!(file["nodes"], json!([n1, n2, n3("etcd")]));
    with_etcd_on("[etcd]\nn1\nn3");
    let (file, text) = draft(&scratch, "--from hosts");
    assert!(
        file["profile"] == "etcd" && text.contains("Left out n2: no etcd"),
        "{text}"
    );
    assert!(file["nodes"][1]["name"] == "n3" && file["nodes"][1]["role"].is_null());

    for (hosts, cause) in [
        ("[etcd]\ne[1:3]", "is a range of hosts"),
        (
            "[etcd]\nn3 ansible_password='made-up",
            "line 16 has an unclosed quote",
        ),
        ("[etcd]\nn9 ip=10.2.0", "\"10.2.0\" is not an address"),
    ] {
        with_etcd_on(hosts);
        let refusal = run(&scratch, "init --from hosts").exits(2);
        refusal.says(cause).never_says("made-up");
    }
}

#[test]
fn a_node_may_be_named_by_its_address() {
    let lab = lab!("kubeadm", "openssl");
    let host = lab.host("cp1", &["10.1.0.11/24"]);
    let config = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {advertiseAddress: 10.1.0.11}\n\
         nodeRegistration: {name: 10.1.0.11, criSocket: 'unix:///none'}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\nencryptionAlgorithm: ECDSA-P256\n";
    let kubeadm = |root: &str| {
        lab.write(format!("{root}/config.yaml"), config);
        let phase =
            format!("kubeadm --rootfs $PWD/{root} init phase certs all --config /config.yaml");
        host.sh(&phase).run().success()
    };
    kubeadm("theirs");
    run(
        &lab,
        "init --from theirs/config.yaml --worker 10.1.0.21 --domain example",
    )
    .success();
    lab.write(
        "cluster.toml",
        lab.read("cluster.toml") + "[kubernetes]\nkubelet-certs = true\n",
    );
    lab.certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();
    assert_has(
        lab.path("certs/nodes/10.1.0.21/pki/kubelet.crt"),
        &["CN=system:node:10.1.0.21", "IP Address:10.1.0.21"],
    );
    copy_folder(
        lab.path("certs/nodes/10.1.0.11"),
        lab.path("ours/etc/kubernetes"),
    );
    kubeadm("ours").never_says("Generating");
    lab.certspan(["audit"]).report().assert_clean();

    run(
        &lab,
        "ca import --from theirs/etc/kubernetes -d adopted --node 10.1.0.11",
    )
    .success();
    lab.certspan(["issue", "-d", "adopted"])
        .report()
        .assert_findings(&[], &[]);
    lab.edit(
        "cluster.toml",
        "name = \"10.1.0.21\"",
        "name = \"10.1.0.11\"",
    );
    run(&lab, "plan").exits(2).says("duplicate");
}

#[test]
fn an_error_cites_no_line_of_a_file_that_was_not_written() {
    let scratch = Scratch::new();
    let refusal = run(&scratch, "init --profile kubeadm --node cp_1=10.1.0.11").exits(2);
    (refusal.never_says("cluster.toml")).says("the cluster as given: Kubernetes refuses");
}

#[test]
fn addresses_in_extra_args_are_certified() {
    require!("openssl");
    let scratch = Scratch::new();
    let listed = "kind: ClusterConfiguration
apiServer: {extraArgs: [{name: advertise-address, value: 10.2.0.11}, {name: bind-address, value: 0.0.0.0}]}";
    let mapped = "kind: ClusterConfiguration
etcd: {local: {extraArgs: {listen-client-urls: 'https://127.0.0.1:2379,https://10.2.0.11:2379',
  listen-peer-urls: 'https://0.0.0.0:2380'}}}";
    let own = "\n---\nkind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: 10.1.0.11}";
    let two = "--node cp2=10.1.0.12 --node cp1=10.1.0.11";
    let both = json!(["10.1.0.11", "10.2.0.11"]);
    for config in [listed, mapped] {
        for (rest, flags, node, key, hosts) in [
            ("", "", "config", "addresses", json!(["10.2.0.11"])),
            ("", "--node cp1=10.1.0.11", "cp1", "addresses", both.clone()),
            (own, two, "cp1", "addresses", both.clone()),
            ("", two, "cp1", "extra-sans", json!(["10.2.0.11"])),
            (
                own,
                "--network a=10.1.0.0/24",
                "config",
                "extra-sans",
                json!(["10.2.0.11"]),
            ),
        ] {
            scratch.write("config.yaml", format!("{config}{rest}"));
            let (file, text) = draft(&scratch, &format!("--from config.yaml {flags}"));
            let mut nodes = file["nodes"].as_array().unwrap().iter();
            assert_eq!(
                nodes.find(|n| n["name"] == node).unwrap()[key],
                hosts,
                "{text}"
            );
            scratch.write("cluster.toml", text);
            sh(&scratch, "rm -rf certs");
            run(&scratch, "issue --create-ca").success();
            for name in ["apiserver.crt", "etcd/server.crt"] {
                let path = scratch.path(format!("certs/nodes/{node}/pki/{name}"));
                assert_has(path, &["IP Address:10.2.0.11"]);
            }
        }
    }
}
