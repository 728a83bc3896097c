//! `certspan ca csr`

use std::cell::OnceCell;

use certspan::{Error, Timestamp};

use crate::options::ClusterArgs;
use crate::output::{Status, print, remark};

/// Print a request for an intermediate CA, for an offline root to sign
///
/// Without --key, the key is made in the store and stays there. `ca import NAME --cert FILE` takes the answer.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan ca csr etcd > etcd.csr
  certspan ca import etcd --cert etcd-chain.crt")]
pub(crate) struct Args {
    /// The CA's name in the profile
    name: String,

    /// Ask for the key that is held at this URI, instead of making one
    #[arg(long, value_name = "URI")]
    key: Option<String>,

    #[command(flatten)]
    paths: ClusterArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, request) = (args.paths.cluster()?, OnceCell::new());
    let change = |files: &_| {
        let (outcome, pem) = match &args.key {
            Some(uri) => {
                certspan::request_ca_on(&cluster, files, &args.name, uri, Timestamp::now())
            }
            None => certspan::request_ca(&cluster, files, &args.name, Timestamp::now()),
        }?;
        request.get_or_init(|| pem);
        Ok(outcome)
    };
    args.paths
        .store()
        .update_and_announce(change, |mut report| {
            print(request.get().map_or("", String::as_str))?;
            report.point_commands_at(args.paths.file.as_deref(), args.paths.dir.as_deref());
            remark(report.to_string().trim_end());
            Ok(Status::Passed)
        })
}
