//! Looking at a node before anything is changed.

use std::path::Path;

use super::daemons::{API_SERVER, ETCD};
use super::home::Home;
use super::requests::{Daemon, Sight};
use super::wanted::Survey;
use super::{Trouble, data_dir};
use crate::base::timestamp::Timestamp;
use crate::io::install::Target;
use crate::judge::replacement::Replacement;
use crate::judge::servers::Expectation;
use crate::model::files::paths;
use crate::x509::RevocationList;

impl Home<'_> {
    pub(super) async fn look(&self, dials: bool) -> Result<Sight, Trouble> {
        let (folder, survey) = (self.folder()?, self.survey()?);
        let (offer, offered, installed) = (&self.visit.offer, self.offered(), self.installed());
        let replacement = Replacement {
            folder,
            dir: self.blueprint.cluster.install_dir(),
            installed: &installed,
            offered: &offered,
        };
        let lists = folder
            .bundles
            .iter()
            .filter_map(|bundle| RevocationList::parse(offered.get(bundle.crl.as_ref()?)?).ok());
        let leaves = Vec::from_iter(
            folder
                .leaves
                .iter()
                .flat_map(|leaf| leaf.packaging.chain(&installed).into_iter().next()),
        );
        let differing = survey
            .files
            .iter()
            .filter(|file| file.differs || file.is_misowned());
        let mut sight = Sight {
            differing: differing
                .map(|file| {
                    paths::below(&file.path, replacement.dir)
                        .unwrap_or(&file.path)
                        .to_owned()
                })
                .collect(),
            has_new_leaves: survey.files.iter().any(|file| file.differs && file.is_leaf),
            is_unproved: !survey.unproved().is_empty(),
            is_revoked: lists
                .into_iter()
                .any(|list| leaves.iter().any(|leaf| list.contains(leaf))),
            is_sound: replacement.is_sound(Timestamp::now()),
            daemons: self.daemons(&survey),
            has_data: self.server(&survey, ETCD).and_then(data_dir::has_data),
            is_restored: self
                .server(&survey, ETCD)
                .is_some_and(data_dir::is_restored),
            contradictions: survey.findings.clone(),
            conflicts: replacement.conflicts(&offer.known_cas, Timestamp::now()),
            lost_revocations: replacement.lost_revocations(&offer.revoked_serials),
            api_works: false,
            kubelet_key: survey.kubelet_key.clone(),
            left_behind: self.left_behind(&survey),
            ca_keys: self.kept_ca_keys(folder),
        };
        for server in sight
            .daemons
            .iter()
            .filter_map(|daemon| daemon.server.as_ref())
        {
            sight
                .contradictions
                .extend(self.expectation(&survey).check(server));
        }
        if sight.daemons.is_empty() && !self.is_kubernetes() {
            // Something reads these files, and nothing says how to restart it.
            let outdated = self.read_at_start(&survey);
            sight.daemons.extend((!outdated.is_empty()).then(|| Daemon {
                name: "its server".into(),
                server: None,
                can_restart: false,
                outdated,
            }));
        }
        if dials {
            sight.api_works = sight.daemon(API_SERVER).is_some() && self.api_works().await;
            let is_settled = sight.differing.is_empty() && !sight.is_unproved;
            for daemon in sight
                .daemons
                .iter_mut()
                .filter(|own| is_settled && own.outdated.is_empty() && !own.is_stopped())
            {
                daemon.outdated.extend(self.not_loaded(daemon).await);
            }
        }
        Ok(sight)
    }

    pub(super) fn is_blank(&self) -> Result<bool, Trouble> {
        let survey = self.survey()?;
        Ok(self.server(&survey, ETCD).is_some_and(data_dir::is_blank))
    }

    pub(super) fn expectation<'e>(&'e self, survey: &'e Survey) -> Expectation<'e> {
        Expectation {
            blueprint: &self.blueprint,
            node: self.visit.node.unwrap_or_default(),
            is_same_file: |one, other| Target::of(one) == Target::of(other),
            will_exist: Box::new(|path| {
                Path::new(paths::file_of(path)).exists()
                    || survey.file_at(paths::file_of(path)).is_some()
            }),
        }
    }
}
