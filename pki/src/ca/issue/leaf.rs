//! Whether one leaf can stay, and if not, why.

use std::collections::HashSet;
use std::time::Duration;

use super::answers::{self, Answer};
use super::key::{KeyChoice, KeyOwners, LeafKey};
use super::plan::Inputs;
use super::requests::Places;
use crate::base::error::Error;
use crate::base::name::Host;
use crate::base::text::list;
use crate::base::timestamp::describe_span;
use crate::judge::renewal_time;
use crate::model::blueprint::{LeafSpec, Slot};
use crate::model::state::signature_digest;
use crate::x509::crypto::PrivateKey;
use crate::x509::{Certificate, Purpose};

pub(super) struct LeafPlan {
    /// The certificate that is there, sound or not.
    pub(super) current: Option<Certificate>,
    pub(super) key: LeafKey,
    /// Its node sent a request for that key.
    pub(super) is_requested: bool,
    pub(super) sans: Vec<Host>,
    /// Why it is signed; none if it stays.
    pub(super) reason: Option<String>,
    /// The new key that an earlier run made for a request.
    pub(super) waiting_key: Option<PrivateKey>,
    /// None unless it is due from a CA that only answers requests.
    pub(super) answer: Option<Box<Answer>>,
}

pub(super) fn plan(
    inputs: &Inputs,
    owners: &KeyOwners,
    verified: &HashSet<&str>,
    slot: Slot,
) -> Result<LeafPlan, Error> {
    let (folder, spec) = (
        &inputs.blueprint.folders[slot.folder],
        inputs.blueprint.leaf(slot),
    );
    if (inputs.inventory.read(spec.path())?).is_some_and(|file| file.is_sealed()) {
        return Err(inputs.inventory.sealed_error(spec.path()));
    }
    let file = inputs.record.files.get(&slot);
    let current = file.and_then(|file| file.certificates.first()).cloned();
    let issuer = &inputs.cas[spec.ca].issuer.certificate;
    if let Some(leaf) = &current
        && verified.contains(signature_digest(leaf, issuer).as_str())
    {
        leaf.assume_signed_by(issuer.public_key());
    }
    let choice = KeyChoice {
        inputs,
        owners,
        folder,
        spec,
    };
    let (mut key, key_flaw) = choice.make(current.as_ref())?;
    let is_requested = choice.node_request()?.is_some();

    let sans = crate::base::groups::distinct(spec.sans_with(&inputs.record.state));
    let mut reason = match (&file, &current) {
        (None, _) if inputs.inventory.below(&folder.path).next().is_none() => Some("new".into()),
        (None, _) => Some("the file is missing".into()),
        (Some(file), Some(leaf)) if file.damage.is_empty() && file.unparsable.is_empty() => {
            key_flaw
                .or_else(|| flaw(inputs, spec, &file.certificates, &key, &sans))
                .or_else(|| renewal_reason(inputs, spec, leaf))
        }
        (Some(_), _) => Some("the file is damaged".into()),
    };
    let mut waiting_key = None;
    if let Some(places) = Places::of(inputs, folder, spec) {
        let (is_out, has_key) = places.pending(inputs)?;
        // What led to the request, such as --rekey, need not be said again.
        if is_out && has_key && !is_requested {
            key = LeafKey::New;
        }
        reason = reason.or(is_out.then(|| "a request for it is out".into()));
        waiting_key = (places.key(inputs)).filter(|k| choice.objection(k.public_key()).is_none());
    }
    let was_expected = owners.self_keyed.contains(folder.path.as_str())
        || folder.node.is_some() && inputs.options.requests.iter().next().is_some();
    let reason = reason.map(|reason| match key {
        LeafKey::New if was_expected => {
            format!("{reason}; no request came, so its key is made here")
        }
        _ => reason,
    });
    Ok(LeafPlan {
        current,
        key,
        is_requested,
        sans,
        reason,
        waiting_key,
        answer: None,
    })
}

