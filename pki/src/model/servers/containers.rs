//! Static pod manifests, compose files and `docker run`.

use super::{
    Account, Launch, Mount, Place, Program, Runner, Syntax, Text, Texts, Variable, Word, systemd,
};
use crate::base::document::Value;
use crate::model::files::paths;
use crate::model::settings::{ELSEWHERE, Variables};

/// One launch for each container of a pod.
pub(crate) fn pod(file: &str, pod: &Value) -> Vec<Launch> {
    let spec = pod.at("spec");
    let launch = |container: &Value| {
        let mut launch = contained(file, Runner::StaticPod, container.at("image"));
        let mut known = Variables::default();
        for variable in container.at("env").items() {
            let (name, value) = (variable.at("name").text(), variable.at("value"));
            let (text, line) = match variable.at("valueFrom").is_null() {
                true => (
                    known.expand(&value.text()),
                    value.line().max(variable.line()),
                ),
                false => (ELSEWHERE.to_owned(), variable.line()),
            };
            known.set(&name, &text);
            (launch.variables).push(
                Variable::new(&name, &text, &Place::new(file, line)).written_as(Syntax::Value),
            );
        }
        if !container.at("envFrom").is_null() {
            (launch.unread).push((format!("envFrom in {file}"), "it is in the API".into()));
        }
        launch.words = command(
            file,
            &launch,
            [container.at("command"), container.at("args")],
            &known,
        );
        let mount = |mount: &Value| {
            let mut volumes = spec.at("volumes").items().iter();
            let volume = volumes.find(|volume| volume.at("name").text() == mount.at("name").text());
            let folder = volume.map(|volume| volume.at("hostPath.path").text());
            Mount {
                inside: paths::of(mount.at("mountPath").text().as_ref()),
                outside: (folder.filter(|folder| !folder.is_empty()))
                    .map(|folder| paths::under(&folder, &mount.at("subPath").text())),
            }
        };
        // One with no volumes at all is an excerpt, which says nothing of them.
        let mounts = container.at("volumeMounts");
        launch.mounts = (!mounts.is_null()).then(|| mounts.items().iter().map(mount).collect());
        launch.is_bridged = spec.at("hostNetwork").text() != "true" && launch.mounts.is_some();
        let security = |key| {
            let own = [container, spec].map(|owner| owner.at("securityContext").at(key));
            own.into_iter()
                .find(|value| !value.is_null())
                .map(Value::text)
        };
        launch.account = security("runAsUser").map(|user| {
            let groups = ["runAsGroup", "fsGroup", "supplementalGroups"].into_iter();
            let groups = Vec::from_iter(groups.filter_map(security)).join(",");
            let groups = groups.split(',').map(str::to_owned).collect();
            Account { user, groups }
        });
        launch
    };
    spec.at("containers").items().iter().map(launch).collect()
}

/// One launch for each service.
pub(crate) fn compose(file: &str, document: &Value, texts: &dyn Texts) -> Vec<Launch> {
    let mut known = Variables::default();
    if let Text::Read(name, text) = texts.read(file, ".env") {
        (systemd::environment_file(&name, &text).iter()).for_each(|v| known.set(&v.name, &v.value));
    }
    let launch = |(name, _, service): (&str, usize, &Value)| {
        let mut launch = contained(file, Runner::Compose(name.to_owned()), service.at("image"));
        let files = service.at("env_file").text();
        for path in files.split(',').filter(|path| !path.is_empty()) {
            match texts.read(file, path) {
                Text::Read(name, text) => launch
                    .variables
                    .extend(systemd::environment_file(&name, &text)),
                _ => launch
                    .unread
                    .push((path.to_owned(), "the service's variables are in it".into())),
            }
        }
        let environment = service.at("environment");
        let listed = (environment.items().iter()).map(|item| (item.text(), item.line()));
        let mapped = (environment.entries())
            .map(|(name, line, value)| (format!("{name}={}", value.text()), line));
        let variables = (listed.chain(mapped)).filter_map(|(text, line)| {
            Variable::parse(&known.expand(&text), &Place::new(file, line))
        });
        let syntax = if environment.items().is_empty() {
            Syntax::Key
        } else {
            Syntax::Equals
        };
        launch
            .variables
            .extend(variables.map(|variable| variable.written_as(syntax.clone())));
        launch.words = command(
            file,
            &launch,
            [service.at("entrypoint"), service.at("command")],
            &known,
        );
        let mounts = service.at("volumes").items().iter().filter_map(|volume| {
            let text = match volume.at("target").is_null() {
                true => volume.text(),
                false => format!(
                    "{}:{}",
                    volume.at("source").text(),
                    volume.at("target").text()
                ),
            };
            Mount::parse(&known.expand(&text), None)
        });
        launch.mounts = Some(mounts.collect());
        launch.is_bridged = service.at("network_mode").text() != "host";
        launch.account = Some(service.at("user").text())
            .filter(|user| !user.is_empty())
            .map(|user| Account::parse(&user));
        launch
    };
    document.at("services").entries().map(launch).collect()
}

