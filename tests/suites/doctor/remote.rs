//! `doctor --ssh`, over real sshd.

use certspan_tests::{CfsslCluster, Machine, certspan_binary};

use super::{cfssl, follow, settled};

/// Every file that is not a log or etcd's data, with its owner, mode and time.
pub(super) fn files_of(machine: &Machine) -> String {
    machine.run("find /etc /var/lib /var/tmp /dev/shm -xdev \\( -path /var/lib/etcd -o -path /var/lib/containerd -o -path /var/lib/kubelet/pods \\) -prune \
                 -o ! -type d -printf '%p %u %m %T@\\n' -o -printf '%p\\n' | sort")
}

/// A secret part of each private key in these folders, and of each in a kubeconfig. An RSA key
/// starts with its public half.
pub(super) fn pieces_of_keys(machine: &Machine, folders: &str) -> Vec<String> {
    let script = format!(
        r"piece() {{ awk '/BEGIN.*PRIVATE/ {{ at = NR }} at && NR == at + 1 {{ piece = substr($0, 17, 40) }}
             at && NR == at + 12 {{ piece = substr($0, 1, 40) }} at && /END/ {{ print piece; at = 0 }}'; }}
         grep -rl 'BEGIN.*PRIVATE KEY' {folders} | xargs cat | piece
         grep -rh client-key-data {folders} | while read -r _ data; do
             echo $data | base64 -d | piece; echo $data | awk '{{ print substr($0, length > 1000 ? 1000 : 70, 40) }}'; done"
    );
    let pieces = Vec::from_iter(machine.run(&script).lines().map(str::to_owned));
    assert!(
        pieces.len() >= 3 && pieces.iter().all(|piece| piece.len() >= 40),
        "{pieces:?}"
    );
    pieces
}

