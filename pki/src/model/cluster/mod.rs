//! The cluster file, read and checked.

mod advertise;
pub mod builder;
mod check;
mod context;
mod read;
mod settings;
mod source;
mod store;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;

use crate::base::document::{self, Mistakes};
use crate::base::error::Error;
use crate::base::name::{Host, Hostname};
use crate::model::profile::{Client, Profile, Role, Rules};
use crate::model::proxy::ProxyVariables;
use crate::x509::crypto::KeyAlgorithm;
use source::Source;

/// A cluster file with its profile, checked: a `Cluster` has no mistake that could be seen in
/// them alone. Cloning is cheap.
///
/// Read one from a file, or describe it in code with [`Cluster::builder`]. It serialises as its
/// cluster file, so it can be a field of your own configuration. That includes any password in a
/// proxy's URL.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Description>, Arc<Source>);

impl Cluster {
    /// Reads a cluster file in TOML, YAML or JSON that names a built-in profile. `file` is its
    /// name, for the syntax and for errors.
    pub fn parse(file: &str, text: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::parse_with(file, text, |_| Ok(None))
    }

    /// Like [`Self::parse`], with `find_profile` asked for any profile that is not built in.
    pub fn parse_with(
        file: &str,
        text: impl AsRef<[u8]>,
        find_profile: impl FnOnce(&str) -> Result<Option<Profile>, Error>,
    ) -> Result<Self, Error> {
        Self::read(file, text.as_ref(), Members::Listed, find_profile)
    }

    pub(crate) fn read(
        file: &str,
        text: &[u8],
        members: Members,
        find_profile: impl FnOnce(&str) -> Result<Option<Profile>, Error>,
    ) -> Result<Self, Error> {
        let (document, mut profile_file) = (document::parse(file, text)?, None);
        let description = read::read(&document, &Mistakes::new(file), members, |name| {
            profile_file = find_profile(name)?;
            Ok(profile_file.clone())
        })?;
        let file = document.fields();
        let source = Source { file, profile_file };
        Ok(Self(Arc::new(description), Arc::new(source)))
    }

    /// The cluster file as it was written.
    pub(crate) fn source(&self) -> &serde_json::Map<String, serde_json::Value> {
        &self.1.file
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// The names of the nodes that are not retired, in file order.
    pub fn node_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.nodes.iter().map(|node| node.name.as_str())
    }
}

/// Where a cluster's members come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Members {
    Listed,
    /// The file may have none, and nothing can be issued until they are added.
    Discovered,
}

#[derive(Debug)]
pub(crate) struct Description {
    pub(crate) name: Hostname,
    pub(crate) profile: Arc<Rules>,
    pub(crate) domain: Option<Hostname>,
    /// As the file gives it; see [`Self::install_dir`].
    pub(crate) given_install_dir: Option<String>,
    pub(crate) networks: Vec<Network>,
    /// The nodes that are not retired.
    pub(crate) nodes: Vec<Node>,
    pub(crate) retired: Vec<Node>,
    pub(crate) shared: Vec<Shared>,
    /// The profile's and the file's.
    pub(crate) clients: Vec<Client>,
    /// By service.
    pub(crate) ports: Vec<u16>,
    pub(crate) keys: Keys,
    /// The store's age recipients. With none, a store stays as it is; an empty list decrypts it.
    pub(crate) encrypt_to: Option<Vec<String>>,
    pub(crate) kubernetes: Kubernetes,
    /// What the nodes are configured with.
    pub(crate) proxy: ProxyVariables,
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only `apply` reads it")
    )]
    pub(crate) deploy: Deploy,
    /// By certificate rule: the rendered `service-sans`.
    pub(crate) service_sans: Vec<Vec<Host>>,
    /// The node that has each address and name.
    owners: HashMap<Host, usize>,
}

impl Description {
    pub(crate) fn install_dir(&self) -> &str {
        (self.given_install_dir.as_deref()).unwrap_or(&self.profile.install_dir)
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.encrypt_to.as_ref().is_some_and(|to| !to.is_empty())
    }

    /// The most specific network that holds `address`.
    pub(crate) fn network_of(&self, address: IpAddr) -> Option<&Network> {
        network_of(&self.networks, address)
    }

    /// The index of the node whose own address or name this is.
    pub(crate) fn owner_of(&self, host: &Host) -> Option<usize> {
        self.owners.get(host).copied()
    }

