//! `ca import` and `ca csr`, with CAs that OpenSSL made.

use certspan_tests::{Scratch, lab, require};

use super::{append, cluster_file, files, hosts, in_store, run, sh, working_etcd};

/// `ca NAME ISSUER [EXTENSION...]` makes NAME.key, NAME.crt and NAME.chain. An empty ISSUER makes
/// a root. `sign` does the same for a NAME.csr that is there.
const OPENSSL: &str = r#"
sign() {
    name=$1 issuer=$2; shift 2
    printf '%s\n' 'basicConstraints=critical,CA:TRUE' 'keyUsage=keyCertSign,cRLSign' "$@" > ext
    by="-CA $issuer.crt -CAkey $issuer.key"
    [ -n "$issuer" ] || by="-key $name.key"
    openssl x509 -req -in $name.csr $by -days ${DAYS:-500} -extfile ext -out $name.crt $DIGEST
    cat $name.crt ${issuer:+$issuer.chain} > $name.chain
}
ca() {
    [ -e $1.key ] || openssl ecparam -genkey -name prime256v1 -out $1.key
    openssl req -new -key $1.key -subj "/DC=test/DC=example/OU=a/OU=b/CN=$1" -out $1.csr
    sign "$@"
}
"#;

pub(super) fn openssl(scratch: &Scratch, script: &str) {
    sh(scratch, &format!("{OPENSSL}{script}"));
}

fn cluster(profile: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file(profile, 1));
    scratch
}

#[test]
fn etcd_runs_under_an_imported_and_a_requested_intermediate() {
    let lab = lab!("openssl");
    let nodes = hosts::<3>(&lab);
    lab.write("cluster.toml", cluster_file("etcd", 3));
    openssl(
        &lab,
        "ca root ''; ca policy root; ca clients policy; ca stranger root",
    );
    sh(&lab, "cat root.crt clients.crt policy.crt > shuffled.crt");
    run(&lab, "ca import etcd --cert shuffled.crt --key clients.key")
        .success()
        .says("Import etcd-peer too");

    lab.write("peers.csr", run(&lab, "ca csr etcd-peer").success().stdout);
    // Asking again, or a stray --create-ca, must not orphan the request.
    run(&lab, "ca csr etcd-peer").success();
    run(&lab, "issue --create-ca")
        .exits(2)
        .says("waiting for the answer");
    run(&lab, "ca import etcd-peer --cert stranger.chain")
        .exits(2)
        .says("no key in ca/etcd-peer");
    openssl(&lab, "sign peers root");
    run(&lab, "ca import etcd-peer --cert peers.chain").success();
    assert!(!lab.path("certs/ca/etcd-peer/requested.key").exists());

    lab.certspan(["issue"]).report().assert_clean();
    let _etcd = working_etcd(&nodes, |node| in_store(&lab, node));
    nodes[0].certspan(["validate"]).report().assert_clean();

    // Whoever trusts the root alone can verify a server, but the root's other CAs cannot enter.
    let server = "certs/nodes/cp1/server.crt";
    sh(
        &lab,
        &format!("openssl verify -x509_strict -CAfile root.crt -untrusted {server} {server}"),
    );
    openssl(
        &lab,
        "ca visitor stranger basicConstraints=CA:FALSE keyUsage=digitalSignature",
    );
    let health = |pair: &str| {
        let words =
            format!("--endpoints=https://10.2.0.12:2379 --cacert=root.crt {pair} endpoint health");
        nodes[0].command("etcdctl").args(words.split(' '))
    };
    health("--cert=certs/clients/admin/client.crt --key=certs/clients/admin/client.key")
        .until_success();
    health("--cert=visitor.chain --key=visitor.key --command-timeout=1s")
        .run()
        .failure();
}

