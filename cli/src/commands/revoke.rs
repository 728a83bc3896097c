//! `certspan revoke`

use certspan::{Error, IssueOptions, Timestamp};

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, print_report};

/// Revoke all that a node or client ever had, or one serial, and write new revocation lists
#[derive(clap::Args)]
#[command(after_help = "\
A holder that is still in the cluster file gets a new key and certificate. To be rid of one for
good, set `retired = true` on it and run `certspan issue`. Kubernetes ignores revocation lists.

Examples:
  certspan revoke backup
  certspan revoke 4f:1c:9a:02:77:b0:e3:55:10:8d:2e:61:c4:09:aa:3b")]
pub(crate) struct Args {
    /// A node's or client's name, or a serial in hex
    #[arg(value_name = "NODE|CLIENT|SERIAL")]
    target: String,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, options) = (args.paths.cluster()?, IssueOptions::at(Timestamp::now()));
    let report = (args.paths.store())
        .update(|files| certspan::revoke(&cluster, files, &args.target, &options))?;
    print_report(report, &args.report, Some(&args.paths))
}
