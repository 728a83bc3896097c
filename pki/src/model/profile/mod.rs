//! A profile: which CAs, certificates, services, links and files a kind of cluster has.

mod check;
mod export;
mod read;
mod template;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use export::{ExportRules, Holds};
pub(crate) use read::{read_client, read_service};
pub(crate) use template::{Template, Templates};

use crate::base::document::{self, Located};
use crate::base::error::Error;
use crate::base::name::{Host, Hostname};
use crate::x509::Purpose;
use crate::x509::crypto::KeyAlgorithm;

const BUILT_IN: [(&str, &str); 3] = [
    ("etcd", include_str!("../../../profiles/etcd.toml")),
    ("kubeadm", include_str!("../../../profiles/kubeadm.toml")),
    (
        "openshift-etcd",
        include_str!("../../../profiles/openshift-etcd.toml"),
    ),
];

/// What a kind of cluster needs: its CAs, certificates, services, links and settings files.
///
/// A cluster file names a built-in profile or a profile file. Cloning is cheap. It serialises as
/// its `file` name and its `text`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Source", into = "Source")]
pub struct Profile(pub(crate) Arc<Rules>, pub(crate) Source);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Source {
    file: Arc<str>,
    text: Arc<str>,
}

impl From<Profile> for Source {
    fn from(profile: Profile) -> Self {
        profile.1
    }
}

impl TryFrom<Source> for Profile {
    type Error = Error;

    fn try_from(source: Source) -> Result<Self, Error> {
        Self::parse(&source.file, source.text.as_bytes())
    }
}

impl Profile {
    /// Reads a profile in TOML, YAML or JSON. `file` is its name, for the syntax and for errors.
    pub fn parse(file: &str, text: impl AsRef<[u8]>) -> Result<Self, Error> {
        let rules = read::read(file, &document::parse(file, text.as_ref())?)?;
        let (file, text) = (file.into(), document::decode(text.as_ref()).into());
        Ok(Self(Arc::new(rules), Source { file, text }))
    }

    /// The text of a built-in profile, to start one's own from.
    pub fn built_in_text(name: &str) -> Result<&'static str, Error> {
        (BUILT_IN.iter())
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, text)| *text)
            .ok_or_else(|| Error::unknown("built-in profile", name, Self::built_in_names()))
    }

    /// The names of the built-in profiles.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> + Clone {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// The built-in profile of this name.
    pub fn built_in(name: &str) -> Result<Self, Error> {
        Self::parse(&format!("{name}.toml"), Self::built_in_text(name)?)
    }

    /// What a cluster file calls it, if it is built in.
    pub(crate) fn built_in_name(&self) -> Option<&'static str> {
        let found = BUILT_IN.iter().find(|(_, text)| **text == *self.1.text);
        found.map(|(name, _)| *name)
    }
}

/// Rules refer to each other by index into these lists.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) name: String,
    pub(crate) install_dir: String,
    pub(crate) algorithms: Vec<KeyAlgorithm>,
    /// Node names must be what Kubernetes calls DNS subdomains.
    pub(crate) strict_node_names: bool,
    pub(crate) cas: Vec<CaRule>,
    pub(crate) bundles: Vec<BundleRule>,
    pub(crate) certificates: Vec<CertificateRule>,
    pub(crate) key_pairs: Vec<KeyPairRule>,
    pub(crate) services: Vec<Service>,
    pub(crate) links: Vec<LinkRule>,
    pub(crate) clients: Vec<Client>,
    pub(crate) files: Vec<FileRule>,
    pub(crate) export: ExportRules,
    pub(crate) templates: Templates,
}

impl Rules {
    /// The certificate and the bundle of each service, then of each link.
    pub(crate) fn uses(&self) -> impl Iterator<Item = (&CertificateRule, &BundleRule)> {
        let served = self.services.iter().map(|s| (s.certificate, s.trust));
        let calls = self.links.iter().map(|l| (l.certificate, l.trust));
        (served.chain(calls)).map(|(own, trust)| (&self.certificates[own], &self.bundles[trust]))
    }

    /// Whether its servers can use keys of this kind.
    pub(crate) fn takes(&self, algorithm: KeyAlgorithm) -> bool {
        self.algorithms.is_empty() || self.algorithms.contains(&algorithm)
    }

