//! Real clients log in with each mechanism, over TLS.

use std::process::Command;

use super::{java, peers};
use crate::access::{SECRET, encrypted};
use crate::harness::{Broker, Output, run};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// `produce` sends one record to `t` with a mechanism, a name and a secret.
fn logs_in_by_each_mechanism(produce: impl Fn(&Broker, &str, &str, &str) -> Output) {
    let broker = encrypted();
    for mechanism in MECHANISMS {
        produce(&broker, mechanism, "writer", SECRET).ok();
    }
    assert!(!produce(&broker, MECHANISMS[2], "writer", "guess").succeeded);
    assert!(!produce(&broker, MECHANISMS[1], "reader", SECRET).succeeded);
    assert_eq!(broker.offsets("t"), [0, 1, 2]);
    broker.logs(r#"refused a login as "writer""#);
}

fn kcat(broker: &Broker, mechanism: &str, name: &str, secret: &str) -> Command {
    let mut kcat = Command::new("kcat");
    kcat.args(["-b", &broker.kafka]).current_dir(broker.path(""));
    let login =
        [format!("sasl.mechanism={mechanism}"), format!("sasl.username={name}"), format!("sasl.password={secret}")];
    for setting in login.iter().map(String::as_str).chain([
        "security.protocol=SASL_SSL",
        "ssl.ca.location=cert.pem",
        "message.timeout.ms=5000",
    ]) {
        kcat.args(["-X", setting]);
    }
    // Its librdkafka may be too old to match an address against a certificate.
    kcat.args(["-X", "ssl.endpoint.identification.algorithm=none"]);
    kcat
}

#[test]
#[ignore = "needs kcat"]
fn kcat_logs_in_and_a_reader_consumes_in_a_group() {
    logs_in_by_each_mechanism(|broker, how, name, secret| {
        run(kcat(broker, how, name, secret).args(["-P", "-t", "t"]), "v\n")
    });
    let broker = encrypted();
    broker.produce_keys("t", "ab");
    let read = run(
        kcat(&broker, "PLAIN", "reader", SECRET).args(["-G", "g", "-e", "-X", "auto.offset.reset=earliest", "t"]),
        "",
    );
    assert_eq!((read.ok(), &broker.get("/groups/g")["lag"]), ("v\nv\n".into(), &0.into()));
}

#[test]
#[ignore = "needs Java"]
fn java_logs_in() {
    logs_in_by_each_mechanism(|broker, mechanism, name, secret| {
        let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
        let login =
            format!(r#"org.apache.kafka.common.security.{module} required username="{name}" password="{secret}";"#);
        let mut client = java(&format!(
            "-Dkafka.security.protocol=SASL_SSL -Dkafka.sasl.mechanism={mechanism} -Dkafka.ssl.truststore.type=PEM \
             -Dkafka.ssl.truststore.location=cert.pem"
        ));
        client.arg(format!("-Dkafka.sasl.jaas.config={login}")).args(["Client", "produce", &broker.kafka, "t"]);
        run(client.current_dir(broker.path("")).env("LC_ALL", "C.UTF-8"), "k v\n")
    });
}

#[test]
#[ignore = "needs Python"]
fn python_logs_in() {
    let script = "import sys; from kafka import KafkaProducer; _, address, how, name, secret = sys.argv\n\
        KafkaProducer(bootstrap_servers=address, security_protocol='SASL_SSL', ssl_cafile='cert.pem', sasl_mechanism=how, \
        sasl_plain_username=name, sasl_plain_password=secret, max_block_ms=5000).send('t', b'v').get(10)";
    logs_in_by_each_mechanism(|broker, how, name, secret| {
        let mut python = Command::new(peers().join("python/bin/python"));
        run(python.args(["-c", script, &broker.kafka, how, name, secret]).current_dir(broker.path("")), "")
    });
}
