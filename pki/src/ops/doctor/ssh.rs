//! Having other hosts look at themselves, through the system's `ssh`.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::task::JoinSet;

use super::Doctor;
use super::snapshot::Snapshot;
use crate::base::error::Error;
use crate::base::groups::distinct;
use crate::base::name::Hostname;
use crate::base::progress::Stage;
use crate::base::timestamp::{Timestamp, describe_span};
use crate::judge::Judge;
use crate::judge::clock_skew::{self, Reading};
use crate::report::{Code, Finding};

/// It takes the program on standard input, and the dials' timeout as its one argument. Some hosts
/// run nothing from `/tmp`. It has no single quote, so that any login shell passes it on whole.
const SCRIPT: &str = r#"d=; trap "rm -rf \"\$d\"" EXIT; trap "exit 1" HUP INT TERM PIPE; \
for top in "${TMPDIR:-/tmp}" /var/tmp /dev/shm "$HOME"; do \
d=$(mktemp -d "$top/certspan.XXXXXX" 2>/dev/null) || continue; \
echo exit > "$d/certspan" && chmod 700 "$d/certspan" && "$d/certspan" 2>/dev/null && break; rm -rf "$d"; d=; done; \
[ -n "$d" ] && cat > "$d/certspan" || { echo "no temporary folder has room for a program, and lets it run" >&2; exit 90; }; \
why=$("$d/certspan" --version 2>&1) || { echo "$(uname -sm): $why" | tr "\n" " " >&2; exit 91; }; \
root=; [ "$(id -u)" = 0 ] || ! sudo -n "$d/certspan" --version >/dev/null 2>&1 || root="sudo -n"; \
$root "$d/certspan" doctor --collect --timeout "$1""#;

/// Comes before the reply, since a login may print anything.
const MARK: &str = "certspan-snapshot ";
const MAX_REPLY_BYTES: u64 = 32 << 20;
const AT_ONCE: usize = 64;

pub(super) fn encode(snapshot: &Snapshot) -> String {
    format!(
        "\n{MARK}{}\n",
        serde_json::to_string(snapshot).unwrap_or_default()
    )
}

/// A host that gives no snapshot is a finding.
pub(super) async fn collect(
    options: &Doctor,
    judge: &mut Judge<'_>,
) -> Result<Vec<Snapshot>, Error> {
    let hosts = distinct(&options.hosts);
    if let Some(host) = hosts.iter().find(|host| {
        host.is_empty()
            || host.starts_with('-')
            || host.contains(|c: char| c.is_whitespace() || c.is_control())
    }) {
        return Err(Error::argument(
            format!("{host:?} is no host"),
            "write it as you would for ssh, like admin@10.1.0.11; options go in ssh's own configuration",
        ));
    }
    let program = (options.program.clone())
        .or_else(|| std::env::current_exe().ok())
        .unwrap_or_default();
    let began = Timestamp::now();
    let stage = Stage::begin("asking the hosts", hosts.len());
    let (mut waiting, mut running, mut replies) =
        (hosts.iter().enumerate(), JoinSet::new(), Vec::new());
    loop {
        for (index, host) in waiting.by_ref().take(AT_ONCE - running.len()) {
            let asking = ask((*host).clone(), program.clone(), options.timeout);
            running.spawn(async move { (index, asking.await, Timestamp::now()) });
        }
        let Some(Ok((index, reply, time))) = running.join_next().await else {
            break;
        };
        replies.push(stage.step((index, reply?, time)));
    }
    replies.sort_by_key(|(index, ..)| *index);

    let (mut names, mut all) = (HashSet::new(), Vec::<Snapshot>::new());
    for (index, reply, time) in replies {
        let host = hosts[index];
        match reply {
            Ok(snapshot) if all.iter().any(|known| is_same_host(known, &snapshot)) => {
                judge.skip(host, "it is a host that was named already")
            }
            Ok(mut snapshot) => {
                let own = snapshot
                    .found
                    .nodes
                    .first()
                    .and_then(|node| Hostname::parse(&node.name).ok());
                let name = own
                    .map(|own| own.to_string())
                    .filter(|own| names.insert(own.clone()))
                    .unwrap_or(host.clone());
                let reading = Reading {
                    before: began,
                    theirs: snapshot.clock,
                    after: time,
                };
                clock_skew::check("this host", &name, &[reading])
                    .map(|finding| judge.state(finding));
                if snapshot.is_empty() {
                    let why = if snapshot.is_root {
                        ""
                    } else {
                        ", but `sudo -n` was refused there"
                    };
                    let finding = Finding::warning(
                        Code::Unreachable,
                        format!("no server was found on {host}{why}"),
                    );
                    judge.state(
                        finding
                            .about([host])
                            .fix("check the host's name, and that the user may `sudo -n`"),
                    );
                }
                snapshot.label(&name);
                all.push(snapshot);
            }
            Err(finding) => drop(judge.state(finding.about([host]))),
        }
    }
    Ok(all)
}

