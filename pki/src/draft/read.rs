//! Reading what users already have: kubeadm's and OpenShift's configuration, `kubectl get nodes`
//! and `ip -j addr`.

use std::path::Path;

use ipnet::IpNet;
use serde_json::Value;

use super::{Address, Draft, DraftNode};
use crate::document;
use crate::error::Error;
use crate::name::{Host, parse_network};
use crate::profile::Role;
use crate::timestamp::{DAY, parse_duration};
use crate::url::Url;

impl Draft {
    /// Adds what a file says: a kubeadm configuration, an OpenShift `install-config.yaml`, or the
    /// output of `kubectl get nodes -o json` or of `ip -j addr`. It may set the name and profile.
    ///
    /// `node` is the node that the file is about, if it does not say. [`Self::settle`] otherwise
    /// looks for one with the same address, and failing that names it after `file`.
    pub fn add_source(
        &mut self,
        file: &str,
        node: Option<&str>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let stem = Path::new(file).file_stem().unwrap_or_default();
        let mut source = Source {
            draft: self,
            file,
            node,
            stem: &stem.to_string_lossy(),
        };
        if source.text(&document::decode(bytes))? {
            return Ok(());
        }
        Err(source.refuse("it is none of the kinds of file that `init` reads".into()))
    }
}

pub(super) struct Source<'s> {
    pub(super) draft: &'s mut Draft,
    file: &'s str,
    node: Option<&'s str>,
    stem: &'s str,
}

