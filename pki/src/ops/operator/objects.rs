//! The objects that a store becomes, and the writes that bring the API server to them.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::published::Published;
use crate::base::error::Error;
use crate::base::text::{join, list};
use crate::base::timestamp::Timestamp;
use crate::ca::export::{ExportOptions, export_secrets};
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::model::profile::{Protocol, Role};

/// One request to the API server. `Debug` leaves out its body, which may hold keys.
#[derive(Clone)]
#[non_exhaustive]
pub struct Write {
    /// What to do.
    pub verb: Verb,
    /// `Secret` or `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The whole object. Unless it is new, it has the `resourceVersion` that was observed.
    pub object: Value,
}

/// What a [`Write`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::exhaustive_enums, reason = "a caller must handle every verb")]
pub enum Verb {
    /// POST it.
    Create,
    /// PUT it.
    Replace,
    /// DELETE it, with its `resourceVersion` as a precondition.
    Delete,
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create => "create",
            Verb::Replace => "replace",
            Verb::Delete => "delete",
        };
        write!(f, "{verb} {} {}", self.kind, self.name)
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Write({self})")
    }
}

pub(super) fn selector(cluster: &str) -> String {
    let pairs = labels(cluster).into_iter();
    join(pairs.map(|(key, value)| format!("{key}={value}")), ",")
}

/// The same as on what `export secrets` prints, so that an installer's objects are taken over.
fn labels(cluster: &str) -> BTreeMap<&str, &str> {
    BTreeMap::from([
        ("app.kubernetes.io/managed-by", "certspan"),
        ("app.kubernetes.io/instance", cluster),
    ])
}

/// One cluster's objects, by kind and name.
pub(super) struct Objects<'a> {
    cluster: &'a str,
    existing: BTreeMap<(&'a str, &'a str), &'a Value>,
}

impl<'a> Objects<'a> {
    pub(super) fn new(cluster: &'a str, observed: &'a [Value]) -> Self {
        let is_ours = |object: &&Value| {
            let found = &object["metadata"]["labels"];
            (labels(cluster).into_iter()).all(|(key, value)| found[key] == value)
        };
        let existing = observed.iter().filter(is_ours).map(|o| (identity(o), o));
        Self {
            cluster,
            existing: existing.collect(),
        }
    }

    /// Empty only for a cluster that has never had a CA here.
    pub(super) fn store(
        &self,
        seed: Option<&Inventory>,
        now: Timestamp,
    ) -> Result<Inventory, Error> {
        let published = Published::of(self.existing.values().copied());
        let seed = seed.filter(|seed| seed.iter().next().is_some());
        if let Some(seed) = seed {
            published.refuse_other_cas("the installer's store", seed)?;
        }
        let mut store = self.stored_or(seed)?;
        published.refuse_other_cas("the store's Secret", &store)?;
        published.recall_revocations(&mut store, now);
        Ok(store)
    }

    fn stored_or(&self, seed: Option<&Inventory>) -> Result<Inventory, Error> {
        let name = self.store_name();
        match (self.existing.get(&("Secret", name.as_str())), seed) {
            (Some(secret), _) => unpack(&secret["data"][STORE_KEY]),
            (None, Some(seed)) => Ok(seed.clone()),
            (None, None) if self.existing.is_empty() => Ok(Inventory::new()),
            (None, None) => Err(Error::Unusable {
                path: format!("Secret {name}"),
                cause: format!(
                    "it is missing, though its CA is in use by {}",
                    list(self.existing.keys().map(|(_, name)| name))
                ),
                help: format!(
                    "restore it with the labels {}, or give the installer's store; a second CA is never made",
                    selector(self.cluster)
                ),
            }),
        }
    }

