//! `certspan adopt`

use std::path::{Path, PathBuf};

use certspan::{Adopt, Adoption, Error, read_file};
use zeroize::Zeroizing;

use super::ca::import::passphrase;
use super::init::write_new;
use crate::options::{ClusterArgs, DEFAULT_FILE, ReportArgs};
use crate::output::{Status, ask, change_store, remark};
use crate::runtime::block_on;

/// Write the cluster file and the store of a running cluster that another tool made
#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing on the hosts. It fetches their certificates and keys, and their CAs' keys.

Examples:
  certspan adopt --ssh e1 --ssh e2 --ssh e3 --ca-key ca-key.pem
  sudo certspan adopt              a cluster whose one member is this host")]
pub(crate) struct Args {
    /// A host, through ssh and `sudo -n`; name every member (repeatable) [default: this host]
    #[arg(long, value_name = "HOST")]
    ssh: Vec<String>,

    /// The cluster's name
    #[arg(long, default_value = "cluster")]
    name: String,

    /// The key of a CA that no host has (repeatable) [default: ask]
    #[arg(long, value_name = "FILE")]
    ca_key: Vec<PathBuf>,

    /// A file whose first line opens an encrypted key [default: $CERTSPAN_PASSPHRASE, or ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let file = args.paths.file.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
    let profile_name = format!(
        "{}.profile.toml",
        file.file_stem().unwrap_or_default().display()
    );
    let (profile_file, store) = (file.with_file_name(&profile_name), args.paths.store());
    let has_files = store.read()?.iter().next().is_some();
    let mut taken = [file, &profile_file]
        .into_iter()
        .filter(|path| path.exists())
        .chain(has_files.then(|| store.dir()));
    if let Some(path) = taken.next() {
        return Err(Error::argument(
            format!("{} already exists", path.display()),
            "move it aside, or name others with --file and --dir",
        ));
    }
    let adoption = adopt(
        args,
        args.ssh
            .iter()
            .fold(Adopt::new(&args.name), Adopt::host)
            .profile_file(profile_name),
    )?;
    change_store(&args.paths, &args.report, |_| {
        adoption
            .profile
            .iter()
            .try_for_each(|text| write_new(&profile_file, text))?;
        write_new(file, &adoption.cluster_file)?;
        let also = adoption.profile.map_or(String::new(), |_| {
            format!(" and {}", profile_file.display())
        });
        remark(&format!("Wrote {}{also}.", file.display()));
        Ok(adoption.outcome)
    })
}

/// Asks for each key that turns out to be needed.
fn adopt(args: &Args, adopt: Adopt) -> Result<Adoption, Error> {
    let with_key = |adopt: Adopt, path: &Path| {
        let key = Zeroizing::new(read_file(path)?);
        adopt.ca_key(&path.to_string_lossy(), &key, || {
            passphrase(args.passphrase_file.as_deref(), path)
        })
    };
    let mut adopt = args
        .ca_key
        .iter()
        .try_fold(adopt, |adopt, path| with_key(adopt, path))?;
    loop {
        let outcome = block_on(adopt.run());
        let Err(Error::CaKeyNeeded { subject, .. }) = &outcome else {
            return outcome;
        };
        match ask(&format!(
            "No host has the key of the CA {subject:?}. Its file:"
        ))? {
            Some(path) if !path.is_empty() => adopt = with_key(adopt, path.as_ref())?,
            _ => return outcome,
        }
    }
}
