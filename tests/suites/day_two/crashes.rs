//! Every command that writes a store, cut short in every way.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use certspan::{Cluster, IssueOptions, Store, Timestamp};
use certspan_tests::{Scratch, require};

use super::interrupt::{IDENTITY, Job, Writer, in_every_way};
use crate::keys::{encrypt_to, new_identity, plain_keys_in};

/// By folder, then by path: each file's mode and content.
pub type Snapshot = BTreeMap<String, BTreeMap<String, (u32, Vec<u8>)>>;

fn opened(store: &Path) -> Store {
    Store::new(store).identity_file(store.with_file_name(IDENTITY.1))
}

pub fn snapshot(store: &Path) -> Snapshot {
    let mut folders = Snapshot::new();
    for (path, bytes) in opened(store).read().unwrap().iter() {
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

pub const CLUSTER: &str = "version = 1\nname = 'lab'\nprofile = 'etcd'\nnetworks = [{ name = 'a', cidr = '127.0.9.0/24' }]\n\
                       [[nodes]]\nname = 'cp1'\naddresses = ['127.0.9.11']\n";
const SECOND: &str = "[[nodes]]\nname = 'cp2'\naddresses = ['127.0.9.12']\n";

/// A command, the store that it starts from, and the shape of the store that it leaves.
struct Case {
    job: Job,
    before: Snapshot,
    shape: Vec<usize>,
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
        let encrypt = || encrypt_to(&scratch, &[&new_identity(&scratch, IDENTITY.1)]);
        if name == "encrypted" {
            encrypt();
        }
        if !matches!(name, "create" | "import" | "adopt") {
            run("issue --create-ca");
        }
        let command = match name {
            "create" => "issue --create-ca",
            "rekey" | "encrypted" => "issue --rekey",
            "encrypt" => {
                encrypt();
                "issue"
            }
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
            "adopt" => {
                scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'kubeadm'"));
                run("issue --create-ca -d other");
                for (ca, place) in [("front-proxy", "front-proxy-ca"), ("etcd", "etcd/ca")] {
                    let key = scratch.read(format!("other/ca/{ca}/ca.key"));
                    scratch.write(format!("other/nodes/cp1/pki/{place}.key"), key);
                }
                "ca import --from other/nodes/cp1"
            }
            _ => {
                run("issue --create-ca -d other");
                "ca import etcd --cert other/ca/etcd/ca.crt --key other/ca/etcd/ca.key"
            }
        };
        let before = snapshot(&scratch.path("certs"));
        let job = Job::tried(scratch, command);
        let shape = shape(&snapshot(&job.scratch.path("certs")));
        job.reset();
        Self { job, before, shape }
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
        let store = opened(&self.job.scratch.path("certs"));
        if after.contains_key("nodes/cp1") {
            let cluster = Cluster::load(self.job.scratch.path("cluster.toml")).unwrap();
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

impl Writer for Case {
    fn job(&self) -> &Job {
        &self.job
    }

    fn assert_survived(&self, what: &str) {
        let dir = self.job.scratch.path("certs");
        let left = snapshot(&dir);
        // Not even a journal that was cut short may hold a key that was not plain before.
        let is_encrypted = self.job.scratch.path(IDENTITY.1).exists();
        if is_encrypted && plain_keys_in(&self.job.scratch.path("before")).is_empty() {
            assert_eq!(plain_keys_in(&dir), [""; 0], "{what}");
        }
        let has_journal = dir.join(".commit").exists() || dir.join(".discard").exists();
        // Its own rerun is what finishes a rotation's stage. Any other would write again.
        if has_journal && self.job.arguments[..2.min(self.job.arguments.len())] != ["ca", "rotate"]
        {
            assert!(Store::new(&dir).finish_interrupted().unwrap(), "{what}");
        } else if has_journal || left == self.before {
            self.job.command().run().success();
        }
        let after = snapshot(&dir);
        assert_eq!(shape(&after), self.shape, "{what}");
        assert!(!is_encrypted || plain_keys_in(&dir).is_empty(), "{what}");
        for folder in self.before.keys().chain(after.keys()) {
            let is_whole = [&self.before, &after]
                .iter()
                .any(|whole| whole.get(folder) == left.get(folder));
            assert!(is_whole, "{what}: {folder} is neither old nor new");
        }
        self.assert_sound(&after, what);
    }

    fn assert_refused_cleanly(&self) {
        assert!(snapshot(&self.job.scratch.path("certs")) == self.before);
    }

    fn race(&self) {
        let job = &self.job;
        let holder = fs::File::open(job.scratch.path("certs")).unwrap();
        holder.lock().unwrap();
        let mut writers = [job.command().spawn(), job.command().spawn()];
        std::thread::sleep(job.duration * 2);
        assert!(
            !job.scratch.path("certs/.staging").exists()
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
        job.command().run().success();
        self.assert_sound(&snapshot(&job.scratch.path("certs")), "two writers");
    }
}

fn shape(store: &Snapshot) -> Vec<usize> {
    store.values().map(BTreeMap::len).collect()
}

macro_rules! commands {
    ($($(#[$attribute:meta])? $name:ident),*) => {$(
        #[test]
        $(#[$attribute])?
        fn $name() {
            in_every_way(&Case::new(stringify!($name)));
        }
    )*};
}

commands!(
    rekey,
    rotate,
    #[ignore = "slow"]
    create,
    #[ignore = "slow"]
    retire,
    #[ignore = "slow"]
    revoke,
    #[ignore = "slow"]
    request,
    #[ignore = "slow"]
    import,
    #[ignore = "slow"]
    adopt
);

#[test]
#[ignore = "slow"]
fn rekey_in_an_encrypted_store() {
    require!("age-keygen");
    in_every_way(&Case::new("encrypted"));
}

#[test]
#[ignore = "slow"]
fn encrypt_a_plain_store() {
    require!("age-keygen");
    in_every_way(&Case::new("encrypt"));
}

#[test]
fn a_held_lock_is_refused_and_other_peoples_files_stay() {
    let case = Case::new("rekey");
    let holder = fs::File::open(case.job.scratch.path("certs")).unwrap();
    holder.lock().unwrap();
    case.job
        .command()
        .run()
        .exits(2)
        .says("locked by another certspan");
    drop(holder);

    case.job
        .scratch
        .write("certs/nodes/cp1/notes/mine.txt", "mine");
    fs::set_permissions(
        case.job.scratch.path("certs/ca/etcd/ca.key"),
        fs::Permissions::from_mode(0o644),
    )
    .unwrap();
    case.job
        .command()
        .run()
        .success()
        .says("every user could read this secret");
    assert_eq!(
        case.job.scratch.read("certs/nodes/cp1/notes/mine.txt"),
        "mine"
    );
    let after = snapshot(&case.job.scratch.path("certs"));
    assert_eq!(after["ca/etcd"], case.before["ca/etcd"]);
    case.job.scratch.certspan(["issue"]).run().success();
    assert!(after == snapshot(&case.job.scratch.path("certs")));
}
