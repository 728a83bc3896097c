//! A folder to put forged files in, and to audit.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;

use certspan_tests::{Command, Report, Scratch};

use super::forge::Draft;

pub struct Bench {
    scratch: Scratch,
    pub ca: Draft,
}

impl Bench {
    /// With a CA named `root`, which is not written anywhere yet.
    pub fn empty() -> Self {
        Self {
            scratch: Scratch::new(),
            ca: Draft::ca("root"),
        }
    }

    /// With that CA in `ca.crt`.
    pub fn new() -> Self {
        let bench = Self::empty();
        bench.write("ca.crt", bench.ca.self_signed());
        bench
    }

    /// Writes `STEM.crt` and `STEM.key`.
    pub fn pair(&self, stem: &str, draft: &Draft, issuer: &Draft) {
        self.write(format!("{stem}.crt"), draft.signed_by(issuer));
        self.secret(&format!("{stem}.key"), draft.key.pem());
    }

    pub fn secret(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write(name, contents);
        self.chmod(name, 0o600);
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.certspan(["audit"]).args(arguments.split_whitespace())
    }

    #[track_caller]
    pub fn audit(&self, arguments: &str) -> Report {
        self.command(arguments).report()
    }

    /// Audits one leaf of the CA in `ca.crt`.
    #[track_caller]
    pub fn judge(&self, leaf: &Draft, flags: &str) -> Report {
        self.write("leaf.crt", leaf.signed_by(&self.ca));
        self.audit(&format!("leaf.crt --cacert ca.crt {flags}"))
    }

    /// Runs a command line in the folder.
    #[track_caller]
    pub fn shell(&self, line: &str) {
        Command::new("sh")
            .args(["-ec", line])
            .dir(self.dir())
            .run()
            .success();
    }
}

impl Deref for Bench {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

pub fn cp1() -> Draft {
    Draft::leaf("cp1", &["DNS:cp1", "IP:10.1.0.11"])
}

/// The `what: why` of everything that was skipped.
pub fn skipped(report: &Report) -> String {
    let line = |entry: &serde_json::Value| {
        format!("{}: {}\n", entry["what"].as_str().unwrap(), entry["why"])
    };
    report.list("skipped").iter().map(line).collect()
}

/// One field of each certificate in the inventory.
pub fn inventory<'a>(report: &'a Report, field: &str) -> Vec<&'a str> {
    (report.list("certificates").iter())
        .map(|entry| entry[field].as_str().unwrap_or_default())
        .collect()
}
