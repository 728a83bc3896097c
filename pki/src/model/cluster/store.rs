//! Reading `[store]`.

use crate::base::document::{Field, Table};

/// The recipients of `encrypt-to`, sorted. None if the file does not say.
pub(super) fn encrypt_to(root: &Table) -> Option<Vec<String>> {
    let table = root.get("store")?.table("[store]", &["encrypt-to"])?;
    let field = table.get("encrypt-to")?;
    let mut recipients = table.list("encrypt-to", recipient);
    recipients.sort_unstable();
    recipients.dedup();
    let post_quantum = recipients.iter().filter(|one| one.starts_with("age1pq1"));
    if ![0, recipients.len()].contains(&post_quantum.count()) {
        return field.refuse(
            "`encrypt-to` mixes post-quantum recipients with others, which age refuses",
            "use one kind",
        );
    }
    Some(recipients)
}

/// No mistake quotes the value, which may be an identity that was pasted in its place.
fn recipient(field: Field) -> Option<String> {
    let text = field.text()?.to_ascii_lowercase();
    #[cfg(feature = "age")]
    let is_recipient = crate::x509::crypto::age::Recipients::parse(&[&text]).is_some();
    #[cfg(not(feature = "age"))]
    let is_recipient = text.starts_with("age1");
    match is_recipient {
        true => Some(text),
        false if text.contains("age-secret-key") => field.refuse(
            "`encrypt-to` holds an identity, which is a secret",
            "make a new one if this file was shared, and write what `age-keygen -y FILE` prints",
        ),
        false => field.refuse(
            "an entry of `encrypt-to` is mistyped, or is not an age recipient",
            "write what `age-keygen -y FILE` prints; SSH keys and plugins are not supported",
        ),
    }
}
