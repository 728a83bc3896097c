//! The example operator, under its own RBAC, against real kube-apiserver and etcd.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan_tests::{
    ApiServer, Command, Etcd, Host, Lab, OPERATOR, Process, eventually, lab, operator_binary,
    repository,
};
use serde_json::{Value, json};

use super::CLUSTER;

#[test]
fn the_operator_converges_through_changes_conflicts_and_a_restart() {
    let lab = lab!("kube-apiserver", "kubectl", "openssl", OPERATOR);
    let (mut kube, _etcd) = Kube::start(&lab);
    kube.accepts_the_manifests();
    let hosts = [1, 2, 3].map(|n| {
        let addresses = [format!("10.1.0.1{n}/24"), format!("10.2.0.1{n}/24")];
        lab.host(&format!("cp{n}"), &[&addresses[0], &addresses[1]])
    });
    lab.host("boot", &["10.1.0.9/24"]);
    let bootstrap = "nodes = [{ name = 'boot', role = 'bootstrap', addresses = ['10.1.0.9'] }]";
    lab.write("etcd.toml", format!("{CLUSTER}{bootstrap}"));

    // Two race from nothing, and someone else's object is in their way.
    kube.admin(["create", "configmap", "lab-endpoints"])
        .run()
        .success();
    kube.set_node("cp1", &["10.1.0.11", "192.0.2.1"]);
    kube.set_node("cp2", &["10.1.0.12"]);
    kube.set_node("w1", &["10.1.0.50"]);
    let unlabel = ["label", "node/w1", "node-role.kubernetes.io/control-plane-"];
    kube.admin(unlabel).run().success();
    let typo = kube.operator(&lab).arg("--createca").run();
    typo.exits(2).says("--createca is not a store");
    let mut unbidden = kube.operator(&lab).spawn();
    kube.wait_for_event("add --create-ca");
    unbidden.terminate().success().says("certspan-etcd");
    let mut operators = [(); 2].map(|()| kube.operator(&lab).arg("--create-ca").spawn());
    kube.wait_for_peers(&[
        ("boot", "10.1.0.9"),
        ("cp1", "10.1.0.11"),
        ("cp2", "10.1.0.12"),
    ]);
    operators[0].wait_for_log("\"lab-endpoints\" already exists");
    kube.admin(["delete", "configmap", "lab-endpoints"])
        .run()
        .success();
    let trust = kube.objects()["lab-ca"]["data"]["ca.crt"].clone();
    kube.set_node("cp3", &["10.1.0.13", "10.1.0.11", "10.1.0.50"]);
    kube.wait_for_event("cp3 reports 10.1.0.50, which is not certified for it: another Node");
    kube.wait_for_event("cp3 reports 10.1.0.11, which is not certified for it: it is cp1's");
    kube.wait_for_event("nothing listens on");
    operators[1].terminate().success();
    let operator = &operators[0];

    // etcd starts from the Secrets, without the bootstrap node, which is then forgotten.
    let members = [
        ("cp1", "10.1.0.11"),
        ("cp2", "10.1.0.12"),
        ("cp3", "10.1.0.13"),
    ];
    let etcds = kube.start_etcd(&lab, &hosts, &members);
    kube.touch();
    kube.wait_for_peers(&members);
    kube.wait_for_event("ended: error[unreachable]");
    kube.audit_is_clean(&lab);

    let untouched = kube.objects()["lab-cp1-peer"].clone();
    kube.set_node("cp2", &["10.1.0.12", "10.2.0.12"]);
    kube.wait_for_peers(&[members[0], ("cp2", "10.1.0.12 10.2.0.12"), members[2]]);
    kube.wait_for_event("clients that dial 10.2.0.12 will refuse cp2");
    assert_eq!(kube.objects()["lab-cp1-peer"], untouched);
    drop(etcds);

    kube.server.restart();
    kube.server.wait_until_ready();
    kube.admin(["delete", "node/cp3", "secret/lab-cp1-server"])
        .run()
        .success();
    kube.wait_for_peers(&[members[0], ("cp2", "10.1.0.12 10.2.0.12")]);
    let objects = kube.objects();
    let endpoints = &objects["lab-endpoints"]["data"]["ETCDCTL_ENDPOINTS"];
    assert_eq!(endpoints, "https://10.1.0.11:2379,https://10.1.0.12:2379");
    assert_eq!(objects["lab-ca"]["data"]["ca.crt"], trust);
    let _etcds = kube.start_etcd(&lab, &hosts[..2], &members[..2]);
    let put = "etcdctl --endpoints https://10.2.0.12:2379 --cacert ca.crt --cert client.crt \
               --key client.key put a b";
    hosts[0].sh(put).dir(hosts[0].dir()).until_success();
    kube.audit_is_clean(&lab);

    kube.settle(operator);
    let quiet = || {
        (
            kube.objects(),
            kube.events(),
            operator.log().matches("done:").count(),
        )
    };
    let before = quiet();
    kube.settle(operator);
    assert!(quiet() == before, "{}", operator.log());

    kube.admin(["delete", "secret", "lab-store"])
        .run()
        .success();
    kube.wait_for_event("a second CA is never made");
    assert_eq!(kube.objects()["lab-ca"], objects["lab-ca"]);
    operators[0].terminate().success().never_says("PRIVATE KEY");
}

