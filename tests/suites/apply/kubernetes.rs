//! kubeadm clusters with real kubelets: adopted, renewed, repaired, and all three CAs rotated.

use certspan_tests::{BalancedCluster, Lab, Machine, Report, Site, eventually};
use serde_json::{Value, json};

use super::kills::until_it_ends;
use super::{Writes, applied, certspan, edit};

const DIR: &str = "/etc/kubernetes";
const NODES: [&str; 3] = ["cp1", "cp2", "w1"];

#[track_caller]
fn bare(names: &[&str]) -> Option<BalancedCluster> {
    crate::doctor::can_run_kubeadm().then(|| BalancedCluster::bare(Site::new(Lab::create()), names))
}

/// Made by kubeadm alone, and then adopted from its control plane.
#[track_caller]
fn adopted() -> Option<BalancedCluster> {
    let cluster = bare(&NODES)?;
    cluster.start(json!({}), json!({}));
    adopt(&cluster, &[], "--ssh cp2 --ssh cp1");
    Some(cluster)
}

#[track_caller]
fn adopt(cluster: &BalancedCluster, others: &[Machine], hosts: &str) {
    let site = &cluster.site;
    site.doctor(cluster.machines.iter().chain(others))
        .until_success();
    site.doctor(cluster.machines.iter().chain(others))
        .report()
        .assert_clean();
    certspan(site, &format!("adopt {hosts}"))
        .run()
        .success()
        .says("Fetched the key of CN=kubernetes");
    assert!(
        site.lab
            .read("cluster.toml")
            .contains("name = \"w1\"\naddresses = [\"10.1.0.21\"]\nrole = \"worker\"")
    );
    assert!(
        certspan(site, "validate")
            .report()
            .codes("error")
            .is_empty()
    );
}

/// Issued and installed by us, and then started by kubeadm.
#[track_caller]
fn installed(setting: &str) -> Option<BalancedCluster> {
    let cluster = bare(&NODES)?;
    let head = format!(
        "version = 1\nname = 'lab'\nprofile = 'kubeadm'\nkubernetes.{setting} = true\n\
         networks = [{{ name = 'machine', cidr = '10.1.0.0/24' }}]\nshared = [{{ name = 'api', addresses = ['10.1.0.99'] }}]\n"
    );
    cluster.site.lab.write(
        "cluster.toml",
        head + &String::from_iter(cluster.machines.iter().map(entry)),
    );
    certspan(&cluster.site, "apply --create-ca --yes")
        .run()
        .success()
        .says("Run `kubeadm init` or `kubeadm join` on cp1, cp2, w1");
    let checks = json!({"apiServer": {"extraArgs": [{"name": "kubelet-certificate-authority", "value": format!("{DIR}/pki/ca.crt")}]}});
    cluster.start(checks, json!({"tlsCertFile": format!("{DIR}/pki/kubelet.crt"), "tlsPrivateKeyFile": format!("{DIR}/pki/kubelet.key")}));
    Some(cluster)
}

fn entry(machine: &Machine) -> String {
    let role = if machine.name().starts_with("cp") {
        "control-plane"
    } else {
        "worker"
    };
    format!(
        "[[nodes]]\nname = '{}'\naddresses = ['10.1.0.{}']\nrole = '{role}'\n",
        machine.name(),
        machine.last
    )
}

#[track_caller]
fn succeeds(cluster: &BalancedCluster, words: &str) -> Report {
    let report = certspan(&cluster.site, words).report();
    assert_eq!(report.outcome.code, Some(0), "{report}");
    report
}

