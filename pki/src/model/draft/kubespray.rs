//! Reading kubespray's Ansible inventory, in YAML or INI. No variable is copied but the addresses.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use super::DraftNode;
use super::read::{KUBEADM, Source, number, text, words};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::model::profile::Role;

const CONTROL_PLANE: [&str; 3] = ["kube_control_plane", "kube-master", "kube_master"];
const WORKERS: [&str; 2] = ["kube_node", "kube-node"];
const ETCD: [&str; 1] = ["etcd"];

#[derive(Default)]
struct Inventory {
    /// Each one's variables.
    hosts: IndexMap<String, Map<String, Value>>,
    groups: IndexMap<String, Group>,
    /// Of all groups together.
    variables: Map<String, Value>,
}

#[derive(Default)]
struct Group {
    hosts: Vec<String>,
    children: Vec<String>,
}

pub(super) fn is_ini(text: &str) -> bool {
    let mut groups = text.lines().filter_map(section).map(|(group, _)| group);
    groups.any(|group| CONTROL_PLANE.contains(&group) || ETCD.contains(&group))
}

pub(super) fn is_yaml(document: &Value) -> bool {
    let mut groups = ["all"].iter().chain(&CONTROL_PLANE).chain(&ETCD);
    groups.any(|name| document[name]["hosts"].is_object() || document[name]["children"].is_object())
}

impl Source<'_> {
    pub(super) fn yaml_inventory(&mut self, document: &Value) -> Result<(), Error> {
        let mut inventory = Inventory::default();
        entries(document).for_each(|(name, group)| inventory.add_yaml(name, group));
        self.inventory(&inventory)
    }

    pub(super) fn ini_inventory(&mut self, text: &str) -> Result<(), Error> {
        let (mut inventory, mut current) = (Inventory::default(), ("all", ""));
        for (index, line) in text.lines().enumerate() {
            if let Some(next) = section(line) {
                current = next;
                continue;
            }
            if line.trim_start().starts_with(['#', ';']) {
                continue;
            }
            let (group, kind) = current;
            if kind == "vars" {
                inventory.variables.extend(variable(line));
                continue;
            }
            // The line may hold a password, so it is not quoted.
            let refusal = || self.refuse(format!("line {} has an unclosed quote", index + 1));
            let words = shlex::split(line).ok_or_else(refusal)?;
            match words.split_first() {
                Some((name, _)) if kind == "children" => {
                    inventory.group(group).children.push(name.clone());
                }
                Some((name, rest)) => {
                    inventory.add_host(group, name, rest.iter().filter_map(|word| variable(word)));
                }
                None => {}
            }
        }
        self.inventory(&inventory)
    }

    fn inventory(&mut self, inventory: &Inventory) -> Result<(), Error> {
        let [api_servers, workers, members] =
            [&CONTROL_PLANE[..], &WORKERS, &ETCD].map(|groups| inventory.hosts_in(groups));
        if api_servers.is_empty() && members.is_empty() {
            return Err(self.refuse("it has no host in kube_control_plane or etcd".into()));
        }
        for name in distinct(api_servers.iter().chain(&members).chain(&workers)) {
            let mut node = self.inventory_host(name, &inventory.hosts[*name].clone().into())?;
            node.runs_etcd = members.contains(name);
            node.role = match api_servers.contains(name) {
                true => Some(Role::ControlPlane),
                false => (!node.runs_etcd).then_some(Role::Worker),
            };
            if node.role.is_none() && workers.contains(name) {
                (self.draft).remark(format!("Left out the kubelet of {name}, a member of etcd."));
            }
            self.draft.nodes.push(node);
        }
        self.draft.etcd.is_listed |= !members.is_empty();
        let is_mixed = api_servers != members && !api_servers.is_disjoint(&members);
        if is_mixed {
            let caution = "etcd is neither stacked nor external, so only etcd can be described.";
            self.draft.caution(caution.into());
        }
        if is_mixed || api_servers.is_empty() {
            self.suggests("etcd");
            return Ok(());
        }
        self.suggests(KUBEADM);
        self.inventory_variables(&inventory.variables.clone().into())
    }

    /// `ip` is what its servers bind. The others may be addresses of a NAT.
    fn inventory_host(&mut self, name: &str, variables: &Value) -> Result<DraftNode, Error> {
        if name.contains('[') {
            return Err(self.refuse(format!(
                "{name:?} is a range of hosts, which `ansible-inventory --list --yaml` spells out"
            )));
        }
        let of = |keys: &'static [&str]| keys.iter().flat_map(|key| words(&variables[key]));
        let mut node = DraftNode::named(name);
        node.addresses = self.addresses(of(&["ip", "ip6"]))?;
        node.extra_sans = self.hosts(of(&["access_ip", "access_ip6"]));
        for host in self.hosts(of(&["ansible_host", "ansible_ssh_host"])) {
            match host {
                Host::Ip(_) if node.addresses.is_empty() => node.add(host),
                _ if node.answers_to(&host) => {}
                _ => node.extra_sans.push(host),
            }
        }
        node.usual = node.addresses.first().map(|address| address.ip);
        Ok(node)
    }

    fn inventory_variables(&mut self, variables: &Value) -> Result<(), Error> {
        let remark = "Assumed kubespray's defaults for what the inventory leaves to group_vars. \
                      Unless kubeadm runs it, its etcd reads /etc/ssl/etcd/ssl, not these files.";
        self.draft.remark(remark.into());
        self.usual_service_range("10.233.0.0/18");
        let (services, pods) = (
            &variables["kube_service_addresses"],
            &variables["kube_pods_subnet"],
        );
        self.cluster_ranges(services, pods)?;
        if let Some(domain) = text(&variables["dns_domain"]).or(text(&variables["cluster_name"])) {
            self.draft.set("kubernetes", "dns-domain", domain);
        }
        let balancer = &variables["loadbalancer_apiserver"];
        let port = number(&balancer["port"]);
        let shared = [
            &variables["apiserver_loadbalancer_domain_name"],
            &balancer["address"],
        ];
        let shared = self.hosts(shared.into_iter().flat_map(words));
        (self.draft.endpoints).extend(shared.into_iter().map(|host| (host, port)));
        let sans = self.hosts(words(&variables["supplementary_addresses_in_ssl_keys"]));
        self.draft.sans.extend(sans);
        Ok(())
    }
}

