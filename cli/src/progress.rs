//! A line on the terminal that says how far the library has come, once that takes over a second.

use std::fmt::Debug;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

static LINE: Mutex<Line> = Mutex::new(Line {
    stage: None,
    bar: None,
});

struct Line {
    /// The last that was heard, unless something was printed since.
    stage: Option<Stage>,
    bar: Option<ProgressBar>,
}

#[derive(Default)]
struct Stage {
    name: String,
    done: u64,
    total: u64,
}

/// Starts listening, if standard error is a terminal.
pub(crate) fn show() {
    if !io::stderr().is_terminal() {
        return;
    }
    let wanted = filter_fn(|event| event.target() == "certspan::progress");
    let subscriber = tracing_subscriber::registry().with(Listener.with_filter(wanted));
    let _ = tracing::subscriber::set_global_default(subscriber);
    let began = Instant::now();
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(PATIENCE);
        loop {
            line().draw(began.elapsed());
            std::thread::sleep(TICK);
        }
    });
}

/// Wipes the line, so that something else can be printed. More work brings it back.
pub(crate) fn clear() {
    let mut line = line();
    line.stage = None;
    line.bar.take().inspect(|bar| bar.finish_and_clear());
}

fn line() -> MutexGuard<'static, Line> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    fn draw(&mut self, elapsed: Duration) {
        let Some(Stage { name, done, total }) = &self.stage else {
            return;
        };
        let bar = self.bar.get_or_insert_with(|| {
            ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner())
        });
        let seconds = elapsed.as_secs();
        bar.set_message(match total {
            0 => format!("{name} ({seconds} s)"),
            _ => format!("{name}: {done} of {total} ({seconds} s)"),
        });
        bar.tick();
    }
}

struct Listener;

impl<S: Subscriber> Layer<S> for Listener {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(line().stage.get_or_insert_default());
    }
}

impl Visit for Stage {
    fn record_str(&mut self, _: &Field, name: &str) {
        name.clone_into(&mut self.name);
    }

    fn record_u64(&mut self, field: &Field, number: u64) {
        match field.name() {
            "done" => self.done = number,
            _ => self.total = number,
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