/// Runs `rotate` under continuous writes, and holds the cluster to all that a rotation promises.
#[track_caller]
fn through_a_rotation(mut cluster: BalancedCluster, rotate: impl FnOnce(&BalancedCluster)) {
    let readiness = |cluster: &BalancedCluster| {
        let condition = r#"{range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")]['status', 'lastTransitionTime']}{"\n"}{end}"#;
        cluster
            .kubectl(&format!(
                "get nodes -o \"jsonpath={}\"",
                condition.replace('"', "\\\"")
            ))
            .until_success()
            .stdout
    };
    let (cp1, site) = (cluster.machine("cp1"), &cluster.site);
    let cas = || {
        ["ca", "front-proxy-ca", "etcd/ca"].map(|name| cp1.read(&format!("{DIR}/pki/{name}.crt")))
    };
    let (ready, old) = (readiness(&cluster), cas());
    assert_eq!(
        ready.matches(" True ").count(),
        cluster.machines.len(),
        "{ready}"
    );
    cp1.run(&format!("cp {DIR}/admin.conf old.conf"));
    let writes = Writes::to_kubernetes(
        site,
        "certs/nodes/cp1/admin.conf",
        &format!("https://{}", BalancedCluster::ENDPOINT),
    );
    let began = std::time::Instant::now();
    rotate(&cluster);
    println!("the rotation took {} s", began.elapsed().as_secs());

    for (old, new) in old.iter().zip(cas()) {
        assert!(*old != new && new.matches("BEGIN").count() == 1);
    }
    writes.assert_none_lost(cluster.kubectl("get configmaps -o name"));
    drop(writes);
    assert_leases_renew(&cluster);
    assert_eq!(ready, readiness(&cluster));
    let old_admin = "cp old.conf trusting.conf; export KUBECONFIG=trusting.conf; name=$(kubectl config get-clusters | tail -1)
                     kubectl config set-cluster $name --certificate-authority=/etc/kubernetes/pki/ca.crt --embed-certs; kubectl get nodes";
    cp1.sh(old_admin)
        .run()
        .failure()
        .says("You must be logged in");
    let held = cluster.kubectl("-n kube-system get configmap extension-apiserver-authentication kube-root-ca.crt -o yaml").run().success().stdout;
    assert!(
        old.iter()
            .all(|ca| !held.contains(ca.lines().nth(3).unwrap())),
        "{held}"
    );
    assert!(
        !cp1.read(&format!("{DIR}/manifests/kube-controller-manager.yaml"))
            .contains("ca-signer")
    );
    assert_eq!(
        cluster
            .machine("w1")
            .run(&format!("find {DIR} -name '*ca.key' -o -name sa.key")),
        ""
    );
    assert!(
        certspan(site, "validate")
            .report()
            .codes("error")
            .is_empty()
    );

    cluster.add("w2");
    let (file, w2) = (cluster.site.lab.read("cluster.toml"), cluster.machine("w2"));
    if file.contains(" = true") {
        cluster.site.lab.write("cluster.toml", file + &entry(w2));
        succeeds(&cluster, "apply --yes --only w2");
    }
    cluster.join(w2);
}

/// Each kubelet calls the API, and the API calls each kubelet.
#[track_caller]
fn assert_leases_renew(cluster: &BalancedCluster) {
    for name in cluster.machines.iter().map(Machine::name) {
        let lease = cluster.kubectl(&format!(
            "-n kube-node-lease get lease {name} -o jsonpath={{.spec.renewTime}}"
        ));
        let first = lease.until_success().stdout;
        cluster
            .kubectl(&format!("get --raw /api/v1/nodes/{name}/proxy/healthz"))
            .until_success();
        eventually("its lease is renewed", || {
            (lease.until_success().stdout != first)
                .then_some(())
                .ok_or(name)
        });
    }
}

#[track_caller]
fn gains_a_san(cluster: &BalancedCluster) {
    let (cp1, site) = (cluster.machine("cp1"), &cluster.site);
    let servers = || cp1.run("pgrep -f '^(etcd|kube-apiserver) '");
    let running = servers();
    edit(
        site,
        "name = \"cp1\"",
        "name = \"cp1\"\nextra-sans = [\"api.lab.example\"]",
    );
    succeeds(cluster, "apply --yes")
        .outcome
        .says("add api.lab.example to `apiServer.certSANs`");
    let served = "openssl s_client -connect 10.1.0.11:6443 </dev/null 2>/dev/null | openssl x509 -noout -ext subjectAltName";
    cp1.sh(served).run().says("api.lab.example");
    assert_eq!(running, servers());
    assert!(applied(&succeeds(cluster, "apply")).is_empty());
}

