//! Hosts in namespaces of their own, joined by bridges.
//!
//! No namespace has a name. Each is held open by a process that ends when its standard input
//! closes, so labs cannot collide, and not even a killed test leaves one behind. Without root,
//! a lab lives in a user namespace.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use ipnet::IpNet;

use crate::{Command, Scratch, certspan_binary, tools};

/// A private network with a scratch folder, to which it dereferences. Make one with `lab!()`.
pub struct Lab(Arc<Shared>);

struct Shared {
    /// Holds one bridge for each subnet.
    switch: Namespace,
    wiring: Mutex<Wiring>,
    scratch: Scratch,
}

#[derive(Default)]
struct Wiring {
    /// A host lasts as long as its lab, since commands refer to it by process id.
    hosts: Vec<Arc<Namespace>>,
    subnets: Vec<IpNet>,
    /// A host's namespace and a subnet's index.
    cables: Vec<(u32, usize)>,
}

impl Lab {
    #[track_caller]
    pub fn create() -> Self {
        let lab = Self(Arc::new(Shared {
            switch: Namespace::outermost().expect("a network namespace"),
            wiring: Mutex::default(),
            scratch: Scratch::new(),
        }));
        lab.set_hosts_file("");
        // Nothing listens there, so a look-up is refused at once.
        lab.write(".lab/resolv.conf", "nameserver 127.0.0.1\n");
        lab.write(".lab/nsswitch.conf", "hosts: files dns\n");
        fs::create_dir(lab.local_dir()).unwrap();
        lab
    }

    /// Adds a host with addresses like `10.1.0.11/24`. Hosts on one subnet reach each other.
    #[track_caller]
    pub fn host(&self, name: &str, addresses: &[&str]) -> Host {
        let dir = self.path("hosts").join(name);
        fs::create_dir_all(&dir).unwrap();
        let unshare = self.0.switch.enter(Command::new("unshare"), &[]);
        let namespace = Namespace::hold(unshare.args(["--net", "--mount", "--uts"]));
        let host = Host {
            name: name.to_owned(),
            namespace: Arc::new(namespace.expect("a host's namespaces")),
            lab: self.0.clone(),
            dir,
        };
        self.0
            .wiring
            .lock()
            .unwrap()
            .hosts
            .push(host.namespace.clone());
        let setup = host.command("sh").args(["-ec", HOST_SETUP, "sh", name]);
        setup.run().success();
        for address in addresses {
            host.add_address(address);
        }
        host
    }

    /// Sets every host's `/etc/hosts`, besides `localhost`. A running Go program may take five
    /// seconds to notice.
    pub fn set_hosts_file(&self, lines: &str) {
        let text = format!("127.0.0.1 localhost\n::1 localhost\n{lines}\n");
        self.write(".lab/hosts", text);
    }

    /// The one absolute path at which each host sees its own [`Host::dir`]: an `install-dir`.
    pub fn local_dir(&self) -> PathBuf {
        self.path("local")
    }
}

impl Deref for Lab {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0.scratch
    }
}

/// One machine of a [`Lab`]. It has no default route.
#[derive(Clone)]
pub struct Host {
    name: String,
    namespace: Arc<Namespace>,
    lab: Arc<Shared>,
    dir: PathBuf,
}

