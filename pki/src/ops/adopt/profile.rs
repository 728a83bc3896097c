//! A profile that asks for just what an etcd cluster has: its paths, subjects, usages and SANs.

use toml::Value;

use super::Found;
use super::cluster_file::ClusterFile;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Host;
use crate::base::text::{join, quoted};
use crate::model::files::paths;
use crate::model::servers::Server;
use crate::x509::verify::covers;
use crate::x509::{Certificate, Purpose};

pub(super) struct Member<'h> {
    pub(super) name: String,
    pub(super) host: &'h Found,
    pub(super) etcd: &'h Server,
}

/// One certificate that every member has. Each list is by member.
struct Pair<'h> {
    name: &'static str,
    paths: [Vec<String>; 2],
    chains: Vec<&'h [Certificate]>,
    /// Its place among the CAs.
    ca: usize,
}

struct Bundle {
    name: &'static str,
    paths: Vec<String>,
    lists: Option<Vec<String>>,
    ca: usize,
    with_root: bool,
}

/// The install-dir, and the profile's text.
pub(super) fn write(members: &[Member], file: &mut ClusterFile) -> Result<(String, String), Error> {
    let mut writer = Writer {
        members,
        pairs: Vec::new(),
        bundles: Vec::new(),
        cas: Vec::new(),
    };
    let server = writer.named_pair("server", ["cert-file", "key-file"])?;
    let peer = writer.named_pair("peer", ["peer-cert-file", "peer-key-file"])?;
    let trust = writer.bundle("ca", ["trusted-ca-file", "client-crl-file"], server)?;
    let peer_trust = writer.bundle("peer-ca", ["peer-trusted-ca-file", "peer-crl-file"], peer)?;
    let has = |flag| members.iter().any(|member| member.etcd.get(flag).is_some());
    let caller = match has("peer-client-cert-file") {
        true => writer.named_pair(
            "peer-client",
            ["peer-client-cert-file", "peer-client-key-file"],
        )?,
        false => peer,
    };
    if has("client-cert-file") {
        writer.named_pair("gateway", ["client-cert-file", "client-key-file"])?;
    }
    let client = writer.client_pair(writer.pairs[server].ca);
    file.remark("Left out", writer.left_out(), ". Nothing here renews those, and a rotation cuts them off: list their users under [[clients]].");

    let named = writer
        .pairs
        .iter()
        .flat_map(|pair| pair.paths.iter().flatten());
    let named = Vec::from_iter(
        named.chain(
            writer
                .bundles
                .iter()
                .flat_map(|own| own.paths.iter().chain(own.lists.iter().flatten())),
        ),
    );
    let is_above_all = |folder: &&str| {
        named
            .iter()
            .all(|path| paths::below(path, folder).is_some())
    };
    let dir = named
        .first()
        .and_then(|path| paths::above(path).find(is_above_all))
        .filter(|dir| !dir.is_empty())
        .unwrap_or("/")
        .to_owned();
    let path = |all: &[String]| {
        writer.template(
            all.iter()
                .map(|path| paths::below(path, &dir).unwrap_or(path).to_owned())
                .collect(),
        )
    };

    let mut text = String::from(
        "# The files that this cluster had when it was adopted. docs/profiles.md describes the format.\n",
    );
    let mut table = |header: &str, keys: Vec<(&str, Value)>| {
        text.extend((!header.is_empty()).then(|| format!("\n[[{header}]]\n")));
        text.extend(keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
    };
    table(
        "",
        vec![
            ("version", 1.into()),
            ("name", "adopted-etcd".into()),
            ("install-dir", dir.as_str().into()),
        ],
    );
    for (name, leaf) in CAS.iter().zip(&writer.cas) {
        let common_name = leaf.issuer().common_name().unwrap_or(name);
        table(
            "cas",
            vec![
                ("name", (*name).into()),
                ("common-name", literal(common_name).into()),
            ],
        );
    }
    for bundle in &writer.bundles {
        let mut keys = vec![
            ("name", bundle.name.into()),
            ("path", path(&bundle.paths)),
            ("cas", vec![CAS[bundle.ca]].into()),
        ];
        keys.extend(bundle.lists.as_ref().map(|lists| ("crl", path(lists))));
        keys.extend(bundle.with_root.then(|| ("with-root", true.into())));
        table("bundles", keys);
    }
    for (index, pair) in writer.pairs.iter().enumerate() {
        let mut keys = writer.subject(pair);
        keys.extend(writer.sans(
            pair,
            file,
            index == server,
            [server, peer, caller].contains(&index),
        ));
        keys.extend([
            ("cert", path(&pair.paths[0])),
            ("key", path(&pair.paths[1])),
            ("reloads", true.into()),
        ]);
        table("certificates", keys);
    }
    let uses = |pair: usize, bundle: usize| {
        [
            ("certificate", Value::from(writer.pairs[pair].name)),
            ("trust", writer.bundles[bundle].name.into()),
        ]
    };
    for (name, port, used) in [
        ("etcd-client", 2379, uses(server, trust)),
        ("etcd-peer", 2380, uses(peer, peer_trust)),
    ] {
        table(
            "services",
            [
                &[
                    ("name", name.into()),
                    ("port", port.into()),
                    ("protocol", name.into()),
                ],
                &used[..],
            ]
            .concat(),
        );
    }
    table(
        "links",
        [
            &[("service", "etcd-peer".into()), ("to", "others".into())],
            &uses(caller, peer_trust)[..],
        ]
        .concat(),
    );
    let may_call = writer.pairs[server]
        .chains
        .iter()
        .all(|chain| chain[0].allows(Purpose::Client));
    if let Some(client) = client.or(may_call.then_some(server)) {
        table(
            "links",
            [
                &[("service", "etcd-client".into())],
                &uses(client, trust)[..],
            ]
            .concat(),
        );
    }
    table(
        "clients",
        vec![("name", "admin".into()), ("common-name", "root".into())],
    );
    Ok((dir.clone(), text))
}

const CAS: [&str; 4] = ["etcd", "etcd-peer", "etcd-3", "etcd-4"];

struct Writer<'w> {
    members: &'w [Member<'w>],
    pairs: Vec<Pair<'w>>,
    bundles: Vec<Bundle>,
    /// A leaf from each.
    cas: Vec<&'w Certificate>,
}

