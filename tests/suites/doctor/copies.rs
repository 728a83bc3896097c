//! `audit` of servers' settings, in folders that were copied from a node.

use certspan_tests::{Report, Scratch, copy_folder};

/// Our own files, in `node/` below `folder`.
fn issued(profile: &str, folder: &str) -> Scratch {
    let scratch = Scratch::new();
    let init = scratch.certspan(["init", "--profile", profile, "--node", "cp1=10.1.0.11"]);
    init.run().success();
    scratch.certspan(["issue", "--create-ca"]).run().success();
    copy_folder(
        scratch.path("certs/nodes/cp1"),
        scratch.path("node").join(folder),
    );
    let _ = std::fs::remove_file(scratch.path("node").join(folder).join("etcd.env"));
    scratch
}

fn audit(scratch: &Scratch) -> Report {
    scratch.certspan(["audit", "node"]).report()
}

const FLAGS: &str = "--listen-peer-urls=https://10.1.0.11:2380 --peer-cert-file=DIR/peer.crt --peer-key-file DIR/peer.key";

#[test]
fn a_setting_is_found_wherever_it_is_kept_and_cited_by_its_line() {
    let flags = |dir| FLAGS.replace("DIR", dir);
    let (host, inner) = (flags("/etc/etcd/pki"), flags("/certs"));
    let listed = inner.replace(' ', "\n    - ");
    for (files, place, corrected) in [
        (
            vec![(
                "start.sh",
                format!(
                    "#!/bin/sh\nD=/etc/etcd/pki\nexec etcd {host} \\\n  --peer-trusted-ca-file \"${{D}}/WRONG\" > log 2>&1 &\n"
                ),
            )],
            "start.sh:4",
            "--peer-trusted-ca-file=/etc/etcd/pki/peer-ca.crt",
        ),
        (
            vec![
                (
                    "lib/systemd/system/etcd.service",
                    "[Service]\nExecStart=/usr/bin/etcd --cert-file=/gone\n".into(),
                ),
                (
                    "etc/systemd/system/etcd.service.d/a.conf",
                    format!(
                        "[Service]\nEnvironmentFile=/etc/default/%p\nExecStart=\nExecStart=/usr/bin/etcd {host}\n"
                    ),
                ),
                (
                    "etc/systemd/system/etcd.service.d/b.conf",
                    "[Service]\nEnvironment=ETCD_PEER_TRUSTED_CA_FILE=/loses\n".into(),
                ),
                (
                    "etc/default/etcd",
                    "\u{feff}# etcd\r\nETCD_PEER_TRUSTED_CA_FILE=\"/etc/etcd/pki/WRONG\"\r\n"
                        .into(),
                ),
            ],
            "etc/default/etcd:2",
            "ETCD_PEER_TRUSTED_CA_FILE=/etc/etcd/pki/peer-ca.crt",
        ),
        (
            vec![(
                "compose.yaml",
                format!(
                    "services:\n  db:\n    image: registry.example/etcd:v3.5.21\n    volumes: [\"./etc/etcd/pki:/certs:ro\"]\n    \
                         environment:\n      ETCD_PEER_TRUSTED_CA_FILE: /certs/WRONG\n    command: {inner}\n"
                ),
            )],
            "compose.yaml:6",
            "ETCD_PEER_TRUSTED_CA_FILE: /certs/peer-ca.crt",
        ),
        (
            vec![(
                "run.sh",
                format!(
                    "#!/bin/bash\ndocker run --rm --name etcd -v /etc/etcd/pki:/certs:ro registry.example/etcd:v3.5.21 \\\n /usr/local/bin/etcd {inner} \\\n --peer-trusted-ca-file=/certs/WRONG\n"
                ),
            )],
            "run.sh:4",
            "--peer-trusted-ca-file=/certs/peer-ca.crt",
        ),
        (
            vec![(
                "manifests/etcd.yaml",
                format!(
                    "kind: Pod\nspec:\n  volumes: [{{name: c, hostPath: {{path: /etc/etcd/pki}}}}]\n  containers:\n  - volumeMounts: [{{name: c, mountPath: /certs}}]\n    \
                         command:\n    - etcd\n    - --peer-trusted-ca-file=/certs/WRONG\n    - {listed}\n"
                ),
            )],
            "manifests/etcd.yaml:8",
            "--peer-trusted-ca-file=/certs/peer-ca.crt",
        ),
    ] {
        let scratch = issued("etcd", "etc/etcd/pki");
        let write = |name| {
            files.iter().for_each(|(path, text)| {
                drop(scratch.write(format!("node/{path}"), text.replace("WRONG", name)))
            })
        };
        write("peer-ca.crt");
        audit(&scratch).assert_clean();
        write("ca.crt");
        let report = audit(&scratch);
        report
            .finding("wrong-ca")
            .says(place)
            .has("fix", &format!("`{corrected}`"));
        assert_eq!(report.codes("error"), ["wrong-ca"], "{report}");
        report
            .assert_links(&[("service", "etcd-peer")], "refused")
            .outcome
            .clone()
            .never_says("--peer-cert-file");
    }
}

