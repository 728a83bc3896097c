//! What we say of Python 3.13, against its own handshake.

use certspan_tests::{Command, current_python, require};

use super::bench::{Bench, cp1};
use super::forge::der::{flag, sequence, tagged};
use super::forge::{AUTHORITY_KEY_ID, BASIC_CONSTRAINTS, CLIENT, Draft, KEY_ID, KEY_USAGE, SANS};

/// Shakes hands in memory, and prints why the client refused.
const HANDSHAKE: &str = r#"
import ssl
server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
server.load_cert_chain("leaf.crt", "leaf.key")
up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
client = ssl.create_default_context(cafile="ca.crt").wrap_bio(down, up, server_hostname="cp1")
for side in [client, server.wrap_bio(up, down, server_side=True), client]:
    try:
        side.do_handshake()
    except ssl.SSLWantReadError:
        pass
    except ssl.SSLCertVerificationError as error:
        print(error.verify_message)
        break
else:
    assert client.getpeercert()
"#;

fn refusal(bench: &Bench) -> String {
    let python = Command::new(current_python()).args(["-c", HANDSHAKE]);
    python.dir(bench.dir()).run().success().stdout
}

fn without_issuer_key(mut draft: Draft) -> Draft {
    draft.names_issuer_key = false;
    draft
}

#[test]
fn we_warn_exactly_where_python_refuses() {
    require!(&current_python());
    let ca = || Draft::ca("root");
    let not_critical = |draft: Draft| draft.with(BASIC_CONSTRAINTS, false, sequence([flag(true)]));
    let nameless = |mut draft: Draft| {
        draft.subject = sequence([]);
        draft
    };
    let critical_san = sequence([tagged(0x82, "cp1")]);
    let root = ca();
    let by_serial = sequence([
        tagged(0xa1, tagged(0xa4, &root.subject)),
        tagged(0x82, &root.serial),
    ]);
    for (ca, leaf, reason) in [
        (ca(), cp1(), ""),
        (
            without_issuer_key(ca()),
            cp1().without(KEY_ID).without(KEY_USAGE),
            "",
        ),
        (
            root,
            cp1().with(AUTHORITY_KEY_ID, false, by_serial),
            "no authority key identifier",
        ),
        (ca(), nameless(cp1()).with(SANS, true, critical_san), ""),
        (ca().without(KEY_USAGE), cp1(), "without a keyUsage"),
        (not_critical(ca()), cp1(), "are not critical"),
        (
            not_critical(ca()).without(KEY_USAGE),
            cp1(),
            "are not critical",
        ),
        (
            without_issuer_key(ca()).without(KEY_ID),
            without_issuer_key(cp1()),
            "without a subject key",
        ),
        (ca().version(1), cp1(), "root without basic constraints"),
        (nameless(ca()), cp1(), "empty name"),
        (
            ca(),
            without_issuer_key(cp1()),
            "no authority key identifier",
        ),
        (
            ca(),
            cp1().with(KEY_USAGE, true, tagged(0x03, [2, 0x84])),
            "has certSign",
        ),
        (
            ca(),
            cp1().basic_constraints(false, Some(0)),
            "or a path length",
        ),
        (ca(), nameless(cp1()), "empty subject"),
    ] {
        let bench = Bench::empty();
        bench.write("ca.crt", ca.self_signed());
        bench.pair("leaf", &leaf, &ca);
        let (report, refusal) = (bench.audit("."), refusal(&bench));
        assert_eq!(refusal.is_empty(), reason.is_empty(), "{reason}: {refusal}");
        if reason.is_empty() {
            report.assert_clean();
            continue;
        }
        (report
            .assert_findings(&[], &["verifiers-differ"])
            .finding("verifiers-differ"))
        .says("Python 3.13's strict OpenSSL will refuse leaf.crt")
        .says(reason);
        bench
            .certspan(["explain", &refusal])
            .run()
            .success()
            .says("verifiers-differ");
    }
}

#[test]
fn one_omission_is_one_finding_and_clients_are_spared() {
    let bench = Bench::new();
    bench.pair(
        "user",
        &without_issuer_key(cp1()).usages(&[CLIENT]),
        &bench.ca,
    );
    bench.audit(".").assert_clean();
    for name in ["a", "b", "c"] {
        bench.pair(name, &without_issuer_key(cp1()), &bench.ca);
    }
    let report = bench.audit(".");
    (report
        .assert_findings(&[], &["verifiers-differ"])
        .finding("verifiers-differ"))
    .says("a.crt, b.crt, c.crt, though");
}

#[test]
fn the_ca_signed_again_as_advised_satisfies_current_python() {
    require!(&current_python(), "openssl");
    let bench = Bench::empty();
    let ca = Draft::ca("root").without(KEY_USAGE);
    bench.pair("ca", &ca, &ca);
    bench.pair("leaf", &cp1(), &ca);
    let report = bench.audit(".");
    let fix = report.finding("verifiers-differ").text("fix");
    let extension = fix
        .split([' ', '.'])
        .find(|word| word.starts_with("keyUsage="))
        .unwrap();
    bench.shell(&format!(
        "printf '%s\\n' {extension} subjectKeyIdentifier={id} > ext
         openssl x509 -in ca.crt -key ca.key -extfile ext -preserve_dates -out new; mv new ca.crt",
        id = String::from_iter(ca.key.id().iter().map(|byte| format!("{byte:02x}")))
    ));
    bench.audit(".").assert_clean();
    assert_eq!(refusal(&bench), "");
}
