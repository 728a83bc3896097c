use serde_json::json;

use super::*;
use crate::base::url::Url;
use crate::judge::{ClusterFiles, Judge, member_drift, predict};
use crate::model::blueprint::Blueprint;
use crate::model::inventory::File;
use crate::model::membership::{Answer, Roster, Survey, View};
use crate::x509::crypto::der::armour;
use crate::{Cluster, Code, Inventory, IssueOptions, Report, Severity, Timestamp, Verdict};

const CLUSTER: &str = r#"
version = 1
name = "lab"
profile = "etcd"
networks = [{ name = "a", cidr = "10.1.0.0/24" }]
nodes = [{ name = "cp1", addresses = ["10.1.0.11"] }, { name = "cp2", addresses = ["10.1.0.12"] }]
"#;

#[test]
fn each_row_changes_at_its_releases() {
    use Support::*;
    for (row, versions, expected) in [
        (&PEM_CRL, "3.4.23 3.5.99", Works),
        (&PEM_CRL, "v3.6.0-rc.1", Fails),
        (&PEM_CRL, "3.5.30 3.6.6", Fails),
        (&PEM_CRL, "", Unknown),
        (&STRICTER_PARSER, "3.4.35 3.5.18", Works),
        (&STRICTER_PARSER, "3.5.18 3.5.19", Unknown),
        (&STRICTER_PARSER, "3.6.0", Fails),
        (&SHORT_RSA_KEY, "3.5.22 3.6.4", Works),
        (&SHORT_RSA_KEY, "3.5.23", Unknown),
        (&SHORT_RSA_KEY, "3.6.5", Fails),
        (&LEARNER_UPDATE, "3.5.31 3.6.12 3.7.0", Works),
        (&LEARNER_UPDATE, "3.5.30", Fails),
        (&LEARNER_UPDATE, "3.6.11", Fails),
    ] {
        let parsed = versions.split_whitespace().map(|v| v.parse().unwrap());
        assert_eq!(row.support(parsed), expected, "{versions}");
    }
    for bad in ["", "3.6", "3.6.x", "3.6.0.1", "latest"] {
        assert!(bad.parse::<EtcdVersion>().is_err(), "{bad}");
    }
}

/// The verdict on a store whose file at `path` went through `spoil`.
fn judged(path: &str, spoil: fn(&[u8]) -> String, tell: impl FnOnce(&mut Etcd)) -> Report {
    let cluster = Cluster::parse("c.toml", CLUSTER).unwrap();
    let options = IssueOptions::at(Timestamp::from_unix(1_900_000_000)).creating_ca();
    let mut store = crate::issue(&cluster, &Inventory::new(), &options)
        .unwrap()
        .inventory;
    store.put(path, File::public(spoil(store.get(path).unwrap())));

    let blueprint = Blueprint::expand(&cluster.0).unwrap();
    let mut judge = Judge::new(Some(&cluster.0), options.now);
    tell(&mut judge.etcd);
    let files = ClusterFiles::load_store(&mut judge, &blueprint, &store, &[0, 1]);
    predict(&mut judge, &blueprint.routes, &files);
    judge.finish("audit")
}

#[test]
fn a_pem_crl_breaks_the_links_to_its_own_member_from_3_6_on() {
    let as_pem = |der: &[u8]| armour("X509 CRL", der);
    let run = |seen: &[(&str, EtcdVersion)], stated| {
        let report = judged("nodes/cp1/ca.crl", as_pem, |etcd| {
            etcd.stated = stated;
            etcd.seen
                .extend(seen.iter().map(|(who, v)| (who.to_string(), *v)));
        });
        let [finding] = &report.findings[..] else {
            panic!("{report}");
        };
        assert_eq!(finding.code, Code::FileDamaged);
        let refused = report
            .links
            .iter()
            .filter(|l| l.verdict == Verdict::Refused);
        let refused = refused.map(|link| format!("{} {}", link.to, link.service));
        (finding.severity, crate::base::groups::distinct(refused))
    };
    let (old, new) = (v(3, 5, 30), v(3, 6, 6));
    let broken = (Severity::Error, vec!["cp1 etcd-client".to_owned()]);
    assert_eq!(run(&[], Some(new)), broken);
    assert_eq!(run(&[("cp1", new)], Some(old)), broken);
    assert_eq!(
        run(&[("cp1", old), ("cp2", new)], None),
        (Severity::Warning, vec![])
    );
    assert_eq!(run(&[], None), (Severity::Warning, vec![]));
}

#[test]
fn a_negative_serial_is_an_error_once_a_member_refuses_it() {
    // In a trusted root, whose own signature nobody checks.
    let negated = |pem: &[u8]| {
        let root = &crate::x509::read_certificates(pem).certificates[0];
        let mut der = root.der().to_vec();
        let serial = memchr::memmem::find(&der, root.serial()).unwrap();
        let first = if der[serial - 1] == 0 {
            serial - 1
        } else {
            serial
        };
        der[first] = 0x80;
        armour("CERTIFICATE", &der)
    };
    for (stated, severity, words) in [
        (Some(v(3, 6, 0)), Severity::Error, "from 1.23 on"),
        (Some(v(3, 5, 30)), Severity::Warning, "depends on the build"),
        (Some(v(3, 5, 16)), Severity::Warning, "3.5.16 accepts it"),
        (None, Severity::Warning, "is not known"),
    ] {
        let report = judged("nodes/cp1/peer-ca.crt", negated, |etcd| {
            etcd.stated = stated
        });
        let finding = &report.findings[0];
        assert_eq!(
            (finding.code, finding.severity),
            (Code::CertMalformed, severity),
            "{report}"
        );
        assert!(finding.message.contains(words), "{report}");
        let is_refused = report.links.iter().any(|l| l.verdict == Verdict::Refused);
        assert_eq!(is_refused, severity == Severity::Error, "{report}");
    }
}

#[test]
fn a_learner_is_updated_only_where_every_voter_can() {
    let cluster = Cluster::parse("c.toml", CLUSTER).unwrap();
    let members = json!([
        {"id": 1, "name": "cp1", "peerURLs": ["https://10.1.0.11:2380"], "clientURLs": ["https://10.1.0.11:2379"]},
        {"id": 2, "name": "cp2", "peerURLs": ["https://10.1.0.99:2380"], "isLearner": true},
    ]);
    let url = |host: &str| Url::parse(&format!("https://{host}:2380")).unwrap();
    for (version, command) in [
        (Some("3.5.31"), "member update"),
        (Some("3.5.30"), "member remove"),
        (None, "member remove"),
    ] {
        let answer = Answer {
            who: "cp1".into(),
            urls: vec![url("10.1.0.11")],
            view: View::from_peer_port("a", members.to_string().as_bytes()).unwrap(),
            version: version.map(str::to_owned),
        };
        let survey = Survey {
            answers: vec![answer],
            is_up: [(url("10.1.0.12"), true)].into(),
            cut_off: Vec::new(),
        };
        let findings = member_drift::check(&survey, Roster::of(&cluster.0));
        assert!(findings[0].fix.contains(command), "{findings:?}");
    }
}
