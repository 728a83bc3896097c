//! Each printed fix is followed. It must end clean, with the CAs and the service-account key kept.

use certspan_tests::{
    Command, Finding, NAMESPACES, Scratch, certspan_binary, copy_folder, require,
};

use super::bench::Bench;
use super::kubeadm::{RESIGN, kubeadm};

/// A finding's code, the script that causes it, words of its fix, and the script that does what
/// they say. In that script, `quoted N` runs the fix's Nth command, and `import N STEM` fills
/// in its placeholders first.
type Case = (&'static str, &'static str, &'static str, &'static str);

/// `$backup` is the folder as it was. `again CA OPTIONS...` signs a root again, with its own key.
fn script(bench: &Bench, backup: &Scratch, finding: Option<Finding>, script: &str) {
    let prelude = r#"
        certspan() { "$binary" "$@"; }
        quoted() { eval "eval \"\$command$1\""; }
        import() { eval "$(eval "echo \"\$command$1\"" | sed "s|NAME|etcd|; s|FILE|$2.crt|; s|FILE|$2.key|")"; }
        again() { ca=$1; shift; openssl x509 -in $ca.crt -key $ca.key -days 3650 -out new "$@"; mv new $ca.crt; }
        encrypt() { openssl pkey -in $1 -aes256 -passout pass:sesame -out new; cat new > $1; rm new; }
        rekey() { openssl genpkey -algorithm ec -pkeyopt group:P-256 -out $1; chmod 600 $1; }
        openssl() {
            case "$*" in "pkey -in "*) set -- "$@" -passin pass:sesame;; esac
            command openssl "$@"
        }"#;
    let commands = finding.iter().flat_map(|finding| finding.quoted_in_fix());
    Command::new("sh")
        .args(["-ec", &format!("{prelude}\n{RESIGN}\n{script}")])
        .dir(bench.dir())
        .env("binary", certspan_binary())
        .env("backup", backup.dir())
        .envs((1..).map(|n| format!("command{n}")).zip(commands))
        .run()
        .success();
}

/// `keys` must hold the same keys at the end as at the start.
fn follow(sound: &Scratch, audit: &str, keys: &str, cases: &[Case]) {
    let public_halves = |scratch: &Scratch| {
        let script = format!("for key in {keys}; do openssl pkey -in $key -pubout; done");
        let sh = Command::new("sh").args(["-ec", &script]);
        sh.dir(scratch.dir()).run().success().stdout
    };
    let before = public_halves(sound);
    for (code, damage, words, repair) in cases {
        println!("{code}: {damage}");
        let bench = Bench::empty();
        copy_folder(sound.dir(), bench.dir());
        script(&bench, sound, None, damage);
        let report = bench.audit(audit);
        let findings = report.findings(code);
        let mut fitting = findings.iter().filter(|f| f.text("fix").contains(words));
        let finding = fitting.next();
        assert!(finding.is_some(), "no {code} says {words:?}\n{report}");
        script(&bench, sound, finding.copied(), repair);
        let report = bench.audit(audit);
        assert!(report.assert_clean().findings(code).is_empty(), "{report}");
        assert_eq!(public_halves(&bench), before);
    }
}

/// kubeadm's files, in `pki` and beside it.
fn kubeadm_folder() -> Scratch {
    let (made, folder) = (Scratch::new(), Scratch::new());
    kubeadm(&made, "a", "10.1.0.11");
    copy_folder(made.path("a/etc/kubernetes"), folder.dir());
    folder
}

#[test]
fn kubeadms_files_are_mended() {
    require!("kubeadm", "openssl", NAMESPACES);
    let folder = kubeadm_folder();
    folder.write(
        "cluster.toml",
        "version = 1\nname = 'lab'\nprofile = 'kubeadm'\n\
         networks = [{ name = 'machine', cidr = '10.1.0.0/24' }]\n\
         nodes = [{ name = 'a', addresses = ['10.1.0.11'] }]",
    );
    let keys = "pki/*ca.key pki/etcd/ca.key pki/sa.key";
    follow(&folder, ". -f cluster.toml", keys, KUBEADM);
}

