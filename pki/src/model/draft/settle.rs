//! Making one cluster of what several sources said, whatever their order.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::{Address, Draft, DraftNode};
use crate::base::error::Error;
use crate::base::groups::{Groups, distinct};
use crate::base::name::Host;
use crate::base::text::list;
use crate::model::profile::Profile;

impl Draft {
    /// Merges what is said of one node in several places, leaves out the addresses that are not
    /// a node's own, and assumes what is missing. The file's comments tell of each.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.rules = (self.rules.take()).or_else(|| Profile::built_in(&self.profile).ok());
        self.fit_kubeadm_to_profile();
        let is_declared = !self.networks.is_empty();
        self.nodes
            .iter_mut()
            .for_each(DraftNode::take_address_from_name);
        self.leave_out_addresses(is_declared);
        self.leave_out_what_hosts_share();
        self.merge_nodes();
        self.nodes.sort_by_key(|node| !node.is_founder);
        self.place_arguments(is_declared);
        self.place_etcd()?;
        self.share_endpoints();
        if !is_declared {
            self.assume_networks();
        }
        self.assume_roles()?;
        self.make_up_for_missing_addresses()?;
        self.account_for_signing_keys()?;
        self.choose_advertised();
        self.spread_sans();
        Ok(())
    }

    fn leave_out_addresses(&mut self, is_declared: bool) {
        let mut nodes = std::mem::take(&mut self.nodes);
        for node in nodes.iter_mut().filter(|node| !node.is_given) {
            let all = std::mem::take(&mut node.addresses);
            for address in all.iter().filter(|address| !address.ip.is_loopback()) {
                let Some(why) = self.objection(address, &all, is_declared) else {
                    node.addresses.push(address.clone());
                    continue;
                };
                let place = (address.interface.as_ref()).map(|name| format!(" on {name}"));
                let (ip, place, name) = (address.ip, place.unwrap_or_default(), &node.name);
                self.remark(match address.is_link_local() {
                    true => "Left out loopback and link-local addresses.".into(),
                    false => format!("Left out {ip}{place} of {name}: {why}."),
                });
            }
        }
        self.nodes = nodes;
    }

    fn objection(
        &self,
        address: &Address,
        all: &[Address],
        is_declared: bool,
    ) -> Option<&'static str> {
        let ip = address.ip;
        if let Some((_, why)) = self.excluded.iter().find(|(range, _)| range.contains(&ip)) {
            return Some(why);
        }
        let is_on_own_subnet = all
            .iter()
            .filter_map(Address::network)
            .any(|n| n.contains(&ip));
        match address.interface.as_deref() {
            _ if address.is_link_local() => Some("it is link-local"),
            _ if address.is_fleeting => Some("it is temporary or deprecated"),
            _ if is_declared && self.network_of(ip).is_none() => {
                Some("it is in no declared network")
            }
            Some(interface) if !is_declared && is_for_containers(interface) => {
                Some("it is a container network's")
            }
            _ if ip.is_ipv4() && address.length == Some(32) && is_on_own_subnet => {
                Some("it looks like a VIP; if it is one, list it under [[shared]]")
            }
            _ => None,
        }
    }

    /// An address that two machines list is neither's own, and must not make one node of them.
    fn leave_out_what_hosts_share(&mut self) {
        let listed = self.nodes.iter().flat_map(|node| {
            let addresses = node.addresses.iter().filter(|a| a.interface.is_some());
            addresses.map(move |address| (address.ip, node))
        });
        let shared: Vec<_> = (listed.collect::<Groups<_, _>>().into_iter())
            .filter(|(_, nodes)| nodes.iter().any(|node| node.is_other_host_than(nodes[0])))
            .map(|(ip, nodes)| (ip, list(nodes.iter().map(|node| &node.name))))
            .collect();
        for (ip, hosts) in shared {
            for node in &mut self.nodes {
                (node.addresses).retain(|address| address.ip != ip || address.interface.is_none());
            }
            if !self.is_endpoint(&Host::Ip(ip)) {
                self.remark(format!(
                    "Left out {ip}: {hosts} each have it. If it is a VIP, list it under [[shared]]."
                ));
            }
        }
    }

    /// By name, or else by an address that is not a VIP.
    fn merge_nodes(&mut self) {
        let mut nodes = std::mem::take(&mut self.nodes);
        nodes.sort_by_key(|node| !node.is_named);
        let (mut by_name, mut by_address) = (HashMap::new(), HashMap::new());
        let mut stand_ins = HashSet::new();
        for mut node in nodes {
            let ips: Vec<_> = node.addresses.iter().map(|address| address.ip).collect();
            let is_vip = |ip: &IpAddr| self.is_endpoint(&Host::Ip(*ip));
            let own = ips.iter().filter(|ip| !is_vip(ip) || ips.len() == 1);
            let twin = own
                .filter_map(|ip| by_address.get(ip))
                .find(|_| !node.is_named);
            // Files of the same name may be different hosts', as each one's config.yaml is.
            if twin.is_none() && stand_ins.contains(&node.name) {
                node.name = format!("{}-{}", node.name, self.nodes.len() + 1);
            }
            // The same name in two flags is a mistake, for the cluster file's reader to name.
            let twin = (twin.or(by_name.get(&node.name)).copied())
                .filter(|twin: &usize| !(node.is_role_given && self.nodes[*twin].is_role_given));
            let index = twin.unwrap_or(self.nodes.len());
            by_address.extend(ips.iter().map(|ip| (*ip, index)));
            match twin {
                Some(twin) => self.nodes[twin].absorb(node),
                None => {
                    if !node.is_named {
                        stand_ins.insert(node.name.clone());
                        self.remark(format!(
                            "Assumed the name {}, as its source gives none; correct it.",
                            node.name
                        ));
                    }
                    by_name.insert(node.name.clone(), index);
                    self.nodes.push(DraftNode::named(&node.name));
                    self.nodes[index].absorb(node);
                }
            }
        }
    }

    /// An endpoint is shared, unless it is just what one node advertises or is called.
    fn share_endpoints(&mut self) {
        for (host, port) in distinct(std::mem::take(&mut self.endpoints)) {
            let is_own = |node: &DraftNode| match &host {
                Host::Name(_) => node.answers_to(&host),
                Host::Ip(ip) => {
                    [node.advertised, node.usual].contains(&Some(*ip))
                        || node.addresses.iter().all(|address| address.ip == *ip) && node.has(*ip)
                }
            };
            if let Some(owner) = self.nodes.iter().find(|node| is_own(node)) {
                let endpoint = port.map_or(host.to_string(), |port| host.with_port(port));
                self.remark(format!(
                    "Left out the endpoint {endpoint}, which is {}'s own: each kubeconfig names its \
                     own node's address and port.",
                    owner.name
                ));
            } else if !self.is_endpoint(&host) {
                for node in &mut self.nodes {
                    node.addresses
                        .retain(|address| Some(address.ip) != host.ip());
                }
                self.endpoints.push((host, port));
            }
        }
    }
}

