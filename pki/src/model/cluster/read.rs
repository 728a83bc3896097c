//! Reading the cluster file's networks, nodes and shared addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Description, Members, Network, Node, Shared, advertise, can_cover, check, settings};
use crate::base::document::{self, Field, Located, Mistakes, Table};
use crate::base::error::Error;
use crate::base::name::{Host, Hostname, check_ssh_host, parse_address, parse_network};
use crate::base::text;
use crate::model::profile::{Profile, Protocol, Role, Rules, read_service};

const MAX_NODES: usize = 20_000;

pub(super) fn read(
    document: &document::Value,
    mistakes: &Mistakes,
    members: Members,
    find_profile: impl FnOnce(&str) -> Result<Option<Profile>, Error>,
) -> Result<Description, Error> {
    let root = mistakes.root(document);
    let root = (root.require_version(1)).and_then(|()| root.table("the cluster file", &ROOT_KEYS));
    let Some(root) = root else {
        return mistakes.finish(None);
    };
    if root.list("nodes", Some).len() > MAX_NODES {
        return Err(Error::Limit {
            what: format!("the number of nodes in {}", mistakes.file()),
            limit: "20,000 nodes",
        });
    }
    root.require("version");
    let profile = match root.require("profile") {
        Some(field) => read_profile(field, find_profile)?,
        None => None,
    };
    let description = read_root(&root, profile, members, mistakes)?;
    mistakes.finish(description)
}

fn read_profile(
    field: Field,
    find_profile: impl FnOnce(&str) -> Result<Option<Profile>, Error>,
) -> Result<Option<Profile>, Error> {
    let Some(name) = field.text() else {
        return Ok(None);
    };
    if Profile::built_in_text(name).is_ok() {
        return Profile::built_in(name).map(Some);
    }
    Ok(find_profile(name)?.or_else(|| {
        field.refuse(
            format!("{name:?} is neither a built-in profile nor a profile file"),
            text::suggest(name, Profile::built_in_names()),
        )
    }))
}

fn read_root(
    root: &Table,
    profile: Option<Profile>,
    members: Members,
    mistakes: &Mistakes,
) -> Result<Option<Description>, Error> {
    let name = root.name();
    let domain = root.get("domain").and_then(|f| f.parsed(Hostname::parse));
    let domain = domain.map(|domain| domain.value);
    let given_install_dir = root.text("install-dir");
    let rules = profile.as_ref().map(|profile| &*profile.0);

    let before = mistakes.count();
    let networks = root.require_list("networks", read_network);
    check::networks_differ(&networks, mistakes);
    let networks: Vec<Network> = networks.into_iter().map(|network| network.value).collect();
    // An address may belong to the network that could not be read.
    let known_networks = (mistakes.count() == before).then_some(networks.as_slice());

    let node = |field| read_node(field, domain.as_ref());
    let entries = match members {
        Members::Listed => root.require_list("nodes", node),
        Members::Discovered => root.list("nodes", node),
    };
    let (retired, active): (Vec<_>, Vec<_>) = entries.into_iter().partition(|node| node.retired);
    let shared = root.list("shared", |field| read_shared(field, rules));
    let owners = check::hosts_are_unique(&active, &shared, mistakes);
    if let Some(networks) = known_networks {
        check::addresses_are_declared(&active, networks, mistakes);
    }
    // With a node or an address unread, the rest would be guesses.
    let are_nodes_read = mistakes.count() == before;
    let advertised = if are_nodes_read {
        check::roles(&active, members, root, mistakes);
        advertise::choose(root.get("advertise"), &networks, &active, mistakes)
    } else {
        Vec::new()
    };
    let keys = settings::keys(root, rules);
    let encrypt_to = super::store::encrypt_to(root);
    let kubernetes = settings::kubernetes(root);
    let (proxy, deploy) = (settings::proxy(root), settings::deploy(root));
    let Some(Profile(profile, _)) = profile else {
        return Ok(None);
    };
    let clients = settings::clients(root, &profile, mistakes);
    let ports = settings::ports(root, &profile);
    let Some(name) = name else {
        return Ok(None);
    };

    let mut advertised = advertised.into_iter();
    let mut description = Description {
        name: name.value,
        profile,
        domain,
        given_install_dir: given_install_dir.map(str::to_owned),
        networks,
        nodes: active.iter().map(|n| n.node(advertised.next())).collect(),
        retired: retired.iter().map(|entry| entry.node(None)).collect(),
        shared: shared.into_iter().map(|entry| entry.shared).collect(),
        clients,
        ports,
        keys,
        encrypt_to,
        kubernetes,
        proxy,
        deploy,
        service_sans: Vec::new(),
        owners,
    };
    description.service_sans = description.render_service_sans()?;
    if are_nodes_read {
        check::etcd_topology(&active, &description, root, mistakes);
    }
    check::nodes_suit_the_profile(&active, &description, mistakes);
    Ok(Some(description))
}

fn read_network(field: Field) -> Option<Located<Network>> {
    let table = field.table("a network", &["name", "cidr", "cover"])?;
    let name = table.name();
    let cidr = table.require("cidr").and_then(|f| f.parsed(parse_network));
    let cover = table.get("cover");
    let choices = [("nodes", false), ("subnet", true)];
    let covers_subnet = cover.and_then(|field| field.choice("cover", &choices)) == Some(true);
    let cidr: IpNet = cidr?.value;
    if covers_subnet && !can_cover(cidr) {
        return cover?.refuse(
            format!("{cidr} is past the limit of 4,096 addresses for `cover = \"subnet\"`"),
            "cover a smaller range, declared as a network of its own, or list each address",
        );
    }
    let Located { line, value: name } = name?;
    let value = Network {
        name,
        cidr,
        covers_subnet,
    };
    Some(Located { line, value })
}

