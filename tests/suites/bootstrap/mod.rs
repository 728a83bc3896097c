//! The main job: issue for a cluster on several networks, boot real etcd on it, and validate it.

mod command_line;
mod faults;
mod following;
mod healthy;
mod misplaced;
mod odd_one_out;
mod urls;
mod versions;

use certspan_tests::{Command, Etcd, Host, Lab, Report, copy_folder, eventually};

/// Three members and an outsider, on two IPv4 subnets and one IPv6 subnet. cp3 advertises another
/// network than the others.
pub struct Site {
    pub members: Vec<Etcd>,
    pub nodes: Vec<Host>,
    pub outsider: Host,
    pub lab: Lab,
}

pub const NAMES: [&str; 3] = ["cp1", "cp2", "cp3"];

pub fn addresses(last: usize) -> [String; 3] {
    [
        format!("10.1.0.{last}"),
        format!("10.2.0.{last}"),
        format!("fd00:3::{last}"),
    ]
}

impl Site {
    /// Issues and installs every node's files, and starts nothing.
    pub fn issued(lab: Lab) -> Self {
        let host = |name: &str, last: usize| {
            let [a, b, c] = addresses(last);
            lab.host(
                name,
                &[&format!("{a}/24"), &format!("{b}/24"), &format!("{c}/64")],
            )
        };
        let nodes = NAMES
            .iter()
            .zip(11..)
            .map(|(name, last)| host(name, last))
            .collect();
        let outsider = host("outsider", 99);
        let mut text = format!(
            r#"version = 1
name = "lab"
profile = "etcd"
install-dir = {:?}
networks = [
    {{ name = "machine", cidr = "10.1.0.0/24" }},
    {{ name = "storage", cidr = "10.2.0.0/24" }},
    {{ name = "six", cidr = "fd00:3::/64" }},
]
"#,
            lab.local_dir()
        );
        for (name, last) in NAMES.iter().zip(11..) {
            text += &format!(
                "[[nodes]]\nname = {name:?}\naddresses = {:?}\n",
                addresses(last)
            );
        }
        lab.write("cluster.toml", text + "advertise = \"storage\"\n");
        let site = Self {
            members: Vec::new(),
            nodes,
            outsider,
            lab,
        };
        site.outsider
            .certspan(["issue", "--create-ca"])
            .run()
            .success();
        (0..3).for_each(|node| site.install(node));
        site
    }

    pub fn install(&self, node: usize) {
        copy_folder(
            self.lab.path(format!("certs/nodes/{}", NAMES[node])),
            self.nodes[node].dir(),
        );
    }

    pub fn start(&mut self) {
        self.members = self
            .nodes
            .iter()
            .map(|node| Etcd::start(node, node.dir()))
            .collect();
    }

    pub fn wait_until_ready(&self) {
        self.members.iter().for_each(Etcd::wait_until_ready);
    }

    pub fn etcdctl(&self, from: usize, endpoint: &str) -> Command {
        self.nodes[from].etcdctl_at(self.nodes[from].dir(), endpoint)
    }

    /// Gives a node a certificate as another installer would: for its own key, with just these SANs.
    pub fn narrow(&self, node: usize, certificate: &str, sans: &str) {
        let ca = if certificate == "peer" {
            "etcd-peer"
        } else {
            "etcd"
        };
        let script = format!(
            "openssl req -new -x509 -key \"$DIR/{certificate}.key\" -subj /CN=legacy -days 300 \
             -CA certs/ca/{ca}/ca.crt -CAkey certs/ca/{ca}/ca.key -addext basicConstraints=CA:FALSE \
             -addext extendedKeyUsage=serverAuth,clientAuth -addext subjectAltName={sans} \
             -out \"$DIR/new.crt\"; mv \"$DIR/new.crt\" \"$DIR/{certificate}.crt\""
        );
        self.outsider
            .sh(&script)
            .env("DIR", self.nodes[node].dir())
            .run()
            .success();
    }

    /// Does what each error's fix says, or with no error each warning's, and nothing else.
    pub fn follow_fixes(&mut self, report: &Report) {
        let gravest = &report.list("findings")[0]["severity"];
        let fixes: Vec<&str> = (report.list("findings").iter())
            .filter(|finding| finding["severity"] == *gravest)
            .map(|finding| finding["fix"].as_str().unwrap())
            .collect();
        if fixes.iter().any(|fix| fix.contains("`certspan issue`")) {
            self.outsider.certspan(["issue"]).run().success();
        }
        for (node, name) in NAMES.iter().enumerate() {
            if fixes
                .iter()
                .any(|fix| fix.contains(&format!("nodes/{name}")))
            {
                self.install(node);
            }
            if fixes
                .iter()
                .any(|fix| fix.contains(&format!("restart {name}")))
            {
                self.members[node].restart();
            }
        }
    }

    /// Real etcd takes a write on every member, and `validate` has nothing to say.
    pub fn assert_healthy(&self) {
        for (node, last) in (0..3).zip(11..) {
            let endpoint = format!("https://10.1.0.{last}:2379");
            self.etcdctl(node, &endpoint)
                .args(["put", "k", "v"])
                .until_success();
        }
        for host in [&self.nodes[0], &self.outsider] {
            let arguments = ["validate", "--wait", "60s", "--fail-on", "warning"];
            host.certspan(arguments).report().assert_clean();
        }
    }
}

/// The first report from `host` with this code. A member that is still starting may hide it.
pub fn report_with(host: &Host, code: &str) -> Report {
    eventually(code, || {
        let report = host.certspan(["validate", "--timeout", "2s"]).report();
        match report.findings(code).is_empty() || !report.findings("unreachable").is_empty() {
            true => Err(report.outcome),
            false => Ok(report),
        }
    })
}