#[test]
fn every_ordinary_key_format_is_read() {
    require!("openssl");
    let scratch = cluster("etcd");
    openssl(
        &scratch,
        "openssl genrsa -traditional -out rsa.key 2048; ca rsa ''; ca ec ''
         openssl genpkey -algorithm ed25519 -out ed.key; ca ed ''
         openssl ecparam -genkey -name secp521r1 -out big.key; ca big ''
         openssl pkcs8 -topk8 -nocrypt -in rsa.key -out rsa.p8
         openssl pkey -in ec.key -outform DER -out ec.der
         openssl x509 -in ec.crt -outform DER -out ec.cer
         cat ec.key ec.crt | sed 's/$/\\r/' > both.pem",
    );
    let pairs = "rsa.crt:rsa.key rsa.crt:rsa.p8 ec.crt:ec.key ec.cer:ec.der both.pem:both.pem \
                 ed.crt:ed.key big.crt:big.key";
    for (index, pair) in pairs.split_whitespace().enumerate() {
        let (cert, key) = pair.split_once(':').unwrap();
        run(
            &scratch,
            &format!("ca import etcd --cert {cert} --key {key} -d {index}"),
        )
        .success();
        run(&scratch, &format!("issue --create-ca -d {index}")).success();
        sh(
            &scratch,
            &format!("cd {index}/nodes/cp1; openssl verify -CAfile ca.crt server.crt"),
        );
    }
}

#[test]
fn a_passphrase_comes_from_a_file_the_environment_or_a_prompt() {
    require!("openssl", "python3");
    let scratch = cluster("etcd");
    openssl(
        &scratch,
        "ca root ''; openssl pkcs8 -topk8 -in root.key -passout 'pass:open sesame' -out sealed.key
         openssl ec -in root.key -aes128 -passout 'pass:open sesame' -out legacy.key
         printf 'open sesame\\r\\n' > phrase",
    );
    const IMPORT: &str = "ca import etcd --cert root.crt --key sealed.key -d";
    let import = |dir: &str| scratch.certspan(IMPORT.split(' ')).arg(dir);
    import("none").run().exits(2).says("--passphrase-file");
    import("none")
        .env("CERTSPAN_PASSPHRASE", "wrong")
        .run()
        .exits(2)
        .says("does not open the key");
    run(&scratch, "ca import etcd --cert root.crt --key legacy.key")
        .exits(2)
        .says("openssl pkcs8");
    assert!(files(scratch.path("none")).is_empty());

    let prompted = certspan_tests::Command::new("python3")
        .args(["-c", TYPIST])
        .arg(certspan_tests::certspan_binary())
        .args(IMPORT.split(' ').chain(["c"]))
        .dir(scratch.dir());
    for command in [
        import("a").env("CERTSPAN_PASSPHRASE", "open sesame"),
        import("b").args(["--passphrase-file", "phrase"]),
        prompted,
    ] {
        command
            .run()
            .success()
            .says("decrypted")
            .says("2 created")
            .never_says("sesame");
    }
    sh(
        &scratch,
        "openssl pkey -in c/ca/etcd/ca.key -noout; [ $(stat -c %a c/ca/etcd/ca.key) = 600 ]",
    );
}

/// Runs a command on a terminal, and types the passphrase once echo is off.
const TYPIST: &str = "
import os, pty, sys, termios, time
child, terminal = pty.fork()
if not child:
    os.execv(sys.argv[1], sys.argv[1:])
while termios.tcgetattr(terminal)[3] & termios.ECHO:
    time.sleep(0.01)
os.write(terminal, b'open sesame\\n')
try:
    while text := os.read(terminal, 4096):
        os.write(1, text)
except OSError:
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
";

