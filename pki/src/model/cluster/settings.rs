//! Reading the cluster file's optional tables.

use std::time::Duration;

use ipnet::IpNet;

use super::{Deploy, Keys, Kubernetes};
use crate::base::document::{Field, Mistakes, Table};
use crate::base::name::{Host, Hostname, parse_network};
use crate::base::text;
use crate::base::timestamp::{DAY, describe_span};
use crate::model::profile::{Client, Rules, read_client};
use crate::model::proxy::ProxyVariables;
use crate::x509::crypto::KeyAlgorithm;

const DEFAULT_LEAF_VALIDITY: Duration = Duration::from_secs(365 * DAY);
const DEFAULT_CA_VALIDITY: Duration = Duration::from_secs(3650 * DAY);

impl Keys {
    /// The cluster file overrides the profile.
    pub(crate) fn leaf_validity(&self, profile: Option<Duration>) -> Duration {
        (self.leaf_validity.or(profile)).unwrap_or(DEFAULT_LEAF_VALIDITY)
    }

    pub(crate) fn ca_validity(&self, profile: Option<Duration>) -> Duration {
        self.ca_validity.or(profile).unwrap_or(DEFAULT_CA_VALIDITY)
    }
}

pub(super) fn keys(root: &Table, rules: Option<&Rules>) -> Keys {
    let known = [
        "algorithm",
        "leaf-validity",
        "ca-validity",
        "renew-before",
        "name-constraints",
        "also-permit",
    ];
    let allowed = rules.map_or(&[][..], |rules| &rules.algorithms);
    let mut keys = Keys {
        algorithm: allowed.first().copied().unwrap_or_default(),
        ..Keys::default()
    };
    let Some(table) = root.get("keys").and_then(|f| f.table("[keys]", &known)) else {
        return keys;
    };
    keys.leaf_validity = table.get("leaf-validity").and_then(Field::span);
    keys.ca_validity = table.get("ca-validity").and_then(Field::span);
    keys.name_constraints = table.flag("name-constraints");
    table.list("also-permit", |field| permit(field, &mut keys));
    if let Some(algorithm) = table.get("algorithm").and_then(|f| algorithm(f, allowed)) {
        (keys.algorithm, keys.is_algorithm_given) = (algorithm, true);
    }
    keys.renew_before = table.get("renew-before").and_then(|field| {
        let span = field.span()?;
        let validities = rules?.certificates.iter().map(|rule| rule.validity);
        let shortest = validities.map(|rule| keys.leaf_validity(rule)).min()?;
        if span >= shortest {
            return field.refuse(
                "`renew-before` is not shorter than a leaf's life, so every run would renew",
                format!("use less than {}", describe_span(shortest)),
            );
        }
        Some(span)
    });
    keys
}

fn permit(field: Field, keys: &mut Keys) -> Option<()> {
    if !keys.name_constraints {
        let help = "set `name-constraints = true`, or remove it";
        return field.refuse("`also-permit` widens constraints that are not set", help);
    }
    if field.text()?.contains('/') {
        keys.permitted_networks
            .push(field.parsed(parse_network)?.value);
        return Some(());
    }
    match field.parsed(Host::parse)?.value {
        Host::Ip(address) => keys.permitted_networks.push(address.into()),
        Host::Name(name) => keys.permitted_names.push(name),
    }
    Some(())
}

fn algorithm(field: Field, allowed: &[KeyAlgorithm]) -> Option<KeyAlgorithm> {
    let algorithm = field.choice("key algorithm", &KeyAlgorithm::ALL.map(|a| (a.name(), a)))?;
    if allowed.is_empty() || allowed.contains(&algorithm) {
        return Some(algorithm);
    }
    field.refuse(
        format!("this profile's servers cannot use {algorithm} keys"),
        format!("use one of: {}", text::list(allowed)),
    )
}

