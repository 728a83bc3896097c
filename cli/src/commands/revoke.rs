//! `certspan revoke`

use std::path::PathBuf;

use certspan::{Error, IssueOptions, Timestamp, read_file};
use zeroize::Zeroizing;

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, change_store};

/// Revoke all that a node or client ever had, or one serial, and write new revocation lists
#[derive(clap::Args)]
#[command(after_help = "\
A holder that is still in the cluster file gets a new key and certificate. To be rid of one for
good, set `retired = true` on it and run `certspan issue`. Kubernetes ignores revocation lists.

Examples:
  certspan revoke backup
  certspan revoke 4f:1c:9a:02:77:b0:e3:55:10:8d:2e:61:c4:09:aa:3b
  certspan revoke --cert leaked.crt")]
pub(crate) struct Args {
    /// A node's or client's name, or a serial in hex
    #[arg(value_name = "NODE|CLIENT|SERIAL", required_unless_present = "cert")]
    target: Option<String>,

    /// Revoke the certificate in this file, even if the store does not remember it
    #[arg(long, value_name = "FILE", conflicts_with = "target")]
    cert: Option<PathBuf>,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, options) = (args.paths.cluster()?, IssueOptions::at(Timestamp::now()));
    let Some(path) = &args.cert else {
        let target = args.target.as_deref().unwrap_or_default();
        let revoke = |files: &_| certspan::revoke(&cluster, files, target, &options);
        return change_store(&args.paths, &args.report, revoke);
    };
    let (name, bytes) = (path.to_string_lossy(), Zeroizing::new(read_file(path)?));
    change_store(&args.paths, &args.report, |files| {
        certspan::revoke_certificate(&cluster, files, &name, &bytes, &options)
    })
}
