//! Every command that writes a store, cut short in every way.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use certspan::{Cluster, IssueOptions, Store, Timestamp};
use certspan_tests::{Command, NAMESPACES, Scratch, certspan_binary, copy_folder, require};

/// By folder, then by path: each file's mode and content.
pub type Snapshot = BTreeMap<String, BTreeMap<String, (u32, Vec<u8>)>>;

pub fn snapshot(store: &Path) -> Snapshot {
    let mut folders = Snapshot::new();
    for (path, bytes) in Store::new(store).read().unwrap().iter() {
        let metadata = fs::symlink_metadata(store.join(path)).unwrap();
        assert!(metadata.is_file());
        let folder = path.split('/').take(2).collect::<Vec<_>>().join("/");
        let file = (metadata.permissions().mode() & 0o777, bytes.to_vec());
        folders
            .entry(folder)
            .or_default()
            .insert(path.to_owned(), file);
    }
    folders
}

const CLUSTER: &str = "version = 1\nname = 'lab'\nprofile = 'etcd'\nnetworks = [{ name = 'a', cidr = '127.0.9.0/24' }]\n\
                       [[nodes]]\nname = 'cp1'\naddresses = ['127.0.9.11']\n";
const SECOND: &str = "[[nodes]]\nname = 'cp2'\naddresses = ['127.0.9.12']\n";

/// A command, the store that it starts from, and the shape of the store that it leaves.
struct Case {
    scratch: Scratch,
    arguments: Vec<&'static str>,
    before: Snapshot,
    shape: Vec<usize>,
    duration: Duration,
}

impl Case {
    fn new(name: &str) -> Self {
        let scratch = Scratch::new();
        let run = |line: &str| drop(scratch.certspan(line.split(' ')).run().success());
        scratch.write(
            "cluster.toml",
            CLUSTER.to_owned() + if name == "retire" { SECOND } else { "" },
        );
        fs::create_dir(scratch.path("certs")).unwrap();
        if !matches!(name, "create" | "import") {
            run("issue --create-ca");
        }
        let command = match name {
            "create" => "issue --create-ca",
            "rekey" => "issue --rekey",
            "retire" => {
                scratch.write("cluster.toml", format!("{CLUSTER}{SECOND}retired = true"));
                "issue"
            }
            "revoke" => "revoke admin",
            "rotate" => {
                run("ca rotate etcd-peer");
                "ca rotate --force"
            }
            "request" => "ca csr etcd",
            _ => {
                run("issue --create-ca -d other");
                "ca import etcd --cert other/ca/etcd/ca.crt --key other/ca/etcd/ca.key"
            }
        };
        copy_folder(scratch.path("certs"), scratch.path("before"));
        let before = snapshot(&scratch.path("certs"));
        let arguments: Vec<_> = command.split(' ').collect();
        let duration = scratch.certspan(&arguments).run().success().elapsed;
        let shape = shape(&snapshot(&scratch.path("certs")));
        let case = Self {
            scratch,
            arguments,
            before,
            shape,
            duration,
        };
        case.reset();
        case
    }

    fn command(&self) -> Command {
        self.scratch.certspan(&self.arguments)
    }

    fn reset(&self) {
        let _ = fs::remove_dir_all(self.scratch.path("certs"));
        copy_folder(self.scratch.path("before"), self.scratch.path("certs"));
    }

    /// Checks what an interruption left, finishes the job, and resets the store.
    fn assert_survived(&self, what: &str) {
        let dir = self.scratch.path("certs");
        let left = snapshot(&dir);
        let has_journal = dir.join(".commit").exists() || dir.join(".discard").exists();
        // Its own rerun is what finishes a rotation's stage. Any other would write again.
        if has_journal && self.arguments[..2.min(self.arguments.len())] != ["ca", "rotate"] {
            assert!(Store::new(&dir).finish_interrupted().unwrap(), "{what}");
        } else if has_journal || left == self.before {
            self.command().run().success();
        }
        let after = snapshot(&dir);
        assert_eq!(shape(&after), self.shape, "{what}");
        for folder in self.before.keys().chain(after.keys()) {
            let is_whole = [&self.before, &after]
                .iter()
                .any(|whole| whole.get(folder) == left.get(folder));
            assert!(is_whole, "{what}: {folder} is neither old nor new");
        }
        self.assert_sound(&after, what);
        self.reset();
    }

    fn assert_sound(&self, after: &Snapshot, what: &str) {
        let keys = |store: &Snapshot, top: &str| -> Vec<(u32, Vec<u8>)> {
            let files = store
                .values()
                .flatten()
                .filter(|(path, _)| path.starts_with(top) && path.ends_with(".key"));
            files.map(|(_, file)| file.clone()).collect()
        };
        assert!(
            keys(&self.before, "ca/")
                .iter()
                .all(|key| keys(after, "ca/").contains(key)),
            "{what}: a CA key is lost"
        );
        assert!(
            keys(after, "").iter().all(|(mode, _)| *mode == 0o600),
            "{what}"
        );
        let store = Store::new(self.scratch.path("certs"));
        if after.contains_key("nodes/cp1") {
            let cluster = Cluster::load(self.scratch.path("cluster.toml")).unwrap();
            let report = certspan::plan(
                &cluster,
                &store.read().unwrap(),
                &IssueOptions::at(Timestamp::now()),
            )
            .unwrap();
            assert!(
                report.ok && report.changes().next().is_none(),
                "{what}: {report}"
            );
        }
    }
}

