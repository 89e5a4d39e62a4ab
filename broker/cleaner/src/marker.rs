//! Markers: the tombstones that the broker writes when a key loses its last live record.
//!
//! A marker carries its facts in a header, since a policy could not tell them from a null. One for an expired record has
//! that record's version, so that stale writes go on losing. One for an erased record has none, since an erasure kills
//! nothing that is written after it.

use weir_log::batch::varint;
use weir_log::{BatchBuilder, Header, NewRecord, Offset, Record, Size, Timestamp};
use weir_schema::Part;

use crate::{Facts, Fingerprint, Reason, SubjectHash};

const REASON_HEADER: &[u8] = b"weir-reason";
const FACTS_HEADER: &[u8] = b"weir-facts";
/// The first byte of that header.
const FORMAT: u8 = 1;

/// The reasons for which a key's end is marked: `weir.markers`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MarkedReasons {
    /// Its last record has expired.
    pub expired: bool,
    /// Its last record is erased.
    pub erased: bool,
}

impl MarkedReasons {
    /// Whether there are any.
    pub fn any(self) -> bool {
        self.expired || self.erased
    }

    pub(crate) fn has(self, reason: Reason) -> bool {
        self.expired && reason == Reason::Expired || self.erased && reason == Reason::Erased
    }
}

/// What a marker says of the record that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker<'a> {
    /// That of the policy which gave these facts.
    pub ranking: Fingerprint,
    pub offset: Offset,
    /// An erasure of this subject waits for the marker, which holds a key.
    pub subject: Option<SubjectHash>,
    key: Option<&'a [u8]>,
    version: Option<i64>,
    timeline: Option<&'a [u8]>,
    cross_check: Option<i64>,
}

impl<'a> Marker<'a> {
    /// The marker for the record at `offset`, which has these `facts` and is dead for this `reason`.
    pub fn new(
        ranking: Fingerprint,
        offset: Offset,
        subject: Option<SubjectHash>,
        facts: &Facts<'a>,
        reason: Reason,
    ) -> Self {
        let Facts { key, timeline, cross_check, .. } = *facts;
        let unversioned = Self { ranking, offset, subject, key, version: None, timeline: None, cross_check: None };
        match reason {
            Reason::Erased => unversioned,
            _ => Self { version: facts.ranked_version(), timeline, cross_check, ..unversioned },
        }
    }

    /// What `record` says, which is from a batch that the broker wrote.
    pub fn read(record: &Record<'a>) -> Option<Self> {
        let header = { record.headers }.find(|header| header.key == FACTS_HEADER)?;
        let mut rest = header.value?.strip_prefix(&[FORMAT])?;
        let mut next = || varint::read_bytes(&mut rest).ok();
        let number = |bytes: Option<&[u8]>| Some(i64::from_be_bytes(bytes?.try_into().ok()?));
        Some(Self {
            ranking: Fingerprint(next()??.try_into().ok()?),
            offset: Offset(number(next()?)?),
            subject: next()?.and_then(|bytes| bytes.try_into().ok()).map(SubjectHash),
            key: next()?.or(record.key),
            version: number(next()?),
            timeline: next()?,
            cross_check: number(next()?),
        })
    }

    /// It has the key of the record that it stands for, or the policy's key if that had none.
    pub fn encode(
        &self,
        own_key: Option<&[u8]>,
        own_headers: impl Iterator<Item = Header<'a>>,
        reason: Reason,
    ) -> NewMarker {
        let key = own_key.or(self.key);
        // Without its schema's id, no reader could decode the key.
        let framing = own_headers.filter(|header| own_key.is_some() && Part::Key.is_framed_by(header.key)).last();
        let framing = framing.map(|header| (header.key.to_vec(), header.value.map(Vec::from)));
        let subject = self.subject.map(|subject| subject.0);
        let version = self.version.map(i64::to_be_bytes);
        let cross_check = self.cross_check.map(i64::to_be_bytes);
        let mut facts = vec![FORMAT];
        for part in [
            Some(self.ranking.0.as_slice()),
            Some(self.offset.0.to_be_bytes().as_slice()),
            subject.as_ref().map(|bytes| bytes.as_slice()),
            self.key.filter(|_| self.key != key),
            version.as_ref().map(|bytes| bytes.as_slice()),
            self.timeline,
            cross_check.as_ref().map(|bytes| bytes.as_slice()),
        ] {
            varint::write_bytes(&mut facts, part);
        }
        NewMarker { key: key.map(Vec::from), framing, reason, facts }
    }

