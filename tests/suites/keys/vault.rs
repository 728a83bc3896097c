//! CA keys in real Vault's Transit engine.

use certspan_tests::{Vault, lab};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::desk::Desk;
use super::site::Site;
use super::{encrypt_to, from_the_manual, new_identity, plain_keys_in};

/// The manual's policy, for each of these keys.
fn least_policy(keys: &[&str]) -> String {
    let one = from_the_manual("Vault and OpenBao", "hcl");
    keys.iter().map(|key| one.replace("etcd", key)).collect()
}

#[test]
fn etcd_boots_enforces_a_crl_and_rotates_on_vault_keys_in_an_encrypted_store() {
    let mut site = Site::new(lab!("vault", "curl", "openssl", "age-keygen"));
    let mut vault = Vault::start(|program| site.admin.command(program));
    vault.create_key("etcd", "ecdsa-p256");
    vault.create_key("peer", "rsa-2048");
    let token = vault.token("certspan", &least_policy(&["etcd", "peer"]));
    encrypt_to(&site.lab, &[&new_identity(&site.lab, "identity")]);
    site.desk = (site.desk.with(vault.variables(&token))).with([("SOPS_AGE_KEY_FILE", "identity")]);

    site.live_on("vault://transit/peer", "vault://transit/etcd", |site| {
        site.desk.refuses(
            "ca rotate etcd --key vault://transit/etcd",
            "has the old one's key",
        );
        vault.write("transit/keys/etcd/rotate", json!({}));
        site.follow("issue --renew");
        assert_eq!(
            site.lab.read("certs/ca/etcd/ca.signer"),
            "vault://transit/etcd?version=1\n"
        );
        "vault://transit/etcd".into()
    });
    assert_eq!(
        site.lab.read("certs/ca/etcd/ca.signer"),
        "vault://transit/etcd?version=2\n"
    );
    assert_eq!(plain_keys_in(&site.desk.store), [""; 0]);

    vault.process().kill();
    site.desk = site.desk.with([("VAULT_MAX_RETRIES", "0")]);
    site.validate().outcome.says("cannot be reached");

    // A key that was copied as it is stored.
    site.desk
        .sh("cp certs/nodes/cp1/peer.key hosts/cp1")
        .success();
    let report = site.node.certspan(["validate", "-d", "none"]).report();
    report
        .finding("key-encrypted")
        .is("error")
        .has("fix", "certspan export node");
}

