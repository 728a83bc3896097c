//! An operator who does just what the steps say, on real etcd, while a client keeps writing.

use std::collections::BTreeMap;

use certspan_tests::{Command, Etcd, Host, Lab, Process, Report, copy_folder, eventually};

pub struct Follower {
    pub members: BTreeMap<String, Etcd>,
    pub hosts: BTreeMap<String, Host>,
    pub admin: Host,
    pub lab: Lab,
}

impl Follower {
    /// A cluster file with no nodes yet.
    pub fn new(lab: Lab) -> Self {
        let text = format!(
            "version = 1\nname = 'lab'\nprofile = 'etcd'\ninstall-dir = {:?}\nclients = [{{ name = 'backup' }}]\n\
             networks = [{{ name = 'a', cidr = '10.1.0.0/24' }}, {{ name = 'b', cidr = '10.2.0.0/24' }}]\n",
            lab.local_dir()
        );
        lab.write("cluster.toml", text);
        let admin = lab.host("admin", &["10.1.0.99/24", "10.2.0.99/24"]);
        Self {
            members: BTreeMap::new(),
            hosts: BTreeMap::new(),
            admin,
            lab,
        }
    }

    /// Three founding members, running.
    pub fn running(lab: Lab) -> Self {
        let mut follower = Self::new(lab);
        for (name, last) in [("cp1", 11), ("cp2", 12), ("cp3", 13)] {
            follower.add_node(name, last, "");
        }
        follower.run(&["issue", "--create-ca"]);
        follower
    }

    pub fn add_node(&mut self, name: &str, last: u8, more: &str) {
        let (a, b) = (format!("10.1.0.{last}"), format!("10.2.0.{last}"));
        let host = self
            .lab
            .host(name, &[&format!("{a}/24"), &format!("{b}/24")]);
        self.hosts.insert(name.to_owned(), host);
        let entry = format!("[[nodes]]\nname = '{name}'\naddresses = ['{a}', '{b}']\n{more}\n");
        self.lab
            .write("cluster.toml", self.lab.read("cluster.toml") + &entry);
    }

    pub fn retire(&self, name: &str) {
        let line = format!("name = '{name}'\n");
        self.lab
            .edit("cluster.toml", &line, &format!("{line}retired = true\n"));
    }

    /// Runs a command, and follows its steps.
    pub fn run(&mut self, arguments: &[&str]) -> Report {
        let report = self.admin.certspan(arguments).report();
        report.assert_clean();
        self.follow(&report, "");
        report
    }

    /// Follows every step, but forgets to restart `forgotten`.
    pub fn follow(&mut self, report: &Report, forgotten: &str) {
        for step in report.list("steps") {
            let nodes: Vec<&str> = step["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|n| n.as_str().unwrap())
                .collect();
            match (
                step["kind"].as_str().unwrap(),
                step["command"].as_str(),
                nodes.as_slice(),
            ) {
                ("copy", _, []) => self.hand_over_clients(),
                ("copy", ..) => nodes.iter().for_each(|node| self.install(node)),
                ("start", ..) => self.start(&nodes),
                ("stop", _, [node]) => self.members.remove(*node).unwrap().stop(),
                ("restart", ..) => (nodes.iter().filter(|node| **node != forgotten))
                    .for_each(|node| self.restart(node)),
                ("run", Some(command), [node]) => {
                    drop(self.hosts[*node].sh(command).until_success())
                }
                ("run", Some("certspan validate --wait 2m"), []) if forgotten.is_empty() => {
                    self.admin
                        .certspan(["validate", "--wait", "60s", "--fail-on", "warning"])
                        .report()
                        .assert_clean();
                }
                // The test takes the next stage itself.
                ("run", Some("certspan ca rotate" | "certspan validate --wait 2m"), [])
                | ("caution", ..) => {}
                _ => panic!("cannot follow {step}"),
            }
        }
    }

    pub fn install(&self, node: &str) {
        copy_folder(
            self.lab.path(format!("certs/nodes/{node}")),
            self.hosts[node].dir(),
        );
    }

    fn hand_over_clients(&self) {
        copy_folder(self.lab.path("certs/clients/admin"), self.admin.dir());
    }

    pub fn start(&mut self, nodes: &[&str]) {
        if self.members.is_empty() {
            self.hand_over_clients();
        }
        for node in nodes {
            let host = &self.hosts[*node];
            self.members
                .insert((*node).to_owned(), Etcd::start(host, host.dir()));
        }
        nodes
            .iter()
            .for_each(|node| self.members[*node].wait_until_ready());
    }

    pub fn restart(&mut self, node: &str) {
        self.assert_quorum_without(node);
        self.members.get_mut(node).unwrap().restart();
        self.members[node].wait_until_ready();
    }

    /// The others are a majority of the voting members, and each can commit.
    fn assert_quorum_without(&self, node: &str) {
        let local = |name: &str| {
            self.hosts[name].etcdctl_at(self.hosts[name].dir(), "https://127.0.0.1:2379")
        };
        let others: Vec<_> = self.members.keys().filter(|name| *name != node).collect();
        let listed = local(others[0])
            .args(["member", "list"])
            .until_success()
            .stdout;
        assert!(others.len() > listed.lines().count() / 2, "{listed}");
        for other in others {
            local(other).args(["endpoint", "health"]).until_success();
        }
    }

    /// etcdctl on the admin's host, with the `ca.crt`, `client.crt` and `client.key` in `folder`.
    pub fn etcdctl(&self, folder: impl AsRef<std::path::Path>, endpoint: &str) -> Command {
        let flags = [
            "--cacert=ca.crt",
            "--cert=client.crt",
            "--key=client.key",
            "--command-timeout=3s",
            "--endpoints",
            endpoint,
        ];
        self.admin
            .command("etcdctl")
            .dir(self.lab.path(folder))
            .args(flags)
    }

    /// Writes keys without pause through any member that will take them, and logs each that was acknowledged.
    pub fn start_writer(&self) -> Process {
        let script = "n=0; while :; do for last in 9 11 12 13 14 21; do n=$((n + 1));
            if etcdctl --cacert=ca.crt --cert=client.crt --key=client.key --endpoints=https://10.1.0.$last:2379 \
                --dial-timeout=300ms --command-timeout=500ms put write/$n $n >/dev/null 2>&1; then echo write/$n; fi
            sleep 0.1; done; done";
        self.admin.sh(script).dir(self.admin.dir()).spawn()
    }

    /// Waits until the writer has had one more write acknowledged.
    pub fn assert_writing(&self, writer: &Process) {
        let before = writer.log().len();
        eventually("a write is acknowledged", || {
            (writer.log().len() > before)
                .then_some(())
                .ok_or("none was")
        });
    }
}

/// The stage of each CA, by `ca status`.
pub fn stages(host: &Host) -> Vec<u64> {
    let report = host.certspan(["ca", "status"]).report();
    report
        .list("cas")
        .iter()
        .map(|ca| ca["stage"].as_u64().unwrap())
        .collect()
}