const KUBEADM: &[Case] = &[
    (
        "ca-constraint",
        "cd pki; again etcd/ca $(with 'nameConstraints=permitted;DNS:b')",
        "signed again with room for it, with the same name and key",
        "cd pki; again etcd/ca -clrext $(with 'basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign')",
    ),
    (
        "weak-signature",
        "cd pki; resign apiserver ca -sha1",
        "the same CA sign it again, with SHA-256",
        "cd pki; resign apiserver ca -sha256",
    ),
    (
        "verifiers-differ",
        "cd pki; resign apiserver ca -sha512",
        "reissue it with SHA-256",
        "cd pki; resign apiserver ca -sha256",
    ),
    (
        "san-surplus",
        "cd pki; resign etcd/peer etcd/ca $(with subjectAltName=DNS:a,IP:10.1.0.11,IP:10.1.0.5)",
        "if anything still dials that, declare it",
        "echo '\nshared = [{ name = \"vip\", service = \"kubelet\", addresses = [\"10.1.0.5\"] }]' >> cluster.toml",
    ),
    (
        "name-illegal",
        "cd pki; resign etcd/peer etcd/ca $(with subjectAltName=DNS:a,IP:10.1.0.11,DNS:a.test.)",
        "without a last dot",
        "cd pki; resign etcd/peer etcd/ca $(with subjectAltName=DNS:a,IP:10.1.0.11,DNS:a.test)",
    ),
    (
        "usage-missing",
        "cd pki; resign etcd/peer etcd/ca $(with extendedKeyUsage=serverAuth)",
        "from the same CA, with clientAuth added",
        "cd pki; resign etcd/peer etcd/ca $(with extendedKeyUsage=serverAuth,clientAuth)",
    ),
    (
        "outlives-ca",
        "cd pki; resign etcd/peer etcd/ca -days 4000",
        "signed again for longer, with the same name and key",
        "cd pki; again etcd/ca -days 5000",
    ),
    (
        "cert-malformed",
        "cd pki; resign apiserver ca -set_serial -7",
        "reissue it from the same CA",
        "cd pki; resign apiserver ca",
    ),
    (
        "cert-malformed",
        "cd pki; again etcd/ca -set_serial -7",
        "with the same name and key",
        "cd pki; again etcd/ca -set_serial 7",
    ),
    (
        "chain-order",
        "cd pki; cat etcd/ca.crt ca.crt > new; mv new ca.crt",
        "move certificate 2 to the top",
        "cd pki; cat $backup/pki/ca.crt etcd/ca.crt > ca.crt",
    ),
    (
        "key-mismatch",
        "mv pki/apiserver.key pki/spare.key; rekey pki/apiserver.key",
        "pki/spare.key is its key",
        "quoted 1",
    ),
    (
        "key-mismatch",
        "cd pki/etcd; mv peer.key x; mv server.key peer.key; mv x server.key",
        "swap them back",
        "cd pki/etcd; mv peer.key x; mv server.key peer.key; mv x server.key",
    ),
    (
        "key-mismatch",
        "rekey pki/ca.key",
        "restore that one; a new one would cut off",
        "cp $backup/pki/ca.key pki",
    ),
    (
        "key-mismatch",
        "mv pki/ca.key pki/spare.key; rekey pki/ca.key",
        "pki/spare.key is its key",
        "quoted 1",
    ),
    // The key that fits is at hand, but the certificate is the stranger: its key must stay.
    (
        "key-mismatch",
        "cp pki/front-proxy-ca.crt pki/etcd/ca.crt",
        "see which of them differs",
        "cp $backup/pki/etcd/ca.crt pki/etcd",
    ),
    // The public key that was there may still have tokens in use.
    (
        "key-mismatch",
        "openssl pkey -in pki/apiserver.key -pubout | head -c -1 > pki/sa.pub",
        "keeps the tokens in use valid",
        "quoted 1; test $(grep -c '^-----BEGIN' pki/sa.pub) = 2",
    ),
    // A server may know its key by a link, and must go on owning it.
    (
        "key-encrypted",
        "encrypt pki/ca.key; ln pki/ca.key .link",
        "if a server needs it",
        "quoted 1; test pki/ca.key -ef .link",
    ),
    (
        "key-exposed",
        "chmod 644 admin.conf",
        "issue a new key and certificate from the same CA",
        "quoted 1",
    ),
    (
        "key-exposed",
        "chmod 644 pki/ca.key",
        "replace the CA in stages",
        "quoted 1",
    ),
    (
        "key-exposed",
        "chmod 644 pki/sa.key",
        "trust the old and the new public key",
        "quoted 1",
    ),
    (
        "key-exposed",
        "chmod 640 pki/etcd/peer.key",
        "unless a server reads it through that group",
        "quoted 1",
    ),
    (
        "file-damaged",
        "sed -i 's/^/  /' pki/ca.crt",
        "remove the indentation",
        "sed -i 's/^ *//' pki/ca.crt",
    ),
    (
        "file-damaged",
        ": > pki/ca.key",
        "do not make a new CA",
        "cp $backup/pki/ca.key pki",
    ),
    (
        "file-damaged",
        "sed -i 2d pki/sa.key",
        "do not make a new key",
        "cp $backup/pki/sa.key pki",
    ),
    (
        "file-damaged",
        ": > pki/sa.pub",
        "derive it from the private key",
        "openssl pkey -in pki/sa.key -pubout > pki/sa.pub",
    ),
    (
        "file-missing",
        "rm pki/etcd/ca.crt",
        "do not make a new CA",
        "cp $backup/pki/etcd/ca.crt pki/etcd",
    ),
    (
        "file-missing",
        "rm pki/sa.key",
        "do not make a new key",
        "cp -p $backup/pki/sa.key pki",
    ),
    (
        "file-missing",
        "rm pki/etcd/peer.key",
        "issue a new key and certificate from the same CA",
        "cd pki; rekey etcd/peer.key; resign etcd/peer etcd/ca",
    ),
];

