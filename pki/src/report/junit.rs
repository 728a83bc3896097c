//! JUnit XML: a test case for each finding, link, change and thing not checked.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use quick_xml::writer::ElementWriter;

use super::markup::one_line;
use super::{Finding, Link, Report, Verdict, text};
use crate::base::groups::Groups;
use crate::base::text::join;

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

    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    // Writing to memory cannot fail.
    let _ = write(&mut xml, report, &Vec::from_iter(suites));
    String::from_utf8(xml.into_inner()).unwrap_or_default() + "\n"
}

fn write(
    xml: &mut Writer<Vec<u8>>,
    report: &Report,
    suites: &[(String, Vec<Case>)],
) -> io::Result<()> {
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    // JUnit's schema allows no time zone.
    let time = report.time.to_string().replace('Z', "");
    let name = one_line(&format!("certspan {}", report.command));
    let all = suites.iter().flat_map(|(_, cases)| cases);
    with_totals(xml.create_element("testsuites"), &name, all).write_inner_content(|xml| {
        for (name, cases) in suites {
            let name = one_line(&format!("certspan.{}.{name}", report.command));
            with_totals(xml.create_element("testsuite"), &name, cases.iter())
                .with_attribute(("timestamp", &*time))
                .write_inner_content(|xml| {
                    cases.iter().try_for_each(|case| case.write(xml, &name))
                })?;
        }
        Ok(())
    })?;
    Ok(())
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

fn with_totals<'a, 'w>(
    element: ElementWriter<'w, Vec<u8>>,
    name: &str,
    cases: impl Iterator<Item = &'a Case>,
) -> ElementWriter<'w, Vec<u8>> {
    let (mut tests, mut failures, mut skipped) = (0, 0, 0);
    for case in cases {
        tests += 1;
        match case.outcome {
            Outcome::Passed => {}
            Outcome::Failed(_) => failures += 1,
            Outcome::Skipped(_) => skipped += 1,
        }
    }
    element.with_attributes([
        ("name", name),
        ("tests", &tests.to_string()),
        ("failures", &failures.to_string()),
        ("errors", "0"),
        ("skipped", &skipped.to_string()),
    ])
}

impl Case {
    fn new(name: impl Into<String>, outcome: Outcome, output: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            outcome,
            output: output.into(),
        }
    }

    fn write(&self, xml: &mut Writer<Vec<u8>>, class: &str) -> io::Result<()> {
        let output = join(self.output.lines().map(one_line), "\n");
        let output = BytesText::new(&output);
        xml.create_element("testcase")
            .with_attributes([("classname", class), ("name", &one_line(&self.name))])
            .write_inner_content(|xml| {
                match &self.outcome {
                    Outcome::Passed => xml.create_element("system-out").write_text_content(output),
                    Outcome::Failed(why) => (xml.create_element("failure"))
                        .with_attribute(("message", &*one_line(why)))
                        .write_text_content(output),
                    Outcome::Skipped(why) => (xml.create_element("skipped"))
                        .with_attribute(("message", &*one_line(why)))
                        .write_empty(),
                }
                .map(drop)
            })
            .map(drop)
    }
}
