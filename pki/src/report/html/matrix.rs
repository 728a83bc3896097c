//! Who reaches whom, as a matrix for each network and service.

use std::cmp::Reverse;
use std::collections::HashMap;

use minijinja::{Value, context};

use super::MOST;
use crate::base::groups::{Groups, distinct};
use crate::report::link::by_target;
use crate::report::{Basis, Link, Report};

/// A longer side keeps its most troubled names, and folds the others into one.
const LONGEST_SIDE: usize = 12;
const LINKS_IN_A_CELL: usize = 10;

pub(super) fn networks(report: &Report) -> Value {
    let networks = report.links_by_network().into_iter();
    Value::from_iter(networks.map(|(title, services)| {
        let tables = (services.into_iter()).map(|(service, links)| table(service, &links, report));
        context! { title, tables => Value::from_iter(tables) }
    }))
}

fn table(service: &str, links: &[&Link], report: &Report) -> Value {
    let rows = Side::of(links, |link| &link.from);
    let columns = Side::of(&by_target(links), |link| &link.to);
    let mut cells = vec![vec![Vec::new(); columns.labels.len()]; rows.labels.len()];
    for link in links {
        cells[rows.place(&link.from)][columns.place(&link.to)].push(*link);
    }
    let rows = rows.labels.iter().zip(cells).map(|(label, cells)| {
        let cells = cells.into_iter().map(|links| cell(links, report));
        context! { label, cells => Value::from_iter(cells) }
    });
    context! { service, columns => columns.labels, rows => Value::from_iter(rows) }
}

/// The worst verdict of some links, and the evidence for it.
fn cell(mut links: Vec<&Link>, report: &Report) -> Value {
    links.sort_by_key(|link| Reverse(link.severity_rank()));
    let Some(worst) = links.first() else {
        return Value::from(());
    };
    let alike = links.iter().filter(|link| link.verdict == worst.verdict);
    let indices = distinct(links.iter().flat_map(|link| &link.findings));
    let findings = (indices.into_iter().take(LINKS_IN_A_CELL)).filter_map(|index| {
        let finding = report.findings.get(*index)?;
        Some(context! {
            index,
            is_listed => *index < MOST,
            title => finding.title(),

            fix => Vec::from_iter(finding.fix.split('`')),
        })
    });
    let shown = links.iter().take(LINKS_IN_A_CELL);
    context! {
        verdict => worst.verdict,
        is_predicted => worst.basis == Basis::Predicted,
        alike => alike.count(),
        total => links.len(),
        links => Value::from_iter(shown.map(|link| context! { link, endpoint => link.endpoint() })),
        findings => Value::from_iter(findings),
    }
}

/// The rows or the columns of a matrix.
struct Side<'a> {
    labels: Vec<String>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Side<'a> {
    fn of(links: &[&'a Link], name: fn(&'a Link) -> &'a String) -> Self {
        let groups: Groups<_, _> = (links.iter())
            .map(|link| (name(link).as_str(), !link.is_accepted()))
            .collect();
        let mut names = Vec::from_iter(groups);
        // Shorter first, so that cp10 follows cp9.
        names.sort_by_key(|(name, _)| (name.len(), *name));
        let total = names.len();
        if total > LONGEST_SIDE {
            names.sort_by_cached_key(|(_, faults)| Reverse(faults.iter().filter(|f| **f).count()));
            names.truncate(LONGEST_SIDE / 2);
        }
        let mut labels = Vec::from_iter(names.iter().map(|(name, _)| (*name).to_owned()));
        if total > names.len() {
            labels.push(format!("{} others", total - names.len()));
        }
        let places = names.iter().map(|(name, _)| *name).zip(0..).collect();
        Self { labels, places }
    }

    fn place(&self, name: &str) -> usize {
        (self.places.get(name).copied()).unwrap_or(self.places.len())
    }
}
