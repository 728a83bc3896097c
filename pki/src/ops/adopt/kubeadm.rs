//! Describing a cluster that kubeadm made, by its manifests and by what its API lists.

use std::time::Duration;

use super::cluster_file::{ClusterFile, Entry};
use super::{Found, PROMPT, etcd};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::url::Url;
use crate::model::files::paths;
use crate::model::servers::Server;
use crate::model::servers::program::{CLIENT_CERTIFICATE, KUBECTL, SERVER};
use crate::ops::agent::daemons::{API_SERVER, ETCD, KUBELET};
use crate::ops::agent::requests::ListNodes;

pub(super) async fn describe(name: &str, hosts: &[Found]) -> Result<ClusterFile, Error> {
    let mut planes = Vec::from_iter(
        hosts
            .iter()
            .enumerate()
            .filter_map(|(index, host)| Some((index, host, host.server(API_SERVER)?))),
    );
    // The profile gives super-admin.conf to the first, as `kubeadm init` did.
    planes.sort_by_key(|(_, host, _)| {
        host.snapshot
            .items
            .iter()
            .all(|item| !item.path.contains("super-admin.conf"))
    });
    let (mut file, (_, first, api)) = (ClusterFile::default(), planes[0]);
    let served = api
        .get("tls-cert-file")
        .and_then(|own| own.path.as_deref())
        .unwrap_or_default();
    let Some(dir) = served.strip_suffix("/pki/apiserver.crt") else {
        let cause = format!(
            "kube-apiserver on {} serves {served:?}, which is not where kubeadm puts it",
            first.label()
        );
        return Err(Error::argument(
            cause,
            "describe this cluster in a profile of your own, and use `certspan ca import`",
        ));
    };
    for (index, host, api) in &planes {
        let advertised = api
            .value("advertise-address")
            .and_then(|text| Host::parse(text).ok());
        let leaves = Vec::from_iter(
            host.certificates(api, "tls-cert-file")
                .first()
                .into_iter()
                .chain(
                    host.server(ETCD)
                        .and_then(|etcd| host.certificates(etcd, "peer-cert-file").first()),
                ),
        );
        file.add(&node_name(host), (*index, host), &leaves, advertised);
    }
    let is_external = planes
        .iter()
        .all(|(_, host, _)| host.server(ETCD).is_none());
    for (index, host) in hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| host.server(API_SERVER).is_none())
    {
        if let Some(etcd) = host.server(ETCD).filter(|_| is_external) {
            let leaves =
                ["peer-cert-file", "cert-file"].map(|flag| host.certificates(etcd, flag).first());
            let name = etcd.value("name").unwrap_or(host.hostname());
            file.add(
                name,
                (index, host),
                &Vec::from_iter(leaves.into_iter().flatten()),
                etcd::url_of(etcd, 0).map(|url| url.host),
            )
            .role = Some("etcd");
        }
    }
    if hosts.iter().all(|host| host.server(ETCD).is_none()) {
        let cause = format!(
            "the API servers use an external etcd, at {}",
            api.value("etcd-servers").unwrap_or_default()
        );
        return Err(Error::argument(
            cause,
            "name its members' hosts with --ssh too",
        ));
    }
    etcd::require_all_members(hosts)?;
    add_workers(&mut file, hosts, first, dir).await?;

    file.top = vec![
        ("name", name.into()),
        ("profile", "kubeadm".into()),
        ("install-dir", dir.into()),
    ];
    let port = api
        .value("secure-port")
        .and_then(|port| port.parse().ok())
        .unwrap_or(6443);
    file.tables
        .extend(endpoint(first, port, &file).map(|keys| ("[[shared]]", keys)));
    let own_port = (port != 6443).then(|| ("kube-apiserver", i64::from(port).into()));
    file.tables.push((
        "[ports]",
        etcd::ports(hosts)?.into_iter().chain(own_port).collect(),
    ));
    file.tables
        .push(("[kubernetes]", settings(first, api, is_external)));
    Ok(file)
}

