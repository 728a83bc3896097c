//! Asking one host's agent, a request at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::ssh::SEND;
use super::{Connection, Request};
use crate::base::timestamp::describe_span;
use crate::report::{Code, Finding};

/// An agent's first line. A login may print anything before it.
pub(crate) const HELLO: &str = concat!("certspan-agent ", env!("CARGO_PKG_VERSION"));
/// An agent that hears nothing for this long ends, and so frees its lock.
pub(crate) const SILENCE: Duration = Duration::from_secs(300);
const MAX_LINE_BYTES: u64 = 32 << 20;
/// Sending the program takes most of it, on a slow line.
const START: Duration = Duration::from_secs(180);

type Input = Arc<Mutex<Box<dyn AsyncWrite + Send + Unpin>>>;

pub(crate) struct Session {
    /// What findings call the host.
    name: String,
    line: Mutex<Result<Line, Box<Finding>>>,
}

struct Line {
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    input: Input,
    carrier: Option<(Child, JoinHandle<Vec<u8>>)>,
    keepalive: Option<JoinHandle<()>>,
}

/// Why a line is of no further use.
enum Break {
    Ended,
    Garbled,
    TooLong,
    Slow(Duration),
}

impl Session {
    pub(crate) async fn open(
        name: &str,
        connection: io::Result<Connection>,
    ) -> Result<Self, Box<Finding>> {
        let connection = connection.map_err(|error| {
            lost(name, "cannot be reached", "mend that, and run this again")
                .detail(error.to_string())
        })?;
        let mut line = Line {
            output: BufReader::new(connection.output),
            input: Arc::new(Mutex::new(connection.input)),
            carrier: connection.carrier,
            keepalive: None,
        };
        let greeted = timeout(START, line.greet(connection.program)).await;
        if let Err(cause) = greeted.unwrap_or(Err(Break::Slow(START))) {
            return Err(line.explain(name, cause, false).await);
        }
        line.keepalive = Some(tokio::spawn(keep_alive(Arc::clone(&line.input))));
        Ok(Self {
            name: name.to_owned(),
            line: Mutex::new(Ok(line)),
        })
    }

    /// `limit` is how long the host may take. After that the session is over.
    pub(crate) async fn ask<R: Request>(
        &self,
        request: &R,
        limit: Duration,
    ) -> Result<R::Reply, Box<Finding>> {
        let mut held = self.line.lock().await;
        let line = held.as_mut().map_err(|finding| finding.clone())?;
        let reply = timeout(limit, line.exchange(request)).await;
        match reply.unwrap_or(Err(Break::Slow(limit))) {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(why)) => {
                let mut lines = why.lines().map(str::trim);
                let headline = format!("on {}, {}", self.name, lines.next().unwrap_or_default());
                let finding = Finding::error(Code::StepFailed, headline).about([&self.name]);
                Err(lines
                    .fold(finding, Finding::detail)
                    .fix("mend that, and run this again")
                    .into())
            }
            Err(cause) => {
                let finding = line.explain(&self.name, cause, true).await;
                *held = Err(finding.clone());
                Err(finding)
            }
        }
    }

    /// Waits until the host has cleared up.
    pub(crate) async fn close(self) {
        let Ok(mut line) = self.line.into_inner() else {
            return;
        };
        let _ = timeout(Duration::from_secs(5), async {
            line.end_input().await;
            match &mut line.carrier {
                Some((child, _)) => drop(child.wait().await),
                None => drop(read_line(&mut line.output).await),
            }
        })
        .await;
    }
}

impl Line {
    async fn greet(&mut self, mut program: Option<std::path::PathBuf>) -> Result<(), Break> {
        let mut heard = 0;
        while heard <= MAX_LINE_BYTES {
            let line = read_line(&mut self.output).await?;
            if line.trim_ascii() == HELLO.as_bytes() {
                return Ok(());
            }
            if let Some(path) = program.take_if(|_| line.trim_ascii() == SEND) {
                let file = tokio::fs::File::open(path).await?;
                let mut input = self.input.lock().await;
                tokio::io::copy_buf(&mut BufReader::with_capacity(1 << 20, file), &mut *input)
                    .await?;
                input.flush().await?;
            }
            // Each line counts for some, so that endless short ones end soon too.
            heard += line.len().max(1024) as u64;
        }
        Err(Break::TooLong)
    }

