//! A control plane whose etcd runs on hosts of its own, in one cluster file and one store.

use certspan::builder::{Network, Node};
use certspan::{Cluster, Profile};
use certspan_tests::{ApiServer, Etcd, Host, Lab, Report, Scratch, copy_folder, lab};
use serde_json::{Value, json};

use super::init::draft;
use super::kubeadm::kubeadm;
use super::{append, cluster_file, files, in_store, run, secrets, sh};

const EXTERNAL: &str = "[kubernetes]\netcd = 'external'\n";

const KUBEADM_EXTERNAL: &str = "encryptionAlgorithm: ECDSA-P256\netcd: {external: {
  endpoints: ['https://10.1.0.21:2379'], caFile: /etc/kubernetes/pki/etcd/ca.crt,
  certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt,
  keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key}}";

fn member(n: usize) -> String {
    format!("[[nodes]]\nname = 'etcd{n}'\nrole = 'etcd'\naddresses = ['10.1.0.2{n}']\n")
}

/// A lab's cluster file, with cp1 and etcd1, and their hosts.
fn site(lab: &Lab) -> [Host; 2] {
    let file = cluster_file("kubeadm", 1).replace(", '10.2.0.11'", "");
    let file = file.replace("'.'", &format!("{:?}", lab.local_dir()));
    lab.write("cluster.toml", file + EXTERNAL + &member(1));
    lab.set_hosts_file("10.1.0.11 cp1\n10.1.0.21 etcd1\n10.1.0.22 etcd2");
    [("cp1", "10.1.0.11/24"), ("etcd1", "10.1.0.21/24")].map(|(name, at)| lab.host(name, &[at]))
}

fn install(lab: &Lab, hosts: &[&Host]) {
    for host in hosts {
        copy_folder(in_store(lab, host), host.dir());
    }
}

/// What each step does, and on which nodes.
fn tasks(report: &Report) -> Vec<String> {
    let task = |step: &Value| format!("{} {}", step["task"]["do"], step["nodes"]);
    let tasks = report.list("steps").iter().map(task);
    tasks.map(|text| text.replace('"', "")).collect()
}

#[test]
fn an_api_server_runs_on_an_external_etcd_that_grows_and_is_rotated() {
    let lab = lab!("kube-apiserver", "kubectl", "nft");
    let [cp1, etcd1] = site(&lab);
    let issued = lab.certspan(["issue", "--create-ca"]).report();
    let start = ["start-cluster [etcd1]", "start-cluster [cp1]"];
    assert_eq!(tasks(issued.assert_clean())[1..3], start);
    install(&lab, &[&cp1, &etcd1]);

    let firewall = "nft 'add table ip f; add chain ip f c { type filter hook input priority 0; }; \
                    add rule ip f c ip saddr 10.1.0.11 tcp dport 2380 drop'";
    etcd1.sh(firewall).run().success();
    let rehearsals = [&cp1, &etcd1].map(|host| {
        let preflight = host.certspan(["preflight", "--wait", "30s", "--format", "json"]);
        preflight.spawn()
    });
    let [of_cp1, of_etcd1] = rehearsals.map(|mut rehearsal| rehearsal.wait().report());
    let to_etcd = [("from", "cp1"), ("to", "etcd1"), ("basis", "dialled")];
    of_cp1.assert_clean().assert_links(&to_etcd, "accepted");
    of_etcd1.assert_clean();
    etcd1.sh("nft flush ruleset").run().success();

    let mut first = Etcd::start_stacked(&etcd1, etcd1.dir(), &[("etcd1", "10.1.0.21")]);
    let mut api = ApiServer::start_on(&cp1, cp1.dir(), "10.1.0.11", "https://10.1.0.21:2379");
    api.wait_until_ready();
    let root = cp1.kubectl(cp1.dir().join("super-admin.conf"));
    (root.clone().args(["create", "namespace", "kept"])).until_success();
    let report = cp1.certspan(["validate"]).report();
    report.assert_clean().assert_links(&to_etcd, "accepted");
    assert_eq!(report.json["membership"]["members"][0]["name"], "etcd1");

    // Each side is a majority of its own, against a store that neither runs on.
    run(&lab, "issue --create-ca -d other").success();
    let desk = lab.host("desk", &["10.1.0.99/24"]);
    let foreign = desk.certspan(["validate", "-d", "other"]).run().exits(1);
    foreign
        .says("copy nothing from this store")
        .never_says("until you know which CA");

    let old = lab.path("old");
    copy_folder(cp1.dir(), &old);
    for stage in 1..=4 {
        let rotate = cp1.certspan(["ca", "rotate", "etcd"]);
        rotate.report().assert_clean();
        if stage == 1 {
            let blocked = rotate.report();
            blocked
                .finding("rotation-blocked")
                .says("etcd1 has not loaded");
        }
        install(&lab, &[&cp1, &etcd1]);
        if stage % 2 == 1 {
            first.process().kill();
            first.restart();
            api.restart();
            api.wait_until_ready();
        }
        (root.clone().args(["get", "namespace", "kept"])).until_success();
    }
    let health = |folder| {
        let script = "etcdctl --endpoints https://10.1.0.21:2379 --cacert $CA --command-timeout 1s \
                      --cert pki/apiserver-etcd-client.crt --key pki/apiserver-etcd-client.key get a";
        let ca = cp1.dir().join("pki/etcd/ca.crt");
        cp1.sh(script).env("CA", ca).dir(folder).run()
    };
    health(cp1.dir()).success();
    health(&old).failure();

    let etcd2 = lab.host("etcd2", &["10.1.0.22/24"]);
    append(&lab, &member(2));
    let grown = lab.certspan(["issue"]).report();
    let expected = [
        "copy-folders [etcd2]",
        "add-learner [etcd1]",
        "caution [etcd2]",
        "start-member [etcd2]",
        "promote-member [etcd1]",
        "caution [cp1]",
        "validate []",
    ];
    assert_eq!(tasks(&grown), expected);
    let step = |index: usize, field: &str| grown.list("steps")[index][field].as_str().unwrap();
    assert!(step(5, "text").contains("=https://10.1.0.21:2379,https://10.1.0.22:2379"));
    install(&lab, &[&etcd2]);
    etcd1.sh(step(1, "command")).until_success();
    let second = etcd2.command("etcd").dir(etcd2.dir().join("pki/etcd"));
    let _second = Etcd::run(&etcd2, second.args(JOINING.split_whitespace()));
    etcd1.sh(step(4, "command")).until_success();
    let validate = etcd2.certspan(["validate", "--wait", "30s"]);
    let to_peer = [("from", "etcd2"), ("to", "etcd1"), ("service", "etcd-peer")];
    (validate.report().assert_clean()).assert_links(&to_peer, "accepted");
}

