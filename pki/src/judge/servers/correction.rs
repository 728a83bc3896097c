//! The corrected line for a setting, in the user's own syntax.

use serde::Serialize;

use crate::base::groups::distinct;
use crate::base::text::{join, shell_word};
use crate::model::servers::{Server, Setting, Syntax};
use crate::report::Finding;

/// One line to write. It is the `corrections` of a finding's evidence.
#[derive(Clone, Serialize)]
pub(super) struct Correction {
    file: String,
    /// None for a line to add, and for a process.
    line: Option<usize>,
    /// Empty for a line to add.
    written: String,
    /// Empty for a line to remove.
    corrected: String,
    #[serde(skip)]
    instruction: String,
    #[serde(skip)]
    restart: String,
}

impl Correction {
    pub(super) fn to_value(server: &Server, setting: &Setting, value: &str) -> Self {
        let mut correction = Self::to_line(server, setting, &setting.with(value));
        if let Syntax::Embedded(entry) = &setting.syntax {
            let [file, entry, value] = [&setting.place.file, entry, value].map(shell_word);
            let verb = if setting.flag.starts_with("client") {
                "set-credentials"
            } else {
                "set-cluster"
            };
            correction.corrected = format!(
                "kubectl config {verb} {entry} --{}={value} --embed-certs --kubeconfig {file}",
                setting.flag
            );
            correction.instruction = format!("run `{}`", correction.corrected);
        }
        correction
    }

    pub(super) fn to_line(server: &Server, setting: &Setting, corrected: &str) -> Self {
        let place = &setting.place;
        let is_new = setting.value.is_empty() || setting.syntax == Syntax::Default;
        Self {
            file: place.file.clone(),
            line: Some(place.line).filter(|line| *line > 0 && !is_new),
            written: if is_new {
                String::new()
            } else {
                setting.written()
            },
            corrected: corrected.to_owned(),
            instruction: match corrected {
                "" => format!("at {place}, remove or correct `{}`", setting.written()),
                _ if place.file.starts_with("process ") => {
                    format!("in whatever starts {}, write `{corrected}`", place.file)
                }
                _ if is_new => format!("in {}, add `{corrected}`", place.file),
                _ if matches!(setting.syntax, Syntax::Key | Syntax::Value) => {
                    format!("at {place}, keeping its indentation, write `{corrected}`")
                }
                _ => format!("at {place}, write `{corrected}`"),
            },
            restart: server.restart(place.file == server.source),
        }
    }
}

impl Finding {
    /// Names the settings, and makes their corrected lines the fix.
    pub(super) fn correcting(self, corrections: &[Correction]) -> Self {
        let steps = corrections.iter().map(|one| &one.instruction);
        let restarts = distinct(corrections.iter().map(|one| &one.restart));
        let fix = format!("{}; then {}", join(steps, "; "), join(restarts, "; "));
        (self.about(corrections.iter().map(|one| &one.file)))
            .evidence("corrections", corrections)
            .fix(
                fix.replace("then the kubelet then", "the kubelet then")
                    .replace("then no restart", "no restart"),
            )
    }

    /// The same, where `apply` will restart the server once it is safe.
    #[cfg(feature = "net")]
    pub(super) fn correcting_first(self, corrections: &[Correction]) -> Self {
        let steps = join(corrections.iter().map(|one| &one.instruction), "; ");
        self.correcting(corrections)
            .fix(format!("{steps}; then run `certspan apply`"))
    }
}

/// The setting for `flag`, or an empty one if `server` lacks it.
pub(super) fn given_or_absent(server: &Server, flag: &str) -> Setting {
    (server.get(flag).cloned()).unwrap_or_else(|| absent(server, flag))
}

/// A setting that `server` lacks, with no value, written as its others are.
pub(super) fn absent(server: &Server, flag: &str) -> Setting {
    let (program, rule) = (server.program, server.program.settings.get(flag));
    let own = server
        .settings
        .iter()
        .filter(|s| s.syntax != Syntax::Default && program.settings.contains_key(&s.flag));
    let key = rule.and_then(|rule| rule.key.as_ref());
    let like = own.max_by_key(|other| (other.syntax == Syntax::Key) == key.is_some());
    let mut setting = Setting::new(
        flag,
        rule.map(|rule| rule.kind).unwrap_or_default(),
        &format!("--{flag}"),
        "",
        Default::default(),
    );
    setting.place.file = like.map_or(&server.source, |like| &like.place.file).clone();
    match (
        like.map(|like| (&like.syntax, like.name.starts_with('-'))),
        key,
        program.variable(flag),
    ) {
        (Some((Syntax::Key, _)), Some(key), _) => {
            (setting.name, setting.syntax) = (key.clone(), Syntax::Key)
        }
        (Some((Syntax::Equals, false)), _, Some(variable)) => setting.name = variable,
        _ => {}
    }
    setting
}
