//! Folders made by real kubeadm, whole and with one thing wrong.

use certspan_tests::{Lab, Scratch, copy_folder, require};

use super::bench::{Bench, inventory, skipped};

/// Runs kubeadm on a host of its own, writing to `NODE/etc/kubernetes`.
pub(super) fn kubeadm(scratch: &Scratch, node: &str, address: &str) {
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: {address}}}\nnodeRegistration: {{name: {node}, criSocket: \"unix:///none\"}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\nencryptionAlgorithm: {}\n",
        if node == "cp1" {
            "RSA-2048"
        } else {
            "ECDSA-P256"
        }
    );
    scratch.write(format!("{node}/config.yaml"), config);
    let lab = Lab::create();
    let host = lab.host(node, &[&format!("{address}/24")]);
    for phase in ["certs", "kubeconfig"] {
        let kubeadm = host
            .command("kubeadm")
            .arg("--rootfs")
            .arg(scratch.path(node));
        kubeadm
            .args(["init", "phase", phase, "all", "--config", "/config.yaml"])
            .run()
            .success();
    }
}

#[test]
fn each_single_corruption_gives_just_its_finding() {
    require!("kubeadm", "openssl", certspan_tests::NAMESPACES);
    let made = Scratch::new();
    kubeadm(&made, "cp1", "10.1.0.11");
    kubeadm(&made, "other", "10.1.0.12");
    let corrupted = |script: &str| {
        let bench = Bench::empty();
        copy_folder(made.path("cp1/etc/kubernetes"), bench.dir());
        let other = made.path("other/etc/kubernetes");
        bench.shell(&format!(
            "cd pki; other={}\n{RESIGN}\n{script}",
            other.display()
        ));
        bench
    };

    let whole = corrupted("");
    for folder in [".", "pki", "pki/etcd"] {
        let report = whole.audit(folder);
        assert!(
            report.list("findings").is_empty() && skipped(&report).is_empty(),
            "{report}"
        );
    }
    assert!(
        inventory(&whole.audit("."), "purpose")
            .iter()
            .all(|purpose| !purpose.is_empty())
    );
    for script in [
        "rm ca.key front-proxy-ca.key etcd/ca.key",
        "rm *.key etcd/*.key",
        "rm -r etcd",
        "sed -i 's/$/\r/' *.crt",
    ] {
        corrupted(script).audit(".").assert_clean();
    }

    for (code, script) in CORRUPTIONS {
        let report = corrupted(script).audit(". --at +2d");
        let found = (report.codes("error"), report.codes("warning"));
        assert_eq!(found, (vec![code], vec![]), "{script}\n{report}");
    }
    let report = corrupted("resign apiserver ca -days 5").audit(". --at +4d");
    report
        .assert_findings(&[], &["expires-soon"])
        .finding("expires-soon")
        .has("fix", "kubeadm certs renew");
}

/// `resign LEAF CA OPTIONS...` keeps the leaf's key and extensions.
pub(super) const RESIGN: &str = r#"resign() {
    leaf=$1 ca=$2; shift 2
    openssl x509 -x509toreq -in $leaf.crt -key $leaf.key -copy_extensions copy |
        openssl x509 -req -copy_extensions copy -CA $ca.crt -CAkey $ca.key  -days 365 -out new "$@"
    mv new $leaf.crt
}
with() { echo "$@" > ../extensions; echo -extfile ../extensions; }"#;

