//! Checking that a metadata file is whole, in one pass and with three bits of memory for each inode.
//!
//! The server's own tools load the filesystem to do that. The format has no checksum, so a changed name, size or
//! time goes unnoticed, here as there.

use super::section::Section;
use crate::generations::{ALL, Generation};
use crate::helper::protocol::reports::Fields;
use anyhow::{Result, anyhow, bail, ensure};
use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

const COMPRESSORS: [(&[u8], &str); 6] = [
    (b"\x1f\x8b", "gzip"),
    (b"BZh", "bzip2"),
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"PK\x03\x04", "zip"),
];
const ROOT: u32 = 1;
const INODES: &[u8] = b"NODE 1.0";
const CHUNKS: &[u8] = b"CHNK 1.0";
/// After an inode's type and number: its goal, mode, owner, group and four times.
const ATTRIBUTE_BYTES: u64 = 27;

/// Reads `file` to its end, and returns its version. An error says what the file is instead: "it is empty".
pub fn check(file: &mut impl BufRead, server: &Generation) -> Result<u64> {
    check_signature(file, server)?;
    check_contents(file).map_err(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::UnexpectedEof) => anyhow!("it is cut short"),
        _ => error,
    })
}

/// What comes before the first section.
struct Header {
    /// A build with 64-bit inodes has the same signature. Its first section begins four bytes later.
    inode_bytes: usize,
    highest_inode: u64,
    version: u64,
}

impl Header {
    /// From the start of the file, with the name of the first section.
    const LONGEST: usize = 36;

    fn parse(start: &[u8]) -> Option<Header> {
        let inode_bytes = if start.get(28..Header::LONGEST) == Some(INODES) { 8 } else { 4 };
        let mut fields = Fields(start.get(8..)?);
        Some(Header { inode_bytes, highest_inode: fields.number(inode_bytes)?, version: fields.number(8)? })
    }

    /// `None` if there is no file, or only the signature that stands for a new filesystem.
    fn of(path: &Path) -> io::Result<Option<Header>> {
        let mut start = Vec::new();
        match File::open(path).and_then(|file| file.take(Header::LONGEST as u64).read_to_end(&mut start)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|_| Header::parse(&start)),
        }
    }

    /// The signature, the highest inode, the version and the next session.
    fn length(&self) -> u64 {
        8 + self.inode_bytes as u64 + 8 + 4
    }
}

/// Goes by the header alone. It is 0 if there is none.
pub fn version(path: &Path) -> io::Result<u64> {
    Ok(Header::of(path)?.map_or(0, |header| header.version))
}

pub fn highest_inode(path: &Path) -> io::Result<u64> {
    Ok(Header::of(path)?.map_or(0, |header| header.highest_inode))
}

pub fn inode_bits(path: &Path) -> Option<usize> {
    Some(Header::of(path).ok()??.inode_bytes * 8)
}

/// The id and the version of each.
pub fn chunks(path: &Path) -> Result<Vec<(u64, u32)>> {
    let mut chunks = Vec::new();
    read_chunks(&mut open_section(path, CHUNKS)?.1, |id, version| chunks.push((id, version))).map(|()| chunks)
}

/// Whether that file has a chunk with that index.
pub fn has_chunk(path: &Path, inode: u64, index: u32) -> Result<bool> {
    let (header, mut body) = open_section(path, INODES)?;
    while let Some(entry) = Entry::read(&mut body, header.inode_bytes)? {
        if u64::from(entry.inode) == inode && u64::from(index) < entry.chunks {
            body.skip(8 * u64::from(index))?;
            return Ok(body.number(8)? != 0);
        }
        body.skip(entry.rest)?;
    }
    Ok(false)
}

fn open_section(path: &Path, wanted: &[u8]) -> Result<(Header, Section<impl Read + use<>>)> {
    let mut file = io::BufReader::new(File::open(path)?);
    let header = Header::parse(file.fill_buf()?).ok_or(io::Error::from(ErrorKind::UnexpectedEof))?;
    let mut length = header.length();
    loop {
        file.seek_relative(length.try_into()?)?;
        let name = array::<8>(&mut file)?;
        length = u64::from_be_bytes(array(&mut file)?);
        if name == wanted {
            return Ok((header, Section::new(file, length)));
        }
    }
}

