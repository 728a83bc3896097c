//! `certspan apply`

use std::time::Duration;

use certspan::{Apply, Cluster, Error, Format, Report, Timestamp, parse_duration};

use super::issue::WorkArgs;
use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, ask, print_report, remark};
use crate::runtime::block_on;

/// Issue, install over SSH, restart what must be and change members, proving each step
#[derive(clap::Args)]
#[command(after_help = "\
It does only what is missing, so after any interruption the same command finishes the job.

Examples:
  certspan apply --create-ca       a new cluster
  certspan apply --dry-run         after editing the cluster file: only show the plan
  certspan apply --yes             from a timer: renew what is due
  certspan apply --replace cp2     cp2 was rebuilt, and has no data")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    consent: ConsentArgs,

    /// Install the files, and leave servers and members alone
    #[arg(long)]
    files_only: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    report: ReportArgs,
}

/// What `apply` takes, and so `ca rotate --apply` too.
#[derive(clap::Args)]
pub(crate) struct ConsentArgs {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Look at the hosts and show the plan, but change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    /// How long one step may take to be proved [default: 3m]
    #[arg(long, value_name = "SPAN", value_parser = parse_duration)]
    wait: Option<Duration>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (apply, mut asker) =
        args.consent
            .prepare(&args.paths.cluster()?, &args.paths, &args.report);
    let mut apply = apply.issue(args.work.options(Timestamp::now())?);
    if args.files_only {
        apply = apply.files_only();
    }
    if args.work.replace_installed {
        apply = apply.replace_installed();
    }
    let report = block_on(apply.run(|plan| asker.confirm(plan)))?;
    asker.conclude(report)
}

pub(crate) struct Asker<'a> {
    consent: &'a ConsentArgs,
    paths: &'a ClusterArgs,
    report: &'a ReportArgs,
}

impl ConsentArgs {
    pub(crate) fn prepare<'a>(
        &'a self,
        cluster: &Cluster,
        paths: &'a ClusterArgs,
        report: &'a ReportArgs,
    ) -> (Apply, Asker<'a>) {
        let apply = Apply::new(cluster, paths.store()).policy(report.policy());
        let apply = self.wait.into_iter().fold(apply, Apply::wait);
        let apply = apply.on_step(|step| {
            remark(&format!(
                "-> {}",
                step.text.escape_debug().to_string().replace("\\'", "'")
            ))
        });
        (
            apply,
            Asker {
                consent: self,
                paths,
                report,
            },
        )
    }

    pub(crate) fn refuse_without(&self, flag: &str) -> Result<(), Error> {
        match self.yes || self.dry_run || self.wait.is_some() {
            true => Err(Error::argument(
                format!("--yes, --dry-run and --wait go with {flag}"),
                "add that, or leave them out",
            )),
            false => Ok(()),
        }
    }
}

impl Asker<'_> {
    /// The plan goes to standard error, so that standard output has one report.
    pub(crate) fn confirm(&mut self, plan: &Report) -> Result<bool, Error> {
        if self.consent.dry_run {
            return Ok(false);
        }
        remark(&plan.render(Format::Text));
        if self.consent.yes {
            return Ok(true);
        }
        match ask("Carry this out? [y/N]")? {
            Some(answer) if ["y", "yes"].contains(&answer.to_lowercase().as_str()) => Ok(true),
            Some(_) => Err(Error::argument(
                "the plan was not confirmed",
                "answer y to carry it out",
            )),
            None => Err(Error::argument(
                "there is no terminal to confirm the plan on",
                "add --yes to carry it out",
            )),
        }
    }

    pub(crate) fn conclude(self, report: Report) -> Result<Status, Error> {
        print_report(report, self.report, Some(self.paths))
    }
}
