//! Finding the CA that signed, among namesakes and names that only look alike.

use certspan_tests::{Command, go_program, require};

use super::bench::{Bench, cp1, skipped};
use super::forge::der::{name, oid, sequence, tagged};
use super::forge::{AUTHORITY_KEY_ID, Draft, KEY_ID};

#[test]
fn many_cas_of_one_name_each_keep_their_own_leaf() {
    let (bench, mut all) = (Bench::empty(), String::new());
    for number in 0..120 {
        let ca = Draft::ca("kubernetes");
        all += &ca.self_signed();
        for (cas, leaves) in [("flat", "flat"), ("apart/cas", "apart/leaves")] {
            bench.write(format!("{cas}/ca{number}.crt"), ca.self_signed());
            bench.pair(&format!("{leaves}/leaf{number}"), &cp1(), &ca);
        }
    }
    bench.write("all.crt", all);
    for arguments in ["flat", "apart", "apart/leaves --cacert all.crt"] {
        let report = bench.audit(arguments);
        assert!(report.list("findings").is_empty(), "{report}");
        assert_eq!(skipped(&report), "");
    }
    bench.write("flat/own/ca.crt", Draft::ca("kubernetes").self_signed());
    bench.pair("flat/own/stale", &cp1(), &Draft::ca("kubernetes"));
    bench
        .audit("flat")
        .assert_findings(&["ca-key-differs"], &[]);
}

#[test]
fn without_key_identifiers_the_rest_is_not_checked_rather_than_stale() {
    let bench = Bench::empty();
    for number in 0..103 {
        let ca = Draft::ca("kubernetes").without(KEY_ID);
        let mut leaf = cp1().without(AUTHORITY_KEY_ID);
        leaf.names_issuer_key = false;
        bench.write(format!("ca{number}.crt"), ca.self_signed());
        bench.write(format!("leaf{number}.crt"), leaf.signed_by(&ca));
    }
    let report = bench.audit(".");
    assert!(report.codes("error").is_empty(), "{report}");
    assert_eq!(skipped(&report).matches("the trust in").count(), 3);
}

#[test]
fn each_copy_of_an_expired_ca_is_named() {
    let (bench, ca) = (Bench::empty(), Draft::ca("kubernetes").self_signed());
    for folder in ["a", "b"] {
        bench.write(format!("{folder}/ca.crt"), &ca);
    }
    let report = bench.audit("a b --at 2200-01-01T00:00:00Z --ignore expired:a/ca.crt");
    report.assert_findings(&["expired"], &[]);
    report
        .finding("expired")
        .says("it is in a/ca.crt, b/ca.crt");
    assert_eq!(report.json["ok"], false);
}

const COMMON_NAME: &str = "2.5.4.3";
const ORGANIZATION: &str = "2.5.4.10";

#[test]
fn an_issuer_that_differs_only_as_bytes_is_said_to() {
    require!("go", "openssl");
    let (utf8, printable) = (|text| tagged(0x0c, text), |text| tagged(0x13, text));
    let mut ca = Draft::ca("");
    ca.subject = name(&[
        (ORGANIZATION, printable("lab")),
        (COMMON_NAME, printable("root")),
    ]);
    let one_set = [(ORGANIZATION, "lab"), (COMMON_NAME, "root")]
        .map(|(kind, text)| sequence([oid(kind), printable(text)]));
    for (issuer, headline, shown) in [
        (
            name(&[
                (ORGANIZATION, printable("lab")),
                (COMMON_NAME, utf8("root")),
            ]),
            "as text, but not as bytes",
            "CN=root (UTF8String)",
        ),
        (
            sequence([tagged(0x31, one_set.concat())]),
            "as text, but not as bytes",
            "(PrintableString) + O=lab",
        ),
        (
            name(&[
                (COMMON_NAME, printable("root")),
                (ORGANIZATION, printable("lab")),
            ]),
            "key signed it",
            "is O=lab (PrintableString), CN",
        ),
        (
            name(&[
                (ORGANIZATION, printable("Lab")),
                (COMMON_NAME, printable("root")),
            ]),
            "key signed it",
            "O=Lab",
        ),
    ] {
        let (bench, mut signer) = (Bench::empty(), ca.clone());
        signer.subject = issuer;
        bench.write("signer.crt", ca.self_signed());
        bench.secret("signer.key", ca.key.pem());
        bench.pair("leaf", &cp1(), &signer);
        let go = || {
            let read =
                |name| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bench.read(name));
            let at = certspan::Timestamp::now().unix() + 60;
            let case = serde_json::json!({"Chain": read("leaf.crt"), "Roots": read("signer.crt"), "Purpose": "server", "At": at});
            Command::new(go_program("judge"))
                .stdin(case.to_string())
                .run()
                .success()
        };
        for arguments in [".", "leaf.crt --cacert signer.crt"] {
            let report = bench.audit(arguments);
            let finding = report
                .assert_findings(&["unknown-authority"], &[])
                .finding("unknown-authority");
            finding.says(headline).says(shown).has("fix", "keep the CA");
            go().says(finding.text("logged_as"));
        }
        bench.shell(
            "openssl x509 -x509toreq -in leaf.crt -key leaf.key -copy_extensions copy |
             openssl x509 -req -copy_extensions copy -CA signer.crt -CAkey signer.key -days 300 -out new
             mv new leaf.crt",
        );
        bench.audit(". --at +1h").assert_clean();
        assert_eq!(go().stdout.trim(), "\"\"");
    }
}

#[test]
fn a_lookalike_with_another_key_is_another_ca() {
    let (bench, mut other) = (Bench::new(), Draft::ca(""));
    other.subject = name(&[(COMMON_NAME, tagged(0x13, "root"))]);
    bench.pair("leaf", &cp1(), &other);
    let report = bench.audit(".");
    (report
        .assert_findings(&["unknown-authority"], &[])
        .finding("unknown-authority"))
    .says("two CAs, whose names are equal as text but not as bytes");
}
