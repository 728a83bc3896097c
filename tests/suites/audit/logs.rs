//! `certspan explain --log`.

use certspan_tests::{Command, Etcd, Outcome, Scratch, certspan, eventually, lab, require};
use serde_json::{Value, json};

const EXPIRED: &str =
    "x509: certificate has expired or is not yet valid: current time B is after A";

fn explain(log: impl Into<Vec<u8>>) -> Outcome {
    certspan(["explain", "--log", "-"]).stdin(log).run()
}

fn summary(log: impl Into<Vec<u8>>) -> Value {
    let command = certspan(["explain", "--log", "-", "--format", "json"]);
    command.stdin(log).run().success().json()
}

#[test]
fn each_format_gives_the_message_and_who_logged_it() {
    let message = format!(
        r#"E0302 10:00:00.000001 1 dial.go:7] Get "https://10.1.0.12:6443/api": {EXPIRED}"#
    );
    let coloured = format!("\x1b[31m{message}");
    for (line, host) in [
        (message.clone(), None),
        (
            format!("Mar 02 10:00:00 cp1 kubelet[70]: {message}"),
            Some("cp1"),
        ),
        (
            format!("Mar  2 10:00:00.000001 cp1.lab.test k3s: {message}"),
            Some("cp1.lab.test"),
        ),
        (
            format!("2026-03-02T10:00:00+01:00 cp1 kubelet[70]: {message}"),
            Some("cp1"),
        ),
        (
            format!("Mon 2026-03-02 10:00:00 UTC cp1 kubelet[70]: {message}"),
            Some("cp1"),
        ),
        (
            format!("[   12.000001] cp1 kubelet[70]: {message}\r"),
            Some("cp1"),
        ),
        (
            json!({"_HOSTNAME": "cp1", "MESSAGE": message, "_CMDLINE": "tls: bad certificate"})
                .to_string(),
            Some("cp1"),
        ),
        (
            json!({"_HOSTNAME": "cp1", "MESSAGE": coloured.as_bytes()}).to_string(),
            Some("cp1"),
        ),
        (format!("[pod/etcd-cp1/etcd] {message}"), Some("etcd-cp1")),
        (format!("etcd-1  | {message}"), Some("etcd-1")),
        (format!("2026-03-02T10:00:00.1Z stderr F {message}"), None),
        (
            json!({"log": format!("{message}\n"), "stream": "stderr"}).to_string(),
            None,
        ),
    ] {
        let summary = summary(format!("-- Boot 1f --\n{line}\nall is well\n{line}"));
        let [cause] = &summary["causes"].as_array().unwrap()[..] else {
            panic!("{line}\n{summary:#}");
        };
        assert_eq!(cause["codes"][0], "expired");
        assert_eq!(
            [&cause["count"], &cause["first_line"], &cause["last_line"]],
            [2, 2, 4]
        );
        assert_eq!(
            cause["logged_by"],
            host.map_or(json!({}), |host| json!({host: 2})),
            "{line}"
        );
        assert_eq!(cause["other_side"], json!({"10.1.0.12": 2}));
        let quote = cause["quote"].as_str().unwrap();
        assert_eq!(quote.trim_start_matches(r"\u{1b}[31m"), message);
    }
}

#[test]
fn causes_come_before_symptoms_however_common_those_are() {
    let rejected = |host: &str, peer: &str| {
        let entry = json!({"msg": "rejected connection on peer endpoint", "remote-addr": format!("{peer}:40112"), "error": "tls: \"10.1.0.1\" does not match any of DNSNames [\"cp1\"]"});
        format!("Mar 02 10:00:00 {host} etcd[70]: {entry}\n")
    };
    let log = [
        "dial tcp [fd00::11]:2380: connect: connection refused\n".repeat(9),
        "sshd: Permission denied (publickey)\n  --name 'default'\n".into(),
        rejected("cp2", "10.1.0.1").repeat(2),
        rejected("cp3", "10.1.0.1").repeat(3),
    ];
    let outcome = (explain(log.concat()).success())
        .says("cause, 5 lines: An etcd member refused a peer")
        .says("logged by:  cp3 (3), cp2 (2)")
        .says("other side: 10.1.0.1 (5)")
        .says("other side: fd00::11 (9)")
        .says("1 cause and 1 symptom in 16 lines");
    assert!(outcome.stdout.starts_with("cause, "), "{outcome}");
    explain("all is well\n")
        .success()
        .says("nothing that certspan knows in 1 line");
}

