//! etcd's check of a peer's address, where it hangs on DNS or is turned off.

use certspan_tests::{Process, eventually, lab};

use super::{as_peer, install, restart, start, wait_until_serving};
use crate::preflight::site::{Site, node};

#[test]
fn two_ptr_names_of_which_one_is_covered() {
    let site = Site::new(lab!("go", "python3", "curl"), 2);
    let sans = "10.1.0.1,10.2.0.1,cp1,*.peers.test";
    site.alter("cp1/peer.crt", &["-sans", sans]);
    site.cp(1).add_address("10.1.0.101/24");
    site.cp(1).ip("route add 10.1.0.2 dev eth0 src 10.1.0.101");
    let serve = |names: &[&str]| [1, 2].map(|n| name_server(&site, n, names));
    let servers = serve(&["cp1.peers.test", "cp1.clients.test"]);
    let names_both = |report: &certspan_tests::Report| {
        (report.finding("peer-source-uncovered"))
            .says("now and then")
            .says("cp1.peers.test is covered, and cp1.clients.test is not")
            .has("fix", "PTR record of 10.1.0.101 for cp1.clients.test");
    };
    names_both(&site.cp(1).certspan(["preflight"]).report());
    names_both(&site.rehearse()[0]);

    // As in OpenShift's build.
    let member = start(&site, 2, "GODEBUG=netdns=cgo");
    let curl = "curl -fsS --no-alpn --cacert peer-ca.crt --cert peer.crt --key peer.key \
                https://10.1.0.2:2380/version";
    let curl = site.cp(1).sh(curl).dir(site.folder(1));
    curl.until_success();
    eventually("a call is refused", || {
        curl.run().ok().err().ok_or("none was")
    });
    member.wait_for_log("does not match any of DNSNames");
    let validate = as_peer(&site, 1, "https://10.1.0.2:2380");
    (0..3).for_each(|_| names_both(&validate.report()));

    drop(servers);
    let _servers = serve(&["cp1.peers.test"]);
    (0..4).for_each(|_| drop(curl.run().success()));
    validate.report().assert_clean();
}

#[test]
fn a_member_that_skips_the_check_is_not_said_to_refuse() {
    let site = Site::bare(lab!("go"), 3);
    site.describe(&(node(1, "") + &node(2, "advertise = \"storage\"")));
    site.issue();
    site.alter("cp1/peer.crt", &["-sans", "10.1.0.1,cp1"]);
    let skip = "ETCD_EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION=true";
    let mut members = [1, 2].map(|n| start(&site, n, skip));
    members.iter().for_each(wait_until_serving);
    assert!(!members[1].log().contains("does not match any of DNSNames"));

    let peer = as_peer(&site, 1, "https://10.2.0.2:2380");
    peer.report().assert_clean();
    let link = [
        ("from", "cp1"),
        ("host", "10.2.0.2"),
        ("service", "etcd-peer"),
    ];
    for host in 1..=3 {
        // A client that dialled cp1 at that address would still refuse it.
        let report = site.validate(host).report();
        report.assert_findings(&["san-missing"], &[]);
        report.assert_links(&link, "accepted");
    }

    install(&site, 2, "");
    restart(&mut members[1..]);
    members[1].wait_for_log("does not match any of DNSNames");
    for host in 1..=3 {
        let report = site.validate(host).report();
        report.assert_findings(&["peer-source-uncovered"], &[]);
        report.assert_links(&link, "refused");
    }
}

fn name_server(site: &Site, n: usize, names: &[&str]) -> Process {
    let python = site.cp(n).command("python3");
    let server = python.args(["-uc", NAME_SERVER]).args(names).spawn();
    server.wait_for_log("listening");
    server
}

/// Gives every address these PTR names, each first in its turn, and knows nothing else.
const NAME_SERVER: &str = r#"
import socket, struct, sys
names = sys.argv[1:]
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("listening")
while True:
    query, client = server.recvfrom(512)
    question = query[12:query.index(0, 12) + 5]
    answers = names if question[-3] == 12 else []
    reply = query[:2] + struct.pack(">5H", 0x8580 if answers else 0x8583, 1, len(answers), 0, 0) + question
    for name in answers:
        data = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"
        reply += struct.pack(">3HIH", 0xc00c, 12, 1, 0, len(data)) + data
    if answers:
        names = names[1:] + names[:1]
    server.sendto(reply, client)
"#;
