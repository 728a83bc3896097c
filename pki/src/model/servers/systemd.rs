//! Units with their drop-ins and environment files, read as systemd reads them.

use super::launch::{expander, is_variable_name, place_words};
use super::{Account, Ignored, Kind, Launch, Place, Runner, Setting, Text, Texts, Variable, Word};

/// `parts` are the unit's file and then its drop-ins, each with its name and text.
pub(crate) fn read(unit: &str, parts: &[(String, String)], texts: &dyn Texts) -> Option<Launch> {
    let mut launch = Launch::new(&parts.first()?.0, Runner::Unit(unit.to_owned()));
    launch.dir = Some("/".into());
    let (mut files, mut user, mut groups, mut is_exempt) = (Vec::new(), None, Vec::new(), false);
    for (file, text) in parts {
        let lines = Vec::from_iter(text.lines());
        for (line, key, value) in service_lines(&lines) {
            let (place, value) = (Place::new(file, line + 1), specify(&value, unit));
            let words = || shlex::split(&value.replace(" #", " \\#")).unwrap_or_default();
            match key.as_str() {
                "ExecStart" => {
                    is_exempt |= value.starts_with(['+', '!']);
                    let words = shlex::split(value.trim_start_matches(['-', '+', '!', ':']));
                    launch.words = place_words(words.unwrap_or_default(), (file, 0), &lines, line);
                }
                "Environment" if value.is_empty() => launch.variables.clear(),
                "Environment" => {
                    (launch.variables).extend(
                        words()
                            .iter()
                            .filter_map(|word| Variable::parse(word, &place)),
                    );
                }
                "EnvironmentFile" if value.is_empty() => files.clear(),
                "EnvironmentFile" => files.push((value, place)),
                "User" => user = Some(value).filter(|user| !user.is_empty()),
                "Group" | "SupplementaryGroups" => groups.extend(words()),
                "WorkingDirectory" => launch.dir = Some(value.trim_start_matches('-').to_owned()),
                "AmbientCapabilities" => is_exempt |= value.contains("CAP_DAC_"),
                "RootDirectory" | "RootImage" | "BindPaths" | "BindReadOnlyPaths" => {
                    let (inside, outside) = ("/".into(), None);
                    launch.mounts = Some(vec![super::Mount { inside, outside }]);
                }
                _ => {}
            }
        }
    }
    // What the files set wins over `Environment=`, wherever that stands.
    for (written, place) in files.into_iter().take(MOST_FILES) {
        let path = written.trim_start_matches('-');
        match texts.read(&launch.source, path) {
            Text::Read(file, text) => launch.variables.extend(environment_file(&file, &text)),
            Text::Missing if path != written => {}
            Text::Missing => launch.given.push(Setting {
                ignored: Some(Ignored {
                    why: "is not started, since its unit needs a file that is missing".into(),
                    corrected: String::new(),
                    fatal: Some(
                        "Failed to load environment files: No such file or directory".into(),
                    ),
                }),
                ..Setting::new("", Kind::Path, "EnvironmentFile", path, place)
            }),
            Text::Unread(why) => launch.unread.push((path.to_owned(), why)),
        }
    }
    launch.account = user
        .filter(|_| !is_exempt)
        .map(|user| Account { user, groups });
    launch.words = expand(&launch);
    Some(launch)
}

/// The line, key and value of each assignment under `[Service]`.
fn service_lines(lines: &[&str]) -> Vec<(usize, String, String)> {
    let (mut found, mut open, mut is_service) = (Vec::new(), None, false);
    for (index, line) in lines.iter().map(|line| line.trim()).chain([""]).enumerate() {
        if line.starts_with(['#', ';']) {
            continue;
        }
        let (start, mut text): (_, String) = open.take().unwrap_or((index, String::new()));
        text.push_str(line.strip_suffix('\\').unwrap_or(line));
        if line.ends_with('\\') {
            open = Some((start, text + " "));
        } else if text.starts_with('[') {
            is_service = text == "[Service]";
        } else if let Some((key, value)) = text.split_once('=').filter(|_| is_service) {
            found.push((start, key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    found
}

/// Fills in `%n` and its like. One that depends on the host reads as a variable that is not known.
fn specify(value: &str, unit: &str) -> String {
    let whole = unit.trim_end_matches(".service");
    let (prefix, instance) = whole.split_once('@').unwrap_or((whole, "$()"));
    let (mut filled, mut characters) = (String::new(), value.chars());
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.next()) {
            None => filled.push(character),
            Some(Some('%') | None) => filled.push('%'),
            Some(Some('n')) => filled.push_str(unit),
            Some(Some('N')) => filled.push_str(whole),
            Some(Some('p')) => filled.push_str(prefix),
            Some(Some('i')) if !instance.is_empty() => filled.push_str(instance),
            Some(_) => filled.push_str("$()"),
        }
    }
    filled
}

/// `$NAME` alone becomes any number of words, and `${NAME}` a part of one.
fn expand(launch: &Launch) -> Vec<Word> {
    let known = expander(&launch.variables);
    let expand = |word: &Word| {
        let Some(name) = word
            .text
            .strip_prefix('$')
            .filter(|name| is_variable_name(name))
        else {
            return vec![Word::new(known.expand(&word.text), &word.place)];
        };
        let Some(variable) = launch.variable(name) else {
            return Vec::new();
        };
        let words = shlex::split(&variable.value)
            .unwrap_or_default()
            .into_iter();
        words.map(|text| Word::new(text, &variable.place)).collect()
    };
    launch
        .words
        .iter()
        .take(2_000)
        .flat_map(expand)
        .take(10_000)
        .collect()
}

/// By hand, since no shell reads it so: `parse_env_file_internal` expands nothing, keeps a `#` that
/// follows a value, and takes `export NAME` for a name, which is then dropped as invalid.
pub(crate) fn environment_file(file: &str, text: &str) -> Vec<Variable> {
    let (mut found, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let first = rest.split('\n').next().unwrap_or_default();
        let assignment = first
            .split_once('=')
            .filter(|_| !first.trim_start().starts_with(['#', ';']));
        let mut used = first.len();
        if let Some((name, _)) = assignment {
            let (value, length) = value_of(&rest[name.len() + 1..]);
            used = name.len() + 1 + length;
            let bare = name.trim().strip_prefix("export ").map(str::trim);
            let name = bare.unwrap_or(name.trim());
            found.extend(is_variable_name(name).then(|| Variable {
                is_exported: bare.is_some(),
                ..Variable::new(name, &value, &Place::new(file, line))
            }));
        }
        line += 1 + rest[..used].matches('\n').count();
        rest = rest.get(used + 1..).unwrap_or_default();
    }
    found
}

/// The value that `text` starts with, and its length there.
fn value_of(text: &str) -> (String, usize) {
    let (mut value, mut quote, mut is_bare, mut kept) = (String::new(), None, false, 0);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (None, '\n') => {
                value.truncate(kept);
                return (value, at);
            }
            (None, ' ' | '\t') => {
                value.extend(is_bare.then_some(character));
                continue;
            }
            (None, '"' | '\'') if !is_bare => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                is_bare |= quote.is_none();
                match characters.next().map(|(_, next)| next) {
                    None | Some('\n') => {}
                    Some(next) if quote.is_none() || "\"\\`$".contains(next) => value.push(next),
                    Some(next) => value.extend(['\\', next]),
                }
            }
            _ => {
                is_bare |= quote.is_none();
                value.push(character);
            }
        }
        kept = value.len();
    }
    value.truncate(kept);
    (value, text.len())
}

const MOST_FILES: usize = 32;
