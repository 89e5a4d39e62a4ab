//! A Kafka Connect worker that has Debezium's connectors, and keeps its own state in weir.

use std::fs::File;
use std::path::PathBuf;
use std::process::Child;

use serde_json::{Value, json};

use crate::harness::{Broker, eventually, free_address};
use crate::peers::java_of;

pub struct Connect {
    url: String,
    agent: ureq::Agent,
    properties: PathBuf,
    log: PathBuf,
    worker: Child,
}

impl Connect {
    pub fn start(broker: &Broker) -> Self {
        let url = format!("http://{}", free_address());
        let settings = format!(
            "bootstrap.servers={}
             listeners={url}
             group.id=connect
             plugin.discovery=service_load
             key.converter=org.apache.kafka.connect.json.JsonConverter
             value.converter=org.apache.kafka.connect.json.JsonConverter
             config.storage.topic=connect-configs
             config.storage.replication.factor=1
             offset.storage.topic=connect-offsets
             offset.storage.replication.factor=1
             offset.storage.partitions=1
             status.storage.topic=connect-status
             status.storage.replication.factor=1
             status.storage.partitions=1
             session.timeout.ms=6000
             heartbeat.interval.ms=1000
             scheduled.rebalance.max.delay.ms=0
             # Offsets are then stored only when a connector stops, so a kill always causes a replay.
             offset.flush.interval.ms=3600000",
            broker.kafka
        );
        Self::with(broker, url, &settings)
    }

    /// One with these `settings`, which have it listen at `url`.
    pub fn with(broker: &Broker, url: String, settings: &str) -> Self {
        let properties = broker.path("connect.properties");
        std::fs::write(&properties, settings).unwrap();
        let log = broker.path("connect.log");
        let worker = spawn(&properties, &log);
        Self { url, agent: broker.agent.clone(), properties, log, worker }
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.worker = spawn(&self.properties, &self.log);
    }

    fn kill(&mut self) {
        self.worker.kill().unwrap();
        self.worker.wait().unwrap();
    }

    /// Makes a request of the worker's REST API, until it is up and has settled enough to take it.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let mut reply = None;
        eventually(&format!("Connect takes {method} {path}"), || {
            let request = ureq::http::Request::builder().method(method).uri(format!("{}/connectors/{path}", self.url));
            let body = if body.is_null() { String::new() } else { body.to_string() };
            let request = request.header("content-type", "application/json").body(body).unwrap();
            let Ok(mut response) = self.agent.run(request) else { return false };
            let text = response.body_mut().read_to_string().unwrap();
            assert!(method != "PUT" || response.status() != 400, "{text}");
            reply = Some(serde_json::from_str(&text).unwrap_or_default());
            response.status().is_success()
        });
        reply.unwrap()
    }

    /// Returns once its task has ended and stored its offsets.
    pub fn stop_connector(&self, name: &str) {
        self.call("PUT", &format!("{name}/stop"), Value::Null);
        eventually("the connector stops", || {
            let status = self.call("GET", &format!("{name}/status"), Value::Null);
            status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([])
        });
    }

    pub fn resume_connector(&self, name: &str) {
        self.call("PUT", &format!("{name}/resume"), Value::Null);
    }
}

fn spawn(properties: &PathBuf, log: &PathBuf) -> Child {
    let log = File::options().create(true).append(true).open(log).unwrap();
    let mut java = java_of("debezium", "org.apache.kafka.connect.cli.ConnectDistributed");
    java.arg(properties).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
}

impl Drop for Connect {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with('\t')));
            eprintln!("Connect said:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
