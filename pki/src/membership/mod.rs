//! etcd's own view of its members.
