//! The kubelet's own certificates, which `kubeadm certs renew` leaves alone.

use crate::base::text::shell_word;
use crate::model::files::paths;
use crate::x509::{Certificate, Purpose};

/// How to replace `certificate`, which is in `path`, if its name or its subject makes it a kubelet's.
pub(crate) fn kubelet_renewal(path: &str, certificate: &Certificate) -> Option<String> {
    let (file, node) = (paths::file_of(path), node_of(certificate));
    let name = paths::file_name(file);
    let is_server = name.starts_with("kubelet-server-") || !certificate.allows(Purpose::Client);
    Some(match name {
        "client-kubelet.crt" | "serving-kubelet.crt" => {
            "restart k3s or RKE2 on that node, which then fetches a new one from its server".into()
        }
        "kubelet.crt" if is_self_made(certificate) => format!(
            "the kubelet made this one itself, and never renews it: move {file} and its key aside, \
             and restart the kubelet"
        ),
        _ if node.is_none() && name != "kubelet.conf" && !is_rotated(name) => return None,
        _ if is_server => {
            "the kubelet asks for its serving certificate, and nothing approves that \
             by default: find its request with `kubectl get csr`, check the names in it, and run \
             `kubectl certificate approve NAME`"
                .into()
        }
        _ => new_kubeconfig(file, node.unwrap_or("NODE")),
    })
}

/// Whether the kubelet replaces this file by itself, by the time that nine tenths of its life are over.
pub(super) fn is_rotated(path: &str) -> bool {
    let name = paths::file_name(path);
    (name.starts_with("kubelet-client-") || name.starts_with("kubelet-server-"))
        && name.ends_with(".pem")
}

/// The kubelet renews its certificate by presenting it, so an expired one needs outside help.
fn new_kubeconfig(file: &str, node: &str) -> String {
    let user = shell_word(&format!("system:node:{node}"));
    let folder = match is_rotated(file) {
        true => paths::parent(file),
        false => "/var/lib/kubelet/pki",
    };
    let rotated = paths::join(folder, "kubelet-client-");
    format!(
        "give the kubelet a new kubeconfig, which kubeadm's renewal does not. Where ca.key is, run \
         `(umask 077; kubeadm kubeconfig user --org system:nodes --client-name {user} > \
         kubelet.conf.new)`, and give that file the server of the old one. On the node, move \
         {rotated}* aside, put the new file in the place of /etc/kubernetes/kubelet.conf, and \
         restart the kubelet. Once {rotated}current.pem is back, run `kubeadm init phase \
         kubelet-finalize enable-client-cert-rotation` there, which points kubelet.conf at it. A \
         kubelet with a bootstrap kubeconfig that still works, as on OpenShift or Talos, needs only \
         a restart, and its request in `kubectl get csr` approved"
    )
}

fn node_of(certificate: &Certificate) -> Option<&str> {
    (certificate.subject().common_name()?).strip_prefix("system:node:")
}

/// Its names are `HOST@TIME`, and `HOST-ca@TIME` for the issuer.
fn is_self_made(certificate: &Certificate) -> bool {
    (certificate.issuer().common_name()).is_some_and(|name| name.contains("-ca@"))
        && (certificate.subject().common_name()).is_some_and(|name| name.contains('@'))
}
