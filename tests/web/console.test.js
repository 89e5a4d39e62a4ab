/** The console, used as a person would, against a real broker. */

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  demo,
  dialog,
  go,
  hashed,
  localCluster,
  MANUAL,
  picture,
  POLICY,
  press,
  region,
  row,
  serve,
  shows,
  visit,
  withOrders,
} from "./harness.js";

test("in the demo one can change a policy, preview and approve it, and learn why a record went", async (t) => {
  const broker = await demo(t);
  const page = await visit(t, broker);
  assert.equal((await row(page, "sessions"))[5], "recent-sessions");
  await picture(page, "topics");
  await page.getByRole("link", { name: "orders", exact: true }).click();
  await shows(page, /[1-9]\d* dead, but held/);
  await shows(page, /removed by \d+ recent/);
  await picture(page, "cleaning");

  await page.getByRole("link", { name: "Policy", exact: true }).click();
  await page.getByLabel("expire_at", { exact: true }).fill(broker.said.match(/value\.status.*/)[0]);
  await press(page, "Preview");
  const [, current, edited] = await row(region(page, "Dry run"), "expired");
  assert.ok(current === "0" && Number(edited) > 0, `${current} and ${edited}`);
  await picture(page, "policy");
  await press(page, "Apply");
  await press(page, "Review and approve…");
  await row(page.getByRole("dialog"), "expired");
  await picture(page, "approval");
  await press(page, "Approve and clean");
  await shows(page, /Cleaned: \d+ removed/);

  await page.getByRole("link", { name: "Records", exact: true }).click();
  await shows(page, "The log runs from");
  const { runs } = await broker.call("GET /topics/orders/runs");
  const { id, samples } = runs.find((run) => run.trigger === "request");
  const { offset } = samples.find((sample) => sample.reason === "expired");
  await page.getByLabel("Offset or time").fill(String(offset));
  await press(page, "Go");
  await shows(page, `Offsets ${offset} up to`);
  await page.getByRole("button", { name: new RegExp(`without a record: ${offset}\\b`) }).click();
  await shows(region(page, "Why?"), `Run ${id} removed it because its expire_at has come.`);
  await picture(page, "records");

  await page.getByRole("link", { name: "Groups" }).click();
  assert.ok(Number((await row(page, "orders"))[4].replace(",", "")) > 0, "billing has no lag");
  await shows(page, "billing");
  await page.getByRole("link", { name: "Cluster" }).click();
  await shows(page, "This is a single broker");
});

test("the cluster's page shows a broker that has died, and the partitions that miss it", async (t) => {
  const cluster = await localCluster(t);
  if (!cluster) return t.skip("it needs etcd");
  await cluster.call("PUT /topics/orders", { partitions: 3 });
  const page = await visit(t, cluster, "cluster");
  await shows(page, "9 partitions, and none is in trouble");
  process.kill(Number(cluster.said.match(/:9094 +(\d+)/)[1]), "SIGKILL");
  await shows(region(page, "Partitions"), "under-replicated");
  await region(page, "Brokers").getByText("down").waitFor();
  assert.equal((await row(page, "down"))[0], "3");
  assert.equal((await row(page, "under-replicated"))[5], "1, 2");
  await picture(page, "cluster");
});

test("an error shows under its field, and nothing changes before it is applied and approved", async (t) => {
  const broker = await withOrders(t);
  const page = await visit(t, broker, "topics/t/policy");
  const [version, apply] = [page.getByLabel("version", { exact: true }), page.getByRole("button", { name: "Apply" })];
  await version.fill("valeu.rev");
  await press(page, "Preview");
  await shows(page.locator("#version-error"), "valeu");
  assert.ok(await apply.isDisabled());
  await picture(page, "error");

  await version.fill("-value.rev");
  await page.getByLabel("keep_versions").fill("2");
  await press(page, "Preview");
  assert.deepEqual(await row(page, "Removed"), ["Removed", "3", "1"]);
  await page.getByLabel("keep_versions").fill("");
  assert.ok(await apply.isDisabled(), "the preview is of other text");
  assert.deepEqual(await broker.call("GET /policies/p"), POLICY);

  await press(page, "Preview");
  await apply.click();
  await press(page, "Review and approve…");
  await press(page, "Cancel");
  assert.equal((await broker.offsets("t")).length, 6);

  await press(page, "Review and approve…");
  await page.getByRole("dialog").waitFor();
  await broker.call("PUT /policies/p", { expire_at: "timestamp" });
  await press(page, "Approve and clean");
  await shows(page, "changed since that dry run");
  assert.equal((await broker.offsets("t")).length, 6);
});

