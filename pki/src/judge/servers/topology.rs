//! The topology that servers' settings give.

use std::collections::HashMap;

use super::{Flag, Servers};
use crate::base::name::Host;
use crate::model::files::Item;
use crate::model::servers::program::ListenerRule;
use crate::model::servers::{Kind, Service};
use crate::model::topology::{
    Bundle, FileKind, FileRef, KeyPair, NamedBy, Pair, Routes, Slot, Topology, Wanted,
};
use crate::x509::Purpose;
use crate::x509::verify::verify;

/// Where the judge keeps each setting's certificate or bundle.
#[derive(Default)]
pub(super) struct Slots(HashMap<Flag, Slot>);

impl Slots {
    /// A file that is not at hand has a slot that stays empty.
    pub(super) fn of(&self, flag: Flag) -> Slot {
        let (folder, index) = (flag.0, usize::MAX);
        self.0.get(&flag).copied().unwrap_or(Slot { folder, index })
    }

    fn add(&mut self, flag: Flag) -> Option<Slot> {
        let (folder, index) = (flag.0, self.0.len());
        Some(*self.0.entry(flag).or_insert(Slot { folder, index }))
    }
}

impl Servers<'_> {
    pub(super) fn topology<'t>(&'t self, routes: &'t Routes<'t>) -> (Topology<'t>, Slots) {
        let (mut topology, mut slots) = (Topology::new(routes), Slots::default());
        for (index, server) in self.each() {
            let (program, is_etcd) = (server.program, server.program.name == "etcd");
            let pairs = program.pairs();
            let signing = program
                .signs
                .as_ref()
                .map(|rule| (rule.certificate.as_str(), rule.key.as_str()));
            for flag in server.file_flags() {
                let Some((file, setting)) = self.file((index, flag)).zip(server.get(flag)) else {
                    continue;
                };
                let key = pairs
                    .iter()
                    .find(|pair| pair.0 == flag)
                    .and_then(|pair| self.file((index, pair.1)));
                let listener = program
                    .listeners
                    .iter()
                    .find(|rule| rule.trust == flag || rule.certificate == flag);
                match setting.kind {
                    Kind::Certificate if signing.is_some_and(|rule| rule.0 == flag) => {
                        topology.bundles.push(Bundle {
                            key,
                            ..Bundle::new(file)
                        });
                    }
                    Kind::Certificate => {
                        let mut pair = Pair {
                            key,
                            purposes: self.purposes((index, flag)),
                            trust: self.own_bundle((index, flag)),
                            is_etcds: listener
                                .is_some_and(|rule| rule.service == Service::EtcdPeer),
                            slot: slots.add((index, flag)),
                            ..Pair::new(file)
                        };
                        pair.expectation.wanted = listener
                            .map(|rule| self.wanted(index, rule))
                            .unwrap_or_default();
                        topology.pairs.push(pair);
                    }
                    Kind::Bundle => topology.bundles.push(Bundle {
                        crl: listener.and_then(|rule| self.file((index, &rule.crl))),
                        is_etcds: is_etcd,
                        slot: slots.add((index, flag)),
                        ..Bundle::new(file)
                    }),
                    Kind::TokenKeys => {
                        let given = server.settings.iter().filter(|own| own.flag == flag);
                        let is_alone = given.count() == 1;
                        topology
                            .key_pairs
                            .extend(key.filter(|_| is_alone).map(|key| KeyPair {
                                key,
                                public_key: file,
                                group: server.is_daemon().then_some(("", flag)),
                                stored: None,
                            }));
                    }
                    Kind::Kubeconfig => topology.kubeconfigs.push(file),
                    Kind::Key if pairs.iter().all(|pair| pair.1 != flag) => {
                        topology.others.push((file, FileKind::SharedKey))
                    }
                    _ => {}
                }
            }
            // A flag that repeats has more files than its first.
            for setting in server
                .settings
                .iter()
                .filter(|own| own.kind == Kind::TokenKeys)
                .skip(1)
            {
                let named_by = NamedBy::Setting {
                    file: &setting.place.file,
                    name: &setting.name,
                };
                let absent = setting
                    .path
                    .as_ref()
                    .filter(|path| !self.files.items.contains_key(*path));
                topology.others.extend(absent.map(|path| {
                    (
                        FileRef::foreign(path, named_by, true),
                        FileKind::SharedPublicKey,
                    )
                }));
            }
        }
        (topology, slots)
    }

    fn file(&self, flag: Flag) -> Option<FileRef<'_>> {
        let mut file = FileRef::foreign(&self.item(flag)?.path, NamedBy::Server, true);
        file.origin.holder = Some(self.node(flag.0).name.clone()).filter(|name| !name.is_empty());
        Some(file)
    }

    /// What the server needs this certificate to be good for.
    fn purposes(&self, (index, flag): Flag) -> &'static [Purpose] {
        let server = self.server(index);
        let serves = server
            .program
            .listeners
            .iter()
            .any(|rule| rule.certificate == flag);
        let mut callers = server
            .program
            .callers
            .iter()
            .filter(|rule| !rule.is_optional);
        let is_alone = server
            .members
            .as_ref()
            .is_some_and(|members| members.len() == 1);
        match (
            serves,
            !is_alone && callers.any(|rule| server.credentials(rule)[0] == flag),
        ) {
            (true, true) => &[Purpose::Server, Purpose::Client],
            (true, false) => &[Purpose::Server],
            (false, _) => &[Purpose::Client],
        }
    }

    /// A bundle of the same node that holds its CA, whose dates then count too.
    fn own_bundle(&self, flag: Flag) -> Option<String> {
        let chain = self.item(flag)?.certificates();
        let mut bundles = (self.node_settings(flag.0))
            .filter(|own| own.kind == Kind::Bundle)
            .filter_map(|own| self.files.items.get(own.path.as_ref()?));
        let time = chain.first()?.not_before();
        let holds = |item: &&Item| {
            let faults = verify(chain, item.certificates(), None, time).faults;
            !faults.iter().any(|fault| fault.kind.is_untrusted())
        };
        bundles.find(holds).map(|item| item.path.clone())
    }

    /// The names that a listener hands out, whether or not a caller is known to dial them.
    fn wanted(&self, index: usize, rule: &ListenerRule) -> Vec<Wanted> {
        let server = self.server(index);
        let is_needed = match rule.service {
            Service::EtcdPeer => server
                .members
                .as_ref()
                .is_none_or(|members| members.len() > 1),
            // With no client known, the advertised URL is the only way in that is known.
            Service::EtcdClient => !self.calls.iter().any(|call| {
                call.from != index
                    && call.rule.service == rule.service
                    && call.to.iter().any(|(own, _)| *own == index)
            }),
            service => service == Service::KubeApiserver,
        };
        let advertised = server
            .advertised(rule)
            .into_iter()
            .filter(|url| url.is_tls && rule.service != Service::Kubelet);
        let asked = server
            .settings
            .iter()
            .filter(|own| own.flag == rule.sans)
            .flat_map(|own| own.value.split(','));
        let hosts = (advertised.map(|url| url.host))
            .chain(server.service_address(rule).map(Host::Ip))
            .chain(asked.filter_map(Host::from_san));
        let has_others = server.get(&rule.sni).is_some();
        let is_needed =
            is_needed && !has_others && !(self.is_only_planned(index) && self.node(index).is_live);
        let is_dialled = |host: &Host| host.ip().is_none_or(|address| !address.is_unspecified());
        hosts
            .filter(is_dialled)
            .map(|host| Wanted { host, is_needed })
            .collect()
    }

    /// For each file that a setting names as a certificate: what it must be good for, and its bundle.
    pub(crate) fn uses(&self) -> HashMap<&str, (&'static [Purpose], Option<String>)> {
        let leaves = self.file_flags().filter(|flag| {
            self.setting(*flag)
                .is_some_and(|own| own.kind == Kind::Certificate)
        });
        leaves
            .filter_map(|flag| {
                Some((
                    self.item(flag)?.path.as_str(),
                    (self.purposes(flag), self.own_bundle(flag)),
                ))
            })
            .collect()
    }
}
