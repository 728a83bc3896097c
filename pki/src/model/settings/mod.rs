//! Endpoint lists and proxy variables found in configuration files.

mod document;
mod env_file;
mod variables;

pub(crate) use env_file::statements;
pub(crate) use variables::{ELSEWHERE, Variables};

use crate::base::name::Host;
use crate::base::url::{Url, without_credentials};
use crate::model::proxy::ProxyVariables;

/// What one process or object is configured with: an env file, a container, a ConfigMap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    /// The file, and the object or container within it.
    pub(crate) origin: String,
    pub(crate) lists: Vec<EndpointList>,
    pub(crate) proxy: ProxyVariables,
    /// The names of settings whose values come from somewhere that we cannot see.
    pub(crate) unknown: Vec<String>,
    /// It was named to be checked, and holds no setting that we know.
    pub(crate) is_blank: bool,
}

impl Settings {
    /// The origin of the cluster file's own settings.
    pub(crate) const CLUSTER_FILE: &str = "[proxy]";

    /// A quick test that spares most files from being parsed.
    pub(crate) fn may_be_in(text: &str) -> bool {
        let marks = [
            "etcd",
            "ETCD",
            "_proxy",
            "_PROXY",
            "initial-cluster",
            "storageConfig",
            "kube-",
            "kubelet",
            "KUBE",
            "Configuration",
            "-urls",
        ];
        marks.iter().any(|mark| text.contains(mark))
    }

    /// Whatever a file holds of interest: nothing, if it is of no kind that we know.
    pub(crate) fn read(origin: &str, text: &str) -> Vec<Self> {
        let mut found = document::read(origin, text);
        found.retain(Self::holds_anything);
        if found.is_empty() {
            found.extend(Some(env_file::read(origin, text)).filter(Self::holds_anything));
        }
        found
    }

    /// A process's variables, and the words of its command line.
    pub(crate) fn of_process(origin: &str, variables: &Variables, words: &[String]) -> Self {
        let mut settings = Self::empty(origin);
        let mut proxy = Vec::new();
        for (name, value) in variables.iter() {
            if !ProxyVariables::reads(name) {
                settings.add(name, value);
            } else if name.eq_ignore_ascii_case("no_proxy") && value.contains('$') {
                settings.unknown.push(name.to_owned());
            } else {
                proxy.push((name, value));
            }
        }
        if settings.unknown.iter().all(|n| !ProxyVariables::reads(n)) {
            settings.proxy = ProxyVariables::new(proxy);
        }
        // Flags also hide in variables like OPTIONS, and in the scripts given to `sh -c`.
        let texts = (words.iter().map(String::as_str)).chain(variables.iter().map(|(_, v)| v));
        let words: Vec<&str> = (texts.flat_map(str::split_whitespace))
            .map(|word| word.trim_end_matches([';', '\\']))
            .filter(|word| !word.is_empty())
            .collect();
        // Other programs have a flag of this name too.
        let runs_etcdctl = words.iter().any(|word| word.ends_with("etcdctl"));
        for (index, word) in words.iter().enumerate() {
            let next = words.get(index + 1).copied().unwrap_or_default();
            let word = word.trim_start_matches(['"', '\'']);
            let (flag, value) = word.split_once('=').unwrap_or((word, next));
            if flag.starts_with("--") && (flag != "--endpoints" || runs_etcdctl) {
                settings.add(flag, &variables.expand(value.trim_matches(['"', '\''])));
            }
        }
        settings
    }

    pub(crate) fn empty(origin: &str) -> Self {
        Self {
            origin: origin.to_owned(),
            ..Self::default()
        }
    }

    /// Keeps a variable, flag or key if it is a list of etcd's URLs.
    pub(crate) fn add(&mut self, key: &str, value: &str) {
        let Some(kind) = ListKind::of(key) else {
            return;
        };
        if value.contains('$') {
            return self.unknown.push(key.to_owned());
        }
        let entries = (value.split(',').map(str::trim))
            .filter(|entry| !entry.is_empty())
            .map(Entry::parse);
        let list = EndpointList {
            key: key.to_owned(),
            kind,
            entries: entries.collect(),
        };
        if !list.entries.is_empty() && !self.lists.contains(&list) {
            self.lists.push(list);
        }
    }

    pub(crate) fn can_be_judged(&self) -> bool {
        !self.lists.is_empty() || self.proxy != ProxyVariables::default()
    }

    fn holds_anything(&self) -> bool {
        self.can_be_judged() || !self.unknown.is_empty()
    }
}

/// One setting that names members of etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointList {
    /// The variable, flag, key or annotation.
    pub(crate) key: String,
    pub(crate) kind: ListKind,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ListKind {
    /// The URLs that a client dials.
    Clients,
    /// `name=URL` for each peer. etcd reads it only while it has no data.
    InitialCluster,
    /// One bare address, in an annotation of this ConfigMap.
    Annotation(Object),
    /// One bare address, under a key of this ConfigMap's data.
    Data(Object),
}

impl ListKind {
    fn of(key: &str) -> Option<Self> {
        match key {
            "ETCDCTL_ENDPOINTS"
            | "ETCDCTL_ENDPOINT"
            | "ETCD_ENDPOINTS"
            | "ALL_ETCD_ENDPOINTS"
            | "--endpoints"
            | "--etcd-servers"
            | "etcd-servers"
            | "etcd_endpoints"
            | "external.endpoints"
            | "storageConfig.urls"
            | "etcdClientInfo.urls" => Some(Self::Clients),
            "ETCD_INITIAL_CLUSTER" | "--initial-cluster" | "initial-cluster" => {
                Some(Self::InitialCluster)
            }
            _ => None,
        }
    }
}

/// A ConfigMap, as kubectl would be told of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// One item of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) written: String,
    pub(crate) target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Url(Url),
    /// A host, whose port is implied.
    Host(Host),
    /// A Unix socket, or a mistake.
    Unreadable,
}

impl Entry {
    fn parse(text: &str) -> Self {
        let written = without_credentials(text);
        let url = written.split_once('=').map_or(&*written, |(_, url)| url);
        let target = (Url::parse(url).map(Target::Url))
            .or_else(|| Host::parse(url).ok().map(Target::Host))
            .unwrap_or(Target::Unreadable);
        Self { written, target }
    }

    pub(crate) fn url(&self) -> Option<&Url> {
        match &self.target {
            Target::Url(url) => Some(url),
            _ => None,
        }
    }

    pub(crate) fn host(&self) -> Option<&Host> {
        match &self.target {
            Target::Url(url) => Some(&url.host),
            Target::Host(host) => Some(host),
            Target::Unreadable => None,
        }
    }
}

#[cfg(test)]
mod tests;