#[test]
fn a_ca_that_cannot_sign_for_the_cluster_is_refused_before_writing() {
    require!("openssl");
    let permit = "nameConstraints=critical,permitted;DNS:cp1,permitted;DNS:localhost,\
                  permitted;IP:10.1.0.0/255.255.255.0";
    for (script, cause) in [
        (
            "ca it ''; ca other ''; mv other.key it.key",
            "does not match any certificate",
        ),
        ("ca it ''; echo > it.chain", "holds no certificate"),
        ("DAYS=-1 ca it ''", "expired at"),
        ("DAYS=-1 ca root ''; DAYS=9 ca it root", "expired at"),
        ("ca it '' basicConstraints=CA:FALSE", "not a CA"),
        (
            "ca root ''; ca it ''; openssl x509 -x509toreq -in it.crt -key it.key |
             openssl x509 -req -CA root.crt -CAkey root.key -out it.chain",
            "not a CA",
        ),
        ("ca it '' keyUsage=digitalSignature", "lacks certSign"),
        (
            "ca root '' basicConstraints=CA:TRUE,pathlen:0; ca it root",
            "allows 0 intermediates",
        ),
        ("ca it '' extendedKeyUsage=serverAuth", "without clientAuth"),
        (
            "ca root '' extendedKeyUsage=clientAuth; ca it root",
            "without serverAuth",
        ),
        (&format!("ca it '' '{permit}'"), "10.2.0.11"),
        (
            "ca root '' 'nameConstraints=excluded;DNS:cp1'; ca it root",
            "name constraints",
        ),
        ("ca root ''; DIGEST=-sha1 ca it root", "SHA1"),
        ("openssl genrsa -out it.key 1024; ca it ''", "cannot sign"),
    ] {
        let scratch = cluster("etcd");
        openssl(&scratch, script);
        run(&scratch, "ca import etcd --cert it.chain --key it.key")
            .exits(2)
            .says(cause);
        assert!(files(scratch.path("certs")).is_empty(), "{script}");
    }

    let scratch = cluster("kubeadm");
    openssl(
        &scratch,
        "openssl genpkey -algorithm ed25519 -out ed.key; ca ed ''",
    );
    run(&scratch, "ca import kubernetes --cert ed.crt --key ed.key")
        .exits(2)
        .says("cannot use");
    run(&scratch, "ca import kubernets --cert ed.crt --key ed.key")
        .exits(2)
        .says("`kubernetes`?");
    openssl(&scratch, "DAYS=30 ca brief ''");
    run(&scratch, "ca import etcd --cert brief.crt --key brief.key")
        .success()
        .says("and so will every certificate that it signs");
    // This CA signs only clients, so it needs no more.
    openssl(
        &scratch,
        "ca it '' extendedKeyUsage=clientAuth basicConstraints=CA:TRUE,pathlen:0",
    );
    run(&scratch, "ca import front-proxy --cert it.crt --key it.key").success();
    run(&scratch, "issue --create-ca").success();
}

#[test]
fn an_import_renews_a_ca_but_never_replaces_one() {
    require!("openssl");
    let scratch = cluster("etcd");
    openssl(&scratch, "ca root ''; ca it root; ca other root");
    run(&scratch, "ca import etcd --cert it.crt --key it.key")
        .success()
        .says("stops short of CN=root");
    let before = files(scratch.path("certs"));
    run(
        &scratch,
        "ca import etcd --cert other.chain --key other.key",
    )
    .exits(2)
    .says("ca rotate");
    assert!(files(scratch.path("certs")) == before);

    openssl(&scratch, "DAYS=600 ca it root; cat other.crt >> it.chain");
    run(&scratch, "ca import etcd --cert it.chain")
        .success()
        .says("not trusted")
        .says("CN=other");
    assert_eq!(
        scratch.read("certs/ca/etcd/ca.crt"),
        scratch.read("it.crt") + &scratch.read("root.crt")
    );
    let shared = run(
        &scratch,
        "ca import etcd-peer --cert root.crt --key root.key",
    );
    shared.success().says("can enter the other's servers");
}

#[test]
fn our_own_cas_can_be_confined_to_the_cluster() {
    let lab = lab!("openssl");
    let nodes = hosts::<2>(&lab);
    lab.write(
        "cluster.toml",
        format!("domain = 'lab.example'\n{}", cluster_file("etcd", 2)),
    );
    append(&lab, "[keys]\nname-constraints = true\n");
    lab.certspan(["issue", "--create-ca"])
        .report()
        .assert_clean();
    let _etcd = working_etcd(&nodes, |node| in_store(&lab, node));

    sh(&lab, "cp certs/ca/etcd/ca.* .; cp ca.crt ca.chain");
    for (san, verdict) in [
        ("DNS:new.lab.example,IP:10.2.0.77", "leaf.crt: OK"),
        ("DNS:bank.example", "permitted subtree violation"),
        ("IP:192.0.2.1", "permitted subtree violation"),
        ("IP:fd00::1", "permitted subtree violation"),
    ] {
        openssl(
            &lab,
            &format!("ca leaf ca basicConstraints=CA:FALSE subjectAltName={san}"),
        );
        sh(&lab, "openssl verify -CAfile ca.crt leaf.crt || true").says(verdict);
    }

    // A name that the CA may not sign is found before anything is written.
    let before = files(lab.path("certs"));
    append(
        &lab,
        "[[shared]]\nname = 'vip'\nhostnames = ['etcd.other.example']\n",
    );
    lab.certspan(["issue"])
        .report()
        .finding("ca-constraint")
        .says("etcd.other.example");
    assert!(files(lab.path("certs")) == before);
}

