//! Which URLs the proxy variables send through a proxy.
