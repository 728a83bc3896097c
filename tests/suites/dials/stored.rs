//! What etcd has stored of its members, which no flag changes.

use certspan_tests::{Etcd, eventually, lab};

use super::{as_peer, install, restart};
use crate::preflight::site::{Site, corrected, node};

#[test]
fn flags_and_certificates_moved_to_names_while_stored_urls_are_addresses() {
    let site = Site::new(lab!("go"), 2);
    site.set_hosts_file(
        "10.1.0.1 a.lab.test\n10.1.0.2 b.lab.test\n10.2.0.2 cp2.b.test\n10.2.0.2 c.test",
    );
    let mut members = site.boot(1..=2);
    let names = ["a.lab.test", "b.lab.test,cp2.b.test,c.test"];
    let certify = |n: usize, more: &str| {
        let sans = format!("{}{more}", names[n - 1]);
        site.alter(&format!("cp{n}/peer.crt"), &["-sans", &sans]);
        let url = format!("https://{}:2380", &names[n - 1][..10]);
        install(&site, n, &format!("ETCD_INITIAL_ADVERTISE_PEER_URLS={url}"));
    };
    for n in 1..=2 {
        certify(n, "");
        members[n - 1].process().kill();
    }
    members.iter_mut().for_each(Etcd::restart);
    (members.iter()).for_each(|member| member.wait_for_log("doesn't contain any IP SANs"));
    assert!(!members[0].log().contains("ready to serve client"));

    let validate = as_peer(&site, 1, "https://a.lab.test:2380 https://b.lab.test:2380");
    let report = validate.report();
    report.assert_findings(&["san-missing"; 2], &[]);
    let findings = report.findings("san-missing");
    for (n, finding) in (1..).zip(&findings) {
        finding.says(&format!("peers that dial https://10.1.0.{n}:2380"));
        finding.has("fix", &format!("with 10.1.0.{n} added"));
        members[2 - n].wait_for_log(finding.text("logged_as"));
    }
    // On another network than the stored one, it is known by its name or its certificate.
    site.alter("cp1/peer.crt", &["-sans", "10.2.0.1"]);
    for url in ["https://cp2.b.test:2380", "https://c.test:2380"] {
        let report = as_peer(&site, 1, url).report();
        (report.finding("san-missing").is("error")).says("https://10.1.0.2:2380");
    }

    (1..=2).for_each(|n| certify(n, &format!(",10.1.0.{n}")));
    members.iter().for_each(Etcd::wait_until_ready);
    findings.iter().for_each(|finding| site.follow(1, *finding));
    (1..=2).for_each(|n| certify(n, ""));
    restart(&mut members);
    site.etcdctl(1, "put a b").until_success();
    validate.report().assert_clean();
}

#[test]
fn a_stored_http_url_of_a_port_that_speaks_tls() {
    let site = Site::new(lab!(), 1);
    let _member = site.boot([1]);
    let list = site.etcdctl(1, "member list").until_success().stdout;
    let id = list.split(',').next().unwrap();
    let update = format!("member update {id} --peer-urls=http://10.1.0.1:2380");
    site.etcdctl(1, &update).until_success();
    let validate = as_peer(&site, 1, "https://10.1.0.1:2380");
    let report = validate.report();
    report.assert_findings(&["member-drift"], &[]);
    site.follow(1, report.finding("member-drift").says("speaks TLS"));
    site.becomes_clean(&validate);
}

#[test]
fn two_members_of_one_name_keep_a_third_from_joining() {
    let site = Site::bare(lab!(), 3);
    site.describe(&(node(1, "") + &node(2, "")));
    site.issue();
    let mut members = site.boot(1..=2);
    install(&site, 2, "ETCD_NAME=cp1");
    restart(&mut members[1..]);
    let list = eventually("both have the name", || {
        let list = site.etcdctl(1, "member list").until_success().stdout;
        (!list.contains("cp2")).then_some(list).ok_or("not yet")
    });
    for validate in [site.validate(1), as_peer(&site, 1, "https://10.1.0.1:2380")] {
        let report = validate.report();
        report.assert_findings(&[], &["member-drift"]);
        let finding = report
            .finding("member-drift")
            .says("2 members are named cp1");
        for line in list.lines() {
            finding.says(line.split(',').next().unwrap());
        }
    }

    site.describe(&(node(1, "") + &node(2, "") + &node(3, "join = true")));
    site.issue();
    let add = "member add cp3 --learner --peer-urls=https://10.1.0.3:2380";
    let printed = site.etcdctl(1, add).until_success().stdout;
    let settings = Vec::from_iter(printed.lines().filter(|line| line.starts_with("ETCD_")));
    let refused = super::start(&site, 3, &settings.join("\n"));
    refused.wait_for_log("member count is unequal");
    drop(refused);

    let report = site.validate(1).report();
    let findings = report.findings("member-drift");
    let finding = findings
        .iter()
        .find(|f| f.text("message").contains("are named"));
    let finding = finding.unwrap().is("error").has("fix", "restart cp2 with");
    install(
        &site,
        2,
        &format!("ETCD_NAME={}", corrected(finding, "ETCD_NAME")),
    );
    restart(&mut members[1..]);
    let _third = site.boot([3]);
    let report = site.validate(1).report();
    site.follow(1, report.finding("member-drift").says("learner"));
    site.becomes_clean(&site.validate(1));
}
