//! Proxies between the brokers, and before etcd. A link that is cut holds its bytes, and delivers them late.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};

/// etcd's number, as one end of a link.
pub const ETCD: i64 = 0;

#[derive(Clone, Default)]
pub struct Network(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Who connects, and to whom.
    cut: Mutex<BTreeSet<(i64, i64)>>,
    healed: Condvar,
    /// Each broker's folder under `/proc`.
    processes: Mutex<BTreeMap<i64, PathBuf>>,
}

impl Network {
    /// An address at which other brokers reach `node`.
    pub fn way_to(&self, node: i64, target: &str) -> String {
        self.proxy(None, node, target)
    }

    /// An address at which `node` reaches etcd.
    pub fn way_from(&self, node: i64, etcd: &str) -> String {
        self.proxy(Some(node), ETCD, etcd)
    }

    pub fn note_process(&self, node: i64, process: PathBuf) {
        self.0.processes.lock().unwrap().insert(node, process);
    }

    pub fn cut(&self, one: i64, others: impl IntoIterator<Item = i64>) {
        self.0.cut.lock().unwrap().extend(others.into_iter().flat_map(|other| [(one, other), (other, one)]));
    }

    /// Cuts the connections that `others` make to `node`, and leaves those that it makes.
    pub fn hide(&self, node: i64, others: impl IntoIterator<Item = i64>) {
        self.0.cut.lock().unwrap().extend(others.into_iter().map(|other| (other, node)));
    }

    pub fn heal(&self) {
        self.0.cut.lock().unwrap().clear();
        self.0.healed.notify_all();
    }

    fn proxy(&self, from: Option<i64>, to: i64, target: &str) -> String {
        let (address, network, target) = (crate::harness::free_address(), self.clone(), target.to_owned());
        let listener = TcpListener::bind(&address).unwrap();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&target) else { continue };
                let (network, copies) = (network.clone(), [&server, &client].map(|it| it.try_clone().unwrap()));
                std::thread::spawn(move || {
                    let Some(from) = from.or_else(|| network.owner_of(&client)) else { return };
                    let ([server_too, client_too], back) = (copies, network.clone());
                    std::thread::spawn(move || back.pump(server_too, client_too, (from, to)));
                    network.pump(client, server, (from, to));
                });
            }
        });
        address
    }

    fn pump(&self, mut input: TcpStream, mut output: TcpStream, link: (i64, i64)) {
        let (mut buffer, _) = (vec![0; 64 << 10], output.set_nodelay(true));
        loop {
            let read = input.read(&mut buffer).unwrap_or(0);
            drop(self.0.healed.wait_while(self.0.cut.lock().unwrap(), |cut| cut.contains(&link)));
            if read == 0 || output.write_all(&buffer[..read]).is_err() {
                let _ = output.shutdown(Shutdown::Both);
                return;
            }
        }
    }

    /// The broker that has the other end of a connection.
    fn owner_of(&self, client: &TcpStream) -> Option<i64> {
        let ports =
            [client.peer_addr().ok()?, client.local_addr().ok()?].map(|address| format!(":{:04X}", address.port()));
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let socket =
            format!("socket:[{}]", rows.find(|row| row[1].ends_with(&ports[0]) && row[2].ends_with(&ports[1]))?[9]);
        let has_it = |process: &Path| {
            let mut files = process.join("fd").read_dir().into_iter().flatten().flatten();
            files.any(|file| file.path().read_link().is_ok_and(|target| target == Path::new(&socket)))
        };
        self.0.processes.lock().unwrap().iter().find(|(_, process)| has_it(process)).map(|(&node, _)| node)
    }
}
