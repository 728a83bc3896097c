//! Three etcd members as most guides set them up: cfssl's files, and units of systemd.

use super::{Machine, Site};
use crate::{Command, eventually};

/// e1 has its settings as flags, e2 in an environment file, and e3 in etcd's YAML.
pub struct CfsslCluster {
    pub members: [Machine; 3],
    pub site: Site,
}

impl CfsslCluster {
    pub const FOLDER: &str = "/etc/etcd/ssl";
    pub const UNIT: &str = "/etc/systemd/system/etcd.service";
    /// Where each member's settings are.
    pub const SETTINGS: [&str; 3] = [Self::UNIT, "/etc/default/etcd", "/etc/etcd/etcd.yml"];

    #[track_caller]
    pub fn running(site: Site) -> Self {
        site.lab.write("cfssl/config.json", CONFIG);
        let cluster = Self {
            members: [1, 2, 3].map(|n| site.machine(&format!("e{n}"), 30 + n)),
            site,
        };
        for ca in ["ca", "peer-ca", "other-ca"] {
            cluster.cfssl(&format!("gencert -initca - | cfssljson -bare {ca}"), ca);
        }
        for (index, member) in cluster.members.iter().enumerate() {
            member.run(&format!("mkdir -p {0}; cp cfssl/ca.pem cfssl/peer-ca.pem {0}; install -d -o etcd /var/lib/etcd", Self::FOLDER));
            for (name, ca, profile) in [
                ("server", "ca", "both"),
                ("peer", "peer-ca", "both"),
                ("client", "ca", "client"),
            ] {
                let hosts = if name == "client" {
                    String::new()
                } else {
                    Self::hosts(member)
                };
                cluster.issue(member, name, [ca, profile, &hosts, name]);
            }
            cluster.configure(index, &[]);
            member.run("systemctl daemon-reload; systemctl start etcd");
        }
        cluster.wait_until_healthy();
        cluster
    }

    pub fn hosts(member: &Machine) -> String {
        format!("10.1.0.{},127.0.0.1", member.last)
    }

    /// Gives `member` a new `NAME.pem` and `NAME-key.pem`.
    #[track_caller]
    pub fn issue(
        &self,
        member: &Machine,
        name: &str,
        [ca, profile, hosts, common_name]: [&str; 4],
    ) {
        let words = format!(
            "gencert -ca {ca}.pem -ca-key {ca}-key.pem -config config.json -profile {profile} -hostname '{hosts}' -"
        );
        self.cfssl(&format!("{words} | cfssljson -bare {name}"), common_name);
        member.run(&format!(
            "cd cfssl; install -o etcd -m 600 {name}.pem {name}-key.pem {}",
            Self::FOLDER
        ));
    }

