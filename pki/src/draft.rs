//! Writing a first cluster file, with comments that say what else it can hold.

use std::fmt::Write;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::Error;
use crate::name::{Host, NameError, parse_network};
use crate::text::{join, printable};

/// A cluster file in the making.
///
/// ```
/// let mut draft = certspan::Draft::new("lab", "etcd");
/// draft.add_network("machine", "10.1.0.0/24")?;
/// draft.add_node("cp1", "control-plane", ["10.1.0.11", "etcd-0.lab.example"])?;
/// let cluster = certspan::Cluster::parse("cluster.toml", draft.to_toml())?;
/// assert_eq!(cluster.node_names().collect::<Vec<_>>(), ["cp1"]);
/// # Ok::<(), certspan::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The cluster's name.
    pub name: String,
    /// A built-in profile's name, or a profile file's path.
    pub profile: String,
    /// Makes each node `NAME.DOMAIN` too.
    pub domain: Option<String>,
    /// Where a node's folder will live.
    pub install_dir: Option<String>,
    pub(crate) networks: Vec<(String, IpNet)>,
    pub(crate) nodes: Vec<DraftNode>,
    /// What was assumed or left out, for the top of the file.
    pub(crate) remarks: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct DraftNode {
    pub(crate) name: String,
    pub(crate) role: String,
    pub(crate) hosts: Vec<Host>,
}

impl Draft {
    /// A draft with no networks or nodes.
    pub fn new(name: impl Into<String>, profile: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            profile: profile.into(),
            domain: None,
            install_dir: None,
            networks: Vec::new(),
            nodes: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// Declares a network.
    pub fn add_network(&mut self, name: &str, cidr: &str) -> Result<(), Error> {
        self.networks
            .push((name.to_owned(), parse_network(cidr).map_err(refusal)?));
        Ok(())
    }

    /// Adds a `control-plane`, `bootstrap` or `worker` node with these addresses and hostnames.
    pub fn add_node<'a>(
        &mut self,
        name: &str,
        role: &str,
        hosts: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let hosts = hosts
            .into_iter()
            .map(Host::parse)
            .collect::<Result<_, _>>()
            .map_err(refusal)?;
        let (name, role) = (name.to_owned(), role.to_owned());
        self.nodes.push(DraftNode { name, role, hosts });
        Ok(())
    }

    /// Adds a node with the addresses of these interfaces, and their networks if none is declared.
    pub(crate) fn add_interfaces(&mut self, name: &str, interfaces: &[(String, IpNet)]) {
        const CONTAINERS: [&str; 10] = [
            "docker", "cni", "veth", "flannel", "cali", "cilium", "kube-", "virbr", "podman", "br-",
        ];
        let (is_declared, mut hosts) = (!self.networks.is_empty(), Vec::new());
        for (interface, network) in interfaces {
            let address = network.addr();
            let is_link_local = match address {
                IpAddr::V4(address) => address.is_link_local(),
                IpAddr::V6(address) => address.is_unicast_link_local(),
            };
            let is_known = self
                .networks
                .iter()
                .any(|(_, cidr)| cidr.contains(&address));
            // OpenShift keeps a node's own address on br-ex.
            let is_containers =
                interface != "br-ex" && CONTAINERS.iter().any(|start| interface.starts_with(start));
            let why = match () {
                () if address.is_loopback() || is_link_local => continue,
                () if is_declared && !is_known => "it is in no declared network",
                () if !is_declared && is_containers => "it is a container network's",
                () => {
                    if !is_known {
                        self.networks
                            .push((format!("net{}", self.networks.len() + 1), network.trunc()));
                    }
                    hosts.push(Host::Ip(address));
                    continue;
                }
            };
            self.remarks.push(format!(
                "Left out {address} on {interface} of {name}: {why}."
            ));
        }
        self.nodes.push(DraftNode {
            name: name.to_owned(),
            role: "control-plane".into(),
            hosts,
        });
    }

    /// Declares the usual subnet for each address that is in no network, if none was declared.
    pub fn assume_networks(&mut self) {
        if !self.networks.is_empty() {
            return;
        }
        for address in self
            .nodes
            .iter()
            .flat_map(|node| &node.hosts)
            .filter_map(Host::ip)
        {
            let usual = IpNet::new(address, if address.is_ipv4() { 24 } else { 64 });
            if let Ok(network) = usual.map(|network| network.trunc())
                && self.networks.iter().all(|(_, known)| *known != network)
            {
                self.remarks
                    .push(format!("Assumed that {address} is on {network}."));
                self.networks
                    .push((format!("net{}", self.networks.len() + 1), network));
            }
        }
    }

    /// The commented file. [`Cluster::parse`](crate::Cluster::parse) says whether it is sound.
    pub fn to_toml(&self) -> String {
        let mut text = String::from(
            "# The cluster that certspan issues for. After any change, run `certspan plan`.\n",
        );
        for remark in &self.remarks {
            let _ = writeln!(text, "# {}", printable(remark));
        }
        let optional = |key: &str, value: &Option<String>, example: &str, comment: &str| match value
        {
            Some(value) => format!("{key} = {}  # {comment}\n", quoted(value)),
            None => format!("# {key} = {example:?}  # {comment}\n"),
        };
        let _ = writeln!(
            text,
            "version = 1\nname = {}\nprofile = {}",
            quoted(&self.name),
            quoted(&self.profile)
        );
        text += &optional(
            "domain",
            &self.domain,
            "lab.example",
            "each node is also NAME.DOMAIN",
        );
        text += &optional(
            "install-dir",
            &self.install_dir,
            "/etc/etcd/pki",
            "where a node's folder will live",
        );
        text += &optional(
            "advertise",
            &None,
            "machine",
            "default: the first network that every member is on",
        );
        for (name, cidr) in &self.networks {
            let _ = writeln!(
                text,
                "\n[[networks]]\nname = {}\ncidr = \"{cidr}\"",
                quoted(name)
            );
        }
        text += "# cover = \"subnet\"  # certify every address of this network, for nodes that may move\n";
        for node in &self.nodes {
            let (addresses, names): (Vec<&Host>, _) =
                node.hosts.iter().partition(|host| host.ip().is_some());
            let list = |hosts: &[&Host]| join(hosts.iter().map(|host| format!("\"{host}\"")), ", ");
            let _ = writeln!(
                text,
                "\n[[nodes]]\nname = {}\naddresses = [{}]",
                quoted(&node.name),
                list(&addresses)
            );
            if !names.is_empty() {
                let _ = writeln!(text, "hostnames = [{}]", list(&names));
            }
            if node.role != "control-plane" {
                let _ = writeln!(text, "role = {}", quoted(&node.role));
            }
        }
        text + FURTHER
    }
}

fn refusal(error: NameError) -> Error {
    Error::argument(error.cause, error.help)
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

const FURTHER: &str = r#"# extra-sans = ["192.0.2.1"]  # certified but never dialled: NAT, or a VIP as source
# join = true                 # it joins a cluster that is already running
# retired = true              # it is gone for good

# [[shared]]                  # a VIP or load balancer
# name = "api"
# addresses = ["192.0.2.5"]

# [[clients]]                 # a further client identity
# name = "backup"

# [keys]
# algorithm = "ecdsa-p256"    # or ecdsa-p384, rsa-2048, rsa-3072, rsa-4096, ed25519
# leaf-validity = "365d"
# ca-validity = "10y"
"#;
