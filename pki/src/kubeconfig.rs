//! The kubeconfigs that certspan writes: one cluster, one user, everything embedded.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroize::Zeroizing;

pub(crate) struct Kubeconfig<'a> {
    pub(crate) cluster: &'a str,
    pub(crate) server: &'a str,
    pub(crate) user: &'a str,
    pub(crate) trust: &'a [u8],
    pub(crate) certificate: &'a [u8],
    pub(crate) key: &'a [u8],
}

pub(crate) const TRUST: &str = "certificate-authority-data";
pub(crate) const CERTIFICATE: &str = "client-certificate-data";
pub(crate) const KEY: &str = "client-key-data";

impl Kubeconfig<'_> {
    pub(crate) fn render(&self) -> Zeroizing<Vec<u8>> {
        // A JSON string is a YAML string, whatever it holds.
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let (cluster, server, user) =
            (quoted(self.cluster), quoted(self.server), quoted(self.user));
        let context = quoted(&format!("{}@{}", self.user, self.cluster));
        let head = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: {context}\n\
             clusters:\n- name: {cluster}\n  cluster:\n    server: {server}\n    {TRUST}: {}\n\
             contexts:\n- name: {context}\n  context:\n    cluster: {cluster}\n    user: {user}\n\
             users:\n- name: {user}\n  user:\n    {CERTIFICATE}: {}\n    {KEY}: ",
            STANDARD.encode(self.trust),
            STANDARD.encode(self.certificate),
        );
        let key = Zeroizing::new(STANDARD.encode(self.key));
        Zeroizing::new([head.as_bytes(), key.as_bytes(), b"\n"].concat())
    }
}

/// The first value of an embedded field, as certspan, kubeadm and kubectl write it. A YAML parser
/// would leave copies of the key in memory.
pub(crate) fn embedded(kubeconfig: &[u8], field: &str) -> Option<Zeroizing<Vec<u8>>> {
    let value = (kubeconfig.split(|byte| *byte == b'\n')).find_map(|line| {
        line.trim_ascii()
            .strip_prefix(field.as_bytes())?
            .strip_prefix(b":")
    })?;
    STANDARD.decode(value.trim_ascii()).ok().map(Zeroizing::new)
}
