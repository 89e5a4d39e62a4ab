//! The four codecs, framed as Kafka frames them.

use std::fmt;
use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::Flaw;
use crate::Size;

/// The most that one batch's records may expand to, whatever the settings.
pub const MAX_DECOMPRESSED: Size = Size::mib(128);

/// snappy-java's stream header: a magic string, then its version and oldest compatible version.
const SNAPPY_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const SNAPPY_MAGIC_LEN: usize = 8;
const SNAPPY_BLOCK_LEN: usize = 32 << 10;

/// How a batch's records are compressed. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the codecs'")]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    /// Every codec, in order of its number.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// Whether `stored` is an LZ4 frame whose blocks refer to earlier ones.
    pub(super) fn links_blocks(self, stored: &[u8]) -> bool {
        const INDEPENDENT: u8 = 1 << 5;
        self == Self::Lz4 && stored.get(4).is_some_and(|flags| flags & INDEPENDENT == 0)
    }

    /// Decompresses `stored` into the empty `out`.
    pub(super) fn decompress(self, stored: &[u8], most: Size, out: &mut Vec<u8>) -> Result<(), Flaw> {
        let flaw = Flaw::Compression(self);
        let decoder: &mut dyn Read = match self {
            Self::None => &mut { stored },
            Self::Gzip => &mut flate2::bufread::MultiGzDecoder::new(stored),
            Self::Snappy => return decompress_snappy(stored, most, out),
            Self::Lz4 => &mut FrameDecoder::new(stored),
            Self::Zstd => &mut zstd::Decoder::with_buffer(stored).map_err(|_| flaw)?,
        };
        decoder.take(most.0 + 1).read_to_end(out).map_err(|_| flaw)?;
        if Size::of(out) > most {
            return Err(Flaw::Expansion(most));
        }
        Ok(())
    }
}

/// A codec, and how hard it tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compression {
    /// The codec.
    pub codec: Codec,
    /// For gzip and zstd. Without it, or outside the codec's range, the codec's default applies.
    pub level: Option<i32>,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        Self { codec, level: None }
    }
}

impl Compression {
    /// Appends `plain` to `out`, compressed.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        self.try_compress(plain, out).expect("compressing into memory cannot fail");
    }

    fn try_compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self.codec {
            Codec::None => out.extend_from_slice(plain),
            Codec::Gzip => {
                let level = match self.level {
                    Some(level @ 1..=9) => flate2::Compression::new(level.unsigned_abs()),
                    _ => flate2::Compression::default(),
                };
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Codec::Snappy => {
                out.extend_from_slice(SNAPPY_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(SNAPPY_BLOCK_LEN) {
                    let block = encoder.compress_vec(block)?;
                    out.extend_from_slice(&(block.len() as u32).to_be_bytes());
                    out.extend_from_slice(&block);
                }
            }
            Codec::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
                let mut encoder = FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Codec::Zstd => {
                let level = self.level.filter(|level| zstd::compression_level_range().contains(level));
                out.extend(zstd::bulk::compress(plain, level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL))?);
            }
        }
        Ok(())
    }
}

/// Java clients send a stream of blocks; librdkafka sends one bare block.
fn decompress_snappy(stored: &[u8], most: Size, out: &mut Vec<u8>) -> Result<(), Flaw> {
    let flaw = Flaw::Compression(Codec::Snappy);
    let mut expand = |block: &[u8]| -> Result<(), Flaw> {
        let start = out.len();
        let end = start + snap::raw::decompress_len(block).map_err(|_| flaw)?;
        if end > most.as_usize() {
            return Err(Flaw::Expansion(most));
        }
        out.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(|_| flaw)
    };
    if !stored.starts_with(&SNAPPY_HEADER[..SNAPPY_MAGIC_LEN]) {
        return expand(stored);
    }
    let mut blocks = stored.get(SNAPPY_HEADER.len()..).ok_or(flaw)?;
    while !blocks.is_empty() {
        let (len, rest) = blocks.split_first_chunk().ok_or(flaw)?;
        blocks = rest;
        expand(blocks.split_off(..u32::from_be_bytes(*len) as usize).ok_or(flaw)?)?;
    }
    Ok(())
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}
