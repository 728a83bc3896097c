//! A first cluster file, from flags, this host, or files that the user already has.

mod arguments;
mod assume;
mod etcd;
mod kubeadm;
mod kubespray;
mod listings;
mod next;
mod openshift;
mod read;
mod rke2;
mod roles;
mod settle;
mod write;

use std::collections::BTreeMap;
use std::net::IpAddr;

use indexmap::IndexSet;
use ipnet::IpNet;

use crate::base::error::Error;
use crate::base::name::{Host, Hostname, NameError, parse_network};
use crate::model::profile::{Profile, Role};
use arguments::Arguments;
use etcd::Etcd;
use next::Life;

/// A first cluster file for a person to keep, as `certspan init` writes it.
///
/// Add what is known, call [`Self::settle`], then [`Self::to_toml`]. It assumes what is missing,
/// and says so in comments. For a [`Cluster`](crate::Cluster) that no one edits, use
/// [`Cluster::builder`](crate::Cluster::builder), which assumes nothing.
///
/// ```
/// let mut draft = certspan::Draft::new("lab", "etcd");
/// draft.add_network("machine", "10.1.0.0/24")?;
/// draft.add_node("cp1", "control-plane", ["10.1.0.11", "etcd-0.lab.example"])?;
/// draft.settle()?;
/// let cluster = certspan::Cluster::parse("cluster.toml", draft.to_toml())?;
/// assert_eq!(cluster.node_names().collect::<Vec<_>>(), ["cp1"]);
/// # Ok::<(), certspan::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Draft {
    /// The cluster's name.
    pub name: String,
    /// A built-in profile's name, or a profile file's path.
    pub profile: String,
    /// What that profile says. [`Self::settle`] finds a built-in one itself.
    pub rules: Option<Profile>,
    /// Makes each node `NAME.DOMAIN` too.
    pub domain: Option<String>,
    /// Where a node's folder will live.
    pub install_dir: Option<String>,
    networks: Vec<DraftNetwork>,
    nodes: Vec<DraftNode>,
    /// The settings of `[keys]` and its like.
    tables: BTreeMap<&'static str, BTreeMap<&'static str, toml::Value>>,
    /// What was assumed or left out, for the top of the file.
    remarks: IndexSet<String>,
    /// Those of them that decide who holds which keys.
    cautions: Vec<String>,
    life: Life,

    /// The name, then the profile, that a configuration gave, each with its file.
    described_by: Option<[Option<(String, String)>; 2]>,
    /// Networks that a source names. Unlike declared ones, they do not rule others out.
    machine_networks: Vec<IpNet>,
    /// Ranges that hold no node's own address, and why.
    excluded: Vec<(IpNet, &'static str)>,
    /// kubeadm's `certificatesDir`.
    certificates_dir: Option<String>,
    etcd: Etcd,
    /// The hosts in each kubeadm configuration's `extraArgs`.
    arguments: Vec<Arguments>,
    /// Where clients find the API server.
    endpoints: Vec<(Host, Option<u16>)>,
    api_port: Option<u16>,
    /// SANs that a source asks for without saying whose they are.
    sans: Vec<Host>,
    /// The size of the control plane.
    replicas: Option<u64>,
}

#[derive(Clone, Debug)]
struct DraftNetwork {
    name: String,
    cidr: IpNet,
    covers_subnet: bool,
}

#[derive(Clone, Debug, Default)]
struct DraftNode {
    name: String,
    /// If not, its name is a stand-in.
    is_named: bool,
    /// The user spelled it out, so nothing of it is left out.
    is_given: bool,
    role: Option<Role>,
    /// By the user, and not by a file.
    is_role_given: bool,
    is_role_guessed: bool,
    is_role_disputed: bool,
    addresses: Vec<Address>,
    names: Vec<Hostname>,
    extra_sans: Vec<Host>,
    advertised: Option<IpAddr>,
    /// What Kubernetes knows it by, which it advertises unless told otherwise.
    usual: Option<IpAddr>,
    join: bool,
    /// `kubeadm init` runs there, so it goes first.
    is_founder: bool,
    /// Its role is only that of a file which may configure etcd alone.
    is_role_weak: bool,
    /// A source says that it runs etcd, whatever else it does.
    runs_etcd: bool,
}

#[derive(Clone, Debug)]
struct Address {
    ip: IpAddr,
    length: Option<u8>,
    interface: Option<String>,
    is_fleeting: bool,
}

