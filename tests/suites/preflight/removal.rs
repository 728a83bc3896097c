//! Advice that takes a member or its data away, and when it must not be given.

use certspan_tests::{Command, Etcd, Report, eventually, lab};

use super::site::{Site, node};

fn once_it_says(validate: &Command, text: &str) -> Report {
    eventually(text, || {
        let report = validate.report();
        match report.outcome.holds(text) {
            true => Ok(report),
            false => Err(report.outcome),
        }
    })
}

fn id_of(site: &Site, name: &str) -> String {
    let report = site.validate(1).report();
    let mut members = report.json["membership"]["members"]
        .as_array()
        .unwrap()
        .iter();
    let member = members.find(|member| member["name"] == name).unwrap();
    member["id"].as_str().unwrap().to_owned()
}

/// Follows `member-drift` from a node that is no member, to one that votes.
fn join(site: &Site, n: usize, report: &Report) -> Etcd {
    let finding = report.finding("member-drift");
    site.follow(
        1,
        finding.has("fix", &format!("member add cp{n} --learner")),
    );
    let member = site.boot([n]).remove(0);
    let learner = once_it_says(&site.validate(1), "member promote");
    site.follow(1, learner.finding("member-drift"));
    site.becomes_clean(&site.validate(1));
    member
}

#[test]
fn only_a_retired_or_dead_member_is_removed_and_only_if_the_quorum_holds() {
    let site = Site::new(lab!(), 3);
    let mut members = site.boot(1..=3);
    let two = node(1, "") + &node(2, "");
    site.describe(&two);
    // Narrowed, nothing is known of cp3.
    for flags in [&[][..], &["--only", "cp1"], &["--network", "machine"]] {
        let report = site.validate(1).args(flags).report();
        let finding = report.finding("member-drift").says("cp3");
        finding.has("fix", "add it to the cluster file");
        report.outcome.never_says("member remove");
    }
    // Nor does it count that a retired node once had its address.
    site.describe(&(two.clone() + &node(3, "retired = true").replace("cp3", "old")));
    site.validate(1).run().exits(1).never_says("member remove");
    site.describe(&(two.clone() + &node(3, "")));
    site.validate(1).report().assert_clean();

    site.describe(&(two.clone() + &node(3, "retired = true")));
    members[1].stop();
    let needed = site.validate(1).report();
    needed.finding("member-drift").has("fix", "keep it for now");
    needed.outcome.never_says("member remove");
    members[1].restart();
    members[1].wait_until_ready();
    site.validate(1).run().says("member remove");

    site.describe(&two);
    members[2].stop();
    let dead = site.validate(1).report();
    site.follow(1, dead.finding("member-drift").has("fix", "gone for good"));
    site.becomes_clean(&site.validate(1));
}

#[test]
fn a_learner_with_a_wrong_url_is_added_again_and_a_dead_one_is_not_promoted() {
    let site = Site::bare(lab!(), 2);
    site.describe(&(node(1, "") + &node(2, "join = true")));
    site.issue();
    let _first = site.boot([1]);
    let add = "member add cp2 --learner --peer-urls=https://10.2.0.2:2380";
    site.etcdctl(1, add).until_success();
    let unstarted = site.validate(1).report();
    unstarted
        .finding("member-drift")
        .has("fix", "member remove");
    site.configure(2, "ETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.2.0.2:2380");
    site.configure(
        2,
        "ETCD_INITIAL_CLUSTER=cp1=https://10.1.0.1:2380,cp2=https://10.2.0.2:2380",
    );
    let learner = site.boot([2]);
    let report = site.validate(1).report();
    assert!(!report.outcome.holds("member update"), "{report}");
    drop(learner);
    site.issue();

    site.follow(
        1,
        report.finding("member-drift").has("fix", "member remove"),
    );
    let mut learner = site.boot([2]).remove(0);
    learner.stop();
    let dead = site.validate(1).report();
    dead.finding("member-drift").has("fix", "start it");
    dead.outcome.never_says("member promote");
    learner.restart();
    let report = once_it_says(&site.validate(1), "member promote");
    site.follow(1, report.finding("member-drift"));
    site.becomes_clean(&site.validate(1));

    // It votes in raft too, and not only in the list: the other cannot write without it.
    site.etcdctl(1, "put a b").until_success();
    learner.process().kill();
    let alone = site
        .cp(1)
        .etcdctl_at(site.folder(1), "https://10.1.0.1:2379");
    alone
        .args(["put", "a", "c", "--command-timeout=2s"])
        .run()
        .failure();
}

#[test]
fn a_member_is_not_moved_to_where_it_does_not_answer() {
    let site = Site::new(lab!(), 2);
    site.configure(2, "ETCD_LISTEN_PEER_URLS=https://10.1.0.2:2380");
    let mut members = site.boot(1..=2);
    site.describe(&(node(1, "") + &node(2, "advertise = \"storage\"")));
    site.issue();
    let early = site.validate(1).report();
    (early.finding("member-drift")).has("fix", "answer at https://10.2.0.2:2380 first");
    early.outcome.never_says("member update");

    certspan_tests::copy_folder(site.folder(2), site.cp(2).dir());
    members[1].restart();
    members[1].wait_until_ready();
    let report = site.validate(1).report();
    site.follow(
        1,
        report.finding("member-drift").has("fix", "member update"),
    );
    site.becomes_clean(&site.validate(1));
}

#[test]
fn a_member_that_founded_a_cluster_of_its_own_joins_again() {
    let site = Site::new(lab!(), 3);
    let mut members = site.boot(1..=3);
    let id = id_of(&site, "cp3");
    members.pop();
    site.configure(3, "ETCD_INITIAL_CLUSTER=cp3=https://10.1.0.3:2380");
    let stray = site.boot([3]);
    let report = site.validate(3).report();
    let finding = report.finding("cluster-id-differs").says("cp3 belongs to");
    drop(stray);
    site.follow(1, finding.has("fix", &format!("member remove {id}")));

    let report = once_it_says(&site.validate(1), "set `join = true` on cp3");
    site.describe(&(node(1, "") + &node(2, "") + &node(3, "join = true")));
    site.issue();
    join(&site, 3, &report);
}

#[test]
fn two_new_members_do_not_outvote_the_one_with_the_data() {
    let site = Site::new(lab!(), 3);
    site.configure(1, "ETCD_INITIAL_CLUSTER=cp1=https://10.1.0.1:2380");
    let _first = site.boot([1]);
    site.etcdctl(1, "put precious data").until_success();
    let newcomers = site.boot(2..=3);
    let report = site.validate(2).report();
    let finding = report
        .finding("cluster-id-differs")
        .says("different etcd clusters");
    finding.has("fix", "find out which cluster holds your data");
    report
        .outcome
        .never_says("member remove")
        .never_says("on cp1:");

    drop(newcomers);
    site.describe(&(node(1, "") + &node(2, "join = true") + &node(3, "retired = true")));
    site.issue();
    let _second = join(&site, 2, &site.validate(1).report());
    site.etcdctl(2, "get precious").until_success().says("data");
}
