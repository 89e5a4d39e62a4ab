use std::path::Path;
use std::time::Duration;

use weir_log::{LogConfig, Size};

use super::*;

fn parse(text: &str) -> Result<ConfigFile, String> {
    ConfigFile::parse(text, Path::new("conf/weir.toml")).map_err(|error| error.to_string())
}

fn topic(text: &str) -> TopicSettings {
    let file = parse(text).unwrap();
    TopicSettings::resolve(file.topics["t"].config.clone(), &file.broker).unwrap()
}

#[test]
fn a_topic_that_sets_nothing_has_the_logs_defaults() {
    assert_eq!(topic("[topics.t]").log, LogConfig { is_committed_by_caller: true, ..LogConfig::default() });
}

#[test]
fn a_name_may_be_dotted_quoted_or_nested_in_a_file_as_people_save_it() {
    for text in [
        "log.segment.bytes = 2048\n[topics.t]",
        "\"log.segment.bytes\" = \"2KiB\"\n[topics.t]",
        "\u{feff}[log]\r\n\r\nsegment.bytes = \"2 KiB\"  # small\r\n[topics.t]\r\n",
        "[topics.t.segment]\nbytes = 0x800",
        "topics.t = { \"segment.bytes\" = 2_048 }",
    ] {
        assert_eq!(topic(text).log.segment_size, Size(2048), "{text}");
    }
}

#[test]
fn the_finest_retention_setting_wins() {
    let age = |broker: &str, own: &str| {
        topic(&format!("[log.retention]\n{broker}\n[topics.t]\n{own}")).cleaner.retention.unwrap().age
    };
    assert_eq!(age("hours = 2", ""), Some(Duration::from_hours(2)));
    assert_eq!(age("hours = 2\nminutes = 3", ""), Some(Duration::from_mins(3)));
    assert_eq!(age("hours = 2\nminutes = 3\nms = 4", ""), Some(Duration::from_millis(4)));
    assert_eq!(age("hours = '30d'", ""), Some(Duration::from_hours(720)));
    assert_eq!(age("hours = -1", ""), None);
    assert_eq!(age("ms = 4", "retention.ms = -1"), None);
}

#[test]
fn a_choice_may_be_in_any_case() {
    assert!(!parse("auto.create.topics.enable = 'FALSE'").unwrap().broker.creates_topics);
}

#[test]
fn paths_start_at_the_files_folder() {
    let file = parse("log.dirs = 'a, /b'\npolicies.p.plugin = 'p.wasm'").unwrap();
    assert_eq!(file.broker.dirs, [Path::new("conf/a"), Path::new("/b")]);
    assert!(Path::new(file.policies["p"].spec.plugin().unwrap()).ends_with("conf/p.wasm"));
}

#[test]
fn with_a_policy_the_maximum_lag_is_the_minimum_plus_a_day() {
    let settings = topic(
        "policies.p.plugin = 'debezium'\n[topics.t]\ncleanup.policy = 'compact'\nweir.policy = 'p'\nmin.compaction.lag.ms = '1h'",
    );
    assert_eq!(settings.effective.to_text()["max.compaction.lag.ms"], "90000000");
    assert!(settings.log.cleaning_deadline.is_some_and(|deadline| deadline < Duration::from_hours(24)));
}

