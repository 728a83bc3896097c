//! Reading kubeadm's configuration. Its tokens and certificate key are never copied.

use serde_json::Value;

use super::arguments::argument;
use super::read::{KUBEADM, Source, text, words};
use super::{Address, Draft};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::timestamp::{DAY, parse_duration};
use crate::base::url::{Url, without_credentials};
use crate::model::profile::{Protocol, Role};

impl Source<'_> {
    pub(super) fn kubeadm_cluster(&mut self, config: &Value) -> Result<(), Error> {
        self.describes(text(&config["clusterName"]), KUBEADM)?;
        let networking = &config["networking"];
        self.cluster_ranges(&networking["serviceSubnet"], &networking["podSubnet"])?;
        if let Some(domain) = text(&networking["dnsDomain"]) {
            self.draft.set("kubernetes", "dns-domain", domain);
        }
        if let Some(algorithm) = text(&config["encryptionAlgorithm"]) {
            self.draft
                .set("keys", "algorithm", algorithm.to_lowercase());
        }
        for (theirs, ours) in [
            ("certificateValidityPeriod", "leaf-validity"),
            ("caCertificateValidityPeriod", "ca-validity"),
        ] {
            if let Some(span) = text(&config[theirs]) {
                let seconds = parse_duration(span).map_or(1, |span| span.as_secs());
                let days = seconds
                    .is_multiple_of(DAY)
                    .then(|| format!("{}d", seconds / DAY));
                self.draft
                    .set("keys", ours, days.as_deref().unwrap_or(span));
            }
        }
        if let Some(dir) = text(&config["certificatesDir"]) {
            self.draft.certificates_dir = Some(dir.trim_end_matches('/').to_owned());
        }
        self.endpoint(&config["controlPlaneEndpoint"])?;

        let sans = self.hosts(words(&config["apiServer"]["certSANs"]));
        self.draft.sans.extend(sans);
        self.local_etcd(&config["etcd"]["local"]);
        self.extra_arguments(config)?;
        self.external_etcd(&config["etcd"]["external"])
    }

    fn local_etcd(&mut self, etcd: &Value) {
        let lists = [&etcd["serverCertSANs"], &etcd["peerCertSANs"]];
        let sans = self.hosts(lists.into_iter().flat_map(words));
        self.draft.etcd.sans.extend(sans);
        for entry in words(argument(&etcd["extraArgs"], "initial-cluster")) {
            self.lists_etcd_peers = true;
            let peer = entry.split_once('=');
            match peer.and_then(|(name, url)| Some((name.to_owned(), Url::parse(url)?))) {
                Some(peer) => {
                    (self.draft.etcd.ports).push((Protocol::EtcdPeer, peer.1.port));
                    self.draft.etcd.peers.push(peer);
                }
                None => {
                    (self.draft).remark("Left out a malformed entry of initial-cluster.".into())
                }
            }
        }
    }

    fn external_etcd(&mut self, etcd: &Value) -> Result<(), Error> {
        if !etcd.is_object() {
            return Ok(());
        }
        let files = ["caFile", "certFile", "keyFile"].map(|key| text(&etcd[key]).map(Into::into));
        self.draft.etcd.client_files = Some(files);
        for endpoint in words(&etcd["endpoints"]) {
            let shown = without_credentials(endpoint);
            let refusal = || self.refuse(format!("etcd's endpoint {shown:?} is not a URL"));
            let url = Url::parse(endpoint).ok_or_else(refusal)?;
            (self.draft.etcd.ports).push((Protocol::EtcdClient, url.port));
            self.draft.etcd.endpoints.push(url);
        }
        Ok(())
    }

    pub(super) fn kubeadm_node(&mut self, config: &Value) -> Result<(), Error> {
        self.describes(None, KUBEADM)?;
        let joins = config["kind"] == "JoinConfiguration";
        let member = if joins {
            &config["controlPlane"]
        } else {
            config
        };
        let (endpoint, registration) = (&member["localAPIEndpoint"], &config["nodeRegistration"]);
        if let Some(port) = endpoint["bindPort"].as_u64().filter(|port| *port != 0) {
            self.draft.api_port = u16::try_from(port).ok();
        }
        self.endpoint(&config["discovery"]["bootstrapToken"]["apiServerEndpoint"])?;

        let mut node = self.node(text(&registration["name"]));
        node.role = Some(if member.is_object() {
            Role::ControlPlane
        } else {
            Role::Worker
        });
        node.is_founder = !joins;
        node.join = joins && member.is_object();
        let node_ip = argument(&registration["kubeletExtraArgs"], "node-ip");
        node.advertised = text(&endpoint["advertiseAddress"])
            .and_then(Address::parse)
            .map(|a| a.ip);
        let addresses = words(&endpoint["advertiseAddress"]).chain(words(node_ip));
        node.addresses = self.addresses(addresses)?;
        if node.is_named || !node.addresses.is_empty() {
            self.draft.nodes.push(node);
        }
        Ok(())
    }

    pub(super) fn endpoint(&mut self, endpoint: &Value) -> Result<(), Error> {
        if let Some(text) = text(endpoint) {
            let url = Url::parse(text).map(|url| (url.host, Some(url.port)));
            let endpoint = url.or_else(|| Some((Host::parse(text).ok()?, None)));
            let refusal = || self.refuse(format!("{text:?} is not a host and port"));
            self.draft.endpoints.push(endpoint.ok_or_else(refusal)?);
        }
        Ok(())
    }
}

impl Draft {
    /// The settings whose meaning depends on which files the profile writes.
    pub(super) fn fit_kubeadm_to_profile(&mut self) {
        let Some(rules) = self.rules.as_ref().map(|profile| profile.0.clone()) else {
            return;
        };
        let dir = self.certificates_dir.take();
        if let Some(dir) = dir.filter(|_| rules.holds("pki/ca.crt")) {
            match dir.strip_suffix("/pki") {
                Some(parent) => drop(self.install_dir.get_or_insert(parent.to_owned())),
                None => self.remark(format!("Copy each node's pki/ to {dir}.")),
            }
        }
    }
}
