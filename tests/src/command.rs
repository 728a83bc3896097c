//! Running programs with a clean environment and a time limit.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Outcome, PATIENCE, Process, Report, certspan_binary, eventually, tool, tools};

/// The `certspan` under test, on the machine's own network: dial only loopback.
#[track_caller]
pub fn certspan(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    Command::new(certspan_binary()).args(args)
}

/// A command that inherits only `PATH`, `HOME` and `TMPDIR`. It can be run many times.
#[derive(Clone)]
#[must_use]
pub struct Command {
    /// What enters a host's namespaces; empty outside a lab.
    launcher: Vec<OsString>,
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    stdin: Vec<u8>,
    limit: Duration,
}

impl Command {
    /// A path, or a name for [`tool`] to find.
    #[track_caller]
    pub fn new(program: impl AsRef<Path>) -> Self {
        let program = match program.as_ref().to_str() {
            Some(name) if !name.contains('/') => tool(name),
            _ => program.as_ref().to_owned(),
        };
        Self {
            launcher: Vec::new(),
            words: vec![program.into()],
            env: Vec::new(),
            dir: None,
            stdin: Vec::new(),
            limit: PATIENCE,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        (self.words).extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        for (name, value) in variables {
            self.env.push((name.as_ref().into(), value.as_ref().into()));
        }
        self
    }

    /// Has a real shell export a file of `NAME=value` lines first. It overrides [`Self::env`].
    pub fn env_file(mut self, file: impl AsRef<Path>) -> Self {
        let script = r#"set -a && . "$0" && exec "$@""#;
        let file = Path::new(".").join(file);
        let shell = [tool("sh").into(), "-c".into(), script.into(), file.into()];
        self.words.splice(..0, shell);
        self
    }

    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dir = Some(dir.as_ref().to_owned());
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// How long to wait for it to end; [`PATIENCE`] by default.
    pub fn limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.spawn().wait()
    }

    /// Runs it with `--format json`, and parses the report.
    #[track_caller]
    pub fn report(&self) -> Report {
        self.clone().args(["--format", "json"]).run().report()
    }

    /// Runs it again and again until it exits 0.
    #[track_caller]
    pub fn until_success(&self) -> Outcome {
        eventually("the command succeeds", || self.run().ok())
    }

    /// Starts it in the background.
    #[track_caller]
    pub fn spawn(&self) -> Process {
        let line = self.words.join(OsStr::new(" ")).display().to_string();
        Process::start(self.to_std(), line, &self.stdin, self.limit)
    }

    pub(crate) fn launched_by(mut self, launcher: Vec<OsString>) -> Self {
        self.launcher = launcher;
        self
    }

    /// For a caller that handles the streams and the waiting itself.
    pub fn to_std(&self) -> std::process::Command {
        let mut words = self.launcher.clone();
        if let Some(dir) = &self.dir {
            // Entering a mount namespace resets the working folder, so change it afterwards.
            words.extend([tool("env").into(), "-C".into(), dir.into()]);
        }
        words.extend(self.words.iter().cloned());
        let inherited = ["HOME", "TMPDIR"].map(|name| Some((name, env::var_os(name)?)));
        let mut command = std::process::Command::new(&words[0]);
        (command.args(&words[1..]).env_clear())
            .env("PATH", env::join_paths(tools::search_path()).unwrap())
            .envs(inherited.into_iter().flatten())
            .envs(self.env.iter().cloned());
        command
    }
}
