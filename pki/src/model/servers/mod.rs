//! The servers of a host, as their own settings describe them.
//!
//! Each way of starting one is read into a [`Launch`], and the program's precedence turns that into
//! a [`Server`]. Only the settings that its [`Program`] lists are kept, so no token ever is.

pub(crate) mod calls;
pub(crate) mod containers;
mod env_files;
pub(crate) mod kubeadm;
pub(crate) mod launch;
mod precedence;
pub(crate) mod program;
pub(crate) mod script;
mod setting;
pub(crate) mod systemd;
#[cfg(test)]
mod tests;
mod urls;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use launch::{Account, Launch, Mount, Text, Texts, Variable, Word};
pub(crate) use program::{Kind, Program, Service};
pub(crate) use setting::{Barrier, Ignored, Place, Setting, Syntax};

use crate::base::text::shell_word;
use crate::model::files::paths;
use crate::model::proxy::ProxyVariables;
use crate::x509::Certificate;

/// One host, or one copy of a host's folders.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Node {
    /// What findings call it. Empty for the only one of an audit.
    pub(crate) name: String,
    pub(crate) addresses: Vec<IpAddr>,
    /// What the names in its settings resolve to there.
    pub(crate) hosts: BTreeMap<String, Vec<IpAddr>>,
    /// Its processes were seen, so a server with none is not running.
    pub(crate) is_live: bool,
    pub(crate) servers: Vec<Server>,
    /// The CAs beside its files that the system trusts too.
    pub(crate) system_cas: Vec<Certificate>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Server {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    pub(crate) program: &'static Program,
    /// The file that starts it, or its process.
    pub(crate) source: String,
    pub(crate) runner: Runner,
    /// Those in effect, and those that were meant to be.
    pub(crate) settings: Vec<Setting>,
    /// Each of these stops it from starting, or is ignored with no way to be honoured.
    pub(crate) mistakes: Vec<Setting>,
    /// Without passwords.
    pub(crate) proxy: ProxyVariables,
    pub(crate) no_proxy: Option<Setting>,
    /// None unless it is in a container.
    pub(crate) mounts: Option<Vec<Mount>>,
    /// It has a network of its own, so others reach it at other addresses than it binds.
    pub(crate) is_bridged: bool,
    pub(crate) version: Option<String>,
    pub(crate) process: Option<Process>,
    /// The peer URLs that etcd has stored for each member, if it said.
    pub(crate) members: Option<Vec<StoredMember>>,
    /// What could not be read of its settings, and why. A setting may then be set unseen.
    pub(crate) unread: Vec<(String, String)>,
    /// What else was not checked, and why.
    pub(crate) skipped: Vec<(String, String)>,
    /// The files beside those that its node's settings name: each one's key, and its path to this server.
    pub(crate) neighbours: Vec<(String, String)>,
    #[serde(skip)]
    pub(crate) account: Option<Account>,
    /// Where relative paths start.
    #[serde(skip)]
    pub(crate) dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Runner {
    Unit(String),
    StaticPod,
    Compose(String),
    /// A script, a bare process, or a file of settings that nothing is known to start.
    Other,
    /// kubeadm's configuration, from which the next `init`, `join` or `upgrade` makes the server.
    Kubeadm,
    /// A kubeconfig that is used by hand.
    Person,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) id: u32,
    /// For how long it has run, in seconds.
    pub(crate) age: u64,
    #[cfg_attr(
        not(feature = "net"),
        expect(dead_code, reason = "only its own host reads it")
    )]
    #[serde(skip)]
    pub(crate) started: Option<std::time::SystemTime>,
    /// The flags that it was started with otherwise than they are set now.
    pub(crate) outdated: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredMember {
    pub(crate) is_own: bool,
    pub(crate) peer_urls: Vec<String>,
}

