//! As much of an HTTP server as a scraper needs: one request a connection, within limits.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch::Receiver;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

/// The metrics, once a round has ended.
type Page = Receiver<Option<Arc<str>>>;

pub(super) async fn serve(listener: TcpListener, page: Page) -> Infallible {
    let (mut tasks, mut open) = (JoinSet::new(), Vec::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely, which passes.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS {
            // The oldest goes, so that idle connections cannot keep a scraper out.
            open.remove(0).abort();
        }
        open.push(tasks.spawn(timeout(PATIENCE, answer(stream, page.clone()))));
    }
}

async fn answer(mut stream: TcpStream, page: Page) -> io::Result<()> {
    let request = read_request(&mut stream).await?;
    let request = (request.as_ref()).map(|(method, path)| (method.as_str(), path.as_str()));
    let metrics = page.borrow().clone();
    let (status, body) = match (request, metrics.as_deref()) {
        (None, _) => ("400 Bad Request", "not an HTTP request\n"),
        (Some(("GET" | "HEAD", "/metrics" | "/healthz")), None) => {
            ("503 Service Unavailable", "the first round is under way\n")
        }
        (Some(("GET" | "HEAD", "/metrics")), Some(metrics)) => ("200 OK", metrics),
        (Some(("GET" | "HEAD", "/healthz")), _) => ("200 OK", "ok\n"),
        (Some(("GET" | "HEAD", _)), _) => ("404 Not Found", "try /metrics or /healthz\n"),
        _ => ("405 Method Not Allowed", "use GET\n"),
    };
    let mut reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    if !matches!(request, Some(("HEAD", _))) {
        reply += body;
    }
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await
}

/// The method, and the path without its query.
async fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut head, mut stream) = (Vec::new(), stream.take(LONGEST_HEAD));
    while stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&head) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|path| path.split('?').next());
                let both = request.method.zip(path);
                return Ok(both.map(|(method, path)| (method.into(), path.into())));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