/// A node as written, with the lines that the checks point at.
pub(super) struct NodeEntry<'a> {
    pub(super) name: Located<Hostname>,
    pub(super) role: Role,
    pub(super) addresses: Vec<Located<IpAddr>>,
    pub(super) names: Vec<Located<Hostname>>,
    pub(super) extra_sans: Vec<Located<Host>>,
    pub(super) advertise: Option<Field<'a>>,
    pub(super) join: bool,
    ssh: Option<String>,
    retired: bool,
}

impl NodeEntry<'_> {
    pub(super) fn hosts(&self) -> impl Iterator<Item = Located<Host>> {
        located_hosts(&self.addresses, &self.names)
    }

    fn node(&self, advertised: Option<Host>) -> Node {
        Node {
            name: self.name.value.clone(),
            role: self.role,
            addresses: values(&self.addresses),
            names: values(&self.names),
            extra_sans: values(&self.extra_sans),
            join: self.join,
            ssh: self.ssh.clone(),
            advertised: advertised.unwrap_or_else(|| Host::Name(self.name.value.clone())),
        }
    }
}

fn read_node<'a>(field: Field<'a>, domain: Option<&Hostname>) -> Option<NodeEntry<'a>> {
    let table = field.table("a node", &NODE_KEYS)?;
    let name_field = table.require("name");
    let name = name_field.and_then(|field| field.parsed(Hostname::parse_node));
    let addresses = table.list("addresses", |field| field.parsed(parse_address));
    let hostnames = table.list("hostnames", |field| field.parsed(Hostname::parse));
    let extra_sans = table.list("extra-sans", |field| field.parsed(Host::parse));
    let role = table
        .get("role")
        .and_then(|f| f.choice("role", &Role::CHOICES));
    let ssh = table
        .get("ssh")
        .and_then(|field| field.parsed(check_ssh_host));
    let (join, retired) = (table.flag("join"), table.flag("retired"));

    let name = name?;
    // An address as a name is only a label. What is certified and dialled is in `addresses`.
    let mut names = Vec::from_iter((!name.value.is_address()).then(|| name.clone()));
    if let Some(domain) = domain.filter(|_| !name.value.is_address())
        && !name.value.as_str().ends_with(&format!(".{domain}"))
    {
        match Hostname::parse(&format!("{}.{domain}", name.value)) {
            Ok(full) => names.push(name_field?.locate(full)),
            Err(error) => return name_field?.refuse(error.cause, error.help),
        }
    }
    // Spelling out a name that the node has anyway is no mistake.
    let implied = values(&names);
    names.extend(
        hostnames
            .into_iter()
            .filter(|h| !implied.contains(&h.value)),
    );
    Some(NodeEntry {
        name,
        role: role.unwrap_or(Role::ControlPlane),
        addresses,
        names,
        extra_sans,
        advertise: table.get("advertise"),
        join,
        ssh: ssh.map(|host| host.value),
        retired,
    })
}

pub(super) struct SharedEntry {
    pub(super) shared: Shared,
    pub(super) line: usize,
    pub(super) hosts: Vec<Located<Host>>,
}

fn read_shared(field: Field, rules: Option<&Rules>) -> Option<SharedEntry> {
    let keys = ["name", "service", "addresses", "hostnames", "port"];
    let table = field.table("a shared address", &keys)?;
    let name = table.name();
    let addresses = table.list("addresses", |field| field.parsed(parse_address));
    let hostnames = table.list("hostnames", |field| field.parsed(Hostname::parse));
    let port = table.get("port").and_then(Field::port);
    if table.list("addresses", Some).is_empty() && table.list("hostnames", Some).is_empty() {
        return table.refuse(
            "a shared address has no address",
            "add `addresses` or `hostnames`",
        );
    }
    let services = &rules?.services;
    let service = read_service(&table, services)?;
    if services[service].protocol == Protocol::EtcdPeer {
        return table.refuse(
            "members dial each other directly, never through a shared address",
            "if a member sends from this address, list it in that node's `extra-sans`",
        );
    }
    let name = name?;
    Some(SharedEntry {
        line: name.line,
        hosts: located_hosts(&addresses, &hostnames).collect(),
        shared: Shared {
            name: name.value,
            service,
            addresses: values(&addresses),
            hostnames: values(&hostnames),
            port,
        },
    })
}

fn located_hosts(
    addresses: &[Located<IpAddr>],
    names: &[Located<Hostname>],
) -> impl Iterator<Item = Located<Host>> {
    let at = |line, value| Located { line, value };
    let addresses = addresses.iter().map(move |a| at(a.line, Host::Ip(a.value)));
    addresses.chain(
        names
            .iter()
            .map(move |n| at(n.line, Host::Name(n.value.clone()))),
    )
}

fn values<T: Clone>(located: &[Located<T>]) -> Vec<T> {
    located.iter().map(|item| item.value.clone()).collect()
}

const ROOT_KEYS: [&str; 16] = [
    "version",
    "name",
    "profile",
    "domain",
    "advertise",
    "install-dir",
    "networks",
    "nodes",
    "shared",
    "clients",
    "ports",
    "keys",
    "store",
    "kubernetes",
    "proxy",
    "deploy",
];

const NODE_KEYS: [&str; 9] = [
    "name",
    "addresses",
    "hostnames",
    "extra-sans",
    "join",
    "role",
    "advertise",
    "retired",
    "ssh",
];