fn contained(file: &str, runner: Runner, image: &Value) -> Launch {
    Launch {
        image: Some(image.text()),
        dir: Some("/".into()),
        ..Launch::new(file, runner)
    }
}

/// With no program among them, the words are for the image's own.
fn command(file: &str, launch: &Launch, parts: [&Value; 2], known: &Variables) -> Vec<Word> {
    let words = parts.into_iter().flat_map(|part| {
        let place = |value: &Value| Place::new(file, value.line());
        let split = shlex::split(&known.expand(&part.text().replace('\n', " ")));
        let split = split
            .filter(|_| part.items().is_empty())
            .unwrap_or_default();
        let listed = part.items().iter();
        (split
            .into_iter()
            .map(move |text| Word::new(text, &place(part))))
        .chain(listed.map(move |item| Word::new(known.expand(&item.text()), &place(item))))
    });
    let mut words = Vec::from_iter(words);
    let program = launch.image.as_deref().and_then(Program::at);
    if let Some(program) = program.filter(|_| words.first().is_none_or(|w| w.text.starts_with('-')))
    {
        words.insert(0, Word::new(&program.name, &Place::new(file, 0)));
    }
    words
}

/// Reads `docker run` up to its image, which stays if no command follows it.
pub(super) fn read_run_options(
    launch: &mut Launch,
    words: &mut std::iter::Peekable<std::vec::IntoIter<Word>>,
    texts: &dyn Texts,
) {
    const SWITCHES: [&str; 9] = [
        "-d",
        "-i",
        "-t",
        "-it",
        "--rm",
        "--detach",
        "--privileged",
        "--init",
        "--read-only",
    ];
    let (mut mounts, mut variables) = (Vec::new(), Vec::new());
    (launch.account, launch.is_bridged) = (None, true);
    while let Some(Word { text, place }) = words.next_if(|word| word.text.starts_with('-')) {
        let (option, value) = match text.split_once('=') {
            Some((option, value)) => (option, value.to_owned()),
            None if SWITCHES.contains(&text.as_str()) => continue,
            None => (
                text.as_str(),
                words.next().map(|word| word.text).unwrap_or_default(),
            ),
        };
        match option {
            "-v" | "--volume" => mounts.extend(Mount::parse(&value, launch.dir.as_deref())),
            "--mount" => mounts.push(Mount {
                inside: "/".into(),
                outside: None,
            }),
            "-e" | "--env" => variables.extend(
                Variable::parse(&value, &place).or_else(|| launch.variable(&value).cloned()),
            ),
            "--env-file" => match texts.read(&launch.source, &value) {
                Text::Read(file, text) => variables.extend(systemd::environment_file(&file, &text)),
                _ => launch
                    .unread
                    .push((value, "the container's variables are in it".into())),
            },
            "--net" | "--network" => launch.is_bridged = value != "host",
            "-u" | "--user" => launch.account = Some(Account::parse(&value)),
            _ => {}
        }
    }
    (launch.mounts, launch.variables, launch.dir) = (Some(mounts), variables, Some("/".into()));
    launch.image = words.peek().map(|image| image.text.clone());
    if words
        .clone()
        .nth(1)
        .is_some_and(|next| !next.text.starts_with('-'))
    {
        words.next();
    }
}
