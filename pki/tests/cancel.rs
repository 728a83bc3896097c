//! Dropping a future of the library leaves no socket open.
#![cfg(feature = "net")]

use std::future::pending;
use std::time::Duration;

use certspan::{Validation, Watch};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_cancelled_validation_hangs_up() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", silent.local_addr().unwrap());
    let task = tokio::spawn(async { Validation::of_urls([url]).timeout(HOUR).run().await });
    let (mut stream, _) = silent.accept().await.unwrap();
    stream.read_u8().await.unwrap();

    task.abort();
    let mut rest = Vec::new();
    let end = timeout(Duration::from_secs(60), stream.read_to_end(&mut rest));
    assert!(end.await.is_ok(), "the dial outlived its future");
}

#[tokio::test]
async fn a_cancelled_watch_frees_its_port() {
    let watch = Watch::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let address = watch.address();
    let task = tokio::spawn(watch.run(HOUR, pending, |_| {}));
    assert!(TcpStream::connect(address).await.is_ok());

    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert!(TcpStream::connect(address).await.is_err());
}
