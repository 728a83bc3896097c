//! Real kube-apiservers on the `kubeadm` profile's files alone.

use certspan_tests::{ApiServer, Command, Etcd, Host, Lab, copy_folder, eventually, lab};

use super::{append, cluster_file, hosts, in_store, run, secrets, sh};

const MEMBERS: [(&str, &str); 3] = [
    ("cp1", "10.1.0.11"),
    ("cp2", "10.1.0.12"),
    ("cp3", "10.1.0.13"),
];

#[test]
#[ignore = "slow"]
fn three_api_servers_answer_on_two_subnets_and_a_vip() {
    let lab = lab!("kube-apiserver", "kubectl", "openssl", "python3");
    let nodes = hosts::<3>(&lab);
    let outside = lab.host("outside", &["10.1.0.99/24", "10.2.0.99/24"]);
    lab.set_hosts_file("10.1.0.11 cp1\n10.1.0.12 cp2\n10.1.0.13 cp3");
    lab.write("cluster.toml", cluster_file("kubeadm", 3));
    run(&lab, "issue --create-ca").success();

    install(&lab, &nodes);
    let etcd = nodes
        .each_ref()
        .map(|n| Etcd::start_stacked(n, n.dir(), &MEMBERS));
    etcd.iter().for_each(Etcd::wait_until_ready);
    let start = |(node, (_, address)): (&Host, _)| ApiServer::start(node, node.dir(), address);
    let mut servers: Vec<_> = nodes.iter().zip(MEMBERS).map(start).collect();
    servers.iter().for_each(ApiServer::wait_until_ready);
    let balancer = lab.host("lb", &["10.1.0.5/24"]);
    let forwarder = balancer.command("python3").args(["-uc", FORWARDER]).spawn();
    forwarder.wait_for_log("listening");
    let through = |config: &str, address: &str| {
        let kubectl = outside.kubectl(lab.path("certs/nodes/cp1").join(config));
        kubectl.arg(format!("--server=https://{address}:6443"))
    };
    let list = |config, address| through(config, address).args(["get", "--raw=/api/v1/namespaces"]);

    // A forwarder was put in front, and no certificate holds its address.
    append(&lab, "[[shared]]\nname = 'api'\naddresses = ['10.1.0.5']\n");
    let refusal = list("super-admin.conf", "10.1.0.5").run().failure();
    refusal
        .says("x509: certificate is valid for")
        .says("not 10.1.0.5");
    let report = outside.certspan(["validate"]).report();
    report.assert_findings(&["san-missing"], &[]);
    report.assert_links(&[("to", "api"), ("basis", "dialled")], "refused");
    let finding = report
        .finding("san-missing")
        .says("10.1.0.5")
        .has("fix", "certspan issue");
    for (name, _) in MEMBERS {
        assert!(
            finding.json["subjects"].to_string().contains(name),
            "{report}"
        );
    }

    run(&lab, "issue")
        .success()
        .says("add 10.1.0.5")
        .says("need no restart");
    install(&lab, &nodes);
    outside
        .certspan(["validate", "--wait", "90s"])
        .report()
        .assert_clean();
    let report = nodes[1].certspan(["validate"]).report();
    report
        .assert_clean()
        .assert_links(&[("to", "api"), ("basis", "dialled")], "accepted");

    list("admin.conf", "10.1.0.11")
        .run()
        .failure()
        .says("Forbidden");
    let root = through("super-admin.conf", "10.1.0.11");
    let binding = "create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins";
    root.clone().args(binding.split(' ')).run().success();
    let addresses = [
        "10.1.0.11",
        "10.2.0.11",
        "10.1.0.12",
        "10.2.0.12",
        "10.1.0.13",
        "10.2.0.13",
    ];
    for address in addresses.into_iter().chain(["10.1.0.5"; 3]) {
        list("super-admin.conf", address).run().success();
        list("admin.conf", address)
            .until_success()
            .says("kube-system");
    }
    // Its own `server` is the VIP now.
    outside
        .kubectl(lab.path("certs/nodes/cp2/admin.conf"))
        .args(["get", "ns"])
        .run()
        .success();

    assert_token_works(&lab, &outside, &root, "10.2.0.13");
    assert_strangers_get_401(&lab, &outside);
    assert_exports_apply(&lab, &root);
    assert_keys_that_no_link_uses_are_checked(&lab, &nodes[1]);

    let root = through("super-admin.conf", "10.1.0.12");
    assert_the_server_agrees_about_token_keys(&lab, &nodes[1], &mut servers[1], &root);
}

