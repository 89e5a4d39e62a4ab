//! A disk that is small or failing, and what the broker does not ask of it.

use weir_cleaner::Fate;
use weir_log::disk::{Fault, SimulatedDisk, Trap};

use super::*;

struct Rig {
    disk: SimulatedDisk,
    clock: Arc<ManualClock>,
    settings: String,
}

impl Rig {
    fn new(topic: &str) -> Self {
        let settings =
            format!("log.min.free.bytes = 20000\nlog.cleaner.threads = 1\n[topics.t]\nsegment.bytes = 1024\n{topic}");
        Self { disk: SimulatedDisk::new(0), clock: Machine::new().clock, settings }
    }

    async fn open(&self) -> Arc<Broker> {
        let file = ConfigFile::parse(&self.settings, "/weir.toml".as_ref()).unwrap();
        Broker::open(file, Arc::new(self.disk.clone()), self.clock.clone()).await.unwrap()
    }

    fn trap(&self, fault: Fault, cue: Option<&'static str>, after: u32) {
        self.disk.set_trap(Some(Trap { fault, cue, after, counts_syncs: false }));
    }
}

/// Three of these fill a segment.
async fn write(broker: &Broker, key: u32) -> Result<()> {
    let mut prepared = Prepared::new(&broker.topics().get("t")?);
    prepared.push(Submitted { key: Some(&key.to_be_bytes()), value: Some(&[0; 250]), ..Submitted::default() })?;
    prepared.produce().await.map(drop)
}

/// Writes until the disk is full, with one record in three superseding the one before.
async fn fill(broker: &Broker) -> i64 {
    for count in 0.. {
        match write(broker, count - u32::from(count % 3 == 2)).await {
            Ok(()) => {}
            Err(error) if error.log().is_some_and(weir_log::Error::is_full) => return count.into(),
            Err(error) => panic!("{error}"),
        }
    }
    unreachable!()
}

#[tokio::test]
async fn cleaning_frees_a_disk_that_has_room_for_only_a_part_of_its_survivors() {
    let mut rig = Rig::new("cleanup.policy = 'compact'");
    // A rewrite has to free more than its line in the manifest takes.
    rig.settings = rig.settings.replace("segment.bytes = 1024", "segment.bytes = 8192");
    let broker = rig.open().await;
    rig.disk.leave_free(Size(100_000));
    let written = fill(&broker).await;
    assert!(written > 150);
    assert_eq!(
        broker.cleaning().requests.clean("t", None).await.unwrap().totals.removed.superseded as i64,
        written / 3
    );
    write(&broker, 0).await.unwrap();
}

#[tokio::test]
async fn a_full_disk_is_cleaned_though_its_one_segment_and_its_facts_are_both_larger_than_the_reserve() {
    let mut rig = Rig::new("cleanup.policy = 'compact'\nweir.cleaner.mode = 'paused'");
    rig.settings = rig.settings.replace("segment.bytes = 1024", "").replace("20000", "50000");
    let broker = rig.open().await;
    rig.disk.leave_free(Size(1_000_000));
    let written = fill(&broker).await;
    let topic = broker.topics().get("t").unwrap();
    let partition = topic.partition(0).unwrap();
    let free = || partition.log().folder().space().unwrap().free;
    let before = free();
    assert_eq!(partition.log().segments().len(), 1);

    broker.cleaning().requests.preview("t", PolicyChoice::Current).await.unwrap();
    broker.cleaning().explainer.explain(&topic, &partition, Offset(1)).await.unwrap();
    broker.cleaning().explainer.census(&topic, &partition).await.unwrap();
    assert_eq!(free(), before, "a reader has taken from the reserve");

    let report = broker.cleaning().requests.clean("t", None).await.unwrap();
    assert_eq!(report.totals.removed.superseded as i64, written / 3);
    assert_eq!(
        offsets(&broker),
        Vec::from_iter((0..written).filter(|offset| offset % 3 != 1 || offset + 1 == written))
    );
    // The facts that the pieces were given are their own.
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.removed.total(), 0);
    write(&broker, 0).await.unwrap();
}

