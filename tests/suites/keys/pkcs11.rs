//! CA keys in SoftHSM.

use certspan_tests::{Scratch, lab, require};

use super::desk::Desk;
use super::from_the_manual;
use super::site::Site;

const PIN: &str = "pin-48151623";
const MODULE: &str = "module-path=/usr/lib/softhsm/libsofthsm2.so";

/// A token "ca" with a key for each label and `openssl genpkey` algorithm. The files are deleted.
fn with_token(desk: &Desk, scratch: &Scratch, keys: &[(&str, &str)]) -> Desk {
    let settings = format!(
        "directories.tokendir = {}\n",
        scratch.path("tokens").display()
    );
    let desk = desk.with([("SOFTHSM2_CONF", scratch.write("softhsm.conf", settings))]);
    let mut script = format!(
        "mkdir tokens; softhsm2-util --init-token --free --label ca --pin {PIN} --so-pin 12345678"
    );
    for (id, (label, algorithm)) in keys.iter().enumerate() {
        script += &format!(
            "\nopenssl genpkey -quiet -algorithm {algorithm} -out key.pem
             softhsm2-util --import key.pem --token ca --label {label} --id 0{id} --pin {PIN}; rm key.pem"
        );
    }
    desk.sh(&script).success();
    desk.with([("CERTSPAN_PIN", PIN)])
}

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

#[test]
fn etcd_boots_enforces_a_crl_and_rotates_on_softhsm_keys() {
    let mut site = Site::new(lab!("softhsm2-util", "openssl"));
    let keys = [
        ("peer", "ec -pkeyopt ec_paramgen_curve:P-384"),
        ("first", "rsa"),
        ("next", P256),
    ];
    site.desk = with_token(&site.desk, &site.lab, &keys);
    let pin_file = site.lab.write("pin", format!("{PIN}\r\n"));
    site.live_on(
        &format!("pkcs11:token=ca;object=peer?{MODULE}"),
        &format!(
            "pkcs11:id=%01;type=private?{MODULE}&pin-source=file:{}",
            pin_file.display()
        ),
        |_| format!("pkcs11:model=SoftHSM%20v2;object=next?{MODULE}"),
    );
}

#[test]
fn each_failure_is_named_and_writes_nothing() {
    require!("softhsm2-util", "openssl");
    let scratch = Scratch::new();
    let keys = [
        ("etcd", P256),
        ("other", P256),
        ("weak", "rsa -pkeyopt rsa_keygen_bits:1024"),
    ];
    let desk = with_token(&Desk::new(&scratch), &scratch, &keys);
    for (uri, cause) in [
        (format!("token=absent?{MODULE}"), "no token fits the URI"),
        (format!("object=absent?{MODULE}"), "no such private key"),
        (format!("token=ca?{MODULE}"), "several private keys"),
        (
            format!("object=weak?{MODULE}"),
            "rsa-1024 key cannot be a CA's",
        ),
        (
            format!("object=etcd?{MODULE}&pin-value={PIN}"),
            "`pin-value`",
        ),
        (
            format!("object=etcd?{MODULE}&pin-source=/absent"),
            "pin-source: cannot read /absent",
        ),
        (
            "object=etcd?module-path=/absent.so".into(),
            "cannot be loaded",
        ),
    ] {
        desk.refuses(&format!("ca create etcd --key 'pkcs11:{uri}'"), cause);
    }
    desk.sh(&from_the_manual("An HSM, through PKCS#11", "sh"))
        .success();
    desk.report("issue --create-ca").assert_clean();

    desk.with([("CERTSPAN_PIN", "wrong-pin")])
        .refuses("issue --renew", "refused the PIN");
    let no_pin = desk.with([("CERTSPAN_PIN", "")]);
    no_pin.refuses("issue --renew", "no terminal to ask on");
    no_pin.idle("issue").success();
    desk.sh(&format!(
        "softhsm2-util --init-token --free --label spare --pin {PIN} --so-pin 12345678"
    ))
    .success();
    desk.refuses(
        &format!("ca csr etcd --key 'pkcs11:object=etcd?{MODULE}'"),
        "several tokens",
    );
    scratch.edit("certs/ca/etcd/ca.signer", "object=etcd", "object=other");
    desk.refuses("issue --renew", "holds the wrong key");
    let edited = "echo \"pkcs11:?pin-value=$CERTSPAN_PIN\" >certs/ca/etcd/ca.signer";
    desk.sh(&format!(
        "{edited}; certspan ca status; certspan audit; rm -r certs"
    ))
    .success();
}

#[test]
fn a_terminal_is_asked_once_for_the_pin_and_never_shows_it() {
    require!("softhsm2-util", "openssl", "python3");
    let scratch = Scratch::new();
    let desk = with_token(
        &Desk::new(&scratch),
        &scratch,
        &[("etcd", P256), ("etcd-peer", P256)],
    );
    for ca in ["etcd", "etcd-peer"] {
        desk.run(&format!(
            "ca create {ca} --key 'pkcs11:object={ca}?{MODULE}'"
        ))
        .success();
    }
    scratch.write("pin", PIN);
    scratch.write("typist.py", TYPIST);
    let typed = desk
        .with([("CERTSPAN_PIN", "")])
        .sh("python3 typist.py \"$BINARY\" issue")
        .success();
    assert_eq!(
        typed.stdout.matches("PIN of the token \"ca\"").count(),
        1,
        "{typed}"
    );
    assert!(scratch.path("certs/nodes/cp1/peer.crt").exists());
}

/// Runs its arguments on a terminal, and answers each prompt once the echo is off.
const TYPIST: &str = r#"
import os, pty, sys, termios, time
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
shown, answered = b"", 0
try:
    while chunk := os.read(terminal, 4096):
        shown += chunk
        if shown.count(b"PIN of") > answered:
            while termios.tcgetattr(terminal)[3] & termios.ECHO:
                time.sleep(0.01)
            os.write(terminal, open("pin", "rb").read() + b"\n")
            answered += 1
except OSError:
    pass
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
