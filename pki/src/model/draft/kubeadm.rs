//! Reading kubeadm's configuration. Its tokens and certificate key are never copied.

use ipnet::IpNet;
use serde_json::Value;

use super::read::{KUBEADM, POD_RANGE, SERVICE_RANGE, Source, items, text, words};
use super::{Address, Draft};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::timestamp::{DAY, parse_duration};
use crate::base::url::Url;
use crate::model::profile::{Protocol, Role};

impl Source<'_> {
    pub(super) fn kubeadm_cluster(&mut self, config: &Value) -> Result<(), Error> {
        self.describes(text(&config["clusterName"]), KUBEADM)?;
        let networking = &config["networking"];
        let services = self.ranges(words(&networking["serviceSubnet"]))?;
        let pods = self.ranges(words(&networking["podSubnet"]))?;
        self.draft.exclude(&services, SERVICE_RANGE);
        self.draft.exclude(&pods, POD_RANGE);
        if !services.is_empty() {
            let ranges: Vec<_> = services.iter().map(IpNet::to_string).collect();
            self.draft.set("kubernetes", "service-cidrs", ranges);
        }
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

        let etcd = &config["etcd"]["local"];
        let lists = [
            &config["apiServer"]["certSANs"],
            &etcd["serverCertSANs"],
            &etcd["peerCertSANs"],
        ];
        for san in lists.into_iter().flat_map(words) {
            match Host::parse(san) {
                Ok(host) => self.draft.sans.push(host),
                Err(error) => self
                    .draft
                    .remark(format!("Left out a SAN: {}.", error.cause)),
            }
        }
        let external = &config["etcd"]["external"];
        if external.is_object() {
            let files = ["caFile", "certFile", "keyFile"].map(|key| text(&external[key]));
            self.draft.external_etcd = Some(files.into_iter().flatten().map(Into::into).collect());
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
        // A list since v1beta4, and a map before.
        let arguments = &registration["kubeletExtraArgs"];
        let listed = items(arguments).iter().find(|arg| arg["name"] == "node-ip");
        let node_ip = listed.map_or(&arguments["node-ip"], |argument| &argument["value"]);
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

    fn endpoint(&mut self, endpoint: &Value) -> Result<(), Error> {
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
    pub(super) fn fit_kubeadm_to_profile(&mut self) -> Result<(), Error> {
        let Some(rules) = self.rules.as_ref().map(|profile| profile.0.clone()) else {
            return Ok(());
        };
        let dir = self.certificates_dir.take();
        if let Some(dir) = dir.filter(|_| rules.holds("pki/ca.crt")) {
            match dir.strip_suffix("/pki") {
                Some(parent) => drop(self.install_dir.get_or_insert(parent.to_owned())),
                None => self.remark(format!("Copy each node's pki/ to {dir}.")),
            }
        }
        let Some(files) = &self.external_etcd else {
            return Ok(());
        };
        let home = self.install_dir.as_ref().unwrap_or(&rules.install_dir);
        let home = format!("{}/", home.trim_end_matches('/'));
        let is_ours = |file: &String| file.strip_prefix(&home).is_some_and(|f| rules.holds(f));
        let runs_etcd = (rules.services.iter()).any(|s| s.protocol == Protocol::EtcdPeer);
        match runs_etcd || files.iter().any(is_ours) {
            false => Ok(()),
            true => Err(Error::argument(
                format!(
                    "the profile {} has files for etcd, which would overwrite the credentials of this configuration's external one",
                    self.profile
                ),
                "give a --profile without etcd's rules; `certspan profile kubeadm` prints one to start from",
            )),
        }
    }
}
