//! Getting in at all: secrets, TLS, exposed addresses and browsers.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use serde_json::json;

use super::{HASH, SECRET, encrypted, guarded, hash, issue_certificate};
use crate::harness::{Broker, run, weir};
use crate::kafka::wire::{Wire, text};

#[test]
fn a_secret_is_hashed_as_people_pipe_it_and_never_quoted_from_the_file() {
    let hashes = ["pass word", "pass word\n", "\u{feff}pass word\r\n\r\n"].map(hash);
    assert!(hashes[0] != hashes[1], "each has a salt of its own");
    let users = (0..3).map(|number| format!("users.u{number} = {{ secret = '{}', read = ['*'] }}\n", hashes[number]));
    let mut broker = Broker::with(&String::from_iter(users));
    for number in 0..3 {
        broker.login = Some(format!("basic {}", BASE64_STANDARD.encode(format!("u{number}:pass word"))));
        broker.get("/topics");
    }
    broker.weir("user hash", "\n").fails_with("the secret is empty");
    broker.weir("user hash", "one\ntwo\n").fails_with("second line");

    for (line, cause) in [
        ("secret = 'hunter2'", "weir.toml:3: user a: secret must be what `weir user hash` prints"),
        ("secret = hunter2", "weir.toml:3: this is not valid TOML"),
        ("password = 'hunter2'", "secret must be what"),
        (&format!("secret = '{}'\nadmin = true", *HASH), "list topics"),
        (&format!("secret = '{}'\nreads = ['hunter2']", *HASH), "the nearest is read"),
        ("[tls]\ncertificate = 'c'\nkey = '-----BEGIN hunter2'", "must be the path"),
    ] {
        broker.configure(&format!("[users.a]\n{line}"));
        let refusal = broker.weir("check -c weir.toml", "").err;
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_failed_login_is_answered_and_ends_the_connection() {
    let broker = guarded();
    for (name, secret) in [("root", "guess"), ("stranger", SECRET), ("root", "")] {
        let mut wire = Wire::to(&broker.kafka);
        assert_eq!((wire.log_in(name, secret), wire.frame()), (58, None));
    }
    let handshake = |mechanism| SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    let refusal = Wire::to(&broker.kafka).call(1, handshake("GSSAPI"));
    assert_eq!((refusal.error_code, refusal.mechanisms.len()), (33, 3));

    // An unknown name is challenged like any other, and always with the same salt.
    let salt_of = |name: &str| {
        let mut wire = Wire::to(&broker.kafka);
        wire.call(1, handshake("SCRAM-SHA-256"));
        let mut send = |token: String| wire.call(2, SaslAuthenticateRequest::default().with_auth_bytes(token.into()));
        let challenge = String::from_utf8(send(format!("n,,n={name},r=x")).auth_bytes.into()).unwrap();
        let (nonce, salt) = challenge.split_once(',').unwrap();
        assert_eq!(send(format!("c=biws,{nonce},p={}", BASE64_STANDARD.encode([0; 32]))).error_code, 58);
        salt.to_owned()
    };
    assert!(salt_of("stranger") == salt_of("stranger") && salt_of("stranger").len() == salt_of("root").len());

    let mut old_client = Wire::to(&broker.kafka);
    old_client.call(0, handshake("PLAIN"));
    old_client.send_frame(format!("root\0root\0{SECRET}").as_bytes());
    assert_eq!(old_client.frame().unwrap().len(), 0);
    assert_eq!(old_client.call(12, MetadataRequest::default().with_topics(None)).topics.len(), 1);
}

#[test]
fn commands_log_in_over_tls_and_a_reload_renews_the_certificate_or_keeps_the_old() {
    let mut broker = encrypted();
    let command = |broker: &Broker, arguments: &str| {
        let mut weir = Command::new(weir());
        weir.args(arguments.split(' ')).env("WEIR_URL", &broker.url).env("WEIR_SECRET", SECRET);
        run(weir.current_dir(broker.path("")), "hello\n")
    };
    command(&broker, "produce t --user writer --ca cert.pem").ok();
    assert_eq!(command(&broker, "consume t -e --user reader --ca cert.pem").ok(), "hello\n");
    command(&broker, "clean t --user reader --ca cert.pem").fails_with(r#"user reader needs admin on topic "t""#);
    command(&broker, "topic list --ca cert.pem").fails_with("--user and WEIR_SECRET");
    command(&broker, "topic list --user root").fails_with("give --ca");
    command(&broker, &format!("topic list --url {}", broker.url.replace("https", "http"))).fails_with("--url");
    broker.logs("no TLS handshake");

    let trusting_the_old = broker.agent.clone();
    issue_certificate(&mut broker);
    let trusting_the_new = std::mem::replace(&mut broker.agent, trusting_the_old);
    let key = std::fs::read_to_string(broker.path("key.pem")).unwrap();
    for (bad, cause) in
        [("", "has no private key"), (&rcgen::KeyPair::generate().unwrap().serialize_pem(), "not a usable pair")]
    {
        std::fs::write(broker.path("key.pem"), bad).unwrap();
        broker.refuses("POST /v1/config/reload", "", (400, "invalid_config", cause));
    }
    std::fs::write(broker.path("key.pem"), format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
    broker.ok("POST /v1/config/reload", json!({}));
    broker.agent = trusting_the_new;
    assert_eq!(broker.offsets("t"), [0]);
}

#[test]
fn an_address_beyond_loopback_needs_users_or_leave() {
    let broker = Broker::new("");
    let user = format!("users.a.secret = '{}'", *HASH);
    let check = |text: String| {
        std::fs::write(broker.path("weir.toml"), text).unwrap();
        broker.weir("check -c weir.toml", "")
    };
    for listener in ["listen.http = '0.0.0.0:0'", "listen.kafka = '[::]:0'"] {
        check(listener.into()).fails_with("there are no users");
        broker.weir("serve -c weir.toml", "").fails_with("there are no users");
        assert!(check(format!("{listener}\nallow.anonymous = true")).err.contains("warning: anyone who can reach"));
        let with_user = check(format!("{listener}\n{user}"));
        assert!(with_user.succeeded && with_user.err.contains("unencrypted"));
    }
    check(format!("allow.anonymous = true\n{user}")).fails_with("is for a broker without users");
    assert!(!broker.path("data").exists());
}

#[test]
fn a_page_of_another_origin_or_under_another_name_cannot_drive_the_broker() {
    let broker = Broker::with("http.allowed.hosts = ['Weir.Example']\n[topics.t]");
    let produce =
        |headers: &[(&str, &str)]| broker.raw("POST /v1/topics/t/records", headers, br#"{"records":[{"value":1}]}"#);
    let refused: [&[(&str, &str)]; 6] = [
        &[("origin", "https://other.example")],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "https://weir.example.other.example")],
        &[("host", "rebound.example:8082")],
        &[("host", "localhost.rebound.example"), ("origin", "http://localhost.rebound.example")],
    ];
    for headers in refused {
        assert_eq!(produce(headers).status(), 403, "{headers:?}");
    }
    assert_eq!(broker.offsets("t"), [0; 0]);
    let allowed: [&[(&str, &str)]; 4] = [
        &[("origin", &broker.url)],
        &[("host", "LOCALHOST:8082"), ("origin", "http://localhost:8082")],
        &[("host", "[::1]:8082")],
        &[("host", "weir.example"), ("origin", "https://weir.example")],
    ];
    for headers in allowed {
        assert_eq!(produce(headers).status(), 200, "{headers:?}");
    }
}

#[test]
fn no_name_leads_out_of_the_data_folder_and_no_request_names_a_path() {
    let broker = Broker::for_kafka("");
    let wasm = broker.raw("GET /v1/plugins/consumed", &[], b"").into_body().read_to_vec().unwrap();
    std::fs::write(broker.path("near.wasm"), &wasm).unwrap();
    for name in ["%2E%2E", "..%2Fout", "%2Ftmp%2Fout", "a%2F..%2F..%2Fout", "..%5Cout", "a%00b", &"n".repeat(250)] {
        for (kind, body) in [("topics", &b"{}"[..]), ("policies", br#"{"key": "key"}"#), ("plugins", &wasm)] {
            let (status, reply) = broker.send(&format!("PUT /v1/{kind}/{name}"), "", body);
            assert_eq!((status, &reply["error"]), (400, &json!("invalid_name")), "{kind}/{name}");
        }
    }
    for plugin in [broker.path("near.wasm").to_str().unwrap(), "near.wasm", "../near", "/etc/hostname"] {
        broker.refuses("PUT /v1/policies/p", json!({"plugin": plugin}), (400, "invalid_policy", "path"));
    }
    let creation = Wire::to(&broker.kafka).call(7, crate::kafka::admin::creating("../out", 1, 1, &[]));
    assert_eq!(creation.topics[0].error_code, 17);
    let count = |dir: &str| {
        broker
            .path(dir)
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|it| !it.file_name().to_string_lossy().starts_with("weir-clock"))
            .count()
    };
    assert_eq!((count(""), count("data")), (3, 3));
}
