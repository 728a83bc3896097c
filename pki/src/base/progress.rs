//! How far long work has come, as `tracing` events that a front end may draw.

use std::sync::atomic::{AtomicUsize, Ordering};

/// One stretch of work, which lasts until the next one begins.
pub(crate) struct Stage {
    name: &'static str,
    total: usize,
    done: AtomicUsize,
}

impl Stage {
    /// `total` is 0 for work that cannot be counted.
    pub(crate) fn begin(name: &'static str, total: usize) -> Self {
        let done = AtomicUsize::new(0);
        let stage = Self { name, total, done };
        stage.tell(0);
        stage
    }

    /// Counts one piece as done, and hands its result on.
    pub(crate) fn step<T>(&self, result: T) -> T {
        self.tell(self.done.fetch_add(1, Ordering::Relaxed) + 1);
        result
    }

    fn tell(&self, done: usize) {
        tracing::trace!(target: "certspan::progress", stage = self.name, done, total = self.total);
    }
}
