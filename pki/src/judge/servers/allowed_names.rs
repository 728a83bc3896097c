//! `name-not-allowed`: a chain verifies, and a list of names refuses it all the same.

use super::correction::Correction;
use super::{Flag, Servers};
use crate::base::groups::{Groups, distinct};
use crate::base::text::{join, list};
use crate::judge::Judge;
use crate::model::servers::Service;
use crate::report::{Code, Finding};
use crate::x509::Certificate;
use crate::x509::verify::verify_host;

/// One certificate, held against one list.
struct Case {
    call: usize,
    list: Flag,
    is_by_common_name: bool,
    leaf: Certificate,
    /// The file or the URL that it is from.
    origin: String,
    is_allowed: bool,
}

impl Servers<'_> {
    pub(super) fn check_allowed_names(&mut self, judge: &mut Judge) {
        let cases = self.cases(judge);
        let value = |case: &Case| self.setting(case.list).map(|setting| setting.value.clone());
        let refused = cases.iter().filter(|case| !case.is_allowed);
        let groups = Groups::from_iter(refused.map(|case| ((case.list.1, value(case)), case)));
        for (_, refused) in groups {
            let finding = self.not_allowed(&refused, &cases);
            let calls = refused.iter().map(|case| case.call).collect();
            self.refuse_calls(judge, finding, calls);
        }
    }

    fn cases(&self, judge: &Judge) -> Vec<Case> {
        let mut cases = Vec::new();
        for (number, call) in self.tls_calls().filter(|(_, call)| !call.rule.is_optional) {
            let caller = self.server(call.from);
            let ours = self
                .item(self.credentials(call)[0])
                .filter(|_| self.is_needed(number, judge.at));
            let ours =
                ours.and_then(|item| Some((item.certificates().first()?, item.path.clone())));
            let mut sides =
                Vec::from_iter(call.to.iter().filter_map(|to| Some((*to, ours.clone()?))));
            // A member holds the peers that it dials to its own list too.
            let served = self.dialled[number]
                .as_ref()
                .and_then(|seen| seen.chain.first());
            let own = caller
                .program
                .listeners
                .iter()
                .find(|rule| rule.service == Service::EtcdPeer);
            if let Some((leaf, rule)) = served
                .zip(own)
                .filter(|_| call.to.is_empty() && call.rule.service == Service::EtcdPeer)
            {
                sides.push(((call.from, rule), (leaf, call.url.to_string())));
            }
            for ((index, rule), (leaf, origin)) in sides {
                for (flag, is_by_common_name) in
                    [(&rule.allowed_cn, true), (&rule.allowed_hostname, false)]
                {
                    let names = Vec::from_iter(self.server(index).list(flag));
                    let allows = |name: &&str| match is_by_common_name {
                        true => leaf.subject().common_name() == Some(name),
                        false => verify_host(leaf, name).is_ok(),
                    };
                    cases.extend((!names.is_empty()).then(|| Case {
                        call: number,
                        list: (index, flag),
                        is_by_common_name,
                        leaf: leaf.clone(),
                        origin: origin.clone(),
                        is_allowed: names.iter().any(allows),
                    }));
                }
            }
        }
        cases
    }

    /// `refused` are the cases of lists that read the same.
    fn not_allowed(&self, refused: &[&Case], all: &[Case]) -> Finding {
        let name_of = |case: &&Case| match case.is_by_common_name {
            true => case.leaf.subject().common_name().map(str::to_owned),
            false => case
                .leaf
                .sans()
                .find(|san| !["localhost", "127.0.0.1", "::1"].contains(&san.as_str())),
        };
        let lists = distinct(refused.iter().map(|case| case.list));
        let names = distinct(refused.iter().filter_map(name_of));
        let who = list(lists.iter().map(|(index, _)| self.name(*index)));
        let origins = distinct(refused.iter().map(|case| &case.origin));
        let mut finding = Finding::error(
            Code::NameNotAllowed,
            format!("{who} does not allow the name {}", list(&names)),
        );
        let kind = if refused[0].is_by_common_name {
            "common name"
        } else {
            "SAN"
        };
        finding = finding
            .detail(format!("that is the {kind} of {}", list(&origins)))
            .evidence("names", &names);
        finding.logged_as = Some(match self.calls[refused[0].call].rule.service {
            Service::FrontProxy => format!(
                "x509: subject with cn={} is not in the allowed list",
                list(&names)
            ),
            _ => "client certificate authentication failed".into(),
        });
        let admits_others = all
            .iter()
            .any(|case| case.is_allowed && lists.contains(&case.list));
        let is_allowed_elsewhere = all
            .iter()
            .any(|case| case.is_allowed && refused.iter().any(|one| one.leaf == case.leaf));
        // Several lists that agree, and admit the rest, are sound.
        if (admits_others && !is_allowed_elsewhere && lists.len() > 1) || names.is_empty() {
            let allowed = self.setting(lists[0]).map_or("", |setting| &setting.value);
            return (finding.about(&origins)).fix(format!(
                "reissue {} from the same CA, with the {kind} {allowed}",
                list(&origins)
            ));
        }
        let mut corrections = Vec::new();
        for (index, setting) in lists
            .iter()
            .filter_map(|flag| Some((flag.0, self.setting(*flag)?)))
        {
            // A name that is not seen here may be another caller's. etcd took no list before 3.5.15.
            let is_etcds = self.server(index).program.name == "etcd";
            let kept = (admits_others || !is_etcds).then_some(&setting.value);
            corrections.push(Correction::to_value(
                self.server(index),
                setting,
                &join(kept.into_iter().chain(&names), ","),
            ));
            finding = finding.detail(setting.cited());
            if is_etcds && (kept.is_some() || names.len() > 1) {
                finding = finding.detail("  etcd takes several names from 3.5.15 on; before, every peer needs the same one");
            }
        }
        finding.correcting(&corrections)
    }
}
