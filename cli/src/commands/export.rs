//! `certspan export`

use std::path::{Path, PathBuf};

use certspan::{Cluster, Error, ExportOptions, Inventory};
use clap::Subcommand;

use crate::options::ClusterArgs;
use crate::output::{Status, print};

/// Give the store in another form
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

    /// Write a node's or client's folder in plain, from an encrypted store
    #[command(after_help = "\
Examples:
  certspan export node cp1 /dev/shm/cp1
  certspan export node admin ~/.etcd")]
    Node {
        #[command(flatten)]
        paths: ClusterArgs,

        /// The node or client
        name: String,

        /// Where its files go, outside the store. Other files there stay
        #[arg(value_name = "DIR")]
        out: PathBuf,
    },
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    print(&match &args.form {
        Form::Secrets {
            paths,
            namespace,
            only,
        } => {
            let mut options = ExportOptions::default();
            options.namespace.clone_from(namespace);
            options.only.clone_from(only);
            let (cluster, files) = read(paths)?;
            certspan::export_secrets(&cluster, &files, &options)?
        }
        Form::Node { paths, name, out } => {
            let (cluster, files) = read(paths)?;
            let folder = certspan::export_node(&cluster, &files, name)?;
            refuse_inside(paths.store().dir(), out)?;
            let written = folder.save(out, &Inventory::new())?;
            format!("wrote {} files to {}\n", written.len(), out.display())
        }
    })?;
    Ok(Status::Passed)
}

fn read(paths: &ClusterArgs) -> Result<(Cluster, Inventory), Error> {
    if paths.store().interrupted().is_some() {
        let cause = "a change to the store was interrupted, so its folders may not agree";
        return Err(Error::argument(cause, "finish it with `certspan issue`"));
    }
    Ok((paths.cluster()?, paths.store().read()?))
}

/// A plain key must not land in the store, or where one of the store's links leads.
fn refuse_inside(store: &Path, out: &Path) -> Result<(), Error> {
    let out = std::path::absolute(out).map_err(Error::io("write", out))?;
    // Each part is resolved in turn, since `..` may follow one that does not exist yet.
    let real = out.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            std::path::Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
        path.canonicalize().unwrap_or(path)
    });
    let parts = std::fs::read_dir(store)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut homes = (parts.chain([store.to_owned()])).filter_map(|path| path.canonicalize().ok());
    match homes.any(|home| real.starts_with(home)) {
        true => Err(Error::argument(
            format!("{} is inside the store", out.display()),
            "name a folder outside it, and outside git",
        )),
        false => Ok(()),
    }
}
