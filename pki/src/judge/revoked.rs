//! `revoked`: a verifier's revocation list has the certificate's serial.

use super::advice::holders;
use super::{Cause, Explained, Judge, reissue_fix};
use crate::base::groups::Groups;
use crate::base::text::hex;
use crate::report::{Code, Finding};

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = (judge.causes())
        .filter_map(|(id, cause)| match cause {
            Cause::Revoked(who, trust) => Some((*who, (id, &judge.trust(*trust).origin))),
            _ => None,
        })
        .collect();
    (groups.into_iter())
        .map(|(who, refusals)| {
            let identity = judge.identity(who);
            let (ids, verifiers): (Vec<_>, Vec<_>) = refusals.into_iter().unzip();
            let serial = hex(identity.leaf().serial());
            let finding = Finding::error(
                Code::Revoked,
                format!("{} is revoked", identity.origin.name),
            )
            .detail(format!(
                "serial {serial} is on the revocation list of {}",
                holders(&verifiers)
            ))
            .about([&identity.origin.name])
            .logged_as(format!("transport: certificate serial {serial} revoked"))
            .evidence("serial", &serial)
            .fix(reissue_fix(
                &[&identity.origin],
                "replace it, with a new key",
            ));
            (finding, ids)
        })
        .collect()
}