/// What its kubelet is to the API.
fn node_name(host: &Found) -> String {
    let leaf = host
        .server(KUBELET)
        .and_then(|kubelet| host.certificates(kubelet, CLIENT_CERTIFICATE).first());
    let name = leaf.and_then(|leaf| leaf.subject().common_name()?.strip_prefix("system:node:"));
    name.unwrap_or(host.hostname()).to_ascii_lowercase()
}

/// Every Node that the API lists, and every other host that was named.
async fn add_workers(
    file: &mut ClusterFile,
    hosts: &[Found],
    first: &Found,
    dir: &str,
) -> Result<(), Error> {
    let listed = first
        .session
        .ask(
            &ListNodes(paths::join(dir, "admin.conf")),
            PROMPT + Duration::from_secs(60),
        )
        .await;
    let listed = listed.unwrap_or_else(|finding| {
        file.remarks.push(format!(
            "The API did not list its Nodes, so add any worker that is missing: {}.",
            finding.headline()
        ));
        Vec::new()
    });
    let is_new = |file: &ClusterFile, name: &str| file.nodes.iter().all(|node| node.name != name);
    if let Some(node) = listed
        .iter()
        .find(|node| node.is_control_plane && is_new(file, &node.name))
    {
        return Err(Error::argument(
            format!("the API lists a further control-plane node, {}", node.name),
            "name every control-plane host with --ssh",
        ));
    }
    let named = hosts
        .iter()
        .enumerate()
        .filter(|(_, host)| host.server(KUBELET).is_some());
    for (index, host) in
        named.filter(|(_, host)| host.server(API_SERVER).is_none() && host.server(ETCD).is_none())
    {
        let own = listed
            .iter()
            .flat_map(|node| &node.addresses)
            .find(|address| host.holds(**address));
        let entry = file.add(
            &node_name(host),
            (index, host),
            &[],
            own.copied().map(Host::Ip),
        );
        (entry.role, entry.advertised) = (Some("worker"), None);
    }
    for node in listed {
        if is_new(file, &node.name) {
            let addresses = node
                .addresses
                .iter()
                .filter_map(|address| file.placed(*address))
                .collect();
            file.nodes.push(Entry {
                name: node.name,
                role: Some("worker"),
                addresses,
                ..Entry::default()
            });
        }
    }
    Ok(())
}

/// kubeadm's `controlPlaneEndpoint`, unless that is just one node's own address.
fn endpoint(
    host: &Found,
    port: u16,
    file: &ClusterFile,
) -> Option<Vec<(&'static str, toml::Value)>> {
    let is_admin = |server: &&Server| {
        server.program.name == KUBECTL
            && server
                .value("kubeconfig")
                .is_some_and(|path| path.ends_with("/admin.conf"))
    };
    let url = Url::parse(host.servers().find(is_admin)?.value(SERVER)?)?;
    let is_own = |node: &Entry| {
        node.advertised.as_ref() == Some(&url.host) || node.name == url.host.to_string()
    };
    let key = if url.host.ip().is_some() {
        "addresses"
    } else {
        "hostnames"
    };
    let mut keys = vec![
        ("name", "api".into()),
        (key, vec![url.host.to_string()].into()),
    ];
    keys.extend((url.port != port).then(|| ("port", i64::from(url.port).into())));
    (!file.nodes.iter().any(is_own)).then_some(keys)
}

fn settings(host: &Found, api: &Server, is_external: bool) -> Vec<(&'static str, toml::Value)> {
    let ranges = Vec::from_iter(api.list("service-cluster-ip-range"));
    let mut keys = Vec::from_iter((!ranges.is_empty()).then(|| ("service-cidrs", ranges.into())));
    let mut names = host
        .certificates(api, "tls-cert-file")
        .iter()
        .take(1)
        .flat_map(|leaf| leaf.dns_names());
    keys.extend(
        names
            .find_map(|name| name.strip_prefix("kubernetes.default.svc."))
            .map(|domain| ("dns-domain", domain.into())),
    );
    let signs = host.servers().any(|server| {
        server
            .program
            .signs
            .as_ref()
            .is_some_and(|rule| server.get(&rule.key).is_some())
    });
    keys.extend((!signs).then(|| ("external-ca", true.into())));
    keys.extend(is_external.then(|| ("etcd", "external".into())));
    keys
}
