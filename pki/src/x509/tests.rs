use super::*;
use crate::Timestamp;
use crate::crypto::{KeyAlgorithm, PrivateKey};
use crate::name::Host;
use crate::verify::{covers, verify};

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