fn assert_the_server_agrees_about_token_keys(
    lab: &Lab,
    node: &Host,
    server: &mut ApiServer,
    root: &Command,
) {
    let audit = lab.certspan(["audit"]).arg(node.dir());
    let mut start_after = |change: &str| {
        install(lab, std::slice::from_ref(node));
        change_keys(lab, node, &format!("{change}; chmod 600 sa.pub"));
        server.restart();
        let refusal = "error reading public key file";
        let has_started = eventually("kube-apiserver starts or gives up", || match server.log() {
            log if log.contains(refusal) => Ok(false),
            log if log.contains("Serving securely") => Ok(true),
            log => Err(log),
        });
        has_started.then(|| server.wait_until_ready()).is_some()
    };
    for (change, errors, answer) in [
        (
            "openssl ec -in sa.key -out sa.pub",
            &[][..],
            "default:robot",
        ),
        (
            "openssl req -x509 -key sa.key -subj /CN=sa -out sa.pub",
            &[],
            "default:robot",
        ),
        ("cp $OTHER/sa.key .", &["key-mismatch"], "Unauthorized"),
    ] {
        assert!(start_after(change), "{change}");
        whoami(lab, node, root, "10.1.0.12").run().says(answer);
        for report in [validate_installed(node).report(), audit.report()] {
            assert_eq!(report.codes("error"), errors, "{report}");
        }
    }
    assert!(!start_after("cp sa.key sa.pub"));
    for report in [validate_installed(node).report(), audit.report()] {
        report
            .finding("file-damaged")
            .says("sa.pub holds no public key");
    }
}

fn change_keys(lab: &Lab, node: &Host, script: &str) {
    let (other, own) = (lab.path("other/nodes/cp1/pki"), node.dir().join("pki"));
    node.sh(script).dir(own).env("OTHER", other).run().success();
}

fn validate_installed(node: &Host) -> Command {
    node.certspan(["validate", "-f", "installed.toml", "--only", node.name()])
}

fn assert_keys_that_no_link_uses_are_checked(lab: &Lab, node: &Host) {
    let file = lab.read("cluster.toml");
    let installed = file.replace("'.'", &format!("{:?}", lab.local_dir()));
    lab.write("installed.toml", installed);
    let validate = validate_installed(node);
    for (damage, code, file) in [
        ("cp $OTHER/sa.key .", "key-mismatch", "sa.key"),
        ("cp $OTHER/sa.* .", "key-mismatch", "keys/service-account"),
        ("cp $OTHER/ca.key .", "key-mismatch", "ca.key"),
        ("rm sa.key", "file-missing", "sa.key"),
        (": > sa.pub", "file-damaged", "sa.pub"),
    ] {
        change_keys(lab, node, damage);
        let report = validate.report();
        assert_eq!(report.codes("error"), [code], "{report}");
        report.finding(code).says(file);
        install(lab, std::slice::from_ref(node));
    }
    validate.report().assert_clean();
    let storeless = validate.args(["-d", "absent"]).report();
    assert!(
        storeless.json["skipped"]
            .to_string()
            .contains("sa.pub is what the other"),
        "{storeless}"
    );
}

/// Copies each node's new files to where its servers read them.
fn install(lab: &Lab, nodes: &[Host]) {
    for node in nodes {
        copy_folder(in_store(lab, node), node.dir());
    }
}

/// One server signs a token, and the one at `address` takes it.
fn assert_token_works(lab: &Lab, host: &Host, root: &Command, address: &str) {
    root.clone()
        .args(["create", "serviceaccount", "robot"])
        .run()
        .success();
    whoami(lab, host, root, address)
        .until_success()
        .says("system:serviceaccount:default:robot");
}

/// Asks the server at `address` about a token that `root`'s server has just signed.
fn whoami(lab: &Lab, host: &Host, root: &Command, address: &str) -> Command {
    let token = root
        .clone()
        .args(["create", "token", "robot"])
        .until_success()
        .stdout;
    (host.kubectl(lab.write("empty.conf", "")))
        .arg(format!("--server=https://{address}:6443"))
        .arg("--certificate-authority=certs/ca/kubernetes/ca.crt")
        .args(["--token", token.trim(), "auth", "whoami"])
}

