//! A started program, and how it ended.

use std::fmt;
use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::wait::pause;
use crate::{Report, Scratch, eventually};

/// A background process, killed on drop. If the test is failing, the end of its log is printed.
pub struct Process {
    child: Child,
    /// Once set, its id may be another process's.
    has_ended: bool,
    line: String,
    files: Scratch,
    started: Instant,
    limit: Duration,
}

impl Process {
    #[track_caller]
    pub(crate) fn start(mut command: Command, line: String, stdin: &[u8], limit: Duration) -> Self {
        let files = Scratch::new();
        let child = command
            .stdin(File::open(files.write("stdin", stdin)).unwrap())
            .stdout(File::create(files.path("stdout")).unwrap())
            .stderr(File::create(files.path("stderr")).unwrap())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {line}: {error}")),
            has_ended: false,
            line,
            files,
            started: Instant::now(),
            limit,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !self.has_ended && matches!(waitid(WaitId::Pid(self.pid()), peek), Ok(None))
    }

    /// Its standard output so far, then its standard error.
    pub fn log(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log holds {text:?}"), || {
            (self.log().contains(text).then_some(())).ok_or(&self.line)
        });
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let began = Instant::now();
        while self.is_running() {
            assert!(began.elapsed() < self.limit, "{} did not end", self.line);
            pause(began);
        }
        self.has_ended = true;
        Outcome {
            line: self.line.clone(),
            code: self.child.wait().unwrap().code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            elapsed: self.started.elapsed(),
        }
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> Outcome {
        if self.is_running() {
            kill_process(self.pid(), Signal::TERM).unwrap();
        }
        self.wait()
    }

    /// Sends SIGKILL, and waits.
    #[track_caller]
    pub fn kill(&mut self) -> Outcome {
        self.child.kill().unwrap();
        self.wait()
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.files.path(stream)).unwrap_or_default()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(25)..].join("\n");
            eprintln!("--- end of the log of {}\n{end}", self.line);
        }
    }
}

/// How a command ended. It displays as the command with all of its output.
#[derive(Clone)]
pub struct Outcome {
    line: String,
    /// The exit status; none if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn failure(self) -> Self {
        assert!(self.code != Some(0), "expected a failure\n{self}");
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}\n{self}");
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.holds(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.holds(text), "did not expect {text:?}\n{self}");
        self
    }

    pub fn holds(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Success as a `Result`, for [`eventually`].
    pub fn ok(self) -> Result<Self, Self> {
        match self.code {
            Some(0) => Ok(self),
            _ => Err(self),
        }
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    #[track_caller]
    pub fn report(self) -> Report {
        Report::new(self)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\n{}{}", self.line, self.stdout, self.stderr)?;
        match self.code {
            Some(code) => write!(f, "[exit {code}]"),
            None => write!(f, "[ended by a signal]"),
        }
    }
}
