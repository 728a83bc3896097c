//! Steps and refusals as data.

use certspan::{Cluster, Inventory, IssueOptions, Profile, Step, Timestamp};
use certspan_tests::Scratch;
use serde_json::{Value, json};

const CLUSTER: &str = "version = 1\nname = 'lab'\nprofile = 'etcd'\ninstall-dir = '/srv/pki'\n\
    networks = [{ name = 'a', cidr = '10.1.0.0/24' }]\n\
    [[nodes]]\nname = 'cp1'\naddresses = ['10.1.0.11']\n\
    [[nodes]]\nname = 'cp2'\naddresses = ['10.1.0.12']\n\
    [[nodes]]\nname = 'cp3'\naddresses = ['10.1.0.13']\n";

#[test]
fn a_replacement_is_data_whatever_the_profile_calls_its_files() {
    let scratch = Scratch::new();
    let profile = Profile::built_in_text("etcd").unwrap();
    scratch.write("own.toml", profile.replace("etcdctl.env", "admin.sh"));
    scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'./own.toml'"));
    scratch.certspan(["issue", "--create-ca"]).run().success();
    let heir = "retired = true\naddresses = ['10.1.0.13']\n\
                [[nodes]]\nname = 'cp4'\njoin = true\naddresses = ['10.1.0.14']";
    scratch.edit("cluster.toml", "addresses = ['10.1.0.13']", heir);

    let report = scratch.certspan(["issue"]).report();
    let tasks = |steps: &[Value]| -> Vec<Value> {
        let tasks = steps.iter().map(|step| step["task"].clone());
        tasks.filter(|task| task["do"] != "caution").collect()
    };
    let change = |verb: &str, member: &str, last: u8| {
        json!({
            "do": verb, "member": member, "peer_url": format!("https://10.1.0.{last}:2380"),
            "on": "cp1", "endpoint": "https://10.1.0.11:2379", "env_file": "/srv/pki/admin.sh",
        })
    };
    let copy = |nodes: &[&str]| {
        json!({
            "do": "copy-folders", "nodes": nodes, "dir": "/srv/pki",
            "reloads": false, "new_cas": false, "node_keys": false,
        })
    };
    let mut found = tasks(report.list("steps"));
    assert_eq!(
        found,
        tasks(scratch.certspan(["plan", "--last"]).report().list("steps"))
    );
    found.retain(|task| task["do"] != "hand-out");
    assert_eq!(
        found,
        [
            change("remove-member", "cp3", 13),
            json!({"do": "stop", "node": "cp3"}),
            copy(&["cp1", "cp2"]),
            copy(&["cp4"]),
            change("add-learner", "cp4", 14),
            json!({"do": "start-member", "node": "cp4"}),
            change("promote-member", "cp4", 14),
            json!({"do": "restart", "nodes": ["cp1", "cp2"], "files": [], "revoked": true}),
            json!({"do": "validate"}),
        ]
    );
}

#[test]
fn a_step_from_another_release_is_read() {
    let mut step = json!({"kind": "run", "nodes": [], "text": "Do it:", "command": "true"});
    let earlier: Step = serde_json::from_value(step.clone()).unwrap();
    step["task"] = json!({"do": "something-new"});
    assert_eq!(serde_json::from_value::<Step>(step).unwrap(), earlier);
}

#[test]
fn a_refusal_says_so_and_keeps_the_files() {
    let options = IssueOptions::at(Timestamp::now()).creating_ca();
    let cluster = Cluster::parse("cluster.toml", CLUSTER).unwrap();
    let first = certspan::issue(&cluster, &Inventory::new(), &options).unwrap();
    let again = certspan::issue(&cluster, &first.inventory, &options).unwrap();
    assert!(!first.is_refused() && !again.is_refused());

    // Peer certificates then lack the addresses that are dialled.
    let scratch = Scratch::new();
    let profile = Profile::built_in_text("etcd").unwrap();
    scratch.write(
        "own.toml",
        profile.replace(
            r#"["addresses", "names", "extra", "subnet"]"#,
            r#"["names"]"#,
        ),
    );
    scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'./own.toml'"));
    let cluster = Cluster::load(scratch.path("cluster.toml")).unwrap();
    for outcome in [
        certspan::issue(&cluster, &first.inventory, &options),
        certspan::revoke(&cluster, &first.inventory, "cp1", &options),
    ] {
        let outcome = outcome.unwrap();
        assert!(outcome.is_refused(), "{}", outcome.report);
        assert!(outcome.inventory.iter().eq(first.inventory.iter()));
        assert_eq!(
            serde_json::to_value(&outcome.report).unwrap()["refused"],
            true
        );
    }
}
