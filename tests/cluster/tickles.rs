//! A new holder wakes the peers of the old one.

crate::tests! {}
