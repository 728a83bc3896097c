//! `certspan doctor`

use std::path::PathBuf;
use std::time::Duration;

use certspan::{Doctor, Error, parse_duration};

use crate::options::{ReportArgs, TimeArgs};
use crate::output::{Status, print_report};
use crate::runtime::block_on;

/// Find the broken setting or file of a running or crashing cluster; it changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo certspan doctor
  certspan doctor --ssh cp1 --ssh cp2 --ssh cp3
  certspan doctor --kubeconfig ~/.kube/config")]
pub(crate) struct Args {
    /// Look at this host instead, through ssh and `sudo -n` (repeatable)
    #[arg(long, value_name = "HOST")]
    ssh: Vec<String>,

    /// Judge this kubeconfig instead, its API servers, and the trust that the API holds
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// A compose file or start script of this host (repeatable)
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// How long one dial may take [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    time: TimeArgs,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let doctor = args.ssh.iter().fold(Doctor::new(), Doctor::ssh);
    let doctor = args.kubeconfig.iter().fold(doctor, Doctor::kubeconfig);
    let doctor = args.config.iter().fold(doctor, Doctor::config);
    let doctor = args.timeout.into_iter().fold(doctor, Doctor::timeout);
    let doctor = args.time.at.into_iter().fold(doctor, Doctor::at);
    print_report(block_on(doctor.run())?, &args.report, None)
}
