//! A CA that was made anew in one place. Wherever one looks from, the rest is left alone.

use certspan_tests::{Command, Etcd, Report, Scratch, copy_folder, eventually, lab};

use super::Site;

/// Makes the stores `same` and `other`, with new CAs of the cluster's names and of other names.
fn make_stores(site: &Site) {
    let other = site
        .lab
        .read("cluster.toml")
        .replace("\"lab\"", "\"other\"");
    site.lab.write("other.toml", other);
    for words in ["-d same", "-d other -f other.toml"] {
        let issue = site.outsider.certspan(["issue", "--create-ca"]);
        issue.args(words.split(' ')).run().success();
    }
}

fn fixes(report: &Report) -> Vec<&str> {
    let findings = report.list("findings").iter();
    findings.map(|f| f["fix"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_spares(report: &Report, names: &[&str]) {
    for fix in fixes(report) {
        for name in names {
            let touches = [format!("nodes/{name}"), format!("restart {name}")];
            assert!(!touches.iter().any(|t| fix.contains(t)), "{fix}\n{report}");
        }
    }
}

/// The first report in which every server has come up.
fn settled(validate: Command) -> Report {
    let validate = validate.args(["--timeout", "2s"]);
    eventually("every server listens", || {
        let report = validate.report();
        match report.findings("unreachable").is_empty() {
            true => Ok(report),
            false => Err(report.outcome),
        }
    })
}

#[test]
fn one_member_of_three_with_a_new_ca() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    make_stores(&site);
    for (store, file, code) in [
        ("same", "cluster.toml", "ca-key-differs"),
        ("other", "other.toml", "unknown-authority"),
    ] {
        copy_folder(site.lab.path(store).join("nodes/cp3"), site.nodes[2].dir());
        site.members[2].restart();
        let on_cp3 = |words: &str| settled(site.nodes[2].certspan(words.split(' ')));
        let names_it = |report: &Report, odd: &str| {
            assert_spares(report, &["cp1", "cp2"]);
            let said = format!("the odd one out: {odd}");
            let mut findings = report.findings(code).into_iter();
            assert!(
                findings.any(|f| f.text("message").contains(&said)),
                "{report}"
            );
        };

        let own_store = on_cp3(&format!("validate -f {file} -d {store}"));
        names_it(&own_store, "cp3, this store");
        assert!(!own_store.outcome.holds("certspan issue"), "{own_store}");
        own_store.outcome.says("copy nothing from this store");

        let urls = "https://10.1.0.11:2380,https://10.1.0.12:2380,https://10.1.0.13:2380";
        let [ca, pair] = ["peer-ca", "peer"].map(|name| format!("{store}/nodes/cp3/{name}"));
        let no_file = on_cp3(&format!(
            "validate {urls} --cacert {ca}.crt --cert {pair}.crt --key {pair}.key"
        ));
        names_it(&no_file, &format!("{ca}.crt"));

        let no_store = on_cp3("validate -d nowhere");
        assert_spares(&no_store, &["cp1", "cp2"]);
        let right_store = on_cp3("validate");
        assert_spares(&right_store, &["cp1", "cp2"]);
        for report in [&no_store, &right_store] {
            let fix = "copy nodes/cp3 to cp3; restart cp3";
            assert!(fixes(report).iter().any(|f| f.contains(fix)), "{report}");
        }
        let outside = settled(site.outsider.certspan(["validate"]));
        assert_spares(&outside, &["cp1", "cp2"]);
        (outside.outcome.says("restart none of them")).never_says("no restart is needed");

        site.follow_fixes(&no_store);
        site.assert_healthy();
    }
}

#[test]
fn a_store_that_was_made_anew_is_never_copied_to_a_healthy_cluster() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    make_stores(&site);
    for host in [&site.outsider, &site.nodes[0]] {
        for words in ["validate -d same", "validate -d other -f other.toml"] {
            let report = host.certspan(words.split(' ')).report();
            assert_spares(&report, &super::NAMES);
            report.outcome.exits(1).says("copy nothing from this store");
        }
    }
    // One member alone does not show which side is right.
    let narrowed = ["validate", "-d", "same", "--only", "cp1"];
    let report = site.outsider.certspan(narrowed).report();
    report.assert_findings(&["ca-key-differs"; 2], &[]);
    for finding in report.findings("ca-key-differs") {
        finding.has("fix", "change nothing until you know");
    }
    report.outcome.never_says("certspan issue");
    site.assert_healthy();
}

#[test]
fn of_two_members_neither_is_blamed() {
    let lab = lab!();
    let hosts = [1, 2].map(|n| lab.host(&format!("cp{n}"), &[&format!("10.1.0.{n}/24")]));
    lab.write("cluster.toml", cluster_file("etcd", 2, &lab.local_dir()));
    for (host, store) in hosts.iter().zip(["certs", "anew"]) {
        let issue = lab.certspan(["issue", "--create-ca", "-d", store]);
        issue.run().success();
        copy_folder(lab.path(store).join("nodes").join(host.name()), host.dir());
    }
    let mut members = hosts.each_ref().map(|host| Etcd::start(host, host.dir()));
    for store in ["anew", "nowhere"] {
        let report = settled(hosts[1].certspan(["validate", "-d", store]));
        let finding = report.finding("ca-key-differs").says("no majority");
        finding.has("fix", "change nothing until you know");
    }

    copy_folder(lab.path("certs/nodes/cp2"), hosts[1].dir());
    members[1].restart();
    let validate = hosts[1].certspan(["validate", "--wait", "60s"]);
    validate.report().assert_clean();
}

#[test]
fn an_audit_of_the_nodes_folders_names_the_odd_one() {
    let scratch = Scratch::new();
    scratch.write(
        "cluster.toml",
        cluster_file("kubeadm", 3, "/etc/kubernetes".as_ref()),
    );
    let issue = |words: &str| scratch.certspan(words.split(' ')).run().success();
    issue("issue --create-ca");
    issue("issue --create-ca -d same");
    let profile = issue("profile kubeadm").stdout;
    scratch.write("other.toml", profile.replace("etcd-ca", "other-ca"));
    scratch.edit("cluster.toml", "\"kubeadm\"", "\"other.toml\"");
    issue("issue --create-ca -d other");
    std::fs::remove_file(scratch.path("cluster.toml")).unwrap();

    let place = |store: &str, node: &str| {
        let from = scratch.path(store).join("nodes").join(node);
        copy_folder(from, scratch.path(node));
    };
    let audit = |nodes: &[&str]| scratch.certspan(["audit"]).args(nodes).report();
    place("certs", "cp1");
    place("certs", "cp2");
    for (store, code) in [("same", "ca-key-differs"), ("other", "wrong-ca")] {
        place(store, "cp3");
        let report = audit(&super::NAMES);
        assert!(!report.findings(code).is_empty(), "{report}");
        for finding in report.findings(code) {
            let mut subjects = finding.json["subjects"].as_array().unwrap().iter();
            assert!(
                subjects.all(|s| s.as_str().unwrap().starts_with("cp3/")),
                "{report}"
            );
        }
        let tie = audit(&["cp1", "cp3"]);
        assert!(!tie.findings(code).is_empty(), "{tie}");
        for finding in tie.findings(code) {
            finding.has("fix", "change nothing until you know");
        }
    }
    place("certs", "cp3");
    audit(&super::NAMES).assert_clean();
}

fn cluster_file(profile: &str, nodes: usize, install_dir: &std::path::Path) -> String {
    let head = format!(
        "version = 1\nname = 'lab'\nprofile = {profile:?}\ninstall-dir = {install_dir:?}\n\
         networks = [{{ name = 'machine', cidr = '10.1.0.0/24' }}]\n"
    );
    let node = |n| format!("[[nodes]]\nname = 'cp{n}'\naddresses = ['10.1.0.{n}']\n");
    (1..=nodes).map(node).fold(head, |a, b| a + &b)
}
