//! A cluster that is built in code is the one that its file would give.

use std::net::Ipv6Addr;
use std::time::Duration;

use certspan::builder::{Client, ClusterBuilder, Network, Node, Shared};
use certspan::{Cluster, Error, Inventory, IssueOptions, KeyAlgorithm, Profile, Timestamp};
use serde_json::json;

const DAY: Duration = Duration::from_secs(86_400);

#[test]
fn every_key_of_the_file_can_be_set() -> Result<(), Error> {
    let file = r#"
        version = 1
        name = "lab"
        profile = "kubeadm"
        domain = "lab.example"
        advertise = "machine"
        install-dir = "/srv/pki"
        ports = { etcd-client = 12379 }
        networks = [
            { name = "machine", cidr = "10.1.0.0/24" },
            { name = "six", cidr = "fd00::/124", cover = "subnet" },
        ]
        nodes = [
            { name = "cp1", role = "control-plane", addresses = ["10.1.0.11", "fd00::1"], hostnames = ["etcd-0"], extra-sans = ["192.0.2.1"], advertise = "six", join = true },
            { name = "boot", role = "bootstrap", retired = true },
            { name = "w1", role = "worker", addresses = ["10.1.0.21"] },
        ]
        shared = [{ name = "lb", service = "etcd-client", addresses = ["10.1.0.5"], hostnames = ["lb"], port = 443 }]
        clients = [{ name = "bob", service = "etcd-client", common-name = "Bob", groups = ["ops"], retired = true }]
        keys = { algorithm = "rsa-2048", leaf-validity = "864000s", ca-validity = "8640000s", renew-before = "86400s", name-constraints = true, also-permit = ["10.9.0.0/16"] }
        kubernetes = { service-cidrs = ["10.43.0.0/16"], dns-domain = "k8s.local", external-ca = true, kubelet-certs = true }
        proxy = { https = "http://me:hunter2@proxy:3128", http = "http://proxy:80", no-proxy = "10.1.0.0/24" }
    "#;
    let six = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0);
    let cp1 = Node::control_plane("cp1")
        .addresses([[10, 1, 0, 11]])
        .addresses([[0xfd00_u16, 0, 0, 0, 0, 0, 0, 1]])
        .hostnames(["etcd-0"])
        .extra_sans(["192.0.2.1"]);
    let lb = Shared::new("lb").service("etcd-client").port(443);
    let bob = Client::new("bob").service("etcd-client").common_name("Bob");
    let builder = Cluster::builder("lab", &Profile::built_in("kubeadm")?)
        .domain("lab.example")
        .advertise("machine")
        .install_dir("/srv/pki")
        .port("etcd-client", 12379)
        .network(Network::new("machine", [10, 1, 0, 0], 24))
        .network(Network::new("six", six, 124).cover_subnet())
        .nodes([
            cp1.advertise("six").join(true),
            Node::bootstrap("boot").retired(true),
        ])
        .nodes([Node::worker("w1").addresses([[10, 1, 0, 21]])])
        .shared(lb.addresses([[10, 1, 0, 5]]).hostnames(["lb"]))
        .client(bob.groups(["ops"]).retired(true))
        .algorithm(KeyAlgorithm::Rsa2048)
        .leaf_validity(10 * DAY)
        .ca_validity(100 * DAY)
        .renew_before(DAY)
        .name_constraints(["10.9.0.0/16"])
        .service_cidr([10, 43, 0, 0], 16)
        .dns_domain("k8s.local")
        .external_ca(true)
        .kubelet_certs(true)
        .proxy(
            Some("http://me:hunter2@proxy:3128"),
            Some("http://proxy:80"),
            "10.1.0.0/24",
        );
    assert!(!format!("{builder:?}").contains("hunter2"));
    assert_eq!(
        json!(builder.build()?),
        json!(Cluster::parse("cluster.toml", file)?)
    );
    Ok(())
}

#[test]
fn a_changed_profile_is_used_and_travels_with_the_cluster() {
    let text = Profile::built_in_text("etcd")
        .unwrap()
        .replace("etcd.env", "own.env");
    // Its name must not make it pass for the built-in one.
    let built = one_node(&Profile::parse("etcd", text).unwrap())
        .proxy(None, None, "")
        .name_constraints([]);
    let built = built.build().unwrap();
    let sent = serde_json::from_value(json!(built)).unwrap();
    for cluster in [built, sent] {
        let options = IssueOptions::at(Timestamp::now()).creating_ca();
        let issued = certspan::issue(&cluster, &Inventory::new(), &options).unwrap();
        assert!(issued.report.ok && issued.inventory.get("nodes/cp1/own.env").is_some());
    }
}

#[test]
fn mistakes_name_their_values_and_no_file_or_line() {
    let etcd = Profile::built_in("etcd").unwrap();
    let faulty = one_node(&etcd)
        .nodes([Node::worker("w1").addresses([[10, 1, 0, 11], [10, 9, 0, 1]])])
        .client(Client::new("bob"))
        .client(Client::new("bob"))
        .leaf_validity(Duration::ZERO);
    let Err(Error::Input(mistakes)) = faulty.build() else {
        panic!("no mistake was found");
    };
    let shown = mistakes.iter().map(ToString::to_string);
    let mut headlines = Vec::from_iter(shown.map(|text| text.lines().next().unwrap().to_owned()));
    headlines.sort();
    assert_eq!(
        headlines,
        [
            r#"cluster.clients["bob"]: client bob is already listed on cluster.clients["bob"].name"#,
            "cluster.keys.leaf-validity: `leaf-validity` is under a second",
            r#"cluster.nodes["w1"].addresses[0]: duplicate: 10.1.0.11 already belongs to node cp1 (cluster.nodes["cp1"].addresses[0])"#,
            r#"cluster.nodes["w1"].addresses[1]: 10.9.0.1 is in no declared network (10.1.0.0/24)"#,
        ]
    );

    let empty = Cluster::builder("lab", &etcd)
        .build()
        .unwrap_err()
        .to_string();
    assert!(
        empty.contains("cluster.nodes: `nodes` is empty") && !empty.contains("file"),
        "{empty}"
    );
    let wide = one_node(&etcd)
        .network(Network::new("wide", [10, 2, 0, 0], 33))
        .build();
    assert!(
        wide.unwrap_err()
            .to_string()
            .starts_with(r#"cluster.networks["wide"].cidr: "#)
    );
}

fn one_node(profile: &Profile) -> ClusterBuilder {
    Cluster::builder("lab", profile)
        .network(Network::new("machine", [10, 1, 0, 0], 24))
        .nodes([Node::control_plane("cp1").addresses([[10, 1, 0, 11]])])
}
