// Holds the page's inputs and their result. It knows nothing of the document.
//
// It keeps two rules. Any change to the inputs ends the run and withdraws the result, so a result is always that of the
// inputs on show. And the logs and settings of one scan never pass to the next unless the user asks.

const LOGS = { imu: "IMU log", gaze: "gaze log" };
// The other settings describe the scanner, so they stay for the next scan.
const SETTINGS_OF_A_SCAN = "pixel_size_mm frame_rate imu_offset_s gaze_offset_s weeks days lmp edd exam_date".split(
  " ",
);
const UPDATE_AFTER_MS = 400; // so that a burst of key presses makes one request

class Analysis {
  // The inputs. Each is replaced and never changed in place, so that the history can keep it.
  files = []; // each has an id, a file, a path and a role
  settings = {}; // as they were typed
  corrections = []; // see corrections.js
  isExam = false;
  studies = null; // the files of each DICOM study, if there are several
  study = null; // the index of the chosen one, or "joined"
  setAside = {}; // the settings of the scan before this one
  used = new Set(); // the logs, and the names of the settings, that belong to the present scan

  // At most one of these three is set.
  run = null;
  events = null;
  error = null;

  // An exam's last result. It stays on show while a change is sent, and is current only if `events` is set.
  review = null;
  // The files that were last dropped on an exam, whether they joined it, and the exam before and its files after.
  arrival = null;
  history = new UndoHistory();

