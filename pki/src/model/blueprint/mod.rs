//! What a cluster file and its profile ask for: each folder's contents, and each link.

mod folders;
mod links;
mod packaging;
mod topology;

use std::collections::HashSet;
use std::time::Duration;

pub(crate) use folders::{MAX_CHAIN_BYTES, chain_too_large, client_pair};
pub(crate) use topology::Location;

use crate::base::error::Error;
use crate::base::name::Host;
use crate::model::cluster::{Description, Node};
use crate::model::inventory::Inventory;
use crate::model::profile::{CertificateRule, FileRule, Packaging, SanSource};
use crate::model::topology::Routes;
pub(crate) use crate::model::topology::Slot;
use crate::x509::{DistinguishedName, Purpose};

#[derive(Debug)]
pub(crate) struct Blueprint<'a> {
    pub(crate) cluster: &'a Description,
    /// The nodes' folders, at the nodes' own indices, then the clients'.
    pub(crate) folders: Vec<Folder<'a>>,
    pub(crate) routes: Routes<'a>,
}

impl<'a> Blueprint<'a> {
    pub(crate) fn expand(cluster: &'a Description) -> Result<Self, Error> {
        let folders = folders::expand(cluster)?;
        let routes = links::routes(cluster, &folders)?;
        Ok(Self {
            cluster,
            folders,
            routes,
        })
    }

    pub(crate) fn leaf(&self, slot: Slot) -> &LeafSpec<'a> {
        &self.folders[slot.folder].leaves[slot.index]
    }

    /// By folder: whether it is one of these nodes' or clients', or true if none is named.
    pub(crate) fn choose(&self, only: &[String]) -> Result<Vec<bool>, Error> {
        let mut chosen = vec![only.is_empty(); self.folders.len()];
        let names = self.folders.iter().map(|folder| folder.name);
        for name in only {
            let index = (names.clone()).position(|known| known.eq_ignore_ascii_case(name.trim()));
            let unknown = || Error::unknown("active node or client", name, names.clone());
            chosen[index.ok_or_else(unknown)?] = true;
        }
        Ok(chosen)
    }

    /// Every path, relative to `folder`, that the profile could have put there under other roles
    /// or settings, or as a copy of a node that has since been retired.
    pub(crate) fn every_path(&self, folder: &Folder) -> HashSet<String> {
        let (cluster, mut paths) = (self.cluster, HashSet::new());
        let has_copies = cluster
            .profile
            .certificates
            .iter()
            .any(|rule| rule.copy_to_all);
        let others = cluster
            .nodes
            .iter()
            .chain(&cluster.retired)
            .filter(|_| has_copies);
        for node in folder.node.into_iter().chain(others) {
            let context =
                minijinja::context! { node => cluster.node_context(node), ..cluster.context() };
            let rendered = cluster
                .profile
                .paths()
                .into_iter()
                .map(|path| cluster.profile.templates.render(path, &context));
            paths.extend(rendered.flatten());
        }
        paths
    }

    /// Where `node` would keep the certificate of each rule, under any role or setting.
    pub(crate) fn every_leaf(&self, node: &Node) -> Vec<(&'a CertificateRule, Packaging<String>)> {
        let (cluster, profile) = (self.cluster, &*self.cluster.profile);
        let context =
            minijinja::context! { node => cluster.node_context(node), ..cluster.context() };
        let path = |template| {
            let path = profile.templates.render(template, &context).ok()?;
            Some(format!("nodes/{}/{path}", node.name))
        };
        let place = |rule: &'a CertificateRule| {
            let packaging = match &rule.packaging {
                Packaging::Pair { certificate, key } => Packaging::Pair {
                    certificate: path(certificate)?,
                    key: path(key)?,
                },
                Packaging::Kubeconfig { path: file, .. } => Packaging::Kubeconfig {
                    path: path(file)?,
                    server: String::new(),
                    bundle: 0,
                },
            };
            Some((rule, packaging))
        };
        profile.certificates.iter().filter_map(place).collect()
    }

    /// The control-plane nodes beside an external etcd that have no folder in `store` yet.
    pub(crate) fn new_api_servers(&self, store: &Inventory) -> impl Iterator<Item = &'a str> {
        let is_apart = |node: &Node| !node.is_worker() && !self.cluster.runs_etcd(node);
        (self.folders.iter())
            .filter(move |f| f.node.is_some_and(is_apart) && store.below(&f.path).next().is_none())
            .map(|folder| folder.name)
    }

    /// The services that no node runs, each with the profile's reason.
    pub(crate) fn absent_services(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let services = self.cluster.profile.services.iter().zip(self.routes.iter());
        (services.filter(|(_, route)| route.endpoints.is_empty())).map(|(service, _)| {
            let why = service.if_absent.as_deref().unwrap_or("no node runs it");
            (service.name.as_str(), why)
        })
    }
}

