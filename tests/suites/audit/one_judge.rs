//! A store and its folders, audited with `-f`, are the same bytes and get the same findings.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use certspan_tests::{Command, Report, Scratch, copy_folder, require};

fn issued(profile: &str) -> Scratch {
    let scratch = Scratch::new();
    let nodes =
        (1..=3).map(|n| format!("[[nodes]]\nname = 'cp{n}'\naddresses = ['10.1.0.1{n}']\n"));
    let head = format!(
        "version = 1\nname = 'lab'\nprofile = '{profile}'\n\
         networks = [{{ name = 'a', cidr = '10.1.0.0/24' }}]\n"
    );
    scratch.write("cluster.toml", head + &nodes.collect::<String>());
    scratch.certspan(["issue", "--create-ca"]).run().success();
    scratch
}

/// The report on the store, once the folders' is seen to have the same findings and links.
#[track_caller]
fn agreed(scratch: &Scratch, what: &str) -> Report {
    let store = scratch.certspan(["audit"]).report();
    let mut paths = vec!["nodes"];
    paths.extend(scratch.path("certs/clients").exists().then_some("clients"));
    let folders = scratch.certspan(["audit", "-f", "../cluster.toml"]);
    let folders = folders.args(paths).dir(scratch.path("certs")).report();
    let verdicts = |report: &Report| {
        let findings =
            (report.list("findings").iter()).map(|f| format!("{} {}", f["severity"], f["code"]));
        let links = (report.list("links").iter())
            .map(|l| format!("{} {} {} {}", l["from"], l["host"], l["port"], l["verdict"]));
        let mut all: Vec<_> = findings.chain(links).collect();
        all.sort();
        all
    };
    assert!(
        verdicts(&store) == verdicts(&folders),
        "{what}\n{:#}\n{:#}",
        store.json["findings"],
        folders.json["findings"]
    );
    store
}

#[test]
fn a_missing_or_damaged_crl_is_an_error() {
    let scratch = issued("etcd");
    scratch.write("certs/nodes/cp2/peer-ca.crl", "junk");
    agreed(&scratch, "junk").assert_findings(&["file-damaged"], &[]);
    fs::remove_file(scratch.path("certs/nodes/cp2/peer-ca.crl")).unwrap();
    agreed(&scratch, "missing").assert_findings(&["file-missing"], &[]);
    let bare = scratch.certspan(["audit", "certs/nodes"]).report();
    bare.assert_findings(&["file-missing"], &[]);
}

#[test]
fn two_token_keys_that_every_node_accepts_are_sound() {
    require!("openssl");
    let scratch = issued("kubeadm");
    let script = "cd certs/nodes; openssl genpkey -algorithm RSA -out cp2/pki/sa.key
                  for n in cp1 cp2 cp3; do openssl pkey -in cp2/pki/sa.key -pubout >> $n/pki/sa.pub; done";
    let shell = Command::new("sh").args(["-ec", script]);
    shell.dir(scratch.dir()).run().success();
    agreed(&scratch, "two keys").assert_clean();
    (scratch.certspan(["audit", "certs/nodes"]).report()).assert_clean();
}

#[test]
fn a_kubeconfig_is_read_as_yaml() {
    let scratch = issued("kubeadm");
    let path = "certs/nodes/cp1/admin.conf";
    let quote = |line: &str| match line.split_once("-data: ") {
        Some((name, value)) => format!("{name}-data: '{value}'\n"),
        None => format!("{line}\n"),
    };
    scratch.write(
        path,
        scratch.read(path).lines().map(quote).collect::<String>(),
    );
    agreed(&scratch, "quoted").assert_clean();
}

#[test]
fn another_ca_before_the_one_that_signs_is_out_of_order() {
    let scratch = issued("kubeadm");
    let path = "certs/nodes/cp1/pki/ca.crt";
    let other = scratch.read("certs/nodes/cp1/pki/front-proxy-ca.crt");
    scratch.write(path, other + &scratch.read(path));
    agreed(&scratch, "order").assert_findings(&["chain-order"], &[]);
}

