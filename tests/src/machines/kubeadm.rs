//! A cluster that kubeadm alone has made, with containerd and real kubelets.

use serde_json::{Value, json};

use super::images::{self, PAUSE, REPOSITORY};
use super::{Machine, Site};
use crate::{Command, eventually};

/// One control-plane node and one worker, with no pod network and no addons.
pub struct KubeadmCluster {
    pub cp1: Machine,
    pub w1: Machine,
    pub site: Site,
}

impl KubeadmCluster {
    #[track_caller]
    pub fn running(site: Site) -> Self {
        let [cp1, w1] = [("cp1", 11), ("w1", 21)].map(|(name, last)| site.machine(name, last));
        prepare(&cp1, true);
        prepare(&w1, false);
        let mut cluster = cluster_configuration();
        for server in ["controllerManager", "scheduler"] {
            cluster[server] = json!({"extraArgs": [{"name": "leader-elect", "value": "false"}]});
        }
        let documents = [
            json!({"apiVersion": cluster["apiVersion"], "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": "10.1.0.11"},
                   "skipPhases": ["preflight", "addon"], "nodeRegistration": {"imagePullPolicy": "Never"}}),
            cluster,
            kubelet_configuration(),
        ];
        site.lab.write(
            "kubeadm.yaml",
            documents
                .map(|document| format!("{document}\n"))
                .join("---\n"),
        );
        cp1.run("kubeadm init --config kubeadm.yaml");
        let join = cp1.run("kubeadm token create --print-join-command");
        w1.run(&format!("{} --ignore-preflight-errors=all", join.trim()));
        let cluster = Self { cp1, w1, site };
        eventually("the worker has joined", || {
            cluster
                .kubectl("get --raw /api/v1/nodes/w1/proxy/healthz")
                .run()
                .ok()
        });
        cluster
    }

    pub fn kubectl(&self, words: &str) -> Command {
        self.cp1.sh(&format!(
            "kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 2s {words}"
        ))
    }
}

/// Gives a machine containerd and a kubelet, as kubeadm's packages would.
#[track_caller]
pub(super) fn prepare(machine: &Machine, with_images: bool) {
    machine.write(
        "/etc/containerd/config.toml",
        CONTAINERD.replace("PAUSE", &format!("{REPOSITORY}/{PAUSE}")),
    );
    machine.write("/etc/systemd/system/containerd.service", "[Service]\nType=notify\nDelegate=yes\nKillMode=process\nExecStart=/usr/local/sbin/containerd\n");
    machine.write(
        "/etc/systemd/system/kubelet.service",
        "[Service]\nExecStart=/usr/local/sbin/kubelet\nRestart=always\nRestartSec=2\n",
    );
    machine.write(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
        DROP_IN,
    );
    machine.run("systemctl daemon-reload; systemctl start containerd");
    if with_images {
        machine.run(&format!(
            "ctr -n k8s.io images import {}",
            images::archive(&version()).display()
        ));
    }
}

pub(super) fn cluster_configuration() -> Value {
    json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": version(), "imageRepository": REPOSITORY,
           "encryptionAlgorithm": "ECDSA-P256", "etcd": {"local": {"imageTag": version()}}})
}

pub(super) fn kubelet_configuration() -> Value {
    json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
                   "failCgroupV1": false, "failSwapOn": false, "oomScoreAdj": 0, "protectKernelDefaults": true,
                   "makeIPTablesUtilChains": false, "imageGCHighThresholdPercent": 100, "fileCheckFrequency": "1s",
                   "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%", "nodefs.inodesFree": "0%"}})
}

fn version() -> String {
    let printed = Command::new("kubeadm")
        .args(["version", "-o", "short"])
        .run()
        .success();
    printed.stdout.trim().to_owned()
}

const CONTAINERD: &str = r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
                    "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "PAUSE"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
"#;

/// As kubeadm's packages have it.
const DROP_IN: &str = r#"[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/local/sbin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#;
