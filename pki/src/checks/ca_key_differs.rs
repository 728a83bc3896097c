//! `ca-key-differs`: two CAs share a name, because one was made again.

use serde_json::json;

use super::advice::{fingerprint, holders, names};
use super::{Explained, Judge, Origin, Refusal, ids, reissue_fix};
use crate::groups::Groups;
use crate::groups::distinct;
use crate::report::{Code, Finding};
use crate::text::{hex, list};
use crate::timestamp::Timestamp;
use crate::verify::FaultKind;
use crate::x509::Certificate;

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let by_name: Groups<_, _> = (judge.refusals())
        .filter(|refusal| matches!(refusal.fault.kind, FaultKind::KeyDiffers { .. }))
        .map(|refusal| (refusal.fault.certificate.issuer(), refusal))
        .collect();
    (by_name.into_iter())
        .map(|(name, refusals)| (finding(judge, &name.to_string(), &refusals), ids(&refusals)))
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
}

fn finding(judge: &Judge, name: &str, refusals: &[Refusal]) -> Finding {
    let mut generations = generations(judge, refusals);
    let is_stores = |generation: &Generation| {
        (judge.known.iter())
            .any(|known| known.is_current && Some(&known.certificate) == generation.ca)
    };
    generations
        .sort_by_key(|generation| std::cmp::Reverse((is_stores(generation), generation.since)));
    let stale = generations.iter().skip(1);
    let stale = distinct(stale.flat_map(|g| g.signed.iter().chain(&g.trusted_by).copied()));

    let headline = format!(
        "there are {} CAs named {name}; stale: {}",
        generations.len(),
        holders(&stale)
    );
    let mut finding = Finding::error(Code::CaKeyDiffers, headline);
    for (index, generation) in generations.iter().enumerate() {
        let label = match index {
            0 if is_stores(generation) => "the store's",
            0 => "the newer one",
            _ => "the stale one",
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
    }
    if let [newer, older] = &generations[..]
        && !is_stores(newer)
        && !newer.trusted_by.is_empty()
        && newer.trusted_by.len() < older.trusted_by.len()
    {
        finding = finding.detail(format!("only {} has the newer one; if that was an accident, restore the older one there instead", holders(&newer.trusted_by)));
    }
    // A server that presents a stale CA's leaf was started with that CA's bundle too.
    let restarted: Vec<Origin> = (stale.iter())
        .map(|origin| Origin {
            reloads: false,
            ..(*origin).clone()
        })
        .collect();
    let otherwise = "put both CAs in every bundle and restart one member at a time; then reissue \
                     the stale side's certificates from the CA that stays; then drop the other";
    let evidence = generations.iter().map(|generation| {
        json!({
            "sha256": generation.ca.map(|ca| hex(ca.sha256())),
            "key_id": generation.key_id.map(hex),
            "since": generation.since,
            "signed": names(&generation.signed),
            "trusted_by": names(&generation.trusted_by),
        })
    });
    (finding.about(names(&stale)))
        .logged_as(
            refusals
                .first()
                .map_or("", |refusal| &refusal.fault.logged_as),
        )
        .evidence("cas", evidence.collect::<Vec<_>>())
        .fix(reissue_fix(
            &restarted.iter().collect::<Vec<_>>(),
            otherwise,
        ))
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
    for (top, origin) in distinct(
        refusals
            .iter()
            .map(|r| (&r.fault.certificate, &r.identity.origin)),
    ) {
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
        let (signed, trusted_by) = Default::default();
        all.push(Generation {
            ca,
            key_id,
            since,
            signed,
            trusted_by,
        });
        all.len() - 1
    });
    all[index].since = all[index].since.min(since);
    &mut all[index]
}

impl Generation<'_> {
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
