//! Which of a launch's flags, variables and keys its program really takes.

use super::program::{ConfigRule, Precedence, Rule};
use super::{
    Ignored, Kind, Launch, Place, Program, Server, Setting, Syntax, Text, Texts, Variable,
};
use crate::base::document::{self, Value};
use crate::base::text::join;
use crate::base::url::without_credentials;
use crate::model::files::paths;
use crate::model::proxy::ProxyVariables;

impl Server {
    /// `launch` has its program as the first word.
    pub(crate) fn of(launch: Launch, texts: &dyn Texts) -> Option<Self> {
        let program =
            Program::named(&launch.words.first()?.text).or(Program::at(&launch.words[0].text))?;
        let tag = (launch.image.as_ref())
            .and_then(|image| Some(image.split('@').next()?.rsplit_once(':')?.1));
        let mut server = Self {
            program,
            source: launch.source.clone(),
            runner: launch.runner.clone(),
            settings: Vec::new(),
            mistakes: Vec::new(),
            proxy: proxy_of(&launch),
            no_proxy: no_proxy_of(&launch),
            mounts: launch.mounts.clone(),
            is_bridged: launch.is_bridged,
            version: tag.map(str::to_owned),
            process: None,
            members: None,
            unread: launch.unread.clone(),
            skipped: Vec::new(),
            neighbours: Vec::new(),
            account: launch.account.clone(),
            dir: launch.dir.clone(),
        };
        let (flags, variables) = (flags(program, &launch), variables(program, &launch));
        server.note_conflicts(&flags, &variables);
        for setting in launch.given.into_iter().chain(variables).chain(flags) {
            server.set(setting);
        }
        if launch
            .words
            .iter()
            .any(|word| word.text.starts_with('$') && word.text != "$@")
        {
            let why = "a variable that is set elsewhere adds to its flags";
            server.unread.push((launch.source, why.into()));
        }
        if let Some(rule) = &program.config {
            server.read_config(rule, texts);
        }
        server.settings.retain(|setting| !setting.value.is_empty());
        Some(server)
    }

    /// Takes the keys of a configuration file that nothing is known to name.
    pub(crate) fn with_config(mut self, file: &str, document: &Value) -> Self {
        for setting in keys(self.program, file, document) {
            self.set(setting);
        }
        self
    }

    /// The later wins. One that is ignored is kept as it was meant, unless another is in effect.
    pub(crate) fn set(&mut self, mut setting: Setting) {
        if setting.kind == Kind::Urls {
            setting.value = join(setting.value.split(',').map(without_credentials), ",");
        }
        let is_other = |other: &Setting| other.flag != setting.flag;
        let is_in_effect = (self.get(&setting.flag)).is_some_and(|held| held.ignored.is_none());
        match &setting.ignored {
            Some(ignored)
                if ignored.corrected.is_empty() || (is_in_effect && ignored.fatal.is_some()) =>
            {
                return self.mistakes.push(setting);
            }
            Some(_) if is_in_effect => return,
            _ if (self.program.settings.get(&setting.flag)).is_some_and(|rule| rule.repeats) => {
                (self.settings).retain(|held| is_other(held) || held.syntax != Syntax::Default);
            }
            _ => {
                let replaced = self.settings.extract_if(.., |held| !is_other(held));
                let fatal = replaced
                    .filter(|held| held.ignored.as_ref().is_some_and(|i| i.fatal.is_some()));
                self.mistakes.extend(Vec::from_iter(fatal));
            }
        }
        self.settings.push(setting);
    }

    /// etcd's `flags.SetFlagsFromEnv` exits if a flag and a variable set the same thing.
    fn note_conflicts(&mut self, flags: &[Setting], variables: &[Setting]) {
        let is_taken = |setting: &&Setting| setting.ignored.is_none();
        let mut taken = flags.iter().chain(variables).filter(is_taken);
        let config = self.program.config.as_ref();
        let has_file = config.is_some_and(|rule| taken.any(|setting| setting.flag == rule.flag));
        for variable in variables
            .iter()
            .filter(is_taken)
            .filter(|v| !has_file && !v.value.is_empty())
        {
            if let Some(flag) = flags
                .iter()
                .filter(is_taken)
                .find(|flag| flag.flag == variable.flag)
            {
                self.mistakes.push(ignored(
                    variable.clone(),
                    &format!("does not start, since {} sets the same at {}", flag.name, flag.place),
                    "",
                    Some("conflicting environment variable is shadowed by corresponding command-line flag"),
                ));
            }
        }
    }

