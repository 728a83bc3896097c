//! Finding the neighbouring file that a setting was meant to name.
//!
//! A file that fits is not enough: where a file's contents are at fault, the setting is sound, and
//! pointing it elsewhere would do harm. So the names must speak for the change too.

use std::collections::HashMap;

use super::needs::{Leaf, Need, What};
use super::{Flag, Servers};
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::model::files::{Item, paths};
use crate::model::servers::{Kind, Program, Syntax};
use crate::model::topology::is_authority;

/// Other files for one setting, or for a certificate and its key.
pub(super) struct Repair<'a> {
    pub(super) changes: Vec<(Flag, &'a Item)>,
    /// The places of the needs that it meets anew.
    pub(super) met: Vec<usize>,
}

pub(super) struct Search<'s, 'a> {
    pub(super) servers: &'s Servers<'a>,
    pub(super) needs: &'s [Need],
    /// The places of each setting's needs.
    pub(super) by_flag: &'s HashMap<Flag, Vec<usize>>,
    pub(super) at: Timestamp,
}

impl<'a> Search<'_, 'a> {
    /// The best way to meet a need that is not met.
    pub(super) fn repair(&self, need: &Need) -> Option<Repair<'a>> {
        let trials = need
            .what
            .flags()
            .into_iter()
            .flat_map(|flag| self.trials(flag));
        let ranked = trials.filter_map(|changes| {
            if self.servers.is_met(&need.what, &changes, self.at) != Some(true) {
                return None;
            }
            let met = self.vet(&changes)?;
            let is_current = changes
                .iter()
                .flat_map(|(_, item)| item.certificates().first())
                .all(|one| one.not_after() > self.at);
            let named: usize = changes
                .iter()
                .map(|(flag, item)| self.affinity(*flag, &item.path))
                .sum();
            let is_free = changes
                .iter()
                .all(|(flag, item)| !self.is_anothers(*flag, &item.path));
            let alike: f64 = changes
                .iter()
                .map(|(flag, item)| self.likeness(*flag, item))
                .sum();
            let is_beside = changes.iter().all(|(flag, item)| {
                let own = self
                    .servers
                    .setting(*flag)
                    .and_then(|setting| setting.path.as_deref());
                let is_missing = self.servers.item(*flag).is_none();
                is_missing && own.is_some_and(|own| paths::parent(own) == paths::parent(&item.path))
            });
            let rank = (
                met.len(),
                std::cmp::Reverse(changes.len()),
                is_current,
                is_beside,
                named,
                is_free,
                (alike * 1e3) as u32,
            );
            Some((rank, Repair { changes, met }))
        });
        ranked
            .max_by_key(|(rank, _)| *rank)
            .map(|(_, repair)| repair)
    }

    fn trials(&self, flag: Flag) -> Vec<Vec<(Flag, &'a Item)>> {
        let mut trials = Vec::from_iter(self.candidates(flag).map(|item| vec![(flag, item)]));
        let pairs = self.servers.server(flag.0).program.pairs();
        if let Some((certificate, key)) = pairs
            .into_iter()
            .find(|pair| [pair.0, pair.1].contains(&flag.1))
        {
            let (certificate, key) = ((flag.0, certificate), (flag.0, key));
            for item in self.candidates(certificate) {
                let own = item
                    .certificates()
                    .first()
                    .map(|leaf| leaf.public_key())
                    .or(item.public_keys.first());
                let fitting = self
                    .candidates(key)
                    .filter(|other| other.key.as_ref().is_ok_and(|key| Some(key) == own));
                trials.extend(fitting.map(|other| vec![(certificate, item), (key, other)]));
            }
        }
        trials
    }

    fn candidates(&self, flag: Flag) -> impl Iterator<Item = &'a Item> {
        let (servers, server) = (self.servers, self.servers.server(flag.0));
        let kind = self.kind(flag);
        let signs = server
            .program
            .signs
            .as_ref()
            .is_some_and(|rule| rule.certificate == flag.1);
        let current = servers
            .setting(flag)
            .and_then(|setting| setting.path.as_ref());
        servers.neighbours(flag.0).filter(move |item| {
            let is_ca = item.certificates().first().is_some_and(is_authority);
            let is_apt = match kind {
                Kind::Bundle => is_ca,
                Kind::Certificate => is_ca == signs,
                Kind::TokenKeys => !item.public_keys.is_empty(),
                _ => true,
            };
            is_apt && servers.is_of_kind(item, kind) && Some(&item.path) != current
        })
    }

    fn kind(&self, flag: Flag) -> Kind {
        let rule = self.servers.server(flag.0).program.settings.get(flag.1);
        (self.servers.setting(flag).map(|setting| setting.kind))
            .or(rule.map(|rule| rule.kind))
            .unwrap_or_default()
    }

    /// The needs that these changes meet anew; none if they break one, or blame a sound setting.
    fn vet(&self, changes: &[(Flag, &'a Item)]) -> Option<Vec<usize>> {
        let touched = distinct(
            changes
                .iter()
                .flat_map(|(flag, _)| self.by_flag.get(flag))
                .flatten()
                .copied(),
        );
        let (mut met, mut has_proof) = (Vec::new(), false);
        for place in touched {
            let what = &self.needs[place].what;
            let [before, after] =
                [&[][..], changes].map(|trial| self.servers.is_met(what, trial, self.at));
            match (before, after) {
                (Some(true) | None, Some(false)) => return None,
                (Some(false), Some(true)) => met.push(place),
                _ => {}
            }
            let is_outside = matches!(what, What::Chain { .. })
                || (matches!(what, What::Pair(..)) && changes.len() == 1);
            has_proof |= is_outside && after == Some(true);
        }
        let is_blamed =
            |(flag, item): &(Flag, &Item)| self.may_blame(*flag, item, changes, &met, has_proof);
        changes.iter().all(is_blamed).then_some(met)
    }

    fn may_blame(
        &self,
        flag: Flag,
        new: &Item,
        changes: &[(Flag, &'a Item)],
        met: &[usize],
        has_proof: bool,
    ) -> bool {
        let (servers, is_joint) = (self.servers, changes.len() > 1);
        let is_named_so = self.is_usual(flag, &new.path) || self.likeness(flag, new) >= 0.7;
        let Some(setting) = servers.setting(flag) else {
            return has_proof
                && (!is_joint
                    || self.affinity(flag, &new.path) > 0
                    || !self.is_anothers(flag, &new.path))
                || is_named_so;
        };
        let is_usual = self.is_usual(flag, &setting.value);
        let Some(old) = servers.item(flag) else {
            let is_moved = paths::file_name(&setting.value) == paths::file_name(&new.path);
            return setting.syntax != Syntax::Default
                && if is_usual {
                    is_moved && has_proof || self.is_usual(flag, &new.path)
                } else {
                    is_named_so || (has_proof && !is_joint)
                };
        };
        if matches!(setting.syntax, Syntax::Embedded(_)) {
            return setting.kind == Kind::Bundle && has_proof && self.clears_the_leaves(flag, met);
        }
        if is_usual || setting.syntax == Syntax::Default {
            return false;
        }
        if !servers.is_of_kind(old, setting.kind) {
            // A file that is named for what it should hold has been overwritten.
            let is_overwritten =
                (setting.kind == Kind::Key) == paths::file_name(&old.path).contains("key");
            return (has_proof || is_named_so || is_joint)
                && (!is_overwritten || !matches!(setting.kind, Kind::Key | Kind::Certificate));
        }
        let is_better_named = self.is_anothers(flag, &old.path)
            || self.affinity(flag, &new.path) > self.affinity(flag, &old.path);
        match setting.kind {
            Kind::Bundle => {
                let leaves = distinct(self.leaves(met));
                let is_others =
                    |leaf: &&Leaf| !matches!(leaf, Leaf::Named((index, _)) if *index == flag.0);
                let is_no_ca = !old.certificates().iter().any(is_authority);
                self.clears_the_leaves(flag, met)
                    && (is_better_named
                        || is_no_ca
                        || leaves.iter().filter(|leaf| is_others(leaf)).count() > 1)
            }
            _ if is_joint => {
                is_better_named
                    && (self.is_usual(flag, &new.path) || !self.is_anothers(flag, &new.path))
            }
            // Two files of one name are meant as a pair.
            _ => !met.iter().any(|place| match self.needs[*place].what {
                What::Pair(one, other) => [one, other]
                    .map(|flag| servers.item(flag).map(|item| paths::stem(&item.path)))
                    .windows(2)
                    .all(|two| two[0] == two[1]),
                _ => false,
            }),
        }
    }

    fn leaves(&self, places: &[usize]) -> impl Iterator<Item = &Leaf> {
        places
            .iter()
            .filter_map(|place| match &self.needs[*place].what {
                What::Chain { leaf, .. } => Some(leaf),
                _ => None,
            })
    }

    /// A leaf that another bundle refuses too is the common cause, unless that is the same file.
    fn clears_the_leaves(&self, flag: Flag, met: &[usize]) -> bool {
        let path = |flag| self.servers.item(flag).map(|item| &item.path);
        self.leaves(met).all(|leaf| {
            let Leaf::Named(own) = leaf else { return true };
            self.by_flag.get(own).into_iter().flatten().all(|place| {
                match &self.needs[*place].what {
                    what @ What::Chain { trust, .. } if path(*trust) != path(flag) => {
                        self.servers.is_met(what, &[], self.at) != Some(false)
                    }
                    _ => true,
                }
            })
        })
    }

    /// Whether it is kubeadm's file for this setting.
    fn is_usual(&self, flag: Flag, path: &str) -> bool {
        self.servers.server(flag.0).is_usual(flag.1, path)
    }

    /// Whether another setting of that node names this file, or kubeadm's would.
    fn is_anothers(&self, flag: Flag, path: &str) -> bool {
        let mut named = self.servers.node_settings(flag.0);
        let mut usual = Program::all()
            .iter()
            .flat_map(|program| program.settings.values())
            .filter_map(|rule| rule.kubeadm.as_ref());
        named.any(|other| other.flag != flag.1 && other.path.as_deref() == Some(path))
            || (!self.is_usual(flag, path) && usual.any(|file| path.ends_with(&format!("/{file}"))))
    }

    /// How well a file's name suits a setting.
    fn affinity(&self, flag: Flag, path: &str) -> usize {
        let rules = &self.servers.server(flag.0).program.listeners;
        let serves = rules.iter().any(|rule| {
            [&rule.certificate, &rule.key]
                .map(String::as_str)
                .contains(&flag.1)
        });
        let is_peers = flag.1.contains("peer");
        let stem = paths::stem(path).1;
        let suits = |word: &&str| match *word {
            "server" => serves && !is_peers,
            "client" if is_peers => flag.1.contains("client"),
            "ca" | "file" => false,
            word => flag.1.split('-').any(|own| own == word),
        };
        10 * usize::from(self.is_usual(flag, path)) + stem.split('-').filter(suits).count()
    }

    /// From 0 to 1: how like the name that the setting has is this file's.
    fn likeness(&self, flag: Flag, item: &Item) -> f64 {
        let own = self
            .servers
            .setting(flag)
            .map_or("", |setting| paths::file_name(&setting.value));
        let own: String = own
            .split(" #")
            .next()
            .unwrap_or(own)
            .chars()
            .take(255)
            .collect();
        strsim::normalized_damerau_levenshtein(&own, paths::file_name(&item.path))
    }
}
