//! `init --from`.

use certspan_tests::{Scratch, certspan_binary, copy_folder, lab, repository};
use serde_json::{Value, json};

use super::{files, run, sh};

fn with_samples(scratch: &Scratch) {
    copy_folder(repository().join("testdata/init"), scratch.dir());
}

/// The cluster file that these arguments give: its settings, and its text.
#[track_caller]
pub(super) fn draft(scratch: &Scratch, arguments: &str) -> (Value, String) {
    let text = run(scratch, &format!("init -f - {arguments}"))
        .success()
        .stdout;
    (toml::from_str(&text).unwrap(), text)
}

#[test]
fn sources_merge_in_any_order() {
    let lab = lab!("kubeadm");
    with_samples(&lab);
    let cp1 = lab.host("cp1", &["10.1.0.11/24", "10.2.0.11/23", "fd00:1::11/64"]);
    cp1.command("kubeadm")
        .args(["config", "validate", "--config", "kubeadm.yaml"])
        .run()
        .success();
    for (interface, address) in [
        ("docker0", "172.17.0.1/16"),
        ("pods", "10.244.0.1/24"),
        ("services", "10.100.0.10/32"),
        ("dns", "169.254.20.10/32"),
    ] {
        cp1.ip(&format!("link add {interface} type bridge"));
        cp1.ip(&format!("address add {address} dev {interface}"));
    }
    cp1.ip("address add 10.1.0.5/24 dev eth0");
    cp1.ip("address add 10.1.0.6/32 dev eth0");
    cp1.ip("address add fd00:1::99/64 dev eth2 nodad preferred_lft 0");
    cp1.sh("ip -j addr > addr.json").run().success();

    let (file, text) = draft(
        &lab,
        "--from kubeadm.yaml --from nodes.yaml --from addr.json",
    );
    let expected = json!({
        "version": 1, "name": "lab", "profile": "kubeadm",
        "networks": [
            {"name": "net1", "cidr": "10.2.0.0/23"}, {"name": "net2", "cidr": "10.1.0.0/24"},
            {"name": "net3", "cidr": "fd00:1::/64"}, {"name": "net4", "cidr": "10.3.0.0/24"},
        ],
        "nodes": [
            {"name": "cp1", "addresses": ["10.2.0.11", "10.1.0.11", "fd00:1::11"],
             "hostnames": ["cp1.lab.example"], "extra-sans": ["192.0.2.11", "api.lab.example"],
             "advertise": "10.2.0.11"},
            {"name": "cp2", "addresses": ["10.1.0.12"], "extra-sans": ["api.lab.example"]},
            {"name": "w1", "addresses": ["10.3.0.21"], "role": "worker"},
        ],
        "shared": [{"name": "api", "service": "kube-apiserver", "addresses": ["10.1.0.5"], "port": 6443}],
        "ports": {"kube-apiserver": 7443},
        "keys": {"algorithm": "ecdsa-p384", "leaf-validity": "90d"},
        "kubernetes": {"dns-domain": "lab.internal", "service-cidrs": ["10.100.0.0/16", "fd00:100::/112"]},
    });
    assert_eq!(file, expected, "{text}");
    for remark in [
        "172.17.0.1 on docker0 of addr: it is a container network's",
        "10.244.0.1 on pods of addr: it is in the pods' range",
        "10.100.0.10 on services of addr: it is a service's",
        "10.1.0.6 on eth0 of addr: it looks like a VIP",
        "fd00:1::99 on eth2 of addr: it is temporary or deprecated",
        "Left out loopback and link-local addresses",
        "\"*.lab.example\" is not a legal hostname",
        "Assumed that 10.3.0.21 is on 10.3.0.0/24",
    ] {
        assert!(text.contains(remark), "no {remark:?} in\n{text}");
    }
    assert!(!text.contains("abcdef"), "the bootstrap token is a secret");

    let (mut other, _) = draft(
        &lab,
        "--from addr.json --from nodes.yaml --from kubeadm.yaml",
    );
    other["nodes"][0]["addresses"]
        .as_array_mut()
        .unwrap()
        .swap(0, 1);
    assert_eq!(
        (&other["nodes"], &other["shared"]),
        (&file["nodes"], &file["shared"])
    );
    lab.write("cluster.toml", text);
    run(&lab, "issue --create-ca").success();

    // Alone, a host's addresses need a name, and declared networks rule the rest out.
    let (file, text) = draft(&lab, "--from addr.json");
    assert!(file["nodes"][0]["name"] == "addr" && text.contains("Assumed the name addr"));
    let (file, _) = draft(
        &lab,
        "--from etcd-0=addr.json --network storage=10.2.0.0/23",
    );
    assert_eq!(
        file["nodes"],
        json!([{"name": "etcd-0", "addresses": ["10.2.0.11"]}])
    );
}

