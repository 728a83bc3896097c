//! Stores with links, mounts and another owner. The mounts are a lab host's own.

use std::fs;

use certspan_tests::{
    Host, Lab, NAMESPACES, Outcome, certspan_binary, copy_folder, repository, require,
};

use super::crashes::CLUSTER;

struct Site {
    host: Host,
    lab: Lab,
}

impl Site {
    /// A store in `certs`, and a file system of its own at `safe`.
    fn new(cluster: &str) -> Self {
        let lab = Lab::create();
        lab.write("cluster.toml", cluster);
        // Another user may not reach the one that was built.
        fs::copy(certspan_binary(), lab.path("certspan")).unwrap();
        let host = lab.host("installer", &["10.1.0.99/24"]);
        let site = Self { host, lab };
        site.sh("mkdir safe; mount -t tmpfs none safe").success();
        site
    }

    fn issued() -> Self {
        let site = Self::new(CLUSTER);
        site.sh("./certspan issue --create-ca").success();
        site
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Outcome {
        self.host.sh(script).run()
    }

    /// Every name, mode and content, links followed.
    fn listing(&self) -> String {
        let script = "find -L certs safe -printf '%p %m %u\n' -type f -exec cksum {} + | sort";
        self.sh(script).success().stdout
    }

    #[track_caller]
    fn assert_refused(&self, command: &str, words: &str) {
        let before = self.listing();
        self.sh(&format!("./certspan {command}"))
            .exits(2)
            .says(words);
        assert_eq!(self.listing(), before, "{command}");
    }
}

const ROTATION: &str = "for stage in 1 2 3 4; do ./certspan ca rotate --force; done";
const SETTLED: &str = "./certspan plan --check && ./certspan audit && ! find -L certs safe | grep -E 'staging|commit|discard'";

#[test]
fn top_folders_work_as_links_and_mounts() {
    require!(NAMESPACES);
    for layout in [
        "mv certs/ca safe; ln -s ../safe/ca certs/ca",
        "mv certs/nodes safe; mkdir certs/nodes; mount --bind safe/nodes certs/nodes",
        "mv certs/nodes beside; mkdir certs/nodes; mount --bind beside certs/nodes",
        "mv certs/clients beside; ln -s ../beside certs/clients",
        "mv certs safe; ln -s safe/certs certs",
        // As in a container's image, where no folder can be renamed.
        "mv certs lower; mkdir certs safe/upper safe/work
         mount -t overlay none certs -o lowerdir=lower,upperdir=safe/upper,workdir=safe/work,redirect_dir=off",
    ] {
        let site = Site::issued();
        site.sh(layout).success();
        site.sh(ROTATION).success().says("stage 4 of 4");
        site.sh("./certspan revoke cp1").success();
        site.lab.write("cluster.toml", CLUSTER.replace("cp1", "cp2").replace(".11", ".12") + "[[nodes]]\nname = 'cp1'\naddresses = ['127.0.9.11']\nretired = true");
        site.sh("./certspan issue && test ! -e certs/nodes/cp1").success();
        site.sh(SETTLED).success();
    }
}

#[test]
fn no_kill_leaves_a_ca_key_outside_its_file_system() {
    require!(NAMESPACES, "strace");
    let site = Site::issued();
    site.sh("mv certs/ca safe; ln -s ../safe/ca certs/ca; cp -a certs was; cp -a safe/ca safe/was")
        .success();
    for call in [
        "symlink",
        "mkdir",
        "fsync",
        "rename",
        "renameat2",
        "unlinkat",
    ] {
        for number in 1.. {
            let kill = format!(
                "rm -r certs safe/ca; cp -a was certs; cp -a safe/was safe/ca
                 RAYON_NUM_THREADS=1 strace -f -o trace -e trace={call} -e inject={call}:signal=KILL:when={number} ./certspan ca rotate etcd"
            );
            if site.sh(&kill).code == Some(0) {
                assert!(number > 1, "no {call}");
                break;
            }
            // `find` follows no link, so it stays on the store's own file system.
            site.sh("! find certs -name ca.key -o -name next.key | grep .")
                .success();
            site.sh(&format!(
                "./certspan issue && cmp safe/was/etcd/ca.key certs/ca/etcd/ca.key && {SETTLED}"
            ))
            .success();
        }
    }
}

#[test]
fn a_change_waits_for_the_file_system_that_holds_part_of_it() {
    require!(NAMESPACES, "strace");
    let site = Site::issued();
    let mount = "mount --bind safe/ca certs/ca";
    site.sh(&format!("mv certs/ca safe; mkdir certs/ca; {mount}"))
        .success();
    site.sh("strace -f -o trace -e trace=renameat2 -e inject=renameat2:signal=KILL ./certspan ca rotate etcd").failure();
    site.sh("umount certs/ca; ./certspan issue --create-ca")
        .exits(2)
        .says("mount the file system");
    site.sh(&format!("{mount}; ./certspan issue"))
        .success()
        .says("stage 1 of 4");
    site.sh(SETTLED).success();
}

#[test]
fn what_cannot_work_is_refused_before_any_write() {
    require!(NAMESPACES);
    let link = |path: &str| format!("mv certs/{path} safe/it; ln -s $PWD/safe/it certs/{path}");
    let mount =
        |path: &str| format!("cp -a certs/{path} safe/it; mount --bind safe/it certs/{path}");
    let (is_link, is_mount) = ("it is a symbolic link", "it is a mount");
    for (layout, command, words) in [
        (
            link("ca/etcd/ca.key"),
            "ca rotate",
            "link or mount `ca` itself",
        ),
        (link("ca/etcd/ca.key"), "ca csr etcd", is_link),
        (link("ca/etcd"), "ca rotate", is_link),
        (link("nodes/cp1/peer.key"), "issue --rekey", is_link),
        (link("nodes/cp1/ca.crl"), "revoke admin", is_link),
        (link("state.json"), "revoke admin", is_link),
        (mount("ca/etcd/ca.key"), "ca rotate", is_mount),
        (mount("nodes/cp1"), "revoke admin", is_mount),
        (mount("state.json"), "revoke admin", is_mount),
        (
            mount("nodes") + "; mount -o remount,bind,ro certs/nodes",
            "revoke admin",
            "cannot be written",
        ),
        (
            link("ca") + "; mv safe/it safe/away",
            "issue --create-ca",
            "which is not there",
        ),
        (
            link("ca/etcd") + "; mv safe/it safe/away",
            "issue --create-ca",
            "which is not there",
        ),
    ] {
        let site = Site::issued();
        site.sh(&layout).success();
        site.assert_refused(command, words);
    }
}

#[test]
fn a_linked_key_stays_a_link_through_all_that_does_not_move_it() {
    require!(NAMESPACES);
    let site = Site::issued();
    let script = "for key in ca/etcd/ca.key nodes/cp1/peer.key; do mv certs/$key safe; ln -s $PWD/safe/${key##*/} certs/$key; done
        ./certspan issue --renew; ./certspan revoke admin; test -L certs/ca/etcd/ca.key -a -L certs/nodes/cp1/peer.key";
    site.sh(script).success();
    // The refusal's own advice.
    site.sh("cp -aL certs/ca safe/ca; rm -r certs/ca; ln -s ../safe/ca certs/ca")
        .success();
    site.sh(&format!("{ROTATION}; {SETTLED}")).success();
}

#[test]
fn a_ca_key_that_is_kept_apart_gets_no_first_copy_outside() {
    require!(NAMESPACES);
    let site = Site::new(&CLUSTER.replace("'etcd'", "'kubeadm'"));
    site.sh("mkdir certs safe/ca; ln -s ../safe/ca certs/ca")
        .success();
    site.assert_refused(
        "issue --create-ca",
        "nodes/cp1/pki/ca.key: it would be a copy",
    );
    site.sh("mkdir safe/nodes; ln -s ../safe/nodes certs/nodes; ./certspan issue --create-ca")
        .success();
    site.sh(&format!("{ROTATION}; ! find certs -name ca.key | grep ."))
        .success();
}

#[test]
fn roots_run_leaves_the_store_its_owners() {
    require!(NAMESPACES, "setpriv", "strace");
    if !rustix::process::geteuid().is_root() {
        require!("root");
    }
    let site = Site::issued();
    site.sh("chmod 755 .; chmod 644 cluster.toml; chown -R 4242:4243 certs")
        .success();
    let as_user = |user: u32, words: &str| {
        site.sh(&format!(
            "setpriv --reuid {user} --regid 4243 --clear-groups ./certspan {words}"
        ))
    };
    site.lab.write(
        "cluster.toml",
        format!("clients = [{{ name = 'bob' }}]\n{CLUSTER}"),
    );
    site.sh("./certspan ca rotate; ./certspan ca csr etcd; rm -r certs/clients; ./certspan issue")
        .success();
    site.sh("! find certs ! -uid 4242 -o ! -gid 4243 | grep .")
        .success();
    as_user(4242, "ca rotate --force").success();

    // The owner can clear up and finish after root was killed.
    for call in ["fsync", "renameat2"] {
        site.sh(&format!(
            "strace -f -o trace -e trace={call} -e inject={call}:signal=KILL ./certspan revoke bob"
        ))
        .failure();
        as_user(4242, "issue").success();
    }
    site.sh("chmod -R g+rwX certs").success();
    let before = site.listing();
    as_user(4244, "revoke bob")
        .exits(2)
        .says("belongs to user 4242");
    assert_eq!(site.listing(), before);

    site.sh("chmod -R g-rwx certs; chown 0 certs/ca/etcd/ca.key")
        .success();
    as_user(4242, "issue")
        .exits(2)
        .says("`chown` it to the store's owner");
    site.sh("chown 4242 certs/ca/etcd/ca.key").success();
    as_user(4242, "issue").success();
}

#[test]
fn a_store_that_the_first_release_left_wedged_recovers() {
    require!(NAMESPACES);
    let site = Site::new("");
    copy_folder(
        repository().join("testdata/stores-0.1.0/wedged"),
        site.lab.dir(),
    );
    // git keeps no modes, and the journal names them.
    site.sh(
        "find certs -type f -exec chmod 644 {} +; find certs -name '*.key' -exec chmod 600 {} +
             cp certs/.commit/ca/etcd/next.key next; mv certs/ca safe; ln -s ../safe/ca certs/ca",
    )
    .success();
    site.sh("./certspan plan --check")
        .exits(1)
        .says("interrupted");
    site.sh("./certspan issue")
        .success()
        .says("is finished now")
        .says("Restart");
    site.sh("cmp next safe/ca/etcd/next.key; ./certspan ca status")
        .success()
        .says("stage 1");
    site.sh(&format!(
        "for stage in 2 3 4; do ./certspan ca rotate --force; done; {SETTLED}"
    ))
    .success();
}