/// The handshake succeeds, so only the HTTP status tells.
fn assert_strangers_get_401(lab: &Lab, host: &Host) {
    let report = (host.certspan(["validate", "https://10.2.0.11:6443"]))
        .args(["--cacert", "certs/ca/kubernetes/ca.crt"])
        .args(["--cert", "certs/nodes/cp1/pki/apiserver-etcd-client.crt"])
        .args(["--key", "certs/nodes/cp1/pki/apiserver-etcd-client.key"])
        .report();
    report.assert_findings(&["client-cert-refused"], &[]);

    // The same with a cluster file: this node's kubeconfigs are from another CA.
    run(lab, "issue --create-ca -d other").success();
    let trust = "grep certificate-authority-data certs/nodes/cp1/admin.conf";
    sh(
        lab,
        &format!("sed -i \"s|.*certificate-authority-data.*|$({trust})|\" other/nodes/cp1/*.conf"),
    );
    sh(
        lab,
        "cp -a certs mixed; cp other/nodes/cp1/*.conf mixed/nodes/cp1",
    );
    let report = host
        .certspan(["validate", "-d", "mixed", "--node", "cp1"])
        .report();
    let dialled = [("service", "kube-apiserver"), ("basis", "dialled")];
    report.assert_links(&dialled, "refused");

    // By the files at hand we should get in, so the servers have other CAs loaded.
    sh(
        lab,
        "cat other/ca/kubernetes/ca.crt | tee -a mixed/nodes/*/pki/ca.crt",
    );
    let report = (host.certspan(["validate", "-d", "mixed", "--node", "cp1"])).report();
    let refusals = report.findings("trust-not-loaded");
    assert!(!refusals.is_empty(), "{report}");
    for finding in refusals {
        finding.has("fix", "each server behind");
    }
}

fn assert_exports_apply(lab: &Lab, root: &Command) {
    for (profile, namespace, count) in [
        ("etcd", "plain", 6),
        ("openshift-etcd", "openshift-etcd", 9),
        ("kubeadm", "own", 15),
    ] {
        let file = cluster_file(profile, 1) + "[keys]\nalgorithm = 'ecdsa-p256'";
        lab.write(format!("{profile}.toml"), file);
        let paths = format!("-f {profile}.toml -d {profile}");
        run(lab, &format!("issue --create-ca {paths}")).success();
        let yaml = run(lab, &format!("export secrets -n {namespace} {paths}"))
            .success()
            .stdout;
        root.clone()
            .args(["create", "namespace", namespace])
            .run()
            .success();
        let applied = root
            .clone()
            .args(["apply", "-f", "-"])
            .stdin(yaml)
            .run()
            .success();
        assert_eq!(
            applied.stdout.matches(" created").count(),
            count,
            "{applied}"
        );

        let get = ["get", "secrets,configmaps", "-o", "json", "-n", namespace];
        let dump = root.clone().args(get).run().success().stdout;
        lab.certspan(["audit", "-"])
            .stdin(dump)
            .report()
            .assert_clean();
    }
    // Past 256 KiB, an object no longer fits in the annotation that a plain `apply` keeps.
    let covered =
        cluster_file("openshift-etcd", 3).replace("10.2.0.0/24'", "10.2.0.0/20', cover = 'subnet'");
    lab.write("large.toml", covered + "[keys]\nalgorithm = 'ecdsa-p256'");
    run(lab, "issue --create-ca -f large.toml -d large").success();
    let yaml = run(lab, "export secrets -n default -f large.toml -d large")
        .success()
        .stdout;
    let apply = root.clone().args(["apply", "--server-side", "-f", "-"]);
    apply.stdin(yaml).run().success().says("etcd-all-certs");

    let get = [
        "get",
        "-n",
        "plain",
        "configmap/lab-ca",
        r"-ojsonpath={.data.ca\.crt}",
    ];
    assert_eq!(
        root.clone().args(get).run().stdout,
        lab.read("etcd/nodes/cp1/ca.crt")
    );
}

