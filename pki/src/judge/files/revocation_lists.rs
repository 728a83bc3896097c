//! `revoked`: a list that lets revoked callers in, since it is another CA's or out of date.
//!
//! etcd compares serials alone, so it never complains of either.

use std::collections::{HashMap, HashSet};

use super::{Findings, Review};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{count, list};
use crate::judge::reissue_fix;
use crate::model::files::{Item, paths};
use crate::model::topology::{FileRef, NamedBy, Origin};
use crate::report::{Code, Finding};
use crate::x509::{Certificate, RevocationList};

/// A bundle that has a list.
struct Listed<'a> {
    bundle: &'a Item,
    file: &'a FileRef<'a>,
    list: &'a RevocationList,
}

pub(super) fn check<'a>(review: &Review<'a>, findings: &mut Findings) {
    let all = Vec::from_iter(review.topology.bundles.iter().filter_map(|bundle| {
        let file = bundle.crl.as_ref()?;
        let (bundle, list) = (review.item(&bundle.file)?, &review.item(file)?.revocations);
        let list = list.as_deref()?;
        Some(Listed { bundle, file, list })
    }));
    // Every node has the same few lists.
    let mut known = HashMap::new();
    let mut signer = |of: &Listed<'a>, among: &Item| {
        let signs = |ca: &&Certificate| {
            let key = (of.list.der(), *ca.sha256());
            *known.entry(key).or_insert_with(|| of.list.is_signed_by(ca))
        };
        let found = among.certificates().iter().find(signs);
        found.map(|ca| ca.public_key().clone())
    };
    let (mut by_signer, mut strays) = (Groups::default(), Vec::new());
    for one in &all {
        match signer(one, one.bundle) {
            Some(key) => by_signer.add(key, one),
            None => strays.push(one),
        }
    }
    for (_, lists) in by_signer {
        if let Some(finding) = outdated(&lists) {
            findings.add_harmless(finding);
        }
    }
    // A server's setting is judged with its server.
    strays.retain(|one| one.file.named_by != NamedBy::Server);
    if strays.is_empty() {
        return;
    }
    // Beside a bundle that vouches for no leaf, the list may be the right one of the two.
    let trusted = review.leaves.iter().filter(|leaf| leaf.is_trusted);
    let sound: HashSet<_> = trusted.flat_map(|leaf| &leaf.pair.trust).collect();
    let folders = all.iter().map(|one| (paths::parent(&one.file.path), one));
    let folders: HashMap<_, _> = Groups::from_iter(folders).into_iter().collect();
    for one in strays
        .into_iter()
        .filter(|one| sound.contains(&one.bundle.path))
    {
        let mut near = folders
            .get(paths::parent(&one.file.path))
            .into_iter()
            .flatten();
        if let Some(other) = near.find(|other| signer(one, other.bundle).is_some()) {
            findings.add_harmless(misplaced(one, other));
        }
    }
}

/// `lists` are of one CA.
fn outdated<'a>(lists: &[&Listed<'a>]) -> Option<Finding> {
    let latest = (lists.iter()).max_by_key(|one| {
        (
            one.list.number(),
            one.list.this_update(),
            one.list.serials().count(),
        )
    })?;
    let mut lacked = HashMap::new();
    let mut lacks = |one: &Listed<'a>| {
        *lacked.entry(one.list.der()).or_insert_with(|| {
            let own: HashSet<_> = one.list.serials().collect();
            let all = latest.list.serials();
            all.filter(|serial| !own.contains(serial)).count()
        })
    };
    let behind = Vec::from_iter(lists.iter().filter(|one| lacks(one) > 0));
    let most = behind.iter().map(|one| lacks(one)).max()?;
    let names = distinct(behind.iter().map(|one| &one.file.origin.name));
    let source = &latest.file.origin.name;
    let headline = format!("revoked certificates still pass {}", list(&names));
    let origins = Vec::from_iter(behind.iter().map(|one| reread(one.file)));
    let copy = format!("put a copy of {source} in its place; {TAKES_EFFECT}");
    let finding = Finding::error(Code::Revoked, headline)
        .detail(format!(
            "{source} is a later list of the same CA, with {}",
            count(most, "more serial")
        ))
        .about(names);
    Some(finding.fix(reissue_fix(&Vec::from_iter(&origins), &copy)))
}

fn misplaced(one: &Listed, other: &Listed) -> Finding {
    let name = &one.file.origin.name;
    let [own, others] = [one, other].map(|listed| paths::file_name(&listed.bundle.path));
    let headline = format!("{name} is the revocation list of {others}, and not of {own}");
    let copy = format!(
        "if two lists were swapped, swap them back; if not, copy it from a node that shares it; {TAKES_EFFECT}"
    );
    Finding::error(Code::Revoked, headline)
        .detail(format!(
            "so the certificates that {own} has revoked are accepted"
        ))
        .about([name])
        .fix(reissue_fix(&[&reread(one.file)], &copy))
}

fn reread(file: &FileRef) -> Origin {
    Origin {
        reloads: true,
        ..file.origin.clone()
    }
}

const TAKES_EFFECT: &str = "etcd reads it for each new connection";
