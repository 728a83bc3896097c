//! Applying a profile's rules to each node and client.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicUsize, Ordering};

use minijinja::{Value, context};
use rayon::prelude::*;

use super::{BundleSpec, Folder, KeyPairSpec, LeafSpec, San, Slot};
use crate::base::error::Error;
use crate::base::name::Host;
use crate::model::cluster::{Description, Node};
use crate::model::profile::{BundleRule, Client, Packaging, SanSource, Scope, Template};
use crate::x509::{DistinguishedName, Purpose};

/// etcd built with Go 1.19, and rustls, stop reading a chain at 64 KiB.
pub(crate) const MAX_CHAIN_BYTES: usize = 60_000;

/// `cover = "subnet"` multiplies them by the nodes.
const MAX_SANS: usize = 2_000_000;

pub(crate) fn chain_too_large(path: &str) -> Error {
    Error::Limit {
        what: format!("the chain of {path}"),
        limit: "60,000 bytes, which is about 9,900 IPv4 or 3,300 IPv6 addresses",
    }
}

pub(super) fn expand(cluster: &Description) -> Result<Vec<Folder<'_>>, Error> {
    let common = cluster.context();
    let sans = AtomicUsize::new(0);
    let nodes = cluster.nodes.par_iter().map(|node| {
        let expansion = NodeExpansion {
            cluster,
            node,
            path: format!("nodes/{}", node.name),
            context: context! { node => cluster.node_context(node), ..common.clone() },
            taken: RefCell::default(),
        };
        let folder = expansion.folder()?;
        let own = folder.leaves.iter().map(|leaf| leaf.sans.len()).sum();
        match sans.fetch_add(own, Ordering::Relaxed) + own {
            ..=MAX_SANS => Ok(folder),
            _ => Err(Error::Limit {
                what: "the number of SANs in all certificates together".into(),
                limit: "2,000,000 SANs",
            }),
        }
    });
    let mut folders: Vec<Folder> = nodes.collect::<Result<_, _>>()?;
    add_copies(cluster, &mut folders)?;
    let clients = cluster.clients.iter().filter(|client| !client.retired);
    folders.extend(clients.map(|client| client_folder(cluster, client)));
    Ok(folders)
}

fn add_copies(cluster: &Description, folders: &mut [Folder]) -> Result<(), Error> {
    for rule in cluster
        .profile
        .certificates
        .iter()
        .filter(|r| r.copy_to_all)
    {
        let slots: Vec<Slot> = (folders.iter().enumerate())
            .filter_map(|(folder, f)| {
                Some(Slot {
                    folder,
                    index: f.leaf_named(&rule.name)?,
                })
            })
            .collect();
        let mut names = HashSet::new();
        for slot in &slots {
            let folder = &mut folders[slot.folder];
            let name = folder.relative(folder.leaves[slot.index].path());
            if !names.insert(name.to_owned()) {
                return Err(cluster.profile.templates.blame(
                    rule.packaging.certificate_path(),
                    format!("several nodes' copies would all be named {name:?}"),
                    "put {{ node.name }} in the path",
                ));
            }
            folder
                .copies
                .extend(slots.iter().filter(|other| *other != slot));
        }
    }
    Ok(())
}

fn client_folder<'a>(cluster: &'a Description, client: &'a Client) -> Folder<'a> {
    let profile = &cluster.profile;
    let service = &profile.services[client.service];
    let path = format!("clients/{}", client.name.value);
    Folder {
        name: client.name.value.as_str(),
        node: None,
        leaves: vec![LeafSpec {
            name: "client",
            ca: profile.bundles[service.trust].cas[0],
            subject: DistinguishedName::new(&client.common_name, &client.groups),
            purposes: &[Purpose::Client],
            sans: Vec::new(),
            validity: cluster.keys.leaf_validity(None),
            packaging: client_pair(client.name.value.as_str()),
            reloads: true,
        }],
        bundles: vec![BundleSpec {
            name: "ca",
            path: format!("{path}/ca.crt"),
            cas: std::slice::from_ref(&profile.certificates[service.certificate].ca),
            with_root: true,
            crl: None,
            ca_key: None,
            signer: None,
            reloads: true,
        }],
        key_pairs: Vec::new(),
        settings: Vec::new(),
        copies: Vec::new(),
        path,
    }
}