const CORRUPTIONS: [(&str, &str); 29] = [
    ("expired", "resign etcd/peer etcd/ca -days 1"),
    (
        "expired",
        "openssl x509 -in front-proxy-ca.crt -key front-proxy-ca.key -days 1 -out new; mv new front-proxy-ca.crt",
    ),
    ("wrong-ca", "resign apiserver-etcd-client ca"),
    ("wrong-ca", "resign front-proxy-client ca"),
    (
        "ca-key-differs",
        "cp $other/pki/apiserver-kubelet-client.* .",
    ),
    ("ca-key-differs", "cp $other/pki/etcd/ca.* etcd"),
    ("ca-key-differs", "cp $other/pki/ca.* ."),
    (
        "ca-key-differs",
        "sed \"s/certificate-authority-data.*/certificate-authority-data: $(base64 -w0 $other/pki/ca.crt)/\" -i ../admin.conf",
    ),
    (
        "unknown-authority",
        "openssl req -x509 -key sa.key -subj /CN=x -out ../x.crt; cp sa.key ../x.key; resign etcd/server ../x; rm ../x.*",
    ),
    ("weak-signature", "resign apiserver ca -sha1"),
    (
        "usage-missing",
        "resign etcd/server etcd/ca $(with extendedKeyUsage=serverAuth)",
    ),
    (
        "usage-missing",
        "resign apiserver ca $(with extendedKeyUsage=clientAuth)",
    ),
    (
        "san-missing",
        "resign apiserver ca $(with subjectAltName=DNS:kubernetes.default.svc)",
    ),
    (
        "other-nodes-cert",
        "cp $other/pki/etcd/peer.* etcd; resign etcd/peer etcd/ca",
    ),
    ("cert-malformed", "resign apiserver ca -set_serial -7"),
    ("key-mismatch", "cp front-proxy-client.key apiserver.key"),
    ("key-mismatch", "cp $other/pki/ca.key ."),
    ("key-mismatch", "cp $other/pki/sa.pub ."),
    (
        "key-encrypted",
        "openssl pkey -in apiserver.key -aes256 -passout pass:x -out new; mv new apiserver.key",
    ),
    ("key-exposed", "chmod 644 ../admin.conf"),
    (
        "chain-order",
        "cat apiserver.crt ca.crt > new; mv new ca.crt",
    ),
    ("file-missing", "rm etcd/peer.key"),
    ("file-missing", "rm front-proxy-ca.crt"),
    ("file-missing", "rm apiserver.crt"),
    ("file-missing", "rm sa.key"),
    (
        "file-missing",
        "sed -i /client-key-data/d ../scheduler.conf",
    ),
    ("file-damaged", "truncate -s 2000 ../admin.conf"),
    ("file-damaged", ": > etcd/server.crt"),
    ("file-damaged", "sed -i '1s/^/\u{feff}/' ca.crt"),
];

#[test]
fn nodes_are_compared_with_each_other() {
    require!("kubeadm", certspan_tests::NAMESPACES);
    let bench = Bench::empty();
    kubeadm(&bench, "a", "10.1.0.11");
    bench.shell(
        "for node in b c; do
           mkdir -p $node/etc/kubernetes/pki/etcd
           for file in ca.crt ca.key front-proxy-ca.crt front-proxy-ca.key sa.key sa.pub etcd/ca.crt etcd/ca.key
           do cp -p a/etc/kubernetes/pki/$file $node/etc/kubernetes/pki/$file; done
         done",
    );
    kubeadm(&bench, "b", "10.1.0.12");
    kubeadm(&bench, "c", "10.1.0.13");
    bench.audit("a b c").assert_clean();

    let cluster = |second: &str| {
        let nodes = [("a", "11\""), ("b", second), ("c", "13\"")].map(|(name, rest)| {
            format!("[[nodes]]\nname = \"{name}\"\naddresses = [\"10.1.0.{rest}]\n")
        });
        let networks = "[[networks]]\nname = \"machine\"\ncidr = \"10.1.0.0/24\"\n\
                        [[networks]]\nname = \"storage\"\ncidr = \"10.2.0.0/24\"\n";
        bench.write(
            "cluster.toml",
            format!(
                "version = 1\nname = \"lab\"\nprofile = \"etcd\"\n{networks}{}",
                nodes.concat()
            ),
        );
        bench.audit("a b c -f cluster.toml")
    };
    cluster("12\"").assert_clean();
    let report = cluster("12\", \"10.2.0.12\"");
    report
        .assert_findings(&["san-missing"], &[])
        .finding("san-missing")
        .says("10.2.0.12")
        .says("storage");

    bench.shell("cp -p a/etc/kubernetes/pki/etcd/peer.* b/etc/kubernetes/pki/etcd");
    bench
        .audit("a b c")
        .assert_findings(&["other-nodes-cert"], &[]);
    cluster("12\"").assert_findings(&["other-nodes-cert"], &[]);

    // kubeadm makes a new CA wherever it finds none, and each node alone looks sound.
    bench.shell("rm -r b/etc/kubernetes/pki/etcd b/etc/kubernetes/pki/apiserver-etcd-client.*");
    kubeadm(&bench, "b", "10.1.0.12");
    bench.audit("b").assert_clean();
    let report = bench.audit("a b c");
    report.assert_findings(&["ca-key-differs"], &[]);
    report
        .finding("ca-key-differs")
        .says("only b has the newer one")
        .has("fix", "both CAs");
}
