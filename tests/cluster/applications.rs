//! What clients of the filesystem see of a failover, with chunkservers.

crate::tests! {}
