//! Sound certificates, with the wrong settings or files around them.

use certspan_tests::{Etcd, lab};

use super::{Site, report_with};

#[test]
fn a_member_that_asks_for_no_certificate_is_not_well() {
    let mut site = Site::issued(lab!());
    let settings = site.nodes[2].dir().join("etcd.env");
    for name in [
        "ETCD_TRUSTED_CA_FILE",
        "ETCD_CLIENT_CERT_AUTH",
        "ETCD_CLIENT_CRL_FILE",
    ] {
        site.lab.edit(&settings, name, &format!("#{name}"));
    }
    site.start();
    site.wait_until_ready();
    let anonymous = [
        "--cacert=certs/ca/etcd/ca.crt",
        "--endpoints=https://10.1.0.13:2379",
        "put",
        "k",
        "v",
    ];
    site.outsider
        .command("etcdctl")
        .args(anonymous)
        .until_success();

    let report = site.outsider.certspan(["validate"]).report();
    report
        .assert_findings(&["trust-not-loaded"], &[])
        .finding("trust-not-loaded")
        .says("cp3 asks for no client certificate");
    let on_node = site.nodes[2].certspan(["validate"]).report();
    on_node
        .finding("served-differs")
        .says("they differ in etcd.env")
        .has("fix", "restart cp3");

    // An auditor who holds no key sees the open port as well.
    let keys = "find certs -name '*.key' -delete; rm -r certs/nodes certs/clients";
    site.outsider.sh(keys).run().success();
    let keyless = site.outsider.certspan(["validate"]).report();
    keyless
        .assert_findings(&["trust-not-loaded"], &[])
        .finding("trust-not-loaded")
        .says("cp3 asks for no client certificate");
}

#[test]
fn a_wrong_bundle_is_blamed_on_its_node_even_with_no_store() {
    let mut site = Site::issued(lab!());
    let folder = site.nodes[1].dir();
    std::fs::copy(folder.join("ca.crt"), folder.join("peer-ca.crt")).unwrap();
    site.start();
    site.members[0].wait_until_ready();
    site.members[1].wait_for_log("unknown authority");
    std::fs::rename(site.lab.path("certs"), site.lab.path("away")).unwrap();
    let report = report_with(&site.nodes[1], "unknown-authority");
    report
        .finding("unknown-authority")
        .has("fix", "copy nodes/cp2 to cp2; restart cp2");

    // With a relative install-dir, its folder cannot be found at all.
    let file = site.lab.read("cluster.toml");
    site.lab.write(
        "relative.toml",
        file.replace("install-dir = \"/", "install-dir = \""),
    );
    let lost = site.nodes[0]
        .certspan(["validate", "-f", "relative.toml", "--only", "cp3"])
        .report();
    lost.assert_findings(&["file-missing"], &[])
        .finding("file-missing")
        .says("is relative");

    std::fs::rename(site.lab.path("away"), site.lab.path("certs")).unwrap();
    site.follow_fixes(&report);
    site.assert_healthy();
}

#[test]
fn members_on_one_loopback_call_from_its_first_address() {
    let lab = lab!();
    let host = lab.host("all", &[]);
    let describe = |more: &str| {
        let nodes = [2, 3]
            .map(|n| format!("{{ name = 'n{n}', addresses = ['127.0.0.{n}']{more} }}"))
            .join(", ");
        let head = "version = 1\nname = 'lab'\nprofile = 'etcd'\ninstall-dir = '.'\nnetworks = [{ name = 'lo', cidr = '127.0.0.0/24' }]";
        lab.write("cluster.toml", format!("{head}\nnodes = [{nodes}]"));
        let report = host.certspan(["issue", "--create-ca"]).report();
        certspan_tests::copy_folder(lab.path("certs/nodes"), host.dir());
        report
    };
    describe("").finding("peer-source-uncovered").is("note");
    let _members = ["n2", "n3"].map(|name| Etcd::start(&host, host.dir().join(name)));
    let report = report_with(&host, "peer-source-uncovered");
    report.findings("peer-source-uncovered")[0].has("fix", "add \"127.0.0.1\" to");

    describe(", extra-sans = ['127.0.0.1']").assert_clean();
    host.certspan(["validate", "--wait", "60s"])
        .report()
        .assert_clean();
}
