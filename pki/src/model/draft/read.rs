//! Telling which kind of source a file is, and what the readers of all kinds share.

use std::path::Path;

use ipnet::IpNet;
use serde_json::Value;

use super::next::Life;
use super::{Address, Draft, DraftNode, kubespray, rke2};
use crate::base::document;
use crate::base::error::Error;
use crate::base::name::{Host, parse_network};

impl Draft {
    /// Adds what a file says: a configuration of kubeadm, OpenShift, RKE2 or k3s, a kubespray
    /// inventory, or the output of `kubectl get nodes -o json` or of `ip -j addr`. It may set the
    /// name and profile.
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
        let (known, known_arguments) = (self.nodes.len(), self.arguments.len());
        let mut source = Source {
            draft: self,
            file,
            node,
            stem: &stem.to_string_lossy(),
            lists_etcd_peers: false,
        };
        if !source.text(&document::decode(bytes))? {
            return Err(source.refuse("it is none of the kinds of file that `init` reads".into()));
        }
        for node in &mut source.draft.nodes[known..] {
            node.is_role_weak = source.lists_etcd_peers;
        }
        if let [node] = &self.nodes[known..] {
            let arguments = self.arguments[known_arguments..].iter_mut();
            arguments.for_each(|arguments| arguments.owner.clone_from(node));
        }
        Ok(())
    }
}

pub(super) struct Source<'s> {
    pub(super) draft: &'s mut Draft,
    file: &'s str,
    node: Option<&'s str>,
    stem: &'s str,
    /// It has an `initial-cluster`, so it may configure only a member of an external etcd.
    pub(super) lists_etcd_peers: bool,
}

impl Source<'_> {
    /// Whether it held anything of a known kind.
    fn text(&mut self, text: &str) -> Result<bool, Error> {
        if kubespray::is_ini(text) {
            return self.ini_inventory(text).map(|()| true);
        }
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
            "AgentConfig" => self.agent_config(document)?,
            "Node" => self.kubernetes_node(document)?,
            "NodeList" => return self.documents(items(&document["items"]), "Node"),
            "List" => return self.documents(items(&document["items"]), ""),
            // A running cluster keeps either configuration in one of these.
            "ConfigMap" => {
                let data = &document["data"];
                let kubeadm = data["ClusterConfiguration"].as_str();
                let Some(text) = kubeadm.or(data["install-config"].as_str()) else {
                    return Ok(false);
                };
                self.runs(kubeadm.is_none());
                return self.text(text);
            }
            _ if document["baseDomain"].is_string() => self.install_config(document)?,
            "" if kubespray::is_yaml(document) => self.yaml_inventory(document)?,
            "" if rke2::is_config(document) => self.rke2_config(document)?,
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

    pub(super) fn runs(&mut self, is_openshift: bool) {
        self.draft.life = self.draft.life.max(match is_openshift {
            true => Life::Operated,
            false => Life::Running,
        });
    }

    pub(super) fn node(&self, name: Option<&str>) -> DraftNode {
        let name = name.or(self.node);
        DraftNode {
            is_named: name.is_some(),
            ..DraftNode::named(name.unwrap_or(self.stem))
        }
    }

    /// Sets the profile, unless a configuration has already named one.
    pub(super) fn suggests(&mut self, profile: &str) {
        if self.draft.described_by.is_none() {
            self.draft.profile = profile.to_owned();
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

    /// Sets the service ranges, and rules out addresses in them and in the pods'.
    pub(super) fn cluster_ranges(&mut self, services: &Value, pods: &Value) -> Result<(), Error> {
        let (services, pods) = (self.ranges(words(services))?, self.ranges(words(pods))?);
        self.draft.exclude(&services, SERVICE_RANGE);
        self.draft.exclude(&pods, POD_RANGE);
        if !services.is_empty() {
            let ranges: Vec<_> = services.iter().map(IpNet::to_string).collect();
            self.draft.set("kubernetes", "service-cidrs", ranges);
        }
        Ok(())
    }

    /// An installer's own default, unless a source has given or gives the ranges.
    pub(super) fn usual_service_range(&mut self, range: &str) {
        let table = self.draft.tables.entry("kubernetes").or_default();
        table.entry("service-cidrs").or_insert(vec![range].into());
    }

    /// Leaves out, with a remark, what is neither an address nor a name.
    pub(super) fn hosts<'t>(&mut self, texts: impl Iterator<Item = &'t str>) -> Vec<Host> {
        let mut hosts = Vec::new();
        for text in texts {
            match Host::parse(text) {
                Ok(host) => hosts.push(host),
                Err(error) => (self.draft).remark(format!("Left out a SAN: {}.", error.cause)),
            }
        }
        hosts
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

    pub(super) fn refuse(&self, cause: String) -> Error {
        Error::Unusable {
            path: self.file.to_owned(),
            cause,
            help:
                "give a configuration of kubeadm, OpenShift, RKE2 or k3s, a kubespray inventory, \
                   or the output of `kubectl get nodes -o json` or `ip -j addr`"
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

pub(super) fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

/// The texts of a list, or of one text with commas.
pub(super) fn words(value: &Value) -> impl Iterator<Item = &str> {
    let texts = items(value).iter().chain([value]).filter_map(text);
    (texts.flat_map(|text| text.split(',')).map(str::trim)).filter(|word| !word.is_empty())
}

pub(super) const KUBEADM: &str = "kubeadm";
pub(super) const OPENSHIFT: &str = "openshift-etcd";
pub(super) const SERVICE_RANGE: &str = "it is a service's";
pub(super) const POD_RANGE: &str = "it is in the pods' range";