    /// Its own facts, under a policy with this `ranking`. It has no subject, so that no erasure takes it away before readers
    /// have seen it.
    pub fn facts(&self, record: &Record<'a>, ranking: Fingerprint) -> Facts<'a> {
        // Its key may now be another record's, and its version may outrank all to come.
        if ranking != self.ranking {
            return Facts { key: None, ..Facts::of(record) };
        }
        let Self { key, version, timeline, cross_check, .. } = *self;
        Facts { key, version, timeline, cross_check, ..Facts::of(record) }
    }
}

/// A marker that has yet to be written.
pub struct NewMarker {
    key: Option<Vec<u8>>,
    /// A header's name and value.
    framing: Option<(Vec<u8>, Option<Vec<u8>>)>,
    reason: Reason,
    facts: Vec<u8>,
}

impl NewMarker {
    pub fn size(&self) -> Size {
        let framing = self.framing.iter().flat_map(|(name, value)| value.iter().chain([name]));
        self.key.iter().chain(framing).map(|bytes| Size::of(bytes)).sum::<Size>() + Size::of(&self.facts)
    }

    pub fn push_to(&self, batches: &mut BatchBuilder, now: Timestamp) {
        let reason: &[u8] = if self.reason == Reason::Erased { b"erased" } else { b"expired" };
        let mut headers = vec![
            Header { key: REASON_HEADER, value: Some(reason) },
            Header { key: FACTS_HEADER, value: Some(&self.facts) },
        ];
        headers.extend(self.framing.iter().map(|(key, value)| Header { key, value: value.as_deref() }));
        batches.push(NewRecord { timestamp: now, key: self.key.as_deref(), value: None, headers: &headers });
    }
}

#[cfg(test)]
mod tests {
    use weir_log::Batch;

    use super::*;

    /// Stored markers have to stay readable.
    #[test]
    fn the_facts_header_keeps_its_bytes_and_reads_back() {
        let marker = Marker {
            ranking: Fingerprint([b'p'; 16]),
            offset: Offset(7),
            subject: Some(SubjectHash([b's'; 16])),
            key: Some(b"key"),
            version: Some(-2),
            timeline: None,
            cross_check: None,
        };
        let mut batches = BatchBuilder::for_the_broker(Size::kib(1));
        marker.encode(Some(b"own"), std::iter::empty(), Reason::Expired).push_to(&mut batches, Timestamp(5));
        let bytes = batches.finish();
        let batch = Batch::parse(&bytes).unwrap();
        let record = batch.plain_records().unwrap().next().unwrap().unwrap();

        let stored: &[u8] = b"\x01\x20pppppppppppppppp\x10\0\0\0\0\0\0\0\x07\x20ssssssssssssssss\x06key\
                              \x10\xff\xff\xff\xff\xff\xff\xff\xfe\x01\x01";
        let headers = Vec::from_iter(record.headers.map(|header| (header.key, header.value.unwrap())));
        assert_eq!(headers, [(REASON_HEADER, b"expired".as_slice()), (FACTS_HEADER, stored)]);
        assert_eq!((record.key, record.value), (Some(b"own".as_slice()), None));
        assert!(batch.is_brokers_own());
        assert_eq!(Marker::read(&record), Some(marker));
    }
}
