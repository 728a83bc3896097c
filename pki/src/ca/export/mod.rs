//! A store's files as Kubernetes Secrets and ConfigMaps.

mod manifest;
mod node;

use std::collections::{BTreeMap, HashSet};

use minijinja::{Value, context};

use crate::base::error::Error;
use crate::ca::authority::first_certificate;
use crate::model::blueprint::{Blueprint, BundleSpec, Folder, LeafSpec};
use crate::model::cluster::Cluster;
use crate::model::files::paths::file_name;
use crate::model::inventory::{File, Inventory};
use crate::model::profile::{Holds, Packaging};
use crate::model::state::{State, key_digest};
use crate::x509::Certificate;
use manifest::Object;
pub use node::export_node;

/// What [`export_secrets`] prints. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The objects' namespace. By default the profile's, if it names one.
    pub namespace: Option<String>,
    /// Only these nodes' and clients' files; all if it is empty.
    pub only: Vec<String>,
}

/// The nodes' and clients' files as YAML for `kubectl apply`. It holds their private keys, but
/// never a CA's.
pub fn export_secrets(
    cluster: &Cluster,
    inventory: &Inventory,
    options: &ExportOptions,
) -> Result<String, Error> {
    let blueprint = Blueprint::expand(&cluster.0)?;
    let export = Export {
        blueprint: &blueprint,
        inventory,
        common: cluster.0.context(),
        keys_elsewhere: State::load(&cluster.0, inventory)?.keys_elsewhere(),
    };
    let rules = &cluster.0.profile.export;
    let mut objects = Vec::new();
    let chosen = blueprint.choose(&options.only)?;
    for (folder, is_chosen) in blueprint.folders.iter().zip(chosen) {
        match (is_chosen, rules.objects.is_empty()) {
            (false, _) => {}
            (true, true) => objects.extend(export.by_default(folder)?),
            (true, false) => objects.extend(export.by_rules(folder)?),
        }
    }
    let namespace = options.namespace.as_ref().or(rules.namespace.as_ref());
    manifest::render(objects, namespace.map(String::as_str), cluster.name())
}

struct Export<'a> {
    blueprint: &'a Blueprint<'a>,
    inventory: &'a Inventory,
    common: Value,
    keys_elsewhere: HashSet<String>,
}

