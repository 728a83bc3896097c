use proptest::prelude::*;

use super::launch::Held;
use super::*;
use crate::base::document::parse_each;

fn started_by(script: &str, files: &[(&str, &str)]) -> Vec<Server> {
    let (texts, launch) = (Held(files), Launch::new("s", Runner::Other));
    let launches = script::read(&launch, &Place::new("s", 1), script, &texts);
    launches
        .into_iter()
        .filter_map(|launch| Server::of(launch, &texts))
        .collect()
}

#[test]
fn each_program_has_its_own_precedence() {
    let files = [
        ("/e.yml", "client-transport-security: {cert-file: /file}"),
        (
            "/k/config.yaml",
            "tlsCertFile: pki/file\nport: 1\ntlsPrivateKeyFile: /first",
        ),
        ("/k/d/a.conf", "tlsPrivateKeyFile: /drop-in"),
        ("/s.yaml", "clientConnection: {kubeconfig: /file}"),
    ];
    for (command, flag, value) in [
        (
            "etcd --cert-file=/first -cert-file /last",
            "cert-file",
            "/last",
        ),
        (
            "ETCD_CERT_FILE=/variable etcd --name a",
            "cert-file",
            "/variable",
        ),
        (
            "etcd --cert-file=/flag --config-file /e.yml",
            "cert-file",
            "/file",
        ),
        ("kubelet --config=/k/config.yaml --port 2", "port", "2"),
        (
            "kubelet --config=/k/config.yaml",
            "tls-cert-file",
            "/k/pki/file",
        ),
        (
            "kubelet --config=/k/config.yaml --config-dir=/k/d",
            "tls-private-key-file",
            "/drop-in",
        ),
        (
            "kube-scheduler --kubeconfig=/flag --config=/s.yaml",
            "kubeconfig",
            "/file",
        ),
        (
            "exec env A=1 /bin/kube-apiserver --etcd_cafile=${CA:-/default}",
            "etcd-cafile",
            "/default",
        ),
    ] {
        assert_eq!(
            started_by(command, &files)[0].value(flag),
            Some(value),
            "{command}"
        );
    }
}

#[test]
fn what_only_mentions_a_server_starts_none() {
    for script in [
        "systemctl restart etcd",
        "chown etcd -R /etc/etcd",
        "etcd gateway start --trusted-ca-file=/a",
        "cat > unit <<EOF\netcd --cert-file=/a\nEOF",
        "docker stop etcd",
    ] {
        assert!(started_by(script, &[]).is_empty(), "{script}");
    }
}

#[test]
fn a_flag_is_not_called_missing_while_a_sourced_file_is_unread() {
    let started = |sourced| started_by(". /a\netcd --cert-file=/c", &[("/a", sourced)]);
    assert!(started("A=1")[0].lacks("key-file"));
    assert!(!started(". /absent")[0].lacks("key-file"));
}

/// systemd's own parser gives these, through its `environment-d-generator`.
#[test]
fn an_environment_file_is_no_shell_script() {
    for (line, value) in [
        ("A=a b  ", "a b"),
        (" A = \"a\" # c", "a# c"),
        ("A=a # c", "a # c"),
        ("A='a\nb'", "a\nb"),
        ("A=a\\\nb", "ab"),
        ("A=a\"b\"", "a\"b\""),
        ("A=\"a\\\"\\b\"", "a\"\\b"),
    ] {
        let found = systemd::environment_file("f", &format!("#\n{line}\nB=1"));
        assert_eq!((found[0].value.as_str(), found[0].place.line), (value, 2));
        assert_eq!(
            (found[1].name.as_str(), found[1].place.line),
            ("B", 2 + line.lines().count())
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_noise_panics_or_lets_a_secret_through(
        noise in r#"(["'\\$%{}()#;=\n é&<-]|etcd |sh -c |docker run |\. /f|\[Service\]\n|ExecStart=|EnvironmentFile=/f|--cert-file|kind: Pod|: ){0,40}"#,
    ) {
        let text = format!("{noise}\nexport HTTPS_PROXY=http://me:SECRET@p\netcd --initial-cluster-token=SECRET --name=a");
        let (files, outer) = ([("/f", noise.as_str())], Launch::new("s", Runner::Other));
        let texts = Held(&files);
        let mut launches = script::read(&outer, &Place::new("s", 1), &text, &texts);
        let unit = systemd::read("a@b.service", &[("u".into(), text.clone())], &texts);
        let documents = parse_each(&text).unwrap_or_default();
        let pods = documents.iter().flat_map(|one| containers::pod("p", one));
        launches.extend(unit.into_iter().chain(pods).flat_map(|launch| script::unwrap(launch, &texts)));
        for server in launches.into_iter().filter_map(|launch| Server::of(launch, &texts)) {
            prop_assert!(!serde_json::to_string(&server).unwrap().contains("me:SECRET"));
        }
    }
}
