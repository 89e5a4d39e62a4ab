//! Users, their rights, TLS, and what a web page can do.

mod entry;
mod rights;

use std::process::Command;
use std::sync::LazyLock;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::harness::{Broker, MANUAL, free_address, run, weir};

/// Every user's.
pub const SECRET: &str = "sesame:ouvre toi,=";

pub static HASH: LazyLock<String> = LazyLock::new(|| hash(SECRET));

fn hash(secret: &str) -> String {
    run(Command::new(weir()).args(["user", "hash"]), secret).ok().trim().into()
}

/// Settings with topic `t`, and a user for each kind of right.
pub fn settings() -> String {
    let users = [
        ("root", "admin = ['*']"),
        ("nobody", ""),
        ("reader", "read = ['t']"),
        ("writer", "write = ['t*']"),
        ("owner", "admin = ['t']"),
        ("neighbour", "admin = ['u*', '*.t']\ngroups = ['theirs']"),
        ("prometheus", "metrics = true"),
    ];
    let users = users.map(|(name, rights)| format!("[users.{name}]\nsecret = '{}'\n{rights}\n", *HASH));
    format!("{MANUAL}[topics.t]\n{}", users.concat())
}

pub fn bearer(name: &str) -> Option<String> {
    Some(format!("Bearer {name}:{SECRET}"))
}

fn guarded() -> Broker {
    let mut broker = Broker::for_kafka(&settings());
    broker.login = bearer("root");
    broker
}

/// Gives the broker a new certificate for both its addresses, and has its requests trust that alone.
pub fn issue_certificate(broker: &mut Broker) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "127.0.0.2".into()]).unwrap();
    std::fs::write(broker.path("cert.pem"), issued.cert.pem()).unwrap();
    std::fs::write(broker.path("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    let roots = RootCerts::new_with_certs(&[Certificate::from_der(issued.cert.der()).to_owned()]);
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    broker.agent = config.tls_config(TlsConfig::builder().root_certs(roots).build()).build().into();
}

/// A broker with those users, behind TLS.
pub fn encrypted() -> Broker {
    let mut broker = Broker::new("");
    (broker.kafka, broker.login) = (free_address(), bearer("root"));
    broker.configure(&format!("tls = {{ certificate = 'cert.pem', key = 'key.pem' }}\n{}", settings()));
    issue_certificate(&mut broker);
    broker.start();
    broker
}
