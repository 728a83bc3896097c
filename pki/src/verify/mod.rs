//! Go's verdict on a chain: path search, apart from acceptance policy.
