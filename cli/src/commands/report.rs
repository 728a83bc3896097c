//! `certspan report`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use certspan::{Error, Report};

use crate::options::ReportArgs;
use crate::output::{Status, print_report};

/// Merge the JSON reports of several nodes into one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  certspan report cp1.json cp2.json cp3.json
  ssh cp1 certspan validate --format json | certspan report -")]
pub(crate) struct Args {
    /// What `--format json` printed; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    report: ReportArgs,
}

pub(crate) fn run(args: &Args) -> Result<Status, Error> {
    let reports = args.files.iter().map(|file| {
        let json = read(file).map_err(Error::io("read", file))?;
        Report::from_json(&file.to_string_lossy(), json)
    });
    let reports = reports.collect::<Result<Vec<_>, _>>()?;
    let mut output = args.report.clone();
    if reports.iter().any(Report::failed_on_warnings) {
        output.be_strict();
    }
    print_report(Report::merge(reports)?, &output, None)
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file)?),
    };
    let mut json = Vec::new();
    match source.take(LARGEST + 1).read_to_end(&mut json)? as u64 {
        ..=LARGEST => Ok(json),
        _ => Err(io::Error::other("it is past the limit of 512 MiB")),
    }
}

const LARGEST: u64 = 512 << 20;
