//! A store that is encrypted with age, beside real git and age.

use certspan::{Cluster, Inventory, IssueOptions, Store, Timestamp};
use certspan_tests::{Scratch, require};

use super::desk::Desk;
use super::{CLUSTER, encrypt_to, new_identity, plain_keys_in, shows_a_key, tree};

const PASSWORD: &str = "proxy-password-5d1c";

/// A desk with no identity, one with Ann's, and her recipient.
fn set_up(scratch: &Scratch, profile: &str) -> (Desk, Desk, String) {
    let stranger = Desk::new(scratch);
    let proxy =
        format!("proxy.https = 'http://me:{PASSWORD}@proxy.example:3128'\nproxy.no-proxy = '*'\n");
    scratch.write(
        "cluster.toml",
        CLUSTER.replace("'etcd'", &format!("'{profile}'")) + &proxy,
    );
    let ann = stranger.with([("CERTSPAN_AGE_KEY_FILE", scratch.path("ann"))]);
    (stranger, ann, new_identity(scratch, "ann"))
}

#[test]
fn it_survives_a_commit_a_clone_and_an_issue_with_small_diffs() {
    require!("age", "git");
    let scratch = Scratch::new();
    let (stranger, ann, recipient) = set_up(&scratch, "kubeadm");
    encrypt_to(&scratch, &[&recipient]);
    stranger
        .run("issue --create-ca")
        .success()
        .says("certspan export node NAME DIR");
    assert_eq!(ann.format(), 2);
    ann.idle("issue").success().says("nothing to change");
    let commit = "git add cluster.toml certs; git -c user.name=ci -c user.email=ci@example.com commit -qm store";
    ann.sh(&format!("git init -q; {commit}; git clone -q . clone"))
        .success();

    let in_clone = |script: &str| ann.sh(&format!("cd clone; {script}")).success();
    in_clone("certspan audit --fail-on warning; certspan plan --check");
    assert_eq!(
        in_clone("certspan issue >../log; git status --porcelain").stdout,
        ""
    );
    let changed = in_clone("certspan issue --renew >../log; git diff --numstat").stdout;
    assert!(
        changed.contains("1\t1\tcerts/nodes/cp1/admin.conf") && !changed.contains(".key"),
        "{changed}"
    );
    in_clone(&format!(
        "{commit}; certspan issue --rekey; certspan ca rotate; certspan ca csr etcd; {commit}"
    ));
    let history = in_clone("git log -p --text -- certs").stdout;
    assert!(
        history.contains("BEGIN AGE")
            && history.contains("BEGIN CERTIFICATE")
            && !history.contains(PASSWORD)
    );

    // age itself opens what `export` gives, also inside a kubeconfig.
    ann.sh(
        "certspan export node cp1 out
         age -d -i ann certs/nodes/cp1/pki/sa.key | cmp - out/pki/sa.key
         key() { sed -n 's/.*client-key-data: //p' $1 | base64 -d; }
         key out/admin.conf >admin.key; key certs/nodes/cp1/admin.conf | age -d -i ann | cmp - admin.key
         certspan export secrets >secrets.yaml",
    )
    .success();
    ann.report("audit out -f cluster.toml")
        .assert_findings(&[], &[]);
    // The search does find what it looks for.
    assert!(plain_keys_in(&scratch.path("out")).contains(&"admin.conf".into()));
    assert!(shows_a_key(scratch.read("secrets.yaml").as_bytes()));
    ann.refuses("export node cp1 absent/../certs/plain", "inside the store");
}

#[test]
fn readers_do_without_the_identity_and_say_so() {
    require!("age");
    for profile in ["kubeadm", "openshift-etcd", "etcd"] {
        let scratch = Scratch::new();
        let (stranger, ann, recipient) = set_up(&scratch, profile);
        encrypt_to(&scratch, &[&recipient]);
        scratch.edit(
            "cluster.toml",
            "nodes = [",
            "nodes = [{ name = 'cp2', addresses = ['10.1.0.12'] }, ",
        );
        ann.run("issue --create-ca").success();
        for command in ["audit", "plan --check", "ca status"] {
            let report = stranger.report(command);
            assert!(
                report.outcome.code == Some(0) && report.outcome.holds("names an identity file"),
                "{report}"
            );
            let opened = ann.report(command);
            assert!(
                report.json["findings"] == opened.json["findings"]
                    && !opened.outcome.holds("encrypted"),
                "{report}"
            );
        }
        let by_path = stranger.report("audit certs");
        assert!(
            by_path.outcome.code == Some(0) && by_path.outcome.holds("encrypted with age"),
            "{by_path}"
        );
        scratch.edit(
            "cluster.toml",
            "name = 'cp2',",
            "name = 'cp2', hostnames = ['two.example'],",
        );
        assert_eq!(
            stranger.report("plan").json["actions"],
            ann.report("plan").json["actions"]
        );
        assert!(
            !tree(&ann.store)
                .values()
                .any(|bytes| String::from_utf8_lossy(bytes).contains(PASSWORD))
        );
    }
}

