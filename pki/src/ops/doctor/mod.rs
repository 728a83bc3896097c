//! Judging the servers that really run: their settings, their files and their connections.

mod api;
mod cluster;
mod dials;
mod snapshot;
mod ssh;
mod verdict;

use std::path::PathBuf;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::io::servers;
use crate::judge::Judge;
use crate::ops::validate::record_membership;
use crate::report::{Finding, Report, Severity};
pub(crate) use dials::dial_as;
pub(crate) use snapshot::{Examine, Snapshot};

/// A diagnosis of a cluster that any tool made, with no cluster file. It changes nothing.
///
/// ```no_run
/// # async fn example() -> Result<(), certspan::Error> {
/// let report = certspan::Doctor::new().run().await?;
/// print!("{report}");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Doctor {
    hosts: Vec<String>,
    kubeconfig: Option<PathBuf>,
    configs: Vec<PathBuf>,
    program: Option<PathBuf>,
    at: Option<Timestamp>,
    timeout: Duration,
}

impl Default for Doctor {
    fn default() -> Self {
        Self::new()
    }
}

impl Doctor {
    /// Of this host, unless [`Self::ssh`] or [`Self::kubeconfig`] names something else.
    pub fn new() -> Self {
        Self {
            hosts: Vec::new(),
            kubeconfig: None,
            configs: Vec::new(),
            program: None,
            at: None,
            timeout: Duration::from_secs(2),
        }
    }

    /// Adds a host, as the system's `ssh` knows it. All are judged together.
    pub fn ssh(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// The `certspan` command to send to those hosts; by default the running program.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Judges this kubeconfig, each API server behind it, and the trust that the API holds.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Adds a file of this host that starts a server, like a compose file or a script.
    pub fn config(mut self, path: impl Into<PathBuf>) -> Self {
        self.configs.push(path.into());
        self
    }

    /// Judges certificates at this time instead of now.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.at = Some(time);
        self
    }

    /// How long one dial may take; two seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(Duration::from_secs(600));
        self
    }

    /// Looks and dials, on the caller's tokio runtime.
    pub async fn run(&self) -> Result<Report, Error> {
        let mut judge = Judge::new(None, self.at.unwrap_or_else(Timestamp::now));
        let mut all = ssh::collect(self, &mut judge).await?;
        if (self.hosts.is_empty() && self.kubeconfig.is_none()) || !self.configs.is_empty() {
            all.push(Snapshot::take(servers::on_this_host(&self.configs)?, self.timeout).await);
        }
        if let Some(path) = &self.kubeconfig {
            let mut snapshot = Snapshot::take(servers::of_kubeconfig(path)?, self.timeout).await;
            api::check(&mut judge, &mut snapshot, self.timeout).await;
            all.push(snapshot);
        }
        if all.iter().all(Snapshot::is_empty) && !judge.has_error() {
            let unread = all
                .iter()
                .flat_map(|one| &one.found.skipped)
                .map(|(what, why)| format!("{what}: {why}"));
            let why = match (list(unread), all.iter().all(|one| one.is_root)) {
                (none, true) if none.is_empty() => NONE_FOUND.to_owned(),
                (none, false) if none.is_empty() => format!("{NONE_FOUND}, or run it as root"),
                (unread, true) => unread,
                (unread, false) => format!("{unread}; run it as root"),
            };
            return Err(Error::NothingToCheck { why });
        }
        let answers = Vec::from_iter(all.iter_mut().filter_map(|one| one.api.take()));
        let (mut report, survey) = verdict::reach(judge, all, &answers);
        record_membership(&mut report, survey);
        Ok(report)
    }
}

/// The errors that one host shows, as `doctor` on it would give them.
pub(crate) fn errors_in(snapshot: Snapshot) -> Vec<Finding> {
    let (report, _) = verdict::reach(Judge::new(None, snapshot.clock), vec![snapshot], &[]);
    let findings = report.findings.into_iter();
    findings
        .filter(|finding| finding.severity == Severity::Error)
        .collect()
}

const NONE_FOUND: &str = "no process, unit or static pod of etcd or Kubernetes was found; name the \
                          nodes with --ssh, or a compose file or start script with --config";
