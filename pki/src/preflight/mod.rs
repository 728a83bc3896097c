//! Check a host, and rehearse with its peers, before its servers start.
