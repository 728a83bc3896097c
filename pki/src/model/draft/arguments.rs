//! The addresses and names in kubeadm's `extraArgs`, which kubeadm itself does not certify.

use std::net::IpAddr;

use serde_json::Value;

use super::read::{Source, items, text, words};
use super::{Draft, DraftNode};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::url::{Url, without_credentials};
use crate::model::profile::{Protocol, Role};

/// What one configuration has its servers bind and advertise. That fits only one node, though
/// kubeadm gives it to all.
#[derive(Clone, Debug)]
pub(super) struct Arguments {
    hosts: Vec<Host>,
    /// What etcd stores for the member.
    peer_address: Option<IpAddr>,
    /// The node of the same file, or a stand-in.
    pub(super) owner: DraftNode,
}

impl Source<'_> {
    pub(super) fn extra_arguments(&mut self, config: &Value) -> Result<(), Error> {
        let of_api = |name| argument(&config["apiServer"]["extraArgs"], name);
        let addresses = words(of_api("advertise-address")).chain(words(of_api("bind-address")));
        let addresses = self.addresses(addresses)?;
        let mut hosts = Vec::from_iter(addresses.iter().map(|address| Host::Ip(address.ip)));
        let names = self.hosts(words(of_api("external-hostname")));
        self.draft.sans.extend(names);
        let port = text(of_api("secure-port")).and_then(|port| port.parse().ok());
        self.draft.api_port = port.or(self.draft.api_port);

        let mut peer_address = None;
        for (name, protocol) in ETCD_URLS {
            for written in words(argument(&config["etcd"]["local"]["extraArgs"], name)) {
                let is_wildcard = ["//0.0.0.0:", "//[::]:"]
                    .iter()
                    .any(|any| written.contains(any));
                if is_wildcard || written.starts_with("unix") {
                    continue;
                }
                let shown = without_credentials(written);
                let refusal = || self.refuse(format!("{shown:?} in {name} is not a URL"));
                let url = Url::parse(written).ok_or_else(refusal)?;
                if protocol == Some(Protocol::EtcdPeer) {
                    peer_address = peer_address.or(url.host.ip());
                }
                (self.draft.etcd.ports).extend(protocol.map(|protocol| (protocol, url.port)));
                hosts.push(url.host);
            }
        }
        let owner = DraftNode {
            role: Some(Role::ControlPlane),
            ..self.node(None)
        };
        self.draft.arguments.push(Arguments {
            hosts: distinct(hosts),
            peer_address,
            owner,
        });
        Ok(())
    }
}

impl Draft {
    /// Gives each host to its node or, where nothing shows which that is, to all as a SAN.
    pub(super) fn place_arguments(&mut self, is_declared: bool) {
        for mut arguments in std::mem::take(&mut self.arguments) {
            (arguments.hosts).retain(|host| !host.is_loopback() && !self.is_endpoint(host));
            if arguments.hosts.is_empty() {
                continue;
            }
            let Some(index) = self.owner_of(&arguments) else {
                self.sans.extend(arguments.hosts);
                continue;
            };
            for host in arguments.hosts {
                let is_known = self.nodes.iter().any(|node| node.answers_to(&host));
                let is_outside = |ip| is_declared && self.network_of(ip).is_none();
                let is_outside = host.ip().is_some_and(is_outside);
                let node = &mut self.nodes[index];
                match host {
                    _ if is_known => {}
                    _ if is_outside => node.extra_sans.push(host),
                    _ => node.add(host),
                }
            }
            let node = &mut self.nodes[index];
            node.advertised = node.advertised.or(arguments.peer_address);
        }
    }

    fn owner_of(&mut self, Arguments { hosts, owner, .. }: &Arguments) -> Option<usize> {
        let has_host = |node: &DraftNode| hosts.iter().any(|host| node.answers_to(host));
        let is_owner = |node: &DraftNode| {
            node.name == owner.name || owner.addresses.iter().any(|own| node.has(own.ip))
        };
        let position = |fits: &dyn Fn(&DraftNode) -> bool| {
            (self.nodes.iter()).position(|node| node.is_member() && fits(node))
        };
        if let Some(index) = position(&has_host).or(position(&is_owner)) {
            return Some(index);
        }
        let members = Vec::from_iter((0..self.nodes.len()).filter(|n| self.nodes[*n].is_member()));
        let index = match members[..] {
            _ if !owner.is_member() => return None,
            [only] if !owner.is_named => only,
            [_, _, ..] if !owner.is_named => return None,
            _ => {
                self.nodes.push(owner.clone());
                self.nodes.len() - 1
            }
        };
        if !owner.is_named {
            self.remark(format!(
                "Assumed that {} in extraArgs is of a node named {}; correct it.",
                list(hosts),
                self.nodes[index].name
            ));
        }
        Some(index)
    }
}

/// One of a program's `extraArgs`: a list since v1beta4, and a map before.
pub(super) fn argument<'v>(arguments: &'v Value, name: &str) -> &'v Value {
    let listed = items(arguments).iter().rfind(|arg| arg["name"] == name);
    listed.map_or(&arguments[name], |argument| &argument["value"])
}

/// Those that are advertised give their service's port.
const ETCD_URLS: [(&str, Option<Protocol>); 4] = [
    ("advertise-client-urls", Some(Protocol::EtcdClient)),
    ("initial-advertise-peer-urls", Some(Protocol::EtcdPeer)),
    ("listen-client-urls", None),
    ("listen-peer-urls", None),
];