    pub(crate) fn ca_index(&self, name: &str) -> Result<usize, Error> {
        let names = self.cas.iter().map(|ca| ca.name.as_str());
        (names
            .clone()
            .position(|known| known.eq_ignore_ascii_case(name)))
        .ok_or_else(|| Error::unknown("CA", name, names))
    }

    pub(crate) fn has_revocation_list(&self, ca: usize) -> bool {
        (self.bundles.iter()).any(|bundle| bundle.crl.is_some() && bundle.cas[0] == ca)
    }

    /// Whether a node's folder may hold this path.
    pub(crate) fn holds(&self, path: &str) -> bool {
        self.paths().iter().any(|template| template.is(path))
    }

    /// The index of the API server. A kubelet has its protocol, but no shared addresses.
    pub(crate) fn api_server(&self) -> Option<usize> {
        let sans = |service: &Service| &self.certificates[service.certificate].sans;
        (self.services.iter().enumerate())
            .filter(|(_, service)| service.protocol == Protocol::Kubernetes)
            .min_by_key(|(_, service)| !sans(service).contains(&SanSource::Shared))
            .map(|(index, _)| index)
    }

    /// Whether it has certificates for etcd members on hosts of their own.
    pub(crate) fn takes_external_etcd(&self) -> bool {
        let peers = (self.services.iter()).filter(|s| s.protocol == Protocol::EtcdPeer);
        let mut roles = peers.flat_map(|s| &self.certificates[s.certificate].scope.roles);
        roles.any(|role| *role == Role::Etcd)
    }

    /// Whether its files lie as kubeadm's do, so that kubeadm's manifests and kubelets go with them.
    pub(crate) fn is_kubeadms(&self) -> bool {
        self.api_server().is_some()
            && self.holds("pki/ca.crt")
            && self.holds("controller-manager.conf")
    }

    /// In words, the CA keys and shared keys that a node of this role may get.
    pub(crate) fn signing_keys(&self, role: Role) -> Vec<String> {
        let has = |scope: &Scope| scope.roles.contains(&role);
        let cas = (self.bundles.iter())
            .filter(|b| has(&b.scope) && b.ca_key.as_ref().is_some_and(|(_, scope)| has(scope)))
            .map(|bundle| format!("the key of CA {:?}", self.cas[bundle.cas[0]].name));
        let pairs = self.key_pairs.iter().filter(|pair| has(&pair.scope));
        (cas.chain(pairs.map(|pair| format!("the {} key", pair.name)))).collect()
    }

    /// The template of every path that a node's folder may hold.
    pub(crate) fn paths(&self) -> Vec<&Template> {
        let mut paths: Vec<_> = self.files.iter().map(|file| &file.path).collect();
        for bundle in &self.bundles {
            let ca_key = bundle.ca_key.iter().map(|(path, _)| path);
            paths.extend(
                ca_key
                    .chain(&bundle.signer)
                    .chain(&bundle.crl)
                    .chain([&bundle.path]),
            );
        }
        for CertificateRule { packaging, .. } in &self.certificates {
            paths.extend([packaging.certificate_path(), packaging.key_path()]);
        }
        paths.extend(
            self.key_pairs
                .iter()
                .flat_map(|pair| [&pair.key, &pair.public_key]),
        );
        paths
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    ControlPlane,
    Bootstrap,
    Worker,
    /// A member of an external etcd, and nothing else.
    Etcd,
}

impl Role {
    pub(crate) const CHOICES: [(&str, Self); 4] = [
        ("control-plane", Self::ControlPlane),
        ("bootstrap", Self::Bootstrap),
        ("worker", Self::Worker),
        ("etcd", Self::Etcd),
    ];

    pub(crate) fn name(self) -> &'static str {
        Self::CHOICES[self as usize].0
    }
}

/// The nodes that a rule applies to.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) roles: Vec<Role>,
    /// Renders as nothing where the rule does not apply.
    pub(crate) when: Option<Template>,
}

#[derive(Debug)]
pub(crate) struct CaRule {
    pub(crate) name: String,
    pub(crate) common_name: Template,
    pub(crate) sans: Vec<Host>,
    pub(crate) validity: Option<Duration>,
}

