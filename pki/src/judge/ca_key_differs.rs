//! `ca-key-differs`: two CAs share a name, because one was made again.

use serde_json::json;

use super::advice::{IN_TURN, fingerprint, holders, issue_and_copy, names};
use super::sides::{FIND_THE_CA, wrong_store};
use super::{Explained, Identity, Judge, Origin, Refusal, ids, reissue_fix};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{hex, list};
use crate::base::timestamp::Timestamp;
use crate::report::{Code, Finding, Fix};
use crate::x509::verify::FaultKind;
use crate::x509::{Certificate, DistinguishedName};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let by_name: Groups<_, _> = (judge.refusals())
        .filter(|refusal| matches!(refusal.fault.kind, FaultKind::KeyDiffers { .. }))
        .map(|refusal| (refusal.fault.certificate.issuer(), refusal))
        .collect();
    (by_name.into_iter())
        .map(|(name, refusals)| (finding(judge, name, &refusals), ids(&refusals)))
        .collect()
}

/// One of the keys that go by the CA's name.
struct Generation<'j> {
    /// Absent when only its leaves were seen.
    ca: Option<&'j Certificate>,
    key_id: Option<&'j [u8]>,
    /// When it was made, or at least first signed.
    since: Timestamp,
    signed: Vec<&'j Origin>,
    trusted_by: Vec<&'j Origin>,
    is_stores: bool,
    /// The members that run on it or, with no dials, the holders of what it signed.
    members_trusting: Vec<&'j str>,
}

fn finding(judge: &Judge, name: &DistinguishedName, refusals: &[Refusal]) -> Finding {
    let mut generations = generations(judge, refusals);
    count_backers(judge, name, &mut generations);
    generations.sort_by_key(|generation| std::cmp::Reverse(generation.since));
    let kept = in_use(judge, &generations, refusals);
    let (verdict, subjects, fix) = match kept {
        Some(index) => {
            generations[..=index].rotate_right(1);
            odd_one_out(&generations[0], &generations[1..])
        }
        None => undecided(&generations),
    };

    let headline = format!(
        "there are {} CAs named {name}; {verdict}",
        generations.len()
    );
    let mut finding = Finding::error(Code::CaKeyDiffers, headline);
    for (index, generation) in generations.iter().enumerate() {
        let label = match (index, kept) {
            _ if generation.is_stores => "the store's",
            (0, Some(_)) => "the one in use",
            (_, Some(_)) => "the other one",
            (0, None) => "the newer one",
            (_, None) => "the older one",
        };
        finding = finding.detail(format!("{label}: {}", generation.describe()));
        for (verb, origins) in [
            ("signed", &generation.signed),
            ("is trusted by", &generation.trusted_by),
        ] {
            if !origins.is_empty() {
                finding = finding.detail(format!("  {verb} {}", list(names(origins))));
            }
        }
        if judge.has_dialled() && !generation.members_trusting.is_empty() {
            finding = finding.detail(format!(
                "  is in use on {}",
                list(&generation.members_trusting)
            ));
        }
    }
    if let [kept, other] = &generations[..]
        && other.since > kept.since
        && !other.is_stores
        && !other.trusted_by.is_empty()
    {
        let holders = holders(&other.trusted_by);
        finding = finding.detail(format!("only {holders} has the newer one"));
    }
    let evidence = generations.iter().map(|generation| {
        json!({
            "sha256": generation.ca.map(|ca| hex(ca.sha256())),
            "key_id": generation.key_id.map(hex),
            "since": generation.since,
            "signed": names(&generation.signed),
            "trusted_by": names(&generation.trusted_by),
        })
    });
    (finding.about(subjects))
        .logged_as(&refusals[0].fault.logged_as)
        .evidence("cas", evidence.collect::<Vec<_>>())
        .fix(fix)
}

/// The generation to keep, if anything shows which that is.
fn in_use(judge: &Judge, all: &[Generation], refusals: &[Refusal]) -> Option<usize> {
    let stores = all.iter().position(|generation| generation.is_stores);
    let (most, leader) =
        (all.iter().enumerate()).max_by_key(|(_, one)| one.members_trusting.len())?;
    let votes = leader.members_trusting.len();
    let leaders = all.iter().filter(|one| one.members_trusting.len() == votes);
    let is_ahead = leaders.count() == 1;
    if !judge.has_dialled() {
        let voters = distinct(all.iter().flat_map(|one| &one.members_trusting)).len();
        let is_clear = is_ahead && leader.ca.is_some() && votes > (voters / 2).max(1);
        return stores.or(is_clear.then_some(most));
    }
    if is_ahead && judge.is_majority(&leader.members_trusting) {
        return Some(most);
    }
    // Behind a bare URL or a shared address there may be a member too.
    let may_be_member = |origin: &Origin| match &origin.holder {
        Some(holder) => judge.is_member(holder),
        None => {
            (refusals.iter()).any(|r| r.identity.is_only_served && r.identity.origin == *origin)
        }
    };
    let others = all.iter().filter(|generation| !generation.is_stores);
    stores.filter(|_| !others.flat_map(Generation::origins).any(may_be_member))
}

/// The end of the headline, the subjects and the fix.
type Advice<'j> = (String, Vec<&'j str>, Fix);

