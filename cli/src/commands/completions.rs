//! `certspan completions` and `certspan man`

use std::path::PathBuf;

use certspan::Error;
use clap::Command;
use clap_complete::Shell;

use crate::output::{Status, print};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan completions bash >/etc/bash_completion.d/certspan
  certspan completions fish >~/.config/fish/completions/certspan.fish")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan man /usr/local/share/man/man1")]
pub(crate) struct ManArgs {
    /// The folder to write them to
    dir: PathBuf,
}

pub(crate) fn run(args: &Args, mut command: Command) -> Result<Status, Error> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "certspan", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Status::Passed)
}

pub(crate) fn run_man(args: &ManArgs, command: Command) -> Result<Status, Error> {
    std::fs::create_dir_all(&args.dir)
        .and_then(|()| clap_mangen::generate_to(command, &args.dir))
        .map_err(Error::io("write to", &args.dir))?;
    Ok(Status::Passed)
}