impl<'w> Writer<'w> {
    /// Returns its place among the pairs. One pair may serve both ports.
    fn named_pair(
        &mut self,
        name: &'static str,
        [certificate, key]: [&str; 2],
    ) -> Result<usize, Error> {
        let paths = [self.paths(certificate)?, self.paths(key)?];
        if let Some(known) = self.pairs.iter().position(|pair| pair.paths == paths) {
            return Ok(known);
        }
        let chains = Vec::from_iter(
            self.members
                .iter()
                .map(|member| member.host.certificates(member.etcd, certificate)),
        );
        let odd = chains.iter().position(|chain| {
            chain
                .first()
                .zip(chains[0].first())
                .is_none_or(|(own, first)| !is_sibling(own, first))
        });
        if let Some(odd) = odd {
            let cause = format!(
                "{} on {} is missing, or from another CA than the other members'",
                paths[0][odd], self.members[odd].name
            );
            return Err(Error::argument(
                cause,
                "mend the cluster first: `certspan doctor --ssh HOST...` says how",
            ));
        }
        let ca = self
            .cas
            .iter()
            .position(|leaf| is_sibling(leaf, &chains[0][0]))
            .unwrap_or(self.cas.len());
        self.cas
            .extend((ca == self.cas.len()).then(|| &chains[0][0]));
        self.pairs.push(Pair {
            name,
            paths,
            chains,
            ca,
        });
        Ok(self.pairs.len() - 1)
    }