#[test]
fn hosts_that_share_an_address_stay_apart_and_the_founder_goes_first() {
    let scratch = Scratch::new();
    for (file, addresses) in [("a", &[11, 5][..]), ("b", &[12, 5]), ("b4", &[12])] {
        let entry = |last| json!({"local": format!("10.1.0.{last}"), "prefixlen": 24});
        let link =
            json!([{"ifname": "eth0", "addr_info": Value::from_iter(addresses.iter().map(entry))}]);
        scratch.write(file, link.to_string());
    }
    let config = "kind: InitConfiguration\nnodeRegistration: {name: cp2}\n\
                  localAPIEndpoint: {advertiseAddress: 10.1.0.12}\n---\n\
                  kind: ClusterConfiguration\ncontrolPlaneEndpoint: 10.1.0.12:8443";
    scratch.write("config", config);
    let nodes = json!([
        {"name": "cp2", "addresses": ["10.1.0.12"]}, {"name": "cp1", "addresses": ["10.1.0.11"]},
    ]);
    let (file, text) = draft(
        &scratch,
        "--from cp1=a --from b --from b4 --from config --node cp1",
    );
    assert_eq!(file["nodes"], nodes);
    for remark in ["Left out 10.1.0.5", "Left out the endpoint 10.1.0.12:8443"] {
        assert!(text.contains(remark), "no {remark:?} in\n{text}");
    }
}

#[test]
fn an_install_config_gives_its_hosts_and_no_secret() {
    let scratch = Scratch::new();
    with_samples(&scratch);
    let (file, text) = draft(&scratch, "--from install-config.yaml");
    assert_eq!(
        (&file["name"], &file["profile"]),
        (&json!("ocp"), &json!("openshift-etcd"))
    );
    let networks = json!([{"name": "machine", "cidr": "10.1.0.0/24"}, {"name": "net2", "cidr": "10.2.0.0/23"}]);
    assert_eq!(file["networks"], networks);
    let nodes = json!([
        {"name": "bootstrap", "addresses": ["10.1.0.10"], "role": "bootstrap"},
        {"name": "cp1", "addresses": ["10.1.0.11", "10.2.0.11"]},
        {"name": "cp2", "addresses": ["10.1.0.12"]},
    ]);
    assert_eq!(file["nodes"], nodes);
    assert_eq!(file["proxy"]["https"], "http://proxy.example.test:3128");
    assert!(
        !text.contains("made-up-password") && text.contains("Left out the workers w1"),
        "{text}"
    );
}

#[test]
fn unknown_addresses_are_covered_only_on_a_small_network() {
    let scratch = Scratch::new();
    let config = "baseDomain: example.test\nmetadata: {name: ocp}\nplatform: {none: {}}\n\
                  networking: {machineNetwork: [{cidr: 10.1.0.0/26}]}";
    scratch.write("config.yaml", config);
    let (file, text) = draft(&scratch, "--from config.yaml");
    assert_eq!(file["networks"][0]["cover"], "subnet");
    assert_eq!(file["nodes"][2], json!({"name": "master-2"}));
    assert!(text.contains("can stand in for any host"));

    scratch.edit("config.yaml", "/26", "/16");
    run(&scratch, "init --from config.yaml")
        .exits(2)
        .says("no address is known for master-0");
    let (file, _) = draft(
        &scratch,
        "--from config.yaml --node cp1=10.1.7.1 --name mine",
    );
    assert_eq!(
        (&file["name"], &file["networks"][0]["cidr"]),
        (&json!("mine"), &json!("10.1.0.0/16"))
    );
}

