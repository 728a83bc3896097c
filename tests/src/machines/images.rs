//! The images of the control plane and of certspan, put together from the programs at hand.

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
            build(&control_plane(version), &path);
        }
        path
    })
}

pub(super) struct Image {
    /// With its registry and tag.
    pub(super) name: String,
    /// Each with the name that it gets in `/bin`.
    pub(super) programs: Vec<(PathBuf, &'static str)>,
    pub(super) entrypoint: Vec<String>,
    pub(super) user: String,
}

fn control_plane(version: &str) -> Vec<Image> {
    let servers = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ];
    let servers = servers.map(|name| (format!("{name}:{version}"), vec![name]));
    let all = servers
        .into_iter()
        .chain([(PAUSE.to_owned(), vec!["sleep", "86400"])]);
    let image = |(name, command): (String, Vec<&'static str>)| Image {
        name: format!("{REPOSITORY}/{name}"),
        programs: vec![(tool(command[0]), command[0])],
        entrypoint: command.into_iter().map(str::to_owned).collect(),
        user: String::new(),
    };
    all.map(image).collect()
}

pub(super) fn build(images: &[Image], to: &Path) {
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
    let manifests = images.iter().map(|image| {
        let script = r#"install -D "$0" "root/bin/$1"
            for library in $( (ldd "$0"; ldd /bin/sh) 2>/dev/null | grep -o '/[^ ]*'); do install -D "$(realpath "$library")" "root/$(realpath -s "$library" | sed 's#.*/lib64/#lib64/#; t; s#.*/#lib/#')"; done"#;
        let sh = |script| Command::new("sh").args(["-ec", script]).dir(work.dir());
        for (program, name) in &image.programs {
            sh(script).arg(program).arg(name).run().success();
        }
        sh("tar -C root -cf layer.tar .; rm -r root").run().success();
        let layer = blob("layer.v1.tar", fs::read(work.path("layer.tar")).unwrap());
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "config": {"Entrypoint": image.entrypoint, "User": image.user, "Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"]},
        });
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": blob("config.v1+json", text(config)), "layers": [layer]});
        let mut entry = blob("manifest.v1+json", text(manifest));
        entry["annotations"] = json!({"io.containerd.image.name": image.name});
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
