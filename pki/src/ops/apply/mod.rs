//! Bringing the hosts to what the cluster file asks, a proved step at a time.
//!
//! It remembers nothing between runs. Each run looks at the hosts, and does what is missing.

mod fleet;
mod issuing;
mod members;
mod plan;
mod receipt;
mod refusals;
mod rotation;
mod run;
mod steps;
mod turn;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::issue::IssueOptions;
use crate::io::remote::{Ssh, Transport};
use crate::io::store::Store;
use crate::model::cluster::Cluster;
use crate::ops::rotate::RotateOptions;
use crate::report::{Finding, Policy, Report, Step};
use run::Run;

/// Issues what a cluster file asks, installs it, restarts what must be, and changes etcd's members.
///
/// ```no_run
/// # async fn example() -> Result<(), certspan::Error> {
/// use certspan::{Apply, Cluster, Ssh, Store};
///
/// let cluster = Cluster::load("cluster.toml")?;
/// let apply = Apply::new(&cluster, Store::new("certs")).transport(Ssh::new().program("/usr/bin/certspan"));
/// let receipt = apply.run(|_plan| Ok(true)).await?;
/// assert!(receipt.ok, "{receipt}");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Apply {
    cluster: Cluster,
    store: Store,
    /// With none, [`Ssh`] for every node but this host.
    transport: Option<Arc<dyn Transport>>,
    issue: IssueOptions,
    wait: Duration,
    files_only: bool,
    replaces_installed: bool,
    policy: Policy,
    on_step: Arc<dyn Fn(&Step) + Send + Sync>,
}

impl Apply {
    /// It reaches the hosts by [`Ssh::new`], so the running program must be `certspan` unless
    /// [`Self::transport`] says otherwise.
    pub fn new(cluster: &Cluster, store: Store) -> Self {
        Self {
            cluster: cluster.clone(),
            store,
            transport: None,
            issue: IssueOptions::at(Timestamp::now()),
            wait: Duration::from_secs(180),
            files_only: false,
            replaces_installed: false,
            policy: Policy::default(),
            on_step: Arc::new(|_| {}),
        }
    }

    /// The way to every host.
    pub fn transport(mut self, transport: impl Transport + 'static) -> Self {
        self.transport = Some(Arc::new(transport));
        self
    }

    /// What to issue. Its `only` narrows the hosts that are changed too, and its `now` is ignored.
    pub fn issue(mut self, options: IssueOptions) -> Self {
        self.issue = options;
        self
    }

    /// How long one step may take to be proved; three minutes by default.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait.min(Duration::from_secs(86_400));
        self
    }

    /// Installs the files, and leaves servers and members alone. The receipt says what is left.
    pub fn files_only(mut self) -> Self {
        self.files_only = true;
        self
    }

    /// Goes on where the nodes have CAs or shared keys that the store lacks, and so cuts off
    /// whatever relies on those.
    pub fn replace_installed(mut self) -> Self {
        self.replaces_installed = true;
        self
    }

    /// What fails the receipt. A finding about a host or a setting that it ignores stops nothing.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// Called as each step begins.
    pub fn on_step(mut self, tell: impl Fn(&Step) + Send + Sync + 'static) -> Self {
        self.on_step = Arc::new(tell);
        self
    }

    /// Looks at every host, shows `confirm` the plan, and carries it out if that says yes.
    ///
    /// It returns the receipt, or else the plan. What stopped it is a finding of that. With nothing
    /// to do, `confirm` is not called. It is called again if a cluster that was down turns out to
    /// need more. Dropping the future is as safe as a kill.
    pub async fn run(
        &self,
        mut confirm: impl FnMut(&Report) -> Result<bool, Error> + Send,
    ) -> Result<Report, Error> {
        let mut run = Run::new(self, "apply", &mut confirm)?;
        let outcome = run.apply().await;
        run.end(outcome).await
    }

    /// The same, and then every stage of a CA's rotation, each applied and proved before the next.
    /// It continues one that is under way. With `until`, it stops after that stage.
    pub async fn rotate(
        &self,
        options: &RotateOptions,
        until: Option<u8>,
        mut confirm: impl FnMut(&Report) -> Result<bool, Error> + Send,
    ) -> Result<Report, Error> {
        let mut run = Run::new(self, "ca rotate", &mut confirm)?;
        let outcome = run.rotate(options, until).await;
        run.end(outcome).await
    }

    fn way(&self) -> Arc<dyn Transport> {
        self.transport
            .clone()
            .unwrap_or_else(|| Arc::new(Ssh::new()))
    }
}

impl fmt::Debug for Apply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Apply").field("cluster", &self.cluster)).finish_non_exhaustive()
    }
}

/// Why a run ends early.
enum Stop {
    /// For a reason that lies with the cluster.
    Found(Vec<Finding>),
    /// With this plan.
    Declined(Box<Report>),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Box<Finding>> for Stop {
    fn from(finding: Box<Finding>) -> Self {
        Self::Found(vec![*finding])
    }
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self::Found(vec![finding])
    }
}

/// Stops if there is any.
fn stop_at(findings: Vec<Finding>) -> Result<(), Stop> {
    match findings.is_empty() {
        true => Ok(()),
        false => Err(Stop::Found(findings)),
    }
}
