//! A cluster's life after its first boot, by following the printed steps and nothing else.

mod crashes;
mod follower;
mod interrupt;
mod kubernetes;
mod life;
mod loose_files;
mod old_stores;
mod revocation;
mod rotation;
