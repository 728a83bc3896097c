//! Judging what a CA that only answers requests has sent back.

use std::collections::{HashMap, HashSet};

use super::leaf::LeafPlan;
use super::plan::{Inputs, Plan};
use super::requests::REQUESTS;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::{hex, list};
use crate::base::timestamp::Timestamp;
use crate::judge::Judge;
use crate::model::blueprint::LeafSpec;
use crate::report::{Code, Finding, Report, Step};
use crate::x509::crypto::PublicKey;
use crate::x509::verify::{FaultKind, verify};
use crate::x509::{Certificate, Purpose, read_certificates};

pub(super) enum Answer {
    Awaited,
    Taken(Certificate),
    Refused(Finding),
}

/// A certificate that may be an answer. `file` is none if an earlier run put it in the store.
struct Offer<'a> {
    file: Option<&'a str>,
    certificate: Certificate,
}

/// Gives each leaf that is due from such a CA the answer for its key. Returns the given files that
/// are for no leaf.
pub(super) fn hand_out(
    inputs: &Inputs,
    leaves: &mut [Option<Vec<LeafPlan>>],
) -> Result<Vec<String>, Error> {
    let signed = &inputs.options.signed;
    if inputs.cas.iter().all(|ca| !ca.issuer.is_keyless()) {
        return match signed.iter().next() {
            None => Ok(Vec::new()),
            Some(_) => Err(Error::argument(
                "answers were given, but certspan signs for every CA itself",
                "--signed is for a CA that came with `ca import --no-key`",
            )),
        };
    }
    let given = signed.iter().map(|(path, bytes)| (Some(path), bytes));
    let stored = inputs
        .inventory
        .folder(REQUESTS)
        .map(|(_, bytes)| (None, bytes));
    let mut offers = HashMap::<PublicKey, Vec<Offer>>::new();
    for (file, bytes) in given.chain(stored) {
        for certificate in read_certificates(bytes).certificates {
            let same_key = offers.entry(certificate.public_key().clone()).or_default();
            same_key.push(Offer { file, certificate });
        }
    }
    let known = HashSet::<_>::from_iter(inputs.record.state.issued.iter().map(|i| &i.serial));
    let mut used = HashSet::new();
    let folders = leaves.iter_mut().zip(&inputs.blueprint.folders);
    for (plan, spec) in folders.flat_map(|(plans, f)| plans.iter_mut().flatten().zip(&f.leaves)) {
        let key = (plan.key.public()).or(plan.waiting_key.as_ref().map(|key| key.public_key()));
        let offers = key
            .and_then(|key| offers.get(key))
            .map_or(&[][..], Vec::as_slice);
        used.extend(offers.iter().filter_map(|offer| offer.file));
        // A renewal keeps its key, so the folder may still hold the last round's answers.
        let is_new = |offer: &&Offer| {
            plan.current.is_none() || !known.contains(&hex(offer.certificate.serial()))
        };
        if plan.reason.is_some() && inputs.cas[spec.ca].issuer.is_keyless() {
            let answer = choose(inputs, spec, &plan.sans, offers.iter().filter(is_new));
            plan.answer = Some(Box::new(answer));
        }
    }
    let unused =
        (signed.iter()).filter(|(path, _)| !used.contains(path) && !path.ends_with(".csr"));
    let unused = Vec::from_iter(unused.map(|(path, _)| path.to_owned()));
    // A plan without the identity cannot know the keys that wait.
    if used.is_empty()
        && signed.iter().next().is_some()
        && inputs.inventory.sealed().next().is_none()
    {
        return Err(Error::argument(
            "none of the given files holds a certificate for a key of this store",
            "have the requests below requests/ signed as they are, and give the certificates in PEM or DER",
        ));
    }
    Ok(unused)
}

/// The sound one that lasts longest; or else what is wrong with the last that was given.
fn choose<'o>(
    inputs: &Inputs,
    spec: &LeafSpec,
    sans: &[Host],
    offers: impl Iterator<Item = &'o Offer<'o>>,
) -> Answer {
    let mut offers = Vec::from_iter(offers);
    offers.sort_by_key(|offer| std::cmp::Reverse(offer.certificate.not_after()));
    let mut answer = Answer::Awaited;
    for Offer { file, certificate } in offers {
        match (
            fault(inputs, spec, certificate, sans, inputs.options.now),
            file,
            &answer,
        ) {
            (None, ..) => return Answer::Taken(certificate.clone()),
            (Some((code, cause)), Some(file), Answer::Awaited) => {
                let headline = format!("{file} cannot be {}: {cause}", spec.path());
                let finding = Finding::error(code, headline).about([*file, spec.path()]);
                answer = Answer::Refused(finding.fix(
                    "have its request signed again, with the subject, SANs and usages that it asks for",
                ));
            }
            _ => {}
        }
    }
    answer
}

