//! The servers that run on this host, from `/proc`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::disk::{Disk, names_in};
use crate::model::files::paths;
use crate::model::servers::{
    Account, Kind, Launch, Mount, Place, Process, Program, Runner, Server, Syntax, Variable, Word,
    script,
};

pub(super) struct Running {
    pub(super) server: Server,
    /// The systemd unit that it belongs to.
    pub(super) unit: Option<String>,
}

pub(super) fn all(disk: &Disk, skipped: &mut Vec<(String, String)>) -> Vec<Running> {
    let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter_map(|id| read(id, disk, skipped)).collect()
}

fn read(id: u32, disk: &Disk, skipped: &mut Vec<(String, String)>) -> Option<Running> {
    let path = |name: &str| format!("/proc/{id}/{name}");
    let text =
        |name| fs::read(path(name)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let command = text("cmdline").ok()?;
    let program = Program::at(command.split('\0').next()?)?;
    let source = format!("process {id}");
    let place = Place::new(&source, 0);
    let mut launch = Launch::new(&source, Runner::Other);
    launch.words = command
        .split_terminator('\0')
        .map(|word| Word::new(word, &place))
        .collect();
    match text("environ") {
        Ok(all) => {
            launch.variables = all
                .split('\0')
                .filter_map(|one| Variable::parse(one, &place))
                .collect()
        }
        Err(error) => launch.unread.push((
            format!("the variables of {}, {source}", program.name),
            error.to_string(),
        )),
    }
    let is_apart = |kind: &str| {
        let [its, ours] =
            [path(kind), format!("/proc/self/{kind}")].map(|link| fs::read_link(link).ok());
        its.is_some() && its != ours
    };
    let groups = text("cgroup").unwrap_or_default();
    launch.is_bridged = is_apart("ns/net");
    if launch.is_bridged && groups.contains("kubepods") {
        skipped.push((
            format!("{}, {source}", program.name),
            "it is a pod with a network of its own, and no part of this node".into(),
        ));
        return None;
    }
    launch.dir = fs::read_link(path("cwd")).ok().map(|dir| paths::of(&dir));
    if is_apart("ns/mnt") {
        launch.mounts = Some(mounts(&path("root"), &launch));
    }
    launch.account = account(&text("status").ok()?);
    // Last, since all of the above reads as empty once a process has begun to exit.
    let age = age(&text("stat").ok()?)?;
    let mut server = Server::of(script::unwrap(launch, disk).pop()?, disk)?;
    let (age, started) = (age.as_secs(), SystemTime::now() - age);
    server.process = Some(Process {
        id,
        age,
        started: Some(started),
        outdated: Vec::new(),
    });
    let unit = groups
        .split(['/', '\n'])
        .rfind(|name| name.ends_with(".service"));
    Some(Running {
        server,
        unit: unit.map(str::to_owned),
    })
}

/// A container's files are reached through `root`, except those that it shares with the host.
fn mounts(root: &str, launch: &Launch) -> Vec<Mount> {
    let words = (launch.words.iter()).map(|word| word.text.rsplit('=').next().unwrap_or_default());
    let values = words.chain(launch.variables.iter().map(|one| one.value.as_str()));
    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let shared = (values
        .filter(|value| value.starts_with('/'))
        .flat_map(|value| [value, paths::parent(value)]))
    .filter(|path| {
        identity(path).is_some_and(|own| Some(own) == identity(&format!("{root}{path}")))
    });
    let mount = |inside: &str, outside: &str| Mount {
        inside: inside.into(),
        outside: Some(outside.into()),
    };
    [mount("/", root)]
        .into_iter()
        .chain(shared.map(|path| mount(path, path)))
        .collect()
}

/// None if it may read every file.
fn account(status: &str) -> Option<Account> {
    const OVERRIDE_OR_READ_SEARCH: u64 = 0b110;
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
            .split_whitespace()
    };
    let capabilities = u64::from_str_radix(field("CapEff:").next()?, 16).ok()?;
    (capabilities & OVERRIDE_OR_READ_SEARCH == 0).then_some(Account {
        user: field("Uid:").nth(3)?.to_owned(),
        groups: field("Gid:")
            .skip(3)
            .chain(field("Groups:"))
            .map(str::to_owned)
            .collect(),
    })
}

/// None if it is exiting.
fn age(stat: &str) -> Option<Duration> {
    const TICKS_A_SECOND: f64 = 100.0;
    const PF_EXITING: u32 = 4;
    // The flags are field 9, and the start time 22. The name, field 2, may hold spaces and brackets.
    let (_, fields) = stat.rsplit_once(')')?;
    let field = |number: usize| fields.split_whitespace().nth(number - 3);
    if field(9)?.parse::<u32>().ok()? & PF_EXITING != 0 {
        return None;
    }
    let ticks: f64 = field(22)?.parse().ok()?;
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    let uptime: f64 = uptime.split_whitespace().next()?.parse().ok()?;
    Duration::try_from_secs_f64((uptime - ticks / TICKS_A_SECOND).max(0.0)).ok()
}

