//! Who may join a cluster, and with what data.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{Cluster, Etcd, SECRET};
use crate::access;
use crate::harness::{Broker, eventually, free_address, repository, run, weir};

fn serve(broker: &Broker) -> crate::harness::Output {
    broker.weir("serve -c weir.toml", "")
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_single_brokers_data_becomes_a_clusters_and_outlives_that_broker() {
    let fixture = repository().join("tests/fixtures/format-1");
    let (single, mut cluster) = (Broker::new(""), Cluster::empty());
    run(Command::new("cp").arg("-R").arg(fixture.join("data")).arg(single.path("data")), "").ok();
    let settings = std::fs::read_to_string(fixture.join("settings.toml")).unwrap();
    cluster.add(2, single, &settings);
    cluster.start(2);
    for node in [1, 3] {
        cluster.add(node, Broker::new(""), &settings);
        cluster.start(node);
    }
    cluster.settles();
    for topic in ["rows", "events", "trimmed"] {
        cluster[1].weir(&format!("topic alter {topic} --replication-factor 3"), "").ok();
    }
    eventually("all are copied", || {
        cluster[1].get("/cluster")["brokers"].as_array().unwrap().iter().all(|it| it["in_sync"] == 10)
    });
    cluster.kill(2);

    ["rows", "events", "trimmed"].iter().for_each(|topic| _ = cluster.leader(topic));
    let broker = &cluster[3];
    let records = ["rows", "events"].map(|topic| broker.weir(&format!("consume {topic} --exit --json"), "").ok());
    assert_eq!(records.concat(), std::fs::read_to_string(fixture.join("records.ndjson")).unwrap());
    assert_eq!((broker.offsets("trimmed"), &broker.state("rows")["cleaner"]["state"]), (vec![1, 2], &json!("idle")));
    assert_eq!(broker.get("/groups/billing/offsets")["offsets"][0]["offset"], 2);
    assert_eq!(broker.get("/topics/rows/holds")["holds"][0]["subject"], "a");
    broker.ok("PUT /v1/policies/p", json!({"plugin": "uploaded", "config": {"groups": ["billing"]}}));
    assert!(cluster[2].weir("verify -c weir.toml", "").succeeded);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_backup_from_before_a_broker_joined_is_not_taken_for_its_data() {
    let (mut single, mut cluster) = (Broker::with("[topics.t]"), Cluster::empty());
    single.stop(Signal::TERM);
    let [data, backup, later] = ["data", "backup", "later"].map(|name| single.path(name));
    let copy = |from: &Path, to: &Path| run(Command::new("cp").arg("-RT").args([from, to]), "").ok();
    copy(&data, &backup);
    cluster.add(1, single, "[topics.t]");
    cluster.start(1);
    cluster[cluster.leader("t")].produce_keys("t", "a");
    cluster[1].stop(Signal::TERM);
    copy(&data, &later);

    // First over what is there, and then in its place.
    copy(&backup, &data);
    serve(&cluster[1]).fails_with("etcd already has a cluster");
    std::fs::remove_dir_all(&data).unwrap();
    copy(&backup, &data);
    serve(&cluster[1]).fails_with("etcd already has a cluster");

    // Then beside the marks of a disk that came later.
    std::fs::remove_dir_all(&data).unwrap();
    cluster.start(1);
    cluster[1].stop(Signal::TERM);
    copy(&backup, &data);
    serve(&cluster[1]).fails_with("etcd already has a cluster");

    std::fs::remove_dir_all(&data).unwrap();
    copy(&later, &data);
    cluster.start(1);
    assert_eq!(cluster[cluster.leader("t")].offsets("t"), [0]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_no_cluster_is_founded_on_logs_whose_metadata_is_out_of_reach() {
    let (mut single, mut cluster) = (Broker::with("[topics.t]"), Cluster::empty());
    single.produce_keys("t", "a");
    single.stop(Signal::TERM);
    let [metadata, away] = ["data/weir-metadata", "away"].map(|name| single.path(name));
    cluster.add(1, single, "[topics.t]");
    std::fs::rename(&metadata, &away).unwrap();
    serve(&cluster[1]).fails_with("no folder of log.dirs has weir-metadata");
    std::fs::rename(&away, &metadata).unwrap();
    cluster.start(1);
    assert_eq!(cluster[cluster.leader("t")].offsets("t"), [0]);
}

/// A cluster with the broker and the keys of a fixture from `tests/fixtures/make-cluster`, which is not started.
fn restored(name: &str, has_members: bool) -> (Cluster, i64) {
    let fixture = repository().join("tests/fixtures").join(name);
    let mut cluster = Cluster::empty();
    let keys: Value = serde_json::from_slice(&std::fs::read(fixture.join("etcd.json")).unwrap()).unwrap();
    let kept = keys["kvs"].as_array().unwrap().iter().filter(|it| has_members || it["lease"].is_null());
    let puts = Vec::from_iter(kept.map(|it| json!({"request_put": {"key": it["key"], "value": it["value"]}})));
    cluster.etcd.call("kv/txn", json!({"success": puts})).unwrap();

    let owner = std::fs::read_to_string(fixture.join("data/weir-node")).unwrap();
    let owner: Value = serde_json::from_str(owner.lines().next().unwrap()).unwrap();
    let node = owner["node"].as_i64().unwrap();
    cluster.add(node, Broker::new(""), "");
    run(Command::new("cp").arg("-R").arg(fixture.join("data")).arg(cluster[node].path("data")), "").ok();
    (cluster, node)
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_does_not_join_members_of_an_earlier_release_or_migrate_under_them() {
    let (mut cluster, _) = restored("cluster-1", true);
    let everything = |cluster: &Cluster| cluster.etcd.call("kv/range", json!({"key": "AA==", "range_end": "AA=="}));
    let catalog = |keys: Value| {
        let is_in_catalog = |it: &&Value| it["key"].as_str().unwrap().starts_with("L3dlaXIvY2F0YWxvZy");
        Vec::from_iter(keys["kvs"].as_array().unwrap().iter().filter(is_in_catalog).cloned())
    };
    let before = catalog(everything(&cluster).unwrap());
    assert!(!before.is_empty());
    cluster.add(4, Broker::new(""), "");
    serve(&cluster[4]).fails_with("runs an earlier weir");
    assert_eq!(catalog(everything(&cluster).unwrap()), before);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_and_a_brokers_folder_of_cluster_format_1_open_whole() {
    opens_whole("cluster-1");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_and_a_brokers_folder_of_cluster_format_2_open_whole() {
    opens_whole("cluster-2");
}

fn opens_whole(fixture: &str) {
    let (mut cluster, node) = restored(fixture, false);
    cluster.start(node);

    // The fixture has only this broker's folder, so no other can confirm its log.
    for other in (1..=3).filter(|&other| other != node) {
        cluster[node].ok("POST /v1/cluster/write-off", json!({"broker": other}));
    }
    let broker = &cluster[cluster.leader("rows")];
    eventually("the decision is carried out", || broker.offsets("rows") == [0, 2, 3]);
    assert_eq!(broker.get("/groups/billing/offsets")["offsets"][0]["offset"], 2);
    assert_eq!((&broker.state("rows")["cleaner"]["state"], &broker.clean("rows")["held"]), (&json!("idle"), &json!(1)));
    broker.ok("PUT /v1/policies/p", json!({"plugin": "uploaded", "config": {"groups": ["billing"]}}));
}

#[test]
#[ignore = "needs etcd"]
fn etcd_data_that_is_not_this_brokers_in_this_cluster_is_refused_and_left_alone() {
    let mut cluster = Cluster::with("[topics.t]");
    cluster[1].produce_keys("t", "a");
    cluster[3].stop(Signal::TERM);
    let (file, stopped) = (std::fs::read_to_string(cluster[3].path("weir.toml")).unwrap(), &cluster[3]);
    for (text, cause) in [
        (file.replace("node.id = 3", "node.id = 4"), "has the data of broker 3"),
        (format!("{file}etcd.prefix = '/other'"), "and etcd does not"),
        (file.split("[cluster]").next().unwrap().into(), "has the data of a broker in a cluster"),
        (format!("log.dirs = 'new'\n{}", file.replace("node.id = 3", "node.id = 1")), "has cluster.node.id 1 too"),
    ] {
        std::fs::write(stopped.path("weir.toml"), text).unwrap();
        serve(stopped).fails_with(cause);
    }
    assert_eq!(cluster.stored(3, "t-0").unwrap().len(), 1);

    let mut single = Broker::with("[topics.mine]");
    single.produce_keys("mine", "a");
    single.stop(Signal::TERM);
    cluster.add(4, single, "");
    serve(&cluster[4]).fails_with("etcd already has a cluster");
    cluster[4].configure("");
    cluster[4].start();
    assert_eq!(cluster[4].offsets("mine"), [0]);
}

#[test]
#[ignore = "needs etcd"]
fn etcd_a_broker_with_another_secret_does_not_start_and_a_stranger_gets_no_answer() {
    let mut cluster = Cluster::with("[topics.t]");
    let (leader, [impostor, _]) = (cluster.leader("t"), cluster.followers("t"));
    cluster[impostor].stop(Signal::TERM);
    std::fs::write(cluster[impostor].path("secret"), "not the cluster's secret").unwrap();
    cluster[leader].produce_keys("t", "a");
    serve(&cluster[impostor]).fails_with("has another secret");

    let listen = cluster.tables[&leader].1.split('\'').nth(1).unwrap();
    let answer_to = |bytes: &[u8]| {
        let (mut stranger, mut answer) = (std::net::TcpStream::connect(listen).unwrap(), Vec::new());
        stranger.write_all(bytes).unwrap();
        let _ = stranger.read_to_end(&mut answer);
        answer.len()
    };
    assert_eq!(answer_to(b"GET /v1/topics HTTP/1.1\r\n\r\n"), 0);
    // The greeting and a challenge, and no proof in return for a wrong one.
    assert_eq!(answer_to(&[&b"weirpp02"[..], &[0; 16 + 32]].concat()), 8 + 16);
    cluster[leader].logs("it has another secret");
    // A broker of another version gets only the greeting.
    assert_eq!(answer_to(b"weirpp01"), 8);
    cluster[leader].logs("it speaks weirpp01 and this broker speaks weirpp02; run the same version of weir on all");

    // As a Windows editor saves it.
    std::fs::write(cluster[impostor].path("secret"), format!("\u{feff}{SECRET}\r\n\r\n")).unwrap();
    cluster.start(impostor);
    assert_eq!(cluster.agree_on("t-0").len(), 1);
    assert!(
        cluster
            .running()
            .all(|(_, broker)| !broker.log().contains("cluster's secret") && !broker.log().contains(SECRET))
    );
}

#[test]
#[ignore = "needs etcd"]
fn etcd_and_the_brokers_can_insist_on_tls_and_logins() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (mut names, key) = (CertificateParams::new(["127.0.0.2".into()]).unwrap(), KeyPair::generate().unwrap());
    // The login counts, and not the user that the certificate names.
    names.distinguished_name = DistinguishedName::new();
    names.distinguished_name.push(rcgen::DnType::CommonName, "nobody");
    let certificate = names.signed_by(&key, &authority).unwrap().pem();
    let files = [
        ("ca.pem", authority.pem()),
        ("cert.pem", certificate),
        ("key.pem", key.serialize_pem()),
        ("password", "open\n".into()),
    ];
    let install =
        |folder: &Path| files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());

    let mut etcd = Etcd::stopped("https");
    install(etcd.folder.path());
    etcd.start();
    etcd.require_logins();

    let (mut cluster, settings) =
        (Cluster::on(etcd), format!("tls = {{ certificate = 'cert.pem', key = 'key.pem' }}\n{}", access::settings()));
    for node in 1..=3 {
        let (mut broker, roots) =
            (Broker::new(""), RootCerts::new_with_certs(&[Certificate::from_der(authority.der()).to_owned()]));
        install(&broker.path(""));
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        broker.agent = config.tls_config(TlsConfig::builder().root_certs(roots).build()).build().into();
        broker.login = Some(format!("Bearer root:{}", access::SECRET));
        cluster.add(node, broker, "");
        cluster.tables.get_mut(&node).unwrap().1 += "tls.ca = 'ca.pem'\netcd.user = 'weir'\netcd.password.file = 'password'\n\
                                                     etcd.tls = { ca = 'ca.pem', certificate = 'cert.pem', key = 'key.pem' }\n";
        cluster.configure(node, &settings);
        cluster.start(node);
    }
    cluster.settles();
    let [follower, other] = cluster.followers("t");
    cluster[follower].produce_keys("t", "a");
    assert_eq!(cluster[other].offsets("t"), [0]);
    cluster[other].login = Some(format!("Bearer writer:{}", access::SECRET));
    cluster[other].refuses("GET /v1/topics/t/partitions/0/records", "", (403, "forbidden", "read"));

    // A restart voids etcd's tokens.
    cluster.kill_etcd();
    cluster.start_etcd();
    cluster[follower].create("u", json!({}));
    cluster[other].stop(Signal::TERM);
    std::fs::write(cluster[other].path("password"), "shut").unwrap();
    serve(&cluster[other]).fails_with("authentication failed");
}

#[test]
#[ignore = "needs etcd"]
fn etcd_and_three_brokers_come_up_by_one_command_and_keep_their_data() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_address().parse::<std::net::SocketAddr>().unwrap().port());
    let host = format!("127.9.{}.{}", port >> 8, port & 255);
    let client = |arguments: &str, port: u16, input: &str| {
        run(Command::new(weir()).args(arguments.split(' ')).env("WEIR_URL", format!("http://{host}:{port}")), input)
            .ok()
    };
    for is_first in [true, false] {
        let mut local = Command::new(weir());
        local.args(["cluster", "local", "--host", &host]).current_dir(folder.path());
        let mut local = local.stdout(Stdio::piped()).spawn().unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            assert!(
                BufReader::new(local.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().contains("Ctrl-C"))
            );
            if is_first {
                client("topic create t --partitions 3", 8082, "");
                client("produce t", 8083, "hello\n");
            }
            assert_eq!(client("consume t --exit", 8084, ""), "hello\n");
            assert_eq!(
                serde_json::from_str::<Value>(&client("cluster status --json", 8082, "")).unwrap()["partitions"],
                9
            );
        }));
        kill_process(Pid::from_child(&local), Signal::INT).unwrap();
        assert!(local.wait().unwrap().success() && outcome.is_ok());
    }
}

