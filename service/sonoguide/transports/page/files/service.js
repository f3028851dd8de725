// Talks to the service: its key, its refusals, and uploads whose results come line by line.

const MOST_RESULT_BYTES = 500e6; // a browser's longest string
const TOO_LONG = "This clip is too long for the page to hold. Cut it shorter, or use the command “sonoguide analyze”.";

const byId = (id) => document.getElementById(id);
const apiKey = () => byId("key").value.trim();
const keyHeaders = () => (apiKey() ? { authorization: `Bearer ${apiKey()}` } : {});

function showMessage(node, message) {
  node.hidden = !message;
  setText(node, message ?? "");
}

// An error that a person can act on.
function refusal(status, body) {
  if (status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    return new Error(apiKey() ? "That API key is not valid." : "This service needs an API key. Enter it above.");
  }
  try {
    return new Error(JSON.parse(body).error.message);
  } catch {
    return new Error(`The service answered with status ${status}.`); // a proxy's page
  }
}

// Throws unless the service is there and takes the key.
async function checkAccess(signal) {
  if (/[^ -~]/.test(apiKey())) throw refusal(401); // no header could carry it
  const response = await fetch("v1/models", { headers: keyHeaders(), signal }).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  const body = await response.text();
  if (!response.ok) throw refusal(response.status, body);
  byId("key-form").hidden = true;
}

// Resolves to the events. Calls `onProgress` with "Sending" or "Analysing", and the share done if it is known.
async function upload(path, body, signal, onProgress) {
  await checkAccess(signal); // so that a wrong key wastes no upload
  signal.throwIfAborted();
  const request = new XMLHttpRequest(); // fetch cannot say how much it has sent
  const events = [];
  let taken = 0;

  function takeLines() {
    const text = request.responseText;
    const end = text.lastIndexOf("\n") + 1;
    for (const line of text.slice(taken, end).split("\n")) if (line) events.push(JSON.parse(line));
    taken = end;
  }

  return new Promise((resolve, reject) => {
    const failing = (handle) => (event) => {
      try {
        handle(event);
      } catch (error) {
        reject(error);
        request.abort();
      }
    };
    request.upload.onprogress = ({ loaded, total }) => onProgress("Sending", loaded / total);
    request.upload.onload = () => onProgress("Analysing", null);
    request.onprogress = failing(({ loaded }) => {
      // Each look copies the whole text, so they grow rarer as it grows.
      if (request.status !== 200 || loaded < 1.02 * taken) return;
      takeLines();
      const share = events.at(-1)?.progress ?? null;
      if (loaded / (share > 0.05 ? share : 1) > MOST_RESULT_BYTES) throw new Error(TOO_LONG);
      onProgress("Analysing", share);
    });
    request.onload = failing(() => {
      if (request.status !== 200) throw refusal(request.status, request.responseText);
      takeLines();
      const last = events.at(-1);
      if (last?.error) throw new Error(last.error.message);
      if (!last?.summary && !last?.exam) throw new Error("The connection broke before the analysis ended.");
      resolve(events);
    });
    request.onerror = () => {
      reject(new Error("The connection broke. The service may have stopped, or a file has changed or is too large."));
    };
    signal.onabort = () => {
      reject(signal.reason);
      request.abort();
    };
    request.open("POST", path);
    for (const header of Object.entries({ accept: "application/x-ndjson", ...keyHeaders() })) {
      request.setRequestHeader(...header);
    }
    request.send(body);
  });
}
