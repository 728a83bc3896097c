//! This host as one of the cluster's nodes: where its files lie, and what it can dial as.

use std::net::{IpAddr, Ipv4Addr};

use super::Trouble;
use super::visit::Visit;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::io::install::Target;
use crate::io::probe::Credential;
use crate::model::blueprint::{Blueprint, Folder, LeafSpec};
use crate::model::files::paths;
use crate::model::inventory::Inventory;
use crate::model::profile::{Packaging, Protocol};
use crate::model::topology::Route;
use crate::x509::{Certificate, read_certificates};

pub(super) struct Home<'v> {
    pub(super) visit: &'v Visit,
    pub(super) blueprint: Blueprint<'v>,
}

impl<'v> Home<'v> {
    pub(super) fn of(visit: &'v Visit) -> Result<Self, Error> {
        let blueprint = Blueprint::expand(&visit.cluster.0)?;
        Ok(Self { visit, blueprint })
    }

    pub(super) fn folder(&self) -> Result<&Folder<'v>, Trouble> {
        let folder = self
            .visit
            .node
            .and_then(|node| self.blueprint.folders.get(node));
        Ok(folder.ok_or("this host is no active node")?)
    }

    /// Where this host keeps the store's `nodes/NAME/PATH`.
    pub(super) fn place(&self, path: &str) -> String {
        paths::join(
            self.blueprint.cluster.install_dir(),
            path.splitn(3, '/').nth(2).unwrap_or(path),
        )
    }

    /// The offered files, by their paths in the store.
    pub(super) fn offered(&self) -> Inventory {
        let folder = self.folder().map_or("", |folder| &folder.path);
        self.visit.offer.files.0.moved_to(folder)
    }

    /// What lies in their places, as far as it can be read.
    pub(super) fn installed(&self) -> Inventory {
        let mut files = Inventory::new();
        for (path, _) in self.offered().iter() {
            if let Ok(Some(file)) = Target::of(self.place(path)).read() {
                files.put(path, file);
            }
        }
        files
    }

    /// The route of this protocol, if this node serves it.
    pub(super) fn serves(&self, protocol: Protocol) -> Option<&Route<'v>> {
        let mut routes = self.blueprint.routes.iter();
        routes.find(|route| {
            route.protocol == protocol
                && self
                    .visit
                    .node
                    .and_then(|node| route.server(node))
                    .is_some()
        })
    }

    /// All that this node may call `route` with: what is installed, and then what is offered.
    pub(super) fn credentials(&self, route: &Route) -> Vec<Credential> {
        let all = [self.installed(), self.offered()];
        let pairs = all.iter().flat_map(|files| {
            self.callers(route)
                .into_iter()
                .map(move |spec| (spec, files))
        });
        let mut seen = Vec::new();
        let is_new = |(spec, files): &(&LeafSpec, &Inventory)| {
            let chain = spec.packaging.chain(files);
            let is_new = !seen.contains(&chain);
            seen.push(chain);
            is_new
        };
        pairs
            .filter(is_new)
            .filter_map(|(spec, files)| credential(&spec.packaging, files))
            .collect()
    }

    /// This node's callers of `route`, and then its serving certificate, which may be a client too.
    pub(super) fn callers(&self, route: &Route) -> Vec<&LeafSpec<'v>> {
        let callers = route.callers.iter().map(|caller| caller.leaf);
        let served = self
            .visit
            .node
            .and_then(|node| route.server(node))
            .map(|own| own.leaf);
        let own = callers
            .chain(served)
            .filter(|slot| Some(slot.folder) == self.visit.node);
        let specs = distinct(own)
            .into_iter()
            .map(|slot| self.blueprint.leaf(slot));
        specs
            .filter(|spec| spec.purposes.contains(&crate::x509::Purpose::Client))
            .collect()
    }

    /// Where one of its servers may listen, the likeliest first. One that is yet to move listens
    /// on an address that the cluster file has dropped.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        let node = self.folder().ok().and_then(|folder| folder.node);
        let own = node.iter().flat_map(|node| {
            node.advertised
                .ip()
                .into_iter()
                .chain(node.addresses.clone())
        });
        let held = crate::io::host::addresses().unwrap_or_default();
        let held = held.into_iter().map(|(_, network)| network.addr());
        let all = own.chain([Ipv4Addr::LOCALHOST.into()]).chain(held.clone());
        distinct(
            all.filter(|address| address.is_loopback() || held.clone().any(|own| own == *address)),
        )
    }
}

pub(super) fn credential(packaging: &Packaging<String>, files: &Inventory) -> Option<Credential> {
    let (chain, key) = (packaging.chain(files), packaging.private_key(files)?);
    (chain.first()?.public_key() == key.public_key())
        .then(|| Credential::new(packaging.key_path(), &chain, &key).ok())?
}

/// The certificates in a file of this host.
pub(super) fn certificates_at(path: &str) -> Vec<Certificate> {
    let file = Target::of(path).read().ok().flatten();
    file.map(|file| read_certificates(file.bytes()).certificates)
        .unwrap_or_default()
}
