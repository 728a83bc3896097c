//! `apply`, `adopt` and `ca rotate --apply`, on whole hosts with real sshd and systemd.

mod adoption;
mod failures;
mod held_keys;
mod kills;
mod kubernetes;
mod library;
mod life;
mod writes;

use certspan_tests::{Command, Lab, MACHINES, Machine, Report, Site, available};
use writes::Writes;

const DIR: &str = "/etc/etcd/pki";

const HEAD: &str = r#"version = 1
name = "lab"
profile = "etcd"
[[networks]]
name = "machine"
cidr = "10.1.0.0/24"
"#;

/// Hosts that have etcd and a unit for it, and nothing else.
struct Hosts {
    machines: Vec<Machine>,
    site: Site,
}

impl Hosts {
    /// `e1` and on, in a cluster file with the first `listed`. None if the test is skipped.
    #[track_caller]
    fn bare(count: u8, listed: u8) -> Option<Self> {
        available(&[
            MACHINES,
            "etcd",
            "etcdctl",
            "go",
            "ssh",
            "sshd",
            "sudo",
            "systemctl",
        ])
        .then_some(())?;
        let site = Site::new(Lab::create());
        let machines = Vec::from_iter((1..=count).map(|n| site.machine(&format!("e{n}"), 30 + n)));
        for machine in &machines {
            machine.write("/etc/systemd/system/etcd.service", UNIT);
            machine.run("install -d -o etcd /var/lib/etcd");
        }
        site.lab.write(
            "cluster.toml",
            HEAD.to_owned() + &String::from_iter((1..=listed).map(node)),
        );
        Some(Self { machines, site })
    }

    #[track_caller]
    fn running(count: u8) -> Option<Self> {
        let hosts = Self::bare(count, 3)?;
        hosts.apply("--create-ca").assert_clean();
        Some(hosts)
    }

    fn certspan(&self, words: &str) -> Command {
        certspan(&self.site, words)
    }

    #[track_caller]
    fn apply(&self, words: &str) -> Report {
        self.certspan(&format!("apply --yes {words}")).report()
    }

    #[track_caller]
    fn edit(&self, old: &str, new: &str) {
        edit(&self.site, old, new);
    }

    fn append(&self, text: &str) {
        self.site
            .lab
            .write("cluster.toml", self.site.lab.read("cluster.toml") + text);
    }

    fn etcdctl(&self, words: &str) -> Command {
        let endpoints = "https://10.1.0.31:2379,https://10.1.0.32:2379,https://10.1.0.33:2379";
        let files = "--cacert=certs/clients/admin/ca.crt --cert=certs/clients/admin/client.crt --key=certs/clients/admin/client.key";
        self.site
            .desk
            .sh(&format!("etcdctl --endpoints={endpoints} {files} {words}"))
    }

    /// The names of the voting members.
    #[track_caller]
    fn voters(&self) -> Vec<String> {
        let list = self.etcdctl("member list").until_success().stdout;
        assert!(
            list.lines()
                .all(|line| line.contains(" started") && line.ends_with("false")),
            "{list}"
        );
        let mut names = Vec::from_iter(
            list.lines()
                .map(|line| line.split(", ").nth(2).unwrap().to_owned()),
        );
        names.sort();
        names
    }

    fn write_continuously(&self) -> Writes {
        Writes::to_etcd(&self.site, "certs/clients/admin")
    }

    /// Each host's etcd process and files, to show that nothing happened.
    fn state(&self) -> Vec<(String, String)> {
        self.machines
            .iter()
            .map(|machine| (process(machine), files(machine, "/etc/etcd")))
            .collect()
    }

    fn processes(&self) -> Vec<String> {
        self.machines.iter().map(process).collect()
    }
}

fn certspan(site: &Site, words: &str) -> Command {
    site.desk
        .certspan(words.split_whitespace())
        .limit(std::time::Duration::from_secs(1200))
}

#[track_caller]
fn edit(site: &Site, old: &str, new: &str) {
    let text = site.lab.read("cluster.toml");
    assert!(text.contains(old), "no {old:?} in:\n{text}");
    site.lab.write("cluster.toml", text.replace(old, new));
}

fn node(n: u8) -> String {
    format!("[[nodes]]\nname = \"e{n}\"\naddresses = [\"10.1.0.3{n}\"]\n")
}

fn process(machine: &Machine) -> String {
    machine.run("pgrep -x etcd || true")
}

fn files(machine: &Machine, dir: &str) -> String {
    machine.run(&format!(
        "find {dir} -type f -printf '%p %u %m %T@ ' -exec cksum {{}} \\; 2>/dev/null | sort"
    ))
}

/// The text of each step that it carried out.
fn applied(report: &Report) -> Vec<&str> {
    let steps = report.json["applied"].as_array().into_iter().flatten();
    steps.map(|step| step["text"].as_str().unwrap()).collect()
}

/// A `PATH` whose ssh runs `script` for each request, before it passes it on. `$line` is that
/// request, `$host` the host, and `pass` sends it.
fn watching_requests(site: &Site, script: &str) -> String {
    let filter = format!(
        r#"for word; do host=$last; last=$word; done
        pass() {{ printf '%s\n' "$line"; }}
        while IFS= read -r line; do {script}
        pass; done | $ssh "$@""#
    );
    site.wrap_ssh(&filter)
}

const UNIT: &str = "[Service]
User=etcd
Restart=always
RestartSec=1
EnvironmentFile=/etc/etcd/pki/etcd.env
Environment=ETCD_DATA_DIR=/var/lib/etcd/data ETCD_HEARTBEAT_INTERVAL=50 ETCD_ELECTION_TIMEOUT=500
ExecStart=/usr/local/sbin/etcd
";
