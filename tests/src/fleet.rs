//! A large Kubernetes cluster on loopback addresses, and its kubelets as Go servers.

use crate::{Command, Process};

/// The CA, certificate and key that the API server calls kubelets with.
pub const CALLER: [&str; 3] = [
    "certs/nodes/n0/pki/ca.crt",
    "certs/nodes/n0/pki/apiserver-kubelet-client.crt",
    "certs/nodes/n0/pki/apiserver-kubelet-client.key",
];

/// Nodes `n0` and on, with `kubelet-certs`. The first three are the control plane.
pub fn cluster_file(nodes: usize) -> String {
    let head = "version = 1\nname = 'fleet'\nprofile = 'kubeadm'\nkubernetes.kubelet-certs = true\n\
                networks = [{ name = 'machine', cidr = '127.1.0.0/16' }]\n";
    let node = |index| {
        let role = match index {
            ..3 => "extra-sans = ['127.0.0.1']",
            _ => "role = 'worker'",
        };
        let address = address(index);
        format!("[[nodes]]\nname = 'n{index}'\naddresses = ['{address}']\n{role}\n")
    };
    (0..nodes).map(node).fold(head.into(), |a, b| a + &b)
}

/// `ADDRESS:PORT` of a node's kubelet.
pub fn kubelet(index: usize) -> String {
    format!("{}:10250", address(index))
}

/// Has `tests/go/peer` serve the kubelets in `certs`. The `silent` ones accept, and say nothing.
pub fn serve(peer: Command, nodes: usize, silent: usize) -> Process {
    let serve = peer.args(["serve", "certs", &silent.to_string()]);
    let servers = serve.args((0..nodes).map(kubelet)).spawn();
    servers.wait_for_log("listening");
    servers
}

fn address(index: usize) -> String {
    format!("127.1.{}.{}", index / 250, index % 250 + 1)
}
