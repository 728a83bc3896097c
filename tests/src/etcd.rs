//! A real etcd member on a lab's host.

use std::ffi::OsStr;
use std::path::Path;

use crate::{Command, Host, Process, Scratch, eventually};

/// An etcd process, killed on drop.
pub struct Etcd {
    process: Process,
    command: Command,
    _data: Scratch,
}

impl Etcd {
    /// Starts etcd in `folder`, from the `etcd.env` there and an empty data folder. It does not
    /// wait, since a member is not ready before a quorum has started.
    #[track_caller]
    pub fn start(host: &Host, folder: impl AsRef<Path>) -> Self {
        Self::start_with(host, folder, [("", ""); 0])
    }

    /// The same, with further variables. Those in `etcd.env` win.
    #[track_caller]
    pub fn start_with(
        host: &Host,
        folder: impl AsRef<Path>,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let command = host.command("etcd").env_file("etcd.env").dir(folder);
        Self::run(host, command.envs(variables))
    }

    /// Like [`Self::start`], with etcd 3.4. The test must need `etcd-3.4`.
    #[track_caller]
    pub fn start_3_4(host: &Host, folder: impl AsRef<Path>) -> Self {
        let command = host.command("etcd-3.4").env_file("etcd.env");
        Self::run(host, command.dir(folder))
    }

    /// Starts any etcd `command`, on an empty data folder.
    #[track_caller]
    pub fn run(host: &Host, command: Command) -> Self {
        let data = Scratch::new();
        let command = command.env("ETCD_DATA_DIR", data.path(host.name()));
        Self {
            process: command.spawn(),
            command,
            _data: data,
        }
    }

    /// Waits until it has joined a quorum and serves clients.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("etcd is ready", || {
            assert!(self.process.is_running(), "etcd has exited");
            let is_ready = self.log().contains("ready to serve client requests");
            is_ready.then_some(()).ok_or("it has found no quorum")
        });
    }

    /// Stops it as a service manager would, keeping its data.
    #[track_caller]
    pub fn stop(&mut self) {
        // A member that has never had a quorum ignores SIGTERM.
        if self.log().contains("ready to serve client requests") {
            self.process.terminate();
        } else {
            self.process.kill();
        }
    }

    /// Stops it if it runs, and starts it on the same data with a new log. It reads `etcd.env`
    /// again, and does not wait.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.process = self.command.spawn();
    }

    /// What it has logged since it was last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.process.wait_for_log(text);
    }

    /// The lines of its log about connections that it refused.
    pub fn rejections(&self) -> Vec<String> {
        (self.log().lines())
            .filter(|line| line.contains("rejected connection"))
            .map(str::to_owned)
            .collect()
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}
