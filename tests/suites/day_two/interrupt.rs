//! Ways to cut short a command that writes below `certs`.

use std::fs;
use std::time::Duration;

use certspan_tests::{Command, NAMESPACES, Scratch, certspan_binary, copy_folder, require};

/// In the scratch folder, and there only if the store is encrypted.
pub const IDENTITY: (&str, &str) = ("CERTSPAN_AGE_KEY_FILE", "identity");

/// A command, and the folder that it starts from.
pub struct Job {
    pub scratch: Scratch,
    pub arguments: Vec<&'static str>,
    pub duration: Duration,
}

pub trait Writer {
    /// It makes more file operations than this, or the trace has missed some.
    const OPERATIONS_OVER: usize = 20;

    fn job(&self) -> &Job;
    /// Checks what an interruption left, and finishes the job.
    fn assert_survived(&self, what: &str);
    /// What must hold as well after a failure that the command itself reported.
    fn assert_refused_cleanly(&self) {}
    /// Runs two at once.
    fn race(&self);
}

impl Job {
    /// Keeps `certs` as it is for [`Self::reset`], then runs `command` once.
    pub fn tried(scratch: Scratch, command: &'static str) -> Self {
        copy_folder(scratch.path("certs"), scratch.path("before"));
        let arguments: Vec<_> = command.split(' ').collect();
        let duration = scratch
            .certspan(&arguments)
            .envs([IDENTITY])
            .run()
            .success()
            .elapsed;
        Self {
            scratch,
            arguments,
            duration,
        }
    }

    pub fn command(&self) -> Command {
        self.scratch.certspan(&self.arguments).envs([IDENTITY])
    }

    pub fn reset(&self) {
        let _ = fs::remove_dir_all(self.scratch.path("certs"));
        copy_folder(self.scratch.path("before"), self.scratch.path("certs"));
    }
}

pub fn in_every_way(writer: &impl Writer) {
    each_file_operation_fails_in_turn(writer);
    kills_at_random(writer);
    the_disk_fills_at_each_page(writer);
    writer.race();
}

fn survive(writer: &impl Writer, what: &str) {
    writer.assert_survived(what);
    writer.job().reset();
}

fn each_file_operation_fails_in_turn<W: Writer>(writer: &W) {
    require!("strace");
    let job = writer.job();
    // On one thread, the Nth call is always the same one.
    let traced = |filter: &str| {
        let strace = Command::new("strace")
            .dir(job.scratch.dir())
            .envs([("RAYON_NUM_THREADS", "1"), IDENTITY]);
        strace
            .args(["-f", "--seccomp-bpf", "-y", "-o", "trace"])
            .args(filter.split(' '))
            .arg(certspan_binary())
            .args(&job.arguments)
    };
    const CALLS: &str =
        "openat,write,fsync,flock,fchmod,chmod,mkdir,linkat,rename,renameat,renameat2,unlinkat";
    traced(&format!("-e trace={CALLS}")).run().success();
    let trace = job.scratch.read("trace");
    job.reset();
    let mut tried = 0;
    for call in CALLS.split(',') {
        // strace counts for each thread, and the first does the writing.
        let first = trace.split(' ').next();
        let lines = (trace.lines().filter(|line| line.split(' ').next() == first))
            .filter(|line| line.contains(&format!(" {call}(")));
        for (line, number) in lines.zip(1..).filter(|(line, _)| line.contains("certs")) {
            let outcome = traced(&format!(
                "-e trace={call} -e inject={call}:error=EIO:when={number}"
            ))
            .run();
            assert!(matches!(outcome.code, Some(0 | 2)), "{outcome}");
            assert!(job.scratch.read("trace").contains("INJECTED"), "{line}");
            survive(writer, line);
            tried += 1;
        }
    }
    assert!(tried > W::OPERATIONS_OVER, "{trace}");
    let mut syncs = trace.lines().filter(|line| line.contains(" fsync("));
    assert!(syncs.all(|line| line.split(' ').next() == trace.split(' ').next()));
    let keys = trace
        .lines()
        .filter(|line| line.contains(".key\"") && line.contains("O_CREAT"));
    keys.for_each(|line| assert!(line.contains("0600"), "{line}"));
}

fn kills_at_random(writer: &impl Writer) {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..certspan_tests::how_many("CERTSPAN_KILLS", 20) {
        let delay = writer.job().duration.mul_f64(random.f64());
        let mut process = writer.job().command().spawn();
        std::thread::sleep(delay);
        process.kill();
        survive(writer, &format!("killed after {delay:?}"));
    }
}

fn the_disk_fills_at_each_page(writer: &impl Writer) {
    require!(NAMESPACES, "unshare");
    let script = "mkdir -p disk; mount -t tmpfs -o size=512k none disk; cp -a certs disk/
        head -c $((FREE * 4096)) /dev/zero >disk/spare; cat /dev/zero >disk/filler 2>/dev/null || true; rm disk/spare
        mount --bind disk/certs certs; status=0; \"$@\" || status=$?
        umount certs; rm -rf certs; cp -a disk/certs .; exit $status";
    for free in 0.. {
        let unshare = Command::new("unshare")
            .dir(writer.job().scratch.dir())
            .envs([IDENTITY])
            .env("FREE", free.to_string());
        let outcome = unshare
            .args(["-m", "sh", "-ec", script, "sh"])
            .arg(certspan_binary())
            .args(&writer.job().arguments)
            .run();
        if outcome.code == Some(0) {
            assert!(free > 0);
            return survive(writer, "room enough");
        }
        outcome.exits(2).says("No space left");
        writer.assert_refused_cleanly();
        survive(writer, "a full disk");
    }
}
