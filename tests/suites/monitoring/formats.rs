//! JUnit, Prometheus and HTML, each read by real software.

use certspan_tests::{Command, Host, Lab, Scratch, lab, repository, require};
use serde_json::{Value, json};

use super::{CLUSTER, install, metric, promtool_accepts, start_cluster};

const BROWSER: &str = "chromium-headless-shell";

#[test]
fn chromium_opens_a_healthy_and_a_broken_cluster_and_clicks_a_cell() {
    let lab = lab!(BROWSER, "python3");
    let members = start_cluster(&lab, 3);
    let cp1 = members[0].0.clone();
    // Half a day on, the whole days left are the same however long the start took.
    let validate = cp1.certspan(["validate", "--at", "+12h", "--format", "html"]);

    let healthy = validate.run().success().stdout;
    let seen = browse(&lab, &cp1, "healthy", &healthy, "button.accepted");
    assert_holds(&seen["text"], &["✓ Passed", "lab etcd peer CA", "364 days"]);
    assert_holds(&seen["after"], &["accepted", "dialled", "10.1.0.11:2379"]);

    // cp2 is given certificates that lack its second address.
    let file = lab.read("cluster.toml");
    lab.edit("cluster.toml", ", '10.2.0.12'", "");
    lab.certspan(["issue"]).run().success();
    lab.write("cluster.toml", file);
    install(&lab, &members[1].0);
    let broken = validate.run().exits(1).stdout;
    let seen = browse(&lab, &cp1, "broken", &broken, "button.refused");
    assert_holds(&seen["after"], &["refused", "10.2.0.12", "certspan issue"]);
    let text = seen["text"].as_str().unwrap();
    let order = [
        "✗ Failed",
        "san-missing",
        "Network \"machine\"",
        "Network \"storage\"",
        "✗ refused",
        "Who trusts and signs whom",
        "When each chain expires",
    ];
    let places = order.map(|part| text.find(part).unwrap_or_else(|| panic!("{part}: {text}")));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn one_fault_among_5000_nodes_stays_in_sight() {
    let lab = lab!(BROWSER, "python3");
    let mut report = faulty_report(&lab);
    let (link, leaf) = (
        report["links"][0].clone(),
        report["certificates"][2].clone(),
    );
    for n in 0..5000 {
        let (mut link, mut leaf) = (link.clone(), leaf.clone());
        link["to"] = json!(format!("worker{n}"));
        link["service"] = json!("kubelet");
        link["verdict"] = json!(if n == 4321 { "refused" } else { "accepted" });
        leaf["origin"] = json!(format!("nodes/worker{n}/kubelet.crt"));
        report["links"].as_array_mut().unwrap().push(link);
        report["certificates"].as_array_mut().unwrap().push(leaf);
    }
    let page = render(&lab, &report, "html");
    assert!(page.len() < 200_000, "{} bytes", page.len());
    let cell = "table:last-child button.refused";
    let seen = browse(&lab, &lab.host("desk", &[]), "large", &page, cell);
    assert_holds(&seen["text"], &["4994 others", "kubelet.crt × 5000"]);
    assert_holds(&seen["after"], &["worker4321"]);
}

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
    let seen = browse(&lab, &lab.host("desk", &[]), "hostile", &page, "td button");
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
fn two_cas_of_one_name_are_drawn_apart() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    for scratch in [&ours, &theirs] {
        faulty_report(scratch);
    }
    for file in ["certs/nodes/cp2/peer.crt", "certs/nodes/cp2/peer.key"] {
        ours.write(file, theirs.read(file));
    }
    let page = ours.certspan(["audit", "--format", "html"]).run().exits(1);
    let drawing = page.stdout.split("<svg").nth(1).unwrap();
    let stray = drawing.split("<g class=\"ca").nth(1).unwrap();
    assert!(stray.contains("its signer was not found"), "{stray}");
    assert!(
        stray.contains("cp2/peer.crt") && !stray.contains("cp1/"),
        "{stray}"
    );
}

/// Issues for two nodes, and audits them after their certificates have expired.
fn faulty_report(scratch: &Scratch) -> Value {
    let nodes = "nodes = [{ name = 'cp1', addresses = ['10.1.0.11'] },
                          { name = 'cp2', addresses = ['10.1.0.12'] }]";
    scratch.write("cluster.toml", format!("{CLUSTER}{nodes}"));
    scratch.certspan(["issue", "--create-ca"]).run().success();
    scratch.certspan(["audit", "--at", "+2y"]).report().json
}

fn render(scratch: &Scratch, report: &Value, format: &str) -> String {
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

/// With `CERTSPAN_SCREENSHOTS` set to a folder, the screenshots are kept there.
#[track_caller]
fn browse(lab: &Lab, host: &Host, name: &str, page: &str, click: &str) -> Value {
    let page = lab.write(format!("{name}.html"), page);
    let folder = std::env::var_os("CERTSPAN_SCREENSHOTS").map_or(lab.path("shots"), Into::into);
    let open = (host.command("python3"))
        .args([repository().join("tests/browser/open.py"), page.clone()])
        .arg(click)
        .arg(folder.join(name));
    let seen = open.run().success().json();
    assert_eq!(
        seen["requests"],
        json!([format!("file://{}", page.display())])
    );
    assert_eq!(seen["complaints"], json!([]));
    assert_eq!(seen["before"], Value::Null);
    assert_eq!(seen["overflows"], false);
    assert_ne!(seen["backgrounds"][0], seen["backgrounds"][1]);
    seen
}

#[track_caller]
fn assert_holds(value: &Value, parts: &[&str]) {
    for part in parts {
        assert!(value.to_string().contains(part), "no {part:?} in {value}");
    }
}
