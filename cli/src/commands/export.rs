//! `certspan export`

use certspan::{Error, ExportOptions};
use clap::Subcommand;

use crate::options::ClusterArgs;
use crate::output::{Status, print};

/// Print the store in another form
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    form: Form,
}

#[derive(Subcommand)]
enum Form {
    /// Print Kubernetes Secrets and ConfigMaps, with the leaves' keys but no CA's
    #[command(after_help = "\
Examples:
  certspan export secrets --namespace etcd | kubectl apply --server-side -f -
  certspan export secrets --only backup")]
    Secrets {
        #[command(flatten)]
        paths: ClusterArgs,

        /// The objects' namespace [default: the profile's, or else kubectl's]
        #[arg(short, long)]
        namespace: Option<String>,

        /// Only this node's or client's files (repeatable)
        #[arg(long, value_name = "NODE")]
        only: Vec<String>,
    },
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let Form::Secrets {
        paths,
        namespace,
        only,
    } = &args.form;
    let mut options = ExportOptions::default();
    options.namespace.clone_from(namespace);
    options.only.clone_from(only);
    if paths.store().interrupted().is_some() {
        let cause = "a change to the store was interrupted, so its folders may not agree";
        return Err(Error::argument(cause, "finish it with `certspan issue`"));
    }
    let (cluster, files) = (paths.cluster()?, paths.store().read()?);
    print(&certspan::export_secrets(&cluster, &files, &options)?)?;
    Ok(Status::Passed)
}