    #[track_caller]
    fn cfssl(&self, words: &str, common_name: &str) {
        let request =
            format!(r#"{{"CN": "{common_name}", "key": {{"algo": "ecdsa", "size": 256}}}}"#);
        let command = Command::new("sh")
            .args(["-ec", &format!("cfssl {words}")])
            .stdin(request);
        command.dir(self.site.lab.path("cfssl")).run().success();
    }

    /// Writes a member's settings, with these flags set otherwise. An empty value leaves one out.
    #[track_caller]
    pub fn configure(&self, index: usize, changes: &[(&str, &str)]) {
        let (member, folder) = (&self.members[index], Self::FOLDER);
        let (name, at) = (member.name(), format!("https://10.1.0.{}", member.last));
        let usual = format!(
            "name={name} data-dir=/var/lib/etcd/data heartbeat-interval=50 election-timeout=500
             listen-client-urls={at}:2379,https://127.0.0.1:2379 advertise-client-urls={at}:2379
             listen-peer-urls={at}:2380 initial-advertise-peer-urls={at}:2380
             initial-cluster=e1=https://10.1.0.31:2380,e2=https://10.1.0.32:2380,e3=https://10.1.0.33:2380
             cert-file={folder}/server.pem key-file={folder}/server-key.pem trusted-ca-file={folder}/ca.pem
             peer-cert-file={folder}/peer.pem peer-key-file={folder}/peer-key.pem peer-trusted-ca-file={folder}/peer-ca.pem
             client-cert-auth=true peer-client-cert-auth=true"
        );
        let mut all = Vec::from_iter(
            usual
                .split_whitespace()
                .filter_map(|word| word.split_once('=')),
        );
        all.retain(|(flag, _)| changes.iter().all(|(changed, _)| changed != flag));
        all.extend(changes.iter().filter(|(_, value)| !value.is_empty()));
        let lines = |line: &dyn Fn(&str, &str) -> String| {
            String::from_iter(all.iter().map(|(flag, value)| line(flag, value)))
        };
        let start = match index {
            0 => format!(
                "ExecStart=/usr/local/sbin/etcd{}",
                lines(&|flag, value| format!(" \\\n  --{flag}={value}"))
            ),
            1 => {
                member.write(
                    Self::SETTINGS[1],
                    lines(&|flag, value| {
                        format!("ETCD_{}={value}\n", flag.to_uppercase().replace('-', "_"))
                    }),
                );
                "EnvironmentFile=-/etc/default/%p\nExecStart=/usr/local/sbin/etcd $DAEMON_ARGS"
                    .into()
            }
            _ => {
                let section = |wanted| {
                    lines(&|flag, value| {
                        yaml_line(flag, value)
                            .filter(|(own, _)| *own == wanted)
                            .map(|(_, line)| line)
                            .unwrap_or_default()
                    })
                };
                let text = format!(
                    "{}client-transport-security:\n{}peer-transport-security:\n{}",
                    section(""),
                    section("client"),
                    section("peer")
                );
                member.write(Self::SETTINGS[2], text);
                format!(
                    "ExecStart=/usr/local/sbin/etcd --config-file {}",
                    Self::SETTINGS[2]
                )
            }
        };
        member.write(
            Self::UNIT,
            format!("[Service]\nUser=etcd\nRestart=always\nRestartSec=2\n{start}\n"),
        );
    }

    /// With an empty log.
    #[track_caller]
    pub fn restart(&self, index: usize) {
        self.members[index].run("systemctl daemon-reload; systemctl stop etcd; : > /var/log/etcd.log; systemctl start etcd || true");
    }

    /// A write through one member, as a client elsewhere would make it.
    pub fn put(&self, index: usize) -> Command {
        let endpoint = format!(
            "--endpoints=https://10.1.0.{}:2379",
            self.members[index].last
        );
        let etcdctl = self
            .site
            .desk
            .command("etcdctl")
            .dir(self.site.lab.path("cfssl"));
        etcdctl.args([
            &endpoint,
            "--cacert=ca.pem",
            "--cert=client.pem",
            "--key=client-key.pem",
            "--dial-timeout=1s",
            "--command-timeout=1s",
            "put",
            "k",
            "v",
        ])
    }

    #[track_caller]
    pub fn wait_until_healthy(&self) {
        (0..3).for_each(|index| {
            drop(eventually("each member takes a write", || {
                self.put(index).run().ok()
            }))
        });
    }
}

/// The section that a flag belongs in, and its line there.
fn yaml_line(flag: &str, value: &str) -> Option<(&'static str, String)> {
    let is_for_tls = flag.ends_with("-file") || flag.ends_with("-auth") || flag.contains("allowed");
    Some(match flag.strip_prefix("peer-") {
        Some("cert-allowed-cn") => ("peer", format!("  allowed-cn: [{value}]\n")),
        Some(key) if is_for_tls => ("peer", format!("  {key}: {value}\n")),
        _ if is_for_tls => ("client", format!("  {flag}: {value}\n")),
        _ if flag == "cipher-suites" => ("", format!("{flag}: [{value}]\n")),
        _ => ("", format!("{flag}: {value}\n")),
    })
}

const CONFIG: &str = r#"{"signing": {"default": {"expiry": "8760h"}, "profiles": {
  "both": {"expiry": "8760h", "usages": ["signing", "server auth", "client auth"]},
  "server": {"expiry": "8760h", "usages": ["signing", "server auth"]},
  "client": {"expiry": "8760h", "usages": ["signing", "client auth"]},
  "expired": {"expiry": "1h", "backdate": "48h", "usages": ["signing", "server auth", "client auth"]}
}}}"#;
