/** Changing topics and policies in the console, and taking that back. */

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import {
  applyPolicy,
  dialog,
  go,
  localCluster,
  MANUAL,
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

async function produce(page, value) {
  await type(page, "Value", JSON.stringify(value));
  await press(page, "Produce");
  await shows(page, "Written at");
}

async function approve(page) {
  await press(page, "Review and approve…");
  await press(page, "Approve and clean");
  await shows(page, "Cleaned:");
}

/** A new user's first hour, with nothing but the console. */
async function firstHour(t, broker) {
  const page = await visit(t, broker);
  await page.getByText("New topic").click();
  await type(page, "Name", "plain");
  await type(page, "Partitions", "1");
  await press(page, "Create");
  await go(page, "Produce");
  for (const [id, rev] of ["a2", "a1", "b1"]) await produce(page, { id, rev: Number(rev) });

  await go(page, "Policy");
  await type(page, "key", "value.id");
  await type(page, "version", "value.rev");
  await shows(region(page, "Sample records"), "version 2");
  await press(page, "Preview");
  await press(page, "Preview with compact");
  assert.deepEqual(await row(page, "Removed"), ["Removed", "0", "1"]);
  await picture(page, "first-policy");
  await applyPolicy(page);
  await shows(page, "Nothing goes until");
  await go(page, "Key");
  await type(page, "Key", "a");
  await press(page, "Look up");
  await shows(page.getByRole("group", { name: "A lookup gives" }), '"rev":2');
  assert.deepEqual((await row(page, "dead")).slice(0, 3), ["0:1", "1", "dead"]);
  await picture(page, "key");
  await approve(page);
  await press(page, "Make final…");
  await press(dialog(page), "Make final");
  await shows(page, "The change is final.");

  await go(page, "Policy");
  await type(page, "expire_at", "timestamp");
  await applyPolicy(page);
  await press(page, "Review and approve…");
  for (const said of ['expire_at = "timestamp"', "arrive after this dry run count too", "undo this for 1 hour"]) {
    await shows(dialog(page), said);
  }
  await press(page, "Approve and clean");
  await shows(page, "Cleaned: 2 removed");
  await press(page, "Undo…");
  await shows(dialog(page), "brings back 2 records");
  await picture(page, "undo");
  await press(dialog(page), "Undo");
  await shows(page, "Undone: 2 records restored.");
  assert.deepEqual(await broker.offsets("plain"), [0, 2]);
  assert.equal(await page.getByLabel("expire_at", { exact: true }).inputValue(), "");

  await go(page, "Compare revisions");
  assert.deepEqual(
    (await row(page, "expire_at")).slice(1).map((it) => it.trim()),
    ["timestamp", "not set"],
  );
  await picture(page, "revisions");
}

test("a plain topic gets its first policy, a key is looked up, and a wrong policy is undone", async (t) => {
  await firstHour(t, await serve(t, MANUAL));
});

test("the same works in a cluster", async (t) => {
  const cluster = await localCluster(t);
  if (!cluster) return t.skip("it needs etcd");
  await firstHour(t, cluster);
});

test("writing a record says so if the policy fails on it, or has it dead already", async (t) => {
  const page = await visit(t, await withOrders(t), "topics/t/produce");
  await produce(page, { id: "new", rev: 2 });
  await produce(page, { id: "new", rev: 1 });
  await shows(page, "This record is dead");
  await produce(page, { id: "new", rev: "soon" });
  await shows(page, "This record is unjudged");
  await picture(page, "produce");
});

test("of two who apply at once the later is refused, whichever way the first came, and can go on", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PATCH /topics/t", { config: { "weir.cleaner.mode": "auto" } });
  await broker.call("PUT /policies/q", POLICY);
  const page = await visit(t, broker, "topics/t/policy");
  await type(page, "keep_versions", "2");
  const theirs = { ...POLICY, keep_until: "forever" };
  for (const meanwhile of [
    () => broker.call("PUT /policies/p", theirs),
    () => broker.call("PATCH /topics/t", { config: { "weir.policy": "q" } }),
  ]) {
    await press(page, "Preview");
    await press(page, "Apply");
    await dialog(page).waitFor();
    await meanwhile();
    await press(dialog(page), "Apply");
    await shows(page, "Your edit was not applied");
    assert.deepEqual(await broker.call("GET /policies/p"), theirs);
    await press(page, "Go on with my edit");
    await shows(page, "This is your edit");
  }
  await type(page, "Name", "q");
  await applyPolicy(page);
  assert.deepEqual(await broker.call("GET /policies/q"), { ...POLICY, keep_versions: "2" });
});

