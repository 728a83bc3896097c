//! Issuing a cluster's certificates, booting etcd on them, and validating it.
