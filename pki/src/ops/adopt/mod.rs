//! `adopt`: the cluster file and the store of a running cluster that another tool made.

mod cluster_file;
mod etcd;
mod keys;
mod kubeadm;
mod profile;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ipnet::IpNet;

use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::text::{join, list};
use crate::base::timestamp::Timestamp;
use crate::ca::import::{AdoptOptions, adopt};
use crate::ca::issue::{IssueOptions, Outcome, plan};
use crate::io::remote::{Session, Ssh, Transport};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::files::{Item, paths};
use crate::model::inventory::Inventory;
use crate::model::profile::Profile;
use crate::model::servers::Server;
use crate::ops::agent::daemons::API_SERVER;
use crate::ops::agent::requests::{Describe, Fetch};
use crate::ops::doctor::{Examine, Snapshot};
use crate::report::{Finding, Report, Step};
use crate::x509::Certificate;
use crate::x509::crypto::PrivateKey;

const PROMPT: Duration = Duration::from_secs(90);

/// Reads a running cluster's servers and files, and changes nothing on it.
///
/// ```no_run
/// # async fn example() -> Result<(), certspan::Error> {
/// let adopt = certspan::Adopt::new("lab").host("e1").host("e2").host("e3");
/// let adoption = adopt.run().await?;
/// print!("{}", adoption.cluster_file);
/// certspan::Store::new("certs").update(|_| Ok(adoption.outcome))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Adopt {
    name: String,
    hosts: Vec<String>,
    transport: Option<Arc<dyn Transport>>,
    profile_file: String,
    keys: Vec<(String, PrivateKey)>,
}

/// What [`Adopt`] made. Nothing of it is written yet.
#[derive(Debug)]
#[non_exhaustive]
pub struct Adoption {
    /// In TOML.
    pub cluster_file: String,
    /// The profile file that it names, unless a built-in one fits.
    pub profile: Option<String>,
    /// Those two, read.
    pub cluster: Cluster,
    /// The store's files, and the receipt.
    pub outcome: Outcome,
}

/// One host, as it was found.
struct Found {
    /// None for this host.
    ssh: Option<String>,
    session: Session,
    snapshot: Snapshot,
    addresses: Vec<IpNet>,
}