#[test]
fn every_kind_of_key_signs_and_leaves_go_in_batches() {
    let lab = lab!("vault", "curl", "openssl");
    let host = lab.host("desk", &[]);
    let vault = Vault::start(|program| host.command(program));
    let desk = Desk::on(&lab, &host).with(vault.variables(Vault::ROOT_TOKEN));
    for kind in ["ecdsa-p384", "ecdsa-p521", "ed25519"] {
        vault.create_key(kind, kind);
        desk.sh(&format!(
            "certspan ca create etcd --key vault://transit/{kind} -d {kind}
             certspan issue --create-ca -d {kind}
             cd {kind}/nodes/cp1
             openssl verify -CAfile ca.crt server.crt
             openssl crl -inform der -in ca.crl -CAfile ca.crt -noout"
        ))
        .success()
        .says("verify OK");
    }

    let set_up = from_the_manual("Vault and OpenBao", "sh").replace("transit", "team/transit");
    desk.sh(&set_up.replace("enable team/transit", "enable -path=team/transit transit"))
        .success();
    desk.idle("ca create etcd --key vault://team/transit/etcd")
        .success();
    desk.refuses(
        "ca create etcd --key vault://transit/ed25519",
        "already has a CA",
    );

    // An intermediate, whose key is rotated in Vault before the answer comes.
    desk.sh("certspan ca csr etcd-peer --key vault://transit/ecdsa-p384 >ca.csr")
        .success();
    vault.write("transit/keys/ecdsa-p384/rotate", json!({}));
    desk.refuses("issue --create-ca", "waiting for the answer");
    desk.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=root -days 900 -addext keyUsage=keyCertSign -keyout root.key -out root.crt
         printf '%s\\n' basicConstraints=critical,CA:TRUE keyUsage=keyCertSign,cRLSign >ca.ext
         openssl x509 -req -in ca.csr -CA root.crt -CAkey root.key -days 800 -extfile ca.ext | cat - root.crt >chain.crt
         certspan ca import etcd-peer --cert chain.crt
         certspan ca import etcd-peer --cert chain.crt --key vault://transit/ecdsa-p384 -d other",
    )
    .success();
    for store in ["certs", "other"] {
        let kept = lab.read(format!("{store}/ca/etcd-peer/ca.signer"));
        assert_eq!(kept, "vault://transit/ecdsa-p384?version=1\n");
    }
    assert!(!lab.path("certs/ca/etcd-peer/requested.signer").exists());

    let clients: String = (0..300)
        .map(|n| format!("[[clients]]\nname = 'c{n}'\n"))
        .collect();
    lab.write("cluster.toml", lab.read("cluster.toml") + &clients);
    let log = json!({ "type": "file", "options": { "file_path": lab.path("audit.log") } });
    vault.write("sys/audit/file", log);
    desk.report("issue").assert_clean();
    let calls = lab.read("audit.log");
    let is_signing =
        |line: &&str| line.contains(r#""type":"request""#) && line.contains("/sign/etcd");
    // Two for 303 leaves, and one for the CRL.
    assert_eq!(calls.lines().filter(is_signing).count(), 3);

    let strict = desk.with([("VAULT_ADDR", Vault::STRICT_ADDRESS)]);
    let renew = "issue --renew --only c1 --only c2 --only c3 --only c4 --only cp1";
    strict.refuses(renew, "VAULT_CLIENT_CERT");
    let pair = [
        ("VAULT_CLIENT_CERT", "tls.crt"),
        ("VAULT_CLIENT_KEY", "tls.key"),
    ];
    let strict = strict.with(pair.map(|(name, file)| (name, vault.files().path(file))));
    strict.run(renew).success().says("7 reissued");
}

