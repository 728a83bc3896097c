//! Red Hat 1797796: a bootstrap node with several networks picks the wrong one.

use certspan_tests::{Etcd, lab};

use super::site::{Site, node};

#[test]
fn a_bootstrap_node_on_a_network_of_its_own() {
    let site = Site::bare(lab!(), 2);
    site.cp(1).add_address("172.22.0.1/24");
    let describe = |advertise: &str| {
        site.describe(&format!(
            "[[networks]]\nname = \"provisioning\"\ncidr = \"172.22.0.0/24\"\n\
             [[nodes]]\nname = \"cp1\"\nrole = \"bootstrap\"\n{advertise}\n\
             addresses = [\"172.22.0.1\", \"10.1.0.1\", \"10.2.0.1\"]\n{}",
            node(2, "")
        ));
    };
    let join = || -> (Vec<Etcd>, Etcd) {
        let bootstrap = site.boot([1]);
        let add = "member add cp2 --peer-urls=https://10.1.0.2:2380";
        site.etcdctl(1, add).until_success();
        (bootstrap, site.start(2))
    };

    describe("advertise = \"provisioning\"");
    // It is no fault of a certificate, so they are written all the same.
    let issued = site.certspan(["issue", "--create-ca"]).report();
    let (bootstrap, mut joiner) = join();
    let symptom = joiner.process().wait().failure();
    symptom.says("cannot fetch cluster info from peer urls");
    drop(bootstrap);

    let plan = site.certspan(["plan"]).report();
    for report in [issued, plan, site.cp(1).certspan(["preflight"]).report()] {
        report.assert_findings(&["bootstrap-off-network"], &[]);
        let finding = report.finding("bootstrap-off-network");
        finding.says("172.22.0.1").says("provisioning").says("cp2");
        assert_eq!(finding.quoted_in_fix()[0], "advertise = \"10.1.0.1\"");
    }

    describe("advertise = \"10.1.0.1\"");
    site.issue();
    site.merge(&site.rehearse()).assert_clean();
    let (_bootstrap, joiner) = join();
    joiner.wait_until_ready();
    site.becomes_clean(&site.validate(1));
}

#[test]
fn certificates_with_one_address_each_are_caught_before_etcd_starts() {
    let site = Site::bare(lab!("go"), 2);
    site.describe(&(node(1, "advertise = \"storage\"") + &node(2, "")));
    site.issue();
    site.alter("cp1/peer.crt", &["-sans", "10.2.0.1"]);
    site.alter("cp2/peer.crt", &["-sans", "10.1.0.2"]);
    let members = [site.start(1), site.start(2)];
    members[1].wait_for_log("certificate is valid for 10.2.0.1, not 10.1.0.1");
    drop(members);

    let merged = site.merge(&site.rehearse());
    merged.assert_links(&[("service", "etcd-peer"), ("basis", "dialled")], "refused");
    let findings = merged.findings("peer-source-uncovered");
    assert_eq!(findings.len(), 2, "{merged}");
    findings[0].has("fix", "certspan issue");

    site.issue();
    site.merge(&site.rehearse()).assert_clean();
    site.boot(1..=2);
}

#[test]
fn the_address_is_never_guessed() {
    let site = Site::bare(lab!(), 0);
    for (addresses, cause) in [
        ("\"10.1.0.8\", \"10.1.0.9\"", "several addresses"),
        ("\"10.2.0.9\"", "no network"),
    ] {
        site.describe(&format!(
            "[[nodes]]\nname = \"boot\"\nrole = \"bootstrap\"\naddresses = [{addresses}]\n\
             [[nodes]]\nname = \"cp1\"\naddresses = [\"10.1.0.1\"]\n"
        ));
        site.certspan(["plan"])
            .run()
            .exits(2)
            .says(cause)
            .says("advertise");
    }
}