fn odd_one_out<'j>(kept: &Generation<'j>, others: &[Generation<'j>]) -> Advice<'j> {
    let mut odd = distinct(others.iter().flat_map(Generation::origins));
    if others.iter().any(|other| other.is_stores) {
        // The store's copies say nothing of what their nodes have.
        odd.retain(|origin| origin.holder.is_some() && !origin.is_in_store());
        let running = others
            .iter()
            .flat_map(|other| other.members_trusting.iter().copied());
        let nodes = distinct(odd.iter().map(|origin| origin.who()).chain(running));
        let verdict = format!(
            "the odd one out: {}",
            list(nodes.iter().chain(&["this store"]))
        );
        return (verdict, nodes, wrong_store(&kept.members_trusting).into());
    }
    let age = |generation: &Generation| (generation.since, generation.is_stores);
    let is_stale = others.iter().all(|other| age(other) < age(kept));
    let label = if is_stale { "stale" } else { "the odd one out" };
    let holders = holders(&odd);
    let keeper = match kept.is_stores {
        true => "the store".to_owned(),
        false => list(&kept.members_trusting),
    };
    let otherwise = format!(
        "keep the CA of {keeper}: give {holders} that CA and certificates from it, and restart what reads \
         them; {IN_TURN}. To move to another CA on purpose, first put both CAs in every bundle"
    );
    // A server that presents another CA's leaf was started with that CA's bundle too.
    let restarted = Vec::from_iter(odd.iter().map(|origin| origin.restarted()));
    let mut fix = reissue_fix(&Vec::from_iter(&restarted), &otherwise);
    if !kept.is_stores && issue_and_copy(&odd).is_some() {
        fix = fix.after(format!("in the store with the CA of {keeper},"));
    }
    (format!("{label}: {holders}"), names(&odd), fix)
}

fn undecided<'j>(all: &[Generation<'j>]) -> Advice<'j> {
    let origins = distinct(all.iter().flat_map(Generation::origins));
    let fix = format!(
        "{FIND_THE_CA}; a CA that was made again by accident is the newer one. Then give the other \
         side that CA and certificates from it, and restart what reads them; {IN_TURN}. To move to \
         another CA on purpose, first put both CAs in every bundle"
    );
    (
        "no majority shows which is the cluster's".into(),
        names(&origins),
        fix.into(),
    )
}

fn count_backers<'j>(judge: &'j Judge, name: &DistinguishedName, all: &mut [Generation<'j>]) {
    let at_hand = Vec::from_iter(all.iter().filter_map(|generation| generation.ca));
    // Among several nodes' folders, each node has one vote however many files it has.
    let has_nodes = (judge.identities.iter()).any(|who| who.origin.holder.is_some());
    let votes = |who: &&Identity| !who.leaf().is_ca() && who.origin.holder.is_some() == has_nodes;
    for generation in all {
        let (ca, key_id) = (generation.ca, generation.key_id);
        let signed = |identity: &Identity| {
            let mut named = identity.chain().iter().filter(|one| one.issuer() == name);
            named.any(|one| match ca {
                Some(ca) => one.is_signed_by(ca),
                None => {
                    one.authority_key_id() == key_id
                        && !at_hand.iter().any(|ca| one.is_signed_by(ca))
                }
            })
        };
        generation.is_stores =
            (judge.known.iter()).any(|known| known.is_current && Some(&known.certificate) == ca);
        generation.members_trusting = match judge.has_dialled() {
            true => judge.members_trusting(|_, identity| signed(identity)),
            false => {
                let leaves = judge.identities.iter().filter(votes);
                distinct(leaves.filter(|who| signed(who)).map(|who| who.origin.who()))
            }
        };
    }
}

fn generations<'j>(judge: &'j Judge, refusals: &[Refusal<'j>]) -> Vec<Generation<'j>> {
    let trusted = refusals
        .iter()
        .filter_map(|refusal| match &refusal.fault.kind {
            FaultKind::KeyDiffers { trusted } => Some((trusted, &refusal.trust.origin)),
            _ => None,
        });
    let at_hand = judge.known.iter().map(|known| &known.certificate);
    let at_hand = distinct(at_hand.chain(trusted.clone().map(|(ca, _)| ca)));
    let mut all = Vec::new();
    for (ca, origin) in distinct(trusted) {
        place(&mut all, Some(ca), ca).trusted_by.push(origin);
    }
    let signed = (refusals.iter()).map(|r| (&r.fault.certificate, &r.identity.origin));
    for (top, origin) in distinct(signed) {
        let issuer = at_hand.iter().copied().find(|ca| top.is_signed_by(ca));
        place(&mut all, issuer, top).signed.push(origin);
    }
    all
}

/// The generation of `ca` or, without one, of whatever signed `witness`.
fn place<'g, 'j>(
    all: &'g mut Vec<Generation<'j>>,
    ca: Option<&'j Certificate>,
    witness: &'j Certificate,
) -> &'g mut Generation<'j> {
    let key_id = ca.map_or(witness.authority_key_id(), Certificate::subject_key_id);
    let since = ca.unwrap_or(witness).not_before();
    let found = all.iter().position(|other| match (other.ca, ca) {
        (Some(a), Some(b)) => a.public_key() == b.public_key(),
        (None, None) => other.key_id == key_id,
        _ => false,
    });
    let index = found.unwrap_or_else(|| {
        all.push(Generation {
            ca,
            key_id,
            since,
            signed: Vec::new(),
            trusted_by: Vec::new(),
            is_stores: false,
            members_trusting: Vec::new(),
        });
        all.len() - 1
    });
    all[index].since = all[index].since.min(since);
    &mut all[index]
}

impl<'j> Generation<'j> {
    fn origins(&self) -> impl Iterator<Item = &'j Origin> {
        self.signed.iter().chain(&self.trusted_by).copied()
    }

    fn describe(&self) -> String {
        let key_id = self
            .key_id
            .map(|id| format!("key id {}, ", hex(id)))
            .unwrap_or_default();
        match self.ca {
            Some(ca) => format!("{key_id}{}", fingerprint(ca)),
            None => format!("{key_id}not at hand, made by {}", self.since),
        }
    }
}