/// How `chain` differs from what would be issued now.
fn flaw(
    inputs: &Inputs,
    spec: &LeafSpec,
    chain: &[Certificate],
    key: &LeafKey,
    sans: &[Host],
) -> Option<String> {
    let (leaf, rest) = chain.split_first()?;
    let ca = &inputs.cas[spec.ca];
    if !leaf.is_signed_by(&ca.issuer.certificate) {
        return Some(format!("the current CA \"{}\" did not sign it", ca.name));
    }
    if key.public() != Some(leaf.public_key()) {
        return Some("it does not match its key".into());
    }
    if ca.issuer.is_keyless() {
        // Its dates are judged apart, as a reason to renew.
        let at = ca.issuer.leaf_end(leaf.not_after(), Duration::ZERO);
        let is_packaged = rest.iter().eq(ca.issuer.intermediates());
        let fault = answers::fault(inputs, spec, leaf, sans, at).map(|(_, cause)| cause);
        return fault.or((!is_packaged).then(|| "the chain above it changes".into()));
    }
    let addresses = leaf
        .ip_addresses()
        .iter()
        .map(|address| address.to_canonical().to_string());
    let held: Vec<String> = leaf.dns_names().iter().cloned().chain(addresses).collect();
    let wanted: Vec<String> = sans.iter().map(Host::to_string).collect();
    let without = |all: &[String], some: &[String]| {
        let some: HashSet<_> = some.iter().collect();
        list(all.iter().filter(|san| !some.contains(san)))
    };
    match (without(&wanted, &held), without(&held, &wanted)) {
        (adds, drops) if adds.is_empty() && drops.is_empty() => {}
        (adds, drops) if drops.is_empty() => return Some(format!("add {adds}")),
        (adds, drops) if adds.is_empty() => return Some(format!("drop {drops}")),
        (adds, drops) => return Some(format!("add {adds}; drop {drops}")),
    }
    let (subject, wanted) = (leaf.subject(), &spec.subject);
    if (subject.common_name(), subject.organizations())
        != (wanted.common_name(), wanted.organizations())
    {
        return Some(format!("the subject changes from {subject} to {wanted}"));
    }
    if [Purpose::Server, Purpose::Client]
        .iter()
        .any(|p| leaf.allows(*p) != spec.purposes.contains(p))
    {
        return Some(format!("its usages change to {}", list(spec.purposes)));
    }
    let is_sound = leaf.go_parse_error().is_none()
        && !leaf.is_ca()
        && leaf.ip_addresses().len() == sans.iter().filter_map(Host::ip).count()
        && leaf.not_after() <= ca.issuer.certificate.not_after()
        && rest.iter().eq(ca.issuer.intermediates())
        && (crate::x509::verify::verify(chain, &ca.trusted, None, leaf.not_after()).faults)
            .is_empty();
    (!is_sound).then(|| "it is not as this CA would issue it".into())
}

/// Why a sound leaf is signed again.
fn renewal_reason(inputs: &Inputs, spec: &LeafSpec, leaf: &Certificate) -> Option<String> {
    let now = inputs.options.now;
    if now < leaf.not_before() {
        return Some(format!("it is not valid until {}", leaf.not_before()));
    }
    let would_gain = inputs.cas[spec.ca].issuer.leaf_end(now, spec.validity) > leaf.not_after();
    if would_gain
        && now
            >= renewal_time(
                leaf.not_before(),
                leaf.not_after(),
                inputs.blueprint.cluster.keys.renew_before,
            )
    {
        return Some(match now > leaf.not_after() {
            true => format!(
                "it expired {} ago",
                describe_span(now.since(leaf.not_after()))
            ),
            false => format!(
                "it expires in {}",
                describe_span(leaf.not_after().since(now))
            ),
        });
    }
    inputs.options.renew.then(|| "renewal was asked for".into())
}