#[test]
fn a_rotation_widens_constraints_and_takes_a_requested_intermediate() {
    require!("openssl");
    let scratch = cluster("etcd");
    append(&scratch, "[keys]\nalso-permit = ['cp2', '10.9.0.0/16']\n");
    run(&scratch, "issue --create-ca")
        .exits(2)
        .says("constraints that are not set");
    let confined = cluster_file("etcd", 1) + "[keys]\nname-constraints = true\n";
    scratch.write("cluster.toml", &confined);
    run(&scratch, "issue --create-ca").success();
    let node = "[[nodes]]\nname = 'cp2'\naddresses = ['10.1.0.12']\nextra-sans = ['10.9.0.1']\n";
    append(&scratch, node);
    run(&scratch, "issue").exits(1).says("ca-constraint");

    scratch.write(
        "cluster.toml",
        confined + "also-permit = ['cp2', '10.9.0.0/16']\n",
    );
    let request = run(&scratch, "ca csr etcd-peer")
        .success()
        .says("ca rotate etcd-peer --cert");
    scratch.write("peers.csr", request.stdout);
    openssl(&scratch, "ca root ''; sign peers root");
    // With --force it dials nothing.
    run(&scratch, "ca rotate etcd --force").success();
    run(&scratch, "ca rotate etcd-peer --cert peers.chain --force").success();
    for _ in 2..=4 {
        run(&scratch, "ca rotate --force").success();
    }
    assert_eq!(
        scratch.read("certs/nodes/cp1/peer-ca.crt"),
        scratch.read("peers.crt")
    );
    append(&scratch, node);
    run(&scratch, "issue").success();
}

#[test]
fn a_rotation_leaves_an_imported_root_only_on_purpose() {
    require!("openssl");
    let scratch = cluster("etcd");
    let on_loopback = scratch.read("cluster.toml").replace("'10.", "'127.");
    scratch.write("cluster.toml", on_loopback);
    openssl(&scratch, "ca root ''; ca first root; ca own ''");
    run(
        &scratch,
        "ca import etcd --cert first.chain --key first.key",
    )
    .success();
    run(&scratch, "ca import etcd-peer --cert own.crt --key own.key").success();
    run(&scratch, "issue").success();
    let before = files(scratch.path("certs"));
    for words in ["ca rotate", "ca rotate etcd --force"] {
        let refusal = run(&scratch, words).exits(2).says("CN=root");
        refusal
            .says("`certspan ca csr etcd`")
            .says("`certspan ca rotate etcd --cert FILE`");
    }
    assert!(files(scratch.path("certs")) == before);

    sh(&scratch, "cp -a certs other");
    run(&scratch, "ca rotate --self-signed -d other")
        .success()
        .says("CA \"etcd\" is not under")
        .says("CA \"etcd-peer\" is not under");

    scratch.write("second.csr", run(&scratch, "ca csr etcd").success().stdout);
    openssl(&scratch, "sign second root");
    run(&scratch, "ca rotate etcd --cert second.chain")
        .success()
        .never_says("is not under");
    for _ in 2..=4 {
        run(&scratch, "ca rotate --force").success();
    }
    let server = "certs/nodes/cp1/server.crt";
    sh(
        &scratch,
        &format!("openssl verify -CAfile root.crt -untrusted {server} {server}"),
    );

    // Nor does it pass over a request that is waiting for its answer.
    run(&scratch, "ca csr etcd-peer").success();
    run(&scratch, "ca rotate etcd-peer")
        .exits(2)
        .says("awaits its answer");
}
