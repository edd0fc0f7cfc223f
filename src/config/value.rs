//! Value types that read the same from the classic file's text and from TOML's typed values.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use std::time::Duration;

/// `PATH_MAX`. Helpers get every setting in one variable, and the kernel runs no program with one of 128 KiB.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected text or a whole number")]
        enum Scalar {
            Text(String),
            Number(i64),
            Flag(bool),
        }
        let text = match Scalar::deserialize(deserializer)? {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
            Scalar::Flag(flag) => u8::from(flag).to_string(),
        };
        if text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
            return Err(D::Error::custom("the value holds a control character, or is not UTF-8"));
        }
        if text.len() > MAX_TEXT_BYTES {
            return Err(D::Error::custom(format!("the value is longer than {MAX_TEXT_BYTES} bytes")));
        }
        Ok(Text(text))
    }
}

impl Text {
    /// An empty value means that the setting is off.
    pub fn get(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Text {
        Text(text.to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Number<const MIN: i64, const MAX: i64>(pub i64);

impl<'de, const MIN: i64, const MAX: i64> Deserialize<'de> for Number<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Text(text) = Text::deserialize(deserializer)?;
        let unit = if MAX == LONGEST_MS { " of milliseconds" } else { "" };
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        let wanted = || format!("{text:?} is not a whole number{unit} from {MIN} to {MAX}");
        number.map(Number).ok_or_else(|| D::Error::custom(wanted()))
    }
}

const LONGEST_MS: i64 = i32::MAX as i64;

pub type Millis = Number<1, LONGEST_MS>;
pub type MillisOrZero = Number<0, LONGEST_MS>;
pub type Port = Number<1, 65535>;

impl<const MIN: i64> Number<MIN, LONGEST_MS> {
    pub fn span(self) -> Duration {
        Duration::from_millis(self.0.unsigned_abs())
    }

    pub fn span_unless_zero(self) -> Option<Duration> {
        (self.0 != 0).then(|| self.span())
    }
}

impl Port {
    pub fn get(self) -> u16 {
        self.0 as u16
    }
}
