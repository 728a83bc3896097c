//! On generated clusters, the rehearsal's verdict on each link is real etcd's.

use std::collections::BTreeSet;
use std::fs;

use certspan_tests::{Etcd, Lab, NAMESPACES, Report, copy_folder, go_program, require};

use super::site::Site;

#[test]
fn on_the_first_half_of_the_generated_clusters() {
    agree_on(0..12);
}

#[test]
#[ignore = "slow"]
fn on_the_second_half_of_the_generated_clusters() {
    agree_on(12..24);
}

fn agree_on(seeds: std::ops::Range<usize>) {
    require!(NAMESPACES, "etcd", "go", "nft");
    let mut seen = BTreeSet::new();
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let nodes = random.usize(2..=3);
        let site = Site::new(Lab::create(), nodes);
        // Every fault comes alone once; later clusters have a second, on another node.
        let victim = random.usize(1..=nodes);
        FAULTS[seed % FAULTS.len()](&site, victim);
        if seed >= FAULTS.len() {
            FAULTS[random.usize(..FAULTS.len())](&site, victim % nodes + 1);
        }
        let reports = site.rehearse();
        let members: Vec<Etcd> = (1..=nodes).map(|n| start_alone(&site, n)).collect();
        members.iter().for_each(Etcd::wait_until_ready);
        for (n, report) in (1..).zip(&reports) {
            seen.extend(compare(&site, n, report, seed));
        }
    }
    assert_eq!(Vec::from_iter(seen), ["accepted", "refused", "unreachable"]);
}

/// A member without a quorum never answers on its client port, so each is a cluster of one.
fn start_alone(site: &Site, n: usize) -> Etcd {
    site.configure(
        n,
        &format!("ETCD_INITIAL_CLUSTER=cp{n}=https://10.1.0.{n}:2380"),
    );
    site.configure(n, "ETCD_HEARTBEAT_INTERVAL=10\nETCD_ELECTION_TIMEOUT=50");
    site.start(n)
}

/// Dials every address of every other member with Go, and returns the verdicts.
fn compare(site: &Site, n: usize, report: &Report, seed: usize) -> Vec<String> {
    let mut verdicts = Vec::new();
    let from = format!("cp{n}");
    for (service, files) in [
        ("etcd-peer", ["peer-ca.crt", "peer.crt", "peer.key"]),
        ("etcd-client", ["ca.crt", "client.crt", "client.key"]),
    ] {
        let mut links =
            report.links(&[("from", &from), ("service", service), ("basis", "dialled")]);
        links.retain(|link| link["host"].as_str().unwrap().starts_with("10."));
        assert!(links.len() >= 2, "cluster {seed}: too few links\n{report}");
        let url = |link: &&serde_json::Value| {
            format!(
                "https://{}:{}",
                link["host"].as_str().unwrap(),
                link["port"]
            )
        };
        let dial = site.cp(n).command(go_program("dial")).dir(site.folder(n));
        let real = dial.args(files).args(links.iter().map(url)).run().success();
        assert_eq!(real.stdout.lines().count(), links.len());
        for (link, line) in links.iter().zip(real.stdout.lines()) {
            let verdict = line.split(' ').next().unwrap();
            assert!(
                link["verdict"] == verdict,
                "{report}\ncluster {seed}: {link}, but {line}"
            );
            verdicts.push(verdict.to_owned());
        }
    }
    verdicts
}

const FAULTS: [fn(&Site, usize); 16] = [
    |_, _| {},
    |site, n| peer_sans(site, n, &format!("10.1.0.{n}")),
    |site, n| {
        site.alter(
            &format!("cp{n}/server.crt"),
            &["-sans", &format!("10.2.0.{n}")],
        )
    },
    |site, n| site.alter(&format!("cp{n}/peer.crt"), &["-expired"]),
    |site, n| site.alter(&format!("cp{n}/peer.crt"), &["-usage", "server"]),
    |site, n| {
        site.firewall(
            n,
            "filter hook input",
            "ip saddr 10.2.0.0/24 tcp dport 2380 reject",
        )
    },
    translate,
    |site, n| {
        translate(site, n);
        site.set_hosts_file(&format!("10.1.0.10{n} other.test cp{n}"));
    },
    |site, n| {
        translate(site, n);
        peer_sans(site, n, &format!("10.1.0.{n},10.2.0.{n},*.out.test"));
        site.set_hosts_file(&format!("10.1.0.10{n} a.b.out.test"));
    },
    |site, n| {
        translate(site, n);
        peer_sans(site, n, &format!("10.1.0.{n},10.2.0.{n},*.out.test"));
        site.set_hosts_file(&format!("10.1.0.10{n} out.test"));
    },
    |site, n| {
        site.certspan(["issue", "--create-ca", "-d", "earlier"])
            .run()
            .success();
        copy_folder(site.path(format!("earlier/nodes/cp{n}")), site.folder(n));
    },
    |site, n| copy_pair(site, (n % 2 + 1, "peer"), (n, "peer")),
    |site, n| copy_pair(site, (n, "server"), (n, "peer")),
    |site, n| site.alter(&format!("cp{n}/client.crt"), &["-usage", "server"]),
    |site, n| site.firewall(n, "filter hook input", "tcp dport 2379 reject"),
    |site, n| {
        // etcd takes an address written as a name for a source, though no client takes it.
        translate(site, n);
        peer_sans(site, n, &format!("10.1.0.{n},10.2.0.{n},name:10.1.0.10{n}"));
    },
];

fn peer_sans(site: &Site, n: usize, sans: &str) {
    site.alter(&format!("cp{n}/peer.crt"), &["-sans", sans]);
}

/// The others see the node's connections on `machine` come from 10.1.0.10N.
fn translate(site: &Site, n: usize) {
    site.cp(n).add_address(&format!("10.1.0.10{n}/24"));
    let rule = format!("oifname eth0 snat to 10.1.0.10{n}");
    site.firewall(n, "nat hook postrouting", &rule);
}

fn copy_pair(site: &Site, from: (usize, &str), to: (usize, &str)) {
    for extension in ["crt", "key"] {
        let path = |(n, name): (usize, &str)| site.folder(n).join(format!("{name}.{extension}"));
        fs::copy(path(from), path(to)).unwrap();
    }
}
