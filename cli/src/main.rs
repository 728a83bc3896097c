//! The `certspan` command: arguments, progress and exit statuses. Every decision is the library's.

mod commands;
mod options;
mod output;
mod progress;
mod runtime;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use output::Status;

// Thousands of certificates are mostly small allocations, made on one thread and freed on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Issue and prove the certificates of clusters whose nodes sit on several networks.
#[derive(Parser)]
#[command(name = "certspan", version, arg_required_else_help = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Doctor(commands::doctor::Args),
    Demo(commands::demo::Args),
    Init(commands::init::Args),
    Plan(commands::plan::Args),
    Issue(commands::issue::Args),
    Apply(commands::apply::Args),
    Adopt(commands::adopt::Args),
    Validate(commands::validate::Args),
    Watch(commands::watch::Args),
    Audit(commands::audit::Args),
    Ca(commands::ca::Args),
    Revoke(commands::revoke::Args),
    Csr(commands::csr::Args),
    Export(commands::export::Args),
    Profile(commands::profile::Args),
    Explain(commands::explain::Args),
    Preflight(commands::preflight::Args),
    Report(commands::report::Args),
    /// Answer another host's apply, adopt or doctor, on standard input and output
    #[command(after_help = "\
Examples:
  certspan agent    what a program's own transport starts on each host")]
    Agent,
    Completions(commands::completions::Args),
    Man(commands::completions::ManArgs),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // These wait more than they work.
    if !matches!(
        command,
        Command::Watch(_) | Command::Preflight(_) | Command::Agent
    ) {
        progress::show();
    }
    let outcome = match command {
        Command::Doctor(args) => commands::doctor::run(&args),
        Command::Demo(args) => commands::demo::run(&args),
        Command::Init(args) => commands::init::run(&args),
        Command::Validate(args) => commands::validate::run(&args),
        Command::Plan(args) => commands::plan::run(&args),
        Command::Issue(args) => commands::issue::run(&args),
        Command::Apply(args) => commands::apply::run(&args),
        Command::Adopt(args) => commands::adopt::run(&args),
        Command::Agent => {
            runtime::block_on(certspan::serve(tokio::io::stdin(), tokio::io::stdout()))
                .map(|()| Status::Passed)
        }
        Command::Watch(args) => commands::watch::run(args),
        Command::Audit(args) => commands::audit::run(&args),
        Command::Ca(args) => commands::ca::run(&args),
        Command::Revoke(args) => commands::revoke::run(&args),
        Command::Csr(args) => commands::csr::run(&args),
        Command::Export(args) => commands::export::run(&args),
        Command::Profile(args) => commands::profile::run(&args),
        Command::Explain(args) => commands::explain::run(&args),
        Command::Preflight(args) => commands::preflight::run(&args),
        Command::Report(args) => commands::report::run(&args),
        Command::Completions(args) => commands::completions::run(&args, Cli::command()),
        Command::Man(args) => commands::completions::run_man(&args, Cli::command()),
    };
    progress::clear();
    match outcome {
        Ok(Status::Passed) => ExitCode::SUCCESS,
        Ok(Status::Failed) => ExitCode::from(1),
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(2)
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  sudo certspan doctor          what is wrong with the servers on this host
  certspan demo                 see it work, on loopback
  certspan init --network machine=10.1.0.0/24 --node cp1=10.1.0.11
  certspan issue --create-ca    write every node's folder under certs/
  certspan apply                install them over SSH, and restart what must be
  certspan validate --wait 2m   dial the running cluster until all is well

Exit status: 0 no finding at or above --fail-on, 1 findings, 2 could not run.";
