//! `certspan ca rotate`

use std::time::Duration;

use certspan::{Error, RotateOptions, parse_duration};

use super::import::SuppliedArgs;
use crate::commands::apply::ConsentArgs;
use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, change_store, print_report, remark};
use crate::runtime::block_on;

/// Replace a CA with no downtime: all at once with --apply, or else one stage a call
#[derive(clap::Args)]
#[command(after_help = "\
The stages: 1 trust both CAs, 2 sign with the new one, 3 trust only the new one, 4 finish.
Before stages 2 to 4, every listener must show that the last stage is live.

Examples:
  certspan ca rotate --apply                            every CA and every stage, over SSH
  certspan ca rotate                                    every CA; follow the steps, and call again
  certspan ca rotate etcd --cert new.crt --key new.key  begin with a CA of your own
  certspan ca rotate etcd --key vault://transit/etcd    begin with a key that is held elsewhere
  certspan ca rotate --back                             undo the last stage")]
pub(crate) struct Args {
    /// The CA [default: those being rotated, or else all]
    name: Option<String>,

    /// Carry out every stage on the hosts, each proved before the next
    #[arg(long)]
    apply: bool,

    /// With --apply: stop after this stage, so that clients can be given its files
    #[arg(long, value_name = "STAGE", requires = "apply", conflicts_with = "back", value_parser = clap::value_parser!(u8).range(1..=3))]
    until: Option<u8>,

    /// Go on although pods started before Kubernetes' new CA was trusted
    #[arg(long)]
    ignore_pods: bool,

    /// Undo the last stage; with --apply, the whole rotation
    #[arg(long, conflicts_with_all = ["cert", "key"])]
    back: bool,

    /// Make a self-signed CA even in place of an intermediate or of a key that is held elsewhere
    #[arg(long, conflicts_with_all = ["cert", "back"])]
    self_signed: bool,

    /// Go on without evidence from the running servers
    #[arg(long)]
    force: bool,

    /// The answers of a CA that only answers requests
    #[arg(long, value_name = "DIR")]
    signed: Option<std::path::PathBuf>,

    /// How long one dial may take
    #[arg(long, value_name = "SPAN", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    consent: ConsentArgs,

    #[command(flatten)]
    successor: SuppliedArgs,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, store) = (args.paths.cluster()?, args.paths.store());
    let mut options = RotateOptions::default();
    options.name.clone_from(&args.name);
    (options.back, options.force, options.timeout) = (args.back, args.force, args.timeout);
    (options.self_signed, options.ignore_pods) = (args.self_signed, args.ignore_pods);
    options.successor = args.successor.load()?;
    options.key_uri =
        (args.successor.key_uri().map(str::to_owned)).filter(|_| options.successor.is_none());
    options.signed = crate::commands::issue::answers(args.signed.as_deref())?;
    if args.apply {
        let (apply, mut asker) = args.consent.prepare(&cluster, &args.paths, &args.report);
        let report = block_on(apply.rotate(&options, args.until, |plan| asker.confirm(plan)))?;
        return asker.conclude(report);
    }
    args.consent.refuse_without("--apply")?;
    // Running it again after a kill must finish that stage, and not take the next one too.
    let finished = store.finish_and_announce(|report| {
        remark("note: finished an interrupted change, and went no further");
        print_report(report, &args.report, Some(&args.paths))
    })?;
    let rotate = |files: &_| block_on(certspan::rotate_ca(&cluster, files, &options));
    finished.map_or_else(|| change_store(&args.paths, &args.report, rotate), Ok)
}
