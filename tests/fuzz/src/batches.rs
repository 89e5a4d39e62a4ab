//! A batch whose checksum is right, whatever else is: any producer can send one.

use weir_log::{Batch, BatchBuilder, Codec, Header, NewRecord, Record, Size, Timestamp};

pub fn run(input: &[u8]) -> bool {
    let Ok(framed) = Batch::frame(input) else { return false };
    let mut bytes = framed.bytes().to_vec();
    let checksum = crc32c::crc32c(&bytes[21..]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    let batch = Batch::parse(&bytes).unwrap();
    let Some(mut records) = contents(&batch) else { return false };
    assert_eq!(records.len(), batch.record_count() as usize);

    // What can be read can be cleaned, and the survivors are as they were.
    let mut cleaned = Vec::new();
    batch.retain(|record: &Record<'_>| record.offset.0 % 2 == 0, &mut Vec::new(), &mut cleaned).unwrap();
    records.retain(|(offset, _)| offset % 2 == 0);
    assert_eq!(contents(&Batch::parse(&cleaned).unwrap()), Some(records));
    true
}

fn contents(batch: &Batch<'_>) -> Option<Vec<(i64, String)>> {
    let show = |Record { offset, timestamp, key, value, headers, .. }: Record<'_>| {
        (offset.0, format!("{timestamp} {key:?} {value:?} {:?}", Vec::from_iter(headers)))
    };
    batch.records_within(Size::kib(256), &mut Vec::new()).ok()?.map(|record| record.ok().map(show)).collect()
}

pub fn sample(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec, Size::mib(1));
    let headers = [Header { key: b"h", value: Some(b"1") }, Header { key: b"", value: None }];
    for (time, value) in [(5, Some(&b"some value, some value"[..])), (900, None), (3, Some(b""))] {
        builder.push(NewRecord { timestamp: Timestamp(time), key: Some(b"key"), value, headers: &headers });
    }
    builder.finish()
}

pub fn samples() -> Vec<Vec<u8>> {
    Codec::ALL.map(sample).into()
}
