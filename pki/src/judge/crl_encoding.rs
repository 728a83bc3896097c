//! `file-damaged`: etcd cannot read a CRL as it is encoded, and then refuses every caller.

use super::advice::holders;
use super::versions::{PEM_CRL, Support};
use super::{Cause, CauseId, CauseKey, Explained, Judge, Origin, TrustId, reissue_fix};
use crate::base::groups::{Groups, distinct};
use crate::base::text::list;
use crate::report::{Code, Finding, Severity};
use crate::x509::Encoding;

impl Judge<'_> {
    /// The cause to cite if the holder of `trust` reads its CRL this badly, or worse.
    pub(super) fn unreadable_crl(&mut self, trust: TrustId, at_least: Support) -> Option<CauseId> {
        let (_, support) = self.crl_support(trust)?;
        (support >= at_least).then(|| self.cause(CauseKey::Crl(trust), || Cause::Crl))
    }

    /// None if there is nothing to say: it is DER, or not etcd's.
    fn crl_support(&self, id: TrustId) -> Option<(Encoding, Support)> {
        let trust = self.trust(id);
        let encoding = trust.revoked.as_ref()?.encoding();
        let support = match encoding {
            Encoding::Der => return None,
            Encoding::Pem => PEM_CRL.support(self.etcd.version_of(trust.origin.who())),
            Encoding::Other => Support::Fails,
        };
        let mut services = self.cluster.iter().flat_map(|c| &c.profile.services);
        let is_etcds = self.etcd.trusts.contains(&id)
            || (trust.origin.folder.is_some() && services.any(|s| s.protocol.is_etcd()));
        is_etcds.then_some((encoding, support))
    }
}

pub(super) fn explain(judge: &Judge) -> Vec<Explained> {
    let groups: Groups<_, _> = ((0..judge.trusts.len()).map(TrustId))
        .filter_map(|trust| {
            let (encoding, support) = judge.crl_support(trust)?;
            let cause = judge.numbered.get(&CauseKey::Crl(trust)).copied();
            let support = cause.map_or(support, |_| Support::Fails);
            Some(((encoding, support), (&judge.trust(trust).origin, cause)))
        })
        .collect();
    let explain = |((encoding, support), found): (_, Vec<(&Origin, Option<CauseId>)>)| {
        let origins = distinct(found.iter().map(|(origin, _)| *origin));
        let causes = found.iter().filter_map(|(_, cause)| *cause).collect();
        (finding(judge, encoding, support, &origins), causes)
    };
    groups.into_iter().map(explain).collect()
}

fn finding(judge: &Judge, encoding: Encoding, support: Support, bundles: &[&Origin]) -> Finding {
    let (form, readers) = match encoding {
        Encoding::Pem => ("is in PEM", PEM_CRL.fails_in),
        _ => ("is neither DER nor plain PEM", "of any version"),
    };
    let severity = match support {
        Support::Fails => Severity::Error,
        _ => Severity::Warning,
    };
    let names = distinct(bundles.iter().map(|origin| &origin.name));
    let versions = bundles
        .iter()
        .filter_map(|origin| judge.etcd.version_of(origin.who()));
    let (versions, who) = (list(distinct(versions)), holders(bundles));
    let here = match support {
        Support::Works => Some(format!("etcd {versions}, on {who}, reads it")),
        Support::Unknown => Some(format!("the version of etcd on {who} is not known")),
        Support::Fails if versions.is_empty() => None,
        Support::Fails => Some(format!("etcd on {who} is {versions}")),
    };
    // etcd reads its CRL for each connection, unlike the bundle.
    let reread = Vec::from_iter(bundles.iter().map(|&origin| Origin {
        reloads: true,
        ..origin.clone()
    }));
    let convert =
        "put in its place what `openssl crl -in FILE -outform DER` writes; no restart is needed";
    let headline = format!("the CRL that goes with {} {form}", list(&names));
    let finding = Finding::new(Code::FileDamaged, severity, headline).detail(format!(
        "etcd {readers} starts with it, and then refuses every caller"
    ));
    (here.iter().fold(finding, Finding::detail))
        .about(names)
        .logged_as("x509: malformed crl")
        .fix(reissue_fix(&Vec::from_iter(&reread), convert))
}
