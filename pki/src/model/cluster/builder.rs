//! Describing a [`Cluster`] in code.
//!
//! Each method sets the cluster file's key of the same name, with the same default, and
//! [`ClusterBuilder::build`] makes the checks that a file gets. Methods that take several values
//! add to those already given.
//!
//! ```
//! use certspan::builder::{Network, Node, Shared};
//! use certspan::{Cluster, Profile};
//!
//! let cluster = Cluster::builder("lab", &Profile::built_in("kubeadm")?)
//!     .network(Network::new("machine", [10, 1, 0, 0], 24))
//!     .nodes([
//!         Node::control_plane("cp1").addresses([[10, 1, 0, 11]]),
//!         Node::worker("w1").addresses([[10, 1, 0, 21]]),
//!     ])
//!     .shared(Shared::new("api").hostnames(["api.lab.example"]))
//!     .build()?;
//! assert_eq!(cluster.node_names().collect::<Vec<_>>(), ["cp1", "w1"]);
//! # Ok::<(), certspan::Error>(())
//! ```

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::Cluster;
use super::source::Source;
use crate::base::error::Error;
use crate::model::profile::{Profile, Role};
use crate::x509::crypto::KeyAlgorithm;

impl Cluster {
    /// Starts a cluster in code. It needs at least one network and one node.
    pub fn builder(name: &str, profile: &Profile) -> ClusterBuilder {
        let built_in = profile.built_in_name();
        let keys = json!({
            "version": 1,
            "name": name,
            "profile": built_in.unwrap_or("profile-file"),
            "networks": [],
            "nodes": [],
        });
        ClusterBuilder(keys, built_in.is_none().then(|| profile.clone()))
    }
}

/// A cluster that is not yet checked. [`Cluster::builder`] starts one.
#[derive(Clone)]
#[must_use]
pub struct ClusterBuilder(Value, Option<Profile>);

impl ClusterBuilder {
    /// Checks it. [`Error::Input`] has every mistake, each with the path of its value.
    pub fn build(self) -> Result<Cluster, Error> {
        let file = self.0.as_object().cloned().unwrap_or_default();
        Source {
            file,
            profile_file: self.1,
        }
        .check()
    }

    /// Adds a network.
    pub fn network(mut self, network: Network) -> Self {
        extend(&mut self.0["networks"], [network.0]);
        self
    }

    /// Adds nodes.
    pub fn nodes(mut self, nodes: impl IntoIterator<Item = Node>) -> Self {
        extend(&mut self.0["nodes"], nodes.into_iter().map(|node| node.0));
        self
    }

    /// Adds a VIP or load balancer.
    pub fn shared(mut self, shared: Shared) -> Self {
        extend(&mut self.0["shared"], [shared.0]);
        self
    }

    /// Adds a client, or changes the profile's client of that name.
    pub fn client(mut self, client: Client) -> Self {
        extend(&mut self.0["clients"], [client.0]);
        self
    }

    /// Makes each node `NAME.DOMAIN` too.
    pub fn domain(mut self, domain: &str) -> Self {
        self.0["domain"] = domain.into();
        self
    }

    /// Names the network whose addresses members give each other.
    pub fn advertise(mut self, network: &str) -> Self {
        self.0["advertise"] = network.into();
        self
    }

    /// Sets where a node's folder will live.
    pub fn install_dir(mut self, dir: &str) -> Self {
        self.0["install-dir"] = dir.into();
        self
    }

    /// Sets the port of one of the profile's services, like `etcd-client`.
    pub fn port(self, service: &str, port: u16) -> Self {
        self.set("ports", service, port)
    }

    /// Sets the algorithm of new keys, and replaces leaves' keys of another kind.
    pub fn algorithm(self, algorithm: KeyAlgorithm) -> Self {
        self.set("keys", "algorithm", algorithm.name())
    }

    /// Sets how long a new leaf certificate lasts.
    pub fn leaf_validity(self, span: Duration) -> Self {
        self.set("keys", "leaf-validity", seconds(span))
    }

    /// Sets how long a new CA lasts.
    pub fn ca_validity(self, span: Duration) -> Self {
        self.set("keys", "ca-validity", seconds(span))
    }

    /// Sets how long before it expires a leaf is renewed.
    pub fn renew_before(self, span: Duration) -> Self {
        self.set("keys", "renew-before", seconds(span))
    }

