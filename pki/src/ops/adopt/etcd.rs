//! Describing a plain etcd cluster, by its members' own settings.

use super::Found;
use super::cluster_file::ClusterFile;
use super::profile::{self, Member};
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Hostname;
use crate::base::text::list;
use crate::base::url::Url;
use crate::model::servers::Server;
use crate::ops::agent::daemons::ETCD;

/// The cluster file, and the text of its profile.
pub(super) fn describe(
    name: &str,
    profile_file: &str,
    hosts: &[Found],
) -> Result<(ClusterFile, String), Error> {
    let (mut file, mut members) = (ClusterFile::default(), Vec::new());
    for (index, host) in hosts.iter().enumerate() {
        let etcd = host.server(ETCD).ok_or_else(|| Error::NothingToCheck {
            why: format!(
                "no process, unit or static pod of etcd or Kubernetes was found on {}",
                host.label()
            ),
        })?;
        let leaves =
            ["peer-cert-file", "cert-file"].map(|flag| host.certificates(etcd, flag).first());
        let (Some(peer), Some(server), Some(url)) = (
            leaves[0],
            leaves[1],
            url_of(etcd, 0).filter(|url| url.is_tls),
        ) else {
            let cause = format!(
                "etcd on {} does not have TLS with certificate files on both of its ports",
                host.label()
            );
            return Err(Error::argument(
                cause,
                "`certspan doctor` says whether a file is missing; only a cluster with TLS can be adopted",
            ));
        };
        let own = [
            etcd.value("name").filter(|name| *name != "default"),
            Some(host.hostname()),
        ]
        .into_iter()
        .flatten();
        let own = own
            .filter_map(|name| Hostname::parse(name).ok())
            .next()
            .map_or(format!("etcd{}", index + 1), |own| own.to_string());
        file.add(&own, (index, host), &[peer, server], Some(url.host));
        members.push(Member {
            name: own,
            host,
            etcd,
        });
    }
    require_all_members(hosts)?;
    file.tables.push(("[ports]", ports(hosts)?));
    let (dir, text) = profile::write(&members, &mut file)?;
    file.top = vec![
        ("name", name.into()),
        ("profile", profile_file.into()),
        ("install-dir", dir.into()),
    ];
    Ok((file, text))
}

/// What its peer listener, or its client listener, advertises.
pub(super) fn url_of(etcd: &Server, listener: usize) -> Option<Url> {
    let rule = etcd.program.listeners.get(listener)?;
    etcd.advertised(rule)
        .into_iter()
        .chain(etcd.bound(rule))
        .next()
}

/// A member that the cluster file lacks would be cut off by the first rotation.
pub(super) fn require_all_members(hosts: &[Found]) -> Result<(), Error> {
    let members = Vec::from_iter(hosts.iter().filter_map(|host| host.server(ETCD)));
    let own = Vec::from_iter(
        members
            .iter()
            .flat_map(|etcd| etcd.advertised(&etcd.program.listeners[0])),
    );
    let stored = members
        .iter()
        .flat_map(|etcd| etcd.members.iter().flatten());
    let urls = stored
        .map(|member| Vec::from_iter(member.peer_urls.iter().filter_map(|url| Url::parse(url))));
    let others = distinct(
        urls.filter(|urls| !urls.iter().any(|url| own.contains(url)))
            .flatten(),
    );
    match others.is_empty() {
        true => Ok(()),
        false => Err(Error::argument(
            format!("etcd has further members, at {}", list(others)),
            "name every member's host with --ssh",
        )),
    }
}

/// Those that are not etcd's usual ones.
pub(super) fn ports(hosts: &[Found]) -> Result<Vec<(&'static str, toml::Value)>, Error> {
    let mut keys = Vec::new();
    for (listener, (service, usual)) in [("etcd-peer", 2380), ("etcd-client", 2379)]
        .into_iter()
        .enumerate()
    {
        match distinct(
            hosts
                .iter()
                .filter_map(|host| Some(url_of(host.server(ETCD)?, listener)?.port)),
        )[..]
        {
            [port] if port != usual => keys.push((service, i64::from(port).into())),
            [] | [_] => {}
            ref several => {
                let cause = format!(
                    "the members have different {service} ports: {}",
                    list(several)
                );
                return Err(Error::argument(
                    cause,
                    "give them one, since a cluster file has one port for each service",
                ));
            }
        }
    }
    Ok(keys)
}
