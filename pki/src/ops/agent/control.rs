//! Starting, restarting and stopping a server, the way that it is run.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::Trouble;
use super::daemons::KUBELET;
use super::home::Home;
use super::proof::health_address;
use super::requests::Restart;
use crate::base::text::{self, join, shell_word};
use crate::base::timestamp::describe_span;
use crate::model::servers::{Runner, Server};

/// systemctl is not asked to wait, since a member is ready only once it has a quorum.
const SYSTEMCTL: Duration = Duration::from_secs(60);

impl Home<'_> {
    pub(super) async fn restart(&self, Restart { daemon, limit }: &Restart) -> Result<(), Trouble> {
        let commands = &self.blueprint.cluster.deploy.restart;
        if let Some((_, command)) = commands.iter().find(|(name, _)| name == daemon) {
            return run(&["sh", "-c", command], *limit)
                .await
                .map_err(|why| format!("the restart command of {daemon} {why}").into());
        }
        let survey = self.survey()?;
        let unknown = || format!("no way to restart {daemon} is known");
        let server = self.server(&survey, daemon).ok_or_else(unknown)?;
        let kubelet = survey
            .servers
            .iter()
            .find(|own| own.program.name == KUBELET);
        match (
            &server.runner,
            &server.process,
            kubelet.map(|own| &own.runner),
        ) {
            (Runner::Unit(unit), process, _) => restart_unit(unit, process.is_some()).await,
            (Runner::StaticPod, Some(process), _) => end(server, process.id).await,
            // A new kubelet has forgotten how long it meant to back off.
            (Runner::StaticPod, None, Some(Runner::Unit(unit))) => restart_unit(unit, true).await,
            (Runner::StaticPod, None, _) => Ok(()),
            _ => Err(unknown().into()),
        }
    }

    pub(super) async fn stop(&self, daemon: &str) -> Result<bool, Trouble> {
        let survey = self.survey()?;
        let Some(Runner::Unit(unit)) = self.server(&survey, daemon).map(|server| &server.runner)
        else {
            return Ok(false);
        };
        systemctl(&["stop", "--no-block", "--", unit])
            .await
            .map(|()| true)
    }
}

async fn restart_unit(unit: &str, is_running: bool) -> Result<(), Trouble> {
    systemctl(&["daemon-reload"]).await?;
    // This fails for a unit that has never been loaded.
    let _ = systemctl(&["reset-failed", "--", unit]).await;
    let verb = if is_running { "restart" } else { "start" };
    systemctl(&[verb, "--no-block", "--", unit]).await
}

/// Ends a static pod's process as the kubelet would. The kubelet then starts it again.
async fn end(server: &Server, id: u32) -> Result<(), Trouble> {
    const GRACE: Duration = Duration::from_secs(30);
    /// An API server that has closed its port waits a minute for watches that never end.
    const DRAINING: Duration = Duration::from_secs(3);
    let id = Pid::from_raw(id.try_into().unwrap_or_default()).ok_or("it has no process")?;
    let _ = kill_process(id, Signal::TERM);
    let mut deadline = Instant::now() + GRACE;
    while test_kill_process(id).is_ok() {
        if let Some(address) = health_address(server)
            && tokio::net::TcpStream::connect(address).await.is_err()
        {
            deadline = deadline.min(Instant::now() + DRAINING);
        }
        if Instant::now() > deadline {
            let _ = kill_process(id, Signal::KILL);
            break;
        }
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

async fn systemctl(words: &[&str]) -> Result<(), Trouble> {
    let words = [&["systemctl"], words].concat();
    let shown = || join(words.iter().map(|word| shell_word(word)), " ");
    Ok(run(&words, SYSTEMCTL)
        .await
        .map_err(|why| format!("`{}` {why}", shown()))?)
}

/// Its output goes to a file, since a server that it leaves running would hold a pipe open.
async fn run(words: &[&str], limit: Duration) -> Result<(), String> {
    let start = || {
        let output = tempfile::NamedTempFile::new()?;
        let child = Command::new(words[0])
            .args(&words[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(output.reopen()?)
            .process_group(0)
            .spawn()?;
        Ok::<_, std::io::Error>((child, output))
    };
    let (mut child, output) = start().map_err(|error| format!("cannot be run: {error}"))?;
    let why = match timeout(limit, child.wait()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => format!("failed, with {status}"),
        Ok(Err(error)) => format!("failed: {error}"),
        Err(_) => {
            let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
            group.map(|group| kill_process_group(group, Signal::KILL));
            format!("did not end in {}", describe_span(limit))
        }
    };
    let said = crate::io::store::read::regular(output.path(), 1 << 20);
    let said = said
        .map(|file| text::decode(file.bytes()).into_owned())
        .unwrap_or_default();
    let last = said
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or_default();
    Err(format!(
        "{why}\n{}",
        String::from_iter(last.chars().take(300))
    ))
}
