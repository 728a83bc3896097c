use serde_json::{Value, json};

use super::*;
use crate::base::timestamp::{Timestamp, parse_duration};
use crate::report::{Code, Membership, Severity};
use crate::x509::{Certificate, RevocationList, read_certificates};

const FILE: &str = r#"
    version = 1
    name = "lab"
    profile = "etcd"
    networks = [
        { name = "machine", cidr = "10.1.0.0/24" },
        { name = "storage", cidr = "10.2.0.0/24" },
    ]
    shared = [{ name = "vip", addresses = ["10.1.0.5"], hostnames = ["etcd"] }]
"#;
const BOOTSTRAP: &str = "nodes = [{ name = 'boot', role = 'bootstrap', addresses = ['10.1.0.9'] }]";

#[test]
fn an_address_is_certified_only_for_the_node_that_may_have_it() {
    let mut api = Api::new(FILE);
    api.converge(&[("cp2", "10.1.0.12")]);
    // cp1 sorts first, but cp2 was there before.
    let round = api.converge(&[
        (
            "cp1",
            "10.1.0.11 10.1.0.12 10.1.0.5 192.0.2.1 10.2.0.7 junk",
        ),
        ("cp2", "10.1.0.12"),
        ("cp3", "10.1.0.13 10.2.0.7 10.2.0.13 ::ffff:10.1.0.12"),
    ]);
    assert_eq!(addresses(&round, "cp1"), "10.1.0.11");
    assert_eq!(addresses(&round, "cp2"), "10.1.0.12");
    assert_eq!(addresses(&round, "cp3"), "10.1.0.13 10.2.0.13");
    let about = |address: &str| {
        let mut findings = round.report.findings.iter();
        findings.find(|f| f.subjects == ["cp1", address]).unwrap()
    };
    assert!(about("10.1.0.12").message.ends_with("it is cp2's"));
    assert!(about("10.1.0.5").message.contains("shared"));
    assert!(about("10.2.0.7").message.contains("another Node"));
    assert_eq!(about("192.0.2.1").severity, Severity::Note);

    let round = api.converge(&[("cp1", "10.1.0.11 10.1.0.12"), ("cp2", "10.1.0.22")]);
    assert_eq!(addresses(&round, "cp1"), "10.1.0.11 10.1.0.12");
    assert_eq!(
        api.endpoints(),
        "https://10.1.0.11:2379,https://10.1.0.22:2379"
    );
}

#[test]
fn a_node_that_cannot_be_admitted_holds_up_no_other() {
    let mut api = Api::new(FILE);
    let unfit = [("etcd", "10.1.0.20"), ("node.12", "10.1.0.21"), ("new", "")];
    let round = api.converge(&[&unfit[..], &[("cp1", "10.1.0.11")]].concat());
    assert_eq!(Vec::from_iter(round.cluster.node_names()), ["cp1"]);
    let findings = round.report.findings.iter();
    assert_eq!(findings.filter(|f| f.code == Code::FileMissing).count(), 3);
}

#[test]
fn a_blank_status_or_an_empty_list_ends_no_identity() {
    let mut api = Api::new(FILE);
    api.converge(&[("cp1", "10.1.0.11"), ("cp2", "10.1.0.12")]);
    for status in ["", "192.0.2.1", "10.1.0.11"] {
        let round = api.converge(&[("cp1", "10.1.0.11 10.1.0.12"), ("cp2", status)]);
        assert!(round.writes.is_empty(), "{status}: {:?}", round.writes);
    }
    assert!(matches!(api.round(&[]), Err(Error::NothingToCheck { .. })));
}

#[test]
fn nodes_that_swap_or_pass_on_their_claims_end_no_identity() {
    let mut api = Api::new(FILE);
    api.converge(&[("a", "10.1.0.11"), ("b", "10.1.0.12"), ("c", "10.1.0.13")]);
    let round = api.converge(&[("a", "10.1.0.12"), ("b", "10.1.0.13"), ("c", "")]);
    assert!(round.writes.is_empty(), "{:?}", round.writes);
}

