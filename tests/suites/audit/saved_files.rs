//! Files as people save them, and folders that would trip a naive walk.

use std::fs;
use std::os::unix::fs::symlink;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan_tests::{Command, go_program, require};
use serde_json::json;

use super::bench::{Bench, cp1, inventory, skipped};
use super::forge::{Draft, NOW};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn savings(first: &str, second: &str) -> Vec<(&'static str, Vec<u8>)> {
    let both = format!("{first}{second}");
    let each_line = |form: &str| {
        both.lines()
            .map(|line| form.replace("{}", line))
            .collect::<String>()
    };
    let other = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";
    let texts = [
        ("CRLF", each_line("{}\r\n")),
        ("CR", each_line("{}\r")),
        ("trailing spaces", each_line("{} \t\n")),
        ("blank lines", each_line("\n{}\n")),
        ("indented", each_line("    {}\n")),
        ("quoted in mail", each_line("> {}\n")),
        ("on one line", each_line("{} ")),
        ("byte-order mark", format!("\u{feff}{both}")),
        ("byte-order mark inside", format!("{first}\u{feff}{second}")),
        (
            "byte-order mark before a comment",
            format!("\u{feff}# CAs\n{both}"),
        ),
        (
            "prose",
            format!("From -----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----:\n{both}"),
        ),
        ("no last newline", both.trim_end().into()),
        ("run together", format!("{}{second}", first.trim_end())),
        ("other blocks", format!("{first}{other}{second}")),
        ("base64", STANDARD.encode(&both)),
        ("base64 twice", STANDARD.encode(STANDARD.encode(&both))),
        ("JSON string", json!(both).to_string()),
        (
            "escaped",
            both.replace('\n', "\\r\\n")
                .replace('/', "\\/")
                .replace('+', "\\u002b"),
        ),
        (
            "typographic dashes",
            both.replace("-----", "\u{2014}\u{2013}"),
        ),
        ("no padding", both.replace('=', "")),
        ("trusted", both.replace(" CERT", " TRUSTED CERT")),
    ];
    let bytes = [
        (
            "UTF-16LE",
            utf16(&format!("\u{feff}{both}"), u16::to_le_bytes),
        ),
        ("UTF-16BE", utf16(&both, u16::to_be_bytes)),
        (
            "UTF-16 appended",
            [first.into(), utf16(second, u16::to_le_bytes)].concat(),
        ),
        (
            "Latin-1 around",
            [b"caf\xe9\n", both.as_bytes(), b"\xff\xfe"].concat(),
        ),
    ];
    texts
        .map(|(name, text)| (name, text.into()))
        .into_iter()
        .chain(bytes)
        .collect()
}

#[test]
fn every_saving_gives_the_same_certificates_and_is_damaged_only_if_go_minds() {
    require!("go");
    let (bench, sub) = (Bench::new(), Draft::ca("sub"));
    let (first, second) = (cp1().signed_by(&sub), sub.signed_by(&bench.ca));
    let audit = |bytes: &[u8]| {
        bench.write("chain.crt", bytes);
        bench.audit("chain.crt --cacert ca.crt --purpose server --host cp1")
    };
    let clean = audit(format!("{first}{second}").as_bytes());
    for (name, bytes) in savings(&first, &second) {
        let (chain, roots) = (
            STANDARD.encode(&bytes),
            STANDARD.encode(bench.read("ca.crt")),
        );
        let case =
            json!({"Chain": chain, "Roots": roots, "Host": "cp1", "Purpose": "server", "At": *NOW});
        let go = Command::new(go_program("judge"))
            .stdin(case.to_string())
            .run()
            .success();
        let expected: &[&str] = if go.stdout == "\"\"\n" {
            &[]
        } else {
            &["file-damaged"]
        };
        let report = audit(&bytes);
        assert_eq!(
            inventory(&report, "sha256"),
            inventory(&clean, "sha256"),
            "{name}"
        );
        assert_eq!(report.codes("error"), expected, "{name}: {report}");
    }
}

#[test]
fn damage_comes_with_its_line_and_repair() {
    let bench = Bench::new();
    bench.write(
        "ca.crt",
        format!("# Our CA\n\n\u{feff}{}", bench.ca.self_signed()),
    );
    let report = bench.judge(&cp1(), "");
    report.assert_findings(&["file-damaged"], &[]);
    report
        .finding("file-damaged")
        .says("line 3")
        .has("fix", "without a byte-order mark");
}

#[test]
fn damage_to_a_block_that_go_does_not_need_is_a_warning() {
    let bench = Bench::new();
    bench.write(
        "ca.crt",
        format!(
            "\u{feff}{}{}",
            Draft::ca("other").self_signed(),
            bench.ca.self_signed()
        ),
    );
    bench
        .judge(&cp1(), "--purpose server")
        .assert_findings(&[], &["file-damaged"]);
}