/// A control plane of its own, so that the operator's etcd may come and go.
struct Kube {
    host: Host,
    server: ApiServer,
    admin: Command,
}

const NAMESPACE: &str = "--namespace=certspan-etcd";

impl Kube {
    fn start(lab: &Lab) -> (Self, Etcd) {
        let host = lab.host("api", &["10.1.0.2/24", "10.2.0.2/24"]);
        let init = "init --profile kubeadm --network machine=10.1.0.0/24 --node api=10.1.0.2";
        lab.certspan(init.split(' ')).run().success();
        lab.certspan(["issue", "--create-ca"]).run().success();
        let folder = lab.path("certs/nodes/api");
        let etcd = Etcd::start_stacked(&host, &folder, &[("api", "10.1.0.2")]);
        let server = ApiServer::start(&host, &folder, "10.1.0.2");
        let admin = host
            .kubectl(folder.join("super-admin.conf"))
            .dir(repository());
        let kube = Self {
            host,
            server,
            admin,
        };
        kube.server.wait_until_ready();
        kube.admin(["apply", "-f", "pki/examples/operator/rbac.yaml"])
            .run()
            .success();

        let token = kube
            .admin(["create", "token", "certspan-operator"])
            .run()
            .success();
        let cluster = json!({
            "server": "https://10.1.0.2:6443", "certificate-authority": folder.join("pki/ca.crt"),
        });
        let context = json!({ "cluster": "a", "user": "a", "namespace": "certspan-etcd" });
        let config = json!({
            "current-context": "a",
            "clusters": [{ "name": "a", "cluster": cluster }],
            "users": [{ "name": "a", "user": { "token": token.stdout.trim() } }],
            "contexts": [{ "name": "a", "context": context }],
        });
        lab.write("operator.conf", config.to_string());
        let operator = kube.host.kubectl(lab.path("operator.conf"));
        for denied in ["get secrets -n kube-system", "delete node cp1"] {
            operator
                .clone()
                .args(denied.split(' '))
                .run()
                .failure()
                .says("Forbidden");
        }
        (kube, etcd)
    }

    fn accepts_the_manifests(&self) {
        let apply = |args: &str| self.admin.clone().arg("apply").args(args.split(' '));
        apply("-f deploy/kubernetes/namespace.yaml").run().success();
        let all = "--dry-run=server --validate=strict --warnings-as-errors \
                   -f deploy/kubernetes -f pki/examples/operator";
        let outcome = apply(all).run().success();
        outcome
            .says("daemonset")
            .says("job.batch")
            .says("deployment");
    }

    fn operator(&self, lab: &Lab) -> Command {
        let operator = self.host.command(operator_binary()).arg("etcd.toml");
        operator.env("KUBECONFIG", lab.path("operator.conf"))
    }

    fn admin<const N: usize>(&self, args: [&str; N]) -> Command {
        self.admin.clone().arg(NAMESPACE).args(args)
    }

