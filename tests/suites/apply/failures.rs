//! Each gives a clear error, and a cluster no worse than before.

use certspan_tests::{Command, Outcome, certspan_binary, eventually, require};

use super::{DIR, Hosts, applied, files, node, watching_requests};

impl Hosts {
    /// Runs a command that must leave every host's process and files as they are.
    #[track_caller]
    fn harmless(&self, command: Command) -> Outcome {
        let before = self.state();
        let outcome = command.run();
        eventually("the hosts are as they were", || {
            (before == self.state()).then_some(()).ok_or(&outcome)
        });
        outcome
    }

    #[track_caller]
    fn refused(&self, words: &str, status: i32) -> Outcome {
        let store = self.site.desk.sh("cat certs/state.json").run().stdout;
        let outcome = self.harmless(self.certspan(words)).exits(status);
        assert_eq!(
            store,
            self.site.desk.sh("cat certs/state.json").run().stdout
        );
        outcome
    }

    #[track_caller]
    fn with_edit(&self, old: &str, new: &str, words: &str) -> Outcome {
        self.edit(old, new);
        let outcome = self.refused(words, 1);
        self.edit(new, old);
        outcome
    }
}

const RENEW: &str = "apply --renew --yes";

#[test]
fn a_new_cluster_is_looked_at_and_rehearsed_first() {
    require!("faketime", "nft", "script");
    let Some(hosts) = Hosts::bare(3, 3) else {
        return;
    };
    let (install, e3) = ("apply --create-ca --yes", &hosts.machines[2]);
    hosts
        .refused("apply --create-ca", 2)
        .says("Rehearse: e1, e2, e3")
        .says("add --yes");
    hosts
        .refused("apply --create-ca --dry-run", 0)
        .says("Planned steps")
        .says("start etcd");
    hosts
        .with_edit("10.1.0.33", "10.1.0.43", install)
        .says("error[address-absent]: e3")
        .says("Nothing was changed");
    let late = format!("faketime -f +1h {} {install}", certspan_binary().display());
    hosts
        .harmless(hosts.site.desk.sh(&late))
        .exits(1)
        .says("error[clock-skew]");
    assert!(!hosts.site.lab.path("certs").exists());

    let unit = "/etc/systemd/system/etcd.service";
    e3.edit(
        unit,
        "sbin/etcd",
        "sbin/etcd --peer-crl-file=/etc/etcd/mine.crl",
    );
    hosts
        .refused(install, 1)
        .says("on e3, etcd would not use /etc/etcd/pki/peer-ca.crl")
        .says("etcd.service:7, write `--peer-crl-file=/etc/etcd/pki/peer-ca.crl`");
    e3.run(&format!("rm {unit}"));
    hosts
        .refused(install, 1)
        .says("on e3, no unit or static pod")
        .says("EnvironmentFile=/etc/etcd/pki/etcd.env");
    e3.write(unit, super::UNIT);

    e3.run("nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in tcp dport 2380 drop'");
    hosts
        .harmless(hosts.certspan(install).args(["--wait", "6s"]))
        .exits(1)
        .says("error[unreachable]")
        .says("10.1.0.33:2380");
    e3.run("nft delete table inet wall");

    let on_a_terminal = |answer: &str| {
        hosts
            .site
            .desk
            .command("script")
            .args([
                "-qec",
                &format!("{} apply", certspan_binary().display()),
                "/dev/null",
            ])
            .stdin(answer)
    };
    hosts
        .harmless(on_a_terminal("n\n"))
        .exits(2)
        .says("Carry this out?")
        .says("not confirmed");
    on_a_terminal("y\n")
        .run()
        .success()
        .says("-> Rehearse")
        .says("ok");
    assert_eq!(hosts.voters(), ["e1", "e2", "e3"]);
}

