//! Whole test hosts: each has its own processes, `/etc`, `/var/lib`, systemd and sshd.
//!
//! They need root. Their control groups lie below the test's own, and they cannot write to the
//! kernel's settings.

mod cfssl;
mod control_plane;
mod images;
mod kubeadm;
mod pods;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use cfssl::CfsslCluster;
pub use control_plane::BalancedCluster;
pub use kubeadm::KubeadmCluster;

use crate::{Command, Host, Lab, Process, Report, certspan_binary, eventually, tool, tools};

/// The need for root, with control groups that can be divided.
pub const MACHINES: &str = "root, and control groups of version 1";

pub(crate) fn is_possible() -> bool {
    rustix::process::geteuid().is_root()
        && groups()
            .iter()
            .any(|group| group.starts_with("/sys/fs/cgroup/systemd"))
}

/// A lab whose hosts are whole, with a desk from which `ssh` reaches them as root.
pub struct Site {
    pub lab: Lab,
    pub desk: Host,
}

impl Site {
    pub fn new(lab: Lab) -> Self {
        let names =
            (1..=4).map(|n| format!("10.1.0.1{n} cp{n}\n10.1.0.2{n} w{n}\n10.1.0.3{n} e{n}\n"));
        lab.set_hosts_file(&names.collect::<String>());
        let desk = lab.host("desk", &["10.1.0.99/24"]);
        let script = r#"chmod 755 .; mkdir ssh
            for key in user host; do ssh-keygen -q -t ed25519 -N '' -f $key.key; done
            echo "* $(cat host.key.pub)" > known_hosts
            printf 'IdentityFile %s/user.key\nIdentitiesOnly yes\nUserKnownHostsFile %s/known_hosts\nLogLevel ERROR\nCiphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256\n' "$PWD" "$PWD" > ssh/ssh_config
            mount --no-mtab --bind ssh /etc/ssh
            if [ -d ~root/.ssh ]; then mount --no-mtab -t tmpfs none ~root/.ssh; fi"#;
        desk.sh(script).run().success();
        Self { lab, desk }
    }

    /// Boots a machine at `10.1.0.LAST` and `10.2.0.LAST`.
    #[track_caller]
    pub fn machine(&self, name: &str, last: u8) -> Machine {
        let host = self.lab.host(
            name,
            &[&format!("10.1.0.{last}/24"), &format!("10.2.0.{last}/24")],
        );
        host.ip("route add default via 10.1.0.99");
        let own = format!("{}-{name}", self.lab.dir().file_name().unwrap().display());
        let groups = Groups(groups().iter().map(|group| group.join(&own)).collect());
        let mut enter = String::new();
        for group in &groups.0 {
            fs::create_dir(group).unwrap();
            for file in ["cpuset.cpus", "cpuset.mems"] {
                let _ = fs::read(group.with_file_name(file))
                    .and_then(|all| fs::write(group.join(file), all));
            }
            enter += &format!("echo $$ > {}/cgroup.procs\n", group.display());
        }
        // The machine ends with the test's thread, however that ends.
        let boot = "exec setpriv --pdeathsig KILL unshare --mount --ipc --cgroup --pid --fork --kill-child --mount-proc sh \"$0\"";
        let programs = ["containerd", "runc", "kubeadm", "kube-apiserver", "etcd"]
            .map(|name| tools::find(name).map(|path| path.with_file_name("")));
        let folders = programs.into_iter().flatten();
        let init = (host
            .sh(&(enter + boot))
            .arg(crate::repository().join("tests/src/machines/boot.sh")))
        .env("HOME_OF", host.dir())
        .env("CERTSPAN", certspan_binary())
        .env("PROGRAMS", std::env::join_paths(folders).unwrap())
        .spawn();
        let id = eventually("the machine starts", || {
            assert!(init.is_running(), "{name} did not boot");
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", init.id()))
                .unwrap_or_default();
            let id = children.trim().to_owned();
            let is_up = fs::read_to_string(format!("/proc/{id}/comm"))
                .is_ok_and(|comm| comm == "systemd\n");
            (is_up && !id.is_empty())
                .then_some(id)
                .ok_or("systemd has not started")
        });
        let machine = Machine {
            _init: init,
            _groups: groups,
            id,
            host,
            last,
        };
        machine.sh("systemctl start sshd").until_success();
        machine
    }