#[test]
fn no_writer_takes_a_key_that_it_cannot_open_for_a_lost_one() {
    require!("age");
    let scratch = Scratch::new();
    let (stranger, ann, recipient) = set_up(&scratch, "etcd");
    encrypt_to(&scratch, &[&recipient]);
    ann.run("issue --create-ca").success();
    for command in [
        "issue",
        "revoke admin",
        "ca rotate",
        "ca csr etcd",
        "export secrets",
        "export node cp1 out",
    ] {
        stranger.refuses(command, "set CERTSPAN_AGE_KEY_FILE");
    }
    new_identity(&scratch, "bob");
    let secret = scratch.read("bob").lines().last().unwrap().to_owned();
    for (file, cause) in [
        ("bob", "no identity in bob is a recipient's"),
        ("absent", "cannot read absent"),
        ("cluster.toml", "holds no AGE-SECRET-KEY line"),
        (&secret, "holds an identity, and not a path"),
    ] {
        stranger
            .with([("CERTSPAN_AGE_KEY_FILE", file)])
            .refuses("issue", cause);
    }
    let cluster = Cluster::load(scratch.path("cluster.toml")).unwrap();
    let options = IssueOptions::at(Timestamp::now());
    let error =
        certspan::issue(&cluster, &Inventory::load(&ann.store).unwrap(), &options).unwrap_err();
    assert!(error.to_string().contains("encrypted with age"), "{error}");
    let opened = Store::new(&ann.store)
        .identity_file(scratch.path("ann"))
        .read()
        .unwrap();
    assert!(
        certspan::issue(&cluster, &opened, &options)
            .unwrap()
            .report
            .ok
    );

    // A folder that was copied as it is stored.
    ann.sh("cp -a certs/nodes/cp1 installed").success();
    let copied = ann.report("audit installed");
    assert_eq!(copied.codes("error"), ["key-encrypted"; 3], "{copied}");
    copied.findings("key-encrypted")[0].has("fix", "certspan export node");

    ann.sh("sed -i 5d certs/nodes/cp1/peer.key").success();
    ann.refuses("issue", "nodes/cp1/peer.key: its encrypted text is damaged");
    let damaged = ann.report("audit");
    assert_eq!(damaged.codes("error"), ["file-damaged"], "{damaged}");
    ann.sh("rm certs/nodes/cp1/peer.key; certspan issue; certspan audit")
        .success();

    encrypt_to(&scratch, &[&secret]);
    ann.refuses("issue", "holds an identity");
    encrypt_to(&scratch, &[&recipient[..recipient.len() - 1]]);
    ann.refuses("issue", "is mistyped");
}

#[test]
fn a_plain_store_converts_and_recipients_come_and_go() {
    require!("age");
    let scratch = Scratch::new();
    let (stranger, ann, first) = set_up(&scratch, "kubeadm");
    let (bob, second) = (
        stranger.with([("SOPS_AGE_KEY_FILE", "bob")]),
        new_identity(&scratch, "bob"),
    );
    ann.sh(&format!(
        "certspan issue --create-ca; echo mine | age -a -r {second} >certs/ca/etcd/notes.age"
    ))
    .success();
    let files = || {
        let mut files = tree(&ann.store);
        files.retain(|path, _| path.contains('/'));
        files
    };
    let (plain, unstated) = (files(), scratch.read("cluster.toml"));

    encrypt_to(&scratch, &[&first]);
    assert_eq!(stranger.report("audit").codes("error"), ["key-exposed"]);
    stranger
        .idle("plan --check")
        .exits(1)
        .says("encrypted to 1 recipient");
    stranger.refuses("issue", "would be lost");
    bob.refuses("issue", "no identity in bob is among them");
    let converted = ann.report("issue");
    converted
        .finding("key-exposed")
        .is("warning")
        .says("git's history");
    assert!(
        converted.list("steps").is_empty() && plain_keys_in(&ann.store).is_empty(),
        "{converted}"
    );

    encrypt_to(&scratch, &[&first, &second]);
    ann.report("issue").assert_clean();
    encrypt_to(&scratch, &[&second, &first, &second]);
    bob.idle("issue").success();
    encrypt_to(&scratch, &[&second]);
    ann.refuses("issue", "would be lost");
    bob.report("issue")
        .finding("key-exposed")
        .says("a removed recipient")
        .says(&first);
    ann.refuses("issue", "is a recipient's");
    ann.sh("for key in $(find certs -name '*.key'); do age -d -i ann $key && exit 1; done; exit 0")
        .success();

    // A node's own files are put back, as in a restore.
    bob.sh("certspan export node cp1 out; cp out/admin.conf certs/nodes/cp1")
        .success();
    bob.report("audit")
        .finding("key-exposed")
        .says("nodes/cp1/admin.conf");
    scratch.write("cluster.toml", &unstated);
    bob.run("issue").success();
    assert_eq!(plain_keys_in(&ann.store), [""; 0]);
    bob.sh("rm certs/state.json").success();
    bob.refuses("issue", "says to whom");

    encrypt_to(&scratch, &[]);
    bob.run("issue")
        .success()
        .says("leaves the store's keys in plain");
    assert!(files() == plain && ann.format() == 1);
}
