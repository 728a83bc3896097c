//! A cluster's whole life, one command for each event.

use certspan_tests::{Report, require};

use super::{DIR, Hosts, applied, files, node};

const KEYS: &str = "get --prefix write- --keys-only";

impl Hosts {
    /// One `apply`, which must end clean; a second then finds nothing to do.
    #[track_caller]
    fn converge(&self, words: &str) -> Report {
        let report = self.certspan(&format!("{words} --yes")).report();
        report.assert_clean().assert_links(&[], "accepted");
        assert!(!applied(&report).is_empty(), "{report}");
        let (before, store) = (self.state(), self.store());
        let again = self.certspan("apply").report();
        assert!(applied(again.assert_clean()).is_empty(), "{again}");
        assert_eq!((before, store), (self.state(), self.store()));
        report
    }

    fn store(&self) -> String {
        self.site
            .desk
            .sh("find certs -type f -printf '%p %T@\\n' | sort")
            .run()
            .success()
            .stdout
    }

    fn leader(&self) -> String {
        let rows = self.etcdctl("endpoint status").until_success().stdout;
        let row = rows
            .lines()
            .find(|row| row.split(", ").nth(4) == Some("true"));
        row.map_or("e4".into(), |row| format!("e{}", &row[16..17]))
    }
}

#[test]
fn from_a_bootstrap_node_to_its_retirement() {
    let Some(hosts) = Hosts::bare(4, 3) else {
        return;
    };
    let boot = hosts.site.machine("cp1", 11);
    boot.run("install -d -o etcd /var/lib/etcd");
    boot.write("/etc/systemd/system/etcd.service", super::UNIT);
    hosts.append("[[nodes]]\nname = \"cp1\"\naddresses = [\"10.1.0.11\"]\nrole = \"bootstrap\"\n");
    let installed = hosts.converge("apply --create-ca");
    assert!(
        applied(&installed)[0].starts_with("Rehearse"),
        "{installed}"
    );
    assert_eq!(hosts.voters(), ["cp1", "e1", "e2", "e3"]);
    let e1 = &hosts.machines[0];
    assert_eq!(
        e1.run(&format!("stat -c '%U %a' {DIR}/peer.key {DIR}/ca.crt")),
        "etcd 600\netcd 644\n"
    );
    let stored = hosts.site.desk.sh("ls -A certs/nodes/e1").run().stdout;
    assert_eq!(e1.run(&format!("ls -A {DIR}")), stored);
    let writes = hosts.write_continuously();

    // A line of the user's own stays in the settings, through all that follows.
    e1.run(&format!("echo ETCD_LOG_LEVEL=warn >> {DIR}/etcd.env"));
    let (running, old) = (hosts.processes(), e1.read(&format!("{DIR}/server.crt")));
    hosts.converge("apply --renew");
    assert_eq!(running, hosts.processes());
    assert_ne!(old, e1.read(&format!("{DIR}/server.crt")));
    hosts.converge("apply --rekey --only e2");
    assert_eq!(running, hosts.processes());

    hosts.edit(
        "role = \"bootstrap\"",
        "role = \"bootstrap\"\nretired = true",
    );
    hosts.converge("apply");
    assert_eq!(hosts.voters(), ["e1", "e2", "e3"]);
    assert!(!e1.run(&format!("cat {DIR}/*.env")).contains("10.1.0.11"));
    assert_eq!(super::process(&boot), "");
    boot.run("ls /var/lib/etcd/data/member/wal/*.wal");
    writes.go_on();

    hosts.append("[[networks]]\nname = \"storage\"\ncidr = \"10.2.0.0/24\"\n");
    (1..=3).for_each(|n| {
        hosts.edit(
            &format!("[\"10.1.0.3{n}\"]"),
            &format!("[\"10.1.0.3{n}\", \"10.2.0.3{n}\"]"),
        )
    });
    let leader = hosts.leader();
    let widened = hosts.converge("apply");
    let last = *applied(&widened).last().unwrap();
    assert!(
        last.starts_with(&format!("On {leader}:")) && last.contains("restart etcd"),
        "{widened}"
    );
    widened.assert_links(&[("host", "10.2.0.33"), ("basis", "dialled")], "accepted");

    hosts.edit("name = \"e2\"", "name = \"e2\"\nadvertise = \"storage\"");
    hosts.converge("apply");
    hosts
        .etcdctl("member list")
        .run()
        .says("https://10.2.0.32:2380");
    writes.go_on();

    hosts
        .site
        .desk
        .sh("cp -r certs/clients/admin old")
        .run()
        .success();
    let rotated = hosts.converge("ca rotate --apply");
    rotated
        .outcome
        .says("Put the new clients/admin wherever it is used");
    let with_old = "etcdctl --endpoints=https://10.1.0.31:2379 --cacert=certs/clients/admin/ca.crt --cert=old/client.crt --key=old/client.key --command-timeout=1s get k";
    hosts.site.desk.sh(with_old).run().failure();
    writes.go_on();

    hosts.edit("name = \"e3\"", "name = \"e3\"\nretired = true");
    hosts.append(&(node(4).replace("\"]", "\", \"10.2.0.34\"]") + "join = true\n"));
    hosts.converge("apply");
    assert_eq!(hosts.voters(), ["e1", "e2", "e4"]);

    // Rebuilt in place.
    hosts.machines[1].run(&format!(
        "systemctl stop etcd; rm -r /var/lib/etcd/data {DIR}"
    ));
    hosts
        .apply("")
        .finding("member-drift")
        .has("fix", "--replace e2");
    hosts.converge("apply --replace e2");
    assert_eq!(hosts.voters(), ["e1", "e2", "e4"]);

    assert!(
        e1.read(&format!("{DIR}/etcd.env"))
            .ends_with("ETCD_LOG_LEVEL=warn\n")
    );
    writes.assert_none_lost(hosts.etcdctl(KEYS));
}

