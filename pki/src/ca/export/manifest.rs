//! Writing objects as YAML that the API server takes.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indexmap::IndexMap;
use serde::Serialize;
use serde_saphyr::DoubleQuoted;

use crate::base::error::Error;
use crate::base::name::is_kubernetes_name;
use crate::model::inventory::File;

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
        let document = serde_saphyr::to_string(&object.manifest(namespace, cluster));
        let document = document.map_err(io::Error::other);
        yaml.extend([
            "---\n",
            &document.map_err(Error::io("write", object.name.as_ref()))?,
        ]);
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

    fn manifest(&self, namespace: Option<&str>, cluster: &str) -> Manifest {
        let is_secret = self.is_secret();
        let is_pair = self.data.contains_key("tls.crt") && self.data.contains_key("tls.key");
        let mut labels = Table::from([("app.kubernetes.io/managed-by".into(), quoted("certspan"))]);
        if cluster.len() < 64 && is_kubernetes_name(cluster) {
            labels.insert("app.kubernetes.io/instance".into(), quoted(cluster));
        }
        let (mut data, mut binary_data) = (Table::new(), Table::new());
        for (key, file) in &self.data {
            let encoded = || DoubleQuoted(STANDARD.encode(file.bytes()));
            match str::from_utf8(file.bytes()) {
                _ if is_secret => data.insert(key.clone(), encoded()),
                Ok(text) => data.insert(key.clone(), quoted(text)),
                Err(_) => binary_data.insert(key.clone(), encoded()),
            };
        }
        Manifest {
            api_version: "v1",
            kind: if is_secret { "Secret" } else { "ConfigMap" },
            r#type: is_secret.then_some(if is_pair {
                "kubernetes.io/tls"
            } else {
                "Opaque"
            }),
            metadata: Metadata {
                name: quoted(&self.name),
                namespace: namespace.map(quoted),
                labels,
                annotations: (self.annotations.iter())
                    .map(|(key, value)| (key.clone(), quoted(value)))
                    .collect(),
            },
            data,
            binary_data,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    api_version: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    metadata: Metadata,
    #[serde(skip_serializing_if = "Table::is_empty")]
    data: Table,
    #[serde(skip_serializing_if = "Table::is_empty")]
    binary_data: Table,
}

#[derive(Serialize)]
struct Metadata {
    name: DoubleQuoted<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<DoubleQuoted<String>>,
    labels: Table,
    #[serde(skip_serializing_if = "Table::is_empty")]
    annotations: Table,
}

type Table = BTreeMap<String, DoubleQuoted<String>>;

/// Unquoted, a name like `1e3` or `no` would be no string to Go's YAML.
fn quoted(text: &str) -> DoubleQuoted<String> {
    DoubleQuoted(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_keys_that_look_like_other_types_stay_text() {
        let mut object = Object::new("1e3".into());
        for key in ["no", "0o17", "1_000", "1e3"] {
            object.add(key, &File::public(&b"a\n  \"b\"\n"[..]));
        }
        object.add("der.crl", &File::public(&b"\xff"[..]));
        let expected = r#"---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "1e3"
  namespace: "no"
  labels:
    app.kubernetes.io/instance: "null"
    app.kubernetes.io/managed-by: "certspan"
data:
  "0o17": "a\n  \"b\"\n"
  "1_000": "a\n  \"b\"\n"
  "1e3": "a\n  \"b\"\n"
  "no": "a\n  \"b\"\n"
binaryData:
  der.crl: "/w=="
"#;
        assert_eq!(render(vec![object], Some("no"), "null").unwrap(), expected);
    }
}
