use std::time::Duration;

use crate::base::timestamp::DAY;
use crate::x509::{Certificate, RevocationList, read_certificates};
use crate::{
    ActionKind, CaProblem, Cluster, Code, Error, Inventory, IssueOptions, Outcome, Timestamp,
    issue, plan,
};

const CLUSTER: &str = r#"
version = 1
name = "lab"
profile = "etcd"
domain = "lab.example"
networks = [{ name = "a", cidr = "10.1.0.0/24" }, { name = "b", cidr = "fd00:2::/126" }]
shared = [{ name = "vip", addresses = ["10.8.0.5"], hostnames = ["etcd.lab.example"] }]
nodes = [
    { name = "cp1", addresses = ["10.1.0.11", "fd00:2::1"], extra-sans = ["10.9.0.1"] },
    { name = "cp2", addresses = ["10.1.0.12"], hostnames = ["two.test"] },
]
"#;

/// A store in memory, with a clock that the test moves.
#[derive(Clone)]
struct Bench {
    text: String,
    files: Inventory,
    options: IssueOptions,
}

impl Bench {
    fn new(text: &str) -> Self {
        let options = IssueOptions::at(Timestamp::from_unix(1_900_000_000));
        let mut bench = Self {
            text: text.into(),
            files: Inventory::new(),
            options: options.creating_ca(),
        };
        bench.issue();
        bench.options.create_ca = false;
        bench
    }

    fn edit(&mut self, old: &str, new: &str) {
        assert!(self.text.contains(old));
        self.text = self.text.replace(old, new);
    }

    fn wait(&mut self, days: u64) {
        self.options.now = self.options.now.plus(Duration::from_secs(days * DAY));
    }

    fn attempt(&self) -> Result<Outcome, Error> {
        issue(
            &Cluster::parse("c.toml", &self.text)?,
            &self.files,
            &self.options,
        )
    }

    /// Issues, and returns each reissue as `path: reason`. Checks that `plan` foretold every
    /// change, that nothing else changed, and that a second run changes no byte.
    fn issue(&mut self) -> Vec<String> {
        let cluster = Cluster::parse("c.toml", &self.text).unwrap();
        let planned = plan(&cluster, &self.files, &self.options).unwrap();
        let Outcome { inventory, report } = self.attempt().unwrap();
        assert!(report.ok && !report.links.is_empty(), "{report}");
        assert_eq!(planned.actions, report.actions);
        for (path, _) in inventory.changes_from(&self.files) {
            let path = path.replace(".key", ".crt");
            let is_told = report
                .changes()
                .any(|change| path.starts_with(&change.path.replace(".key", ".crt")));
            assert!(
                is_told || path == "state.json",
                "{path} changed unannounced"
            );
        }
        self.files = inventory;
        self.options = IssueOptions::at(self.options.now);
        let again = self.attempt().unwrap();
        assert_eq!(
            again.inventory.changes_from(&self.files).count(),
            0,
            "{}",
            again.report
        );
        assert_eq!(again.report.changes().count(), 0);
        let reissued = report
            .changes()
            .filter(|change| change.action == ActionKind::Reissue);
        reissued
            .map(|change| format!("{}: {}", change.path, change.reason))
            .collect()
    }

    fn certificate(&self, path: &str) -> Certificate {
        read_certificates(self.files.get(path).unwrap())
            .certificates
            .remove(0)
    }

    fn sans(&self, path: &str) -> String {
        crate::CertificateSummary::new(path, &self.certificate(path))
            .sans
            .join(" ")
    }

    fn text_of(&self, path: &str) -> String {
        String::from_utf8(self.files.get(path).unwrap().to_vec()).unwrap()
    }

    fn copy(&mut self, from: &Inventory, source: &str, target: &str) {
        self.files.insert(target, from.get(source).unwrap());
    }
}