impl Inventory {
    fn add_yaml(&mut self, name: &str, group: &Value) {
        let variables = |of| entries(of).map(|(key, value)| (key.clone(), value.clone()));
        self.variables.extend(variables(&group["vars"]));
        for (host, own) in entries(&group["hosts"]) {
            self.add_host(name, host, variables(own));
        }
        for (child, inner) in entries(&group["children"]) {
            self.group(name).children.push(child.clone());
            self.add_yaml(child, inner);
        }
    }

    fn add_host(
        &mut self,
        group: &str,
        name: &str,
        variables: impl Iterator<Item = (String, Value)>,
    ) {
        self.hosts
            .entry(name.to_owned())
            .or_default()
            .extend(variables);
        self.group(group).hosts.push(name.to_owned());
    }

    fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    /// Of these groups and all below them.
    fn hosts_in<'i>(&'i self, groups: &[&'i str]) -> IndexSet<&'i str> {
        let mut names = IndexSet::<_>::from_iter(groups.iter().copied());
        let (mut hosts, mut next) = (IndexSet::new(), 0);
        while let Some(name) = names.get_index(next) {
            if let Some(group) = self.groups.get(*name) {
                hosts.extend(group.hosts.iter().map(String::as_str));
                names.extend(group.children.iter().map(String::as_str));
            }
            next += 1;
        }
        hosts
    }
}

/// The group, and what follows its colon.
fn section(line: &str) -> Option<(&str, &str)> {
    let name = line
        .split('#')
        .next()?
        .trim()
        .strip_prefix('[')?
        .strip_suffix(']')?;
    Some(name.split_once(':').unwrap_or((name, "")))
}

/// Ansible reads a value as a Python literal, of which YAML has the lists and tables too.
fn variable(assignment: &str) -> Option<(String, Value)> {
    let (name, value) = assignment.split_once('=')?;
    let value = value.trim().trim_matches(['"', '\'']);
    let literal = (value.starts_with(['[', '{'])).then(|| serde_saphyr::from_str(value).ok());
    Some((
        name.trim().to_owned(),
        literal.flatten().unwrap_or(value.into()),
    ))
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}
