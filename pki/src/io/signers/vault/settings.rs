//! What Vault's own client reads from its environment, with its defaults: `api/client.go`.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use zeroize::Zeroizing;

use crate::base::timestamp::parse_duration;
use crate::base::url::Url;
use crate::io::file;
use crate::model::proxy::{Client, ProxyVariables};
use crate::x509::crypto::KeyUriError;

pub(super) struct Settings {
    /// With no slash at its end.
    pub(super) address: String,
    /// With where it is from. An agent or a proxy may add one in its place.
    pub(super) token: Option<(Zeroizing<String>, String)>,
    pub(super) namespace: Option<String>,
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    pub(super) follows_redirects: bool,
    pub(super) proxy: Option<ureq::Proxy>,
}

impl Settings {
    pub(super) fn from_environment() -> Result<Self, KeyUriError> {
        let given = variable("AGENT_ADDR").or_else(|| variable("ADDR"));
        let (address, name) = given.unwrap_or(("https://127.0.0.1:8200".into(), String::new()));
        let url = Url::parse(&address)
            .filter(|_| address.contains("://") && !address.contains(['@', '?', '#']));
        let url = url.ok_or_else(|| malformed(&name, "a URL like https://vault.example:8200"))?;
        let span =
            |text: &str| (text.parse().map(Duration::from_secs).ok()).or(parse_duration(text).ok());
        let is_header = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_graphic())
                .then(|| text.to_owned())
        };
        let timeout =
            parsed("CLIENT_TIMEOUT", "a span like 60s", span)?.filter(|span| !span.is_zero());
        Ok(Self {
            token: token()?,
            namespace: parsed("NAMESPACE", "a path like team/etcd", is_header)?,
            timeout: timeout
                .unwrap_or(Duration::from_secs(60))
                .min(Duration::from_secs(86_400)),
            retries: parsed("MAX_RETRIES", "a number", |text| text.parse().ok())?.unwrap_or(2),
            follows_redirects: !flag("DISABLE_REDIRECTS")?,
            proxy: proxy(&url)?,
            address: address.trim_end_matches('/').to_owned(),
        })
    }
}

/// The value of `BAO_name` or else `VAULT_name`, as OpenBao's client has it, with the full name.
pub(super) fn variable(name: &str) -> Option<(String, String)> {
    let names = ["BAO", "VAULT"].map(|prefix| format!("{prefix}_{name}"));
    let (value, name) = names
        .into_iter()
        .find_map(|name| Some((env::var_os(&name)?, name)))?;
    let value = value.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some((value, name))
}

/// Go's `strconv.ParseBool`.
pub(super) fn flag(name: &str) -> Result<bool, KeyUriError> {
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    };
    Ok(parsed(name, "true or false", parse)?.unwrap_or(false))
}

pub(super) fn parsed<T>(
    name: &str,
    form: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, KeyUriError> {
    let parse =
        |(value, name): (String, String)| parse(&value).ok_or_else(|| malformed(&name, form));
    variable(name).map(parse).transpose()
}

/// It does not quote the value, which may be a secret in the wrong variable.
fn malformed(name: &str, form: &str) -> KeyUriError {
    KeyUriError::new(
        format!("{name} cannot be used"),
        format!("set it to {form}"),
    )
}

/// The variable, or else the file that `vault login` writes.
fn token() -> Result<Option<(Zeroizing<String>, String)>, KeyUriError> {
    let path = variable("TOKEN_PATH").map(|(path, _)| PathBuf::from(path));
    let path = path.or_else(|| Some(Path::new(&env::var_os("HOME")?).join(".vault-token")));
    let (token, source) = match (variable("TOKEN"), path.filter(|path| path.exists())) {
        (Some((token, name)), _) => (Zeroizing::new(token), name),
        (None, Some(path)) => {
            let bytes = file::named(&path)
                .map_err(|error| KeyUriError::new(error.to_string(), "or set VAULT_TOKEN"))?;
            let token = String::from_utf8_lossy(bytes.trim_ascii()).into_owned();
            (Zeroizing::new(token), path.display().to_string())
        }
        (None, None) => return Ok(None),
    };
    match token.chars().all(|c| c.is_ascii_graphic()) {
        true => Ok((!token.is_empty()).then_some((token, source))),
        false => Err(malformed(&source, "the token alone")),
    }
}

/// Vault's own variable, or else the usual ones by Go's rules.
fn proxy(url: &Url) -> Result<Option<ureq::Proxy>, KeyUriError> {
    let usual = || {
        let all = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let all = ProxyVariables::new(all);
        all.read_by(Client::Go).proxy_for(url)?;
        let (index, name) = if url.is_tls {
            (0, "HTTPS_PROXY")
        } else {
            (1, "HTTP_PROXY")
        };
        Some((all.secret_urls()[index].to_owned(), name.to_owned()))
    };
    let given = (variable("PROXY_ADDR").or_else(|| variable("HTTP_PROXY"))).or_else(usual);
    let parse = |(value, name): (String, String)| {
        (ureq::Proxy::new(&value).ok())
            .filter(|proxy| proxy.protocol() == ureq::ProxyProtocol::Http)
            .ok_or_else(|| malformed(&name, "an http:// proxy, or list Vault in NO_PROXY"))
    };
    given.map(parse).transpose()
}