impl Export<'_> {
    fn by_default(&self, folder: &Folder) -> Result<Vec<Object>, Error> {
        let cluster = self.blueprint.cluster;
        let name = |parts: &[&str]| format!("{}-{}", cluster.name, parts.join("-"));
        if folder.node.is_none() {
            let name = name(&["client", folder.name]);
            return Ok(vec![self.leaf(name, folder, &folder.leaves[0])?]);
        }
        let mut objects = Vec::new();
        for spec in &folder.bundles {
            objects.push(self.bundle(name(&[spec.name]), spec, "ca.crt")?);
        }
        for spec in &folder.leaves {
            objects.push(self.leaf(name(&[folder.name, spec.name]), folder, spec)?);
        }
        for spec in &folder.key_pairs {
            let name = name(&[&cluster.profile.key_pairs[spec.rule].name]);
            objects.push(self.files(name, [&spec.key, &spec.public_key])?);
        }
        Ok(objects)
    }

    fn by_rules(&self, folder: &Folder) -> Result<Vec<Object>, Error> {
        let (cluster, mut objects) = (self.blueprint.cluster, Vec::new());
        let profile = &cluster.profile;
        let node = folder.node.map(|node| cluster.node_context(node));
        let context = context! { node, ..self.common.clone() };
        for rule in &profile.export.objects {
            let name = || profile.templates.render(&rule.name, &context);
            match (&rule.holds, folder.node) {
                (Holds::Certificate(index), Some(_)) => {
                    if let Some(index) = folder.leaf_named(&profile.certificates[*index].name) {
                        objects.push(self.leaf(name()?, folder, &folder.leaves[index])?);
                    }
                }
                (Holds::Bundle(index), Some(_)) => {
                    if let Some(index) = folder.bundle_named(&profile.bundles[*index].name) {
                        let spec = &folder.bundles[index];
                        objects.push(self.bundle(name()?, spec, "ca-bundle.crt")?);
                    }
                }
                (Holds::Folder(inner), Some(_)) => {
                    let paths = self.paths_in(folder, inner)?;
                    if !paths.is_empty() {
                        objects.push(self.files(name()?, &paths)?);
                    } else if !self
                        .blueprint
                        .every_path(folder)
                        .iter()
                        .any(|path| parent(path) == inner)
                    {
                        let cause = format!("the profile puts no file in the folder {inner:?}");
                        let help = "correct this object's `folder`; \".\" is the node's own";
                        return Err(profile.templates.blame(&rule.name, cause, help));
                    }
                }
                (Holds::Client(index), None)
                    if profile.clients[*index].name.value.as_str() == folder.name =>
                {
                    objects.push(self.leaf(name()?, folder, &folder.leaves[0])?);
                }
                _ => {}
            }
        }
        // No rule can name a client that the cluster file adds.
        if folder.node.is_none() && objects.is_empty() {
            return self.by_default(folder);
        }
        Ok(objects)
    }

    fn leaf(&self, name: String, folder: &Folder, spec: &LeafSpec) -> Result<Object, Error> {
        let (mut object, leaf) = (Object::new(name), self.certificate(spec)?);
        object.annotations = self.annotations(&leaf)?;
        let Packaging::Pair { certificate, key } = &spec.packaging else {
            object.add("kubeconfig", self.file(spec.path())?);
            return Ok(object);
        };
        object.add("tls.crt", self.file(certificate)?);
        if !self.stays_on_node(&leaf) {
            object.add("tls.key", self.file(key)?);
        }
        let trust =
            (folder.bundles.iter()).find(|b| folder.node.is_none() || b.cas.contains(&spec.ca));
        if let Some(bundle) = trust {
            object.add("ca.crt", self.file(&bundle.path)?);
        }
        Ok(object)
    }

    fn bundle(&self, name: String, spec: &BundleSpec, key: &str) -> Result<Object, Error> {
        let mut object = Object::new(name);
        object.add(key, self.file(&spec.path)?);
        if let Some(path) = self.crl(spec) {
            object.add("ca.crl", self.file(path)?);
        }
        Ok(object)
    }

    fn files<'p>(
        &self,
        name: String,
        paths: impl IntoIterator<Item = &'p String>,
    ) -> Result<Object, Error> {
        let mut object = Object::new(name);
        for path in paths {
            object.add(file_name(path), self.file(path)?);
        }
        Ok(object)
    }

    /// What the profile puts right inside `inner`, but for a CA's key. Strays are left out.
    fn paths_in(&self, folder: &Folder, inner: &str) -> Result<Vec<String>, Error> {
        let mut paths = Vec::new();
        let copies = (folder.copies.iter()).map(|slot| {
            (
                &self.blueprint.folders[slot.folder],
                self.blueprint.leaf(*slot),
            )
        });
        let own = folder.leaves.iter().map(|spec| (folder, spec));
        for (home, spec) in own.chain(copies) {
            paths.push(home.relative(spec.path()));
            if !self.stays_on_node(&self.certificate(spec)?) {
                paths.push(home.relative(spec.packaging.key_path()));
            }
        }
        let bundles =
            (folder.bundles.iter()).flat_map(|b| self.crl(b).into_iter().chain([&b.path]));
        let pairs = (folder.key_pairs.iter()).flat_map(|pair| [&pair.key, &pair.public_key]);
        let settings = (folder.settings.iter().map(|(path, _)| path))
            .filter(|path| self.inventory.file(path).is_some());
        paths.extend(
            bundles
                .chain(pairs)
                .chain(settings)
                .map(|p| folder.relative(p)),
        );
        paths.retain(|path| parent(path) == inner);
        Ok(paths
            .iter()
            .map(|path| format!("{}/{path}", folder.path))
            .collect())
    }

    fn annotations(&self, leaf: &Certificate) -> Result<BTreeMap<String, String>, Error> {
        let profile = &self.blueprint.cluster.profile;
        let certificate = context! {
            not_before => leaf.not_before().to_string(),
            not_after => leaf.not_after().to_string(),
            issuer => leaf.issuer().common_name().unwrap_or_default(),
            sans => leaf.sans().collect::<Value>(),
        };
        let context = context! { certificate, ..self.common.clone() };
        let mut annotations = BTreeMap::new();
        for (key, template) in &profile.export.annotations {
            let value = profile.templates.render(template, &context)?;
            annotations.extend((!value.is_empty()).then(|| (key.clone(), value)));
        }
        Ok(annotations)
    }

    fn crl<'s>(&self, spec: &'s BundleSpec) -> Option<&'s String> {
        spec.crl_among(|path| self.inventory.file(path).is_some())
    }

    fn stays_on_node(&self, leaf: &Certificate) -> bool {
        self.keys_elsewhere.contains(&key_digest(leaf.public_key()))
    }

    fn certificate(&self, spec: &LeafSpec) -> Result<Certificate, Error> {
        let chain = spec.packaging.certificates_in(self.file(spec.path())?);
        let leaf = first_certificate(chain.bytes());
        leaf.ok_or_else(|| unissued(spec.path(), "it holds no certificate"))
    }

    fn file(&self, path: &str) -> Result<&File, Error> {
        (self.inventory.read_plain(path)?).ok_or_else(|| unissued(path, "it is not in the store"))
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn unissued(path: &str, cause: &str) -> Error {
    Error::Unusable {
        path: path.to_owned(),
        cause: cause.to_owned(),
        help: "check --dir, or run `certspan issue` first".into(),
    }
}