    fn read_config(&mut self, rule: &ConfigRule, texts: &dyn Texts) {
        let Some(named) = self
            .get(&rule.flag)
            .filter(|s| !s.value.is_empty())
            .cloned()
        else {
            return;
        };
        let folder = (rule.folder.as_ref()).and_then(|flag| self.outside(self.value(flag)?));
        let drop_ins = folder
            .iter()
            .flat_map(|folder| texts.list(&self.source, folder));
        let drop_ins = drop_ins.filter(|path| path.ends_with(".conf")).map(Some);
        let paths = Vec::from_iter(
            [self.outside(&named.value).filter(|_| named.is_known())]
                .into_iter()
                .chain(drop_ins),
        );
        let flags = std::mem::take(&mut self.settings);
        for path in paths {
            let text = match path {
                Some(path) => texts.read(&self.source, &path),
                None => Text::Unread("it is in no folder of the host".into()),
            };
            let why = match text {
                Text::Read(file, text) => match document::parse_each(&text) {
                    Ok(documents) => {
                        for mut setting in documents
                            .iter()
                            .take(1)
                            .flat_map(|one| keys(self.program, &file, one))
                        {
                            if rule.precedence == Precedence::Flags
                                && setting.kind.is_file()
                                && !setting.value.is_empty()
                            {
                                setting.value =
                                    paths::join(paths::parent(&named.value), &setting.value);
                            }
                            self.set(setting);
                        }
                        continue;
                    }
                    Err(line) => format!("{file} is not valid YAML at line {line}"),
                },
                Text::Missing => "that file is missing".into(),
                Text::Unread(why) => {
                    self.unread.push((named.value.clone(), why));
                    continue;
                }
            };
            self.unread.push((named.value.clone(), why.clone()));
            self.mistakes.push(ignored(
                named.clone(),
                &format!("does not start, since {why}"),
                "",
                Some(""),
            ));
        }
        for flag in flags {
            let key = self
                .program
                .settings
                .get(&flag.flag)
                .and_then(|rule| rule.key.as_ref());
            match (rule.precedence, key) {
                (Precedence::Flags, _) | (Precedence::File, None) => self.set(flag),
                _ if flag.flag == rule.flag => self.set(flag),
                (_, Some(key)) if flag.kind.is_file() && self.unread.is_empty() => {
                    let corrected = format!("{key}: {}", flag.value);
                    let why = format!(
                        "ignores it, since it reads {} instead; the key belongs there",
                        named.value
                    );
                    self.set(ignored(flag, &why, &corrected, None));
                }
                _ => {}
            }
        }
    }
}

fn flags(program: &Program, launch: &Launch) -> Vec<Setting> {
    let (mut found, mut words) = (Vec::new(), launch.words.iter().skip(1).peekable());
    while let Some(word) = words.next() {
        let (name, value) =
            (word.text.split_once('=')).map_or((&*word.text, None), |(n, v)| (n, Some(v)));
        // Kubernetes takes underscores for dashes.
        let flag = match program.variables {
            Some(_) => name.trim_start_matches('-').to_owned(),
            None => name.trim_start_matches('-').replace('_', "-"),
        };
        let Some((meant, rule)) = find(program, &flag).filter(|_| name.starts_with('-')) else {
            continue;
        };
        let value = match value {
            Some(value) => value,
            None if rule.kind == Kind::Switch => "true",
            None => words.next().map_or("", |next| &next.text),
        };
        let setting = Setting::new(meant, rule.kind, name, value, word.place.clone());
        let logged = match program.variables {
            Some(_) => format!("flag provided but not defined: -{flag}"),
            None => format!("unknown flag: {name}"),
        };
        found.push(match meant == flag {
            true => setting,
            false => ignored(
                setting,
                "has no such flag, and does not start",
                &format!("--{meant}={value}"),
                Some(&logged),
            ),
        });
    }
    found
}

fn variables(program: &Program, launch: &Launch) -> Vec<Setting> {
    let setting = |variable: &Variable| {
        let flag = variable
            .name
            .strip_prefix(program.variables.as_ref()?)?
            .to_lowercase()
            .replace('_', "-");
        let (meant, rule) = find(program, &flag)?;
        let setting = Setting::new(
            meant,
            rule.kind,
            &variable.name,
            &variable.value,
            variable.place.clone(),
        )
        .written_as(variable.syntax.clone());
        let corrected = format!("{}={}", program.variable(meant)?, variable.value);
        Some(match variable.is_exported {
            true => ignored(setting, EXPORTED, &corrected, None),
            false if meant != flag => ignored(
                setting,
                "has no such variable, and ignores it",
                &corrected,
                None,
            ),
            false => setting,
        })
    };
    launch.variables.iter().filter_map(setting).collect()
}