pub(super) fn kubernetes(root: &Table) -> Kubernetes {
    let mut settings = Kubernetes {
        service_cidrs: parse_network("10.96.0.0/12").into_iter().collect(),
        dns_domain: "cluster.local".into(),
        external_ca: false,
        external_etcd: false,
        kubelet_certs: false,
    };
    let known = [
        "service-cidrs",
        "dns-domain",
        "external-ca",
        "kubelet-certs",
        "etcd",
    ];
    let Some(table) = (root.get("kubernetes")).and_then(|f| f.table("[kubernetes]", &known)) else {
        return settings;
    };
    if table.get("service-cidrs").is_some() {
        settings.service_cidrs = table.require_list("service-cidrs", service_range);
    }
    if let Some(domain) = table
        .get("dns-domain")
        .and_then(|f| f.parsed(Hostname::parse))
    {
        settings.dns_domain = domain.value.to_string();
    }
    settings.external_ca = table.flag("external-ca");
    settings.kubelet_certs = table.flag("kubelet-certs") | settings.external_ca;
    let topologies = [("stacked", false), ("external", true)];
    let etcd = table.get("etcd");
    settings.external_etcd =
        etcd.and_then(|f| f.choice("etcd topology", &topologies)) == Some(true);
    settings
}

fn service_range(field: Field) -> Option<IpNet> {
    let range = field.parsed(parse_network)?.value;
    if range.max_prefix_len() - range.prefix_len() < 2 {
        let cause = format!("{range} has no room for services");
        return field.refuse(cause, "give kube-apiserver's --service-cluster-ip-range");
    }
    Some(range)
}

pub(super) fn proxy(root: &Table) -> ProxyVariables {
    let keys = ["https", "http", "no-proxy"];
    let Some(table) = root.get("proxy").and_then(|f| f.table("[proxy]", &keys)) else {
        return ProxyVariables::default();
    };
    let url = |key| table.text(key).unwrap_or_default();
    let no_proxy = table.list("no-proxy", |field| match field.peek_text() {
        Some("") => None,
        _ => field.text(),
    });
    ProxyVariables::in_both_cases(url("https"), url("http"), &no_proxy.join(","))
}

pub(super) fn deploy(root: &Table) -> Deploy {
    let keys = ["owner", "restart", "node-keys"];
    let Some(table) = root.get("deploy").and_then(|f| f.table("[deploy]", &keys)) else {
        return Deploy::default();
    };
    let commands = table.get("restart").map(Field::entries).unwrap_or_default();
    let command = |field: Field| Some((field.key().to_owned(), field.text()?.to_owned()));
    Deploy {
        owner: table.text("owner").map(str::to_owned),
        restart: commands.into_iter().filter_map(command).collect(),
        node_keys: table.flag("node-keys"),
    }
}

/// The profile's clients, then the file's; one of the same name takes the profile's place.
pub(super) fn clients(root: &Table, rules: &Rules, mistakes: &Mistakes) -> Vec<Client> {
    let mut clients = rules.clients.clone();
    let mut lines = std::collections::HashMap::new();
    root.list("clients", |field| {
        let mut client = read_client(field, &rules.services)?;
        let name = client.name.value.clone();
        if let Some(first) = lines.insert(name.clone(), client.name.line) {
            let cause = format!(
                "client {name} is already listed on {}",
                mistakes.place(first)
            );
            return field.refuse(cause, "rename or remove one");
        }
        match rules.clients.iter().position(|c| c.name.value == name) {
            Some(index) => {
                // What the entry does not mention stays as the profile has it.
                let usual = &rules.clients[index];
                if field.peek("common-name").is_none() {
                    client.common_name.clone_from(&usual.common_name);
                }
                if field.peek("groups").is_none() {
                    client.groups.clone_from(&usual.groups);
                }
                if field.peek("service").is_none() {
                    client.service = usual.service;
                }
                clients[index] = client;
            }
            None => clients.push(client),
        }
        Some(())
    });
    clients
}

pub(super) fn ports(root: &Table, rules: &Rules) -> Vec<u16> {
    let mut ports: Vec<u16> = rules.services.iter().map(|service| service.port).collect();
    let names = rules.services.iter().map(|service| service.name.as_str());
    let mut given = Vec::new();
    for field in root.get("ports").map(Field::entries).unwrap_or_default() {
        let Some(service) = names.clone().position(|name| name == field.key()) else {
            let cause = format!("unknown service {:?} in [ports]", field.key());
            field.refuse::<()>(cause, text::suggest(field.key(), names.clone()));
            continue;
        };
        if let Some(port) = field.port() {
            ports[service] = port;
            given.push((service, field));
        }
    }
    let clash = given.iter().rev().find_map(|(service, field)| {
        let other = (0..ports.len()).find(|s| s != service && ports[*s] == ports[*service])?;
        Some((field, other))
    });
    if let Some((field, other)) = clash {
        let cause = format!(
            "port {} is {}'s too",
            ports[other], rules.services[other].name
        );
        field.refuse::<()>(cause, "give each service its own port");
    }
    ports
}
