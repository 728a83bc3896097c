//! `certspan ca csr`

use certspan::{Error, Timestamp};

use crate::options::ClusterArgs;
use crate::output::{Status, print, remark};

/// Print a request for an intermediate CA, for an offline root to sign
///
/// The key is made in the store and stays there. `ca import NAME --cert FILE` takes the answer.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan ca csr etcd > etcd.csr
  certspan ca import etcd --cert etcd-chain.crt")]
pub(crate) struct Args {
    /// The CA's name in the profile
    name: String,

    #[command(flatten)]
    paths: ClusterArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, mut request) = (args.paths.cluster()?, String::new());
    let mut report = args.paths.store().update(|files| {
        let (outcome, pem) = certspan::request_ca(&cluster, files, &args.name, Timestamp::now())?;
        request = pem;
        Ok(outcome)
    })?;
    print(&request)?;
    report.point_commands_at(args.paths.file.as_deref(), args.paths.dir.as_deref());
    remark(report.to_string().trim_end());
    Ok(Status::Passed)
}
