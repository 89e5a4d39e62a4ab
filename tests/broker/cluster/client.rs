//! The client for etcd and the calls between brokers, with no broker around them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use weir_broker::Revision;
use weir_broker::cluster::{self, Event, LinkError, Links, Message, Step, Watch};
use weir_broker::settings::{Advertised, ConfigFile};
use weir_log::OsDisk;

use super::{Etcd, SECRET};
use crate::harness::{eventually, free_address};

type Client = Arc<dyn cluster::Etcd>;

const ABSENT: Revision = Revision(0);
const MINUTE: Duration = Duration::from_secs(60);

/// `settings` are more lines of the `[cluster]` table.
fn links(addresses: &[&str], settings: &str) -> Links {
    let folder = tempfile::tempdir().unwrap();
    let endpoints = Vec::from_iter(addresses.iter().map(|address| format!("http://{address}")));
    let text = format!(
        "[cluster]\nnode.id = 1\nlisten = '127.0.0.1:9093'\nsecret.file = 'secret'\n\
         etcd.endpoints = {endpoints:?}\n{settings}"
    );
    for (name, text) in [("weir.toml", text.as_str()), ("secret", SECRET), ("password", "open")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let file =
        ConfigFile::read_for_serving(Some(&folder.path().join("weir.toml")), &Default::default(), &OsDisk).unwrap();
    weir_peers::links(file.broker.cluster.as_ref().unwrap()).unwrap()
}

fn client_of(addresses: &[&str]) -> Client {
    links(addresses, "").etcd
}

fn put(key: impl Into<String>, value: &str) -> Step {
    Step::Put(key.into(), value.into(), None)
}

async fn commit(client: &Client, steps: impl IntoIterator<Item = Step>) -> Revision {
    client.transact(Vec::new(), steps.into_iter().collect()).await.unwrap().unwrap()
}

/// Each event as `+key@revision` or `-key@revision`.
async fn next_events(watch: &mut Box<dyn Watch>) -> Option<Vec<String>> {
    let describe = |event: Event| match event {
        Event::Put(stored) => format!("+{}@{}", stored.key, stored.revision.0),
        Event::Delete { key, revision } => format!("-{key}@{}", revision.0),
    };
    let events = timeout(MINUTE, watch.next()).await.unwrap().unwrap()?;
    Some(events.into_iter().map(describe).collect())
}

fn compact(etcd: &Etcd, revision: Revision) {
    etcd.call("kv/compaction", json!({"revision": revision.0, "physical": true})).unwrap();
}

async fn listen() -> (TcpListener, String) {
    let address = free_address();
    (TcpListener::bind(&address).await.unwrap(), address)
}

/// A server that reads 8 bytes of each connection, sends `answer`, and hangs up.
async fn server_that_says(answer: &'static [u8]) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            stream.read_u64().await.unwrap();
            stream.write_all(answer).await.unwrap();
        }
    });
    address
}

