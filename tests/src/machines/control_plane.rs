//! A Kubernetes cluster behind a load balancer, for kubeadm to start a node at a time.

use serde_json::{Value, json};

use super::kubeadm::{cluster_configuration, kubelet_configuration, prepare};
use super::{Machine, Site};
use crate::{Command, Process, eventually, go_program};

/// Its Nodes are Ready, though they have no pod network.
pub struct BalancedCluster {
    /// `cp1` first.
    pub machines: Vec<Machine>,
    _balancer: Process,
    pub site: Site,
}

impl BalancedCluster {
    pub const ENDPOINT: &str = "10.1.0.99:6443";

    /// Hosts like `cp1` and `w2`, with a kubelet that waits for kubeadm.
    #[track_caller]
    pub fn bare(site: Site, names: &[&str]) -> Self {
        let backends = [Self::ENDPOINT, "10.1.0.11:6443", "10.1.0.12:6443"];
        let balancer = site
            .desk
            .command(go_program("balancer"))
            .args(backends)
            .spawn();
        balancer.wait_for_log("listening");
        let mut cluster = Self {
            machines: Vec::new(),
            _balancer: balancer,
            site,
        };
        names.iter().for_each(|name| cluster.add(name));
        cluster
    }

    #[track_caller]
    pub fn add(&mut self, name: &str) {
        let number: u8 = name[name.len() - 1..].parse().unwrap();
        let machine = self
            .site
            .machine(name, number + if name.starts_with("cp") { 10 } else { 20 });
        machine.write(
            "/etc/cni/net.d/none.conflist",
            r#"{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}"#,
        );
        prepare(&machine, true);
        self.machines.push(machine);
    }

    pub fn machine(&self, name: &str) -> &Machine {
        self.machines
            .iter()
            .find(|machine| machine.name() == name)
            .unwrap()
    }

    /// `kubeadm init`, and then every join. The two values add to kubeadm's and the kubelet's configuration.
    #[track_caller]
    pub fn start(&self, cluster: Value, kubelet: Value) {
        let cp1 = &self.machines[0];
        let has_files = cp1.path("/etc/kubernetes/admin.conf").exists();
        let init = json!({"apiVersion": API, "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "10.1.0.11"},
                          "certificateKey": KEY, "skipPhases": ["preflight", "addon"], "nodeRegistration": {"imagePullPolicy": "Never"}});
        let cluster = merged(
            merged(
                cluster_configuration(),
                json!({"controlPlaneEndpoint": Self::ENDPOINT}),
            ),
            cluster,
        );
        let documents = [init, cluster, merged(kubelet_configuration(), kubelet)];
        self.site.lab.write(
            "kubeadm.yaml",
            documents
                .map(|document| format!("{document}\n"))
                .join("---\n"),
        );
        let shares = !has_files && self.machines.iter().any(|machine| machine.name() == "cp2");
        cp1.sh(&format!(
            "kubeadm init --config kubeadm.yaml --upload-certs={shares}"
        ))
        .limit(5 * crate::PATIENCE)
        .run()
        .success();
        self.machines[1..]
            .iter()
            .for_each(|machine| self.join(machine));
    }

    /// By a token, and by the CA that cluster-info holds.
    #[track_caller]
    pub fn join(&self, machine: &Machine) {
        let command = self.machines[0]
            .sh("kubeadm token create --print-join-command")
            .until_success()
            .stdout;
        let after = |flag: &str| {
            Vec::from_iter(
                command
                    .split(flag)
                    .skip(1)
                    .filter_map(|rest| rest.split_whitespace().next()),
            )
        };
        let token = json!({"apiServerEndpoint": Self::ENDPOINT, "token": after("--token ")[0], "caCertHashes": after("-hash ")});
        let mut join = json!({"apiVersion": API, "kind": "JoinConfiguration", "discovery": {"bootstrapToken": token},
                              "skipPhases": ["preflight"], "nodeRegistration": {"imagePullPolicy": "Never"}});
        if machine.name().starts_with("cp") {
            join["controlPlane"] = json!({"localAPIEndpoint": {"advertiseAddress": format!("10.1.0.{}", machine.last)}});
            if !machine.path("/etc/kubernetes/admin.conf").exists() {
                join["controlPlane"]["certificateKey"] = KEY.into();
            }
        }
        self.site.lab.write("join.yaml", join.to_string());
        machine
            .sh("kubeadm join --config join.yaml")
            .limit(5 * crate::PATIENCE)
            .run()
            .success();
        let ready = format!(
            "wait --for=condition=Ready --timeout=5s node/{}",
            machine.name()
        );
        eventually("the Node is Ready", || self.kubectl(&ready).run().ok());
    }

    pub fn kubectl(&self, words: &str) -> Command {
        self.machines[0].sh(&format!(
            "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 10s {words}"
        ))
    }
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap_or_default());
    base
}

const API: &str = "kubeadm.k8s.io/v1beta4";
/// With which kubeadm passes its CAs on to a second control-plane node.
const KEY: &str = "0000000000000000000000000000000000000000000000000000000000000001";
