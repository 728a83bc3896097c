//! `pkcs11:`: an RSA or ECDSA key in an HSM or on a smart card.

mod login;
pub(super) mod uri;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle};
use cryptoki::session::Session;
use cryptoki::slot::TokenInfo;

use super::timeout::limited;
use crate::base::text::list;
use crate::x509::crypto::der::{OCTET_STRING, Reader};
use crate::x509::crypto::{
    KeyUriError, Opened, PinPrompt, PublicKey, SignError, SignatureScheme, Signer, ecdsa_signature,
};
use uri::Uri;

pub(super) fn open(rest: &str, prompt: Option<PinPrompt>) -> Result<Opened, KeyUriError> {
    let uri = Uri::parse(rest)?;
    if cfg!(target_feature = "crt-static") {
        return Err(KeyUriError::new(
            "this certspan is the static build, which cannot load a PKCS#11 module",
            "on the host with the token, use one from `cargo install`, or sign through `command:`",
        ));
    }
    let key = Key::find(&uri, prompt).map_err(|error| error.at(&uri.text))?;
    Ok(Opened {
        uri: uri.text,
        signer: Arc::new(key),
    })
}

struct Key {
    uri: String,
    /// It does one operation at a time.
    session: Arc<Mutex<Session>>,
    handle: ObjectHandle,
    public: PublicKey,
}

impl Key {
    fn find(uri: &Uri, prompt: Option<PinPrompt>) -> Result<Self, KeyUriError> {
        let own = uri.clone();
        let (session, token) = limited(move || open_token(&own))?;
        let session = Arc::new(Mutex::new(session));
        login::log_in(&session, &token, uri, prompt)?;
        let (own, shared) = (uri.clone(), Arc::clone(&session));
        let (handle, public) = limited(move || {
            let session = lock(&shared);
            let handle = private_key(&session, &own)?;
            Ok((handle, public_key(&session, handle)?))
        })?;
        Ok(Self {
            uri: uri.text.clone(),
            session,
            handle,
            public,
        })
    }
}

impl Signer for Key {
    fn public_key_der(&self) -> &[u8] {
        self.public.spki_der()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        // Many tokens, SoftHSM among them, have ECDSA only over a digest.
        let digest = match self.public.signing_scheme() {
            Some(SignatureScheme::Ecdsa(hash)) => Some(hash.digest(message)),
            _ => None,
        };
        let (session, handle, message) = (Arc::clone(&self.session), self.handle, message.to_vec());
        let signature = limited(move || {
            let session = lock(&session);
            match digest {
                Some(digest) => (session.sign(&Mechanism::Ecdsa, handle, digest.as_ref()))
                    .map(|raw| ecdsa_signature(&raw)),
                None => session.sign(&Mechanism::Sha256RsaPkcs, handle, &message),
            }
            .map_err(failed)
        });
        Ok(signature.map_err(|error| error.at(&self.uri))?)
    }

    /// In turn, so that no call's time runs out while it waits for another's.
    fn sign_all(&self, messages: &[&[u8]]) -> Result<Vec<Vec<u8>>, SignError> {
        messages.iter().map(|message| self.sign(message)).collect()
    }
}

/// A module is set up once a process, and never taken down: others in it may be using it too.
fn module(path: &Path) -> Result<Pkcs11, KeyUriError> {
    static LOADED: Mutex<BTreeMap<PathBuf, Pkcs11>> = Mutex::new(BTreeMap::new());
    let mut loaded = lock(&LOADED);
    if let Some(module) = loaded.get(path) {
        return Ok(module.clone());
    }
    let module = Pkcs11::new(path).map_err(|error| {
        let help = "name the token maker's PKCS#11 library in module-path";
        KeyUriError::new(format!("the module cannot be loaded: {error}"), help)
    })?;
    match module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
        Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
        Err(error) => return Err(failed(error)),
    }
    Ok(loaded.entry(path.to_owned()).or_insert(module).clone())
}

fn open_token(uri: &Uri) -> Result<(Session, TokenInfo), KeyUriError> {
    let module = module(&uri.module)?;
    let library = module.get_library_info().map_err(failed)?;
    let major = library.library_version().major();
    let minor = library.library_version().minor();
    let is_library = uri.admits(&[
        ("library-manufacturer", library.manufacturer_id()),
        ("library-description", library.library_description()),
    ]) && (uri.admits(&[("library-version", &format!("{major}.{minor}"))])
        || minor == 0 && uri.admits(&[("library-version", &major.to_string())]));
    let (mut labels, mut fitting) = (Vec::new(), Vec::new());
    for slot in module.get_slots_with_initialized_token().map_err(failed)? {
        let reader = module.get_slot_info(slot).map_err(failed)?;
        let token = module.get_token_info(slot).map_err(failed)?;
        labels.push(format!("{:?}", token.label()));
        let fits = uri.admits(&[
            ("token", token.label()),
            ("manufacturer", token.manufacturer_id()),
            ("serial", token.serial_number()),
            ("model", token.model()),
            ("slot-description", reader.slot_description()),
            ("slot-manufacturer", reader.manufacturer_id()),
            ("slot-id", &slot.id().to_string()),
        ]);
        fitting.extend((is_library && fits).then_some((slot, token)));
    }
    let present = match labels.is_empty() {
        true => "the module has none; plug it in, or check the module's own configuration".into(),
        false => format!("the module has {}", list(&labels)),
    };
    match (fitting.pop(), fitting.len()) {
        (Some((slot, token)), 0) => Ok((module.open_ro_session(slot).map_err(failed)?, token)),
        (None, _) => Err(KeyUriError::new("no token fits the URI", present).temporary()),
        // The PIN of one would be a wrong PIN to the others.
        (Some(_), _) => Err(KeyUriError::new(
            "several tokens fit the URI",
            format!("add token= or serial=; {present}"),
        )),
    }
}

