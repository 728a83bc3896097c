use proptest::prelude::*;

use crate::{Cluster, Diagnostic, Error};

const CLEAN: &str = r#"version = 1
name = "lab"
profile = "etcd"
domain = "lab.example"

[[networks]]
name = "machine"
cidr = "10.1.0.0/24"

[[networks]]
name = "six"
cidr = "fd00:1::/64"

[[nodes]]
name = "cp1"
addresses = ["10.1.0.11", "fd00:1::11"]
hostnames = ["etcd-0.lab.example"]

[[nodes]]
name = "cp2"
addresses = ["10.1.0.12"]
"#;

fn meaning(file: &str, text: impl AsRef<[u8]>) -> String {
    let cluster = Cluster::parse(file, text).unwrap().0;
    format!(
        "{} {:?} {:?}",
        cluster.name, cluster.networks, cluster.nodes
    )
}

fn mistakes(file: &str, text: &str) -> Vec<Diagnostic> {
    match Cluster::parse(file, text) {
        Err(Error::Input(mistakes)) => mistakes,
        other => panic!("{text}\n{:?}", other.map(|_| "accepted")),
    }
}

#[test]
fn ordinary_spellings_mean_the_same() {
    let utf16 = |text: &str| {
        [0xfeff]
            .into_iter()
            .chain(text.encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let edits = [
        ("\n", "\r\n"),
        ("version", "\u{feff}version"),
        ("\"cp1\"", "\" CP1 \""),
        ("\"etcd\"", "\"ETCD\""),
        ("lab.example\"", "Lab.Example.\""),
        ("fd00:1::11", "[FD00:0001:0:0:0:0:0:0011]"),
        ("10.1.0.12", "::ffff:10.1.0.12"),
        ("10.1.0.0/24", "10.1.0.77/24"),
        ("[\"10.1.0.12\"]", "\"10.1.0.12\""),
        ("[\"etcd-0", "[\"cp1.lab.example\", \"etcd-0"),
    ];
    let spellings = edits.map(|(old, new)| CLEAN.replace(old, new).into_bytes());
    for text in spellings
        .into_iter()
        .chain([utf16(CLEAN), [b"# caf\xe9\n", CLEAN.as_bytes()].concat()])
    {
        assert_eq!(meaning("c.toml", text), meaning("c.toml", CLEAN));
    }
}

#[test]
fn toml_yaml_and_json_mean_the_same_with_or_without_an_extension() {
    let value: toml::Table = CLEAN.parse().unwrap();
    let json = serde_json::to_string_pretty(&value)
        .unwrap()
        .replace("  ", "\t");
    let yaml = serde_saphyr::to_string(&value).unwrap();
    for (file, text) in [
        ("c.json", json.as_str()),
        ("c.yml", &yaml),
        ("c.toml", CLEAN),
    ] {
        assert_eq!(meaning(file, text), meaning("c.toml", CLEAN));
        assert_eq!(meaning("stdin", text), meaning("c.toml", CLEAN));
        let line = 1 + text
            .lines()
            .position(|line| line.contains("10.1.0.12"))
            .unwrap();
        assert_eq!(
            mistakes(file, &text.replace("10.1.0.12", "10.7.0.12"))[0].line,
            line,
            "{file}"
        );
    }
}

#[test]
fn each_mistake_has_its_line_cause_and_suggestion() {
    let last = "addresses = [\"10.1.0.12\"]";
    let after = |text: &str| format!("{last}\n{text}");
    for (old, new, line, cause, help) in [
        (
            "version = 1",
            "version = 2\nnew-key = 1".into(),
            1,
            "unknown version 2",
            "version = 1",
        ),
        (
            "hostnames",
            "host_names".into(),
            17,
            "unknown key \"host_names\"",
            "`hostnames`",
        ),
        (
            "cidr = \"10",
            "cdir = \"10".into(),
            8,
            "unknown key",
            "`cidr`",
        ),
        (
            "\"etcd\"",
            "\"ectd\"".into(),
            3,
            "neither a built-in profile",
            "`etcd`",
        ),
        (
            "\"cp2\"",
            "\"CP1.\"".into(),
            20,
            "duplicate: cp1",
            "retired = true",
        ),
        (
            "10.1.0.12",
            "10.1.0.11".into(),
            21,
            "already belongs to node cp1 (line 16)",
            "its own",
        ),
        (
            "10.1.0.12",
            "10.2.0.12".into(),
            21,
            "in no declared network",
            "extra-sans",
        ),
        ("10.1.0.12", "10.1.0.12/24".into(), 21, "is a CIDR", "cover"),
        (
            "10.1.0.12",
            "10.1.0.12:2379".into(),
            21,
            "has a port",
            "[ports]",
        ),
        (
            "10.1.0.12",
            "010.1.0.12".into(),
            21,
            "not an IP address",
            "leading zeros",
        ),
        ("etcd-0.lab.example", "".into(), 17, "empty", "remove"),
        (
            "etcd-0.lab",
            "etcd 0.lab".into(),
            17,
            "not a legal hostname",
            "letters",
        ),
        ("\"cp2\"", "\"../cp2\"".into(), 20, "holds '/'", "letters"),
        (
            "\"six\"",
            "\"machine\"".into(),
            11,
            "already declared on line 7",
            "rename",
        ),
        (
            "domain",
            "install-dir = \"a\\nETCD_NAME=b\"\ndomain".into(),
            4,
            "control character",
            "one line",
        ),
        (
            "::/64\"",
            "::/115\"\ncover = \"subnet\"".into(),
            13,
            "limit of 4,096",
            "smaller",
        ),
        (
            "\"10.1.0.12\"",
            "\"10.1.0.12\", \"10.1.0.13\"".into(),
            20,
            "several addresses",
            "10.1.0.12, 10.1.0.13",
        ),
        (
            last,
            after("advertise = \"six\""),
            22,
            "no address on it",
            "add its address",
        ),
        (
            last,
            after("role = \"master\""),
            22,
            "unknown role",
            "control-plane",
        ),
        (
            last,
            after("join = \"yes\""),
            22,
            "true or false",
            "without quotes",
        ),
        (
            last,
            after("extra-sans = [\"cp1\"]"),
            22,
            "belongs to node cp1",
            "pass for",
        ),
        (
            last,
            after("[[shared]]\nname = \"vip\"\naddresses = [\"10.1.0.11\"]"),
            24,
            "belongs to node cp1",
            "no one node",
        ),
        (
            last,
            after("[[clients]]\nname = \"x\"\nservice = \"etcd-peer\""),
            22,
            "speak as a member",
            "service",
        ),
        (
            last,
            after("[ports]\netcd-peer = 2379"),
            23,
            "etcd-client's too",
            "own port",
        ),
        (
            last,
            after("[keys]\nrenew-before = \"1y\""),
            23,
            "every run would renew",
            "365 days",
        ),
        (
            last,
            after("[keys]\nalgorithm = \"rsa2048\""),
            23,
            "unknown key algorithm",
            "`rsa-2048`",
        ),
        (
            last,
            "addresses = [\"10.1.0.12]".into(),
            21,
            "unclosed",
            "TOML",
        ),
    ] {
        let new: String = new;
        let found = mistakes("c.toml", &CLEAN.replacen(old, &new, 1));
        let [mistake] = found.as_slice() else {
            panic!("{new}: {found:?}");
        };
        assert_eq!(
            (mistake.file.as_str(), mistake.line),
            ("c.toml", line),
            "{mistake}"
        );
        assert!(
            mistake.cause.contains(cause) && mistake.help.contains(help),
            "{mistake}"
        );
    }
}

#[test]
fn all_mistakes_come_at_once() {
    let text = (CLEAN
        .replace("domain", "domian")
        .replace("etcd-0.", "etcd-0.."))
    .replace("\"10.1.0.12\"", "\"10.1.0.11\", \"10.5.0.1\", \"x\"");
    let lines: Vec<_> = mistakes("c.toml", &text)
        .iter()
        .map(|mistake| mistake.line)
        .collect();
    assert_eq!(lines, [4, 17, 21, 21, 21]);
}

#[test]
fn the_default_network_is_the_first_that_all_members_share() {
    let text = CLEAN.replace("10.1.0.12", "fd00:1::12");
    let cluster = Cluster::parse("c.toml", &text).unwrap().0;
    assert_eq!(cluster.nodes[0].advertised.to_string(), "fd00:1::11");
    let apart = mistakes("c.toml", &text.replace(", \"fd00:1::11\"", ""));
    assert!(apart.len() == 2 && apart[0].help.contains("set `advertise`"));
}

#[test]
fn a_retired_node_frees_its_name_and_addresses() {
    let text = format!(
        "{CLEAN}[[nodes]]\nname = \"cp2\"\naddresses = [\"10.1.0.11\", \"10.9.0.1\"]\nretired = true\n"
    );
    assert_eq!(
        Cluster::parse("c.toml", text).unwrap().node_names().count(),
        2
    );
}

#[test]
fn a_mistake_that_quotes_the_words_of_a_limit_is_no_limit() {
    for key in ["depth", "nesting", "recursion", "\"breached: Nodes\""] {
        let found = mistakes("c.yaml", &format!("version: 1\n{key}: 1\n{key}: 2\n"));
        assert_eq!(found[0].line, 3, "{found:?}");
        assert!(found[0].cause.contains("duplicate"), "{found:?}");
    }
    assert_eq!(
        mistakes("c.toml", "recursion = 1\nrecursion.a = 2")[0].line,
        2
    );
    assert_eq!(mistakes("c.yaml", "a: 1\nb: *depth")[0].line, 2);
}

#[test]
fn nesting_by_indentation_or_through_an_alias_is_past_the_limit() {
    let (open, close) = ("[".repeat(40), "]".repeat(40));
    for text in [
        "- ".repeat(300) + "1",
        format!("a: &a {open}{close}\nb: {open}*a{close}"),
    ] {
        let error = Cluster::parse("c.yaml", text).unwrap_err();
        assert!(
            matches!(
                error,
                Error::Limit {
                    limit: "64 levels",
                    ..
                }
            ),
            "{error}"
        );
    }
}

#[test]
fn utf16_needs_its_byte_order_mark() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
    let marked = utf16(&format!("\u{feff}{CLEAN}"));
    assert_eq!(meaning("c.toml", marked), meaning("c.toml", CLEAN));
    let error = Cluster::parse("c.toml", utf16(CLEAN)).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("UTF-16 without a byte-order mark")
    );
}