#[test]
fn of_the_way_to_a_host() {
    let Some(hosts) = Hosts::running(3) else {
        return;
    };
    let ([e1, e2, e3], site) = (&hosts.machines[..])
        .try_into()
        .map(|all: &[_; 3]| (all, &hosts.site))
        .unwrap();
    e3.run("systemctl stop sshd");
    hosts
        .refused(RENEW, 1)
        .says("e3 does not answer over SSH")
        .says("Connection refused")
        .says("--only");
    assert_eq!(
        applied(hosts.apply("--renew --only e1").assert_clean()).len(),
        1
    );
    e3.run("systemctl start sshd");

    e2.run("useradd -m -b /var/lib -p '*' guest");
    hosts
        .with_edit("name = \"e2\"", "name = \"e2\"\nssh = \"guest@e2\"", RENEW)
        .says("e2 refused `sudo -n`");
    // The wrong host gets no key.
    hosts
        .with_edit("name = \"e2\"", "name = \"e2\"\nssh = \"e1\"", RENEW)
        .says("error[address-absent]: e2");

    let known = site.lab.read("known_hosts");
    site.lab.write(
        "known_hosts",
        format!("* {}", site.lab.read("user.key.pub")),
    );
    hosts.refused(RENEW, 1).says("Host key verification failed");
    site.lab.write("known_hosts", known);

    // In the middle of the files, and once they are all staged.
    for script in [
        r#"case "$host $line" in "e2 offer "*) printf %.2000s "$line"; exit ;; esac"#,
        r#"case "$host $line" in "e1 install "*|"e2 install "*|"e3 install "*) exit ;; esac"#,
    ] {
        let path = watching_requests(site, script);
        hosts
            .harmless(hosts.certspan(RENEW).env("PATH", path))
            .exits(1)
            .says("dropped the connection");
    }
    // In the middle of the program, on a host that has none.
    e1.run("umount /usr/local/sbin/certspan; rm /usr/local/sbin/certspan");
    let path = site.wrap_ssh(
        r#"case "$*" in *" e1 "*) head -c 1000000 | $ssh "$@" ;; *) exec $ssh "$@" ;; esac"#,
    );
    hosts
        .harmless(hosts.certspan(RENEW).env("PATH", path))
        .exits(1)
        .says("error[unreachable]: e1");

    e2.run(&format!("cp -a {DIR} /run/pki; mount -t tmpfs -o size=64k,mode=755 none {DIR}; cp -a /run/pki/. {DIR}; cat /dev/zero > {DIR}/filler || true"));
    hosts
        .harmless(hosts.certspan(RENEW))
        .exits(1)
        .says("on e2, cannot write /etc/etcd/pki/")
        .says("No space left on device");
    e2.run(&format!("rm {DIR}/filler"));
    hosts.apply("").assert_clean();
    assert_eq!(e1.run("ls -A /var/tmp"), "");
}

