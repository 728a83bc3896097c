//! Certificates, revocation lists and the files that hold them.
