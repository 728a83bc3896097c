//! `ca import --from`: taking over what kubeadm made.

use certspan_tests::{ApiServer, Etcd, Host, Lab, certspan_binary, copy_folder, lab};

use super::kubeadm::kubeadm;
use super::{append, assert_has, cluster_file, facts, files, hosts, run, sh};

const FOLDER: &str = "old/etc/kubernetes";

fn begun_by_kubeadm(lab: &Lab, settings: &str) -> Host {
    let [cp1] = hosts(lab);
    kubeadm(lab, &cp1, "old", settings);
    lab.write("cluster.toml", cluster_file("kubeadm", 1));
    cp1
}

#[test]
fn a_running_cluster_gains_a_second_address() {
    let lab = lab!("kubeadm", "kube-apiserver", "kubectl");
    let cp1 = begun_by_kubeadm(&lab, "");
    lab.set_hosts_file("10.1.0.11 cp1");
    let folder = lab.path(FOLDER);
    let _etcd = Etcd::start_stacked(&cp1, &folder, &[("cp1", "10.1.0.11")]);
    let server = ApiServer::start(&cp1, &folder, "10.1.0.11");
    server.wait_until_ready();
    let root = cp1.kubectl(folder.join("super-admin.conf"));
    for words in [
        "create clusterrolebinding admins --clusterrole=cluster-admin --group=kubeadm:cluster-admins",
        "create serviceaccount robot",
    ] {
        root.clone().args(words.split(' ')).run().success();
    }
    let token = root
        .args(["create", "token", "robot"])
        .until_success()
        .stdout;
    let old_admin = cp1.kubectl(lab.write("old.conf", lab.read(folder.join("admin.conf"))));
    let second = old_admin
        .clone()
        .args(["--server=https://10.2.0.11:6443", "get", "ns"]);
    second.run().failure().says("not 10.2.0.11");

    let before = files(&folder);
    run(&lab, &format!("ca import --from {FOLDER}")).success();
    run(&lab, "issue")
        .success()
        .says("add 10.2.0.11")
        .says("need no restart");
    // Every key, RSA as kubeadm made it, and every other file is as it was.
    let mut changed = files(lab.path("certs/nodes/cp1"));
    changed.retain(|name, bytes| before.get(name) != Some(bytes));
    let changed: Vec<_> = changed.keys().collect();
    assert_eq!(
        changed,
        [
            "pki/apiserver.crt",
            "pki/etcd/peer.crt",
            "pki/etcd/server.crt"
        ]
    );

    copy_folder(lab.path("certs/nodes/cp1"), &folder);
    second.until_success().says("kube-system");
    old_admin.args(["get", "ns"]).run().success();
    (cp1.kubectl(lab.write("empty.conf", "")))
        .args([
            "--server=https://10.2.0.11:6443",
            "--token",
            token.trim(),
            "auth",
            "whoami",
        ])
        .arg("--certificate-authority=certs/ca/kubernetes/ca.crt")
        .run()
        .says("system:serviceaccount:default:robot");
    cp1.certspan(["validate"]).report().assert_clean();
}

#[test]
fn old_sans_stay_until_they_are_dropped_by_name() {
    let lab = lab!("kubeadm", "openssl");
    let settings = "encryptionAlgorithm: ECDSA-P384\n\
                    apiServer: {certSANs: [lb.example, '*.apps.example', 192.0.2.9, 0.0.0.0]}";
    begun_by_kubeadm(&lab, settings);
    let old = [
        "DNS:lb.example",
        "DNS:*.apps.example",
        "IP Address:192.0.2.9",
        "IP Address:0.0.0.0",
    ];
    let path = lab.path("certs/nodes/cp1/pki/apiserver.crt");

    // The pki folder alone will do.
    run(&lab, &format!("ca import --from {FOLDER}/pki"))
        .success()
        .says("lb.example");
    for command in ["issue", "issue --renew", "issue --rekey"] {
        run(&lab, command).success();
        assert_has(&path, &old);
    }
    run(&lab, "plan --check").success();
    let audit = lab.certspan(["audit"]).report();
    assert!(
        audit.assert_clean().findings("san-surplus").is_empty(),
        "{audit}"
    );

    run(&lab, "issue --drop-sans")
        .success()
        .says("drop *.apps.example, lb.example");
    assert!(facts(&path).iter().all(|fact| !old.contains(&&**fact)));
    append(&lab, "[keys]\nalgorithm = 'ecdsa-p384'");
    run(&lab, "plan")
        .success()
        .says("the algorithm changes from ecdsa-p256 to ecdsa-p384");
}

