//! Reading one section of a metadata file.
//!
//! It lends slices of one buffer, since a call of `read` for each field would take most of the time.

use std::io::{self, ErrorKind, Read, Take};

const BUFFER_BYTES: u64 = 128 << 10;

pub struct Section<R> {
    file: Take<R>,
    buffer: Vec<u8>,
    /// How much of the buffer has been used.
    used: usize,
}

impl<R: Read> Section<R> {
    pub fn new(file: R, length: u64) -> Section<R> {
        Section { file: file.take(length), buffer: Vec::new(), used: 0 }
    }

    /// The file has had as many bytes as the section's length says.
    pub fn was_all_there(&self) -> bool {
        self.file.limit() == 0
    }

    pub fn bytes_left(&self) -> u64 {
        self.file.limit() + (self.buffer.len() - self.used) as u64
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.used < length {
            self.refill(length)?;
        }
        self.used += length;
        Ok(&self.buffer[self.used - length..self.used])
    }

    /// Big-endian, of up to eight bytes.
    #[inline(always)]
    pub fn number(&mut self, length: usize) -> io::Result<u64> {
        Ok(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    #[inline(always)]
    pub fn skip(&mut self, mut length: u64) -> io::Result<()> {
        while length > 0 {
            length -= self.take(length.min(BUFFER_BYTES) as usize)?.len() as u64;
        }
        Ok(())
    }

    fn refill(&mut self, wanted: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        self.file.by_ref().take(BUFFER_BYTES).read_to_end(&mut self.buffer)?;
        if self.buffer.len() < wanted { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}
