use uuid::Uuid;
use weir_log::{Batch, BatchBuilder, Codec, Header, NewRecord, Size};

use crate::{Frame, Malformed, Part, SchemaId};

/// The value's id and payload.
fn frame_of(value: Option<&[u8]>, headers: &[(&str, &[u8])]) -> Result<Option<(SchemaId, Vec<u8>)>, Malformed> {
    let headers =
        Vec::from_iter(headers.iter().map(|&(key, value)| Header { key: key.as_bytes(), value: Some(value) }));
    let mut builder = BatchBuilder::new(Codec::None, Size::mib(1));
    builder.push(NewRecord { value, headers: &headers, ..NewRecord::default() });
    let batch = builder.finish();
    let record = Batch::parse(&batch).unwrap().plain_records().unwrap().next().unwrap().unwrap();
    Ok(Frame::of(&record, Part::Value)?.map(|frame| (frame.id, frame.payload.to_vec())))
}

#[test]
fn every_kind_of_id_is_read_back_from_its_prefix() {
    for id in [SchemaId::Id(300), SchemaId::Global(300), SchemaId::Guid(Uuid::from_u128(5))] {
        assert_eq!(frame_of(Some(&[id.prefix(), vec![9]].concat()), &[]), Ok(Some((id, vec![9]))));
    }
    for unframed in [&b"{}"[..], b"", b"\0\0\0\0", b"\x01short", b"\x03glue"] {
        assert_eq!(frame_of(Some(unframed), &[]), Err(Malformed::Unframed));
    }
}

#[test]
fn the_last_header_of_the_same_part_comes_before_the_prefix() {
    let value: &[u8] = b"\0\0\0\0\x01";
    let (two, three) = (SchemaId::Id(2).prefix(), 3u64.to_be_bytes());
    let headers = [("__value_schema_id", &two[..]), ("apicurio.value.contentId", &three), ("__key_schema_id", &two)];
    assert_eq!(frame_of(Some(value), &headers), Ok(Some((SchemaId::Id(3), value.into()))));
    assert_eq!(frame_of(Some(value), &headers[2..]), Ok(Some((SchemaId::Id(1), Vec::new()))));
    assert_eq!(frame_of(None, &headers), Ok(None));
    assert_eq!(frame_of(Some(value), &[("__value_schema_id", b"7")]), Err(Malformed::BadHeader));
}
