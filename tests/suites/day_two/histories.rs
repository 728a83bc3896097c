//! Seeded histories of every writing command, mixed with lost and older records, a wrong clock and
//! kills. A model that sees only files and reports says what must hold after each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use certspan::Timestamp;
use certspan_tests::{Command, Outcome, Scratch, certspan_binary, require};
use fastrand::Rng;
use serde_json::Value;

use super::contents::{Leaf, certificates, listed};
use super::crashes::snapshot;

const LENGTH: usize = 24;

#[test]
fn what_was_called_revoked_stays_so_and_nothing_else_is_lost() {
    require!("faketime", "strace");
    let mut tally = BTreeMap::new();
    for seed in 0..certspan_tests::how_many("CERTSPAN_HISTORIES", 8) {
        let mut history = History::begin(seed);
        (0..LENGTH).for_each(|_| history.step(&mut tally));
    }
    for event in [
        "revoked",
        "retired",
        "rotated",
        "stale",
        "interrupted",
        "wrong clock",
        "dropped",
    ] {
        assert!(
            tally.get(event).is_some_and(|n| *n >= 10),
            "too few {event}: {tally:?}"
        );
    }
}

struct History {
    scratch: Scratch,
    random: Rng,
    log: Vec<String>,
    /// Days that have truly passed, and by how many the clock is off.
    days: i64,
    error: i64,
    /// By folder: whether it is retired in the cluster file.
    holders: BTreeMap<String, bool>,
    records: Vec<String>,
    /// Each certificate that was ever in a folder, and whether the clock was right at its making.
    seen: BTreeMap<Leaf, (String, bool)>,
    called_revoked: BTreeSet<String>,
    /// The holders that anyone asked to have revoked or retired.
    targets: BTreeSet<String>,
    ca_keys: BTreeSet<Vec<u8>>,
}

type Tally = BTreeMap<&'static str, usize>;

impl History {
    fn begin(seed: u64) -> Self {
        let holders = [
            "nodes/n1",
            "nodes/n2",
            "nodes/n3",
            "clients/c4",
            "clients/c5",
        ];
        let mut history = Self {
            scratch: Scratch::new(),
            random: Rng::with_seed(seed),
            log: vec![format!("seed {seed}")],
            days: 0,
            error: 0,
            holders: holders.map(|holder| (holder.to_owned(), false)).into(),
            records: Vec::new(),
            seen: BTreeMap::new(),
            called_revoked: BTreeSet::new(),
            targets: BTreeSet::new(),
            ca_keys: BTreeSet::new(),
        };
        history.run("issue --create-ca", None, &mut Tally::new());
        history
    }

    fn step(&mut self, tally: &mut Tally) {
        self.days += [0, 0, 45, 150, 260][self.random.usize(..5)];
        self.error = match (self.error, self.random.u8(..10)) {
            (0, 0) => [-40, 400, 730, 3000][self.random.usize(..4)],
            (0, _) | (_, 4..) => 0,
            (error, _) => error,
        };
        let record = self.scratch.path("certs/state.json");
        match self.random.u8(..10) {
            0 => drop((fs::remove_file(record), self.log.push("record lost".into()))),
            1 | 2 => {
                let index = self.random.usize(..self.records.len());
                fs::write(record, &self.records[index]).unwrap();
                self.log.push(format!("record {index} restored"));
            }
            _ => {}
        }
        let active: Vec<_> = self
            .holders
            .iter()
            .filter(|(_, retired)| !**retired)
            .collect();
        let holder = active[self.random.usize(..active.len())].0.clone();
        let name = holder.split_once('/').unwrap().1.to_owned();
        match self.random.u8(..10) {
            0 => self.run("issue", None, tally),
            1 => self.run("issue --renew", None, tally),
            2 => self.run(&format!("issue --rekey --only {name}"), None, tally),
            3..=5 => {
                self.targets.insert(holder.clone());
                self.run(&format!("revoke {name}"), Some(&holder), tally);
            }
            // n1 stays, so that there is always a node to get the lists.
            6 | 7 if name != "n1" => {
                self.targets.insert(holder.clone());
                let successor = format!(
                    "{}{}",
                    holder.trim_end_matches(char::is_numeric),
                    self.holders.len() + 1
                );
                self.holders.extend([(holder, true), (successor, false)]);
                self.run("issue", None, tally);
            }
            _ => self.run("ca rotate --force", None, tally),
        }
    }

