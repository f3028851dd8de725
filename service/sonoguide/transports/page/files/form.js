// Shows the form and the result, and passes what the user does to the analysis.

const form = byId("upload");
const fields = [...form.querySelectorAll(".settings [name]")];
const analysis = new Analysis(render);
const examReview = new Review(analysis);
const rows = new WeakMap(); // by file, so that a row keeps its focus
const shown = { files: null, events: null, error: null, review: null };
let reading = Promise.resolve();

const fileSize = (bytes) => (bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`);

function render() {
  renderFiles();
  renderButtons();
  renderSettings();
  renderNotices(analysis);
  examReview.render();
  renderOutcome();
}

// An exam under review has thumbnails, so the list then holds only what they cannot remove.
function renderFiles() {
  const { files, clips, isExam, review } = analysis;
  form.classList.toggle("empty", files.length === 0);
  form.classList.toggle("reviewing", Boolean(review));
  const numbers = new Map(clips.map((clip, index) => [clip, index + 1]));
  const reviewed = new Set(review?.files.map(({ source }) => source));
  for (const entry of files) {
    if (!rows.has(entry)) rows.set(entry, fileRow(entry));
    const row = rows.get(entry);
    row.hidden = reviewed.has(entry) && !entry.isZip;
    row.classList.toggle("unused", entry.role === "unused" || (isExam && entry.role !== "clip"));
    if (shown.files !== files) setText(row.querySelector(".name"), pathAmong(entry, files));
    if (numbers.has(entry)) setText(row.firstChild, entry.isZip ? "Zip" : isExam ? "File" : "Clip");
  }
  if (shown.files !== files) {
    const inOrder = [...clips, ...files.filter((entry) => !numbers.has(entry))];
    byId("files").replaceChildren(...inOrder.map((entry) => rows.get(entry)));
  }
  shown.files = files;
}

function renderButtons() {
  const { files, clips, isExam, history } = analysis;
  byId("clear").hidden = files.length < 2 && !isExam;
  setText(byId("clear"), isExam ? "New exam" : "Remove all");
  byId("switch").hidden = clips.length !== 1 || clips[0].isZip;
  setText(byId("switch"), isExam ? "Open it in the player" : "Make an exam of it");
  setText(byId("start"), isExam ? "Assess the exam" : "Analyse");
  byId("undo").hidden = byId("redo").hidden = !isExam && !(files.length === 0 && history.past.length);
  byId("undo").disabled = !history.past.length;
  byId("redo").disabled = !history.future.length;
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
  return element("li", role, element("span.name"), element("small", fileSize(entry.file.size)), remove);
}

// The button that has the focus is about to go, so the focus moves to a picker.
function removing(remove) {
  remove();
  form[analysis.isExam ? "more" : "clip"].focus({ preventScroll: true });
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
  for (const part of form.querySelectorAll(".for-exam")) part.hidden = !isExam && clips.length > 0;
  byId("add").hidden = !isExam;
  const tuckedAway = fields.filter(
    (field) => field.closest("details") && !field.closest("[hidden]") && settings[field.name],
  ).length;
  setText(byId("more-count"), tuckedAway ? `(${tuckedAway} set)` : "");
}

function renderOutcome() {
  const { events, error, review, settings, files } = analysis;
  if (error && error !== shown.error) pointOut(error);
  const isNew = review ? !shown.review : events !== shown.events;
  Object.assign(shown, { events, error, review });
  if (!isNew) return;
  const result = byId("result");
  result.replaceChildren();
  if (events && !review) {
    const target = settings.target || (anatomyShown(events) ?? null);
    const hint = "To correct the calipers, or to set the scale from a ruler, press Make an exam of it.";
    new Viewer(result, events, { target, hasImu: files.some(({ role }) => role === "imu") });
    result.querySelector(".lengths")?.parentNode.append(element("small", hint));
  }
  if (!events || fields.includes(document.activeElement)) return; // someone is about to change a setting
  (review ? byId("review") : (result.querySelector(".play") ?? result)).focus({ preventScroll: true });
  (review ? examReview.editor.surface.root : result.querySelector(".player, .still")).scrollIntoView({
    block: "nearest",
  });
}

function pointOut({ setting, isUpdate }) {
  if (!byId("key-form").hidden) return;
  byId("upload-error").scrollIntoView({ block: "nearest" });
  const field = form.elements[setting];
  field?.closest("details")?.setAttribute("open", "");
  if (!isUpdate) field?.focus();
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
    picker.value = ""; // so that the same file can be chosen twice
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
byId("reverse-arrival").onclick = () => analysis.reverseArrival();
byId("accept-arrival").onclick = () => analysis.dismiss({ arrival: null });
byId("forget").onclick = () => analysis.dismiss({ setAside: {} });
for (const direction of ["undo", "redo"]) byId(direction).onclick = () => analysis.travel(direction);

// A text field keeps these keys for its own undo.
addEventListener("keydown", (event) => {
  const isUndoKey = (event.ctrlKey || event.metaKey) && event.key?.toLowerCase() === "z";
  if (!isUndoKey || event.target.matches("input:not([type=file], [type=checkbox])") || !byId("undo").checkVisibility())
    return;
  event.preventDefault();
  analysis.travel(event.shiftKey ? "redo" : "undo");
});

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
