//! Writing objects as YAML that the API server takes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexMap;

use crate::error::Error;
use crate::inventory::File;
use crate::name::is_kubernetes_name;
use crate::text::quoted;

const MAX_OBJECT_BYTES: usize = 1 << 20;

/// A Secret if any of its files is one, and otherwise a ConfigMap.
#[derive(PartialEq)]
pub(super) struct Object {
    name: String,
    pub(super) annotations: BTreeMap<String, String>,
    data: BTreeMap<String, File>,
}

pub(super) fn render(
    objects: Vec<Object>,
    namespace: Option<&str>,
    cluster: &str,
) -> Result<String, Error> {
    let is_label = |name: &&str| is_kubernetes_name(name) && !name.contains('.') && name.len() < 64;
    if let Some(namespace) = namespace.filter(|name| !is_label(name)) {
        let cause = format!("Kubernetes refuses the namespace {namespace:?}");
        return Err(Error::argument(cause, "use at most 63 of a-z, 0-9 and `-`"));
    }
    // Every node yields the objects that they all share.
    let mut distinct: IndexMap<(bool, &str), &Object> = IndexMap::new();
    for object in &objects {
        let first = *(distinct.entry((object.is_secret(), &object.name))).or_insert(object);
        if first != object {
            return Err(Error::argument(
                format!("two different objects would be named {}", object.name),
                "run `certspan issue` so that all nodes agree; if they do, rename one",
            ));
        }
    }
    if distinct.is_empty() {
        let cause = "these nodes have no file to export";
        return Err(Error::argument(cause, "choose others with --only"));
    }
    let mut yaml = String::new();
    for object in distinct.values() {
        object.check()?;
        object.write(&mut yaml, namespace, cluster);
    }
    Ok(yaml)
}

impl Object {
    pub(super) fn new(name: String) -> Self {
        Self {
            name: name.replace('_', "-"),
            annotations: BTreeMap::new(),
            data: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, key: &str, file: &File) {
        let is_certificate = [".crt", ".crl", ".pub"]
            .iter()
            .any(|end| key.ends_with(end));
        // A strict umask or a copy may have changed modes, but not what the files are.
        let file = match is_certificate {
            true => File::public(file.bytes()).guarded(),
            false => file.guarded(),
        };
        self.data.insert(key.to_owned(), file);
    }

    fn is_secret(&self) -> bool {
        self.data.values().any(|file| !file.is_world_readable())
    }

    fn check(&self) -> Result<(), Error> {
        if !is_kubernetes_name(&self.name) {
            let cause = format!("Kubernetes refuses the object name {:?}", self.name);
            return Err(Error::argument(
                cause,
                "use at most 253 of a-z, 0-9, `-` and `.`",
            ));
        }
        if self.data.values().map(|f| f.bytes().len()).sum::<usize>() > MAX_OBJECT_BYTES {
            return Err(Error::Limit {
                what: format!("the object {}", self.name),
                limit: "1 MiB, which Kubernetes sets",
            });
        }
        Ok(())
    }

    fn write(&self, yaml: &mut String, namespace: Option<&str>, cluster: &str) {
        let is_pair = ["tls.crt", "tls.key"]
            .iter()
            .all(|key| self.data.contains_key(*key));
        let kind = match (self.is_secret(), is_pair) {
            (true, true) => "Secret\ntype: kubernetes.io/tls",
            (true, false) => "Secret\ntype: Opaque",
            (false, _) => "ConfigMap",
        };
        let name = quoted(&self.name);
        yaml.push_str(&format!(
            "---\napiVersion: v1\nkind: {kind}\nmetadata:\n  name: {name}\n"
        ));
        yaml.extend(namespace.map(|namespace| format!("  namespace: {}\n", quoted(namespace))));
        let mut labels = vec![("app.kubernetes.io/managed-by", quoted("certspan"))];
        if cluster.len() < 64 && is_kubernetes_name(cluster) {
            labels.push(("app.kubernetes.io/instance", quoted(cluster)));
        }
        table(yaml, "  ", "labels", labels);
        let annotations = (self.annotations.iter()).map(|(key, value)| (&**key, quoted(value)));
        table(yaml, "  ", "annotations", annotations.collect());

        let (mut plain, mut encoded) = (Vec::new(), Vec::new());
        for (key, file) in &self.data {
            match str::from_utf8(file.bytes()) {
                Ok(text) if !self.is_secret() => plain.push((&**key, quoted(text))),
                _ => encoded.push((&**key, quoted(&STANDARD.encode(file.bytes())))),
            }
        }
        table(yaml, "", "data", plain);
        let field = if self.is_secret() {
            "data"
        } else {
            "binaryData"
        };
        table(yaml, "", field, encoded);
    }
}

fn table(yaml: &mut String, indent: &str, field: &str, entries: Vec<(&str, String)>) {
    if !entries.is_empty() {
        yaml.push_str(&format!("{indent}{field}:\n"));
    }
    for (key, value) in entries {
        yaml.push_str(&format!("{indent}  {}: {value}\n", quoted(key)));
    }
}
