// Shows the analysis, and passes on to it what the user does. The document holds no state of its own.

const form = byId("upload");
const fields = [...form.querySelectorAll(".settings [name]")];
const analysis = new Analysis(render);
const rows = new WeakMap(); // by file, so that a row keeps its focus
const shown = { files: null, events: null, error: null };
let reading = Promise.resolve();

const listed = (words) => new Intl.ListFormat("en-GB").format(new Set(words));
const fileSize = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

function render() {
  renderFiles();
  renderSettings();
  renderProgress();
  renderNotices();
  renderSetAside();
  renderOutcome();
}

function renderFiles() {
  const { files, clips, isExam } = analysis;
  form.classList.toggle("empty", files.length === 0);
  const numbers = new Map(clips.map((clip, index) => [clip, index + 1]));
  for (const entry of files) {
    if (!rows.has(entry)) rows.set(entry, fileRow(entry));
    const row = rows.get(entry);
    row.classList.toggle("unused", entry.role === "unused" || (isExam && entry.role !== "clip"));
    if (numbers.has(entry)) setText(row.firstChild, isExam ? `File ${numbers.get(entry)}` : "Clip");
  }
  if (shown.files !== files) {
    const inOrder = [...clips, ...files.filter((entry) => !numbers.has(entry))];
    byId("files").replaceChildren(...inOrder.map((entry) => rows.get(entry)));
  }
  shown.files = files;
  byId("clear").hidden = files.length < 2;
  byId("add").hidden = !isExam;
  byId("switch").hidden = clips.length !== 1;
  setText(byId("switch"), isExam ? "Open it in the player" : "Make an exam of it");
  setText(byId("start"), isExam ? "Assess the exam" : "Analyse");
}