#[test]
fn a_joining_node_and_an_older_api_version_are_read() {
    let scratch = Scratch::new();
    with_samples(&scratch);
    let join = "kind: JoinConfiguration\napiVersion: kubeadm.k8s.io/v1beta3\ncontrolPlane: {}\n\
                nodeRegistration: {kubeletExtraArgs: {node-ip: '10.1.0.12,fd00:1::12'}}";
    // As PowerShell's `>` saves it.
    let utf16: Vec<u8> = format!("\u{feff}{join}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    scratch.write("join.yaml", utf16);
    let (file, _) = draft(&scratch, "--from join.yaml --from nodes.yaml");
    let cp2 = json!({"name": "cp2", "addresses": ["10.1.0.12", "fd00:1::12"], "join": true});
    assert_eq!(file["nodes"][1], cp2);
}

#[test]
fn a_source_that_makes_no_sense_writes_nothing() {
    let scratch = Scratch::new();
    with_samples(&scratch);
    sh(&scratch, "touch empty; echo 'kind: Pod' > pod.yaml; echo '[{' > cut.json
        sed s/10.2.0.11/10.2.0/ kubeadm.yaml > typo.yaml; echo 'kind: ClusterConfiguration' > bare.yaml
        sed 's/role: master/role: mastr/' install-config.yaml > role.yaml
        (cat bare.yaml; echo 'etcd: {external: {}}') > external.yaml");
    for (arguments, cause) in [
        ("empty", "none of the kinds"),
        ("pod.yaml", "none of the kinds"),
        ("cut.json", "not valid JSON"),
        ("absent", "cannot read absent"),
        ("typo.yaml", "\"10.2.0\" is not an address"),
        ("role.yaml", "\"mastr\" is not a host's role"),
        ("external.yaml", "name none of its members"),
        ("bare.yaml", "the sources name no node"),
        (
            "kubeadm.yaml --from install-config.yaml",
            "files of one cluster",
        ),
    ] {
        run(&scratch, &format!("init --from {arguments}"))
            .exits(2)
            .says(cause);
        assert!(!scratch.path("cluster.toml").exists());
    }
}

#[test]
fn every_hint_fits_its_profile_and_network() {
    for (profile, folder) in [
        ("etcd", "/etc/etcd/pki"),
        ("kubeadm", "/etc/kubernetes"),
        ("openshift-etcd", "/etc/kubernetes/static-pod-resources"),
    ] {
        let scratch = Scratch::new();
        let init = format!("init --profile {profile} --node cp1=10.1.0.11 --node cp2=10.1.0.12");
        run(&scratch, &init).success();
        let hints = r"sed -Ei '/retired|join/d; s/^# (\[|[a-z-]+ = )/\1/' cluster.toml";
        sh(&scratch, hints);
        let issued = run(&scratch, "issue --create-ca").success();
        issued.says(&format!("to {folder}"));
        let has_kubelet = scratch.path("certs/nodes/cp1/kubelet.conf").exists();
        assert_eq!(has_kubelet, profile == "kubeadm");
    }
}

fn write_addresses(scratch: &Scratch, file: &str, address: &str) {
    let link = json!([{"ifname": "eth0", "addr_info": [{"local": address, "prefixlen": 24}]}]);
    scratch.write(file, link.to_string());
}

#[test]
fn a_role_that_gets_a_signing_key_is_never_guessed() {
    let scratch = Scratch::new();
    with_samples(&scratch);
    write_addresses(&scratch, "addr.json", "10.1.0.21");
    let kubeadm = run(&scratch, "profile kubeadm").success().stdout;
    scratch.write("copy.toml", &kubeadm);
    scratch.write("tokens.toml", kubeadm.replace("\nca-key =", "\n# ca-key ="));
    sh(&scratch, "sed 's/role: master/role: arbiter/; s/replicas: 2/replicas: 1/' install-config.yaml > arbiter.yaml
        sed '/^platform/,$d' install-config.yaml > hostless.yaml
        printf 'kind: JoinConfiguration\ncontrolPlane: {}\nnodeRegistration: {name: w1}' > join.yaml");
    for (arguments, cause) in [
        (
            "kubeadm.yaml --from w1=addr.json",
            "the role of w1, and a control-plane node gets the key of CA \"kubernetes\"",
        ),
        ("kubeadm.yaml --from addr.json", "the role of addr"),
        ("nodes.yaml --from w2=addr.json", "the role of w2"),
        ("w1=addr.json --profile kubeadm", "the role of w1"),
        ("w1=addr.json --profile copy.toml", "the role of w1"),
        (
            "w1=addr.json --profile tokens.toml",
            "gets the service-account key",
        ),
        ("install-config.yaml --profile kubeadm", "the role of cp2"),
        ("arbiter.yaml --profile kubeadm", "the role of cp1"),
        (
            "hostless.yaml --profile kubeadm",
            "the role of master-0, master-1",
        ),
        ("join.yaml --from nodes.yaml", "give w1 different roles"),
        ("nodes.yaml --from join.yaml", "give w1 different roles"),
    ] {
        let refused = run(&scratch, &format!("init --from {arguments}"));
        refused.exits(2).says(cause).says("add `--worker ");
        assert!(!scratch.path("cluster.toml").exists());
    }

    let (file, _) = draft(&scratch, "--from join.yaml --from nodes.yaml --worker w1");
    assert_eq!(file["nodes"][0]["role"], "worker", "{file}");
    let sources = "--from kubeadm.yaml --from w1=addr.json";
    let told = run(&scratch, &format!("init -f - {sources} --node w1"));
    told.success().says("service-account key to cp1, w1.");
    let told = run(&scratch, &format!("init {sources} --worker w1"));
    told.success().says("service-account key to cp1.");
    run(&scratch, "issue --create-ca").success();
    assert!(scratch.path("certs/nodes/cp1/pki/ca.key").exists());
    assert!(files(scratch.path("certs/nodes/w1")).is_empty());

    // Where no node signs, the guess stands, and is said aloud.
    let guessed = run(&scratch, "init -f etcd.toml --from w1=addr.json");
    guessed
        .success()
        .says("Assumed the role of w1 (control-plane)");
}

#[test]
fn a_copy_of_a_profile_gives_what_the_profile_gives() {
    let scratch = Scratch::new();
    with_samples(&scratch);
    let kind = "kind: ClusterConfiguration";
    scratch.edit(
        "kubeadm.yaml",
        kind,
        &format!("{kind}\ncertificatesDir: /opt/k8s/pki"),
    );
    for (profile, sources) in [
        ("kubeadm", "--from kubeadm.yaml"),
        ("kubeadm", "--node cp1=10.1.0.11"),
        ("etcd", "--from kubeadm.yaml"),
        ("openshift-etcd", "--from install-config.yaml"),
    ] {
        let text = run(&scratch, &format!("profile {profile}"))
            .success()
            .stdout;
        let name = format!("name = \"{profile}\"");
        scratch.write("mine.toml", text.replacen(&name, "name = \"mine\"", 1));
        let (_, built_in) = draft(&scratch, &format!("{sources} --profile {profile}"));
        let (file, copy) = draft(&scratch, &format!("{sources} --profile mine.toml"));
        assert_eq!(copy.replace("mine.toml", profile), built_in);
        if (profile, sources) == ("kubeadm", "--from kubeadm.yaml") {
            assert_eq!(file["shared"][0]["addresses"], json!(["10.1.0.5"]));
            assert_eq!(file["install-dir"], "/opt/k8s");
        }
    }

    // A profile file is relative to the cluster file, and its services have its own names.
    let kubeadm = run(&scratch, "profile kubeadm").success().stdout;
    let renamed = kubeadm.replace("\"kube-apiserver\"", "\"api\"");
    scratch.write(
        "site/mine.toml",
        renamed.replace("'kube-apiserver'", "'api'"),
    );
    run(
        &scratch,
        "init -f site/c.toml --from kubeadm.yaml --profile mine.toml",
    )
    .success();
    run(&scratch, "issue --create-ca -f site/c.toml").success();
    scratch.edit("site/c.toml", "[\"10.1.0.5\"]", "[\"10.1.0.6\"]");
    let audit = scratch.certspan(["audit", "certs/nodes/cp1", "-f", "site/c.toml"]);
    audit.report().finding("san-missing").says("10.1.0.6");
}

#[test]
fn an_external_etcd_is_refused_only_by_a_profile_that_would_overwrite_its_files() {
    let scratch = Scratch::new();
    scratch.write(
        "config.yaml",
        "kind: ClusterConfiguration\netcd: {external: {caFile: /etc/kubernetes/pki/etcd/ca.crt}}",
    );
    let kubeadm = run(&scratch, "profile kubeadm").success().stdout;
    let init = |left_out: &str| {
        let tables = kubeadm.split("\n\n");
        let kept: Vec<_> = tables
            .filter(|table| !table.starts_with("[[") || !table.contains(left_out))
            .collect();
        scratch.write("mine.toml", kept.join("\n\n"));
        run(
            &scratch,
            "init -f - --from config.yaml --node cp1=10.1.0.11 --profile mine.toml",
        )
    };
    init("etcd").success();
    init("\"etcd-peer\"").exits(2).says("would overwrite");
}

/// The commands under "Next:".
fn next(printed: &str) -> Vec<&str> {
    let lines = printed
        .lines()
        .skip_while(|line| !line.starts_with("Next:"));
    lines.filter_map(|line| line.strip_prefix("  ")).collect()
}

#[test]
fn the_next_command_keeps_the_cas_of_a_running_cluster() {
    let lab = lab!("kubeadm");
    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    lab.write(
        "node/config.yaml",
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {advertiseAddress: 10.1.0.11}\n\
         nodeRegistration: {name: cp1, criSocket: 'unix:///none'}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\nencryptionAlgorithm: ECDSA-P256\n",
    );
    cp1.sh("kubeadm --rootfs $PWD/node init phase certs all --config /config.yaml")
        .run()
        .success();
    let node = |label: &str| {
        let labels = json!({"node-role.kubernetes.io/control-plane": "", label: ""});
        let status = json!({"addresses": [{"type": "InternalIP", "address": "10.1.0.11"}]});
        json!({"kind": "Node", "metadata": {"name": "cp1", "labels": labels}, "status": status})
    };
    lab.write("nodes.json", node("a").to_string());
    lab.write(
        "openshift.json",
        node("node.openshift.io/os_id").to_string(),
    );
    lab.write(
        "join.yaml",
        "kind: JoinConfiguration\ncontrolPlane: {localAPIEndpoint: {advertiseAddress: 10.1.0.11}}",
    );
    let data = json!({"ClusterConfiguration": "kind: ClusterConfiguration"});
    lab.write(
        "map.json",
        json!({"kind": "ConfigMap", "data": data}).to_string(),
    );

    let init = |arguments: &str| {
        sh(&lab, "rm -rf certs \"it's mine.toml\"");
        let init = cp1.certspan(["init", "-f", "it's mine.toml", "--install-dir"]);
        let init = init.arg(lab.path("node/etc/kubernetes"));
        init.args(arguments.split(' ')).run().success()
    };
    let follow = |command: &str| {
        let script = format!("certspan() {{ \"$binary\" \"$@\"; }}\n{command}");
        cp1.sh(&script)
            .env("binary", certspan_binary())
            .run()
            .success();
    };
    let theirs = |file: &str| lab.read(format!("node/etc/kubernetes/pki/{file}"));
    for (arguments, ways) in [
        ("--from nodes.json", 1),
        ("--from map.json --node cp1=10.1.0.11", 1),
        ("--from cp1=join.yaml", 1),
        ("--from node/config.yaml", 2),
        ("--profile kubeadm", 2),
    ] {
        let printed = init(arguments).stdout;
        let commands = next(&printed);
        assert_eq!(commands.len(), ways, "{printed}");
        assert_eq!(printed.contains("--create-ca"), ways == 2, "{printed}");
        assert_eq!(
            printed.contains("this host, cp1"),
            arguments == "--profile kubeadm"
        );
        follow(commands[ways - 1]);
        follow("certspan issue -f \"it's mine.toml\"");
        for file in ["ca.crt", "etcd/ca.crt", "sa.key"] {
            assert_eq!(
                lab.read(format!("certs/nodes/cp1/pki/{file}")),
                theirs(file)
            );
        }
    }

    let printed = init("--profile etcd").stdout;
    let files =
        "--cert node/etc/kubernetes/pki/etcd/ca.crt --key node/etc/kubernetes/pki/etcd/ca.key";
    follow(&next(&printed)[1].replace("--cert FILE --key FILE", files));
    assert_eq!(lab.read("certs/ca/etcd/ca.crt"), theirs("etcd/ca.crt"));

    let printed = init("--from openshift.json")
        .never_says("--create-ca")
        .stdout;
    assert!(
        next(&printed)[0].starts_with("certspan audit "),
        "{printed}"
    );
    follow(next(&printed)[0]);

    sh(&lab, "rm -r node");
    let printed = init("--profile kubeadm")
        .says("# only for a new cluster")
        .stdout;
    follow(next(&printed)[0]);
    assert!(lab.path("certs/nodes/cp1/pki/ca.key").exists());
}

#[test]
fn an_ipv6_machine_network_in_no_proxy_is_named_as_fatal_to_httpx() {
    let scratch = Scratch::new();
    scratch.write(
        "config.yaml",
        "baseDomain: example.test\nproxy: {httpsProxy: 'http://proxy:3128'}\n\
         networking: {machineNetwork: [{cidr: '2001:db8::/64'}]}",
    );
    let (_, text) = draft(&scratch, "--from config.yaml --node cp1=2001:db8::11");
    assert!(
        text.contains("httpx does not start with 2001:db8::/64"),
        "{text}"
    );
}
