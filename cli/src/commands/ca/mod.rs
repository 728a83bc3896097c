//! `certspan ca`

mod create;
mod csr;
pub(crate) mod import;
mod rotate;
mod status;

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
    Create(create::Args),
    Import(import::Args),
    Csr(csr::Args),
    Status(status::Args),
    Rotate(rotate::Args),
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    match &args.command {
        Command::Create(args) => create::run(args),
        Command::Import(args) => import::run(args),
        Command::Status(args) => status::run(args),
        Command::Rotate(args) => rotate::run(args),
        Command::Csr(args) => csr::run(args),
    }
}
