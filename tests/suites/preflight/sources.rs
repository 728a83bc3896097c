//! Source addresses that running members refuse, as `validate` sees them.

use certspan_tests::{copy_folder, lab};

use super::site::{Site, node};

#[test]
fn nat_between_running_members() {
    let site = Site::new(lab!("nft"), 2);
    let members = site.boot(1..=2);
    site.cp(1).add_address("10.2.0.101/24");
    site.firewall(1, "nat hook postrouting", "oifname eth1 snat to 10.2.0.101");
    let report = site.validate(1).report();
    report.assert_findings(&["peer-source-uncovered"], &[]);
    report
        .finding("peer-source-uncovered")
        .says("NAT")
        .has("fix", "extra-sans");
    members[1].wait_for_log("\"remote-addr\":\"10.2.0.101:");

    site.describe(&(node(1, "extra-sans = [\"10.2.0.101\"]") + &node(2, "")));
    site.issue();
    copy_folder(site.folder(1), site.cp(1).dir());
    site.validate(1).report().assert_clean();
}

#[test]
fn a_vip_whose_ptr_name_misses_the_wildcard() {
    let site = Site::bare(lab!("go"), 2);
    let vip = "[[shared]]\nname = \"vip\"\nservice = \"etcd-client\"\naddresses = [\"10.2.0.50\"]";
    site.describe(&(node(1, "") + &node(2, "") + vip));
    site.issue();
    site.alter(
        "cp1/peer.crt",
        &["-sans", "10.1.0.1,10.2.0.1,cp1,*.etcd.test"],
    );
    site.set_hosts_file("10.2.0.50 vip.lab.test");
    site.cp(1).add_address("10.2.0.50/24");
    site.cp(1).ip("route add 10.2.0.2 dev eth1 src 10.2.0.50");
    let members = site.boot(1..=2);
    let report = site.validate(1).report();
    let finding = report.finding("peer-source-uncovered").is("error");
    finding
        .says("PTR name of 10.2.0.50 is vip.lab.test")
        .says("shared address");
    members[1].wait_for_log("10.2.0.50");
}
