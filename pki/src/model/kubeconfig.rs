//! Kubeconfigs: reading anyone's, and writing ours, which have one cluster and one user.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use crate::base::document;
use crate::base::text::quoted;
use crate::base::url::Url;

/// The current context's cluster and user come first.
#[derive(Default)]
pub(crate) struct Kubeconfig {
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) users: Vec<User>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Cluster {
    pub(crate) name: String,
    pub(crate) server: String,
    pub(crate) tls_server_name: Option<String>,
    pub(crate) trust: Option<Credential>,
}

#[derive(Default, PartialEq)]
pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) certificate: Option<Credential>,
    pub(crate) key: Option<Credential>,
    pub(crate) token: Option<Zeroizing<String>>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Credential {
    /// In base64, as it is written.
    Data(Zeroizing<String>),
    File(String),
}

/// A document's fields. Other kinds of object use the same keys for anything, so none is typed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Fields {
    pub(crate) clusters: Value,
    pub(crate) users: Value,
    pub(crate) contexts: Value,
    pub(crate) current_context: Value,
}

impl Kubeconfig {
    /// Empty if `bytes` hold none.
    pub(crate) fn parse(bytes: &[u8]) -> Self {
        Self::as_rendered(bytes).unwrap_or_else(|| {
            let documents = document::parse_all(&Zeroizing::new(document::decode(bytes)));
            let first = documents.ok().and_then(|all| all.into_iter().next());
            first.as_ref().map(Self::from_fields).unwrap_or_default()
        })
    }

    pub(crate) fn from_fields(fields: &Fields) -> Self {
        let context =
            entries(&fields.contexts, "context").find(|(n, _)| fields.current_context == *n);
        let text = |entry: &Value, key: &str| {
            (entry[key].as_str().filter(|text| !text.is_empty())).map(str::to_owned)
        };
        let credential = |entry: &Value, key: &str| {
            let data =
                text(entry, &format!("{key}-data")).map(|data| Credential::Data(data.into()));
            data.or_else(|| text(entry, key).map(Credential::File))
        };
        let in_order = |list, kind| {
            let mut all: Vec<_> = entries(list, kind).collect();
            all.sort_by_key(|(name, _)| context.is_none_or(|(_, current)| current[kind] != *name));
            all.into_iter()
        };
        let clusters = in_order(&fields.clusters, "cluster").map(|(name, entry)| Cluster {
            name: name.to_owned(),
            server: text(entry, "server").unwrap_or_default(),
            tls_server_name: text(entry, "tls-server-name"),
            trust: credential(entry, "certificate-authority"),
        });
        let users = in_order(&fields.users, "user").map(|(name, entry)| User {
            name: name.to_owned(),
            certificate: credential(entry, "client-certificate"),
            key: credential(entry, "client-key"),
            token: text(entry, "token").map(Zeroizing::new),
        });
        Self {
            clusters: clusters.collect(),
            users: users.collect(),
        }
    }

    /// The inverse of [`render`], for a file that is still exactly that. It spares a store's
    /// thousands of kubeconfigs the YAML parser, which also leaves copies of a key in memory.
    pub(crate) fn as_rendered(bytes: &[u8]) -> Option<Self> {
        let mut rest = str::from_utf8(bytes).ok()?;
        let mut values = [""; LAYOUT.len()];
        for (value, before) in values.iter_mut().zip(LAYOUT) {
            (*value, rest) = rest.strip_prefix(before)?.split_once('\n')?;
        }
        let [
            context,
            cluster,
            server,
            trust,
            same_context,
            same_cluster,
            user,
            same_user,
            certificate,
            key,
        ] = values;
        if !rest.is_empty() || (context, cluster, user) != (same_context, same_cluster, same_user) {
            return None;
        }
        let text = |value: &str| serde_json::from_str::<String>(value).ok();
        let data = |value: &str| {
            let is_base64 =
                |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=');
            // Counting is vectorised, where stopping at the first is not.
            (!value.is_empty()
                && value.bytes().filter(|byte| is_base64(*byte)).count() == value.len())
            .then(|| Credential::Data(value.to_owned().into()))
        };
        let key = match key.strip_prefix("-data: ") {
            Some(value) => data(value)?,
            None => Credential::File(text(key.strip_prefix(": ")?)?),
        };
        text(context)?;
        Some(Self {
            clusters: vec![Cluster {
                name: text(cluster)?,
                server: text(server)?,
                tls_server_name: None,
                trust: Some(data(trust)?),
            }],
            users: vec![User {
                name: text(user)?,
                certificate: Some(data(certificate)?),
                key: Some(key),
                token: None,
            }],
        })
    }

    pub(crate) fn server(&self) -> Option<Url> {
        Url::parse(&self.clusters.first()?.server)
    }

    pub(crate) fn certificate(&self) -> Option<&Credential> {
        self.users.first()?.certificate.as_ref()
    }

    pub(crate) fn key(&self) -> Option<&Credential> {
        self.users.first()?.key.as_ref()
    }

