//! `certspan plan`

use certspan::Error;

use super::issue::WorkArgs;
use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report};

/// Say what `issue` would do, and why, without writing anything
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan plan
  certspan plan --check --at +30d   exit 1 if anything falls due within 30 days")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    /// Exit 1 if there is work to do
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let cluster = args.paths.cluster()?;
    let options = args.work.options(args.time.time())?;
    let report = certspan::plan(&cluster, &args.paths.store().read()?, &options)?;
    let has_work = report.changes().next().is_some();
    let status = print_report(report, &args.report, Some(&args.paths))?;
    Ok(if args.check && has_work {
        Status::Failed
    } else {
        status
    })
}
