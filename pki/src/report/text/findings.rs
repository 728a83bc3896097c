//! Each finding, with the links that it breaks.

use anstyle::AnsiColor;

use super::{BAD, BOLD, DIM, DOUBTFUL, MOST, Page};
use crate::base::groups::Groups;
use crate::base::text::{list, printable};
use crate::report::{Finding, Report, Severity, Verdict};

pub(super) fn write(page: &mut Page, report: &Report) {
    let mut broken: Vec<Groups<String, ()>> = Vec::new();
    broken.resize_with(report.findings.len().min(MOST), Groups::default);
    for link in report
        .links
        .iter()
        .filter(|l| l.verdict != Verdict::Accepted)
    {
        for index in &link.findings {
            if let Some(pairs) = broken.get_mut(*index) {
                pairs.add(format!("{} -> {}", link.from, link.to), ());
            }
        }
    }
    for (finding, pairs) in report.findings.iter().zip(broken) {
        write_one(page, finding, &list(pairs.keys()));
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
