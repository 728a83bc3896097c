//! `certspan preflight`

use std::time::Duration;

use certspan::{Error, Validation, parse_duration};

use super::validate::HostArgs;
use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report, remark};
use crate::runtime::block_on;

/// On a node, before its servers start: check the host, and rehearse with the other nodes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan preflight              check this host's addresses, files, ports, names and proxy
  certspan preflight --wait 2m    on every node, in any order: also dial each other
  certspan preflight --wait 2m --format json > cp1.json    to merge with `certspan report`")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    /// Rehearse, waiting at most this long for the other nodes
    #[arg(long, value_name = "SPAN", value_parser = parse_duration)]
    wait: Option<Duration>,

    #[command(flatten)]
    host: HostArgs,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let validation = Validation::of_cluster(&args.paths.cluster()?).store(args.paths.store());
    let validation = args
        .host
        .apply(validation)
        .at(args.time.time())
        .wait(args.wait.unwrap_or_default());
    let report = block_on(validation.preflight(|peers| match peers {
        [] => remark("listening; there is no other node to wait for"),
        [_, _, _, _, _, _, ..] => remark(&format!("listening; waiting for {} nodes", peers.len())),
        _ => remark(&format!("listening; waiting for {}", peers.join(", "))),
    }))?;
    print_report(report, &args.report, Some(&args.paths))
}
