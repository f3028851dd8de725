// A scan that sends without waiting, backs off and resumes, as docs/recovery.md describes. It needs only the .proto.

import { promisify } from "node:util";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const PROTO = fileURLToPath(new URL("../../protos/sonoguide/v1/sonoguide.proto", import.meta.url));
const { ScanService } = grpc.loadPackageDefinition(loadSync(PROTO, { longs: Number, defaults: true })).sonoguide.v1;

const MOST_ON_THEIR_WAY = 600; // the service remembers 640 packets
const PATIENCE_MS = 60_000;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;
const CHANNEL = {
  "grpc.keepalive_time_ms": 2000, // a link can go silent without closing
  "grpc.keepalive_timeout_ms": 5000,
  "grpc.enable_http_proxy": 0, // frames are patient data
  "grpc.use_local_subchannel_pool": 1, // a new client connects afresh
};
const { UNAVAILABLE, RESOURCE_EXHAUSTED, DEADLINE_EXCEEDED, CANCELLED } = grpc.status;

export class Scan {
  #address;
  #credentials;
  #metadata = new grpc.Metadata();
  #request;
  #sessionId;
  #acknowledged; // the latest sequence that has a step
  #sequence = 0;
  #unanswered = [];
  #sent = 0; // how many of those the present stream has carried
  #stream;
  #failures = 0;
  #failingSince;
  #running;
  #isClosing = false;
  #fatal;

  /** `request` is an OpenSessionRequest. Off loopback, pass `grpc.credentials.createSsl()` and a key. */
  constructor(address, { request = {}, apiKey, credentials = grpc.credentials.createInsecure() } = {}) {
    this.#address = address;
    this.#credentials = credentials;
    this.#request = request;
    if (apiKey) this.#metadata.set("authorization", `Bearer ${apiKey}`);
    this.#running = this.#run();
  }

  /** Numbers a packet and sends it. Resolves to its step, or rejects with its error; the scan can go on after one. */
  step(packet) {
    if (this.#fatal) return Promise.reject(this.#fatal);
    return new Promise((resolve, reject) => {
      this.#unanswered.push({ packet: { ...packet, sequence: ++this.#sequence }, resolve, reject });
      this.#send();
    });
  }

  /** Waits for the steps that are still to come, and forgets the session. */
  async close() {
    this.#isClosing = true;
    this.#send();
    await this.#running;
  }

  async #run() {
    for (;;) {
      const client = new ScanService(this.#address, this.#credentials, CHANNEL);
      const call = (method, request) =>
        promisify(client[method]).call(client, request, this.#metadata, { deadline: Date.now() + 5000 });
      try {
        this.#sessionId ??= (await call("openSession", this.#request)).sessionId;
        await this.#exchange(client);
        await call("closeSession", { sessionId: this.#sessionId }).catch(() => {}); // it would expire anyway
        return;
      } catch (error) {
        this.#failingSince ??= Date.now();
        if (!mayRetry(error) || Date.now() - this.#failingSince > PATIENCE_MS) {
          this.#fatal = error;
          for (const { reject } of this.#unanswered.splice(0)) reject(error);
          return;
        }
      } finally {
        client.close();
      }
      // At random, so that scanners that failed together do not come back together.
      const pause = Math.min(FIRST_PAUSE_MS * 2 ** this.#failures++, LONGEST_PAUSE_MS);
      await sleep(pause * (0.5 + Math.random() / 2));
    }
  }

  /** One stream, which starts with every packet that has no answer yet. */
  async #exchange(client) {
    const stream = (this.#stream = client.scan(this.#metadata));
    stream.on("error", () => {}); // the loop below gets it, unless it is that of our own cancel()
    this.#sent = 0;
    try {
      this.#send();
      for await (const { step, error } of stream) this.#receive(step, error);
      if (!this.#isClosing || this.#unanswered.length) throw failure({ message: "The stream ended.", retryable: true });
    } finally {
      this.#stream = undefined;
      stream.cancel();
    }
  }

  #receive(step, error) {
    if (error?.code === "session_not_found") {
      this.#sessionId = undefined; // the new session's first step will say "state_lost"
      throw failure({ ...error, retryable: true });
    }
    if (error?.retryable) throw failure(error);
    const { packet, resolve, reject } = this.#unanswered.shift();
    this.#sent--;
    this.#failures = 0;
    this.#failingSince = undefined;
    if (error) {
      reject(failure(error));
    } else {
      this.#acknowledged = step.sequence;
      this.#request = { ...this.#request, target: packet.target ?? this.#request.target };
      resolve(step);
    }
    this.#send();
  }

  #send() {
    const stream = this.#stream;
    if (!stream || stream.writableEnded) return;
    // One packet finds out whether there is room, before the rest follow.
    const most = this.#acknowledged === undefined || this.#failures ? 1 : MOST_ON_THEIR_WAY;
    while (this.#sent < Math.min(this.#unanswered.length, most)) {
      const packet = { ...this.#unanswered[this.#sent++].packet, acknowledged: this.#acknowledged };
      stream.write({ sessionId: this.#sessionId, packet });
    }
    if (this.#isClosing && !this.#unanswered.length) stream.end();
  }
}

function failure({ code, message, retryable }) {
  return Object.assign(new Error(message), { code, retryable });
}

function mayRetry(error) {
  if (/larger than max/.test(error.message)) return false; // gRPC calls a packet over 32 MiB RESOURCE_EXHAUSTED too
  return error.retryable ?? [UNAVAILABLE, RESOURCE_EXHAUSTED, DEADLINE_EXCEEDED, CANCELLED].includes(error.code);
}