/// A node's or a client's folder. Every path in it is a whole path in the store.
#[derive(Debug)]
pub(crate) struct Folder<'a> {
    /// `nodes/NAME` or `clients/NAME`.
    pub(crate) path: String,
    pub(crate) name: &'a str,
    /// None for a client.
    pub(crate) node: Option<&'a Node>,
    pub(crate) leaves: Vec<LeafSpec<'a>>,
    pub(crate) bundles: Vec<BundleSpec<'a>>,
    pub(crate) key_pairs: Vec<KeyPairSpec>,
    pub(crate) settings: Vec<(String, &'a FileRule)>,
    /// Other nodes' leaves, which it holds under the same names.
    pub(crate) copies: Vec<Slot>,
}

impl Folder<'_> {
    /// `path` without this folder's own.
    pub(crate) fn relative<'p>(&self, path: &'p str) -> &'p str {
        path.get(self.path.len() + 1..).unwrap_or(path)
    }

    /// Whether one of its own rules writes `path`.
    pub(crate) fn has(&self, path: &str) -> bool {
        let leaves = (self.leaves.iter())
            .flat_map(|leaf| [leaf.packaging.certificate_path(), leaf.packaging.key_path()]);
        let bundles = (self.bundles.iter()).flat_map(|bundle| {
            [&bundle.path]
                .into_iter()
                .chain(&bundle.crl)
                .chain(&bundle.ca_key)
                .chain(&bundle.signer)
        });
        let key_pairs = (self.key_pairs.iter()).flat_map(|pair| [&pair.key, &pair.public_key]);
        let settings = self.settings.iter().map(|(path, _)| path);
        (leaves.chain(bundles).chain(key_pairs).chain(settings)).any(|own| own == path)
    }

    /// Where the request for one of its leaves is, in a folder of requests.
    pub(crate) fn request_path(&self, spec: &LeafSpec) -> String {
        format!("{}/{}.csr", self.name, spec.name)
    }

    pub(crate) fn leaf_named(&self, name: &str) -> Option<usize> {
        self.leaves.iter().position(|leaf| leaf.name == name)
    }

    pub(crate) fn bundle_named(&self, name: &str) -> Option<usize> {
        self.bundles.iter().position(|bundle| bundle.name == name)
    }
}

#[derive(Debug)]
pub(crate) struct LeafSpec<'a> {
    /// Its rule's name, unique in its folder.
    pub(crate) name: &'a str,
    pub(crate) ca: usize,
    pub(crate) subject: DistinguishedName,
    pub(crate) purposes: &'a [Purpose],
    pub(crate) sans: Vec<San>,
    pub(crate) validity: Duration,
    /// A kubeconfig's `bundle` is an index into the folder's bundles.
    pub(crate) packaging: Packaging<String>,
    pub(crate) reloads: bool,
}

impl LeafSpec<'_> {
    pub(crate) fn path(&self) -> &str {
        self.packaging.certificate_path()
    }

    /// Whether Kubernetes lets it do everything, by its groups.
    #[cfg(feature = "net")]
    pub(crate) fn is_administrator(&self) -> bool {
        let groups = self.subject.organizations();
        groups.contains(&"system:masters") || groups.contains(&"kubeadm:cluster-admins")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct San {
    pub(crate) host: Host,
    /// None for a name of the service itself.
    pub(crate) source: Option<SanSource>,
}

#[derive(Debug)]
pub(crate) struct BundleSpec<'a> {
    pub(crate) name: &'a str,
    pub(crate) path: String,
    pub(crate) cas: &'a [usize],
    pub(crate) with_root: bool,
    pub(crate) crl: Option<String>,
    pub(crate) ca_key: Option<String>,
    pub(crate) signer: Option<String>,
    pub(crate) reloads: bool,
}

impl BundleSpec<'_> {
    /// The note that stands for a CRL which its CA cannot sign. It travels with the folder, so a
    /// node knows without the store that the list is not missing.
    pub(crate) fn no_crl_note(&self) -> Option<String> {
        Some(format!("{}.none", self.crl.as_ref()?))
    }

    /// Its CRL, unless `is_there` shows the note in its place.
    pub(crate) fn crl_among(&self, is_there: impl Fn(&str) -> bool) -> Option<&String> {
        let is_due = |crl: &&String| {
            is_there(crl) || !self.no_crl_note().is_some_and(|note| is_there(&note))
        };
        self.crl.as_ref().filter(is_due)
    }

    /// Where kubeadm would have left its CA's key.
    #[cfg(feature = "net")]
    pub(crate) fn kubeadms_key(&self) -> Option<String> {
        Some(format!("{}.key", self.path.strip_suffix(".crt")?))
    }
}

#[derive(Debug)]
pub(crate) struct KeyPairSpec {
    pub(crate) rule: usize,
    pub(crate) key: String,
    pub(crate) public_key: String,
}