    fn bundle(
        &mut self,
        name: &'static str,
        [trust, crl]: [&str; 2],
        pair: usize,
    ) -> Result<usize, Error> {
        let (paths, pair) = (self.paths(trust)?, &self.pairs[pair]);
        let (held, chain) = (
            self.members[0]
                .host
                .certificates(self.members[0].etcd, trust),
            pair.chains[0],
        );
        let lists = self.paths(crl).ok();
        if !held
            .iter()
            .any(|ca| chain.iter().any(|own| own.is_signed_by(ca)))
        {
            let cause = format!(
                "{} lacks the CA of {}, so the port serves under one CA and takes callers from another",
                paths[0], pair.paths[0][0]
            );
            return Err(Error::argument(
                cause,
                "describe that in a profile of your own, and use `certspan ca import`",
            ));
        }
        if let Some(known) = self
            .bundles
            .iter()
            .position(|own| own.paths == paths && own.lists == lists && own.ca == pair.ca)
        {
            return Ok(known);
        }
        let shares_list = |own: &&Bundle| lists.is_some() && own.lists == lists;
        if let Some(other) = self.bundles.iter().find(shares_list) {
            let cause = format!(
                "--{crl} names the same file as --client-crl-file, though one port trusts {} and the other {}",
                paths[0], other.paths[0]
            );
            return Err(Error::argument(
                cause,
                "give each port a CRL file of its own, from the CA that it trusts; `certspan doctor` shows a wrong one",
            ));
        }
        let with_root = held.iter().any(|ca| {
            !chain[0].is_signed_by(ca)
                && chain[1..]
                    .iter()
                    .chain(held)
                    .any(|own| own != ca && own.is_signed_by(ca))
        });
        self.bundles.push(Bundle {
            name,
            paths,
            lists,
            ca: pair.ca,
            with_root,
        });
        Ok(self.bundles.len() - 1)
    }

    /// No setting names etcdctl's pair, so it is the one beside the others that each member has.
    fn client_pair(&mut self, ca: usize) -> Option<usize> {
        let each = self.members.iter().enumerate().map(|(index, member)| {
            let mut spare = self.spare(index).filter(|(_, chain)| {
                is_sibling(&chain[0], self.cas[ca]) && chain[0].allows(Purpose::Client)
            });
            let (path, chain) = spare.next().filter(|_| spare.next().is_none())?;
            let key = member.host.snapshot.items.iter().find(|item| {
                item.key.as_ref() == Ok(chain[0].public_key()) && item.path != *path
            })?;
            Some(((path.clone(), key.path.clone()), chain))
        });
        let ((certificates, keys), chains): ((Vec<_>, Vec<_>), Vec<_>) =
            each.collect::<Option<Vec<_>>>()?.into_iter().unzip();
        // One pair that was copied to all is a client's, and no member's own.
        (distinct(chains.iter().map(|chain| chain[0].public_key())).len() == chains.len())
            .then_some(())?;
        self.pairs.push(Pair {
            name: "client",
            paths: [certificates, keys],
            chains,
            ca,
        });
        Some(self.pairs.len() - 1)
    }

    /// The certificates from the cluster's CAs that lie on a member, and that no rule has taken.
    fn spare(&self, member: usize) -> impl Iterator<Item = (&'w String, &'w [Certificate])> {
        let items = self.members[member]
            .host
            .snapshot
            .items
            .iter()
            .map(|item| (&item.path, item.certificates()));
        items.filter(move |(path, chain)| {
            let is_ours = chain.first().is_some_and(|leaf| {
                !leaf.is_ca() && self.cas.iter().any(|own| is_sibling(own, leaf))
            });
            is_ours
                && self
                    .pairs
                    .iter()
                    .all(|pair| pair.paths[0][member] != **path)
        })
    }

    fn left_out(&self) -> Vec<String> {
        distinct(
            (0..self.members.len())
                .flat_map(|member| self.spare(member))
                .map(|(path, _)| path.clone()),
        )
    }

    fn paths(&self, flag: &str) -> Result<Vec<String>, Error> {
        let path = |member: &Member| {
            let path = member
                .etcd
                .get(flag)
                .and_then(|own| own.path.clone())
                .filter(|path| !path.starts_with("/proc/"));
            let cause = || {
                format!(
                    "etcd on {} has no --{flag}, or its file is not on the host",
                    member.name
                )
            };
            path.ok_or_else(|| {
                Error::argument(
                    cause(),
                    "set it on every member, since each port must check its callers",
                )
            })
        };
        self.members.iter().map(path).collect()
    }

