//! The demo's topics and their traffic. It uses only the public API, so all of it can be changed there.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use ureq::http::Method;
use weir_log::{Clock, Offset, SystemClock, Timestamp};

use super::BEAT;
use crate::client::Client;

pub const TOPICS: [&str; 3] = ["orders", "sessions", "clicks"];

/// The shop opens with this many beats behind it, so that there is something to clean at once.
const PAST_BEATS: i64 = 180;

const ORDERS: usize = 120;
const CUSTOMERS: usize = 24;
const STATUSES: [&str; 5] = ["new", "paid", "packed", "shipped", "delivered"];
const PAGES: [&str; 5] = ["/", "/search", "/kettles", "/basket", "/checkout"];

pub struct Shop {
    client: Client,
    rng: Rng,
    revisions: [usize; ORDERS],
    beats: usize,
    /// How far the group `billing` has read `orders`.
    billed: Offset,
}

impl Shop {
    pub fn open(client: Client) -> Result<Self> {
        for (path, body) in fittings() {
            client.send::<Value>(Method::PUT, path, body)?;
        }
        let mut shop = Self { client, rng: Rng::with_seed(1), revisions: [0; ORDERS], beats: 0, billed: Offset(0) };
        let now = SystemClock.now();
        let past = Vec::from_iter((-PAST_BEATS..0).map(|beat| Timestamp(now.0 + beat * BEAT.as_millis() as i64)));
        past.chunks(20).try_for_each(|times| shop.write(times).into_iter().collect::<Result<()>>())?;
        Ok(shop)
    }

    /// The visitor may have changed or deleted anything, so a refusal is no reason to stop.
    pub fn beat(&mut self) {
        let _ = self.write(&[SystemClock.now()]);
        // It catches up now and then, so that there is lag to see.
        if self.beats.is_multiple_of(Duration::from_secs(10).div_duration_f32(BEAT) as usize) {
            let _ = self.bill();
        }
    }

    /// Writes one beat's records for each of `times`, and says how that went for each topic.
    fn write(&mut self, times: &[Timestamp]) -> [Result<()>; 3] {
        let mut batches: [Vec<Value>; 3] = Default::default();
        for timestamp in times {
            self.beats += 1;
            for _ in 0..5 {
                for (batch, (key, value)) in batches.iter_mut().zip([self.order(), self.session(), self.click()]) {
                    batch.push(json!({"key": key, "value": value, "timestamp": timestamp}));
                }
            }
        }
        std::array::from_fn(|index| {
            let path = format!("/topics/{}/records", TOPICS[index]);
            self.client.send::<Value>(Method::POST, &path, json!({"records": batches[index]})).map(drop)
        })
    }

    fn bill(&mut self) -> Result<()> {
        let offsets = json!({"offsets": [{"topic": "orders", "partition": 0, "offset": self.billed}]});
        self.client.send::<Value>(Method::PUT, "/groups/billing/offsets", offsets)?;
        let page: Value = self.client.get("/topics/orders/partitions/0/records?offset=latest")?;
        self.billed = serde_json::from_value(page["next_offset"].clone())?;
        Ok(())
    }

    fn order(&mut self) -> (Value, Value) {
        let id = self.rng.usize(..ORDERS);
        // An old revision that comes again is what Kafka's compaction would keep.
        let is_late = self.revisions[id] > 1 && self.rng.u8(..8) == 0;
        self.revisions[id] += usize::from(!is_late);
        let rev = self.revisions[id] - usize::from(is_late);
        let status = if (id + rev).is_multiple_of(17) { "cancelled" } else { STATUSES[(rev - 1) % STATUSES.len()] };
        let (customer, id) = (customer(id), 1000 + id);
        (Value::Null, format!(r#"{{"id":{id},"rev":{rev},"status":"{status}","customer":"{customer}"}}"#).into())
    }

    fn session(&mut self) -> (Value, Value) {
        let number = self.beats / 2 + self.rng.usize(..30);
        let session = format!("session-{number}");
        (json!(session), json!({"customer": customer(number), "page": self.rng.choice(PAGES)}))
    }

    fn click(&mut self) -> (Value, Value) {
        (Value::Null, json!({"page": self.rng.choice(PAGES), "x": self.rng.u16(..1280), "y": self.rng.u16(..800)}))
    }
}

fn customer(number: usize) -> String {
    format!("customer-{}", number % CUSTOMERS)
}

/// What to `PUT`, in order.
fn fittings() -> [(&'static str, Value); 7] {
    let script = json!({
        "key": "value.id",
        "version": "value.rev",
        "tombstone": "value.status == 'cancelled'",
        "subject": "value.customer",
    });
    let fields = json!({"subject": "/customer", "expire_at": {"record": "timestamp", "plus": "20s"}});
    let compacted =
        |policy: &str| json!({"cleanup.policy": "compact", "weir.policy": policy, "delete.retention.ms": "30s"});
    [
        ("/policies/newest-order", script),
        ("/policies/recent-sessions", json!({"plugin": "json-fields", "config": fields})),
        ("/topics/orders", json!({"config": compacted("newest-order")})),
        ("/topics/sessions", json!({"partitions": 2, "config": compacted("recent-sessions")})),
        ("/topics/clicks", json!({"config": {"cleanup.policy": "delete", "retention.ms": "30s"}})),
        ("/topics/orders/holds/customer-3", json!({})),
        ("/groups/billing/offsets", json!({"offsets": [{"topic": "orders", "partition": 0, "offset": 0}]})),
    ]
}
