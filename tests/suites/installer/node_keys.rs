//! `csr` and `issue --csr`: keys that never leave their node.

use certspan_tests::{Scratch, lab, require};

use super::{
    append, assert_has, cluster_file, facts, files, hosts, run, secrets, sh, working_etcd,
};

#[test]
fn etcd_runs_and_is_rekeyed_on_keys_that_stay_on_its_nodes() {
    let lab = lab!();
    let nodes = hosts::<3>(&lab);
    lab.write("cluster.toml", cluster_file("etcd", 3));
    lab.edit("cluster.toml", "'.'", &format!("{:?}", lab.local_dir()));
    let csr = |index: usize, flags: &str| {
        let words = format!("csr --node cp{} {flags}", index + 1);
        nodes[index].certspan(words.split_whitespace()).run()
    };
    let install = |index: usize| csr(index, &format!("--install certs/nodes/cp{}", index + 1));
    for index in 0..3 {
        csr(index, "").success();
    }
    run(&lab, "issue --create-ca --csr csr").success();
    assert!(secrets(lab.path("certs/nodes")).is_empty() && secrets(lab.path("csr")).is_empty());
    csr(0, "--install certs/nodes/cp2")
        .exits(2)
        .says("not for a key that this node holds");
    for index in 0..3 {
        install(index).success();
    }
    let _etcd = working_etcd(&nodes, |node| node.dir().to_owned());
    nodes[0].certspan(["validate"]).report().assert_clean();
    lab.certspan(["audit"]).report().assert_clean();

    // A renewal needs no new request; a new key does.
    run(&lab, "issue --renew").success();
    run(&lab, "issue --rekey")
        .exits(2)
        .says("certspan csr --rekey");
    assert!(secrets(lab.path("certs/nodes")).is_empty());
    let key = || lab.read("hosts/cp1/server.key");
    let old = key();
    csr(0, "--rekey --out again").success();
    assert_eq!(
        key(),
        old,
        "a running server must keep its key until the certificate comes"
    );
    run(&lab, "plan --csr again").says("certspan issue --csr");
    run(&lab, "issue --csr again")
        .success()
        .says("the node sent a new key")
        .says("--install");
    install(0).success();
    assert_ne!(key(), old);
    assert_eq!(
        secrets(nodes[0].dir()),
        ["client.key", "peer.key", "server.key"]
    );
    sh(&lab, "[ $(stat -c %a hosts/cp1/*.key | sort -u) = 600 ]");
    nodes[0]
        .certspan(["validate", "--only", "cp1"])
        .report()
        .assert_clean();
}

#[test]
fn only_the_key_of_a_request_is_taken() {
    require!("openssl");
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 1));
    sh(
        &scratch,
        "mkdir -p csr/cp1; openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes \
        -keyout own.key -subj /O=system:masters/CN=root -addext basicConstraints=CA:TRUE \
        -addext subjectAltName=DNS:bank.example -out csr/cp1/scheduler.csr",
    );
    run(&scratch, "issue --create-ca --csr csr")
        .success()
        .says("no request came");
    let path = scratch.path("certs/nodes/cp1/scheduler.conf");
    let ours = [
        "CN=system:kube-scheduler",
        "Digital Signature",
        "TLS Web Client Authentication",
    ];
    assert_eq!(facts(&path), ours);
    assert!(
        scratch
            .read(&path)
            .contains("client-key: \"scheduler.conf.key\"")
    );

    // The kubeconfig follows the cluster file, though its key is not here.
    run(&scratch, "plan --check").success();
    scratch.edit(
        "cluster.toml",
        "version = 1",
        "version = 1\nadvertise = 'storage'",
    );
    run(&scratch, "issue").success();
    assert!(scratch.read(&path).contains("https://10.2.0.11:6443"));
    assert_has(&path, &ours);
    assert!(!secrets(scratch.path("certs/nodes/cp1")).contains(&"scheduler.conf".into()));
}

