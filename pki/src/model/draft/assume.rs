//! Filling in what no source said. Each assumption becomes a comment in the file.

use ipnet::IpNet;

use super::{Draft, DraftNetwork, DraftNode};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::model::cluster::can_cover;
use crate::model::profile::Role;

impl Draft {
    pub(super) fn assume_networks(&mut self) {
        let addresses: Vec<_> = self
            .nodes
            .iter()
            .flat_map(|n| n.addresses.clone())
            .collect();
        for cidr in self.machine_networks.clone() {
            self.declare("machine", cidr);
        }
        for address in &addresses {
            if let Some(cidr) = address
                .network()
                .filter(|_| self.network_of(address.ip).is_none())
            {
                self.declare("net", cidr);
            }
        }
        for ip in addresses.iter().map(|address| address.ip) {
            let usual = IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 });
            if let (Ok(usual), None) = (usual, self.network_of(ip)) {
                self.remark(format!("Assumed that {ip} is on {}.", usual.trunc()));
                self.declare("net", usual.trunc());
            }
        }
    }

    fn declare(&mut self, kind: &str, cidr: IpNet) {
        if self.networks.iter().all(|network| network.cidr != cidr) {
            let name = match (kind, self.networks.len() + 1) {
                ("machine", 1) => kind.to_owned(),
                (_, number) => format!("{kind}{number}"),
            };
            self.networks.push(DraftNetwork::new(name, cidr));
        }
    }

    pub(super) fn make_up_for_missing_addresses(&mut self) -> Result<(), Error> {
        let is_unplaced = |node: &DraftNode| node.addresses.is_empty() && !node.is_given;
        let workers = self
            .nodes
            .extract_if(.., |n| is_unplaced(n) && !n.is_member());
        let workers = list(workers.map(|node| node.name));
        if !workers.is_empty() {
            self.remark(format!(
                "Left out the workers {workers}: no address is known."
            ));
        }
        if let Some(replicas) = self.replicas.filter(|_| self.members().next().is_none()) {
            self.caution("Assumed the names of the control-plane nodes; correct them.".into());
            let names = (0..replicas.min(MOST_ASSUMED)).map(|index| format!("master-{index}"));
            self.nodes.extend(names.map(|name| DraftNode {
                role: Some(Role::ControlPlane),
                is_role_guessed: true,
                ..DraftNode::named(&name)
            }));
        }
        let unplaced = list(
            self.nodes
                .iter()
                .filter(|n| is_unplaced(n))
                .map(|n| &n.name),
        );
        let is_machines = |cidr: IpNet| self.machine_networks.contains(&cidr) && can_cover(cidr);
        let cause = match self
            .networks
            .iter_mut()
            .find(|network| is_machines(network.cidr))
        {
            _ if self.nodes.is_empty() => "the sources name no node".to_owned(),
            _ if unplaced.is_empty() => return Ok(()),
            None => format!("no address is known for {unplaced}"),
            Some(network) => {
                network.covers_subnet = true;
                let remark = format!(
                    "Assumed that {unplaced} may be anywhere on {}, so each certificate can stand \
                     in for any host there. Give their addresses and remove `cover` if you can.",
                    network.cidr
                );
                self.remark(remark);
                return Ok(());
            }
        };
        let is_etcd = |node: &DraftNode| is_unplaced(node) && node.is_etcd();
        let help = match self.nodes.iter().any(is_etcd) {
            true => "add --etcd NAME=ADDRESS for each member of etcd",
            false => ADD_NODES,
        };
        Err(Error::argument(cause, help))
    }

    /// Leaves `advertised` set only where the cluster file's default might be another, or none.
    pub(super) fn choose_advertised(&mut self) {
        let count_on = |node: &DraftNode, cidr: IpNet| {
            node.addresses
                .iter()
                .filter(|a| cidr.contains(&a.ip))
                .count()
        };
        let placed = || self.members().filter(|node| !node.addresses.is_empty());
        let mut cidrs = self.networks.iter().map(|network| network.cidr);
        let default = cidrs.find(|cidr| placed().all(|node| count_on(node, *cidr) > 0));
        let mut assumed = Vec::new();
        for node in &mut self.nodes {
            let ips = node.addresses.iter().map(|address| address.ip);
            let candidates: Vec<_> = ips
                .filter(|ip| default.is_none_or(|d| d.contains(ip)))
                .collect();
            node.advertised = match node.advertised.or(node.usual).filter(|ip| node.has(*ip)) {
                _ if !node.is_member() => None,
                Some(ip) if default.is_some() && candidates == [ip] => None,
                Some(ip) => Some(ip),
                None if node.is_given || (default.is_some() && candidates.len() == 1) => None,
                None => {
                    assumed.extend(candidates.first().map(|_| node.name.clone()));
                    candidates.first().copied()
                }
            };
        }
        if !assumed.is_empty() {
            self.remark(format!("Assumed what these advertise: {}.", list(assumed)));
        }
    }

    /// kubeadm does not say which node a further SAN is for, so every server gets it, undialled.
    pub(super) fn spread_sans(&mut self) {
        let [mut of_api, of_etcd] = [&mut self.sans, &mut self.etcd.sans].map(std::mem::take);
        match self.nodes.iter().any(DraftNode::is_etcd) {
            true => self.spread(of_etcd, DraftNode::is_etcd),
            false => of_api.extend(of_etcd),
        }
        self.spread(of_api, |node| node.is_member() && !node.is_etcd());
    }

    fn spread(&mut self, sans: Vec<Host>, gets_them: impl Fn(&DraftNode) -> bool) {
        let mut sans = distinct(sans);
        sans.retain(|host| {
            let is_implied = host.is_loopback() || self.nodes.iter().any(|n| n.answers_to(host));
            !is_implied && !self.is_endpoint(host)
        });
        if !sans.is_empty() {
            self.remark(format!(
                "Assumed that nothing dials {}: see `extra-sans`. Move each that is dialled to its \
                 node or to [[shared]].",
                list(&sans)
            ));
        }
        for node in self.nodes.iter_mut().filter(|node| gets_them(node)) {
            node.extra_sans = distinct(node.extra_sans.drain(..).chain(sans.iter().cloned()));
        }
    }

    fn members(&self) -> impl Iterator<Item = &DraftNode> {
        self.nodes.iter().filter(|node| node.is_member())
    }
}

const MOST_ASSUMED: u64 = 9;

pub(super) const ADD_NODES: &str = "add --node NAME=ADDRESS, or --from with the output of `kubectl get nodes -o json` or `ip -j addr`";