/// The server writes the end marker last, and deletes a dump of which any write has failed.
pub fn has_its_end(path: &Path) -> bool {
    let end = File::open(path).and_then(|mut file| file.seek(SeekFrom::End(-16)).and_then(|_| array(&mut file)));
    end.is_ok_and(is_end_marker)
}

fn is_end_marker(bytes: [u8; 16]) -> bool {
    ALL.iter().any(|generation| *generation.files.end_marker == bytes)
}

fn check_signature(file: &mut impl BufRead, server: &Generation) -> Result<()> {
    let start = file.fill_buf()?;
    let digits = start.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if let Some((_, name)) = COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("it is compressed with {name}; unpack it first");
    }
    ensure!(!start.is_empty(), "it is empty");
    ensure!(digits == 0 || !start[digits..].starts_with(b": "), "it is a change log, not a metadata file");
    ensure!(!start.get(257..).is_some_and(|rest| rest.starts_with(b"ustar")), "it is a tar archive; unpack it first");
    match start.first_chunk::<8>() {
        Some(signature) if server.signatures.contains(&signature) => {}
        Some(signature) if ALL.iter().any(|generation| generation.signatures.contains(&signature)) => {
            bail!("it is from a later generation of the filesystem, and {} cannot load it", server.name)
        }
        Some([_, _, _, b'M', b' ', b'N', b'E', b'W']) => bail!("it is the template for a new, empty filesystem"),
        Some(signature @ [_, _, _, b'M', b' ', _, b'.', _]) => {
            bail!("it has the format \"{}\", which this helper cannot read", signature.escape_ascii())
        }
        _ => bail!("it is not a metadata file"),
    }
    Ok(())
}

fn check_contents(file: &mut impl BufRead) -> Result<u64> {
    let header = Header::parse(file.fill_buf()?).ok_or(io::Error::from(ErrorKind::UnexpectedEof))?;
    Section::new(&mut *file, header.length()).skip(header.length())?;
    let Header { inode_bytes, version, .. } = header;
    let mut tree = Tree { inode_bytes, ..Tree::default() };
    let mut has_chunks = false;
    loop {
        let header = array::<16>(file)?;
        if is_end_marker(header) {
            break;
        }
        let (name, length) = header.split_at(8);
        let mut body = Section::new(&mut *file, u64::from_be_bytes(length.try_into()?));
        let is_name = name.iter().all(|&byte| byte == b' ' || byte.is_ascii_graphic());
        ensure!(is_name, "it is damaged: a section has no name");
        let read = match name {
            INODES => tree.read_inodes(&mut body),
            b"EDGE 1.0" => tree.read_names(&mut body),
            CHUNKS => read_chunks(&mut body, |_, _| ()).inspect(|()| has_chunks = true),
            _ => body.skip(body.bytes_left()).map_err(Into::into),
        };
        let ran_over = body.was_all_there() && read.as_ref().is_err_and(|error| error.is::<io::Error>());
        let has_wrong_length = ran_over || (read.is_ok() && body.bytes_left() > 0);
        ensure!(!has_wrong_length, "it is damaged: the section {} has the wrong length", name.escape_ascii());
        read?;
    }
    ensure!(file.fill_buf()?.is_empty(), "it is damaged: it goes on after its end marker");
    ensure!(version > 0, "it is damaged: its version is 0");
    ensure!(tree.folders.has(ROOT), "it is damaged: it has no root folder");
    ensure!(has_chunks, "it is damaged: it has no list of chunks");
    match tree.nameless.first() {
        Some(inode) => bail!("it is damaged: inode {inode} is in no folder"),
        None => Ok(version),
    }
}

#[derive(Default)]
struct Tree {
    inode_bytes: usize,
    all: Inodes,
    folders: Inodes,
    nameless: Inodes,
}

fn read_inode(body: &mut Section<impl Read>, inode_bytes: usize) -> Result<u32> {
    let number = body.number(inode_bytes)?;
    number.try_into().map_err(|_| anyhow!("it has 64-bit inodes, and this helper cannot check one as high as {number}"))
}