const JOINING: &str = "--name=etcd2 --initial-cluster-state=existing
    --initial-cluster=etcd1=https://10.1.0.21:2380,etcd2=https://10.1.0.22:2380
    --listen-client-urls=https://10.1.0.22:2379 --advertise-client-urls=https://10.1.0.22:2379
    --listen-peer-urls=https://10.1.0.22:2380 --initial-advertise-peer-urls=https://10.1.0.22:2380
    --cert-file=server.crt --key-file=server.key --trusted-ca-file=ca.crt --client-cert-auth
    --peer-cert-file=peer.crt --peer-key-file=peer.key --peer-trusted-ca-file=ca.crt
    --peer-client-cert-auth";

/// A member's own configuration, in the shape of kubeadm's guide.
const MEMBER_CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: infra0, criSocket: 'unix:///none'}
localAPIEndpoint: {advertiseAddress: 10.1.0.21}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
encryptionAlgorithm: ECDSA-P256
etcd:
  local:
    serverCertSANs: [etcd.lab.example]
    extraArgs: [{name: initial-cluster, value: 'infra0=https://10.1.0.21:2380'}]
";

#[test]
fn what_kubeadm_made_for_an_external_etcd_is_read_and_adopted() {
    let lab = lab!("kubeadm");
    let [cp1, etcd1] = site(&lab);
    lab.write("infra0/config.yaml", MEMBER_CONFIG);
    let script =
        "for name in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client
        do kubeadm --rootfs $PWD/infra0 init phase certs $name --config /config.yaml || exit; done
        mkdir -p cp1/etc/kubernetes/pki/etcd; cd infra0/etc/kubernetes/pki
        cp --parents etcd/ca.crt apiserver-etcd-client.* $OLDPWD/cp1/etc/kubernetes/pki";
    etcd1.sh(script).run().success();
    kubeadm(&lab, &cp1, "cp1", KUBEADM_EXTERNAL);

    let (file, text) = draft(&lab, "--from infra0/config.yaml --from cp1/config.yaml");
    let nodes = json!([
        {"name": "cp1", "addresses": ["10.1.0.11"]},
        {"name": "infra0", "addresses": ["10.1.0.21"], "role": "etcd", "extra-sans": ["etcd.lab.example"]},
    ]);
    assert_eq!(file["nodes"], nodes, "{text}");
    assert!(!text.contains("caFile"), "{text}");
    lab.write("cluster.toml", text);

    let import = |folder| run(&lab, &format!("ca import --from {folder}"));
    (import("cp1/etc/kubernetes").exits(2)).says("the etcd member that has that key");
    (import("infra0/etc/kubernetes/pki/etcd").success()).says("Not adopted yet: cp1");
    import("cp1/etc/kubernetes").success();
    let issued = lab.certspan(["issue"]).report();
    assert_eq!(
        tasks(issued.assert_clean()),
        ["copy-folders [cp1,infra0]", "validate []"]
    );
    for node in ["cp1", "infra0"] {
        let theirs = files(lab.path(format!("{node}/etc/kubernetes")));
        for (name, ours) in files(lab.path("certs/nodes").join(node)) {
            // The two certificates gain loopback, and the name that only the server's had.
            let changed = ["etcdctl.env", "pki/apiserver.crt", "pki/etcd/peer.crt"];
            let is_ours = changed.contains(&&*name);
            assert_eq!(theirs.get(&name) != Some(&ours), is_ours, "{node}/{name}");
        }
    }

    run(&lab, "issue --create-ca -d new").success();
    copy_folder(lab.path("new/nodes/cp1"), lab.path("ours/etc/kubernetes"));
    let [certs, _] = kubeadm(&lab, &cp1, "ours", KUBEADM_EXTERNAL);
    certs.says("External etcd mode").never_says("Generating");

    // The member's static pod names only files that it has been given, each of the right kind.
    copy_folder(
        lab.path("new/nodes/infra0"),
        lab.path("member/etc/kubernetes"),
    );
    lab.write("member/config.yaml", MEMBER_CONFIG);
    let manifest = "kubeadm --rootfs $PWD/member init phase etcd local --config /config.yaml";
    etcd1.sh(manifest).run().success();
    let audit = lab.certspan(["audit", "member/etc/kubernetes"]);
    audit.report().assert_clean();
    sh(&lab, "rm member/etc/kubernetes/pki/etcd/peer.key");
    audit.report().finding("file-missing").says("read by etcd");
}

