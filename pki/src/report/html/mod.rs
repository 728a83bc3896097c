//! One HTML file with no script and no outside request. The views hold plain text, and the
//! template's formatter escapes every value.

mod matrix;
mod nodes;
mod timeline;
mod trust;

use minijinja::{Environment, Value, context};

use super::markup::escape;
use super::{Finding, Report, text};
use crate::base::groups::{Groups, distinct};

/// Past this many of one thing, the rest are counted; JSON has them all.
const MOST: usize = 100;

pub(super) fn render(report: &Report) -> String {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment
        .set_formatter(|output, _, value| Ok(output.write_str(&escape(&value.to_string()))?));
    let page = include_str!("page.html").replace("/* style */", include_str!("style.css"));
    (environment.render_str(&page, view(report))).unwrap_or_else(|error| {
        // Only a mistake in the template leads here, and the reader still needs the verdict.
        let text = format!("{error}\n\n{report}");
        let lines: Vec<_> = text.lines().map(escape).collect();
        format!("<!doctype html><pre>{}</pre>\n", lines.join("\n"))
    })
}

fn view(report: &Report) -> Value {
    let findings = report.findings.iter().zip(report.broken_links(MOST, "→"));
    let changes = Vec::from_iter(report.changes());
    context! {
            ok => report.ok,
            command => report.command,
            cluster => report.cluster,
            node => report.node,
            time => report.time,
            version => env!("CARGO_PKG_VERSION"),
            summary => text::summary(report),
            membership => report.membership.as_ref().map(ToString::to_string),
            cas => Value::from_iter(report.cas.iter().map(ToString::to_string)),
            findings => Value::from_iter(findings.map(|(f, breaks)| finding(f, &breaks))),
            more_findings => report.findings.len().saturating_sub(MOST),
            steps => [("applied", "Done", &report.applied), ("planned", "Planned steps", &report.planned), ("steps", "Next", &report.steps)],
            skipped => report.skipped[..report.skipped.len().min(MOST)],
            more_skipped => report.skipped.len().saturating_sub(MOST),
            changes => changes[..changes.len().min(MOST)],
            more_changes => changes.len().saturating_sub(MOST),
            nodes => nodes::view(report),
    networks => matrix::networks(report),
            trust => trust::drawing(report),
            timeline => timeline::view(report),
        }
}

fn finding(finding: &Finding, breaks: &str) -> Value {
    const CORRECTIONS: &str = "corrections";
    let evidence = finding
        .evidence
        .iter()
        .filter(|(key, _)| *key != CORRECTIONS);
    context! {
        code => finding.code_name(),
        severity => finding.severity,
        ignored => finding.ignored,
        headline => finding.headline(),
        details => Vec::from_iter(finding.message.lines().skip(1).take(MOST)),
        breaks,
        logged_as => finding.logged_as,
        // Every second part is a command.
        fix => Vec::from_iter(finding.fix.split('`')),
        commands => distinct(finding.fix.split('`').skip(1).step_by(2)),
        corrections => finding.evidence.get(CORRECTIONS).filter(|all| all.is_array()),
        evidence => Value::from_iter(evidence.map(|(key, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (key.as_str(), shorten(&text, 2000))
        })),
    }
}

/// Files or endpoints as one label for each kind, like `server.crt × 3`.
fn labels<'a>(origins: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let kinds: Groups<_, _> = (distinct(origins).into_iter())
        .map(|origin| (kind_of(origin), origin))
        .collect();
    let label = |(kind, origins): (String, Vec<&str>)| match origins[..] {
        [only] => only.to_owned(),
        _ => format!("{kind} × {}", origins.len()),
    };
    kinds.into_iter().map(label).collect()
}

/// What stays of an origin without its node: the file's name, or the endpoint's port.
fn kind_of(origin: &str) -> String {
    let name = origin.rsplit('/').next().unwrap_or(origin);
    match (origin.strip_prefix("nodes/"), name.rsplit_once(':')) {
        (Some(path), _) => format!("nodes/*/{}", path.split_once('/').map_or(path, |p| p.1)),
        (None, Some((_, port))) if port.parse::<u16>().is_ok() => format!("served on port {port}"),
        _ => format!("*/{name}"),
    }
}

/// Keeps both ends, which is where names differ.
fn shorten(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let (start, end) = (
        text.chars().take(most / 2),
        text.chars().skip(length - most / 2 + 1),
    );
    start.chain(['…']).chain(end).collect()
}
