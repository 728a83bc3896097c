//! Installers: Kubernetes' and OpenShift's layouts, the user's own CA, and keys that stay on nodes.

mod adoption;
mod control_plane;
mod external_etcd;
mod init;
mod installers;
mod join;
mod kubeadm;
mod node_keys;
mod openshift;
mod own_ca;
mod profiles;
mod schemas;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use certspan_tests::{Command, Etcd, Host, Lab, Outcome, Scratch};

/// A cluster file with `members` nodes `cpN`, each on two networks. Further tables may follow it.
fn cluster_file(profile: &str, members: usize) -> String {
    let mut text = format!(
        "version = 1\nname = 'lab'\nprofile = '{profile}'\ninstall-dir = '.'\nnetworks = [\n\
         {{ name = 'machine', cidr = '10.1.0.0/24' }}, {{ name = 'storage', cidr = '10.2.0.0/24' }}]\n"
    );
    for n in 1..=members {
        text += &format!("[[nodes]]\nname = 'cp{n}'\naddresses = ['10.1.0.1{n}', '10.2.0.1{n}']\n");
    }
    text
}

/// The hosts that [`cluster_file`] describes.
fn hosts<const N: usize>(lab: &Lab) -> [Host; N] {
    std::array::from_fn(|index| {
        let n = index + 1;
        lab.host(
            &format!("cp{n}"),
            &[&format!("10.1.0.1{n}/24"), &format!("10.2.0.1{n}/24")],
        )
    })
}

/// Starts etcd on each host from the folder that `folder_of` names, and writes a key through it.
fn working_etcd(hosts: &[Host], folder_of: impl Fn(&Host) -> PathBuf) -> Vec<Etcd> {
    let members: Vec<_> = hosts
        .iter()
        .map(|host| Etcd::start(host, folder_of(host)))
        .collect();
    members.iter().for_each(Etcd::wait_until_ready);
    for host in hosts {
        host.etcdctl(folder_of(host))
            .args(["put", host.name(), "up"])
            .until_success();
    }
    members
}

fn in_store(scratch: &Scratch, host: &Host) -> PathBuf {
    scratch.path("certs/nodes").join(host.name())
}

fn append(scratch: &Scratch, text: &str) {
    scratch.write("cluster.toml", scratch.read("cluster.toml") + text);
}

/// Runs `certspan` with these words. None of them may dial.
#[track_caller]
fn run(scratch: &Scratch, words: &str) -> Outcome {
    scratch.certspan(words.split_whitespace()).run()
}

#[track_caller]
fn sh(scratch: &Scratch, script: &str) -> Outcome {
    Command::new("sh")
        .args(["-ec", script])
        .dir(scratch.dir())
        .run()
        .success()
}

/// Every file below `dir`, if it exists.
fn files(dir: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if path.is_dir() {
            found.extend(
                files(path)
                    .into_iter()
                    .map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)),
            );
        } else if !name.starts_with('.') {
            found.insert(name, fs::read(path).unwrap());
        }
    }
    found
}

/// The names of the files below `dir` that hold a private key.
fn secrets(dir: impl AsRef<Path>) -> Vec<String> {
    let is_secret = |text: &str| text.contains("PRIVATE KEY") || text.contains("client-key-data");
    (files(dir).into_iter())
        .filter(|(_, bytes)| is_secret(&String::from_utf8_lossy(bytes)))
        .map(|(name, _)| name)
        .collect()
}

/// What OpenSSL reads in a certificate file or a kubeconfig, like `CN=cp1` and `DNS:cp1`.
fn facts(path: impl AsRef<Path>) -> Vec<String> {
    let script = r#"
        case $0 in *.conf) sed -n 's/ *client-certificate-data: //p' "$0" | base64 -d;; *) cat "$0";; esac |
        openssl x509 -noout -subject -nameopt RFC2253 -ext subjectAltName,keyUsage,extendedKeyUsage"#;
    let text = Command::new("sh")
        .args(["-c", script])
        .arg(path.as_ref())
        .run()
        .success()
        .stdout;
    let lines = text.lines().filter(|line| !line.starts_with("X509v3"));
    let facts = lines.flat_map(|line| line.trim_start_matches("subject=").split(','));
    facts.map(|fact| fact.trim().to_owned()).collect()
}

#[track_caller]
fn assert_has(path: impl AsRef<Path>, wanted: &[&str]) {
    let facts = facts(&path);
    for fact in wanted {
        let path = path.as_ref().display();
        assert!(
            facts.iter().any(|f| f == fact),
            "{path} lacks {fact}: {facts:?}"
        );
    }
}
