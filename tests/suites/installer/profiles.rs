//! A user's own profile.

use std::fs;

use certspan_tests::{Host, Scratch, lab, repository};

use super::{cluster_file, files, hosts, in_store, run};

#[test]
fn redis_replicates_over_a_users_profile() {
    let lab = lab!("redis-server", "redis-cli", "openssl");
    let [primary, replica] = hosts(&lab);
    fs::copy(
        repository().join("testdata/redis/profile.toml"),
        lab.path("redis.toml"),
    )
    .unwrap();
    lab.write("cluster.toml", cluster_file("redis.toml", 2));
    super::own_ca::openssl(&lab, "ca root ''; ca it root");
    run(&lab, "ca import redis --cert it.chain --key it.key").success();
    lab.edit("redis.toml", "with-root = true", "with-root = false");
    let report = lab.certspan(["issue"]).report();
    report
        .finding("verifiers-differ")
        .is("warning")
        .has("fix", "with-root = true");
    lab.edit("redis.toml", "with-root = false", "with-root = true");
    lab.certspan(["issue"]).report().assert_clean();
    let start = |host: &Host| {
        let flags = [
            "redis.conf",
            "--save",
            "",
            "--repl-diskless-sync-delay",
            "0",
        ];
        let server = host
            .command("redis-server")
            .args(flags)
            .dir(in_store(&lab, host))
            .spawn();
        server.wait_for_log("Ready to accept connections");
        server
    };
    let servers = [start(&primary), start(&replica)];
    let cli = |words: &str| {
        let words = format!("--tls --cacert ca.crt --cert client.crt --key client.key {words}");
        let command = replica.command("redis-cli").args(words.split(' '));
        command.dir(lab.path("certs/clients/app")).run().success()
    };
    cli("-h 10.2.0.11 set greeting hello").says("OK");
    servers[1].wait_for_log("sync: Finished with success");
    certspan_tests::eventually("the replica has the key", || {
        let answer = cli("-h 10.1.0.12 get greeting");
        answer.holds("hello").then_some(()).ok_or(answer)
    });
    let report = replica.certspan(["validate"]).report();
    report
        .assert_clean()
        .assert_links(&[("to", "cp1"), ("basis", "dialled")], "accepted");

    // Another CA's client is refused, and `validate` sees it with no HTTP to go by.
    run(&lab, "issue --create-ca -d other").success();
    super::sh(
        &lab,
        "cp -a certs mixed; cp other/nodes/cp2/redis.* mixed/nodes/cp2",
    );
    let report = replica.certspan(["validate", "-d", "mixed"]).report();
    report.assert_links(
        &[("from", "cp2"), ("to", "cp1"), ("basis", "dialled")],
        "refused",
    );
}

#[test]
fn a_printed_profile_works_the_same_under_any_name() {
    let scratch = Scratch::new();
    let names = run(&scratch, "profile").success().stdout;
    assert_eq!(names, "etcd\nkubeadm\nopenshift-etcd\n");
    for name in names.lines() {
        let text = run(&scratch, &format!("profile {name}")).success().stdout;
        scratch.write(
            "mine.toml",
            text.replacen(&format!("name = \"{name}\""), "name = 'mine'", 1),
        );
        let [built_in, copy] = [name, "mine.toml"].map(|profile| {
            let file = cluster_file(profile, 2) + "[keys]\nalgorithm = 'ecdsa-p256'";
            scratch.write("cluster.toml", file);
            let dir = format!("{name}-{profile}");
            let report = scratch
                .certspan(["issue", "--create-ca", "-d", &dir])
                .report();
            let paths: Vec<_> = files(scratch.path(dir)).into_keys().collect();
            (
                paths,
                report.json["links"].clone(),
                report.json["steps"][0]["task"].clone(),
            )
        });
        assert_eq!(built_in, copy);
    }
    run(&scratch, "profile kubadm")
        .exits(2)
        .says("did you mean `kubeadm`?");
}

#[test]
fn a_mistake_in_a_profile_is_named_with_its_line() {
    let profile = fs::read_to_string(repository().join("testdata/redis/profile.toml")).unwrap();
    let object = "name = \"app\"\n[[export.objects]]\nname = 'x'";
    for (old, new, cause) in [
        (
            "ca = \"redis\"",
            "ca = \"reds\"",
            "redis.toml:20: unknown CA",
        ),
        ("\"redis.key\"", "\"../redis.key\"", "not a path inside"),
        ("\"redis.key\"", "\"redis.crt\"", "two rules write"),
        (
            "{{ node.name }}",
            "{{ node.nmae }}",
            "redis.toml:21: template",
        ),
        ("name = \"app\"", object, "an object holds one thing"),
        (
            "with-root = true",
            "when = 'node.first'",
            "cp2 holds certificate",
        ),
    ] {
        let scratch = Scratch::new();
        scratch.write("redis.toml", profile.replace(old, new));
        scratch.write("cluster.toml", cluster_file("redis.toml", 2));
        run(&scratch, "issue --create-ca").exits(2).says(cause);
    }
}

#[test]
fn an_exported_folder_is_one_that_the_profile_fills() {
    let profile = fs::read_to_string(repository().join("testdata/redis/profile.toml")).unwrap();
    let scratch = Scratch::new();
    let object = "\n[[export.objects]]\nname = '{{ node.name }}'\nfolder = '.'";
    scratch.write("redis.toml", profile + object);
    scratch.write("cluster.toml", cluster_file("redis.toml", 1));
    run(&scratch, "issue --create-ca").success();
    run(&scratch, "export secrets").success().says("redis.key");
    scratch.edit("redis.toml", "folder = '.'", "folder = 'tls'");
    run(&scratch, "export secrets")
        .exits(2)
        .says("no file in the folder \"tls\"");
}
