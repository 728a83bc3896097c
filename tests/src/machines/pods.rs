//! What a kubeadm cluster needs to run certspan's own pods.

use std::fs;

use super::images::{self, Image};
use super::{KubeadmCluster, Machine};
use crate::{certspan_binary, operator_binary, repository};

impl KubeadmCluster {
    /// Gives both nodes the image that the manifests name: this build's programs, with the user and
    /// the entry point of `deploy/Containerfile`.
    #[track_caller]
    pub fn load_certspans_image(&self) {
        let recipe = fs::read_to_string(repository().join("deploy/Containerfile")).unwrap();
        let value = |key| {
            recipe
                .lines()
                .find_map(|line| line.strip_prefix(key))
                .unwrap()
        };
        let image = Image {
            name: format!("docker.io/library/certspan:{}", env!("CARGO_PKG_VERSION")),
            programs: vec![
                (certspan_binary(), "certspan"),
                (operator_binary(), "certspan-operator"),
            ],
            entrypoint: serde_json::from_str(value("ENTRYPOINT ")).unwrap(),
            user: value("USER ").into(),
        };
        images::build(&[image], &self.site.lab.path("certspan.tar"));
        self.cp1.run(&format!(
            "ctr -n k8s.io images export pause.tar {}/{}",
            images::REPOSITORY,
            images::PAUSE
        ));
        self.w1.run("ctr -n k8s.io images import pause.tar");
        for machine in [&self.cp1, &self.w1] {
            machine.run("ctr -n k8s.io images import certspan.tar");
        }
    }
}

impl Machine {
    /// A network with room for one pod, and a way from it to the `kubernetes` Service, as a CNI
    /// plugin and kube-proxy would give. The API server must run on this machine.
    #[track_caller]
    pub fn start_pod_network(&self) {
        for name in ["one-pod", "loopback"] {
            self.write(&format!("/var/lib/cni/bin/{name}"), PLUGIN);
        }
        let network = r#"{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "one-pod"}]}"#;
        self.write("/etc/cni/net.d/10-lab.conflist", network);
        self.run(&format!(
            r#"chmod +x /var/lib/cni/bin/*
            printf '[plugins."io.containerd.grpc.v1.cri".cni]\nbin_dir = "/var/lib/cni/bin"\n' >> /etc/containerd/config.toml
            systemctl restart containerd
            nft 'add table ip services; add chain ip services in {{ type nat hook prerouting priority -100; }}
                 add rule ip services in ip daddr 10.96.0.1 tcp dport 443 dnat to 10.1.0.{}:6443'"#,
            self.last
        ));
    }
}

const PLUGIN: &str = r#"#!/bin/sh -e
PATH=/usr/sbin:/usr/bin
cat > /dev/null
inside="nsenter --net=$CNI_NETNS ip"
case $CNI_COMMAND:${0##*/} in
ADD:loopback) $inside link set lo up; echo '{"cniVersion": "0.3.1"}' ;;
ADD:*)
    $inside link add eth0 type veth peer name pod netns 1
    ip address add 10.244.0.1/24 dev pod; ip link set pod up
    $inside address add 10.244.0.2/24 dev eth0; $inside link set eth0 up
    $inside route add default via 10.244.0.1
    echo "{\"cniVersion\": \"0.4.0\", \"interfaces\": [{\"name\": \"eth0\", \"sandbox\": \"$CNI_NETNS\"}],
           \"ips\": [{\"version\": \"4\", \"address\": \"10.244.0.2/24\", \"interface\": 0}]}" ;;
DEL:one-pod) $inside link delete eth0 2> /dev/null || true ;;
esac
"#;
