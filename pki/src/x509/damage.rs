//! The ways in which a saved file defeats Go's PEM reader, and their repairs.

/// A place where Go would not read a file as it is saved.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Damage {
    pub(crate) line: usize,
    pub(crate) kind: DamageKind,
    pub(crate) cause: String,
    pub(crate) repair: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum DamageKind {
    /// Sound DER, which is a fault only where PEM is wanted.
    Der,
    /// Go does not see the block, and goes on to the next.
    Armour,
    /// Go sees the block, but cannot parse what it holds.
    Content,
}

impl Damage {
    pub(super) fn armour(line: usize, (cause, repair): Flaw) -> Self {
        Self {
            line,
            kind: DamageKind::Armour,
            cause: cause.into(),
            repair: repair.into(),
        }
    }
}

/// A cause and its repair.
pub(super) type Flaw = (&'static str, &'static str);

const RESTORE: &str = "restore the file from its source";
pub(super) const DER: Flaw = (
    "it is DER, not PEM",
    "convert it to PEM with `openssl x509 -inform der` (`openssl pkey` for a key)",
);
pub(super) const PKCS7: Flaw = (
    "it is PKCS#7, a container that Go does not open",
    "unpack it with `openssl pkcs7 -print_certs`, adding `-inform der` if it is not text",
);
pub(super) const UTF16: Flaw = (
    "it is saved as UTF-16",
    "save it as ASCII, or as UTF-8 without a byte-order mark",
);
pub(super) const BASE64: Flaw = (
    "the whole PEM text is base64-encoded",
    "decode it with `base64 -d`",
);
pub(super) const NO_ARMOUR: Flaw = (
    "the BEGIN and END lines are missing",
    "put them back around the base64 text",
);
pub(super) const NO_BEGIN: Flaw = ("an END line has no BEGIN line", RESTORE);
pub(super) const NO_END: Flaw = ("the block has no END line, so it was cut short", RESTORE);
pub(super) const NOT_BASE64: Flaw = ("the block is not base64", RESTORE);
pub(super) const ESCAPED: Flaw = (
    "its line ends are still escaped, as in JSON",
    "turn each \\n into a line break, as `jq -r` does",
);
pub(super) const BYTE_ORDER_MARK: Flaw = (
    "a byte-order mark comes before BEGIN",
    "save it as UTF-8 without a byte-order mark",
);
pub(super) const ONE_LINE: Flaw = (
    "the block has no line feeds",
    "put the BEGIN line, the base64 text and the END line on lines of their own",
);
pub(super) const RUN_TOGETHER: Flaw = (
    "two blocks run together on one line",
    "put a line break between END and BEGIN",
);
pub(super) const MARKER: Flaw = (
    "a BEGIN or END line is misspelt",
    "give both the same label, with five hyphens on each side",
);
pub(super) const INDENTED: Flaw = (
    "BEGIN or END does not start its line",
    "remove the indentation or text before it",
);
pub(super) const TRAILING: Flaw = (
    "something follows BEGIN or END on its line",
    "remove what follows the hyphens",
);
pub(super) const STRAY: Flaw = (
    "the base64 text has stray characters or lacks its padding",
    "keep only letters, digits, + and /, and the closing = signs",
);
