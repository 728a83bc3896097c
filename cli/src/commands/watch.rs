//! `certspan watch`

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use certspan::{Error, Watch, parse_duration};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::validate::DialArgs;
use crate::options::PolicyArgs;
use crate::output::{Status, remark};
use crate::runtime;

/// Validate on a timer, and serve Prometheus metrics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan watch                          metrics at http://127.0.0.1:9793/metrics
  certspan watch --listen 0.0.0.0:9793 --interval 5m

Every round reads the cluster file and the certificates afresh. SIGTERM ends it with status 0.")]
pub(crate) struct Args {
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9793", value_parser = parse_listen)]
    listen: SocketAddr,

    /// The time between rounds
    #[arg(long, value_name = "SPAN", default_value = "1m", value_parser = parse_duration)]
    interval: Duration,

    #[command(flatten)]
    dial: DialArgs,

    #[command(flatten)]
    policy: PolicyArgs,
}

pub(crate) fn run(args: Args) -> Result<Status, Error> {
    // A round that is blocked outlives the command.
    let args: &'static Args = Box::leak(Box::new(args));
    let rounds: &'static Runtime = Box::leak(Box::new(runtime::start()?));
    let round = || async {
        let reading = apart(|| args.dial.validation());
        let validation = (timeout(READING, reading).await).unwrap_or_else(|_| Err(blocked()))?;
        let validation = validation.policy(args.policy.policy());
        let mut report = apart(move || rounds.block_on(validation.run())).await?;
        let paths = &args.dial.paths;
        report.point_commands_at(paths.file.as_deref(), paths.dir.as_deref());
        Ok(report)
    };
    runtime::block_on(async {
        let listen_for = |kind| signal(kind).map_err(Error::io("listen for", "signals".as_ref()));
        let mut terminate = listen_for(SignalKind::terminate())?;
        let mut interrupt = listen_for(SignalKind::interrupt())?;
        let watch = Watch::bind(args.listen).await?;
        remark(&format!("serving http://{}/metrics", watch.address()));
        tokio::select! {
            ended = watch.run(args.interval, round, remark) => match ended? {},
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        remark("stopped");
        Ok(Status::Passed)
    })
}

/// On another thread, since a file system that hangs must not take the metrics and signals along.
async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    // Dropping the set cancels work that has not begun.
    let mut set = JoinSet::new();
    set.spawn_blocking(work);
    let ended = set.join_next().await.and_then(Result::ok);
    ended.unwrap_or_else(|| {
        Err(Error::io("finish", "a round".as_ref())(
            ErrorKind::Interrupted.into(),
        ))
    })
}

fn blocked() -> Error {
    Error::argument(
        "the cluster file, or a file that a flag names, was not read within 5 seconds",
        "see that it is a regular file, and that its file system answers",
    )
}

const READING: Duration = Duration::from_secs(5);

/// Also takes the forms that Go programs do: `:9793` and `localhost:9793`.
fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    (address.parse()).map_err(|_| "write it like 127.0.0.1:9793, [::]:9793 or :9793")
}
