//! The metrics server: one request a connection, within limits.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, http};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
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
        let page = page.clone();
        let service = service_fn(move |request| {
            let metrics = page.borrow().clone();
            ready(answer(
                request.method().as_str(),
                request.uri().path(),
                metrics.as_deref(),
            ))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(LONGEST_HEAD)
            .serve_connection(TokioIo::new(stream), service);
        open.push(tasks.spawn(timeout(TIMEOUT, connection)));
    }
}

fn answer(method: &str, path: &str, metrics: Option<&str>) -> http::Result<Response<String>> {
    let (status, body) = match (path, metrics) {
        _ if !matches!(method, "GET" | "HEAD") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n"),
        ("/metrics" | "/healthz", None) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the first round is under way\n",
        ),
        ("/metrics", Some(metrics)) => (StatusCode::OK, metrics),
        ("/healthz", _) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::NOT_FOUND, "try /metrics or /healthz\n"),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .header(ALLOW, "GET, HEAD")
        .body(body.to_owned())
}

const MOST_CONNECTIONS: usize = 64;
const LONGEST_HEAD: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);
