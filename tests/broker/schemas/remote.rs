//! `[registry] url`: another broker's registry, behind a proxy that can misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::*;
use crate::harness::{EAGER, MANUAL, eventually, offsets};

#[derive(Clone)]
enum Mood {
    Sound,
    HangsUp,
    Silent,
    Answers(u16, String),
}

struct Proxy {
    url: String,
    mood: Arc<Mutex<Mood>>,
}

impl Proxy {
    fn to(registry: &Broker) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), mood: Arc::new(Mood::Sound.into()) };
        let (mood, agent, target) = (proxy.mood.clone(), registry.agent.clone(), url_of(registry));
        std::thread::spawn(move || {
            let mut unanswered: Vec<TcpStream> = Vec::new();
            for mut client in listener.incoming().flatten() {
                let head = Vec::from_iter(
                    BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
                );
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
                let mood = mood.lock().unwrap().clone();
                let (status, body) = match mood {
                    Mood::HangsUp => continue,
                    Mood::Silent => {
                        unanswered.push(client);
                        continue;
                    }
                    Mood::Answers(status, body) => (status, body),
                    Mood::Sound => {
                        let mut reply = agent.get(format!("{target}{path}")).call().unwrap();
                        (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
                    }
                };
                let head = format!("HTTP/1.1 {status} X\r\nlocation: {target}{path}\r\nconnection: close\r\n");
                let _ = write!(client, "{head}content-length: {}\r\n\r\n{body}", body.len());
            }
        });
        proxy
    }

    fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }

    fn settings(&self, cleaner: &str) -> String {
        format!("{cleaner}registry = {{ url = '{}', timeout.ms = 1500 }}\n{NEWEST}", self.url)
    }
}

#[test]
fn a_registry_that_is_down_slow_or_talks_nonsense_blocks_the_pass_and_leaves_no_verdict() {
    let registry = Broker::with("");
    import(&registry, 7);
    let proxy = Proxy::to(&registry);
    // Under these settings, retention would take any record that was unjudged.
    let lossy = "\n[policies.skip]\nvalue_format = 'registry'\non_error = 'skip'\nkeep_until = 'forever'\n\
                 [topics.held]\ncleanup.policy = 'delete'\nretention.ms = 1\nweir.policy = 'skip'";
    let mut broker = Broker::with(&(proxy.settings(MANUAL) + lossy));
    for topic in ["orders", "held"] {
        broker.produce(topic, [order(7, "a", 2, 1), order(7, "a", 1, 1)]);
    }
    let answering = |status: u16, body: Value| Mood::Answers(status, body.to_string());
    for (mood, expected) in [
        (Mood::HangsUp, "cannot be used"),
        (Mood::Silent, "registry.timeout.ms"),
        (answering(500, json!({"error_code": 40403})), "500"),
        (answering(401, json!({})), "registry.user"),
        (answering(302, json!({})), "302"),
        (Mood::Answers(404, "<html>Not Found</html>".into()), "404"),
        (Mood::Answers(200, "<html>Log in</html>".into()), "is no schema"),
        (Mood::Answers(200, " ".repeat(3 << 20)), "cannot be used"),
        (answering(200, json!({"schema": "{"})), "what weir cannot use"),
        (answering(200, json!({"schema": order_schema(&[]), "id": 8})), "gave another"),
        (
            answering(200, json!({"schema": "\"int\"", "references": [{"name": "n", "subject": "s", "version": 1}]})),
            "itself",
        ),
    ] {
        proxy.set(mood);
        for topic in ["orders", "held"] {
            broker.refuses(&format!("POST /v1/topics/{topic}/clean"), "", (409, "blocked", expected));
            assert_eq!(broker.offsets(topic), [0, 1]);
        }
    }
    assert!(broker.read_from("orders", 0, "view=stored&format=json")[0]["value_error"].is_string());

    proxy.set(Mood::Sound);
    assert_eq!([broker.clean("orders")["unjudged"].take(), broker.clean("held")["unjudged"].take()], [0, 0]);
    assert_eq!([broker.offsets("orders"), broker.offsets("held")], [vec![0], vec![0, 1]]);

    // The schema is now the broker's own.
    proxy.set(Mood::HangsUp);
    broker.restart();
    broker.produce("orders", [order(7, "a", 3, 1)]);
    broker.clean("orders");
    assert_eq!(broker.read_from("orders", 0, "format=json")[0]["value"], json!({"rev": 3, "customer": 1}));
    refuses(&broker, "GET /subjects", Value::Null, (42205, &proxy.url));
}

#[test]
fn an_id_that_the_registry_lacks_is_asked_for_again_unprompted() {
    let registry = Broker::with("");
    let proxy = Proxy::to(&registry);
    let broker = Broker::with(&proxy.settings(EAGER));
    broker.produce("orders", [order(7, "a", 2, 1), order(7, "a", 1, 1)]);
    assert_eq!(broker.clean("orders")["unjudged"], 2);
    import(&registry, 7);
    eventually("the older order goes", || broker.offsets("orders") == [0]);
}