test("applying says which topics will lose records unasked, and never undoes another's edit", async (t) => {
  const broker = await withOrders(t);
  const config = { "cleanup.policy": "compact", "weir.policy": "p" };
  await broker.call("PUT /topics/empty", { config });
  await broker.call("PUT /topics/hasty", { config: { ...config, "weir.cleaner.mode": "auto" } });
  await broker.call("POST /topics/hasty/records", { records: [{ value: { id: "a", rev: 1 } }] });
  const page = await visit(t, broker, "topics/t/policy");
  await page.getByLabel("expire_at", { exact: true }).fill("timestamp");
  await press(page, "Preview");
  await press(page, "Apply");
  await shows(page.getByRole("dialog"), "no further approval from empty, hasty:");
  await press(page, "Cancel");
  assert.deepEqual(await broker.call("GET /policies/p"), POLICY);

  await broker.call("PUT /policies/p", { ...POLICY, keep_until: "forever" });
  await press(page, "Apply");
  await shows(page, "someone else has changed");
  assert.deepEqual(await broker.call("GET /policies/p"), { ...POLICY, keep_until: "forever" });
});

test("a topic with no settings of its own can be given a policy, and then another", async (t) => {
  const broker = await serve(t, MANUAL);
  await broker.call("PUT /topics/t");
  await broker.call("POST /topics/t/records", { records: [{ value: "v" }] });
  const page = await visit(t, broker, "topics/t/policy");
  for (const expiry of ["timestamp", "forever"]) {
    await page.getByLabel("expire_at", { exact: true }).fill(expiry);
    await press(page, "Preview");
    await press(page, "Apply");
    if (expiry === "timestamp") await press(page.getByRole("dialog"), "Apply");
    await shows(page, "Applied the policy");
    assert.deepEqual(await broker.call("GET /policies/t"), { expire_at: expiry });
  }
  const { config } = await broker.call("GET /topics/t");
  assert.deepEqual(config, { "cleanup.policy": "delete", "retention.ms": "604800000", "weir.policy": "t" });
});

test("stepping back over a long gap skips no record, and a narrow window shows the answer", async (t) => {
  const broker = await serve(t, `${MANUAL}topics.t.cleanup.policy = 'compact'`);
  const records = Array.from({ length: 2001 }, (_, offset) => ({ key: Math.min(offset, 1000), value: "v" }));
  await broker.call("POST /topics/t/records", { records });
  await broker.call("POST /topics/t/clean");
  const page = await visit(t, broker, "topics/t/records?offset=2000", { viewport: { width: 400, height: 800 } });
  await shows(page, "Offsets 2000 up to");
  await press(page, "Earlier");
  await shows(page, "Offsets 950 up to");
  await press(page, "Explain offset 950");
  await shows(page, "Nothing supersedes");
  assert.ok((await page.getByText("Nothing supersedes").boundingBox()).y < 800);
  await picture(page, "narrow");
});

test("blocked and waiting topics come first, with their cause", async (t) => {
  const broker = await withOrders(t, "[topics.a]\n[policies.lost]\nplugin = 'lost.wasm'\n" + LOST);
  await broker.call("PUT /policies/p", { key: "value.id" });
  const page = await visit(t, broker, "", { colorScheme: "dark" });
  assert.match((await row(page, "blocked"))[6], /lost\.wasm/);
  assert.equal((await row(page, "waiting"))[2], "6");
  assert.deepEqual(await page.locator("tbody td:first-child").allInnerTexts(), ["z", "t", "a"]);
  await picture(page, "topics-dark");
  await page.getByRole("link", { name: "z", exact: true }).click();
  await shows(region(page, "Segments"), "lost.wasm");
  await broker.stop();
  await shows(page, "the broker does not answer");
});

const LOST = "[topics.z]\ncleanup.policy = 'compact'\nweir.policy = 'lost'\n";

