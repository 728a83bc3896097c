//! Key pairs that several nodes hold and no link uses, like kubeadm's `sa.key` and `sa.pub`.
//! Every node must accept what any of them signs. They need not sign with one key.

use super::certificates::missing;
use super::findings::{blank, mismatch};
use super::{Findings, Review, keys};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{hex, list, shell_word};
use crate::model::files::{Content, paths};
use crate::model::topology::{FileKind, KeyPair};
use crate::report::{Code, Finding};
use crate::x509::crypto::PublicKey;
use crate::x509::token_keys;

/// What one node signs with, and what it accepts.
struct Held<'a> {
    pair: &'a KeyPair<'a>,
    key: Option<&'a PublicKey>,
    accepted: Vec<&'a PublicKey>,
}

pub(super) fn check(review: &Review, findings: &mut Findings) {
    let groups = (review.topology.key_pairs.iter().enumerate())
        .map(|(index, pair)| (pair.group.ok_or(index), held(review, pair)));
    for (_, nodes) in Groups::from_iter(groups) {
        let mut flaws = Vec::new();
        for node in &nodes {
            check_alone(review, node, &mut flaws, findings);
        }
        let stored = nodes[0].pair.stored.as_deref();
        let ours = stored.and_then(|path| review.files.items.get(path)?.key.as_ref().ok());
        flaws.extend(check_together(&nodes, stored.zip(ours)));
        if stored.is_some() && ours.is_none() {
            let files = list(nodes.iter().map(|node| &node.pair.public_key.origin.name));
            let what = format!("whether {files} is what the other nodes have");
            findings.skip(&what, "the store's key is not at hand");
        }
        let fix = stored.and_then(|stored| unless_the_store_is_right(&nodes, stored, ours));
        for flaw in flaws {
            findings.add_harmless(match &fix {
                Some(fix) => flaw.fix(fix),
                None => flaw,
            });
        }
    }
}

fn held<'a>(review: &Review<'a>, pair: &'a KeyPair) -> Held<'a> {
    let accepted = review.item(&pair.public_key).map(|item| {
        let private = item.key.as_ref().ok();
        token_keys(
            &item.public_keys,
            item.certificates(),
            private,
            item.is_sec1,
        )
    });
    Held {
        pair,
        key: review
            .item(&pair.key)
            .and_then(|item| item.key.as_ref().ok()),
        accepted: accepted.unwrap_or_default(),
    }
}

fn check_alone(review: &Review, node: &Held, flaws: &mut Vec<Finding>, findings: &mut Findings) {
    let (key, public) = (&node.pair.key, &node.pair.public_key);
    flaws.extend(missing(review, key, FileKind::SharedKey, findings));
    flaws.extend(missing(review, public, FileKind::SharedPublicKey, findings));
    flaws.extend(keys::unusable(
        review,
        key,
        FileKind::SharedKey,
        true,
        findings,
    ));
    match (review.item(public), node.key, node.accepted.first()) {
        (Some(item), _, None) if item.content != Content::Unread => {
            flaws.push(blank(
                public,
                Some(item),
                FileKind::SharedPublicKey,
                "public key",
            ));
        }
        (_, Some(own), Some(first)) if !node.accepted.contains(&own) => {
            let finding = mismatch(&public.origin, first, &key.origin, own, FileKind::SharedKey);
            let finding = finding.logged_as(REFUSED);
            let (from, to) = (
                shell_word(&key.origin.name),
                shell_word(&public.origin.name),
            );
            flaws.push(match key.origin.folder {
                Some(_) => finding,
                None => finding.fix(format!(
                    "if the other nodes sign with another key, copy theirs here. If not, add this \
                     one with `(echo; openssl pkey -in {from} -pubout) >> {to}`, which keeps the \
                     tokens in use valid, and restart the API server"
                )),
            });
        }
        _ => {}
    }
}

/// A node that does not accept its own key has a finding already. The store's key stands for the
/// nodes that are not at hand.
fn check_together(nodes: &[Held], stored: Option<(&str, &PublicKey)>) -> Option<Finding> {
    let sound = nodes.iter().filter_map(|node| Some((node, node.key?)));
    let sound: Vec<_> = sound
        .filter(|(node, key)| node.accepted.contains(key))
        .collect();
    let mut signers: Groups<_, _> = (sound
        .iter()
        .map(|(node, key)| (*key, node.pair.key.origin.name.as_str())))
    .collect();
    if let Some((path, key)) = stored.filter(|(_, key)| !signers.contains(key)) {
        signers.add(key, path);
    }
    let accepts_all = |node: &Held| signers.keys().all(|key| node.accepted.contains(key));
    if sound.iter().all(|(node, _)| accepts_all(node)) {
        return None;
    }
    let mut signers = Vec::from_iter(signers);
    signers.sort_by_key(|(_, paths)| std::cmp::Reverse(paths.len()));
    let then = match &signers[..] {
        [(_, most), rest @ ..] if rest.iter().all(|(_, paths)| paths.len() < most.len()) => {
            let others = list(rest.iter().flat_map(|(_, paths)| paths));
            format!("copy {} over {others}", most[0])
        }
        _ => "give them all one of these keys".into(),
    };
    let strays = sound
        .iter()
        .filter(|(_, key)| stored.is_some_and(|(_, ours)| ours != *key));
    let strays: Vec<_> = strays.map(|(node, _)| &node.pair.key.origin).collect();
    let by_hand = format!(
        "list every public key in each API server's --service-account-key-file; then {then}. \
         Restart one API server at a time after each step, and keep the public keys while their \
         tokens are in use"
    );
    let headline = "the nodes sign service-account tokens with different keys";
    let finding = Finding::error(Code::KeyMismatch, headline)
        .logged_as(REFUSED)
        .fix(crate::judge::reissue_fix(&strays, &by_hand));
    Some(signers.into_iter().fold(finding, |finding, (key, paths)| {
        let line = format!("{}: key {}", list(&paths), hex(&key.sha256()[..8]));
        finding.detail(line).about(paths)
    }))
}

/// `issue` spreads the key in `stored`. This is the fix wherever that key is not known to be the
/// one in use.
fn unless_the_store_is_right(
    nodes: &[Held],
    stored: &str,
    ours: Option<&PublicKey>,
) -> Option<String> {
    let name = paths::file_name(&nodes[0].pair.key.path);
    let Some(ours) = ours else {
        return Some(format!(
            "copy {name} and its public key from a control-plane node that works. Where the store \
             is, put that key in {stored} before anything is issued: a new key would void every token"
        ));
    };
    // One stray half does not count against the store; a pair, or all that is left of one, does.
    let votes = nodes.iter().filter_map(|node| {
        let agrees = match node.key {
            Some(key) if key == ours => true,
            Some(key) if node.accepted.contains(&key) => false,
            None if node.accepted.is_empty() => return None,
            _ => node.accepted.contains(&ours),
        };
        Some((agrees, node.pair.key.origin.who()))
    });
    let (same, others): (Vec<_>, Vec<_>) = votes.partition(|(agrees, _)| *agrees);
    (!others.is_empty() && others.len() >= same.len()).then(|| {
        format!(
            "see which {name} the running API servers have. If it is not the store's, put theirs in \
             {stored} before anything is issued, since another key would void every token. Then \
             issue, and copy the folders of {}",
            list(distinct(others.iter().map(|(_, node)| node)))
        )
    })
}

const REFUSED: &str = "invalid bearer token";
