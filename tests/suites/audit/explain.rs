//! `certspan explain`, and the page that is made from it.

use certspan_tests::{certspan, repository};

#[test]
fn the_findings_page_is_current() {
    let page = std::fs::read_to_string(repository().join("docs/findings.md")).unwrap();
    let current = certspan(["explain", "--markdown"]).run().success().stdout;
    assert!(
        page == current,
        "run `cargo run -- explain --markdown > docs/findings.md`"
    );
}

#[test]
fn a_code_is_found_however_it_is_pasted() {
    for text in [
        "ca-key-differs",
        " CA_KEY_DIFFERS ",
        "error[ca-key-differs]: something",
        "error[ca-key-differs]",
    ] {
        certspan(["explain", text])
            .run()
            .success()
            .says("generated again");
    }
    certspan(["explain"])
        .run()
        .success()
        .says("rotation-blocked");
    certspan(["explain", "san-mising"])
        .run()
        .exits(2)
        .says("did you mean `san-missing`");
}

#[test]
fn a_log_line_gives_its_causes_and_a_command() {
    for (line, cause, not) in [
        (
            "transport: authentication handshake failed: x509: certificate signed\n by unknown authority",
            "wrong-ca",
            "expired",
        ),
        (
            r#"x509: certificate signed by unknown authority (possibly because of \"x509: cannot verify signature: insecure algorithm SHA1-RSA\""#,
            "weak-signature",
            "wrong-ca",
        ),
        (
            r#"{"msg":"rejected connection","error":"x509: certificate is valid for 10.2.0.1, not 10.1.0.1"}"#,
            "peer-source-uncovered",
            "san-wrong-type",
        ),
        (
            "x509: certificate has expired or is not yet valid: current time A is before B",
            "clock-skew",
            "expired",
        ),
        (
            "context deadline exceeded: tls: private key does not match public key",
            "chain-order",
            "stale-endpoint",
        ),
        (
            "Error: context deadline exceeded",
            "stale-endpoint",
            "chain-order",
        ),
        (
            "verify error:num=20:unable to get local issuer certificate",
            "intermediate-missing",
            "expired",
        ),
    ] {
        certspan(["explain", line])
            .run()
            .success()
            .says(cause)
            .says("certspan ")
            .never_says(not);
        certspan(["explain", "-"])
            .stdin(line)
            .run()
            .success()
            .says(cause);
    }
}