test("segments are as wide as they are large, and split by fate", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PUT /topics/t/holds/a");
  await broker.call("POST /topics/t/clean");
  const value = { id: "c", rev: 2, padding: "-".repeat(500) };
  await broker.call("POST /topics/t/records", { records: [{ value }] });
  const page = await visit(t, broker, "topics/t");
  await shows(page, "2 dead, but held");
  const sizes = (selector, side) => page.$$eval(selector, (all, side) => all.map((it) => it[side]), side);
  const { segments } = await broker.call("GET /topics/t/partitions/0/segments");
  const [first, second] = await sizes(".segment", "offsetWidth");
  assert.ok(Math.abs(first / second - segments[0].bytes / segments[1].bytes) < 0.02);
  const [live, held, dead] = await sizes(".segment:first-child .fill", "offsetHeight");
  assert.deepEqual([live / dead, held / dead].map(Math.round), [2, 2]);
  await page.getByRole("link", { name: "0:3" }).click();
  await shows(region(page, "Why?"), "Offset 3 removed");
});

test("the browser shows gaps, seeks by offset and time, and follows the log", async (t) => {
  const broker = await withOrders(t);
  await broker.call("POST /topics/t/clean");
  const page = await visit(t, broker, "topics/t/records", { colorScheme: "dark" });
  await press(page, "3 offsets without a record: 1 to 3");
  await page.getByLabel("Offset in this gap").fill("2");
  await shows(region(page, "Why?"), "Offset 2 removed");
  await shows(page, "other records of its key outrank it");
  await press(page, "Explain offset 4");
  await shows(page, "Nothing supersedes");
  await picture(page, "records-dark");

  for (const [typed, said] of [
    ["5", "Offsets 5 up to 6"],
    ["2020-01-01 00:02", "Offsets 4 up to 6"],
    ["soon", "give an offset, or a time"],
    ["99", "offset 99"],
  ]) {
    await page.getByLabel("Offset or time").fill(typed);
    await press(page, "Go");
    await shows(page, said);
  }
  await press(page, "Live tail");
  await shows(page, "Following the log");
  await broker.call("POST /topics/t/records", { records: [{ value: { id: "fresh", rev: 1 } }] });
  assert.equal((await row(page, "fresh"))[0], "6");
});

test("an erasure waits for a hold, and its receipt says so", async (t) => {
  const broker = await withOrders(t);
  const page = await visit(t, broker, "topics/t/orders");
  await page.getByLabel("Subject to hold").fill("a");
  await press(page, "Hold…");
  await press(dialog(page), "Hold");
  await row(region(page, "Holds"), "Release");
  await page.getByLabel("Subject to erase").fill("a");
  await press(page, "Erase…");
  await shows(dialog(page), "under a hold in t.");
  await press(page, "Erase");
  assert.equal((await row(page, /pending.*hold/))[4], "3");
  await picture(page, "orders");
  await press(page, "Release a");
  await press(page, "Release");
  assert.equal((await row(page, /^1complete/))[2], "3");
  assert.ok((await broker.offsets("t")).every((offset) => offset > 2));
});

test("keys, values, headers, subjects and names stay text", async (t) => {
  const markup = `<img src=x onerror=alert(1)></td>"'&amp;/?#%41`;
  const broker = await withOrders(t);
  const records = [
    { key: markup, value: { id: markup, rev: 1 }, headers: [{ key: markup, value: markup }] },
    { key: "a\u202eb\u001b\u{e0041}❤️", value_base64: "/w==" },
  ];
  await broker.call("POST /topics/t/records", { records });
  const offsets = [{ topic: "t", partition: 0, offset: 3 }];
  await broker.call(`PUT /groups/${encodeURIComponent(markup)}/offsets`, { offsets });

  const page = await visit(t, broker, "topics/t/records");
  assert.equal((await row(page, "onerror"))[2], markup);
  assert.deepEqual((await row(page, "base64")).slice(2), ["a\\u{202e}b\\u{1b}\\u{e0041}❤️", "base64 /w=="]);
  await press(page, "Explain offset 6");
  await shows(region(page, "Why?"), `${markup}: ${markup}`);
  await page.getByRole("link", { name: "Holds and erasures" }).click();
  await page.getByLabel("Subject to hold").fill(markup);
  await press(page, "Hold…");
  await press(dialog(page), "Hold");
  assert.equal((await row(page, "onerror"))[0], `“${markup}”`);
  assert.equal((await broker.call("GET /topics/t/holds")).holds[0].subject, markup);
  await page.getByRole("link", { name: "Groups" }).click();
  await page.getByRole("heading", { name: markup }).waitFor();
  assert.equal((await row(page, "t0"))[4], "5");
  await page.goto(`${broker.url}/#/topics/${encodeURIComponent(markup)}`);
  await shows(page.getByRole("alert"), "<img src=x");
  assert.equal(await page.locator("main img").count(), 0);
});