#[test]
fn a_workers_address_goes_to_no_member_that_did_not_have_it() {
    let mut api = Api::new(FILE);
    api.converge(&[("cp1", "10.1.0.11")]);
    api.observed.other_nodes = vec![node("w1", "10.1.0.11 10.1.0.50")];
    let round = api.converge(&[("cp1", "10.1.0.11 10.1.0.50")]);
    assert_eq!(addresses(&round, "cp1"), "10.1.0.11");
}

#[test]
fn a_mistake_in_the_file_revokes_nothing_and_hides_nothing() {
    let mut api = Api::new(&format!("{FILE}clients = [{{ name = 'backup' }}]"));
    let nodes = [("cp1", "10.1.0.11"), ("cp2", "10.2.0.12")];
    api.converge(&nodes);
    for (right, wrong) in [("10.2.0.0/24", "10.20.0.0/24"), ("10.1.0.5", "10.2.0.12")] {
        api.reconciler = Reconciler::parse("cluster.toml", FILE.replace(right, wrong)).unwrap();
        let error = api.round(&nodes).unwrap_err().to_string();
        assert!(error.contains("no room for cp2"), "{error}");
    }
    api.reconciler = Reconciler::parse("cluster.toml", FILE).unwrap();
    let findings = api.converge(&nodes).report.findings;
    assert_eq!(findings[0].subjects, ["clients/backup"]);
}

#[test]
fn an_older_backup_of_the_store_undoes_no_revocation() {
    let mut api = Api::new(FILE);
    let nodes = [
        ("cp1", "10.1.0.11"),
        ("cp2", "10.1.0.12"),
        ("cp3", "10.1.0.13"),
    ];
    let mut revoked = vec![leaf(&api.converge(&nodes[..2]), "cp2")];
    let backup = api.observed.objects[0].clone();
    revoked.push(leaf(&api.converge(&nodes), "cp3"));
    api.converge(&nodes[..1]);

    api.observed.objects[0] = backup;
    let round = api.converge(&nodes);
    let list =
        RevocationList::parse(round.inventory.get("nodes/cp1/peer-ca.crl").unwrap()).unwrap();
    assert!(revoked.iter().all(|old| list.contains(old)));
    assert_ne!(leaf(&round, "cp2").public_key(), revoked[0].public_key());
}