impl Adopt {
    /// Of this host, unless [`Self::host`] names others. `name` is the cluster's.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            hosts: Vec::new(),
            transport: None,
            profile_file: "profile.toml".into(),
            keys: Vec::new(),
        }
    }

    /// Adds a host, as the transport knows it. Every member of etcd must be among them.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// The way to those hosts; by default [`Ssh::new`].
    pub fn transport(mut self, transport: impl Transport + 'static) -> Self {
        self.transport = Some(Arc::new(transport));
        self
    }

    /// What the cluster file calls its profile file, if it needs one; `profile.toml` by default.
    pub fn profile_file(mut self, name: impl Into<String>) -> Self {
        self.profile_file = name.into();
        self
    }

    /// The key of a CA that no host has, as [`Error::CaKeyNeeded`] asks for. `file` is its name,
    /// for errors, and `passphrase` is called only for an encrypted key.
    pub fn ca_key<P: AsRef<[u8]>>(
        mut self,
        file: &str,
        key: &[u8],
        passphrase: impl FnOnce() -> Result<P, Error>,
    ) -> Result<Self, Error> {
        self.keys.push((
            file.to_owned(),
            crate::ca::import::open_key(file, key, passphrase)?,
        ));
        Ok(self)
    }

    /// Looks at the hosts, and fetches their certificates and keys.
    pub async fn run(&self) -> Result<Adoption, Error> {
        Ssh::check(&self.hosts)?;
        let names = match self.hosts.is_empty() {
            true => vec![None],
            false => distinct(&self.hosts).into_iter().map(Some).collect(),
        };
        let mut hosts = Vec::<Found>::new();
        for found in join_all(names.into_iter().map(|name| self.look(name))).await {
            let found = found.map_err(|finding| refusal(&finding))?;
            hosts.extend(
                hosts
                    .iter()
                    .all(|known| !known.snapshot.is_same_host(&found.snapshot))
                    .then_some(found),
            );
        }
        let adoption = self.take_over(&hosts).await;
        join_all(hosts.into_iter().map(|host| host.session.close())).await;
        adoption
    }

    async fn look(&self, host: Option<&String>) -> Result<Found, Box<Finding>> {
        let name = host.map_or("this host", |host| host);
        let connection = match (host, &self.transport) {
            (None, _) => Ssh::new().here(),
            (Some(host), Some(transport)) => transport.connect(host).await,
            (Some(host), None) => Ssh::new().connect(host).await,
        };
        let session = Session::open(name, connection).await?;
        let addresses = session
            .ask(&Describe, PROMPT)
            .await?
            .addresses
            .into_iter()
            .map(|(_, own)| own)
            .collect();
        let snapshot = Examine {
            timeout: Duration::from_secs(2),
        }
        .ask(&session, name)
        .await?;
        Ok(Found {
            ssh: host.cloned(),
            session,
            snapshot,
            addresses,
        })
    }

    async fn take_over(&self, hosts: &[Found]) -> Result<Adoption, Error> {
        if let Some(host) = hosts.iter().find(|host| !host.snapshot.is_root) {
            let cause = format!(
                "certspan is not root on {}, and cannot read the keys there",
                host.label()
            );
            return Err(Error::argument(
                cause,
                "run it as root; over SSH, as a user who may `sudo -n`",
            ));
        }
        let (file, profile) = match hosts.iter().any(|host| host.server(API_SERVER).is_some()) {
            true => (kubeadm::describe(&self.name, hosts).await?, None),
            false => etcd::describe(&self.name, &self.profile_file, hosts)
                .map(|(file, profile)| (file, Some(profile)))?,
        };
        let (text, now) = (file.to_toml(), Timestamp::now());
        let rules = profile
            .as_ref()
            .map(|text| Profile::parse(&self.profile_file, text))
            .transpose()?;
        let cluster = Cluster::parse_with("the adopted cluster.toml", &text, |_| Ok(rules))?;
        let blueprint = Blueprint::expand(&cluster.0)?;

        let mut folders = Vec::new();
        for (node, folder) in file
            .nodes
            .iter()
            .zip(&blueprint.folders)
            .filter(|(_, folder)| !folder.bundles.is_empty())
        {
            let Some(host) = node.host.map(|index| &hosts[index]) else {
                continue;
            };
            let dir = cluster.0.install_dir();
            let paths = blueprint
                .every_path(folder)
                .into_iter()
                .filter(|path| folder.has(&format!("{}/{path}", folder.path)));
            let files = host
                .fetch(paths.map(|path| paths::join(dir, &path)).collect())
                .await?;
            folders.push((folder, host, files.moved_from(dir.trim_end_matches('/'))));
        }
        let mut outcome = self.import_cas(&cluster, &folders, hosts).await?;
        for (folder, _, files) in folders
            .iter()
            .filter(|(folder, ..)| folder.node.is_some_and(|node| !node.is_worker()))
        {
            let options = AdoptOptions {
                node: Some(folder.name.to_owned()),
                ..AdoptOptions::at(now)
            };
            let next = adopt(&cluster, &outcome.inventory, files, &options)?;
            outcome
                .report
                .actions
                .extend(next.report.changes().cloned());
            outcome
                .report
                .steps
                .extend(next.report.steps.into_iter().filter(|step| {
                    step.command.is_none()
                        && !step.text.starts_with("The cluster file does not ask")
                }));
            outcome.inventory = next.inventory;
        }
        let report = &mut outcome.report;
        report.steps.extend(file.remarks.iter().map(Step::caution));
        report.steps.extend(what_would_change(&plan(
            &cluster,
            &outcome.inventory,
            &IssueOptions::at(now),
        )?));
        let mut told = std::collections::HashSet::new();
        report.steps.retain(|step| told.insert(step.text.clone()));
        report.steps.push(Step::suggest(
            "Read the cluster file, back the store up, and see what the hosts would get:",
            "certspan apply --dry-run",
        ));
        drop(folders);
        drop(blueprint);
        Ok(Adoption {
            cluster_file: text,
            profile,
            cluster,
            outcome,
        })
    }
}

impl fmt::Debug for Adopt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Adopt").field("hosts", &self.hosts)).finish_non_exhaustive()
    }
}

fn what_would_change(plan: &Report) -> Option<Step> {
    let changes = plan.changes().filter(|action| action.node.is_some());
    let changes = distinct(
        changes.map(|action| format!("{} ({})", paths::file_name(&action.path), action.reason)),
    );
    (!changes.is_empty()).then(|| {
        Step::caution(format!(
            "The first `certspan apply` will replace {}.",
            list(changes)
        ))
    })
}

impl Found {
    fn label(&self) -> &str {
        self.ssh.as_deref().unwrap_or("this host")
    }

    fn hostname(&self) -> &str {
        self.snapshot
            .found
            .nodes
            .first()
            .map_or("", |node| &node.name)
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.snapshot
            .found
            .nodes
            .iter()
            .flat_map(|node| &node.servers)
    }

    fn server(&self, program: &str) -> Option<&Server> {
        let all = self
            .servers()
            .filter(|server| server.program.name == program && server.is_daemon());
        all.min_by_key(|server| server.process.is_none())
    }

    fn item(&self, path: &str) -> Option<&Item> {
        self.snapshot.items.iter().find(|item| item.path == path)
    }

    /// The certificates in the file that this flag names.
    fn certificates(&self, server: &Server, flag: &str) -> &[Certificate] {
        let item = server
            .get(flag)
            .and_then(|own| self.item(own.path.as_ref()?));
        item.map(Item::certificates).unwrap_or_default()
    }

    fn holds(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.addr() == address)
    }

    async fn fetch(&self, paths: Vec<String>) -> Result<Inventory, Error> {
        Ok(self
            .session
            .ask(&Fetch(paths), PROMPT)
            .await
            .map_err(|finding| refusal(&finding))?
            .0)
    }
}

fn refusal(finding: &Finding) -> Error {
    Error::argument(join(finding.message.lines(), ": "), &finding.fix)
}
