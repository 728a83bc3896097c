//! The list of what was found.

use std::collections::HashMap;

use rayon::prelude::*;

use super::Review;
use crate::groups::distinct;
use crate::report::CertificateSummary;

/// Every certificate of every leaf's file and bundle, in order of path.
pub(super) fn list(review: &Review<'_>) -> Vec<CertificateSummary> {
    let bundles = review.survey.bundles.values();
    let above = (review.leaves.iter()).flat_map(|presented| presented.chain.iter().skip(1));
    let signers = distinct(bundles.flat_map(|b| b.item.certificates()).chain(above));
    let rows = review.leaves.par_iter().flat_map_iter(|presented| {
        let mut rows = Vec::with_capacity(presented.chain.len());
        let layout = presented
            .leaf
            .site
            .map(|site| &review.survey.sites[site].layout.name);
        let ends: HashMap<_, _> = (presented.verified.iter().rev())
            .scan(None, |end: &mut Option<_>, one| {
                Some((
                    one,
                    *end.insert(end.map_or(one.not_after(), |end| one.not_after().min(end))),
                ))
            })
            .collect();
        let path = Vec::from_iter(presented.verified.iter());
        for (index, certificate) in presented.chain.iter().enumerate() {
            let cas = path.iter().chain(&signers);
            let mut row = CertificateSummary::among(cas, presented.path(), certificate);
            row.chain_not_after = ends.get(certificate).copied().unwrap_or(row.not_after);
            row.purpose = match (index, presented.leaf.usage, layout) {
                (0, Some(usage), Some(layout)) => Some(format!("{layout} {}", usage.name())),
                (0, Some(usage), None) => Some(usage.name().into()),
                (0, None, _) => row.purpose,
                _ => Some("chain".into()),
            };
            rows.push(row);
        }
        rows
    });
    let mut rows: Vec<_> = rows.collect();
    for bundle in review.survey.bundles.values() {
        rows.extend(
            bundle
                .item
                .certificates()
                .iter()
                .map(|certificate| CertificateSummary {
                    purpose: Some(bundle.role.unwrap_or("CA").into()),
                    trusted_by: vec![bundle.item.path.clone()],
                    ..CertificateSummary::among(&signers, &bundle.item.path, certificate)
                }),
        );
    }
    rows.sort_by(|one, other| one.origin.cmp(&other.origin));
    rows
}
