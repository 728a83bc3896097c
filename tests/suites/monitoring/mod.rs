//! The operator, metrics and report formats.

mod formats;
mod library;
mod operator;
mod page;
mod watch;

use certspan_tests::{Command, Etcd, Host, Lab, copy_folder};

const CLUSTER: &str = r#"
version = 1
name = "lab"
profile = "etcd"
networks = [
    { name = "machine", cidr = "10.1.0.0/24" },
    { name = "storage", cidr = "10.2.0.0/24" },
]
"#;

/// Issues for `count` nodes on two networks, and starts etcd on each.
fn start_cluster(lab: &Lab, count: usize) -> Vec<(Host, Etcd)> {
    let mut file = format!("install-dir = {:?}\n{CLUSTER}", lab.local_dir());
    let mut hosts = Vec::new();
    for n in 1..=count {
        let (machine, storage) = (format!("10.1.0.1{n}"), format!("10.2.0.1{n}"));
        file += &format!("[[nodes]]\nname = 'cp{n}'\naddresses = ['{machine}', '{storage}']\n");
        hosts.push(lab.host(&format!("cp{n}"), &[&(machine + "/24"), &(storage + "/24")]));
    }
    lab.write("cluster.toml", file);
    lab.certspan(["issue", "--create-ca"]).run().success();
    let members = Vec::from_iter(hosts.into_iter().map(|host| {
        install(lab, &host);
        let etcd = Etcd::start(&host, lab.local_dir());
        (host, etcd)
    }));
    members.iter().for_each(|(_, etcd)| etcd.wait_until_ready());
    members
}

fn install(lab: &Lab, host: &Host) {
    copy_folder(lab.path("certs/nodes").join(host.name()), host.dir());
}

#[track_caller]
fn promtool_accepts(metrics: &str) {
    let check = Command::new("promtool").args(["check", "metrics"]);
    check.stdin(metrics).run().success();
    let mut series = Vec::from_iter(samples(metrics).map(|(series, _)| series));
    let total = series.len();
    series.sort_unstable();
    series.dedup();
    assert!(total > 0 && series.len() == total, "{metrics}");
}

fn samples(metrics: &str) -> impl Iterator<Item = (&str, i64)> {
    let lines = metrics.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series, value.parse().unwrap())
    })
}

/// The least value among the series whose names and labels hold all these parts.
fn metric(metrics: &str, parts: &[&str]) -> Option<i64> {
    let matching = samples(metrics).filter(|(series, _)| parts.iter().all(|p| series.contains(p)));
    matching.map(|(_, value)| value).min()
}
