//! etcd as a process, in a temporary folder.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{eventually, free_address};

pub struct Etcd {
    pub address: String,
    pub scheme: &'static str,
    /// Plain HTTP, for the test's own use.
    back_door: String,
    peers: String,
    /// The `peers` of each member of its cluster.
    members: Vec<String>,
    /// Whether that cluster is new or existing when it first starts.
    cluster_state: &'static str,
    /// More arguments, each with a space before it.
    pub flags: &'static str,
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
        let members = vec![peers.clone()];
        let folder = tempfile::tempdir().unwrap();
        Self { address, scheme, back_door, peers, members, cluster_state: "new", flags: "", child: None, folder }
    }

    /// The members of one cluster.
    pub fn three() -> [Self; 3] {
        let mut all = [(); 3].map(|()| Self::stopped("http"));
        let members = all.each_ref().map(|member| member.peers.clone());
        for member in &mut all {
            member.members = members.to_vec();
            member.spawn();
        }
        all.iter().for_each(Self::await_answer);
        all
    }

    pub fn add_learner(&self) -> Self {
        let mut learner = Self::stopped("http");
        learner.members.extend(self.members.clone());
        learner.cluster_state = "existing";
        let request = json!({"peerURLs": [format!("http://{}", learner.peers)], "isLearner": true});
        eventually("etcd takes a learner", || self.call("cluster/member/add", request.clone()).is_some());
        learner.start();
        learner
    }

    pub fn start(&mut self) {
        self.spawn();
        self.await_answer();
    }

    /// Starts it, and does not wait for the other members.
    pub fn spawn(&mut self) {
        let Self { address, scheme, back_door, peers, cluster_state, flags, .. } = &self;
        let members = Vec::from_iter(self.members.iter().map(|peers| format!("{peers}=http://{peers}"))).join(",");
        let tls =
            if *scheme == "https" { " --cert-file cert.pem --key-file key.pem --trusted-ca-file ca.pem" } else { "" };
        let arguments = format!(
            "--listen-client-urls {scheme}://{address},http://{back_door} --advertise-client-urls {scheme}://{address} \
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
             --name {peers} --data-dir default.etcd --initial-cluster {members} \
             --initial-cluster-state {cluster_state} --bcrypt-cost 4{tls}{flags}"
        );
        let mut etcd = Command::new("etcd");
        etcd.args(arguments.split(' ')).current_dir(self.folder.path());
        self.child = Some(etcd.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    /// Starts it as Debian's service would with a configuration file, under which its JSON gateway is off.
    pub fn start_by_file(&mut self) {
        let Self { address, peers, .. } = &self;
        let file = format!(
            "name: only\ndata-dir: default.etcd\nlisten-client-urls: http://{address}\nadvertise-client-urls: http://{address}\n\
             listen-peer-urls: http://{peers}\ninitial-advertise-peer-urls: http://{peers}\ninitial-cluster: only=http://{peers}\n"
        );
        std::fs::write(self.folder.path().join("etcd.yml"), file).unwrap();
        let mut etcd = Command::new("etcd");
        etcd.args(["--config-file", "etcd.yml"]).current_dir(self.folder.path());
        self.child = Some(etcd.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    pub fn await_answer(&self) {
        // A learner gives only its status, and with logins on some releases give that only to a user.
        eventually("etcd answers", || self.call("lease/leases", json!({})).or_else(|| self.status()).is_some());
    }

    fn status(&self) -> Option<Value> {
        self.call("maintenance/status", json!({}))
    }

    pub fn is_leader(&self) -> bool {
        self.status().is_some_and(|status| status["leader"] == status["header"]["member_id"])
    }

    pub fn metrics(&self) -> String {
        let response = agent().get(format!("http://{}/metrics", self.back_door)).call();
        response.unwrap().into_body().read_to_string().unwrap()
    }

    /// Makes the users `root` and `weir`, with the password `open`.
    pub fn require_logins(&self) {
        // Only the keys from /weir/ up to /weir0.
        let right = json!({"permType": "READWRITE", "key": "L3dlaXIv", "range_end": "L3dlaXIw"});
        for name in ["root", "weir"] {
            self.call("auth/user/add", json!({"name": name, "password": "open"})).unwrap();
            self.call("auth/role/add", json!({"name": name})).unwrap();
            self.call("auth/role/grant", json!({"name": name, "perm": right})).unwrap();
            self.call("auth/user/grant", json!({"user": name, "role": name})).unwrap();
        }
        self.call("auth/enable", json!({})).unwrap();
    }

    pub fn call_as_root(&self, path: &str, request: Value) {
        let login = self.call("auth/authenticate", json!({"name": "root", "password": "open"})).unwrap();
        let post = agent().post(format!("http://{}/v3/{path}", self.back_door));
        post.header("authorization", login["token"].as_str().unwrap()).send(request.to_string()).unwrap();
    }

    pub fn call(&self, path: &str, request: Value) -> Option<Value> {
        let response = agent().post(format!("http://{}/v3/{path}", self.back_door)).send(request.to_string());
        serde_json::from_slice(&response.ok()?.into_body().read_to_vec().ok()?).ok()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