impl Server {
    pub(crate) fn get(&self, flag: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.flag == flag)
    }

    /// Its value or its default; none if it is unset, or not known.
    pub(crate) fn value(&self, flag: &str) -> Option<&str> {
        match self.get(flag) {
            Some(setting) => setting.is_known().then_some(&setting.value),
            None => self.program.settings.get(flag)?.default.as_deref(),
        }
    }

    pub(crate) fn list(&self, flag: &str) -> impl Iterator<Item = &str> {
        let all = self.value(flag).unwrap_or_default().split(',');
        all.map(str::trim).filter(|entry| !entry.is_empty())
    }

    /// As Go's `ParseBool` has it.
    pub(crate) fn is_on(&self, flag: &str) -> bool {
        (self.value(flag)).is_some_and(|v| ["1", "t", "T", "true", "TRUE", "True"].contains(&v))
    }

    /// Whether the flag is known not to be set.
    pub(crate) fn lacks(&self, flag: &str) -> bool {
        self.get(flag).is_none() && self.unread.is_empty()
    }

    /// Whether a process runs it, or is meant to.
    pub(crate) fn is_daemon(&self) -> bool {
        !matches!(self.runner, Runner::Kubeadm | Runner::Person)
    }

    /// The host's path for one that the server opens; none if no volume of the host has it.
    pub(crate) fn outside(&self, path: &str) -> Option<String> {
        outside(self.mounts.as_deref(), self.dir.as_deref(), path)
    }

    /// The server's path for one of the host; none if it cannot see that.
    pub(crate) fn inside(&self, path: &str) -> Option<String> {
        let Some(mounts) = &self.mounts else {
            return Some(path.to_owned());
        };
        let inside = |mount: &Mount| {
            Some(paths::under(
                &mount.inside,
                paths::below(path, mount.outside.as_ref()?)?,
            ))
        };
        mounts.iter().find_map(inside)
    }

    /// Whether it is in a container that has no volume with this setting's file.
    pub(crate) fn lacks_volume(&self, setting: &Setting) -> bool {
        let path = paths::join("/", &setting.value);
        // An image has these of its own.
        let may_be_built_in = ["/etc/ssl/certs/", "/usr/", "/opt/"]
            .iter()
            .any(|folder| path.starts_with(folder));
        let is_unmounted =
            (self.mounts.as_deref()).is_some_and(|mounts| mount_of(mounts, &path).is_none());
        is_unmounted
            && !may_be_built_in
            && setting.is_known()
            && setting.path.is_none()
            && !setting.is_reported
    }

    /// Whether `path` is kubeadm's file for this flag.
    pub(crate) fn is_usual(&self, flag: &str, path: &str) -> bool {
        let usual = match flag {
            program::AUTHORITY => Some("pki/ca.crt"),
            program::CLIENT_CERTIFICATE | program::CLIENT_KEY => {
                Some("pki/kubelet-client-current.pem")
            }
            _ => self
                .program
                .settings
                .get(flag)
                .and_then(|rule| rule.kubeadm.as_deref()),
        };
        usual
            .and_then(|file| path.strip_suffix(file))
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    }

    /// How to have it take up a change. With `is_edited`, the change is to its own `source`.
    pub(crate) fn restart(&self, is_edited: bool) -> String {
        let name = &self.program.name;
        let how = match &self.runner {
            Runner::Unit(unit) => {
                format!(
                    "run `systemctl daemon-reload && systemctl restart {}`",
                    shell_word(unit)
                )
            }
            Runner::StaticPod if is_edited => "the kubelet then restarts it".into(),
            Runner::StaticPod => {
                format!(
                    "run `pkill {}`, and the kubelet starts it again",
                    static_pod_processes(name)
                )
            }
            Runner::Compose(service) => {
                format!(
                    "run `docker compose up -d --force-recreate {}`",
                    shell_word(service)
                )
            }
            Runner::Other => format!("restart {name}"),
            Runner::Kubeadm => return "kubeadm reads it at the next init, join or upgrade".into(),
            Runner::Person => return "no restart is needed".into(),
        };
        match name.as_str() {
            "etcd" => format!("{how}. Do one etcd member at a time"),
            _ => how,
        }
    }
}

/// pkill's words for `programs`, joined by `|`. Another cluster's, in pods with a network of their
/// own, are spared.
pub(crate) fn static_pod_processes(programs: &str) -> String {
    format!("--ns 1 --nslist net -f '^[^ ]*({programs}) '")
}

fn outside(mounts: Option<&[Mount]>, dir: Option<&str>, path: &str) -> Option<String> {
    let path = paths::join(dir.unwrap_or_default(), path);
    let Some(mounts) = mounts else {
        return Some(path);
    };
    let mount = mount_of(mounts, &path)?;
    Some(paths::under(
        mount.outside.as_ref()?,
        paths::below(&path, &mount.inside)?,
    ))
}

fn mount_of<'m>(mounts: &'m [Mount], path: &str) -> Option<&'m Mount> {
    let above = (mounts.iter()).filter(|mount| paths::below(path, &mount.inside).is_some());
    above.max_by_key(|mount| mount.inside.len())
}

fn write_name<S: Serializer>(program: &&'static Program, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&program.name)
}

fn read_name<'de, D: Deserializer<'de>>(from: D) -> Result<&'static Program, D::Error> {
    Program::named(&String::deserialize(from)?)
        .ok_or_else(|| serde::de::Error::custom("an unknown program"))
}
