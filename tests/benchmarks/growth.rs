//! The same work at two sizes, to see that nothing grows faster than its job.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan_tests::{Command, Scratch, certspan_binary, copy_folder, fleet, go_program};
use serde_json::{Value, json};

use crate::measure::{Entrant, race};
use crate::work::certspan;

pub fn try_each() {
    println!("\n| Work | Sizes | Smaller | Larger | Times as long |\n|---|---|---|---|---|");
    let dir = Scratch::new();
    dumps(&dir);
    members(&dir);
    stores(&dir);
    watch();
    logs(&dir);
    largest_dump(&dir);
}

/// `work` sets one size up, and gives what is timed.
fn compare(dir: &Scratch, what: &str, sizes: [usize; 2], work: impl Fn(usize) -> Entrant) {
    let [small, large] = sizes.map(work);
    let [small, large] = race(dir, 3, [&small, &large], drop);
    let ratio = large.time.div_duration_f64(small.time);
    println!(
        "| {what} | {}, {} | {small} | {large} | {ratio:.1} |",
        sizes[0], sizes[1]
    );
}

fn dumps(dir: &Scratch) {
    let roots = fs::read_dir("/usr/share/ca-certificates/mozilla").unwrap();
    let roots = Vec::from_iter(roots.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
    let what = format!(
        "`audit` of a dump with a bundle of {} CAs in each namespace",
        roots.len()
    );
    compare(dir, &what, [10, 100], |size| {
        let data = json!({ "ca-bundle.crt": roots.concat() });
        let maps = (0..size).map(|n| object("ConfigMap", &format!("ns{n}"), "trust", data.clone()));
        audit_of(dir, maps, size * roots.len())
    });
    compare(
        dir,
        "of one with CAs of one name, each with 10 leaves",
        [100, 400],
        |size| {
            let secrets = (0..size).flat_map(|ca| {
                let files = leaves(dir, &format!("ca{ca}"), 10).into_iter().enumerate();
                files
                    .map(move |(n, pem)| secret("clusters", &format!("c{ca}-{n}"), "tls.crt", &pem))
            });
            audit_of(dir, secrets, size * 11)
        },
    );
}

fn audit_of(dir: &Scratch, items: impl Iterator<Item = Value>, certificates: usize) -> Entrant {
    let list = json!({ "apiVersion": "v1", "items": Value::from_iter(items), "kind": "List" });
    let name = format!("{certificates}.json");
    dir.write(&name, list.to_string());
    certspan(&format!("audit {name}")).ending(0, &format!("{certificates} certificates"))
}

fn members(dir: &Scratch) {
    let issue = |size: usize| {
        let file = fleet::cluster_file(size)
            .replace("'kubeadm'\nkubernetes.kubelet-certs = true", "'etcd'")
            .replace("role = 'worker'", "");
        dir.write(format!("etcd{size}.toml"), file);
        let paths = format!("-f etcd{size}.toml -d etcd{size}");
        certspan(&format!("issue --create-ca {paths}")).run(dir);
        paths
    };
    compare(dir, "of etcd members' folders", [30, 300], |size| {
        issue(size);
        certspan(&format!("audit etcd{size}/nodes"))
    });
    compare(
        dir,
        "of hosts' units, each a cluster of its own",
        [30, 300],
        |size| {
            for n in 0..size {
                let host = format!("hosts{size}/n{n}/etc");
                copy_folder(
                    dir.path(format!("etcd{size}/nodes/n{n}")),
                    dir.path(format!("{host}/pki")),
                );
                fs::remove_file(dir.path(format!("{host}/pki/etcd.env"))).unwrap();
                let url = format!("https://{}", fleet::kubelet(n));
                let unit = format!(
                    "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls={url} --advertise-client-urls={url} \
                 --cert-file=/etc/pki/server.crt --key-file=/etc/pki/server.key --trusted-ca-file=/etc/pki/ca.crt\n"
                );
                dir.write(format!("{host}/systemd/system/etcd.service"), unit);
            }
            certspan(&format!("audit hosts{size}"))
        },
    );
    compare(dir, "`report` of each member's report", [7, 70], |size| {
        let audit = format!("audit {}", issue(size));
        let mut report = dir.certspan(audit.split(' ')).report().json;
        let mut bytes = 0;
        let names = Vec::from_iter((0..size).map(|n| {
            report["node"] = json!(format!("n{n}"));
            let (name, text) = (format!("report{size}-{n}.json"), report.to_string());
            bytes += text.len();
            dir.write(&name, text);
            name
        }));
        eprintln!("{size} reports hold {} KiB", bytes >> 10);
        certspan(&format!("report {}", names.join(" ")))
    });
}

fn stores(dir: &Scratch) {
    const SIZES: [usize; 2] = [500, 5000];
    for size in SIZES {
        dir.write(format!("{size}.toml"), fleet::cluster_file(size));
        certspan(&format!("issue --create-ca -f {size}.toml -d {size}")).run(dir);
    }
    for args in [
        "plan",
        "audit",
        "audit --format html",
        "audit --format json",
        "ca status",
        "issue --renew --only n9",
        "export secrets",
    ] {
        compare(
            dir,
            &format!("`{args}` on a store's nodes"),
            SIZES,
            |size| certspan(&format!("{args} -f {size}.toml -d {size}")),
        );
    }
    compare(dir, "`audit` of those nodes' folders", SIZES, |size| {
        certspan(&format!("audit {size}/nodes"))
    });
    compare(dir, "`ca rotate`, then `--back`", SIZES, |size| {
        let rotate = format!(
            "{} ca rotate -f {size}.toml -d {size}",
            certspan_binary().display()
        );
        Entrant::script("certspan", 1, &format!("{rotate}; {rotate} --back --force"))
    });
}

fn watch() {
    let dir = Scratch::new();
    dir.write("fleet.toml", fleet::cluster_file(1000));
    certspan("issue --create-ca -f fleet.toml").run(&dir);
    let _servers = fleet::serve(Command::new(go_program("peer")).dir(dir.dir()), 1000, 0);
    let [ca, cert, key] = fleet::CALLER;
    compare(&dir, "`watch`, to its first metrics", [100, 1000], |size| {
        let urls = String::from_iter((0..size).map(|n| format!(" https://{}", fleet::kubelet(n))));
        let script = format!(
            "{} watch --cacert {ca} --cert {cert} --key {key}{urls} &
             until curl -sf 127.0.0.1:9793/metrics; do kill -0 $!; sleep 0.05; done
             kill $!; wait $!",
            certspan_binary().display()
        );
        Entrant::script("certspan", 1, &script).ending(0, &format!("\"accepted\"}} {size}"))
    });
}

fn logs(dir: &Scratch) {
    compare(
        dir,
        "`explain --log` of lines",
        [100_000, 1_000_000],
        |size| {
            let lines = "{\"msg\":\"ready\"}\n".repeat(9) + "remote error: tls: bad certificate\n";
            dir.write(format!("{size}.log"), lines.repeat(size / 10));
            certspan(&format!("explain --log {size}.log")).ending(0, "bad certificate")
        },
    );
}

/// Each namespace has the cluster's CA, a leaf, and a Helm release of 100 KiB.
fn largest_dump(dir: &Scratch) {
    let (files, filler) = (leaves(dir, "fleet", 3800), "H4sIAAAA".repeat(12_800));
    for (name, head, between) in [
        ("dump.json", r#"{"apiVersion": "v1", "items": ["#, ","),
        ("dump.yaml", "apiVersion: v1\nitems:\n- ", "\n- "),
    ] {
        let mut dump = BufWriter::new(File::create(dir.path(name)).unwrap());
        write!(dump, "{head}").unwrap();
        for (n, leaf) in files[1..].iter().enumerate() {
            let namespace = format!("ns{n}");
            let root = object(
                "ConfigMap",
                &namespace,
                "root",
                json!({ "ca.crt": files[0] }),
            );
            let release = secret(&namespace, "helm", "release", &filler);
            let leaf = secret(&namespace, "tls", "tls.crt", leaf);
            write!(dump, "{root}{between}{release}{between}{leaf}{between}").unwrap();
        }
        let end = if name == "dump.json" { "]}" } else { "" };
        writeln!(dump, "{}{end}", secret("last", "empty", "none", "")).unwrap();
        let size = dump.into_inner().unwrap().metadata().unwrap().len() >> 20;
        let audit = certspan(&format!("audit {name}")).ending(0, "7600 certificates");
        let [figures] = race(dir, 1, [&audit], drop);
        println!("| `audit {name}` | {size} MiB | | {figures} | |");
        fs::remove_file(dir.path(name)).unwrap();
    }
}

/// A CA called `kubernetes`, then its leaves.
fn leaves(dir: &Scratch, folder: &str, count: usize) -> Vec<String> {
    let peer = Command::new(go_program("peer")).dir(dir.dir());
    peer.args(["leaves", folder, &count.to_string()])
        .run()
        .success();
    let names = ["ca".to_owned()]
        .into_iter()
        .chain((0..count).map(|n| format!("n{n}")));
    names
        .map(|name| dir.read(format!("{folder}/{name}.crt")))
        .collect()
}

fn secret(namespace: &str, name: &str, key: &str, value: &str) -> Value {
    object(
        "Secret",
        namespace,
        name,
        json!({ key: STANDARD.encode(value) }),
    )
}

fn object(kind: &str, namespace: &str, name: &str, data: Value) -> Value {
    let metadata = json!({ "name": name, "namespace": namespace });
    json!({ "apiVersion": "v1", "data": data, "kind": kind, "metadata": metadata })
}
