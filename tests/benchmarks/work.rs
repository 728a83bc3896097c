//! The work that is measured.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use certspan_tests::{
    Command, Scratch, Vault, certspan_binary, copy_folder, fleet, go_program, tool,
};
use serde_json::json;

use crate::measure::{Entrant, Figures, print_row, race};

pub fn one_node() {
    let (ours, theirs, _) = beside_kubeadm("ecdsa-p256", 41);
    print_row("one control-plane node, P-256", ours, "kubeadm", theirs);
}

pub fn one_node_rsa() {
    let (ours, theirs, keys) = beside_kubeadm("rsa-2048", 15);
    let (ours, theirs) = (ours.each_of(keys[0]), theirs.each_of(keys[1]));
    let work = format!("the same, RSA-2048, for each of {} keys", keys[0]);
    print_row(&work, ours, &format!("kubeadm, {} keys", keys[1]), theirs);
}

fn beside_kubeadm(algorithm: &str, rounds: usize) -> (Figures, Figures, [u32; 2]) {
    let dir = Scratch::new();
    let cluster = format!(
        "version = 1\nname = 'bench'\nprofile = 'kubeadm'\nkeys.algorithm = '{algorithm}'\n\
         networks = [{{ name = 'machine', cidr = '10.1.0.0/24' }}]\n\
         nodes = [{{ name = 'n0', addresses = ['10.1.0.11'] }}]"
    );
    dir.write("cluster.toml", cluster);
    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
         localAPIEndpoint: {{advertiseAddress: 10.1.0.11}}\n\
         nodeRegistration: {{name: n0, criSocket: 'unix:///none'}}\n---\n\
         apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.0\ncertificatesDir: {}\nencryptionAlgorithm: {}\n",
        dir.path("out1").display(),
        algorithm.to_uppercase()
    );
    dir.write("kubeadm.yaml", config);
    let ours = certspan("issue --create-ca -d out0");
    let phase = "init phase certs all --config kubeadm.yaml";
    let theirs = Entrant::new("kubeadm", tool("kubeadm"), phase);
    let [ours, theirs] = race(&dir, rounds, [&ours, &theirs], set_aside(&dir));
    let keys = ["out0", "out1"].map(|out| {
        let script = "{ find . -name '*.key' -exec sha256sum {} + | cut -d' ' -f1; \
                      grep -rh client-key-data . || true; } | sort -u | wc -l";
        let count = Command::new("sh").args(["-c", script]).dir(dir.path(out));
        count.run().success().stdout.trim().parse().unwrap()
    });
    (ours, theirs, keys)
}

pub fn fleet() {
    let dir = Scratch::new();
    dir.write("cluster.toml", fleet::cluster_file(5000));
    dir.write("tenth.toml", fleet::cluster_file(500));
    let first = certspan("issue --create-ca -d out0");
    let go = Entrant::new("Go", go_program("peer"), "issue out1 5000");
    let tenth = certspan("issue --create-ca -d out2 -f tenth.toml");
    let again = certspan("issue -d out0").ending(0, "nothing to change");
    let (mut fresh, mut written) = (set_aside(&dir), None);
    let entrants = [&first, &go, &tenth, &again];
    let [first, go, tenth, again] = race(&dir, 7, entrants, |turn| match turn {
        3 => written = Some(last_write(&dir.path("out0"))),
        _ => fresh(turn),
    });
    assert_eq!(written, Some(last_write(&dir.path("out0"))), "it wrote");

    dir.write(
        "csr.json",
        r#"{"CN": "n", "key": {"algo": "ecdsa", "size": 256}}"#,
    );
    let start = "cfssl gencert -initca csr.json | cfssljson -bare ca";
    Entrant::script("cfssl", 1, start).run(&dir);
    let each = "for i in $(seq 500); do cfssl gencert -ca ca.pem -ca-key ca-key.pem \
                -hostname n$i,127.1.0.1 csr.json >$i.json; done";
    let [cfssl] = race(&dir, 3, [&Entrant::script("cfssl", 20, each)], drop);

    let work = "5,000 nodes with `kubelet-certs`";
    print_row(work, first, "a loop of `cfssl gencert`", cfssl);
    print_row("the same", first, "Go", go);
    print_row(
        "`issue` again, nothing changed",
        again,
        "the first run",
        first,
    );
    print_row("500 nodes", tenth, "5,000 nodes", first);
}

pub fn audit() {
    let dir = Scratch::new();
    Entrant::new("Go", go_program("peer"), "leaves certs 10000").run(&dir);
    let ours = certspan("audit certs").ending(0, "10001 certificates");
    let go = Entrant::new("Go", go_program("peer"), "audit certs").ending(0, "10000 verified");
    let [ours, go] = race(&dir, 11, [&ours, &go], drop);
    let verify = "openssl verify -CAfile certs/ca.crt certs/n*.crt";
    let [openssl] = race(&dir, 3, [&Entrant::script("openssl", 1, verify)], drop);
    let work = "`audit` of 10,000 certificates";
    print_row(work, ours, "one `openssl verify`", openssl);
    print_row("the same", ours, "Go", go);
}

