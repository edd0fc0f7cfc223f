//! `make fuzz`: libFuzzer on the parsers. The first byte chooses one.

#![no_main]

#[path = "../formats/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'#', ..] => parsers::config(input),
    [b'{', ..] => parsers::stored_files(input),
    [b'c', rest @ ..] => parsers::change_log(rest),
    [b'e', rest @ ..] => parsers::server_files(rest),
    [b'w', rest @ ..] => parsers::helper_output(rest),
    [b'l', rest @ ..] => parsers::lists(rest),
    [b's', rest @ ..] => parsers::server_output(rest),
    [b'b', rest @ ..] => parsers::backup(rest),
    [b'a', rest @ ..] => parsers::link_answers(rest),
    [b'h', rest @ ..] => parsers::history(rest),
    [_, rest @ ..] => parsers::frames(rest),
    [] => {}
});
