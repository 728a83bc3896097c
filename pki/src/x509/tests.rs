use std::slice;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::files::KeyFile;
use super::mint::MintError;
use super::*;
use crate::base::name::Host;
use crate::base::timestamp::Timestamp;
use crate::x509::crypto::{KeyAlgorithm, KeyError, PrivateKey, SignError, Signer};
use crate::x509::verify::{covers, verify};

pub(super) fn template(name: &str, is_ca: bool) -> Template {
    Template {
        subject: DistinguishedName::new(name, &["a".into(), "b".into(), "c".into()]),
        sans: vec![Host::parse("cp1").unwrap(), Host::parse("fd00::1").unwrap()],
        purposes: vec![Purpose::Server],
        authority: is_ca.then(Authority::default),
        not_before: Timestamp::from_unix(0),
        not_after: Timestamp::from_unix(4_000_000_000),
    }
}

#[test]
fn what_is_minted_reads_back_and_verifies() {
    use KeyAlgorithm::{EcdsaP256, EcdsaP384, Ed25519, Rsa2048};
    for algorithm in [EcdsaP256, EcdsaP384, Rsa2048, Ed25519] {
        let made = PrivateKey::generate(algorithm).unwrap();
        let KeyFile { key, damage } = read_key(&made.to_pem()).unwrap();
        assert_eq!((key.public_key(), damage), (made.public_key(), vec![]));
        assert_eq!(key.public_key().algorithm(), Some(algorithm));

        let ca = mint(&template("ca", true), key.public_key(), None, &key).unwrap();
        let leaf = mint(&template("leaf", false), key.public_key(), Some(&ca), &key).unwrap();
        let file = read_certificates((leaf.to_pem() + &ca.to_pem()).as_bytes());
        assert_eq!(file.certificates, [leaf.clone(), ca.clone()]);
        assert_eq!((file.damage, file.unparsable), (vec![], vec![]));
        assert_eq!(leaf.subject().to_string(), "CN=leaf,O=c,O=b,O=a");
        assert_eq!(leaf.authority_key_id(), ca.subject_key_id());
        assert!(covers(&leaf, &Host::parse("fd00::1").unwrap()));

        let (roots, now) = ([ca.clone()], Timestamp::from_unix(1));
        let faults = |purpose| {
            verify(&file.certificates, &roots, Some(purpose), now)
                .faults
                .len()
        };
        assert_eq!((faults(Purpose::Server), faults(Purpose::Client)), (0, 2));

        let revoked = [(leaf.serial().to_vec(), now)];
        let list = mint_crl(&ca, &key, &revoked, now, ca.not_after(), 1).unwrap();
        let list = RevocationList::parse(&list).unwrap();
        assert!(list.is_signed_by(&ca) && list.contains(&leaf) && !list.contains(&ca));

        let request = mint_request(&template("leaf", false), &key).unwrap();
        assert_eq!(
            read_request_key(request.as_bytes()).as_ref(),
            Ok(key.public_key())
        );
    }
}

#[test]
fn an_encrypted_key_opens_with_its_passphrase_alone() {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let cipher =
        pkcs8::pkcs5::pbes2::Parameters::generate_pbkdf2_sha256_aes256cbc(8, &[1; 16], [2; 16])
            .unwrap();
    let plain = pkcs8::PrivateKeyInfoRef::try_from(key.pkcs8_der()).unwrap();
    let sealed = plain.encrypt_with_params(cipher, "secret").unwrap();
    let pem = crate::x509::crypto::der::armour("ENCRYPTED PRIVATE KEY", sealed.as_bytes());
    for file in [pem.as_bytes(), sealed.as_bytes()] {
        assert_eq!(read_key(file).unwrap_err(), KeyError::Encrypted);
        assert_eq!(
            read_encrypted_key(file, b"secret").unwrap().public_key(),
            key.public_key()
        );
        assert_eq!(
            read_encrypted_key(file, b"guess").unwrap_err(),
            KeyError::WrongPassphrase
        );
    }
}

