//! Validating on a timer, and serving the result to Prometheus.

mod http;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use crate::base::error::Error;
use crate::base::text::{count, join, printable};
use crate::base::timestamp::DAY;
use crate::report::{Metrics, Report, Tracker};

/// Serves `/metrics` and `/healthz` for a check that runs again and again.
///
/// ```no_run
/// # async fn example(validation: certspan::Validation) -> Result<(), certspan::Error> {
/// use std::time::Duration;
///
/// let watch = certspan::Watch::bind(([127, 0, 0, 1], 9793).into()).await?;
/// let round = || validation.run();
/// match watch.run(Duration::from_secs(60), round, |line| eprintln!("{line}")).await? {}
/// # }
/// ```
#[derive(Debug)]
pub struct Watch {
    listener: TcpListener,
    address: SocketAddr,
}

impl Watch {
    /// Takes the address. Port 0 picks a free port.
    pub async fn bind(address: SocketAddr) -> Result<Self, Error> {
        let name = address.to_string();
        let refused = || Error::io("listen on", name.as_ref());
        let listener = TcpListener::bind(address).await.map_err(refused())?;
        let address = listener.local_addr().map_err(refused())?;
        Ok(Self { listener, address })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts a `round` now and then `every` so often, and tells `log` when a fault starts or
    /// ends. It runs until the future is dropped.
    ///
    /// An error in the first round is returned, since it is most likely a mistake in the setup. A
    /// later one is logged, and takes that round's place in the metrics.
    pub async fn run<Round: Future<Output = Result<Report, Error>>>(
        self,
        every: Duration,
        mut round: impl FnMut() -> Round,
        mut log: impl FnMut(&str),
    ) -> Result<Infallible, Error> {
        if every.is_zero() || every.as_secs() > 365 * DAY {
            let cause = "the interval must be longer than zero, and at most a year";
            return Err(Error::argument(cause, "give one like 1m"));
        }
        let (publish, page) = watch::channel(None);
        let rounds = async {
            let mut history = History::default();
            let mut timer = interval(every);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                timer.tick().await;
                let outcome = match round().await {
                    Err(error) if history.rounds == 0 => return Err(error),
                    outcome => outcome,
                };
                let lines = history.record(&outcome);
                publish.send_replace(Some(Arc::from(history.metrics(&outcome, every))));
                lines.iter().for_each(|line| log(line));
            }
        };
        tokio::select! {
            ended = rounds => ended,
            never = http::serve(self.listener, page) => Ok(never),
        }
    }
}

#[derive(Default)]
struct History {
    rounds: i64,
    cluster: Option<String>,
    faults: Tracker,
    /// Why the last round could not run.
    failure: Option<String>,
}

impl History {
    /// Returns the lines to log.
    fn record(&mut self, outcome: &Result<Report, Error>) -> Vec<String> {
        self.rounds += 1;
        let report = match outcome {
            Ok(report) => report,
            // Nothing was seen, so no fault has ended.
            Err(error) => {
                let why = join(error.to_string().lines().map(str::trim), "; ");
                let line = format!("started: cannot validate: {}", printable(&why));
                let is_news = self.failure.replace(why.clone()) != Some(why);
                return Vec::from_iter(is_news.then_some(line));
            }
        };
        self.cluster.clone_from(&report.cluster);
        let mut lines =
            Vec::from_iter(self.failure.take().map(|_| "ended: cannot validate".into()));
        if self.rounds == 1 {
            lines.push(format!(
                "watching {}; {} not checked",
                count(report.links.len(), "link"),
                report.skipped.len()
            ));
        }
        let changes = self.faults.update(&report.findings);
        lines.extend(changes.iter().map(ToString::to_string));
        lines
    }

    /// A failed round has no verdicts, so that old ones cannot pass for current.
    fn metrics(&self, outcome: &Result<Report, Error>, every: Duration) -> String {
        let mut metrics = Metrics::new(self.cluster.as_deref());
        if let Ok(report) = outcome {
            metrics.add_report(report);
        }
        metrics.gauge(
            "watch_round_success",
            "Whether the last round could run, whatever it found.",
            Some(outcome.is_ok().into()),
        );
        metrics.gauge(
            "watch_rounds_total",
            "Rounds since the start.",
            Some(self.rounds),
        );
        metrics.gauge(
            "watch_interval_seconds",
            "The time between rounds.",
            every.as_secs().try_into().ok(),
        );
        metrics.finish()
    }
}
