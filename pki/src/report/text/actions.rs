//! The plan or receipt, and the steps that follow it.

use anstyle::Style;

use super::{BAD, BOLD, DIM, DOUBTFUL, GOOD, MOST, Page};
use crate::base::groups::Groups;
use crate::base::text::{count, list};
use crate::model::inventory::folder_of;
use crate::report::{ActionKind, Report, Step, StepKind};

pub(super) fn write(page: &mut Page, report: &Report) {
    // One row for the files of a folder that change for one reason.
    let groups: Groups<_, _> = (report.changes())
        .map(|action| {
            let (folder, file) = action.path.split_at(folder_of(&action.path).len());
            (
                (folder, action.action, action.reason.as_str()),
                file.trim_start_matches('/'),
            )
        })
        .collect();
    let total = groups.len();
    let mut rows = Vec::new();
    for ((folder, kind, reason), files) in groups.into_iter().take(MOST) {
        let (style, verb, _) = words(kind);
        let what = match files.as_slice() {
            [""] => reason.to_owned(),
            [_, _, _, _, _, ..] => format!("{}: {reason}", count(files.len(), "file")),
            _ => format!("{}: {reason}", list(files)),
        };
        rows.push(vec![
            (style, verb.into()),
            (Style::new(), folder.into()),
            (Style::new(), what),
        ]);
    }
    if total > 0 {
        page.heading(if is_done(report) {
            "Changes"
        } else {
            "Planned changes"
        });
        page.table(&rows);
        page.rest(total);
    }
}

pub(super) fn summary(report: &Report) -> Vec<String> {
    let on_hosts = [(&report.planned, "planned"), (&report.applied, "done")].into_iter();
    let on_hosts = on_hosts.filter(|(steps, _)| !steps.is_empty());
    let on_hosts = Vec::from_iter(
        on_hosts.map(|(steps, state)| format!("{} {state}", count(steps.len(), "step"))),
    );
    match report.changes().next() {
        None if !on_hosts.is_empty() => on_hosts,
        _ => [of_the_store(report), on_hosts].concat(),
    }
}

fn of_the_store(report: &Report) -> Vec<String> {
    if report.actions.is_empty() {
        return Vec::new();
    }
    let kinds: Groups<_, _> = report.actions.iter().map(|a| (a.action, ())).collect();
    let counts = kinds.into_iter().map(|(kind, actions)| {
        let (_, verb, done) = words(kind);
        match is_done(report) {
            true => format!("{} {done}", actions.len()),
            false => format!("{} to {verb}", actions.len()),
        }
    });
    match report.changes().next() {
        Some(_) => vec![list(counts)],
        None => vec!["nothing to change".into(), list(counts)],
    }
}

pub(super) fn write_steps(page: &mut Page, heading: &str, steps: &[Step]) {
    if steps.is_empty() {
        return;
    }
    page.heading(heading);
    for (index, step) in steps.iter().enumerate() {
        let style = if step.kind == StepKind::Caution {
            DOUBTFUL
        } else {
            Style::new()
        };
        page.line(format!(
            "{:>3}. {}",
            index + 1,
            page.paint(style, &step.text)
        ));
        if let Some(command) = &step.command {
            page.line(format!("       {}", page.paint(BOLD, command)));
        }
    }
}

fn is_done(report: &Report) -> bool {
    report.command != "plan"
}

fn words(kind: ActionKind) -> (Style, &'static str, &'static str) {
    match kind {
        ActionKind::Create => (GOOD, "create", "created"),
        ActionKind::Reissue => (DOUBTFUL, "reissue", "reissued"),
        ActionKind::Update => (DOUBTFUL, "update", "updated"),
        ActionKind::Keep => (DIM, "keep", "kept"),
        ActionKind::Retire => (BAD, "retire", "retired"),
    }
}
