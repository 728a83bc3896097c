//! Who reaches whom, as a matrix for each network and service.

use anstyle::Style;

use super::{BAD, DIM, DOUBTFUL, GOOD, MOST, Page};
use crate::base::groups::Groups;
use crate::base::text::count;
use crate::report::link::by_target;
use crate::report::{Basis, Link, Report, Verdict};

/// More columns than this do not fit a terminal.
const WIDEST: usize = 10;

pub(super) fn write(page: &mut Page, report: &Report) {
    for (title, services) in report.links_by_network() {
        page.heading(title);
        for (index, (service, links)) in services.into_iter().enumerate() {
            if index > 0 {
                page.gap();
            }
            write_service(page, service, &links);
        }
    }
    if report.links.iter().any(|l| l.basis == Basis::Predicted) {
        let legend = "Each row calls each column. A verdict in brackets is predicted, not dialled.";
        page.gap();
        page.line(page.paint(DIM, legend));
    }
}

fn write_service(page: &mut Page, service: &str, links: &[&Link]) {
    let mut callers: Groups<_, _> = links.iter().map(|l| (l.from.as_str(), *l)).collect();
    let targets: Groups<_, _> = (by_target(links).into_iter())
        .map(|l| (l.to.as_str(), l))
        .collect();
    let plain = |text: &str| (Style::new(), text.to_owned());
    let is_narrow = targets.keys().map(|to| to.len() + 2).sum::<usize>() <= 10 * WIDEST;
    if is_narrow && targets.len() <= WIDEST && callers.len() <= MOST {
        callers.sort_by_key(|from| targets.keys().position(|to| to == from));
        let mut rows = vec![vec![(DIM, service.to_owned())]];
        rows[0].extend(targets.keys().map(|to| (DIM, (*to).to_owned())));
        for (from, links) in callers {
            let mut row = vec![plain(from)];
            let cells = targets
                .keys()
                .map(|to| cell(links.iter().filter(|l| l.to == *to)));
            row.extend(cells);
            rows.push(row);
        }
        return page.table(&rows);
    }

    let accepted = links.iter().filter(|l| l.is_accepted()).count();
    page.plain(format!(
        "  {service}: {accepted} of {} accepted, from {} to {}",
        count(links.len(), "link"),
        count(callers.len(), "caller"),
        count(targets.len(), "target"),
    ));
    let troubled = targets.into_iter().filter_map(|(to, links)| {
        let bad = links.iter().filter(|l| !l.is_accepted()).count();
        let share = format!("{bad} of {}", count(links.len(), "link"));
        (bad > 0).then(|| vec![plain(&format!("  {to}")), cell(links.iter()), plain(&share)])
    });
    let rows: Vec<_> = troubled.collect();
    page.table(&rows[..rows.len().min(MOST)]);
    page.rest(rows.len());
}

/// The worst verdict of some links.
fn cell<'a>(links: impl Iterator<Item = &'a &'a Link>) -> (Style, String) {
    let Some(link) = links.max_by_key(|link| link.severity_rank()) else {
        return (DIM, "-".into());
    };
    let (style, word) = match link.verdict {
        Verdict::Accepted => (GOOD, "ok"),
        Verdict::Unknown => (DOUBTFUL, "unknown"),
        Verdict::Unreachable => (BAD, "UNREACHABLE"),
        Verdict::Refused => (BAD, "REFUSED"),
    };
    match link.basis {
        Basis::Dialled => (style, word.into()),
        Basis::Predicted => (style, format!("({word})")),
    }
}