    /// Puts a script before the real ssh, which is `$ssh` to it, and returns the `PATH` that finds it.
    pub fn wrap_ssh(&self, script: &str) -> String {
        let text = format!("#!/bin/sh\nssh={}\n{script}\n", tool("ssh").display());
        fs::set_permissions(
            self.lab.write("bin/ssh", text),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        format!("{}:/usr/bin:/bin", self.lab.path("bin").display())
    }

    /// `doctor --ssh` for each of these, from the desk.
    #[track_caller]
    pub fn doctor<'m>(&self, machines: impl IntoIterator<Item = &'m Machine>) -> Command {
        let hosts = machines
            .into_iter()
            .flat_map(|machine| ["--ssh", machine.name()]);
        self.desk.certspan(["doctor"]).args(hosts)
    }
}

/// It stops on drop.
pub struct Machine {
    _init: Process,
    _groups: Groups,
    /// Of its first process.
    id: String,
    pub host: Host,
    /// The last number of its addresses.
    pub last: u8,
}

impl Machine {
    pub fn name(&self) -> &str {
        self.host.name()
    }

    /// A shell script as root, in the lab's folder, which stops at its first failure.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Command {
        let enter = Command::new("nsenter")
            .args(["--all", "--target", &self.id])
            .arg(tool("env"));
        let folder = self.host.dir().parent().and_then(Path::parent).unwrap();
        (enter.arg("-C").arg(folder)).args([
            "HOME=/var/lib/root",
            "PATH=/usr/local/sbin:/usr/sbin:/usr/bin",
            "sh",
            "-ec",
            script,
        ])
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.sh(script).run().success().stdout
    }

    /// Where the test sees one of its files.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.id).into()
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(
            &fs::read(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}")),
        )
        .into()
    }

    #[track_caller]
    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    /// Replaces every `old` in a file, which must hold it.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let text = self.read(path);
        assert!(text.contains(old), "no {old:?} in:\n{text}");
        self.write(path, text.replace(old, new));
    }

    /// Runs `certspan` with these words, and parses its report.
    #[track_caller]
    pub fn certspan(&self, words: &str) -> Report {
        self.sh(&format!("exec certspan {words} --format json"))
            .run()
            .report()
    }

    /// Waits until a unit's or a pod's log holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, name: &str, text: &str) {
        let logs =
            format!("cat /var/log/{name}.log /var/log/pods/*_{name}-*/*/*.log 2>/dev/null || true");
        eventually(&format!("{name} logs {text:?}"), || {
            let log = self.run(&logs);
            let end = Vec::from_iter(log.lines().rev().take(8)).join("\n");
            log.contains(text).then_some(()).ok_or(end)
        });
    }
}

/// The test's own control groups.
fn groups() -> Vec<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = own.lines().filter_map(|line| {
        let (names, path) = line.split_once(':')?.1.split_once(':')?;
        let name = Some(names.trim_start_matches("name=")).filter(|name| !name.is_empty())?;
        Some(PathBuf::from(format!("/sys/fs/cgroup/{name}{path}")))
    });
    groups.filter(|group| group.is_dir()).collect()
}

/// A machine's control groups, removed once its processes have gone.
struct Groups(Vec<PathBuf>);

impl Drop for Groups {
    fn drop(&mut self) {
        let script = r#"for try in $(seq 100); do find "$0" -depth -type d -exec rmdir {} + 2>/dev/null && break; sleep 0.1; done"#;
        for group in &self.0 {
            let _ = std::process::Command::new("sh")
                .args(["-c", script])
                .arg(group)
                .status();
        }
    }
}
