//! Start scripts, and the wrappers that stand before a server's own command.

use super::launch::{expander, is_variable_name, place_words};
use super::{Account, Launch, Place, Program, Text, Texts, Variable, containers};
use crate::model::files::paths;
use crate::model::settings::statements;

/// Each server that a shell script starts. `outer` is what starts the script, and `start` the place
/// of its first line. Nothing is run: a value that takes a command to know stays unknown.
pub(crate) fn read(outer: &Launch, start: &Place, text: &str, texts: &dyn Texts) -> Vec<Launch> {
    run(outer, start, text, texts, 0).1
}

/// The variables of a file that a shell sources.
pub(crate) fn variables(
    outer: &Launch,
    file: &str,
    text: &str,
    texts: &dyn Texts,
) -> Vec<Variable> {
    let text = format!("set -a;{text}");
    run(outer, &Place::new(file, 1), &text, texts, 1)
        .0
        .variables
}

fn run(
    outer: &Launch,
    start: &Place,
    text: &str,
    texts: &dyn Texts,
    depth: u8,
) -> (Launch, Vec<Launch>) {
    let (mut shell, mut known, mut found) = (outer.clone(), expander(&outer.variables), Vec::new());
    let (lines, offset) = (Vec::from_iter(text.lines()), start.line.saturating_sub(1));
    let (mut exports_all, mut here_document) = (false, None::<String>);
    outer.spend(text.len() / 200);
    for (line, statement) in statements(text).into_iter().take_while(|_| outer.spend(1)) {
        if let Some(end) = &here_document {
            if statement.lines().any(|line| line.trim() == end) {
                here_document = None;
            }
            continue;
        }
        here_document = statement.split_once("<<").and_then(|(_, rest)| {
            let end = rest
                .trim_start_matches(['-', ' '])
                .split_whitespace()
                .next()?;
            Some(end.trim_matches(['"', '\'', '\\']).to_owned()).filter(|end| is_variable_name(end))
        });
        let place = Place::new(&start.file, offset + line + 1);
        for command in statement.split(';').flat_map(|part| part.split("&&")) {
            let is_assignment = |word: &&String| Variable::parse(word, &place).is_some();
            let words = shlex::split(command).unwrap_or_default();
            let is_export = words.first().is_some_and(|word| word == "export");
            if is_export
                || words.iter().all(|word| is_assignment(&word))
                || command.contains("=$(") && words.first().is_some_and(|word| is_assignment(&word))
            {
                for mut variable in words
                    .iter()
                    .filter_map(|word| Variable::parse(word, &place))
                {
                    variable.value = known.expand(&variable.value);
                    known.set(&variable.name, &variable.value);
                    if is_export || exports_all || shell.variable(&variable.name).is_some() {
                        shell.variables.push(variable);
                    }
                }
                for name in words
                    .iter()
                    .skip(1)
                    .filter(|word| is_export && is_variable_name(word))
                {
                    let value = known.expand(&format!("${name}"));
                    shell.variables.push(Variable::new(name, &value, &place));
                }
                continue;
            }
            let mut words = shlex::split(&known.expand(command)).unwrap_or_default();
            let is_end = |word: &String| {
                word.trim_start_matches(['1', '2'])
                    .starts_with(['&', '|', '>', '<'])
            };
            words.truncate(words.iter().position(is_end).unwrap_or(words.len()));
            match &Vec::from_iter(words.iter().map(String::as_str))[..] {
                ["set", option, ..] if option.starts_with('-') && option.contains('a') => {
                    exports_all = true
                }
                ["cd", folder] if folder.starts_with('/') => shell.dir = Some((*folder).to_owned()),
                ["." | "source", path] if outer.spend(100) => {
                    let text = shell
                        .outside(path)
                        .map(|path| texts.read(&shell.source, &path));
                    let Some(Text::Read(file, text)) = text.filter(|_| depth < DEEPEST) else {
                        shell
                            .unread
                            .push(((*path).to_owned(), "the script reads it".into()));
                        continue;
                    };
                    let text = format!("set -a;{text}");
                    let before = shell.variables.len();
                    let (sourced, _) = run(&shell, &Place::new(&file, 1), &text, texts, depth + 1);
                    shell.unread = sourced.unread;
                    for variable in sourced.variables.into_iter().skip(before) {
                        known.set(&variable.name, &variable.value);
                        let is_exported =
                            exports_all || text.contains(&format!("export {}", variable.name));
                        shell.variables.extend(is_exported.then_some(variable));
                    }
                }
                _ if outer.spend(10)
                    && found.len() < MOST_SERVERS
                    && words.iter().any(|word| may_lead_to_one(word)) =>
                {
                    let words = place_words(words, (&start.file, offset), &lines, line);
                    found.extend(unwrap_at(
                        Launch {
                            words,
                            ..shell.clone()
                        },
                        texts,
                        depth + 1,
                    ));
                }
                _ => {}
            }
        }
    }
    (shell, found)
}