#[test]
fn healthy_hosts_are_clean_and_left_as_they_were_and_no_key_crosses() {
    let Some(cluster) = cfssl() else { return };
    let before = cluster.members.each_ref().map(files_of);
    for member in &cluster.members {
        let report = member.certspan("doctor");
        report
            .assert_clean()
            .assert_links(&[("basis", "dialled")], "accepted");
        assert_eq!(report.list("links").len(), 3, "{report}");
    }
    let path = cluster
        .site
        .wrap_ssh(r#"$ssh "$@" 2>&1 | tee -a crossed.$$"#);
    let report = cluster
        .site
        .doctor(&cluster.members)
        .env("PATH", path)
        .report();
    report.assert_clean().assert_links(&[], "accepted");
    assert_eq!(
        report
            .links(&[("service", "etcd-peer"), ("basis", "dialled")])
            .len(),
        6
    );
    assert_eq!(before, cluster.members.each_ref().map(files_of));

    let crossed =
        cluster.site.desk.sh("cat crossed.*").run().success().stdout + &report.outcome.stdout;
    assert_eq!(crossed.matches("certspan-agent").count(), 3);
    for piece in cluster
        .members
        .iter()
        .flat_map(|member| pieces_of_keys(member, CfsslCluster::FOLDER))
    {
        assert!(!crossed.contains(&piece));
    }

    // The README's example.
    cluster.configure(0, &[("peer-trusted-ca-file", "/etc/etcd/ssl/ca.pem")]);
    cluster.restart(0);
    settled(&cluster.members[0], Some("wrong-ca"));
    let printed = cluster.members[0]
        .sh("certspan doctor")
        .run()
        .exits(1)
        .stdout;
    let readme = std::fs::read_to_string(certspan_tests::repository().join("README.md")).unwrap();
    let shown = readme
        .split("```console\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .unwrap_or("\nnone");
    for line in shown.lines().skip(1) {
        assert!(printed.lines().any(|own| own == line), "{line}\n{printed}");
    }
}

#[test]
fn the_odd_one_out_is_named() {
    let Some(cluster) = cfssl() else { return };
    let e2 = &cluster.members[1];
    let remake =
        r#"cd cfssl; echo '{"CN": "peer-ca"}' | cfssl gencert -initca - | cfssljson -bare again"#;
    e2.run(&format!("{remake}; cp again.pem /etc/etcd/ssl/peer-ca.pem"));
    cluster.issue(
        e2,
        "peer",
        ["again", "both", &CfsslCluster::hosts(e2), "peer"],
    );
    cluster.restart(1);
    e2.wait_for_log("etcd", "unknown authority");
    let report = cluster.site.doctor(&cluster.members).report();
    report
        .assert_findings(&["ca-key-differs"], &[])
        .finding("ca-key-differs")
        .says("the odd one out: e2");
    settled(e2, Some("ca-key-differs"))
        .finding("ca-key-differs")
        .says("the odd one out: e2");

    // A healthy member has a vote too, and one that is cut off is none of the margin.
    let alone = settled(&cluster.members[0], Some("ca-key-differs"));
    alone.outcome.clone().never_says("no majority");
    assert_eq!(report.json["membership"]["margin"], 0, "{report}");
    cluster.site.lab.write("e1.json", &alone.outcome.stdout);
    cluster
        .site
        .lab
        .write("e2.json", e2.certspan("doctor").outcome.stdout);
    (cluster
        .site
        .desk
        .certspan(["report", "e1.json", "e2.json"])
        .run()
        .exits(1))
    .says("e1/etcd")
    .says("e2/etcd")
    .says("The quorum needs each of e1, e3");

    e2.run("cp cfssl/peer-ca.pem /etc/etcd/ssl");
    cluster.issue(
        e2,
        "peer",
        ["peer-ca", "both", &CfsslCluster::hosts(e2), "peer"],
    );
    // The process still has the other CA.
    let report = cluster.site.doctor(&cluster.members).report();
    follow(
        e2,
        report
            .assert_findings(&["restart-needed"], &[])
            .finding("restart-needed"),
    );
    cluster.wait_until_healthy();

    e2.run("chown root /etc/etcd/ssl/server-key.pem");
    let report = cluster.site.doctor(&cluster.members).report();
    follow(
        e2,
        report
            .finding("file-unreadable")
            .has("fix", "on e2, run `chown etcd /etc/")
            .has("fix", "no restart is needed"),
    );
    settled(e2, None);
}

#[test]
fn a_host_that_cannot_answer_is_a_finding_and_holds_up_no_other() {
    let Some(cluster) = cfssl() else { return };
    let ([e1, e2, e3], site) = (&cluster.members, &cluster.site);
    let report = site
        .doctor([e1])
        .args(["--ssh", "10.1.0.77", "--ssh", "$(id>ran)"])
        .report();
    report
        .assert_findings(&["unreachable", "unreachable"], &[])
        .assert_links(&[], "accepted");
    assert!(!site.lab.path("ran").exists());
    site.desk
        .certspan(["doctor", "--ssh=-oProxyCommand=id"])
        .run()
        .exits(2)
        .says("is no host");

    // With no certspan of their own, so that it is sent.
    for machine in [e2, e3] {
        machine.run("umount /usr/local/sbin/certspan; rm /usr/local/sbin/certspan");
    }
    e2.run("useradd -m -b /var/lib -p '*' admin; useradd -m -b /var/lib -p '*' guest
            echo 'admin ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/admin; mount -t tmpfs -o noexec none /var/tmp");
    site.desk
        .certspan(["doctor", "--ssh", "admin@e2"])
        .report()
        .assert_clean()
        .assert_links(&[], "accepted");
    let report = site.desk.certspan(["doctor", "--ssh", "guest@e2"]).report();
    (report
        .assert_findings(&[], &["file-unreadable"])
        .finding("file-unreadable"))
    .says("not root on e2")
    .says("peer-key.pem");
    assert_eq!(
        e2.run("ls -A /var/tmp /dev/shm /var/lib/admin | grep -c certspan || true"),
        "0\n"
    );

    // As on a host with another C library.
    let mut foreign = std::fs::read(certspan_binary()).unwrap();
    let loader = foreign
        .windows(9)
        .position(|bytes| bytes == b"/ld-linux")
        .unwrap();
    foreign[loader + 1] = b'x';
    site.lab.write("foreign", foreign);
    let path = site.wrap_ssh(r#"exec $ssh "$@" < foreign"#);
    site.doctor([e3])
        .env("PATH", &path)
        .report()
        .finding("unreachable")
        .says("e3 cannot run this certspan")
        .says("Linux");

    for (script, why) in [
        ("echo Welcome", "did not start this release's agent"),
        (
            r#"echo certspan-agent 0.1.0; read -r _; echo '{"Ok": {"found'"#,
            "garbled, or cut short",
        ),
        ("exec yes", "limit of 32 MiB"),
        (
            r#"$ssh -o UserKnownHostsFile=/dev/null "$@""#,
            "Host key verification failed",
        ),
    ] {
        let report = site
            .doctor([e3])
            .env("PATH", site.wrap_ssh(script))
            .report();
        report
            .assert_findings(&["unreachable"], &[])
            .finding("unreachable")
            .says(why);
    }
    site.desk
        .certspan(["doctor", "--config", "absent.yaml"])
        .run()
        .exits(2)
        .says("absent.yaml");
}
