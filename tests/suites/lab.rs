//! The lab itself: every other suite relies on its isolation.

use std::fs;

use certspan_tests::{Lab, NAMESPACES, require};

#[test]
fn a_host_sees_only_what_the_lab_gave_it() {
    require!(NAMESPACES);
    let machines_hosts = fs::read("/etc/hosts").ok();
    let lab = Lab::create();
    let a = lab.host("a", &["10.1.0.1/24", "fd00:1::1/64"]);
    let b = lab.host("b", &["10.2.0.2/24"]);

    let addresses = a.sh("ip -brief address").run().success();
    let addresses = addresses.says("10.1.0.1/24").says("fd00:1::1/64");
    assert_eq!(addresses.stdout.lines().count(), 3, "{addresses}");
    a.sh("ip route get 10.2.0.2").run().failure();
    a.add_address("10.2.0.1/24");
    a.sh("ip route get 10.2.0.2").run().says("src 10.2.0.1");
    a.remove_address("10.2.0.1/24");
    a.sh("ip route get 10.2.0.2").run().failure();

    b.sh("getent hosts a.lab.test").run().failure();
    lab.set_hosts_file("10.1.0.1 a.lab.test");
    b.sh("getent hosts a.lab.test").run().says("10.1.0.1");
    assert_eq!(fs::read("/etc/hosts").ok(), machines_hosts);

    fs::write(a.dir().join("mine"), "").unwrap();
    a.sh("test -e local/mine").run().success();
    b.sh("test -e local/mine").run().failure();
}
