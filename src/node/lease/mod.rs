//! One master: promises, and the lease that a majority's promises give. Start with `book.rs`.

pub mod book;
pub mod term;