#[test]
fn certificates_hold_what_the_design_says() {
    let bench = Bench::new(CLUSTER);
    let own = "cp1 cp1.lab.example";
    assert_eq!(
        bench.sans("nodes/cp1/peer.crt"),
        format!("{own} 10.1.0.11 fd00:2::1 10.9.0.1")
    );
    assert_eq!(
        bench.sans("nodes/cp1/server.crt"),
        format!(
            "{own} localhost etcd.lab.example 10.1.0.11 fd00:2::1 10.9.0.1 127.0.0.1 ::1 10.8.0.5"
        )
    );
    let (client, ca) = (
        bench.certificate("clients/admin/client.crt"),
        bench.certificate("ca/etcd/ca.crt"),
    );
    assert_eq!(client.subject().to_string(), "CN=root");
    assert_eq!(bench.options.now.since(client.not_before()).as_secs(), 300);
    assert_eq!(
        client.not_after().since(bench.options.now).as_secs(),
        365 * DAY
    );
    assert!(client.subject_key_id().is_some() && client.authority_key_id() == ca.subject_key_id());
    assert!(!client.is_signed_by(&bench.certificate("ca/etcd-peer/ca.crt")));
    assert!(!format!("{:?}", bench.attempt().unwrap()).contains("PRIVATE"));
}

#[test]
fn a_change_reissues_just_what_it_concerns_and_keeps_the_key() {
    let mut bench = Bench::new(CLUSTER);
    let before = bench.clone();
    bench.edit("two.test", "deux.test");
    let reason = "add deux.test; drop two.test";
    assert_eq!(
        bench.issue(),
        [
            format!("nodes/cp2/server.crt: {reason}"),
            format!("nodes/cp2/peer.crt: {reason}")
        ]
    );
    assert_eq!(
        bench.files.get("nodes/cp2/peer.key"),
        before.files.get("nodes/cp2/peer.key")
    );
    assert_ne!(
        bench.certificate("nodes/cp2/peer.crt").serial(),
        before.certificate("nodes/cp2/peer.crt").serial()
    );

    bench.edit("10.8.0.5", "10.8.0.6");
    assert!(
        bench
            .issue()
            .iter()
            .all(|change| change.ends_with("server.crt: add 10.8.0.6; drop 10.8.0.5"))
    );
    bench.edit("/126\"", "/126\", cover = \"subnet\"");
    assert_eq!(bench.issue().len(), 4);
    assert!(
        bench
            .sans("nodes/cp2/peer.crt")
            .ends_with("fd00:2:: fd00:2::1 fd00:2::2 fd00:2::3")
    );

    bench.text += "keys = { algorithm = \"ed25519\" }";
    let reasons = bench.issue();
    assert!(reasons.len() == 7 && reasons[0].ends_with("from ecdsa-p256 to ed25519"));
    assert_eq!(
        bench.files.get("ca/etcd/ca.key"),
        before.files.get("ca/etcd/ca.key")
    );
}

#[test]
fn another_ca_reissues_its_own_leaves() {
    let (mut bench, other) = (Bench::new(CLUSTER), Bench::new(CLUSTER).files);
    for file in ["ca/etcd-peer/ca.crt", "ca/etcd-peer/ca.key"] {
        bench.copy(&other, file, file);
    }
    let restarts: Vec<_> = bench
        .attempt()
        .unwrap()
        .report
        .changes()
        .filter(|c| c.restart)
        .map(|c| c.path.clone())
        .collect();
    assert_eq!(restarts, ["nodes/cp1/peer-ca.crt", "nodes/cp2/peer-ca.crt"]);
    let reason = "peer.crt: the current CA \"etcd-peer\" did not sign it";
    assert_eq!(
        bench.issue(),
        [format!("nodes/cp1/{reason}"), format!("nodes/cp2/{reason}")]
    );
}

#[test]
fn each_damaged_or_missing_file_is_mended_alone() {
    let sound = Bench::new(CLUSTER);
    for (path, bytes) in sound
        .files
        .iter()
        .filter(|(path, _)| path.starts_with("nodes/cp1") || path.starts_with("clients"))
    {
        for damage in [
            None,
            Some(bytes[..bytes.len() / 2].to_vec()),
            Some([b"\xef\xbb\xbf", bytes].concat()),
        ] {
            let mut bench = sound.clone();
            bench.files.remove(path);
            if let Some(bytes) = damage {
                bench.files.insert(path, bytes);
            }
            bench.issue();
            let stem = &path[..path.len() - 3];
            let changed: Vec<_> = bench
                .files
                .changes_from(&sound.files)
                .map(|(path, _)| path)
                .collect();
            assert!(
                changed
                    .iter()
                    .all(|other| other.starts_with(stem) || *other == "state.json"),
                "{path}: {changed:?}"
            );
        }
    }
}