#[test]
fn an_api_server_runs_on_rsa_keys_that_never_left_its_node() {
    let lab = lab!("kube-apiserver", "kube-scheduler", "kubectl");
    let [cp1] = hosts(&lab);
    lab.set_hosts_file("10.1.0.11 cp1");
    let settings = "[keys]\nalgorithm = 'rsa-2048'\n[kubernetes]\nexternal-ca = true\n";
    lab.write("cluster.toml", cluster_file("kubeadm", 1) + settings);
    lab.edit("cluster.toml", "'.'", &format!("{:?}", lab.local_dir()));
    cp1.certspan(["csr", "--node", "cp1"]).run().success();
    run(&lab, "issue --create-ca --csr csr").success();
    assert_eq!(secrets(lab.path("certs/nodes")), ["cp1/pki/sa.key"]);

    // A plain copy works, since each kubeconfig names its key.
    copy_folder(in_store(&lab, &cp1), cp1.dir());
    let _etcd = Etcd::start_stacked(&cp1, cp1.dir(), &MEMBERS[..1]);
    let server = ApiServer::start(&cp1, cp1.dir(), "10.1.0.11");
    server.wait_until_ready();
    let root = cp1.kubectl(cp1.dir().join("super-admin.conf"));
    assert_token_works(&lab, &cp1, &root, "10.2.0.11");

    // A kubelet needs a container runtime. The scheduler serves with the same library.
    let flags = "--kubeconfig=scheduler.conf --secure-port=10250 --client-ca-file=pki/ca.crt \
                 --tls-cert-file=pki/kubelet.crt --tls-private-key-file=pki/kubelet.key";
    let scheduler = cp1
        .command("kube-scheduler")
        .args(flags.split_whitespace())
        .dir(cp1.dir())
        .spawn();
    scheduler.wait_for_log("acquired lease");
    let validate = || {
        let report = cp1.certspan(["validate"]).report();
        report.assert_clean();
        for service in ["kubelet", "kube-apiserver", "etcd-client"] {
            report.assert_links(&[("service", service), ("basis", "dialled")], "accepted");
        }
    };
    validate();

    // Installed, each kubeconfig stands alone, as a static pod needs.
    cp1.certspan(["csr", "--node", "cp1", "--install", "certs/nodes/cp1"])
        .run()
        .success();
    validate();
    sh(&lab, "rm hosts/cp1/*.conf.key");
    for (config, user) in [
        ("controller-manager.conf", "system:kube-controller-manager"),
        ("kubelet.conf", "system:node:cp1"),
    ] {
        cp1.kubectl(cp1.dir().join(config))
            .args(["auth", "whoami"])
            .run()
            .success()
            .says(user);
    }

    // The kubelet's identity may register its node, which `init` then reads back.
    let kubelet = cp1.kubectl(cp1.dir().join("kubelet.conf"));
    kubelet
        .args(["create", "--validate=false", "-f", "-"])
        .stdin(NODE)
        .run()
        .success();
    root.clone()
        .args([
            "label",
            "node",
            "cp1",
            "node-role.kubernetes.io/control-plane=",
        ])
        .run()
        .success();
    for format in ["json", "yaml"] {
        let nodes = root
            .clone()
            .args(["get", "nodes", "-o", format])
            .run()
            .success();
        let init = lab
            .certspan(["init", "-f", "-", "--from", "-"])
            .stdin(nodes.stdout);
        init.run()
            .success()
            .says("profile = \"kubeadm\"")
            .says(r#"["10.1.0.11", "10.2.0.11"]"#);
    }
}

const NODE: &str = "
apiVersion: v1
kind: Node
metadata: {name: cp1}
status:
  addresses: [{type: InternalIP, address: 10.1.0.11}, {type: InternalIP, address: 10.2.0.11}]
";

/// Hands each connection to the next API server.
const FORWARDER: &str = "
import asyncio, itertools
backends = itertools.cycle(['10.1.0.11', '10.1.0.12', '10.1.0.13'])
async def pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()
async def forward(reader, writer):
    answers, requests = await asyncio.open_connection(next(backends), 6443)
    await asyncio.gather(pipe(reader, requests), pipe(answers, writer), return_exceptions=True)
async def main():
    server = await asyncio.start_server(forward, '10.1.0.5', 6443)
    print('listening')
    await server.serve_forever()
asyncio.run(main())
";
