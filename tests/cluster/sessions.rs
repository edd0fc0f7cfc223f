//! Mounts keep their sessions, and a master that turns clients away says so.

crate::tests! {}
