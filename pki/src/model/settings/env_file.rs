//! Env files, shell profiles and systemd units.

use super::variables::is_name_char;
use super::{Settings, Variables};

pub(super) fn read(origin: &str, text: &str) -> Settings {
    let mut variables = Variables::default();
    let mut command = Vec::new();
    for (_, line) in statements(text) {
        let first = line.split([' ', '\t', '=']).next().unwrap_or_default();
        let rest = line[first.len()..].trim_start();
        let value = rest.strip_prefix('=').map(str::trim_start);
        match (first, value) {
            ("export", None) | ("Environment" | "DefaultEnvironment", Some(_)) => {
                for word in words(value.unwrap_or(rest)) {
                    if let Some((name, value)) = word.split_once('=') {
                        variables.set(name, value);
                    }
                }
            }
            // Most of a unit's variables are then elsewhere, but its flags are here.
            ("ExecStart", Some(value)) => command.extend(words(value)),
            (name, Some(value)) if name.chars().all(is_name_char) => {
                variables.set(name, &words(value).join(" "));
            }
            _ => command.extend(words(&line)),
        }
    }
    Settings::of_process(origin, &variables, &command)
}

/// Lines without comments, joined where a backslash or an open quote continues one. Each comes
/// with the index of its first line.
pub(crate) fn statements(text: &str) -> Vec<(usize, String)> {
    let (mut statements, mut first) = (Vec::new(), 0);
    let mut open = String::new();
    let mut in_quotes = false;
    for (index, line) in text.lines().enumerate() {
        if open.is_empty() {
            first = index;
        }
        if !in_quotes && line.trim_start().starts_with(['#', ';']) {
            continue;
        }
        let line = line.trim_end();
        let code = line.split(" #").next().unwrap_or(line);
        in_quotes ^= (code.matches('"').count() - code.matches("\\\"").count()) % 2 == 1;
        open.push_str(line.strip_suffix('\\').unwrap_or(line));
        if line.ends_with('\\') {
            continue;
        }
        if in_quotes {
            open.push('\n');
        } else {
            statements.push((first, std::mem::take(&mut open).trim().to_owned()));
        }
    }
    // A quote that is never closed must not hide the lines after it.
    statements.extend((first..).zip(open.lines().map(|line| line.trim().to_owned())));
    statements
}

fn words(text: &str) -> Vec<String> {
    shlex::split(text).unwrap_or_else(|| vec![text.to_owned()])
}
