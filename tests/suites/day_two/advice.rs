//! Steps and refusals that would cost a running cluster dearly if they were wrong.

use std::fs;

use certspan_tests::{Scratch, copy_folder, lab};

use super::crashes::CLUSTER;
use super::follower::Follower;

#[test]
fn a_new_network_is_brought_up_before_etcd_is_told_to_listen_on_it() {
    for cover in ["", ", cover = 'subnet'"] {
        let mut site = Follower::new(lab!());
        let network = format!("networks = [{{ name = 'c', cidr = '10.3.0.0/28'{cover} }}, ");
        site.lab.edit("cluster.toml", "networks = [", &network);
        for last in 11..=13 {
            site.add_node(&format!("cp{}", last - 10), last, "");
        }
        site.run(&["issue", "--create-ca"]);
        for last in 11..=13 {
            let old = format!("'10.2.0.{last}'");
            site.lab
                .edit("cluster.toml", &old, &format!("{old}, '10.3.0.{last}'"));
        }
        site.admin.add_address("10.3.0.9/28");

        let report = site.admin.certspan(["issue"]).report();
        let first = report.list("steps")[0]["text"].as_str().unwrap();
        let pairs = first
            .strip_prefix("First bring up ")
            .unwrap()
            .split_once(": ")
            .unwrap()
            .0;
        for (address, node) in pairs
            .split(", ")
            .map(|pair| pair.split_once(" on ").unwrap())
        {
            site.hosts[node].add_address(&format!("{address}/28"));
        }
        site.follow(&report, "");
        let put = site.etcdctl("certs/clients/admin", "https://10.3.0.13:2379");
        put.args(["put", "k", "v"]).until_success();
    }
}

#[test]
fn a_node_that_keeps_its_keys_is_back_before_another_restarts() {
    let mut site = Follower::new(lab!());
    for last in 11..=13 {
        site.add_node(&format!("cp{}", last - 10), last, "");
    }
    let on_cp1 = |site: &Follower, line: &str| {
        drop(
            site.hosts["cp1"]
                .certspan(line.split(' ').skip(1))
                .run()
                .success(),
        )
    };
    on_cp1(&site, "certspan csr --node cp1");
    site.run(&["issue", "--create-ca", "--csr", "csr"]);
    copy_folder(site.hosts["cp1"].dir(), site.lab.path("stolen"));
    let as_thief = site
        .etcdctl("stolen", "https://10.1.0.11:2379")
        .args(["member", "list"]);
    as_thief.until_success();

    let report = site.admin.certspan(["revoke", "cp1"]).report();
    let steps = report.assert_clean().list("steps");
    let kinds: Vec<_> = steps
        .iter()
        .map(|step| step["kind"].as_str().unwrap())
        .collect();
    assert_eq!(kinds, ["copy", "run", "run", "restart", "run"]);
    assert_eq!(steps[0]["nodes"].as_array().unwrap().len(), 3);
    // Its wait for new keys holds up no other revocation.
    site.admin
        .certspan(["revoke", "backup"])
        .report()
        .assert_clean();
    site.hosts.keys().for_each(|node| site.install(node));
    as_thief.run().failure();

    on_cp1(&site, steps[1]["command"].as_str().unwrap());
    let sign = steps[2]["command"].as_str().unwrap().replace("DIR", "csr");
    site.admin
        .certspan(sign.split(' ').skip(1))
        .report()
        .assert_clean();
    on_cp1(&site, "certspan csr --node cp1 --install certs/nodes/cp1");
    for node in ["cp2", "cp3", "cp1"] {
        site.restart(node);
    }
    site.admin
        .certspan(["validate", "--wait", "60s"])
        .report()
        .assert_clean();
}

