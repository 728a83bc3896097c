//! CA keys that are held elsewhere, CAs that only answer requests, and encrypted stores.

mod command;
mod desk;
mod encrypted;
mod pkcs11;
mod requests;
mod site;
mod vault;
mod vault_api;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use certspan_tests::{Command, Scratch, repository};

const CLUSTER: &str = "version = 1\nname = 'lab'\nprofile = 'etcd'\n\
    networks = [{ name = 'a', cidr = '10.1.0.0/24' }]\n\
    nodes = [{ name = 'cp1', addresses = ['10.1.0.11'] }]\n";

/// Every file below `dir`, hidden ones too, by its path from there.
fn tree(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
        {
            match path.is_dir() {
                true => folders.push(path),
                false => {
                    let name = path.strip_prefix(dir).unwrap().display().to_string();
                    files.insert(name, fs::read(path).unwrap());
                }
            }
        }
    }
    files
}

/// Whether `text` holds a private key: in PEM, or in base64 as in a kubeconfig.
fn shows_a_key(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    let mut decoded = text
        .split(|c: char| c.is_whitespace() || c == '"')
        .filter_map(|word| STANDARD.decode(word).ok());
    text.contains("PRIVATE KEY")
        || text.contains("AGE-SECRET-KEY-1")
        || decoded.any(|bytes| bytes.starts_with(b"-----") && shows_a_key(&bytes))
}

pub fn plain_keys_in(dir: &Path) -> Vec<String> {
    let files = tree(dir).into_iter();
    files
        .filter(|(_, bytes)| shows_a_key(bytes))
        .map(|(path, _)| path)
        .collect()
}

/// Writes an identity file, and returns its recipient.
pub fn new_identity(scratch: &Scratch, name: &str) -> String {
    let made = Command::new("age-keygen").run().success().stdout;
    scratch.write(name, &made);
    let recipient = made
        .lines()
        .find_map(|line| line.strip_prefix("# public key: "));
    recipient.unwrap().to_owned()
}

/// Sets the cluster file's recipients.
pub fn encrypt_to(scratch: &Scratch, recipients: &[&str]) {
    let text = scratch.read("cluster.toml");
    let rest = text.lines().filter(|line| !line.starts_with("store."));
    let rest: String = rest.map(|line| format!("{line}\n")).collect();
    scratch.write(
        "cluster.toml",
        format!("store.encrypt-to = {recipients:?}\n{rest}"),
    );
}

/// The first block in this language below a heading of docs/own-ca.md.
fn from_the_manual(heading: &str, language: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/own-ca.md")).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (_, block) = section.split_once(&format!("```{language}\n")).unwrap();
    block.split("```").next().unwrap().to_owned()
}
