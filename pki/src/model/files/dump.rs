//! Kubeconfigs, and Secrets and ConfigMaps as `kubectl get` prints them.

use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use super::item::{Content, Found, Item};
use super::known::Known;
use super::{embedded, paths};
use crate::base::document;
use crate::model::kubeconfig::{self, Credential, Fields, Kubeconfig};
use crate::x509::{Damage, DamageKind};

/// Where a kubeconfig keeps its credentials, as the paths of items.
#[derive(serde::Serialize, Deserialize)]
pub(crate) struct KubeconfigPaths {
    pub(crate) path: String,
    /// Each user's certificate and key.
    pub(crate) users: Vec<(String, Option<String>)>,
    /// Each cluster's CAs and the host that it is checked for; the current cluster's come first.
    pub(crate) clusters: Vec<(String, Option<String>)>,
}

impl KubeconfigPaths {
    pub(crate) fn paths(&self) -> impl Iterator<Item = &String> {
        let users =
            (self.users.iter()).flat_map(|(certificate, key)| key.iter().chain([certificate]));
        users.chain(self.clusters.iter().map(|(trust, _)| trust))
    }
}

/// Only what we need of an object. Other kinds use the same keys for anything, so none is typed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Object {
    pub(super) kind: Value,
    metadata: Metadata,
    pub(super) items: Option<Vec<Object>>,
    data: Value,
    string_data: Value,
    binary_data: Value,
    clusters: Value,
    users: Value,
    contexts: Value,
    #[serde(rename = "current-context")]
    current_context: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Value,
    namespace: Value,
}

impl Object {
    /// Whether it is, or lists, something that [`Reader::object`] passes over.
    pub(super) fn has_other_kinds(&self, kind_of_list: &str) -> bool {
        let kind = self.kind.as_str().unwrap_or(kind_of_list);
        let kind_of_items = kind.strip_suffix("List").unwrap_or_default();
        match &self.items {
            Some(items) => items.iter().any(|item| item.has_other_kinds(kind_of_items)),
            None => !matches!(kind, "Secret" | "ConfigMap" | "Config"),
        }
    }
}

pub(super) fn starts_like_a_dump(start: &[u8]) -> bool {
    let text = document::decode(start);
    text.contains("apiVersion") && (text.contains("items") || text.contains("kind"))
}

/// Adds the values in `file` to `found`, if it is a kubeconfig, a dump, or has PEM embedded.
pub(super) fn read(file: &Item, bytes: &[u8], found: &mut Found, known: Known) -> Option<Content> {
    if bytes.starts_with(b"-----") || file.path.matches(NESTED).count() > 1 {
        return None;
    }
    let text = Zeroizing::new(document::decode(bytes));
    let has = |word: &str| text.contains(word);
    let is_dump = has("kind") && has("apiVersion") && (has("Secret") || has("ConfigMap"));
    let mut reader = Reader { file, found, known };
    if !is_dump && !(has("clusters") && (has("users") || has("certificate-authority"))) {
        let has_values = embedded::may_be_in(file, &text) && embedded::read(&mut reader, &text);
        return has_values.then_some(Content::Document);
    }
    let objects = match document::parse_all::<Object>(&text) {
        Ok(objects) => objects,
        Err(_) if text.lines().any(|line| line.starts_with("-----BEGIN ")) && !is_dump => {
            return None;
        }
        Err((line, syntax)) => return Some(invalid(line, syntax)),
    };
    let has_others = objects.iter().any(|object| object.has_other_kinds(""));
    objects
        .into_iter()
        .for_each(|object| reader.object(object, ""));
    if has_others && embedded::may_be_in(file, &text) {
        embedded::read(&mut reader, &text);
    }
    Some(Content::Document)
}

pub(super) struct Reader<'a> {
    pub(super) file: &'a Item,
    pub(super) found: &'a mut Found,
    pub(super) known: Known<'a>,
}