    fn subject(&self, pair: &Pair) -> Vec<(&'static str, Value)> {
        let leaves = Vec::from_iter(pair.chains.iter().map(|chain| &chain[0]));
        let names = leaves.iter().zip(self.members).map(|(leaf, member)| {
            leaf.subject()
                .common_name()
                .unwrap_or(&member.name)
                .to_owned()
        });
        let usages = [("server", Purpose::Server), ("client", Purpose::Client)].into_iter();
        let usages = usages
            .filter(|(_, purpose)| leaves.iter().any(|leaf| leaf.allows(*purpose)))
            .map(|(name, _)| name);
        let mut keys = vec![
            ("name", pair.name.into()),
            ("ca", CAS[pair.ca].into()),
            ("common-name", self.template(names.collect())),
        ];
        let organizations = leaves[0].subject().organizations();
        keys.extend((!organizations.is_empty()).then(|| ("organizations", organizations.into())));
        keys.push(("usages", Vec::from_iter(usages).into()));
        keys
    }

    /// The store keeps each certificate's other SANs.
    fn sans(
        &self,
        pair: &Pair,
        file: &ClusterFile,
        is_for_clients: bool,
        is_a_members: bool,
    ) -> Vec<(&'static str, Value)> {
        if !is_a_members {
            return Vec::new();
        }
        let all = |hosts: &dyn Fn(usize) -> Vec<Host>| {
            pair.chains
                .iter()
                .enumerate()
                .all(|(index, chain)| hosts(index).iter().all(|host| covers(&chain[0], host)))
        };
        let has_addresses = all(&|index| {
            file.nodes[index]
                .addresses
                .iter()
                .map(|own| Host::Ip(own.addr()))
                .collect()
        });
        let has_names = all(&|index| Host::parse(&self.members[index].name).into_iter().collect());
        let names = if has_names { "names" } else { "hostnames" };
        let sources = has_addresses
            .then_some("addresses")
            .into_iter()
            .chain([names, "extra", "subnet"])
            .chain(is_for_clients.then_some("shared"));
        let loopback = ["localhost", "127.0.0.1", "::1"]
            .into_iter()
            .filter(|name| all(&|_| Host::parse(name).into_iter().collect()));
        let loopback = Vec::from_iter(loopback.filter(|name| {
            file.nodes.iter().all(|node| {
                node.addresses
                    .iter()
                    .all(|own| own.addr().to_string() != *name)
            })
        }));
        let mut keys = vec![("sans", Vec::from_iter(sources).into())];
        keys.extend((!loopback.is_empty()).then(|| ("service-sans", loopback.into())));
        keys
    }

    /// What gives each member its own of `values`, and a new member something like them.
    fn template(&self, values: Vec<String>) -> Value {
        if values.iter().all(|value| *value == values[0])
            && (values.len() > 1 || values[0] != self.members[0].name)
        {
            return literal(&values[0]).into();
        }
        let with_name = |(value, member): (&String, &Member)| {
            join(value.split(&member.name).map(literal), "{{ node.name }}")
        };
        if let [same] = &distinct(values.iter().zip(self.members).map(with_name))[..] {
            return same.as_str().into();
        }
        let entries = self
            .members
            .iter()
            .zip(&values)
            .map(|(member, value)| format!("{}: {}", quoted(&member.name), quoted(value)));
        format!(
            "{{{{ {{{} }}[node.name] | default({}) }}}}",
            join(entries, ", "),
            quoted(&values[0])
        )
        .into()
    }
}

/// Text that a template must not read.
fn literal(text: &str) -> String {
    match text.contains('{') {
        true => format!("{{{{ {} }}}}", quoted(text)),
        false => text.to_owned(),
    }
}

/// Whether one CA signed both.
fn is_sibling(one: &Certificate, other: &Certificate) -> bool {
    let ids = one.authority_key_id().zip(other.authority_key_id());
    one.issuer() == other.issuer() && ids.is_none_or(|(one, other)| one == other)
}