pub fn validate() {
    let dir = Scratch::new();
    dir.write("fleet.toml", fleet::cluster_file(1000));
    certspan("issue --create-ca -f fleet.toml").run(&dir);
    let endpoints: Vec<_> = (0..1000).map(fleet::kubelet).collect();
    let urls: String = endpoints.iter().map(|e| format!(" https://{e}")).collect();
    let [ca, cert, key] = fleet::CALLER;
    let args = format!("validate --timeout 2s --cacert {ca} --cert {cert} --key {key}{urls}");

    let peer = Command::new(go_program("peer")).dir(dir.dir());
    let servers = fleet::serve(peer.clone(), 1000, 0);
    let ours = certspan(&args).ending(0, "1000 links accepted");
    let dial = format!("dial {ca} {cert} {key} {}", endpoints.join(" "));
    let go = Entrant::new("Go", go_program("peer"), &dial).ending(0, "1000 accepted");
    let [all_answer, go] = race(&dir, 11, [&ours, &go], drop);
    let each = format!(
        "for e in {}; do printf 'GET /version HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet \
         -connect $e -CAfile {ca} -cert {cert} -key {key} -verify_return_error -verify_ip ${{e%:*}}; done",
        endpoints[..200].join(" ")
    );
    let openssl = Entrant::script("openssl", 5, &each).ending(0, "404");
    let [openssl] = race(&dir, 3, [&openssl], drop);
    let work = "`validate` of 1,000 mutual-TLS endpoints";
    print_row(work, all_answer, "a loop of `openssl s_client`", openssl);
    print_row("the same", all_answer, "Go", go);
    drop(servers);

    let _servers = fleet::serve(peer, 1000, 100);
    let ours = certspan(&args).ending(1, "900 links accepted");
    let [ours] = race(&dir, 3, [&ours], drop);
    println!("| the same, 100 of them silent, `--timeout 2s` | {ours} | | | |");
}

pub fn transit() {
    let (dir, vault) = (
        Scratch::new(),
        Vault::start(|program| Command::new(program)),
    );
    let variables = || vault.variables(Vault::ROOT_TOKEN);
    // With the node's three and the admin's, these make 1,000.
    let clients: String = (0..996)
        .map(|n| format!("[[clients]]\nname = 'c{n}'\n"))
        .collect();
    let head = "version = 1\nname = 'bench'\nprofile = 'etcd'\n\
                networks = [{ name = 'machine', cidr = '10.1.0.0/24' }]\n\
                nodes = [{ name = 'n0', addresses = ['10.1.0.11'] }]\n";
    dir.write("cluster.toml", head.to_owned() + &clients);
    for ca in ["etcd", "etcd-peer"] {
        vault.create_key(ca, "ecdsa-p256");
        let create = format!("ca create {ca} --key vault://transit/{ca} -d cas");
        certspan(&create).with(variables()).run(&dir);
    }
    vault.write("sys/mounts/pki", json!({ "type": "pki" }));
    vault.write(
        "pki/root/generate/internal",
        json!({ "common_name": "ca", "key_type": "ec" }),
    );
    vault.write(
        "pki/roles/any",
        json!({ "allow_any_name": true, "key_type": "ec", "ttl": "1h" }),
    );

    // Each client gets a bundle too.
    let ours = certspan("issue -d out0")
        .with(variables())
        .ending(0, "2003 created");
    let each = "for i in $(seq 100); do vault write -format=json pki/issue/any common_name=c$i >$i.json; done
                grep -l 'PRIVATE KEY' *.json | wc -l";
    let theirs = Entrant::script("vault", 10, each)
        .with(variables())
        .ending(0, "100");
    let mut fresh = set_aside(&dir);
    let [ours, theirs] = race(&dir, 3, [&ours, &theirs], |turn| {
        if turn == 0 {
            fresh(turn);
            copy_folder(dir.path("cas"), dir.path("out0"));
        }
    });
    let work = "1,000 certificates through Vault's Transit";
    print_row(work, ours, "a loop of `vault write pki/issue`", theirs);
}

pub fn certspan(args: &str) -> Entrant {
    Entrant::new("certspan", certspan_binary(), args)
}

/// Moves `outN` away before the Nth entrant's turn. Deleting it would slow the next run down,
/// since ext4 steps over inodes that were just freed.
fn set_aside(dir: &Scratch) -> impl FnMut(usize) {
    let mut count = 0;
    move |turn| {
        count += 1;
        let out = dir.path(format!("out{turn}"));
        if out.exists() {
            fs::rename(out, dir.path(format!("old{count}"))).unwrap();
        }
    }
}

fn last_write(path: &Path) -> SystemTime {
    let own = path.metadata().unwrap().modified().unwrap();
    let below = fs::read_dir(path).into_iter().flatten();
    below.fold(own, |last, entry| {
        last.max(last_write(&entry.unwrap().path()))
    })
}
