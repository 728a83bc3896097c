//! What a program's settings mean, as data. A setting goes by its flag, without the dashes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::model::profile::Protocol;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Program {
    pub(crate) name: String,
    /// The prefix of the variables that stand for flags.
    pub(crate) variables: Option<String>,
    pub(crate) config: Option<ConfigRule>,
    /// Its section of kubeadm's `ClusterConfiguration`.
    pub(crate) kubeadm: Option<String>,
    pub(crate) settings: BTreeMap<String, Rule>,
    #[serde(default)]
    pub(crate) listeners: Vec<ListenerRule>,
    pub(crate) callers: Vec<CallerRule>,
    pub(crate) tokens: Option<TokenRule>,
    pub(crate) signs: Option<SigningRule>,
    pub(crate) bootstrap: Option<BootstrapRule>,
    /// What answers 200 once it works, on its `bind-address` and `secure-port`.
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only a dial reads it")
    )]
    pub(crate) health: Option<String>,
    /// Further URLs that must not go to a proxy.
    #[serde(default)]
    pub(crate) direct: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfigRule {
    pub(crate) flag: String,
    /// The flag for a folder of drop-ins.
    pub(crate) folder: Option<String>,
    pub(crate) precedence: Precedence,
    /// The `kind` by which such a file is known when nothing names it.
    pub(crate) kind: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Precedence {
    /// With a file, flags and variables are ignored.
    Alone,
    File,
    /// Flags win, and the file's relative paths start at its own folder.
    Flags,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rule {
    pub(crate) kind: Kind,
    /// Its path in the configuration file, with dots.
    pub(crate) key: Option<String>,
    pub(crate) default: Option<String>,
    /// The only values that it takes, if it has such a list.
    pub(crate) values: Vec<String>,
    /// The first release of each line that has it.
    pub(crate) since: Vec<String>,
    pub(crate) excludes: Option<String>,
    /// It lists the cipher suites.
    pub(crate) suites: Option<SuitesRule>,
    /// It may be given several times, and all count.
    pub(crate) repeats: bool,
    /// The file is read again without a restart.
    pub(crate) reloads: bool,
    /// kubeadm's file for it, below `/etc/kubernetes`.
    pub(crate) kubeadm: Option<String>,
    /// Its name to `kubeadm certs renew`.
    pub(crate) renew: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    #[default]
    Text,
    Switch,
    Urls,
    /// A file or folder that the checks do not read.
    Path,
    Certificate,
    Key,
    Bundle,
    Crl,
    Kubeconfig,
    /// The keys that service-account tokens are verified with.
    TokenKeys,
}

impl Kind {
    pub(crate) fn is_file(self) -> bool {
        !matches!(self, Self::Text | Self::Switch | Self::Urls | Self::Path)
    }
}

/// Each field but the first is the flag that sets it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct ListenerRule {
    pub(crate) service: Service,
    /// Where it listens: these, or an address and a port.
    pub(crate) urls: String,
    pub(crate) address: String,
    pub(crate) port: String,
    pub(crate) advertise: String,
    pub(crate) sans: String,
    /// Pods dial the first address of this range.
    pub(crate) service_range: String,
    pub(crate) sni: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
    /// Without this switch, an https URL needs a certificate. With no such switch, it never does.
    pub(crate) self_signs: String,
    pub(crate) trust: String,
    /// Asks for client certificates even with no `trust`.
    pub(crate) requires: String,
    pub(crate) crl: String,
    pub(crate) allowed_cn: String,
    pub(crate) allowed_hostname: String,
    pub(crate) tls: TlsRule,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct CallerRule {
    /// Who calls, if it is not the program itself.
    pub(crate) name: Option<String>,
    pub(crate) service: Service,
    pub(crate) to: To,
    pub(crate) urls: String,
    /// The first of these that is set.
    pub(crate) certificate: Vec<String>,
    pub(crate) key: Vec<String>,
    pub(crate) trust: String,
    /// The server works without this call.
    pub(crate) is_optional: bool,
    pub(crate) tls: TlsRule,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum To {
    #[default]
    Urls,
    /// The other members of its etcd cluster.
    Members,
    Kubeconfig,
    /// Every listener of the service.
    Every,
    Itself,
}

/// In the order in which they depend on each other.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Service {
    #[default]
    EtcdPeer,
    EtcdClient,
    KubeApiserver,
    FrontProxy,
    Kubelet,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::EtcdPeer => "etcd-peer",
            Self::EtcdClient => "etcd-client",
            Self::KubeApiserver => "kube-apiserver",
            Self::FrontProxy => "front-proxy",
            Self::Kubelet => "kubelet",
        }
    }

    pub(crate) fn protocol(self) -> Protocol {
        match self {
            Self::EtcdPeer => Protocol::EtcdPeer,
            Self::EtcdClient => Protocol::EtcdClient,
            _ => Protocol::Kubernetes,
        }
    }
}

