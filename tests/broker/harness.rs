//! Runs `weir serve` in a temporary folder, on a port of the system's choosing.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// The binary under test: this build's, unless `WEIR_BINARY` names another.
pub fn weir() -> PathBuf {
    std::env::var_os("WEIR_BINARY").map_or(env!("CARGO_BIN_EXE_weir").into(), PathBuf::from)
}

/// The background cleaner looks often, so that tests need not wait for it.
pub const EAGER: &str = "log.cleaner.backoff.ms = 10\n";
/// Only `weir clean` removes anything.
pub const MANUAL: &str = "log.cleaner.enable = false\n";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Waits for something that a background thread brings about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Outgoing connections take their ports on 127.0.0.1, so one on this address stays free.
pub fn free_address() -> String {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let free = || std::net::TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap().to_string();
    std::iter::repeat_with(free).find(|address| GIVEN.lock().unwrap().insert(address.clone())).unwrap()
}

pub struct Output {
    pub succeeded: bool,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(!self.succeeded && self.err.contains(cause), "expected {cause:?} in: {}", self.err);
    }
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Output { succeeded: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
}

pub struct Broker {
    pub url: String,
    /// The address for Kafka clients. It stays the same across restarts.
    pub kafka: String,
    /// The `Authorization` header of its requests.
    pub login: Option<String>,
    /// The shell command that starts it, given the binary and its arguments.
    pub launcher: &'static str,
    child: Option<Child>,
    log: Arc<Mutex<String>>,
    pub agent: ureq::Agent,
    folder: tempfile::TempDir,
}

impl Broker {
    /// A folder with a `weir.toml`, and no process yet.
    pub fn new(settings: &str) -> Self {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let (kafka, folder) = (String::new(), tempfile::tempdir().unwrap());
        let (login, launcher) = (None, r#"exec "$@""#);
        let broker =
            Self { url: String::new(), kafka, login, launcher, child: None, log: Arc::default(), agent, folder };
        broker.configure(settings);
        broker
    }

    pub fn with(settings: &str) -> Self {
        let mut broker = Self::new(settings);
        broker.start();
        broker
    }

    /// A broker that serves Kafka clients too.
    pub fn for_kafka(settings: &str) -> Self {
        let mut broker = Self::new("");
        broker.kafka = free_address();
        broker.configure(settings);
        broker.start();
        broker
    }

    pub fn configure(&self, settings: &str) {
        let kafka = if self.kafka.is_empty() { String::new() } else { format!("listen.kafka = {:?}\n", self.kafka) };
        std::fs::write(self.path("weir.toml"), format!("listen.http = \"127.0.0.1:0\"\n{kafka}{settings}")).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&mut self) {
        let mut child = Command::new("sh")
            .args(["-c", self.launcher, "sh"])
            .arg(weir())
            .args(["serve", "-c"])
            .arg(self.path("weir.toml"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        (self.child, self.log) = (Some(child), Arc::default());
        let log = self.log.clone();
        let note = move |line: &String| *log.lock().unwrap() += &format!("{line}\n");
        let url = lines
            .by_ref()
            .inspect(&note)
            .find_map(|line| Some(line.split_once("listening on ")?.1.split('"').next()?.to_owned()));
        self.url = url.unwrap_or_else(|| panic!("the broker did not start: {}", self.log()));
        std::thread::spawn(move || lines.for_each(|line| note(&line)));
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn is_running(&self) -> bool {
        self.child.is_some()
    }

    /// Its folder under `/proc`.
    pub fn process(&self) -> PathBuf {
        format!("/proc/{}", self.child.as_ref().unwrap().id()).into()
    }

    pub fn open_files(&self) -> usize {
        self.process().join("fd").read_dir().unwrap().count()
    }

    pub fn reconfigure(&self, settings: &str) {
        self.configure(settings);
        self.ok("POST /v1/config/reload", Value::Null);
    }

    /// A connection to its HTTP listener.
    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.split_once("://").unwrap().1).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
        stream
    }

    /// The value of the series that is written as `series`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.raw("GET /metrics", &[], b"").into_body().with_config().read_to_string().unwrap();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn logs(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    pub fn restart(&mut self) {
        assert!(self.stop(Signal::TERM).success());
        self.start();
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Runs `weir` in the broker's folder, with arguments that have no spaces.
    pub fn weir(&self, arguments: &str, input: impl AsRef<[u8]>) -> Output {
        run(
            Command::new(weir()).args(arguments.split(' ')).env("WEIR_URL", &self.url).current_dir(self.folder.path()),
            input,
        )
    }

    /// `request` is a method and a path.
    pub fn raw(&self, request: &str, headers: &[(&str, &str)], body: &[u8]) -> ureq::http::Response<ureq::Body> {
        let (method, path) = request.split_once(' ').unwrap();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let request =
            self.login.iter().fold(request, |request, login| request.header("authorization", login.as_bytes()));
        self.agent.run(request.body(body).unwrap()).unwrap()
    }

    pub fn send(&self, request: &str, content_type: &str, body: &[u8]) -> (u16, Value) {
        let mut response = self.raw(request, &[("content-type", content_type)], body);
        (
            response.status().as_u16(),
            serde_json::from_slice(&response.body_mut().with_config().read_to_vec().unwrap()).unwrap(),
        )
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, reply) = self.send(request, "application/json", body.as_bytes());
        assert_eq!(status, 200, "{request}: {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET /v1{path}"), Value::Null)
    }

