//! Text from elsewhere, and times, made fit to print.

use std::time::Duration;

/// Escapes control characters, so that text from elsewhere can't forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { escaped.extend(character.escape_default()) } else { escaped.push(character) }
    }
    escaped
}

/// RFC 3339.
pub fn utc(unix_time: Duration, with_millis: bool) -> String {
    // The formatter refuses years past 9999, and a peer may claim any time.
    let time = std::time::UNIX_EPOCH + unix_time.min(Duration::from_secs(253_402_300_799));
    if with_millis { humantime::format_rfc3339_millis(time) } else { humantime::format_rfc3339_seconds(time) }
        .to_string()
}