/// A flag's rule, or that of a file's flag which it misspells. The rules list only some of a
/// program's flags, and no other comes this near to one of a file.
fn find<'p>(program: &'p Program, flag: &str) -> Option<(&'p str, &'p Rule)> {
    let is_near = |(name, rule): &(&String, &Rule)| {
        rule.kind.is_file() && flag.len() < 64 && strsim::damerau_levenshtein(flag, name) == 1
    };
    let found =
        (program.settings.get_key_value(flag)).or_else(|| program.settings.iter().find(is_near));
    found.map(|(name, rule)| (name.as_str(), rule))
}

fn keys(program: &Program, file: &str, document: &Value) -> Vec<Setting> {
    let (mut found, mut tables) = (Vec::new(), vec![(String::new(), document)]);
    while let Some((above, table)) = tables.pop() {
        for (name, line, value) in table.entries() {
            let key = format!("{above}{name}");
            if value.entries().next().is_some() {
                tables.push((key + ".", value));
                continue;
            }
            let rules = || program.settings.iter();
            let exact = rules().find(|(_, rule)| rule.key.as_ref() == Some(&key));
            // etcd passes over any key that it does not know, and people write its flags' names.
            let is_lenient = program.variables.is_some();
            let is_peers = |flag: &str| flag.starts_with("peer-") == key.starts_with("peer-");
            let is_meant = |(flag, rule): &(&String, &Rule)| {
                let is_near =
                    |own: &String| key.len() < 99 && strsim::damerau_levenshtein(own, &key) == 1;
                (rule.kind.is_file() || rule.kind == Kind::Switch)
                    && is_peers(flag)
                    && (*flag == name || rule.key.as_ref().is_some_and(is_near))
            };
            let Some((flag, rule)) =
                exact.or_else(|| rules().find(is_meant).filter(|_| is_lenient))
            else {
                continue;
            };
            let setting =
                Setting::new(flag, rule.kind, name, &value.text(), Place::new(file, line))
                    .written_as(Syntax::Key);
            let corrected = rule.key.as_ref().map_or_else(String::new, |own| {
                format!(
                    "{}: {}",
                    own.strip_prefix(&above).unwrap_or(own),
                    setting.value
                )
            });
            found.push(match exact {
                Some(_) => setting,
                None => ignored(setting, "has no such key, and ignores it", &corrected, None),
            });
        }
    }
    found
}

fn proxy_of(launch: &Launch) -> ProxyVariables {
    let all = launch
        .variables
        .iter()
        .filter(|one| ProxyVariables::reads(&one.name) && !one.is_exported);
    let is_unknown =
        |one: &Variable| one.name.eq_ignore_ascii_case("no_proxy") && one.value.contains('$');
    match all.clone().any(is_unknown) || !launch.unread.is_empty() {
        true => ProxyVariables::default(),
        false => ProxyVariables::new(all.map(|one| (&one.name, without_credentials(&one.value)))),
    }
}

/// The line that Go reads, or else one that was meant for it.
fn no_proxy_of(launch: &Launch) -> Option<Setting> {
    let meant = || (launch.variables.iter()).rfind(|one| one.name.eq_ignore_ascii_case("no_proxy"));
    let found = (launch.variable("NO_PROXY").or(launch.variable("no_proxy"))).or_else(meant)?;
    let setting = Setting::new(
        "",
        Kind::Text,
        &found.name,
        &without_credentials(&found.value),
        found.place.clone(),
    )
    .written_as(found.syntax.clone());
    let corrected = setting.written();
    Some(match found.is_exported {
        true => ignored(setting, EXPORTED, &corrected, None),
        false => setting,
    })
}

fn ignored(mut setting: Setting, why: &str, corrected: &str, fatal: Option<&str>) -> Setting {
    if why == EXPORTED {
        setting.name.insert_str(0, "export ");
    }
    setting.ignored = Some(Ignored {
        why: why.to_owned(),
        corrected: corrected.to_owned(),
        fatal: fatal.map(str::to_owned),
    });
    setting
}

const EXPORTED: &str = "never gets it: systemd passes over a line that starts with `export`";