    fn run(&mut self, words: &str, target: Option<&str>, tally: &mut Tally) {
        self.write_cluster_file();
        let mut command =
            Command::new("faketime").args(["-f", &format!("{:+}d", self.days + self.error)]);
        let mut line = format!("day {}{:+}: {words}", self.days, self.error);
        if !self.records.is_empty() && self.random.u8(..5) == 0 {
            let call = ["fsync", "rename", "renameat2", "renameat2"][self.random.usize(..4)];
            let inject = format!("inject={call}:signal=KILL:when={}", self.random.u8(1..4));
            command = command.args([
                "strace",
                "-f",
                "-o",
                "trace",
                "-e",
                &format!("trace={call}"),
                "-e",
                &inject,
            ]);
            line += &format!(" ({inject})");
        }
        self.log.push(line);
        let (before, in_folders) = (snapshot(&self.scratch.path("certs")), self.in_folders());
        let was_pending = self.is_pending();
        let outcome = (command.arg(certspan_binary()).args(words.split(' ')))
            .args(["--format", "json"])
            .dir(self.scratch.dir())
            .run();
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
        if outcome.code == Some(2) && !was_pending {
            self.ensure(
                snapshot(&self.scratch.path("certs")) == before,
                "a refusal wrote",
                &outcome,
            );
        }
        self.note_claims(&report, target, &in_folders, tally);
        self.ensure(
            report.is_null() || was_pending == report["interrupted"].is_string(),
            "unannounced",
            &outcome,
        );
        *tally.entry("interrupted").or_default() += usize::from(report["interrupted"].is_string());
        *tally.entry("wrong clock").or_default() +=
            usize::from(self.error != 0 && report["ok"] == true);
        *tally.entry("rotated").or_default() += usize::from(outcome.holds("stage 3 of 4"));
        self.check(&outcome, &in_folders, tally);
        self.records
            .extend(fs::read_to_string(self.scratch.path("certs/state.json")));
    }

    /// Unless the report says that the record is in doubt, "revoked" speaks for all that a holder
    /// ever had.
    fn note_claims(
        &mut self,
        report: &Value,
        target: Option<&str>,
        in_folders: &[(String, Leaf)],
        tally: &mut Tally,
    ) {
        let list = |name: &str| report[name].as_array().cloned().unwrap_or_default();
        let (findings, mut holders) = (list("findings"), Vec::new());
        for finding in findings
            .iter()
            .filter(|finding| finding["code"] == "revoked")
        {
            let serials = finding["evidence"]["serials"].as_array().unwrap().iter();
            self.called_revoked
                .extend(serials.map(|serial| serial.as_str().unwrap().to_owned()));
            holders.extend(target.map(str::to_owned));
            *tally.entry("revoked").or_default() += 1;
        }
        for action in list("actions")
            .iter()
            .filter(|a| a["reason"].as_str().unwrap().contains("are revoked"))
        {
            holders.push(action["path"].as_str().unwrap().to_owned());
            *tally.entry("retired").or_default() += 1;
        }
        let is_in_doubt = findings
            .iter()
            .any(|finding| finding["code"] == "state-stale");
        *tally.entry("stale").or_default() += usize::from(is_in_doubt);
        let bundles =
            ["ca.crt", "peer-ca.crt"].map(|file| self.scratch.path("certs/nodes/n1").join(file));
        let trusted: Vec<_> = bundles
            .iter()
            .filter(|_| !holders.is_empty())
            .flat_map(certificates)
            .collect();
        for (leaf, (holder, is_on_time)) in &self.seen {
            let is_certain =
                !is_in_doubt && *is_on_time && trusted.iter().any(|ca| ca.subject == leaf.issuer);
            if holders.contains(holder)
                && (is_certain || in_folders.iter().any(|(_, held)| held == leaf))
            {
                self.called_revoked.insert(leaf.serial.clone());
            }
        }
    }