#[track_caller]
fn start_a_pod(cluster: &BalancedCluster) {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "old"}, "spec": {"nodeName": "w1", "hostNetwork": true,
        "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "lab.example/pause:1", "imagePullPolicy": "Never"}]}});
    cluster
        .kubectl("create -f -")
        .stdin(pod.to_string())
        .run()
        .success();
    cluster
        .kubectl("wait --for=condition=Ready pod/old")
        .until_success();
}

#[test]
fn kubeadms_own_cluster_is_adopted_gains_a_san_and_is_rotated() {
    let Some(cluster) = adopted() else { return };
    gains_a_san(&cluster);
    start_a_pod(&cluster);

    through_a_rotation(cluster, |cluster| {
        let (site, rotate) = (&cluster.site, "ca rotate --apply --yes");
        let stranger = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w9"}}"#;
        cluster
            .kubectl("create -f -")
            .stdin(stranger)
            .run()
            .success();
        certspan(site, rotate)
            .report()
            .finding("rotation-blocked")
            .says("lacks the Node w9");
        assert!(!site.lab.path("certs/ca/kubernetes/next.crt").exists());
        cluster.kubectl("delete node w9").run().success();

        let held = certspan(site, rotate).report();
        let finding = held
            .finding("rotation-blocked")
            .says("1 pod started before")
            .says("default/old");
        cluster.machine("cp1").run(&format!(
            "export KUBECONFIG={DIR}/admin.conf; {}",
            finding.quoted_in_fix()[0]
        ));
        succeeds(cluster, rotate).assert_findings(&[], &[]);

        // kubeadm can still renew, with the keys that it left, and keeps the SAN.
        let renew = "cp -a /etc/kubernetes/pki /run/pki; for name in apiserver etcd-peer front-proxy-client; do kubeadm certs renew $name --cert-dir /run/pki; done
                     cd /run/pki; openssl verify -CAfile etcd/ca.crt etcd/peer.crt; openssl x509 -in apiserver.crt -noout -ext subjectAltName";
        cluster
            .machine("cp1")
            .sh(renew)
            .run()
            .success()
            .says("api.lab.example");
    });
}

#[test]
#[ignore = "slow"]
fn with_kubelet_certs_it_is_killed_in_each_stage() {
    let Some(cluster) = installed("kubelet-certs") else {
        return;
    };
    let once_a_stage = r#"case "$host $line" in "cp2 restart "*)
        if mkdir "killed.$(cksum < certs/state.json | cut -d' ' -f1)" 2>/dev/null; then pass; kill -KILL $PPID; sleep 1; exit; fi ;; esac"#;
    through_a_rotation(cluster, |cluster| {
        let (last, kills) = until_it_ends(&cluster.site, "ca rotate --apply --yes", once_a_stage);
        last.report().assert_findings(&[], &[]);
        assert!(kills >= 3, "{kills}");
    });
}

#[test]
#[ignore = "slow"]
fn with_an_external_ca() {
    let Some(cluster) = installed("external-ca") else {
        return;
    };
    start_a_pod(&cluster);
    through_a_rotation(cluster, |cluster| {
        let held = certspan(&cluster.site, "ca rotate --apply --yes").report();
        held.finding("rotation-blocked").says("default/old");
        succeeds(cluster, "ca rotate --apply --yes --ignore-pods").assert_findings(&[], &[]);
        assert!(
            !cluster
                .machine("cp1")
                .path(&format!("{DIR}/pki/ca.key"))
                .exists()
        );
    });
}

