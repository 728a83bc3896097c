//! Break a running cluster, do what the finding says, and end clean.

use certspan_tests::{Report, eventually, lab};

use super::{NAMES, Site, report_with};

/// `sign FILE CA START END` signs `$DIR/FILE.crt` again, with the same key and extensions.
const SIGN: &str = r#"sign() {
    work=$(mktemp -d -p .); touch $work/index
    printf '%s\n' [ca] default_ca=own [own] database=$work/index serial=$work/serial \
        new_certs_dir=$work default_md=sha256 policy=any copy_extensions=copy \
        [any] commonName=supplied > $work/conf
    when() { date -u -d "$1" +%Y%m%d%H%M%SZ; }
    openssl x509 -x509toreq -in "$DIR/$1.crt" -key "$DIR/$1.key" -copy_extensions copy \
        -ext subjectAltName,extendedKeyUsage -out $work/csr
    openssl ca -batch -notext -rand_serial -config $work/conf -cert $2/ca.crt -keyfile $2/ca.key \
        -startdate $(when "$3") -enddate $(when "$4") -in $work/csr -out $work/new
    mv $work/new "$DIR/$1.crt"
}"#;

fn sign(site: &Site, node: usize, words: &str) {
    let script = site.outsider.sh(&format!("{SIGN}\nsign {words}"));
    script.env("DIR", site.nodes[node].dir()).run().success();
}

#[test]
fn a_faulty_leaf_is_mended_with_no_restart() {
    let mut site = Site::issued(lab!("openssl"));
    site.start();
    site.wait_until_ready();
    site.outsider
        .sh(
            "mkdir stranger; openssl req -x509 -newkey ed25519 -nodes -subj /CN=stranger \
             -keyout stranger/ca.key -out stranger/ca.crt",
        )
        .run()
        .success();
    let mend = |site: &mut Site, code: &str| {
        let report = report_with(&site.outsider, code);
        for finding in report.findings(code) {
            finding.has("fix", "copy nodes/cp2 to cp2; no restart is needed");
        }
        site.follow_fixes(&report);
        site.assert_healthy();
    };
    for (code, words) in [
        ("expired", "peer certs/ca/etcd-peer -9days -1days"),
        ("expires-soon", "server certs/ca/etcd -90days +1days"),
        ("wrong-ca", "peer certs/ca/etcd -1days +300days"),
        ("unknown-authority", "server stranger -1days +300days"),
        ("served-differs", "server certs/ca/etcd -1days +300days"),
    ] {
        sign(&site, 1, words);
        mend(&mut site, code);
    }
    site.narrow(
        1,
        "server",
        "DNS:10.1.0.12,IP:10.2.0.12,IP:fd00:3::12,IP:127.0.0.1,IP:::1,DNS:localhost,DNS:cp2",
    );
    mend(&mut site, "san-wrong-type");

    let serial = site
        .outsider
        .sh("openssl x509 -in certs/nodes/cp2/peer.crt -noout -serial");
    let serial = serial.run().success().stdout;
    let revoke = ["revoke", serial.trim().trim_start_matches("serial=")];
    site.outsider.certspan(revoke).run().success();
    site.install(0);
    site.install(2);
    mend(&mut site, "revoked");

    // This host's clock is right, so the certificate is made again.
    sign(&site, 1, "server certs/ca/etcd +30days +300days");
    let report = report_with(&site.outsider, "not-yet-valid");
    (report.finding("not-yet-valid")).has("fix", "if it is right, the issuer's was ahead");
    site.install(1);
    site.assert_healthy();
}

#[test]
fn a_server_that_is_down_or_speaks_plain_http() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    site.members[1].stop();
    let report = site.outsider.certspan(["validate"]).report();
    report.assert_findings(&["unreachable"], &[]);
    report.finding("unreachable").has("fix", "start its server");
    let caution = &report.list("steps")[0];
    assert_eq!(caution["nodes"].as_array().unwrap().len(), 2, "{report}");

    let settings = site.nodes[1].dir().join("etcd.env");
    let urls = ["https://10.2.0.12:2379", "http://10.2.0.12:2379"];
    site.lab.edit(&settings, urls[0], urls[1]);
    site.members[1].restart();
    let report = report_with(&site.outsider, "not-tls");
    report.finding("not-tls").has("fix", "starts with https");
    site.lab.edit(&settings, urls[1], urls[0]);
    site.members[1].restart();
    site.assert_healthy();
}

