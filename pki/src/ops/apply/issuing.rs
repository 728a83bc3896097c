//! What each node is offered: its folder, and the certificates for keys that stay with it.

use futures_util::future::join_all;

use super::Stop;
use super::fleet::all;
use super::run::Run;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::{CURRENT, Issuer, path};
use crate::ca::issue::{Outcome, issue};
use crate::model::blueprint::Folder;
use crate::model::inventory::{File, Inventory};
use crate::model::state::{State, key_digest};
use crate::ops::agent::requests::{KubeletOffer, Look, MakeRequests, Offer, Parcel, Sight};
use crate::x509::crypto::PublicKey;
use crate::x509::{
    BACKDATE, Certificate, DistinguishedName, Purpose, Template, mint, read_certificates,
    read_request_key,
};

impl Run<'_> {
    /// In memory. Nothing is written until the plan is confirmed.
    pub(super) async fn issue(&self) -> Result<Outcome, Stop> {
        let (state, mut options) = (State::peek(&self.stored), self.options.issue.clone());
        let keeps_keys = |node: &usize| {
            let folder = &self.blueprint.folders[*node];
            let is_elsewhere = state
                .issued
                .iter()
                .any(|own| own.holder == folder.path && own.key_elsewhere);
            !folder.leaves.is_empty() && (self.blueprint.cluster.deploy.node_keys || is_elsewhere)
        };
        let asked = self
            .chosen()
            .filter(keeps_keys)
            .map(|node| self.requests(node, &state));
        for requests in all(join_all(asked).await)? {
            requests
                .iter()
                .for_each(|(path, bytes)| options.requests.insert(path, bytes));
        }
        options.now = Timestamp::now();
        Ok(issue(&self.options.cluster, &self.stored, &options)?)
    }

    /// A key that is revoked, or that the store has held, does not count as the node's own.
    async fn requests(
        &self,
        node: usize,
        state: &State,
    ) -> Result<Inventory, Box<crate::report::Finding>> {
        let options = &self.options.issue;
        let rekey = options.rekey
            || (options.replace.iter())
                .any(|name| self.blueprint.cluster.node_index(name).ok() == Some(node));
        let requests = self.fleet.ask(node, &MakeRequests { rekey }).await?.0;
        let keys = requests
            .iter()
            .filter_map(|(_, bytes)| read_request_key(bytes).ok());
        let is_spent = keys.map(|key| key_digest(&key)).any(|key| {
            state.revoked_keys.contains(&key)
                || state
                    .issued
                    .iter()
                    .any(|own| own.key == key && !own.key_elsewhere)
        });
        match is_spent {
            true => Ok(self.fleet.ask(node, &MakeRequests { rekey: true }).await?.0),
            false => Ok(requests),
        }
    }

    /// Offers each node that was reached its folder of `self.files`, and says how it differs.
    pub(super) async fn offer(&self, renews_kubelets: bool) -> Result<Vec<(usize, Sight)>, Stop> {
        let common = Offer {
            files: Parcel::default(),
            known_cas: self.known_cas(),
            revoked_serials: State::peek(&self.files).revoked_serials(),
            kubelet: self.kubernetes_ca().and_then(|ca| {
                Some(KubeletOffer {
                    trust: self.kubernetes_trust(),
                    signer: self
                        .certificates(&path(ca, CURRENT, "crt"))
                        .into_iter()
                        .next()?,
                    renew: renews_kubelets,
                    chain: Vec::new(),
                })
            }),
        };
        let offers = self.fleet.nodes().map(async |node| {
            let (folder, mut offer) = (&self.blueprint.folders[node], common.clone());
            offer.files.0 = self.files.moved_from(&folder.path);
            self.fleet.ask(node, &offer).await?;
            let dials = !self.options.files_only;
            let mut sight = self.fleet.ask(node, &Look { dials }).await?;
            if self.is_chosen[node] && self.complete(&mut offer, folder, &sight)? {
                self.fleet.ask(node, &offer).await?;
                sight = self.fleet.ask(node, &Look { dials }).await?;
            }
            Ok::<_, Stop>((node, sight))
        });
        join_all(offers).await.into_iter().collect()
    }

    /// Adds what only the node could tell us that it needs. False if that is nothing.
    fn complete(&self, offer: &mut Offer, folder: &Folder, sight: &Sight) -> Result<bool, Error> {
        let (cluster, before) = (self.blueprint.cluster, offer.files.0.iter().count());
        let bundles = sight
            .ca_keys
            .iter()
            .filter_map(|index| folder.bundles.get(*index));
        for bundle in bundles.filter(|_| folder.node.is_some_and(|node| !node.is_worker())) {
            // Where the profile has a rule for the key, that rule decides.
            let has_rule = (cluster.profile.bundles.iter())
                .any(|rule| rule.name == bundle.name && rule.ca_key.is_some());
            let key = self.files.get(&path(
                &cluster.profile.cas[bundle.cas[0]].name,
                CURRENT,
                "key",
            ));
            if let Some((path, key)) = bundle
                .kubeadms_key()
                .zip(key.filter(|key| !has_rule && crate::x509::read_key(key).is_ok()))
            {
                offer
                    .files
                    .0
                    .put(folder.relative(&path), File::secret(key.to_vec()));
            }
        }
        let request = offer
            .kubelet
            .as_mut()
            .zip(sight.kubelet_key.as_ref())
            .zip(self.kubernetes_ca());
        if let Some(((kubelet, key), ca)) = request {
            kubelet.chain = self.sign_for_kubelet(ca, folder.name, key)?;
            return Ok(true);
        }
        Ok(offer.files.0.iter().count() > before)
    }

    /// What the controller manager would sign, had the kubelet asked.
    fn sign_for_kubelet(
        &self,
        ca: &str,
        node: &str,
        key: &PublicKey,
    ) -> Result<Vec<Certificate>, Error> {
        let (issuer, now) = (self.issuer(ca)?, Timestamp::now());
        let template = Template {
            subject: DistinguishedName::new(
                &format!("system:node:{node}"),
                &["system:nodes".into()],
            ),
            sans: Vec::new(),
            purposes: vec![Purpose::Client],
            authority: None,
            not_before: now.minus(BACKDATE),
            not_after: issuer.leaf_end(now, self.blueprint.cluster.keys.leaf_validity(None)),
        };
        let leaf = mint(&template, key, Some(&issuer.certificate), &*issuer.signer);
        let leaf = leaf.map_err(Error::crypto("a kubelet's certificate"))?;
        Ok([leaf]
            .into_iter()
            .chain(issuer.intermediates().cloned())
            .collect())
    }

    pub(super) fn issuer(&self, ca: &str) -> Result<Issuer, Error> {
        Issuer::load(&self.files, ca, CURRENT, self.options.issue.signers.get(ca))?.ok_or_else(
            || Error::Ca {
                name: ca.to_owned(),
                problem: crate::base::error::CaProblem::Missing,
            },
        )
    }

    pub(super) fn known_cas(&self) -> Vec<Certificate> {
        let files = self
            .files
            .folder("ca")
            .filter(|(path, _)| path.ends_with(".crt"));
        distinct(files.flat_map(|(_, bytes)| read_certificates(bytes).certificates))
    }

    /// The CA of the API servers, if the cluster has any.
    pub(super) fn kubernetes_ca(&self) -> Option<&str> {
        let profile = &self.blueprint.cluster.profile;
        Some(
            &profile.cas
                [profile.certificates[profile.services[profile.api_server()?].certificate].ca]
                .name,
        )
    }

    /// What they trust, as their callers do.
    pub(super) fn kubernetes_trust(&self) -> Vec<Certificate> {
        let route = self
            .blueprint
            .cluster
            .profile
            .api_server()
            .map(|service| &self.blueprint.routes[service]);
        let servers = route
            .into_iter()
            .flat_map(|route| &route.endpoints)
            .flat_map(|endpoint| &endpoint.servers);
        let mut bundles = servers.map(|own| {
            self.certificates(
                &self.blueprint.folders[own.trust.folder].bundles[own.trust.index].path,
            )
        });
        bundles.find(|cas| !cas.is_empty()).unwrap_or_default()
    }

    pub(super) fn certificates(&self, path: &str) -> Vec<Certificate> {
        read_certificates(self.files.get(path).unwrap_or_default()).certificates
    }
}
