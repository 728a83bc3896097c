//! Reading OpenShift's `install-config.yaml` and `agent-config.yaml`. No secret is copied.

use ipnet::IpNet;
use serde_json::Value;

use super::DraftNode;
use super::read::{OPENSHIFT, POD_RANGE, SERVICE_RANGE, Source, items, number, text, words};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::text::{join, list};
use crate::model::profile::Role;
use crate::model::proxy::fatal_to_httpx;

impl Source<'_> {
    pub(super) fn install_config(&mut self, config: &Value) -> Result<(), Error> {
        self.describes(text(&config["metadata"]["name"]), OPENSHIFT)?;
        let networking = &config["networking"];
        let cidrs = |key: &str| {
            items(&networking[key])
                .iter()
                .flat_map(|n| text(&n["cidr"]))
        };
        let machines =
            self.ranges(cidrs("machineNetwork").chain(text(&networking["machineCIDR"])))?;
        let pods = self.ranges(cidrs("clusterNetwork"))?;
        let services = self.ranges(words(&networking["serviceNetwork"]))?;
        self.draft.exclude(&pods, POD_RANGE);
        self.draft.exclude(&services, SERVICE_RANGE);
        self.draft.machine_networks.extend(&machines);
        let replicas = &config["controlPlane"]["replicas"];
        let count = replicas.as_u64().or(replicas.is_null().then_some(3));
        let refusal = || self.refuse("controlPlane.replicas is not a whole number".into());
        self.draft.replicas = Some(count.ok_or_else(refusal)?);
        self.proxy(&config["proxy"], &machines);

        let platforms = config["platform"].as_object().into_iter();
        for platform in platforms.flat_map(|platforms| platforms.values()) {
            let keys = ["apiVIP", "apiVIPs", "ingressVIP", "ingressVIPs", "dnsVIP"];
            let vips = self.addresses(keys.iter().flat_map(|key| words(&platform[key])))?;
            let vips: Vec<IpNet> = vips.iter().map(|vip| vip.ip.into()).collect();
            self.draft
                .exclude(&vips, "it is a VIP, which etcd does not use");

            let addresses = self.addresses(words(&platform["bootstrapExternalStaticIP"]))?;
            self.draft
                .nodes
                .extend((!addresses.is_empty()).then(|| DraftNode {
                    role: Some(Role::Bootstrap),
                    addresses,
                    ..DraftNode::named("bootstrap")
                }));
            for (index, host) in items(&platform["hosts"]).iter().enumerate() {
                self.host(index, host)?;
            }
        }
        Ok(())
    }

    pub(super) fn agent_config(&mut self, config: &Value) -> Result<(), Error> {
        // Its name need not be the cluster's, so that of an install-config.yaml wins.
        let is_unnamed = (self.draft.described_by.as_ref()).is_none_or(|[name, _]| name.is_none());
        if let Some(name) = text(&config["metadata"]["name"]).filter(|_| is_unnamed) {
            self.draft.name = name.to_owned();
        }
        self.describes(None, OPENSHIFT)?;
        for (index, host) in items(&config["hosts"]).iter().enumerate() {
            self.host(index, host)?;
        }
        // That host runs the installer, and is always of the control plane.
        for address in self.addresses(text(&config["rendezvousIP"]))? {
            match (self.draft.nodes.iter_mut()).find(|node| node.has(address.ip)) {
                Some(node) => node.role = node.role.or(Some(Role::ControlPlane)),
                None => self.draft.sans.push(Host::Ip(address.ip)),
            }
        }
        Ok(())
    }

    /// One of bare metal or of the agent, with NMState's settings, or of vSphere, which has no name.
    fn host(&mut self, index: usize, host: &Value) -> Result<(), Error> {
        let role = text(&host["role"]);
        let mut node = match text(&host["name"]).or(text(&host["hostname"])) {
            Some(name) => DraftNode::named(name),
            None => DraftNode {
                is_named: false,
                ..DraftNode::named(&format!("{}-{index}", role.unwrap_or("host")))
            },
        };
        node.role = match role.map(str::to_ascii_lowercase).as_deref() {
            Some("master" | "control-plane") => Some(Role::ControlPlane),
            Some("bootstrap") => Some(Role::Bootstrap),
            Some("worker" | "compute") => Some(Role::Worker),
            // It runs etcd, and nothing else of the control plane.
            Some("arbiter") => {
                node.is_role_guessed = true;
                Some(Role::ControlPlane)
            }
            Some(other) => return Err(self.refuse(format!("{other:?} is not a host's role"))),
            None => None,
        };
        node.addresses = self.addresses(words(&host["networkDevice"]["ipAddrs"]))?;
        let interfaces = items(&host["networkConfig"]["interfaces"]).iter();
        let families = interfaces.flat_map(|interface| [&interface["ipv4"], &interface["ipv6"]]);
        for entry in families.flat_map(|family| items(&family["address"])) {
            for mut address in self.addresses(text(&entry["ip"]))? {
                address.length = number(&entry["prefix-length"]);
                node.addresses.push(address);
            }
        }
        self.draft.nodes.push(node);
        Ok(())
    }

    fn proxy(&mut self, proxy: &Value, machines: &[IpNet]) {
        for (theirs, ours) in [("httpsProxy", "https"), ("httpProxy", "http")] {
            let Some(url) = text(&proxy[theirs]) else {
                continue;
            };
            let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
            let host = rest.rsplit('@').next().unwrap_or(rest);
            if host != rest {
                (self.draft).remark("Left out the proxy's user and password.".into());
            }
            self.draft.set("proxy", ours, format!("{scheme}://{host}"));
            let own = ["localhost", "127.0.0.1", ".svc", ".cluster.local"].map(str::to_owned);
            let entries = (words(&proxy["noProxy"]).map(str::to_owned))
                .chain(machines.iter().map(IpNet::to_string).chain(own));
            let no_proxy = match proxy["noProxy"] == "*" {
                true => "*".to_owned(),
                false => join(entries, ","),
            };
            let fatal = list(fatal_to_httpx(&no_proxy));
            if !fatal.is_empty() {
                self.draft.remark(format!(
                    "Python's httpx does not start with {fatal} in no-proxy; `certspan audit` says what to do."
                ));
            }
            self.draft.set("proxy", "no-proxy", no_proxy);
            let remark =
                "Assumed that no-proxy gains the machine networks, as OpenShift adds them.";
            self.draft.remark(remark.into());
        }
    }
}
