//! Certificate policies (RFC 5280, section 6.1), for a verifier that asks for none in particular.
//!
//! Such a verifier only needs to know whether any branch of the policy tree reaches the leaf, so
//! the tree's newest level is all that is kept.

use std::collections::{BTreeMap, BTreeSet};

use crate::x509::{Certificate, Policies};

/// The certificate whose policy rules an anchored path breaks. The anchor's own do not count.
pub(super) fn unmet<'a>(path: &[&'a Certificate]) -> Option<&'a Certificate> {
    let path = &path[..path.len() - 1];
    if path
        .iter()
        .all(|certificate| certificate.extensions().policies.is_none())
    {
        return None;
    }
    let none = Policies::default();
    let [mut explicit, mut mapping, mut any] = [path.len() + 1; 3];
    let mut demander = None;
    let mut expected = BTreeSet::from([ANY]);

    for (depth, certificate) in path.iter().enumerate().rev() {
        let rules = certificate
            .extensions()
            .policies
            .as_deref()
            .unwrap_or(&none);
        let honours_any = any > 0 || (depth > 0 && certificate.is_self_issued());
        let mut valid: BTreeSet<_> = (rules.asserted.iter().map(Vec::as_slice))
            .filter(|policy| {
                *policy != ANY && (expected.contains(policy) || expected.contains(ANY))
            })
            .collect();
        if honours_any && rules.asserted.iter().any(|policy| policy == ANY) {
            valid.append(&mut expected);
        }
        if depth == 0 {
            let is_required = explicit <= 1 || rules.require_explicit == Some(0);
            return (is_required && valid.is_empty()).then(|| demander.unwrap_or(*certificate));
        }

        // Go stops reading mappings for good at the first certificate that asserts no policy.
        let is_tracked = path[depth..].iter().all(|above| asserts_policy(above));
        let maps_any = rules
            .mappings
            .iter()
            .any(|(from, to)| from == ANY || to == ANY);
        if is_tracked && mapping > 0 && maps_any {
            return Some(certificate);
        }
        expected = map(valid, rules, mapping > 0);

        let spent = usize::from(!certificate.is_self_issued());
        let lower = |count: usize, limit: Option<usize>| {
            count.saturating_sub(spent).min(limit.unwrap_or(usize::MAX))
        };
        if rules.require_explicit.is_some_and(|limit| limit < explicit) {
            demander = Some(*certificate);
        }
        explicit = lower(explicit, rules.require_explicit);
        mapping = lower(mapping, rules.inhibit_mapping);
        any = lower(any, rules.inhibit_any);
    }
    None
}

/// The policies that the next certificate may assert.
fn map<'a>(valid: BTreeSet<&'a [u8]>, rules: &'a Policies, may_map: bool) -> BTreeSet<&'a [u8]> {
    let mut targets = BTreeMap::<&[u8], Vec<&[u8]>>::new();
    for (from, to) in &rules.mappings {
        targets.entry(from).or_default().push(to);
    }
    let mapped = (targets.iter())
        .filter(|(from, _)| may_map && (valid.contains(*from) || valid.contains(ANY)))
        .flat_map(|(_, to)| to);
    let unmapped = valid.iter().filter(|policy| !targets.contains_key(*policy));
    mapped.chain(unmapped).copied().collect()
}

fn asserts_policy(certificate: &Certificate) -> bool {
    (certificate.extensions().policies.as_ref()).is_some_and(|rules| !rules.asserted.is_empty())
}

const ANY: &[u8] = b"\x55\x1d\x20\x00";
