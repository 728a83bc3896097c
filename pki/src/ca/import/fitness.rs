//! Whether a CA can sign what the cluster needs.

use crate::base::error::{CaProblem, Error};
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::Issuer;
use crate::model::blueprint::Blueprint;
use crate::model::state::State;
use crate::x509::crypto::{KeyAlgorithm, PrivateKey};
use crate::x509::verify::{Fault, FaultKind, verify};
use crate::x509::{DistinguishedName, MintError, Purpose, Template, mint};

/// Refuses `issuer` as the profile's CA number `index`, unless it can do all that is asked of that.
pub(crate) fn require_fit(
    issuer: &Issuer,
    blueprint: &Blueprint,
    state: &State,
    index: usize,
    now: Timestamp,
) -> Result<(), Error> {
    let name = &blueprint.cluster.profile.cas[index].name;
    let refuse = |problem| Error::Ca {
        name: name.clone(),
        problem,
    };
    issuer.check_fit(now).map_err(refuse)?;
    let bundles = blueprint.folders.iter().flat_map(|folder| &folder.bundles);
    let mut copies = bundles
        .filter(|b| b.cas[0] == index)
        .filter_map(|b| b.ca_key.as_ref());
    if let Some(copy) = copies.next().filter(|_| issuer.key.is_none()) {
        let cause = format!("{copy} needs the key of CA {name:?}, which would not be in the store");
        return Err(Error::argument(
            cause,
            "set `external-ca = true` under [kubernetes]",
        ));
    }
    let own = issuer.certificate.public_key();
    let objection = match own.algorithm() {
        Some(algorithm) if !blueprint.cluster.profile.takes(algorithm) => {
            Some(format!("this profile's servers cannot use its {own} key"))
        }
        _ if issuer.is_keyless() => objection_to_chain(issuer, now),
        _ => try_signing(issuer, blueprint, state, index, now)?,
    };
    objection.map_or(Ok(()), |why| Err(refuse(CaProblem::Unfit(why))))
}

/// A CA that only answers requests cannot sign a trial, so only its chain is checked.
fn objection_to_chain(issuer: &Issuer, now: Timestamp) -> Option<String> {
    if !issuer.certificate.extensions().allows_cert_sign() {
        return Some("its key usage lacks keyCertSign".into());
    }
    let chain = Vec::from_iter(issuer.chain().cloned());
    let top = issuer.above.last()?;
    let verdict = verify(&chain, std::slice::from_ref(top), None, now);
    verdict.faults.first().map(describe)
}

/// Signs, for each purpose, one throwaway certificate with every SAN that the cluster needs, and
/// verifies it from the top of the chain, where every constraint applies. Returns what is wrong.
fn try_signing(
    issuer: &Issuer,
    blueprint: &Blueprint,
    state: &State,
    index: usize,
    now: Timestamp,
) -> Result<Option<String>, Error> {
    const WHAT: &str = "a trial certificate";
    let key = PrivateKey::generate(KeyAlgorithm::default()).map_err(Error::crypto(WHAT))?;
    let anchor = [issuer.top().clone()];
    for purpose in [Purpose::Server, Purpose::Client] {
        let leaves = blueprint.folders.iter().flat_map(|folder| &folder.leaves);
        let leaves = leaves.filter(|leaf| leaf.ca == index && leaf.purposes.contains(&purpose));
        if leaves.clone().next().is_none() {
            continue;
        }
        let template = Template {
            subject: DistinguishedName::new("certspan trial", &[]),
            sans: distinct(leaves.flat_map(|leaf| leaf.sans_with(state))),
            purposes: vec![purpose],
            authority: None,
            not_before: now,
            not_after: now,
        };
        let signed = mint(
            &template,
            key.public_key(),
            Some(&issuer.certificate),
            &*issuer.signer,
        );
        let mut chain = match signed {
            Ok(trial) => vec![trial],
            // That is no fault of the CA's, and no reason to take another.
            Err(error @ (MintError::Signer(_) | MintError::BadSignature))
                if issuer.held.is_some() =>
            {
                return Err(Error::crypto(WHAT)(error));
            }
            Err(error) => return Ok(Some(error.to_string())),
        };
        chain.extend(issuer.intermediates().cloned());
        if let Some(fault) = verify(&chain, &anchor, Some(purpose), now).faults.first() {
            return Ok(Some(describe(fault)));
        }
    }
    Ok(None)
}

fn describe(fault: &Fault) -> String {
    let offender = fault.certificate.subject();
    match &fault.kind {
        FaultKind::IssuerConstraint(rule) => format!("{offender} {rule}"),
        _ => format!("Go refuses {offender}: {}", fault.logged_as),
    }
}