impl DraftNode {
    /// A kubelet that is named by an address reports that as its own.
    fn take_address_from_name(&mut self) {
        let address = self
            .name
            .parse()
            .ok()
            .filter(|ip| self.is_named && !self.has(*ip));
        (self.addresses).extend(address.map(|ip| Address::new(ip, None)));
    }

    /// Two listings of one host may differ too, as `ip -4` and `ip` do, but then one holds the other.
    fn is_other_host_than(&self, other: &Self) -> bool {
        let exceeds = |a: &Self, b: &Self| a.addresses.iter().any(|address| !b.has(address.ip));
        match self.is_named && other.is_named {
            true => self.name != other.name,
            false => exceeds(self, other) && exceeds(other, self),
        }
    }

    fn absorb(&mut self, other: Self) {
        self.absorb_role(&other);
        for address in other.addresses {
            match self.addresses.iter_mut().find(|own| own.ip == address.ip) {
                Some(own) => own.length = own.length.or(address.length),
                None => self.addresses.push(address),
            }
        }
        self.names = distinct(self.names.drain(..).chain(other.names));
        self.names.retain(|name| name.as_str() != self.name);
        let extra = distinct(self.extra_sans.drain(..).chain(other.extra_sans));
        let is_bound = |host: &Host| host.ip().is_some_and(|ip| self.has(ip));
        self.extra_sans = extra.into_iter().filter(|host| !is_bound(host)).collect();
        self.advertised = self.advertised.or(other.advertised);
        self.usual = self.usual.or(other.usual);
        self.join |= other.join;
        self.runs_etcd |= other.runs_etcd;
        self.is_founder |= other.is_founder;
        self.is_given |= other.is_given;
    }
}

fn is_for_containers(interface: &str) -> bool {
    // OpenShift keeps a node's own address on br-ex, and people name bridges like br-storage.
    let is_dockers = (interface.strip_prefix("br-")).is_some_and(|id| {
        id == "int" || id.len() == 12 && id.bytes().all(|b| b.is_ascii_hexdigit())
    });
    is_dockers || CONTAINERS.iter().any(|start| interface.starts_with(start))
}

const CONTAINERS: [&str; 18] = [
    "antrea",
    "cali",
    "cbr",
    "cilium",
    "cni",
    "docker",
    "flannel",
    "kube-",
    "lxc",
    "lxd",
    "nerdctl",
    "nodelocaldns",
    "ovn-k8s",
    "podman",
    "tunl",
    "veth",
    "virbr",
    "vxlan.calico",
];
