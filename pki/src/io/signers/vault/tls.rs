//! TLS to Vault, judged as its own client judges it. webpki would refuse what Go accepts, such as
//! the self-signed certificate that `openssl req -x509` makes.

use std::fmt;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
    TransportAdapter,
};

use super::settings::{flag, variable};
use crate::base::error::Error;
use crate::base::timestamp::Timestamp;
use crate::io::file;
use crate::io::probe::{Credential, Recorder};
use crate::x509::crypto::KeyUriError;
use crate::x509::verify::{verify, verify_host};
use crate::x509::{Certificate, Purpose, read_certificates, read_key};

#[derive(Debug)]
pub(super) struct Tls {
    /// None for the system's.
    roots: Option<Vec<Certificate>>,
    credential: Option<Credential>,
    server_name: Option<String>,
    skips_verifying: bool,
}

/// Why the server's certificate was refused, in Go's words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Untrusted(String);

impl Tls {
    pub(super) fn from_environment() -> Result<Self, KeyUriError> {
        Ok(Self {
            roots: roots()?,
            credential: credential()?,
            server_name: variable("TLS_SERVER_NAME").map(|(name, _)| name),
            skips_verifying: flag("SKIP_VERIFY")?,
        })
    }

    fn judge(&self, chain: &[Certificate], host: &str) -> Result<(), String> {
        if self.skips_verifying {
            return Ok(());
        }
        verify_host(chain.first().ok_or("it presented no certificate")?, host)?;
        let roots = self.roots.clone().unwrap_or_else(|| {
            let system = rustls_native_certs::load_native_certs().certs.into_iter();
            system
                .filter_map(|der| Certificate::from_der(der.to_vec()).ok())
                .collect()
        });
        let verdict = verify(chain, &roots, Some(Purpose::Server), Timestamp::now());
        (verdict.faults.first()).map_or(Ok(()), |fault| Err(fault.logged_as.to_string()))
    }
}

impl<In: Transport> Connector<In> for Tls {
    type Out = Either<In, Stream>;

    /// Nothing is sent, least of all the token, before the server's certificate has passed.
    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let transport = match chained {
            Some(transport) if details.needs_tls() => transport,
            plain => return Ok(plain.map(Either::A)),
        };
        let dialled = details
            .uri
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let host = self.server_name.as_deref().unwrap_or(dialled);
        let untrusted = |why: String| ureq::Error::Other(Box::new(Untrusted(why)));
        let name = ServerName::try_from(host.to_owned()).map_err(|e| untrusted(e.to_string()))?;
        let recorder = Recorder::new(self.credential.clone());
        let mut connection = (recorder.config((true, true)))
            .and_then(|config| ClientConnection::new(Arc::new(config), name))
            .map_err(|error| ureq::Error::Other(Box::new(error)))?;
        let mut socket = TransportAdapter::new(transport.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        self.judge(&recorder.chain(), host).map_err(untrusted)?;
        let config = details.config;
        Ok(Some(Either::B(Stream {
            buffers: LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size()),
            stream: StreamOwned::new(connection, socket),
        })))
    }
}

pub(super) struct Stream {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

/// The first of the three variables that is set.
fn roots() -> Result<Option<Vec<Certificate>>, KeyUriError> {
    let in_file = |path: &Path| Ok::<_, Error>(read_certificates(&file::named(path)?).certificates);
    let (found, name) = if let Some((path, name)) = variable("CACERT") {
        (in_file(path.as_ref()), name)
    } else if let Some((text, name)) = variable("CACERT_BYTES") {
        (Ok(read_certificates(text.as_bytes()).certificates), name)
    } else if let Some((path, name)) = variable("CAPATH") {
        let files = walkdir::WalkDir::new(path)
            .follow_links(true)
            .into_iter()
            .flatten();
        let files = files.filter(|entry| entry.file_type().is_file());
        let all: Result<Vec<_>, _> = files.map(|entry| in_file(entry.path())).collect();
        (all.map(|all| all.concat()), name)
    } else {
        return Ok(None);
    };
    let cause = match found {
        Ok(roots) if !roots.is_empty() => return Ok(Some(roots)),
        Ok(_) => format!("{name} gives no certificate"),
        Err(error) => format!("{name}: {error}"),
    };
    Err(KeyUriError::new(
        cause,
        "give the CA of Vault's own certificate, in PEM",
    ))
}

fn credential() -> Result<Option<Credential>, KeyUriError> {
    let (certificate, key) = match (variable("CLIENT_CERT"), variable("CLIENT_KEY")) {
        (None, None) => return Ok(None),
        (Some((certificate, _)), Some((key, _))) => (certificate, key),
        _ => return Err(bad_credential("only one of the two is set")),
    };
    let read = |path: &str| file::named(path.as_ref()).map_err(bad_credential);
    let chain = read_certificates(&read(&certificate)?).certificates;
    let private = read_key(&read(&key)?).map_err(bad_credential)?.key;
    if chain.first().map(Certificate::public_key) != Some(private.public_key()) {
        return Err(bad_credential("the key is not the certificate's"));
    }
    Credential::new(&key, &chain, &private)
        .map(Some)
        .map_err(bad_credential)
}

fn bad_credential(why: impl fmt::Display) -> KeyUriError {
    KeyUriError::new(
        format!("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY cannot be used: {why}"),
        "name a certificate file and its key file, in PEM",
    )
}