    pub(super) fn writes(&self, cluster: &Cluster, files: &Inventory) -> Result<Vec<Write>, Error> {
        let yaml = export_secrets(cluster, files, &ExportOptions::default())?;
        let mut exported: Vec<Value> =
            serde_saphyr::from_multiple(&yaml).map_err(|_| damaged("it cannot be exported"))?;
        // Trust goes out before the certificates that need it.
        exported.sort_by_key(|object| object["kind"] != "ConfigMap");
        let store = json!({ STORE_KEY: pack(files)? });
        let mut wanted = vec![self.object("Secret", &self.store_name(), store)];
        wanted.extend(exported);
        let name = format!("{}-endpoints", self.cluster);
        wanted.extend(endpoints(cluster).map(|data| self.object("ConfigMap", &name, data)));

        let mut left = self.existing.clone();
        let mut writes = Vec::new();
        for object in &wanted {
            match left.remove(&identity(object)) {
                None => writes.push(write(Verb::Create, updated(object, object))),
                Some(old) => {
                    let new = updated(old, object);
                    writes.extend((new != *old).then(|| write(Verb::Replace, new)));
                }
            }
        }
        writes.extend(
            left.into_values()
                .map(|old| write(Verb::Delete, old.clone())),
        );
        Ok(writes)
    }

    fn store_name(&self) -> String {
        format!("{}-store", self.cluster)
    }

    fn object(&self, kind: &str, name: &str, data: Value) -> Value {
        let metadata = json!({ "name": name, "labels": labels(self.cluster) });
        json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data })
    }
}

/// The members' client URLs. Never the bootstrap node's, which a client would keep after it left.
fn endpoints(cluster: &Cluster) -> Option<Value> {
    let mut services = cluster.0.profile.services.iter();
    let port = cluster.0.ports[services.position(|s| s.protocol == Protocol::EtcdClient)?];
    let members = (cluster.0.etcd_members()).filter(|node| node.role != Role::Bootstrap);
    let urls = join(members.map(|node| node.advertised.https_url(port)), ",");
    Some(json!({ "ETCDCTL_ENDPOINTS": urls }))
}

/// `old` with the content of `wanted`. What others have added to its metadata stays.
fn updated(old: &Value, wanted: &Value) -> Value {
    let mut new = old.clone();
    if let Some(fields) = new.as_object_mut() {
        for field in ["data", "binaryData"] {
            match wanted.get(field) {
                Some(content) => fields.insert(field.into(), content.clone()),
                None => fields.remove(field),
            };
        }
    }
    if let Some(metadata) = new["metadata"].as_object_mut() {
        if old == wanted {
            // The caller's namespace wins over the profile's.
            metadata.remove("namespace");
        }
        for (key, value) in wanted["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let annotations = metadata.entry("annotations").or_insert(json!({}));
            (annotations.as_object_mut()).map(|all| all.insert(key.clone(), value.clone()));
        }
    }
    new
}

fn identity(object: &Value) -> (&str, &str) {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
    (kind.unwrap_or_default(), name.unwrap_or_default())
}

fn write(verb: Verb, object: Value) -> Write {
    let (kind, name) = identity(&object);
    let (kind, name) = (kind.to_owned(), name.to_owned());
    Write {
        verb,
        kind,
        name,
        object,
    }
}

/// One key, so that the store changes in one step: a JSON map from path to base64.
const STORE_KEY: &str = "store.json";

fn pack(files: &Inventory) -> Result<String, Error> {
    let encoded = files
        .iter()
        .map(|(path, bytes)| (path, STANDARD.encode(bytes)));
    match Value::from_iter(encoded).to_string() {
        json if json.len() <= 1 << 20 => Ok(STANDARD.encode(json)),
        _ => Err(Error::Limit {
            what: "the store's Secret".into(),
            limit: "1 MiB, which Kubernetes sets",
        }),
    }
}

fn unpack(packed: &Value) -> Result<Inventory, Error> {
    let decode = |text: &str| STANDARD.decode(text).ok();
    let files = (packed.as_str().and_then(decode))
        .and_then(|json| serde_json::from_slice::<BTreeMap<String, String>>(&json).ok())
        .filter(|files| !files.is_empty())
        .and_then(|files| (files.into_iter().map(|(p, text)| Some((p, decode(&text)?)))).collect());
    // A parser's own words might quote a key.
    files.ok_or_else(|| damaged("its store.json is not a map from paths to base64"))
}

pub(super) fn damaged(cause: impl fmt::Display) -> Error {
    Error::Unusable {
        path: "the store's Secret".into(),
        cause: cause.to_string(),
        help: "restore it from a backup".into(),
    }
}
