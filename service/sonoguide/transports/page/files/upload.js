// Sends a clip, and follows its analysis.

const byId = (id) => document.getElementById(id);
const form = byId("upload");
let analysis = null;
let sentFields = new Set();

function showError(id, message) {
  Object.assign(byId(id), { hidden: !message, textContent: message ?? "" });
}

// Turns a refusal into an error that a person can act on.
async function checked(request) {
  const response = await request;
  if (response.ok) return response;
  if (response.status === 401) {
    byId("key-field").hidden = false;
    byId("key").focus();
    throw new Error("This service needs a valid API key. Enter it above, and try again.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The service answered with status ${response.status}.`);
}

const keyHeader = () => (byId("key").value.trim() ? { authorization: `Bearer ${byId("key").value.trim()}` } : {});
const explain = (error) => (error instanceof TypeError ? "The service cannot be reached." : error.message);

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}

async function analyse() {
  analysis?.abort();
  const { signal } = (analysis = new AbortController());
  const body = new FormData(form);
  sentFields = new Set(form.querySelectorAll("input:not([name=clip], [name=mounting])"));
  body.set("previews", "true");
  const progress = byId("working").querySelector("progress");
  progress.removeAttribute("value");
  byId("working-text").textContent = "Sending";
  byId("working").hidden = false;
  byId("result").replaceChildren();
  showError("upload-error", null);
  try {
    await checked(fetch("v1/models", { headers: keyHeader(), signal })); // so that a wrong key wastes no upload
    const headers = { accept: "application/x-ndjson", ...keyHeader() };
    const events = [];
    for await (const line of lines(await checked(fetch("v1/clips", { method: "POST", body, headers, signal })))) {
      const event = JSON.parse(line);
      if (event.error) throw new Error(event.error.message);
      if (events.push(event) === 1) byId("working-text").textContent = "Analysing";
      if (event.progress !== null) progress.value = event.progress;
    }
    if (!events.at(-1)?.summary) throw new Error("The connection broke before the analysis ended.");
    byId("hint").hidden = true;
    new Viewer(byId("result"), events).find(".play").focus();
  } catch (error) {
    if (!signal.aborted) showError("upload-error", explain(error));
  } finally {
    if (analysis.signal === signal) byId("working").hidden = true;
  }
}

// A dropped table is told from the other by its header.
async function roleOf(file) {
  const start = await file.slice(0, 4096).text();
  if (/DimSize *= *0 0/.test(start)) return "imu";
  if (!/\.(csv|tsv|txt)$/i.test(file.name)) return "clip";
  return /gaze/i.test(start) || !/\bq?w\b/i.test(start) ? "gaze" : "imu";
}

// An earlier clip's logs, scale or timing would give wrong advice and measurements for the next.
function forgetEarlierClip() {
  for (const field of sentFields) field.value = "";
  sentFields.clear();
}

async function dropped(files) {
  const roles = await Promise.all(files.map(roleOf));
  if (new Set(roles).size < roles.length) {
    return showError("upload-error", "Drop one clip at a time, with at most one IMU log and one gaze log.");
  }
  if (roles.includes("clip")) forgetEarlierClip();
  files.forEach((file, index) => {
    const chosen = new DataTransfer();
    chosen.items.add(file);
    form[roles[index]].files = chosen.files;
  });
  if (form.clip.files.length) form.requestSubmit();
}

form.onsubmit = (event) => {
  event.preventDefault();
  analyse();
};
form.onchange = ({ target }) => (target === form.clip ? forgetEarlierClip() : sentFields.delete(target));
byId("cancel").onclick = () => analysis.abort();
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  form.classList.toggle("dragging", event.type === "dragover");
  if (event.type !== "drop") return;
  location.hash = "#analyse";
  dropped([...event.dataTransfer.files]);
};
