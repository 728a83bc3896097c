//! The list of what was found.

use std::collections::HashMap;

use rayon::prelude::*;

use super::survey::Survey;
use crate::base::groups::distinct;
use crate::judge::files::Review;
use crate::report::{CertificateSummary, Signers};

/// Every certificate of every leaf's file and bundle, in order of path. The first review is of the
/// survey's own topology.
pub(super) fn list(survey: &Survey, reviews: &[Review]) -> Vec<CertificateSummary> {
    let bundles = reviews.iter().flat_map(|review| {
        (review.topology.bundles.iter())
            .filter_map(|bundle| Some((bundle, review.item(&bundle.file)?)))
    });
    let leaves: Vec<_> = reviews.iter().flat_map(|review| &review.leaves).collect();
    let above = leaves
        .iter()
        .flat_map(|presented| presented.chain.iter().skip(1));
    let cas = distinct(bundles.clone().flat_map(|(_, item)| item.certificates()));
    let signers = Signers::of(cas.iter().copied().chain(above));
    let rows = leaves
        .par_iter()
        .enumerate()
        .flat_map_iter(|(index, presented)| {
            let mut rows = Vec::with_capacity(presented.chain.len());
            let leaf = survey.leaves.get(index);
            let usage = leaf.and_then(|leaf| leaf.usage);
            let layout = leaf.and_then(|leaf| Some(&survey.sites[leaf.site?].layout.name));
            let ends: HashMap<_, _> = (presented.verified.iter().rev())
                .scan(None, |end: &mut Option<_>, one| {
                    Some((
                        one,
                        *end.insert(end.map_or(one.not_after(), |end| one.not_after().min(end))),
                    ))
                })
                .collect();

            for (index, certificate) in presented.chain.iter().enumerate() {
                let mut row = signers.summary(presented.path(), certificate, &presented.verified);
                row.chain_not_after = ends.get(certificate).copied().unwrap_or(row.not_after);
                row.purpose = match (index, usage, layout) {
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
    let cas: HashMap<_, _> = (cas.into_par_iter())
        .map(|ca| (ca, signers.summary("", ca, &[])))
        .collect();
    for (bundle, item) in bundles {
        let name = &bundle.file.origin.name;
        rows.extend(
            item.certificates()
                .iter()
                .map(|certificate| CertificateSummary {
                    origin: name.clone(),
                    purpose: Some(bundle.role.unwrap_or("CA").into()),
                    trusted_by: vec![name.clone()],
                    ..cas[certificate].clone()
                }),
        );
    }
    rows.sort_by(|one, other| one.origin.cmp(&other.origin));
    rows
}
