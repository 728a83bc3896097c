//! From a bootstrap node to new CAs, with no write lost.

use certspan_tests::{Report, lab};

use super::follower::{Follower, stages};

fn reissued(report: &Report) -> Vec<&str> {
    let actions = report
        .list("actions")
        .iter()
        .filter(|action| action["action"] == "reissue");
    actions
        .map(|action| action["path"].as_str().unwrap())
        .collect()
}

#[test]
fn a_whole_life_by_the_printed_steps() {
    let mut site = Follower::new(lab!());
    site.add_node("boot", 9, "role = 'bootstrap'");
    site.run(&["issue", "--create-ca"]);
    let mut writer = site.start_writer();
    site.assert_writing(&writer);

    for (name, last) in [("cp1", 11), ("cp2", 12), ("cp3", 13)] {
        site.add_node(name, last, "");
    }
    let planned = site.admin.certspan(["plan"]).report();
    let joined = site.run(&["issue"]);
    assert_eq!(planned.list("steps")[1..], *joined.list("steps"));
    assert_eq!(reissued(&joined), [""; 0]);
    site.assert_writing(&writer);

    site.retire("boot");
    assert_eq!(reissued(&site.run(&["issue"])), [""; 0]);
    assert!(!site.lab.path("certs/nodes/boot").exists() && !site.members.contains_key("boot"));
    assert!(
        !site
            .lab
            .read("certs/nodes/cp3/etcd.env")
            .contains("10.1.0.9")
    );
    site.assert_writing(&writer);

    // cp2 is in the middle of the file, so its turn is not its place there.
    let replaced = site.run(&["issue", "--replace", "cp2"]);
    assert_eq!(
        reissued(&replaced),
        [
            "nodes/cp2/server.crt",
            "nodes/cp2/peer.crt",
            "nodes/cp2/client.crt"
        ]
    );
    site.assert_writing(&writer);

    assert_eq!(reissued(&site.run(&["issue", "--renew"])).len(), 11);
    let old_cas = [
        site.lab.read("certs/nodes/cp1/ca.crt"),
        site.lab.read("certs/nodes/cp1/peer-ca.crt"),
    ];
    for stage in [1, 2, 3, 0] {
        site.run(&["ca", "rotate"]);
        assert_eq!(stages(&site.admin), [stage; 2]);
        site.admin.certspan(["plan", "--check"]).run().success();
        site.assert_writing(&writer);
    }
    for (file, old) in ["ca.crt", "peer-ca.crt"].iter().zip(old_cas) {
        assert!(
            !site
                .lab
                .read(site.hosts["cp1"].dir().join(file))
                .contains(&old)
        );
    }

    let acknowledged = writer.kill().stdout;
    let read = site.etcdctl("certs/clients/admin", "https://10.2.0.12:2379");
    let stored = read
        .args(["get", "write/", "--prefix", "--keys-only"])
        .until_success()
        .stdout;
    let lost: Vec<_> = acknowledged
        .lines()
        .filter(|key| stored.lines().all(|other| other != *key))
        .collect();
    assert!(
        lost.is_empty() && acknowledged.lines().count() >= 8,
        "lost {lost:?}"
    );
    for host in site
        .hosts
        .values()
        .filter(|host| host.name() != "boot")
        .chain([&site.admin])
    {
        host.certspan(["validate"]).report().assert_clean();
    }
}

#[test]
fn a_member_moves_and_another_is_replaced_under_a_new_name() {
    let mut site = Follower::running(lab!());
    site.hosts["cp1"].add_address("10.1.0.21/24");
    site.hosts["cp1"].ip("route replace 10.1.0.0/24 dev eth0 src 10.1.0.11"
        .replace("eth0", &site.hosts["cp1"].interface("10.1.0.0/24"))
        .as_str());
    site.lab.edit(
        "cluster.toml",
        "'10.1.0.11', '10.2.0.11']",
        "'10.1.0.21', '10.2.0.11']\nextra-sans = ['10.1.0.11']",
    );
    let moved = site.run(&["issue"]);
    assert_eq!(
        reissued(&moved),
        ["nodes/cp1/server.crt", "nodes/cp1/peer.crt"]
    );

    site.add_node("cp4", 14, "");
    let careless = site.admin.certspan(["issue"]).run().success();
    site.retire("cp3");
    careless.says("set `join = true` on cp4");
    site.lab.write(
        "cluster.toml",
        site.lab.read("cluster.toml") + "join = true\n",
    );
    site.run(&["issue"]);
    let members = site
        .etcdctl("certs/clients/admin", "https://10.1.0.14:2379")
        .args(["member", "list"])
        .until_success();
    members
        .says("cp1, https://10.1.0.21:2380")
        .says("cp4")
        .never_says("cp3")
        .never_says("true");

    let file = site.lab.read("cluster.toml");
    site.lab.write(
        "swapped.toml",
        file.replace("0.12'", "0.x'")
            .replace("0.14'", "0.12'")
            .replace("0.x'", "0.14'"),
    );
    let swapped = site.admin.certspan(["plan", "-f", "swapped.toml"]).run();
    swapped
        .says("through a spare address")
        .never_says("member update");

    site.retire("cp4");
    site.retire("cp2");
    site.admin
        .certspan(["plan"])
        .run()
        .says("quorum is already lost")
        .says("no quorum during each restart");
}
