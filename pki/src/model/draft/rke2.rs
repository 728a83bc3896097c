//! Reading one node's `config.yaml` of RKE2 or k3s. Its token is never copied.

use serde_json::Value;

use super::next::Life;
use super::read::{KUBEADM, Source, text, words};
use crate::base::error::Error;
use crate::base::url::Url;
use crate::model::profile::Role;

/// An agent takes none of these.
const OF_SERVERS: [&str; 10] = [
    "tls-san",
    "tls-san+",
    "advertise-address",
    "cluster-init",
    "cluster-cidr",
    "service-cidr",
    "cluster-domain",
    "write-kubeconfig-mode",
    "disable-apiserver",
    "disable-etcd",
];

pub(super) fn is_config(document: &Value) -> bool {
    let has = |key: &&str| !document[*key].is_null();
    let of_any_node = ["node-name", "node-ip", "node-external-ip"];
    OF_SERVERS.iter().chain(&of_any_node).any(has) || ["server", "token"].iter().all(has)
}

impl Source<'_> {
    pub(super) fn rke2_config(&mut self, config: &Value) -> Result<(), Error> {
        self.describes(None, KUBEADM)?;
        self.draft.life = self.draft.life.max(Life::Rke2);
        self.usual_service_range("10.43.0.0/16");
        self.cluster_ranges(&config["service-cidr"], &config["cluster-cidr"])?;
        if let Some(domain) = text(&config["cluster-domain"]) {
            self.draft.set("kubernetes", "dns-domain", domain);
        }
        // RKE2 registers nodes on a port of its own, behind the same host as the API.
        let server = text(&config["server"]);
        (self.draft.endpoints).extend(server.and_then(Url::parse).map(|url| (url.host, None)));

        let mut node = self.node(text(&config["node-name"]));
        let is_server = server.is_none() || OF_SERVERS.iter().any(|key| !config[key].is_null());
        node.role = match config["disable-apiserver"] == true {
            true => Some(Role::Etcd),
            // Otherwise only the unit that runs it tells a server from an agent.
            false => is_server.then_some(Role::ControlPlane),
        };
        node.addresses = self.addresses(words(&config["node-ip"]))?;
        node.usual = node.addresses.first().map(|address| address.ip);
        let others = [
            "tls-san",
            "tls-san+",
            "node-external-ip",
            "advertise-address",
        ];
        node.extra_sans = self.hosts(others.iter().flat_map(|key| words(&config[key])));
        node.runs_etcd = is_server && config["disable-etcd"] != true;
        self.draft.nodes.push(node);
        Ok(())
    }
}
