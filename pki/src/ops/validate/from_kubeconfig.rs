//! A kubeconfig that was given as `--cacert`, `--cert` or `--key`.

use std::path::Path;

use super::credentials::Given;
use crate::base::error::Error;
use crate::model::files::NESTED;
use crate::model::inventory::File;
use crate::model::kubeconfig::{Credential, Kubeconfig};

impl Given {
    /// The same, with each kubeconfig replaced by its current context's part. One that is given as
    /// the certificate also brings its key.
    pub(super) fn unpacked(&self) -> Result<Self, Error> {
        let key = match &self.key {
            Some(_) => &self.key,
            None if self
                .cert
                .as_ref()
                .is_some_and(|(_, file)| parse(file).is_some()) =>
            {
                &self.cert
            }
            None => &None,
        };
        Ok(Self {
            cacert: part(&self.cacert, "ca.crt", Kubeconfig::trust)?,
            cert: part(&self.cert, "client.crt", Kubeconfig::certificate)?,
            key: part(key, "client.key", Kubeconfig::key)?,
        })
    }
}

fn part(
    given: &Option<(String, File)>,
    inner: &str,
    pick: fn(&Kubeconfig) -> Option<&Credential>,
) -> Result<Option<(String, File)>, Error> {
    let Some((name, config)) = (given.as_ref()).and_then(|(name, file)| Some((name, parse(file)?)))
    else {
        return Ok(given.clone());
    };
    let (name, bytes) = match pick(&config) {
        Some(Credential::File(file)) => {
            let path = Path::new(name).with_file_name("").join(file);
            (
                path.display().to_string(),
                crate::io::store::read_file(&path)?.into(),
            )
        }
        embedded => {
            let bytes = embedded
                .and_then(Credential::bytes)
                .ok_or_else(|| Error::Unusable {
                    path: name.clone(),
                    cause: format!("its current context has no {inner}, or none in base64"),
                    help:
                        "give a kubeconfig that holds one, as `kubectl config view --raw` prints it"
                            .into(),
                })?;
            (format!("{name}{NESTED}{inner}"), bytes)
        }
    };
    Ok(Some((name, File::secret(bytes))))
}

fn parse(file: &File) -> Option<Kubeconfig> {
    let is_pem = file.bytes().starts_with(b"-----");
    let config = (!is_pem).then(|| Kubeconfig::parse(file.bytes()))?;
    (!config.clusters.is_empty() || !config.users.is_empty()).then_some(config)
}
