//! certspan's own store, where nothing needs to be guessed.

use super::run::note_surplus;
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, path};
use crate::judge::files::Review;
use crate::judge::{ClusterFiles, EtcdVersion, Judge, check_settings, predict};
use crate::model::blueprint::Blueprint;
use crate::model::cluster::Cluster;
use crate::model::files::Files;
use crate::model::inventory::Inventory;
use crate::model::membership::Survey;
use crate::model::state::State;
use crate::model::topology::{Bundle, FileRef, NamedBy, Topology};
use crate::report::{Code, Report};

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
    note_surplus(&mut judge, &files);
    check_settings(&mut judge, Some(&blueprint), &[], &Survey::default());
    let mut report = judge.finish("audit");
    // A path in the store starts at the store, so a command with one works only there.
    for finding in
        (report.findings.iter_mut()).filter(|f| f.subjects.iter().all(|s| s.starts_with("ca/")))
    {
        match finding.code {
            Code::KeyExposed => finding.fix = CLOSE_CA_KEY.into(),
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

const CLOSE_CA_KEY: &str = "run `certspan issue`, which closes it. If anyone may have read it, \
                            replace the CA in stages, with `certspan ca rotate NAME`";
