// The model of the page's inputs and their result. It knows nothing of the document.
//
// Two rules keep it honest. Any change to the inputs ends the run and withdraws the result, so a result is always that
// of the inputs on show. And the logs and settings that served one clip never pass unasked to the next.

const LOGS = { imu: "IMU log", gaze: "gaze log" };
// The others describe the scanner, and stay.
const SETTINGS_OF_A_CLIP = ["pixel_size_mm", "frame_rate", "imu_offset_s", "gaze_offset_s", "weeks", "days"];

class Analysis {
  files = []; // each has a file, a path and a role
  settings = { target: Object.keys(ANATOMIES)[0] }; // as typed
  isExam = false;
  setAside = {}; // the settings of the clips before these

  // At most one of these three is set.
  run = null;
  events = null;
  error = null;

  #served = new Set(); // the logs, and the names of the settings, that belong to the present clips
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  get clips() {
    return this.files.filter(({ role }) => role === "clip");
  }

  // New clips take the place of the old, and start a run. A log alone waits, since its clip may be yet to come.
  take(files) {
    const roles = new Set(files.map(({ role }) => role));
    if (roles.has("clip")) this.#leaveClips(files);
    this.files = [...this.files.filter(({ role }) => !roles.has(role)), ...files];
    if (!roles.has("clip")) return this.#filesChanged(files);
    this.isExam = this.clips.length > 1;
    this.start();
  }

  addToExam(files) {
    const identity = ({ file }) => [file.name, file.size, file.lastModified].join();
    const present = new Set(this.files.map(identity));
    this.files = [...this.files, ...files.filter((entry) => !present.has(identity(entry)))];
    this.startAs({ isExam: true });
  }

  remove(entry) {
    if (entry.role === "clip" && this.clips.length === 1) this.#leaveClips([]);
    this.files = this.files.filter((other) => other !== entry);
    this.#filesChanged([entry]);
  }

  clear() {
    this.#leaveClips([]);
    this.files = [];
    this.#changed();
  }

  setRole(entry, role) {
    entry.role = role;
    this.#changed();
  }

  set(name, value) {
    if (value === (this.settings[name] ?? "")) return;
    this.settings[name] = value;
    this.#served.delete(name);
    delete this.setAside[name];
    this.#changed();
  }

  useAgain(names) {
    for (const name of names) {
      this.settings[name] = this.setAside[name];
      delete this.setAside[name];
    }
    if (this.clips.length) this.start();
    else this.#changed();
  }

  cancel() {
    this.#changed();
  }

  fail(error) {
    this.#changed({ error });
  }

  startAs({ isExam }) {
    this.isExam = isExam;
    this.start();
  }

  async start() {
    const run = { controller: new AbortController(), phase: "Sending", share: null, inputs: this.#ownInputs() };
    this.#changed({ run });
    try {
      const path = this.isExam ? "v1/exams" : "v1/clips";
      const events = await upload(path, this.#body(), run.controller.signal, (phase, share) => {
        Object.assign(run, { phase, share });
        this.#onChange();
      });
      if (this.run !== run) return;
      for (const input of run.inputs) this.#served.add(input);
      this.#changed({ events });
    } catch (error) {
      if (this.run === run) this.fail(error);
    }
  }

  #body() {
    const body = new FormData();
    for (const field of Object.entries(fieldsOf(this.settings, this.isExam))) body.set(...field);
    body.set("previews", true);
    if (!this.clips.length) throw new Error("Choose a clip or a still first.");
    for (const { file, role } of this.files) {
      if (role === "unused" || (this.isExam && role in LOGS)) continue;
      if (role in LOGS && body.has(role)) throw new Error(`There is more than one ${LOGS[role]}. Keep the clip's own.`);
      body.append(role, file, role); // its own name may be a patient's
    }
    return body;
  }

  #ownInputs() {
    const typed = SETTINGS_OF_A_CLIP.filter((name) => this.settings[name]);
    return [...this.files.filter(({ role }) => role in LOGS), ...typed];
  }

  // A run that was refused has used nothing, but logs that came with a clip are its own whatever happens.
  #leaveClips(arriving) {
    const served = new Set([...this.#served, ...(this.run?.inputs ?? [])]);
    const leaving = Object.entries(this.settings).filter(([name]) => served.has(name));
    if (leaving.length) this.setAside = Object.fromEntries(leaving);
    for (const [name] of leaving) delete this.settings[name];
    this.files = this.files.filter((entry) => entry.role in LOGS && !served.has(entry));
    this.#served = new Set(arriving);
    this.isExam = false;
  }

  // A file that is left out is no input.
  #filesChanged(files) {
    if (files.every(({ role }) => role === "unused")) this.#onChange();
    else this.#changed();
  }

  #changed({ run = null, events = null, error = null } = {}) {
    this.run?.controller.abort();
    Object.assign(this, { run, events, error });
    this.#onChange();
  }
}
