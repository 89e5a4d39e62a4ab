//! Real databases, through Debezium in Kafka Connect. `tests/debezium/get` fetches them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::connect::Connect;
use super::database::{Database, Kind};
use super::{Table, id_of, payload, table_of};
use crate::docs::{await_step, bash_for, blocks, page, steps};
use crate::harness::{Broker, MANUAL, eventually, files_with, free_address, run};
use crate::peers::peers;

/// Envelopes with schemas, envelopes without schemas and without nulls, flattened rows, and envelopes in Avro.
const CONNECTORS: [&str; 4] = ["whole", "bare", "flat", "avro"];

const WRITERS: u64 = 4;
const TRANSACTIONS_PER_WRITER: usize = 250;
/// Few enough that writers often wait for each other.
const IDS: i64 = 24;
/// Rows that racing writers leave alone.
const MARKER_ID: i64 = 1000;
const QUIET_IDS: std::ops::Range<i64> = 100..104;

#[test]
#[ignore = "needs PostgreSQL, Kafka Connect and Debezium"]
fn debezium_gives_postgresqls_table() {
    Pipeline::start(Kind::Postgres).run();
}

#[test]
#[ignore = "needs MySQL, Kafka Connect and Debezium"]
fn debezium_gives_mysqls_table_with_gtids() {
    Pipeline::start(Kind::Mysql { has_gtids: true }).run();
}

#[test]
#[ignore = "needs MySQL, Kafka Connect and Debezium"]
fn debezium_gives_mysqls_table_without_gtids() {
    Pipeline::start(Kind::Mysql { has_gtids: false }).run();
}

#[test]
#[ignore = "needs PostgreSQL, Kafka Connect and Debezium"]
fn debezium_follows_the_guide() {
    let guide = page("docs/debezium.md");
    let broker = Broker::for_kafka(&blocks(&guide, "toml")[0]);
    let database = Database::start(Kind::Postgres);
    let address = free_address();
    let guide = guide.replace("127.0.0.1:9092", &broker.kafka).replace("127.0.0.1:8083", &address);
    let connector = blocks(&guide, "json")[0].replace("localhost", &database.host).replace("5432", &database.port);
    std::fs::write(broker.path("shop.json"), connector).unwrap();
    let _connect = Connect::with(&broker, format!("http://{address}"), &blocks(&guide, "properties")[0]);

    for (command, expected) in steps(&guide, &broker) {
        let mut bash = bash_for(&format!("PATH={}:$PATH; {command}", peers().join("postgres/bin").display()), &broker);
        bash.env("PGHOST", &database.host)
            .env("PGPORT", &database.port)
            .env("PGUSER", "weir")
            .env("PGDATABASE", "postgres");
        if command.starts_with("curl") || command.starts_with("weir get") {
            await_step(bash, &expected);
        } else {
            assert_eq!(run(&mut bash, "").ok().trim_end(), expected, "{command}");
        }
    }
}

struct Pipeline {
    connect: Connect,
    database: Database,
    broker: Broker,
    /// Makes each write's value, and each seed, new.
    round: u64,
}

impl Pipeline {
    fn start(kind: Kind) -> Self {
        let policy = "plugin = 'debezium'\nconfig = { subject = '/customer' }";
        let formats = "key_format = 'registry'\nvalue_format = 'registry'";
        // Only the topics that the connectors make have dots in their names.
        let topics = "[topics.'*.*']\ncleanup.policy = 'compact'\nweir.policy = 'rows'\ndelete.retention.ms = 0\n\
                      [topics.'*avro*']\ncleanup.policy = 'compact'\nweir.policy = 'avro-rows'";
        let broker = Broker::for_kafka(&format!(
            "{MANUAL}[policies.rows]\n{policy}\n[policies.avro-rows]\n{policy}\n{formats}\n{topics}"
        ));
        Self { connect: Connect::start(&broker), database: Database::start(kind), broker, round: 0 }
    }

