//! A master whose process dies gives its last changes to the shadows.

crate::tests! {}