#[test]
fn a_real_members_log_names_the_cause_and_the_caller() {
    let lab = lab!();
    let cp1 = lab.host("cp1", &["10.1.0.11/24"]);
    let caller = lab.host("caller", &["10.1.0.99/24"]);
    let init = "init --network machine=10.1.0.0/24 --node cp1=10.1.0.11";
    cp1.certspan(init.split(' ')).run().success();
    lab.edit(
        "cluster.toml",
        "version = 1\n",
        "version = 1\ninstall-dir = '.'\n",
    );
    cp1.certspan(["issue", "--create-ca"]).run().success();
    let etcd = Etcd::start(&cp1, lab.path("certs/nodes/cp1"));
    etcd.wait_until_ready();
    let is_cause = |cause: &&Value| cause["is_symptom"] == false;
    let causes = || {
        Vec::from_iter(
            summary(etcd.log())["causes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(is_cause)
                .cloned(),
        )
    };
    assert_eq!(causes(), [] as [Value; 0]);

    let dial = "validate https://10.1.0.11:2379 --cacert certs/nodes/cp1/ca.crt";
    caller.certspan(dial.split(' ')).run().exits(1);
    let cause = eventually("etcd logs the refusal", || causes().pop().ok_or("no cause"));
    assert_eq!(cause["codes"][0], "client-cert-required");
    assert!(cause["other_side"]["10.1.0.99"].is_u64(), "{cause:#}");
}

#[test]
fn no_secret_and_no_escape_reaches_the_quote() {
    const SECRET: &str = "s3cr3t";
    let long = format!("Qm9{SECRET}QUJDREVGR0hJSktMTU5PUFFSU1RVVldY");
    for context in [
        "Authorization: Bearer s3cr3t",
        "map[Authorization:[Basic s3cr3t]]",
        "sent bearer s3cr3t-value",
        "proxy https://me:a/s3cr3t@proxy.test:3128",
        "proxy http://s3cr3t:1234@proxy.test",
        "GET /v1?access_token=s3cr3t&x=1",
        "DB_PASSWORD='two s3cr3t words'",
        r#"{"password":"a\"s3cr3t"}"#,
        r#"{"msg":"{\"token\": \"two s3cr3t\"}"}"#,
        "etcdctl --user root:s3cr3t",
        "kubeadm join --token s3cr3t",
        "with password s3cr3t",
        "pkcs11:object=ca?pin-value=s3cr3t",
        "s3cr3t.0123456789abcdef",
        "eyJhbGciOiJSUzI1NiJ9.s3cr3t.c2ln",
        "sha256~s3cr3t",
        "K100123456789abcdef0123::server:s3cr3t",
        r"-----BEGIN EC PRIVATE KEY-----\ns3cr3t\n-----END EC PRIVATE KEY-----",
        &long,
    ] {
        for line in [
            format!("{context} {EXPIRED}"),
            format!("{EXPIRED} {context}"),
        ] {
            explain(line)
                .success()
                .says(EXPIRED)
                .says("[hidden]")
                .never_says(SECRET);
        }
    }
    let path = "open /var/lib/rancher/k3s/server/tls/etcd/server/peer.key: permission denied";
    explain(path).says(path);
    let hostile =
        json!({"_HOSTNAME": "a\x1b[2J", "MESSAGE": format!("\x1b]0;x\x07\u{202e}\nok: {EXPIRED}")});
    let outcome = explain(hostile.to_string()).says("expired");
    outcome
        .never_says("\x1b")
        .never_says("\u{202e}")
        .never_says("\nok");
}

#[test]
fn what_cannot_be_read_is_said_and_the_rest_still_counts() {
    let mut random = fastrand::Rng::with_seed(1);
    let junk = Vec::from_iter((0..4000).map(|_| random.u8(0x80..)));
    let log = [
        "all is well\n".repeat(1000).as_bytes(),
        format!("{} {EXPIRED} {}\n", "x ".repeat(5000), "y".repeat(2 << 20)).as_bytes(),
        &junk,
        b"\n\0\0\0\0tls: bad certificate\n",
    ]
    .concat();
    let outcome = (explain(log).success().says(EXPIRED))
        .says("line 1003:  tls: bad certificate")
        .says("1 line went past the limit of 1 MiB")
        .says("1 line held binary data");
    assert!(outcome.stdout.len() < 4000, "{outcome}");

    let hosts = (0..1100).map(|n| {
        format!(
            "dial tcp 10.0.{}.{}:1: no route to host\n",
            n / 250,
            n % 250
        )
    });
    let crowded = summary(String::from_iter(hosts));
    assert_eq!(crowded["causes"][0]["count"], 1100);
    assert_eq!(
        crowded["causes"][0]["other_side"]
            .as_object()
            .unwrap()
            .len(),
        1000
    );
    assert!(crowded["notes"].to_string().contains("first 1,000 hosts"));

    for (log, message) in [
        (&junk[..], "it is binary data"),
        (&[0; 20_000], "it is binary data"),
        (b"", "standard input is empty"),
        (b"LPKSHHRH\0\0", "journalctl --file"),
        (b"\x28\xb5\x2f\xfd\0", "zstdcat"),
        (b"\x1f\x8bnot gzip at all", "cannot read standard input"),
    ] {
        explain(log).exits(2).says(message);
    }
    let scratch = Scratch::new();
    scratch.write("etcd.log", EXPIRED);
    for (arguments, message) in [
        ("--log absent", "cannot read absent"),
        ("--log .", "cannot read ."),
        ("--logs etcd.log", "there is no flag --logs"),
        ("etcd.log", "--log FILE"),
    ] {
        scratch
            .certspan(["explain"])
            .args(arguments.split(' '))
            .run()
            .exits(2)
            .says(message);
    }
}

#[test]
fn gzip_and_utf_16_are_read() {
    require!("gzip");
    let (scratch, log) = (Scratch::new(), format!("{EXPIRED}\n").repeat(3));
    for text in [format!("\u{feff}{log}"), log.clone()] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            explain(Vec::from_iter(text.encode_utf16().flat_map(order))).says("cause, 3 lines");
        }
    }
    scratch.write(
        "log",
        log + &String::from_iter((0..50_000).map(|n| format!("{n}\n"))),
    );
    let pack = Command::new("sh").args(["-ec", "gzip log; head -c 50000 log.gz > cut.gz"]);
    pack.dir(scratch.dir()).run().success();
    let explain = |file| scratch.certspan(["explain", "--log", file]).run().success();
    explain("log.gz")
        .says("1 cause in 50003 lines")
        .never_says("note:");
    explain("cut.gz").says("cause, 3 lines").says("cut short");
}
