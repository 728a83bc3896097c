//! How long each chain has left, on a scale that shows both days and years.

use std::time::Duration;

use minijinja::{Value, context};

use super::{kind_of, labels};
use crate::base::groups::{Groups, distinct};
use crate::base::timestamp::{DAY, Timestamp, describe_span};
use crate::report::{CertificateSummary, Report};

const MOST_ROWS: usize = 40;
const MOST_NAMED: usize = 8;
const SOON: Duration = Duration::from_secs(30 * DAY);
const TICKS: [(&str, u64); 4] = [
    ("1 week", 7),
    ("1 month", 30),
    ("1 year", 365),
    ("10 years", 3650),
];
/// The right-hand end, in days.
const HORIZON: f64 = 7300.0;

pub(super) fn view(report: &Report) -> Value {
    let mut certificates = Vec::from_iter(&report.certificates);
    certificates.sort_by_key(|certificate| certificate.chain_not_after);
    // Certificates of one kind that end on one day share a row.
    let groups: Groups<_, _> = (certificates.into_iter())
        .map(|certificate| {
            let kind = match certificate.ca {
                true => certificate.sha256.clone(),
                false => kind_of(&certificate.origin),
            };
            (
                (kind, date(certificate), state(certificate, report.time)),
                certificate,
            )
        })
        .collect();
    let more = groups.len().saturating_sub(MOST_ROWS);
    let rows = (groups.into_iter().take(MOST_ROWS))
        .map(|((_, _, state), group)| row(&group, state, report.time));
    let ticks = TICKS.map(|(label, days)| context! { label, at => position(days) });
    context! { rows => Value::from_iter(rows), more, ticks }
}

fn row(group: &[&CertificateSummary], state: &str, now: Timestamp) -> Value {
    let first = group[0];
    let left = first.chain_not_after.since(now);
    let label = match first.ca {
        true => format!("{} (CA)", first.subject),
        false => match distinct(group.iter().map(|one| one.origin.as_str())) {
            few if few.len() <= MOST_NAMED => few.join(", "),
            many => format!("{}, first {}", labels(many).join(", "), first.origin),
        },
    };
    context! {
        label,
        state,
        left => describe_span(left),
        width => position(left.as_secs().div_ceil(DAY)),
        date => date(first),
        is_cut_short => first.chain_not_after < first.not_after,
    }
}

pub(super) fn date(certificate: &CertificateSummary) -> String {
    let time = certificate.chain_not_after.to_string();
    time.split('T').take(1).collect()
}

pub(super) fn state(certificate: &CertificateSummary, now: Timestamp) -> &'static str {
    match certificate.chain_not_after {
        end if end < now => "expired",
        _ if now < certificate.not_before => "early",
        end if end.since(now) < SOON => "soon",
        _ => "fine",
    }
}

/// A percentage of the width.
fn position(days: u64) -> String {
    let share = (days as f64).ln_1p() / HORIZON.ln_1p();
    format!("{:.1}", 100.0 * share.min(1.0))
}
