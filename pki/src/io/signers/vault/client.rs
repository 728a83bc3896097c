//! Calling Vault's API. Retries and redirects are as in its own client, `rawRequestWithContext`.

use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};

use super::settings::Settings;
use super::tls::{Tls, Untrusted};
use crate::base::text::join;
use crate::x509::crypto::KeyUriError;

pub(super) struct Client {
    agent: Agent,
    settings: Settings,
}

pub(super) enum Failure {
    Transport(ureq::Error),
    /// A status, and what Vault said with it.
    Refused(u16, String),
    Redirected(&'static str),
    /// A success that is not Transit's.
    Garbled,
}

struct Reply {
    status: u16,
    location: Option<String>,
    retry_after: Option<Duration>,
    body: Value,
}

impl Client {
    pub(super) fn from_environment() -> Result<Self, KeyUriError> {
        let settings = Settings::from_environment()?;
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(settings.proxy.clone())
            .user_agent(concat!("certspan/", env!("CARGO_PKG_VERSION")));
        let connector = (().chain(ConnectProxyConnector::default()))
            .chain(TcpConnector::default())
            .chain(Tls::from_environment()?);
        let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
        Ok(Self { agent, settings })
    }

    /// The `data` of the reply to a POST of `body`, or to a GET. The timeout is for all tries.
    pub(super) fn call(&self, path: &str, body: Option<&Value>) -> Result<Value, Failure> {
        let deadline = Instant::now() + self.settings.timeout;
        let url = format!("{}/v1/{path}", self.settings.address);
        let body = body.map(Value::to_string);
        let mut reply = self.with_retries(&url, body.as_deref(), deadline)?;
        // A standby that does not forward sends us to the active server.
        if let (301 | 302 | 307, Some(location)) = (reply.status, &reply.location) {
            self.redirect(location).map_err(Failure::Redirected)?;
            reply = self.with_retries(location, body.as_deref(), deadline)?;
        }
        match reply.status {
            200 if reply.body["data"].is_object() => Ok(reply.body["data"].take()),
            200..=299 => Err(Failure::Garbled),
            301 | 302 | 307 if reply.location.is_some() => {
                Err(Failure::Redirected("for the second time"))
            }
            status => Err(Failure::Refused(status, self.said(&reply.body))),
        }
    }

    fn redirect(&self, location: &str) -> Result<(), &'static str> {
        let is_tls = |url: &str| url.to_ascii_lowercase().starts_with("https://");
        match location {
            _ if !self.settings.follows_redirects => Err("though VAULT_DISABLE_REDIRECTS is set"),
            _ if !location.contains("://") => Err("to what is no whole URL"),
            _ if is_tls(&self.settings.address) && !is_tls(location) => {
                Err("from HTTPS to HTTP, which would expose the token")
            }
            _ => Ok(()),
        }
    }

    fn with_retries(
        &self,
        url: &str,
        body: Option<&str>,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        let mut tries = 0;
        loop {
            let outcome = self.send(url, body, deadline);
            tries += 1;
            let backoff = Duration::from_secs(tries.into());
            let wait = match &outcome {
                // Vault sends 500 for a list that is too long, which no retry shortens.
                Ok(reply) if is_about_size(reply.status, &self.said(&reply.body)) => None,
                Ok(reply) if is_worth_a_retry(reply.status) => reply.retry_after.or(Some(backoff)),
                Err(error) if is_outage(error) => Some(backoff),
                _ => None,
            };
            let is_in_time =
                |wait: &Duration| *wait < deadline.saturating_duration_since(Instant::now());
            match wait.filter(|wait| tries <= self.settings.retries && is_in_time(wait)) {
                Some(wait) => std::thread::sleep(wait),
                None => return outcome.map_err(Failure::Transport),
            }
        }
    }

    fn send(&self, url: &str, body: Option<&str>, deadline: Instant) -> Result<Reply, ureq::Error> {
        let method = body.map_or(Method::GET, |_| Method::POST);
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .header("X-Vault-Request", "true");
        if let Some((token, _)) = &self.settings.token {
            request = request.header("X-Vault-Token", token.as_str());
        }
        if let Some(namespace) = &self.settings.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let left = Some(deadline.saturating_duration_since(Instant::now()));
        let mut response = match body {
            Some(body) => {
                let request = request
                    .header("Content-Type", "application/json")
                    .body(body)?;
                self.agent.run(
                    self.agent
                        .configure_request(request)
                        .timeout_global(left)
                        .build(),
                )
            }
            None => self.agent.run(
                self.agent
                    .configure_request(request.body(())?)
                    .timeout_global(left)
                    .build(),
            ),
        }?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (location, retry_after) = (header("location"), header("retry-after"));
        // Its limit is 10 MB.
        let bytes = response.body_mut().read_to_vec()?;
        let text = || Value::from(String::from_utf8_lossy(&bytes));
        Ok(Reply {
            status: response.status().as_u16(),
            location,
            retry_after: retry_after
                .and_then(|text| text.parse().ok())
                .map(Duration::from_secs),
            body: serde_json::from_slice(&bytes).unwrap_or_else(|_| text()),
        })
    }

