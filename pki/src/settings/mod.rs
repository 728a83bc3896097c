//! Endpoint lists and proxy variables found in configuration files.
