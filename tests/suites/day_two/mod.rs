//! A cluster's life after its first boot, by following the printed steps and nothing else.

mod advice;
mod announcements;
mod contents;
mod crashes;
mod follower;
mod histories;
mod interrupt;
mod kubernetes;
mod layouts;
mod life;
mod loose_files;
mod old_stores;
mod revocation;
mod rotation;
mod stale_record;
mod tasks;
