//! Finding the programs that tests run, and saying so when one is missing.

use std::collections::HashMap;
use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use crate::{Command, lab};

/// The need for network and mount namespaces, to list beside the names of programs.
pub const NAMESPACES: &str = "permission to create namespaces";

/// The need for the example operator, which is built only on request.
pub const OPERATOR: &str = "cargo's --features certspan/operator-example";

/// Whether every need is met. If not, the test is listed as skipped, or fails when `CI=true`.
#[track_caller]
pub fn available(needs: &[&str]) -> bool {
    let is_met = |need: &str| match need {
        crate::MACHINES => crate::machines::is_possible(),
        NAMESPACES => lab::is_possible(),
        OPERATOR => operator_binary().is_file(),
        // Without 3.5 the tests must not pass on 3.4 in its place.
        "etcd" => find("etcd").is_some_and(|etcd| etcd.parent() != etcd_3_4()),
        program => find(program).is_some(),
    };
    let missing: Vec<&str> = needs.iter().copied().filter(|need| !is_met(need)).collect();
    if missing.is_empty() {
        return true;
    }
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let line = format!("{test}: needs {}\n", missing.join(", "));
    assert!(env::var("CI").as_deref() != Ok("true"), "{line}");
    match env::var_os("CERTSPAN_SKIPPED") {
        Some(list) => (OpenOptions::new().create(true).append(true).open(list))
            .and_then(|mut list| list.write_all(line.as_bytes())),
        // Unlike `eprintln!`, this gets past the harness's capture.
        None => io::stderr().write_all(format!("skipped {line}").as_bytes()),
    }
    .expect("the skipped test is listed");
    false
}

/// The path of a program: on `PATH` first, then among what `tests/run` installed. For etcd and
/// etcdctl it is the other way round; `etcd-3.4` and `etcdctl-3.4` name the older ones on `PATH`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is not installed; tests/run installs it"))
}

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    if let Some(program) = name.strip_suffix("-3.4") {
        return Some(etcd_3_4()?.join(program)).filter(|path| path.is_file());
    }
    (search_path().into_iter())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// The folder that holds etcd 3.4.
fn etcd_3_4() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        search_path().into_iter().find(|folder| {
            let mut etcd = std::process::Command::new(folder.join("etcd"));
            let said = etcd.arg("--version").env_clear().output();
            said.is_ok_and(|said| said.stdout.starts_with(b"etcd Version: 3.4."))
        })
    });
    FOLDER.as_deref()
}

pub(crate) fn search_path() -> Vec<PathBuf> {
    let mut folders = vec![cache().join("etcd-3.5/bin")];
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    folders.extend(["/usr/sbin", "/sbin"].map(PathBuf::from));
    if let Ok(installed) = fs::read_dir(cache()) {
        folders.extend(installed.flatten().map(|entry| entry.path().join("bin")));
    }
    folders
}

pub(crate) fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    (variable("XDG_CACHE_HOME").map(PathBuf::from))
        .or_else(|| Some(Path::new(&variable("HOME")?).join(".cache")))
        .unwrap_or_else(env::temp_dir)
        .join("certspan")
}

/// The Python that `tests/run` installs: 3.13 or later, with a current httpx.
pub fn current_python() -> String {
    cache().join("python/bin/python3").display().to_string()
}

/// How many cases to try. `tests/slow` asks for more, through `variable`.
pub fn how_many(variable: &str, usual: u64) -> u64 {
    env::var(variable).map_or(usual, |count| count.parse().expect(variable))
}

/// The root of this checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `certspan` that was built together with this test.
#[track_caller]
pub fn certspan_binary() -> PathBuf {
    let binary = build_folder().join("certspan");
    assert!(
        binary.is_file(),
        "{} is not built; use tests/run or `cargo test --workspace`",
        binary.display()
    );
    binary
}

/// The example operator; see [`OPERATOR`].
pub fn operator_binary() -> PathBuf {
    build_folder().join("examples/operator")
}

/// Builds `tests/go/NAME`, which may use only Go's standard library, once a run.
#[track_caller]
pub fn go_program(name: &str) -> PathBuf {
    static BUILT: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let program = built.entry(name.to_owned()).or_insert_with(|| {
        let program = build_folder().join("go").join(name);
        Command::new("go")
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program)
            .arg(format!("./{name}"))
            .dir(repository().join("tests/go"))
            .env("GOCACHE", cache().join("go-build"))
            .envs([("GOPROXY", "off"), ("GOTOOLCHAIN", "local")])
            .envs([("GOWORK", "off"), ("CGO_ENABLED", "0")])
            .limit(Duration::from_secs(900))
            .run()
            .success();
        program
    });
    program.clone()
}

/// `target/debug`, or its like.
fn build_folder() -> PathBuf {
    let mut folder = env::current_exe().expect("the test's own path");
    folder.pop();
    if folder.ends_with("deps") || folder.ends_with("examples") {
        folder.pop();
    }
    folder
}