test("a policy never runs under a cleanup.policy that was meant for its successor", async (t) => {
  const broker = await serve(t, "log.cleaner.backoff.ms = 10\nlog.cleaner.min.cleanable.ratio = 0");
  await broker.call("PUT /policies/p", { subject: "key" });
  await broker.call("PUT /topics/t", {
    config: { "cleanup.policy": "delete", "retention.ms": -1, "weir.policy": "p" },
  });
  await broker.call("POST /topics/t/records", { records: [1, 2].map((id) => ({ key: "k", value: { id } })) });
  const page = await visit(t, broker, "topics/t/policy");
  await type(page, "key", "value.id");
  await page.getByLabel("cleanup.policy").selectOption("compact");
  await applyPolicy(page);
  const topic = await broker.call("GET /topics/t");
  assert.deepEqual([topic.config["weir.policy"], topic.partition_states[0].cleaner.state], ["p-2", "waiting"]);
  assert.deepEqual(await broker.call("GET /policies/p"), { subject: "key" });
});

test("a policy can be taken off and deleted, and one that the file gives is only tried", async (t) => {
  const broker = await withOrders(
    t,
    "[policies.f]\nkey = 'value.id'\n[topics.fixed]\ncleanup.policy = 'compact'\nweir.policy = 'f'",
  );
  const page = await visit(t, broker, "topics/t/policy");
  await press(page, "Take off this topic…");
  await press(dialog(page), "Change");
  await shows(page, "The topic has no policy now.");
  await go(page, "Policies");
  await press(page, "Delete p");
  await press(dialog(page), "Delete");
  await shows(page, "Deleted the policy p.");

  await go(page, "fixed");
  await type(page, "version", "value.rev");
  await press(page, "Preview");
  await shows(region(page, "Dry run"), 'version = "value.rev"');
  assert.equal(await page.getByRole("button", { name: "Apply" }).count(), 0);
  assert.deepEqual(
    (await broker.call("GET /policies")).policies.map((it) => it.name),
    ["f"],
  );
});

test("the editor offers every recipe, keeps an edit, and gives errors in the page's terms", async (t) => {
  const broker = await withOrders(t);
  const page = await visit(t, broker, "topics/t/policy");
  await page.getByLabel("Start from").selectOption("recipe last-n");
  const offered = await page.$$eval("optgroup[label=Recipes] option", (all) => all.map((it) => it.value));
  assert.deepEqual(
    offered,
    readdirSync("config/recipes")
      .map((file) => `recipe ${file.replace(".toml", "")}`)
      .sort(),
  );
  await shows(region(page, "Sample records"), "keep_versions 3");
  await type(page, "key", "value.id +");
  await shows(page.locator("#key-error"), "the expression ends too early");

  await go(page, "Records");
  await shows(page, "The log runs from");
  await go(page, "Policy");
  assert.equal(await page.getByLabel("key", { exact: true }).inputValue(), "value.id +");
  await type(page, "key", "value.missing");
  await shows(region(page, "Sample records").getByRole("alert"), "missing");

  await page.getByLabel("Kind").selectOption("json-fields");
  await type(page, "config", '{"key": "id"}');
  await shows(page.locator("#config-error"), '{ "constant": "id" }');
  await type(page, "config", '{key = "/id"}');
  await shows(page.locator("#config-error"), 'as in { "key": "/id" }');
  await press(page, "Discard");
  await shows(page, "discarded");
  assert.equal(await page.getByLabel("key", { exact: true }).inputValue(), "value.id");
});

test("a recipe brings its own retention, and replaces what is typed only if asked to", async (t) => {
  const broker = await serve(t, MANUAL);
  await broker.call("PUT /topics/t");
  await broker.call("POST /topics/t/records", {
    records: [{ value: { customer: 1 }, timestamp: Date.now() - 864_000_000 }],
  });
  const page = await visit(t, broker, "topics/t/policy");
  await type(page, "subject", "key");
  await page.getByLabel("Start from").selectOption("recipe hold");
  await press(dialog(page), "Replace");
  await shows(region(page, "Sample records"), "subject 1");
  await press(page, "Preview");
  assert.deepEqual(await row(page, "Removed"), ["Removed", "1", "0"]);
  await press(page, "Apply");
  await shows(dialog(page), "retention.ms = 2592000000 (30 days)");
});