    /// The parser's message is dropped, since it could quote a key.
    async fn exchange<R: Request>(
        &mut self,
        request: &R,
    ) -> Result<Result<R::Reply, String>, Break> {
        let mut text = Zeroizing::new(format!("{} ", R::NAME).into_bytes());
        serde_json::to_writer(&mut *text, request).map_err(|_| Break::Garbled)?;
        text.push(b'\n');
        {
            let mut input = self.input.lock().await;
            input.write_all(&text).await?;
            input.flush().await?;
        }
        serde_json::from_slice(&read_line(&mut self.output).await?).map_err(|_| Break::Garbled)
    }

    async fn end_input(&mut self) {
        self.keepalive.take().inspect(|task| task.abort());
        let mut input = self.input.lock().await;
        let _ = input.shutdown().await;
        *input = Box::new(tokio::io::sink());
    }

    async fn explain(&mut self, name: &str, cause: Break, had_begun: bool) -> Box<Finding> {
        let ending = async {
            self.end_input().await;
            let (child, errors) = self
                .carrier
                .as_mut()
                .filter(|_| matches!(cause, Break::Ended))?;
            Some((child.wait().await.ok()?.code(), errors.await.ok()?))
        };
        let (status, said) =
            (timeout(Duration::from_secs(5), ending).await.ok().flatten()).unwrap_or_default();
        const LOGIN: &str = "see that its login runs the command that it is given";
        let finding = match (cause, status) {
            (Break::Slow(limit), _) => lost(
                name,
                &format!("gave no answer in {}", describe_span(limit)),
                "see what holds it up, and run this again",
            ),
            (Break::TooLong, _) => lost(name, "sent more than the limit of 32 MiB", LOGIN),
            (Break::Garbled, _) => lost(name, "sent a reply that is garbled, or cut short", LOGIN),
            (Break::Ended, _) if had_begun => lost(
                name,
                "dropped the connection",
                "run this again once it is back",
            ),
            (Break::Ended, Some(255)) => lost(
                name,
                "does not answer over SSH",
                "have ssh reach it with no prompt: with a key or an agent, and with its host key known",
            ),
            (Break::Ended, Some(90 | 91)) => lost(
                name,
                "cannot run this certspan",
                "use a build for that system, and see that it has room for it",
            ),
            (Break::Ended, _) => lost(name, "did not start this release's agent", LOGIN),
        };
        let said = String::from_utf8_lossy(&said);
        let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
        let last = lines.iter().skip(lines.len().saturating_sub(3));
        last.fold(finding, |finding, line| {
            finding.detail(String::from_iter(line.chars().take(300)))
        })
        .into()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.keepalive.take().inspect(|task| task.abort());
    }
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::FileTooLarge => Self::TooLong,
            io::ErrorKind::InvalidData => Self::Garbled,
            _ => Self::Ended,
        }
    }
}

/// One whole line, within the limit.
pub(crate) async fn read_line(
    stream: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut line = Zeroizing::new(Vec::new());
    let length = stream
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .await?;
    match line.last() {
        Some(b'\n') => Ok(line),
        None => Err(io::ErrorKind::UnexpectedEof.into()),
        _ if length as u64 == MAX_LINE_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn keep_alive(input: Input) {
    loop {
        tokio::time::sleep(SILENCE / 10).await;
        let mut input = input.lock().await;
        if input
            .write_all(b"\n")
            .await
            .and(input.flush().await)
            .is_err()
        {
            return;
        }
    }
}

fn lost(name: &str, what: &str, fix: &str) -> Finding {
    Finding::error(Code::Unreachable, format!("{name} {what}"))
        .about([name])
        .fix(fix)
}
