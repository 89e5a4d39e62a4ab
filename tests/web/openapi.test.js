/** The OpenAPI document is valid, and true of every route. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Validator } from "@seriousme/openapi-schema-validator";
import Ajv from "ajv/dist/2020.js";
import { MANUAL, serve } from "./harness.js";

const NAMES = {
  "Idempotency-Key": "k",
  "If-Match": '"1"',
  "If-None-Match": "*",
  topic: "t",
  partition: 0,
  subject: "s",
  id: 1,
  name: "p",
  group: "g",
  key: "b",
};
const [TOPIC, PARTITION] = ["/v1/topics/{topic}", "/v1/topics/{topic}/partitions/{partition}"];
const RECORDS = [
  { key: "a", value: { n: 1 }, timestamp: 5, partition: 0, headers: [{ key: "h", value: "v" }] },
  { key: "a", value: null, headers: [{ key: "h", value_base64: "/w==" }] },
  { key_base64: "/w==", value_base64: "/w==" },
  { key: "b", value: "text" },
];

/** Each request, with its body, and its status if that is not 200. */
const TOUR = [
  ["GET /healthz"],
  ["GET /readyz"],
  ["GET /metrics"],
  ["GET /v1/user"],
  ["GET /v1/transactions"],
  ["PUT /v1/plugins/{name}", readFileSync("plugins/consumed/consumed.wasm")],
  ["GET /v1/plugins/{name}"],
  ["GET /v1/plugins"],
  ["DELETE /v1/plugins/{name}"],
  ["PUT /v1/policies/{name}", { subject: "key" }],
  ["GET /v1/policies/{name}"],
  ["GET /v1/policies/{name}/history"],
  [`GET ${TOPIC}`, undefined, 404],
  [
    `PUT ${TOPIC}`,
    { partitions: 1, replication_factor: 1, config: { "cleanup.policy": "compact", "weir.policy": "p" } },
  ],
  [`PATCH ${TOPIC}`, { config: { "segment.bytes": 4096, "retention.ms": null } }],
  [`POST ${TOPIC}/records`, { records: RECORDS }],
  [`POST ${TOPIC}/records?atomic=false`, { records: [RECORDS[3]] }],
  [`POST ${TOPIC}/records?key_schema=text&value_schema=text`, { records: [{ key: "c", value: "encoded" }] }],
  [`GET ${TOPIC}`],
  ["GET /v1/topics"],
  ["GET /v1/policies"],
  [`GET ${PARTITION}/records`],
  [
    `GET ${PARTITION}/records?offset=earliest&max_records=9&max_bytes=9999&wait_ms=1&format=json&view=stored&decode=true`,
  ],
  [`GET ${TOPIC}/keys/{key}?format=json&decode=true`],
  [`GET ${TOPIC}/keys?key_base64=Yg%3D%3D&format=base64&decode=false`],
  [`GET ${TOPIC}/keys?key_base64=YQ%3D%3D`, undefined, 404],
  [`GET ${TOPIC}/versions?key_base64=YQ%3D%3D`],
  [`POST ${PARTITION}/facts`, { policy: { key: "value.n" }, offset: 0 }],
  [`GET ${TOPIC}/table?format=text&decode=true`],
  [`GET ${PARTITION}/offsets?timestamp=1`],
  [`GET ${PARTITION}/offsets?timestamp=9000000000000`],
  [`GET ${PARTITION}/segments`],
  [`GET ${PARTITION}/segments?fates=true`],
  [`POST ${TOPIC}/clean`, { dry_run: true, policy: { key: "value.n" }, config: { "delete.retention.ms": 0 } }],
  [`POST ${TOPIC}/clean`, {}],
  [`GET ${TOPIC}/runs`],
  [`GET ${PARTITION}/explain?offset=0`],
  [`GET ${PARTITION}/explain?offset=1`],
  [`PUT ${TOPIC}/holds/{subject}`],
  [`GET ${TOPIC}/holds`],
  [`DELETE ${TOPIC}/holds/{subject}`],
  [`POST ${TOPIC}/erasures`, { subject: 7 }],
  [`GET ${TOPIC}/erasures`],
  [`GET ${TOPIC}/erasures/{id}`],
  ["POST /v1/holds", { subject: "s", topics: ["t*"] }],
  ["POST /v1/holds/release", { subject: "s", topics: ["t*"] }],
  ["POST /v1/erasures", { subjects: [7, "s"], topics: ["*"] }],
  ["GET /v1/erasures"],
  ["GET /v1/erasures/{id}"],
  ["POST /v1/subject/erasures", { subject: 7 }],
  ["POST /v1/subject/records", { subject: "b", topics: ["t"], offsets: true }],
  [`PATCH ${TOPIC}`, { config: { "delete.retention.ms": 1 } }],
  [`POST ${TOPIC}/clean`, {}],
  [`GET ${TOPIC}/undo`],
  [`POST ${TOPIC}/undo`, {}],
  [`PATCH ${TOPIC}`, { config: { "delete.retention.ms": 1 } }],
  [`DELETE ${TOPIC}/undo?basis=outdated`, undefined, 409],
  [`DELETE ${TOPIC}/undo`],
  ["PUT /v1/groups/{group}/offsets", { offsets: [{ topic: "t", partition: 0, offset: 1 }] }],
  ["GET /v1/groups/{group}/offsets"],
  ["GET /v1/groups/{group}"],
  ["GET /v1/groups"],
  ["GET /v1/cluster"],
  ["POST /v1/cluster/reassign", { drain: [2], dry_run: true }, 400],
  ["POST /v1/cluster/write-off", { broker: 2 }, 400],
  ["DELETE /v1/groups/{group}"],
  ["POST /v1/config/reload"],
  [`DELETE ${TOPIC}`],
  ["DELETE /v1/policies/{name}"],
];

