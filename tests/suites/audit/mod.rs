//! Auditing other tools' files, with Go as the judge.
