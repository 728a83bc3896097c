//! A real Vault in dev mode, on loopback.

use std::ffi::OsString;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Command, Process, Scratch, eventually};

/// A Vault with Transit mounted, killed on drop. It takes fixed ports, so start it on a lab's host.
pub struct Vault {
    process: Process,
    curl: Command,
    files: Scratch,
}

impl Vault {
    pub const ADDRESS: &str = "https://127.0.0.1:8200";
    /// It wants a client certificate, and takes no list of over three items.
    pub const STRICT_ADDRESS: &str = "https://127.0.0.1:8210";
    pub const ROOT_TOKEN: &str = "root-token-7f3a9c";

    /// `command` makes a command on the host that it is to run on.
    #[track_caller]
    pub fn start(command: impl Fn(&Path) -> Command) -> Self {
        let files = Scratch::new();
        let on_host = |program: &str| command(program.as_ref()).dir(files.dir());
        // As most guides have it: self-signed, and so a CA too.
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=vault -days 2 \
                    -addext subjectAltName=IP:127.0.0.1,DNS:vault.lab -keyout tls.key -out tls.crt";
        on_host("openssl")
            .args(make.split_whitespace())
            .run()
            .success();
        files.write("vault.hcl", LISTENERS);
        let server = on_host("vault")
            .args(["server", "-dev", "-dev-no-store-token", "-config=vault.hcl"])
            .args([
                "-dev-listen-address=127.0.0.1:8190",
                "-dev-root-token-id",
                Self::ROOT_TOKEN,
            ]);
        let vault = Self {
            process: server.spawn(),
            curl: on_host("curl"),
            files,
        };
        eventually("Vault is ready", || {
            assert!(vault.process.is_running(), "Vault has exited");
            let is_ready = vault.process.log().contains("Development mode should NOT");
            is_ready.then_some(()).ok_or("it is starting")
        });
        vault.write("sys/mounts/transit", json!({ "type": "transit" }));
        vault
    }

    /// A POST as root. Vault's own command takes many times as long to start.
    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        let header = format!("X-Vault-Token: {}", Self::ROOT_TOKEN);
        let curl = (self.curl.clone())
            .args([
                "-sS",
                "--fail-with-body",
                "-H",
                &header,
                "--data-binary",
                "@-",
            ])
            .arg(format!("http://127.0.0.1:8190/v1/{path}"));
        let reply = curl.stdin(body.to_string()).run().success();
        serde_json::from_str(&reply.stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn create_key(&self, name: &str, kind: &str) {
        self.write(&format!("transit/keys/{name}"), json!({ "type": kind }));
    }

    /// A new token that has just this policy.
    #[track_caller]
    pub fn token(&self, name: &str, policy: &str) -> String {
        self.write(
            &format!("sys/policies/acl/{name}"),
            json!({ "policy": policy }),
        );
        let wish = json!({ "policies": [name], "no_default_policy": true });
        let made = self.write("auth/token/create", wish);
        made["auth"]["client_token"].as_str().unwrap().to_owned()
    }

    /// What a client needs.
    pub fn variables(&self, token: &str) -> Vec<(&'static str, OsString)> {
        vec![
            ("VAULT_ADDR", Self::ADDRESS.into()),
            ("VAULT_CACERT", self.files.path("tls.crt").into()),
            ("VAULT_TOKEN", token.into()),
        ]
    }

    /// Holds `tls.crt` and `tls.key`, which also pass as a client's.
    pub fn files(&self) -> &Scratch {
        &self.files
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }
}

const LISTENERS: &str = r#"
listener "tcp" {
  address       = "127.0.0.1:8200"
  tls_cert_file = "tls.crt"
  tls_key_file  = "tls.key"
}
listener "tcp" {
  address       = "127.0.0.1:8210"
  tls_cert_file = "tls.crt"
  tls_key_file  = "tls.key"
  tls_client_ca_file                 = "tls.crt"
  tls_require_and_verify_client_cert = true
  max_json_array_element_count       = 3
}
"#;
