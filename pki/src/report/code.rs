//! The finding codes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::error::Error;

macro_rules! codes {
    ($($variant:ident $name:literal $summary:literal,)*) => {
        /// The cause of a finding. It prints and serialises as its name, like `san-missing`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $summary] #[serde(rename = $name)] $variant,)*
            /// A later release's code, in a report that was read. It is not among [`Self::ALL`];
            /// [`Finding::code_name`](super::Finding::code_name) has its name.
            #[serde(rename = "other")]
            Other,
        }

        impl Code {
            /// Every code. A later release may add more.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name, like `san-missing`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* Self::Other => "other" }
            }

            /// Its meaning, in one sentence.
            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$variant => $summary,)*
                    Self::Other => "A later release found it.",
                }
            }
        }
    };
}

codes! {
    UnknownAuthority "unknown-authority" "No trusted CA has the name of the certificate's issuer.",
    CaKeyDiffers "ca-key-differs" "A trusted CA has the issuer's name but another key.",
    WrongCa "wrong-ca" "Another CA of this cluster signed the certificate than the one that is trusted here.",
    IntermediateMissing "intermediate-missing" "The issuer chains to a trusted CA, but is not presented.",
    CaConstraint "ca-constraint" "An issuer may not sign this certificate.",
    WeakSignature "weak-signature" "A signature uses SHA-1 or MD5.",
    TrustNotLoaded "trust-not-loaded" "The bundle on disk is right, but the running server trusts something else.",
    VerifiersDiffer "verifiers-differ" "Current Go accepts it, but Go 1.19, OpenSSL or rustls would not.",
    SanMissing "san-missing" "A name or address that is dialled is not in the certificate.",
    SanWrongType "san-wrong-type" "An address is written as a DNS name.",
    SanSurplus "san-surplus" "A name in the certificate belongs to nothing in the cluster.",
    NameIllegal "name-illegal" "A name in the certificate cannot work as it was meant to.",
    OtherNodesCert "other-nodes-cert" "A node holds another node's certificate.",
    UsageMissing "usage-missing" "The certificate lacks serverAuth or clientAuth where it needs it.",
    Expired "expired" "A certificate in the chain has expired.",
    NotYetValid "not-yet-valid" "A certificate in the chain is not valid yet.",
    ExpiresSoon "expires-soon" "A certificate in the chain is due for renewal.",
    OutlivesCa "outlives-ca" "A certificate is valid for longer than its CA.",
    ClockSkew "clock-skew" "Two hosts disagree about the time.",
    Revoked "revoked" "The certificate is on a revocation list.",
    KeyMismatch "key-mismatch" "The key is not the certificate's.",
    KeyEncrypted "key-encrypted" "The key needs a passphrase, or is encrypted with age.",
    KeyExposed "key-exposed" "Other users can read the key.",
    ChainOrder "chain-order" "The certificates in a file are in the wrong order.",
    FileDamaged "file-damaged" "Go could not read the file as it is saved.",
    FileMissing "file-missing" "A file is absent.",
    CertMalformed "cert-malformed" "Go refuses to parse the certificate.",
    Unreachable "unreachable" "No TCP connection could be made.",
    NotTls "not-tls" "The server does not speak TLS.",
    HandshakeStalled "handshake-stalled" "TCP connects, but the server does not finish.",
    NameUnresolved "name-unresolved" "A name does not resolve to its node.",
    ClientCertRequired "client-cert-required" "The server wants a client certificate.",
    ClientCertRefused "client-cert-refused" "The server refused our client certificate.",
    ServedDiffers "served-differs" "The served certificate is not the one on disk.",
    PeerSourceUncovered "peer-source-uncovered" "A member's outgoing address is not in its peer certificate.",
    AddressUndeclared "address-undeclared" "The host has an address that the cluster file does not give it.",
    AddressAbsent "address-absent" "The host lacks an address that the cluster file gives it.",
    PortInUse "port-in-use" "Another process listens on a port that a service needs.",
    BootstrapOffNetwork "bootstrap-off-network" "The bootstrap node advertises on a network that the control plane does not share.",
    StaleEndpoint "stale-endpoint" "An endpoint list or a setting names a retired node or a non-member.",
    MemberDrift "member-drift" "etcd's stored membership differs from the cluster file, or between members.",
    ClusterIdDiffers "cluster-id-differs" "Members belong to different etcd clusters.",
    ProxyGap "proxy-gap" "A cluster URL would go through the proxy.",
    RotationBlocked "rotation-blocked" "The next stage of a CA rotation is not yet safe.",
    StateStale "state-stale" "The store's record is missing, or older than its certificates.",
    NodeNotReady "node-not-ready" "A Kubernetes Node does not report to the API server, or is not Ready.",
    SettingWrong "setting-wrong" "A setting is missing, ignored or malformed, or names a file of the wrong kind.",
    FileUnreadable "file-unreadable" "The user that the server runs as cannot read the file.",
    NameNotAllowed "name-not-allowed" "The chain verifies, but a list of allowed names refuses the certificate.",
    TlsMismatch "tls-mismatch" "The two sides share no TLS version or cipher suite.",
    RestartNeeded "restart-needed" "A process is older than a file that it reads only at start.",
    StepFailed "step-failed" "A step of `apply` could not be done, or was not proved.",
    QuorumAtRisk "quorum-at-risk" "A step would cost etcd its quorum.",
    RequestPending "request-pending" "A CA that only answers requests has yet to sign.",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let codes = Self::ALL.iter().copied();
        (codes.clone())
            .find(|code| code.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| Error::unknown("finding code", name, codes.map(Self::name)))
    }
}
