//! A Kubernetes operator that keeps etcd's Secrets in step with the control-plane Nodes.
//!
//! Usage: `operator CLUSTER_FILE [--create-ca | INSTALLER_STORE]`. It works in the namespace of its
//! kubeconfig or service account, under the RBAC in `rbac.yaml`. docs/operator.md says what it keeps.

mod api;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use certspan::operator::Reconciler;
use certspan::{IssueOptions, Report, Store, Timestamp, Tracker, Validation};
use futures_util::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tracing::{error, info, warn};

use api::Kubernetes;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: operator CLUSTER_FILE [--create-ca | INSTALLER_STORE]";

/// Endpoints can break while no object changes, so rounds also run on a timer.
const INTERVAL: Duration = Duration::from_secs(60);
const BURST: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).init();
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error}");
            ExitCode::from(2)
        }
    }
}

async fn run() -> Result<()> {
    let (flags, paths): (Vec<_>, Vec<_>) =
        (std::env::args_os().skip(1)).partition(|word| word == "--create-ca");
    let mut paths = paths.into_iter().map(PathBuf::from);
    let (file, seed) = (paths.next().ok_or(USAGE)?, paths.next());
    if let Some(path) = seed.as_ref().filter(|path| !path.join("ca").is_dir()) {
        return Err(format!("{} is not a store; {USAGE}", path.display()).into());
    }
    let mut operator = Operator {
        file,
        seed: seed.map(Store::new),
        create_ca: !flags.is_empty(),
        kubernetes: Kubernetes::connect().await?,
        faults: Tracker::new(),
        live: None,
    };
    let first = operator.reconciler()?;
    let mut changes = operator.kubernetes.changes(&first.selector());
    let mut terminate = signal(SignalKind::terminate())?;
    let rounds = async {
        let (mut last, mut told) = (None, None);
        loop {
            let outcome = operator.round().await.map_err(|error| error.to_string());
            if let Err(error) = &outcome {
                warn!("trying again: {error}");
                // A conflict passes with the next round; what lasts is worth one Event.
                if last.as_ref() == Some(error) && told != last {
                    let (api, cluster) = (&operator.kubernetes, first.name());
                    let event = api.event(cluster, "round-failed", error, true);
                    told = event.await.ok().and(last);
                }
            } else {
                told = None;
            }
            last = outcome.clone().err();
            let pause = outcome.unwrap_or(RETRY);
            let _ = timeout(pause, changes.next()).await;
            // One round serves a whole burst.
            let _ = timeout(BURST, changes.by_ref().count()).await;
        }
    };
    // A round can be cut off anywhere: the next one finishes its writes.
    tokio::select! { _ = terminate.recv() => Ok(()), never = rounds => never }
}

struct Operator {
    file: PathBuf,
    seed: Option<Store>,
    create_ca: bool,
    kubernetes: Kubernetes,
    faults: Tracker,
    live: Option<Report>,
}

impl Operator {
    /// Returns how long the next round may wait.
    async fn round(&mut self) -> Result<Duration> {
        let reconciler = self.reconciler()?;
        let mut observed = self.kubernetes.observe(&reconciler.selector()).await?;
        observed.live = self.live.take();
        observed.seed = self.seed.as_ref().map(Store::read).transpose()?;
        let mut options = IssueOptions::at(Timestamp::now());
        options.create_ca = self.create_ca;
        let decide = move || reconciler.reconcile(&observed, &options);
        let round = tokio::task::spawn_blocking(decide).await??;
        for write in &round.writes {
            self.kubernetes.write(write).await?;
            info!("done: {write}");
        }

        let validation = Validation::of_cluster(&round.cluster).inventory(round.inventory);
        let live = validation.from_outside().run().await?;
        // What could not be published is told again in the next round.
        let mut faults = self.faults.clone();
        for change in faults.update(round.report.findings.iter().chain(&live.findings)) {
            self.kubernetes
                .publish(round.cluster.name(), &change)
                .await?;
        }
        info!(writes = round.writes.len(), ok = live.ok, "round ended");
        (self.faults, self.live) = (faults, Some(live));
        let renewal = round
            .report
            .next_renewal
            .map(|at| at.since(Timestamp::now()));
        Ok(renewal.unwrap_or(INTERVAL).clamp(RETRY, INTERVAL))
    }

    /// Read afresh, since a mounted ConfigMap changes under a running pod.
    fn reconciler(&self) -> Result<Reconciler> {
        let name = self.file.to_string_lossy();
        let text = std::fs::read(&self.file).map_err(|error| format!("{name}: {error}"))?;
        Ok(Reconciler::parse(&name, text)?)
    }
}