#[test]
fn bad_requests_are_refused_before_writing() {
    require!("openssl");
    let request =
        |key| format!("openssl req -newkey {key} -nodes -keyout k -subj /CN=x -out cp1/admin.csr");
    let forged = "openssl req -in cp1/admin.csr -outform DER | sed s/kubernetes-admin/kubernetes-admiN/ > x; \
                  mv x cp1/admin.csr";
    for (damage, cause) in [
        ("rm -r cp1", "holds no request"),
        ("mv cp1 cp9", "did you mean `cp1/admin.csr`"),
        ("echo > cp1/admin.csr", "not a certificate request"),
        (forged, "not signed by its own key"),
        ("cp cp1/scheduler.csr cp1/admin.csr", "has the key of"),
        (&request("rsa:1024"), "takes no"),
        (&request("ed25519"), "takes no"),
    ] {
        let scratch = Scratch::new();
        scratch.write("cluster.toml", cluster_file("kubeadm", 1));
        run(&scratch, "csr --node cp1 -d node").success();
        sh(&scratch, &format!("export LC_ALL=C; cd csr; {damage}"));
        run(&scratch, "issue --create-ca --csr csr")
            .exits(2)
            .says(cause);
        assert!(files(scratch.path("certs")).is_empty(), "{damage}");
    }
}

#[test]
fn a_damaged_copy_is_not_installed_but_a_partly_requested_one_is() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 1));
    run(&scratch, "csr --node cp1 -d node").success();
    sh(&scratch, "rm csr/cp1/admin.csr csr/cp1/etcd-peer.csr");
    run(&scratch, "issue --create-ca --csr csr").success();
    run(&scratch, "issue --create-ca -d other").success();
    let install = || run(&scratch, "csr --node cp1 -d node --install copy");
    let before = files(scratch.path("node"));
    for (damage, cause) in [
        (": > pki/etcd/ca.crt", "pki/etcd/ca.crt is empty"),
        ("rm pki/sa.key", "pki/sa.key is missing"),
        ("cp pki/sa.key pki/ca.key", "is not the key of pki/ca.crt"),
        ("rm pki/etcd/peer.key", "not for a key that this node holds"),
        ("cp -a ../other/nodes/cp1/. .", "not for a key that this"),
    ] {
        let copy = format!("rm -rf copy; cp -a certs/nodes/cp1 copy; cd copy; {damage}");
        sh(&scratch, &copy);
        install().exits(2).says(cause);
        assert!(files(scratch.path("node")) == before, "{damage}");
    }
    sh(&scratch, "rm -r copy; cp -a certs/nodes/cp1 copy");
    install().success();
    let audit = scratch.certspan(["audit", "node/nodes/cp1"]).report();
    audit.assert_clean();

    append(&scratch, "[kubernetes]\nkubelet-certs = true\n");
    run(&scratch, "issue")
        .success()
        .says("so its key is made here")
        .says("--install");
    append(&scratch, "[keys]\nalgorithm = 'ecdsa-p384'");
    run(&scratch, "plan").says("changing the keys of cp1 to ecdsa-p384");
}

#[test]
fn keys_made_inside_the_store_are_not_lost() {
    let scratch = Scratch::new();
    scratch.write("cluster.toml", cluster_file("kubeadm", 1));
    run(&scratch, "csr --node cp1").success();
    let keys = files(scratch.path("certs/nodes/cp1"));
    run(&scratch, "csr --node cp1")
        .success()
        .says("nothing to change");
    run(&scratch, "issue --create-ca --csr csr").success();
    run(&scratch, "plan --check").success();
    let after = files(scratch.path("certs/nodes/cp1"));
    assert!(keys.len() == 11 && keys.iter().all(|(name, key)| after[name] == *key));
}

#[test]
fn a_node_that_was_left_to_expire_still_keeps_its_keys() {
    use certspan::{Cluster, Inventory, IssueOptions, Timestamp, issue, request_certificates};
    let cluster = Cluster::parse("cluster.toml", cluster_file("etcd", 2)).unwrap();
    let mut options = IssueOptions::at(Timestamp::now()).creating_ca();
    let made = request_certificates(&cluster, "cp1", &Inventory::new(), false).unwrap();
    options.requests = made.requests;
    let mut store = issue(&cluster, &Inventory::new(), &options)
        .unwrap()
        .inventory;
    let first = store.get("nodes/cp1/server.crt").unwrap().to_vec();

    let mut options = IssueOptions::at(Timestamp::parse("+2y", Timestamp::now()).unwrap());
    for only in ["cp2", "cp1"] {
        options.only = vec![only.into()];
        store = issue(&cluster, &store, &options).unwrap().inventory;
    }
    assert_ne!(store.get("nodes/cp1/server.crt").unwrap(), first);
    assert!(store.get("nodes/cp1/server.key").is_none());
}