#[tokio::test]
async fn a_full_disk_is_cleaned_though_its_facts_fit_neither_the_buffer_nor_the_reserve() {
    for keys in [1, 50, 3000] {
        let mut rig = Rig::new("cleanup.policy = 'compact'\nweir.cleaner.mode = 'paused'");
        let settings = rig.settings.replace("segment.bytes = 1024", "").replace("20000", "200000");
        rig.settings = format!("log.cleaner.dedupe.buffer.size = '1MiB'\n{settings}");
        let broker = rig.open().await;
        rig.disk.leave_free(Size(2_100_000));
        let mut written = 0;
        loop {
            let mut prepared = Prepared::new(&broker.topics().get("t").unwrap());
            for key in (written..written + 500).map(|offset: i64| (offset / 2 % keys).to_be_bytes()) {
                prepared.push(Submitted { key: Some(&key), value: Some(b"v"), ..Submitted::default() }).unwrap();
            }
            let Ok(_) = prepared.produce().await else { break };
            written += 500;
        }
        assert!(written > 100_000);
        broker.cleaning().requests.clean("t", None).await.unwrap();
        assert_eq!(offsets(&broker), Vec::from_iter((written - 2 * keys..written).filter(|offset| offset % 2 == 1)));
        write(&broker, 0).await.unwrap();
    }
}

#[tokio::test]
async fn the_pieces_of_a_segment_whose_facts_were_cached_each_keep_only_their_own() {
    let mut rig = Rig::new("cleanup.policy = 'compact'");
    rig.settings = rig.settings.replace("segment.bytes = 1024", "").replace("20000", "0");
    let broker = rig.open().await;
    for count in 0..1500 {
        write(&broker, count - u32::from(count % 3 == 2)).await.unwrap();
    }
    rig.disk.leave_free(Size(300_000));
    for removed in [500, 0] {
        assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.removed.total(), removed);
        assert!(broker.topics().get("t").unwrap().partition(0).unwrap().log().segments().len() > 2);
    }
    assert_eq!(offsets(&broker).len(), 1000);
}

#[tokio::test]
async fn an_explanation_after_a_write_adds_to_the_facts_and_does_not_write_them_again() {
    let mut rig = Rig::new("cleanup.policy = 'compact'");
    rig.settings = rig.settings.replace("segment.bytes = 1024", "").replace("20000", "0");
    let broker = rig.open().await;
    let topic = broker.topics().get("t").unwrap();
    let partition = topic.partition(0).unwrap();
    let fate_of =
        async |offset| broker.cleaning().explainer.explain(&topic, &partition, Offset(offset)).await.unwrap().fate;
    for key in 0..900 {
        write(&broker, key).await.unwrap();
    }
    assert_eq!(fate_of(0).await, Fate::Live);
    let facts = || partition.log().folder().map("00000000000000000000.facts").unwrap().unwrap().to_vec();
    for key in 0..40 {
        let before = facts();
        write(&broker, key).await.unwrap();
        // There is no room for a second copy.
        rig.disk.leave_free(Size(before.len() as u64 / 4));
        assert_eq!([fate_of(key.into()).await, fate_of(i64::from(key) + 1).await], [Fate::Dead, Fate::Live]);
        assert!(facts().len() > before.len() - 200 && facts() != before);
    }
    rig.disk.leave_free(Size::mib(1));
    assert_eq!(broker.cleaning().requests.clean("t", None).await.unwrap().totals.removed.superseded, 40);
}