impl Reader<'_> {
    pub(super) fn object(&mut self, object: Object, kind_of_list: &str) {
        let kind = object.kind.as_str().unwrap_or(kind_of_list);
        for item in object.items.into_iter().flatten() {
            self.object(item, kind.strip_suffix("List").unwrap_or_default());
        }
        let (folder, encoded, plain) = match kind {
            "Secret" => ("secrets", &object.data, &object.string_data),
            "ConfigMap" => ("configmaps", &object.binary_data, &object.data),
            "Config" | "" if object.clusters.is_array() || object.users.is_array() => {
                return self.kubeconfig(&Kubeconfig::from_fields(&Fields {
                    clusters: object.clusters,
                    users: object.users,
                    contexts: object.contexts,
                    current_context: object.current_context,
                }));
            }
            _ => return,
        };
        let namespace = object.metadata.namespace.as_str().unwrap_or("default");
        let name = object.metadata.name.as_str().unwrap_or_default();
        for (values, is_encoded) in [(encoded, true), (plain, false)] {
            for (key, value) in values.as_object().into_iter().flatten() {
                let item = Item::at(
                    below(&self.file.path, &[namespace, folder, name, key]),
                    None,
                );
                self.value(item, value.as_str().unwrap_or_default(), is_encoded);
            }
        }
    }

    pub(super) fn kubeconfig(&mut self, config: &Kubeconfig) {
        let mut path = |credential: &Option<Credential>, name: &str, file| {
            self.credential(
                credential.as_ref()?,
                embedded_path(&self.file.path, config, name, file),
            )
        };
        let clusters = config.clusters.iter().filter_map(|cluster| {
            let host = (cluster.tls_server_name.as_deref()).or_else(|| host_of(&cluster.server));
            Some((
                path(&cluster.trust, &cluster.name, "ca.crt")?,
                host.map(str::to_owned),
            ))
        });
        let clusters = clusters.collect();
        let users = config.users.iter().filter_map(|user| {
            let certificate = path(&user.certificate, &user.name, "client.crt")?;
            Some((certificate, path(&user.key, &user.name, "client.key")))
        });
        let users = users.collect();
        let path = self.file.path.clone();
        (self.found.kubeconfigs).push(KubeconfigPaths {
            path,
            users,
            clusters,
        });
    }

    /// The path of an embedded value, or of the file that stands for it.
    fn credential(&mut self, credential: &Credential, inner: String) -> Option<String> {
        let data = match credential {
            Credential::Data(data) => data.as_str(),
            // A kubeconfig inside a dump points to files in some pod.
            Credential::File(_) if self.file.path.contains(NESTED) => return None,
            Credential::File(file) => {
                return Some(paths::join(paths::parent(&self.file.path), file));
            }
        };
        let mut item = Item::at(inner, self.file.exposure);
        let path = item.path.clone();
        if matches!(data, "DATA+OMITTED" | "REDACTED") {
            item.content = Content::Unread;
            let why = "kubectl left it out; add --raw to `kubectl config view`";
            self.found.extend(Found::skipped(item, why.into()));
        } else {
            self.value(item, data, true);
        }
        Some(path)
    }

    pub(super) fn value(&mut self, mut item: Item, text: &str, is_encoded: bool) {
        if !is_encoded {
            return self
                .found
                .extend(Found::read(item, text.as_bytes(), self.known));
        }
        match kubeconfig::decode(text) {
            Some(bytes) => self.found.extend(Found::read(item, &bytes, self.known)),
            None => {
                let repair = "encode the PEM text with `base64 -w0`";
                item.content = Content::Broken(broken(1, "the value is not base64".into(), repair));
                self.found.items.push(item);
            }
        }
    }
}

/// The path of the value `inner` of a kubeconfig's entry `name`.
pub(crate) fn embedded_path(file: &str, config: &Kubeconfig, name: &str, inner: &str) -> String {
    // Names are needed only to tell several entries apart.
    match config.clusters.len() > 1 || config.users.len() > 1 {
        true => below(file, &[name, inner]),
        false => below(file, &[inner]),
    }
}

/// A name may hold anything, but stays one step of the path.
pub(super) fn below(file: &str, names: &[&str]) -> String {
    let step = |name: &&str| match *name {
        "" | "." | ".." => "_".to_owned(),
        name => name.replace('/', "%2F"),
    };
    format!(
        "{file}{NESTED}{}",
        Vec::from_iter(names.iter().map(step)).join("/")
    )
}

/// As it is written, since Go checks a certificate against that.
fn host_of(url: &str) -> Option<&str> {
    let authority = url
        .strip_prefix("https://")?
        .split('/')
        .next()?
        .rsplit('@')
        .next()?;
    match authority.strip_prefix('[') {
        Some(literal) => literal.split(']').next(),
        None => authority.split(':').next(),
    }
}

/// The parser's own message may quote a secret.
pub(super) fn invalid(line: usize, syntax: &str) -> Content {
    let cause = format!("it is not valid {syntax}, or is cut short");
    Content::Broken(broken(line, cause, "save it again from its source"))
}

fn broken(line: usize, cause: String, repair: &str) -> Damage {
    Damage {
        line,
        kind: DamageKind::Content,
        cause,
        repair: repair.into(),
    }
}

/// What stands between a file's path and the path of a value inside it.
pub(crate) const NESTED: &str = "#/";

#[cfg(test)]
mod tests;