#[test]
fn a_departed_node_is_revoked_and_returns_with_new_keys() {
    let mut api = Api::new(FILE);
    let both = [("cp1", "10.1.0.11"), ("cp2", "10.1.0.12")];
    let mut keys = Vec::new();
    for _ in 0..2 {
        let before = api.converge(&both).inventory;
        keys.push(before.get("nodes/cp2/peer.key").unwrap().to_vec());
        let round = api.converge(&both[..1]);
        assert!(api.names().iter().all(|name| !name.contains("cp2")));
        let list = "nodes/cp1/peer-ca.crl";
        assert!(round.inventory.get(list).unwrap().len() > before.get(list).unwrap().len());
    }
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn the_bootstrap_node_is_forgotten_on_a_quorums_word_or_the_files() {
    let nodes = [("cp1", "10.1.0.11 10.1.0.9")];
    let mut api = Api::new(&format!("{FILE}{BOOTSTRAP}"));
    assert_eq!(addresses(&api.converge(&nodes), "cp1"), "10.1.0.11");
    assert_eq!(api.endpoints(), "https://10.1.0.11:2379");
    for (members, margin, stays) in [
        ("cp1@10.1.0.11 boot@10.1.0.99", Some(0), true),
        ("cp1@10.1.0.11 other@10.1.0.9", Some(0), true),
        ("stray@10.1.0.12", Some(0), true),
        ("cp1@10.1.0.11", None, true),
        ("renamed@10.1.0.11", Some(0), false),
    ] {
        let members = Value::from_iter(members.split(' ').map(|member| {
            let (name, address) = member.split_once('@').unwrap();
            let urls = [format!("https://{address}:2380")];
            json!({ "id": "1", "name": name, "peer_urls": urls, "learner": false })
        }));
        let mut live = Report::new("validate", api.now);
        let view = json!({
            "cluster_id": "1", "members": members, "voters": 1, "up": 1, "unknown": 0,
            "margin": margin,
        });
        live.membership = Some(serde_json::from_value::<Membership>(view).unwrap());
        api.observed.live = Some(live);
        api.converge(&nodes);
        assert_eq!(api.names().contains(&"lab-boot-peer"), stays);
    }
    api.observed.live = None;
    assert!(api.converge(&nodes).writes.is_empty());

    let mut api = Api::new(&format!("{FILE}{BOOTSTRAP}"));
    api.converge(&nodes);
    api.reconciler = Reconciler::parse("cluster.toml", FILE).unwrap();
    api.converge(&nodes);
    assert!(!api.names().contains(&"lab-boot-peer"));
}

#[test]
fn a_round_cut_off_anywhere_is_finished_under_the_same_ca() {
    let nodes = [("cp1", "10.1.0.11")];
    for done in 1..Api::new(FILE).round(&nodes).unwrap().writes.len() {
        let mut api = Api::new(FILE);
        let first = api.round(&nodes).unwrap();
        api.apply(&first.writes[..done]);
        let second = api.converge(&nodes);
        assert!(first.inventory.iter().eq(second.inventory.iter()));
        assert_eq!(second.writes.len(), first.writes.len() - done);
    }
}

#[test]
fn a_lost_or_damaged_store_never_leads_to_a_second_ca() {
    let (mut api, nodes) = (Api::new(FILE), [("cp1", "10.1.0.11")]);
    // As from a mistyped path.
    api.observed.seed = Some(Inventory::new());
    assert!(matches!(api.round(&nodes), Err(Error::Ca { .. })));
    api.observed.seed = None;

    let first = api.converge(&nodes);
    for data in [json!({}), json!({ "store.json": "e30=" }), json!(7)] {
        api.observed.objects[0]["data"] = data;
        assert!(matches!(api.round(&nodes), Err(Error::Unusable { .. })));
    }
    api.observed.objects.remove(0);
    api.observed.seed = Some(Inventory::new());
    let error = api.round(&nodes).unwrap_err().to_string();
    assert!(error.contains("lab-store: it is missing"), "{error}");

    let mut other = Api::new(FILE);
    api.observed.seed = Some(other.converge(&nodes).inventory);
    let seeded = api.round(&nodes).unwrap_err();
    api.observed.seed = None;
    api.observed
        .objects
        .insert(0, other.observed.objects.remove(0));
    for error in [seeded, api.round(&nodes).unwrap_err()] {
        assert!(
            error.to_string().contains("does not hold the CA in lab-ca"),
            "{error}"
        );
    }
    api.observed.objects.remove(0);

    api.observed.seed = Some(first.inventory);
    let writes = api.converge(&nodes).writes;
    assert_eq!(format!("{writes:?}"), "[Write(create Secret lab-store)]");
}

#[test]
fn an_installers_store_is_taken_over_as_it_is() {
    for profile in ["etcd", "openshift-etcd"] {
        let file = FILE.replace("profile = \"etcd\"", &format!("profile = {profile:?}"));
        let file = file + "keys = { algorithm = 'ecdsa-p256' }\n";
        let mut api = Api::new(&file);
        let text = file + "nodes = [{ name = 'cp1', addresses = ['10.1.0.11', '10.2.0.11'] }]";
        let cluster = Cluster::parse("cluster.toml", text).unwrap();
        let options = IssueOptions::at(api.now).creating_ca();
        let installed = issue(&cluster, &Inventory::new(), &options).unwrap();
        api.observed.seed = Some(installed.inventory);
        let error = api.round(&[("cp1", "10.1.0.11")]).unwrap_err().to_string();
        assert!(error.contains("it holds 10.2.0.11"), "{error}");
        let round = api.converge(&[("cp1", "10.1.0.11 10.2.0.11")]);
        assert_eq!(round.report.changes().count(), 0);
    }
}

#[test]
fn renewal_comes_at_the_time_announced_and_keeps_others_metadata() {
    let (mut api, nodes) = (Api::new(FILE), [("cp1", "10.1.0.11")]);
    let due = api.converge(&nodes).report.next_renewal.unwrap();
    for object in &mut api.observed.objects {
        object["metadata"]["annotations"] = json!({ "theirs": "kept" });
    }
    api.now = due.minus(parse_duration("1s").unwrap());
    assert!(api.converge(&nodes).writes.is_empty());
    api.now = due;
    let writes = api.converge(&nodes).writes;
    assert!(writes.iter().any(|write| write.name == "lab-cp1-peer"));
    assert!(
        writes
            .iter()
            .all(|w| w.object["metadata"]["annotations"]["theirs"] == "kept")
    );
}

#[test]
fn subnet_cover_is_refused() {
    let file = FILE.replace("\"storage\",", "\"storage\", cover = \"subnet\",");
    let error = Reconciler::parse("cluster.toml", file).unwrap_err();
    assert!(error.to_string().contains("pass for any other"));
}

/// An API server that does as it is told.
struct Api {
    reconciler: Reconciler,
    observed: Observed,
    now: Timestamp,
}

impl Api {
    fn new(file: &str) -> Self {
        Self {
            reconciler: Reconciler::parse("cluster.toml", file).unwrap(),
            observed: Observed::default(),
            now: Timestamp::from_unix(1_800_000_000),
        }
    }

    /// Makes one round's writes, and checks that the next has none.
    #[track_caller]
    fn converge(&mut self, nodes: &[(&str, &str)]) -> Round {
        let round = self.round(nodes).unwrap();
        assert!(round.report.ok, "{}", round.report);
        self.apply(&round.writes);
        let again = self.round(nodes).unwrap().writes;
        assert!(again.is_empty(), "{again:?}");
        round
    }

    fn round(&mut self, nodes: &[(&str, &str)]) -> Result<Round, Error> {
        self.observed.nodes =
            Vec::from_iter(nodes.iter().map(|(name, addresses)| node(name, addresses)));
        (self.reconciler).reconcile(&self.observed, &IssueOptions::at(self.now).creating_ca())
    }

    fn apply(&mut self, writes: &[Write]) {
        let objects = &mut self.observed.objects;
        for write in writes {
            let at = (objects.iter()).position(|o| o["metadata"]["name"] == *write.name);
            match (write.verb, at) {
                (Verb::Create, None) => objects.push(write.object.clone()),
                (Verb::Replace, Some(at)) => objects[at] = write.object.clone(),
                (Verb::Delete, Some(at)) => drop(objects.remove(at)),
                _ => panic!("cannot {write}"),
            }
        }
    }

    fn names(&self) -> Vec<&str> {
        let objects = self.observed.objects.iter();
        objects
            .filter_map(|o| o["metadata"]["name"].as_str())
            .collect()
    }

    fn endpoints(&self) -> &str {
        let mut objects = self.observed.objects.iter();
        (objects.find_map(|object| object["data"]["ETCDCTL_ENDPOINTS"].as_str())).unwrap()
    }
}

fn node(name: &str, addresses: &str) -> Value {
    let addresses = (addresses.split_whitespace())
        .map(|address| json!({ "type": "InternalIP", "address": address }));
    let status = json!({ "addresses": Value::from_iter(addresses) });
    json!({ "metadata": { "name": name }, "status": status })
}

fn leaf(round: &Round, node: &str) -> Certificate {
    let file = round.inventory.get(&format!("nodes/{node}/peer.crt"));
    read_certificates(file.unwrap()).certificates.remove(0)
}

fn addresses(round: &Round, node: &str) -> String {
    crate::base::text::join(leaf(round, node).ip_addresses(), " ")
}