#[tokio::test]
async fn a_partition_whose_file_is_cut_short_under_a_reader_is_offline_until_it_is_opened_again() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]\n[topics.other]").await;
    for key in 0..100 {
        write(&broker, key).await.unwrap();
    }
    let topic = broker.topics().get("t").unwrap();
    let fetch = || topic.fetch(&topic.partition(0).unwrap(), Offset(0), Size::mib(1), Isolation::ReadUncommitted);
    let batches = fetch().unwrap().batches.unwrap();
    let file =
        std::fs::File::options().write(true).open(machine.folder.path().join("data/t-0/00000000000000000000.log"));
    file.unwrap().set_len(5000).unwrap();
    assert_eq!(batches.as_ref().last(), Some(&0));
    assert!(matches!(fetch().err().unwrap().log(), Some(weir_log::Error::ReadFailed { .. })));
    let mut prepared = Prepared::new(&broker.topics().get("other").unwrap());
    prepared.push(Submitted::default()).unwrap();
    prepared.produce().await.unwrap();

    broker.tick().await;
    write(&broker, 0).await.unwrap();
    assert_eq!(offsets(&broker), Vec::from_iter(0..15));
    assert_eq!(topic.partition(0).unwrap().high_watermark(), Offset(101));
}

#[tokio::test]
async fn with_no_byte_left_the_broker_starts_and_serves_what_it_has_and_resumes_once_there_is_room() {
    let rig = Rig::new("cleanup.policy = 'compact'");
    let broker = rig.open().await;
    rig.disk.leave_free(Size(50_000));
    let written = fill(&broker).await;
    rig.disk.leave_free(Size(0));
    assert_eq!(kind_of(broker.cleaning().requests.clean("t", None).await), Some(ErrorKind::Blocked));
    drop(broker);

    let broker = rig.open().await;
    assert_eq!((offsets(&broker), fill(&broker).await), (Vec::from_iter(0..written), 0));
    rig.disk.leave_free(Size::mib(1));
    write(&broker, u32::MAX).await.unwrap();
    assert_eq!(
        broker.cleaning().requests.clean("t", None).await.unwrap().totals.removed.superseded as i64,
        written / 3
    );
}

#[tokio::test]
async fn a_partition_that_the_disk_failed_to_open_comes_back_by_itself() {
    let rig = Rig::new("");
    write(&*rig.open().await, 0).await.unwrap();
    rig.trap(Fault::Error, Some("t-0/"), 0);
    let broker = rig.open().await;
    assert_eq!(kind_of(write(&broker, 1).await), Some(ErrorKind::Offline));
    broker.tick().await;
    write(&broker, 1).await.unwrap();
    assert_eq!(offsets(&broker), [0, 1]);
}

#[tokio::test]
async fn after_a_trim_into_any_segment_an_idle_log_frees_its_space_and_then_leaves_the_disk_alone() {
    for (offset, segments_left) in [(4, 3), (11, 1)] {
        let rig = Rig::new("");
        let broker = rig.open().await;
        for key in 0..11 {
            write(&broker, key).await.unwrap();
        }
        let (topic, partition) =
            broker.topics().get("t").map(|topic| (topic.clone(), topic.partition(0).unwrap())).unwrap();
        broker.cleaning().requests.trim(&topic, &partition, Offset(offset)).await.unwrap();
        for hour in 0..10 {
            if hour == 2 {
                rig.trap(Fault::Crash, None, 0);
            }
            rig.clock.advance(Duration::from_hours(1));
            broker.tick().await;
        }
        assert_eq!(rig.disk.struck(), None, "it changed something");
        let logs = partition.log().folder().list().unwrap().into_iter().filter(|name| name.contains(".log"));
        assert_eq!(logs.count(), segments_left);
    }
}

#[tokio::test]
async fn a_restart_in_the_middle_of_a_swap_reads_no_closed_segment() {
    let rig = Rig::new("cleanup.policy = 'compact'");
    let broker = rig.open().await;
    for key in (0..600).chain([7]) {
        write(&broker, key).await.unwrap();
    }
    rig.trap(Fault::Crash, Some(".deleted"), 1);
    broker.cleaning().requests.clean("t", None).await.unwrap_err();
    drop(broker);
    rig.disk.restart();
    rig.disk.take_files_read();

    let broker = rig.open().await;
    let logs = rig
        .disk
        .take_files_read()
        .into_iter()
        .filter(|path| path.starts_with("/data/t-0") && path.extension() == Some("log".as_ref()));
    assert_eq!(Vec::from_iter(logs), [std::path::Path::new("/data/t-0/00000000000000000601.log")]);
    assert_eq!(offsets(&broker).len(), 600);
}

