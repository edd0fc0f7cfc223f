//! The server's data folder: its change logs, its metadata files, and the copies that are kept there.

pub mod archive;
pub mod changelog;
pub mod data_folder;
pub mod disk;
pub mod locks;
pub mod marker;
pub mod marker_reader;
pub mod metadata_file;
pub mod mount;
pub mod old_copy;
pub mod old_dumps;
pub mod repair;
pub mod rotation;
mod section;
pub mod sessions;
pub mod snapshots;
pub mod space;
