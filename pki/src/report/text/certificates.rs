//! The inventory: what each certificate is for, and how long its chain has left.

use anstyle::Style;

use super::{BAD, DIM, MOST, Page};
use crate::base::text::count;
use crate::base::timestamp::describe_span;
use crate::report::{CertificateSummary, Report};

pub(super) fn write(page: &mut Page, report: &Report) {
    let mut shown: Vec<_> = report.certificates.iter().collect();
    if shown.is_empty() {
        return;
    }
    if shown.len() > MOST {
        shown.sort_by_key(|certificate| certificate.chain_not_after);
        page.heading(format!(
            "{}, the first to expire first",
            count(shown.len(), "certificate")
        ));
    } else {
        page.heading(count(shown.len(), "certificate"));
    }
    let header =
        ["file", "purpose", "issuer", "chain has", "SANs"].map(|title| (DIM, title.into()));
    let rows = shown
        .iter()
        .take(MOST)
        .map(|certificate| row(certificate, report));
    page.table(&Vec::from_iter([header.into()].into_iter().chain(rows)));
    page.rest(shown.len());
}

fn row(certificate: &CertificateSummary, report: &Report) -> Vec<(Style, String)> {
    let plain = |text: String| (Style::new(), text);
    let left = match certificate.chain_not_after {
        end if end < report.time => (BAD, "expired".into()),
        _ if report.time < certificate.not_before => (BAD, "not begun".into()),
        end => plain(describe_span(end.since(report.time))),
    };
    let sans = match certificate.sans.split_at_checked(SANS) {
        Some((first, [_, _, ..])) => format!(
            "{} and {} more",
            first.join(", "),
            certificate.sans.len() - SANS
        ),
        _ => certificate.sans.join(", "),
    };
    vec![
        plain(certificate.origin.clone()),
        plain(certificate.purpose.clone().unwrap_or_default()),
        plain(certificate.issuer.clone()),
        left,
        plain(sans),
    ]
}

const SANS: usize = 6;
