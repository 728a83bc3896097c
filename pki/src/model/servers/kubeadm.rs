//! kubeadm's configuration, as the API server and the etcd member that it would make.

use super::{Launch, Place, Program, Runner, Setting, Syntax, Word};
use crate::base::document::Value;
use crate::base::url::split_port;
use crate::model::files::paths;

pub(crate) fn read(file: &str, documents: &[Value]) -> Vec<Launch> {
    let of_kind = |kind| documents.iter().find(|one| one.at("kind").text() == kind);
    let Some(cluster) = of_kind("ClusterConfiguration") else {
        return Vec::new();
    };
    let is_external = !cluster.at("etcd.external").is_null();
    let launch = |program: &'static Program| {
        let section = cluster.at(program.kubeadm.as_ref()?);
        let mut given = Given {
            file,
            program,
            all: Vec::new(),
        };
        given.defaults(cluster);
        match program.name.as_str() {
            "etcd" if is_external => return None,
            "etcd" => {
                given.key("serverCertSANs", section, "serverCertSANs");
                given.key("peerCertSANs", section, "peerCertSANs");
            }
            _ => {
                let init = of_kind("InitConfiguration").unwrap_or(cluster);
                given.key(
                    "advertise-address",
                    init.at("localAPIEndpoint"),
                    "advertiseAddress",
                );
                given.key(
                    "service-cluster-ip-range",
                    cluster.at("networking"),
                    "serviceSubnet",
                );
                given.key("certSANs", cluster, "controlPlaneEndpoint");
                given.key("certSANs", section, "certSANs");
                given
                    .all
                    .retain(|setting| !is_external || !setting.flag.starts_with("etcd-"));
                for (flag, key) in EXTERNAL {
                    given.key(flag, cluster.at("etcd.external"), key);
                }
            }
        }
        let arguments = section.at("extraArgs");
        for (flag, _, _) in arguments.entries() {
            given.key(flag, arguments, flag);
        }
        for argument in arguments.items() {
            given.key(&argument.at("name").text(), argument, "value");
        }
        Some(Launch {
            words: vec![Word::new(&program.name, &Place::new(file, 0))],
            given: given.all,
            dir: Some("/".into()),
            ..Launch::new(file, Runner::Kubeadm)
        })
    };
    Program::all().iter().filter_map(launch).collect()
}

struct Given<'a> {
    file: &'a str,
    program: &'static Program,
    all: Vec<Setting>,
}

impl Given<'_> {
    fn defaults(&mut self, cluster: &Value) {
        let folder = Some(cluster.at("certificatesDir").text()).filter(|folder| !folder.is_empty());
        let folder = folder.as_deref().unwrap_or("/etc/kubernetes/pki");
        for (flag, rule) in &self.program.settings {
            if let Some(name) = rule
                .kubeadm
                .as_ref()
                .and_then(|file| file.strip_prefix("pki/"))
            {
                let (path, place) = (paths::join(folder, name), Place::new(self.file, 0));
                let setting = Setting::new(flag, rule.kind, &format!("--{flag}"), &path, place);
                self.all.push(setting.written_as(Syntax::Default));
            }
        }
    }

    fn key(&mut self, flag: &str, table: &Value, key: &str) {
        let found = table.entries().find(|(name, _, _)| *name == key);
        let Some(((_, line, value), rule)) = found.zip(self.program.settings.get(flag)) else {
            return;
        };
        let mut text = value.text();
        if key == "controlPlaneEndpoint" {
            text = split_port(&text)
                .map_or(&*text, |(host, _)| host)
                .to_owned();
        }
        let setting = Setting::new(flag, rule.kind, key, &text, Place::new(self.file, line));
        self.all.push(setting.written_as(Syntax::Key));
    }
}

const EXTERNAL: [(&str, &str); 4] = [
    ("etcd-servers", "endpoints"),
    ("etcd-cafile", "caFile"),
    ("etcd-certfile", "certFile"),
    ("etcd-keyfile", "keyFile"),
];
