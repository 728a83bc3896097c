//! A draft as TOML, with comments that say what else it can hold.

use std::fmt::{Display, Write};

use super::{Draft, DraftNode};
use crate::base::name::Host;
use crate::base::text::{join, printable};
use crate::model::profile::{Role, Rules, Service};

impl Draft {
    /// The commented file. [`Cluster::parse`](crate::Cluster::parse) says whether it is sound.
    pub fn to_toml(&self) -> String {
        let mut text = String::from(
            "# The cluster that certspan issues for. After any change, run `certspan plan`.\n",
        );
        for remark in &self.remarks {
            let _ = writeln!(text, "# {}", printable(remark));
        }
        let profile = self.rules.as_ref().map(|profile| &*profile.0);
        let api = profile.and_then(|rules| Some(&rules.services[rules.api_server()?]));
        let optional = |key: &str, value: &Option<String>, example: &str, comment: &str| match value
        {
            Some(value) => format!("{key} = {}  # {comment}\n", quoted(value)),
            None => format!("# {key} = {example:?}  # {comment}\n"),
        };
        let _ = writeln!(
            text,
            "version = 1\nname = {}\nprofile = {}",
            quoted(&self.name),
            quoted(&self.profile)
        );
        text += &optional(
            "domain",
            &self.domain,
            "lab.example",
            "each node is also NAME.DOMAIN",
        );
        text += &optional(
            "install-dir",
            &self.install_dir,
            profile.map_or("/etc/pki", |rules| &rules.install_dir),
            "where a node's folder will live",
        );
        text += &optional(
            "advertise",
            &None,
            (self.networks.first()).map_or("machine", |network| &network.name),
            "default: the first network that every member is on",
        );
        for network in &self.networks {
            let (name, cidr) = (quoted(&network.name), network.cidr);
            let _ = writeln!(text, "\n[[networks]]\nname = {name}\ncidr = \"{cidr}\"");
            text.extend(network.covers_subnet.then_some("cover = \"subnet\"\n"));
        }
        if self.networks.iter().all(|network| !network.covers_subnet) {
            text += "# cover = \"subnet\"  # certify every address of this network, for nodes that may move\n";
        }
        for node in &self.nodes {
            write_node(&mut text, node);
        }
        text += NODE_HINTS;
        self.write_api(&mut text, api);
        if let Some(profile) = profile {
            self.write_ports(&mut text, profile);
        }
        for (table, entries) in &self.tables {
            let _ = writeln!(text, "\n[{table}]");
            for (key, value) in entries {
                let _ = writeln!(text, "{key} = {value}");
            }
            text.extend((*table == "kubernetes").then_some(KUBERNETES_HINTS));
        }
        if api.is_some() && !self.tables.contains_key("kubernetes") {
            let _ = write!(text, "\n# [kubernetes]\n{KUBERNETES_HINTS}");
        }
        let is_unused = |(header, _): &&(&str, &str)| !text.contains(&format!("\n{header}\n"));
        let hints = TABLE_HINTS.iter().filter(is_unused);
        let hints = join(
            hints.map(|(header, rest)| format!("\n# {header}{rest}")),
            "",
        );
        text + &hints
    }

    /// The API server's shared addresses, if the profile has an API server.
    fn write_api(&self, text: &mut String, api: Option<&Service>) {
        let Some(api) = api else {
            for (host, _) in &self.endpoints {
                let _ = writeln!(text, "\n# Left out {host}: it is the API server's address.");
            }
            return;
        };
        let own_port = self.api_port.unwrap_or(api.port);
        for (index, (host, port)) in self.endpoints.iter().enumerate() {
            let name = if index == 0 {
                "api".into()
            } else {
                format!("api{}", index + 1)
            };
            let _ = writeln!(
                text,
                "\n[[shared]]\nname = \"{name}\"\nservice = \"{}\"",
                api.name
            );
            match host {
                Host::Ip(_) => write_list(text, "addresses", [host]),
                Host::Name(_) => write_list(text, "hostnames", [host]),
            }
            text.extend(
                port.filter(|p| *p != own_port)
                    .map(|port| format!("port = {port}\n")),
            );
        }
    }

    fn write_ports(&self, text: &mut String, profile: &Rules) {
        let changed = profile
            .services
            .iter()
            .enumerate()
            .filter_map(|(index, service)| {
                let port = match Some(index) == profile.api_server() {
                    true => self.api_port,
                    false => self.etcd_port(service.protocol),
                };
                let port = port.filter(|port| *port != service.port)?;
                Some(format!("{} = {port}\n", service.name))
            });
        let changed: String = changed.collect();
        text.extend((!changed.is_empty()).then(|| format!("\n[ports]\n{changed}")));
    }
}

fn write_node(text: &mut String, node: &DraftNode) {
    let _ = writeln!(text, "\n[[nodes]]\nname = {}", quoted(&node.name));
    write_list(
        text,
        "addresses",
        node.addresses.iter().map(|address| address.ip),
    );
    write_list(text, "hostnames", &node.names);
    write_list(text, "extra-sans", &node.extra_sans);
    let role = node.role.filter(|role| *role != Role::ControlPlane);
    text.extend(role.map(|role| format!("role = \"{}\"\n", role.name())));
    text.extend(
        node.advertised
            .map(|address| format!("advertise = \"{address}\"\n")),
    );
    text.extend(node.join.then_some("join = true\n"));
}

fn write_list(text: &mut String, key: &str, items: impl IntoIterator<Item = impl Display>) {
    let items = join(
        items.into_iter().map(|item| quoted(&item.to_string())),
        ", ",
    );
    if !items.is_empty() {
        let _ = writeln!(text, "{key} = [{items}]");
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

const NODE_HINTS: &str = r#"# extra-sans = ["192.0.2.1"]  # certified but never dialled: NAT, or a VIP as source
# join = true                 # it joins a cluster that is already running
# retired = true              # it is gone for good, so `issue` revokes its certificates
# A node is of the control plane, with all its keys, unless it has `role = "worker"`.
"#;

const KUBERNETES_HINTS: &str = "\
# kubelet-certs = true        # issue every kubelet's certificates too
# external-ca = true          # and keep the CA's key off the nodes; only for a new cluster
";

const TABLE_HINTS: [(&str, &str); 3] = [
    (
        "[[shared]]",
        r#"                  # a VIP or load balancer
# name = "api"
# addresses = ["192.0.2.5"]
"#,
    ),
    (
        "[[clients]]",
        r#"                 # a further client identity
# name = "backup"
"#,
    ),
    (
        "[keys]",
        r#"
# algorithm = "ecdsa-p256"    # or ecdsa-p384, rsa-2048, rsa-3072, rsa-4096, ed25519
# leaf-validity = "365d"
# ca-validity = "10y"
"#,
    ),
];
