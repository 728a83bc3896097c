//! Dialling running endpoints, and judging what they present and whom they accept.

mod calls;
mod cluster;
mod credentials;
mod from_kubeconfig;
mod kubernetes;
mod local_host;
pub(crate) mod look_alike;
mod members;
mod peer_versions;
mod predict;
mod preflight;
mod probing;
mod served;
mod session;
mod settings;
mod targets;
mod unbound;
mod urls;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use calls::{Call, judge_all};
pub(crate) use credentials::Dialler;
use credentials::Given;
pub(crate) use credentials::{probe_credential, probe_named};
pub(crate) use members::{note_state, record as record_membership};

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::base::url::{Url, without_credentials};
use crate::io::probe::Resolver;
use crate::io::store::Store;
use crate::model::cluster::Cluster;
use crate::model::inventory::{File, Inventory};
use crate::model::settings::Settings;
use crate::report::{Policy, Report};

/// A check of running endpoints. It can be run again and again.
///
/// ```no_run
/// # async fn example() -> Result<(), certspan::Error> {
/// use certspan::{Cluster, Store, Validation};
///
/// let cluster = Cluster::load("cluster.toml")?;
/// let report = Validation::of_cluster(&cluster).store(Store::new("certs")).run().await?;
/// assert!(report.ok, "{report}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Validation {
    cluster: Option<Cluster>,
    urls: Vec<String>,
    files: Files,
    place: Place,
    given: Given,
    /// Settings to check: given outright, and in files.
    stated: Vec<Settings>,
    configs: Vec<PathBuf>,
    only: Vec<String>,
    networks: Vec<String>,
    resolver: Resolver,
    at: Option<Timestamp>,
    timeout: Duration,
    wait: Duration,
    policy: Policy,
}

#[derive(Clone, Debug)]
enum Files {
    InMemory(Inventory),
    OnDisk(Store),
}

#[derive(Clone, Debug)]
enum Place {
    Detect,
    Node(String),
    Outside,
}

impl Validation {
    /// Every service of every node, on every address and name.
    pub fn of_cluster(cluster: &Cluster) -> Self {
        Self {
            cluster: Some(cluster.clone()),
            ..Self::of_urls([""; 0])
        }
    }

    /// Just these `https://HOST:PORT` endpoints, with no cluster file.
    pub fn of_urls(urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            cluster: None,
            urls: urls.into_iter().map(Into::into).collect(),
            files: Files::InMemory(Inventory::new()),
            place: Place::Detect,
            given: Given::default(),
            stated: Vec::new(),
            configs: Vec::new(),
            only: Vec::new(),
            networks: Vec::new(),
            resolver: Resolver::System,
            at: None,
            timeout: Duration::from_secs(5),
            wait: Duration::ZERO,
            policy: Policy::default(),
        }
    }

    /// Dials just these URLs, still holding them against the cluster.
    pub fn urls(mut self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.urls.extend(urls.into_iter().map(Into::into));
        self
    }

    /// Reads the files from this store, and on a node from its `install-dir`, afresh on each try.
    pub fn store(mut self, store: Store) -> Self {
        self.files = Files::OnDisk(store);
        self
    }

    /// Takes the files from memory, and reads none.
    pub fn inventory(mut self, inventory: Inventory) -> Self {
        self.files = Files::InMemory(inventory);
        self
    }

    /// This host is that node. By default it is the one whose addresses it holds, if any.
    pub fn on_node(mut self, name: impl Into<String>) -> Self {
        self.place = Place::Node(name.into());
        self
    }

    /// This host is no node, whatever addresses it holds.
    pub fn from_outside(mut self) -> Self {
        self.place = Place::Outside;
        self
    }

    /// The CAs to trust, as PEM, with a name for findings. With a cluster, only for etcd's client port.
    pub fn cacert(mut self, name: impl Into<String>, pem: impl Into<Vec<u8>>) -> Self {
        self.given.cacert = Some((name.into(), File::public(pem)));
        self
    }

    /// The client certificate to present, like [`Self::cacert`]. It needs [`Self::key`].
    pub fn cert(mut self, name: impl Into<String>, pem: impl Into<Vec<u8>>) -> Self {
        self.given.cert = Some((name.into(), File::public(pem)));
        self
    }

    /// The key of [`Self::cert`].
    pub fn key(mut self, name: impl Into<String>, pem: impl Into<Vec<u8>>) -> Self {
        self.given.key = Some((name.into(), File::secret(pem.into())));
        self
    }

    /// Dials only these nodes or shared addresses, and lists the rest as skipped.
    pub fn only(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.only.extend(names.into_iter().map(Into::into));
        self
    }

    /// Dials only on these networks, and lists the rest as skipped.
    pub fn networks(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.networks.extend(names.into_iter().map(Into::into));
        self
    }

    /// Resolves names from this table alone, and never asks the system.
    pub fn hosts(mut self, table: impl IntoIterator<Item = (String, Vec<IpAddr>)>) -> Self {
        let table = table
            .into_iter()
            .map(|(name, addresses)| (name.to_ascii_lowercase(), addresses));
        self.resolver = Resolver::Fixed(table.collect());
        self
    }

    /// Judges certificates at this time instead of now.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.at = Some(time);
        self
    }

    /// How long one dial may take in all; five seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST);
        self
    }

    /// Tries again until the report is ok or this time is up.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait.min(LONGEST);
        self
    }

    /// What makes a report ok.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Dials, on the caller's tokio runtime. Dropping the future ends every dial.
    pub async fn run(&self) -> Result<Report, Error> {
        let urls: Vec<Url> = self
            .urls
            .iter()
            .map(|url| parse_url(url))
            .collect::<Result<_, _>>()?;
        let deadline = Instant::now() + self.wait;
        loop {
            let mut report = match &self.cluster {
                Some(cluster) => cluster::run(self, &cluster.0, &urls, deadline).await?,
                None => urls::run(self, &urls).await?,
            };
            report.apply(&self.policy);
            let left = deadline.saturating_duration_since(Instant::now());
            if report.ok || left.is_zero() {
                return Ok(report);
            }
            tracing::info!(
                findings = report.findings.len(),
                "not yet well; trying again"
            );
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    fn time(&self) -> Timestamp {
        self.at.unwrap_or_else(Timestamp::now)
    }
}

fn parse_url(text: &str) -> Result<Url, Error> {
    Url::parse(text).filter(|url| url.is_tls).ok_or_else(|| {
        let cause = format!("{:?} is not an https URL", without_credentials(text));
        Error::argument(
            cause,
            "write it like https://10.1.0.11:2379 or https://[fd00:1::11]:2379",
        )
    })
}

/// Keeps deadlines within what a clock can hold.
const LONGEST: Duration = Duration::from_secs(365 * crate::base::timestamp::DAY);