#[test]
fn of_a_restart_or_a_member() {
    let Some(hosts) = Hosts::running(4) else {
        return;
    };
    let (writes, rotate) = (
        hosts.write_continuously(),
        "ca rotate --apply --yes --wait 5s",
    );
    let members = &hosts.machines[..3];
    let installed = || Vec::from_iter(members.iter().map(|machine| files(machine, DIR)));
    let before = installed();

    let picky =
        format!("[Service]\nExecStartPre=/bin/sh -c '[ $(grep -c BEGIN {DIR}/ca.crt) = 1 ]'\n");
    members
        .iter()
        .for_each(|machine| machine.write("/etc/systemd/system/etcd.service.d/picky.conf", &picky));
    let running = hosts.processes();
    let report = hosts.certspan(rotate).report();
    report
        .finding("step-failed")
        .says("etcd is not running")
        .says("it was rolled back: it has the files that it had, and works");
    assert_eq!(before, installed());
    assert_eq!(
        running
            .iter()
            .zip(hosts.processes())
            .filter(|(old, new)| *old != new)
            .count(),
        1
    );
    members
        .iter()
        .for_each(|machine| drop(machine.run("rm -r /etc/systemd/system/etcd.service.d")));

    hosts.append("[deploy]\nrestart = { etcd = \"sleep 600\" }\n");
    hosts
        .harmless(hosts.certspan(rotate))
        .exits(1)
        .says("the restart command of etcd did not end in 5 seconds")
        .says("it was rolled back");
    hosts.edit("sleep 600", "echo no such container >&2; exit 3");
    hosts
        .harmless(hosts.certspan(rotate))
        .exits(1)
        .says("exit status: 3")
        .says("no such container");
    hosts.edit(
        "echo no such container >&2; exit 3",
        "systemctl daemon-reload; systemctl restart etcd",
    );

    let e3 = &hosts.machines[2];
    e3.write(
        "/etc/systemd/system/etcd.service.d/broken.conf",
        "[Service]\nExecStartPre=/bin/false\n",
    );
    e3.run("systemctl stop etcd");
    hosts
        .harmless(hosts.certspan(rotate))
        .exits(1)
        .says("e3 failed its proof")
        .says("etcd is stopped as it was");
    hosts.refused("apply --yes --only e1", 1).says(
        "error[quorum-at-risk]: restarting e1 would cost etcd its quorum, since e3 is not healthy",
    );
    e3.run("rm -r /etc/systemd/system/etcd.service.d");

    hosts
        .certspan("ca rotate --apply --yes --until 2")
        .report()
        .outcome
        .success()
        .says("stage 2 of 4")
        .never_says("stage 3 of 4");
    hosts
        .certspan("ca rotate --apply --yes --back")
        .report()
        .assert_clean();
    assert_eq!(
        e3.read(&format!("{DIR}/ca.crt")).matches("BEGIN").count(),
        1
    );

    let e4 = &hosts.machines[3];
    hosts.edit("[deploy]", &(node(4) + "[deploy]"));
    hosts
        .refused("apply --yes", 1)
        .says("e4 is set up to found a cluster")
        .says("join = true");
    hosts.edit("[deploy]", "join = true\n[deploy]");
    e4.write(
        "/etc/systemd/system/etcd.service.d/broken.conf",
        "[Service]\nExecStartPre=/bin/false\n",
    );
    hosts
        .harmless(hosts.certspan("apply --yes --wait 10s"))
        .exits(1)
        .says("e4 did not join")
        .says("it is no member");
    assert_eq!(hosts.voters(), ["e1", "e2", "e3"]);
    writes.assert_none_lost(hosts.etcdctl("get --prefix write- --keys-only"));
}

#[test]
fn of_another_run_or_another_store() {
    let Some(hosts) = Hosts::running(3) else {
        return;
    };
    let site = &hosts.site;
    site.desk.sh("cp -a certs copy").run().success();
    let path = watching_requests(
        site,
        r#"case $line in stage\ *) touch held; until [ -e go ]; do sleep 0.1; done ;; esac"#,
    );
    let mut first = hosts.certspan(RENEW).env("PATH", path).spawn();
    site.desk.sh("test -e held").until_success();
    for words in [RENEW, "apply --renew --yes -d copy"] {
        hosts
            .refused(words, 2)
            .says("the host e1 is locked by another certspan");
    }
    site.lab.write("go", "");
    first.wait().success();

    hosts
        .refused("apply --create-ca --yes -d other", 1)
        .says("error[wrong-ca]: e1:/etc/etcd/pki/ca.crt trusts")
        .says("certspan adopt");
    assert!(!site.lab.path("other").exists());

    hosts.certspan("revoke e2").run().success();
    assert!(
        applied(hosts.apply("").assert_clean())[0]
            .starts_with("On e2: install its new certificates")
    );
    hosts
        .refused("apply --yes -d copy", 1)
        .says("error[state-stale]")
        .says("that the store does not");

    for _ in 0..2 {
        hosts.certspan("ca rotate --force").run().success();
    }
    hosts
        .refused("apply --yes", 1)
        .says("more than one stage of a rotation");
    hosts.certspan("ca rotate --back --force").run().success();
    hosts.apply("").assert_clean();

    eventually("etcd takes a member", || {
        hosts
            .etcdctl("member add e9 --learner --peer-urls=https://10.1.0.39:2380")
            .run()
            .ok()
    });
    hosts
        .refused(RENEW, 1)
        .says("a member that the cluster file lacks")
        .says("10.1.0.39");
}
