//! A real Kubernetes control plane on a lab's host, run from a folder in kubeadm's layout.

use std::path::{Path, PathBuf};

use crate::{Command, Etcd, Host, Process, eventually};

/// A kube-apiserver process on every address of its host, killed on drop.
///
/// ```no_run
/// use certspan_tests::{ApiServer, Etcd, lab};
///
/// let lab = lab!("kube-apiserver", "kubectl");
/// let (cp1, folder) = (lab.host("cp1", &["10.1.0.11/24"]), lab.path("certs/nodes/cp1"));
/// let _etcd = Etcd::start_stacked(&cp1, &folder, &[("cp1", "10.1.0.11")]);
/// let api = ApiServer::start(&cp1, &folder, "10.1.0.11");
/// api.wait_until_ready();
/// cp1.kubectl(folder.join("super-admin.conf")).args(["get", "ns"]).run().success();
/// ```
pub struct ApiServer {
    process: Process,
    command: Command,
    host: Host,
    folder: PathBuf,
    address: String,
}

impl ApiServer {
    /// Starts it with kubeadm's TLS flags, on the etcd at its own `address`. It does not wait.
    #[track_caller]
    pub fn start(host: &Host, folder: impl AsRef<Path>, address: &str) -> Self {
        Self::start_on(host, folder, address, &format!("https://{address}:2379"))
    }

    /// The same, with these `--etcd-servers`.
    #[track_caller]
    pub fn start_on(host: &Host, folder: impl AsRef<Path>, address: &str, etcd: &str) -> Self {
        let command = (host.command("kube-apiserver").dir(&folder))
            .arg(format!("--advertise-address={address}"))
            .arg(format!("--etcd-servers={etcd}"))
            .args(FLAGS.split_whitespace());
        Self {
            process: command.spawn(),
            command,
            host: host.clone(),
            folder: folder.as_ref().to_owned(),
            address: address.to_owned(),
        }
    }

    /// Waits until `/readyz` answers, to the `admin.conf` in its folder.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        let server = format!("--server=https://{}:6443", self.address);
        let kubectl = self.host.kubectl(self.folder.join("admin.conf"));
        let ask = kubectl.args([&server, "get", "--raw=/readyz"]);
        self.process.wait_for_log("Serving securely");
        eventually("kube-apiserver is ready", || {
            assert!(self.process.is_running(), "kube-apiserver has exited");
            ask.run().ok()
        });
    }

    /// Kills it and starts it again, with a new log. It does not wait.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = self.command.spawn();
    }

    /// What it has logged since it was last started.
    pub fn log(&self) -> String {
        self.process.log()
    }
}

impl Host {
    /// kubectl with this kubeconfig, and a cache in this host's own folder.
    #[track_caller]
    pub fn kubectl(&self, kubeconfig: impl AsRef<Path>) -> Command {
        (self.command("kubectl"))
            .env("KUBECONFIG", kubeconfig.as_ref())
            .env("KUBECACHEDIR", self.dir().join(".kube"))
    }
}

impl Etcd {
    /// Starts etcd on `pki/etcd` in `folder`. `members` are names with IPv4 addresses.
    #[track_caller]
    pub fn start_stacked(host: &Host, folder: impl AsRef<Path>, members: &[(&str, &str)]) -> Self {
        let files = ["pki/etcd/server", "pki/etcd/peer", "pki/etcd/ca.crt"];
        Self::start_on_files(host, folder, members, files)
    }

    /// Starts etcd in a `folder` that has no `etcd.env`, on every address. The two pairs are
    /// named without `.crt` and `.key`.
    #[track_caller]
    pub fn start_on_files(
        host: &Host,
        folder: impl AsRef<Path>,
        members: &[(&str, &str)],
        [server, peer, ca]: [&str; 3],
    ) -> Self {
        Self::start_on_two_cas(host, folder, members, [server, peer, ca, ca])
    }

    /// The same, with a bundle of their own for peers.
    #[track_caller]
    pub fn start_on_two_cas(
        host: &Host,
        folder: impl AsRef<Path>,
        members: &[(&str, &str)],
        [server, peer, ca, peer_ca]: [&str; 4],
    ) -> Self {
        let own = members.iter().find(|(name, _)| *name == host.name());
        let (name, address) = own.expect("the host is a member");
        let cluster: Vec<_> = (members.iter())
            .map(|(name, address)| format!("{name}=https://{address}:2380"))
            .collect();
        let flags = format!(
            "--name={name} --initial-cluster={}
             --listen-client-urls=https://0.0.0.0:2379 --listen-peer-urls=https://0.0.0.0:2380
             --advertise-client-urls=https://{address}:2379
             --initial-advertise-peer-urls=https://{address}:2380
             --cert-file={server}.crt --key-file={server}.key
             --peer-cert-file={peer}.crt --peer-key-file={peer}.key
             --trusted-ca-file={ca} --peer-trusted-ca-file={peer_ca}
             --client-cert-auth --peer-client-cert-auth",
            cluster.join(",")
        );
        let command = host.command("etcd").dir(folder);
        Self::run(host, command.args(flags.split_whitespace()))
    }
}

const FLAGS: &str = "
    --authorization-mode=Node,RBAC
    --client-ca-file=pki/ca.crt
    --etcd-cafile=pki/etcd/ca.crt
    --etcd-certfile=pki/apiserver-etcd-client.crt
    --etcd-keyfile=pki/apiserver-etcd-client.key
    --kubelet-client-certificate=pki/apiserver-kubelet-client.crt
    --kubelet-client-key=pki/apiserver-kubelet-client.key
    --proxy-client-cert-file=pki/front-proxy-client.crt
    --proxy-client-key-file=pki/front-proxy-client.key
    --requestheader-allowed-names=front-proxy-client
    --requestheader-client-ca-file=pki/front-proxy-ca.crt
    --requestheader-group-headers=X-Remote-Group
    --requestheader-username-headers=X-Remote-User
    --service-account-issuer=https://kubernetes.default.svc.cluster.local
    --service-account-key-file=pki/sa.pub
    --service-account-signing-key-file=pki/sa.key
    --service-cluster-ip-range=10.96.0.0/12
    --tls-cert-file=pki/apiserver.crt
    --tls-private-key-file=pki/apiserver.key
";