fn private_key(session: &Session, uri: &Uri) -> Result<ObjectHandle, KeyUriError> {
    let mut template = vec![Attribute::Class(ObjectClass::PRIVATE_KEY)];
    template.extend(
        uri.get("object")
            .map(|label| Attribute::Label(label.to_vec())),
    );
    template.extend(uri.get("id").map(|id| Attribute::Id(id.to_vec())));
    let cause = match session.find_objects(&template).map_err(failed)?[..] {
        [handle] => return Ok(handle),
        [] => "the token has no such private key",
        _ => "several private keys fit the URI",
    };
    let help = "name one with object=LABEL or id=%01; `pkcs11-tool --login -O` lists them";
    Err(KeyUriError::new(cause, help))
}

fn public_key(session: &Session, private: ObjectHandle) -> Result<PublicKey, KeyUriError> {
    use AttributeType::{EcParams, EcPoint, Id, Label, Modulus, PublicExponent};
    let read = |handle, kinds: &[_]| session.get_attributes(handle, kinds).map_err(failed);
    let kind = read(private, &[AttributeType::KeyType])?;
    if ![KeyType::RSA, KeyType::EC]
        .iter()
        .any(|known| kind.contains(&Attribute::KeyType(*known)))
    {
        return Err(KeyUriError::new(
            "the key is neither RSA nor ECDSA",
            "use one that is",
        ));
    }
    let numbers = |handle| {
        let values = read(handle, &[Modulus, PublicExponent, EcParams, EcPoint])?;
        Ok(match &values[..] {
            [Attribute::Modulus(n), Attribute::PublicExponent(e)] => Some(PublicKey::rsa(n, e)),
            [Attribute::EcParams(curve), Attribute::EcPoint(point)] => ec_key(curve, point),
            _ => None,
        })
    };
    if let Some(key) = numbers(private)? {
        return Ok(key);
    }
    // The halves of a pair share an id or, failing that, a label.
    let names = read(private, &[Id, Label])?.into_iter();
    let is_empty = |name: &Attribute| matches!(name, Attribute::Id(id) if id.is_empty());
    let names = Vec::from_iter(names.filter(|name| !is_empty(name)));
    for names in [&names[..]].into_iter().chain(names.chunks(1)) {
        let template = [&[Attribute::Class(ObjectClass::PUBLIC_KEY)], names].concat();
        if let [public] = session.find_objects(&template).map_err(failed)?[..]
            && let Some(key) = numbers(public)?
        {
            return Ok(key);
        }
    }
    Err(KeyUriError::new(
        "the token has no public key for this private key",
        "write one to it, with the same id",
    ))
}

/// The standard wraps the point in an OCTET STRING, and some tokens do not.
fn ec_key(curve: &[u8], point: &[u8]) -> Option<PublicKey> {
    let forms = Reader::new(point)
        .read(OCTET_STRING)
        .into_iter()
        .chain([point]);
    (forms.map(|point| PublicKey::ecdsa(curve, point))).find(|key| key.go_parse_error().is_none())
}

fn failed(error: Error) -> KeyUriError {
    use RvError::*;
    let Error::Pkcs11(code, function) = error else {
        return KeyUriError::new(format!("the module failed: {error}"), "see its own log");
    };
    let error = |help| {
        KeyUriError::new(
            format!("the token answered {function:?} with {code:?}"),
            help,
        )
    };
    match code {
        PinLocked | PinExpired => error("have its security officer set a new PIN"),
        KeyFunctionNotPermitted => error("use a key that may sign: one with CKA_SIGN"),
        MechanismInvalid => error("allow the key CKM_ECDSA, or CKM_SHA256_RSA_PKCS"),
        UserNotLoggedIn => error("use a key that does not want the PIN again for each signature"),
        DeviceError | DeviceRemoved | TokenNotPresent | SessionClosed | SessionHandleInvalid => {
            error("see that it is connected, and run this again").temporary()
        }
        _ => error("see the module's own configuration and log"),
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
