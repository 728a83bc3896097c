//! The same command, killed after every step in turn, until it ends.

use certspan_tests::{Outcome, Site};

use super::{Hosts, applied, certspan, node, watching_requests};

/// Each run is killed once it has changed the store, or has had one request change a host.
/// A kill ends the requests under way on other hosts, so that one is given time to finish.
const AT_EACH_STEP: &str = r#"if rm changed 2>/dev/null; then sleep 1; kill -KILL $PPID; exit; fi
    case $line in
    stage\ *) cmp -s certs/state.json state.seen || { cp certs/state.json state.seen; kill -KILL $PPID; exit; } ;;
    install\ *) if mkdir "installed.$host.$(cksum < certs/state.json | cut -d' ' -f1)" 2>/dev/null; then touch changed; fi ;;
    restart\ *|commit\ *|change-member\ *|stop\ *) touch changed ;;
    esac"#;

/// Returns the last run, and how many were killed.
#[track_caller]
pub(super) fn until_it_ends(site: &Site, words: &str, script: &str) -> (Outcome, usize) {
    let command = certspan(site, words)
        .args(["--format", "json"])
        .env("PATH", watching_requests(site, script));
    let ended = (0..60)
        .map(|kills| (command.run(), kills))
        .find(|(run, _)| run.code.is_some());
    ended.expect("it makes no headway")
}

#[test]
#[ignore = "slow"]
fn in_a_rotation() {
    let Some(hosts) = Hosts::running(3) else {
        return;
    };
    let writes = hosts.write_continuously();
    let old = hosts.site.lab.read("certs/ca/etcd-peer/ca.crt");
    let (last, kills) = until_it_ends(&hosts.site, "ca rotate --apply --yes", AT_EACH_STEP);
    last.report().assert_clean();
    // Three stages of three nodes each install and commit, and two of the stages restart.
    assert!(kills >= 3 * 3 * 2 + 2 * 3, "{kills}");
    println!("killed {kills} times");
    let new = hosts.site.lab.read("certs/ca/etcd-peer/ca.crt");
    assert_ne!(old, new);
    assert_eq!(
        hosts
            .site
            .desk
            .sh("ls certs/ca/etcd-peer/retired-*.crt")
            .run()
            .stdout
            .lines()
            .count(),
        1
    );
    hosts
        .machines
        .iter()
        .for_each(|machine| assert_eq!(machine.read("/etc/etcd/pki/peer-ca.crt"), new));
    assert!(applied(hosts.apply("").assert_clean()).is_empty());
    writes.assert_none_lost(hosts.etcdctl("get --prefix write- --keys-only"));
}

#[test]
#[ignore = "slow"]
fn in_an_installation_and_a_replacement() {
    let Some(hosts) = Hosts::bare(4, 3) else {
        return;
    };
    until_it_ends(&hosts.site, "apply --create-ca --yes", AT_EACH_STEP)
        .0
        .report()
        .assert_clean();
    let writes = hosts.write_continuously();
    hosts.edit("name = \"e3\"", "name = \"e3\"\nretired = true");
    hosts.append(&(node(4) + "join = true\n"));
    let (last, kills) = until_it_ends(&hosts.site, "apply --yes", AT_EACH_STEP);
    last.report().assert_clean();
    // Remove; install, add, start, promote and commit; then install, restart and commit, twice.
    assert!(kills >= 1 + 5 + 2 * 3, "{kills}");
    println!("killed {kills} times");
    assert_eq!(hosts.voters(), ["e1", "e2", "e4"]);
    assert!(applied(hosts.apply("").assert_clean()).is_empty());
    writes.assert_none_lost(hosts.etcdctl("get --prefix write- --keys-only"));
}