/// When a list of cipher suites keeps a server from starting.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct SuitesRule {
    /// The flag for the lowest version of TLS.
    pub(crate) min: String,
    /// Otherwise the list is ignored there.
    pub(crate) is_refused_with_tls13: bool,
    /// It serves HTTP/2 if the first of these that is set has an https URL. With none, always.
    pub(crate) urls: Vec<String>,
    /// The switch that turns HTTP/2 off.
    pub(crate) unless: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TlsRule {
    pub(crate) min: String,
    pub(crate) max: String,
    pub(crate) ciphers: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct TokenRule {
    pub(crate) key: String,
    pub(crate) public_key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SigningRule {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

/// How a kubelet gets, and renews, its own client certificate.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BootstrapRule {
    pub(crate) kubeconfig: String,
    pub(crate) rotates: String,
    pub(crate) folder: String,
    pub(crate) file: String,
}

impl Program {
    pub(crate) fn all() -> &'static [Self] {
        &PROGRAMS
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        PROGRAMS.iter().find(|program| program.name == name)
    }

    /// The server that a path or an image is named after.
    pub(crate) fn at(path: &str) -> Option<&'static Self> {
        let name = path.rsplit('/').next()?.split([':', '@']).next()?;
        Self::named(name).filter(|program| program.name != KUBECTL)
    }

    pub(crate) fn variable(&self, flag: &str) -> Option<String> {
        let prefix = self.variables.as_ref()?;
        Some(format!("{prefix}{}", flag.to_uppercase().replace('-', "_")))
    }

    /// Every certificate's flag, with its key's.
    pub(crate) fn pairs(&self) -> Vec<(&str, &str)> {
        let served = self.listeners.iter().map(|l| (&l.certificate, &l.key));
        let calling = (self.callers.iter()).flat_map(|c| c.certificate.iter().zip(&c.key));
        let signing = self.signs.iter().map(|s| (&s.certificate, &s.key));
        let tokens = self.tokens.iter().map(|t| (&t.public_key, &t.key));
        let all = served.chain(calling).chain(signing).chain(tokens);
        let all = all.map(|(certificate, key)| (certificate.as_str(), key.as_str()));
        let all = all.chain([(CLIENT_CERTIFICATE, CLIENT_KEY)]);
        crate::base::groups::distinct(all.filter(|(certificate, _)| !certificate.is_empty()))
    }
}

pub(crate) const KUBECTL: &str = "kubectl";

/// What the file in `--kubeconfig` sets, under these names.
pub(crate) const SERVER: &str = "server";
pub(crate) const SERVER_NAME: &str = "tls-server-name";
pub(crate) const AUTHORITY: &str = "certificate-authority";
pub(crate) const CLIENT_CERTIFICATE: &str = "client-certificate";
pub(crate) const CLIENT_KEY: &str = "client-key";

const TEXTS: [&str; 6] = [
    include_str!("programs/etcd.toml"),
    include_str!("programs/kube-apiserver.toml"),
    include_str!("programs/kube-controller-manager.toml"),
    include_str!("programs/kube-scheduler.toml"),
    include_str!("programs/kubelet.toml"),
    include_str!("programs/kubectl.toml"),
];

static PROGRAMS: LazyLock<Vec<Program>> =
    LazyLock::new(|| TEXTS.into_iter().flat_map(toml::from_str).collect());

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_loads_and_names_only_its_own_flags() {
        for text in TEXTS {
            let program: Program = toml::from_str(text).unwrap();
            let table: toml::Table = toml::from_str(text).unwrap();
            let rules = ["listeners", "callers"].into_iter();
            let rules = rules.flat_map(|key| table.get(key)?.as_array()).flatten();
            for (key, value) in rules.flat_map(|rule| rule.as_table().unwrap()) {
                let flags = match value {
                    _ if ["service", "to", "name", "is-optional"].contains(&key.as_str()) => vec![],
                    toml::Value::Array(all) => all.iter().collect(),
                    toml::Value::Table(all) => all.values().collect(),
                    one => vec![one],
                };
                for flag in flags {
                    assert!(
                        program.settings.contains_key(flag.as_str().unwrap()),
                        "{flag}"
                    );
                }
            }
        }
    }
}
