// Talks to the service: sends the API key, uploads files, and reads results that come line by line.

const MAX_TEXT_BYTES = 500e6; // a browser's longest string, which half an hour of a clip's pictures can fill

const byId = (id) => document.getElementById(id);
const apiKey = () => byId("key").value.trim();
const keyHeaders = () => (apiKey() ? { authorization: `Bearer ${apiKey()}` } : {});

function showMessage(node, message) {
  node.hidden = !message;
  setText(node, message ?? "");
}

// Turns the service's refusal into an error that a person can act on.
function refusal(status, body) {
  if (status === 401) {
    byId("key-form").hidden = false;
    byId("key").focus();
    const message = apiKey() ? "That API key is not valid." : "This service needs an API key. Enter it above.";
    return Object.assign(new Error(message), { needsKey: true });
  }
  try {
    return errorOf(JSON.parse(body).error);
  } catch {
    return new Error(`The service answered with status ${status}.`); // a proxy's page
  }
}

// Returns the service's problem as an error, with the first field that it names as the setting to point out.
function errorOf({ message, studies }) {
  return Object.assign(new Error(message), { studies, setting: message.match(/(?<=`)\w+(?=`)|^\w+(?=:)/)?.[0] });
}

// Returns the service's response, or throws its refusal.
async function call(path, { headers, ...options }) {
  if (/[^ -~]/.test(apiKey())) throw refusal(401); // no header could carry such a key
  const response = await fetch(path, { headers: { ...headers, ...keyHeaders() }, ...options }).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

// Throws unless the service is there and takes the key. If it does, the window gets an "access" event.
async function checkAccess(signal) {
  await (await call("v1/models", { signal })).text();
  byId("key-form").hidden = true;
  dispatchEvent(new Event("access"));
}

// Returns the events. Calls `onProgress` with "Sending" or "Analysing", and the share done if it is known.
async function upload(path, body, signal, onProgress) {
  await checkAccess(signal); // so that a wrong key wastes no upload
  const sending = { path, body, signal, onProgress };
  let events = [];
  let taken = 0;
  let expectedBytes = 0;

  function takeLines(text) {
    const end = text.lastIndexOf("\n") + 1;
    for (const line of text.slice(taken, end).split("\n")) if (line) events.push(JSON.parse(line));
    taken = end;
  }

  const text = await post(sending, "text", (request, bytes) => {
    if (bytes < 1.02 * taken) return; // each look copies the whole text, so they grow rarer as it grows
    takeLines(request.responseText);
    const share = events.at(-1)?.progress ?? null;
    expectedBytes = bytes / (share > 0.02 ? share : 1);
    if (expectedBytes > MAX_TEXT_BYTES) request.abort();
    else onProgress("Analysing", share);
  });
  if (text !== null) takeLines(text);
  else {
    // A blob may be any size, but cannot be read as it comes.
    const estimate = (_, bytes) => onProgress("Analysing", bytes < expectedBytes ? bytes / expectedBytes : null);
    events = await eventsIn(await post(sending, "blob", estimate));
  }
  const last = events.at(-1);
  if (last?.error) throw errorOf(last.error);
  if (!last?.summary && !last?.exam) throw new Error("The connection broke before the analysis ended.");
  return events;
}

// Returns the response, or null if `onReceiving` aborts it. Unlike fetch, it can say how much it has sent.
async function post({ path, body, signal, onProgress }, responseType, onReceiving) {
  signal.throwIfAborted();
  const request = Object.assign(new XMLHttpRequest(), { responseType });
  request.upload.onprogress = ({ loaded, total }) => {
    if (loaded < total) onProgress("Sending", loaded / total);
    else onProgress("Analysing", null);
  };
  request.onprogress = ({ loaded }) => {
    if (request.status === 200) onReceiving(request, loaded);
  };
  signal.onabort = () => request.abort();
  request.open("POST", path);
  for (const header of Object.entries({ accept: "application/x-ndjson", ...keyHeaders() })) {
    request.setRequestHeader(...header);
  }
  const ending = await new Promise((resolve) => {
    for (const type of ["load", "abort", "error"]) request.addEventListener(type, () => resolve(type));
    request.send(body);
  });
  signal.throwIfAborted();
  if (ending === "abort") return null;
  if (ending === "error") {
    throw new Error("The connection broke. The service may have stopped, or a file has changed or is too large.");
  }
  if (request.status !== 200) throw refusal(request.status, await new Response(request.response).text());
  return request.response;
}

async function eventsIn(blob) {
  const reader = blob.stream().pipeThrough(new TextDecoderStream()).getReader();
  const events = [];
  for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) events.push(JSON.parse(line));
  }
  return events;
}
