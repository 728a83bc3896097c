//! Flags that several commands share.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use certspan::{Cluster, Code, Error, Policy, Severity, Store, Timestamp};
use clap::{Args, ValueEnum};

pub(crate) const DEFAULT_FILE: &str = "cluster.toml";
const DEFAULT_DIR: &str = "certs";

#[derive(Args)]
pub(crate) struct ClusterArgs {
    /// The cluster file: TOML, YAML or JSON [default: cluster.toml]
    #[arg(short, long)]
    pub(crate) file: Option<PathBuf>,

    /// The store [default: certs]
    #[arg(short, long)]
    pub(crate) dir: Option<PathBuf>,
}

impl ClusterArgs {
    pub(crate) fn cluster(&self) -> Result<Cluster, Error> {
        Cluster::load(self.file.as_deref().unwrap_or(DEFAULT_FILE.as_ref()))
    }

    pub(crate) fn store(&self) -> Store {
        Store::new(self.dir.as_deref().unwrap_or(DEFAULT_DIR.as_ref())).pin_prompt(ask_for_pin)
    }
}

fn ask_for_pin(token: &str) -> io::Result<String> {
    if !io::stdin().is_terminal() {
        return Err(io::Error::other("there is no terminal to ask on"));
    }
    crate::progress::clear();
    rpassword::prompt_password(format!("PIN of the token {token:?}: "))
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Report")]
pub(crate) struct ReportArgs {
    /// How to print the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    pub(crate) format: OutputFormat,

    #[command(flatten)]
    policy: PolicyArgs,
}

#[derive(Args, Clone)]
pub(crate) struct PolicyArgs {
    /// The least severity that fails the run [default: error]
    #[arg(long, value_enum, ignore_case = true)]
    fail_on: Option<FailOn>,

    /// Keep a finding from failing the run (repeatable)
    #[arg(long, value_name = "CODE[:SUBJECT]", value_parser = parse_ignore)]
    ignore: Vec<(Code, Option<String>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum OutputFormat {
    Text,
    Json,
    Junit,
    Prometheus,
    Html,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Error,
    Warning,
}

impl ReportArgs {
    pub(crate) fn policy(&self) -> Policy {
        self.policy.policy()
    }

    /// Has warnings fail the run, unless `--fail-on` says otherwise.
    pub(crate) fn be_strict(&mut self) {
        self.policy.fail_on.get_or_insert(FailOn::Warning);
    }
}

impl PolicyArgs {
    pub(crate) fn policy(&self) -> Policy {
        let policy = Policy::fail_on(match self.fail_on {
            None | Some(FailOn::Error) => Severity::Error,
            Some(FailOn::Warning) => Severity::Warning,
        });
        (self.ignore.iter()).fold(policy, |policy, (code, subject)| {
            policy.ignore(*code, subject.as_deref())
        })
    }
}

#[derive(Args)]
pub(crate) struct TimeArgs {
    /// Judge at this time: RFC 3339, a date, or an offset like +90d
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub(crate) at: Option<Timestamp>,
}

impl TimeArgs {
    pub(crate) fn time(&self) -> Timestamp {
        self.at.unwrap_or_else(Timestamp::now)
    }
}

fn parse_time(text: &str) -> Result<Timestamp, certspan::TimeError> {
    Timestamp::parse(text, Timestamp::now())
}

fn parse_ignore(text: &str) -> Result<(Code, Option<String>), Error> {
    match text.split_once(':') {
        Some((code, subject)) => Ok((code.parse()?, Some(subject.to_owned()))),
        None => Ok((text.parse()?, None)),
    }
}