#[test]
fn der_is_read_and_key_stores_are_named() {
    require!("openssl");
    let bench = Bench::new();
    bench.pair("server", &cp1(), &bench.ca);
    bench.shell(
        "openssl pkcs12 -export -in server.crt -inkey server.key -passout pass:x -out store
         openssl x509 -in server.crt -outform der -out server.der; rm server.crt",
    );
    bench.write("trust", b"\xfe\xed\xfe\xed\0\0\0\x02");
    let report = bench.audit(".");
    assert_eq!(
        inventory(report.assert_clean(), "origin"),
        ["ca.crt", "server.der"]
    );
    let skipped = skipped(&report);
    assert!(
        skipped.contains("store: \"it is a PKCS#12") && skipped.contains("trust: \"it is a Java")
    );
}

#[test]
fn nothing_in_a_folder_hangs_the_walk_or_hides_the_rest() {
    let bench = Bench::empty();
    bench.write("pki/ca.crt", bench.ca.self_signed());
    bench.pair("pki/old", &cp1().days(-9, -1), &bench.ca);
    bench.write("pki/cut.crt", &cp1().signed_by(&bench.ca)[..200]);
    bench.write(
        "pki/notes.md",
        "    -----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n",
    );
    bench.write(
        "outside.crt",
        Draft::ca("outside").days(-9, -1).self_signed(),
    );
    bench.shell("cd pki; mkfifo pipe.crt; ln -s . here; ln -s .. up; ln -s a a; ln -s gone link; ln -s /dev/zero zero.crt");
    let report = bench.audit("pki");
    report.assert_findings(&["expired", "file-damaged"], &[]);
    for name in ["pki/pipe.crt", "pki/zero.crt", "pki/link"] {
        assert!(skipped(&report).contains(name), "{name}: {report}");
    }
    for name in ["pki/pipe.crt", "pki/zero.crt"] {
        bench.command(name).run().exits(2);
    }
}

#[test]
fn a_mounted_secret_is_read_once_and_its_key_is_only_a_note() {
    let bench = Bench::empty();
    bench.pair("..2030_01_01/tls", &cp1(), &bench.ca);
    bench.write("..2030_01_01/ca.crt", bench.ca.self_signed());
    bench.chmod("..2030_01_01/tls.key", 0o644);
    symlink("..2030_01_01", bench.path("..data")).unwrap();
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), bench.path(name)).unwrap();
    }
    let report = bench.audit(".");
    report.assert_clean().finding("key-exposed").is("note");
    assert_eq!(inventory(&report, "origin"), ["ca.crt", "tls.crt"]);
}

#[test]
fn the_limit_on_a_certificate_file_holds_on_both_sides() {
    let bench = Bench::new();
    let mut padded = cp1().signed_by(&bench.ca).into_bytes();
    padded.resize(16 << 20, b'#');
    bench.write("big.crt", &padded);
    assert_eq!(inventory(&bench.audit("big.crt"), "origin"), ["big.crt"]);
    padded.push(b'#');
    bench.write("big.crt", &padded);
    bench.command("big.crt").run().exits(2).says("16 MiB");
    bench
        .command("-")
        .stdin(padded)
        .run()
        .exits(2)
        .says("16 MiB");
    assert!(skipped(bench.audit(".").assert_clean()).contains("16 MiB"));
}

#[test]
fn a_dump_may_be_larger_but_has_a_limit_too() {
    let bench = Bench::empty();
    let data = json!({"ca.crt": bench.ca.self_signed()});
    let dump = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": data}).to_string();
    bench.write("dump.json", dump + &" ".repeat(16 << 20));
    assert_eq!(inventory(&bench.audit("dump.json"), "subject"), ["CN=root"]);
    let file = fs::OpenOptions::new()
        .write(true)
        .open(bench.path("dump.json"))
        .unwrap();
    file.set_len((512 << 20) + 1).unwrap();
    bench.command("dump.json").run().exits(2).says("512 MiB");
}

#[test]
fn a_chain_too_large_for_a_handshake_is_reported() {
    let bench = Bench::new();
    let leaf = |count: u32| {
        let sans: Vec<_> = (0..count).map(|n| format!("IP:fd00::{n:x}")).collect();
        Draft::leaf("cp1", &Vec::from_iter(sans.iter().map(String::as_str)))
    };
    bench.judge(&leaf(3300), "").assert_clean();
    bench
        .judge(&leaf(3330), "")
        .assert_findings(&[], &["verifiers-differ"]);
    bench
        .judge(&leaf(15_000), "")
        .assert_findings(&["cert-malformed"], &[]);
}

#[test]
fn text_from_certificates_and_file_names_stays_text() {
    let bench = Bench::new();
    let hostile = Draft::leaf("\x1b[2Jgone", &["DNS:a\x1b[31m"]).days(-9, -1);
    bench.pair("a\x1b[1m $(id)", &hostile, &bench.ca);
    bench.chmod("a\x1b[1m $(id).key", 0o644);
    let outcome = bench
        .command(". --host b")
        .run()
        .exits(1)
        .never_says("\x1b");
    outcome
        .says("chmod 600 'a")
        .never_says(hostile.key.pem().lines().nth(1).unwrap());
}
