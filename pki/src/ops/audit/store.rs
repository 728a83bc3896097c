//! certspan's own store, where nothing needs to be guessed.

use super::run::note_surplus;
use crate::base::error::Error;
use crate::base::text::list;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, REQUESTS, held_at, path, shown};
use crate::ca::record::Encryption;
use crate::judge::files::Review;
use crate::judge::{ClusterFiles, EtcdVersion, Judge, check_settings, predict};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::files::Files;
use crate::model::inventory::{Access, Inventory};
use crate::model::membership::Survey;
use crate::model::state::State;
use crate::model::topology::{Bundle, FileRef, NamedBy, Topology};
use crate::report::{Code, Finding, Report, Skipped};

/// Judges a store: its CAs, and every file and link that the cluster file calls for.
pub fn store(cluster: &Cluster, inventory: &Inventory, at: Timestamp) -> Result<Report, Error> {
    run(cluster, inventory, None, at)
}

pub(super) fn run(
    cluster: &Cluster,
    inventory: &Inventory,
    etcd: Option<EtcdVersion>,
    at: Timestamp,
) -> Result<Report, Error> {
    if inventory.iter().next().is_none() {
        let why = "the store is empty; name the files to audit, or the store with --dir".into();
        return Err(Error::NothingToCheck { why });
    }
    State::check(&cluster.0, inventory)?;
    let blueprint = Blueprint::expand(&cluster.0)?;
    let folders = Vec::from_iter(0..blueprint.folders.len());
    let mut judge = Judge::new(Some(&cluster.0), at);
    judge.etcd.stated = etcd;
    let files = ClusterFiles::load_store(&mut judge, &blueprint, inventory, &folders);
    predict(&mut judge, &blueprint.routes, &files);
    judge.skip_absent_services(&blueprint);
    check_cas(&mut judge, &blueprint, inventory);
    check_encryption(&mut judge, &blueprint, inventory);
    note_surplus(&mut judge, &files);
    check_settings(&mut judge, Some(&blueprint), &[], &Survey::default());
    let mut report = judge.finish("audit");
    // A path in the store starts at the store, so a command with one works only there.
    for finding in
        (report.findings.iter_mut()).filter(|f| f.subjects.iter().all(|s| s.starts_with("ca/")))
    {
        match finding.code {
            Code::KeyExposed if finding.evidence.contains_key("mode") => {
                finding.fix = CLOSE_CA_KEY.into()
            }
            Code::KeyEncrypted => finding.fix.insert_str(0, "in the store's folder, "),
            _ => {}
        }
    }
    Ok(report)
}

fn check_cas(judge: &mut Judge, blueprint: &Blueprint, inventory: &Inventory) {
    let mut topology = Topology::new(&blueprint.routes);
    for ca in &blueprint.cluster.profile.cas {
        let [certificate, key] = ["crt", "key"]
            .map(|kind| FileRef::foreign(&path(&ca.name, CURRENT, kind), NamedBy::Nothing, true));
        let held = held_at(inventory, &ca.name, CURRENT);
        if let Some(held) = held.filter(|_| inventory.file(&key.path).is_none())
            && inventory.file(&certificate.path).is_some()
        {
            let why = match held.as_str() {
                REQUESTS => "that CA only answers requests".to_owned(),
                uri => format!("it is at {}, which an audit does not call", shown(uri)),
            };
            judge.skip(format!("the key of the CA \"{}\"", ca.name), why);
            topology.bundles.push(Bundle::new(certificate));
            continue;
        }
        if inventory
            .file(&certificate.path)
            .and(inventory.file(&key.path))
            .is_none()
        {
            let why = "its certificate and key are not both at hand";
            judge.skip(format!("the CA \"{}\"", ca.name), why);
            continue;
        }
        let key = Some(key);
        topology.bundles.push(Bundle {
            key,
            ..Bundle::new(certificate)
        });
    }
    let halves =
        (topology.bundles.iter()).flat_map(|bundle| bundle.key.iter().chain([&bundle.file]));
    let paths: Vec<_> = halves.map(|file| (file.path.as_str(), None)).collect();
    let files = Files::of_inventory(inventory, &paths, &[]);
    ClusterFiles::default().load(judge, &Review::new(&topology, &files, false, judge.at));
}

fn check_encryption(judge: &mut Judge, blueprint: &Blueprint, inventory: &Inventory) {
    if let Some(Skipped { what, why }) = Encryption::skipped(inventory) {
        judge.skip(what, why);
    }
    for (path, why) in &inventory.access.damaged {
        let finding = Finding::error(Code::FileDamaged, format!("{path} cannot be decrypted"));
        judge.state(finding.detail(why).about([path]).fix(Access::MEND));
    }
    let encryption = Encryption::settle(blueprint, inventory, &mut State::peek(inventory));
    let plain = encryption.map(|found| found.plain).unwrap_or_default();
    if !plain.is_empty() {
        let headline = "the store is to be encrypted, but holds secrets in plain";
        let finding = Finding::error(Code::KeyExposed, headline).detail(list(&plain));
        let fix = "run `certspan issue`, which encrypts them, before you commit";
        judge.state(finding.about(&plain).fix(fix));
    }
}

const CLOSE_CA_KEY: &str = "run `certspan issue`, which closes it. If anyone may have read it, \
                            replace the CA in stages, with `certspan ca rotate NAME`";