/// A store of the kubeadm profile, for three nodes.
fn store() -> Scratch {
    let store = Scratch::new();
    let init = "init --profile kubeadm --node a=10.1.0.11 --node b=10.1.0.12 --node c=10.1.0.13";
    store.certspan(init.split(' ')).run().success();
    store.certspan(["issue", "--create-ca"]).run().success();
    store
}

#[test]
fn the_stores_files_are_mended() {
    require!("openssl");
    let keys = "certs/ca/*/ca.key certs/keys/*/private.key certs/nodes/*/pki/[cs]a.key";
    follow(&store(), "", keys, STORE);
}

/// Signs b's peer certificate again behind certspan's back.
macro_rules! peer {
    ($options:literal) => {
        concat!(
            "cd certs; resign nodes/b/pki/etcd/peer ca/etcd/ca ",
            $options
        )
    };
}

const ISSUE: &str = "run `certspan issue`";

const STORE: &[Case] = &[
    ("weak-signature", peer!("-sha1"), ISSUE, "quoted 1"),
    ("cert-malformed", peer!("-set_serial -7"), ISSUE, "quoted 1"),
    ("verifiers-differ", peer!("-sha512"), "--rekey --only b", "quoted 1"),
    ("usage-missing", peer!("$(with extendedKeyUsage=serverAuth)"), ISSUE, "quoted 1"),
    ("san-surplus", peer!("$(with subjectAltName=DNS:b,IP:10.1.0.12,IP:10.1.0.5)"), ISSUE, "quoted 1"),
    ("name-illegal", peer!("$(with subjectAltName=DNS:b,IP:10.1.0.12,DNS:b.test.)"), ISSUE, "quoted 1"),
    (
        "outlives-ca",
        peer!("-days 4000"),
        "signed again for longer",
        "cp certs/ca/etcd/ca.* .; again ca -days 5000; import 1 ca; quoted 2",
    ),
    (
        "ca-constraint",
        "again certs/ca/etcd/ca $(echo extendedKeyUsage=clientAuth > extensions; echo -extfile extensions)
         for node in a b c; do cp certs/ca/etcd/ca.crt certs/nodes/$node/pki/etcd; done",
        "signed again without this restriction",
        "import 1 $backup/certs/ca/etcd/ca; quoted 2",
    ),
    (
        "chain-order",
        "cd certs/nodes/b/pki; cat ca.crt apiserver.crt > new; mv new apiserver.crt",
        ISSUE,
        "quoted 1",
    ),
    ("key-mismatch", "rekey certs/nodes/b/pki/apiserver.key", ISSUE, "quoted 1"),
    ("key-mismatch", "rekey certs/nodes/b/pki/ca.key", ISSUE, "quoted 1"),
    (
        "key-mismatch",
        "cd certs/nodes/a/pki; rekey sa.key; openssl pkey -in sa.key -pubout > sa.pub",
        ISSUE,
        "quoted 1",
    ),
    // `issue` would spread the store's key over the one that all nodes sign with.
    (
        "key-mismatch",
        "rekey certs/keys/service-account/private.key",
        "put theirs in keys/service-account/private.key before anything is issued",
        "cp certs/nodes/a/pki/sa.key certs/keys/service-account/private.key; certspan issue",
    ),
    (
        "file-missing",
        "rekey certs/keys/service-account/private.key; rm certs/nodes/*/pki/sa.key",
        "put theirs in keys/service-account/private.key before anything is issued",
        "cp $backup/certs/nodes/a/pki/sa.key certs/keys/service-account/private.key; certspan issue",
    ),
    ("key-encrypted", "encrypt certs/nodes/b/pki/apiserver.key", ISSUE, "quoted 1"),
    ("key-encrypted", "encrypt certs/nodes/b/pki/sa.key", ISSUE, "quoted 1"),
    ("key-exposed", "chmod 644 certs/nodes/b/admin.conf", "run `certspan revoke b`", "quoted 1; quoted 2"),
    ("key-exposed", "chmod 644 certs/ca/etcd/ca.key", "replace the CA in stages", "quoted 1"),
    ("key-exposed", "chmod 644 certs/nodes/b/pki/sa.key", "replace it in stages", "quoted 1"),
    ("file-damaged", ": > certs/nodes/b/pki/ca.crt", ISSUE, "quoted 1"),
    (
        "file-damaged",
        "sed -i 2d certs/ca/etcd/ca.key",
        "do not make a new CA",
        "cp $backup/certs/ca/etcd/ca.key certs/ca/etcd",
    ),
    ("file-missing", "cd certs/nodes/b/pki; rm ca.key sa.key apiserver.crt", ISSUE, "quoted 1"),
    // `issue` would make a new key.
    (
        "file-missing",
        "rm certs/keys/*/private.key certs/nodes/*/pki/sa.key",
        "put that key in keys/service-account/private.key before anything is issued",
        "cp -p $backup/certs/nodes/b/pki/sa.key certs/keys/service-account/private.key; certspan issue",
    ),
];