#[test]
fn folders_have_links_with_or_without_a_cluster_file() {
    let scratch = issued("etcd");
    let store = agreed(&scratch, "healthy");
    store.assert_clean().assert_links(&[], "accepted");

    let bare = scratch.certspan(["audit", "certs/nodes"]).report();
    bare.assert_clean().assert_links(&[], "accepted");
    assert_eq!(bare.links(&[("service", "etcd-peer")]).len(), 6);
    scratch.write(
        "certs/nodes/cp3/peer-ca.crt",
        scratch.read("certs/nodes/cp3/ca.crt"),
    );
    let bare = scratch.certspan(["audit", "certs/nodes"]).report();
    bare.assert_links(
        &[("service", "etcd-peer"), ("to", "certs/nodes/cp3")],
        "refused",
    );
    bare.assert_links(&[("service", "etcd-client")], "accepted");
}

#[test]
fn a_node_with_a_ca_of_its_own_is_the_odd_one_out_though_no_link_shows_it() {
    let (scratch, stranger) = (issued("kubeadm"), issued("kubeadm"));
    for name in ["ca.crt", "ca.key", "client.crt", "client.key"] {
        let path = format!("certs/nodes/cp2/pki/front-proxy-{name}");
        if stranger.path(&path).exists() {
            scratch.write(&path, stranger.read(&path));
        }
    }
    copy_folder(scratch.path("certs/nodes"), scratch.path("copy"));
    let copy = scratch.certspan(["audit", "copy", "-f", "cluster.toml"]);
    for report in [agreed(&scratch, "front proxy"), copy.report()] {
        report.assert_findings(&["ca-key-differs"], &[]);
        (report.finding("ca-key-differs")).says(": cp2\n");
    }
}

#[test]
fn merged_audits_say_that_their_nodes_were_not_compared() {
    let scratch = issued("etcd");
    for node in ["cp1", "cp2"] {
        let audit = scratch.certspan(["audit", &format!("certs/nodes/{node}")]);
        scratch.write(node, audit.report().json.to_string());
    }
    let merged = scratch.certspan(["report", "cp1", "cp2"]).run().success();
    merged.says("whether the nodes accept each other: each was judged alone");
}

#[test]
fn random_damage_gets_the_same_findings() {
    const CASES: u64 = 60;
    for profile in ["etcd", "kubeadm"] {
        let (sound, stranger) = (issued(profile), issued(profile));
        let list = Command::new("find").args(["certs/nodes", "-type", "f", "!", "-name", "*.env"]);
        let list = list.dir(sound.dir()).run().success().stdout;
        let mut files: Vec<_> = list.lines().collect();
        files.sort_unstable();
        let mut broken = 0;
        for seed in 0..CASES {
            let (mut random, scratch) = (fastrand::Rng::with_seed(seed), Scratch::new());
            copy_folder(sound.dir(), scratch.dir());
            let mut done = format!("{profile}, seed {seed}:");
            for _ in 0..random.u8(1..3) {
                let [file, other] = [(); 2].map(|()| files[random.usize(..files.len())]);
                let read = |from: &Scratch, file| fs::read(from.path(file)).unwrap();
                let (bytes, kind) = (read(&sound, file), random.u8(..7));
                done += &format!(" {file} by {kind} ({other})");
                let path = scratch.path(file);
                match kind {
                    0 => drop(fs::remove_file(path)),
                    1 => fs::write(path, "").unwrap(),
                    2 => fs::write(path, &bytes[..bytes.len() / 2]).unwrap(),
                    3 => fs::write(path, read(&sound, other)).unwrap(),
                    4 => fs::write(path, read(&stranger, file)).unwrap(),
                    5 => fs::write(path, [read(&sound, other), bytes].concat()).unwrap(),
                    _ => drop(fs::set_permissions(path, PermissionsExt::from_mode(0o644))),
                }
            }
            broken += u64::from(agreed(&scratch, &done).json["ok"] == false);
        }
        assert!(broken > CASES / 2, "only {broken} cases were damaged");
    }
}
