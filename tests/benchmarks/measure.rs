//! Timing programs side by side.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use certspan_tests::{Command, Scratch, certspan_binary};

/// The variable that names an earlier release's binary, which then takes a turn in each round.
pub const EARLIER: &str = "CERTSPAN_EARLIER";

/// One way of doing some work.
#[derive(Clone)]
pub struct Entrant {
    pub name: &'static str,
    words: Vec<String>,
    /// It does this fraction of the work, so its time is multiplied to match.
    share: u32,
    exit: i32,
    says: String,
    env: Vec<(&'static str, OsString)>,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub time: Duration,
    pub mebibytes: f64,
    /// The time that the earlier release took.
    earlier: Option<Duration>,
}

impl Figures {
    /// For one of `count` like pieces of the work.
    pub fn each_of(mut self, count: u32) -> Self {
        self.time /= count;
        self.earlier = self.earlier.map(|time| time / count);
        self
    }
}

impl Entrant {
    /// `program`, with arguments that hold no space.
    pub fn new(name: &'static str, program: impl AsRef<Path>, args: &str) -> Self {
        let program = program.as_ref().display().to_string();
        let args = args.split_whitespace().map(str::to_owned);
        Self {
            name,
            words: [program].into_iter().chain(args).collect(),
            share: 1,
            exit: 0,
            says: String::new(),
            env: Vec::new(),
        }
    }

    /// A shell script that does one `share`th of the work.
    pub fn script(name: &'static str, share: u32, script: &str) -> Self {
        let mut entrant = Self::new(name, "sh", "-ec");
        entrant.words.push(script.to_owned());
        Self { share, ..entrant }
    }

    /// The proof that it did the work.
    pub fn ending(self, exit: i32, says: &str) -> Self {
        let says = says.to_owned();
        Self { exit, says, ..self }
    }

    pub fn with(self, env: Vec<(&'static str, OsString)>) -> Self {
        Self { env, ..self }
    }

    /// The same work by the earlier release, if this is certspan's.
    fn earlier(&self) -> Option<Self> {
        let mut entrant = self.clone();
        entrant.words[0] = std::env::var(EARLIER).ok()?;
        (Path::new(&self.words[0]) == certspan_binary()).then_some(entrant)
    }

    pub fn run(&self, dir: &Scratch) -> Figures {
        let (memory, log) = (dir.path("memory"), dir.path("log"));
        let timed = Command::new("time").args(["-qf", "%M", "-o"]).arg(&memory);
        let mut command = timed.args(&self.words).envs(self.env.clone()).to_std();
        let output = File::create(&log).unwrap();
        (command.current_dir(dir.dir()))
            .stderr(output.try_clone().unwrap())
            .stdout(output);
        // Nobody pays for writes that came before.
        rustix::fs::sync();
        let began = Instant::now();
        let status = command.status().unwrap();
        let time = began.elapsed() * self.share;
        let log = fs::read_to_string(log).unwrap();
        assert!(
            status.code() == Some(self.exit) && log.contains(&self.says),
            "{} ended with {status}:\n{log}",
            self.name
        );
        let kibibytes: f64 = fs::read_to_string(memory).unwrap().trim().parse().unwrap();
        Figures {
            time,
            mebibytes: kibibytes / 1024.0,
            earlier: None,
        }
    }
}

/// Each entrant's median time and highest peak of memory. They take turns, after one round that
/// warms the caches. `prepare` runs before each turn, untimed, and is told whose turn it is.
pub fn race<const N: usize>(
    dir: &Scratch,
    rounds: usize,
    entrants: [&Entrant; N],
    mut prepare: impl FnMut(usize),
) -> [Figures; N] {
    let (mut runs, mut earlier) = (entrants.map(|_| Vec::new()), entrants.map(|_| Vec::new()));
    for _ in 0..=rounds {
        for (index, entrant) in entrants.iter().enumerate() {
            if let Some(entrant) = entrant.earlier() {
                prepare(index);
                earlier[index].push(entrant.run(dir));
            }
        }
        for (index, entrant) in entrants.iter().enumerate() {
            prepare(index);
            runs[index].push(entrant.run(dir));
        }
    }
    let median = |runs: &[Figures]| {
        let mut times = Vec::from_iter(runs.iter().skip(1).map(|run| run.time));
        times.sort();
        times.get(rounds / 2).copied()
    };
    std::array::from_fn(|index| Figures {
        time: median(&runs[index]).unwrap(),
        mebibytes: (runs[index][1..].iter().map(|run| run.mebibytes)).fold(0.0, f64::max),
        earlier: median(&earlier[index]),
    })
}

pub fn print_heading() {
    println!("| Work | certspan | Beside | Its figures | Times as fast |");
    println!("|---|---|---|---|---|");
}

pub fn print_row(work: &str, ours: Figures, beside: &str, theirs: Figures) {
    let ratio = theirs.time.div_duration_f64(ours.time);
    let earlier = ours.earlier.map_or(String::new(), |time| {
        let ratio = theirs.earlier.unwrap_or(theirs.time).div_duration_f64(time);
        format!(" (earlier: {ratio:.2}, in {time:.2?})")
    });
    println!("| {work} | {ours} | {beside} | {theirs} | {ratio:.2}{earlier} |");
}

impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.time.as_secs_f64() {
            ..1.0 => write!(f, "{} ms", self.time.as_millis())?,
            seconds => write!(f, "{seconds:.2} s")?,
        }
        write!(f, ", {:.0} MiB", self.mebibytes)
    }
}