impl Draft {
    /// A draft with no networks or nodes.
    pub fn new(name: impl Into<String>, profile: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            profile: profile.into(),
            ..Self::default()
        }
    }

    /// Declares a network. Once there is one, addresses found outside them all are left out.
    pub fn add_network(&mut self, name: &str, cidr: &str) -> Result<(), Error> {
        let cidr = parse_network(cidr).map_err(refusal)?;
        self.networks.push(DraftNetwork::new(name.to_owned(), cidr));
        Ok(())
    }

    /// Adds a `control-plane`, `bootstrap`, `worker` or `etcd` node with these addresses and
    /// hostnames. With none, it only gives the role of a node that a source describes.
    pub fn add_node<'a>(
        &mut self,
        name: &str,
        role: &str,
        hosts: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Error> {
        let known = Role::CHOICES.iter().find(|(name, _)| *name == role);
        let unknown = || Error::unknown("role", role, Role::CHOICES.map(|(name, _)| name));
        let mut node = DraftNode {
            is_role_given: true,
            role: Some(known.ok_or_else(unknown)?.1),
            ..DraftNode::named(name)
        };
        for host in hosts {
            node.is_given = true;
            node.add(Host::parse(host).map_err(refusal)?);
        }
        self.nodes.push(node);
        Ok(())
    }

    /// Adds this host as a control-plane node. That guess hands no key to another host,
    /// since the store is made here.
    #[cfg(feature = "net")]
    pub(crate) fn add_interfaces(&mut self, name: &str, interfaces: &[(String, IpNet)]) {
        let addresses = interfaces.iter().map(|(interface, network)| Address {
            interface: Some(interface.clone()),
            ..Address::new(network.addr(), Some(network.prefix_len()))
        });
        let node = DraftNode {
            role: Some(Role::ControlPlane),
            addresses: addresses.collect(),
            ..DraftNode::named(name)
        };
        self.caution(format!(
            "Assumed that this host, {}, is a control-plane node. If it is not, use --node.",
            node.name
        ));
        self.nodes.push(node);
    }

    fn set(&mut self, table: &'static str, key: &'static str, value: impl Into<toml::Value>) {
        self.tables
            .entry(table)
            .or_default()
            .insert(key, value.into());
    }

    fn exclude(&mut self, ranges: &[IpNet], why: &'static str) {
        self.excluded
            .extend(ranges.iter().map(|range| (*range, why)));
    }

    fn network_of(&self, ip: IpAddr) -> Option<&DraftNetwork> {
        self.networks
            .iter()
            .find(|network| network.cidr.contains(&ip))
    }

    fn is_endpoint(&self, host: &Host) -> bool {
        self.endpoints.iter().any(|(endpoint, _)| endpoint == host)
    }

    fn remark(&mut self, remark: String) {
        self.remarks.insert(remark);
    }

    fn caution(&mut self, remark: String) {
        self.cautions.push(remark.clone());
        self.remark(remark);
    }
}

impl DraftNetwork {
    fn new(name: String, cidr: IpNet) -> Self {
        Self {
            name,
            cidr,
            covers_subnet: false,
        }
    }
}

impl DraftNode {
    fn has(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.ip == ip)
    }

    fn answers_to(&self, host: &Host) -> bool {
        match host {
            Host::Ip(ip) => self.has(*ip),
            Host::Name(name) => self.name == name.as_str() || self.names.contains(name),
        }
    }

    fn add(&mut self, host: Host) {
        match host {
            Host::Ip(ip) => self.addresses.push(Address::new(ip, None)),
            Host::Name(name) => self.names.push(name),
        }
    }

    fn is_etcd(&self) -> bool {
        self.role == Some(Role::Etcd)
    }

    fn is_member(&self) -> bool {
        self.role != Some(Role::Worker)
    }

    fn named(name: &str) -> Self {
        Self {
            name: name.trim().to_ascii_lowercase(),
            is_named: true,
            ..Self::default()
        }
    }
}

impl Address {
    fn new(ip: IpAddr, length: Option<u8>) -> Self {
        Self {
            ip: ip.to_canonical(),
            length,
            interface: None,
            is_fleeting: false,
        }
    }

    /// With or without a prefix length.
    fn parse(text: &str) -> Option<Self> {
        match text.parse::<IpNet>() {
            Ok(network) => Some(Self::new(network.addr(), Some(network.prefix_len()))),
            Err(_) => Some(Self::new(text.parse().ok()?, None)),
        }
    }

    /// Its subnet, if it is known to have neighbours.
    fn network(&self) -> Option<IpNet> {
        let network = IpNet::new(self.ip, self.length?).ok()?;
        (network.prefix_len() < network.max_prefix_len()).then(|| network.trunc())
    }

    fn is_link_local(&self) -> bool {
        match self.ip {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }
}

fn refusal(error: NameError) -> Error {
    Error::argument(error.cause, error.help)
}
