//! Keys and signatures: the one module that knows the cryptography crates.