#[test]
fn faults_and_traps_are_refused_with_their_line() {
    let policy = "policies.rows.plugin = 'json-fields'\n[topics.t]\n";
    for (text, expected) in [
        ("\n[log\n", "weir.toml:2: this is not valid TOML"),
        ("[log]\nsegment.ms = 5", ":2: unknown setting \"log.segment.ms\"; for the whole broker it is log.roll.ms"),
        ("log.dirs = ['a', 'a']", "twice"),
        ("log.roll.ms = 1\n'log.roll.ms' = 2", "is set twice"),
        ("listen.http = 8082", "a host and port"),
        ("log.retention.ms = '1.5ms'", "a whole number or a time"),
        ("log.retention.ms = -2", "-1 for no limit"),
        ("log.retention.bytes = 1.5", "a size"),
        ("log.retention.bytes = 99999999999999999999", "out of range"),
        (
            "log.cleaner.min.compaction.lag.ms = 9\nlog.cleaner.max.compaction.lag.ms = 8",
            "is less than min.compaction.lag.ms",
        ),
        ("[topic.t]\npartitions = 1", ":2: topics go in [topics.NAME]"),
        ("[[topics]]", "as a [topics.NAME] section"),
        ("[topics.'a/b']", "is not a topic name"),
        ("[topics.t]\npartition = 2", "the nearest is partitions"),
        ("[topics.t]\nlog.roll.ms = 2", "a topic's is segment.ms"),
        ("[topics.t]\ncleanup.policy = 'delete,'", "\"compact,delete\""),
        (
            "[policies.p]\nkey = 'key'\nversion = 'value.rev +'",
            ":3: policy p: version, at column 12: the expression ends too early",
        ),
        ("[policies.p]\nverison = '1'", "the nearest is version"),
        ("[policies.p]\nkey = ['/id']", "must be an expression"),
        ("[policies.p]\nplugin = 'json-fields'\nkey = '/id'", "not both"),
        (
            "policies.p.version = 'offset'\n[topics.t]\nweir.policy = 'p'\ncleanup.policy = 'delete'\nretention.ms = -1",
            "sets version, which needs",
        ),
        (
            "[policies.p]\nplugin = 'consumed'\non_error = 'drop'",
            ":3: policy p: on_error is \"drop\", and must be one of hold, skip",
        ),
        ("[policies.p]", "needs a plugin"),
        (&format!("{policy}weir.policy = 'row'"), ":3: topic t: unknown policy \"row\"; the nearest is rows"),
        (
            &format!("{policy}weir.policy = 'rows'"),
            ":2: topic t: a topic with weir.policy must itself set cleanup.policy",
        ),
        (
            &format!("{policy}weir.policy = 'rows'\ncleanup.policy = ['compact', 'delete']"),
            "must itself set retention.ms",
        ),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

fn under(variables: &[(&str, &str)], text: &str) -> Result<ConfigFile, String> {
    let environment = Environment::of(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    ConfigFile::parse_under(&environment, text, Path::new("conf/weir.toml")).map_err(|error| error.to_string())
}

#[test]
fn the_environment_overrides_the_file_and_completes_it() {
    let text = "num.partitions = 'later'\n[cluster]\nlisten = '127.0.0.1:9093'\nsecret.file = 's'";
    let variables = [
        ("WEIR_NUM_PARTITIONS", "3\n"),
        ("WEIR_CLUSTER_NODE_ID", "0"),
        ("WEIR_CLUSTER_ETCD_ENDPOINTS", "http://a:1, http://b:2"),
        ("WEIR_LOG_DIRS", "one,/two"),
    ];
    let broker = under(&variables, text).unwrap().broker;
    assert_eq!(broker.partitions_for("t"), 3);
    assert_eq!(broker.dirs, [Path::new("conf/one"), Path::new("/two")]);
    assert_eq!(broker.cluster.unwrap().etcd.endpoints, ["http://a:1", "http://b:2"]);
}

#[test]
fn a_setting_that_the_variables_lack_is_not_blamed_on_a_line_of_the_file() {
    let fault = under(&[("WEIR_CLUSTER_NODE_ID", "0")], "num.partitions = 3").unwrap_err();
    assert!(
        fault.starts_with("conf/weir.toml with the environment: a broker in a cluster needs cluster.listen"),
        "{fault}"
    );
}

#[test]
fn a_variable_overrides_a_time_that_the_file_gives_in_a_finer_unit() {
    let file = under(&[("WEIR_LOG_RETENTION_HOURS", "-1")], "log.retention.ms = '1h'").unwrap();
    assert_eq!(file.broker.topic_defaults.to_text()["retention.ms"], "-1");
}

#[test]
fn a_misspelt_or_bad_variable_is_refused_by_name_and_other_programs_are_left_alone() {
    for (name, value, cause) in [
        ("WEIR_CLUSTER_NODEID", "1", "the nearest is WEIR_CLUSTER_NODE_ID"),
        ("WEIR_CLEANER_MODE", "junk", "weir.cleaner.mode is"),
        ("WEIR_UNDO_M", "1", "the nearest is WEIR_UNDO_MS"),
        ("WEIR_TOPICS_T_PARTITIONS", "1", "only in the file"),
        ("WEIR_LGO_DIRS", "data", "the nearest is WEIR_LOG_DIRS"),
        ("WEIR_RETENTION_MS", "-1", "the nearest is WEIR_LOG_RETENTION_MS"),
        ("WEIR_LOG_RETENTION_MS", "soon", "log.retention.ms is"),
        ("WEIR_LOG_CLEANUP_POLICY", "", "it is empty"),
    ] {
        let fault = under(&[(name, value)], "").unwrap_err();
        assert!(fault.starts_with(&format!("{name}: ")) && fault.contains(cause), "{fault}");
    }
    let others = [
        "WEIR_URL",
        "WEIR_WORKERS",
        "WEIR_LOG",
        "WEIR_LOG_FORMAT",
        "WEIR_CLUSTER_SERVICE_HOST",
        "WEIR_CLUSTER_PORT_9093_TCP",
    ];
    assert!(under(&others.map(|name| (name, "x")), "").unwrap().broker.cluster.is_none());
}
