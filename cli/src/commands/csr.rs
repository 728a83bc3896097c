//! `certspan csr`

use std::path::{Path, PathBuf};

use certspan::{Cluster, Error, Inventory};

use crate::options::ClusterArgs;
use crate::output::{Status, print};

/// On a node: make its keys, and requests for `issue --csr`
///
/// The keys go to the cluster file's `install-dir` if that is absolute, else to DIR/nodes/NAME.
/// A key that is already there is used again.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan csr --node cp1                  on cp1: write keys, and csr/cp1/*.csr
  certspan issue --csr csr                 where the CAs are: sign them
  certspan csr --node cp1 --install cp1    on cp1: take in a copy of certs/nodes/cp1")]
pub(crate) struct Args {
    #[command(flatten)]
    paths: ClusterArgs,

    /// Which node this host is
    #[arg(long, value_name = "NAME")]
    node: String,

    /// Where the requests go, as NODE/NAME.csr
    #[arg(short, long, value_name = "DIR", default_value = "csr")]
    out: PathBuf,

    /// Make new keys; those in use stay until --install
    #[arg(long)]
    rekey: bool,

    /// Install the folder that `issue` made for this node, pairing each certificate with its key
    #[arg(long, value_name = "DIR", conflicts_with_all = ["out", "rekey"])]
    install: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let cluster = args.paths.cluster()?;
    let dir = cluster.node_dir(&args.node, &args.paths.store())?;
    let before = match dir.exists() {
        true => Inventory::load(&dir)?,
        false => Inventory::new(),
    };
    print(&match &args.install {
        Some(issued) => {
            let issued = Inventory::load(issued)?;
            let after = certspan::install_certificates(&cluster, &args.node, &before, &issued)?;
            receipt(&dir, &after.save(&dir, &before)?)
        }
        None => request(args, &cluster, &dir, &before)?,
    })?;
    Ok(Status::Passed)
}

fn request(
    args: &Args,
    cluster: &Cluster,
    dir: &Path,
    before: &Inventory,
) -> Result<String, Error> {
    let made = certspan::request_certificates(cluster, &args.node, before, args.rekey)?;
    let keys = made.folder.save(dir, before)?;
    let requests = made.requests.save(&args.out, &Inventory::new())?;
    Ok(format!(
        "{}{}
Next
  1. Take the requests, which hold no secret, to where the CAs are, and sign them:
       certspan issue --csr DIR
  2. Bring this node's folder of the store back here, and install it:
       certspan csr --node {} --install FOLDER
",
        receipt(dir, &keys),
        receipt(&args.out, &requests),
        args.node.trim()
    ))
}

fn receipt(dir: &Path, written: &[String]) -> String {
    if written.is_empty() {
        return format!("nothing to change in {}\n", dir.display());
    }
    (written.iter())
        .map(|path| format!("wrote {}\n", dir.join(path).display()))
        .collect()
}
