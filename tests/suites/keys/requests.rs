//! A CA that only answers requests: Vault's PKI engine, and a desk with OpenSSL.

use certspan_tests::{Scratch, Vault, lab, require};
use serde_json::json;

use super::desk::Desk;
use super::site::Site;
use super::{CLUSTER, encrypt_to, from_the_manual, new_identity, plain_keys_in, tree};

#[test]
fn leaves_from_vaults_pki_engine_boot_etcd() {
    let mut site = Site::new(lab!("vault", "curl", "openssl"));
    let vault = Vault::start(|program| site.admin.command(program));
    vault.write(
        "sys/mounts/pki",
        json!({ "type": "pki", "config": { "max_lease_ttl": "87600h" } }),
    );
    let root = json!({ "common_name": "desk", "key_type": "ec", "ttl": "87600h" });
    let root = vault.write("pki/root/generate/internal", root);
    site.lab
        .write("desk.crt", root["data"]["certificate"].as_str().unwrap());
    let token = vault.token(
        "desk",
        r#"path "pki/sign-verbatim" { capabilities = ["update"] }"#,
    );
    site.desk = site.desk.with(vault.variables(&token));

    let manual = from_the_manual("A CA that only answers requests", "sh");
    let done = site.desk.sh(&manual).success();
    done.says("gives no CRL")
        .says("has yet to sign 3 requests")
        .says("Start cp1");
    site.install(false);
    site.validate();
    site.desk.report("audit").assert_clean();
    site.desk
        .report("audit hosts/cp1 -f cluster.toml")
        .assert_clean();
    site.desk
        .idle("issue --signed answers")
        .success()
        .says("nothing to change");
    let settings = site.lab.read("certs/nodes/cp1/etcd.env");
    assert!(!settings.contains("CLIENT_CRL_FILE") && settings.contains("PEER_CRL_FILE"));
    assert!(!site.lab.path("certs/requests/etcd").exists() && site.desk.format() == 2);
    site.desk
        .sh("certspan export secrets >secrets.yaml")
        .success();

    // Through a role, which copies the common name into a SAN, and sets the usages itself.
    let (lab, desk) = (&site.lab, &site.desk);
    let by_role = |folder: &str, client_flag: bool| {
        let role = json!({ "allow_any_name": true, "key_type": "any", "client_flag": client_flag, "ttl": "9000h" });
        vault.write("pki/roles/etcd", role);
        for (name, request) in tree(&lab.path("certs/requests/etcd")) {
            let answer = vault.write(
                "pki/sign/etcd",
                json!({ "csr": String::from_utf8(request).unwrap() }),
            );
            lab.write(
                format!("{folder}/{name}.pem"),
                answer["data"]["certificate"].as_str().unwrap(),
            );
        }
    };
    desk.report("issue --rekey")
        .assert_findings(&["request-pending"], &[]);
    by_role("servers", false);
    let refused = desk.idle("issue --signed servers --format json").report();
    refused.assert_findings(&["usage-missing"; 3], &[]);
    by_role("both", true);
    let key = lab.read("certs/nodes/cp1/server.key");
    assert!(
        site.follow("issue --signed both")
            .outcome
            .holds("granted more than was asked for")
    );
    assert_ne!(key, site.lab.read("certs/nodes/cp1/server.key"));
    site.desk.idle("issue").success().says("nothing to change");
    site.validate();
}

/// A root `desk.crt`, and `sign NAME [FLAGS]`, which answers one request into `answers/`.
const DESK: &str = r#"
[ -e desk.crt ] || for ca in desk other; do
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$ca -days 900 \
        -addext keyUsage=keyCertSign -keyout $ca.pem -out $ca.crt 2>/dev/null