#[test]
fn the_node_with_the_odd_service_account_key_is_the_one_to_change() {
    require!("openssl");
    let case = (
        "key-mismatch",
        "cd certs/nodes/a/pki; rekey sa.key; openssl pkey -in sa.key -pubout > sa.pub",
        "copy certs/nodes/b/pki/sa.key over certs/nodes/a/pki/sa.key",
        "cd certs/nodes; cat */pki/sa.pub > all; for node in a b c; do cp all $node/pki/sa.pub; done
         rm all; cp b/pki/sa.key a/pki",
    );
    follow(&store(), "certs/nodes", "certs/nodes/*/pki/sa.key", &[case]);
}

#[test]
fn a_key_that_a_node_made_is_made_again_there() {
    let lab = certspan_tests::lab!();
    let node = lab.host("a", &["10.1.0.11/24"]);
    let run = |words: &str| node.certspan(words.split(' ')).run().success();
    let dir = lab.local_dir();
    run(&format!(
        "init --node a=10.1.0.11 --install-dir {}",
        dir.display()
    ));
    run("csr --node a");
    run("issue --create-ca --csr csr");
    run("csr --node a --install certs/nodes/a");
    std::fs::remove_file(node.dir().join("peer.key")).unwrap();

    let preflight = || node.certspan(["preflight"]).report();
    let report = preflight();
    for command in report.finding("file-missing").quoted_in_fix() {
        let command = command
            .replace("DIR", "csr")
            .replace("FOLDER", "certs/nodes/a");
        run(command.trim_start_matches("certspan "));
    }
    preflight().assert_clean();
}
