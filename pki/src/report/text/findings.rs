//! Each finding, with the links that it breaks.

use anstyle::AnsiColor;

use super::{BAD, BOLD, DIM, DOUBTFUL, MOST, Page};
use crate::base::text::printable;
use crate::report::{Finding, Report, Severity};

pub(super) fn write(page: &mut Page, report: &Report) {
    for (finding, breaks) in report.findings.iter().zip(report.broken_links(MOST, "->")) {
        write_one(page, finding, &breaks);
    }
    page.rest(report.findings.len());
}

fn write_one(page: &mut Page, finding: &Finding, breaks: &str) {
    let style = match finding.severity {
        Severity::Error => BAD,
        Severity::Warning => DOUBTFUL,
        Severity::Note => AnsiColor::Cyan.on_default().bold(),
    };
    let label = format!("{}[{}]", finding.severity, finding.code_name());
    let ignored = if finding.ignored { " (ignored)" } else { "" };
    page.gap();
    page.line(format!(
        "{}{ignored}: {}",
        page.paint(style, label),
        page.paint(BOLD, finding.headline())
    ));
    for detail in finding.message.lines().skip(1) {
        page.plain(format!("  {detail}"));
    }
    let breaks = if finding.severity == Severity::Error {
        breaks
    } else {
        ""
    };
    for (label, text) in [
        ("breaks:   ", breaks),
        ("logged as:", finding.logged_as.as_deref().unwrap_or("")),
        ("fix:      ", &finding.fix),
    ] {
        if !text.is_empty() {
            page.line(format!("  {} {}", page.paint(DIM, label), printable(text)));
        }
    }
}
