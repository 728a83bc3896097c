//! Reading the output of `kubectl get nodes -o json` and of `ip -j addr`.

use serde_json::Value;

use super::Address;
use super::read::{KUBEADM, OPENSHIFT, POD_RANGE, Source, items, number, text, words};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::model::profile::Role;

impl Source<'_> {
    pub(super) fn kubernetes_node(&mut self, object: &Value) -> Result<(), Error> {
        let labels = &object["metadata"]["labels"];
        let has = |label: &str| labels.get(label).is_some_and(|value| value != "false");
        let is_openshift = has("node.openshift.io/os_id");
        self.runs(is_openshift);
        self.suggests(if is_openshift { OPENSHIFT } else { KUBEADM });
        let pods = self.ranges(words(&object["spec"]["podCIDRs"]))?;
        self.draft.exclude(&pods, POD_RANGE);

        let mut node = self.node(text(&object["metadata"]["name"]));
        let is_member =
            has("node-role.kubernetes.io/control-plane") || has("node-role.kubernetes.io/master");
        node.role = Some(if is_member {
            Role::ControlPlane
        } else {
            Role::Worker
        });
        for entry in items(&object["status"]["addresses"]) {
            let value = text(&entry["address"]);
            match (entry["type"].as_str(), value.map(Host::parse)) {
                (Some("InternalIP"), _) => node.addresses.extend(self.addresses(value)?),
                (Some("Hostname" | "InternalDNS"), Some(Ok(Host::Name(name)))) => {
                    node.names.push(name);
                }
                // Usually NAT, so the node cannot bind it.
                (_, Some(Ok(host))) => node.extra_sans.push(host),
                (_, Some(Err(error))) => self.draft.remark(format!("Left out: {}.", error.cause)),
                (_, None) => {}
            }
        }
        node.usual = node.addresses.first().map(|address| address.ip);
        self.draft.nodes.push(node);
        Ok(())
    }

    pub(super) fn interfaces(&mut self, links: &[Value]) {
        let mut node = self.node(None);
        for link in links {
            let interface = text(&link["ifname"]).unwrap_or("an interface");
            for entry in items(&link["addr_info"]) {
                let Some(mut address) = text(&entry["local"]).and_then(Address::parse) else {
                    continue;
                };
                address.length = number(&entry["prefixlen"]);
                address.interface = Some(interface.to_owned());
                address.is_fleeting = (["temporary", "deprecated", "dadfailed"].iter())
                    .any(|flag| entry[flag] == true);
                node.addresses.push(address);
            }
        }
        self.draft.nodes.push(node);
    }
}
