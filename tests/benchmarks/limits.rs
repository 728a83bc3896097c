//! Input just past each limit, and far past it, with 1 GiB of memory and 5 seconds of processor.

use std::fs::File;

use certspan_tests::{Command, Scratch, certspan_binary, fleet, go_program};

use crate::measure::{Entrant, race};

const MIB_16: usize = 16 << 20;

pub fn try_each() {
    println!("\n| Past the limit | Exit | Takes |\n|---|---|---|");
    let dir = Scratch::new();
    cluster_files(&dir);
    other_files(&dir);
    settings_and_logs(&dir);
    endless_reply(&dir);
}

fn cluster_files(dir: &Scratch) {
    let issue = |what, name: &str, text: String, limit| {
        dir.write(name, text);
        capped(dir, what, &format!("issue --create-ca -f {name}"), 2, limit);
        assert!(!dir.path("certs").exists(), "it wrote");
    };
    let (one, room) = (fleet::cluster_file(1), MIB_16 - 99);
    let huge = one.clone() + &"#".repeat(MIB_16);
    issue("a cluster file over 16 MiB", "huge.toml", huge, "16 MiB");
    let text = one.replace("'kubeadm'", "'huge.toml'");
    issue("a profile over 16 MiB", "c.toml", text, "16 MiB");
    let text = fleet::cluster_file(20_001);
    issue("20,001 nodes", "c.toml", text, "20,000 nodes");
    for (what, name, head, each, limit) in [
        (
            "16 MiB of nesting, TOML",
            "c.toml",
            "a = ",
            "[[",
            "64 levels",
        ),
        (
            "16 MiB of nesting, YAML",
            "c.yaml",
            "a: ",
            "[[",
            "64 levels",
        ),
        ("16 MiB of values, TOML", "c.toml", "a = [", "1,", "500,000"),
        ("16 MiB of values, YAML", "c.yaml", "a: [", "1,", "500,000"),
    ] {
        issue(what, name, head.to_owned() + &each.repeat(room / 2), limit);
    }
    let covering = |cidr: &str, address: &str| {
        format!(
            "version = 1\nname = 'a'\nprofile = 'etcd'\n\
             networks = [{{ name = 'a', cidr = '{cidr}', cover = 'subnet' }}]\n\
             nodes = [{{ name = 'a', addresses = ['{address}'] }}]"
        )
    };
    let text = covering("fd00::/8", "fd00::1");
    issue(
        "`cover = \"subnet\"` on a /8 of IPv6",
        "c.toml",
        text,
        "4,096",
    );
    let text = covering("fd00::/116", "fd00::1");
    issue("a chain of 4,096 IPv6 SANs", "c.toml", text, "60,000 bytes");
    let text = fleet::cluster_file(3000).replace("role = 'worker'", "");
    issue(
        "3,000 etcd members",
        "c.toml",
        text.clone(),
        "2,000,000 links",
    );
    let text = text.replace("/16'", "/20', cover = 'subnet'");
    issue("the same, covering a /20", "c.toml", text, "2,000,000 SANs");
}

fn other_files(dir: &Scratch) {
    dir.write("huge.crt", "A".repeat(MIB_16 + 1));
    capped(
        dir,
        "a certificate file over 16 MiB",
        "audit huge.crt",
        2,
        "16 MiB",
    );
    let dump = dir.write(
        "dump.json",
        r#"{"apiVersion": "v1", "kind": "List", "items": ["#,
    );
    let dump = File::options().write(true).open(dump).unwrap();
    dump.set_len(513 << 20).unwrap();
    capped(dir, "a dump of 513 MiB", "audit dump.json", 2, "512 MiB");

    // Each has the same name, and a key of its own.
    let authority = |number: usize| {
        let peer = Command::new(go_program("peer")).dir(dir.dir());
        peer.args(["leaves", &format!("ca{number}"), "1"])
            .run()
            .success();
        dir.read(format!("ca{number}/ca.crt"))
    };
    authority(0);
    dir.write(
        "namesakes.crt",
        (1..=150).map(authority).collect::<String>(),
    );
    let args = "audit ca0/n0.crt --cacert namesakes.crt --purpose server";
    capped(
        dir,
        "150 CAs of the issuer's name",
        args,
        1,
        "attempts limit",
    );
}

fn settings_and_logs(dir: &Scratch) {
    let start = "#!/bin/sh\netcd --cert-file=/a.crt\n";
    let doubling = "A=a\n".to_owned() + &"A=$A$A\n".repeat(64) + "etcd --cert-file=$A\n";
    for (what, text, exit, says) in [
        (
            "a script over 1 MiB",
            start.to_owned() + &"#".repeat(1 << 20),
            2,
            "1 MiB",
        ),
        (
            "a script that reads itself twice",
            "#!/bin/sh\n. ./start.sh\n. ./start.sh\netcd --cert-file=/a.crt\n".to_owned(),
            2,
            "the script reads it",
        ),
        (
            "a variable that doubles 64 times",
            format!("#!/bin/sh\n{doubling}"),
            1,
            "known only when it starts",
        ),
    ] {
        dir.write("start.sh", text);
        capped(dir, what, "audit start.sh", exit, says);
    }
    dir.write("line.log", "a".repeat(64 << 20));
    capped(
        dir,
        "a line of 64 MiB in a log",
        "explain --log line.log",
        0,
        "1 MiB",
    );
    let key = format!("vault://transit/{}", "a".repeat(4096));
    dir.write("cluster.toml", fleet::cluster_file(1));
    capped(
        dir,
        "a key URI over 4,096 bytes",
        &format!("ca create etcd --key {key} -d none"),
        2,
        "4,096",
    );
    let report = File::create(dir.path("report.json")).unwrap();
    report.set_len(513 << 20).unwrap();
    capped(
        dir,
        "a report of 513 MiB",
        "report report.json",
        2,
        "512 MiB",
    );
}

fn endless_reply(dir: &Scratch) {
    dir.write("cluster.toml", fleet::cluster_file(1));
    dir.certspan(["issue", "--create-ca"]).run().success();
    let (files, address) = ("certs/nodes/n0/pki", fleet::kubelet(0));
    let serve = format!("-cert {files}/kubelet.crt -key {files}/kubelet.key endless {address}");
    let server = Command::new(go_program("scripted")).dir(dir.dir());
    let server = server.args(serve.split(' ')).spawn();
    server.wait_for_log("listening");
    let args = format!("validate https://{address} --cacert {files}/ca.crt");
    capped(dir, "a reply without end", &args, 1, "1 MiB");
}

fn capped(dir: &Scratch, what: &str, args: &str, exit: i32, says: &str) {
    let binary = certspan_binary();
    let args = format!("--data={} --cpu=5 {} {args}", 1 << 30, binary.display());
    let entrant = Entrant::new("certspan", "prlimit", &args).ending(exit, says);
    let [figures] = race(dir, 3, [&entrant], drop);
    println!("| {what} | {exit} | {figures} |");
}
