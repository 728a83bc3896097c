//! A cluster's life after its first boot, by following the printed steps and nothing else.

mod crashes;
mod follower;
mod kubernetes;
mod life;
mod old_stores;
mod revocation;
mod rotation;