#[test]
fn each_side_gets_only_its_own_keys_and_steps() {
    let scratch = Scratch::new();
    let members = [1, 2, 3].map(member).concat();
    scratch.write(
        "cluster.toml",
        cluster_file("kubeadm", 2) + EXTERNAL + &members,
    );
    let issue = |words: &str| scratch.certspan(words.split(' ')).report();
    let expected = [
        "start-cluster [etcd1,etcd2,etcd3]",
        "start-cluster [cp1]",
        "join [cp2]",
    ];
    assert_eq!(tasks(&issue("issue --create-ca"))[1..4], expected);
    let keys = ["healthcheck-client", "peer", "server"].map(|name| format!("pki/etcd/{name}.key"));
    assert_eq!(secrets(scratch.path("certs/nodes/etcd1")), keys);
    let of_etcd = files(scratch.path("certs/nodes/cp1/pki/etcd"));
    assert_eq!(Vec::from_iter(of_etcd.keys()), ["ca.crt"]);
    let state: Value = serde_json::from_str(&scratch.read("certs/state.json")).unwrap();
    let members = state["members"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(members.map(|m| &m["name"])),
        ["etcd1", "etcd2", "etcd3"]
    );
    run(&scratch, "plan --check").success();
    issue("audit").assert_clean();

    let revoked = issue("revoke etcd2");
    (revoked.finding("revoked").is("warning")).has("fix", "ca rotate etcd");
    assert!(tasks(&revoked).contains(&"copy-folders [etcd2]".into()));

    append(
        &scratch,
        "[[nodes]]\nname = 'cp3'\naddresses = ['10.1.0.13']\n",
    );
    issue("ca rotate").assert_findings(&["rotation-blocked"], &[]);
    let expected = ["copy-folders [cp3]", "join [cp3]", "validate []"];
    assert_eq!(tasks(&issue("issue")), expected);

    for name in ["'cp3'", "'etcd3'"] {
        scratch.edit("cluster.toml", name, &format!("{name}\nretired = true"));
    }
    let shrunk = issue("issue");
    let expected = [
        "caution [cp1,cp2]",
        "remove-member [etcd1]",
        "stop [etcd3]",
        "caution [cp3]",
    ];
    assert_eq!(tasks(&shrunk)[..4], expected);
    (shrunk.outcome).says("--etcd-servers=https://10.1.0.21:2379,https://10.1.0.22:2379");
}