impl Host {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A folder of its own, empty at first, which it also sees at [`Lab::local_dir`].
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A command on this host, in the lab's scratch folder.
    #[track_caller]
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let command = Command::new(program).dir(self.lab.scratch.dir());
        self.namespace
            .enter(command, &["--net", "--mount", "--uts"])
    }

    #[track_caller]
    pub fn certspan(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        self.command(certspan_binary()).args(args)
    }

    /// etcdctl, run in `folder` and set up by the `etcdctl.env` there. It refuses a flag that
    /// repeats a variable, so for other endpoints use [`Self::etcdctl_at`].
    #[track_caller]
    pub fn etcdctl(&self, folder: impl AsRef<Path>) -> Command {
        self.command("etcdctl").env_file("etcdctl.env").dir(folder)
    }

    /// The same, with other endpoints.
    #[track_caller]
    pub fn etcdctl_at(&self, folder: impl AsRef<Path>, endpoints: &str) -> Command {
        let command = self.command("env").env_file("etcdctl.env").dir(folder);
        command.args([&format!("ETCDCTL_ENDPOINTS={endpoints}"), "etcdctl"])
    }

    /// A shell script on this host, which stops at its first failure.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Command {
        self.command("sh").args(["-ec", script])
    }

    /// Runs `ip` with these words, such as `route add 10.2.0.0/24 via 10.1.0.1`.
    #[track_caller]
    pub fn ip(&self, words: &str) {
        let command = self.command("ip").args(words.split_whitespace());
        command.run().success();
    }

    /// Adds an address like `10.1.0.11/24`, and joins its subnet. A second IPv4 address on one
    /// subnet is not used as a source unless a route says so.
    #[track_caller]
    pub fn add_address(&self, address: &str) {
        let interface = self.interface(address);
        let flag = if address.contains(':') { "nodad" } else { "" };
        self.ip(&format!("address add {address} dev {interface} {flag}"));
    }

    #[track_caller]
    pub fn remove_address(&self, address: &str) {
        let interface = self.interface(address);
        self.ip(&format!("address del {address} dev {interface}"));
    }

    /// The name of its interface on a subnet like `10.1.0.0/24`, plugged in if need be.
    #[track_caller]
    pub fn interface(&self, subnet: &str) -> String {
        let subnet = (subnet.parse::<IpNet>().map(|subnet| subnet.trunc()))
            .unwrap_or_else(|_| panic!("{subnet:?} is not like 10.1.0.11/24"));
        let mut wiring = self.lab.wiring.lock().unwrap();
        let known = wiring.subnets.iter().position(|known| *known == subnet);
        let index = known.unwrap_or_else(|| {
            let index = wiring.subnets.len();
            self.on_switch(format!(
                "link add br{index} up type bridge mcast_snooping 0"
            ));
            wiring.subnets.push(subnet);
            index
        });
        let (id, interface) = (self.namespace.0.id(), format!("eth{index}"));
        if !wiring.cables.contains(&(id, index)) {
            let port = format!("port{}", wiring.cables.len());
            self.on_switch(format!(
                "link add {port} type veth peer name {interface} netns {id}\n\
                 link set {port} master br{index} up"
            ));
            self.ip(&format!("link set {interface} up"));
            wiring.cables.push((id, index));
            // The kernel may take a second to notice the carrier, and drops packets until then.
            // Asking for a link's state makes it look at once.
            self.on_switch(format!("link show {port}\nlink show br{index}"));
            self.ip(&format!("link show {interface}"));
        }
        interface
    }

    #[track_caller]
    fn on_switch(&self, lines: String) {
        let ip = Command::new("ip").args(["-batch", "-"]).stdin(lines + "\n");
        self.lab.switch.enter(ip, &["--net"]).run().success();
    }
}

pub(crate) fn is_possible() -> bool {
    static POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
        let programs = ["ip", "mount", "nsenter", "unshare"];
        programs.iter().all(|name| tools::find(name).is_some()) && Namespace::outermost().is_some()
    });
    *POSSIBLE
}

/// The process that keeps some namespaces alive.
struct Namespace(Child);

impl Namespace {
    fn outermost() -> Option<Self> {
        let user = (!is_root()).then_some("--map-root-user");
        Self::hold(
            Command::new("unshare")
                .args(user)
                .args(["--net", "--mount"]),
        )
    }

    fn hold(unshare: Command) -> Option<Self> {
        let mut holder = unshare.args(["sh", "-c", "echo ready; exec cat"]).to_std();
        holder.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut namespace = Self(holder.stderr(Stdio::null()).spawn().ok()?);
        // Until this line comes, entering the process would enter the machine's own namespaces.
        let line = BufReader::new(namespace.0.stdout.take()?).lines().next()?;
        (line.ok()? == "ready").then_some(namespace)
    }

    fn enter(&self, command: Command, kinds: &[&str]) -> Command {
        let mut words = vec![tools::tool("nsenter").into_os_string()];
        words.push(format!("--target={}", self.0.id()).into());
        if !is_root() {
            words.extend(["--user", "--preserve-credentials"].map(OsString::from));
        }
        words.extend(kinds.iter().map(OsString::from));
        command.launched_by(words)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Runs in a new host's own namespaces, with its name as `$1`.
const HOST_SETUP: &str = r#"
for file in hosts resolv.conf nsswitch.conf; do
    if [ -e "/etc/$file" ]; then mount --no-mtab --bind ".lab/$file" "/etc/$file"; fi
done
mount --no-mtab --bind "hosts/$1" local
hostname "$1"
echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
ip link set lo up
"#;
