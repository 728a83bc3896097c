//! The NIST curves, on RustCrypto, for what ring cannot do.

use p256::ecdsa::signature::hazmat::PrehashVerifier;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Curve {
    P224,
    P256,
    P384,
    P521,
}

/// Runs `$body` with `$curve` naming the RustCrypto crate of a [`Curve`].
macro_rules! on_curve {
    ($value:expr, $curve:ident => $body:expr) => {
        match $value {
            Curve::P224 => on_curve!(@ p224, $curve, $body),
            Curve::P256 => on_curve!(@ p256, $curve, $body),
            Curve::P384 => on_curve!(@ p384, $curve, $body),
            Curve::P521 => on_curve!(@ p521, $curve, $body),
        }
    };
    (@ $name:ident, $curve:ident, $body:expr) => {{
        use $name as $curve;
        $body
    }};
}

impl Curve {
    pub(super) fn from_oid(oid: &[u8]) -> Option<Self> {
        let all = [Self::P224, Self::P256, Self::P384, Self::P521];
        all.into_iter().find(|curve| curve.oid() == oid)
    }

    pub(super) fn oid(self) -> &'static [u8] {
        match self {
            Self::P224 => b"\x2b\x81\x04\x00\x21",
            Self::P256 => b"\x2a\x86\x48\xce\x3d\x03\x01\x07",
            Self::P384 => b"\x2b\x81\x04\x00\x22",
            Self::P521 => b"\x2b\x81\x04\x00\x23",
        }
    }

    pub(super) fn bits(self) -> usize {
        match self {
            Self::P224 => 224,
            Self::P256 => 256,
            Self::P384 => 384,
            Self::P521 => 521,
        }
    }

    /// The uncompressed public point of a private scalar.
    pub(super) fn point_of(self, scalar: &[u8]) -> Option<Vec<u8>> {
        on_curve!(self, curve => {
            let key = curve::ecdsa::SigningKey::from_slice(scalar).ok()?;
            Some(key.verifying_key().to_sec1_point(false).as_bytes().to_vec())
        })
    }

    pub(super) fn holds(self, point: &[u8]) -> bool {
        on_curve!(self, curve => curve::PublicKey::from_sec1_bytes(point).is_ok())
    }

    pub(super) fn verify(self, point: &[u8], digest: &[u8], signature: &[u8]) -> Option<()> {
        // RustCrypto wants a digest at least half as long as the field; zeros keep its value.
        let padding = (self.bits().div_ceil(16)).saturating_sub(digest.len());
        let digest = [&vec![0; padding], digest].concat();
        on_curve!(self, curve => {
            let key = curve::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?;
            let signature = curve::ecdsa::Signature::from_der(signature).ok()?;
            key.verify_prehash(&digest, &signature).ok()
        })
    }
}