#[test]
fn every_leaf_has_expired_and_so_has_ours() {
    let mut site = Site::issued(lab!("openssl"));
    for node in 0..3 {
        for (file, ca) in [
            ("peer", "etcd-peer"),
            ("server", "etcd"),
            ("client", "etcd"),
        ] {
            sign(&site, node, &format!("{file} certs/ca/{ca} -9days -1days"));
        }
    }
    site.start();
    let validate = |port: u16, ca: &str, pair: &str| {
        let urls = (11..=13).map(|last| format!("https://10.1.0.{last}:{port}"));
        let words = format!("--timeout 2s --cacert {ca}.crt --cert {pair}.crt --key {pair}.key");
        let validate = site.nodes[0].certspan(["validate"]).args(urls);
        validate.args(words.split(' ')).dir(site.nodes[0].dir())
    };
    let clients = validate(2379, "ca", "client");
    let report = eventually("each client port hangs", || {
        let report = clients.report();
        match report.findings("handshake-stalled").len() {
            3 => Ok(report),
            _ => Err(report.outcome),
        }
    });
    report
        .finding("expired")
        .is("error")
        .says("client.crt expired");
    report.findings("handshake-stalled")[0].has("fix", "validate the peer ports");
    report.outcome.never_says("not the cause");
    let peers = validate(2380, "peer-ca", "peer").report();
    assert_eq!(peers.findings("expired").len(), 3, "{peers}");

    site.follow_fixes(&report_with(&site.outsider, "expired"));
    site.assert_healthy();
    clients.report().assert_clean();
}

#[test]
fn a_new_network_takes_its_addresses_and_then_a_restart() {
    let mut site = Site::issued(lab!());
    site.start();
    site.wait_until_ready();
    site.outsider.add_address("10.4.0.99/24");
    let network = "{ name = \"new\", cidr = \"10.4.0.0/24\" },\n]\n";
    site.lab.edit("cluster.toml", "\n]\n", network);
    for last in 11..=13 {
        let old = format!("\"10.2.0.{last}\"");
        (site.lab).edit("cluster.toml", &old, &format!("{old}, \"10.4.0.{last}\""));
    }
    let look = |site: &Site| {
        let validate = ["validate", "--timeout", "2s"];
        [&site.outsider, &site.nodes[0]].map(|host| host.certspan(validate).report())
    };
    let assert_names_both = |report: &Report, code: &str| {
        assert!(!report.outcome.holds("no restart is needed"), "{report}");
        let findings = report.findings(code);
        let of_cp1 = findings
            .iter()
            .find(|f| f.text("fix").contains("restart cp1"));
        let fix = of_cp1.unwrap_or_else(|| panic!("{report}")).text("fix");
        let first = fix.split(';').next().unwrap();
        assert!(
            first.starts_with("first have") && first.contains("10.4.0.11"),
            "{fix}"
        );
    };

    assert_names_both(&site.outsider.certspan(["audit"]).report(), "san-missing");
    site.outsider.certspan(["issue"]).run().success();
    let [outside, on_node] = look(&site);
    assert_names_both(&outside, "san-missing");
    assert_names_both(&on_node, "served-differs");
    (0..3).for_each(|node| site.install(node));
    for report in look(&site) {
        assert_names_both(&report, "unreachable");
    }
    for (node, last) in site.nodes.iter().zip(11..) {
        node.add_address(&format!("10.4.0.{last}/24"));
    }
    let [report, _] = look(&site);
    assert_names_both(&report, "unreachable");
    for (member, name) in site.members.iter_mut().zip(NAMES) {
        assert!(report.outcome.holds(&format!("restart {name}")), "{report}");
        member.restart();
        member.wait_until_ready();
    }
    site.assert_healthy();
}