/// A gRPC server that fails every call with this status.
async fn member_that_fails(code: u32, message: &'static str) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((_, mut responder))) = connection.accept().await {
                let response = http::Response::builder()
                    .header("content-type", "application/grpc")
                    .header("grpc-status", code)
                    .header("grpc-message", message);
                responder.send_response(response.body(()).unwrap(), true).unwrap();
            }
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_steps_are_taken_only_if_their_conditions_hold_and_only_under_the_prefix() {
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let neighbour = links(&[&etcd.address], "etcd.prefix = '/weir2'").etcd;
    commit(&neighbour, [put("a", "theirs")]).await;
    let first = commit(&client, ["a", "ab", "b/1", "b/2", "b0"].map(|key| put(key, key))).await;

    let (revision, stored) = client.get("a").await.unwrap();
    let stored = stored.unwrap();
    assert_eq!((revision, stored.revision, stored.lease, &stored.value[..]), (first, first, None, &b"a"[..]));
    assert!(client.get("b").await.unwrap().1.is_none());
    assert_eq!(client.transact(vec![("a".into(), ABSENT)], vec![put("c", "")]).await, Ok(None));

    let steps = vec![
        Step::Delete("a".into()),
        Step::DeleteAll("b/".into()),
        Step::If(vec![("a".into(), first), ("new".into(), ABSENT)], vec![put("held at the start", "")]),
        Step::If(vec![("a".into(), ABSENT)], vec![put("held only later", "")]),
    ];
    assert_eq!(client.transact(vec![("a".into(), first)], steps).await, Ok(Some(Revision(first.0 + 1))));
    assert_eq!(client.list("").await.unwrap(), ["ab", "b0", "held at the start"]);
    assert_eq!(neighbour.list("").await.unwrap(), ["a"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_takes_thousands_of_steps_as_one_revision_and_refuses_too_many_bytes() {
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let mut watch = client.watch(client.get("any").await.unwrap().0).await.unwrap();
    // On both sides of each count at which the steps are nested deeper.
    for count in [64, 65, 2048, 2049, 9000] {
        let step = |nth: usize| {
            let key = format!("{count}/{nth}");
            if nth.is_multiple_of(7) {
                Step::If(vec![(key.clone(), ABSENT); 4], vec![put(key, "")])
            } else {
                put(key, "")
            }
        };
        let revision = commit(&client, (0..count).map(step)).await;
        let expected = Vec::from_iter((0..count).map(|nth| format!("+{count}/{nth}@{}", revision.0)));
        assert_eq!(next_events(&mut watch).await.unwrap(), expected);
    }
    for len in [1600 << 10, 8 << 20] {
        let outcome = client.transact(Vec::new(), vec![Step::Put("large".into(), vec![0; len], None)]).await;
        assert!(matches!(&outcome, Err(LinkError::Refused(cause)) if cause.contains("large")), "{outcome:?}");
    }
    assert!(client.get("large").await.unwrap().1.is_none());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_failovers_changes_reach_an_interrupted_watch_as_whole_revisions_while_a_lease_is_renewed() {
    const TRANSACTIONS: usize = 120;
    const PARTITIONS: usize = 60;
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let lease = client.grant(MINUTE).await.unwrap();
    let start = commit(&client, [put("controller", "")]).await;
    let mut watch = client.watch(start).await.unwrap();
    let is_done = AtomicBool::new(false);

    let elect = async |batch: usize| {
        let step = |partition: usize| {
            let key = format!("placements/{batch}/{partition}");
            let mut conditions = vec![("controller".to_owned(), start); 3];
            // The first of each batch has been overtaken.
            conditions.push((key.clone(), if partition == 0 { start } else { ABSENT }));
            Step::If(conditions, vec![put(key, &"x".repeat(200))])
        };
        client.get("controller").await.unwrap();
        commit(&client, (0..PARTITIONS).map(step).chain([put("last", "")])).await
    };
    let writing = async {
        let began = Instant::now();
        let revisions: BTreeSet<_> = stream::iter(0..TRANSACTIONS).map(elect).buffer_unordered(16).collect().await;
        println!("{} conditional steps took {:?}", TRANSACTIONS * PARTITIONS, began.elapsed());
        is_done.store(true, Ordering::Relaxed);
        revisions
    };
    let renewing = async {
        while !is_done.load(Ordering::Relaxed) {
            assert_eq!(client.renew(lease).await, Ok(true));
            sleep(Duration::from_millis(20)).await;
        }
    };
    let watching = async {
        let mut seen = Vec::new();
        while seen.len() < TRANSACTIONS * PARTITIONS {
            // Each call that finds no whole message is dropped.
            let Some(events) = watch.next().now_or_never() else {
                tokio::task::yield_now().await;
                continue;
            };
            for event in events.unwrap().unwrap() {
                let Event::Put(stored) = event else { panic!("{event:?}") };
                seen.push(stored.revision);
            }
            assert_eq!(seen.len() % PARTITIONS, 0);
        }
        seen
    };
    let (revisions, (), seen) = timeout(MINUTE, async { tokio::join!(writing, renewing, watching) }).await.unwrap();
    assert!(seen.into_iter().eq(revisions.into_iter().flat_map(|revision| [revision; PARTITIONS])));
}

/// `WEIR_ETCD_KEYS` sets how many keys there are.
#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_read_of_many_pages_shows_one_revision_while_keys_change_and_history_is_compacted() {
    let count: usize = std::env::var("WEIR_ETCD_KEYS").map_or(35_000, |count| count.parse().unwrap());
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let keys = Vec::from_iter((0..count).map(|nth| format!("holds/{nth:09}")));
    for some in keys.chunks(5000) {
        commit(&client, some.iter().map(|key| put(key, &"x".repeat(100)))).await;
    }
    let began = Instant::now();
    assert_eq!(client.read("holds/").await.unwrap().1.len(), count);
    println!("reading {count} keys took {:?}", began.elapsed());
    assert!(client.list("holds/").await.unwrap() == keys);

    let change_both_ends = async || commit(&client, [put(&keys[0], ""), put(&keys[count - 1], "")]).await;
    change_both_ends().await;
    for compacts in [false, true] {
        let reads =
            || etcd.metrics().lines().find(|line| line.starts_with("etcd_mvcc_range_total ")).unwrap().to_owned();
        let reads_before = reads();
        let mut reading = client.read("holds/");
        // The read gets as far as asking for its first page, and then waits while that revision becomes history.
        assert!((&mut reading).now_or_never().is_none());
        while reads() == reads_before {
            sleep(Duration::from_millis(10)).await;
        }
        let changed = change_both_ends().await;
        if compacts {
            compact(&etcd, changed);
        }
        let (revision, found) = reading.await.unwrap();
        assert_eq!(revision, if compacts { changed } else { Revision(changed.0 - 1) });
        assert!(found.iter().map(|stored| &stored.key).eq(&keys));
        assert_eq!([found[0].revision, found[count - 1].revision], [revision; 2]);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_watch_catches_up_or_reports_compaction_and_never_skips_a_removal() {
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let made = commit(&client, [put("a", "")]).await;
    let removed = commit(&client, [Step::Delete("a".into())]).await;
    commit(&client, [put("b", "")]).await;
    assert_eq!(next_events(&mut client.watch(ABSENT).await.unwrap()).await.unwrap(), ["+a@2", "-a@3", "+b@4"]);
    assert_eq!(next_events(&mut client.watch(made).await.unwrap()).await.unwrap(), ["-a@3", "+b@4"]);

    compact(&etcd, removed);
    for after in [ABSENT, made] {
        let mut watch = client.watch(after).await.unwrap();
        assert_eq!(next_events(&mut watch).await, None);
        assert_eq!(next_events(&mut watch).await, None);
    }
    assert_eq!(next_events(&mut client.watch(removed).await.unwrap()).await.unwrap(), ["+b@4"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_watches_that_are_dropped_end_there_too() {
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let start = commit(&client, [put("a", "")]).await;
    let mut watch = client.watch(start).await.unwrap();
    for _ in 0..300 {
        watch = client.watch(start).await.unwrap();
    }
    commit(&client, [put("b", "")]).await;
    assert_eq!(next_events(&mut watch).await.unwrap(), ["+b@3"]);
    eventually("one watch is left", || etcd.metrics().contains("\netcd_debugging_mvcc_watcher_total 1\n"));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_keys_go_with_a_lease_that_is_revoked_or_runs_out() {
    let etcd = Etcd::new();
    let client = client_of(&[&etcd.address]);
    let long = client.grant(MINUTE).await.unwrap();
    let short = client.grant(Duration::from_millis(2500)).await.unwrap();
    let steps = [("long", long), ("short", short)].map(|(key, lease)| Step::Put(key.into(), Vec::new(), Some(lease)));
    let mut watch = client.watch(commit(&client, steps).await).await.unwrap();
    assert_eq!(client.get("long").await.unwrap().1.unwrap().lease, Some(long));

    assert_eq!(next_events(&mut watch).await.unwrap(), ["-short@3"]);
    assert_eq!([client.renew(short).await, client.renew(long).await], [Ok(false), Ok(true)]);
    assert_eq!([client.revoke(short).await, client.revoke(long).await], [Ok(()), Ok(())]);
    assert_eq!(next_events(&mut watch).await.unwrap(), ["-long@4"]);
    let outcome = client.transact(Vec::new(), vec![Step::Put("late".into(), Vec::new(), Some(long))]).await;
    assert!(matches!(outcome, Err(LinkError::Refused(_))), "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_renewals_and_events_do_not_wait_behind_a_large_request() {
    let etcd = Etcd::new();
    let (listener, narrow) = listen().await;
    let target = etcd.address.clone();
    let (stalled, mut stalls) = tokio::sync::mpsc::unbounded_channel();
    // A proxy that passes on only the first 20,000 bytes that each connection sends.
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let (requests, mut to_client) = near.into_split();
            let (mut answers, mut to_etcd) = TcpStream::connect(&target).await.unwrap().into_split();
            let stalled = stalled.clone();
            tokio::spawn(async move { tokio::io::copy(&mut answers, &mut to_client).await });
            tokio::spawn(async move {
                let _ = tokio::io::copy(&mut requests.take(20_000), &mut to_etcd).await;
                // To drop the writing half would close the connection.
                let _ = stalled.send(to_etcd);
            });
        }
    });
    let client = client_of(&[&narrow]);
    let lease = client.grant(MINUTE).await.unwrap();
    let start = commit(&client, [Step::Put("member".into(), Vec::new(), Some(lease))]).await;
    let mut watch = client.watch(start).await.unwrap();

    let large = client.transact(Vec::new(), vec![Step::Put("large".into(), vec![0; 1 << 20], None)]);
    let meanwhile = async {
        let _stalled = stalls.recv().await;
        assert_eq!(client.renew(lease).await, Ok(true));
        client.revoke(lease).await.unwrap();
        assert_eq!(next_events(&mut watch).await.unwrap(), ["-member@3"]);
    };
    tokio::select! {
        outcome = large => panic!("{outcome:?}"),
        () = meanwhile => {}
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_member_that_hangs_or_dies_is_passed_over_and_a_change_in_doubt_is_not_sent_again() {
    let mut members = Etcd::three();
    // A follower fails, so that no election comes into it.
    members.sort_by_key(Etcd::is_leader);
    let addresses = members.each_ref().map(|member| member.address.as_str());
    let [renewer, writer, newcomer, watcher] = [(); 4].map(|()| client_of(&addresses));
    let lease = renewer.grant(MINUTE).await.unwrap();
    let start = commit(&writer, [put("before", "")]).await;
    let mut watch = watcher.watch(start).await.unwrap();

    members[0].signal(Signal::STOP);
    let began = Instant::now();
    assert_eq!(renewer.renew(lease).await, Ok(true));
    assert!((1..3).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    let outcome = writer.transact(Vec::new(), vec![put("in doubt", "")]).await;
    assert!(matches!(outcome, Err(LinkError::InDoubt(_))), "{outcome:?}");
    assert_eq!(writer.list("").await.unwrap(), ["before"]);
    // With no connection yet, nothing is sent to the member that hangs.
    commit(&newcomer, [put("after", "")]).await;

    members[0].kill();
    assert!(matches!(timeout(MINUTE, watch.next()).await, Ok(Err(LinkError::Unreachable(_)))));
    assert_eq!(next_events(&mut watcher.watch(start).await.unwrap()).await.unwrap(), ["+after@3"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_member_without_a_leader_ends_its_watches_and_puts_no_change_in_doubt() {
    let mut members = Etcd::three();
    let client = client_of(&[&members[0].address]);
    let start = commit(&client, [put("a", "")]).await;
    let mut watch = client.watch(start).await.unwrap();
    members[1..].iter_mut().for_each(Etcd::kill);

    let outcomes = [
        timeout(MINUTE, watch.next()).await.unwrap().err(),
        client.watch(start).await.err(),
        client.transact(Vec::new(), vec![put("b", "")]).await.err(),
    ];
    for outcome in outcomes {
        assert!(matches!(&outcome, Some(LinkError::Unreachable(cause)) if cause.contains("no leader")), "{outcome:?}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_change_passes_over_every_endpoint_that_cannot_have_made_it() {
    let etcd = Etcd::new();
    let learner = etcd.add_learner();
    let overloaded = member_that_fails(8, "etcdserver: too many requests").await;
    let web_server = server_that_says(b"HTTP/1.1 307 Temporary Redirect\r\nlocation: /elsewhere\r\n\r\n").await;
    let (_deaf_listener, deaf) = listen().await;
    let useless = [&learner.address, &overloaded, &web_server, &deaf].map(String::as_str);

    let outcome = client_of(&useless).transact(Vec::new(), vec![put("a", "")]).await;
    let Err(LinkError::Unreachable(causes)) = outcome else { panic!("{outcome:?}") };
    for cause in ["learner", "too many requests", "check the scheme and port", "no connection within"] {
        assert!(causes.contains(cause), "{causes}");
    }
    let client = client_of(&[&useless[..], &[&etcd.address]].concat());
    assert_eq!(commit(&client, [put("a", "")]).await, Revision(2));

    let timed_out = member_that_fails(14, "etcdserver: request timed out").await;
    let client = client_of(&[&timed_out, &etcd.address]);
    let outcome = client.transact(Vec::new(), vec![put("b", "")]).await;
    assert!(matches!(outcome, Err(LinkError::InDoubt(_))), "{outcome:?}");
    assert_eq!(client.list("").await.unwrap(), ["a"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_a_token_is_replaced_when_it_is_voided_and_a_missing_right_is_named() {
    let mut etcd = Etcd::new();
    etcd.require_logins();
    let login = "etcd.user = 'weir'\netcd.password.file = 'password'\n";
    let [writer, watcher] = [(); 2].map(|()| links(&[&etcd.address], login).etcd);
    let start = commit(&writer, [put("a", "")]).await;
    watcher.watch(start).await.unwrap();

    // To set a password voids the user's tokens.
    etcd.call_as_root("auth/user/changepw", json!({"name": "weir", "password": "open"}));
    let mut watch = watcher.watch(start).await.unwrap();
    commit(&writer, [put("b", "")]).await;
    assert_eq!(next_events(&mut watch).await.unwrap(), ["+b@3"]);

    etcd.kill();
    assert!(matches!(writer.get("a").await, Err(LinkError::Unreachable(_))));
    etcd.start();
    commit(&writer, [put("c", "")]).await;

    for settings in [format!("{login}etcd.prefix = '/other'"), String::new()] {
        let stranger = links(&[&etcd.address], &settings).etcd;
        for outcome in [stranger.get("a").await.err(), stranger.watch(start).await.err()] {
            let names_the_user = |cause: &str| cause.contains("cluster.etcd.user");
            assert!(matches!(&outcome, Some(LinkError::Refused(cause)) if names_the_user(cause)), "{outcome:?}");
        }
    }
}

#[tokio::test]
async fn a_call_to_a_broker_of_another_version_says_to_run_the_same_on_all() {
    // Version 01 hangs up without a word.
    for greeting in [&b""[..], b"weirpp03"] {
        let address = server_that_says(greeting).await;
        let (host, port) = address.split_once(':').unwrap();
        let broker = Advertised { host: host.into(), port: port.parse().unwrap() };
        let outcome = links(&[&address], "").peers.call(&broker, Message::default()).await;
        let Err(LinkError::Unreachable(cause)) = outcome else { panic!("{outcome:?}") };
        assert!(cause.contains("run the same version of weir on all brokers"), "{cause}");
    }
}
