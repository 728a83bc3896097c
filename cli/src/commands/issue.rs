//! `certspan issue`

use std::path::{Path, PathBuf};

use certspan::{Cluster, Error, Inventory, IssueOptions, Timestamp};

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, change_store};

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

    /// Go on although this host's install-dir holds a CA or shared key that the store lacks
    #[arg(long)]
    pub(crate) replace_installed: bool,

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

    /// Sign the requests that `certspan csr` made, taking only the public key from each
    #[arg(long, value_name = "DIR")]
    csr: Option<PathBuf>,

    /// Take the answers to the requests that an earlier run wrote to requests/ in the store
    #[arg(long, value_name = "DIR")]
    signed: Option<PathBuf>,

    /// Drop SANs that came with an adopted folder and are not in the cluster file
    #[arg(long)]
    drop_sans: bool,
}

impl WorkArgs {
    pub(crate) fn check_this_host(
        &self,
        cluster: &Cluster,
        files: &Inventory,
        now: Timestamp,
    ) -> Result<(), Error> {
        match self.replace_installed {
            true => Ok(()),
            false => certspan::refuse_to_replace_installed(cluster, files, now),
        }
    }

    pub(crate) fn options(&self, now: Timestamp) -> Result<IssueOptions, Error> {
        let mut options = IssueOptions::at(now);
        options.create_ca = self.create_ca;
        options.renew = self.renew;
        options.rekey = self.rekey;
        options.only.clone_from(&self.only);
        options.replace.clone_from(&self.replace);
        options.drop_sans = self.drop_sans;
        options.signed = answers(self.signed.as_deref())?;
        if let Some(dir) = &self.csr {
            options.requests = Inventory::load(dir)?;
            if !(options.requests.iter()).any(|(path, _)| path.ends_with(".csr")) {
                let cause = format!("{} holds no request", dir.display());
                return Err(Error::argument(
                    cause,
                    "name the folder that `certspan csr` wrote",
                ));
            }
        }
        Ok(options)
    }
}

/// The files of `--signed`.
pub(crate) fn answers(dir: Option<&Path>) -> Result<Inventory, Error> {
    let Some(dir) = dir else {
        return Ok(Inventory::new());
    };
    let files = Inventory::load(dir)?;
    if files.iter().next().is_none() {
        let cause = format!("{} holds no file that can be read", dir.display());
        return Err(Error::argument(
            cause,
            "name the folder with the CA's answers",
        ));
    }
    Ok(files)
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let cluster = args.paths.cluster()?;
    let options = args.work.options(Timestamp::now())?;
    change_store(&args.paths, &args.report, |files| {
        args.work.check_this_host(&cluster, files, options.now)?;
        certspan::issue(&cluster, files, &options)
    })
}
