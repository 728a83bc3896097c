//! The operator, metrics and report formats.
