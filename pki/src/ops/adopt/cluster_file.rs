//! The cluster file that an adoption writes.

use std::net::IpAddr;

use ipnet::IpNet;
use toml::Value;

use super::Found;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::{list, printable};
use crate::x509::Certificate;
use crate::x509::verify::covers;

#[derive(Default)]
pub(super) struct ClusterFile {
    /// The keys at its top.
    pub(super) top: Vec<(&'static str, Value)>,
    pub(super) nodes: Vec<Entry>,
    /// Each header, with its keys.
    pub(super) tables: Vec<(&'static str, Vec<(&'static str, Value)>)>,
    /// What a person should know of it.
    pub(super) remarks: Vec<String>,
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) name: String,
    /// Its place among the hosts, if it was looked at.
    pub(super) host: Option<usize>,
    pub(super) ssh: Option<String>,
    pub(super) role: Option<&'static str>,
    pub(super) addresses: Vec<IpNet>,
    pub(super) advertised: Option<Host>,
}

impl ClusterFile {
    /// Adds a host with those of its addresses that all of `leaves` cover, so that none is reissued.
    pub(super) fn add(
        &mut self,
        name: &str,
        (index, host): (usize, &Found),
        leaves: &[&Certificate],
        advertised: Option<Host>,
    ) -> &mut Entry {
        let is_advertised = |own: &IpNet| advertised == Some(Host::Ip(own.addr()));
        let count = |own: &IpNet| {
            leaves
                .iter()
                .filter(|leaf| covers(leaf, &Host::Ip(own.addr())))
                .count()
        };
        let held = host
            .addresses
            .iter()
            .filter(|own| !own.addr().is_loopback() || is_advertised(own));
        let mut addresses = Vec::from_iter(
            held.clone()
                .filter(|own| is_advertised(own) || count(own) == leaves.len().max(1))
                .copied(),
        );
        if addresses.is_empty() {
            // It goes by a name, and its certificates hold no address.
            addresses.extend(held.min_by_key(|own| (count(own) == 0, own.addr().is_ipv6())));
        }
        addresses.sort_by_key(|own| !is_advertised(own));
        let index_of_entry = self.nodes.len();
        self.nodes.push(Entry {
            name: name.to_owned(),
            host: Some(index),
            ssh: host.ssh.clone().filter(|own| own != name),
            role: None,
            addresses,
            advertised,
        });
        &mut self.nodes[index_of_entry]
    }

    pub(super) fn to_toml(&self) -> String {
        let mut text = String::from(
            "# The cluster as certspan adopted it. After any change, run `certspan apply`.\n",
        );
        text.extend(
            self.remarks
                .iter()
                .map(|remark| format!("# {}\n", printable(remark))),
        );
        let mut write = |header: &str, keys: &[(&str, Value)]| {
            text.extend((!header.is_empty()).then(|| format!("\n{header}\n")));
            text.extend(keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
        };
        write("", &[&[("version", 1.into())], &self.top[..]].concat());
        let networks = distinct(
            self.nodes
                .iter()
                .flat_map(|node| &node.addresses)
                .map(IpNet::trunc),
        );
        for (index, network) in networks.iter().enumerate() {
            let name = if index == 0 {
                "machine".into()
            } else {
                format!("net{}", index + 1)
            };
            write(
                "[[networks]]",
                &[("name", name.into()), ("cidr", network.to_string().into())],
            );
        }
        for node in &self.nodes {
            let addresses = Vec::from_iter(node.addresses.iter().map(|own| own.addr().to_string()));
            let mut keys = vec![
                ("name", node.name.as_str().into()),
                ("addresses", addresses.into()),
            ];
            let name = node
                .advertised
                .as_ref()
                .filter(|host| host.ip().is_none() && host.to_string() != node.name);
            keys.extend(name.map(|name| ("hostnames", vec![name.to_string()].into())));
            // With one network and one address on it, the default is right.
            let is_usual = |host: &&Host| {
                host.ip().is_some() && node.addresses.len() == 1 && networks.len() == 1
            };
            keys.extend(
                node.advertised
                    .iter()
                    .filter(|host| !is_usual(host))
                    .map(|host| ("advertise", host.to_string().into())),
            );
            keys.extend(node.role.map(|role| ("role", role.into())));
            keys.extend(node.ssh.as_deref().map(|host| ("ssh", host.into())));
            write("[[nodes]]", &keys);
        }
        self.tables
            .iter()
            .filter(|(_, keys)| !keys.is_empty())
            .for_each(|(header, keys)| write(header, keys));
        text
    }

    /// The network of a node that was not looked at: a known one, or else the usual size.
    pub(super) fn placed(&self, address: IpAddr) -> Option<IpNet> {
        let mut known = self.nodes.iter().flat_map(|node| &node.addresses);
        let usual = if address.is_ipv4() { 24 } else { 64 };
        IpNet::new(
            address,
            known
                .find(|own| own.contains(&address))
                .map_or(usual, IpNet::prefix_len),
        )
        .ok()
    }

    pub(super) fn remark(
        &mut self,
        before: &str,
        items: impl IntoIterator<Item = impl std::fmt::Display>,
        after: &str,
    ) {
        let items = list(items);
        self.remarks
            .extend((!items.is_empty()).then(|| format!("{before} {items}{after}")));
    }
}
