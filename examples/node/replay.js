// Sends PNG or JPEG files as a scanner's frames, 30 a second, and prints each step as a line of JSON.
//
//   npm ci
//   node replay.js 127.0.0.1:50051 frames/*.png

import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { Scan } from "./scan.js";

const FRAME_MS = 1000 / 30;

const [address, ...files] = process.argv.slice(2);
const scan = new Scan(address, { request: { target: "head" }, apiKey: process.env.SONOGUIDE_API_KEY });
const start = performance.now();

for (const [index, file] of files.entries()) {
  const frame = { timeUs: Math.round(1000 * index * FRAME_MS), encoded: await readFile(file) };
  await sleep(Math.max(start + index * FRAME_MS - performance.now(), 0));
  scan.step({ frame }).then(
    (step) => console.log(JSON.stringify(step)),
    (error) => {
      console.error(`${file}: ${error.message}`);
      process.exitCode = 1;
    },
  );
}
await scan.close();
