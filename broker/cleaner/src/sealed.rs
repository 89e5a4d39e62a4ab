//! The cleaner's binary files: a body, then a seal that says what it is and whose.
//!
//! A file whose seal does not match is treated as absent, which for both kinds is safe.

use bytemuck::{Pod, Zeroable};
use weir_log::disk::File;
use weir_log::{Result, Size, crc};

use crate::Fingerprint;

const WRITE_SIZE: usize = 256 << 10;

/// What a file must be to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Seal {
    kind: [u8; 4],
    version: u32,
    policy: [u8; 16],
}

impl Seal {
    pub fn new(kind: [u8; 4], version: u32, policy: Fingerprint) -> Self {
        Self { kind, version, policy: policy.0 }
    }

    /// The body of `file`, if it has this seal and its checksum matches.
    pub fn open<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let (sealed, crc) = file.split_last_chunk()?;
        let body = sealed.strip_suffix(bytemuck::bytes_of(self))?;
        (crc::of(sealed) == u32::from_le_bytes(*crc)).then_some(body)
    }
}

/// Streams a body to a file, and seals it.
pub struct SealedWriter {
    file: File,
    written: Size,
    crc: u32,
    pending: Vec<u8>,
}

impl SealedWriter {
    pub fn new(file: File) -> Self {
        Self { file, written: Size(0), crc: 0, pending: Vec::new() }
    }

    /// How many bytes have been given to [`SealedWriter::write`].
    pub fn len(&self) -> usize {
        self.written.as_usize() + self.pending.len()
    }

    pub fn write<T: Pod>(&mut self, rows: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(rows);
        if self.pending.len() + bytes.len() > WRITE_SIZE {
            self.flush()?;
        }
        if bytes.len() > WRITE_SIZE {
            return self.put(bytes);
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    pub fn seal(mut self, seal: Seal) -> Result<File> {
        self.write(&[seal])?;
        let crc = crc::extended(self.crc, &self.pending);
        self.pending.extend(crc.to_le_bytes());
        self.flush()?;
        Ok(self.file)
    }

    fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        self.put(&pending)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(bytes, self.written)?;
        self.written += Size::of(bytes);
        self.crc = crc::extended(self.crc, bytes);
        Ok(())
    }
}
