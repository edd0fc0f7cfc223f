//! What the programs read and write: files, frames, helper output and the manual.

mod admin;
mod config;
mod frames;
mod helper_output;
mod history;
mod lists;
mod log;
mod manual;
mod parsers;
mod properties;
mod samples;
mod state;
mod words;
