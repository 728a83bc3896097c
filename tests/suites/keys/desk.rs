//! Where the store is. All that is run here is searched for secrets, and so is the store.

use std::ffi::OsString;
use std::path::PathBuf;

use certspan_tests::{Command, Host, Lab, Outcome, Report, Scratch, certspan_binary};
use serde_json::Value;

use super::{CLUSTER, shows_a_key, tree};

#[derive(Clone)]
pub struct Desk {
    shell: Command,
    pub store: PathBuf,
    /// Tokens and PINs.
    secrets: Vec<String>,
}

impl Desk {
    /// On the machine's own network, so it must dial nothing but loopback.
    pub fn new(scratch: &Scratch) -> Self {
        Self::with_shell(scratch, Command::new("sh").dir(scratch.dir()))
    }

    pub fn on(lab: &Lab, host: &Host) -> Self {
        Self::with_shell(lab, host.command("sh"))
    }

    fn with_shell(scratch: &Scratch, shell: Command) -> Self {
        scratch.write("cluster.toml", CLUSTER);
        Self {
            shell: shell
                .env("HOME", scratch.dir())
                .env("BINARY", certspan_binary()),
            store: scratch.path("certs"),
            secrets: Vec::new(),
        }
    }

    pub fn with(
        &self,
        variables: impl IntoIterator<Item = (&'static str, impl Into<OsString>)>,
    ) -> Self {
        let mut desk = self.clone();
        for (name, value) in variables {
            let value: OsString = value.into();
            if (name.ends_with("_TOKEN") || name.ends_with("_PIN")) && !value.is_empty() {
                desk.secrets.push(value.display().to_string());
            }
            desk.shell = desk.shell.env(name, value);
        }
        desk
    }

    /// A script in which `certspan` is the binary under test.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        let script = format!("certspan() {{ \"$BINARY\" \"$@\"; }}\n{script}");
        let outcome = self.shell.clone().args(["-ec", &script]).run();
        let printed = outcome.stdout.clone() + &outcome.stderr;
        assert!(!shows_a_key(printed.as_bytes()), "{outcome}");
        let stored = tree(&self.store);
        let stored = stored.values().map(|bytes| String::from_utf8_lossy(bytes));
        for text in stored.chain([printed.into()]) {
            assert!(
                !self.secrets.iter().any(|secret| text.contains(secret)),
                "{outcome}\n{text}"
            );
        }
        outcome
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.sh(&format!("certspan {arguments}"))
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        self.run(&format!("{arguments} --format json")).report()
    }

    /// Runs a command that must leave every byte of the store as it is.
    #[track_caller]
    pub fn idle(&self, arguments: &str) -> Outcome {
        let before = tree(&self.store);
        let outcome = self.run(arguments);
        assert!(before == tree(&self.store), "it wrote\n{outcome}");
        outcome
    }

    /// It exits 2, names the cause, and writes nothing.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, cause: &str) -> Outcome {
        self.idle(arguments).exits(2).says(cause)
    }

    pub fn format(&self) -> Value {
        let state = std::fs::read(self.store.join("state.json")).unwrap();
        serde_json::from_slice::<Value>(&state).unwrap()["format"].take()
    }
}
