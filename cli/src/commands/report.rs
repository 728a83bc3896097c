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
    let (mut output, mut failure) = (args.report.clone(), None);
    let reports = args.files.iter().map_while(|file| {
        let json = read(file).map_err(Error::io("read", file));
        let report = json.and_then(|json| Report::from_json(&file.to_string_lossy(), json));
        let report = report.map_err(|error| failure = Some(error)).ok()?;
        if report.failed_on_warnings() {
            output.be_strict();
        }
        Some(report)
    });
    let merged = Report::merge(reports.fuse());
    print_report(failure.map_or(merged, Err)?, &output, None)
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    let past_limit = || io::Error::other("it is past the limit of 512 MiB");
    let source: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false if file.metadata()?.len() > LARGEST => return Err(past_limit()),
        false => Box::new(File::open(file)?),
    };
    let mut json = Vec::new();
    match source.take(LARGEST + 1).read_to_end(&mut json)? as u64 {
        ..=LARGEST => Ok(json),
        _ => Err(past_limit()),
    }
}

const LARGEST: u64 = 512 << 20;