#[test]
#[ignore = "slow"]
fn a_kubelet_that_serves_under_the_old_ca_holds_the_last_stage() {
    let Some(cluster) = bare(&["cp1"]) else {
        return;
    };
    let checks = json!({"apiServer": {"extraArgs": [{"name": "kubelet-certificate-authority", "value": format!("{DIR}/pki/ca.crt")}]}});
    cluster.start(checks, json!({"serverTLSBootstrap": true}));
    let (site, cp1) = (&cluster.site, cluster.machine("cp1"));
    let serving = "/var/lib/kubelet/pki/kubelet-server-current.pem";
    let approve = format!(
        "export KUBECONFIG={DIR}/admin.conf; kubectl certificate approve $(kubectl get csr -o name); test -e {serving}"
    );
    cp1.sh(&approve).until_success();
    certspan(site, "adopt --ssh cp1").until_success();

    let rotate = "ca rotate --apply --yes";
    let held = certspan(site, rotate).report();
    (held.finding("rotation-blocked"))
        .says("the kubelet of cp1 serves a certificate from the old CA")
        .has("fix", &format!("delete {serving} and restart the kubelet"));
    assert_leases_renew(&cluster);

    cp1.run(&format!("rm {serving}; systemctl restart kubelet"));
    cp1.sh(&approve).until_success();
    succeeds(&cluster, rotate).assert_findings(&[], &[]);
    assert_leases_renew(&cluster);
}

