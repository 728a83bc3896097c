//! `certspan ca status`

use certspan::Error;

use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report, remark_on_interruption};

/// Show each CA, its expiry, and the stage of any rotation
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan ca status
  certspan ca status --at +1y --fail-on warning   exit 1 if a CA will be due by then")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    remark_on_interruption(&args.paths);
    let report = certspan::ca_status(
        &args.paths.cluster()?,
        &args.paths.store().read()?,
        args.time.time(),
    )?;
    print_report(report, &args.report, Some(&args.paths))
}
