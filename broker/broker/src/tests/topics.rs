//! Topics, their folders and the metadata.

use weir_topics::folders::DataFolders;

use super::*;

#[tokio::test]
async fn the_file_owns_only_what_it_sets_and_cannot_drop_partitions() {
    let machine = Machine::new();
    let broker = machine.open("[topics.t]\npartitions = 2\nsegment.ms = 5\nretention.ms = 6").await;
    broker.admin().alter("t", setting("flush.ms", "7")).await.unwrap();
    assert_eq!(kind_of(broker.admin().alter("t", setting("segment.ms", "8")).await), Some(ErrorKind::SetByFile));
    drop(broker);

    let error = machine.try_open("[topics.t]\npartitions = 1").await.err().unwrap();
    assert!(error.to_string().contains("weir.toml:1: topic t: it has 2 partitions"), "{error}");
    let topic = machine.open("[topics.t]\nsegment.ms = 9").await.topics().get("t").unwrap();
    let expected = [("flush.ms", "7"), ("segment.ms", "9")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!((topic.partition_count(), topic.settings().own.to_text()), (2, expected.into()));
}

#[tokio::test]
async fn a_kill_at_any_step_of_creating_or_deleting_a_topic_leaves_it_whole_or_gone() {
    let two = TopicChange { partitions: Some(2), ..TopicChange::default() };
    for (step, deleting) in (0..85).flat_map(|step| [(step, false), (step, true)]) {
        let machine = Machine::new();
        let broker = machine.open("").await;
        if deleting {
            broker.admin().create("t", two.clone()).await.unwrap();
            produce(&broker, "abcd").await;
        }
        machine.disk.fail_after(step);
        let done = if deleting {
            broker.admin().delete(broker.topics().get("t").unwrap()).await.is_ok()
        } else {
            broker.admin().create("t", two.clone()).await.is_ok()
        };
        machine.disk.heal();
        assert!(done || step < 84, "the steps do not reach the end");
        drop(broker);

        let broker = machine.open("").await;
        let ends = |topic: Arc<Topic>| {
            topic.open_partitions().iter().map(|partition| partition.high_watermark().0).sum::<i64>()
        };
        match broker.topics().get("t") {
            Ok(topic) => assert!(!(done && deleting) && ends(topic) == if deleting { 4 } else { 0 }, "step {step}"),
            Err(_) => assert!(
                (deleting || !done) && ends(broker.admin().create("t", two.clone()).await.unwrap()) == 0,
                "step {step}"
            ),
        }
    }
}

#[tokio::test]
async fn a_folder_that_no_topic_has_is_never_removed_or_reused() {
    let machine = Machine::new();
    drop(machine.open("").await);
    let stray = machine.folder.path().join("data/t-0/00000000000000000000.log");
    std::fs::create_dir(stray.parent().unwrap()).unwrap();
    std::fs::write(&stray, "records").unwrap();

    let broker = machine.open("").await;
    assert_eq!(kind_of(broker.admin().create("t", TopicChange::default()).await), Some(ErrorKind::TopicExists));
    assert_eq!(std::fs::read(stray).unwrap(), b"records");
}

#[tokio::test]
async fn a_kill_at_any_step_of_an_import_leaves_the_partition_whole_or_ready_for_another_try() {
    let kafka = Machine::new();
    let source = kafka.open("topics.t.segment.bytes = 1024").await;
    for _ in 0..12 {
        produce(&source, "abcdefgh").await;
    }
    let folder = source.topics().get("t").unwrap().partition(0).unwrap().log().folder().clone();
    let logs = std::collections::BTreeMap::from([(0, weir_log::ForeignLog::survey(folder, Offset(5)).unwrap())]);

    for step in 0.. {
        let machine = Machine::new();
        let (file, disk): (_, Arc<dyn weir_log::Disk>) = (machine.file("").unwrap(), Arc::new(machine.disk.clone()));
        let try_import = async || {
            let config = [("cleanup.policy".into(), "compact".into())].into();
            let topic = ImportedTopic::plan("t".into(), logs.clone(), config, &file, &disk)?;
            import(file.clone(), disk.clone(), machine.clock.clone(), vec![topic], |_| ()).await
        };
        machine.disk.fail_after(step);
        let first = try_import().await;
        let was_cut = machine.disk.heal();
        if first.is_err() {
            let again = try_import().await;
            assert!(matches!(kind_of(again.clone()), None | Some(ErrorKind::TopicExists)), "step {step}: {again:?}");
        }
        assert_eq!(offsets(&*machine.open("").await), Vec::from_iter(5..96), "step {step}");
        if !was_cut {
            return assert!(step > 40);
        }
    }
}

#[tokio::test]
async fn a_replica_whose_removal_is_cut_short_is_found_whole_or_not_at_all() {
    for changes in 0.. {
        let machine = Machine::new();
        let broker = machine.open("[topics.t]").await;
        produce(&broker, "ab").await;
        let id = broker.topics().get("t").unwrap().id().clone();
        drop(broker);
        let (disk, data): (Arc<dyn weir_log::Disk>, _) =
            (Arc::new(machine.disk.clone()), machine.folder.path().join("data"));
        let open = || DataFolders::open(&disk, std::slice::from_ref(&data)).unwrap();
        let files = || {
            let names = Folder::new(disk.clone(), data.join("t-0")).list().unwrap().into_iter();
            std::collections::BTreeSet::from_iter(names.filter(|name| !name.ends_with(".tmp")))
        };
        let (folders, whole) = (open(), files());
        machine.disk.fail_after(changes);
        let _ = folders.remove("t", 0, &id);
        let was_cut_short = machine.disk.heal();
        drop(folders);

        let folders = open();
        folders.finish_removing("t", 0, &id).unwrap();
        let is_kept = folders.has("t", 0, &id).unwrap();
        assert!(!is_kept || was_cut_short && files() == whole, "after {changes} changes");
        folders.remove("t", 0, &id).unwrap();
        assert!(!data.join("t-0").exists(), "a second try leaves a folder, after {changes} changes");
        if !was_cut_short {
            assert!(changes as usize > whole.len());
            break;
        }
    }
}
