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

/// The codes that `line` is explained by, the likeliest first.
fn causes_of(line: &str) -> Vec<String> {
    let text = certspan(["explain", line]).run().success().stdout;
    let words = text
        .lines()
        .filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let codes = words.filter(|word| word.parse::<certspan::Code>().is_ok());
    codes.map(str::to_owned).collect()
}

#[test]
fn each_line_leads_first_to_its_own_cause() {
    for (code, lines) in LINES {
        for line in lines {
            assert_eq!(
                causes_of(line).first().map_or("", String::as_str),
                code,
                "{line}"
            );
        }
    }
    for line in [
        "http: server gave HTTP response to HTTPS client",
        "tls: first record does not look like a TLS handshake",
        "dial tcp 127.0.0.1:2397: connect: connection refused",
    ] {
        assert_eq!(causes_of(line)[1], "setting-wrong");
    }
    // Unquoted, a line is many arguments.
    certspan("explain --peer-cert-file is required".split(' '))
        .run()
        .success()
        .says("setting-wrong");
}

const LINES: [(&str, &[&str]); 14] = [
    (
        "setting-wrong",
        &[
            "cannot listen on TLS for [::]:2380: KeyFile and CertFile are not presented",
            "tls: failed to find certificate PEM data in certificate input, but did find a private key; PEM inputs may have been switched",
            "conflicting environment variable is shadowed by corresponding command-line flag",
            r#"conflicting environment variable "ETCD_NAME" is shadowed by corresponding command-line flag"#,
            "flag provided but not defined: -peer-ca-file",
            "Error: unknown flag: --x",
            "error reading CA cert file: expected 1 certificate, found 2",
            "AllowedCN and AllowedHostname are mutually exclusive",
            "unexpected TLS cipher suite \"TLS_X\"",
            "credentials: cannot check peer: missing selected ALPN property",
            "--initial-advertise-peer-urls has https://a:2380 but missing from --initial-cluster=b",
            "--service-account-issuer is a required flag",
            "--peer-cert-file=/etc/etcd/peer.crt",
        ],
    ),
    (
        "file-unreadable",
        &[
            "permission denied",
            "open /etc/etcd/peer.key: permission denied",
        ],
    ),
    (
        "name-not-allowed",
        &[
            r#"{"msg":"rejected connection","error":"client certificate authentication failed"}"#,
            r#""Unable to authenticate the request" err="x509: subject with cn=proxy is not in the allowed list""#,
        ],
    ),
    (
        "tls-mismatch",
        &[
            "remote error: tls: protocol version not supported",
            "tls: no cipher suite supported by both client and server",
        ],
    ),
    (
        "file-damaged",
        &[
            "malformed crl",
            "x509: malformed crl",
            "x509: malformed certificate",
            "x509: malformed validity",
            "x509: malformed tbs certificate",
        ],
    ),
    ("weak-signature", &["crypto/rsa: 768-bit keys are insecure"]),
    (
        "key-mismatch",
        &[
            r#""Unable to authenticate the request" err="[invalid bearer token, invalid signature]""#,
        ],
    ),
    (
        "proxy-gap",
        &[
            "Forbidden",
            r#"Get "https://10.1.0.11:6443/healthz": Forbidden"#,
            r#"{"error":"Get \"https://10.1.0.11:2380/version\": Forbidden"}"#,
            r#"failed calling webhook "a.test": Post "https://a.b.svc:443/": Forbidden"#,
            r#"failed calling webhook "a.test": context deadline exceeded"#,
        ],
    ),
    (
        "unknown-authority",
        &[r#"failed calling webhook "a.test": x509: certificate signed by unknown authority"#],
    ),
    (
        "handshake-stalled",
        &[
            "client: endpoint https://10.1.0.11:2379 exceeded header timeout",
            "rejected connection on peer endpoint: read tcp 10.1.0.11:2380->10.1.0.12:4000: i/o timeout",
        ],
    ),
    (
        "verifiers-differ",
        &["certificate verify failed: CA cert does not include key usage extension"],
    ),
    (
        "name-unresolved",
        &[
            "error querying DNS SRV records for _etcd-server-ssl lookup _etcd-server-ssl._tcp.lab.test: no such host",
        ],
    ),
    ("unreachable", &["connect: connection refused"]),
    // These only look like faults of TLS.
    (
        "",
        &[
            "etcdserver: permission denied",
            r#"Error from server (Forbidden): pods is forbidden: User "bob" cannot list resource "pods""#,
            "-- No entries --",
        ],
    ),
];