impl Source<'_> {
    /// Whether it held anything of a known kind.
    fn text(&mut self, text: &str) -> Result<bool, Error> {
        let documents = document::parse_all::<Value>(text)
            .map_err(|(line, syntax)| self.refuse(format!("line {line} is not valid {syntax}")))?;
        self.documents(&documents, "")
    }

    fn documents(&mut self, documents: &[Value], usual_kind: &str) -> Result<bool, Error> {
        let mut is_known = false;
        for document in documents {
            is_known |= self.document(document, usual_kind)?;
        }
        Ok(is_known)
    }

    fn document(&mut self, document: &Value, usual_kind: &str) -> Result<bool, Error> {
        match document["kind"].as_str().unwrap_or(usual_kind) {
            "ClusterConfiguration" => self.kubeadm_cluster(document)?,
            "InitConfiguration" | "JoinConfiguration" => self.kubeadm_node(document)?,
            "Node" => self.kubernetes_node(document)?,
            "NodeList" => return self.documents(items(&document["items"]), "Node"),
            "List" => return self.documents(items(&document["items"]), ""),
            // A running cluster keeps either configuration in one of these.
            "ConfigMap" => {
                let data = &document["data"];
                let text = data["ClusterConfiguration"].as_str();
                return self.text(text.or(data["install-config"].as_str()).unwrap_or_default());
            }
            _ if document["baseDomain"].is_string() => self.install_config(document)?,
            _ if items(document)
                .iter()
                .any(|link| link["addr_info"].is_array()) =>
            {
                self.interfaces(items(document));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn kubeadm_cluster(&mut self, config: &Value) -> Result<(), Error> {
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
                let days = (seconds % DAY == 0).then(|| format!("{}d", seconds / DAY));
                self.draft
                    .set("keys", ours, days.as_deref().unwrap_or(span));
            }
        }
        if let Some(dir) = text(&config["certificatesDir"]) {
            match dir.trim_end_matches('/').strip_suffix("/pki") {
                Some(parent) => self.draft.install_dir = Some(parent.to_owned()),
                None => self
                    .draft
                    .remark(format!("Copy each node's pki/ to {dir}.")),
            }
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
        if config["etcd"]["external"].is_object() {
            let remark = "Left out the external etcd: describe it in a cluster file of its own.";
            self.draft.remark(remark.into());
        }
        Ok(())
    }

    fn kubeadm_node(&mut self, config: &Value) -> Result<(), Error> {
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

    fn kubernetes_node(&mut self, object: &Value) -> Result<(), Error> {
        let has = |label: &str| object["metadata"]["labels"].get(label).is_some();
        if self.draft.described_by.is_none() {
            let is_openshift = has("node.openshift.io/os_id");
            self.draft.profile = if is_openshift { OPENSHIFT } else { KUBEADM }.into();
        }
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

    fn interfaces(&mut self, links: &[Value]) {
        let mut node = self.node(None);
        for link in links {
            let interface = text(&link["ifname"]).unwrap_or("an interface");
            for entry in items(&link["addr_info"]) {
                let Some(mut address) = text(&entry["local"]).and_then(Address::parse) else {
                    continue;
                };
                address.length = entry["prefixlen"].as_u64().and_then(|n| n.try_into().ok());
                address.interface = Some(interface.to_owned());
                address.is_fleeting = (["temporary", "deprecated", "dadfailed"].iter())
                    .any(|flag| entry[flag] == true);
                node.addresses.push(address);
            }
        }
        self.draft.nodes.push(node);
    }

    pub(super) fn node(&self, name: Option<&str>) -> DraftNode {
        let name = name.or(self.node);
        DraftNode {
            is_named: name.is_some(),
            ..DraftNode::named(name.unwrap_or(self.stem))
        }
    }

    /// Two files that configure different clusters are a mistake.
    pub(super) fn describes(&mut self, name: Option<&str>, profile: &str) -> Result<(), Error> {
        let described = self.draft.described_by.get_or_insert_default();
        for (known, value) in described.iter_mut().zip([name, Some(profile)]) {
            let Some(value) = value else { continue };
            let (first, file) = known.get_or_insert_with(|| (value.into(), self.file.into()));
            if first != value {
                let cause = format!(
                    "{} is about {value:?}, but {file} about {first:?}",
                    self.file
                );
                return Err(Error::argument(cause, "give the files of one cluster"));
            }
        }
        self.draft.profile = profile.to_owned();
        if let Some(name) = name {
            self.draft.name = name.to_owned();
        }
        Ok(())
    }

    /// kubeadm takes 0.0.0.0 to mean that it should choose.
    pub(super) fn addresses<'t>(
        &self,
        texts: impl IntoIterator<Item = &'t str>,
    ) -> Result<Vec<Address>, Error> {
        let refusal = |text| self.refuse(format!("{text:?} is not an address"));
        (texts
            .into_iter()
            .filter(|text| !["0.0.0.0", "::"].contains(text)))
        .map(|text| Address::parse(text).ok_or_else(|| refusal(text)))
        .collect()
    }

    pub(super) fn ranges<'t>(
        &self,
        texts: impl Iterator<Item = &'t str>,
    ) -> Result<Vec<IpNet>, Error> {
        (texts.map(|text| {
            text.parse()
                .map(|net: IpNet| net.trunc())
                .or_else(|_| parse_network(text))
        }))
        .map(|range| range.map_err(|error| self.refuse(error.cause)))
        .collect()
    }

    fn refuse(&self, cause: String) -> Error {
        Error::Unusable {
            path: self.file.to_owned(),
            cause,
            help: "give a kubeadm configuration, an install-config.yaml, or the output of \
                   `kubectl get nodes -o json` or `ip -j addr`"
                .into(),
        }
    }
}

pub(super) fn text(value: &Value) -> Option<&str> {
    value
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The texts of a list, or of one text with commas.
pub(super) fn words(value: &Value) -> impl Iterator<Item = &str> {
    let texts = items(value).iter().chain([value]).filter_map(text);
    (texts.flat_map(|text| text.split(',')).map(str::trim)).filter(|word| !word.is_empty())
}

const KUBEADM: &str = "kubeadm";
pub(super) const OPENSHIFT: &str = "openshift-etcd";
pub(super) const SERVICE_RANGE: &str = "it is a service's";
pub(super) const POD_RANGE: &str = "it is in the pods' range";
