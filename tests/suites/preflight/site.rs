//! A cluster in a lab: its file, its store, and a host for each node.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use certspan_tests::{
    Command, Etcd, Finding, Host, Lab, Process, Report, copy_folder, eventually, go_program,
};

/// Node `cpN` has the addresses 10.1.0.N on `machine` and 10.2.0.N on `storage`.
pub struct Site {
    lab: Lab,
    hosts: Vec<Host>,
}

impl Site {
    /// Hosts and certificates for `cp1` to `cpN`.
    pub fn new(lab: Lab, nodes: usize) -> Self {
        let site = Self::bare(lab, nodes);
        site.describe(&(1..=nodes).map(|n| node(n, "")).collect::<String>());
        site.issue();
        site
    }

    /// Only the hosts.
    pub fn bare(lab: Lab, nodes: usize) -> Self {
        let host = |n| {
            let addresses = [format!("10.1.0.{n}/24"), format!("10.2.0.{n}/24")];
            lab.host(&format!("cp{n}"), &[&addresses[0], &addresses[1]])
        };
        let hosts = (1..=nodes).map(host).collect();
        Self { lab, hosts }
    }

    pub fn describe(&self, nodes: &str) {
        self.write("cluster.toml", format!("{HEAD}{nodes}"));
    }

    #[track_caller]
    pub fn issue(&self) {
        self.certspan(["issue", "--create-ca"]).run().success();
    }

    pub fn cp(&self, n: usize) -> &Host {
        &self.hosts[n - 1]
    }

    pub fn folder(&self, n: usize) -> PathBuf {
        self.path(format!("certs/nodes/cp{n}"))
    }

    /// Signs a certificate again with a fault. `file` is like `cp1/peer.crt`.
    #[track_caller]
    pub fn alter(&self, file: &str, flags: &[&str]) {
        let ca = if file.ends_with("peer.crt") {
            "etcd-peer"
        } else {
            "etcd"
        };
        let paths = [format!("certs/ca/{ca}"), format!("certs/nodes/{file}")];
        let alter = Command::new(go_program("alter")).dir(self.dir());
        alter.args(flags).args(paths).run().success();
    }

    pub fn start(&self, n: usize) -> Etcd {
        // From a copy, since `issue` replaces the folder that a running member would be in.
        copy_folder(self.folder(n), self.cp(n).dir());
        Etcd::start(self.cp(n), self.cp(n).dir())
    }

    #[track_caller]
    pub fn boot(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<Etcd> {
        let members: Vec<Etcd> = nodes.into_iter().map(|n| self.start(n)).collect();
        members.iter().for_each(Etcd::wait_until_ready);
        members
    }

    /// Overrides lines of a node's `etcd.env`.
    pub fn configure(&self, n: usize, lines: &str) {
        let file = self.folder(n).join("etcd.env");
        fs::write(&file, format!("{}{lines}\n", self.read(&file))).unwrap();
    }

    /// etcdctl on a node, talking to that node alone.
    pub fn etcdctl(&self, n: usize, words: &str) -> Command {
        let etcdctl = self
            .cp(n)
            .etcdctl_at(self.folder(n), &format!("https://10.1.0.{n}:2379"));
        etcdctl.arg("--command-timeout=20s").args(words.split(' '))
    }

    /// Runs each etcdctl command that a fix prints. etcd refuses changes for a few seconds after
    /// a member connects, hence the retries.
    #[track_caller]
    pub fn follow(&self, n: usize, finding: Finding) {
        let quoted = finding.quoted_in_fix();
        let commands: Vec<_> = quoted
            .iter()
            .filter_map(|q| q.strip_prefix("etcdctl "))
            .collect();
        assert!(!commands.is_empty(), "no command in {:#}", finding.json);
        for words in commands {
            self.etcdctl(n, words).until_success();
        }
    }

    /// With a time limit that a loaded machine does not reach.
    pub fn validate(&self, n: usize) -> Command {
        self.cp(n).certspan(["validate", "--timeout", "30s"])
    }

    #[track_caller]
    pub fn becomes_clean(&self, validate: &Command) {
        eventually("validate finds nothing", || {
            validate.clone().args(["--fail-on", "warning"]).run().ok()
        });
    }

    pub fn preflight(&self, n: usize) -> Command {
        let words = "preflight --wait 100s --timeout 30s --format json";
        self.cp(n).certspan(words.split(' '))
    }

    /// Rehearses on every node at once. Each must end long before `--wait` would end it.
    #[track_caller]
    pub fn rehearse(&self) -> Vec<Report> {
        finish(
            (1..=self.hosts.len())
                .map(|n| self.preflight(n).spawn())
                .collect(),
        )
    }

    #[track_caller]
    pub fn merge(&self, reports: &[Report]) -> Report {
        let save = |(n, report): (usize, &Report)| {
            self.write(format!("reports/{n}.json"), &report.outcome.stdout)
        };
        let files = reports.iter().enumerate().map(save);
        self.certspan(["report"]).args(files).report()
    }

    /// Adds one nftables rule on a node. `hook` is like `filter hook input`.
    #[track_caller]
    pub fn firewall(&self, n: usize, hook: &str, rule: &str) {
        let table =
            format!("table ip lab {{ chain rules {{ type {hook} priority 0; {rule}; }}; }}\n");
        let nft = self.cp(n).command("nft").args(["-f", "-"]);
        nft.stdin(table).run().success();
    }

    /// Starts `tests/go/scripted` in a node's folder.
    #[track_caller]
    pub fn scripted(&self, n: usize, words: &str) -> Process {
        let server = self
            .cp(n)
            .command(go_program("scripted"))
            .dir(self.folder(n));
        let server = server.args(words.split_whitespace()).spawn();
        server.wait_for_log("listening");
        server
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

pub fn node(n: usize, more: &str) -> String {
    format!("[[nodes]]\nname = \"cp{n}\"\naddresses = [\"10.1.0.{n}\", \"10.2.0.{n}\"]\n{more}\n")
}

#[track_caller]
pub fn finish(rehearsals: Vec<Process>) -> Vec<Report> {
    let end = |mut rehearsal: Process| {
        let outcome = rehearsal.wait();
        assert!(outcome.elapsed.as_secs() < 100, "it timed out\n{outcome}");
        outcome.report()
    };
    rehearsals.into_iter().map(end).collect()
}

/// The value that a fix gives for `key`, as in `KEY=value`.
#[track_caller]
pub fn corrected(finding: Finding, key: &str) -> String {
    let quoted = finding.quoted_in_fix();
    let value = (quoted.iter()).find_map(|text| text.strip_prefix(key)?.strip_prefix('='));
    let value = value.unwrap_or_else(|| panic!("no {key} in {:#}", finding.json));
    value.trim_matches('\'').to_owned()
}

const HEAD: &str = r#"version = 1
name = "lab"
profile = "etcd"
install-dir = "."

[[networks]]
name = "machine"
cidr = "10.1.0.0/24"

[[networks]]
name = "storage"
cidr = "10.2.0.0/24"

"#;
