use super::*;

fn build(codec: Codec, target: Size, records: &[NewRecord<'_>]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(codec, target);
    records.iter().for_each(|&record| builder.push(record));
    builder.finish()
}

fn value(timestamp: i64, value: &[u8]) -> NewRecord<'_> {
    NewRecord { timestamp: Timestamp(timestamp), value: Some(value), ..NewRecord::default() }
}

/// A batch of one record, whose stored records are `stored`.
fn with_stored(codec: Codec, stored: &[u8]) -> Vec<u8> {
    let mut bytes = build(codec, Size::mib(1), &[value(0, b"x")]);
    bytes.truncate(HEADER_LEN);
    bytes.extend(stored);
    BatchMut(&mut bytes).seal();
    bytes
}

#[test]
fn a_batch_is_laid_out_as_kafka_lays_it_out() {
    let headers = [Header { key: b"h", value: None }];
    let record = NewRecord { timestamp: Timestamp(258), key: Some(b"k"), value: Some(b"vv"), headers: &headers };
    let bytes = build(Codec::None, Size::mib(1), &[record]);

    let time = [0, 0, 0, 0, 0, 0, 1, 2];
    let record = [24, 0, 0, 0, 2, b'k', 4, b'v', b'v', 2, 2, b'h', 1];
    let checked = [&[0; 6][..], &time, &time, &[0xff; 14], &[0, 0, 0, 1], &record].concat();
    let crc = crc32c::crc32c(&checked).to_be_bytes();
    assert_eq!(bytes, [&[0; 8][..], &[0, 0, 0, 62], &[0xff; 4], &[2], &crc, &checked].concat());
}

#[test]
fn every_codec_keeps_null_empty_and_large_records_apart_and_exact() {
    let large: Vec<u8> = (0..200_000u32).map(|n| (n % 251) as u8).collect();
    let sent = [NewRecord::default(), value(i64::MAX, b""), value(-1, b"null"), value(5, &large)];
    for codec in Codec::ALL {
        let (bytes, mut buffer) = (build(codec, Size::mib(1), &sent), Vec::new());
        let batch = Batch::parse(&bytes).unwrap();
        let got: Vec<_> = batch.records(&mut buffer).unwrap().map(Result::unwrap).collect();
        assert_eq!((batch.codec(), batch.max_timestamp()), (codec, Timestamp(i64::MAX)));
        assert!(got.iter().map(|it| (it.timestamp, it.value)).eq(sent.iter().map(|it| (it.timestamp, it.value))));
    }
}

#[test]
fn lz4_and_snappy_are_framed_as_kafka_frames_them() {
    let stored = |codec| build(codec, Size::mib(1), &[value(0, b"x")]).split_off(HEADER_LEN);
    assert!(stored(Codec::Lz4).starts_with(&[0x04, 0x22, 0x4d, 0x18, 0x60, 0x40, 0x82]));
    assert!(stored(Codec::Snappy).starts_with(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"));

    let bare = with_stored(Codec::Snappy, &snap::raw::Encoder::new().compress_vec(&stored(Codec::None)).unwrap());
    let mut buffer = Vec::new();
    let record = Batch::parse(&bare).unwrap().records(&mut buffer).unwrap().next().unwrap().unwrap();
    assert_eq!(record.value, Some(&b"x"[..]));
}

#[test]
fn batches_stay_within_their_target_even_when_compression_makes_them_grow() {
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..40_000).map(|_| rng.u8(..)).collect();
    let records: Vec<_> = noise.chunks(185).map(|chunk| value(0, chunk)).collect();
    for codec in Codec::ALL {
        let bytes = build(codec, Size::kib(1), &records);
        let (mut rest, mut count) = (&bytes[..], 0);
        while !rest.is_empty() {
            let batch = Batch::parse(rest).unwrap();
            assert!(batch.size() <= Size::kib(1), "{codec}");
            count += batch.record_count() as usize;
            rest = &rest[batch.bytes().len()..];
        }
        assert_eq!(count, records.len());
    }
}

#[test]
fn survivors_keep_timestamps_that_are_sixty_days_apart() {
    let times = [6_184_000_000, 1_000_000_000, 3_000_000_000];
    for codec in Codec::ALL {
        let bytes = build(codec, Size::mib(1), &times.map(|time| value(time, b"x")));
        let (mut buffer, mut out) = (Vec::new(), Vec::new());
        Batch::parse(&bytes).unwrap().retain(|record| record.offset > Offset(0), &mut buffer, &mut out).unwrap();

        let batch = Batch::parse(&out).unwrap();
        assert_eq!((batch.codec(), batch.base_offset(), batch.max_timestamp().0), (codec, Offset(0), times[2]));
        let left = batch.records(&mut buffer).unwrap().flatten().map(|record| (record.offset.0, record.timestamp.0));
        assert_eq!(left.collect::<Vec<_>>(), [(1, times[1]), (2, times[2])]);
    }
}

#[test]
fn a_batch_without_survivors_is_kafkas_empty_batch() {
    let bytes = build(Codec::Zstd, Size::mib(1), &[value(7, b"x"), value(9, b"y")]);
    let mut out = Vec::new();
    Batch::parse(&bytes).unwrap().retain(|_| false, &mut Vec::new(), &mut out).unwrap();
    let batch = Batch::parse(&out).unwrap();
    assert_eq!((out.len(), batch.codec(), batch.record_count(), batch.last_offset()), (61, Codec::None, 0, Offset(1)));
    assert_eq!((batch.base_timestamp(), batch.max_timestamp()), (Timestamp::NONE, Timestamp(9)));
}

#[test]
fn records_that_expand_without_bound_are_refused() {
    let bomb = zstd::bulk::compress(&vec![0; MAX_DECOMPRESSED.as_usize() + 1], 1).unwrap();
    for (codec, stored) in [(Codec::Zstd, &bomb[..]), (Codec::Snappy, &[0xff, 0xff, 0xff, 0xff, 0x07])] {
        let bytes = with_stored(codec, stored);
        assert_eq!(
            Batch::parse(&bytes).unwrap().records(&mut Vec::new()).unwrap_err(),
            Flaw::Expansion(MAX_DECOMPRESSED)
        );
    }
}

#[test]
fn mangled_batches_give_flaws_and_never_panic() {
    let (mut rng, mut flaws) = (fastrand::Rng::with_seed(2), 0);
    let headers = [Header { key: b"name", value: Some(b"value") }];
    for _ in 0..20_000 {
        let records = [NewRecord { headers: &headers, ..value(1, b"one") }, value(2, b"two")];
        let mut bytes =
            build(rng.choice([Codec::None, Codec::None, Codec::Snappy, Codec::Lz4]).unwrap(), Size::kib(1), &records);
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        let count =
            |batch: Batch<'_>| batch.records(&mut Vec::new())?.try_fold(0, |count, record| record.map(|_| count + 1));
        match Batch::frame(&bytes).and_then(|batch| Ok((batch.record_count(), count(batch)?))) {
            Ok((stated, found)) => assert_eq!(stated, found),
            Err(_) => flaws += 1,
        }
    }
    assert!(flaws > 5000);
}