#[test]
fn limits_hold_on_both_sides() {
    let is_past =
        |file: &str, text: String| matches!(Cluster::parse(file, text), Err(Error::Limit { .. }));
    let padded = |size: usize| format!("{CLEAN}#{}", " ".repeat(size - CLEAN.len() - 1));
    assert!(!is_past("c.toml", padded(16 << 20)) && is_past("c.toml", padded((16 << 20) + 1)));
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    for (file, form) in [
        ("c.toml", "a = X"),
        ("c.yaml", "a: X"),
        ("c.json", "{\"a\": X}"),
    ] {
        for (depth, past) in [(64, false), (65, true), (100_000, true)] {
            assert_eq!(
                is_past(file, form.replace('X', &nested(depth))),
                past,
                "{file} {depth}"
            );
        }
    }
    for (file, form) in [("c.toml", "a = [X]"), ("c.yaml", "a: [X]")] {
        let wide = |count: usize| form.replace('X', &"1,".repeat(count));
        assert!(!is_past(file, wide(499_990)) && is_past(file, wide(500_001)));
    }
    assert!(
        is_past("c.toml", "a.".repeat(100) + "a = 1") && is_past("c.toml", "\n".repeat(500_001))
    );
    let unknown: String = (0..1_500).map(|index| format!("k{index} = 1\n")).collect();
    let error = Cluster::parse("c.toml", unknown + CLEAN).unwrap_err();
    assert!(matches!(error, Error::Input(all) if all[1_000].cause.starts_with("500 more")));
    let nodes = |count: usize| {
        let retired =
            (2..count).map(|index| format!("[[nodes]]\nname = \"n{index}\"\nretired = true\n"));
        CLEAN.to_owned() + &retired.collect::<String>()
    };
    assert!(Cluster::parse("c.toml", nodes(20_000)).is_ok() && is_past("c.toml", nodes(20_001)));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_mangled_file_is_read_or_refused_with_a_cause(at in 0..CLEAN.len(), cut in 0..12usize, junk in "[ -~\n]{0,6}") {
        let text = format!("{}{junk}{}", &CLEAN[..at], &CLEAN[(at + cut).min(CLEAN.len())..]);
        for file in ["c.toml", "c.yaml"] {
            if let Err(error) = Cluster::parse(file, &text) {
                prop_assert!(error.to_string().starts_with(&format!("{file}:")), "{error}");
            }
        }
    }
}