#[test]
fn a_borrowed_pair_gets_a_key_of_its_own_even_with_no_state() {
    for has_state in [true, false] {
        let mut bench = Bench::new(CLUSTER);
        let before = bench.files.clone();
        for file in ["peer.crt", "peer.key"] {
            bench.copy(
                &before,
                &format!("nodes/cp2/{file}"),
                &format!("nodes/cp1/{file}"),
            );
        }
        if !has_state {
            bench.files.remove("state.json");
        }
        assert_eq!(bench.issue().len(), 1);
        assert_eq!(
            bench.files.get("nodes/cp2/peer.key"),
            before.get("nodes/cp2/peer.key")
        );
        assert_ne!(
            bench.files.get("nodes/cp1/peer.key"),
            before.get("nodes/cp2/peer.key")
        );
    }
}

#[test]
fn leaves_renew_in_their_last_third_and_never_outlive_the_ca() {
    let mut bench = Bench::new(&format!(
        "{CLUSTER}keys = {{ leaf-validity = \"90d\", ca-validity = \"100d\" }}"
    ));
    let due = bench.attempt().unwrap().report.next_renewal.unwrap();
    assert_eq!(due.since(bench.options.now).as_secs(), 60 * DAY);
    bench.wait(59);
    assert_eq!(bench.issue().len(), 0);
    bench.wait(1);
    assert_eq!(
        bench.issue()[0],
        "nodes/cp1/server.crt: it expires in 30 days"
    );
    assert_eq!(
        bench.certificate("nodes/cp1/peer.crt").not_after(),
        bench.certificate("ca/etcd-peer/ca.crt").not_after()
    );

    bench.wait(35);
    assert_eq!(bench.issue().len(), 0);
    let findings = bench.attempt().unwrap().report.findings;
    assert!(
        findings.len() == 2
            && findings
                .iter()
                .all(|f| f.code == Code::ExpiresSoon && f.subjects[0].starts_with("ca/"))
    );
    bench.wait(6);
    assert!(matches!(
        bench.attempt(),
        Err(Error::Ca {
            problem: CaProblem::Expired(_),
            ..
        })
    ));
}

#[test]
fn renew_and_rekey_can_be_narrowed() {
    let mut bench = Bench::new(CLUSTER);
    let key = bench.text_of("nodes/cp2/server.key");
    (bench.options.renew, bench.options.only) = (true, vec!["CP2".into()]);
    assert_eq!(
        (bench.issue().len(), bench.text_of("nodes/cp2/server.key")),
        (3, key.clone())
    );
    bench.options.rekey = true;
    assert_eq!(bench.issue().len(), 7);
    assert_ne!(bench.text_of("nodes/cp2/server.key"), key);
}

