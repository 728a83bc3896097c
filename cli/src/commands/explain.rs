//! `certspan explain`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use certspan::{Error, explain};
use clap::ValueEnum;

use crate::output::{Status, print};

/// Explain a finding's code, a line from the log of Go, etcd, Kubernetes or OpenSSL, or a whole log
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan explain ca-key-differs
  certspan explain 'x509: certificate signed by unknown authority'
  journalctl -u etcd -u kubelet | certspan explain --log -")]
pub(crate) struct Args {
    /// A code or a log line; `-` is standard input. With none, list the codes
    #[arg(allow_hyphen_values = true)]
    text: Vec<String>,

    /// Give the causes in a whole log or journal, with counts and hosts; `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["text", "markdown"])]
    log: Option<PathBuf>,

    /// How to print what --log found [default: text]
    #[arg(long, value_enum, ignore_case = true, requires = "log", conflicts_with_all = ["text", "markdown"])]
    format: Option<LogFormat>,

    /// Print every code, as the manual's page in Markdown
    #[arg(long, conflicts_with = "text")]
    markdown: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    print(&match (&args.log, args.text.join(" ").as_str()) {
        (Some(path), _) => explain_log(path, args.format)?,
        (_, "") if args.markdown => explain::manual_page(),
        (_, "") => explain::list(),
        (_, "-") => explain::explain(&encoding_rs::UTF_8.decode(&standard_input()?).0)?,
        (_, text) => match &args.text[..] {
            // A line may start with `--`, so clap lets a misspelt flag through.
            [flag, file] if flag.starts_with('-') && (file == "-" || Path::new(file).is_file()) => {
                return Err(Error::argument(
                    format!("there is no flag {flag}"),
                    GIVE_LOG,
                ));
            }
            [file] if Path::new(file).is_file() => explain::explain(text)
                .map_err(|_| Error::argument(format!("{file} is a file"), GIVE_LOG))?,
            _ => explain::explain(text)?,
        },
    })?;
    Ok(Status::Passed)
}

fn explain_log(path: &Path, format: Option<LogFormat>) -> Result<String, Error> {
    let summary = if path == Path::new("-") {
        explain::explain_log("standard input", io::stdin().lock())?
    } else {
        let file = File::open(path).map_err(Error::io("read", path))?;
        explain::explain_log(&path.to_string_lossy(), file)?
    };
    Ok(match format {
        Some(LogFormat::Json) => serde_json::to_string_pretty(&summary).unwrap_or_default() + "\n",
        Some(LogFormat::Text) | None => summary.to_string(),
    })
}

const GIVE_LOG: &str = "to have a whole log explained, run `certspan explain --log FILE`";

fn standard_input() -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    (io::stdin().take(16 << 20).read_to_end(&mut bytes))
        .map_err(Error::io("read", "standard input".as_ref()))?;
    Ok(bytes)
}
