//! Who may do what in the registry.

use super::*;

const SECRET: &str = "open sesame, please";

#[test]
fn a_topics_subjects_go_with_the_rights_to_the_topic() {
    let mut broker = Broker::new("");
    let hash = broker.weir("user hash", SECRET).ok();
    let users = [
        ("root", "admin = ['*']"),
        ("owner", "admin = ['t']"),
        ("writer", "write = ['t']"),
        ("reader", "read = ['t']"),
        ("neighbour", "admin = ['u']"),
    ];
    broker.configure(
        &users.map(|(name, right)| format!("[users.{name}]\nsecret = '{}'\n{right}\n", hash.trim())).concat(),
    );
    broker.start();
    broker.login = Some(format!("Bearer root:{SECRET}"));
    let id = register(&broker, "t-value", r#""int""#);
    register(&broker, "shared", r#""long""#);

    let schema = json!({"schema": r#""int""#});
    let referring = json!({"schema": r#""int""#, "references": [{"name": "n", "subject": "t-value", "version": 1}]});
    let artifact =
        json!({"artifactId": "t-value", "artifactType": "AVRO", "firstVersion": {"content": {"content": r#""int""#}}});
    let level = json!({"compatibility": "NONE"});
    for (request, body, expected) in [
        ("GET /subjects/t-value/versions/1", Value::Null, "reader writer owner root"),
        (&*format!("GET /schemas/ids/{id}"), Value::Null, "reader writer owner root"),
        (&*format!("GET /apis/registry/v3/ids/contentIds/{id}/references"), Value::Null, "reader writer owner root"),
        ("POST /compatibility/subjects/t-value/versions", schema.clone(), "reader writer owner root"),
        ("GET /subjects/shared/versions/1", Value::Null, "neighbour reader writer owner root"),
        ("POST /subjects/t-value/versions", schema.clone(), "writer owner root"),
        ("POST /apis/registry/v3/groups/default/artifacts", artifact, "writer owner root"),
        ("POST /subjects/a.Record/versions", json!({"schema": r#""float""#}), "neighbour writer owner root"),
        ("POST /subjects/b.Record/versions", referring, "writer owner root"),
        ("POST /subjects/t-key/versions", json!({"schema": r#""string""#, "id": 5}), "root"),
        ("PUT /config/t-value", level.clone(), "owner root"),
        ("PUT /config/shared", level.clone(), "root"),
        ("PUT /config", level, "root"),
        ("PUT /mode", json!({"mode": "READWRITE"}), "root"),
        ("DELETE /config/t-value", Value::Null, "owner root"),
        ("DELETE /subjects/t-key", Value::Null, "owner root"),
        ("DELETE /subjects/shared/versions/1", Value::Null, "root"),
        ("DELETE /subjects/t-key?permanent=true", Value::Null, "owner root"),
        // No subject has this schema now, but the topic's records may.
        ("GET /schemas/ids/5", Value::Null, "reader writer owner root"),
        ("POST /subjects/mistake/versions", json!({"schema": r#""string""#, "id": 5}), "root"),
        ("GET /schemas/ids/5", Value::Null, "neighbour reader writer owner root"),
        ("DELETE /subjects/mistake", Value::Null, "root"),
        ("DELETE /subjects/mistake?permanent=true", Value::Null, "root"),
        ("GET /schemas/ids/5", Value::Null, "reader writer owner root"),
    ] {
        let may = |user: &&str| {
            broker.login = Some(format!("Bearer {user}:{SECRET}"));
            ask(&broker, request, body.clone()).1["error_code"] != 40301
        };
        let allowed = Vec::from_iter(users.iter().rev().map(|(name, _)| *name).filter(may));
        assert_eq!(allowed.join(" "), expected, "{request}");
    }
    for act in
        ["import schema 5 into subject", "delete all versions of subject \"t-key\"", "\"NONE\"} for the registry"]
    {
        broker.logs(act);
    }

    broker.login = Some(format!("Bearer root:{SECRET}"));
    assert_eq!(get(&broker, "/schemas/ids/5")["schema"], r#""string""#);
    assert_eq!(get(&broker, "/schemas/ids/5/subjects?deleted=true"), json!([]));
    broker.login = Some(format!("Bearer neighbour:{SECRET}"));
    assert_eq!(get(&broker, "/schemas").as_array().unwrap().len(), 2);
    assert_eq!(get(&broker, "/subjects"), json!(["a.Record", "b.Record"]));
    broker.login = None;
    refuses(&broker, "GET /subjects", Value::Null, (40101, "log in"));
}