#[tokio::test]
async fn a_topic_deleted_before_its_disk_was_out_of_use_is_removed_when_the_disk_returns() {
    let rig = Rig { settings: "log.dirs = ['a', 'b']".into(), ..Rig::new("") };
    let old = Folder::new(Arc::new(rig.disk.clone()), "/b/t-0");
    let broker = rig.open().await;
    let topic = broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "old").await;
    rig.trap(Fault::Crash, Some("/b/t-0/0"), 0);
    let _ = broker.admin().delete(topic).await;
    drop(broker);

    rig.disk.restart();
    rig.trap(Fault::Error, Some("/b"), 0);
    let broker = rig.open().await;
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "n").await;
    drop(broker);
    assert!(old.size_of("00000000000000000000.log").unwrap() > Some(Size(0)));

    let broker = rig.open().await;
    assert_eq!((offsets(&broker), old.list().ok()), (vec![0], None));
}

#[tokio::test]
async fn a_new_topic_takes_nothing_from_a_folder_that_was_left_half_removed() {
    let rig = Rig { settings: String::new(), ..Rig::new("") };
    let (broker, folder) = (rig.open().await, Folder::new(Arc::new(rig.disk.clone()), "/data/t-0"));
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "old").await;
    broker.close().await.unwrap();
    let mark = folder.map("weir-synced").unwrap().unwrap();
    drop(broker);

    let broker = rig.open().await;
    broker.admin().delete(broker.topics().get("t").unwrap()).await.unwrap();
    drop(broker);
    folder.create().and_then(|()| folder.write("weir-synced", &mark)).unwrap();
    let broker = rig.open().await;
    broker.admin().create("t", TopicChange::default()).await.unwrap();
    produce(&broker, "n").await;
    assert_eq!(offsets(&broker), [0]);
}

#[tokio::test]
async fn folders_that_only_have_a_partitions_name_outlast_its_creation_and_its_deletion() {
    let rig = Rig { settings: "log.dirs = ['a', 'b']".into(), ..Rig::new("") };
    rig.open().await.admin().create("t", TopicChange::default()).await.unwrap();
    let strays = [("/a/t-0", "00000000000000000000.log"), ("/a/u-0", "notes.txt")];
    let strays = strays.map(|(path, file)| (Folder::new(Arc::new(rig.disk.clone()), path), file));
    for (folder, file) in &strays {
        folder.create().and_then(|()| folder.write(file, b"someone's")).unwrap();
    }
    let broker = rig.open().await;
    broker.admin().delete(broker.topics().get("t").unwrap()).await.unwrap();
    let refusal = broker.admin().create("u", TopicChange::default()).await.map(drop).unwrap_err();
    assert_eq!(refusal.to_string(), "/a/u-0 holds files that are not this topic's; move it away");
    assert!(strays.iter().all(|(folder, file)| folder.list().unwrap() == [*file]));
}

#[tokio::test]
async fn large_compressed_batches_are_cleaned_after_the_limits_are_lowered() {
    let machine = Machine::new();
    let broker = machine.open("topics.t = { cleanup.policy = 'compact', compression.type = 'zstd' }").await;
    let (mut prepared, mut rng) = (Prepared::new(&broker.topics().get("t").unwrap()), fastrand::Rng::with_seed(0));
    for key in (0..200u8).chain(0..100) {
        let value = Vec::from_iter((0..200).map(|_| rng.u8(..)));
        prepared.push(Submitted { key: Some(&[key]), value: Some(&value), ..Submitted::default() }).unwrap();
    }
    prepared.produce().await.unwrap();
    drop(broker);
    let lowered = "message.max.decompressed.bytes = 1024\nmessage.max.bytes = 200\nlog.segment.bytes = 1024";
    let broker = machine.open(lowered).await;
    broker.cleaning().requests.clean("t", None).await.unwrap();
    assert_eq!(offsets(&broker), Vec::from_iter(100..300));
}