#[test]
fn what_only_the_old_folder_knows_is_neither_lost_unsaid_nor_given_away() {
    let lab = lab!("kubeadm", "openssl");
    let settings = "encryptionAlgorithm: ECDSA-P256\ncontrolPlaneEndpoint: api.lab.example:8443\n\
                    apiServer: {certSANs: [10.1.0.21, '*.apps.example']}";
    let cp1 = begun_by_kubeadm(&lab, settings);
    sh(&lab, &format!("rm {FOLDER}/pki/etcd/peer.*"));
    run(&lab, &format!("ca import --from {FOLDER}"))
        .success()
        .says("The folder has no pki/etcd/peer.crt")
        .says("instead of https://api.lab.example:8443");
    run(&lab, "issue")
        .success()
        .says("changes from https://api.lab.example:8443 to https://10.1.0.11:6443");

    // The next CA is confined to all that it will have to sign.
    append(&lab, "[keys]\nname-constraints = true\n");
    sh(&lab, "cp -a certs rotated");
    for _stage in [1, 2] {
        let rotate = "ca rotate kubernetes --force -d rotated".split(' ');
        cp1.certspan(rotate).run().success();
    }

    let worker = "[kubernetes]\nkubelet-certs = true\n\
                  [[nodes]]\nname = 'w1'\nrole = 'worker'\naddresses = ['10.1.0.21']";
    append(&lab, worker);
    run(&lab, "issue")
        .exits(2)
        .says("keeps 10.1.0.21 from its adopted folder, so w1's certificate could pass");
    run(&lab, "issue --drop-sans").success();
}

#[test]
fn a_folder_that_cannot_be_adopted_whole_changes_nothing() {
    let lab = lab!("kubeadm", "openssl");
    let cp1 = begun_by_kubeadm(&lab, "encryptionAlgorithm: ECDSA-P256");
    let with_uri = "openssl req -new -x509 -key pki/apiserver.key -subj /CN=x -CA pki/ca.crt \
        -CAkey pki/ca.key -addext subjectAltName=URI:spiffe://lab/api -out pki/apiserver.crt";
    for (damage, cause) in [
        ("rm -r pki", "the folder has no pki/ca.crt"),
        ("rm pki/sa.key", "pki/sa.key: it is missing"),
        ("rm pki/etcd/ca.crt", "pki/etcd/ca.crt: it is missing"),
        ("rm pki/ca.key", "certspan ca import kubernetes --cert"),
        ("echo > pki/apiserver.crt", "its SANs are unknown"),
        ("rm pki/apiserver.crt", "only its key is there"),
        (
            "rm pki/apiserver.crt pki/etcd/server.crt pki/etcd/peer.crt",
            "--node",
        ),
        (with_uri, "spiffe://lab/api"),
    ] {
        sh(
            &lab,
            &format!("rm -rf copy; cp -a {FOLDER} copy; cd copy; {damage}"),
        );
        run(&lab, "ca import --from copy").exits(2).says(cause);
        assert!(files(lab.path("certs")).is_empty(), "{damage}");
    }
    run(&lab, "ca import --from copy --drop-sans -d dropped").success();

    // A CA whose key is kept elsewhere is imported first.
    sh(&lab, &format!("mv {FOLDER}/pki/ca.key ."));
    run(
        &lab,
        &format!("ca import kubernetes --cert {FOLDER}/pki/ca.crt --key ca.key"),
    )
    .success();
    run(&lab, &format!("ca import --from {FOLDER}")).success();

    let before = files(lab.path("certs"));
    kubeadm(&lab, &cp1, "other", "encryptionAlgorithm: ECDSA-P256");
    run(&lab, "ca import --from other/etc/kubernetes")
        .exits(2)
        .says("already has a CA");
    sh(
        &lab,
        &format!("cp other/etc/kubernetes/pki/sa.* {FOLDER}/pki"),
    );
    run(&lab, &format!("ca import --from {FOLDER}"))
        .exits(2)
        .says("which these nodes share");
    assert!(files(lab.path("certs")) == before);
}

