//! `certspan issue`

use certspan::{Error, IssueOptions, Timestamp};

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, print_report};

/// Make the store match the cluster file, after proving every link
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan issue --create-ca          the first time
  certspan issue                      after editing the cluster file, or from a timer
  certspan issue --renew --only cp2   renew one node's certificates now")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    report: ReportArgs,
}

/// What `issue` takes, and so `plan` too.
#[derive(clap::Args)]
pub(crate) struct WorkArgs {
    /// Create a CA that is missing; an existing one is never replaced
    #[arg(long)]
    create_ca: bool,

    /// Reissue certificates now, due or not
    #[arg(long)]
    renew: bool,

    /// Reissue certificates with new keys
    #[arg(long)]
    rekey: bool,

    /// Touch only this node's or client's folder (repeatable)
    #[arg(long, value_name = "NODE")]
    only: Vec<String>,

    /// Revoke and rekey a node that was rebuilt (repeatable)
    #[arg(long, value_name = "NODE")]
    replace: Vec<String>,
}

impl WorkArgs {
    pub(crate) fn options(&self, now: Timestamp) -> IssueOptions {
        let mut options = IssueOptions::at(now);
        options.create_ca = self.create_ca;
        options.renew = self.renew;
        options.rekey = self.rekey;
        options.only.clone_from(&self.only);
        options.replace.clone_from(&self.replace);
        options
    }
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let cluster = args.paths.cluster()?;
    let options = args.work.options(Timestamp::now());
    let report = (args.paths.store()).update(|files| certspan::issue(&cluster, files, &options))?;
    print_report(report, &args.report, Some(&args.paths))
}