pub(crate) fn client_pair(name: &str) -> Packaging<String> {
    Packaging::Pair {
        certificate: format!("clients/{name}/client.crt"),
        key: format!("clients/{name}/client.key"),
    }
}

struct NodeExpansion<'a> {
    cluster: &'a Description,
    node: &'a Node,
    path: String,
    context: Value,
    taken: RefCell<Vec<String>>,
}

impl<'a> NodeExpansion<'a> {
    fn folder(self) -> Result<Folder<'a>, Error> {
        let profile = &*self.cluster.profile;
        let mut folder = Folder {
            path: self.path.clone(),
            name: self.node.name.as_str(),
            node: Some(self.node),
            leaves: Vec::new(),
            bundles: Vec::new(),
            key_pairs: Vec::new(),
            settings: Vec::new(),
            copies: Vec::new(),
        };
        for rule in &profile.bundles {
            if self.applies(&rule.scope)? {
                folder.bundles.push(self.bundle(rule)?);
            }
        }
        for (index, rule) in profile.certificates.iter().enumerate() {
            if self.applies(&rule.scope)? {
                let leaf = self.leaf(index, &folder)?;
                folder.leaves.push(leaf);
            }
        }
        for (index, rule) in profile.key_pairs.iter().enumerate() {
            if self.applies(&rule.scope)? {
                folder.key_pairs.push(KeyPairSpec {
                    rule: index,
                    key: self.claim(&rule.key)?,
                    public_key: self.claim(&rule.public_key)?,
                });
            }
        }
        for rule in &profile.files {
            if self.applies(&rule.scope)? {
                folder.settings.push((self.claim(&rule.path)?, rule));
            }
        }
        self.require_trust(&folder)?;
        Ok(folder)
    }

    /// Without the bundle, this node's links would drop out of every proof.
    fn require_trust(&self, folder: &Folder) -> Result<(), Error> {
        let profile = &*self.cluster.profile;
        for (certificate, bundle) in profile.uses() {
            let name = &certificate.name;
            if folder.leaf_named(name).is_some() && folder.bundle_named(&bundle.name).is_none() {
                return Err(profile.templates.blame(
                    bundle.scope.when.as_ref().unwrap_or(&bundle.path),
                    format!(
                        "{} holds certificate {name:?} but not bundle {:?}",
                        folder.name, bundle.name
                    ),
                    "widen the bundle's `when`",
                ));
            }
        }
        Ok(())
    }

    fn bundle(&self, rule: &'a BundleRule) -> Result<BundleSpec<'a>, Error> {
        let ca_key = match &rule.ca_key {
            Some((path, scope)) if self.applies(scope)? => Some(self.claim(path)?),
            _ => None,
        };
        let signer = rule.signer.as_ref().filter(|_| ca_key.is_some());
        Ok(BundleSpec {
            name: &rule.name,
            path: self.claim(&rule.path)?,
            cas: &rule.cas,
            with_root: rule.with_root,
            crl: rule.crl.as_ref().map(|crl| self.claim(crl)).transpose()?,
            ca_key,
            signer: signer.map(|path| self.claim(path)).transpose()?,
            reloads: rule.reloads,
        })
    }

    fn leaf(&self, index: usize, folder: &Folder) -> Result<LeafSpec<'a>, Error> {
        let profile = &*self.cluster.profile;
        let rule = &profile.certificates[index];
        let packaging = match &rule.packaging {
            Packaging::Pair { certificate, key } => Packaging::Pair {
                certificate: self.claim(certificate)?,
                key: self.claim(key)?,
            },
            Packaging::Kubeconfig {
                path,
                server,
                bundle,
            } => Packaging::Kubeconfig {
                path: self.claim(path)?,
                server: self.render(server)?,
                bundle: (folder.bundle_named(&profile.bundles[*bundle].name)).ok_or_else(|| {
                    let cause = format!("{} lacks this kubeconfig's bundle", folder.name);
                    profile
                        .templates
                        .blame(path, cause, "widen the bundle's `roles` or `when`")
                })?,
            },
        };
        let sans = self.sans(index);
        let encoded = sans.iter().map(|san| match &san.host {
            Host::Ip(address) if address.is_ipv4() => 6,
            Host::Ip(_) => 18,
            Host::Name(name) => 2 + name.as_str().len(),
        });
        if encoded.sum::<usize>() > MAX_CHAIN_BYTES {
            return Err(chain_too_large(packaging.certificate_path()));
        }
        Ok(LeafSpec {
            name: &rule.name,
            ca: rule.ca,
            subject: DistinguishedName::new(&self.render(&rule.common_name)?, &rule.organizations),
            purposes: &rule.purposes,
            sans,
            validity: self.cluster.keys.leaf_validity(rule.validity),
            packaging,
            reloads: rule.reloads,
        })
    }

    fn sans(&self, certificate: usize) -> Vec<San> {
        let sources = &self.cluster.profile.certificates[certificate].sans;
        // Subnet cover goes last, so that an address with a better reason keeps it.
        let mut sources: Vec<_> = sources.iter().copied().map(Some).chain([None]).collect();
        sources.sort_by_key(|source| *source == Some(SanSource::Subnet));
        let mut seen = HashSet::new();
        (sources.into_iter())
            .flat_map(|source| {
                let hosts = self.hosts(source, certificate).into_iter();
                hosts.map(move |host| San { host, source })
            })
            .filter(|san| seen.insert(san.host.clone()))
            .collect()
    }

    fn hosts(&self, source: Option<SanSource>, certificate: usize) -> Vec<Host> {
        let (cluster, node) = (self.cluster, self.node);
        match source {
            None => cluster.service_sans[certificate].clone(),
            Some(SanSource::Addresses) => node.addresses.iter().copied().map(Host::Ip).collect(),
            Some(SanSource::Names) => node.names.iter().cloned().map(Host::Name).collect(),
            Some(SanSource::Hostnames) => {
                node.names.iter().skip(1).cloned().map(Host::Name).collect()
            }
            Some(SanSource::Extra) => node.extra_sans.clone(),
            Some(SanSource::Subnet) => (cluster.networks.iter())
                .filter(|network| network.covers_subnet)
                .flat_map(|network| network.cidr.hosts().map(Host::Ip))
                .collect(),
            Some(SanSource::Loopback) => (Host::parse("localhost").into_iter())
                .chain([
                    Host::Ip(Ipv4Addr::LOCALHOST.into()),
                    Host::Ip(Ipv6Addr::LOCALHOST.into()),
                ])
                .collect(),
            Some(SanSource::Shared) => (cluster.shared.iter())
                .filter(|shared| {
                    cluster.profile.services[shared.service].certificate == certificate
                })
                .flat_map(|shared| shared.hosts())
                .collect(),
        }
    }

    fn applies(&self, scope: &Scope) -> Result<bool, Error> {
        match &scope.when {
            _ if !scope.roles.contains(&self.node.role) => Ok(false),
            Some(condition) => Ok(!self.render(condition)?.is_empty()),
            None => Ok(true),
        }
    }

    fn render(&self, template: &Template) -> Result<String, Error> {
        self.cluster
            .profile
            .templates
            .render(template, &self.context)
    }

    /// Renders a path that no other rule may use, as a file or as a folder.
    fn claim(&self, template: &Template) -> Result<String, Error> {
        let templates = &self.cluster.profile.templates;
        let path = templates.render_path(template, &self.context)?;
        let is_within = |inner: &str, outer: &str| {
            (inner.strip_prefix(outer)).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let mut taken = self.taken.borrow_mut();
        if taken
            .iter()
            .any(|other| is_within(other, &path) || is_within(&path, other))
        {
            let cause = format!("two rules write {path:?} on {}", self.node.name);
            return Err(templates.blame(template, cause, "give each its own path"));
        }
        let whole = format!("{}/{path}", self.path);
        taken.push(path);
        Ok(whole)
    }
}