#[test]
fn a_file_with_the_wrong_contents_does_not_make_its_setting_wrong() {
    let scratch = issued("etcd", "etc/etcd/pki");
    let flags = FLAGS.replace("DIR", "/etc/etcd/pki");
    scratch.write(
        "node/start.sh",
        format!("#!/bin/sh\netcd {flags} --peer-trusted-ca-file=/etc/etcd/pki/peer-ca.crt\n"),
    );
    for (from, to) in [("server.key", "peer.key"), ("server.crt", "peer.crt")] {
        scratch.write(
            format!("node/etc/etcd/pki/{to}"),
            scratch.read(format!("node/etc/etcd/pki/{from}")),
        );
        audit(&scratch)
            .outcome
            .exits(1)
            .never_says("corrections")
            .never_says("--peer");
    }
}

#[test]
fn kubeadms_configuration_is_held_against_the_files() {
    let scratch = issued("kubeadm", "etc/kubernetes");
    let head = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
    scratch.write(
        "node/kubeadm.yaml",
        format!("{head}apiServer:\n  certSANs: [kubernetes.default]\n"),
    );
    audit(&scratch).assert_clean();
    scratch.write(
        "node/kubeadm.yaml",
        format!(
            "{head}apiServer:\n  extraArgs:\n  - name: advertise-address\n    value: 10.2.0.11\n"
        ),
    );
    (audit(&scratch)
        .assert_findings(&["san-missing"], &[])
        .finding("san-missing"))
    .says("apiserver.crt")
    .says("kubeadm.yaml:6");

    let ssl = "/etc/ssl/etcd/ssl";
    for (from, to) in [
        ("etcd/ca.crt", "ca.pem"),
        ("apiserver-etcd-client.crt", "node-master01.pem"),
        ("apiserver-etcd-client.key", "node-master01-key.pem"),
    ] {
        std::fs::create_dir_all(scratch.path(format!("node{ssl}"))).unwrap();
        std::fs::copy(
            scratch.path("node/etc/kubernetes/pki").join(from),
            scratch.path(format!("node{ssl}/{to}")),
        )
        .unwrap();
    }
    let external = format!(
        "etcd:\n  external:\n    endpoints: [\"https://10.1.0.21:2379\"]\n    caFile: {ssl}/ca.pem\n    certFile: {ssl}/node-master03.pem\n    keyFile: {ssl}/node-master03-key.pem\n"
    );
    scratch.write("node/kubeadm.yaml", format!("{head}{external}"));
    let report = audit(&scratch);
    (report
        .assert_findings(&["file-missing"], &[])
        .finding("file-missing"))
    .has("fix", &format!("`certFile: {ssl}/node-master01.pem`"));
    report.outcome.never_says("--etcd-servers");
}

#[test]
fn an_environment_file_is_read_as_systemd_reads_it_beside_a_cluster_file_too() {
    let scratch = issued("etcd", "pki");
    scratch.write(
        "node/etcd.service",
        "[Service]\nEnvironmentFile=/etc/etcd/proxy\nExecStart=/usr/bin/etcd\n",
    );
    for (line, status) in [
        ("NO_PROXY=10.1.0.0/24", 0),
        ("export NO_PROXY=10.1.0.0/24", 1),
        ("NO_PROXY=10.1.0.0/24 # ours", 1),
    ] {
        scratch.write(
            "node/proxy",
            format!("HTTPS_PROXY=http://proxy:3128\n{line}\n"),
        );
        scratch
            .certspan(["audit", "node", "-f", "cluster.toml"])
            .run()
            .exits(status);
    }
}

#[test]
fn garbled_and_huge_settings_are_named() {
    let scratch = issued("etcd", "pki");
    scratch.write(
        "node/manifests/etcd.yaml",
        "kind: Pod\nspec:\n  containers:\n  - command: [etcd, --token=SECRET\n\t}",
    );
    let report = audit(&scratch);
    report
        .assert_findings(&["setting-wrong"], &[])
        .finding("setting-wrong")
        .says("is not valid YAML");
    report.outcome.never_says("SECRET");

    scratch.write(
        "node/manifests/etcd.yaml",
        "kind: Pod\n# etcd\n".repeat(70_000),
    );
    audit(&scratch).outcome.says("limit of 1 MiB");
    let nested = "#!/bin/sh\nsh -c 'etcd --cert-file=$(cat x)'\nA=$A$A$A etcd\n. ./again.sh\n";
    scratch.write("node/start.sh", nested.repeat(9_000));
    scratch.write("node/again.sh", ". ./again.sh\n".repeat(9_000));
    audit(&scratch).outcome.says("known only when it starts");
}