/// Does what each step of a report says, by its data and its command.
#[track_caller]
fn follow(cluster: &BalancedCluster, report: &Report) {
    for step in report.list("steps") {
        let (task, command) = (&step["task"], step["command"].as_str());
        let text = |key: &str| task[key].as_str().unwrap();
        let nodes = step["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| cluster.machine(name.as_str().unwrap()));
        for machine in nodes {
            match (text("do"), command) {
                ("copy-folders", _) => drop(machine.run(&format!(
                    "cp -r --remove-destination certs/nodes/{}/. {}",
                    machine.name(),
                    text("dir")
                ))),
                ("copy-file", _) => drop(machine.run(&format!(
                    "cp --remove-destination certs/{} {}",
                    text("from"),
                    text("to")
                ))),
                ("delete-files", _) => drop(machine.run(&format!("rm -f {DIR}/pki/ca-signer.crt"))),
                (_, Some(command)) => {
                    machine.sh(command).until_success();
                    machine
                        .sh("certspan doctor --ignore restart-needed")
                        .until_success();
                }
                _ => {}
            }
        }
        if text("do") == "validate" {
            certspan(
                &cluster.site,
                command.unwrap().trim_start_matches("certspan "),
            )
            .run()
            .success();
        }
    }
}

#[track_caller]
fn by_the_printed_steps(cluster: Option<BalancedCluster>) {
    let Some(cluster) = cluster else { return };
    through_a_rotation(cluster, |cluster| {
        follow(cluster, &succeeds(cluster, "issue"));
        for _ in 1..=4 {
            let stage = certspan(&cluster.site, "ca rotate --format json").until_success();
            follow(cluster, &stage.never_says("etcd.env").report());
        }
    });
}

#[test]
#[ignore = "slow"]
fn by_hand_in_the_default_mode() {
    by_the_printed_steps(adopted());
}

#[test]
#[ignore = "slow"]
fn by_hand_with_kubelet_certs() {
    by_the_printed_steps(installed("kubelet-certs"));
}

#[test]
#[ignore = "slow"]
fn by_hand_with_an_external_ca() {
    by_the_printed_steps(installed("external-ca"));
}

#[test]
#[ignore = "slow"]
fn with_external_etcd_it_is_adopted_renewed_repaired_and_rotated() {
    let Some(cluster) = bare(&["cp1", "w1"]) else {
        return;
    };
    let (site, e1) = (&cluster.site, cluster.site.machine("e1", 31));
    let config = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.0", "encryptionAlgorithm": "ECDSA-P256"});
    site.lab.write("etcd.yaml", config.to_string());
    e1.write("/etc/systemd/system/etcd.service", EXTERNAL);
    e1.run(&format!(
        "for name in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do kubeadm init phase certs $name --config etcd.yaml; done
         tar -C {DIR} -cf client.tar pki/etcd/ca.crt pki/apiserver-etcd-client.crt pki/apiserver-etcd-client.key; rm {DIR}/pki/apiserver-*; systemctl start etcd"
    ));
    let (cp1, w1) = (cluster.machine("cp1"), cluster.machine("w1"));
    cp1.run(&format!("mkdir -p {DIR}; tar -C {DIR} -xf client.tar"));
    let external: Value = json!({"endpoints": ["https://10.1.0.31:2379"], "caFile": format!("{DIR}/pki/etcd/ca.crt"),
        "certFile": format!("{DIR}/pki/apiserver-etcd-client.crt"), "keyFile": format!("{DIR}/pki/apiserver-etcd-client.key")});
    cluster.start(json!({"etcd": {"external": external}}), json!({}));
    certspan(site, "adopt --ssh cp1")
        .run()
        .exits(2)
        .says("external etcd, at https://10.1.0.31:2379");
    adopt(
        &cluster,
        std::slice::from_ref(&e1),
        "--ssh cp1 --ssh e1 --ssh w1",
    );
    gains_a_san(&cluster);

    let in_use = || w1.run("openssl x509 -in /var/lib/kubelet/pki/kubelet-client-current.pem");
    let old = in_use();
    succeeds(&cluster, "apply --renew --yes")
        .outcome
        .says("On w1: install /var/lib/kubelet/pki/kubelet-client-current.pem; restart kubelet");
    assert_ne!(old, in_use());

    // Every certificate runs out while the hosts are off.
    let file = site.lab.read("cluster.toml");
    site.lab.write(
        "cluster.toml",
        format!("{file}[keys]\nleaf-validity = '8s'\n"),
    );
    [cp1, w1].iter().for_each(|machine| {
        drop(machine.run("systemctl stop kubelet; pkill -KILL -f '^kube-' || true"))
    });
    e1.run("systemctl stop etcd");
    succeeds(&cluster, "apply --renew --yes --files-only");
    site.lab.write("cluster.toml", file);
    eventually("they expire", || {
        w1.sh("! openssl x509 -checkend 0 -in /var/lib/kubelet/pki/kubelet-client-current.pem")
            .run()
            .ok()
    });
    e1.run("systemctl start etcd");
    [cp1, w1]
        .iter()
        .for_each(|machine| drop(machine.run("systemctl start kubelet")));
    w1.wait_for_log("kubelet", "expired");
    cluster.kubectl("get nodes").run().failure();
    succeeds(&cluster, "apply --yes").assert_findings(&[], &[]);
    assert_leases_renew(&cluster);
    cluster
        .kubectl("wait --for=condition=Ready node --all")
        .until_success();

    through_a_rotation(cluster, |cluster| {
        drop(succeeds(cluster, "ca rotate --apply --yes"))
    });
}

const EXTERNAL: &str = "[Service]
Restart=always
WorkingDirectory=/etc/kubernetes/pki/etcd
ExecStart=/usr/local/sbin/etcd --name=e1 --data-dir=/var/lib/etcd --client-cert-auth --peer-client-cert-auth \\
  --listen-client-urls=https://10.1.0.31:2379 --advertise-client-urls=https://10.1.0.31:2379 \\
  --listen-peer-urls=https://10.1.0.31:2380 --initial-advertise-peer-urls=https://10.1.0.31:2380 --initial-cluster=e1=https://10.1.0.31:2380 \\
  --cert-file=server.crt --key-file=server.key --trusted-ca-file=ca.crt --peer-cert-file=peer.crt --peer-key-file=peer.key --peer-trusted-ca-file=ca.crt
";