  #timer = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  get clips() {
    return this.files.filter(({ role }) => role === "clip");
  }

  // Loose clips join an exam that is on show. Other clips start a new scan, and a log alone waits for its clip.
  take(files) {
    const roles = new Set(files.map(({ role }) => role));
    if (!roles.has("clip")) {
      this.files = [...this.files.filter(({ role }) => !roles.has(role)), ...files];
      return this.#filesChanged(files);
    }
    const isOnExam = this.isExam;
    const isScanOfItsOwn = files.some(({ role, path, isZip }) => role in LOGS || isZip || path.includes("/"));
    this.#takeClips(files, isOnExam && !isScanOfItsOwn);
    if (isOnExam)
      this.arrival = { files, hasJoined: !isScanOfItsOwn, before: this.history.past.at(-1), after: this.files };
    this.#onChange();
  }

  addToExam(files) {
    this.#takeClips(files, true);
  }

  // Makes a new exam of the files that have just joined this one, or the other way round.
  reverseArrival() {
    const { files, hasJoined, before } = this.arrival;
    this.history.save(this);
    Object.assign(this, before);
    this.#takeClips(files, !hasJoined);
  }

  // Drops an offer that the user has turned down, which does not change the result.
  dismiss(emptied) {
    Object.assign(this, emptied);
    this.#onChange();
  }

  remove(entry) {
    if (entry.role === "clip") {
      this.history.save(this);
      if (this.clips.length === 1) this.#leaveScan([]);
      this.corrections = this.corrections.filter(({ source }) => source !== entry);
      this.studies = this.study = null;
    }
    this.files = this.files.filter((other) => other !== entry);
    this.#filesChanged([entry]);
  }

  clear() {
    this.history.save(this);
    this.#leaveScan([]);
    this.files = [];
    this.#changed();
  }

  setRole(entry, role) {
    entry.role = role;
    this.#filesChanged([]);
  }

  set(name, value) {
    if (value === (this.settings[name] ?? "")) return;
    if (this.review) this.history.save(this, name);
    this.settings = { ...this.settings, [name]: value };
    this.used = new Set([...this.used].filter((input) => input !== name));
    this.setAside = without(this.setAside, [name]);
    this.#update();
  }

  useAgain(names) {
    this.settings = { ...this.settings, ...only(this.setAside, names) };
    this.setAside = without(this.setAside, names);
    if (this.clips.length) this.start();
    else this.#changed();
  }

  // Changes that follow each other quickly and have the same `burst` are undone together.
  correct(corrections, burst) {
    this.history.save(this, burst);
    this.corrections = corrections;
    this.#update(burst ? UPDATE_AFTER_MS : 0);
  }

  chooseStudy(study) {
    if (study === this.study) return;
    this.history.save(this);
    this.#putSettingsAside(); // another study may be another patient's
    Object.assign(this, { study, review: null });
    this.start();
  }

  // `direction` is "undo" or "redo". A recent state comes back with its result, so it needs no request.
  travel(direction) {
    const state = this.history[direction](this);
    if (!state) return;
    Object.assign(this, state);
    if (state.events || !this.clips.length) this.#changed({ events: state.events });
    else this.start();
  }

  cancel() {
    this.#changed();
  }

  fail(error) {
    this.#changed({ error });
  }

  startAs({ isExam }) {
    this.history.save(this);
    Object.assign(this, { isExam, review: null });
    this.start();
  }

  // An update is a run that the user did not ask for by name, so its result or error does not move the focus.
  async start({ isUpdate = false } = {}) {
    const run = { controller: new AbortController(), phase: "Sending", share: null };
    const usedBefore = this.used;
    const typed = SETTINGS_OF_A_SCAN.filter((name) => this.settings[name]);
    this.used = new Set([...usedBefore, ...this.files.filter(({ role }) => role in LOGS), ...typed]);
    this.#changed({ run });
    const onProgress = (phase, share) => {
      Object.assign(run, { phase, share });
      this.#onChange();
    };
    try {
      const events = await (this.isExam ? runExam : runClip)(this, run.controller.signal, onProgress);
      if (this.run !== run) return;
      if (this.isExam) this.review = reviewOf(events.at(-1), this.clips);
      this.#changed({ events });
    } catch (error) {
      if (this.run !== run) return;
      if (!this.review) this.used = usedBefore; // a scan that was refused has used nothing
      if (error.studies) Object.assign(this, { studies: error.studies, review: null });
      this.#changed({ error: error.studies ? null : Object.assign(error, { isUpdate }) });
    }
  }

  #takeClips(files, isJoining) {
    this.history.save(this);
    if (isJoining) {
      const identity = ({ file }) => [file.name, file.size, file.lastModified].join();
      const present = new Set(this.files.map(identity));
      this.files = [...this.files, ...files.filter((entry) => !present.has(identity(entry)))];
    } else {
      this.#leaveScan(files);
      this.files = [...this.files.filter(({ role }) => !files.some((entry) => entry.role === role)), ...files];
    }
    this.studies = this.study = null;
    this.isExam = isJoining || this.clips.length > 1 || this.clips[0].isZip;
    this.start();
  }

  // Forgets the present scan. Logs that arrive with the next one belong to it, even if it is refused.
  #leaveScan(arriving) {
    this.#putSettingsAside();
    this.files = this.files.filter((entry) => entry.role in LOGS && !this.used.has(entry));
    this.used = new Set(arriving);
    Object.assign(this, { corrections: [], isExam: false, studies: null, study: null, review: null });
  }

  #putSettingsAside() {
    const leaving = SETTINGS_OF_A_SCAN.filter((name) => this.used.has(name) && this.settings[name]);
    if (leaving.length) this.setAside = only(this.settings, leaving);
    this.settings = without(this.settings, leaving);
  }

  // A file that is left out is no input, so it does not change the result.
  #filesChanged(files) {
    const isInput = ({ role }) => role === "clip" || (role in LOGS && !this.isExam);
    if (files.length && !files.some(isInput)) this.#onChange();
    else this.#update(0);
  }

  // An exam follows a change by itself, unless a setting is only half typed. A clip waits for its button.
  #update(delayMs = UPDATE_AFTER_MS) {
    const isDue = this.isExam && areValidForExam(this.settings) && (!this.studies || this.study !== null);
    this.#changed({ run: isDue ? { phase: "Updating", share: null } : null });
    if (isDue) this.#timer = setTimeout(() => this.start({ isUpdate: true }), delayMs);
  }

  #changed({ run = null, events = null, error = null } = {}) {
    clearTimeout(this.#timer);
    this.run?.controller?.abort();
    Object.assign(this, { run, events, error });
    this.#onChange();
  }
}

const only = (object, names) => Object.fromEntries(Object.entries(object).filter(([name]) => names.includes(name)));
const without = (object, names) => Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));
