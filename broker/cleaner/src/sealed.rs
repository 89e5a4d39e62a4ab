//! The cleaner's binary files: a body, then a seal that says what it is and whose.
//!
//! A file whose seal does not match is treated as absent, which for both kinds is safe.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use weir_log::disk::File;
use weir_log::{Map, Reserve, Result, Size, crc};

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

    /// What comes before the seal of `file`, whatever that says.
    pub fn unchecked_body(file: &[u8]) -> Option<&[u8]> {
        file.get(..file.len().checked_sub(size_of::<Self>() + size_of::<u32>())?)
    }

    /// The body of `file`, if it has this seal and its checksum matches.
    pub fn open<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let (sealed, crc) = file.split_last_chunk()?;
        let body = sealed.strip_suffix(bytemuck::bytes_of(self))?;
        (crc::of(sealed) == u32::from_le_bytes(*crc)).then_some(body)
    }
}

/// Where a body goes.
pub enum Sink {
    File(File),
    /// A file that is not to cut into the reserve.
    Sparing(File, Reserve),
    /// For a disk that is down to its reserve. It takes its bytes out of an allowance that others share.
    Memory(Vec<u8>, Arc<AtomicU64>, Reserve),
}

impl Sink {
    /// For a body whose size its writer bounds.
    pub fn in_memory(reserve: Reserve) -> Self {
        Self::Memory(Vec::new(), Arc::new(u64::MAX.into()), reserve)
    }

    fn write_at(&mut self, bytes: &[u8], position: Size) -> Result<()> {
        match self {
            Self::File(file) => file.write_at(bytes, position),
            Self::Sparing(file, reserve) => {
                reserve.check(Size::of(bytes)).and_then(|()| file.write_at(bytes, position))
            }
            Self::Memory(kept, allowance, reserve) => {
                let take = |left: u64| left.checked_sub(Size::of(bytes).0);
                if allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
                    // The remedy is room on the disk, so that is the error.
                    reserve.check(Size(u64::MAX))?;
                }
                kept.extend_from_slice(bytes);
                Ok(())
            }
        }
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        match self {
            Self::File(file) | Self::Sparing(file, _) => file.sync(),
            Self::Memory(..) => Ok(()),
        }
    }

    pub fn into_map(self) -> Result<Map> {
        match self {
            Self::File(file) | Self::Sparing(file, _) => file.map(),
            Self::Memory(mut bytes, ..) => {
                bytes.shrink_to_fit();
                Ok(Arc::new(bytes))
            }
        }
    }
}

/// Streams a body, and seals it.
pub struct SealedWriter {
    sink: Sink,
    written: Size,
    crc: u32,
    pending: Vec<u8>,
}

impl SealedWriter {
    pub fn new(sink: Sink) -> Self {
        Self::after(&[], sink)
    }

    /// One that goes on with a file which starts with `bytes`.
    pub fn after(bytes: &[u8], sink: Sink) -> Self {
        Self { sink, written: Size::of(bytes), crc: crc::of(bytes), pending: Vec::new() }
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

    pub fn seal(mut self, seal: Seal) -> Result<Sink> {
        self.write(&[seal])?;
        let crc = crc::extended(self.crc, &self.pending);
        self.pending.extend(crc.to_le_bytes());
        self.flush()?;
        Ok(self.sink)
    }

    fn flush(&mut self) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        self.put(&pending)?;
        pending.clear();
        self.pending = pending;
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.sink.write_at(bytes, self.written)?;
        self.written += Size::of(bytes);
        self.crc = crc::extended(self.crc, bytes);
        Ok(())
    }
}
