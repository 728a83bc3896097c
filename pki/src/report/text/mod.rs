//! The report for people: the links, the findings, what is left to do, then the verdict.

mod actions;
mod certificates;
mod findings;
mod matrix;

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use super::{Basis, Report, Severity, Verdict};
use crate::base::text::{count, join, printable};

/// Past this many of one thing, the rest are counted; JSON has them all.
const MOST: usize = 40;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

pub(super) fn render(report: &Report, coloured: bool) -> String {
    let mut page = Page {
        text: String::new(),
        coloured,
    };
    actions::write(&mut page, report);
    actions::write_steps(&mut page, "Planned steps", &report.planned);
    actions::write_steps(&mut page, "Done", &report.applied);
    // A receipt is about files, and its links are all predicted to work. A refusal is about links,
    // though it may list the files of an interrupted change.
    let is_receipt = !report.refused && !report.actions.is_empty();
    if !is_receipt {
        matrix::write(&mut page, report);
    }
    if report.command == "audit" {
        certificates::write(&mut page, report);
    }
    if let Some(membership) = &report.membership {
        page.gap();
        page.plain(membership.to_string());
    }
    if !report.cas.is_empty() {
        page.heading("CAs");
        report
            .cas
            .iter()
            .for_each(|ca| page.plain(format!("  {ca}")));
    }
    findings::write(&mut page, report);
    write_skipped(&mut page, report);
    write_verdict(&mut page, report);
    actions::write_steps(&mut page, "Next", &report.steps);
    page.text
}

fn write_skipped(page: &mut Page, report: &Report) {
    if report.skipped.is_empty() {
        return;
    }
    page.heading("Not checked");
    for skipped in report.skipped.iter().take(MOST) {
        page.plain(format!("  {}: {}", skipped.what, skipped.why));
    }
    page.rest(report.skipped.len());
}

fn write_verdict(page: &mut Page, report: &Report) {
    let verdict = match report.ok {
        true => page.paint(GOOD.bold(), "ok"),
        false => page.paint(BAD, "failed"),
    };
    page.gap();
    page.line(format!("{verdict}: {}", join(summary(report), "; ")));
}

/// What changed, what works and what was found, in a few words each.
pub(super) fn summary(report: &Report) -> Vec<String> {
    let mut parts = actions::summary(report);
    for verdict in Verdict::ALL {
        let links = report.links.iter().filter(|link| link.verdict == verdict);
        let dialled = links.clone().filter(|l| l.basis == Basis::Dialled).count();
        let basis = match (dialled, links.clone().count() - dialled) {
            (0, 0) => continue,
            (_, 0) => "dialled".into(),
            (0, _) => "predicted".into(),
            (dialled, predicted) => format!("{dialled} dialled, {predicted} predicted"),
        };
        parts.push(format!(
            "{} {verdict} ({basis})",
            count(links.count(), "link")
        ));
    }
    for severity in [Severity::Error, Severity::Warning, Severity::Note] {
        let findings = report.findings.iter().filter(|f| f.severity == severity);
        match findings.count() {
            0 => {}
            number => parts.push(count(number, &severity.to_string())),
        }
    }
    if report.findings.is_empty() {
        parts.push("no findings".into());
    }
    if !report.skipped.is_empty() {
        parts.push(format!("{} not checked", report.skipped.len()));
    }
    parts
}

/// Text that is not ours reaches the page only through [`Page::paint`] or [`Page::plain`].
struct Page {
    text: String,
    coloured: bool,
}

impl Page {
    fn paint(&self, style: Style, text: impl Display) -> String {
        let text = text.to_string();
        match self.coloured {
            true => format!("{style}{}{style:#}", printable(&text)),
            false => printable(&text).into_owned(),
        }
    }

    fn line(&mut self, painted: impl AsRef<str>) {
        self.text.push_str(painted.as_ref().trim_end());
        self.text.push('\n');
    }

    fn plain(&mut self, text: impl AsRef<str>) {
        self.line(printable(text.as_ref()));
    }

    fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    fn heading(&mut self, text: impl Display) {
        self.gap();
        self.line(self.paint(BOLD, text));
    }

    /// Says how many of `total` things were left out.
    fn rest(&mut self, total: usize) {
        if total > MOST {
            let more = format!("  ... and {} more; --format json lists all", total - MOST);
            self.line(self.paint(DIM, more));
        }
    }

    /// Rows of styled cells, in columns.
    fn table(&mut self, rows: &[Vec<(Style, String)>]) {
        let width_of = |text: &str| printable(text).chars().count();
        let width = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells.map(|(_, text)| width_of(text)).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in rows {
            let cells = row.iter().zip(&widths).map(|((style, text), width)| {
                self.paint(*style, text) + &" ".repeat(width - width_of(text))
            });
            self.line(format!("  {}", join(cells, "  ")));
        }
    }
}
