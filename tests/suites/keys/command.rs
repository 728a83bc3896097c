//! CA keys behind a program, which is the manual's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use certspan::operator::{Observed, Reconciler};
use certspan::{Cluster, Inventory, IssueOptions, KeyUriError, Store, Timestamp};
use certspan_tests::{Scratch, require};
use serde_json::json;

use super::desk::Desk;
use super::{CLUSTER, from_the_manual, plain_keys_in};

fn install(scratch: &Scratch, script: &str) {
    // Another test's child may hold a file that this process has written, and keep it from running.
    scratch.write("kms.text", script);
    Desk::new(&Scratch::new())
        .sh(&format!(
            "cd {}; rm -f kms; cp kms.text kms",
            scratch.dir().display()
        ))
        .success();
    fs::set_permissions(scratch.path("kms"), fs::Permissions::from_mode(0o755)).unwrap();
}

fn manuals_program() -> String {
    from_the_manual("Any KMS, through a program", "sh")
}

/// A store whose two CAs are behind `./kms`.
fn set_up(scratch: &Scratch) -> Desk {
    let desk = Desk::new(scratch);
    install(scratch, &manuals_program());
    desk.sh(
        r#"openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-384 -out etcd.pem
           openssl genpkey -quiet -algorithm rsa -out etcd-peer.pem
           for ca in etcd etcd-peer; do certspan ca create $ca --key "command:./kms?key=$PWD/$ca.pem"; done"#,
    )
    .success();
    desk
}

#[test]
fn a_program_signs_and_each_of_its_failures_is_named() {
    require!("openssl");
    let scratch = Scratch::new();
    let desk = set_up(&scratch);
    desk.sh("mkdir elsewhere; cd elsewhere; certspan issue -f ../cluster.toml -d ../certs")
        .success();
    desk.sh("cd certs/nodes/cp1; openssl verify -CAfile ca.crt server.crt; openssl verify -CAfile peer-ca.crt peer.crt").success();
    assert_eq!(plain_keys_in(&scratch.path("certs/ca")), [""; 0]);

    let impatient = desk.with([("CERTSPAN_SIGNER_TIMEOUT", "1s")]);
    let sign = r#"openssl dgst "-$2" -sign "$CERTSPAN_KEY""#;
    for (desk, (old, new), cause) in [
        (
            &desk,
            (sign, "echo AccessDenied >&2; exit 3"),
            "exit status: 3: AccessDenied",
        ),
        (
            &desk,
            (sign, &*format!("{sign} | base64")),
            "Print bytes, not base64",
        ),
        (&desk, (sign, "exec yes"), "limit of 64 KiB"),
        (&desk, ("-pubout", "-noout"), "printed no public key"),
        (
            &desk,
            (r#"-in "$CERTSPAN_KEY""#, "-in etcd-peer.pem"),
            "holds the wrong key",
        ),
        (
            &impatient,
            ("case $1", "exec sleep 600; case $1"),
            "no answer within 1s",
        ),
    ] {
        install(&scratch, &manuals_program().replace(old, new));
        desk.refuses("issue --renew", cause);
    }
    fs::remove_file(scratch.path("kms")).unwrap();
    desk.refuses("issue --renew", "cannot be run");
    desk.idle("issue").success();
}

#[test]
fn a_key_moves_out_of_the_store_and_is_not_lost() {
    require!("openssl");
    let scratch = Scratch::new();
    let desk = Desk::new(&scratch);
    install(&scratch, &manuals_program());
    desk.sh("certspan issue --create-ca; cp certs/ca/etcd/ca.* .")
        .success();
    assert_eq!(desk.format(), 1);
    desk.refuses(
        "ca import etcd --cert ca.crt --no-key",
        "its CRLs would lapse",
    );
    desk.run("ca import etcd --cert ca.crt --key 'command:./kms?key=ca.key'")
        .success()
        .says("Delete ca/etcd/retired-");
    let kept = plain_keys_in(&scratch.path("certs/ca/etcd"));
    assert!(
        kept.len() == 1 && kept[0].starts_with("retired-") && desk.format() == 2,
        "{kept:?}"
    );
    desk.idle("issue").success().says("nothing to change");
    desk.report("revoke admin").assert_clean();

    scratch.write("cluster.toml", CLUSTER.replace("'etcd'", "'kubeadm'"));
    let create = "ca create kubernetes --key 'command:./kms?key=ca.key' -d kube";
    desk.refuses(create, "external-ca = true");
    scratch.write(
        "cluster.toml",
        scratch.read("cluster.toml") + "kubernetes.external-ca = true",
    );
    desk.run(create).success();
    desk.report("issue --create-ca -d kube").assert_clean();
}

#[test]
fn the_library_and_the_operator_sign_through_the_stores_uris() {
    require!("openssl");
    let scratch = Scratch::new();
    set_up(&scratch);
    let cluster = Cluster::parse("cluster.toml", CLUSTER).unwrap();
    let (stored, options) = (
        Store::new(scratch.path("certs")).read().unwrap(),
        IssueOptions::at(Timestamp::now()),
    );
    let mut copied: Inventory = stored.iter().collect();
    let error = certspan::issue(&cluster, &copied, &options).unwrap_err();
    assert!(error.to_string().contains("allow_key_uris"), "{error}");

    let template = CLUSTER.replace("nodes = ", "# ");
    let mut observed = Observed::default();
    let addresses = json!([{ "type": "InternalIP", "address": "10.1.0.11" }]);
    observed.nodes =
        vec![json!({ "metadata": { "name": "cp1" }, "status": { "addresses": addresses } })];
    observed.seed = Some(copied.clone());
    let round = Reconciler::parse("cluster.toml", template)
        .unwrap()
        .reconcile(&observed, &options)
        .unwrap();
    assert!(round.report.ok && round.inventory.get("nodes/cp1/peer.crt").is_some());
    assert!(
        round
            .inventory
            .folder("ca")
            .all(|(path, _)| !path.ends_with(".key"))
    );

    copied.allow_key_uris();
    for (status, is_temporary) in [(75, true), (1, false)] {
        install(&scratch, &format!("#!/bin/sh\nexit {status}"));
        let error = certspan::issue(&cluster, &copied, &options).unwrap_err();
        assert_eq!(
            error.signer_error::<KeyUriError>().unwrap().is_temporary(),
            is_temporary
        );
    }
}
