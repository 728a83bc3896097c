//! Each file that this host should have, against the one that it has.

use std::collections::HashMap;

use super::Trouble;
use super::home::Home;
use crate::base::text;
use crate::io::install::{Access, Target};
use crate::io::servers::{self, ids_of};
use crate::model::files::Files;
use crate::model::inventory::File;
use crate::model::kubeconfig::Kubeconfig;
use crate::model::profile::Content;
use crate::model::servers::{Account, Server, Setting};
use crate::report::Finding;
use crate::x509::crypto::PublicKey;
use crate::x509::read_all;

/// The host as it is, and as it will be.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) files: Vec<Wanted>,
    /// With the settings that they will have.
    pub(super) servers: Vec<Server>,
    /// What those settings name, as it is now.
    pub(super) named: Files,
    pub(super) kubelet_key: Option<PublicKey>,
    pub(super) findings: Vec<Finding>,
}

pub(super) struct Wanted {
    pub(super) path: String,
    pub(super) target: Target,
    pub(super) content: File,
    pub(super) installed: Option<File>,
    pub(super) differs: bool,
    pub(super) access: Access,
    pub(super) is_leaf: bool,
    /// A link to make to it.
    pub(super) link: Option<String>,
}

impl Home<'_> {
    pub(super) fn survey(&self) -> Result<Survey, Trouble> {
        let mut survey = Survey::default();
        let Ok(folder) = self.folder() else {
            survey.find_servers(HashMap::new(), self)?;
            return Ok(survey);
        };
        let offered = self.offered();
        for (path, file) in offered
            .below(&folder.path)
            .filter(|(path, _)| !path.ends_with(".next"))
        {
            let mut wanted = Wanted::new(self.place(path), file.clone())?;
            let mut leaves = folder.leaves.iter().map(|leaf| &leaf.packaging);
            wanted.is_leaf = leaves.any(|own| {
                [own.certificate_path(), &own.own_key_path()].contains(&&path.to_owned())
            });
            if let Some((_, rule)) = folder.settings.iter().find(|(own, _)| own == path)
                && let (Content::Env(variables), Some(installed)) =
                    (&rule.content, &wanted.installed)
            {
                let is_ours = |name: &str| variables.iter().any(|(own, _)| own == name);
                wanted.want(with_own_lines(file, installed, is_ours));
            }
            survey.files.push(wanted);
        }
        let settings = Vec::from_iter(folder.settings.iter().map(|(path, _)| self.place(path)));
        self.settle(&mut survey, &settings)?;
        let edited = self.add_kubeadms_files(&mut survey)?;
        self.settle(&mut survey, &edited)?;
        let owner = self.owner()?;
        for index in 0..survey.files.len() {
            survey.files[index].access = survey.access(&survey.files[index], owner);
        }
        Ok(survey)
    }

    /// Finds the servers as they will be once these files of `settings` are in place.
    fn settle(&self, survey: &mut Survey, settings: &[String]) -> Result<(), Trouble> {
        if self.visit.is_rolled_back {
            survey.files.retain(|file| file.installed.is_some());
            survey
                .files
                .iter_mut()
                .for_each(|file| file.differs = false);
        }
        let coming = survey
            .files
            .iter()
            .filter(|file| file.differs && settings.contains(&file.path));
        let texts = HashMap::from_iter(
            coming.map(|file| (file.path.clone(), text::decode(file.content.bytes()).into())),
        );
        match survey.servers.is_empty() || !texts.is_empty() {
            true => survey.find_servers(texts, self),
            false => Ok(()),
        }
    }

    /// The user and group that `[deploy]` names.
    fn owner(&self) -> Result<Option<(u32, u32)>, Trouble> {
        let Some(owner) = &self.blueprint.cluster.deploy.owner else {
            return Ok(None);
        };
        let mut names = owner.splitn(2, ':').map(str::to_owned);
        let (user, groups) = (names.next().unwrap_or_default(), names.collect());
        let ids = ids_of(&Account { user, groups })
            .and_then(|(user, groups)| Some((user, *groups.first()?)));
        let unknown = || {
            format!(
                "the owner {owner:?} of [deploy] is not in /etc/passwd and /etc/group\nadd that user, or give its numbers"
            )
        };
        Ok(Some(ids.ok_or_else(unknown)?))
    }
}

impl Survey {
    pub(super) fn unproved(&self) -> Vec<&Target> {
        let targets = self.files.iter().map(|file| &file.target);
        targets.filter(|target| target.is_unproved()).collect()
    }

    pub(super) fn file_at(&self, path: &str) -> Option<&Wanted> {
        let target = Target::of(path);
        self.files.iter().find(|file| file.target == target)
    }

    pub(super) fn file_of(&self, setting: &Setting) -> Option<&Wanted> {
        self.file_at(setting.path.as_ref()?)
    }