function fileRow(entry) {
  let role = element("span.role");
  if (entry.role !== "clip") {
    const options = Object.entries({ ...LOGS, unused: "left out" });
    role = element("select.role", ...options.map(([value, name]) => new Option(capitalised(name), value)));
    Object.assign(role, { value: entry.role, ariaLabel: `What ${entry.path} is` });
    role.onchange = () => analysis.setRole(entry, role.value);
  }
  const remove = button("button.remove", () => removing(() => analysis.remove(entry)), "×");
  remove.ariaLabel = `Remove ${entry.path}`;
  const name = Object.assign(element("span.name", entry.path.replace(/^[^/]*\//, "")), { title: entry.path });
  return element("li", role, name, element("small", fileSize(entry.file.size)), remove);
}

// The button that had the focus is about to go.
function removing(remove) {
  remove();
  form.clip.focus({ preventScroll: true });
}

function renderSettings() {
  const { settings, clips, isExam, error } = analysis;
  for (const field of fields) {
    const value = settings[field.name] ?? "";
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (field.value !== value) field.value = value;
    field.ariaInvalid = field.name === error?.setting;
  }
  for (const part of form.querySelectorAll(".for-clip")) part.hidden = isExam;
  byId("age").hidden = !isExam && clips.length > 0;
  const tuckedAway = fields.filter((field) => field.closest("details") && settings[field.name]).length;
  setText(byId("more-count"), tuckedAway ? `(${tuckedAway} set)` : "");
}

function renderProgress() {
  const { run } = analysis;
  byId("working").hidden = !run;
  if (!run) return;
  setText(byId("phase"), run.phase);
  setText(byId("share"), run.share === null ? "" : `${Math.floor(100 * run.share)}%`);
  if (run.share === null) byId("progress").removeAttribute("value");
  else byId("progress").value = run.share;
}

function renderNotices() {
  const { files, clips, isExam, run, events, error } = analysis;
  const unused = files.filter(({ role }) => role === "unused");
  const hasLogs = files.some(({ role }) => role in LOGS);
  const notices = [];
  if (unused.length) {
    const names = unused.length > 3 ? `${unused.length} files` : listed(unused.map(({ file }) => file.name));
    notices.push(`Left out, as neither a clip nor a known kind of log: ${names}.`);
  }
  if (hasLogs && isExam) notices.push("An exam uses no logs.");
  if (!run && !events && !error) {
    const press = `Press ${byId("start").textContent}`;
    if (clips.length) notices.push(hasLogs && !isExam ? `${press} for these files, or drop another clip.` : `${press}.`);
    else if (hasLogs) notices.push("Now drop the log's clip.");
  }
  showMessage(byId("notice"), notices.join(" "));
}

function renderSetAside() {
  const { pixel_size_mm, frame_rate, imu_offset_s, gaze_offset_s, weeks, days } = analysis.setAside;
  const offers = [
    [{ pixel_size_mm }, `pixel size, ${pixel_size_mm} mm`],
    [{ frame_rate }, `frame rate, ${frame_rate} Hz`],
    [{ imu_offset_s }, `IMU offset, ${imu_offset_s} s`],
    [{ gaze_offset_s }, `gaze offset, ${gaze_offset_s} s`],
    [{ weeks, days }, `age, ${weeks} w ${days ?? 0} d`],
  ].filter(([values]) => Object.values(values)[0]);
  byId("set-aside").hidden = offers.length === 0;
  const labels = offers.map(([, label]) => `Use its ${label}`);
  if (byId("offers").textContent === labels.join("")) return; // or a click would be lost while a run progresses
  byId("offers").replaceChildren(
    ...offers.map(([values], index) => button("button", () => analysis.useAgain(Object.keys(values)), labels[index])),
  );
}

function renderOutcome() {
  const { events, error, isExam } = analysis;
  showMessage(byId("upload-error"), error && inWords(error.message));
  if (error && error !== shown.error) pointOut(error);
  shown.error = error;
  if (events === shown.events) return;
  shown.events = events;
  const result = byId("result");
  result.replaceChildren();
  if (!events) return;
  if (isExam) result.append(...events.filter(({ exam }) => exam).map(examView));
  else new Viewer(result, events);
  if (fields.includes(document.activeElement)) return; // someone is about to change a setting
  (result.querySelector(".play") ?? result).focus({ preventScroll: true });
  result.querySelector(".player, .still, .exam-actions").scrollIntoView({ block: "nearest" });
}

function pointOut({ setting }) {
  if (!byId("key-form").hidden) return;
  byId("upload-error").scrollIntoView({ block: "nearest" });
  const field = form.elements[setting];
  field?.closest("details")?.setAttribute("open", "");
  field?.focus();
}

// Files are read in turn, so that a slow folder cannot overtake what was dropped after it.
function receive(found, take) {
  if (fields.includes(document.activeElement)) document.activeElement.blur();
  reading = Promise.allSettled([found, reading]).then(async () => {
    let files;
    try {
      files = await withRoles(await found);
    } catch {
      return analysis.fail(new Error("A file could not be read. It may have been moved, or be locked."));
    }
    if (files.length) take(files);
    else analysis.fail(new Error("There are no files in that folder."));
  });
}

for (const picker of form.querySelectorAll("[type=file]")) {
  const take = (files) => (picker.name === "more" ? analysis.addToExam(files) : analysis.take(files));
  picker.onclick = () => {
    picker.value = ""; // or the same file could not be chosen twice
  };
  picker.onchange = () => {
    if (picker.files.length) receive([...picker.files].map(withPath), take);
  };
}
for (const field of fields) {
  const update = () => analysis.set(field.name, field.type === "checkbox" ? field.checked || "" : field.value);
  field.addEventListener(field.matches("select") ? "change" : "input", update);
}
form.onsubmit = (event) => {
  event.preventDefault();
  byId("start").focus({ preventScroll: true });
  analysis.start();
};
byId("switch").onclick = () => analysis.startAs({ isExam: !analysis.isExam });
byId("clear").onclick = () => removing(() => analysis.clear());
byId("cancel").onclick = () => analysis.cancel();

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.toggle("dragging", type === "dragover");
    if (type !== "drop") return;
    location.hash = "#analyse";
    receive(droppedFiles(event.dataTransfer), (files) => analysis.take(files));
  });
}
