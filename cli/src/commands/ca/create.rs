//! `certspan ca create`

use certspan::{Error, Timestamp};

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, change_store};

/// Make a self-signed CA on a key that Vault, an HSM or a KMS holds
///
/// The key must exist. The store keeps its URI, and never a token or a PIN.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan ca create etcd --key vault://transit/etcd
  certspan ca create etcd --key 'pkcs11:token=ca;object=etcd?module-path=/usr/lib/hsm.so'
  certspan ca create etcd --key command:/usr/local/bin/kms-sign")]
pub(crate) struct Args {
    /// The CA's name in the profile
    name: String,

    /// Where its key is held: vault://MOUNT/KEY, pkcs11:... or command:PATH
    #[arg(long, value_name = "URI")]
    key: String,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let cluster = args.paths.cluster()?;
    change_store(&args.paths, &args.report, |files| {
        certspan::create_ca(&cluster, files, &args.name, &args.key, Timestamp::now())
    })
}
