//! The manual's examples work, and its links lead somewhere.

use std::path::PathBuf;

use certspan_tests::{Etcd, Scratch, certspan_binary, copy_folder, lab, repository};

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    docs.chain([repository().join("README.md")])
        .filter(|path| path.is_file())
        .collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let fence = format!("```{language}\n");
    let starts = text.split(&fence).skip(1);
    // Those with `apply` take whole hosts, and are run in its own suite.
    let all = starts.map(|rest| rest.split("```").next().unwrap().to_owned());
    all.filter(|block| !block.contains("apply")).collect()
}

/// Makes a block of the manual run the binary under test.
fn with_certspan(script: &str) -> String {
    let binary = certspan_binary();
    format!("certspan() {{ '{}' \"$@\"; }}\n{script}", binary.display())
}

#[test]
fn the_installers_page_boots_etcd_and_day_two_goes_on_from_there() {
    let lab = lab!();
    let host = |name: &str, last: u8| {
        lab.host(
            name,
            &[&format!("10.1.0.{last}/24"), &format!("10.2.0.{last}/24")],
        )
    };
    let (installer, nodes) = (
        host("installer", 99),
        [host("cp1", 11), host("cp2", 12), host("cp3", 13)],
    );
    let run = |script: &String| installer.sh(&with_certspan(script)).run().success();
    let [init, issue, validate] = &blocks("docs/installer.md", "sh")[..] else {
        panic!("the page has other steps than this test knows");
    };
    run(init);
    // The one departure: the lab's hosts share /etc.
    lab.edit(
        "cluster.toml",
        "# install-dir = \"/etc/etcd/pki\"",
        &format!("install-dir = {:?}", lab.local_dir()),
    );
    lab.edit(
        "cluster.toml",
        "# [[clients]]",
        "[[clients]]\nname = \"backup\"\n#",
    );
    run(issue);
    let _members = nodes.each_ref().map(|node| {
        copy_folder(lab.path("certs/nodes").join(node.name()), node.dir());
        Etcd::start(node, node.dir())
    });
    run(validate).says("links accepted");
    let outputs: String = blocks("docs/day-two.md", "sh")
        .iter()
        .map(|block| run(block).stdout)
        .collect();
    assert!(
        outputs.contains("revoked 1 certificate") && outputs.contains("stage 1 of 4"),
        "{outputs}"
    );
}

#[test]
fn the_cluster_file_page_issues() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", &blocks("docs/cluster-file.md", "toml")[0]);
    scratch
        .certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();
}

#[test]
fn the_own_ca_page_puts_a_cluster_under_an_offline_root() {
    let lab = lab!("openssl");
    let desk = lab.host("desk", &[]);
    let run = |script: &str| desk.sh(&with_certspan(script)).run().success();
    let [import, request, .., keys_on_nodes] = &blocks("docs/own-ca.md", "sh")[..] else {
        panic!("the page has other steps than this test knows");
    };
    run("certspan init --node cp1=10.1.0.11
         openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=root -days 3650 \
             -keyout root.key -out root.crt");
    let install_dir = format!("install-dir = {:?}", lab.path("node"));
    lab.edit(
        "cluster.toml",
        "# install-dir = \"/etc/etcd/pki\"",
        &install_dir,
    );
    run(request);
    run("cp certs/ca/etcd/ca.key . && rm -r certs");
    run(import);
    run(&keys_on_nodes.replace("FOLDER", "certs/nodes/cp1"));
    assert!(!lab.path("certs/nodes/cp1/server.key").exists());
    run("certspan audit node/server.crt node/server.key --cacert root.crt --purpose server");
}

#[test]
fn the_audit_and_monitoring_pages_judge_a_sound_cluster() {
    let lab = lab!();
    let desk = lab.host("desk", &[]);
    let run = |script: &str| desk.sh(&with_certspan(script)).run().success();
    run(
        "certspan init --node cp1=10.1.0.11 --node cp2=10.1.0.12 --node cp3=10.1.0.13
         certspan issue --create-ca
         cp -rp certs/nodes/* certs/nodes/cp1/* .",
    );
    let examples = [
        blocks("docs/audit.md", "sh"),
        blocks("docs/monitoring.md", "sh"),
    ];
    let script = examples.concat().concat().replace("/etc/kubernetes", "cp1");
    let audits = script.lines().filter(|l| l.starts_with("certspan audit"));
    let environment = "ETCDCTL_CACERT=ca.crt ETCDCTL_CERT=client.crt ETCDCTL_KEY=client.key";
    let audited = audits.map(|audit| run(&format!("{environment}\n{audit}")));
    assert_eq!(audited.count(), 9);
    let own_store = lab.certspan(["audit"]).report();
    for (origin, purpose) in [
        ("ca/etcd/ca.crt", "CA"),
        ("clients/admin/client.crt", "client"),
    ] {
        let mut rows = own_store.list("certificates").iter();
        let row = rows.find(|row| row["origin"] == origin).unwrap();
        assert_eq!(row["purpose"], purpose);
    }
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let output = Scratch::new().certspan(["demo"]).run().success().stdout;
    for line in blocks("README.md", "text")[0].lines() {
        assert!(
            output.lines().any(|printed| printed == line),
            "{line}\n{output}"
        );
    }
}

#[test]
fn every_link_leads_to_a_heading_and_the_readme_to_every_page() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    for page in pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(
            name == "README.md" || readme.contains(&format!("(docs/{name})")),
            "{name}"
        );
        let text = std::fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1);
        let targets = targets.filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = page.with_file_name(if file.is_empty() { name } else { file });
            assert!(path.exists(), "{name}: {target}");
            assert!(
                anchor.is_empty() || anchors(&path).contains(&anchor.to_owned()),
                "{name}: {target}"
            );
        }
    }
}

/// As GitHub makes them of headings.
fn anchors(page: &PathBuf) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings
        .map(|line| {
            let words = line.trim_start_matches(['#', ' ']).replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
        })
        .collect()
}

#[test]
fn completions_and_man_pages_know_the_commands() {
    let scratch = Scratch::new();
    scratch
        .certspan(["completions", "bash"])
        .run()
        .success()
        .says("--create-ca");
    scratch.certspan(["man", "man1"]).run().success();
    assert!(
        scratch
            .read("man1/certspan-ca-rotate.1")
            .contains("Undo the last stage")
    );
    scratch
        .certspan(["--version"])
        .run()
        .success()
        .says(env!("CARGO_PKG_VERSION"));
}
