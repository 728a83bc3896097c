//! Other tools' files, read into certificates and keys.