test("the keyboard alone can clean a topic and ask about a gap", async (t) => {
  const broker = await withOrders(t);
  const page = await visit(t, broker);
  const choose = async (name) => {
    await shows(page, name);
    for (let presses = 0; !name.test(await page.evaluate(() => document.activeElement.innerText)); presses++) {
      assert.ok(presses < 40, `Tab never reaches ${name}`);
      await page.keyboard.press("Tab");
    }
    assert.notEqual(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "none");
    await page.keyboard.press("Enter");
  };
  for (const name of [/^t$/, /^Clean now…$/, /^Approve and clean$/]) await choose(name);
  await shows(page, "Cleaned: 3 removed");
  for (const name of [/^Records$/, /^3 offsets without a record: 1 to 3$/]) await choose(name);
  await shows(page, "Run 1 removed it");
});

test("it asks for a login, and shows and does only what the user may", async (t) => {
  const secret = "sésame";
  const user = (name, right) => `[users.${name}]\nsecret = '${hashed(secret)}'\n${right}\n`;
  const root = { authorization: `Basic ${Buffer.from(`root:${secret}`).toString("base64")}` };
  const broker = await withOrders(
    t,
    `[topics.other]\n${user("root", "admin = ['*']")}${user("ann", "read = ['t']")}`,
    root,
  );
  const page = await visit(t, broker);
  await page.getByLabel("User").fill("ann");
  await page.getByLabel("Secret").fill("guess");
  await press(page, "Log in");
  await page.getByRole("alert").waitFor();
  await page.getByLabel("Secret").fill(secret);
  await press(page, "Log in");
  await row(page, "compact");
  assert.deepEqual(await page.locator("tbody td:first-child").allInnerTexts(), ["t"]);

  await page.getByRole("link", { name: "t", exact: true }).click();
  await shows(page, "3 dead");
  assert.deepEqual(await page.locator("main button").allInnerTexts(), []);
  assert.deepEqual(await page.locator(".tabs a").allInnerTexts(), ["Cleaning", "Records", "Key", "Settings"]);
  for (const name of await page.locator(".tabs a, header nav a").allInnerTexts()) {
    await page.goto(`${broker.url}/#/topics/t`);
    await go(page, name);
    await page.waitForFunction(() => !document.querySelector("main").innerText.includes("Loading…"));
    assert.deepEqual(await page.getByRole("alert").allInnerTexts(), [], name);
    assert.equal(await page.getByRole("button", { name: /…|Create/ }).count(), 0, name);
  }
  assert.equal(await page.evaluate(() => localStorage.length + sessionStorage.length + document.cookie.length), 0);
  await press(page, "Log out");
  await page.getByLabel("Secret").waitFor();
});

test("text stands out from its ground, in light and in dark", async (t) => {
  const broker = await withOrders(t);
  await broker.call("PUT /policies/p", { key: "value.id" });
  const grounds = [];
  for (const colorScheme of ["light", "dark"]) {
    const page = await visit(t, broker, "topics/t", { colorScheme });
    await shows(page, "3 dead");
    const { faint, ground } = await page.evaluate(contrasts);
    assert.deepEqual(faint, [], colorScheme);
    grounds.push(ground);
  }
  assert.ok(grounds[0] > 0.8 && grounds[1] < 0.1, String(grounds));
});

/** In the page: the texts that are below WCAG's ratio of 4.5, and how light the page is. */
function contrasts() {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colors) => {
    for (const color of colors) {
      pen.fillStyle = color;
      pen.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const layers = (it) => (it ? [...layers(it.parentElement), getComputedStyle(it).backgroundColor] : ["white"]);
  const hasText = (it) => [...it.childNodes].some((node) => node instanceof Text && node.data.trim());
  const isFaint = (it) => {
    const pair = [light(layers(it)), light([...layers(it), getComputedStyle(it).color])];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 4.5;
  };
  const texts = [...document.querySelectorAll("body *")].filter((it) => it.checkVisibility() && hasText(it));
  return { faint: texts.filter(isFaint).map((it) => it.textContent), ground: light(layers(document.body)) };
}