#[test]
fn a_folder_whose_sans_list_every_member_goes_by_its_subjects() {
    let lab = lab!("kubeadm");
    let all = "[cp2, 10.1.0.12, 10.2.0.12]";
    let settings = format!(
        "encryptionAlgorithm: ECDSA-P256\napiServer: {{certSANs: {all}}}\n\
         etcd: {{local: {{serverCertSANs: {all}, peerCertSANs: {all}}}}}"
    );
    begun_by_kubeadm(&lab, &settings);
    lab.write("cluster.toml", cluster_file("kubeadm", 2));
    for flags in ["", "--node cp1"] {
        run(&lab, &format!("ca import --from {FOLDER} {flags}"))
            .success()
            .says("Not adopted yet: cp2");
    }
}

#[test]
fn each_members_folder_is_adopted_in_turn() {
    let scratch = certspan_tests::Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 2));
    run(&scratch, "issue --create-ca -d old").success();
    sh(
        &scratch,
        "cp old/ca/etcd/ca.key old/nodes/cp2/pki/etcd
                  cp old/ca/front-proxy/ca.key old/nodes/cp2/pki/front-proxy-ca.key",
    );
    run(&scratch, "ca import --from old/nodes/cp2 --node cp1")
        .exits(2)
        .says("are for cp2, not for cp1");
    run(&scratch, "ca import --from old/nodes/cp2")
        .success()
        .says("Not adopted yet: cp1");
    run(&scratch, "ca import --from old/nodes/cp1")
        .success()
        .never_says("Not adopted");
    run(&scratch, "plan --check").success();
    assert!(files(scratch.path("certs/nodes/cp1")) == files(scratch.path("old/nodes/cp1")));
}

#[test]
fn on_a_live_node_new_cas_are_refused_and_adoption_is_the_way_on() {
    let lab = lab!("kubeadm");
    let cp1 = begun_by_kubeadm(&lab, "");
    copy_folder(lab.path(FOLDER), cp1.dir());
    std::fs::remove_file(lab.path("cluster.toml")).unwrap();
    let init = cp1.certspan(["init", "--profile", "kubeadm", "--install-dir"]);
    init.arg(lab.local_dir()).run().success();
    let certspan = |words: &str| cp1.certspan(words.split(' ')).run();
    for words in ["plan", "issue"] {
        certspan(words).exits(2).says("ca import --from");
    }
    let refusal = certspan("issue --create-ca").exits(2);
    assert!(!lab.path("certs").exists());

    // Its CAs alone are not enough: a new sa.key would void every token.
    for (name, file) in [
        ("kubernetes", "ca"),
        ("front-proxy", "front-proxy-ca"),
        ("etcd", "etcd/ca"),
    ] {
        let file = format!("{FOLDER}/pki/{file}");
        certspan(&format!(
            "ca import {name} --cert {file}.crt --key {file}.key -d cas"
        ))
        .success();
    }
    certspan("issue -d cas").exits(2).says("sa.pub");
    certspan("issue --create-ca --replace-installed -d anew").success();

    cp1.sh(&format!(
        "certspan() {{ {:?} \"$@\"; }}; {}",
        certspan_binary(),
        refusal.stderr.split('`').nth(1).unwrap()
    ))
    .run()
    .success();
    certspan("issue").success();
    let (installed, stored) = (files(cp1.dir()), files(lab.path("certs/nodes/cp1")));
    for file in ["ca.crt", "etcd/ca.crt", "front-proxy-ca.crt", "sa.key"] {
        assert!(installed[&format!("pki/{file}")] == stored[&format!("pki/{file}")]);
    }

    // With the record lost, what kubeadm certified is still kept.
    std::fs::remove_file(lab.path("certs/state.json")).unwrap();
    certspan("issue").success().says("state-stale");
    assert!(files(lab.path("certs/nodes/cp1")) == stored);
}
