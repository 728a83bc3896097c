//! The control plane's images, put together from the programs at hand.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{Command, Scratch, tool, tools};

/// What kubeadm's configuration calls their registry.
pub(super) const REPOSITORY: &str = "lab.example";
/// The pause image's.
pub(super) const PAUSE: &str = "pause:1";

/// An OCI archive of them all, each tagged `version`. It is kept in the cache.
pub(super) fn archive(version: &str) -> &'static Path {
    static ARCHIVE: OnceLock<PathBuf> = OnceLock::new();
    ARCHIVE.get_or_init(|| {
        let etcd = Command::new("etcd").arg("--version").run().stdout;
        let path = tools::cache().join(format!(
            "images-{version}-{}.tar",
            etcd.split_whitespace().nth(2).unwrap()
        ));
        if !path.exists() {
            build(version, &path);
        }
        path
    })
}

fn build(version: &str, to: &Path) {
    let work = Scratch::new();
    let blob = |kind: &str, bytes: Vec<u8>| {
        let hash = String::from_iter(
            digest(&SHA256, &bytes)
                .as_ref()
                .iter()
                .map(|byte| format!("{byte:02x}")),
        );
        work.write(format!("oci/blobs/sha256/{hash}"), &bytes);
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{hash}"), "size": bytes.len()})
    };
    let text = |value: Value| value.to_string().into_bytes();
    let servers = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ];
    let images = servers.map(|name| (format!("{name}:{version}"), vec![name]));
    let manifests = images.into_iter().chain([(PAUSE.to_owned(), vec!["sleep", "86400"])]).map(|(name, command)| {
        let script = r#"rm -rf root; mkdir -p root/bin; cp -L "$0" root/bin
            for library in $( (ldd "$0"; ldd /bin/sh) 2>/dev/null | grep -o '/[^ ]*'); do install -D "$(realpath "$library")" "root/$(realpath -s "$library" | sed 's#.*/lib64/#lib64/#; t; s#.*/#lib/#')"; done
            tar -C root -cf layer.tar ."#;
        Command::new("sh").args(["-ec", script]).arg(tool(command[0])).dir(work.dir()).run().success();
        let layer = blob("layer.v1.tar", fs::read(work.path("layer.tar")).unwrap());
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "config": {"Entrypoint": command, "Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"]},
        });
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": blob("config.v1+json", text(config)), "layers": [layer]});
        let mut entry = blob("manifest.v1+json", text(manifest));
        entry["annotations"] = json!({"io.containerd.image.name": format!("{REPOSITORY}/{name}")});
        entry
    });
    work.write(
        "oci/index.json",
        text(json!({"schemaVersion": 2, "manifests": Vec::from_iter(manifests)})),
    );
    work.write("oci/oci-layout", r#"{"imageLayoutVersion": "1.0.0"}"#);
    let pack = Command::new("sh").args(["-ec", r#"cd oci; tar -cf "$0.$$" *; mv "$0.$$" "$0""#]);
    pack.arg(to).dir(work.dir()).run().success();
}