    /// Lets new CAs sign only for the cluster's networks and names, and for the further names,
    /// addresses and CIDRs in `also_permit`, which may be empty.
    pub fn name_constraints<'a>(mut self, also_permit: impl IntoIterator<Item = &'a str>) -> Self {
        extend(&mut self.0["keys"]["also-permit"], also_permit);
        self.set("keys", "name-constraints", true)
    }

    /// Adds age recipients, to whom a [`Store`](crate::Store) encrypts its keys.
    pub fn encrypt_to<'a>(mut self, recipients: impl IntoIterator<Item = &'a str>) -> Self {
        extend(&mut self.0["store"]["encrypt-to"], recipients);
        self
    }

    /// Adds a range of kube-apiserver's `--service-cluster-ip-range`, in place of the default.
    pub fn service_cidr(mut self, address: impl Into<IpAddr>, prefix_length: u8) -> Self {
        extend(
            &mut self.0["kubernetes"]["service-cidrs"],
            [cidr(address, prefix_length)],
        );
        self
    }

    /// Sets Kubernetes' DNS domain.
    pub fn dns_domain(self, domain: &str) -> Self {
        self.set("kubernetes", "dns-domain", domain)
    }

    /// Sets whether Kubernetes' CA key stays off the nodes, which implies `kubelet_certs`.
    pub fn external_ca(self, is_external: bool) -> Self {
        self.set("kubernetes", "external-ca", is_external)
    }

    /// Sets whether etcd runs on hosts of its own, each a [`Node::etcd`].
    pub fn external_etcd(self, is_external: bool) -> Self {
        let topology = if is_external { "external" } else { "stacked" };
        self.set("kubernetes", "etcd", topology)
    }

    /// Sets whether every kubelet's certificates are issued too.
    pub fn kubelet_certs(self, are_issued: bool) -> Self {
        self.set("kubernetes", "kubelet-certs", are_issued)
    }

    /// Sets the nodes' `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    pub fn proxy(self, https: Option<&str>, http: Option<&str>, no_proxy: &str) -> Self {
        (self.set("proxy", "https", https).set("proxy", "http", http))
            .set("proxy", "no-proxy", no_proxy)
    }

    /// Sets who owns the files that `apply` installs, as `USER` or `USER:GROUP`.
    pub fn owner(self, owner: &str) -> Self {
        self.set("deploy", "owner", owner)
    }

    /// Sets the shell command with which `apply` starts or restarts a server, like `etcd`.
    pub fn restart(mut self, server: &str, command: &str) -> Self {
        self.0["deploy"]["restart"][server] = command.into();
        self
    }

    /// Sets whether `apply` has each node make and keep its own keys.
    pub fn node_keys(self, stay_on_nodes: bool) -> Self {
        self.set("deploy", "node-keys", stay_on_nodes)
    }

    fn set(mut self, table: &str, key: &str, value: impl Into<Value>) -> Self {
        self.0[table][key] = value.into();
        self
    }
}

/// A proxy's URL may hold a password.
impl fmt::Debug for ClusterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ClusterBuilder")
            .field("name", &self.0["name"]))
        .finish_non_exhaustive()
    }
}

/// A subnet that nodes have addresses on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Network(Value);

impl Network {
    /// The IPv4 or IPv6 network `address/prefix_length`.
    pub fn new(name: &str, address: impl Into<IpAddr>, prefix_length: u8) -> Self {
        Self(json!({ "name": name, "cidr": cidr(address, prefix_length) }))
    }

    /// Puts all its addresses in every member's certificates, which can then stand in for any
    /// host on it.
    pub fn cover_subnet(mut self) -> Self {
        self.0["cover"] = "subnet".into();
        self
    }
}

/// A host of the cluster. Its role has no default, since that decides which keys it gets.
#[derive(Clone, Debug)]
#[must_use]
pub struct Node(Value);

impl Node {
    /// A member of the control plane, and of etcd unless that is external.
    pub fn control_plane(name: &str) -> Self {
        Self::new(name, Role::ControlPlane)
    }

    /// The member that starts alone, for the others to join.
    pub fn bootstrap(name: &str) -> Self {
        Self::new(name, Role::Bootstrap)
    }

    /// A member of an [external etcd](ClusterBuilder::external_etcd).
    pub fn etcd(name: &str) -> Self {
        Self::new(name, Role::Etcd)
    }