fn may_lead_to_one(word: &str) -> bool {
    word.contains("etcd") || word.contains("kube")
}

/// The servers that `launch` comes down to, each with its program as the first word.
pub(crate) fn unwrap(launch: Launch, texts: &dyn Texts) -> Vec<Launch> {
    unwrap_at(launch, texts, 0)
}

fn unwrap_at(mut launch: Launch, texts: &dyn Texts, depth: u8) -> Vec<Launch> {
    let mut words = std::mem::take(&mut launch.words).into_iter().peekable();
    let mut is_wrapped = false;
    while let Some(word) = words.next() {
        let name = paths::file_name(&word.text);
        // A word after the program's name is a subcommand, like `etcd gateway`.
        let has_flags = words
            .peek()
            .is_none_or(|next| next.text.starts_with(['-', '$']));
        if Program::at(&word.text).is_some() && has_flags {
            launch.words = [word].into_iter().chain(words).collect();
            return vec![launch];
        } else if let Some(variable) = Variable::parse(&word.text, &word.place) {
            launch.variables.push(variable);
        } else if depth > DEEPEST {
            break;
        } else if ["sh", "bash", "dash", "ash"].contains(&name) {
            let option = words.next_if(|next| next.text.starts_with('-'));
            if option.is_some_and(|option| option.text.ends_with('c')) {
                let script = words.next().unwrap_or(word);
                return run(&launch, &script.place, &script.text, texts, depth).1;
            }
        } else if ["docker", "podman", "nerdctl"].contains(&name) {
            if words.next().is_none_or(|verb| verb.text != "run") {
                break;
            }
            containers::read_run_options(&mut launch, &mut words, texts);
        } else if WRAPPERS.contains(&name) {
            is_wrapped = true;
        } else if is_wrapped && ["-u", "--user"].contains(&name) {
            launch.account = words.next().map(|user| Account::parse(&user.text));
        } else if let Some(Text::Read(file, text)) = (word.text.starts_with('/')
            && may_lead_to_one(name))
        .then(|| Some(texts.read(&launch.source, &launch.outside(&word.text)?)))
        .flatten()
            && text.starts_with("#!")
        {
            let rest = shlex::try_join(Vec::from_iter(words).iter().map(|word| word.text.as_str()));
            let text = text.replace("\"$@\"", &rest.unwrap_or_default());
            return run(&launch, &Place::new(&file, 1), &text, texts, depth).1;
        } else if !is_wrapped {
            break;
        }
    }
    Vec::new()
}

impl Launch {
    fn outside(&self, path: &str) -> Option<String> {
        super::outside(self.mounts.as_deref(), self.dir.as_deref(), path)
    }
}

const WRAPPERS: [&str; 14] = [
    "exec",
    "env",
    "nohup",
    "setsid",
    "sudo",
    "nice",
    "ionice",
    "taskset",
    "chrt",
    "numactl",
    "setpriv",
    "go-runner",
    "kube-log-runner",
    "hyperkube",
];

/// Scripts within scripts.
const DEEPEST: u8 = 3;
const MOST_SERVERS: usize = 16;
