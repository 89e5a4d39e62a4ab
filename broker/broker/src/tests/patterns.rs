//! Sections whose names are patterns.

use super::*;

const SHOP: &str = "[policies.p]\nkeep_versions = '2'\n\
    [topics.'shop.*']\ncleanup.policy = 'compact'\nweir.policy = 'p'\npartitions = 3\nsegment.ms = '1h'\n\
    [topics.'shop.*.log']\nsegment.ms = '2h'\n";

fn value(broker: &Broker, topic: &str, name: &str) -> String {
    broker.topics().get(topic).unwrap().settings().effective.to_text()[name].clone()
}

#[tokio::test]
async fn the_longest_pattern_wins_setting_by_setting_and_a_topics_own_settings_come_first() {
    let machine = Machine::new();
    let broker = machine.open(&format!("{SHOP}[topics.'shop.named']")).await;
    broker.admin().create("shop.a.log", TopicChange::default()).await.unwrap();
    broker.admin().create("shop.own", setting("segment.ms", "5")).await.unwrap();
    broker.admin().create("shopping", TopicChange::default()).await.unwrap();
    let describe = |topic: &Arc<Topic>| {
        let values = ["segment.ms", "weir.policy"].map(|name| value(&broker, topic.name(), name));
        format!("{} {} {}", topic.name(), topic.partition_count(), values.join(" "))
    };
    assert_eq!(
        Vec::from_iter(broker.topics().list().iter().map(describe)),
        ["shop.a.log 3 7200000 p", "shop.named 3 3600000 p", "shop.own 3 5 p", "shopping 1 604800000 "]
    );
    assert_eq!(broker.library().policy("p").await.unwrap().topics.len(), 3);

    let refusal = broker.admin().create("shop.b", setting("cleanup.policy", "delete")).await.err().unwrap();
    assert!(refusal.to_string().contains(r#"comes from [topics."shop.*"]"#), "{refusal}");
}

#[tokio::test]
async fn a_topic_that_has_records_waits_for_approval_of_a_patterns_policy() {
    let machine = Machine::new();
    produce(&*machine.open("[topics.t]").await, "aaa").await;
    let broker = machine.open(&SHOP.replace("'shop.*'", "'*'").replace("partitions = 3", "")).await;
    machine.pass_time(&broker, 48).await;
    assert_eq!(offsets(&broker), [0, 1, 2]);
    broker.cleaning().requests.clean("t", None).await.unwrap();
    assert_eq!(offsets(&broker), [1, 2]);
    assert!(!broker.topics().groups_topic().unwrap().settings().has_policy());
}

#[tokio::test]
async fn a_topic_keeps_what_a_pattern_gave_it_until_another_pattern_takes_over() {
    let machine = Machine::new();
    machine.open(SHOP).await.admin().create("shop.a", TopicChange::default()).await.unwrap();
    let broker = machine.open("").await;
    assert_eq!(["cleanup.policy", "weir.policy"].map(|name| value(&broker, "shop.a", name)), ["compact", "p"]);
    assert_eq!(kind_of(broker.cleaning().undo.discard("shop.a", None).await), Some(ErrorKind::NothingToUndo));
    drop(broker);

    let broker = machine.open(&SHOP.replace("'shop.*'", "'sh*'").replace("'1h'", "9")).await;
    assert_eq!(value(&broker, "shop.a", "segment.ms"), "9");
    assert_eq!(broker.topics().get("shop.a").unwrap().settings().own.to_text(), [].into());
}

#[tokio::test]
async fn leaving_a_line_out_of_a_pattern_never_makes_a_topic_keep_less() {
    for weaker in ["", "[topics.'*']\nretention.ms = 5\n", "[topics.'t*']\nretention.ms = 5\n"] {
        let machine = Machine::new();
        drop(machine.open(&format!("{weaker}[topics.t]\n[topics.'*t']\nretention.ms = -1")).await);
        for _ in 0..2 {
            let broker = machine.open(&format!("{weaker}[topics.t]\n[topics.'*t']")).await;
            assert_eq!(value(&broker, "t", "retention.ms"), "-1");
        }
    }
}