#[test]
fn keys_stay_on_their_nodes_and_members_change_under_rbac() {
    let Some(hosts) = Hosts::bare(4, 3) else {
        return;
    };
    hosts.append("[deploy]\nnode-keys = true\nowner = \"etcd:root\"\n");
    let path = hosts
        .site
        .wrap_ssh(r#"tee -a crossed.$$ | $ssh "$@" | tee -a crossed.$$"#);
    let apply = |words: &str| {
        hosts
            .certspan(&format!("apply --yes {words}"))
            .env("PATH", &path)
            .report()
    };
    apply("--create-ca").assert_clean();
    let e1 = &hosts.machines[0];
    let key = || e1.read(&format!("{DIR}/peer.key"));
    let first = key();
    assert_eq!(
        e1.run(&format!("stat -c '%U %G' {DIR}/peer.key")),
        "etcd root\n"
    );
    apply("--renew").assert_clean();
    assert_eq!(first, key());
    apply("--rekey").assert_clean();
    assert_ne!(first, key());
    hosts
        .site
        .desk
        .sh("find certs/nodes -name '*.key' | grep .")
        .run()
        .failure();
    // "-----BEGIN PRIVATE KEY" in base64, as every file crosses.
    let crossed = hosts.site.desk.sh("cat crossed.*").run().stdout;
    assert!(
        crossed.contains("LS0tLS1CRUdJTiBDRVJUSUZJQ0FU")
            && !crossed.contains("LS0tLS1CRUdJTiBQUklWQVRF")
    );

    for words in [
        "user add root --no-password",
        "user grant-role root root",
        "auth enable",
    ] {
        hosts.etcdctl(words).run().success();
    }
    hosts.edit("[deploy]", &(node(4) + "join = true\n[deploy]"));
    hosts.converge("apply");
    assert_eq!(hosts.voters(), ["e1", "e2", "e3", "e4"]);
}

#[test]
fn a_cluster_whose_certificates_have_all_expired_is_repaired() {
    require!("faketime");
    let Some(hosts) = Hosts::bare(3, 3) else {
        return;
    };
    let long_ago = format!(
        "faketime -f -400d {} issue --create-ca; cp -a certs old",
        certspan_tests::certspan_binary().display()
    );
    hosts.site.desk.sh(&long_ago).run().success();
    hosts.apply("").assert_clean();
    hosts.etcdctl("put k kept").run().success();
    for machine in &hosts.machines {
        machine.run(&format!("systemctl stop etcd; for file in server peer client; do cat old/nodes/{}/$file.crt > {DIR}/$file.crt; done", machine.name()));
    }
    hosts
        .site
        .desk
        .sh("rm -r certs; mv old certs")
        .run()
        .success();
    // One has stayed down, and the others run without a quorum.
    hosts.machines[..2]
        .iter()
        .for_each(|machine| drop(machine.run("systemctl start etcd")));
    hosts.machines[0].wait_for_log("etcd", "certificate has expired");

    hosts.converge("apply");
    hosts.etcdctl("get k").run().says("kept");

    // Two members with no data must not outvote the one that has it.
    hosts
        .machines
        .iter()
        .for_each(|machine| drop(machine.run("systemctl stop etcd")));
    hosts.machines[1..]
        .iter()
        .for_each(|machine| drop(machine.run("mv /var/lib/etcd/data /var/lib/etcd/away")));
    hosts
        .apply("--wait 4s")
        .finding("step-failed")
        .says("e1 did not come up");
    assert_eq!(hosts.processes()[1..], ["", ""]);
    hosts.machines[1..]
        .iter()
        .for_each(|machine| drop(machine.run("mv /var/lib/etcd/away /var/lib/etcd/data")));
    hosts.converge("apply");
    hosts.etcdctl("get k").run().says("kept");
}

#[test]
fn empty_members_start_only_beside_data_that_holds_nothing() {
    let Some(hosts) = Hosts::bare(3, 3) else {
        return;
    };
    let e1 = &hosts.machines[0];
    hosts
        .apply("--create-ca --files-only")
        .outcome
        .clone()
        .success();
    e1.run("systemctl start etcd");
    e1.wait_for_log("etcd", "added member");
    hosts.converge("apply");
    hosts.etcdctl("put k kept").run().success();

    // A restored member lists no member that has served, and empty ones would take its log for theirs.
    let own = format!(
        "etcdctl --endpoints=https://127.0.0.1:2379 --cacert={DIR}/ca.crt --cert={DIR}/client.crt --key={DIR}/client.key"
    );
    e1.run(&format!("{own} snapshot save backup.db"));
    for machine in &hosts.machines {
        machine.run("systemctl stop etcd; rm -r /var/lib/etcd/data");
    }
    let restore = format!(
        ". {DIR}/etcd.env; etcdctl snapshot restore backup.db --data-dir /var/lib/etcd/data --name $ETCD_NAME \
         --initial-cluster $ETCD_INITIAL_CLUSTER --initial-advertise-peer-urls $ETCD_INITIAL_ADVERTISE_PEER_URLS \
         --initial-cluster-token $ETCD_INITIAL_CLUSTER_TOKEN; chown -R etcd /var/lib/etcd"
    );
    e1.run(&restore);
    let report = hosts.apply("--wait 4s");
    assert_eq!(hosts.processes()[1..], ["", ""], "{report}");
    report.finding("step-failed").says("not started on e2, e3");

    // With a quorum of restored members, the third must join anew to be sent their data.
    hosts.machines[1].run(&restore);
    let report = hosts.apply("");
    assert_eq!(hosts.processes()[2], "", "{report}");
    report.finding("member-drift").has("fix", "--replace e3");
    hosts.converge("apply --replace e3");
    for machine in &hosts.machines {
        let value = machine.run(&format!("{own} get k --consistency s"));
        assert!(value.contains("kept"), "{}", machine.name());
    }
}

#[test]
fn files_alone_go_to_any_path_and_through_links() {
    let Some(hosts) = Hosts::bare(1, 1) else {
        return;
    };
    let (e1, dir) = (&hosts.machines[0], "/etc/it's $(touch ran); a folder");
    hosts.edit(
        "profile = \"etcd\"",
        &format!("profile = \"etcd\"\ninstall-dir = \"{dir}\""),
    );
    hosts
        .apply("--create-ca")
        .finding("setting-wrong")
        .has("fix", &format!("`EnvironmentFile={dir}/etcd.env`"));
    let report = hosts.apply("--create-ca --files-only");
    report
        .outcome
        .clone()
        .success()
        .says("Start the servers that are not running on e1");
    assert_eq!(
        e1.read(&format!("{dir}/peer.key")),
        hosts.site.lab.read("certs/nodes/e1/peer.key")
    );
    assert_eq!(e1.run("find / /var/lib -maxdepth 2 -name ran"), "");

    e1.run("cd /etc/it*; mv peer.key /var/lib/etcd; ln -s /var/lib/etcd/peer.key .");
    hosts.apply("--files-only --rekey").outcome.success();
    assert_eq!(
        e1.read("/var/lib/etcd/peer.key"),
        hosts.site.lab.read("certs/nodes/e1/peer.key")
    );
    assert!(
        e1.path(&format!("{dir}/peer.key")).is_symlink()
            && !files(e1, "/var/lib/etcd").contains("certspan")
    );
}