    pub(crate) fn trust(&self) -> Option<&Credential> {
        self.clusters.first()?.trust.as_ref()
    }

    /// The first thing that the `new` one has otherwise, however each is laid out.
    pub(crate) fn change_to(&self, new: &Self) -> Option<String> {
        let written = |config: &Self| Some(config.clusters.first()?.server.clone());
        Some(match (self.server(), new.server()) {
            _ if self.trust() != new.trust() => "the trusted CAs change".into(),
            (Some(from), Some(to)) if from != to => {
                format!("its server changes from {from} to {to}")
            }
            _ if written(self) != written(new) => "its server changes".into(),
            _ if self.certificate() != new.certificate() => "its client certificate changes".into(),
            _ if self.key() != new.key() => "its client key changes".into(),
            _ => return None,
        })
    }

    /// Whether this is the `issued` one, perhaps with the node's own key put inside.
    #[cfg(feature = "net")]
    pub(crate) fn is_copy_of(&self, issued: &Self) -> bool {
        let is_named = matches!(issued.key(), Some(Credential::File(_)));
        !issued.users.is_empty()
            && self.clusters.first() == issued.clusters.first()
            && self.certificate() == issued.certificate()
            && (is_named || self.key() == issued.key())
    }

    /// Its current cluster and user alone, with `key` inside.
    pub(crate) fn with_key(mut self, key: &[u8]) -> Zeroizing<Vec<u8>> {
        let mut user = self.users.drain(..).next().unwrap_or_default();
        user.key = Some(Credential::embedding(key));
        render(&self.clusters.drain(..).next().unwrap_or_default(), &user)
    }
}

pub(crate) fn render(cluster: &Cluster, user: &User) -> Zeroizing<Vec<u8>> {
    fn data(credential: &Option<Credential>) -> &str {
        match credential {
            Some(Credential::Data(data)) => data,
            _ => "",
        }
    }
    let key = Zeroizing::new(match &user.key {
        Some(Credential::File(path)) => format!(": {}", quoted(path)),
        embedded => ["-data: ", data(embedded)].concat(),
    });
    let context = quoted(&format!("{}@{}", user.name, cluster.name));
    let [name, server, user_name] = [&cluster.name, &cluster.server, &user.name].map(|t| quoted(t));
    let (trust, certificate) = (data(&cluster.trust), data(&user.certificate));
    let values = [
        &context,
        &name,
        &server,
        trust,
        &context,
        &name,
        &user_name,
        &user_name,
        certificate,
        &key,
    ];
    let parts = (LAYOUT.iter().zip(values)).flat_map(|(before, value)| [*before, value, "\n"]);
    Zeroizing::new(parts.collect::<Vec<_>>().concat().into_bytes())
}

impl Credential {
    pub(crate) fn embedding(bytes: &[u8]) -> Self {
        Self::Data(STANDARD.encode(bytes).into())
    }

    /// None if it names a file, or is not base64.
    pub(crate) fn bytes(&self) -> Option<Zeroizing<Vec<u8>>> {
        match self {
            Self::Data(text) => decode(text),
            Self::File(_) => None,
        }
    }
}

/// As Go does it, which passes over line ends.
pub(crate) fn decode(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    let unbroken = || Zeroizing::new(text.replace(['\r', '\n'], ""));
    let bytes = STANDARD
        .decode(text)
        .or_else(|_| STANDARD.decode(&*unbroken()));
    bytes.ok().map(Zeroizing::new)
}

/// The names and bodies in a list like `[{name: a, user: {...}}]`.
fn entries<'a>(list: &'a Value, body: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let entry = move |entry: &'a Value| (entry["name"].as_str().unwrap_or_default(), &entry[body]);
    list.as_array().into_iter().flatten().map(entry)
}

/// What stands before each value of ours. A value ends its line.
const LAYOUT: [&str; 10] = [
    "apiVersion: v1\nkind: Config\ncurrent-context: ",
    "clusters:\n- name: ",
    "  cluster:\n    server: ",
    "    certificate-authority-data: ",
    "contexts:\n- name: ",
    "  context:\n    cluster: ",
    "    user: ",
    "users:\n- name: ",
    "  user:\n    client-certificate-data: ",
    "    client-key",
];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_shortcut_and_the_yaml_parser_agree(name in "[ -~]{1,12}", key_file: bool) {
            let data = || Some(Credential::embedding(b"-----BEGIN"));
            let cluster = Cluster { name: name.clone(), server: name.clone(), tls_server_name: None, trust: data() };
            let key = if key_file { Some(Credential::File(name.clone())) } else { data() };
            let user = User { name, certificate: data(), key, token: None };
            let ours = render(&cluster, &user);
            let commented = [b"# mine\n", &ours[..]].concat();
            prop_assert!(Kubeconfig::as_rendered(&commented).is_none());
            for read in [Kubeconfig::as_rendered(&ours).unwrap(), Kubeconfig::parse(&commented)] {
                prop_assert!(read.clusters[0] == cluster && read.users[0] == user);
            }
        }
    }
}
