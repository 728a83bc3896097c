//! Servers whose settings change what a dial sees, and members whose stored state has drifted.

mod allowed_names;
mod grpc_only;
mod mtu;
mod other_servers;
mod sources;
mod stored;
mod tls_versions;
mod unbound;

use certspan_tests::{Command, Etcd, Lab, copy_folder};

use crate::preflight::site::{Site, node};

/// `members` nodes with their certificates, and one more host that is no node.
fn with_outsider(lab: Lab, members: usize) -> Site {
    let site = Site::bare(lab, members + 1);
    site.describe(&(1..=members).map(|n| node(n, "")).collect::<String>());
    site.issue();
    site
}

/// Copies a node's folder to its host, with further lines in its `etcd.env`.
fn install(site: &Site, n: usize, lines: &str) {
    copy_folder(site.folder(n), site.cp(n).dir());
    let file = site.cp(n).dir().join("etcd.env");
    site.write(&file, format!("{}{lines}\n", site.read(&file)));
}

fn start(site: &Site, n: usize, lines: &str) -> Etcd {
    install(site, n, lines);
    Etcd::start(site.cp(n), site.cp(n).dir())
}

/// All at once, and without handing over the lead, which takes seconds.
fn restart(members: &mut [Etcd]) {
    for member in members.iter_mut() {
        member.process().kill();
        member.restart();
    }
    members.iter().for_each(wait_until_serving);
}

fn wait_until_serving(member: &Etcd) {
    member.wait_until_ready();
    member.wait_for_log("serving client");
}

/// `validate` on node `n` with no cluster file, as a peer.
fn as_peer(site: &Site, n: usize, urls: &str) -> Command {
    let words = format!("{urls} --cacert peer-ca.crt --cert peer.crt --key peer.key");
    site.validate(n).args(words.split(' ')).dir(site.folder(n))
}