/// A file of trusted CAs.
#[derive(Debug)]
pub(crate) struct BundleRule {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) path: Template,
    pub(crate) cas: Vec<usize>,
    /// It also holds the CAs above an intermediate.
    pub(crate) with_root: bool,
    pub(crate) crl: Option<Template>,
    /// For the few nodes that sign for themselves: where the first CA's key goes.
    pub(crate) ca_key: Option<(Template, Scope)>,
    /// Beside that key, while the bundle holds several CAs: the key's own certificate, alone.
    pub(crate) signer: Option<Template>,
    /// Its reader takes a new file without a restart.
    pub(crate) reloads: bool,
}

#[derive(Debug)]
pub(crate) struct CertificateRule {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) ca: usize,
    pub(crate) common_name: Template,
    pub(crate) organizations: Vec<String>,
    pub(crate) purposes: Vec<Purpose>,
    pub(crate) validity: Option<Duration>,
    pub(crate) sans: Vec<SanSource>,
    /// Names and addresses of the service itself, which no node may take.
    pub(crate) service_sans: Vec<Template>,
    pub(crate) packaging: Packaging<Template>,
    /// Every node in scope holds every other's copy too.
    pub(crate) copy_to_all: bool,
    pub(crate) reloads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SanSource {
    Addresses,
    Names,
    /// Those, without the node's bare name.
    Hostnames,
    Extra,
    Subnet,
    Loopback,
    Shared,
}

/// How a certificate and its key are kept; `T` is a template or what it rendered as.
#[derive(Clone, Debug)]
pub(crate) enum Packaging<T> {
    Pair { certificate: T, key: T },
    Kubeconfig { path: T, server: T, bundle: usize },
}

impl<T> Packaging<T> {
    pub(crate) fn certificate_path(&self) -> &T {
        match self {
            Self::Pair {
                certificate: path, ..
            }
            | Self::Kubeconfig { path, .. } => path,
        }
    }

    pub(crate) fn key_path(&self) -> &T {
        match self {
            Self::Pair { key: path, .. } | Self::Kubeconfig { path, .. } => path,
        }
    }
}

/// A key without a certificate, the same on every node in scope.
#[derive(Debug)]
pub(crate) struct KeyPairRule {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) key: Template,
    pub(crate) public_key: Template,
}

#[derive(Debug)]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) port: u16,
    pub(crate) protocol: Protocol,
    /// The path to request or, for [`Protocol::Tls`], the text to send.
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only a dial reads it")
    )]
    pub(crate) probe: Option<String>,
    /// What it serves. It runs on the nodes that hold this certificate.
    pub(crate) certificate: usize,
    /// The bundle that it checks clients against.
    pub(crate) trust: usize,
    /// Why its links are skipped when no node holds its certificate.
    pub(crate) if_absent: Option<String>,
}

/// How a service shows that it accepted a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// HTTP, after checking the caller's source address against its certificate.
    EtcdPeer,
    EtcdClient,
    /// HTTP, with status 401 for a certificate that it does not accept.
    Kubernetes,
    Https,
    /// Anything else: any reply will do.
    Tls,
}

impl Protocol {
    pub(crate) fn is_etcd(self) -> bool {
        matches!(self, Self::EtcdPeer | Self::EtcdClient)
    }
}

#[derive(Debug)]
pub(crate) struct LinkRule {
    pub(crate) service: usize,
    /// The callers are the nodes that hold this certificate.
    pub(crate) certificate: usize,
    /// The bundle that they check the server against.
    pub(crate) trust: usize,
    pub(crate) to: Targets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Targets {
    All,
    Others,
    Itself,
}

/// An identity that lives outside the nodes, in `clients/NAME`.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub(crate) name: Located<Hostname>,
    pub(crate) service: usize,
    pub(crate) common_name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) retired: bool,
}

/// A generated settings file.
#[derive(Debug)]
pub(crate) struct FileRule {
    pub(crate) scope: Scope,
    pub(crate) path: Template,
    pub(crate) content: Content,
    pub(crate) secret: bool,
    pub(crate) reloads: bool,
}

#[derive(Debug)]
pub(crate) enum Content {
    /// `NAME=value` lines, quoted as needed; an empty value leaves its line out.
    Env(Vec<(String, Template)>),
    Text(Template),
}
