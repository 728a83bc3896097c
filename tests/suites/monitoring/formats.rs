//! JUnit, Prometheus and HTML, each read by real software.

use certspan_tests::{Command, Scratch, lab, require};
use serde_json::{Value, json};

use super::page::{BROWSER, browse};
use super::{CLUSTER, metric, promtool_accepts};

#[test]
fn text_from_certificates_stays_text_in_every_format() {
    const HOSTILE: &str =
        "</td><script>x()</script><img src=x>\"'&\\\n} 1\x1b[2J\0\u{ffff}]]>{{7*7}}";
    fn spoil(value: &mut Value, key: &str) {
        let fields = "command cluster node message fix logged_as subjects from to service network \
                      host tls origin subject issuer trusted_by what why path reason text";
        match value {
            Value::String(text) if fields.split_whitespace().any(|f| f == key) => *text += HOSTILE,
            Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, key)),
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| spoil(item, key)),
            _ => {}
        }
    }
    let lab = lab!(BROWSER, "python3", "promtool");
    let mut report = faulty_report(&lab);
    report["findings"][0]["evidence"][HOSTILE] = json!(HOSTILE);
    spoil(&mut report, "");

    for format in ["text", "junit", "prometheus", "html"] {
        let output = render(&lab, &report, format);
        assert!(!output.contains(['\x1b', '\0']), "{format}");
    }
    promtool_accepts(&render(&lab, &report, "prometheus"));
    let cases = read_junit(&render(&lab, &report, "junit"));
    assert_holds(&cases, &["<script>x()</script>"]);
    let page = render(&lab, &report, "html");
    let seen = browse(
        &lab,
        &lab.host("desk", &[]),
        "hostile",
        &page,
        ".matrix td > a",
    );
    assert_holds(&seen["after"], &["<script>x()</script>", "{{7*7}}"]);
    let tags = seen["tags"].as_array().unwrap();
    assert!(!tags.contains(&json!("script")) && !tags.contains(&json!("img")));
}

#[test]
fn junit_and_metrics_agree_with_the_exit_status() {
    require!("python3", "promtool");
    let scratch = Scratch::new();
    faulty_report(&scratch);
    let now: [&[&str]; 3] = [&["issue"], &["plan"], &["audit", "certs/nodes"]];
    let later: [(&[&str], i32, usize); 4] = [
        (&["audit", "--at", "+2y"], 1, 1),
        (&["audit", "--at", "+2y", "--ignore", "expired"], 0, 0),
        (&["audit", "--at", "+360d"], 0, 0),
        (&["audit", "--at", "+360d", "--fail-on", "warning"], 1, 1),
    ];
    for (args, status, least) in now.map(|args| (args, 0, 0)).into_iter().chain(later) {
        let print = |format| {
            let command = scratch.certspan(args).args(["--format", format]);
            command.run().exits(status).stdout
        };
        let cases = read_junit(&print("junit"));
        let failed = Vec::from_iter(
            cases
                .as_array()
                .unwrap()
                .iter()
                .filter(|c| c[2] == "failure"),
        );
        let findings = failed.iter().filter(|case| case[0] == "findings").count();
        assert_eq!(failed.is_empty(), status == 0, "{args:?}: {cases}");
        assert!(findings >= least, "{args:?}: {cases}");

        let metrics = print("prometheus");
        promtool_accepts(&metrics);
        assert_eq!(
            metric(&metrics, &["certspan_ok"]),
            Some((1 - status).into())
        );
        assert!(print("html").contains(["✓ Passed", "✗ Failed"][status as usize]));
    }
}

