//! Reaching other hosts. Each runs certspan's agent, and answers requests on one stream.

mod session;
mod ssh;

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

pub(crate) use session::{HELLO, SILENCE, Session, read_line};
pub use ssh::Ssh;

/// A way to the hosts. [`Ssh`] is one; an installer can bring its own.
pub trait Transport: Send + Sync {
    /// Starts an agent as root on `host`, which is a node's `ssh` value or else its name. The agent
    /// is `certspan agent` of this release, or any program that calls [`serve`](crate::serve).
    ///
    /// Private keys cross the connection, so it must be secret, and lead to that very host.
    fn connect<'a>(&'a self, host: &'a str) -> Connecting<'a>;
}

/// What [`Transport::connect`] returns: `Box::pin(async move { ... })`.
pub type Connecting<'a> = Pin<Box<dyn Future<Output = io::Result<Connection>> + Send + 'a>>;

/// The output and the input of one host's agent.
pub struct Connection {
    output: Box<dyn AsyncRead + Send + Unpin>,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    /// The process that carries it, and what that writes to standard error.
    carrier: Option<(Child, JoinHandle<Vec<u8>>)>,
    /// To send, if the host asks for it.
    program: Option<PathBuf>,
}

impl Connection {
    /// Over any two streams. Dropping `input` must end the agent's input.
    pub fn new(
        output: impl AsyncRead + Send + Unpin + 'static,
        input: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self {
            output: Box::new(output),
            input: Box::new(input),
            carrier: None,
            program: None,
        }
    }

    /// Over the standard input and output of `command`, which this starts. If it fails, the end
    /// of its standard error goes into the finding.
    pub fn of_command(command: std::process::Command) -> io::Result<Self> {
        let mut child = Command::from(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let ((input, output), errors) =
            (pipes.zip(child.stderr.take())).ok_or(io::ErrorKind::BrokenPipe)?;
        let errors = tokio::spawn(async {
            let mut said = Vec::new();
            let _ = errors.take(1 << 20).read_to_end(&mut said).await;
            said
        });
        Ok(Self {
            carrier: Some((child, errors)),
            ..Self::new(output, input)
        })
    }
}

/// One thing that an agent can be asked. It is sent as its name and its JSON, on one line.
pub(crate) trait Request: Serialize + DeserializeOwned + Sync {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Declares each request's name and reply.
macro_rules! requests {
    ($($request:ty = $name:literal -> $reply:ty;)*) => {$(
        impl $crate::io::remote::Request for $request {
            const NAME: &'static str = $name;
            type Reply = $reply;
        }
    )*};
}
pub(crate) use requests;
