//! Tagged fields, which follow the version-1 part of a message or a file.

use super::convert::Extended;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

/// Either writes fields or reads them, so that one list in `later.rs` serves both directions.
/// A frame knows a field by its tag, and a file by its name.
pub trait Fields {
    /// A writer takes the value, if there is one. A reader puts there what it finds, or `None` if
    /// the field is absent or unreadable.
    fn exchange<T: Serialize + DeserializeOwned>(&mut self, tag: u8, name: &str, slot: &mut Option<T>);

    /// A value that version 1 has no place for. Its default is not written.
    fn value<T: Serialize + DeserializeOwned + Clone + Default + PartialEq>(
        &mut self,
        tag: u8,
        name: &str,
        value: &mut T,
    ) {
        let mut slot = (*value != T::default()).then(|| value.clone());
        self.exchange(tag, name, &mut slot);
        if let Some(found) = slot {
            *value = found;
        }
    }

    /// The exact variant, where the version-1 part has only the nearest.
    fn variant<T: Extended>(&mut self, tag: u8, name: &str, value: &mut T) {
        let mut slot = value.to_later();
        self.exchange(tag, name, &mut slot);
        if let Some(found) = slot {
            *value = T::from_later(found);
        }
    }
}

pub struct FrameWriter<'a> {
    pub out: &'a mut Vec<u8>,
    /// A field that would make `out` longer is left out, since a receiver would drop the frame.
    pub limit: usize,
}

impl Fields for FrameWriter<'_> {
    fn exchange<T: Serialize>(&mut self, tag: u8, _: &str, slot: &mut Option<T>) {
        if let Some(value) = slot.take()
            && let Ok(bytes) = postcard::to_allocvec(&value)
            && let Ok(field) = postcard::to_allocvec(&(tag, bytes))
            && self.out.len() + field.len() <= self.limit
        {
            self.out.extend(field);
        }
    }
}

/// The bytes after a version-1 message.
pub struct FrameReader<'a> {
    bytes: &'a [u8],
    /// A bit for each tag that is there, modulo 64. Most that are asked for are not.
    present: u64,
}

impl<'a> FrameReader<'a> {
    pub fn new(bytes: &'a [u8]) -> FrameReader<'a> {
        let mut reader = FrameReader { bytes, present: 0 };
        reader.present = reader.all().fold(0, |present, (tag, _)| present | 1u64.wrapping_shl(tag.into()));
        reader
    }

    fn all(&self) -> impl Iterator<Item = (u8, &'a [u8])> + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let (field, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(field)
        })
    }

    fn find(&self, wanted: u8) -> Option<&[u8]> {
        let may_be_there = self.present & 1u64.wrapping_shl(wanted.into()) != 0;
        may_be_there.then(|| self.all().find(|&(tag, _)| tag == wanted))?.map(|(_, bytes)| bytes)
    }
}

impl Fields for FrameReader<'_> {
    fn exchange<T: DeserializeOwned>(&mut self, tag: u8, _: &str, slot: &mut Option<T>) {
        *slot = self.find(tag).and_then(|bytes| postcard::from_bytes(bytes).ok());
    }
}

/// Keys to add to a file's object.
#[derive(Default)]
pub struct FileWriter(pub Map<String, Value>);

impl Fields for FileWriter {
    fn exchange<T: Serialize>(&mut self, _: u8, name: &str, slot: &mut Option<T>) {
        if let Some(value) = slot.take()
            && let Ok(value) = serde_json::to_value(value)
        {
            self.0.insert(name.to_owned(), value);
        }
    }
}

/// A file's whole object.
pub struct FileReader(pub Map<String, Value>);

impl Fields for FileReader {
    fn exchange<T: DeserializeOwned>(&mut self, _: u8, name: &str, slot: &mut Option<T>) {
        *slot = self.0.remove(name).and_then(|value| serde_json::from_value(value).ok());
    }
}

/// Two releases of one small format.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::convert::{Convert, enums, structs};
    use serde::Deserialize;
    use serde_json::json;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fault {
        Dead,
        Full,
        Slow { millis: u32 },
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Disk {
        fault: Fault,
        spare: u32,
    }

    #[derive(Serialize, Deserialize)]
    enum FirstFault {
        Dead,
    }

    #[derive(Serialize, Deserialize)]
    enum LaterFault {
        Full,
        Slow { millis: u32 },
    }

    #[derive(Serialize, Deserialize)]
    struct FirstDisk {
        fault: FirstFault,
    }

    structs! {
        FirstDisk = Disk { fault } + { spare }
    }

    enums! {
        FirstFault = Fault {
            Dead = Dead,
        } + LaterFault {
            Full = Full => FirstFault::Dead,
            Slow { millis } = Slow => FirstFault::Dead,
        }
    }

    const SLOW: Disk = Disk { fault: Fault::Slow { millis: 7 }, spare: 300 };
    const NEAREST: Disk = Disk { fault: Fault::Dead, spare: 0 };

    fn later(mut disk: Disk, fields: &mut impl Fields) -> Disk {
        fields.variant(1, "exact", &mut disk.fault);
        fields.value(2, "spare", &mut disk.spare);
        disk
    }

    fn written(disk: Disk, limit: usize) -> Vec<u8> {
        let mut out = Vec::new();
        later(disk, &mut FrameWriter { out: &mut out, limit });
        out
    }

    fn read(bytes: &[u8]) -> Disk {
        later(NEAREST, &mut FrameReader::new(bytes))
    }

    #[test]
    fn a_frame_carries_what_version_one_loses_and_no_more() {
        assert_eq!(Disk::from_wire(SLOW.to_wire()), NEAREST);
        assert_eq!(written(SLOW, 99), [1, 2, 1, 7, 2, 2, 0xac, 2]);
        assert_eq!(read(&[1, 2, 1, 7, 2, 2, 0xac, 2]), SLOW);
        assert_eq!(read(&[1, 1, 0]).fault, Fault::Full);
        assert_eq!(written(NEAREST, 99), [0; 0]);
    }

    #[test]
    fn a_field_that_does_not_fit_is_left_out_whole() {
        assert_eq!(written(SLOW, 8).len(), 8);
        assert_eq!(written(SLOW, 7), [1, 2, 1, 7]);
    }

    #[test]
    fn a_field_that_cannot_be_read_costs_no_other() {
        let (unknown_tag, unknown_variant, too_short) = ([9, 1, 1], [1, 1, 9], [1, 1, 1]);
        for field in [unknown_tag, unknown_variant, too_short] {
            assert_eq!(read(&[field, [2, 1, 5]].concat()), Disk { spare: 5, ..NEAREST });
        }
        assert_eq!(read(&[2, 1, 5, 1, 3, 1, 7]), Disk { spare: 5, ..NEAREST }, "the last is cut short");
    }

    #[test]
    fn a_file_carries_the_same_by_name() {
        let read = |object| later(NEAREST, &mut FileReader(serde_json::from_value(object).unwrap()));
        let object = json!({"exact": {"Slow": {"millis": 7}}, "spare": 300});
        let mut writer = FileWriter::default();
        later(SLOW, &mut writer);
        assert_eq!(Value::Object(writer.0), object);
        assert_eq!(read(object), SLOW);
        assert_eq!(read(json!({"exact": "Melted", "other": 1, "spare": 5})), Disk { spare: 5, ..NEAREST });
    }
}