/// The start of one in the section of inodes.
struct Entry {
    kind: u8,
    inode: u32,
    chunks: u64,
    /// How many bytes of it follow. The chunks' ids come first.
    rest: u64,
}

impl Entry {
    /// `None` at the section's end.
    fn read(body: &mut Section<impl Read>, inode_bytes: usize) -> Result<Option<Entry>> {
        let kind = body.take(1)?[0];
        if kind == 0 {
            return Ok(None);
        }
        let inode = read_inode(body, inode_bytes)?;
        body.skip(ATTRIBUTE_BYTES)?;
        let (chunks, rest) = match kind {
            b'd' | b'q' | b's' => (0, 0),
            b'b' | b'c' => (0, 4),
            b'l' => (0, body.number(4)?),
            b'f' | b't' | b'r' => {
                let _length = body.take(8)?;
                let (chunks, sessions) = (body.number(4)?, body.number(2)?);
                (chunks, 8 * chunks + 4 * sessions)
            }
            _ => bail!("it is damaged: inode {inode} has the unknown type {kind}"),
        };
        Ok(Some(Entry { kind, inode, chunks, rest }))
    }
}

impl Tree {
    fn read_inodes(&mut self, body: &mut Section<impl Read>) -> Result<()> {
        while let Some(Entry { kind, inode, rest, .. }) = Entry::read(body, self.inode_bytes)? {
            body.skip(rest)?;
            ensure!(!self.all.has(inode), "it is damaged: inode {inode} is there twice");
            self.all.set(inode, true);
            self.folders.set(inode, kind == b'd');
            // A file in the trash, or one that is deleted but still open, is in no folder.
            self.nameless.set(inode, inode != ROOT && !matches!(kind, b't' | b'r'));
        }
        Ok(())
    }

    fn read_names(&mut self, body: &mut Section<impl Read>) -> Result<()> {
        loop {
            let parent = read_inode(body, self.inode_bytes)?;
            let child = read_inode(body, self.inode_bytes)?;
            let length = body.number(2)?;
            if (parent, child) == (0, 0) {
                return Ok(());
            }
            body.skip(length)?;
            ensure!(length > 0, "it is damaged: inode {child} has an empty name");
            ensure!(self.all.has(child), "it is damaged: a name belongs to inode {child}, which is missing");
            if parent != 0 {
                ensure!(self.folders.has(parent), "it is damaged: a name is in folder {parent}, which is missing");
                self.nameless.set(child, false);
            }
        }
    }
}

fn read_chunks(body: &mut Section<impl Read>, mut each: impl FnMut(u64, u32)) -> Result<()> {
    let _next_chunk = body.take(8)?;
    loop {
        let (id, version, _lock) = (body.number(8)?, body.number(4)? as u32, body.take(8)?);
        if id == 0 {
            return Ok(());
        }
        each(id, version);
    }
}

/// A set of inode numbers, in pages, so that one wild number costs little memory.
#[derive(Default)]
struct Inodes(Vec<Vec<u64>>);

impl Inodes {
    const PAGE_WORDS: usize = 1024;

    fn place(inode: u32) -> (usize, usize, u64) {
        let word = inode as usize / 64;
        (word / Self::PAGE_WORDS, word % Self::PAGE_WORDS, 1 << (inode % 64))
    }

    fn has(&self, inode: u32) -> bool {
        let (page, word, bit) = Inodes::place(inode);
        self.0.get(page).and_then(|page| page.get(word)).is_some_and(|word| word & bit != 0)
    }

    fn set(&mut self, inode: u32, is_member: bool) {
        if self.has(inode) != is_member {
            let (page, word, bit) = Inodes::place(inode);
            self.0.resize(self.0.len().max(page + 1), Vec::new());
            self.0[page].resize(Self::PAGE_WORDS, 0);
            self.0[page][word] ^= bit;
        }
    }

    fn first(&self) -> Option<usize> {
        self.0.iter().enumerate().find_map(|(page, words)| {
            let word = words.iter().position(|&word| word != 0)?;
            Some((page * Self::PAGE_WORDS + word) * 64 + words[word].trailing_zeros() as usize)
        })
    }
}

