//! Which nodes run etcd, where a source says that the control plane does not.

use super::assume::ADD_NODES;
use super::{Draft, DraftNode};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::url::Url;
use crate::model::profile::{Protocol, Role, Rules};

/// What the sources say of etcd.
#[derive(Clone, Debug, Default)]
pub(super) struct Etcd {
    /// The CA, certificate and key with which kubeadm reaches an etcd that it does not run.
    pub(super) client_files: Option<[Option<String>; 3]>,
    /// Where it reaches that etcd.
    pub(super) endpoints: Vec<Url>,
    /// The entries of `initial-cluster`.
    pub(super) peers: Vec<(String, Url)>,
    /// A source names every member, and marks its node.
    pub(super) is_listed: bool,
    pub(super) sans: Vec<Host>,
    /// Of each URL that members are reached at.
    pub(super) ports: Vec<(Protocol, u16)>,
}

impl Draft {
    pub(super) fn place_etcd(&mut self) -> Result<(), Error> {
        let is_stated = self.etcd.client_files.is_some() || self.etcd.is_listed;
        if !is_stated && !self.nodes.iter().any(DraftNode::is_etcd) {
            self.leave_out_peers();
            return Ok(());
        }
        let Some(rules) = self.rules.as_ref().map(|profile| profile.0.clone()) else {
            return Ok(());
        };
        let has_etcd = (rules.services.iter()).any(|s| s.protocol == Protocol::EtcdPeer);
        if !has_etcd {
            return self.refuse_to_overwrite(&rules, false);
        }
        let members = self.find_members()?;
        let is_api_server = |node: &DraftNode| {
            matches!(node.role, Some(Role::ControlPlane | Role::Bootstrap)) && !node.is_role_weak
        };
        let (both, alone): (Vec<_>, Vec<_>) =
            (members.iter().copied()).partition(|n| is_api_server(&self.nodes[*n]));
        let api_servers = self.nodes.iter().filter(|node| is_api_server(node)).count();
        if rules.api_server().is_none() {
            self.keep_only(&members);
            return Ok(());
        }
        self.advise_on_client_files(&rules);
        if alone.is_empty() && both.len() == api_servers {
            return Ok(());
        }
        if !both.is_empty() {
            let both = list(both.iter().map(|n| &self.nodes[*n].name));
            return Err(Error::argument(
                format!(
                    "etcd is neither stacked nor external: of the control plane it runs on {both}, but its members are not just that plane's nodes"
                ),
                "describe etcd alone, with --profile etcd",
            ));
        }
        if !rules.takes_external_etcd() {
            self.refuse_to_overwrite(&rules, true)?;
        }
        for index in alone {
            let node = &mut self.nodes[index];
            (node.role, node.is_founder) = (Some(Role::Etcd), false);
        }
        if self.nodes.iter().all(DraftNode::is_etcd) {
            return Err(Error::argument(
                "the sources name no control-plane node",
                ADD_NODES,
            ));
        }
        self.nodes.sort_by_key(DraftNode::is_etcd);
        self.set("kubernetes", "etcd", "external");
        Ok(())
    }

    /// The index of each member's node. One that no other source describes is added.
    fn find_members(&mut self) -> Result<Vec<usize>, Error> {
        let mut members = Vec::from_iter((0..self.nodes.len()).filter(|index| {
            let node = &self.nodes[*index];
            node.is_etcd() || node.runs_etcd
        }));
        for (name, url) in self.etcd.peers.clone() {
            members.push(self.node_at(Some(&name), &url.host));
        }
        for url in self.etcd.endpoints.clone() {
            if !url.host.is_loopback() {
                members.push(self.node_at(None, &url.host));
                continue;
            }
            let is_api_server = |n: &usize| self.nodes[*n].role == Some(Role::ControlPlane);
            members.extend((0..self.nodes.len()).filter(is_api_server));
        }
        if members.is_empty() {
            let cause = "etcd is external, but the sources name none of its members";
            return Err(Error::argument(cause, "add --etcd NAME=ADDRESS for each"));
        }
        Ok(distinct(members))
    }

    fn node_at(&mut self, name: Option<&str>, host: &Host) -> usize {
        let name = name.map(str::to_ascii_lowercase);
        let fits = |node: &DraftNode| node.answers_to(host) || name.as_ref() == Some(&node.name);
        let index = self.nodes.iter().position(fits).unwrap_or_else(|| {
            let name = name.unwrap_or_else(|| self.name_endpoint(host));
            self.nodes.push(DraftNode::named(&name));
            self.nodes.len() - 1
        });
        let node = &mut self.nodes[index];
        node.usual = node.usual.or(host.ip());
        if !node.answers_to(host) {
            node.add(host.clone());
        }
        index
    }

