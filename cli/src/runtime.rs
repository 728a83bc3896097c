//! The async runtime of the commands that dial.

use certspan::Error;
use tokio::runtime::{Builder, Runtime};

pub(crate) fn start() -> Result<Runtime, Error> {
    let runtime = Builder::new_multi_thread().enable_all().build();
    runtime.map_err(Error::io("start", "the async runtime".as_ref()))
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = start()?;
    let result = runtime.block_on(work);
    // A name lookup cannot be cancelled, and one that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