#[test]
fn a_write_that_needs_a_schema_is_to_be_tried_again_and_references_are_fetched() {
    let registry = Broker::with("");
    register(&registry, "shop%2Forder", &order_schema(&[]));
    let references = json!([{"name": "Order", "subject": "shop/order", "version": 1}]);
    ok(&registry, "POST /subjects/s/versions", json!({"schema": r#""Order""#, "references": references, "id": 7}));
    let proxy = Proxy::to(&registry);
    let broker = Broker::with(&proxy.settings(MANUAL));
    for (name, policy, partitions) in [("refusing", json!({"on_error": "refuse"}), 1), ("routing", json!({}), 3)] {
        let mut table = json!({"value_format": "registry", "key": "value.customer"});
        table.as_object_mut().unwrap().extend(policy.as_object().unwrap().clone());
        broker.ok(&format!("PUT /v1/policies/{name}"), table);
        let config = json!({"cleanup.policy": "compact", "weir.policy": name});
        broker.ok(&format!("PUT /v1/topics/{name}"), json!({"partitions": partitions, "config": config}));
    }
    let keyless = json!({"records": [{"value_base64": framed(7, &[2, 4])}]});
    proxy.set(Mood::HangsUp);
    for topic in ["refusing", "routing"] {
        broker.refuses(&format!("POST /v1/topics/{topic}/records"), &keyless, (503, "unreachable", "schema registry"));
    }
    proxy.set(Mood::Sound);
    broker.clean("refusing");
    broker.ok("POST /v1/topics/refusing/records", keyless);
    broker.weir("produce routing --schema s", r#"{"rev": 1, "customer": 2}"#).ok();
    assert_eq!(broker.weir("get routing 2", "").ok(), broker.weir("get refusing 2", "").ok());
}

#[test]
fn a_kept_schema_is_not_used_for_another_registrys_records_of_the_same_id() {
    let mut broker = Broker::with(&format!("{MANUAL}{NEWEST}"));
    import(&broker, 7);
    import(&broker, 8);
    let registry = Broker::with("");
    ok(&registry, "POST /subjects/s/versions", json!({"schema": swapped_schema(), "id": 7}));
    broker.configure(&format!("{MANUAL}registry.url = '{}'\n{NEWEST}", url_of(&registry)));
    broker.refuses("POST /v1/config/reload", "", (400, "invalid_config", "restart"));
    broker.restart();

    broker.produce("orders", [order(8, "a", 2, 1), order(8, "a", 1, 1)]);
    broker.refuses("POST /v1/topics/orders/clean", "", (409, "blocked", "lacks schema 8"));
    import(&registry, 8);
    broker.clean("orders");
    assert_eq!(offsets(&broker.read_from("orders", 0, "")), [0]);
    broker.produce("orders", [order(7, "b", 2, 1), order(7, "b", 1, 2)]);
    broker.refuses("POST /v1/topics/orders/clean", "", (409, "blocked", "another schema 7"));
}

#[test]
fn it_logs_in_over_tls_and_trusts_only_the_authority_that_it_is_given() {
    let mut registry = Broker::new("");
    crate::access::issue_certificate(&mut registry);
    let hash = registry.weir("user hash", "open sesame, please").ok();
    registry.configure(&format!(
        "tls = {{ certificate = 'cert.pem', key = 'key.pem' }}\n[users.root]\nsecret = '{}'\nadmin = ['*']",
        hash.trim()
    ));
    registry.start();
    registry.login = Some("Bearer root:open sesame, please".into());
    import(&registry, 7);

    let ca = format!("tls.ca = {:?}", registry.path("cert.pem"));
    for (password, tls, expected) in [
        ("open sesame, please", "", "certificate"),
        ("guess", &*ca, "401"),
        ("\u{feff}open sesame, please\r\n", &*ca, ""),
    ] {
        let table =
            format!("[registry]\nurl = '{}'\nuser = 'root'\npassword.file = 'password'\n{tls}", url_of(&registry));
        let mut broker = Broker::new(&format!("{MANUAL}{table}{NEWEST}"));
        std::fs::write(broker.path("password"), password).unwrap();
        broker.start();
        broker.produce("orders", [order(7, "a", 2, 1), order(7, "a", 1, 1)]);
        let (status, reply) = broker.send("POST /v1/topics/orders/clean", "application/json", b"");
        assert!((status == 200) == expected.is_empty() && reply.to_string().contains(expected), "{reply}");
        assert!(!broker.log().contains("sesame"));
    }
}

#[test]
fn a_guid_that_was_fetched_goes_with_the_subject_that_imports_it_later() {
    let registry = Broker::with("");
    let guid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let schema = json!({"schema": order_schema(&[]), "id": 7, "guid": guid});
    ok(&registry, "POST /subjects/orders-value/versions", schema.clone());
    let proxy = Proxy::to(&registry);
    let mut broker = Broker::with(&proxy.settings(MANUAL));
    let guid_bytes = u128::from_str_radix(&guid.replace('-', ""), 16).unwrap().to_be_bytes();
    let value = BASE64_STANDARD.encode([&[1], &guid_bytes[..], &[2, 2]].concat());
    broker.produce("orders", [json!({"key": "a", "value_base64": value})]);
    assert_eq!(broker.clean("orders")["unjudged"], 0);

    broker.configure(&format!("{MANUAL}{NEWEST}"));
    broker.restart();
    ok(&broker, "POST /subjects/orders-value/versions", schema);
    // The id is what leads to the subjects, and so to who may read the schema.
    assert_eq!(get(&broker, &format!("/schemas/guids/{guid}"))["id"], 7);
}
