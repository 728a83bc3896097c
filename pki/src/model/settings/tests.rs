use proptest::prelude::*;

use super::*;

/// Each list as `origin | key | hosts`.
fn lists(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for settings in Settings::read("f", &crate::base::text::decode(text.as_bytes())) {
        for list in &settings.lists {
            let hosts = crate::base::text::join(list.entries.iter().filter_map(Entry::host), " ");
            lines.push(format!("{} | {} | {hosts}", settings.origin, list.key));
        }
    }
    lines
}

#[test]
fn env_files_as_people_write_them_agree() {
    for text in [
        "ETCDCTL_ENDPOINTS=https://a:2379,https://b:2379",
        "\u{feff}# it's \"ours\r\nexport ETCDCTL_ENDPOINTS='https://a:2379, b:2379' # both\r\n",
        "ETCDCTL_ENDPOINTS=old:1\n  ETCDCTL_ENDPOINTS = \"a:2379,\\\nb:2379,\"",
        "ETCDCTL_ENDPOINTS=\"a:2379,\n  b:2379\"\n",
        "A=a\nP=2379\nexport X=1 ETCDCTL_ENDPOINTS=https://${A}:$P,https://b:$P/",
        "[Service]\nEnvironment=\"X=1 2\" \"ETCDCTL_ENDPOINTS=a:2379,b:2379\"",
        "BROKEN=\"never closed\nETCDCTL_ENDPOINTS=a:2379,b:2379",
    ] {
        assert_eq!(lists(text), ["f | ETCDCTL_ENDPOINTS | a b"], "{text}");
    }
}

#[test]
fn flags_are_found_wherever_they_are_written() {
    for text in [
        "KUBE_ETCD_SERVERS=\"--etcd-servers=https://a:2379\"",
        "[Service]\nExecStart=/bin/kube-apiserver \\\n  --etcd-servers https://a:2379 \\\n  --v=2",
        "#!/bin/sh\nexec kube-apiserver --etcd-servers=\"https://a:2379\"",
    ] {
        assert_eq!(lists(text), ["f | --etcd-servers | a"], "{text}");
    }
    assert_eq!(
        lists("etcdctl --endpoints a:1 get x"),
        ["f | --endpoints | a"]
    );
    assert!(lists("exporter --endpoints a:1").is_empty());
}

#[test]
fn yaml_of_each_kind_is_read() {
    let text = r#"
name: cp1
initial-cluster: 'cp1=https://a:2380,cp2=https://[fd00::2]:2380'
---
kind: ClusterConfiguration
etcd: {external: {endpoints: ["https://c:2379"]}}
---
kind: Pod
metadata: {name: etcd}
spec:
  containers:
  - name: main
    command: [sh, -c, "exec etcd \\\n --initial-cluster=d=https://$(IP):2380"]
    env:
    - {name: IP, value: 10.1.0.4}
    - {name: ALL_ETCD_ENDPOINTS, value: "https://e:2379"}
---
kind: List
items:
- kind: ConfigMap
  metadata:
    name: etcd-endpoints
    namespace: ns
    annotations: {alpha.installer.openshift.io/etcd-bootstrap: 10.1.0.9}
  data: {91bc3c398fb3c146: "fd00::1"}
- kind: ConfigMap
  metadata: {name: config}
  data: {config.yaml: '{"apiServerArguments": {"etcd-servers": ["https://g:2379"]}}'}
"#;
    let bootstrap = "alpha.installer.openshift.io/etcd-bootstrap";
    assert_eq!(
        lists(text),
        [
            "f | initial-cluster | a fd00::2",
            "f | external.endpoints | c",
            "f: Pod etcd, container main | ALL_ETCD_ENDPOINTS | e",
            "f: Pod etcd, container main | --initial-cluster | 10.1.0.4",
            &format!("f: ConfigMap ns/etcd-endpoints | {bootstrap} | 10.1.0.9"),
            "f: ConfigMap ns/etcd-endpoints | 91bc3c398fb3c146 | fd00::1",
            "f: ConfigMap config, key config.yaml | etcd-servers | g",
        ]
    );
}

#[test]
fn a_value_from_elsewhere_is_not_guessed() {
    let pod =
        "containers: [{env: [{name: HTTPS_PROXY, value: p}, {name: NO_PROXY, valueFrom: {}}]}]";
    for text in ["HTTPS_PROXY=p\nNO_PROXY=$NO_PROXY,a", pod] {
        let settings = &Settings::read("f", text)[0];
        assert_eq!(settings.unknown, ["NO_PROXY"]);
        assert!(!settings.proxy.names_a_proxy());
    }
}

#[test]
fn variables_cannot_grow_without_end() {
    let text = format!("A=x\n{}ETCD_ENDPOINTS=$A", "A=$A$A\n".repeat(100));
    assert_eq!(Settings::read("f", &text)[0].unknown, ["ETCD_ENDPOINTS"]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_setting_is_found_after_any_noise(
        noise in r#"([='\\$\{\}() #\[\]:\n\r,é-]|export|Environment|--etcd-servers|A){0,30}"#,
    ) {
        let found = lists(&format!("{noise}\n\nX=\nETCD_ENDPOINTS=a:1\n"));
        prop_assert!(found.contains(&"f | ETCD_ENDPOINTS | a".to_owned()), "{:?}", found);
    }

    #[test]
    fn no_text_shows_a_password(noise in r#"(["'\\ #\[\]\{\}:\n-]|containers|env|items){0,20}"#) {
        let text = format!("{noise}\nHTTPS_PROXY=me:SECRET@p\nETCD_ENDPOINTS=https://me:SECRET@a\n{noise}");
        let shown = format!("{:?}", Settings::read("f", &text));
        prop_assert!(!shown.contains("SECRET"));
    }
}
