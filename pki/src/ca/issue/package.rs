//! What goes into a bundle, a certificate file and a kubeconfig.

use super::plan::Inputs;
use crate::base::groups::distinct;
use crate::ca::authority::to_pem;
use crate::model::blueprint::{BundleSpec, Folder, LeafSpec};
use crate::model::inventory::File;
use crate::model::kubeconfig::{self, Credential};
use crate::model::profile::Packaging;
use crate::x509::Certificate;

/// The CAs in a bundle. A node trusts the signing CA and not the root above it, so that the
/// root's other certificates cannot enter the cluster, unless the profile asks for the root.
pub(super) fn bundle_of<'c>(inputs: &'c Inputs, spec: &BundleSpec) -> Vec<&'c Certificate> {
    let cas = spec.cas.iter().map(|ca| &inputs.cas[*ca]);
    let above = cas
        .clone()
        .flat_map(|ca| &ca.above)
        .filter(|_| spec.with_root);
    let mut trusted = distinct(cas.flat_map(|ca| &ca.trusted).chain(above));
    if spec.ca_key.is_some() {
        // Whoever signs with the key takes the first certificate to be the key's.
        trusted.sort_by_key(|ca| **ca != inputs.cas[spec.cas[0]].issuer.certificate);
    }
    trusted
}

/// The file that holds `certificate` and, in a kubeconfig, `key` or the path that it has on its node.
pub(super) fn package(
    inputs: &Inputs,
    folder: &Folder,
    spec: &LeafSpec,
    certificate: &Certificate,
    key: Option<&File>,
) -> File {
    let chain = to_pem(
        [certificate]
            .into_iter()
            .chain(inputs.cas[spec.ca].issuer.intermediates()),
    );
    let Packaging::Kubeconfig { server, bundle, .. } = &spec.packaging else {
        return File::public(chain);
    };
    let trust = to_pem(bundle_of(inputs, &folder.bundles[*bundle]));
    let key_path = spec.packaging.own_key_path();
    let key_path = match inputs.blueprint.cluster.install_dir() {
        dir if dir.starts_with('/') => {
            format!(
                "{}/{}",
                dir.trim_end_matches('/'),
                folder.relative(&key_path)
            )
        }
        // A relative path starts at the kubeconfig.
        _ => key_path.rsplit('/').next().unwrap_or_default().to_owned(),
    };
    let cluster = kubeconfig::Cluster {
        name: inputs.blueprint.cluster.name.to_string(),
        server: server.clone(),
        tls_server_name: None,
        trust: Some(Credential::embedding(trust.as_bytes())),
    };
    let user = kubeconfig::User {
        token: None,
        name: spec.subject.common_name().unwrap_or(spec.name).to_owned(),
        certificate: Some(Credential::embedding(chain.as_bytes())),
        key: Some(key.map_or(Credential::File(key_path), |key| {
            Credential::embedding(key.bytes())
        })),
    };
    File::secret(kubeconfig::render(&cluster, &user))
}