    fn run(mut self) {
        self.snapshot_with_a_transaction_open();
        self.check("a transaction was open across the first snapshot");

        self.database.skip_ahead();
        self.race(true);
        self.check("writers raced while passes ran");

        self.blocking_snapshot_with_a_transaction_open();
        self.check("a transaction was open across a blocking snapshot");

        self.kill_the_connectors();
        self.check("the connectors were killed");

        self.start_the_log_over();
        self.check("the log started over");

        self.erase_a_customer();
        let mut others = Vec::from_iter(CONNECTORS.map(|name| format!("{name}.transaction")));
        others.push("__debezium-heartbeat.whole".into());
        for topic in others {
            let report = self.broker.clean(&topic);
            assert_eq!((&report["unjudged"], &report["records_after"]), (&json!(0), &report["keys"]), "{topic}");
        }
    }

    fn configure(&self, snapshot_mode: &str) {
        let schema = self.database.schema();
        for (number, name) in CONNECTORS.into_iter().enumerate() {
            let mut settings = self.database.connector_settings(number, snapshot_mode, &self.broker.kafka);
            let common = json!({
                "topic.prefix": name,
                "table.include.list": format!("{schema}.orders,{schema}.signals"),
                "signal.data.collection": format!("{schema}.signals"),
                "snapshot.mode": snapshot_mode,
                "poll.interval.ms": 50,
                "heartbeat.interval.ms": 500,
                "provide.transaction.metadata": true,
                "key.converter": "org.apache.kafka.connect.json.JsonConverter",
                "value.converter": "org.apache.kafka.connect.json.JsonConverter",
                "key.converter.schemas.enable": name == "whole",
                "value.converter.schemas.enable": name == "whole",
                "tombstones.on.delete": name != "bare",
                "transforms": if name == "flat" { "flatten" } else { "" },
                "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
                "topic.creation.default.partitions": 3,
                "topic.creation.default.replication.factor": 1,
            });
            settings.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
            if name == "avro" {
                for part in ["key", "value"] {
                    settings[format!("{part}.converter")] = "io.apicurio.registry.utils.converter.AvroConverter".into();
                    settings[format!("{part}.converter.apicurio.registry.url")] =
                        format!("{}/registry/apis/registry/v2", self.broker.url).into();
                    settings[format!("{part}.converter.apicurio.registry.auto-register")] = true.into();
                }
            }
            self.connect.call("PUT", &format!("{name}/config"), settings);
        }
    }

    fn topic(&self, connector: &str) -> String {
        format!("{connector}.{}.orders", self.database.schema())
    }

    /// Each partition's records in order. There are none before the connector has made the topic.
    fn records(&self, connector: &str) -> Vec<Value> {
        self.consume(connector, "")
    }

