//! `certspan watch`

use std::net::SocketAddr;
use std::time::Duration;

use certspan::{Error, Watch, parse_duration};
use tokio::signal::unix::{SignalKind, signal};

use super::validate::DialArgs;
use crate::options::PolicyArgs;
use crate::output::{Status, remark};
use crate::runtime::block_on;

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

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let round = || async {
        let validation = args.dial.validation()?.policy(args.policy.policy());
        let (mut report, paths) = (validation.run().await?, &args.dial.paths);
        report.point_commands_at(paths.file.as_deref(), paths.dir.as_deref());
        Ok(report)
    };
    block_on(async {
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

/// Also takes the forms that Go programs do: `:9793` and `localhost:9793`.
fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    (address.parse()).map_err(|_| "write it like 127.0.0.1:9793, [::]:9793 or :9793")
}
