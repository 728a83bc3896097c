//! `certspan ca import`

use std::env;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use certspan::{AdoptOptions, Error, Inventory, SuppliedCa, Timestamp, read_file};
use clap::ArgGroup;
use zeroize::Zeroizing;

use crate::options::{ClusterArgs, ReportArgs};
use crate::output::{Status, change_store, remark};

const PASSPHRASE_VARIABLE: &str = "CERTSPAN_PASSPHRASE";

/// Adopt your own root or intermediate CA, or the folder of a running node
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("source").args(["cert", "from"]).required(true),
    after_help = "\
Examples:
  certspan ca import etcd --cert chain.crt --key ca.key
  certspan ca import etcd --cert answer.crt     after `certspan ca csr etcd`
  certspan ca import etcd --cert ca.crt --key vault://transit/etcd
  certspan ca import etcd --cert ca.crt --no-key
  certspan ca import --from /etc/kubernetes     all that kubeadm made"
)]
pub(crate) struct Args {
    /// The CA's name in the profile
    #[arg(required_unless_present = "from")]
    name: Option<String>,

    #[command(flatten)]
    supplied: SuppliedArgs,

    /// A node's folder to adopt whole: CAs, shared keys, certificates and their keys
    #[arg(long, value_name = "DIR", conflicts_with_all = ["name", "key", "no_key"])]
    from: Option<PathBuf>,

    /// Whose folder that is [default: the node that its certificates name]
    #[arg(long, value_name = "NAME", conflicts_with = "cert")]
    node: Option<String>,

    /// Do not keep the folder's SANs that the cluster file has no use for
    #[arg(long, conflicts_with = "cert")]
    drop_sans: bool,

    #[command(flatten)]
    paths: ClusterArgs,

    #[command(flatten)]
    report: ReportArgs,
}

/// The files of a CA that the user brings.
#[derive(clap::Args)]
pub(super) struct SuppliedArgs {
    /// The CA's certificate, with the chain above it if it is an intermediate
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,

    /// Its key: a file, which the store takes in, or the URI of a key that is held elsewhere
    /// [default: the one that `ca csr` asked for]
    #[arg(long, value_name = "FILE|URI")]
    key: Option<PathBuf>,

    /// It only answers requests: `issue` writes them, and takes the answers with --signed
    #[arg(long, requires = "cert", conflicts_with = "key")]
    no_key: bool,

    /// A file whose first line opens an encrypted key [default: $CERTSPAN_PASSPHRASE, or ask]
    #[arg(long, value_name = "FILE", requires = "key")]
    passphrase_file: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let (cluster, now) = (args.paths.cluster()?, Timestamp::now());
    if let Some((name, ca)) = args.name.as_ref().zip(args.supplied.load()?) {
        let import = |files: &_| certspan::import_ca(&cluster, files, name, &ca, now);
        return change_store(&args.paths, &args.report, import);
    }
    let folder = Inventory::load(args.from.clone().unwrap_or_default())?;
    let mut options = AdoptOptions::at(now);
    options.node.clone_from(&args.node);
    options.drop_sans = args.drop_sans;
    change_store(&args.paths, &args.report, |files| {
        certspan::adopt(&cluster, files, &folder, &options)
    })
}

impl SuppliedArgs {
    /// None without `--cert`.
    pub(super) fn load(&self) -> Result<Option<SuppliedCa>, Error> {
        let Some(cert) = &self.cert else {
            return match self.key.is_some() && self.key_uri().is_none() {
                true => Err(Error::argument(
                    "--key names a file, and --cert is not given",
                    "give the CA's certificate too; only a key URI goes without",
                )),
                false => Ok(None),
            };
        };
        let ca = SuppliedCa::parse(&cert.to_string_lossy(), &Zeroizing::new(read_file(cert)?))?;
        let key = match (&self.key, self.key_uri()) {
            (_, Some(uri)) => return Ok(Some(ca.with_key_uri(uri))),
            (Some(key), None) => key,
            (None, _) if self.no_key => return Ok(Some(ca.without_key())),
            (None, _) => return Ok(Some(ca)),
        };
        let bytes = Zeroizing::new(read_file(key)?);
        (ca.with_key(&key.to_string_lossy(), &bytes, || {
            passphrase(self.passphrase_file.as_deref(), key)
        }))
        .map(Some)
    }

    pub(super) fn key_uri(&self) -> Option<&str> {
        (self.key.as_ref()?.to_str()).filter(|text| certspan::is_key_uri(text))
    }
}

pub(crate) fn passphrase(file: Option<&Path>, key: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    crate::progress::clear();
    let variable = env::var_os(PASSPHRASE_VARIABLE);
    let mut passphrase = Zeroizing::new(match (file, variable) {
        (Some(file), _) => read_file(file)?,
        (None, Some(value)) => value.into_vec(),
        _ if io::stdin().is_terminal() => rpassword::prompt_password("Passphrase: ")
            .map_err(Error::io("read", "the terminal".as_ref()))?
            .into_bytes(),
        _ => {
            return Err(Error::argument(
                format!(
                    "{} is encrypted, and there is no terminal to ask on",
                    key.display()
                ),
                format!("give --passphrase-file FILE, or set {PASSPHRASE_VARIABLE}"),
            ));
        }
    });
    let end = passphrase.iter().position(|byte| b"\r\n".contains(byte));
    passphrase.truncate(end.unwrap_or(usize::MAX));
    remark(
        "note: the store holds a CA's key decrypted, readable by its owner alone, unless `encrypt-to` is set",
    );
    Ok(passphrase)
}