    fn consume(&self, connector: &str, flags: &str) -> Vec<Value> {
        let consumed = self.broker.weir(&format!("consume {} --exit --json{flags}", self.topic(connector)), "");
        consumed.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits until each topic gives the table, with a change that is made now.
    fn catch_up(&mut self, after: &str) -> Table {
        self.round += 1;
        self.database.session().run(&format!("UPDATE orders SET v = 'mark-{}' WHERE id = {MARKER_ID};", self.round));
        let table = self.database.table();
        for name in CONNECTORS {
            eventually(&format!("{name} has the table after {after}"), || table_of(&self.records(name)) == table);
        }
        table
    }

    fn check(&mut self, after: &str) {
        let table = self.catch_up(after);
        for name in CONNECTORS {
            let report = self.broker.clean(&self.topic(name));
            assert_eq!(table_of(&self.records(name)), table, "{name}, cleaned after {after}");
            assert_eq!(report["unjudged"], 0);
            let (before, left) = (&report["records_before"], &report["records_after"]);
            println!(
                "{:?}, {name}: after {after}, {left} of {before} records give {} rows",
                self.database.kind,
                table.len()
            );
        }
    }

    /// Waits until each topic has `value` in a row that no writer is changing.
    fn await_row(&self, id: i64, is_expected: impl Fn(&[Value]) -> bool) {
        for name in CONNECTORS {
            eventually(&format!("{name} has read row {id}"), || {
                is_expected(&Vec::from_iter(self.records(name).into_iter().filter(|record| id_of(record) == id)))
            });
        }
    }

    fn snapshot_with_a_transaction_open(&self) {
        let insert = |id: i64| format!("INSERT INTO orders VALUES ({id}, {}, 'first');", id % 5);
        let ids = (0..IDS).chain(QUIET_IDS).chain([MARKER_ID]);
        self.database.session().run(&String::from_iter(ids.map(insert)));
        self.database.create_slots(CONNECTORS.len());

        let mut open = self.database.session();
        open.run("BEGIN; UPDATE orders SET v = 'was open' WHERE id = 100; DELETE FROM orders WHERE id = 101;");
        self.database.session().run(&format!("UPDATE orders SET v = 'committed first' WHERE id = {MARKER_ID};"));
        self.configure("initial");
        self.await_row(MARKER_ID, |records| !records.is_empty());
        open.run("COMMIT;");
    }

    fn blocking_snapshot_with_a_transaction_open(&mut self) {
        let mut open = self.database.session();
        open.run("BEGIN; UPDATE orders SET v = 'was open' WHERE id = 102; DELETE FROM orders WHERE id = 103;");
        self.catch_up("a transaction began");
        let signal = json!({"data-collections": [format!("{}.orders", self.database.schema())], "type": "blocking"});
        self.database.session().run(&format!("INSERT INTO signals VALUES ('1', 'execute-snapshot', '{signal}');"));
        self.await_row(102, |records| records.len() > 1);
        open.run("COMMIT;");
    }

    /// Runs writers that insert, update, delete and change keys among the same few rows.
    fn race(&mut self, with_passes: bool) {
        self.round += 1;
        let is_racing = AtomicBool::new(true);
        std::thread::scope(|scope| {
            let (database, broker, round) = (&self.database, &self.broker, self.round);
            let writers = (0..WRITERS).map(|writer| scope.spawn(move || write(database, round * WRITERS + writer)));
            let writers = Vec::from_iter(writers);
            let topics = CONNECTORS.map(|name| self.topic(name));
            let is_racing = &is_racing;
            scope.spawn(move || {
                while with_passes && is_racing.load(Ordering::Relaxed) {
                    topics.iter().for_each(|topic| drop(broker.clean(topic)));
                }
            });
            let outcomes = Vec::from_iter(writers.into_iter().map(|writer| writer.join()));
            is_racing.store(false, Ordering::Relaxed);
            assert!(outcomes.iter().all(Result::is_ok));
        });
    }

    fn kill_the_connectors(&mut self) {
        for name in CONNECTORS {
            self.connect.stop_connector(name);
            self.connect.resume_connector(name);
        }
        self.race(false);
        let table_at_kill = self.catch_up("writers raced");
        let before_kill = self.consume("bare", " --stored");

        self.connect.kill_and_restart();
        self.race(false);
        self.catch_up("the replay");
        self.check_that_half_a_replay_undoes_nothing(&before_kill, &table_at_kill);
    }

    /// A real replay is over in a moment, so the first half of it is written to another topic.
    fn check_that_half_a_replay_undoes_nothing(&self, before_kill: &[Value], table_at_kill: &Table) {
        let place = |record: &Value| (record["partition"].as_i64(), record["offset"].as_i64());
        let places_before = BTreeSet::from_iter(before_kill.iter().map(place));
        let time = |record: &Value| payload(&record["value"])["source"]["ts_us"].as_i64().unwrap();
        let time_of_kill = before_kill.iter().map(time).max().unwrap();
        // The current view leaves a replay out.
        let mut replay = self.consume("bare", " --stored");
        replay.retain(|record| !places_before.contains(&place(record)) && time(record) < time_of_kill);
        let mut times = Vec::from_iter(replay.iter().map(time));
        times.sort_unstable();
        println!("{:?}: {} events were replayed", self.database.kind, replay.len());
        if self.database.kind == (Kind::Mysql { has_gtids: false }) {
            // Its times are in whole seconds, which may not tell the halves apart.
            return;
        }
        assert!(replay.len() > 100);
        replay.retain(|record| time(record) < times[times.len() / 2]);
        // Postgres's first transaction after a restart has no last commit.
        replay.retain(|record| !payload(&record["value"])["source"]["sequence"].to_string().contains("[null"));

        let records = [before_kill, &replay].concat();
        assert_ne!(&table_of(&records), table_at_kill, "Kafka's compaction would have undone nothing");
        self.broker.create("half", json!({"cleanup.policy": "compact", "weir.policy": "rows"}));
        self.broker
            .produce("half", records.iter().map(|record| json!({"key": record["key"], "value": record["value"]})));
        self.broker.clean("half");
        assert_eq!(&table_of(&self.broker.read("half")), table_at_kill);
    }

    /// No snapshot follows, so the new log's changes meet the old log's with nothing between them.
    fn start_the_log_over(&mut self) {
        for name in CONNECTORS {
            self.connect.stop_connector(name);
            self.connect.call("DELETE", &format!("{name}/offsets"), Value::Null);
        }
        self.database.start_log_over();
        self.database.create_slots(CONNECTORS.len());
        self.configure("no_data");
        CONNECTORS.iter().for_each(|name| self.connect.resume_connector(name));

        // A connector without offsets starts at the log's end, and so misses what is written before it is up.
        let mut session = self.database.session();
        for name in CONNECTORS {
            eventually("the connector reads the new log", || {
                session
                    .run(&format!("UPDATE orders SET customer = customer + 1, v = 'new log' WHERE id = {MARKER_ID};"));
                table_of(&self.records(name))[&MARKER_ID]["v"] == "new log"
            });
        }
        self.race(false);
    }

    fn erase_a_customer(&mut self) {
        let customer = self.database.table().values().next().unwrap()["customer"].clone();
        let secret = "only-that-customers";
        let mut session = self.database.session();
        session
            .run(&format!("INSERT INTO orders VALUES (500, {customer}, '{secret}'), (501, {customer}, '{secret}');"));
        session.run(&format!("UPDATE orders SET v = '{secret}-2' WHERE id = 500; DELETE FROM orders WHERE id = 501;"));
        let mut table = self.catch_up("a customer came");
        table.retain(|_, row| row["customer"] != customer);
        assert!(files_with(&self.broker.path("data"), secret).len() >= CONNECTORS.len());

        println!("{}", self.broker.weir(&format!("erase --topics *.* --subject {customer} --wait"), "").ok());
        assert_eq!(files_with(&self.broker.path("data"), secret), [] as [std::path::PathBuf; 0]);
        for name in CONNECTORS {
            assert_eq!(table_of(&self.records(name)), table, "{name}");
        }
    }
}

fn write(database: &Database, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut session = database.session();
    let (or_update, pause) = match database.kind {
        Kind::Postgres => ("ON CONFLICT (id) DO UPDATE SET v = excluded.v", "SELECT pg_sleep(0.002);"),
        Kind::Mysql { .. } => ("AS new ON DUPLICATE KEY UPDATE v = new.v", "DO SLEEP(0.002);"),
    };
    for transaction in 0..TRANSACTIONS_PER_WRITER {
        let mut statements = String::from("BEGIN;");
        let id = rng.i64(0..IDS);
        for step in 0..rng.usize(1..5) {
            let id = if rng.bool() { id } else { rng.i64(0..IDS) };
            let v = format!("{seed}-{transaction}-{step}");
            statements += &match rng.u8(..8) {
                0 | 1 => format!("INSERT INTO orders VALUES ({id}, {}, '{v}');", id % 5),
                2 | 3 => format!("INSERT INTO orders VALUES ({id}, {}, '{v}') {or_update};", id % 5),
                4 => format!("UPDATE orders SET v = '{v}' WHERE id BETWEEN {id} AND {};", id + 2),
                5 => format!("UPDATE orders SET id = {}, v = '{v}' WHERE id = {id};", rng.i64(0..IDS)),
                _ => format!("DELETE FROM orders WHERE id = {id};"),
            };
            statements += pause;
        }
        session.run(&(statements + "COMMIT;"));
    }
}
