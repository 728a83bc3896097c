//! `apply` from an encrypted store, whose CAs' keys are in Vault.

use certspan_tests::{Vault, require};

use super::{DIR, Hosts, applied};
use crate::keys::{encrypt_to, new_identity, plain_keys_in};

#[test]
fn it_installs_and_rotates_with_no_plain_key_in_the_store() {
    require!("vault", "curl", "openssl", "age-keygen");
    let Some(hosts) = Hosts::bare(1, 1) else {
        return;
    };
    let (lab, e1) = (&hosts.site.lab, &hosts.machines[0]);
    let mut vault = Vault::start(|program| hosts.site.desk.command(program));
    ["etcd", "next"]
        .into_iter()
        .for_each(|name| vault.create_key(name, "ecdsa-p256"));
    encrypt_to(lab, &[&new_identity(lab, "identity")]);
    let variables = vault.variables(Vault::ROOT_TOKEN);
    let certspan = |words: &str| {
        hosts
            .certspan(words)
            .envs(variables.clone())
            .env("CERTSPAN_AGE_KEY_FILE", "identity")
            .env("VAULT_MAX_RETRIES", "0")
    };
    certspan("ca create etcd --key vault://transit/etcd")
        .run()
        .success();
    certspan("apply --create-ca --yes").report().assert_clean();
    assert!(
        e1.read(&format!("{DIR}/server.key"))
            .contains("PRIVATE KEY")
    );
    hosts
        .certspan("apply --yes")
        .run()
        .exits(2)
        .says("CERTSPAN_AGE_KEY_FILE");

    let rotate = "ca rotate etcd --key vault://transit/next --apply --yes";
    certspan(rotate)
        .args(["--until", "1"])
        .report()
        .assert_clean();
    certspan(rotate)
        .report()
        .assert_clean()
        .outcome
        .clone()
        .never_says(Vault::ROOT_TOKEN);
    assert_eq!(
        lab.read("certs/ca/etcd/ca.signer"),
        "vault://transit/next?version=1\n"
    );
    assert_eq!(
        e1.read(&format!("{DIR}/ca.crt")),
        lab.read("certs/ca/etcd/ca.crt")
    );
    assert_eq!(plain_keys_in(&lab.path("certs")), [""; 0]);

    vault.process().kill();
    assert!(applied(certspan("apply").report().assert_clean()).is_empty());
    let before = hosts.state();
    certspan("apply --renew --yes")
        .run()
        .exits(2)
        .says("cannot be reached");
    assert_eq!(before, hosts.state());
}
