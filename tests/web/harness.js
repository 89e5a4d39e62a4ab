/** Runs the `weir` that WEIR_BINARY names, and looks at it through Chromium. */

import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { chromium } from "playwright-core";

const WEIR = process.env.WEIR_BINARY ?? "target/debug/weir";

export const MANUAL = "log.cleaner.enable = false\n";

export function hashed(secret) {
  return execFileSync(WEIR, ["user", "hash"], { input: secret, encoding: "utf8" }).trim();
}

/** A broker with these settings, until the test ends. */
export async function serve(test, settings) {
  const folder = mkdtempSync(join(tmpdir(), "weir-"));
  const file = join(folder, "weir.toml");
  const run = (address) => {
    writeFileSync(file, `listen.http = "${address}"\n${settings}`);
    return start(test, ["serve", "-c", file]);
  };
  const broker = await run("127.0.0.1:0");
  let restarted;
  test.after(async () => {
    await restarted?.stop();
    rmSync(folder, { recursive: true });
  });
  return { ...broker, startAgain: async () => (restarted = await run(new URL(broker.url).host)) };
}

export function demo(test) {
  return start(test, ["demo", "--http", "127.0.0.1:0", "--kafka", "127.0.0.1:0"], /cleaned orders/);
}

/** Three brokers, unless there is no etcd. */
export async function localCluster(test) {
  if (spawnSync("etcd", ["--version"]).error) return null;
  const [folder, host] = [mkdtempSync(join(tmpdir(), "weir-")), `127.8.${process.pid % 250}.1`];
  const cluster = await start(test, ["cluster", "local", "--dir", folder, "--host", host], /Ctrl-C/);
  test.after(() => rmSync(folder, { recursive: true }));
  return cluster;
}

async function start(test, words, ready = /listening on/) {
  const child = spawn(WEIR, words);
  const ended = once(child, "exit");
  const stop = () => (child.kill(), child.kill("SIGCONT"), ended);
  test.after(stop);
  let said = "";
  await new Promise((resolve, reject) => {
    const hear = (chunk) => ready.test((said += chunk)) && resolve();
    [child.stdout, child.stderr].forEach((stream) => stream.on("data", hear));
    ended.then(() => reject(new Error(said)));
  });
  const [url] = said.match(/http:\/\/[\d.:]+/);
  const call = async (request, body, headers) => {
    const [method, path] = request.split(" ");
    const response = await fetch(`${url}/v1${path}`, { method, body: JSON.stringify(body), headers });
    const reply = await response.json();
    assert.equal(response.status, 200, reply.message);
    return reply;
  };
  const offsets = async (topic) =>
    (await call(`GET /topics/${topic}/partitions/0/records`)).records.map((record) => record.offset);
  return { url, said, call, offsets, stop, pid: child.pid };
}

/** Opens the console at `place`. The test fails if a script does, or if the page asks for anything elsewhere. */
export async function visit(test, { url }, place = "", options = {}) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server"] });
  const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, timezoneId: "UTC", ...options });
  page.setDefaultTimeout(20_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  test.after(async () => {
    await browser.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${url}/#/${place}`);
  return page;
}

export function press(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

export function shows(within, text) {
  return within.getByText(text).first().waitFor();
}

export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** The text of each cell in the first row that has `text`. */
export async function row(within, text) {
  const found = within.getByRole("row").filter({ hasText: text }).first();
  return found.evaluate((it) => [...it.cells].map((cell) => cell.innerText));
}

/** Keeps a picture, if WEIR_SCREENSHOTS names a folder for it. */
export async function picture(page, name) {
  if (process.env.WEIR_SCREENSHOTS) await page.screenshot({ path: join(process.env.WEIR_SCREENSHOTS, `${name}.png`) });
}

export const POLICY = { key: "value.id", version: "value.rev", subject: "value.id" };

/** Topic `t`, in which offsets 1, 2 and 3 are dead. Offset N is stamped N minutes into 2020. */
export async function withOrders(t, settings = "", headers = {}) {
  const broker = await serve(t, MANUAL + settings);
  await broker.call("PUT /policies/p", POLICY, headers);
  await broker.call("PUT /topics/t", { config: { "cleanup.policy": "compact", "weir.policy": "p" } }, headers);
  const records = ["a3", "a1", "a2", "b1", "b2", "c1"].map(([id, rev], minute) => ({
    value: { id, rev: Number(rev) },
    timestamp: Date.UTC(2020, 0, 1, 0, minute),
  }));
  await broker.call("POST /topics/t/records", { records }, headers);
  return broker;
}

export const PHONE = { viewport: { width: 375, height: 740 } };

export function go(page, name) {
  return page.getByRole("link", { name, exact: true }).click();
}

export function type(within, label, text) {
  return within.getByLabel(label, { exact: true }).fill(text);
}

export function dialog(page) {
  return page.getByRole("dialog");
}

/** Previews and applies what is in the editor, agreeing to any question. */
export async function applyPolicy(page) {
  await press(page, "Preview");
  await press(page, "Apply");
  await dialog(page).or(page.getByText("Applied the policy")).waitFor();
  if (await dialog(page).isVisible()) await press(dialog(page), "Apply");
  await shows(page, "Applied the policy");
}
