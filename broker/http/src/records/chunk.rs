//! Part of a reply, which counts as in flight until it is sent.

use weir_net::Share;

pub struct Chunk {
    pub bytes: Vec<u8>,
    pub _share: Share,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
