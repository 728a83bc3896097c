//! A program's own message, apart from what journald, a runtime or kubectl put around it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

pub(super) struct Record<'a> {
    pub(super) message: Cow<'a, str>,
    /// The host, pod or container that logged it.
    pub(super) host: Option<String>,
}

/// A line of `journalctl -o json`, or of Docker's json-file.
#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "MESSAGE", alias = "log")]
    message: Value,
    #[serde(rename = "_HOSTNAME")]
    host: Option<String>,
}

impl<'a> Record<'a> {
    pub(super) fn parse(line: &'a str) -> Self {
        let is_wrapped = line.starts_with("{\"log\":")
            || (line.starts_with('{') && line.contains("\"MESSAGE\""));
        let envelope = is_wrapped.then(|| serde_json::from_str::<Envelope>(line).ok());
        let Some(Envelope { message, host }) = envelope.flatten() else {
            return Self {
                message: line.into(),
                host: None,
            };
        };
        let message = match message {
            Value::String(text) => text,
            // journalctl gives the bytes of a message that has control characters.
            other => {
                let bytes: Vec<u8> = serde_json::from_value(other).unwrap_or_default();
                String::from_utf8_lossy(&bytes).into_owned()
            }
        };
        Self {
            message: message.into(),
            host,
        }
    }

    /// Not part of [`Self::parse`], since only the few lines that match need it.
    pub(super) fn strip_prefixes(&mut self) {
        for prefix in PREFIXES.iter() {
            let Some(found) = prefix.captures(&self.message) else {
                continue;
            };
            let host = found.get(1).map(|host| host.as_str().to_owned());
            let rest = self.message[found[0].len()..].to_owned();
            (self.host, self.message) = (self.host.take().or(host), rest.into());
        }
    }
}

/// The outermost first. The group is the host.
static PREFIXES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    const HOST: &str = "([A-Za-z0-9][A-Za-z0-9._-]*)";
    const CLOCK: &str = "[0-9]{2}:[0-9]{2}:[0-9]{2}";
    let times = format!(
        r"(?:[A-Za-z]+ )?[0-9-]{{10}}[T ]{CLOCK}\S*(?: [A-Z0-9+-]+)?|\[ *[0-9.]+\]|[0-9]+\.[0-9]+"
    );
    let patterns = [
        // kubectl logs --prefix
        format!(r"^\[pod/{HOST}(?:/[^\]]*)?\] "),
        // docker compose logs
        format!(r"^{HOST} +\| "),
        // syslog, and journalctl's default
        format!(r"^\S{{3,6}} +[0-9]{{1,2}} {CLOCK}\S* {HOST} \S+: "),
        // journalctl's other short forms. Without a process id, any dated line would fit.
        format!(r"^(?:{times}) {HOST} \S+\[[0-9]+\]: "),
        // a container runtime's files in /var/log/pods
        r"^\S+ std(?:out|err) [FP] ".to_owned(),
    ];
    patterns.iter().flat_map(|text| Regex::new(text)).collect()
});