    /// A node that is no member.
    pub fn worker(name: &str) -> Self {
        Self::new(name, Role::Worker)
    }

    /// Adds addresses, each in a declared network.
    pub fn addresses(mut self, addresses: impl IntoIterator<Item = impl Into<IpAddr>>) -> Self {
        extend(&mut self.0["addresses"], addresses.into_iter().map(address));
        self
    }

    /// Adds names that are certified and dialled.
    pub fn hostnames(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        extend_texts(&mut self.0["hostnames"], names);
        self
    }

    /// Adds names and addresses that are certified but never bound or dialled, as for NAT.
    pub fn extra_sans(mut self, sans: impl IntoIterator<Item = impl Into<String>>) -> Self {
        extend_texts(&mut self.0["extra-sans"], sans);
        self
    }

    /// Sets what it gives the others: a network's name, or one of its addresses or names.
    pub fn advertise(mut self, network_or_host: &str) -> Self {
        self.0["advertise"] = network_or_host.into();
        self
    }

    /// Sets whether it joins a cluster that is already running.
    pub fn join(mut self, joins: bool) -> Self {
        self.0["join"] = joins.into();
        self
    }

    /// Sets whether it is gone for good, so that its certificates are revoked.
    pub fn retired(mut self, is_retired: bool) -> Self {
        self.0["retired"] = is_retired.into();
        self
    }

    /// Sets what the transport calls this host, in place of its name.
    pub fn ssh(mut self, host: &str) -> Self {
        self.0["ssh"] = host.into();
        self
    }

    fn new(name: &str, role: Role) -> Self {
        Self(json!({ "name": name, "role": role.name() }))
    }
}

/// A VIP or load balancer, certified on every backend. It needs an address or a hostname.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shared(Value);

impl Shared {
    /// One in front of the profile's first service, on that service's port.
    pub fn new(name: &str) -> Self {
        Self(json!({ "name": name }))
    }

    /// Names the service behind it.
    pub fn service(mut self, service: &str) -> Self {
        self.0["service"] = service.into();
        self
    }

    /// Adds addresses, in any network or none.
    pub fn addresses(mut self, addresses: impl IntoIterator<Item = impl Into<IpAddr>>) -> Self {
        extend(&mut self.0["addresses"], addresses.into_iter().map(address));
        self
    }

    /// Adds names.
    pub fn hostnames(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        extend_texts(&mut self.0["hostnames"], names);
        self
    }

    /// Sets the port that it listens on.
    pub fn port(mut self, port: u16) -> Self {
        self.0["port"] = port.into();
        self
    }
}

/// A client certificate that belongs to no node.
#[derive(Clone, Debug)]
#[must_use]
pub struct Client(Value);

impl Client {
    /// A client of the profile's first service, with `name` as its folder and common name.
    pub fn new(name: &str) -> Self {
        Self(json!({ "name": name }))
    }

    /// Names the service that it calls, which picks the CA.
    pub fn service(mut self, service: &str) -> Self {
        self.0["service"] = service.into();
        self
    }

    /// Sets its user name in etcd's and Kubernetes' RBAC.
    pub fn common_name(mut self, name: &str) -> Self {
        self.0["common-name"] = name.into();
        self
    }

    /// Adds groups, which become the certificate's organizations.
    pub fn groups(mut self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        extend_texts(&mut self.0["groups"], groups);
        self
    }

    /// Sets whether it is revoked and removed.
    pub fn retired(mut self, is_retired: bool) -> Self {
        self.0["retired"] = is_retired.into();
        self
    }
}

fn extend(list: &mut Value, items: impl IntoIterator<Item = impl Into<Value>>) {
    match list {
        Value::Array(list) => list.extend(items.into_iter().map(Into::into)),
        unset => *unset = items.into_iter().collect(),
    }
}

fn extend_texts(list: &mut Value, texts: impl IntoIterator<Item = impl Into<String>>) {
    extend(list, texts.into_iter().map(Into::<String>::into));
}

fn address(address: impl Into<IpAddr>) -> String {
    address.into().to_string()
}

fn cidr(address: impl Into<IpAddr>, prefix_length: u8) -> String {
    format!("{}/{prefix_length}", address.into())
}

fn seconds(span: Duration) -> String {
    format!("{}s", span.as_secs())
}
