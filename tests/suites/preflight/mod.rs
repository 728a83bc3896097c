//! Host checks, the rehearsal, membership, endpoint lists and proxies.
