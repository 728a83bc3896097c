//! What a Kubernetes node keeps beside its folder: its kubelet's files, and the controller manager's
//! signing flag. And asking its own API server.

use super::Trouble;
use super::daemons::KUBELET;
use super::home::{Home, certificates_at, credential};
use super::requests::{AskApi, KubeletOffer};
use super::wanted::{Survey, Wanted};
use crate::base::name::Host;
use crate::base::text;
use crate::base::timestamp::Timestamp;
use crate::ca::authority::to_pem;
use crate::io::install::Target;
use crate::io::probe::Dial;
use crate::model::blueprint::Folder;
use crate::model::files::paths;
use crate::model::inventory::File;
use crate::model::kubeconfig::{Credential, Kubeconfig};
use crate::model::servers::{Runner, Server};
use crate::model::topology::Route;
use crate::ops::kubernetes;
use crate::report::{Code, Finding};
use crate::x509::{Certificate, read_certificates, read_key};

impl Home<'_> {
    pub(super) fn is_kubernetes(&self) -> bool {
        self.blueprint.cluster.profile.api_server().is_some()
    }

    /// Returns the files of settings among them.
    pub(super) fn add_kubeadms_files(&self, survey: &mut Survey) -> Result<Vec<String>, Trouble> {
        if let Some((offer, kubelet)) = self
            .visit
            .offer
            .kubelet
            .as_ref()
            .zip(self.server(survey, KUBELET).cloned())
        {
            self.add_kubelets_files(survey, &kubelet, offer)?;
        }
        Ok(Vec::from_iter(self.point_at_the_signer(survey)?))
    }

    fn add_kubelets_files(
        &self,
        survey: &mut Survey,
        kubelet: &Server,
        offer: &KubeletOffer,
    ) -> Result<(), Trouble> {
        let path_of = |flag: &str| kubelet.get(flag).and_then(|own| own.path.clone());
        let Some(path) = path_of("kubeconfig") else {
            return Ok(());
        };
        let trust = File::public(to_pem(&offer.trust));
        // Another tool's CA there is that tool's to change.
        let is_ours = |path: &String| {
            certificates_at(path)
                .iter()
                .any(|ca| self.visit.offer.known_cas.contains(ca))
        };
        if let Some(path) = path_of("client-ca-file").filter(is_ours) {
            survey.add(path, trust.clone())?;
        }
        let is_issued = survey.file_at(&path).is_some();
        let file = match survey.file_at(&path) {
            Some(issued) => issued.content.clone(),
            None => Target::of(&path).read()?.ok_or("its kubeconfig has gone")?,
        };
        let config = Kubeconfig::parse(file.bytes());
        let beside = |name: &str| paths::join(paths::parent(&path), name);
        let contents = |own: Option<&Credential>| match own? {
            Credential::File(name) => Some(
                Target::of(beside(name))
                    .read()
                    .ok()??
                    .bytes()
                    .to_vec()
                    .into(),
            ),
            data => data.bytes(),
        };
        let renewed = (kubelet.program.bootstrap.as_ref())
            .filter(|rule| kubelet.is_on(&rule.rotates))
            .and_then(|rule| Some(paths::join(kubelet.value(&rule.folder)?, &rule.file)));
        // A kubelet that renews its certificate prefers that to its kubeconfig's.
        let own = contents(config.certificate())
            .map(|pem| read_certificates(&pem).certificates)
            .unwrap_or_default();
        let in_use = renewed
            .iter()
            .flat_map(|path| certificates_at(path))
            .chain(own.clone())
            .next();
        let is_sound = in_use
            .as_ref()
            .is_some_and(|leaf| leaf.is_signed_by(&offer.signer) && !is_overdue(leaf));

        let pair = if is_issued {
            let is_newer = in_use.as_ref().map(Certificate::not_before)
                > own.first().map(Certificate::not_before);
            let key = contents(config.key()).unwrap_or_default();
            (!is_sound || !is_newer).then(|| (to_pem(&own), key))
        } else if !offer.chain.is_empty() {
            Some((to_pem(&offer.chain), self.visit.kubelet_key.to_pem()))
        } else {
            if !is_sound || offer.renew {
                self.require_own_name(in_use.as_ref())?;
                survey.kubelet_key = Some(self.visit.kubelet_key.public_key().clone());
            }
            None
        };
        let whole = pair
            .as_ref()
            .map(|(chain, key)| File::secret([chain.as_bytes(), key].concat()));
        let is_named =
            |path: &String| config.certificate() == Some(&Credential::File(path.clone()));
        if let Some(renewed) = renewed
            .clone()
            .filter(|path| is_named(path) || Target::of(path).access().is_some())
        {
            survey.add_renewed(renewed, whole.clone())?;
        }
        if is_issued {
            return Ok(());
        }

        let mut edited = text::decode(file.bytes()).into_owned();
        let is_trusted = contents(config.trust()).is_some_and(|pem| {
            let held = read_certificates(&pem).certificates;
            held.len() == offer.trust.len() && offer.trust.iter().all(|ca| held.contains(ca))
        });
        let is_one_file = config.certificate() == config.key();
        let (chain, key) = pair
            .map(|(chain, key)| (File::public(chain), File::secret(key)))
            .unzip();
        for (own, new) in [
            (config.trust(), Some(trust).filter(|_| !is_trusted)),
            (
                config.certificate(),
                if is_one_file { whole } else { chain },
            ),
            (config.key(), key),
        ] {
            match (
                own,
                new.as_ref().map(|new| Credential::embedding(new.bytes())),
            ) {
                (Some(Credential::File(name)), _) if Some(name) == renewed.as_ref() => {}
                (Some(Credential::File(name)), _) => survey.add_or_watch(beside(name), new)?,
                (Some(Credential::Data(old)), Some(Credential::Data(new)))
                    if edited.contains(&**old) =>
                {
                    edited = edited.replace(&**old, &new)
                }
                (_, Some(_)) => {
                    return Err(format!(
                        "{path} is not laid out as kubeadm writes it, so it cannot be changed"
                    )
                    .into());
                }
                _ => {}
            }
        }
        survey.add(path, File::secret(edited.into_bytes()))
    }

    /// The new certificate bears the cluster file's name, which must not make this another Node.
    fn require_own_name(&self, leaf: Option<&Certificate>) -> Result<(), Trouble> {
        let name = self.folder()?.name;
        match leaf.and_then(|leaf| leaf.subject().common_name()?.strip_prefix("system:node:")) {
            Some(own) if own != name => Err(format!(
                "the kubelet is the Node {own:?}\ngive this node that name in the cluster file"
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// With `serverTLSBootstrap`, only an approved request gives a kubelet a serving certificate.
    pub(super) fn left_behind(&self, survey: &Survey) -> Option<Finding> {
        let (offer, name) = (self.visit.offer.kubelet.as_ref()?, self.folder().ok()?.name);
        let path = paths::join(
            self.server(survey, KUBELET)?.value("cert-dir")?,
            "kubelet-server-current.pem",
        );
        let leaf = certificates_at(&path).into_iter().next()?;
        (!leaf.is_signed_by(&offer.signer) && offer.trust.iter().any(|ca| leaf.is_signed_by(ca))).then(|| {
            Finding::error(Code::RotationBlocked, format!("the kubelet of {name} serves a certificate from the old CA"))
                .detail("an API server that checks it would reach no log or shell there from the next stage on")
                .about([name])
                .fix(format!("on {name}, delete {path} and restart the kubelet; approve its new request with `kubectl certificate approve`; then run this again"))
        })
    }

    /// The controller manager stops at a signing file of two certificates. Returns its manifest.
    fn point_at_the_signer(&self, survey: &mut Survey) -> Result<Option<String>, Trouble> {
        let signing = survey.servers.iter().find_map(|server| {
            Some((
                server.clone(),
                server
                    .get(&server.program.signs.as_ref()?.certificate)?
                    .clone(),
            ))
        });
        let bundle = self
            .folder()?
            .bundles
            .iter()
            .find(|bundle| bundle.signer.is_some());
        let (Some((server, setting)), Some(bundle)) = (signing, bundle) else {
            return Ok(None);
        };
        let [whole, alone] = [Some(&bundle.path), bundle.signer.as_ref()]
            .map(|path| self.place(path.map_or("", |path| path)));
        let (wanted, other) = if survey.file_at(&alone).is_some() {
            (alone, whole)
        } else {
            (whole, alone)
        };
        let is_other = setting
            .path
            .as_ref()
            .is_some_and(|own| Target::of(own) == Target::of(&other));
        if server.runner != Runner::StaticPod {
            let finding = is_other.then(|| {
                self.expectation(survey)
                    .other_file(&server, &setting, &wanted)
            });
            survey.findings.extend(finding);
            return Ok(None);
        }
        let manifest = Target::of(&server.source)
            .read()?
            .ok_or("its manifest has gone")?;
        let mut text = text::decode(manifest.bytes()).into_owned();
        if let Some(inside) = server.inside(&wanted).filter(|_| is_other) {
            text = text.replace(&setting.written(), &setting.with(&inside));
        }
        survey.add(
            server.source.clone(),
            File::new(text.into_bytes(), manifest.mode),
        )?;
        Ok(Some(server.source))
    }

    /// Once a rotation is over, and nothing names it.
    pub(super) fn remove_idle_signer(&self, survey: &Survey) -> Result<(), Trouble> {
        let named = Vec::from_iter(
            survey
                .servers
                .iter()
                .flat_map(|server| &server.settings)
                .flat_map(|own| &own.path),
        );
        for path in self
            .folder()?
            .bundles
            .iter()
            .flat_map(|bundle| &bundle.signer)
            .map(|path| self.place(path))
        {
            if survey.file_at(&path).is_none() && !named.contains(&&path) {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }

    /// kubeadm renews with the keys that it left beside these bundles, so they must follow a rotation.
    pub(super) fn kept_ca_keys(&self, folder: &Folder) -> Vec<usize> {
        let is_kept = |path: String| {
            let key = Target::of(self.place(&path))
                .read()
                .ok()
                .flatten()
                .and_then(|file| read_key(file.bytes()).ok());
            key.is_some_and(|file| {
                self.visit
                    .offer
                    .known_cas
                    .iter()
                    .any(|ca| ca.public_key() == file.key.public_key())
            })
        };
        let bundles = folder
            .bundles
            .iter()
            .enumerate()
            .filter(|_| self.is_kubernetes());
        bundles
            .filter(|(_, bundle)| bundle.kubeadms_key().is_some_and(is_kept))
            .map(|(index, _)| index)
            .collect()
    }

    pub(super) async fn api_works(&self) -> bool {
        let (installed, now) = (self.installed(), Timestamp::now());
        let Some(route) = self.api() else {
            return false;
        };
        let is_valid = |spec: &&crate::model::blueprint::LeafSpec| {
            spec.packaging
                .chain(&installed)
                .first()
                .is_some_and(|leaf| leaf.not_after() > now)
        };
        let served = self
            .visit
            .node
            .and_then(|node| route.server(node))
            .map(|own| self.blueprint.leaf(own.leaf));
        served.iter().all(is_valid) && self.get("/readyz").await == Ok(200)
    }

    pub(super) async fn get(&self, path: &str) -> Result<u16, String> {
        let request = AskApi {
            path: path.to_owned(),
            patch: None,
        };
        self.ask_api(&request).await.map(|(status, _)| status)
    }

    /// The server is this host's own, and a client certificate gives nothing away.
    pub(super) async fn ask_api(&self, request: &AskApi) -> Result<(u16, String), String> {
        let route = self.api().ok_or("the cluster has no API server")?;
        let address = self
            .listening(self.blueprint.cluster.ports[route.service])
            .ok_or("nothing listens on the API's port")?;
        let mut answer = Err("it has no administrator's kubeconfig".to_owned());
        let all = [self.installed(), self.offered()];
        let administrators = Vec::from_iter(
            self.callers(route)
                .into_iter()
                .filter(|spec| spec.is_administrator()),
        );
        for own in all
            .iter()
            .flat_map(|files| {
                administrators
                    .iter()
                    .filter_map(|spec| credential(&spec.packaging, files))
            })
            .collect::<Vec<_>>()
        {
            let dial = Dial::speaking(None, None, Host::Ip(address.ip()), address, Some(own));
            let (status, body) =
                kubernetes::send(dial, &request.path, request.patch.as_deref()).await?;
            answer = Ok((status, body));
            if !matches!(status, 401 | 403) {
                break;
            }
        }
        answer
    }

    fn api(&self) -> Option<&Route<'_>> {
        self.blueprint
            .routes
            .get(self.blueprint.cluster.profile.api_server()?)
    }
}

impl Survey {
    /// The store's own file for a path comes first.
    fn add(&mut self, path: String, content: File) -> Result<(), Trouble> {
        if self.file_at(&path).is_none() {
            self.files.push(Wanted::new(path, content)?);
        }
        Ok(())
    }

    /// One that is to stay may still be unproved.
    fn add_or_watch(&mut self, path: String, content: Option<File>) -> Result<(), Trouble> {
        match content.map_or_else(|| Target::of(&path).read(), |new| Ok(Some(new)))? {
            Some(content) => self.add(path, content),
            None => Ok(()),
        }
    }

    /// The kubelet renews only through a link.
    fn add_renewed(&mut self, path: String, content: Option<File>) -> Result<(), Trouble> {
        let is_absent = std::fs::symlink_metadata(&path).is_err();
        let Some(content) = content.clone().filter(|_| is_absent) else {
            return self.add_or_watch(path, content);
        };
        let mut wanted = Wanted::new(
            paths::join(paths::parent(&path), "kubelet-client-certspan.pem"),
            content,
        )?;
        (wanted.link, wanted.differs) = (Some(path), true);
        self.files.push(wanted);
        Ok(())
    }
}

/// A kubelet renews by itself with at least a tenth of the life left.
fn is_overdue(leaf: &Certificate) -> bool {
    leaf.not_after().since(Timestamp::now()) < leaf.not_after().since(leaf.not_before()) / 20
}