#[test]
fn nothing_is_minted_with_the_wrong_key_or_a_false_signature() {
    struct Impostor([PrivateKey; 2]);
    impl Signer for Impostor {
        fn public_key_der(&self) -> &[u8] {
            self.0[0].public_key_der()
        }
        fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
            self.0[1].sign(message)
        }
    }
    let impostor =
        Impostor([(); 2].map(|()| PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap()));
    let mint_with = |signer| {
        mint(
            &template("ca", true),
            impostor.0[0].public_key(),
            None,
            signer,
        )
    };
    assert!(matches!(
        mint_with(&impostor.0[1] as &dyn Signer),
        Err(MintError::WrongKey)
    ));
    assert!(matches!(mint_with(&impostor), Err(MintError::BadSignature)));
}

/// Two self-signed certificates.
static BUNDLE: LazyLock<Vec<Certificate>> = LazyLock::new(|| {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let mint = |name| mint(&template(name, true), key.public_key(), None, &key).unwrap();
    vec![mint("a"), mint("b")]
});

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    }
}

/// `bytes` with some of them replaced, and its end cut off.
fn mangled(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((0..bytes.len(), any::<u8>()), 1..4);
    (edits, 0..4 * bytes.len()).prop_map(move |(edits, length)| {
        let mut bytes = bytes.clone();
        edits
            .into_iter()
            .for_each(|(index, byte)| bytes[index] = byte);
        bytes.truncate(length);
        bytes
    })
}

fn key_der() -> Vec<u8> {
    PrivateKey::generate(KeyAlgorithm::EcdsaP256)
        .unwrap()
        .pkcs8_der()
        .to_vec()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_around_blocks_changes_nothing(around in vec(vec(any::<u8>(), 0..60), 3)) {
        let certificates = &*BUNDLE;
        let [first, second] = [0, 1].map(|index| format!("\n{}", certificates[index].to_pem()));
        let file = [&around[0], first.as_bytes(), &around[1], second.as_bytes(), &around[2]];
        let read = read_certificates(&file.concat());
        prop_assert_eq!(&read.certificates, certificates);
        prop_assert_eq!((read.damage, read.unparsable), (vec![], vec![]));
    }

    #[test]
    fn harm_to_one_block_never_hides_the_next(harmed in mangled(BUNDLE[0].to_pem().into_bytes())) {
        let sound = &BUNDLE[1];
        let file = [&harmed, &b"\n"[..], sound.to_pem().as_bytes()].concat();
        prop_assert_eq!(read_certificates(&file).certificates.pop(), Some(sound.clone()));
    }

    #[test]
    fn no_mix_of_markers_panics(pieces in vec(select(PIECES), 0..14)) {
        let read = read_all(pieces.concat().as_bytes());
        prop_assert!(read.certificates.certificates.is_empty() && read.key.is_err());
    }

    #[test]
    fn a_changed_certificate_never_verifies(der in mangled(BUNDLE[0].der().to_vec())) {
        let original = &BUNDLE[0];
        if let Ok(changed) = Certificate::from_der(der) {
            let verdict = verify(slice::from_ref(&changed), &BUNDLE, None, Timestamp::from_unix(1));
            prop_assert_eq!(verdict.faults.is_empty(), changed == *original, "{:?}", changed);
        }
    }

    #[test]
    fn a_key_that_loads_signs_for_its_public_key(der in mangled(key_der())) {
        if let Ok(key) = PrivateKey::from_der(&der) && let Ok(signature) = key.sign(b"text") {
            let scheme = key.public_key().signing_scheme().unwrap();
            prop_assert_eq!(key.public_key().verify(scheme, b"text", &signature), Ok(()));
        }
    }

    #[test]
    fn a_uris_host_is_part_of_it(uri in "(a:)?(//)?[a1:/@?#.\\[\\]é\"\\\\]{0,12}") {
        prop_assert!(syntax::uri_host(&uri).is_none_or(|host| uri.contains(&host)));
        prop_assert!(syntax::mailbox(&uri).is_none_or(|(_, domain)| uri.ends_with(&domain)));
    }
}

const PIECES: &[&str] = &[
    "-----",
    "-",
    "\u{2014}",
    "BEGIN ",
    "END ",
    "CERTIFICATE",
    "PRIVATE KEY",
    "\n",
    "\r",
    "\\n",
    "\\u00",
    "MIIB",
    "=",
    ":",
    " ",
    "\0",
    "E\0G\0I\0N\0",
    "\u{feff}",
    "-----BEGIN CERTIFICATE-----\n",
];