#[test]
fn each_failure_is_named_and_writes_nothing() {
    let lab = lab!("vault", "curl", "openssl");
    let host = lab.host("desk", &[]);
    let mut vault = Vault::start(|program| host.command(program));
    vault.create_key("etcd", "ecdsa-p256");
    vault.create_key("secrets", "aes256-gcm96");
    let root = Desk::on(&lab, &host).with(vault.variables(Vault::ROOT_TOKEN));
    let root = root.with([("VAULT_MAX_RETRIES", "0")]);
    root.refuses(
        "ca create etcd --key vault://transit/absent",
        "has no transit/keys/absent",
    );
    root.refuses(
        "ca create etcd --key vault://absent/etcd",
        "has no absent/keys/etcd",
    );
    root.refuses(
        "ca create etcd --key vault://transit/secrets",
        "aes256-gcm96",
    );
    root.refuses(
        "ca create etcd --key awskms://alias/etcd",
        "command:PATH for any other KMS",
    );
    root.sh("certspan ca create etcd --key vault://transit/etcd; certspan issue --create-ca")
        .success();
    let renew = "issue --renew";
    let with = |name, value: &str| root.with([(name, value)]);

    // Each line of the manual's policy is needed.
    let policy = least_policy(&["etcd"]);
    for (line, lacking) in policy.lines().zip([
        r#""update" on transit/sign/etcd"#,
        r#""read" on transit/keys/etcd"#,
    ]) {
        with("VAULT_TOKEN", &vault.token("half", line)).refuses(renew, lacking);
    }
    with("VAULT_TOKEN", "hvs.expired").refuses(renew, "does not know the token in VAULT_TOKEN");
    with("VAULT_TOKEN", "two words").refuses(renew, "VAULT_TOKEN cannot be used");
    with("VAULT_TOKEN", "").refuses(renew, "needs a token");
    lab.write(".vault-token", vault.token("whole", &policy) + "\n");
    with("VAULT_TOKEN", "").run(renew).success();
    with("BAO_TOKEN", "hvs.expired").refuses(renew, "the token in BAO_TOKEN");

    let untrusted = with("VAULT_CACERT", "certs/ca/etcd/ca.crt");
    untrusted.refuses(renew, "signed by unknown authority");
    with("VAULT_CACERT", "").refuses(renew, "signed by unknown authority");
    untrusted
        .with([("VAULT_SKIP_VERIFY", "true")])
        .run(renew)
        .success();
    let by_folder = with("VAULT_CACERT", "").with([("VAULT_CAPATH", vault.files().dir())]);
    by_folder.run(renew).success();
    let by_name = with("VAULT_ADDR", "https://localhost:8200/");
    by_name.refuses(renew, "not localhost");
    by_name
        .with([("VAULT_TLS_SERVER_NAME", "vault.lab")])
        .run(renew)
        .success();
    with("VAULT_ADDR", "http://127.0.0.1:8200").refuses(renew, "speaks HTTPS");
    with("VAULT_ADDR", "https://127.0.0.1:8190").refuses(renew, "write http://");

    let quota = |rate| json!({ "path": "transit/", "rate": rate, "interval": "1h" });
    vault.write("sys/quotas/rate-limit/few", quota(1));
    root.refuses(renew, "limits our rate");
    vault.write("sys/quotas/rate-limit/few", quota(1000));

    vault.write("transit/keys/etcd/rotate", json!({}));
    vault.write(
        "transit/keys/etcd/config",
        json!({ "min_encryption_version": 2 }),
    );
    root.refuses(renew, "lower min_encryption_version");
    lab.edit("certs/ca/etcd/ca.signer", "version=1", "version=2");
    root.refuses(renew, "holds the wrong key");

    let pid = Pid::from_raw(vault.process().id().cast_signed()).unwrap();
    kill_process(pid, Signal::STOP).unwrap();
    with("VAULT_CLIENT_TIMEOUT", "1").refuses(renew, "no answer within 1 s");
    kill_process(pid, Signal::CONT).unwrap();
    vault.write("sys/seal", json!({}));
    root.refuses(renew, "is sealed");
    drop(vault);
    let bare = Desk::on(&lab, &host).with([("VAULT_MAX_RETRIES", "0")]);
    bare.refuses(
        "revoke admin",
        "Vault at https://127.0.0.1:8200 cannot be reached",
    );

    for command in ["issue", "plan --renew", "audit", "ca status"] {
        bare.idle(command).success();
    }
    bare.run("audit").says("which an audit does not call");
}

#[test]
fn a_proxy_carries_the_calls_unless_no_proxy_lists_vault() {
    let lab = lab!("vault", "curl", "openssl", "tinyproxy");
    let host = lab.host("desk", &[]);
    lab.set_hosts_file("127.0.0.1 vault.lab");
    let vault = Vault::start(|program| host.command(program));
    vault.create_key("etcd", "ecdsa-p256");
    let desk = Desk::on(&lab, &host)
        .with(vault.variables(Vault::ROOT_TOKEN))
        .with([
            ("VAULT_ADDR", "https://vault.lab:8200"),
            ("VAULT_MAX_RETRIES", "0"),
            ("HTTPS_PROXY", "http://127.0.0.1:3128"),
        ]);
    let create = "ca create etcd --key vault://transit/etcd";
    desk.refuses(create, "through the proxy 127.0.0.1");
    desk.with([("NO_PROXY", ".lab")]).run(create).success();
    lab.write("proxy.conf", "Port 3128\nListen 127.0.0.1\nLogLevel Info\n");
    let proxy = host
        .command("tinyproxy")
        .args(["-d", "-c", "proxy.conf"])
        .spawn();
    proxy.wait_for_log("Accepting connections");
    desk.run("issue --create-ca").success();
    proxy.wait_for_log("CONNECT vault.lab:8200");
}