done
mkdir -p answers
sign() {
    csr=$1; shift
    openssl x509 -req -in "$csr" -CA desk.crt -CAkey desk.pem -days 400 -copy_extensions copy -out "answers/${csr##*/}.crt" "$@" 2>/dev/null
}
sign_all() { for one in certs/requests/*/*.csr; do sign "$one"; done; }
"#;

#[track_caller]
fn at_the_desk(desk: &Desk, script: &str) {
    desk.sh(&format!("{DESK}{script}")).success();
}

#[test]
fn an_answer_that_lost_or_gained_something_is_refused_with_the_cause() {
    require!("openssl");
    let scratch = Scratch::new();
    let desk = Desk::new(&scratch);
    at_the_desk(
        &desk,
        "cat desk.crt other.crt >both.crt; certspan issue --create-ca -d ours",
    );
    desk.refuses(
        "issue -d ours --signed ours/ca",
        "signs for every CA itself",
    );
    desk.refuses("ca import etcd --cert both.crt --no-key", "several chains");
    desk.refuses(
        "ca import etcd --cert ours/nodes/cp1/server.crt --no-key",
        "not a CA",
    );
    desk.run("ca import etcd --cert desk.crt --no-key")
        .success();
    desk.idle("plan")
        .success()
        .says("has yet to sign 3 requests");
    let waiting = desk.report("issue --create-ca");
    let waiting = waiting
        .assert_findings(&["request-pending"], &[])
        .finding("request-pending");
    waiting.says("requests/etcd/cp1+server.csr");
    assert!(!scratch.path("certs/nodes").exists());
    assert_eq!(plain_keys_in(&scratch.path("certs/requests")), [""; 0]);
    desk.idle("issue").exits(1);
    desk.refuses("issue --signed ours/nodes", "none of the given files");

    let sans = "subjectAltName=DNS:cp1,DNS:localhost,IP:127.0.0.1,IP:::1";
    for (extensions, flags, code, cause) in [
        (sans.to_owned(), "", "san-missing", "it lacks 10.1.0.11"),
        (
            format!("{sans},DNS:10.1.0.11"),
            "",
            "san-missing",
            "it lacks 10.1.0.11",
        ),
        (
            format!("{sans},IP:10.1.0.11,IP:10.1.0.12"),
            "",
            "san-surplus",
            "it holds 10.1.0.12",
        ),
        (
            "extendedKeyUsage=serverAuth".into(),
            "",
            "usage-missing",
            "client",
        ),
        (
            "basicConstraints=CA:TRUE".into(),
            "",
            "ca-constraint",
            "it is a CA",
        ),
        (
            "1.2.3.4=critical,ASN1:NULL".into(),
            "",
            "cert-malformed",
            "unhandled critical",
        ),
        (
            "nsComment=-".into(),
            "-subj /CN=root",
            "name-illegal",
            "its subject is CN=root",
        ),
        (
            "nsComment=-".into(),
            "-subj /O=system:masters/CN=cp1",
            "name-illegal",
            "system:masters",
        ),
        (
            "nsComment=-".into(),
            "-CA other.crt -CAkey other.pem",
            "wrong-ca",
            "CN=other signed it",
        ),
        ("nsComment=-".into(), "-days -1", "expired", "has expired"),
    ] {
        scratch.write("leaf.ext", extensions);
        at_the_desk(
            &desk,
            &format!("sign certs/requests/etcd/cp1+server.csr -extfile leaf.ext {flags}"),
        );
        let report = desk.idle("issue --signed answers --format json").report();
        report
            .assert_findings(&[code], &[])
            .finding(code)
            .says(cause)
            .says("nodes/cp1/server.crt");
    }

    // The answers come in two parts, the first in DER.
    at_the_desk(
        &desk,
        "sign certs/requests/etcd/cp1+server.csr -outform der",
    );
    desk.run("issue --signed answers")
        .exits(1)
        .says("has yet to sign 2 requests");
    at_the_desk(
        &desk,
        "sign_all; rm answers/cp1+server*; cp other.crt answers",
    );
    let done = desk.report("issue --signed answers");
    assert!(done.assert_clean().outcome.holds("it answers no request"));
    assert!(
        tree(&desk.store)
            .keys()
            .all(|path| !path.contains("request"))
    );

    // Last round's answers are not this round's, and deleting the requests gives a change up.
    desk.run("issue --renew --signed answers")
        .exits(1)
        .says("has yet to sign 3 requests");
    desk.sh("rm -r certs/requests").success();
    desk.idle("issue").success().says("nothing to change");
}

#[test]
fn revoking_replacing_and_node_keys_go_through_requests_in_an_encrypted_store() {
    require!("openssl", "age-keygen");
    let scratch = Scratch::new();
    let desk = Desk::new(&scratch).with([("CERTSPAN_AGE_KEY_FILE", "identity")]);
    scratch.write(
        "cluster.toml",
        format!("{CLUSTER}install-dir = {:?}", scratch.path("node")),
    );
    encrypt_to(&scratch, &[&new_identity(&scratch, "identity")]);
    at_the_desk(&desk, "certspan ca import etcd --cert desk.crt --no-key");
    desk.run("issue --create-ca").exits(1);
    assert_eq!(plain_keys_in(&desk.store), [""; 0]);
    desk.with([("CERTSPAN_AGE_KEY_FILE", "")])
        .idle("plan")
        .success()
        .says("3 requests");
    let answer = "sign_all; certspan issue --signed answers; rm -r answers";
    at_the_desk(&desk, answer);

    let key = || {
        desk.sh("age -d -i identity certs/clients/admin/client.key | cksum")
            .stdout
    };
    let (before, revoked) = (key(), desk.report("revoke admin"));
    revoked
        .assert_findings(&[], &["revoked"])
        .finding("revoked")
        .says("cannot be revoked")
        .says("gives no CRL");
    desk.run("issue").exits(1).says("has yet to sign 1 request");
    at_the_desk(&desk, answer);
    assert_ne!(before, key());

    // The other CA's certificate is revoked, though the run that takes the answers has no flag.
    let listed = || {
        desk.sh("openssl crl -inform der -in certs/nodes/cp1/peer-ca.crl -noout -text")
            .stdout
    };
    desk.run("issue --replace cp1")
        .exits(1)
        .says("certspan issue --replace cp1 --signed DIR");
    assert!(listed().contains("No Revoked"));
    at_the_desk(&desk, answer);
    assert!(listed().contains("Serial Number"));

    desk.sh("certspan csr --node cp1; certspan issue --csr csr")
        .exits(1);
    at_the_desk(
        &desk,
        "sign_all; certspan issue --csr csr --signed answers; rm -r answers",
    );
    desk.run("csr --node cp1 --install certs/nodes/cp1")
        .success();
    assert!(!scratch.path("certs/nodes/cp1/server.key").exists());
    desk.refuses("issue --renew", "run `certspan csr --node cp1` on the node");
}

#[test]
fn etcd_keeps_its_crl_while_it_trusts_a_ca_that_can_sign_one() {
    let mut site = Site::new(lab!("openssl"));
    site.follow("issue --create-ca");
    site.desk.sh("cp -a admin stolen").success();
    site.follow("revoke admin");
    at_the_desk(&site.desk, "");
    site.follow("ca rotate etcd --cert desk.crt --no-key");
    site.desk.refuses("ca rotate", "no probe certificate");
    site.desk
        .run("ca rotate --force")
        .exits(1)
        .says("certspan ca rotate --force --signed DIR");
    site.desk.idle("issue").success();
    at_the_desk(&site.desk, "sign_all");
    site.follow("ca rotate --force --signed answers");
    site.desk.sh("cp admin/ca.crt stolen").success();
    site.put("stolen").run().failure();
    site.etcd().wait_for_log("revoked");
    site.follow("ca rotate --force");
    assert!(!site.lab.path("certs/nodes/cp1/ca.crl").exists());
    site.follow("ca rotate --force");
    site.validate();

    // And back to a key of our own, which brings the list back.
    site.follow("ca rotate etcd --self-signed");
    site.follow("ca rotate");
    site.follow("ca rotate");
    assert!(
        site.lab
            .read("hosts/cp1/etcd.env")
            .contains("CLIENT_CRL_FILE")
    );
    assert!(!site.lab.path("certs/nodes/cp1/ca.crl.none").exists());
}