#[test]
fn a_cluster_table_that_cannot_work_is_refused_with_its_remedy() {
    let broker = Broker::new("");
    std::fs::write(broker.path("secret"), SECRET).unwrap();
    std::fs::write(broker.path("short"), "hunter2").unwrap();
    let good = "[cluster]\nnode.id = 1\nlisten = '127.0.0.1:9093'\nsecret.file = 'secret'\netcd.endpoints = ['http://127.0.0.1:2379']\n";
    broker.configure(good);
    broker.weir("check -c weir.toml", "").ok();
    for (text, cause) in [
        (good.replace("node.id = 1", ""), "needs cluster.node.id"),
        (good.replace("node.id", "node.di"), "the nearest is cluster.node.id"),
        (good.replace("'secret'", "'short'"), "at least 16"),
        (good.replace("127.0.0.1:9093", "0.0.0.0:9093"), "set cluster.advertise"),
        (good.replace("http://", "http://root:hunter2@"), "a scheme, a host and a port"),
        (format!("{good}etcd.user = 'weir'"), "go together"),
        (format!("{good}etcd.tls.ca = 'secret'"), "must start with https://"),
        (format!("{}etcd.tls.ca = 'secret'", good.replace("http:", "https:")), "has no certificate"),
        (format!("{good}[policies.p]\nplugin = 'mine.wasm'"), "weir plugin deploy"),
        (format!("{good}[topics.t]\nreplication_factor = 0"), "from 1 to 16"),
        (format!("listen.kafka = '0.0.0.0:9092'\nallow.anonymous = true\n{good}"), "set advertise.kafka"),
        (format!("listen.kafka = '127.0.0.1:9093'\n{good}"), "a port of its own"),
        (format!("{good}min.insync.replicas = 2"), "move it above"),
        ("node.id = 1".into(), "it is cluster.node.id"),
    ] {
        broker.configure(&text);
        let output = broker.weir("check -c weir.toml", "");
        assert!(!output.err.contains("hunter2"));
        output.fails_with(cause);
    }
}