#[test]
fn a_learner_at_a_wrong_address_is_not_updated() {
    let mut site = Follower::running(lab!());
    site.add_node("cp4", 14, "join = true");
    site.lab.edit("cluster.toml", "10.1.0.14", "10.1.0.41");
    let command = |site: &Follower, verb: &str| {
        let report = site.admin.certspan(["issue"]).report();
        let mut steps = report.list("steps").iter();
        let step = steps.find(|step| step["command"].as_str().is_some_and(|c| c.contains(verb)));
        let (step, text) = (step.unwrap(), report.json["steps"].to_string());
        let host = &site.hosts[step["nodes"][0].as_str().unwrap()];
        (host.sh(step["command"].as_str().unwrap()), text)
    };
    command(&site, "member add").0.until_success();
    site.lab.edit("cluster.toml", "10.1.0.41", "10.1.0.14");
    let (update, steps) = command(&site, "member update");
    update.run().failure();

    let etcdctl = site.etcdctl("certs/clients/admin", "https://10.1.0.11:2379");
    let id = || {
        let members = etcdctl
            .clone()
            .args(["member", "list"])
            .until_success()
            .stdout;
        let learner = members.lines().find(|line| line.ends_with("true")).unwrap();
        learner.split(',').next().unwrap().to_owned()
    };
    let add = steps
        .split('`')
        .find(|part| part.starts_with("member add"))
        .unwrap();
    etcdctl
        .clone()
        .args(["member", "remove", &id()])
        .until_success();
    etcdctl
        .clone()
        .args(add.replace('\'', "").split(' '))
        .until_success();
    site.install("cp4");
    site.start(&["cp4"]);
    etcdctl
        .clone()
        .args(["member", "promote", &id()])
        .until_success();
    site.admin
        .certspan(["validate", "--wait", "60s"])
        .report()
        .assert_clean();
}

#[test]
fn a_plan_offers_no_command_that_replaces_a_lost_ca_or_token_key() {
    for (lost, words) in [
        (&["ca/etcd"][..], "restore ca/etcd"),
        (&["keys", "nodes"], "restore keys/service-account"),
    ] {
        let scratch = Scratch::new();
        scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'kubeadm'"));
        scratch
            .certspan(["issue", "--create-ca"])
            .run()
            .success()
            .says("for a new cluster");
        for folder in lost {
            fs::remove_dir_all(scratch.path("certs").join(folder)).unwrap();
        }
        let plan = scratch.certspan(["plan"]).report();
        assert!(
            plan.list("steps")
                .iter()
                .all(|step| step["kind"] == "caution"),
            "{plan}"
        );
        plan.outcome.says(words);
        let forced = scratch.certspan(["issue", "--create-ca"]).report();
        assert!(
            forced.list("steps")[0]["text"]
                .as_str()
                .unwrap()
                .contains(words),
            "{forced}"
        );
    }
}

#[test]
fn a_token_key_is_neither_made_anew_nor_replaced_in_silence() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'kubeadm'"));
    let run = |words: &str| scratch.certspan(words.split(' ')).run();
    run("issue --create-ca").success();
    let (stored, on_node) = (
        "certs/keys/service-account/private.key",
        "certs/nodes/cp1/pki/sa.key",
    );
    scratch.write(stored, scratch.read("certs/nodes/cp1/pki/apiserver.key"));
    run("plan").success().says("held another key");
    for path in [stored, on_node] {
        fs::remove_file(scratch.path(path)).unwrap();
    }
    run("issue").exits(2).says("restore it from a node");
}

#[test]
fn issue_names_a_no_proxy_entry_that_stops_httpx_when_it_writes_it() {
    let scratch = Scratch::new();
    let proxy = "[proxy]\nhttps = 'http://127.0.9.1:3128'\nno-proxy = 'fd00:9::/64'\n";
    scratch.write("cluster.toml", format!("{CLUSTER}{proxy}"));
    let report = scratch.certspan(["issue", "--create-ca"]).report();
    report
        .finding("proxy-gap")
        .says("httpx")
        .says("fd00:9::/64");
}

#[test]
fn what_no_server_would_refuse_is_not_called_revoked() {
    let scratch = Scratch::new();
    let file = |more: &str| {
        format!(
            "clients = [{{ name = 'bob'{more} }}]\n{}",
            CLUSTER.replace("'etcd'", "'kubeadm'")
        )
    };
    scratch.write("cluster.toml", file(""));
    scratch.certspan(["issue", "--create-ca"]).run().success();
    let report = scratch.certspan(["revoke", "bob"]).report();
    report
        .finding("revoked")
        .is("warning")
        .says("cannot be revoked");
    (scratch
        .certspan(["revoke", "cp1"])
        .report()
        .finding("key-exposed"))
    .says("cp1 also holds pki/ca.key")
    .says("pki/sa.key");
    scratch.write("cluster.toml", file(", retired = true"));
    let retired = scratch.certspan(["issue"]).run().success();
    retired
        .says("work until they expire")
        .never_says("are revoked");
    scratch
        .certspan(["ca", "rotate", "kubernetes"])
        .run()
        .success()
        .says("--cluster-signing-cert-file");
}