    pub(crate) fn node_index(&self, name: &str) -> Result<usize, Error> {
        (Hostname::parse_node(name).ok())
            .and_then(|name| self.owner_of(&Host::Name(name)))
            .ok_or_else(|| {
                let names = self.nodes.iter().map(|node| node.name.as_str());
                Error::unknown("active node", name, names)
            })
    }

    /// Whether `node` is a member of etcd or, in a profile with no etcd, one of the servers.
    pub(crate) fn runs_etcd(&self, node: &Node) -> bool {
        match self.kubernetes.external_etcd {
            true => node.role == Role::Etcd,
            false => !node.is_worker(),
        }
    }

    pub(crate) fn etcd_members(&self) -> impl Iterator<Item = &Node> + Clone {
        self.nodes.iter().filter(|node| self.runs_etcd(node))
    }

    pub(crate) fn bootstrap(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.role == Role::Bootstrap)
    }
}

/// Whether a certificate can list every address of `cidr`: at most 4,096.
pub(crate) fn can_cover(cidr: IpNet) -> bool {
    cidr.max_prefix_len() - cidr.prefix_len() <= 12
}

fn network_of(networks: &[Network], address: IpAddr) -> Option<&Network> {
    (networks.iter())
        .filter(|network| network.cidr.contains(&address))
        .max_by_key(|network| network.cidr.prefix_len())
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Network {
    pub(crate) name: Hostname,
    pub(crate) cidr: IpNet,
    pub(crate) covers_subnet: bool,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) name: Hostname,
    pub(crate) role: Role,
    pub(crate) addresses: Vec<IpAddr>,
    /// Its name and `NAME.DOMAIN`, unless it is named by an address; then its hostnames.
    pub(crate) names: Vec<Hostname>,
    pub(crate) extra_sans: Vec<Host>,
    pub(crate) join: bool,
    pub(crate) advertised: Host,
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only `apply` reads it")
    )]
    pub(crate) ssh: Option<String>,
}

impl Node {
    pub(crate) fn is_worker(&self) -> bool {
        self.role == Role::Worker
    }

    /// Its addresses, then its names.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = Host> {
        hosts(&self.addresses, &self.names)
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.addresses.iter().any(IpAddr::is_loopback)
    }
}

/// A VIP or load balancer in front of one service.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) name: Hostname,
    pub(crate) service: usize,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) hostnames: Vec<Hostname>,
    /// Where it differs from the service's.
    pub(crate) port: Option<u16>,
}

impl Shared {
    pub(crate) fn hosts(&self) -> impl Iterator<Item = Host> {
        hosts(&self.addresses, &self.hostnames)
    }
}

fn hosts(addresses: &[IpAddr], names: &[Hostname]) -> impl Iterator<Item = Host> {
    let addresses = addresses.iter().copied().map(Host::Ip);
    addresses.chain(names.iter().cloned().map(Host::Name))
}

/// What the file says; a profile's rule or a default fills in what it does not.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    pub(crate) algorithm: KeyAlgorithm,
    /// The file names it, so keys of another kind are replaced.
    pub(crate) is_algorithm_given: bool,
    pub(crate) leaf_validity: Option<Duration>,
    pub(crate) ca_validity: Option<Duration>,
    pub(crate) renew_before: Option<Duration>,
    /// New CAs may sign only for the cluster's networks and names.
    pub(crate) name_constraints: bool,
    /// And for these, which the cluster may grow into.
    pub(crate) permitted_names: Vec<Hostname>,
    pub(crate) permitted_networks: Vec<IpNet>,
}

#[derive(Debug)]
pub(crate) struct Kubernetes {
    pub(crate) service_cidrs: Vec<IpNet>,
    pub(crate) dns_domain: String,
    pub(crate) external_ca: bool,
    pub(crate) external_etcd: bool,
    pub(crate) kubelet_certs: bool,
}

/// How `apply` treats the hosts.
#[derive(Debug, Default)]
#[cfg_attr(
    not(feature = "net"),
    expect(dead_code, reason = "only `apply` reads it")
)]
pub(crate) struct Deploy {
    /// `USER` or `USER:GROUP`.
    pub(crate) owner: Option<String>,
    /// Each server's name, with a shell command.
    pub(crate) restart: Vec<(String, String)>,
    pub(crate) node_keys: bool,
}

#[cfg(test)]
mod tests;
