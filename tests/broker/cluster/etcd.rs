//! etcd as a process, in a temporary folder.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{eventually, free_address};

pub struct Etcd {
    pub address: String,
    pub scheme: &'static str,
    /// Plain HTTP, for the test's own use.
    back_door: String,
    peers: String,
    child: Option<Child>,
    pub folder: tempfile::TempDir,
}

impl Etcd {
    pub fn new() -> Self {
        let mut etcd = Self::stopped("http");
        etcd.start();
        etcd
    }

    /// For `https`, put `ca.pem`, `cert.pem` and `key.pem` in its folder. It then asks clients for a certificate too.
    pub fn stopped(scheme: &'static str) -> Self {
        let [address, back_door, peers] = [(); 3].map(|()| free_address());
        Self { address, scheme, back_door, peers, child: None, folder: tempfile::tempdir().unwrap() }
    }

    pub fn start(&mut self) {
        let Self { address, scheme, back_door, peers, .. } = &self;
        let tls =
            if *scheme == "https" { " --cert-file cert.pem --key-file key.pem --trusted-ca-file ca.pem" } else { "" };
        let arguments = format!(
            "--listen-client-urls {scheme}://{address},http://{back_door} --advertise-client-urls {scheme}://{address} \
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
             --initial-cluster default=http://{peers} --bcrypt-cost 4{tls}"
        );
        let mut etcd = Command::new("etcd");
        etcd.args(arguments.split(' ')).current_dir(self.folder.path());
        self.child = Some(etcd.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("etcd answers", || self.call("lease/leases", serde_json::json!({})).is_some());
    }

    pub fn call(&self, path: &str, request: Value) -> Option<Value> {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let response = agent.post(format!("http://{}/v3/{path}", self.back_door)).send(request.to_string());
        serde_json::from_slice(&response.ok()?.into_body().read_to_vec().ok()?).ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