test("every route takes and gives what the document says, and gives nothing more", async (t) => {
  const { url } = await serve(t, MANUAL);
  await fetch(`${url}/registry/subjects/text/versions`, {
    method: "POST",
    body: JSON.stringify({ schema: '"string"' }),
  });
  const text = await (await fetch(`${url}/openapi.json`)).text();
  assert.deepEqual(await new Validator().validate(JSON.parse(text)), { valid: true });

  // The document lets replies grow, but a field that it does not know of is a fault here.
  const closed = (_, it) => (it?.properties ? { ...it, additionalProperties: false } : it);
  const { paths, components } = JSON.parse(text, closed);
  const check = (what, schema, value, coerceTypes = false) => {
    const ajv = new Ajv({ strict: false, validateFormats: false, coerceTypes });
    assert.ok(ajv.validate({ ...schema, components }, value), `${what}: ${ajv.errorsText()}`);
  };
  const operations = Object.values(paths).flatMap(Object.values);
  assert.equal(new Set(operations.map((it) => it.operationId)).size, operations.length);
  const unvisited = new Set(operations.flatMap((it) => [it, ...it.parameters]));

  for (const [request, body, status = 200] of TOUR) {
    const [method, path, query = ""] = request.split(/[ ?]/);
    const operation = paths[path][method.toLowerCase()];
    const given = { ...NAMES, ...Object.fromEntries(new URLSearchParams(query)) };
    for (const [name] of new URLSearchParams(query)) assert.ok(operation.parameters.some((it) => it.name === name));
    for (const parameter of operation.parameters.filter((it) => it.required || it.name in given)) {
      check(`${request}: ${parameter.name}`, parameter.schema, given[parameter.name], true);
      unvisited.delete(parameter);
    }
    assert.equal(body === undefined, operation.requestBody === undefined, request);
    const isJson = body && !Buffer.isBuffer(body);
    if (isJson) check(request, operation.requestBody.content["application/json"].schema, body);

    const filled = path.replace(/{(\w+)}/g, (_, name) => NAMES[name]);
    const response = await fetch(`${url}${filled}?${query}`, { method, body: isJson ? JSON.stringify(body) : body });
    const [type, reply] = [response.headers.get("content-type").split(";")[0], await response.text()];
    assert.equal(response.status, status, `${request}: ${reply}`);
    const { schema } = (operation.responses[status] ?? operation.responses.default).content[type];
    if (type === "application/json") check(`${request} gave ${reply}`, schema, JSON.parse(reply));
    unvisited.delete(operation);
  }
  assert.deepEqual([...unvisited], []);
});