    /// `expected` is a status, an error's name and part of its message.
    #[track_caller]
    pub fn refuses(&self, request: &str, body: impl ToString, expected: (u16, &str, &str)) {
        let (status, reply) = self.send(request, "application/json", body.to_string().as_bytes());
        assert_eq!((status, reply["error"].as_str()), (expected.0, Some(expected.1)), "{request}: {reply}");
        assert!(reply["message"].as_str().unwrap().contains(expected.2), "{request}: {reply}");
    }

    #[track_caller]
    pub fn create(&self, topic: &str, config: Value) {
        self.ok(&format!("PUT /v1/topics/{topic}"), json!({"config": config}));
    }

    #[track_caller]
    pub fn alter(&self, topic: &str, config: Value) {
        self.ok(&format!("PATCH /v1/topics/{topic}"), json!({"config": config}));
    }

    #[track_caller]
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = Value>) -> Value {
        self.ok(&format!("POST /v1/topics/{topic}/records"), json!({"records": Vec::from_iter(records)}))
    }

    /// One record for each character, with that as its key.
    #[track_caller]
    pub fn produce_keys(&self, topic: &str, keys: &str) {
        self.produce(topic, keys.chars().map(|key| json!({"key": key, "value": "v"})));
    }

    #[track_caller]
    pub fn clean(&self, topic: &str) -> Value {
        self.ok(&format!("POST /v1/topics/{topic}/clean"), Value::Null)
    }

    /// Partition 0 from `offset` to its end, a page at a time.
    #[track_caller]
    pub fn read_from(&self, topic: &str, mut offset: i64, query: &str) -> Vec<Value> {
        let mut records = Vec::new();
        loop {
            let page = self.get(&format!("/topics/{topic}/partitions/0/records?offset={offset}&{query}"));
            records.extend_from_slice(page["records"].as_array().unwrap());
            if page["next_offset"] == page["high_watermark"] {
                return records;
            }
            assert!(page["next_offset"].as_i64().unwrap() > offset, "the reader is stuck");
            offset = page["next_offset"].as_i64().unwrap();
        }
    }

    /// All that partition 0 has stored.
    #[track_caller]
    pub fn read(&self, topic: &str) -> Vec<Value> {
        self.read_from(topic, self.state(topic)["log_start_offset"].as_i64().unwrap(), "max_records=10000&view=stored")
    }

    #[track_caller]
    pub fn offsets(&self, topic: &str) -> Vec<i64> {
        offsets(&self.read(topic))
    }

    /// The state of partition 0.
    #[track_caller]
    pub fn state(&self, topic: &str) -> Value {
        self.get(&format!("/topics/{topic}"))["partition_states"][0].take()
    }

    pub fn segments(&self, topic: &str) -> Vec<Value> {
        self.get(&format!("/topics/{topic}/partitions/0/segments"))["segments"].as_array().unwrap().clone()
    }

    /// The files of partition 0 that end in `suffix`, in order.
    pub fn files(&self, topic: &str, suffix: &str) -> Vec<PathBuf> {
        let all = std::fs::read_dir(self.path(&format!("data/{topic}-0"))).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<PathBuf> = all.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect();
        files.sort();
        files
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.stop(Signal::KILL);
        }
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}

pub fn offsets(records: &[Value]) -> Vec<i64> {
    records.iter().map(|record| record["offset"].as_i64().unwrap()).collect()
}

/// The files in or below `folder` that have `text`. One that goes meanwhile has nothing.
pub fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let search = |path: PathBuf| match std::fs::read(&path) {
        Ok(bytes) => Vec::from_iter(String::from_utf8_lossy(&bytes).contains(text).then_some(path)),
        Err(_) if path.is_dir() => files_with(&path, text),
        Err(_) => Vec::new(),
    };
    folder.read_dir().unwrap().flat_map(|entry| search(entry.unwrap().path())).collect()
}