    fn check(&mut self, outcome: &Outcome, earlier: &[(String, Leaf)], tally: &mut Tally) {
        let in_folders = self.in_folders();
        for (holder, leaf) in &in_folders {
            let is_on_time = (leaf.not_after - self.now()) / 86_400 == 364
                || leaf.not_after - self.now() == 365 * 86_400;
            self.seen
                .entry(leaf.clone())
                .or_insert((holder.clone(), is_on_time));
        }
        let is_pending = self.is_pending();
        let nodes: BTreeSet<_> = (in_folders.iter().map(|(holder, _)| holder))
            .filter(|holder| holder.starts_with("nodes/") && !self.holders[*holder])
            .collect();
        for node in nodes {
            let lists = ["ca.crl", "peer-ca.crl"]
                .map(|file| listed(self.scratch.path("certs").join(node).join(file)));
            for (leaf, (holder, _)) in &self.seen {
                let is_listed =
                    lists[usize::from(leaf.issuer.contains("peer"))].contains(&leaf.serial);
                let has_gone = !self.scratch.path("certs").join(holder).exists()
                    && earlier.iter().any(|(_, held)| held == leaf);
                let must_be = self.called_revoked.contains(&leaf.serial) || has_gone;
                let is_in_use = !is_pending
                    && !self.holders.get(holder).is_some_and(|retired| *retired)
                    && in_folders.iter().any(|(_, held)| held == leaf);
                let fault = match is_listed {
                    false if must_be && leaf.not_after >= self.now() => "lacks",
                    true if is_in_use || !self.targets.contains(holder) => "has",
                    _ => "",
                };
                self.ensure(
                    fault.is_empty(),
                    &format!("{node}'s list {fault} {leaf:?} of {holder}"),
                    outcome,
                );
                *tally.entry("dropped").or_default() += usize::from(must_be && !is_listed);
            }
        }
        let files = snapshot(&self.scratch.path("certs"))
            .into_values()
            .flatten();
        let keys = files.filter(|(path, _)| path.starts_with("ca/") && path.ends_with(".key"));
        let keys: BTreeSet<_> = keys.map(|(_, (_, bytes))| bytes).collect();
        self.ensure(keys.is_superset(&self.ca_keys), "a CA key is lost", outcome);
        self.ca_keys = keys;
        if is_pending {
            self.scratch
                .certspan(["plan", "--check"])
                .run()
                .exits(1)
                .says("interrupted");
        }
    }

    fn now(&self) -> i64 {
        Timestamp::now().unix() + self.days * 86_400
    }

    fn is_pending(&self) -> bool {
        [".commit", ".unannounced.json"]
            .iter()
            .any(|name| self.scratch.path("certs").join(name).exists())
    }

    fn in_folders(&self) -> Vec<(String, Leaf)> {
        let holders = self
            .holders
            .keys()
            .map(String::as_str)
            .chain(["clients/admin"]);
        let paths = holders.flat_map(|holder| {
            ["server.crt", "peer.crt", "client.crt"]
                .map(|file| (holder, self.scratch.path("certs").join(holder).join(file)))
        });
        (paths.filter(|(_, path)| path.exists()))
            .map(|(holder, path)| (holder.to_owned(), certificates(path).remove(0)))
            .collect()
    }

    fn write_cluster_file(&self) {
        let mut text = String::from(
            "version = 1\nname = 'lab'\nprofile = 'etcd'\nkeys.ca-validity = '60y'\n\
             networks = [{ name = 'a', cidr = '127.0.9.0/24' }]\n",
        );
        for (holder, retired) in &self.holders {
            let (kind, name) = holder.split_once('/').unwrap();
            text += &format!("[[{kind}]]\nname = '{name}'\nretired = {retired}\n");
            if let Some(number) = name.strip_prefix('n') {
                text += &format!("addresses = ['127.0.9.{number}']\n");
            }
        }
        self.scratch.write("cluster.toml", text);
    }

    #[track_caller]
    fn ensure(&self, holds: bool, fault: &str, outcome: &Outcome) {
        assert!(holds, "{outcome}\n{}\n{fault}", self.log.join("\n"));
    }
}
