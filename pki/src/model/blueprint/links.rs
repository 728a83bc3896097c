//! The listeners and callers that a profile's services and links give.

use super::{Folder, Slot};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::model::cluster::Description;
use crate::model::profile::Targets;
use crate::model::topology::{Caller, Endpoint, Listener, Party, Route, Routes};

/// A full mesh of about 500 members on two networks; etcd's own advice is at most seven.
const MAX_LINKS: usize = 2_000_000;

pub(super) fn routes<'a>(
    cluster: &'a Description,
    folders: &[Folder<'a>],
) -> Result<Routes<'a>, Error> {
    let routes: Vec<Route> = (cluster.profile.services.iter().enumerate())
        .map(|(service, rule)| Route {
            service,
            name: &rule.name,
            protocol: rule.protocol,
            endpoints: endpoints(cluster, folders, service),
            callers: callers(cluster, folders, service),
        })
        .collect();
    let links = routes.iter().map(|r| r.endpoints.len() * r.callers.len());
    if links.sum::<usize>() > MAX_LINKS {
        return Err(Error::Limit {
            what: "the number of links, each caller to each address and name".into(),
            limit: "2,000,000 links",
        });
    }
    let parties = folders.iter().map(|folder| Party {
        name: folder.name,
        addresses: folder.node.map(|node| &node.addresses[..]),
    });
    Ok(Routes {
        cluster: Some(cluster),
        parties: parties.collect(),
        all: routes,
    })
}

/// Each node that holds this certificate and this bundle.
fn holders(
    cluster: &Description,
    folders: &[Folder],
    certificate: usize,
    bundle: usize,
) -> Vec<(Slot, Slot)> {
    let profile = &cluster.profile;
    (folders[..cluster.nodes.len()].iter().enumerate())
        .filter_map(|(folder, contents)| {
            let leaf = contents.leaf_named(&profile.certificates[certificate].name)?;
            let trust = contents.bundle_named(&profile.bundles[bundle].name)?;
            Some((
                Slot {
                    folder,
                    index: leaf,
                },
                Slot {
                    folder,
                    index: trust,
                },
            ))
        })
        .collect()
}

fn endpoints(cluster: &Description, folders: &[Folder], service: usize) -> Vec<Endpoint> {
    let (rule, port) = (&cluster.profile.services[service], cluster.ports[service]);
    let servers: Vec<Listener> = (holders(cluster, folders, rule.certificate, rule.trust)
        .into_iter())
    .map(|(leaf, trust)| Listener { leaf, trust })
    .collect();
    let mut endpoints = Vec::new();
    for server in &servers {
        let node = &cluster.nodes[server.leaf.folder];
        let sans = &folders[server.leaf.folder].leaves[server.leaf.index].sans;
        // A profile that certifies no names does not mean them to be dialled.
        let is_meant =
            |host: &Host| *host == node.advertised || sans.iter().any(|s| s.host == *host);
        endpoints.extend(node.hosts().filter(is_meant).map(|host| Endpoint {
            to: node.name.to_string(),
            advertised: host == node.advertised,
            host,
            port,
            node: Some(server.leaf.folder),
            servers: vec![*server],
        }));
    }
    let shared = cluster.shared.iter();
    for shared in shared.filter(|shared| shared.service == service && !servers.is_empty()) {
        endpoints.extend(shared.hosts().map(|host| Endpoint {
            to: shared.name.to_string(),
            advertised: true,
            host,
            port: shared.port.unwrap_or(port),
            node: None,
            servers: servers.clone(),
        }));
    }
    endpoints
}

fn callers(cluster: &Description, folders: &[Folder], service: usize) -> Vec<Caller> {
    let rules = cluster
        .profile
        .links
        .iter()
        .filter(|r| r.service == service);
    let nodes = rules.flat_map(|rule| {
        let holders = holders(cluster, folders, rule.certificate, rule.trust).into_iter();
        holders.map(|(leaf, trust)| Caller {
            leaf,
            trust,
            to: rule.to,
        })
    });
    let clients = (cluster.clients.iter().filter(|client| !client.retired))
        .zip(cluster.nodes.len()..)
        .filter(|(client, _)| client.service == service)
        .map(|(_, folder)| Caller {
            leaf: Slot { folder, index: 0 },
            trust: Slot { folder, index: 0 },
            to: Targets::All,
        });
    nodes.chain(clients).collect()
}