impl Running {
    /// How many settings it shares with a server that it may be.
    pub(super) fn likeness(&self, configured: &Server) -> Option<usize> {
        let is_same = |flag: &str, value: &String| {
            configured.get(flag).is_some_and(|own| own.value == *value)
        };
        let same = self
            .server
            .settings
            .iter()
            .filter(|own| is_same(&own.flag, &own.value))
            .count();
        let is_its_unit = self
            .unit
            .clone()
            .is_some_and(|unit| configured.runner == Runner::Unit(unit));
        let is_alike = is_its_unit
            || 2 * same >= self.server.settings.len().max(1)
            || !configured.unread.is_empty();
        (std::ptr::eq(self.server.program, configured.program)
            && configured.is_daemon()
            && is_alike)
            .then_some(same + 100 * usize::from(is_its_unit))
    }

    /// Gives `configured` its process. Its own settings stay, since the next start takes those.
    pub(super) fn merge_into(&self, configured: &mut Server) {
        let (running, mut outdated) = (&self.server, Vec::new());
        let is_whole = configured.unread.is_empty();
        for setting in running
            .settings
            .iter()
            .filter(|setting| setting.ignored.is_none())
        {
            let same = configured
                .settings
                .iter()
                .filter(|own| own.flag == setting.flag && own.ignored.is_none());
            match same.clone().next() {
                _ if same.clone().any(|own| own.value == setting.value) => {}
                Some(own) if own.is_known() => outdated.push(setting.flag.clone()),
                None if is_whole => outdated.push(setting.flag.clone()),
                _ => configured.set(setting.clone()),
            }
        }
        if running.unread.is_empty() {
            let added = configured.settings.iter().filter(|own| {
                own.ignored.is_none()
                    && own.is_known()
                    && own.syntax != Syntax::Default
                    && running.get(&own.flag).is_none()
            });
            outdated.extend(added.map(|own| own.flag.clone()));
            if configured.mistakes.is_empty() {
                configured.unread.clear();
            }
            // The service manager may add variables of its own.
            if !configured.proxy.names_a_proxy() && configured.no_proxy.is_none() {
                (configured.proxy, configured.no_proxy) =
                    (running.proxy.clone(), running.no_proxy.clone());
            } else if configured.proxy != running.proxy && running.proxy.names_a_proxy() {
                outdated.push("its proxy variables".into());
            }
        }
        configured.process = running.process.clone().map(|process| Process {
            outdated,
            ..process
        });
    }
}

/// Marks the files that `server` reads only at start, and that have changed since.
pub(super) fn note_changes(server: &mut Server) {
    let Some(started) = server.process.as_ref().and_then(|process| process.started) else {
        return;
    };
    // A kubelet writes its own kubeconfig soon after it starts.
    let is_young_kubelets = |kind| server.program.bootstrap.is_some() && kind == Kind::Kubeconfig;
    let changed = |path: &str, grace| {
        let times = fs::metadata(path)
            .ok()
            .map(|file| [file.modified().ok(), file.created().ok()]);
        let latest = times
            .into_iter()
            .flatten()
            .flatten()
            .filter(|time| *time <= SystemTime::now())
            .max();
        latest.is_some_and(|time| time > started + grace)
    };
    let is_bootstrapped = server
        .get("client-certificate")
        .is_some_and(|own| own.syntax == Syntax::Key);
    for setting in &mut server.settings {
        let is_read_once = server
            .program
            .settings
            .get(&setting.flag)
            .is_some_and(|rule| !rule.reloads);
        let grace = Duration::from_millis(if is_young_kubelets(setting.kind) && is_bootstrapped {
            300_000
        } else {
            50
        });
        setting.is_newer = is_read_once
            && setting
                .path
                .as_ref()
                .is_some_and(|path| changed(path, grace));
    }
    let keys = server.settings.iter().filter(|s| {
        s.syntax == Syntax::Key
            && s.place.file != server.source
            && server.program.settings.contains_key(&s.flag)
    });
    let edited = keys
        .map(|setting| &setting.place.file)
        .find(|file| changed(file, Duration::from_millis(50)));
    if let Some((process, file)) = server.process.as_mut().zip(edited) {
        process.outdated.push(file.clone());
    }
}

/// The names in `/etc/systemd/system/*.wants`.
pub(super) fn enabled_units() -> Vec<String> {
    const FOLDER: &str = "/etc/systemd/system";
    let wants = names_in(FOLDER)
        .into_iter()
        .filter(|name| name.ends_with(".wants"));
    wants
        .flat_map(|name| names_in(&paths::join(FOLDER, &name)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_that_exits_while_it_is_read_is_seen_whole_or_not_at_all() {
        let disk = Disk::of_this_host();
        for _ in 0..200 {
            let mut cat = Command::new("cat");
            cat.arg0("etcd")
                .env("ETCD_NAME", "e1")
                .stdin(Stdio::piped());
            let (mut child, mut looks) = (cat.spawn().unwrap(), 0);
            while child.try_wait().unwrap().is_none() {
                if let Some(running) = read(child.id(), &disk, &mut Vec::new()) {
                    assert_eq!(running.server.value("name"), Some("e1"));
                    drop(child.stdin.take());
                }
                looks += 1;
                assert!(looks < 1_000_000, "it was never seen");
            }
        }
    }
}
