//! Red Hat 1835238 and 1832923: the bootstrap endpoint outlives its node.

use certspan_tests::{Etcd, Lab, eventually, lab};

use super::site::{Site, corrected, node};

const MEMBERS: &str = "https://10.1.0.1:2379,https://10.1.0.2:2379";
const ANNOTATION: &str = "alpha.installer.openshift.io/etcd-bootstrap";

/// Two members, after the bootstrap node at 10.1.0.9 has gone.
fn after_bootstrap(lab: Lab) -> (Site, Vec<Etcd>) {
    let site = Site::bare(lab, 2);
    site.describe(&(node(1, "") + &node(2, "") + &node(9, "role = \"bootstrap\"\nretired = true")));
    site.issue();
    let members = site.boot(1..=2);
    (site, members)
}

fn health(site: &Site, endpoints: &str) -> certspan_tests::Command {
    let etcdctl = site.cp(1).etcdctl_at(site.folder(1), endpoints);
    etcdctl.args(["endpoint", "health", "--command-timeout=2s"])
}

#[test]
fn the_bootstrap_address_left_in_etcdctl_endpoints() {
    let (site, _members) = after_bootstrap(lab!());
    let stale = format!("https://10.1.0.9:2379,{MEMBERS}");
    health(&site, &stale)
        .run()
        .failure()
        .says("unhealthy cluster");

    let with_file = site.validate(1);
    let bare = "--cacert ca.crt --cert client.crt --key client.key".split(' ');
    let bare = site.validate(1).args(bare).dir(site.folder(1));
    for validate in [with_file, bare] {
        let report = validate.clone().env("ETCDCTL_ENDPOINTS", &stale).report();
        report.assert_findings(&["stale-endpoint"], &[]);
        let finding = report.finding("stale-endpoint");
        finding.says("10.1.0.9").says("cluster is healthy");
        let mended = corrected(finding, "ETCDCTL_ENDPOINTS");
        assert_eq!(mended, MEMBERS);
        validate
            .env("ETCDCTL_ENDPOINTS", &mended)
            .report()
            .assert_clean();
    }
    health(&site, MEMBERS).until_success();
}

#[test]
fn the_bootstrap_address_left_in_openshifts_config_map() {
    let (site, _members) = after_bootstrap(lab!());
    let mut map = serde_json::json!({
        "kind": "ConfigMap",
        "metadata": {
            "name": "etcd-endpoints",
            "namespace": "openshift-etcd",
            "annotations": {ANNOTATION: "10.1.0.9"},
        },
        "data": {"a": "10.1.0.1", "b": "10.1.0.2"},
    });
    // As OpenShift's operators make a list of endpoints out of it.
    let endpoints = |map: &serde_json::Value| {
        let fields = [&map["metadata"]["annotations"], &map["data"]];
        let addresses = fields.iter().flat_map(|f| f.as_object().unwrap().values());
        let urls = addresses.map(|address| format!("https://{}:2379", address.as_str().unwrap()));
        urls.collect::<Vec<_>>().join(",")
    };
    let symptom = health(&site, &endpoints(&map)).run().failure();
    symptom.says("https://10.1.0.9:2379 is unhealthy");

    site.write("map.json", map.to_string());
    let validate = site.validate(1).args(["--config", "map.json"]);
    let audit = site.certspan(["audit", "-f", "cluster.toml", "map.json"]);
    for command in [&validate, &audit] {
        let report = command.report();
        report.assert_findings(&["stale-endpoint"], &[]);
        let finding = report.finding("stale-endpoint");
        finding
            .says("openshift-etcd/etcd-endpoints")
            .says(ANNOTATION)
            .says("retired");
        let removal =
            format!("kubectl -n openshift-etcd annotate configmap etcd-endpoints {ANNOTATION}-");
        assert_eq!(finding.quoted_in_fix(), [removal]);
    }

    map["metadata"]["annotations"] = serde_json::json!({});
    site.write("map.json", map.to_string());
    validate.report().assert_clean();
    audit.report().assert_clean();
    health(&site, &endpoints(&map)).until_success();
}

