//! One TLS connection, taken as far as proof that the server accepted us.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, InvalidMessage};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::tls::{Credential, Recorder};
use crate::name::Host;
use crate::observation::{Alert, Ending, Observation};
use crate::profile::{Protocol, Service};

#[derive(Clone, Debug)]
pub(crate) struct Dial {
    /// A name is sent as SNI, and an address is not, as in Go.
    pub(crate) host: Host,
    pub(crate) address: SocketAddr,
    pub(crate) credential: Option<Credential>,
    /// Sent after the handshake, which alone proves nothing.
    request: Vec<u8>,
}

impl Dial {
    /// Without a `service`, it asks as one would ask etcd.
    pub(crate) fn new(
        host: Host,
        address: SocketAddr,
        service: Option<&Service>,
        credential: Option<Credential>,
    ) -> Self {
        let probe = service.and_then(|service| service.probe.as_deref());
        let request = match service.map(|service| service.protocol) {
            Some(Protocol::Tls) => probe.unwrap_or_default().to_owned(),
            _ => format!(
                "GET {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: certspan\r\nConnection: close\r\n\r\n",
                probe.unwrap_or("/version"),
                host.with_port(address.port())
            ),
        };
        Self {
            host,
            address,
            credential,
            request: request.into_bytes(),
        }
    }
}

/// Makes all the dials at once, as far as the limit on open files allows. Dropping it ends them.
pub(crate) async fn dial_all(dials: Vec<Dial>, timeout: Duration) -> Vec<Observation> {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let at_once = (files.saturating_sub(SPARE_FILES).clamp(1, MOST_AT_ONCE)) as usize;
    let lost = Observation {
        ending: Ending::NotDialled("the dial was cancelled".into()),
        ..Observation::default()
    };
    let mut observations = vec![lost; dials.len()];
    let (mut waiting, mut running) = (dials.into_iter().enumerate(), JoinSet::new());
    loop {
        for (index, next) in waiting.by_ref().take(at_once - running.len()) {
            running.spawn(async move { (index, dial(next, timeout).await) });
        }
        match running.join_next().await {
            Some(Ok((index, observation))) => observations[index] = observation,
            Some(Err(_)) => {}
            None => return observations,
        }
    }
}

async fn dial(dial: Dial, timeout: Duration) -> Observation {
    let deadline = Instant::now() + timeout;
    let unconnected = |ending| Observation {
        ending,
        ..Observation::default()
    };
    let stream = match timeout_at(deadline, TcpStream::connect(dial.address)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error))
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE)
            ) =>
        {
            return unconnected(Ending::NotDialled(error.to_string()));
        }
        Ok(Err(error)) => return unconnected(Ending::NoConnection(error.kind().to_string())),
        Err(_) => return unconnected(Ending::NoConnection("timed out".into())),
    };
    let _ = stream.set_nodelay(true);
    let source = stream
        .local_addr()
        .ok()
        .map(|local| local.ip().to_canonical());
    let recorder = Recorder::new(dial.credential.clone());
    let ending = converse(stream, &dial, &recorder, deadline).await;
    tracing::debug!(address = %dial.address, ?ending, "dialled");
    let seen = recorder.seen().clone();
    Observation {
        source,
        chain: seen.chain,
        asked_for: seen.asked_for,
        tls: seen.tls,
        ending,
    }
}

async fn converse(
    stream: TcpStream,
    dial: &Dial,
    recorder: &Arc<Recorder>,
    deadline: Instant,
) -> Ending {
    let connector = match recorder.config() {
        Ok(config) => TlsConnector::from(Arc::new(config)),
        Err(error) => return Ending::NotDialled(error.to_string()),
    };
    let name = ServerName::try_from(dial.host.to_string()).unwrap_or(dial.address.ip().into());
    let mut tls = match timeout_at(deadline, connector.connect(name, stream)).await {
        Ok(Ok(tls)) => tls,
        Ok(Err(error)) => return classify(&error).unwrap_or(Ending::ClosedInHandshake),
        Err(_) => return Ending::HandshakeStalled,
    };
    let exchange = async {
        // If the server has already hung up, its alert is still there to be read.
        let _ = tls.write_all(&dial.request).await;
        let _ = tls.flush().await;
        let reply = read_status(&mut tls).await;
        let _ = tls.shutdown().await;
        reply
    };
    match timeout_at(deadline, exchange).await {
        Ok(Ok(status)) => Ending::Answered(status),
        Ok(Err(error)) => classify(&error).unwrap_or(Ending::ClosedAfterHandshake),
        // With nothing asked, silence is all that an accepted client hears.
        Err(_) if dial.request.is_empty() => Ending::Answered(None),
        Err(_) => Ending::ReplyStalled,
    }
}

/// The HTTP status, or none for a reply in another protocol.
async fn read_status(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<u16>> {
    let mut reply = Vec::with_capacity(1024);
    loop {
        if stream.read_buf(&mut reply).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut response = httparse::Response::new(&mut []);
        let is_partial = response
            .parse(&reply)
            .is_ok_and(|status| status.is_partial());
        if response.code.is_some() || !is_partial || reply.len() > 1024 {
            return Ok(response.code);
        }
    }
}

/// None if the connection simply ended.
fn classify(error: &io::Error) -> Option<Ending> {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage as Invalid};
    Some(match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        AlertReceived(alert) => Ending::Alert(Alert((*alert).into())),
        InvalidCertificate(CertificateError::BadSignature) => Ending::BadSignature,
        InvalidCertificate(_) => Ending::Unparsable,
        Invalid(
            InvalidMessage::HandshakePayloadTooLarge | InvalidMessage::CertificatePayloadTooLarge,
        ) => Ending::ChainTooLarge,
        Invalid(InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion) => {
            Ending::NotTls
        }
        other => Ending::Failed(other.to_string()),
    })
}

/// For the resolver, the runtime and the caller.
const SPARE_FILES: u64 = 96;
/// More would spend each other's timeouts waiting for a core.
const MOST_AT_ONCE: u64 = 256;