#[test]
fn a_change_of_topology_halts_before_any_file_is_copied() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 1));
    run(&scratch, "issue --create-ca").success();
    append(&scratch, &(EXTERNAL.to_owned() + &member(1)));
    let assert_halts = |text: &str| {
        let report = scratch.certspan(["issue"]).report();
        let first = &report.list("steps")[0];
        assert!(first["task"]["halts"] == true, "{report}");
        assert!(first["text"].as_str().unwrap().contains(text), "{report}");
    };
    assert_halts("etcd moves from cp1 to etcd1");
    sh(
        &scratch,
        "sed -i s/external/stacked/ cluster.toml; echo retired = true >> cluster.toml",
    );
    assert_halts("etcd moves from etcd1 to cp1");
}

#[test]
fn the_setting_the_role_and_the_profile_must_agree() {
    let bootstrap = "[[nodes]]\nname = 'b'\nrole = 'bootstrap'\naddresses = ['10.1.0.9']\n";
    let both = EXTERNAL.to_owned() + &member(1);
    for (profile, api_servers, rest, cause) in [
        ("kubeadm", 1, member(1), "etcd is stacked"),
        ("kubeadm", 1, EXTERNAL.into(), "no active node has `role"),
        (
            "kubeadm",
            0,
            both.clone(),
            "no active node is a control-plane",
        ),
        ("kubeadm", 1, both.clone() + bootstrap, "no such node"),
        ("etcd", 1, member(1), "etcd has no external etcd"),
        ("etcd", 1, both, "etcd has no external etcd"),
    ] {
        let error = Cluster::parse("c.toml", cluster_file(profile, api_servers) + &rest);
        let error = error.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }

    // The two sides need share no network.
    let cluster = Cluster::builder("lab", &Profile::built_in("kubeadm").unwrap())
        .network(Network::new("machine", [10, 1, 0, 0], 24))
        .network(Network::new("storage", [10, 2, 0, 0], 24))
        .nodes([
            Node::control_plane("cp1").addresses([[10, 1, 0, 11]]),
            Node::etcd("etcd1").addresses([[10, 2, 0, 21]]),
        ]);
    cluster.clone().build().unwrap_err();
    cluster.external_etcd(true).build().unwrap();
}

#[test]
fn init_places_the_endpoints_of_an_external_etcd() {
    let scratch = Scratch::new();
    let from = |endpoints: &str| {
        let config = format!(
            "kind: InitConfiguration\nnodeRegistration: {{name: cp1}}\n\
             localAPIEndpoint: {{advertiseAddress: 10.1.0.11}}\n---\nkind: ClusterConfiguration\n\
             apiServer: {{certSANs: [api.example]}}\n\
             etcd: {{external: {{endpoints: [{endpoints}], caFile: /etc/ssl/ca.pem}}}}"
        );
        scratch.write("config.yaml", config);
        "--from config.yaml"
    };
    let two = from("'https://10.1.0.21:2479', 'https://b.example:2479'");
    let refusal = run(&scratch, &format!("init {two}")).exits(2);
    refusal
        .says("no address is known for b.example")
        .says("--etcd");
    let (file, text) = draft(&scratch, &format!("{two} --etcd b=10.1.0.22,b.example"));
    let nodes = json!([
        {"name": "cp1", "addresses": ["10.1.0.11"], "extra-sans": ["api.example"]},
        {"name": "b", "addresses": ["10.1.0.22"], "hostnames": ["b.example"], "role": "etcd"},
        {"name": "etcd1", "addresses": ["10.1.0.21"], "role": "etcd"},
    ]);
    assert_eq!(file["nodes"], nodes);
    assert_eq!(file["ports"], json!({"etcd-client": 2479}));
    for remark in ["caFile: /etc/kubernetes/pki/etcd/ca.crt", "ca import etcd"] {
        assert!(text.contains(remark), "no {remark:?} in\n{text}");
    }

    for own in ["'https://127.0.0.1:2379'", "'https://10.1.0.11:2379'"] {
        let (file, _) = draft(&scratch, from(own));
        assert!(file["kubernetes"].is_null() && file["nodes"][1].is_null());
    }
    let mixed = from("'https://10.1.0.11:2379', 'https://10.1.0.21:2379'");
    (run(&scratch, &format!("init {mixed}")).exits(2)).says("--profile etcd");
    let (file, _) = draft(&scratch, &format!("{mixed} --profile etcd"));
    assert_eq!(
        file["nodes"][1],
        json!({"name": "etcd1", "addresses": ["10.1.0.21"]})
    );
}