fn shape(store: &Snapshot) -> Vec<usize> {
    store.values().map(BTreeMap::len).collect()
}

fn each_file_operation_fails_in_turn(case: &Case) {
    require!("strace");
    // On one thread, the Nth call is always the same one.
    let traced = |filter: &str| {
        let strace = Command::new("strace")
            .dir(case.scratch.dir())
            .env("RAYON_NUM_THREADS", "1");
        strace
            .args(["-f", "--seccomp-bpf", "-y", "-o", "trace"])
            .args(filter.split(' '))
            .arg(certspan_binary())
            .args(&case.arguments)
    };
    const CALLS: &str =
        "openat,write,fsync,flock,fchmod,chmod,mkdir,linkat,rename,renameat2,unlinkat";
    traced(&format!("-e trace={CALLS}")).run().success();
    let trace = case.scratch.read("trace");
    case.reset();
    let mut tried = 0;
    for call in CALLS.split(',') {
        let lines = trace
            .lines()
            .filter(|line| line.contains(&format!(" {call}(")));
        for (line, number) in lines.zip(1..).filter(|(line, _)| line.contains("certs")) {
            let outcome = traced(&format!(
                "-e trace={call} -e inject={call}:error=EIO:when={number}"
            ))
            .run();
            assert!(matches!(outcome.code, Some(0 | 2)), "{outcome}");
            assert!(case.scratch.read("trace").contains("INJECTED"), "{line}");
            case.assert_survived(line);
            tried += 1;
        }
    }
    assert!(tried > 20, "{trace}");
    let keys = trace
        .lines()
        .filter(|line| line.contains(".key\"") && line.contains("O_CREAT"));
    keys.for_each(|line| assert!(line.contains("0600"), "{line}"));
}

fn two_hundred_kills(case: &Case) {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..200 {
        let delay = case.duration.mul_f64(random.f64());
        let mut process = case.command().spawn();
        std::thread::sleep(delay);
        process.kill();
        case.assert_survived(&format!("killed after {delay:?}"));
    }
}

fn the_disk_fills_at_each_page(case: &Case) {
    require!(NAMESPACES, "unshare");
    let script = "mkdir -p disk; mount -t tmpfs -o size=512k none disk; cp -a certs disk/
        head -c $((FREE * 4096)) /dev/zero >disk/spare; cat /dev/zero >disk/filler 2>/dev/null || true; rm disk/spare
        status=0; \"$@\" -d disk/certs || status=$?
        rm -rf certs; cp -a disk/certs .; exit $status";
    for free in 0.. {
        let unshare = Command::new("unshare")
            .dir(case.scratch.dir())
            .env("FREE", free.to_string());
        let outcome = unshare
            .args(["-m", "sh", "-ec", script, "sh"])
            .arg(certspan_binary())
            .args(&case.arguments)
            .run();
        if outcome.code == Some(0) {
            assert!(free > 0);
            return case.assert_survived("room enough");
        }
        outcome.exits(2).says("No space left");
        assert!(snapshot(&case.scratch.path("certs")) == case.before);
        case.assert_survived("a full disk");
    }
}

fn two_writers_at_once(case: &Case) {
    let holder = fs::File::open(case.scratch.path("certs")).unwrap();
    holder.lock().unwrap();
    let mut writers = [case.command().spawn(), case.command().spawn()];
    std::thread::sleep(case.duration * 2);
    assert!(
        !case.scratch.path("certs/.staging").exists()
            && writers
                .iter()
                .all(|writer| writer.is_running() || writer.log().contains("locked"))
    );
    drop(holder);
    for outcome in writers.each_mut().map(|writer| writer.wait()) {
        assert!(
            outcome.code == Some(0) || outcome.holds("locked by another certspan"),
            "{outcome}"
        );
    }
    case.command().run().success();
    case.assert_sound(&snapshot(&case.scratch.path("certs")), "two writers");
}

macro_rules! commands {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            let case = Case::new(stringify!($name));
            each_file_operation_fails_in_turn(&case);
            two_hundred_kills(&case);
            the_disk_fills_at_each_page(&case);
            two_writers_at_once(&case);
        }
    )*};
}

commands!(create, rekey, retire, revoke, rotate, request, import);

#[test]
fn a_held_lock_is_refused_and_other_peoples_files_stay() {
    let case = Case::new("rekey");
    let holder = fs::File::open(case.scratch.path("certs")).unwrap();
    holder.lock().unwrap();
    case.command()
        .run()
        .exits(2)
        .says("locked by another certspan");
    drop(holder);

    case.scratch.write("certs/nodes/cp1/notes/mine.txt", "mine");
    fs::set_permissions(
        case.scratch.path("certs/ca/etcd/ca.key"),
        fs::Permissions::from_mode(0o644),
    )
    .unwrap();
    case.command()
        .run()
        .success()
        .says("every user could read this secret");
    assert_eq!(case.scratch.read("certs/nodes/cp1/notes/mine.txt"), "mine");
    let after = snapshot(&case.scratch.path("certs"));
    assert_eq!(after["ca/etcd"], case.before["ca/etcd"]);
    case.scratch.certspan(["issue"]).run().success();
    assert!(after == snapshot(&case.scratch.path("certs")));
}
