// kafkajs as a peer.

import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

/** The default is five seconds, and tests wait for several fetches that find nothing. */
const MAX_WAIT_MILLIS = 200;

const [command, address = "", topic = "", argument] = process.argv.slice(2);
const kafka = new kafkajs.Kafka({ brokers: address.split(","), logLevel: kafkajs.logLevel.WARN });

/** @param {string | undefined} codec @returns {Promise<void>} */
async function produce(codec) {
  const lines = (await text(process.stdin)).split("\n").filter((line) => line !== "");
  const messages = lines.map((line) => {
    const [key, ...value] = line.split(" ");
    return { key, value: value.join(" ") };
  });
  const compression = codec === "gzip" ? kafkajs.CompressionTypes.GZIP : kafkajs.CompressionTypes.None;
  const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

/** kafkajs reads only in a group, which here has the topic's name. @returns {Promise<void>} */
async function read() {
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: MAX_WAIT_MILLIS });
  /** @type {Promise<void>} */
  const ended = new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    /** @param {import("kafkajs").EachMessagePayload} payload @returns {Promise<void>} */
    const eachMessage = async ({ message }) => {
      console.log(`${message.offset} ${message.key}`);
      if (String(message.key) === "end") resolve();
    };
    consumer
      .subscribe({ topic, fromBeginning: true })
      .then(() => consumer.run({ eachMessage }))
      .catch(reject);
  });
  await ended;
  await consumer.disconnect();
}

/** Commits -2, which is how kafkajs sends a group back to the start. @returns {Promise<void>} */
async function reset() {
  const admin = kafka.admin();
  await admin.connect();
  await admin.resetOffsets({ groupId: topic, topic, earliest: true });
  await admin.disconnect();
}

if (command === "produce") await produce(argument);
else if (command === "read") await read();
else if (command === "reset") await reset();
else throw new Error(`unknown command ${command}`);
