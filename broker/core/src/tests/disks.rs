//! A disk that is small or failing, and what the broker does not ask of it.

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
    let mut prepared = broker.topic("t")?.prepare()?;
    prepared.push(Submitted { key: Some(&key.to_be_bytes()), value: Some(&[0; 250]), ..Submitted::default() })?;
    prepared.produce().await.map(drop)
}

/// Writes until the disk is full, with one record in three superseding the one before.
async fn fill(broker: &Broker) -> i64 {
    for count in 0.. {
        match write(broker, count - u32::from(count % 3 == 2)).await {
            Ok(()) => {}
            Err(Error::Log(error)) if error.is_full() => return count.into(),
            Err(error) => panic!("{error}"),
        }
    }
    unreachable!()
}

#[tokio::test]
async fn cleaning_frees_a_disk_that_has_room_for_only_a_part_of_its_survivors() {
    let rig = Rig::new("cleanup.policy = 'compact'");
    let broker = rig.open().await;
    rig.disk.leave_free(Size(100_000));
    let written = fill(&broker).await;
    assert!(written > 150);
    assert_eq!(broker.clean("t").await.unwrap().totals.removed.superseded as i64, written / 3);
    write(&broker, 0).await.unwrap();
}

#[tokio::test]
async fn with_no_byte_left_the_broker_starts_and_serves_what_it_has_and_resumes_once_there_is_room() {
    let rig = Rig::new("cleanup.policy = 'compact'");
    let broker = rig.open().await;
    rig.disk.leave_free(Size(50_000));
    let written = fill(&broker).await;
    rig.disk.leave_free(Size(0));
    assert!(matches!(broker.clean("t").await, Err(Error::Blocked(_))));
    drop(broker);

    let broker = rig.open().await;
    assert_eq!((offsets(&broker), fill(&broker).await), (Vec::from_iter(0..written), 0));
    rig.disk.leave_free(Size::mib(1));
    write(&broker, u32::MAX).await.unwrap();
    assert_eq!(broker.clean("t").await.unwrap().totals.removed.superseded as i64, written / 3);
}

#[tokio::test]
async fn a_partition_that_the_disk_failed_to_open_comes_back_by_itself() {
    let rig = Rig::new("");
    write(&*rig.open().await, 0).await.unwrap();
    rig.trap(Fault::Error, Some("t-0/"), 0);
    let broker = rig.open().await;
    assert!(matches!(write(&broker, 1).await, Err(Error::Offline(_))));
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
        let (topic, partition) = broker.topic("t").map(|topic| (topic.clone(), topic.partition(0).unwrap())).unwrap();
        broker.trim(&topic, &partition, Offset(offset)).await.unwrap();
        for hour in 0..10 {
            if hour == 2 {
                rig.trap(Fault::Crash, None, 0);
            }
            rig.clock.advance(Duration::from_hours(1));
            broker.tick().await;
        }
        assert_eq!(rig.disk.struck(), None, "it changed something");
        let logs = partition.log.folder().list().unwrap().into_iter().filter(|name| name.contains(".log"));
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
    broker.clean("t").await.unwrap_err();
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
    let topic = broker.create_topic("t", TopicChange::default()).await.unwrap();
    produce(&broker, "old").await;
    rig.trap(Fault::Crash, Some("/b/t-0/0"), 0);
    let _ = broker.delete_topic(topic).await;
    drop(broker);

    rig.disk.restart();
    rig.trap(Fault::Error, Some("/b"), 0);
    let broker = rig.open().await;
    broker.create_topic("t", TopicChange::default()).await.unwrap();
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
    broker.create_topic("t", TopicChange::default()).await.unwrap();
    produce(&broker, "old").await;
    broker.close().await.unwrap();
    let mark = folder.map("weir-synced").unwrap().unwrap();
    drop(broker);

    let broker = rig.open().await;
    broker.delete_topic(broker.topic("t").unwrap()).await.unwrap();
    drop(broker);
    folder.create().and_then(|()| folder.write("weir-synced", &mark)).unwrap();
    let broker = rig.open().await;
    broker.create_topic("t", TopicChange::default()).await.unwrap();
    produce(&broker, "n").await;
    assert_eq!(offsets(&broker), [0]);
}

#[tokio::test]
async fn folders_that_only_have_a_partitions_name_outlast_its_creation_and_its_deletion() {
    let rig = Rig { settings: "log.dirs = ['a', 'b']".into(), ..Rig::new("") };
    rig.open().await.create_topic("t", TopicChange::default()).await.unwrap();
    let strays = [("/a/t-0", "00000000000000000000.log"), ("/a/u-0", "notes.txt")];
    let strays = strays.map(|(path, file)| (Folder::new(Arc::new(rig.disk.clone()), path), file));
    for (folder, file) in &strays {
        folder.create().and_then(|()| folder.write(file, b"someone's")).unwrap();
    }
    let broker = rig.open().await;
    broker.delete_topic(broker.topic("t").unwrap()).await.unwrap();
    let refusal = broker.create_topic("u", TopicChange::default()).await.map(drop).unwrap_err();
    assert_eq!(refusal.to_string(), "/a/u-0 holds files that are not this topic's; move it away");
    assert!(strays.iter().all(|(folder, file)| folder.list().unwrap() == [*file]));
}

#[tokio::test]
async fn large_compressed_batches_are_cleaned_after_the_limits_are_lowered() {
    let machine = Machine::new();
    let broker = machine.open("topics.t = { cleanup.policy = 'compact', compression.type = 'zstd' }").await;
    let (mut prepared, mut rng) = (broker.topic("t").unwrap().prepare().unwrap(), fastrand::Rng::with_seed(0));
    for key in (0..200u8).chain(0..100) {
        let value = Vec::from_iter((0..200).map(|_| rng.u8(..)));
        prepared.push(Submitted { key: Some(&[key]), value: Some(&value), ..Submitted::default() }).unwrap();
    }
    prepared.produce().await.unwrap();
    drop(broker);
    let lowered = "message.max.decompressed.bytes = 1024\nmessage.max.bytes = 200\nlog.segment.bytes = 1024";
    let broker = machine.open(lowered).await;
    broker.clean("t").await.unwrap();
    assert_eq!(offsets(&broker), Vec::from_iter(100..300));
}
