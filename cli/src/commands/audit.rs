//! `certspan audit`

use std::path::PathBuf;

use certspan::audit::{Audit, Purpose};
use certspan::{Error, EtcdVersion};
use clap::ValueEnum;

use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report};

/// Judge certificate files, whatever made them, as Go and etcd would
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan audit /etc/kubernetes
  certspan audit cp1/ cp2/ cp3/ -f cluster.toml
  certspan audit server.crt --cacert ca.crt --host 10.1.0.11 --purpose server
  kubectl get secrets,configmaps -A -o json | certspan audit - --at +90d")]
#[command(group = clap::ArgGroup::new("inputs").multiple(true))]
pub(crate) struct Args {
    /// Files and folders; `-` is standard input. With none, the store against the cluster file
    #[arg(value_name = "PATH", group = "inputs")]
    paths: Vec<PathBuf>,

    /// Hold every leaf to the CAs in this file or kubeconfig
    #[arg(long, value_name = "FILE", requires = "inputs")]
    cacert: Option<PathBuf>,

    /// A certificate file to judge together with --key, or a kubeconfig
    #[arg(long, value_name = "FILE", group = "inputs")]
    cert: Option<PathBuf>,

    /// The key of --cert [default: the one in that file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,

    /// A name or address that every leaf must be valid for (repeatable)
    #[arg(
        long,
        value_name = "NAME",
        requires = "inputs",
        allow_hyphen_values = true
    )]
    host: Vec<String>,

    /// Judge every leaf for this use, and exit 1 if Go would refuse it
    #[arg(long, value_enum, ignore_case = true, requires = "inputs")]
    purpose: Option<Use>,

    /// Judge for this release of etcd, like 3.5.21
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdVersion>,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Use {
    Server,
    Client,
    Peer,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let at = args.time.time();
    let audit = (args.etcd_version.into_iter()).fold(Audit::new(), Audit::etcd_version);
    if args.paths.is_empty() && args.cert.is_none() {
        let report =
            audit.run_store(&args.cluster.cluster()?, &args.cluster.store().read()?, at)?;
        return print_report(report, &args.report, Some(&args.cluster));
    }
    print_report(request(audit, args)?.run(at)?, &args.report, None)
}

fn request(audit: Audit, args: &Args) -> Result<Audit, Error> {
    let mut audit = args.host.iter().fold(audit, Audit::host);
    for path in args.paths.iter().chain(&args.cluster.dir) {
        audit = match path.as_os_str() == "-" {
            true => audit.standard_input(),
            false => audit.path(path),
        };
    }
    if let Some(path) = &args.cacert {
        audit = audit.cacert(path);
    }
    if let Some(certificate) = &args.cert {
        audit = audit.pair(certificate, args.key.as_ref().unwrap_or(certificate));
    }
    if let Some(purpose) = args.purpose {
        audit = audit.purpose(match purpose {
            Use::Server => Purpose::Server,
            Use::Client => Purpose::Client,
            Use::Peer => Purpose::Peer,
        });
    }
    if args.cluster.file.is_some() {
        audit = audit.cluster(&args.cluster.cluster()?);
    }
    Ok(audit)
}
