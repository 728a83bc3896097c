//! `certspan ca`

mod csr;
mod import;

use certspan::Error;
use clap::Subcommand;

use crate::output::Status;

/// Bring your own CA, and look after the store's CAs
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Import(import::Args),
    Csr(csr::Args),
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    match &args.command {
        Command::Import(args) => import::run(args),
        Command::Csr(args) => csr::run(args),
    }
}
