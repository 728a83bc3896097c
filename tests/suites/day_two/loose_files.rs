//! The commands that write files outside a store, cut short in every way.

use std::fs;

use certspan::{Cluster, Inventory, IssueOptions, Timestamp};
use certspan_tests::Scratch;

use super::crashes::CLUSTER;
use super::interrupt::{Job, Writer, in_every_way};

#[test]
fn init() {
    let job = job("init --network a=127.0.9.0/24 --node cp1=127.0.9.11 -f certs/new.toml");
    let whole = job.scratch.read("certs/new.toml");
    job.reset();
    in_every_way(&Init { job, whole });
}

#[test]
fn csr() {
    let job = job("csr --node cp1 --out certs/requests");
    job.reset();
    in_every_way(&Csr(job));
}

fn job(command: &'static str) -> Job {
    let scratch = Scratch::new();
    // An absolute one would send the keys out of the scratch folder.
    scratch.write("cluster.toml", format!("install-dir = '.'\n{CLUSTER}"));
    fs::create_dir(scratch.path("certs")).unwrap();
    Job::tried(scratch, command)
}

struct Init {
    job: Job,
    whole: String,
}

impl Writer for Init {
    const OPERATIONS_OVER: usize = 5;

    fn job(&self) -> &Job {
        &self.job
    }

    fn assert_survived(&self, what: &str) {
        if !self.job.scratch.path("certs/new.toml").exists() {
            self.job.command().run().success();
        }
        assert_eq!(
            self.job.scratch.read("certs/new.toml"),
            self.whole,
            "{what}"
        );
    }

    fn race(&self) {
        let mut writers = [self.job.command().spawn(), self.job.command().spawn()];
        let mut codes = writers.each_mut().map(|writer| writer.wait().code);
        codes.sort();
        assert_eq!(codes, [Some(0), Some(2)]);
        self.assert_survived("two writers");
    }
}

struct Csr(Job);

impl Writer for Csr {
    fn job(&self) -> &Job {
        &self.0
    }

    /// No key that was there changes, and what the requests get fits the keys.
    fn assert_survived(&self, what: &str) {
        let load = |path| Inventory::load(self.0.scratch.path(path)).unwrap_or_default();
        let left = load("certs/nodes/cp1");
        self.0.command().run().success();
        let keys = load("certs/nodes/cp1");
        let is_kept = |(path, bytes): (&str, &[u8])| keys.get(path) == Some(bytes);
        assert!(left.iter().all(is_kept), "{what}");

        let cluster = Cluster::parse("cluster.toml", CLUSTER).unwrap();
        let mut options = IssueOptions::at(Timestamp::now()).creating_ca();
        options.requests = load("certs/requests");
        let issued = certspan::issue(&cluster, &Inventory::new(), &options).unwrap();
        let folder = Inventory::from_iter(issued.inventory.folder("nodes/cp1"));
        assert!(
            folder.iter().all(|(path, _)| !path.ends_with(".key")),
            "{what}"
        );
        certspan::install_certificates(&cluster, "cp1", &keys, &folder).unwrap();
    }

    fn race(&self) {
        let mut writers = [self.0.command().spawn(), self.0.command().spawn()];
        for writer in &mut writers {
            writer.wait().success();
        }
        self.assert_survived("two writers");
    }
}