/// Why `leaf` cannot be this certificate. A CA may add what grants nothing more.
pub(super) fn fault(
    inputs: &Inputs,
    spec: &LeafSpec,
    leaf: &Certificate,
    sans: &[Host],
    at: Timestamp,
) -> Option<(Code, String)> {
    let ca = &inputs.cas[spec.ca];
    if !leaf.is_signed_by(&ca.issuer.certificate) {
        let (issuer, name) = (leaf.issuer(), ca.name);
        return Some((
            Code::WrongCa,
            format!("{issuer} signed it, and not CA \"{name}\""),
        ));
    }
    if leaf.is_ca() {
        return Some((
            Code::CaConstraint,
            "it is a CA, and could sign any identity".into(),
        ));
    }
    let lost = list(
        spec.purposes
            .iter()
            .filter(|purpose| !leaf.allows(**purpose)),
    );
    let lost_usage =
        || (!lost.is_empty()).then(|| (Code::UsageMissing, format!("it lacks the usage {lost}")));
    let chain = Vec::from_iter([leaf].into_iter().chain(ca.issuer.intermediates()).cloned());
    let by_go = || {
        let mut verdicts = spec
            .purposes
            .iter()
            .map(|p| verify(&chain, &ca.trusted, Some(*p), at));
        let fault = verdicts.find_map(|verdict| verdict.faults.into_iter().next())?;
        let code = match fault.kind {
            FaultKind::Expired => Code::Expired,
            FaultKind::NotYetValid => Code::NotYetValid,
            FaultKind::IssuerConstraint(_) => Code::CaConstraint,
            _ => Code::CertMalformed,
        };
        Some((code, format!("Go refuses it: {}", fault.logged_as)))
    };
    (sans_fault(inputs, spec, leaf, sans).or_else(lost_usage))
        .or_else(|| subject_fault(spec, leaf))
        .or_else(by_go)
}

fn sans_fault(
    inputs: &Inputs,
    spec: &LeafSpec,
    leaf: &Certificate,
    wanted: &[Host],
) -> Option<(Code, String)> {
    let addresses = leaf
        .ip_addresses()
        .iter()
        .map(|ip| Host::Ip(ip.to_canonical()));
    // An address that is written as a DNS name matches no dial.
    let name =
        |name: &String| Host::from_san(&name.to_ascii_lowercase()).filter(|h| h.ip().is_none());
    let held = HashSet::<_>::from_iter(addresses.chain(leaf.dns_names().iter().filter_map(name)));
    let lost = list(wanted.iter().filter(|host| !held.contains(host)));
    if !lost.is_empty() {
        return Some((Code::SanMissing, format!("it lacks {lost}")));
    }
    // Many CAs copy the common name into a SAN, which is harmless unless that is a node's name.
    let cluster = inputs.blueprint.cluster;
    let is_harmless = |san: &str| {
        let is_a_node = Host::from_san(san).is_some_and(|host| cluster.owner_of(&host).is_some());
        let is_common_name = |name: &str| name.eq_ignore_ascii_case(san);
        !is_a_node && spec.subject.common_name().is_some_and(is_common_name)
    };
    let wanted = HashSet::<_>::from_iter(wanted);
    let is_wanted =
        |san: &str| Host::from_san(&san.to_ascii_lowercase()).is_some_and(|h| wanted.contains(&h));
    let surplus = list(
        leaf.sans()
            .filter(|san| !is_wanted(san) && !is_harmless(san)),
    );
    let cause = format!("it holds {surplus}, which the cluster file does not give it");
    (!surplus.is_empty()).then_some((Code::SanSurplus, cause))
}

/// The common name is the user, and to Kubernetes each organization is a group.
fn subject_fault(spec: &LeafSpec, leaf: &Certificate) -> Option<(Code, String)> {
    let (subject, wanted) = (leaf.subject(), &spec.subject);
    let (groups, wanted_groups) = (subject.organizations(), wanted.organizations());
    let is_granted = |group: &&str| group.contains(':') && !wanted_groups.contains(group);
    let is_same_user = subject.common_name() == wanted.common_name()
        && wanted_groups.iter().all(|group| groups.contains(group))
        && !groups.iter().any(is_granted);
    (!is_same_user).then(|| {
        (
            Code::NameIllegal,
            format!("its subject is {subject}, not {wanted}"),
        )
    })
}

pub(super) fn refusals(plan: &Plan) -> impl Iterator<Item = Finding> {
    plan.each_leaf()
        .filter_map(|(_, leaf)| match leaf.answer.as_deref()? {
            Answer::Refused(finding) => Some(finding.clone()),
            Answer::Awaited | Answer::Taken(_) => None,
        })
}

/// The report of a run that was given an answer which will not do.
pub(super) fn refuse(command: &str, plan: &Plan) -> Option<Report> {
    refusals(plan).next()?;
    let mut judge = Judge::new(Some(plan.inputs.blueprint.cluster), plan.inputs.options.now);
    for finding in refusals(plan) {
        judge.state(finding);
    }
    let mut report = judge.finish(command);
    let text = "Nothing was written, because these answers would not do.";
    report.steps.push(Step::caution(text));
    Some(report)
}

/// What the CA granted beyond the requests.
pub(super) fn caution(plan: &Plan) -> Option<Step> {
    let mut extras = Vec::new();
    for (slot, leaf) in plan.each_leaf() {
        let Some(Answer::Taken(answer)) = leaf.answer.as_deref() else {
            continue;
        };
        let spec = plan.inputs.blueprint.leaf(slot);
        let usages = [Purpose::Server, Purpose::Client].into_iter();
        let usages = usages.filter(|p| answer.allows(*p) && !spec.purposes.contains(p));
        extras.extend(usages.map(|usage| (spec.path(), format!("the usage {usage}"))));
        let (held, asked) = (
            answer.subject().organizations(),
            spec.subject.organizations(),
        );
        let groups = held.into_iter().filter(|group| !asked.contains(group));
        extras.extend(groups.map(|group| (spec.path(), format!("the group {group:?}"))));
    }
    (!extras.is_empty()).then(|| {
        Step::caution(format!(
            "The CA granted more than was asked for, in {}: {}.",
            list(distinct(extras.iter().map(|(path, _)| path))),
            list(distinct(extras.iter().map(|(_, extra)| extra)))
        ))
    })
}
