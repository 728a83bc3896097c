//! `certspan explain`

use certspan::{Error, explain};

use super::audit::standard_input;
use crate::output::{Status, print};

/// Explain a finding's code, or a line from the log of Go, etcd, Kubernetes or OpenSSL
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan explain ca-key-differs
  certspan explain 'x509: certificate signed by unknown authority'
  journalctl -u etcd -n 200 | certspan explain -")]
pub(crate) struct Args {
    /// A code or a log line; `-` is standard input. With none, list the codes
    text: Vec<String>,

    /// Print every code, as the manual's page in Markdown
    #[arg(long, conflicts_with = "text")]
    markdown: bool,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    print(&match args.text.join(" ").as_str() {
        "" if args.markdown => explain::manual_page(),
        "" => explain::list(),
        "-" => explain::explain(&encoding_rs::UTF_8.decode(&standard_input(16 << 20)?).0)?,
        text => explain::explain(text)?,
    })?;
    Ok(Status::Passed)
}