#[test]
fn a_broken_ca_is_refused_and_never_replaced() {
    let sound = Bench::new(CLUSTER);
    let other_key = sound.files.get("ca/etcd-peer/ca.key");
    for (path, content, expected) in [
        ("ca/etcd/ca.key", None, "has a certificate but no key"),
        ("ca/etcd/ca.crt", None, "has a key but no certificate"),
        ("ca/etcd/ca.key", other_key, "does not match"),
        ("ca/etcd/ca.key", Some(b""), "cannot be read"),
        ("ca/etcd/ca.crt", Some(b"junk"), "cannot be read"),
        ("state.json", Some(b"{"), "damaged"),
        ("state.json", Some(b"{\"format\": 3}"), "upgrade certspan"),
    ] {
        let mut bench = sound.clone();
        bench.options.create_ca = true;
        bench.files.remove(path);
        content.inspect(|bytes| bench.files.insert(path, *bytes));
        let error = bench.attempt().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn only_retired_true_retires_a_node_and_that_revokes_all_it_ever_had() {
    let mut bench = Bench::new(CLUSTER);
    let first = bench.certificate("nodes/cp2/peer.crt");
    bench.options.rekey = true;
    bench.issue();
    let second = bench.certificate("nodes/cp2/peer.crt");

    let mut typo = bench.clone();
    typo.edit("\"cp2\"", "\"pc2\"");
    assert!(matches!(typo.attempt(), Err(Error::NodesUnlisted { names }) if names == ["cp2"]));
    typo.edit("name = \"lab\"", "name = \"other\"");
    assert!(matches!(typo.attempt(), Err(Error::OtherStore { .. })));

    bench.edit("\"cp2\",", "\"cp2\", retired = true,");
    bench.issue();
    assert_eq!(bench.files.folder("nodes/cp2").count(), 0);
    assert!(!bench.text_of("nodes/cp1/etcdctl.env").contains("10.1.0.12"));
    // The list outlives a lost state file.
    bench.files.remove("state.json");
    bench.issue();
    let list = RevocationList::parse(bench.files.get("nodes/cp1/peer-ca.crl").unwrap()).unwrap();
    assert!(
        list.contains(&first)
            && list.contains(&second)
            && !list.contains(&bench.certificate("nodes/cp1/peer.crt"))
    );
}

#[test]
fn a_bootstrap_node_starts_alone_and_the_others_join_in_turn() {
    let bench = Bench::new(&CLUSTER.replace(
        "\n]",
        "\n{ name = \"boot\", role = \"bootstrap\", addresses = [\"10.1.0.9\"] }]",
    ));
    let (boot, cp1, cp2) = (
        "boot=https://10.1.0.9:2380",
        "cp1=https://10.1.0.11:2380",
        "cp2=https://10.1.0.12:2380",
    );
    for (node, members, state) in [
        ("boot", vec![boot], "new"),
        ("cp1", vec![boot, cp1], "existing"),
        ("cp2", vec![boot, cp1, cp2], "existing"),
    ] {
        let lines = format!(
            "ETCD_INITIAL_CLUSTER={}\nETCD_INITIAL_CLUSTER_STATE={state}\n",
            members.join(",")
        );
        assert!(
            bench
                .text_of(&format!("nodes/{node}/etcd.env"))
                .contains(&lines)
        );
        assert!(
            !bench
                .text_of(&format!("nodes/{node}/etcdctl.env"))
                .contains("10.1.0.9")
        );
    }
}

#[test]
fn a_link_that_cannot_be_proved_blocks_every_write() {
    let profile = crate::Profile::built_in_text("etcd").unwrap().replace(
        "sans = [\"addresses\", \"names\", \"extra\", \"subnet\"]",
        "sans = [\"names\"]",
    );
    let text = CLUSTER.replace("profile = \"etcd\"", "profile = \"mine.toml\"");
    let cluster = Cluster::parse_with("c.toml", text, |name| {
        crate::Profile::parse(name, profile).map(Some)
    })
    .unwrap();
    let outcome = issue(
        &cluster,
        &Inventory::new(),
        &IssueOptions::at(Timestamp::from_unix(0)).creating_ca(),
    )
    .unwrap();
    assert!(
        outcome
            .report
            .findings
            .iter()
            .any(|finding| finding.code == Code::PeerSourceUncovered)
    );
    assert!(!outcome.report.ok && outcome.inventory.iter().next().is_none());
}

#[test]
fn the_chain_limit_holds_on_both_sides() {
    let covering =
        |length: u8| CLUSTER.replace("/126\"", &format!("/{length}\", cover = \"subnet\""));
    let mut bench = Bench::new(&covering(117));
    bench.text = covering(116);
    assert!(
        matches!(bench.attempt(), Err(Error::Limit { limit, .. }) if limit.starts_with("60,000"))
    );
}

#[test]
fn a_signature_that_was_verified_once_does_not_vouch_for_other_bytes() {
    let (mut bench, path) = (Bench::new(CLUSTER), "nodes/cp1/peer.crt");
    let state = str::from_utf8(bench.files.get("state.json").unwrap()).unwrap();
    assert!(state.contains("\"verified\""), "{state}");
    let leaf = &read_certificates(bench.files.get(path).unwrap()).certificates[0];
    let mut der = leaf.der().to_vec();
    *der.last_mut().unwrap() ^= 1;
    let damaged = Certificate::from_der(der).unwrap();
    assert_eq!(damaged.serial(), leaf.serial());
    bench.files.insert(path, damaged.to_pem());
    let reissued = bench.issue();
    assert!(
        matches!(&reissued[..], [one] if one.starts_with(path) && one.ends_with("did not sign it")),
        "{reissued:?}"
    );
}
