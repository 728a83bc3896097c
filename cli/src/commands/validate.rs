//! `certspan validate`

use std::path::{Path, PathBuf};
use std::time::Duration;

use certspan::{Error, Validation, parse_duration};

use crate::options::{ClusterArgs, ReportArgs, TimeArgs};
use crate::output::{Status, print_report};
use crate::runtime::block_on;

/// Dial running endpoints, and confirm trust, SAN coverage and acceptance
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan validate                    every endpoint in cluster.toml
  certspan validate --wait 2m          block until the cluster is good
  certspan validate https://10.1.0.11:2379 --cacert ca.crt --cert client.crt --key client.key")]
pub(crate) struct Args {
    #[command(flatten)]
    dial: DialArgs,

    /// Keep trying until all is well or this time is up
    #[arg(long, value_name = "SPAN", value_parser = parse_duration)]
    wait: Option<Duration>,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

/// What to dial, and as whom.
#[derive(clap::Args)]
pub(crate) struct DialArgs {
    /// Endpoints to dial; the cluster file is then read only if -f is given
    #[arg(value_name = "URL", value_delimiter = ',')]
    urls: Vec<String>,

    #[command(flatten)]
    pub(crate) paths: ClusterArgs,

    #[command(flatten)]
    host: HostArgs,

    /// The CAs to trust [default: the cluster's, or else the system's]
    #[arg(long, value_name = "FILE", env = "ETCDCTL_CACERT")]
    cacert: Option<PathBuf>,

    /// The client certificate to present
    #[arg(long, value_name = "FILE", env = "ETCDCTL_CERT")]
    cert: Option<PathBuf>,

    /// Its key
    #[arg(long, value_name = "FILE", env = "ETCDCTL_KEY")]
    key: Option<PathBuf>,

    /// etcd's client URLs, checked for stale ones; with no cluster file, also the targets
    #[arg(
        long,
        value_name = "URL,...",
        env = "ETCDCTL_ENDPOINTS",
        hide_env_values = true,
        value_delimiter = ','
    )]
    endpoints: Vec<String>,
}

/// Where this host stands, what it can reach, and how it is configured.
#[derive(clap::Args)]
pub(crate) struct HostArgs {
    /// Which node this host is [default: the one whose addresses it holds]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Dial only this node or shared address (repeatable)
    #[arg(long, value_name = "NODE")]
    only: Vec<String>,

    /// Dial only on this network (repeatable)
    #[arg(long, value_name = "NAME")]
    network: Vec<String>,

    /// How long one dial may take
    #[arg(long, value_name = "SPAN", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,

    /// Also check the endpoint lists and proxy settings in this file or folder (repeatable)
    #[arg(long, value_name = "PATH")]
    config: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let mut validation = args.dial.validation()?.policy(args.report.policy());
    if let Some(time) = args.time.at {
        validation = validation.at(time);
    }
    let report = block_on(validation.wait(args.wait.unwrap_or_default()).run())?;
    print_report(report, &args.report, Some(&args.dial.paths))
}

impl DialArgs {
    pub(crate) fn validation(&self) -> Result<Validation, Error> {
        let has_file = self.paths.file.is_some()
            || (self.urls.is_empty()
                && (self.endpoints.is_empty() || Path::new("cluster.toml").exists()));
        let mut validation = match has_file {
            true => Validation::of_cluster(&self.paths.cluster()?)
                .store(self.paths.store())
                .urls(&self.urls),
            false if self.urls.is_empty() => Validation::of_urls(&self.endpoints),
            false => Validation::of_urls(&self.urls),
        };
        let system = SYSTEM_BUNDLES
            .iter()
            .map(Path::new)
            .find(|path| !has_file && path.is_file());
        let files = [
            self.cacert.as_deref().or(system),
            self.cert.as_deref(),
            self.key.as_deref(),
        ];
        for (path, give) in
            files
                .into_iter()
                .zip([Validation::cacert, Validation::cert, Validation::key])
        {
            if let Some(path) = path {
                validation = give(
                    validation,
                    path.display().to_string(),
                    certspan::read_file(path)?,
                );
            }
        }
        let inherited =
            std::env::var("ETCDCTL_ENDPOINTS").is_ok_and(|value| value == self.endpoints.join(","));
        let name = if inherited {
            "ETCDCTL_ENDPOINTS"
        } else {
            "--endpoints"
        };
        Ok(self.host.apply(validation).endpoints(name, &self.endpoints))
    }
}

impl HostArgs {
    pub(crate) fn apply(&self, mut validation: Validation) -> Validation {
        if let Some(node) = &self.node {
            validation = validation.on_node(node);
        }
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((
                name.into_string().ok()?,
                value.to_string_lossy().into_owned(),
            ))
        });
        let validation = self.config.iter().fold(validation, Validation::config);
        validation
            .environment(variables)
            .only(&self.only)
            .networks(&self.network)
            .timeout(self.timeout)
    }
}

/// What etcdctl trusts when it is given no --cacert.
const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];