#[test]
fn a_trusted_ca_has_an_expiry_series_unless_the_links_have_no_use_for_it() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    faulty_report(&ours);
    theirs.write(
        "cluster.toml",
        ours.read("cluster.toml").replace("\"lab\"", "'stray'"),
    );
    theirs.certspan(["issue", "--create-ca"]).run().success();
    let bundle = "certs/nodes/cp1/ca.crt";
    ours.write(bundle, ours.read(bundle) + &theirs.read(bundle));
    let expiry = |words: &str, subject| {
        let audit = ours
            .certspan(words.split(' '))
            .args(["--format", "prometheus"]);
        metric(&audit.run().stdout, &["chain_expiry", subject])
    };
    assert!(expiry("audit", "CN=lab etcd CA").is_some());
    assert_eq!(expiry("audit", "CN=stray"), None);
    assert!(expiry(&format!("audit {bundle}"), "CN=stray").is_some());
}

#[test]
fn a_saved_report_that_failed_on_a_warning_still_fails() {
    let scratch = Scratch::new();
    faulty_report(&scratch);
    let audit = "audit --at +360d --fail-on warning --format json".split(' ');
    let saved = scratch.certspan(audit).run().exits(1).stdout;
    scratch.write("saved.json", &saved);
    for (words, status) in [
        ("report saved.json", 1),
        ("report saved.json saved.json", 1),
        ("report saved.json --fail-on error", 0),
    ] {
        scratch.certspan(words.split(' ')).run().exits(status);
    }
    let report = certspan::Report::from_json("saved.json", saved).unwrap();
    assert!(
        !certspan::Report::merge([report.clone(), report])
            .unwrap()
            .ok
    );
}

#[test]
fn a_report_whose_findings_were_removed_still_merges_and_renders() {
    let saved = faulty_report(&Scratch::new());
    let mut report: certspan::Report = serde_json::from_value(saved).unwrap();
    assert!(report.links.iter().any(|link| !link.findings.is_empty()));
    report.findings.clear();
    assert!(report.render(certspan::Format::Html).contains("refused"));
    assert!(report.to_string().contains("refused"));
    let merged = certspan::Report::merge([report.clone(), report]).unwrap();
    assert!(merged.links.iter().all(|link| link.findings.is_empty()));
}

#[test]
fn a_later_releases_code_keeps_its_name_and_fails_the_report() {
    let scratch = Scratch::new();
    let mut report = faulty_report(&scratch);
    let mut finding = report["findings"][0].clone();
    finding["code"] = json!("found-later");
    (report["findings"], report["links"]) = (json!([finding]), json!([]));
    report["node"] = json!("cp1");
    for format in ["text", "json", "junit", "prometheus", "html"] {
        assert!(
            render(&scratch, &report, format).contains("found-later"),
            "{format}"
        );
    }
}

/// Issues for two nodes, and audits them after their certificates have expired.
pub(super) fn faulty_report(scratch: &Scratch) -> Value {
    let nodes = "nodes = [{ name = 'cp1', addresses = ['10.1.0.11'] },
                          { name = 'cp2', addresses = ['10.1.0.12'] }]";
    scratch.write("cluster.toml", format!("{CLUSTER}{nodes}"));
    scratch.certspan(["issue", "--create-ca"]).run().success();
    scratch.certspan(["audit", "--at", "+2y"]).report().json
}

pub(super) fn render(scratch: &Scratch, report: &Value, format: &str) -> String {
    let command = scratch.certspan(["report", "-", "--format", format]);
    command.stdin(report.to_string()).run().exits(1).stdout
}

/// Each case as `[suite, name, outcome]`, after checking the totals.
fn read_junit(xml: &str) -> Value {
    let script = "
import json, sys, xml.etree.ElementTree as tree
root = tree.parse(sys.stdin.buffer).getroot()
for part in [root, *root]:
    for total, tag in [('tests', 'testcase'), ('failures', 'failure'), ('skipped', 'skipped')]:
        assert int(part.get(total)) == len(part.findall('.//' + tag))
cases = root.iter('testcase')
print(json.dumps([[c.get('classname').split('.')[-1], c.get('name'), c[0].tag] for c in cases]))";
    let python = Command::new("python3").args(["-c", script]).stdin(xml);
    python.run().success().json()
}

#[track_caller]
pub(super) fn assert_holds(value: &Value, parts: &[&str]) {
    for part in parts {
        assert!(value.to_string().contains(part), "no {part:?} in {value}");
    }
}