fn is_same_host(one: &Snapshot, other: &Snapshot) -> bool {
    let addresses = |snapshot: &Snapshot| {
        snapshot
            .found
            .nodes
            .first()
            .map(|node| node.addresses.clone())
    };
    addresses(one) == addresses(other)
}

/// Fails only if `ssh` cannot be run here.
async fn ask(
    host: String,
    program: PathBuf,
    timeout: Duration,
) -> Result<Result<Snapshot, Finding>, Error> {
    // Sending the program takes most of it, on a slow line.
    let limit = Duration::from_secs(120) + 10 * timeout;
    let connect = (2 * timeout).as_secs().max(5);
    let mut child = Command::new("ssh")
        .args([
            "-T",
            "-o",
            "BatchMode=yes",
            "-o",
            &format!("ConnectTimeout={connect}"),
        ])
        .args(["-o", &format!("ServerAliveInterval={connect}"), "--", &host])
        .arg(format!(
            "sh -c '{}' sh {}ms",
            SCRIPT.replace("\\\n", ""),
            timeout.as_millis()
        ))
        .stdin(File::open(&program).map_err(Error::io("read", &program))?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(Error::io("run", Path::new("ssh")))?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let (out, err) = (child.stdout.take(), child.stderr.take());
    let finish = async {
        let (mut out, mut err) = (out?.take(MAX_REPLY_BYTES + 1), err?.take(MAX_REPLY_BYTES));
        let reply = async {
            let length = out.read_to_end(&mut stdout).await?;
            (length as u64 <= MAX_REPLY_BYTES)
                .then_some(())
                .ok_or(std::io::Error::from(std::io::ErrorKind::FileTooLarge))
        };
        tokio::try_join!(reply, err.read_to_end(&mut stderr)).ok()?;
        child.wait().await.ok()?.code()
    };
    let status = tokio::time::timeout(limit, finish).await;
    let failure = |what: &str, fix: &str| {
        let said = String::from_utf8_lossy(&stderr);
        let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
        let finding = Finding::error(Code::Unreachable, format!("{host} {what}")).fix(fix);
        let last = lines.iter().skip(lines.len().saturating_sub(3));
        last.fold(finding, |finding, line| {
            finding.detail(String::from_iter(line.chars().take(300)))
        })
    };
    const BY_HAND: &str = "run `certspan doctor` on the host itself";
    Ok(Err(match status {
        Ok(Some(0)) => match decode(&stdout) {
            Ok(snapshot) => return Ok(Ok(snapshot)),
            Err(why) => failure(
                &format!("sent a reply that cannot be read: {why}"),
                &format!("see that its login runs the command that it is given, or {BY_HAND}"),
            ),
        },
        Ok(Some(255)) => failure(
            "does not answer over SSH",
            "have ssh reach it with no prompt: with a key or an agent, and with its host key known",
        ),
        Ok(Some(90 | 91)) => failure(
            "cannot run this certspan",
            &format!("use a build for that system, or install one there and {BY_HAND}"),
        ),
        Ok(None) if stdout.len() as u64 > MAX_REPLY_BYTES => {
            failure("sent more than the limit of 32 MiB", BY_HAND)
        }
        Ok(_) => failure("could not look at itself", BY_HAND),
        Err(_) => failure(
            &format!("did not finish in {}", describe_span(limit)),
            BY_HAND,
        ),
    }))
}

/// The parser's own message could quote what was sent.
pub(crate) fn decode(reply: &[u8]) -> Result<Snapshot, &'static str> {
    let line = crate::base::text::lines(reply).find_map(|line| line.strip_prefix(MARK.as_bytes()));
    let snapshot: Snapshot = serde_json::from_slice(line.ok_or("it holds no snapshot")?)
        .map_err(|_| "it is garbled, or cut short")?;
    match &snapshot.found.nodes[..] {
        [node] if node.servers.len() <= 1_000 => Ok(snapshot),
        _ => Err("it is not of one host"),
    }
}