test("a change of settings is previewed, and does not overwrite another's", async (t) => {
  const broker = await serve(t, `${MANUAL}topics.t.segment.bytes = 4096`);
  await broker.call("POST /topics/t/records", {
    records: [1, 2].map((value) => ({ value, timestamp: Date.now() - 7_200_000 })),
  });
  const page = await visit(t, broker, "topics/t/settings");
  assert.match((await row(page, "segment.bytes"))[1], /4.0 KiB\s+set by the file/);
  await type(page, "retention.ms", "soon");
  await press(page, "Preview…");
  await shows(page.getByRole("alert"), "retention.ms is");
  await type(page, "retention.ms", "1h");
  await press(page, "Preview…");
  assert.deepEqual(await row(dialog(page), "Removed"), ["Removed", "0", "2"]);
  await picture(page, "settings");
  await broker.call("PATCH /topics/t", { config: { "retention.ms": -1 } });
  await press(dialog(page), "Change");
  await shows(page, "Nothing was changed");
  assert.equal((await broker.call("GET /topics/t")).config["retention.ms"], "-1");
  await press(page, "Preview…");
  await press(dialog(page), "Change");
  await shows(page, "The settings are changed.");
  assert.equal((await row(page, /^retention.ms/))[1], "1 hour");
});

test("a change of settings says when it needs no approval, and fails if the policy is edited meanwhile", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PUT /policies/twin", POLICY);
  const page = await visit(t, broker, "topics/t/settings");
  await type(page, "weir.policy", "twin");
  await press(page, "Preview…");
  await shows(dialog(page), "with no further approval");
  await broker.call("PUT /policies/twin", { expire_at: "timestamp" });
  await press(dialog(page), "Change");
  await shows(page, "Nothing was changed");
  await press(page, "Preview…");
  await shows(dialog(page), "waits for approval");
  assert.equal((await broker.call("GET /topics/t")).config["weir.policy"], "p");
});

test("making a change final does not reach a later one, and an erasure warns of what is kept for an undo", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PATCH /topics/t", { config: { "delete.retention.ms": 5 } });
  const page = await visit(t, broker, "topics/t/orders");
  await press(page, "Make final…");
  await dialog(page).waitFor();
  await broker.call("PUT /policies/p", { ...POLICY, expire_at: "timestamp" });
  await broker.call("POST /topics/t/clean");
  await press(dialog(page), "Make final");
  await shows(page, "nothing was done");
  assert.equal((await broker.call("GET /topics/t/undo")).records, 6);
  await type(page, "Subject to erase", "a");
  await press(page, "Erase…");
  await shows(dialog(page), "kept for an undo are not counted");
});

test("an order first shows whose records it reaches, in one topic or many", async (t) => {
  const broker = await serve(
    t,
    `${MANUAL}[policies.p]\nsubject = 'string(value_bytes)'\n[topics.'shop.*']\ncleanup.policy = 'compact'\nweir.policy = 'p'\n[topics.'shop.a']\n[topics.'shop.b']\n[topics.plain]`,
  );
  for (const topic of ["shop.a", "shop.b"]) {
    await broker.call(`POST /topics/${topic}/records`, {
      records: ["ann", "bob", "cy"].map((value) => ({ key: "k", value })),
    });
  }
  const page = await visit(t, broker, "topics/shop.a/orders");
  await type(page, "Subject to hold", "Bob");
  await press(page, "Hold…");
  await shows(dialog(page), "No record in the log has the subject “Bob”");
  await dialog(page).getByRole("button", { name: "Hold anyway" }).waitFor();
  await press(page, "Cancel");

  await go(page, "Subjects");
  await type(page, "Subject", "cy");
  await press(page, "Hold…");
  await press(dialog(page), "Hold");
  await shows(page, "“cy” is held in shop.b");
  await shows(page, "not covered in plain");
  await type(page, "Subject", "bob");
  await press(page, "Erase…");
  for (const said of ["2 records of “bob”", "written later stay", /2 outranked records.*subjects: “ann” $/])
    await shows(dialog(page), said);
  await picture(page, "erasure");
  await press(dialog(page), "Erase");
  await row(page, /^1complete/);
  assert.deepEqual([await broker.offsets("shop.a"), await broker.offsets("shop.b")], [[2], [2]]);
});