    fn find_servers(&mut self, texts: HashMap<String, String>, home: &Home) -> Result<(), Trouble> {
        let (found, named) = servers::once_installed(texts, home.blueprint.cluster.install_dir())?;
        self.servers = found
            .nodes
            .into_iter()
            .flat_map(|node| node.servers)
            .collect();
        self.servers.retain(Server::is_daemon);
        self.named = named;
        Ok(())
    }

    /// A file keeps the owner and mode that it has, unless they shut its server out or expose a key.
    fn access(&self, file: &Wanted, owner: Option<(u32, u32)>) -> Access {
        let is_ours = |setting: &Setting| self.file_of(setting).is_some();
        let is_it = |setting: &Setting| {
            self.file_of(setting)
                .is_some_and(|own| own.target == file.target)
        };
        let readers = Vec::from_iter(
            self.servers
                .iter()
                .filter(|server| server.settings.iter().any(is_ours)),
        );
        let reader = (readers
            .iter()
            .find(|server| server.account.is_some() && server.settings.iter().any(is_it)))
        .or(readers
            .first()
            .filter(|_| readers.len() == 1 && file.installed.is_none()));
        let reader = reader.and_then(|server| ids_of(server.account.as_ref()?));
        let usual = reader
            .as_ref()
            .map(|(user, groups)| (*user, groups.first().copied().unwrap_or(0)));
        let Some(mut access) = file.target.access() else {
            let (user, group) = owner.or(usual).unwrap_or_default();
            return Access {
                user,
                group,
                mode: file.content.mode,
            };
        };
        if !file.content.is_world_readable() && file.content.holds_key() {
            access.mode &= !0o007;
        }
        let may_read = reader.is_none_or(|(user, groups)| {
            match (access.user == user, groups.contains(&access.group)) {
                _ if user == 0 => true,
                (true, _) => access.mode & 0o400 != 0,
                (_, true) => access.mode & 0o040 != 0,
                _ => access.mode & 0o004 != 0,
            }
        });
        if let Some((user, group)) = owner.or(usual.filter(|_| !may_read)) {
            (access.user, access.group, access.mode) = (user, group, access.mode | 0o400);
        }
        access
    }
}

impl Wanted {
    pub(super) fn new(path: String, content: File) -> Result<Self, Trouble> {
        let target = Target::of(&path);
        let mut wanted = Self {
            installed: target.read()?,
            access: Access {
                user: 0,
                group: 0,
                mode: content.mode,
            },
            path,
            target,
            content: content.clone(),
            differs: true,
            is_leaf: false,
            link: None,
        };
        wanted.want(content);
        Ok(wanted)
    }

    pub(super) fn want(&mut self, content: File) {
        self.differs =
            (self.installed.as_ref()).is_none_or(|own| !is_same(own.bytes(), content.bytes()));
        self.content = content;
    }

    pub(super) fn is_misowned(&self) -> bool {
        self.target.access().is_some_and(|own| own != self.access)
    }
}

/// Whether two files hold the same for a server, however each is laid out.
fn is_same(installed: &[u8], wanted: &[u8]) -> bool {
    if installed == wanted {
        return true;
    }
    let contents = |bytes| {
        let all = read_all(bytes);
        let key = all.key.ok();
        let is_sound = all.certificates.damage.is_empty()
            && all.certificates.unparsable.is_empty()
            && all
                .certificates
                .other_blocks
                .iter()
                .all(|(_, label)| key.is_some() || label.ends_with("PUBLIC KEY"))
            && key.as_ref().is_none_or(|key| key.damage.is_empty());
        let (certificates, key) = (
            all.certificates.certificates,
            key.map(|file| file.key.public_key().clone()),
        );
        let has_any = !certificates.is_empty() || key.is_some() || !all.public_keys.is_empty();
        (is_sound && has_any).then_some((certificates, key, all.public_keys))
    };
    match Kubeconfig::parse(wanted) {
        config if config.users.is_empty() => {
            contents(installed).is_some_and(|own| Some(own) == contents(wanted))
        }
        config => Kubeconfig::parse(installed).change_to(&config).is_none(),
    }
}

/// People add lines to a file of variables, such as etcd's data folder. Those stay.
fn with_own_lines(generated: &File, installed: &File, is_ours: impl Fn(&str) -> bool) -> File {
    let (text, new) = (
        text::decode(installed.bytes()),
        text::decode(generated.bytes()),
    );
    let is_generated = |line: &&str| {
        line.split_once('=')
            .is_some_and(|(name, _)| is_ours(name.trim()))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = text.lines().partition(is_generated);
    if ours.into_iter().eq(new.lines()) {
        return File::new(installed.bytes().to_vec(), generated.mode);
    }
    let lines = new.lines().chain(theirs).flat_map(|line| [line, "\n"]);
    File::new(String::from_iter(lines).into_bytes(), generated.mode)
}
