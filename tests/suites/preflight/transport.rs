//! Servers that misbehave cost one `--timeout` and one finding.

use certspan_tests::{certspan_binary, eventually, lab};

use super::site::Site;

#[test]
fn each_kind_of_bad_server_is_one_finding() {
    let site = Site::new(lab!("go"), 1);
    const TLS: &str = "-cert server.crt -key server.key";
    let cases = [
        ("", "stall", "handshake-stalled"),
        ("", "drip-handshake", "handshake-stalled"),
        ("", "close", "not-tls"),
        ("", "member", "not-tls"),
        (TLS, "stall", "handshake-stalled"),
        (TLS, "drip-reply", "handshake-stalled"),
        (TLS, "endless", "handshake-stalled"),
        (TLS, "close", "client-cert-refused"),
    ];
    let start = |(port, (tls, behaviour, _)): (u16, (&str, &str, &str))| {
        let server = site.scripted(1, &format!("{tls} {behaviour} :{port}"));
        let words = format!(
            "validate https://10.1.0.1:{port} --cacert ca.crt --cert client.crt --key client.key \
             --timeout 6s --format json"
        );
        let validate = site.cp(1).certspan(words.split(' ')).dir(site.folder(1));
        (server, validate.spawn())
    };
    let running: Vec<_> = (3000..).zip(cases).map(start).collect();
    for ((_server, mut validate), (_, _, code)) in running.into_iter().zip(cases) {
        let report = validate.wait().report();
        report.assert_findings(&[code], &[]);
        assert!(
            report.outcome.elapsed.as_secs() < 12,
            "two timeouts\n{report}"
        );
    }
}

#[test]
fn a_thousand_endpoints_with_a_hundred_silent_under_few_open_files() {
    let site = Site::new(lab!("go"), 1);
    let ports =
        |range: std::ops::Range<u16>| range.map(|port| format!(":{port} ")).collect::<String>();
    let _live = site.scripted(
        1,
        &format!(
            "-cert server.crt -key server.key member {}",
            ports(3000..3900)
        ),
    );
    let _silent = site.scripted(1, &format!("stall {}", ports(3900..4000)));
    // Interleaved, so that the silent ones hold their files throughout.
    let urls = (0..1000).map(|n| format!("https://10.1.0.1:{}", 3000 + n % 10 * 100 + n / 10));
    let validate = site
        .cp(1)
        .sh("ulimit -n 256; exec \"$0\" \"$@\"")
        .arg(certspan_binary());
    let flags = "validate --timeout 15s --cacert ca.crt --cert client.crt --key client.key";
    let report = validate
        .args(flags.split(' '))
        .args(urls)
        .dir(site.folder(1))
        .report();
    report.assert_findings(&["handshake-stalled"; 100], &[]);
    assert_eq!(report.links(&[("verdict", "accepted")]).len(), 900);
}

#[test]
fn a_member_that_never_had_a_quorum_is_not_blamed_on_certificates() {
    let site = Site::new(lab!(), 3);
    let _alone = site.start(1);
    let validate = site
        .cp(1)
        .certspan(["validate", "--only", "cp1", "--timeout", "2s"]);
    let report = eventually("etcd listens", || {
        let report = validate.report();
        if report.codes("error") == ["handshake-stalled"] {
            Ok(report)
        } else {
            Err(report.outcome)
        }
    });
    report
        .finding("handshake-stalled")
        .has("fix", "quorum")
        .has("fix", "MTU");
}