    fn set_node(&self, name: &str, addresses: &[&str]) {
        let addresses = addresses
            .iter()
            .map(|a| json!({ "type": "InternalIP", "address": a }));
        let labels = json!({ "node-role.kubernetes.io/control-plane": "" });
        let node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels },
            "status": { "addresses": Value::from_iter(addresses) },
        });
        let create = self.admin(["create", "-f", "-"]).stdin(node.to_string());
        if create.run().holds("AlreadyExists") {
            let replace = self.admin(["replace", "--subresource=status", "-f", "-"]);
            replace.stdin(node.to_string()).run().success();
        }
    }

    /// Wakes the operator, as a kubelet's heartbeat does.
    fn touch(&self) {
        let beat = format!("beat={}", fastrand::u64(..));
        self.admin(["annotate", "--overwrite", "node/cp1", &beat])
            .run()
            .success();
    }

    /// Waits for a whole round that began after now.
    fn settle(&self, operator: &Process) {
        let rounds = || operator.log().matches("round ended").count();
        let goal = rounds() + 2;
        eventually("two rounds end", || {
            self.touch();
            (rounds() >= goal).then_some(()).ok_or("fewer have")
        });
    }

    fn objects(&self) -> BTreeMap<String, Value> {
        let list = self
            .admin(["get", "secrets,configmaps", "-o", "json"])
            .run();
        let items = list.success().json()["items"].as_array().unwrap().clone();
        let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
        items.into_iter().map(|item| (name(&item), item)).collect()
    }

    fn events(&self) -> String {
        let notes = "jsonpath={range .items[*]}{.message}{'\\n'}{end}";
        self.admin(["get", "events", "-o", notes])
            .run()
            .success()
            .stdout
    }

    #[track_caller]
    fn wait_for_event(&self, text: &str) {
        eventually(&format!("an Event says {text:?}"), || {
            let events = self.events();
            events.contains(text).then_some(()).ok_or(events)
        });
    }

    /// Exactly these nodes have Secrets, and OpenSSL finds exactly these addresses in them.
    #[track_caller]
    fn wait_for_peers(&self, nodes: &[(&str, &str)]) {
        let wanted = Vec::from_iter(nodes.iter().flat_map(|(node, addresses)| {
            ["peer", "server"].map(|role| format!("lab-{node}-{role} {addresses}"))
        }));
        eventually("the Secrets converge", || {
            let mut found = Vec::new();
            for (name, object) in self.objects() {
                if name.ends_with("-peer") || name.ends_with("-server") {
                    let read = Command::new("openssl").args(["x509", "-noout", "-text"]);
                    let text = read
                        .stdin(decode(&object, "tls.crt"))
                        .run()
                        .success()
                        .stdout;
                    let words = text.split(|c: char| c == ',' || c.is_whitespace());
                    let addresses = words.filter_map(|word| word.strip_prefix("Address:"));
                    let mut own = Vec::from_iter(addresses.filter(|a| a.starts_with("10.")));
                    own.sort_unstable();
                    found.push(format!("{name} {}", own.join(" ")));
                }
            }
            (found == wanted).then_some(()).ok_or(found.join("\n"))
        });
    }

    fn start_etcd(&self, lab: &Lab, hosts: &[Host], members: &[(&str, &str)]) -> Vec<Etcd> {
        let objects = self.objects();
        let etcds = Vec::from_iter(hosts.iter().map(|host| {
            let save = |file: &str, bytes: Vec<u8>| lab.write(host.dir().join(file), bytes);
            for role in ["server", "peer", "client"] {
                let secret = &objects[&format!("lab-{}-{role}", host.name())];
                save(&format!("{role}.crt"), decode(secret, "tls.crt"));
                save(&format!("{role}.key"), decode(secret, "tls.key"));
            }
            for bundle in ["ca", "peer-ca"] {
                let text = objects[&format!("lab-{bundle}")]["data"]["ca.crt"].as_str();
                save(&format!("{bundle}.crt"), text.unwrap().into());
            }
            let files = ["server", "peer", "ca.crt", "peer-ca.crt"];
            Etcd::start_on_two_cas(host, host.dir(), members, files)
        }));
        etcds.iter().for_each(Etcd::wait_until_ready);
        etcds
    }

    #[track_caller]
    fn audit_is_clean(&self, lab: &Lab) {
        let dump = self
            .admin(["get", "secrets,configmaps", "-A", "-o", "json"])
            .run()
            .success();
        let report = lab.certspan(["audit", "-"]).stdin(dump.stdout).report();
        assert!(report.assert_clean().list("certificates").len() > 6);
    }
}

fn decode(secret: &Value, key: &str) -> Vec<u8> {
    STANDARD
        .decode(secret["data"][key].as_str().unwrap())
        .unwrap()
}
