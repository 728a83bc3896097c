//! JUnit XML: a test case for each finding, link, change and thing not checked.

use super::markup::escape;
use super::{Finding, Link, Report, Verdict, text};
use crate::groups::Groups;
use crate::text::join;

struct Case {
    name: String,
    outcome: Outcome,
    output: String,
}

enum Outcome {
    Passed,
    Failed(String),
    Skipped(String),
}

pub(super) fn render(report: &Report) -> String {
    let mut suites = Groups::default();
    // A report with nothing in it still has one case, as CI systems expect.
    suites.add("verdict".to_owned(), verdict(report));
    for finding in &report.findings {
        suites.add("findings".into(), of_finding(finding, report));
    }
    for link in &report.links {
        suites.add(format!("links.{}", link.service), of_link(link, report));
    }
    for action in report.changes() {
        let name = format!("{} {}", action.action, action.path);
        suites.add(
            "changes".into(),
            Case::new(name, Outcome::Passed, &action.reason),
        );
    }
    for skipped in &report.skipped {
        let outcome = Outcome::Skipped(skipped.why.clone());
        suites.add("not-checked".into(), Case::new(&skipped.what, outcome, ""));
    }

    let suites = Vec::from_iter(suites);
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"certspan {}\" {}>\n",
        escape(&report.command),
        counts(suites.iter().flat_map(|(_, cases)| cases)),
    );
    for (name, cases) in &suites {
        let name = escape(&format!("certspan.{}.{name}", report.command));
        xml += &format!(
            "  <testsuite name=\"{name}\" {} timestamp=\"{}\">\n",
            counts(cases.iter()),
            report.time.to_string().trim_end_matches('Z'),
        );
        xml.extend(cases.iter().map(|case| case.to_xml(&name)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn verdict(report: &Report) -> Case {
    let summary = text::summary(report).join("; ");
    let outcome = match report.ok {
        true => Outcome::Passed,
        false => Outcome::Failed(summary.clone()),
    };
    Case::new("no finding fails the run", outcome, summary)
}

fn of_finding(finding: &Finding, report: &Report) -> Case {
    let outcome = match report.policy.fails(finding) {
        true => Outcome::Failed(finding.headline().into()),
        false if finding.ignored => Outcome::Skipped("ignored".into()),
        false => Outcome::Passed,
    };
    let mut output = finding.message.clone();
    output.extend((finding.logged_as.iter()).map(|line| format!("\nlogged as: {line}")));
    if !finding.fix.is_empty() {
        output += &format!("\nfix: {}", finding.fix);
    }
    Case::new(finding.title(), outcome, output)
}

fn of_link(link: &Link, report: &Report) -> Case {
    let findings = (link.findings.iter()).filter_map(|index| report.findings.get(*index));
    let verdict = format!("{} ({})", link.verdict, link.basis);
    let outcome = match link.verdict {
        Verdict::Accepted => Outcome::Passed,
        _ if findings.clone().any(|finding| report.policy.fails(finding)) => {
            Outcome::Failed(verdict.clone())
        }
        // It does not fail the run, but it must not look like a pass.
        _ => Outcome::Skipped(verdict.clone()),
    };
    let name = format!("{} -> {} at {}", link.from, link.to, link.endpoint());
    let lines = [verdict].into_iter().chain(findings.map(Finding::title));
    Case::new(name, outcome, join(lines, "\n"))
}

fn counts<'a>(cases: impl Iterator<Item = &'a Case>) -> String {
    let (mut tests, mut failures, mut skipped) = (0, 0, 0);
    for case in cases {
        tests += 1;
        match case.outcome {
            Outcome::Passed => {}
            Outcome::Failed(_) => failures += 1,
            Outcome::Skipped(_) => skipped += 1,
        }
    }
    format!(r#"tests="{tests}" failures="{failures}" errors="0" skipped="{skipped}""#)
}

impl Case {
    fn new(name: impl Into<String>, outcome: Outcome, output: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            outcome,
            output: output.into(),
        }
    }

    fn to_xml(&self, class: &str) -> String {
        let output = join(self.output.lines().map(escape), "\n");
        let body = match &self.outcome {
            Outcome::Passed => format!("<system-out>{output}</system-out>"),
            Outcome::Failed(why) => {
                format!("<failure message=\"{}\">{output}</failure>", escape(why))
            }
            Outcome::Skipped(why) => format!("<skipped message=\"{}\"/>", escape(why)),
        };
        let name = escape(&self.name);
        format!("    <testcase classname=\"{class}\" name=\"{name}\">{body}</testcase>\n")
    }
}
