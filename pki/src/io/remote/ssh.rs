//! The system's `ssh`, with the user's own configuration and host key checks.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Connecting, Connection, Transport};
use crate::base::error::Error;
use crate::base::name::check_ssh_host;

/// Its arguments are the program's size and version, and nothing of the user's. It has no single
/// quote, so that any login shell passes it on whole. Some hosts run nothing from `/tmp`.
const SCRIPT: &str = r#"d=; trap "rm -rf \"\$d\"" EXIT; trap "exit 1" HUP INT TERM PIPE; \
p=$(command -v certspan) && [ $(wc -c < "$p") = "$1" ] && [ "$("$p" --version)" = "certspan $2" ] || { \
for top in "${TMPDIR:-/tmp}" /var/tmp /dev/shm "$HOME"; do \
d=$(mktemp -d "$top/certspan.XXXXXX" 2>/dev/null) || continue; p=$d/certspan; \
echo exit > "$p" && chmod 700 "$p" && "$p" 2>/dev/null && break; rm -rf "$d"; d=; done; \
[ -n "$d" ] && echo && echo certspan-send && head -c "$1" > "$p" || \
{ echo "no temporary folder has room for a program, and lets it run" >&2; exit 90; }; \
[ $(wc -c < "$p") = "$1" ] || exit 1; \
why=$("$p" --version 2>&1) || { echo "$(uname -sm): $why" | tr "\n" " " >&2; exit 91; }; }; \
root=; [ "$(id -u)" = 0 ] || ! sudo -n "$p" --version >/dev/null 2>&1 || root="sudo -n"; \
$root "$p" agent"#;

/// The script's line when it is ready for the program.
pub(super) const SEND: &[u8] = b"certspan-send";

/// The system's `ssh`, then `sudo -n`. A host that lacks this very program is sent it, and removes
/// it afterwards.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ssh {
    program: Option<PathBuf>,
    timeout: Duration,
}

impl Default for Ssh {
    fn default() -> Self {
        Self::new()
    }
}

impl Ssh {
    /// It sends the running program, which must then be `certspan`.
    pub fn new() -> Self {
        Self {
            program: None,
            timeout: Duration::from_secs(10),
        }
    }

    /// The `certspan` command to send instead. It must be of this library's release.
    pub fn program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// How long a host may take to accept the connection; ten seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Refuses a host that `ssh` would take for an option.
    pub(crate) fn check(hosts: &[String]) -> Result<(), Error> {
        let refuse = |error: crate::base::name::NameError| Error::argument(error.cause, error.help);
        (hosts.iter()).try_for_each(|host| check_ssh_host(host).map(drop).map_err(refuse))
    }

    /// The same agent on this host, with no `ssh`.
    pub(crate) fn here(&self) -> io::Result<Connection> {
        let mut command = Command::new(self.path()?);
        command.arg("agent");
        Connection::of_command(command)
    }

    fn path(&self) -> io::Result<PathBuf> {
        self.program.clone().map_or_else(std::env::current_exe, Ok)
    }

    fn spawn(&self, host: &str) -> io::Result<Connection> {
        let program = self.path()?;
        let failed = |action, path| move |error| io::Error::other(Error::io(action, path)(error));
        let size = program.metadata().map_err(failed("read", &program))?.len();
        let seconds = self.timeout.as_secs().max(1);
        let mut command = Command::new("ssh");
        command
            .args(["-T", "-o", "BatchMode=yes"])
            .args(["-o", &format!("ConnectTimeout={seconds}")])
            .args(["-o", &format!("ServerAliveInterval={seconds}"), "--", host])
            .arg(format!(
                "sh -c '{}' sh {size} {}",
                SCRIPT.replace("\\\n", ""),
                env!("CARGO_PKG_VERSION")
            ));
        let connection = Connection::of_command(command).map_err(failed("run", "ssh".as_ref()))?;
        Ok(Connection {
            program: Some(program),
            ..connection
        })
    }
}

impl Transport for Ssh {
    fn connect<'a>(&'a self, host: &'a str) -> Connecting<'a> {
        Box::pin(async move { self.spawn(host) })
    }
}
