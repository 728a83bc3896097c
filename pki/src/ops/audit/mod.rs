//! Judges certificates that any tool made, from files alone. It writes nothing and dials nothing.
//!
//! ```no_run
//! use certspan::Timestamp;
//! use certspan::audit::Audit;
//!
//! let report = Audit::new().path("/etc/kubernetes").run(Timestamp::now())?;
//! for finding in &report.findings {
//!     println!("{}: {}", finding.code, finding.message);
//! }
//! # Ok::<(), certspan::Error>(())
//! ```

mod backups;
mod borrowed;
mod copies;
mod coverage;
mod index;
mod inventory;
mod layout;
mod loose;
mod routes;
mod run;
mod scattered;
mod store;
mod survey;
mod topology;

use std::path::PathBuf;

use serde::Deserialize;

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::io::sources::{self, Input};
use crate::judge::EtcdVersion;
use crate::model::cluster::Cluster;
use crate::model::inventory::Inventory;
use crate::report::Report;
use crate::x509;
pub use store::store;

/// The most that one input may hold, if it is a Kubernetes dump. Any other may hold 16 MiB.
/// A caller that buffers a stream for [`Audit::bytes`] can stop one byte past it.
pub const MAX_INPUT_BYTES: u64 = crate::model::files::MAX_DUMP_BYTES;

/// What to audit, and what to hold it to.
#[derive(Clone, Default)]
#[must_use]
pub struct Audit {
    inputs: Vec<Input>,
    cacert: Option<Input>,
    pair: Option<(Input, Input)>,
    hosts: Vec<String>,
    purpose: Option<Purpose>,
    cluster: Option<Cluster>,
    etcd_version: Option<EtcdVersion>,
}

/// What a certificate is to be used as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// A TLS server.
    Server,
    /// A TLS client.
    Client,
    /// Both, like an etcd member towards its peers.
    Peer,
}

impl Audit {
    /// An audit of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, or a folder with all that is below it.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.push(Input::Path(path.into()));
        self
    }

    /// Adds a file's contents. `name` is read like a path, to pair keys and recognise layouts.
    pub fn bytes(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.inputs.push(Input::bytes(name.into(), bytes.into()));
        self
    }

    /// Adds the process's standard input, named `stdin`. A large dump is never in memory whole.
    pub fn standard_input(mut self) -> Self {
        self.inputs.push(Input::Standard);
        self
    }

    /// Adds a certificate file and its key, whatever their names.
    pub fn pair(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let certificate = certificate.into();
        self.pair = Some((Input::Path(certificate.clone()), Input::Path(key.into())));
        self.path(certificate)
    }

    /// Holds every leaf to the CAs in this file, and to no others.
    pub fn cacert(mut self, path: impl Into<PathBuf>) -> Self {
        self.cacert = Some(Input::Path(path.into()));
        self
    }

    /// Like [`cacert`](Self::cacert), from memory.
    pub fn cacert_bytes(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.cacert = Some(Input::bytes(name.into(), bytes.into()));
        self
    }

    /// Adds a name or address that every leaf must be valid for.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        // To Go, no name means no check.
        self.hosts
            .extend(Some(host.into()).filter(|host| !host.is_empty()));
        self
    }

    /// Judges every leaf for this use. Whatever Go would refuse is then a finding, not an error.
    pub fn purpose(mut self, purpose: Purpose) -> Self {
        self.purpose = Some(purpose);
        self
    }

    /// Holds the serving and peer certificates to the addresses of this cluster's nodes.
    pub fn cluster(mut self, cluster: &Cluster) -> Self {
        self.cluster = Some(cluster.clone());
        self
    }

    /// Judges for this release of etcd. Without it, what only some releases refuse is a warning.
    pub fn etcd_version(mut self, version: EtcdVersion) -> Self {
        self.etcd_version = Some(version);
        self
    }

    /// Like [`store`], for this audit's version of etcd.
    pub fn run_store(
        &self,
        cluster: &Cluster,
        inventory: &Inventory,
        at: Timestamp,
    ) -> Result<Report, Error> {
        store::run(cluster, inventory, self.etcd_version, at)
    }

    /// Reads everything, and judges it as of `at`.
    pub fn run(&self, at: Timestamp) -> Result<Report, Error> {
        let key = self.pair.iter().map(|(_, key)| key);
        let mut files = sources::read(self.inputs.iter().chain(&self.cacert).chain(key))?;
        if let Some(path) = self.cacert.as_ref().map(Input::path)
            && !files
                .trust_in(&path)
                .is_some_and(|item| item.content.is_bare())
        {
            let skipped = files.skipped.iter().find(|(what, _)| *what == path);
            return Err(Error::Unusable {
                cause: skipped
                    .map_or("it is not a file of certificates", |(_, why)| why)
                    .into(),
                help: "give --cacert a file of CAs in PEM or DER, a kubeconfig, or a document with one bundle".into(),
                path,
            });
        }
        let report = run::run(self, &mut files, at);
        files.free();
        report
    }

    /// Whether it asks something that only a leaf can answer.
    fn is_about_leaves(&self) -> bool {
        self.cacert.is_some() || self.purpose.is_some() || !self.hosts.is_empty()
    }
}

/// A [`Purpose`], as layouts know it.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Usage {
    Server,
    Client,
    Peer,
    /// etcd's serving certificate, with which its JSON gateway also dials it.
    Gateway,
}

impl Usage {
    fn purposes(self) -> &'static [x509::Purpose] {
        match self {
            Self::Server => &[x509::Purpose::Server],
            Self::Client => &[x509::Purpose::Client],
            Self::Peer | Self::Gateway => &[x509::Purpose::Server, x509::Purpose::Client],
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Server | Self::Gateway => "server",
            Self::Client => "client",
            Self::Peer => "peer",
        }
    }
}

impl From<Purpose> for Usage {
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Server => Self::Server,
            Purpose::Client => Self::Client,
            Purpose::Peer => Self::Peer,
        }
    }
}
