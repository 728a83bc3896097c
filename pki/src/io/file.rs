//! Reading one file, within a limit, into memory that is wiped.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use zeroize::Zeroizing;

use crate::base::error::Error;
use crate::model::inventory::MAX_FILE_BYTES;

/// A file that the user named, which may be a pipe.
pub(crate) fn named(path: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    let read =
        fs::File::open(path).and_then(|file| capped(&file, file.metadata()?.len(), MAX_FILE_BYTES));
    read.map_err(|error| match error.kind() {
        ErrorKind::FileTooLarge => Error::Limit {
            what: path.display().to_string(),
            limit: "16 MiB",
        },
        _ => Error::io("read", path)(error),
    })
}

pub(crate) fn capped(file: &fs::File, size: u64, limit: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    // Sized up front, since growing would leave a copy of a key behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(size.min(limit) as usize + 1));
    if size > limit || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            "it is past the limit of 16 MiB",
        ));
    }
    Ok(bytes)
}
