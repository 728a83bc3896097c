//! `certspan profile`

use certspan::{Error, Profile};

use crate::output::{Status, print};

/// Print a built-in profile, to start your own from
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan profile                    list them
  certspan profile etcd > mine.toml   then set `profile = \"mine.toml\"` in the cluster file")]
pub(crate) struct Args {
    /// Which one [default: list their names]
    name: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    match &args.name {
        Some(name) => print(Profile::built_in_text(name)?)?,
        None => print(&(Profile::built_in_names().collect::<Vec<_>>().join("\n") + "\n"))?,
    }
    Ok(Status::Passed)
}
