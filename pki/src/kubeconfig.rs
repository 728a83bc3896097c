//! The kubeconfigs that certspan writes: one cluster and one user.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

use crate::text::quoted;
use crate::url::Url;

pub(crate) struct Kubeconfig<'a> {
    pub(crate) cluster: &'a str,
    pub(crate) server: &'a str,
    pub(crate) user: &'a str,
    pub(crate) trust: &'a [u8],
    pub(crate) certificate: &'a [u8],
    pub(crate) key: Key<'a>,
}

pub(crate) enum Key<'a> {
    Embedded(&'a [u8]),
    /// The path of a key that never left its node.
    Named(&'a str),
}

impl Kubeconfig<'_> {
    pub(crate) fn render(&self) -> Zeroizing<Vec<u8>> {
        let (cluster, server, user) =
            (quoted(self.cluster), quoted(self.server), quoted(self.user));
        let context = quoted(&format!("{}@{}", self.user, self.cluster));
        let head = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: {context}\n\
             clusters:\n- name: {cluster}\n  cluster:\n    server: {server}\n    {TRUST}: {}\n\
             contexts:\n- name: {context}\n  context:\n    cluster: {cluster}\n    user: {user}\n\
             users:\n- name: {user}\n  user:\n    {CERTIFICATE}: {}\n",
            STANDARD.encode(self.trust),
            STANDARD.encode(self.certificate),
        );
        Zeroizing::new([head.as_bytes(), self.key.line().as_bytes()].concat())
    }
}

impl Key<'_> {
    fn line(&self) -> Zeroizing<String> {
        let (field, value) = match self {
            Self::Embedded(key) => (KEY, Zeroizing::new(STANDARD.encode(key))),
            Self::Named(path) => (KEY_FILE, Zeroizing::new(quoted(path))),
        };
        Zeroizing::new(["    ", field, ": ", &value, "\n"].concat())
    }
}

/// One of ours that names its key, with the key inside it instead.
pub(crate) fn embed_key(kubeconfig: &[u8], key: &[u8]) -> Zeroizing<Vec<u8>> {
    let key = Key::Embedded(key).line();
    let lines = kubeconfig.split_inclusive(|byte| *byte == b'\n');
    let lines = lines.map(|line| match names_its_key(line) {
        true => key.as_bytes(),
        false => line,
    });
    Zeroizing::new(lines.collect::<Vec<_>>().concat())
}

/// Whether a node's file is the `issued` one, perhaps with the node's own key put inside.
#[cfg(feature = "net")]
pub(crate) fn is_copy(installed: &[u8], issued: &[u8]) -> bool {
    installed == issued
        || embedded(installed, KEY).is_some_and(|key| *embed_key(issued, &key) == installed)
}

pub(crate) fn names_its_key(kubeconfig: &[u8]) -> bool {
    value(kubeconfig, KEY_FILE).is_some()
}

/// The first of `a`'s settings that `b` has otherwise, however each is laid out.
pub(crate) fn difference(a: &[u8], b: &[u8]) -> Option<&'static str> {
    ([TRUST, "server", CERTIFICATE, KEY, KEY_FILE].into_iter())
        .find(|field| value(a, field) != value(b, field))
}

pub(crate) fn server(kubeconfig: &[u8]) -> Option<Url> {
    Url::parse(str::from_utf8(value(kubeconfig, "server")?).ok()?)
}

pub(crate) fn embedded(kubeconfig: &[u8], field: &str) -> Option<Zeroizing<Vec<u8>>> {
    let decoded = STANDARD.decode(value(kubeconfig, field)?);
    decoded.ok().map(Zeroizing::new)
}

/// The first value of a field, as certspan, kubeadm and kubectl write it. A YAML parser would
/// leave copies of the key in memory.
fn value<'k>(kubeconfig: &'k [u8], field: &str) -> Option<&'k [u8]> {
    let value = crate::text::lines(kubeconfig).find_map(|line| {
        line.trim_ascii()
            .strip_prefix(field.as_bytes())?
            .strip_prefix(b":")
    })?;
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] => Some(inner),
        bare => Some(bare),
    }
}

pub(crate) const TRUST: &str = "certificate-authority-data";
pub(crate) const CERTIFICATE: &str = "client-certificate-data";
pub(crate) const KEY: &str = "client-key-data";
const KEY_FILE: &str = "client-key";
