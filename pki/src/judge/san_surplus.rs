//! `san-surplus`: a name in a certificate belongs to nothing in the cluster.

use super::{Identity, reissue_fix};
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::list;
use crate::model::cluster::Description;
use crate::report::{Code, Finding};

pub(super) fn find(cluster: &Description, identity: &Identity) -> Option<Finding> {
    let (leaf, origin) = (identity.leaf(), &identity.origin);
    let retired = |host: &Host| {
        cluster
            .retired
            .iter()
            .find(|node| node.hosts().any(|own| own == *host))
    };
    // Installers add service names of their own, so only a retired node's name is surely surplus.
    let names = leaf
        .dns_names()
        .iter()
        .filter_map(|name| Host::parse(name).ok());
    let addresses = leaf
        .ip_addresses()
        .iter()
        .map(|address| Host::Ip(address.to_canonical()));
    let hosts = names
        .filter(|name| retired(name).is_some())
        .chain(addresses);
    let hosts = distinct(hosts.filter(|host| !is_declared(cluster, identity, host)));
    let headline = format!("{} is also valid for {}", origin.name, list(&hosts));
    let finding =
        match hosts.iter().find_map(retired) {
            Some(node) => Finding::warning(Code::SanSurplus, headline)
                .detail(format!("{} is retired", node.name)),
            None => Finding::note(Code::SanSurplus, headline)
                .detail("nothing in the cluster file has that"),
        };
    let fix = reissue_fix(&[origin], "leave it out at the next reissue")
        .after("if anything still dials that, declare it in the cluster file; if not,");
    (!hosts.is_empty()).then(|| finding.about([&origin.name]).fix(fix))
}

fn is_declared(cluster: &Description, identity: &Identity, host: &Host) -> bool {
    let is_general = |address: std::net::IpAddr| {
        address.is_loopback()
            || cluster
                .network_of(address)
                .is_some_and(|network| network.covers_subnet)
            || cluster
                .kubernetes
                .service_cidrs
                .iter()
                .any(|cidr| cidr.contains(&address))
    };
    host.ip().is_some_and(is_general)
        || cluster.owner_of(host).is_some()
        || cluster
            .shared
            .iter()
            .any(|shared| shared.hosts().any(|own| own == *host))
        || identity.wanted.iter().any(|wanted| wanted.host == *host)
}
