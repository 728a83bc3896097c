//! A cluster booted from nothing but what `issue` wrote.

use certspan_tests::{Etcd, lab};

use super::{NAMES, Site, addresses};

#[test]
fn etcd_boots_on_three_networks_and_validates_clean() {
    let mut site = Site::issued(lab!());
    site.lab
        .set_hosts_file("10.1.0.11 cp1\nfd00:3::11 cp1\n10.1.0.12 cp2\n");
    let mut waiting = site
        .outsider
        .certspan(["validate", "--wait", "100s"])
        .spawn();
    site.start();
    site.wait_until_ready();
    waiting.wait().success();

    for address in (11..14).flat_map(addresses) {
        let host = if address.contains(':') {
            format!("[{address}]")
        } else {
            address.clone()
        };
        let endpoint = format!("https://{host}:2379");
        site.etcdctl(0, &endpoint)
            .args(["put", &address, "through it"])
            .until_success();
        site.etcdctl(1, &endpoint)
            .args(["get", &address])
            .until_success()
            .says("through it");
    }

    let member = site.nodes[0].certspan(["validate"]).report();
    member
        .assert_clean()
        .finding("name-unresolved")
        .is("note")
        .says("cp3");
    assert_eq!(member.json["node"], "cp1");
    for (network, source) in ["machine", "storage", "six"].iter().zip(addresses(11)) {
        let peer = [
            ("from", "cp1"),
            ("to", "cp3"),
            ("service", "etcd-peer"),
            ("network", network),
        ];
        member.assert_links(
            &[&peer[..], &[("basis", "dialled"), ("source", &source)]].concat(),
            "accepted",
        );
    }
    member.assert_links(
        &[("from", "cp2"), ("to", "cp3"), ("basis", "predicted")],
        "accepted",
    );

    let outsider = site.outsider.certspan(["validate"]).report();
    outsider.assert_clean().assert_links(&[], "accepted");
    assert!(outsider.json["node"].is_null());
    for name in NAMES {
        assert!(
            outsider
                .links(&[("from", name), ("basis", "dialled")])
                .is_empty()
        );
    }
    // Nine addresses, and the three behind cp1 and cp2, on two ports.
    assert_eq!(outsider.links(&[("basis", "dialled")]).len(), 24);
    outsider.assert_links(&[("host", "cp1"), ("address", "fd00:3::11")], "accepted");

    // A node that has no store, only its own folder.
    site.nodes[2]
        .certspan(["validate", "-d", "nowhere"])
        .report()
        .assert_clean()
        .assert_links(&[], "accepted");
    for member in &site.members {
        assert_eq!(member.rejections(), [""; 0]);
    }

    let text = site.outsider.certspan(["validate"]).run().success();
    text.says("Network \"storage\"")
        .says("(ok)")
        .never_says("\x1b[");

    site.members[1].stop();
    let down = site.outsider.certspan(["validate"]).report();
    down.assert_findings(&["unreachable"], &[])
        .finding("unreachable")
        .says("cp2");
    down.assert_links(&[("from", "cp1"), ("to", "cp2")], "unknown");
    let narrowed = site
        .outsider
        .certspan(["validate", "--only", "cp1", "--network", "six"])
        .report();
    narrowed.assert_links(&[("to", "cp1"), ("network", "six")], "accepted");
    assert_eq!(
        narrowed.links(&[("network", "six")]).len(),
        narrowed.links(&[]).len()
    );
    assert!(
        narrowed
            .list("skipped")
            .iter()
            .any(|skipped| skipped["what"] == "cp2, cp3")
    );
}

#[test]
fn etcd_takes_every_key_algorithm() {
    let lab = lab!();
    let algorithms = [
        "ecdsa-p256",
        "ecdsa-p384",
        "rsa-2048",
        "rsa-3072",
        "rsa-4096",
        "ed25519",
    ];
    let host = lab.host("cp1", &["fd00:1::11/64"]);
    for algorithm in algorithms {
        // The folder's name has all that a shell would act on.
        let folder = lab.path(format!("it's \"$(exit 1)\" `{algorithm}`"));
        let text = format!(
            "version: 1\nname: lab\nprofile: etcd\ninstall-dir: {:?}\nkeys: {{algorithm: {algorithm}}}\n\
             networks: [{{name: six, cidr: 'fd00:1::/64'}}]\nnodes: [{{name: cp1, addresses: ['fd00:1::11']}}]\n",
            folder
        );
        lab.write("cluster.yaml", text);
        let paths = ["-f", "cluster.yaml", "-d", algorithm];
        host.certspan(["issue", "--create-ca"])
            .args(paths)
            .run()
            .success();
        certspan_tests::copy_folder(lab.path(algorithm).join("nodes/cp1"), &folder);
        let etcd = Etcd::start(&host, &folder);
        etcd.wait_until_ready();
        host.etcdctl(&folder)
            .args(["put", "k", "v"])
            .until_success();
        host.certspan(["validate", "--wait", "30s"])
            .args(paths)
            .report()
            .assert_clean();
    }
}
