/** Looking at records and at the broker in the console, also while things fail. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import {
  go,
  localCluster,
  MANUAL,
  PHONE,
  picture,
  POLICY,
  press,
  region,
  row,
  serve,
  shows,
  type,
  visit,
  withOrders,
} from "./harness.js";

const { Kafka, logLevel, Partitioners } = createRequire(new URL("../peers/node/", import.meta.url))("kafkajs");

function offsetsShown(page) {
  return page.locator(".records tbody td:first-child").allInnerTexts();
}

test("a large value shows whole, as JSON, as hex and as a download, and an escape is not taken for text", async (t) => {
  const broker = await serve(t, `${MANUAL}[topics.t]`);
  const large = JSON.stringify({ padding: "-".repeat(50_000), last: 1 }).replace(":1}", ":12345678901234567890}");
  await broker.call("POST /topics/t/records", { records: [{ value: large }, { value: "\n\\u{a}" }] });
  const page = await visit(t, broker, "topics/t/records");
  await press(page, "Explain offset 0");
  const value = page.getByRole("group", { name: "Value" });
  assert.equal(await value.locator("pre").textContent(), large);
  await press(value, "JSON");
  await shows(value, '"last": 12345678901234567890');
  await press(value, "Hex");
  await shows(value, "00000 7b 22 70");
  const [download] = await Promise.all([page.waitForEvent("download"), press(value, "Download")]);
  assert.equal(readFileSync(await download.path(), "utf8"), large);

  await press(page, "Explain offset 1");
  assert.deepEqual(
    [await value.locator("pre").textContent(), await value.locator(".escape").textContent()],
    ["\\u{a}\\u{a}", "\\u{a}"],
  );
  await picture(page, "value");
});

test("stepping through large values skips none, in either direction", async (t) => {
  const broker = await serve(t, `${MANUAL}[topics.t]`);
  for (let tens = 0; tens < 7; tens++) {
    await broker.call("POST /topics/t/records", { records: Array(10).fill({ value: "-".repeat(100_000) }) });
  }
  const page = await visit(t, broker, "topics/t/records?offset=60");
  await shows(page, "Offsets 60 up to");
  await press(page, "Earlier");
  await shows(page, "Offsets 10 up to 60");
  assert.deepEqual(
    await offsetsShown(page),
    Array.from({ length: 50 }, (_, index) => String(10 + index)),
  );
  await press(page, "Later");
  await shows(page, "Offsets 60 up to");
});

test("one search and one tail cover all partitions, and the tail outlasts a restart and says when it stops", async (t) => {
  const broker = await serve(t, `${MANUAL}topics.t.partitions = 12`);
  const records = Array.from({ length: 120 }, (_, minute) => ({
    value: `at ${minute}`,
    partition: (5 * minute) % 12,
    timestamp: Date.UTC(2020, 0, 1, 0, minute),
  }));
  await broker.call("POST /topics/t/records", { records });
  const page = await visit(t, broker, "topics/t/records");
  await type(page, "Time", "2020-01-01 01:00");
  await press(page, "Go");
  await shows(page, "since 2020-01-01 01:00:00");
  const values = () => page.locator(".records tbody td:last-child").allInnerTexts();
  const first = await values();
  await picture(page, "all-partitions");
  await press(page, "Later");
  await shows(page, "Page 2 of");
  assert.deepEqual(
    [...first, ...(await values())],
    records.slice(60).map((it) => it.value),
  );

  await press(page, "Live tail");
  await shows(page, "Following the log");
  await broker.stop();
  await shows(page, "Interrupted.");
  await broker.startAgain();
  await broker.call("POST /topics/t/records", { records: [{ value: "fresh", partition: 7 }] });
  assert.equal((await row(page, "fresh"))[0], "7:10");
  await press(page, "Live tail");
  await shows(page, "The live tail has stopped.");
});

test("a gap links to its run, however many came since", async (t) => {
  const broker = await withOrders(t);
  for (let runs = 0; runs < 8; runs++) await broker.call("POST /topics/t/clean");
  const page = await visit(t, broker, "topics/t/records?offset=1&explain=1");
  await go(page, "See run 1");
  assert.equal((await row(region(page, "Runs"), "superseded"))[0], "1");
  await go(page, "Show all 8 runs");
  await row(region(page, "Runs"), /^8/);
});

test("unjudged records are counted over all partitions, and each cause has its partition", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PATCH /topics/t", { partitions: 3 });
  const records = [2, 200, 300].flatMap((count, partition) =>
    Array(count).fill({ key: "k", value: "not JSON", partition }),
  );
  await broker.call("POST /topics/t/records", { records });
  await broker.call("POST /topics/t/clean");
  const page = await visit(t, broker);
  await shows(page, "502 unjudged records");
  await go(page, "t");
  for (const said of ["failed on 502 records in all", /^Partition 0: 2 /, /^Partition 2: 300 /])
    await shows(page, said);
  assert.doesNotMatch(await page.locator("main").innerText(), /`weir /);
});

test("what a stalled broker last said is marked as old, and a page that was opened offline recovers", async (t) => {
  const broker = await withOrders(t);
  const page = await visit(t, broker, "cluster");
  await shows(page, "none is in trouble");
  process.kill(broker.pid, "SIGSTOP");
  await shows(page, "may be out of date");
  await shows(page, "the broker does not answer");
  await picture(page, "stale");
  process.kill(broker.pid, "SIGCONT");
  await page.getByText("may be out of date").waitFor({ state: "detached", timeout: 8000 });

  await page.context().setOffline(true);
  await page.goto(`${broker.url}/#/topics/t/policy`);
  await shows(page, "Trying again…");
  await page.context().setOffline(false);
  assert.equal(await page.getByLabel("key", { exact: true }).inputValue(), "value.id");
});

test("a record is written with a schema, shows decoded, and leads to that schema", async (t) => {
  const broker = await serve(t, `${MANUAL}[topics.t]`);
  const schema = JSON.stringify({ type: "record", name: "Order", fields: [{ name: "id", type: "long" }] });
  await fetch(`${broker.url}/registry/subjects/t-value/versions`, { method: "POST", body: JSON.stringify({ schema }) });
  const page = await visit(t, broker, "topics/t/produce");
  await type(page, "Value", '{"id": 21}');
  await type(page, "Headers", "from: the: console");
  await press(page, "Produce");
  await go(page, "offset 0 of partition 0");
  const value = page.getByRole("group", { name: "Value" });
  await shows(value, '{"id":21}');
  await shows(page, "from: the: console");
  await press(value, "Hex");
  await shows(value, /^00000 00( ..){4} 2a /);
  await value.getByRole("link").click();
  await shows(page, '"name": "Order"');
  await go(page, "Schemas");
  await go(page, "t-value");
  await shows(page, "AVRO, with the id");
  await picture(page, "schema");
});

test("an open transaction shows with the partitions that wait for it, through any broker", async (t) => {
  const cluster = await localCluster(t);
  if (!cluster) return t.skip("it needs etcd");
  await cluster.call("PUT /topics/t", { partitions: 1 });
  const { brokers } = await cluster.call("GET /cluster");
  const kafka = new Kafka({ brokers: brokers.map((it) => it.kafka), logLevel: logLevel.NOTHING });
  const producer = kafka.producer({ transactionalId: "billing-1", createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  const transaction = await producer.transaction();
  await transaction.send({ topic: "t", messages: [{ value: "a" }, { value: "b" }] });
  let page;
  for (const url of cluster.said.match(/http:\/\/[\d.]+:808\d/g).slice(0, 3)) {
    page = await visit(t, { url }, "transactions");
    assert.deepEqual((await row(page, "billing-1")).map((it) => it.trim()).toSpliced(2, 2), [
      "billing-1",
      "open",
      "t-0",
    ]);
  }
  assert.deepEqual(await row(region(page, "Partitions that wait"), /^t/), ["t", "0", "0", "2"]);
  await picture(page, "transactions");
  await transaction.commit();
  await producer.disconnect();
  await shows(region(page, "Open transactions"), "There are none.");
});

test("at a phone's width no page has anything off the screen", async (t) => {
  const broker = await withOrders(t);
  await broker.call("POST /topics/t/erasures", { subject: "c" });
  await broker.call("PUT /policies/p", { ...POLICY, keep_versions: "2" });
  await broker.call("POST /topics/t/clean");
  await broker.call("PUT /groups/g/offsets", { offsets: [{ topic: "t", partition: 0, offset: 1 }] });
  const page = await visit(t, broker, "", PHONE);
  const tabs = ["", "records?explain=0", "key?key_base64=YQ==", "produce", "policy", "settings", "orders"];
  for (const place of [
    "topics",
    "policies",
    "policies/p",
    "subjects",
    "groups",
    "cluster",
    ...tabs.map((it) => `topics/t/${it}`),
  ]) {
    await page.goto(`${broker.url}/#/${place}`);
    await page.reload({ waitUntil: "networkidle" });
    await page.getByRole("heading", { level: 1 }).waitFor();
    const cut = await page.$$eval("body *", (all) =>
      all
        .filter((it) => it.checkVisibility() && it.getBoundingClientRect().right > innerWidth)
        .map((it) => it.textContent),
    );
    assert.deepEqual(cut, [], place);
    await picture(page, `phone-${place.split("?")[0].replaceAll("/", "-")}`);
  }
});