#[test]
fn clients_stay_with_the_bootstrap_node_until_another_member_votes() {
    let site = Site::bare(lab!(), 3);
    let describe = |more| {
        let bootstrap = node(1, &format!("role = \"bootstrap\"\n{more}"));
        site.describe(&(bootstrap + &node(2, "") + &node(3, "")));
    };
    describe("");
    site.issue();
    let _bootstrap = site.boot([1]);
    let add = "member add cp2 --learner --peer-urls=https://10.1.0.2:2380";
    site.etcdctl(1, add).until_success();
    let _learner = site.boot([2]);
    describe("retired = true");
    let validate = site
        .validate(2)
        .env("ETCDCTL_ENDPOINTS", "https://10.1.0.1:2379");
    let report = validate.report();
    report.finding("stale-endpoint").has("fix", "keep it until");
    assert!(!report.outcome.holds("member remove"), "{report}");

    let drift = report.findings("member-drift");
    let promotion = drift
        .iter()
        .find(|f| f.text("fix").contains("member promote"));
    site.follow(1, *promotion.unwrap());
    // cp3 has not joined, so it is no endpoint yet.
    eventually("cp2 knows that it votes", || {
        let report = validate.report();
        match report.finding("stale-endpoint").quoted_in_fix()[..] {
            ["ETCDCTL_ENDPOINTS=https://10.1.0.2:2379"] => Ok(()),
            _ => Err(report.outcome.clone()),
        }
    });
}

#[test]
fn a_dead_member_is_unreachable_and_not_stale() {
    let site = Site::new(lab!(), 3);
    let mut members = site.boot(1..=3);
    members[2].stop();
    let all = format!("{MEMBERS},https://10.1.0.3:2379");
    let bare = "--cacert ca.crt --cert client.crt --key client.key".split(' ');
    for validate in [
        site.validate(1),
        site.validate(1).args(bare).dir(site.folder(1)),
    ] {
        let report = validate.args(["--endpoints", &all]).report();
        report.assert_findings(&["unreachable"], &[]);
        assert_eq!(report.json["membership"]["margin"], 0, "{report}");
    }
}

#[test]
fn each_kind_of_file_gets_its_corrected_value() {
    let site = Site::bare(lab!(), 0);
    site.describe(&(node(1, "") + &node(2, "") + &node(4, "")));
    let audit = |name: &str, text: &str| {
        site.write(name, text);
        site.certspan(["audit", "-f", "cluster.toml", name])
            .report()
    };

    let kept = "HTTPS://CP1.:2379/,https://[::ffff:10.2.0.2]:2379";
    let pod = |servers: &str| {
        let command = format!("[kube-apiserver, '--etcd-servers={servers}']");
        format!("kind: Pod\nspec:\n  containers:\n  - name: api\n    command: {command}\n")
    };
    let report = audit("api.yaml", &pod(&format!("{kept},https://10.2.0.3:2379")));
    report.assert_findings(&["stale-endpoint"], &[]);
    let mended = corrected(
        report.finding("stale-endpoint").says("api.yaml"),
        "--etcd-servers",
    );
    assert_eq!(mended, format!("{kept},https://10.2.0.4:2379"));
    audit("api.yaml", &pod(&mended)).assert_clean();

    // etcd reads this only while it has no data, so nothing fails yet.
    let peers = "cp1=https://10.1.0.1:2380,cp2=https://10.1.0.2:2380";
    let report = audit(
        "etcd.yml",
        &format!("initial-cluster: {peers},cp3=https://10.1.0.3:2380"),
    );
    report.assert_findings(&[], &["stale-endpoint"]);
    let finding = report.finding("stale-endpoint");
    finding.has("fix", &format!("{peers},cp4=https://10.1.0.4:2380"));
    let swapped = "initial-cluster: cp1=https://10.1.0.2:2380,cp2=https://10.1.0.1:2380";
    let report = audit("etcd.yml", swapped);
    let finding = report.finding("stale-endpoint");
    finding
        .says("gives cp1 the address of cp2")
        .has("fix", peers);

    let report = audit(
        "etcdctl.env",
        "export ETCDCTL_ENDPOINTS=http://10.1.0.1:2379,10.1.0.2:2380\r\n",
    );
    let mended = corrected(report.finding("stale-endpoint"), "ETCDCTL_ENDPOINTS");
    assert_eq!(mended, format!("{MEMBERS},https://10.1.0.4:2379"));
    audit("local.env", "ETCDCTL_ENDPOINTS=https://localhost:2379").assert_clean();
}
