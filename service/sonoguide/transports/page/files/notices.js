// Shows what stands between the form and the result: progress, errors, notices and the choice among studies.

const SET_ASIDE_TITLES = {
  pixel_size_mm: (value) => `pixel size, ${value} mm`,
  frame_rate: (value) => `frame rate, ${value} Hz`,
  imu_offset_s: (value) => `IMU offset, ${value} s`,
  gaze_offset_s: (value) => `gaze offset, ${value} s`,
  weeks: (value, { days }) => `age, ${value} w ${days ?? 0} d`,
  lmp: (value) => `last period, ${value}`,
  edd: (value) => `due date, ${value}`,
  exam_date: (value) => `day of the scan, ${value}`,
};

function renderNotices(analysis) {
  renderProgress(analysis);
  renderAdvice(analysis);
  renderArrival(analysis);
  renderSetAside(analysis);
  renderStudies(analysis);
  showMessage(byId("upload-error"), analysis.error && aboutFiles(analysis.error.message, { clips: analysis.clips }));
}

function renderProgress({ run }) {
  byId("working").hidden = !run;
  if (!run) return;
  setText(byId("phase"), run.phase);
  setText(byId("share"), run.share === null ? "" : `${Math.floor(100 * run.share)}%`);
  if (run.share === null) byId("progress").removeAttribute("value");
  else byId("progress").value = run.share;
}

function renderAdvice({ files, clips, isExam, run, events, error, studies, study }) {
  const unused = files.filter(({ role }) => role === "unused");
  const hasLogs = files.some(({ role }) => role in LOGS);
  const notices = [];
  if (unused.length) {
    const names = unused.length > 3 ? `${unused.length} files` : listed(new Set(unused.map(({ file }) => file.name)));
    notices.push(`Left out, as neither a clip nor a known kind of log: ${names}.`);
  }
  if (hasLogs && isExam) notices.push("An exam uses no logs.");
  if (!run && !events && !error && !(studies && study === null)) {
    const press = `Press ${byId("start").textContent}`;
    if (clips.length)
      notices.push(hasLogs && !isExam ? `${press} for these files, or drop another clip.` : `${press}.`);
    else if (hasLogs) notices.push("Now drop the log's clip.");
  }
  showMessage(byId("notice"), notices.join(" "));
}

// The page cannot know whose files were dropped on an exam, so it says what it did and offers the other choice.
function renderArrival({ arrival, files }) {
  byId("arrival").hidden = arrival?.after !== files;
  if (!arrival) return;
  const added = counted(arrival.files.filter(({ role }) => role === "clip").length, "file");
  setText(
    byId("arrival-text"),
    arrival.hasJoined ? `Added ${added} to this exam.` : "This is a new scan, in place of the last exam.",
  );
  setText(byId("reverse-arrival"), arrival.hasJoined ? "Start a new scan instead" : "Add it to the last exam instead");
}

function renderSetAside(analysis) {
  const { setAside } = analysis;
  const offers = Object.keys(SET_ASIDE_TITLES)
    .filter((name) => setAside[name])
    .map((name) => {
      const useAgain = () => analysis.useAgain(name === "weeks" ? [name, "days"] : [name]);
      return button("button", useAgain, `Use its ${SET_ASIDE_TITLES[name](setAside[name], setAside)}`);
    });
  byId("set-aside").hidden = offers.length === 0;
  replaceIfChanged(byId("offers"), offers);
}

function renderStudies(analysis) {
  const { studies, study } = analysis;
  byId("studies").hidden = !studies;
  if (!studies) return;
  const choice = (value, title, detail) => {
    const made = button(
      "button.study",
      () => analysis.chooseStudy(value),
      element("b", title),
      element("small", detail),
    );
    return Object.assign(made, { ariaPressed: value === study });
  };
  const choices = studies.map((positions, index) => {
    const names = positions.slice(0, 3).map((position) => nameAt(position, analysis) ?? `image ${position + 1}`);
    return choice(
      index,
      `Study ${index + 1}, ${counted(positions.length, "file")}`,
      names.join(", ") + (positions.length > 3 ? ", …" : ""),
    );
  });
  replaceIfChanged(byId("study-choices"), [
    ...choices,
    choice("joined", "All as one exam", "Only if they are of one scan"),
  ]);
}

// A button that was replaced between its press and its release would lose the click, so equal ones stay.
function replaceIfChanged(parent, children) {
  if (parent.innerHTML !== children.map(({ outerHTML }) => outerHTML).join("")) replaceKeepingFocus(parent, children);
}
