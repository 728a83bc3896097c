//! Results to standard output, errors to standard error.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use certspan::{Error, Format, Inventory, Outcome, Report};

use crate::options::{ClusterArgs, OutputFormat, ReportArgs};
use crate::progress;

/// The exit statuses 0 and 1. An [`Error`] is 2.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Passed,
    Failed,
}

/// Prints `report`. With `paths`, the commands that it suggests get the same `-f` and `-d`.
pub(crate) fn print_report(
    mut report: Report,
    args: &ReportArgs,
    paths: Option<&ClusterArgs>,
) -> Result<Status, Error> {
    report.apply(&args.policy());
    if let Some(paths) = paths {
        report.point_commands_at(paths.file.as_deref(), paths.dir.as_deref());
    }
    print(&report.render(match args.format {
        OutputFormat::Text => text_format(),
        OutputFormat::Json => Format::Json,
        OutputFormat::Junit => Format::Junit,
        OutputFormat::Prometheus => Format::Prometheus,
        OutputFormat::Html => Format::Html,
    }))?;
    let status = if report.ok {
        Status::Passed
    } else {
        Status::Failed
    };
    // The process is about to end, and a fleet's report takes long to free.
    std::mem::forget(report);
    Ok(status)
}

/// A question on the terminal, and its answer. None if there is no terminal.
pub(crate) fn ask(question: &str) -> Result<Option<String>, Error> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    progress::clear();
    let _ = write!(io::stderr(), "{question} ");
    let mut answer = String::new();
    (io::stdin().read_line(&mut answer)).map_err(Error::io("read", "the terminal".as_ref()))?;
    Ok(Some(answer.trim().to_owned()))
}

/// Changes the store and prints the report. Until it is printed, the change counts as interrupted.
pub(crate) fn change_store(
    paths: &ClusterArgs,
    args: &ReportArgs,
    change: impl FnOnce(&Inventory) -> Result<Outcome, Error>,
) -> Result<Status, Error> {
    let print = |report| print_report(report, args, Some(paths));
    (paths.store().update_and_announce(change, print))
        .inspect_err(|_| remark_on_interruption(paths))
}

/// For a command that has no report to say it in.
pub(crate) fn remark_on_interruption(paths: &ClusterArgs) {
    if paths.store().interrupted().is_some() {
        remark(
            "note: a change to the store was interrupted; `certspan issue` finishes it, and prints its steps",
        );
    }
}

/// Colour on a terminal, unless `NO_COLOR` is set.
pub(crate) fn text_format() -> Format {
    match AutoStream::choice(&io::stdout()) {
        ColorChoice::Never => Format::Text,
        _ => Format::ColouredText,
    }
}

pub(crate) fn print(text: &str) -> Result<(), Error> {
    progress::clear();
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        // A reader like `head` has what it wanted, and the verdict stands.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(Error::io("write to", "standard output".as_ref())),
    }
}

pub(crate) fn print_error(error: &Error) {
    let lines = match error {
        Error::Input(mistakes) => mistakes.iter().map(ToString::to_string).collect(),
        other => vec![other.to_string()],
    };
    for line in lines {
        remark(&format!("error: {line}"));
    }
}

/// One line to standard error, whose failure is nobody's to hear of.
pub(crate) fn remark(line: &str) {
    progress::clear();
    let _ = writeln!(io::stderr(), "{line}");
}
