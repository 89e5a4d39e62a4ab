//! A real PostgreSQL or MySQL server in a temporary folder, used through its own command-line client.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Table;
use crate::harness::{eventually, free_address, run};
use crate::peers::peers;

const NOBODY: u32 = 65534;

const TABLES: &str = "
    CREATE TABLE orders (id INT PRIMARY KEY, customer INT, v VARCHAR(64));
    CREATE TABLE signals (id VARCHAR(64) PRIMARY KEY, type VARCHAR(32) NOT NULL, data VARCHAR(2048));";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Postgres,
    Mysql { has_gtids: bool },
}

pub struct Database {
    pub kind: Kind,
    pub host: String,
    pub port: String,
    server: Option<Child>,
    folder: tempfile::TempDir,
}

impl Database {
    /// A server with the empty tables `orders` and `signals`.
    pub fn start(kind: Kind) -> Self {
        let address = free_address();
        let (host, port) = address.split_once(':').unwrap();
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        let mut database = Self { kind, host: host.into(), port: port.into(), server: None, folder };
        database.create();
        database
    }

    fn create(&mut self) {
        let data = self.folder.path().join("data");
        let data = data.display();
        let _ = std::fs::remove_dir_all(data.to_string());
        let Self { host, port, .. } = &self;
        let (initialize, serve) = match self.kind {
            Kind::Postgres => (
                format!("postgres/bin/initdb --no-sync --auth=trust --username=weir {data}"),
                format!(
                    "postgres/bin/postgres -D {data} -h {host} -p {port} -k {data} -c wal_level=logical -c fsync=off \
                     -c deadlock_timeout=20ms"
                ),
            ),
            Kind::Mysql { has_gtids } => (
                format!("mysql/bin/mysqld --no-defaults --initialize-insecure --datadir={data}"),
                format!(
                    "mysql/bin/mysqld --no-defaults --datadir={data} --socket={data}/socket --bind-address={host} \
                     --port={port} --mysqlx=OFF --server-id=1 --binlog-transaction-compression=ON --sync-binlog=0 \
                     --innodb-flush-log-at-trx-commit=0 --enforce-gtid-consistency=ON --gtid-mode={}",
                    if has_gtids { "ON" } else { "OFF" }
                ),
            ),
        };
        run(&mut self.program(&initialize), "").ok();
        self.server = Some(self.program(&serve).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let prepare = match self.kind {
            Kind::Postgres => "SELECT 1;",
            Kind::Mysql { .. } => {
                "CREATE DATABASE shop; CREATE USER weir IDENTIFIED BY 'weir'; GRANT ALL ON *.* TO weir;"
            }
        };
        eventually("the database is up", || run(&mut self.client(), prepare).succeeded);
        self.session().run(TABLES);
    }

    /// Neither server runs as root.
    fn program(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(peers().join(words.next().unwrap()));
        command.args(words).current_dir(self.folder.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn client(&self) -> Command {
        let Self { host, port, .. } = self;
        self.program(&match self.kind {
            Kind::Postgres => format!("postgres/bin/psql -X -q -A -t -F , -h {host} -p {port} -U weir postgres"),
            Kind::Mysql { .. } => "mysql/bin/mysql --no-defaults -B -N -n -f -S data/socket -u root".into(),
        })
    }

    pub fn session(&self) -> Session {
        let mut client = self.client();
        let mut child = client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut session = Session { child, output };
        if self.kind != Kind::Postgres {
            session.run("USE shop;");
        }
        session
    }

    pub fn table(&self) -> Table {
        let rows = self.session().run("SELECT id, customer, v FROM orders;");
        let row = |line: &String| {
            let [id, customer, v] = Vec::from_iter(line.split([',', '\t']))[..] else { panic!("{line}") };
            let id: i64 = id.parse().unwrap();
            (id, json!({"id": id, "customer": customer.parse::<i64>().unwrap(), "v": v}))
        };
        rows.iter().map(row).collect()
    }

    /// What Debezium puts before a table's name.
    pub fn schema(&self) -> &'static str {
        if self.kind == Kind::Postgres { "public" } else { "shop" }
    }

    /// The settings of a connector that are particular to this server. `number` tells its connectors apart.
    pub fn connector_settings(&self, number: usize, history: &str, broker: &str) -> Value {
        let mut settings = match self.kind {
            Kind::Postgres => json!({
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.dbname": "postgres",
                "plugin.name": "pgoutput",
                "slot.name": format!("slot_{number}"),
                "publication.name": "everything",
            }),
            Kind::Mysql { .. } => json!({
                "connector.class": "io.debezium.connector.mysql.MySqlConnector",
                "database.server.id": 100 + number,
                "include.schema.changes": false,
                "schema.history.internal.kafka.bootstrap.servers": broker,
                "schema.history.internal.kafka.topic": format!("{history}-{number}"),
                // The lock would wait for the transaction that is open across the snapshot.
                "snapshot.locking.mode": "none",
            }),
        };
        settings["database.hostname"] = json!(self.host);
        settings["database.port"] = json!(self.port);
        settings["database.user"] = json!("weir");
        settings["database.password"] = json!("weir");
        settings
    }

    /// Made by a connector, a slot would wait for the transaction that is open across the snapshot.
    pub fn create_slots(&self, count: usize) {
        if self.kind == Kind::Postgres {
            let mut session = self.session();
            session.run("CREATE PUBLICATION everything FOR ALL TABLES;");
            for number in 0..count {
                let made =
                    session.run(&format!("SELECT pg_create_logical_replication_slot('slot_{number}', 'pgoutput');"));
                assert_eq!(made.len(), 1);
            }
        }
    }

    /// Moves the log's position far ahead of where a new log starts.
    pub fn skip_ahead(&self) {
        let next_file = match self.kind {
            Kind::Postgres => "SELECT pg_logical_emit_message(false, 'skip', ''); SELECT pg_switch_wal();",
            Kind::Mysql { .. } => "FLUSH BINARY LOGS;",
        };
        self.session().run(&next_file.repeat(3));
    }

    /// Keeps the rows, and starts the log over: PostgreSQL is restored into a new server, and MySQL's binlog is reset.
    pub fn start_log_over(&mut self) {
        if self.kind != Kind::Postgres {
            self.session().run("RESET BINARY LOGS AND GTIDS;");
            return;
        }
        let table = self.table();
        self.stop();
        self.create();
        let insert = |row: &Value| {
            format!("INSERT INTO orders VALUES ({}, {}, '{}');", row["id"], row["customer"], row["v"].as_str().unwrap())
        };
        self.session().run(&String::from_iter(table.values().map(insert)));
        assert_eq!(self.table(), table);
    }

    fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            // PostgreSQL needs the chance to end its own children.
            let signal = if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL };
            kill_process(Pid::from_child(&server), signal).unwrap();
            server.wait().unwrap();
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One connection, which keeps its transaction open between calls.
pub struct Session {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    /// The rows that the statements give. One that fails, as in a deadlock, does not stop the rest.
    pub fn run(&mut self, statements: &str) -> Vec<String> {
        const END: &str = "end of results";
        let input = self.child.stdin.as_mut().unwrap();
        writeln!(input, "{}\nSELECT '{END}';", statements.replace(';', ";\n")).unwrap();
        (&mut self.output).lines().map(Result::unwrap).take_while(|line| line != END).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
