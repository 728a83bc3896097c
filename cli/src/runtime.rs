//! The async runtime of the commands that dial.

use certspan::Error;

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build();
    let runtime = runtime.map_err(Error::io("start", "the async runtime".as_ref()))?;
    let result = runtime.block_on(work);
    // A name lookup cannot be cancelled, and one that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