    /// Its errors on one short line. A proxy's page may quote our headers, so the token is cut out.
    fn said(&self, body: &Value) -> String {
        let errors = body["errors"].as_array().into_iter().flatten();
        let first_of_batch = &body["data"]["batch_results"][0]["error"];
        let errors = errors
            .chain([body, first_of_batch])
            .filter_map(Value::as_str);
        let mut text = join(errors.flat_map(str::split_whitespace), " ");
        if let Some((token, _)) = &self.settings.token {
            text = text.replace(token.as_str(), "TOKEN");
        }
        text.chars().take(300).collect()
    }

    /// `capability` is what a policy must grant on `path`.
    pub(super) fn explain(&self, failure: Failure, path: &str, capability: &str) -> KeyUriError {
        let at = format!("Vault at {}", self.settings.address);
        let (status, said) = match failure {
            Failure::Refused(status, said) => (status, said),
            Failure::Transport(error) => return self.explain_transport(&at, &error),
            Failure::Redirected(how) => {
                let help = "set VAULT_ADDR to the active server, or correct its api_addr";
                return KeyUriError::new(format!("{at} redirects {how}"), help);
            }
            Failure::Garbled => {
                let help = "check VAULT_ADDR, and that the URI's mount is a Transit engine";
                return KeyUriError::new(
                    format!("the answer of {at} for {path} is not Transit's"),
                    help,
                );
            }
        };
        let grant = format!("a policy must grant {capability:?} on {path}");
        let (cause, help) = match (status, &self.settings.token) {
            (503, _) if said.contains("sealed") => (format!("{at} is sealed"), "unseal it".into()),
            (403, None) => (
                format!("{at} needs a token, and there is none"),
                "run `vault login`, or set VAULT_TOKEN".into(),
            ),
            (403, Some((_, source))) if said.contains("invalid token") => (
                format!("{at} does not know the token in {source}, or it has expired"),
                "log in again, and check VAULT_NAMESPACE".into(),
            ),
            (403, Some((_, source))) => (
                format!("{at} denies the token in {source} permission for {path}"),
                format!("{grant}; also check that the token has not expired, and VAULT_NAMESPACE"),
            ),
            (404, _) => (
                format!("{at} has no {path}"),
                "check the mount, the key's name and VAULT_NAMESPACE; certspan never creates a key"
                    .into(),
            ),
            (429, _) => (
                format!("{at} limits our rate: {said}"),
                "raise its quota, or try later".into(),
            ),
            (400, _) if said.contains("HTTP request to an HTTPS server") => (
                format!("{at} speaks HTTPS"),
                "write https:// in VAULT_ADDR".into(),
            ),
            _ => (
                format!("{at} answered {path} with {status}: {said}"),
                "see its log".into(),
            ),
        };
        match is_worth_a_retry(status) {
            true => KeyUriError::new(cause, help).temporary(),
            false => KeyUriError::new(cause, help),
        }
    }

    fn explain_transport(&self, at: &str, error: &ureq::Error) -> KeyUriError {
        match (error, tls_error(error)) {
            (ureq::Error::Other(why), _) if why.is::<Untrusted>() => KeyUriError::new(
                format!("the certificate of {at} is refused: {why}"),
                "name its CA in VAULT_CACERT; VAULT_TLS_SERVER_NAME sets the name that it must hold",
            ),
            (_, Some(why)) => KeyUriError::new(
                format!("TLS with {at} failed: {why}"),
                "if it speaks plain HTTP, write http:// in VAULT_ADDR; if it wants a client \
                 certificate, set VAULT_CLIENT_CERT and VAULT_CLIENT_KEY",
            ),
            (ureq::Error::Timeout(_), _) => KeyUriError::new(
                format!(
                    "{at} gave no answer within {} s",
                    self.settings.timeout.as_secs()
                ),
                "see whether it is overloaded; VAULT_CLIENT_TIMEOUT sets how long to wait",
            )
            .temporary(),
            _ if is_outage(error) => {
                let proxy = self
                    .settings
                    .proxy
                    .as_ref()
                    .map(|p| format!(" through the proxy {}", p.host()));
                KeyUriError::new(
                    format!(
                        "{at} cannot be reached{}: {error}",
                        proxy.unwrap_or_default()
                    ),
                    "see that it runs, and check VAULT_ADDR",
                )
                .temporary()
            }
            _ => KeyUriError::new(
                format!("{at} gave no usable answer: {error}"),
                "check VAULT_ADDR",
            ),
        }
    }
}

impl Failure {
    /// Whether a smaller request may pass `max_request_size`, or a limit on JSON.
    pub(super) fn is_about_size(&self) -> bool {
        matches!(self, Self::Refused(status, said) if is_about_size(*status, said))
    }
}

fn is_about_size(status: u16, said: &str) -> bool {
    status == 413
        || said.contains("too large")
        || (said.contains("JSON") && said.contains("exceed"))
}

/// 412 is from a performance standby that has not caught up yet.
fn is_worth_a_retry(status: u16) -> bool {
    matches!(status, 412 | 429 | 500 | 502..)
}

fn is_outage(error: &ureq::Error) -> bool {
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io};
    matches!(
        error,
        Io(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_)
    ) && tls_error(error).is_none()
}

fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}
