use std::sync::Arc;

use weir_base::{Revision, TopicId};
use weir_cleaner::SubjectHash;
use weir_log::disk::{Access, SimulatedDisk};
use weir_log::{Folder, Size, Timestamp};

use crate::*;

fn folder() -> Folder {
    Folder::new(Arc::new(SimulatedDisk::new(0)), "/")
}

async fn commit(store: &LocalStore, edit: impl FnOnce(&mut Catalog)) {
    let old = store.latest().await.unwrap();
    let mut new = old.clone();
    edit(&mut new);
    store.commit(&old, &new).await.unwrap().unwrap();
}

fn hold(catalog: &mut Catalog, topic: &str, subject: &str) {
    catalog.edit_orders(&TopicId::from_text(topic), |orders| orders.holds.insert(subject.into(), Timestamp(1)));
}

fn erase(catalog: &mut Catalog, topic: &str, completed_at: Option<Timestamp>) {
    let subject = SubjectHash::of(b"s", catalog.seed);
    catalog.edit_orders(&TopicId::from_text(topic), |orders| {
        let id = orders.next_erasure_id();
        orders.put_erasure(ErasureRecord {
            id,
            subject: Subjects::One(subject),
            created_at: Timestamp(1),
            completed_at,
            partitions: vec![],
        });
    });
}

#[tokio::test]
async fn the_store_commits_only_over_the_revision_that_was_read() {
    let folder = folder();
    let store = LocalStore::open(folder.clone()).unwrap();
    let empty = store.latest().await.unwrap();
    let with = |name: &str| {
        let mut catalog = empty.clone();
        catalog.topics.insert(name.into(), TopicRecord::new(1));
        catalog
    };
    assert_eq!(store.commit(&empty, &with("a")).await.unwrap(), Some(Revision(1)));
    assert_eq!(store.commit(&empty, &with("b")).await.unwrap(), None);
    assert_eq!(Vec::from_iter(LocalStore::read(&folder).unwrap().topics.keys()), ["a"]);
}

#[tokio::test]
async fn the_file_gives_back_the_catalog_after_any_edits() {
    let folder = folder();
    let store = LocalStore::open(folder.clone()).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for step in 1..=3000 {
        let topic = rng.u8(..3).to_string();
        let subject = format!("a/\n{:300}", rng.u16(..2000));
        let id = TopicId::from_text(&topic);
        commit(&store, |catalog| match rng.u16(..1000) {
            0 => drop(catalog.orders.remove(&id)),
            1..200 => _ = catalog.edit_orders(&id, |orders| orders.holds.remove(&subject)),
            200..300 => erase(catalog, &topic, rng.bool().then_some(Timestamp(2))),
            300..350 => drop(catalog.topics.insert(subject, TopicRecord::new(1))),
            _ => hold(catalog, &topic, &subject),
        })
        .await;
        if step % 300 == 0 {
            let stored = LocalStore::read(&folder).unwrap();
            assert_eq!(stored.entries(), store.latest().await.unwrap().entries(), "step {step}");
        }
    }
}

#[tokio::test]
async fn a_hold_or_an_erasure_among_many_is_one_small_entry() {
    let folder = folder();
    let store = LocalStore::open(folder.clone()).unwrap();
    commit(&store, |catalog| {
        for number in 0..20_000 {
            hold(catalog, "t", &number.to_string());
            erase(catalog, "t", Some(Timestamp(2)));
        }
    })
    .await;
    let size = || folder.size_of(LocalStore::FILE).unwrap().unwrap();
    let before = size();
    commit(&store, |catalog| hold(catalog, "t", "another")).await;
    commit(&store, |catalog| erase(catalog, "t", None)).await;
    assert!(size() > before && size() - before < Size(500));
    let orders = LocalStore::read(&folder).unwrap().orders_of(&TopicId::from_text("t"));
    assert_eq!((orders.holds.len(), Vec::from_iter(orders.pending().map(|it| it.id))), (20_001, vec![20_001]));
}

#[tokio::test]
async fn damage_to_the_last_commit_is_refused_and_a_torn_commit_after_it_is_ignored() {
    let folder = folder();
    let store = LocalStore::open(folder.clone()).unwrap();
    commit(&store, |catalog| hold(catalog, "t", "first")).await;
    commit(&store, |catalog| hold(catalog, "t", "last")).await;
    let file = folder.open(LocalStore::FILE, Access::Write).unwrap();
    let end = file.size().unwrap();
    let holds = || LocalStore::read(&folder).map(|catalog| catalog.orders_of(&TopicId::from_text("t")).holds.len());

    file.write_at(b"{\"version\":2,\"revi", end).unwrap();
    assert_eq!(holds().unwrap(), 2);
    file.write_at(b"?", end - Size(20)).unwrap();
    assert!(holds().unwrap_err().to_string().contains("weir-metadata is damaged"));
    file.truncate(end - Size(1)).unwrap();
    assert!(holds().unwrap_err().to_string().contains("cut short"));
}

#[tokio::test]
async fn a_small_file_keeps_no_trace_of_a_released_hold() {
    let folder = folder();
    let store = LocalStore::open(folder.clone()).unwrap();
    commit(&store, |catalog| hold(catalog, "t", "other")).await;
    commit(&store, |catalog| hold(catalog, "t", "customer-7")).await;
    commit(&store, |catalog| _ = catalog.edit_orders(&TopicId::from_text("t"), |it| it.holds.remove("customer-7")))
        .await;
    assert!(!String::from_utf8_lossy(&folder.map(LocalStore::FILE).unwrap().unwrap()).contains("customer-7"));
}

/// Stored schemas have to stay readable.
#[test]
fn the_registrys_entries_keep_their_form() {
    let entries = serde_json::json!([
        {"put": ["schemas/d2", {"schema_type": "AVRO", "text": "\"A\"", "references": [[{"name": "A", "subject": "a", "version": 1}, "d1"]]}]},
        {"put": ["schema-ids/7", {"digest": "d2", "id": 7, "guid": null, "origin": "https://registry.example"}]},
        {"put": ["subjects/a/b", {"versions": {"2": {"id": 7, "is_deleted": true}}, "settings": {"compatibility": "FULL_TRANSITIVE", "mode": "READONLY"}}]},
        {"put": ["registry", {"settings": {"compatibility": null, "mode": null}, "size": 5, "missing": ["8"], "has_more_missing": false, "generation": 3}]},
    ]);
    let mut catalog = Catalog::default();
    serde_json::from_value::<Vec<Change>>(entries.clone())
        .unwrap()
        .into_iter()
        .for_each(|it| catalog.apply(it).unwrap());
    assert_eq!(serde_json::json!(catalog.entries()[2..]), entries);
}
