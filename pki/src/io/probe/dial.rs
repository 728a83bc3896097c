//! One TLS connection, taken as far as proof that the server accepted us.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, InvalidMessage};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::http;
use super::tls::{Credential, Recorder};
use crate::base::name::Host;
use crate::base::progress::Stage;
use crate::model::observation::{Alert, Ending, Observation};
use crate::model::profile::{Protocol, Service};

#[derive(Clone, Debug)]
pub(crate) struct Dial {
    /// A name is sent as SNI, and an address is not, as in Go.
    pub(crate) host: Host,
    pub(crate) address: SocketAddr,
    pub(crate) credential: Option<Credential>,
    /// Sent after the handshake, which alone proves nothing.
    request: Vec<u8>,
    /// The application protocols to offer; none but in a rehearsal.
    pub(crate) protocols: Vec<Vec<u8>>,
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
        let mut dial = Self {
            host,
            address,
            credential,
            request: Vec::new(),
            protocols: Vec::new(),
        };
        if service.is_some_and(|service| service.protocol == Protocol::Tls) {
            dial.request = probe.unwrap_or_default().into();
            return dial;
        }
        dial.asking(&format!("GET {}", probe.unwrap_or("/version")))
    }

    /// Makes this HTTP request, like `GET /members`, with no body.
    pub(crate) fn asking(mut self, request: &str) -> Self {
        const HEADERS: &str = "User-Agent: certspan\r\nContent-Length: 0\r\nConnection: close";
        let host = self.host.with_port(self.address.port());
        self.request = format!("{request} HTTP/1.1\r\nHost: {host}\r\n{HEADERS}\r\n\r\n").into();
        self
    }
}

/// As many as the limit on open files allows.
pub(crate) fn dials_at_once() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    files.saturating_sub(SPARE_FILES).clamp(1, MOST_AT_ONCE) as usize
}

/// Makes all the dials at once, as far as the limit on open files allows. Dropping it ends them.
pub(crate) async fn dial_all(dials: Vec<Dial>, timeout: Duration) -> Vec<Observation> {
    let at_once = dials_at_once();
    let lost = Observation {
        ending: Ending::NotDialled("the dial was cancelled".into()),
        ..Observation::default()
    };
    let mut observations = vec![lost; dials.len()];
    let stage = Stage::begin("dialling", dials.len());
    let (mut waiting, mut running) = (dials.into_iter().enumerate(), JoinSet::new());
    loop {
        for (index, next) in waiting.by_ref().take(at_once - running.len()) {
            running.spawn(async move { (index, dial(next, timeout).await) });
        }
        match running.join_next().await {
            Some(Ok((index, observation))) => observations[index] = stage.step(observation),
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
        Ok(Err(error)) => return unconnected(Ending::NoConnection(error.kind())),
        Err(_) => return unconnected(Ending::NoConnection(io::ErrorKind::TimedOut)),
    };
    let _ = stream.set_nodelay(true);
    let source = stream
        .local_addr()
        .ok()
        .map(|local| local.ip().to_canonical());
    let recorder = Recorder::new(dial.credential.clone());
    let mut observation = Observation {
        source,
        ..Observation::default()
    };
    let ending = converse(stream, &dial, &recorder, deadline, &mut observation).await;
    tracing::debug!(address = %dial.address, ?ending, "dialled");
    let seen = recorder.seen().clone();
    Observation {
        chain: seen.chain,
        asked_for: seen.asked_for,
        tls: seen.tls,
        ending,
        ..observation
    }
}

async fn converse(
    stream: TcpStream,
    dial: &Dial,
    recorder: &Arc<Recorder>,
    deadline: Instant,
    seen: &mut Observation,
) -> Ending {
    let connector = match recorder.config() {
        Ok(mut config) => {
            config.alpn_protocols.clone_from(&dial.protocols);
            TlsConnector::from(Arc::new(config))
        }
        Err(error) => return Ending::NotDialled(error.to_string()),
    };
    let name = ServerName::try_from(dial.host.to_string()).unwrap_or(dial.address.ip().into());
    let mut tls = match timeout_at(deadline, connector.connect(name, stream)).await {
        Ok(Ok(tls)) => tls,
        Ok(Err(error)) => return classify(&error).unwrap_or(Ending::ClosedInHandshake),
        Err(_) => return Ending::HandshakeStalled,
    };
    seen.protocol = tls.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
    let exchange = async {
        // If the server has already hung up, its alert is still there to be read.
        let _ = tls.write_all(&dial.request).await;
        let _ = tls.flush().await;
        let reply = http::read(&mut tls).await;
        let _ = tls.shutdown().await;
        reply
    };
    match timeout_at(deadline, exchange).await {
        Ok(Ok((ending, reply))) => {
            seen.reply = reply;
            ending
        }
        Ok(Err(error)) => classify(&error).unwrap_or(Ending::ClosedAfterHandshake),
        // With nothing asked, silence is all that an accepted client hears.
        Err(_) if dial.request.is_empty() => Ending::Answered(None),
        Err(_) => Ending::ReplyStalled,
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