    fn name_endpoint(&mut self, host: &Host) -> String {
        let is_free = |name: &String| self.nodes.iter().all(|node| node.name != *name);
        let name = match host {
            Host::Name(name) => name.to_string(),
            Host::Ip(_) => ((1..).map(|n| format!("etcd{n}")).find(is_free)).unwrap_or_default(),
        };
        self.remark(format!(
            "Assumed that etcd's endpoint {host} is a member, named {name}; correct it. A load \
             balancer goes under [[shared]]."
        ));
        name
    }

    /// For a profile that is etcd's alone.
    fn keep_only(&mut self, members: &[usize]) {
        let mut others = Vec::new();
        for (index, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            if members.contains(&index) && node.role != Some(Role::Bootstrap) {
                node.role = Some(Role::ControlPlane);
            }
            match members.contains(&index) || node.is_role_given {
                true => self.nodes.push(node),
                false => others.push(node.name),
            }
        }
        if !others.is_empty() {
            self.caution(format!("Left out {}: no etcd runs there.", list(others)));
        }
        self.sans.clear();
    }

    /// An unknown peer is not added as a node, since a guessed role might give it a CA's key.
    fn leave_out_peers(&mut self) {
        let is_known = |host| self.nodes.iter().any(|node| node.answers_to(host));
        let unknown = (self.etcd.peers.iter()).filter(|(_, url)| !is_known(&url.host));
        let unknown = list(distinct(
            unknown.map(|(name, url)| format!("{name}={}", url.host)),
        ));
        if !unknown.is_empty() {
            self.caution(format!(
                "Left out {unknown} of etcd's initial-cluster; add each with --node or --etcd."
            ));
        }
    }

    fn advise_on_client_files(&mut self, rules: &Rules) {
        let Some(theirs) = self.etcd.client_files.clone() else {
            return;
        };
        self.caution(
            "kubeadm does not run this etcd. If it is running, import its CA before you issue: \
             `certspan ca import etcd --cert FILE --key FILE`."
                .into(),
        );
        let home = self.home(rules);
        let ours = CLIENT_FILES.map(|path| format!("{home}{path}"));
        if CLIENT_FILES.iter().all(|path| rules.holds(path)) && theirs != ours.clone().map(Some) {
            let [ca, certificate, key] = ours;
            self.caution(format!(
                "The API servers use what is issued only once `etcd.external` has caFile: {ca}, \
                 certFile: {certificate} and keyFile: {key}."
            ));
        }
        if self.etcd.endpoints.iter().any(|url| !url.is_tls) {
            self.caution("etcd's endpoints are plain HTTP, which takes no certificate.".into());
        }
    }

    fn refuse_to_overwrite(&self, rules: &Rules, has_etcd: bool) -> Result<(), Error> {
        let home = self.home(rules);
        let is_ours = |file: &String| file.strip_prefix(&home).is_some_and(|f| rules.holds(f));
        let mut files = self.etcd.client_files.iter().flatten().flatten();
        match has_etcd || files.any(is_ours) {
            false => Ok(()),
            true => Err(Error::argument(
                format!(
                    "the profile {} has files for etcd, which would overwrite the credentials of this configuration's external one",
                    self.profile
                ),
                "use the profile kubeadm, or one without etcd's rules",
            )),
        }
    }

    /// The port of an etcd service, if the sources agree on one.
    pub(super) fn etcd_port(&self, protocol: Protocol) -> Option<u16> {
        let stated = self.etcd.ports.iter().filter(|(own, _)| *own == protocol);
        let ports = distinct(stated.map(|(_, port)| *port));
        ports.first().copied().filter(|_| ports.len() == 1)
    }

    fn home(&self, rules: &Rules) -> String {
        let home = self.install_dir.as_ref().unwrap_or(&rules.install_dir);
        format!("{}/", home.trim_end_matches('/'))
    }
}

/// As in kubeadm's guide to a control plane with external etcd.
const CLIENT_FILES: [&str; 3] = [
    "pki/etcd/ca.crt",
    "pki/apiserver-etcd-client.crt",
    "pki/apiserver-etcd-client.key",
];