fn array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generations::{LIZARDFS, SAUNAFS};

    /// At version 77. Each inode is a type, a number and what follows the attributes; each name a folder and an inode.
    fn file(inodes: &[(u8, u32, &[u8])], names: &[(u32, u32)]) -> Vec<u8> {
        let inodes =
            inodes.iter().flat_map(|&(kind, id, rest)| [&[kind][..], &id.to_be_bytes(), &[0; 27], rest].concat());
        let names =
            names.iter().flat_map(|(folder, id)| [&folder.to_be_bytes()[..], &id.to_be_bytes(), b"\0\x01x"].concat());
        let mut file = [&b"SFSM 2.9"[..], &[0; 4], &77u64.to_be_bytes(), &[0; 4]].concat();
        for (name, body) in [
            (b"NODE 1.0", inodes.chain([0]).collect()),
            (b"EDGE 1.0", names.chain([0; 10]).collect()),
            (b"NEWS 9.9", vec![1, 2, 3]),
            (b"CHNK 1.0", vec![0; 28]),
        ] {
            file.extend([&name[..], &(body.len() as u64).to_be_bytes(), &body].concat());
        }
        [&file[..], b"[SFS EOF MARKER]"].concat()
    }

    fn verdict(mut file: &[u8]) -> String {
        check(&mut file, &SAUNAFS).map_or_else(|error| error.to_string(), |version| version.to_string())
    }

    const ROOT_FOLDER: (u8, u32, &[u8]) = (b'd', 1, &[]);

    #[test]
    fn a_file_is_whole_only_at_its_full_length() {
        let inodes = [ROOT_FOLDER, (b'l', 4_000_000_000, b"\0\0\0\x02ab"), (b't', 3, &[0; 14]), (b'c', 4, &[0; 4])];
        let whole = file(&inodes, &[(1, 4_000_000_000), (1, 4), (0, 3)]);
        assert_eq!(verdict(&whole), "77");
        for length in 8..whole.len() {
            assert_eq!(verdict(&whole[..length]), "it is cut short", "{length}");
        }
        assert!(verdict(&[&whole[..], b"\n"].concat()).ends_with("after its end marker"));
    }

    #[test]
    fn a_file_loads_in_its_own_generation_and_later_ones() {
        let newer = file(&[ROOT_FOLDER], &[]);
        let older = [b"LIZM", &newer[4..newer.len() - 16], b"[MFS EOF MARKER]"].concat();
        assert_eq!(verdict(&older), "77");
        assert_eq!(check(&mut &older[..], &LIZARDFS).unwrap(), 77);
        assert!(check(&mut &newer[..], &LIZARDFS).unwrap_err().to_string().ends_with("LizardFS cannot load it"));
    }

    #[test]
    fn each_wrong_file_is_called_what_it_is() {
        let fifo = (b'q', 70_000, &[][..]);
        let mut shorter = file(&[ROOT_FOLDER], &[]);
        shorter[39] -= 1;
        for (file, cause) in [
            (vec![], "empty"),
            (b"\x1f\x8b\x08".to_vec(), "gzip"),
            (b"12: 1700|ACCESS(1)\n".to_vec(), "a change log"),
            (b"SFSM NEW".to_vec(), "template"),
            (b"MFSM 2.0........".to_vec(), "the format \"MFSM 2.0\""),
            (b"hello".to_vec(), "not a metadata file"),
            (shorter, "NODE 1.0 has the wrong length"),
            (file(&[], &[]), "no root folder"),
            (file(&[ROOT_FOLDER, ROOT_FOLDER], &[]), "inode 1 is there twice"),
            (file(&[ROOT_FOLDER, (b'?', 2, &[])], &[]), "unknown type"),
            (file(&[ROOT_FOLDER, fifo], &[]), "inode 70000 is in no folder"),
            (file(&[ROOT_FOLDER], &[(1, 2)]), "inode 2, which is missing"),
            (file(&[ROOT_FOLDER, fifo], &[(5, 70_000)]), "folder 5, which is missing"),
        ] {
            assert!(verdict(&file).contains(cause), "{cause}: {}", verdict(&file));
        }
    }
}
