//! `certspan plan`

use certspan::{Error, Report};

use super::issue::WorkArgs;
use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report};

/// Say what `issue` would do, and why, without writing anything
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan plan
  certspan plan --check --at +30d   exit 1 if anything falls due within 30 days
  certspan plan --last              the steps of the last change again")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    /// Exit 1 if there is work to do
    #[arg(long)]
    check: bool,

    /// Print the last change and its steps again
    #[arg(long, conflicts_with_all = ["check", "WorkArgs", "at"])]
    last: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let store = args.paths.store();
    if args.last {
        let report = store.last_change()?.ok_or_else(|| {
            let cause = format!("{} has kept no change's steps", store.dir().display());
            Error::argument(cause, "check --dir")
        })?;
        return print_report(report, &args.report, Some(&args.paths));
    }
    // A store that is half changed would give a plan for neither half.
    let report = store.interrupted().map_or_else(|| plan(args), Ok)?;
    let has_work = report.interrupted.is_some() || report.changes().next().is_some();
    let status = print_report(report, &args.report, Some(&args.paths))?;
    Ok(if args.check && has_work {
        Status::Failed
    } else {
        status
    })
}

fn plan(args: &Args) -> Result<Report, Error> {
    let (cluster, files) = (args.paths.cluster()?, args.paths.store().read()?);
    let options = args.work.options(args.time.time())?;
    args.work.check_this_host(&cluster, &files, options.now)?;
    let mut report = certspan::plan(&cluster, &files, &options)?;
    let command = (report.steps.first_mut()).and_then(|step| step.command.as_mut());
    if let Some(command) = command.filter(|_| args.work.replace_installed) {
        command.push_str(" --replace-installed");
    }
    Ok(report)
}
